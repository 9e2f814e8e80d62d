"""Predators chase prey under the physics of mpe2's simple_tag.

See docs/reference/environments.md.
"""
