"""How a function of tensors runs fast on a device.

Eager mode defines the correct result, and nothing here knows an algorithm.
"""

from agents.compile.compiled import Compiled, compile, eager_mode, is_eager
from agents.compile.declarations import asks_for_tracing, is_traceable

__all__ = ["Compiled", "asks_for_tracing", "compile", "eager_mode", "is_eager", "is_traceable"]
