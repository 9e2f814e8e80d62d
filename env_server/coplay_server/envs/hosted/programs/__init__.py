"""Hosts a game that is a program in any language.

docs/reference/programs.md defines its messages.
"""
