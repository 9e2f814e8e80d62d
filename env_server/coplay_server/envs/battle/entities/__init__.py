"""The view `observation="entities"`, which is the same on every map. See docs/guides/battles.md."""
