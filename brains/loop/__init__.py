"""The acting loop, with its episodes and their rules."""

from brains.loop.acting import Loop, Step

__all__ = ["Loop", "Step"]
