"""Tests a mirror against the game."""
