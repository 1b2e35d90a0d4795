"""The acting loop, with its rounds and their rules."""

from brains.loop.acting import Loop, Step

__all__ = ["Loop", "Step"]
