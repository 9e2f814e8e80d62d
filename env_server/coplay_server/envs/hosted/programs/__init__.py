"""Hosts a game that is a program in any language. docs/programs.md defines its messages."""
