"""Trains one run in several processes. See docs/guides/workers.md."""
