"""Turns a user's attributes into what a checkpoint can hold, and back, with no pickling.

Numbers, text, arrays and tensors stand for themselves. Anything else becomes a pair of its kind and its content.
"""

from collections import deque
from typing import Any

import numpy as np
import torch

from brains.errors import UserError

_COLLECTIONS: dict[str, Any] = {kind.__name__: kind for kind in (list, tuple, set, frozenset, deque)}


class Unstorable(TypeError):
    """Its argument is the name of the type at fault."""


def pack(value: Any) -> Any:
    """A copy of `value`."""
    if value is None or isinstance(value, bool | int | float | str | np.number | np.bool_):
        return value
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return value.copy()
    if isinstance(value, torch.Tensor):
        return value.detach().to("cpu", copy=True)
    if isinstance(value, bytes):  # as in table[state.tobytes()]
        return "bytes", value.hex()
    if isinstance(value, np.random.Generator):
        return "generator", pack(value.bit_generator.state)
    if hasattr(value, "state_dict") and hasattr(value, "load_state_dict"):
        return "object", pack(value.state_dict())
    if isinstance(value, dict):
        return "dict", [(pack(key), pack(item)) for key, item in value.items()]
    if type(value) in _COLLECTIONS.values():
        return type(value).__name__, [pack(item) for item in value]
    raise Unstorable(type(value).__name__)


def unpack(stored: Any, present: Any, place: str) -> Any:
    """The stored value. It goes into `present` where it can, so that an optimiser keeps its tensors."""
    if isinstance(stored, torch.Tensor | np.ndarray):
        return _fill(stored, present)
    if not isinstance(stored, tuple):
        return stored
    kind, content = stored
    if kind == "bytes":
        return bytes.fromhex(content)
    if kind == "generator":
        rng = present if isinstance(present, np.random.Generator) else np.random.default_rng()
        rng.bit_generator.state = unpack(content, None, place)
        return rng
    if kind == "object":
        if not hasattr(present, "load_state_dict"):
            raise UserError(f"The checkpoint holds a state for {place}, which the agent lacks. Make it in init().")
        present.load_state_dict(unpack(content, None, place))
        return present
    if kind == "dict":
        table = present if isinstance(present, dict) else {}  # a defaultdict keeps its factory
        pairs = [(unpack(key, None, place), item) for key, item in content]
        items = {key: unpack(item, table.get(key), f"{place}[{key!r}]") for key, item in pairs}
        table.clear()
        table.update(items)
        return table
    before = dict(enumerate(present)) if isinstance(present, list | tuple) else {}
    parts = [unpack(item, before.get(index), f"{place}[{index}]") for index, item in enumerate(content)]
    return deque(parts, getattr(present, "maxlen", None)) if kind == "deque" else _COLLECTIONS[kind](parts)


def _fill(stored: Any, present: Any) -> Any:
    if isinstance(stored, np.ndarray):
        return stored.copy()
    if not isinstance(present, torch.Tensor) or present.shape != stored.shape:
        return stored.clone()
    with torch.no_grad():
        return present.copy_(stored)


def plain(value: Any) -> Any:
    """A copy of `value` as a config could give it."""
    if isinstance(value, np.number | np.bool_):
        return value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if type(value) in (list, tuple):
        return [plain(item) for item in value]
    if type(value) is dict and all(isinstance(key, int | str) for key in value):
        return {key: plain(item) for key, item in value.items()}
    raise Unstorable(type(value).__name__)
