"""Choosing actions: policies, exploration, and the actor that records the resulting steps."""
