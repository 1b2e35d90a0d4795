"""Your own algorithm, written as a few hooks for a single agent in the game."""
