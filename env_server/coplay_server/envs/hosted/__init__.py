"""Hosts users' own games and programs in worker processes. See docs/your-environment.md."""
