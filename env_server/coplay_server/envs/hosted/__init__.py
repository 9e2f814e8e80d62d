"""Hosts users' own games and programs in worker processes. See docs/guides/your-environment.md."""
