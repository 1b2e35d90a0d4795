"""Wrappers change what brains sense, earn or do."""
