"""The real StarCraft II as an engine for the battle rules, through pysc2.

See docs/guides/starcraft.md.
"""
