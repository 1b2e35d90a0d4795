"""Checks a mirror against the game, or finds one."""
