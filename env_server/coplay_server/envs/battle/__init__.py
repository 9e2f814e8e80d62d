"""StarCraft II battles. See docs/reference/battles.md.

`rules` holds what SMAC adds to the game, and serves both the built-in simulator and the real game.
`engine` holds the simulator's model of the game itself.
"""
