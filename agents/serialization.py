"""Turns a state into JSON's types, arrays and tensors, and back, with no pickling.

What JSON lacks becomes {"$kind": content}.
"""

from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from brains.errors import UserError

_COLLECTIONS: dict[str, Any] = {kind.__name__: kind for kind in (list, tuple, set, frozenset, deque)}


class Unstorable(TypeError):
    """Its arguments are the name of the type at fault, and where it is."""


def encode(value: Any, place: str, attributes: bool = False) -> Any:
    """Arrays are not copied. A user's `attributes` may also be sets, bytes, generators and objects with a state."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, torch.Tensor):
        return value.detach().cpu()
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return value
    if attributes and isinstance(value, bytes):  # as in table[state.tobytes()]
        return {"$bytes": value.hex()}
    if attributes and isinstance(value, np.random.Generator):
        return {"$generator": encode(value.bit_generator.state, place)}
    if attributes and hasattr(value, "state_dict") and hasattr(value, "load_state_dict"):
        return {"$object": encode(value.state_dict(), place, attributes)}
    if isinstance(value, Mapping):
        if all(isinstance(key, str) and not key.startswith("$") for key in value):
            return {key: encode(item, f"{place}.{key}", attributes) for key, item in value.items()}
        return {"$dict": [encode(list(pair), place, attributes) for pair in value.items()]}
    if type(value) in _COLLECTIONS.values() if attributes else isinstance(value, list | tuple):
        items = [encode(item, place, attributes) for item in value]
        return items if isinstance(value, list) else {f"${type(value).__name__ if attributes else 'tuple'}": items}
    raise Unstorable(type(value).__name__, place)


def decode(stored: Any, present: Any = None, place: str = "", load: Callable[[dict], Any] = lambda _: None) -> Any:
    """The value. It goes into `present` where it can, so that an optimiser keeps its tensors.

    `load` sees each dict first, and returns what it stands for, if it knows.
    """
    match stored:
        case torch.Tensor() | np.ndarray():
            return _fill(stored, present)
        case dict() if (loaded := load(stored)) is not None:
            return loaded
        case dict() if len(stored) == 1 and (tag := next(iter(stored))).startswith("$"):
            kind, content = tag[1:], stored[tag]
        case dict():
            kind, content = "dict", stored.items()
        case list():
            kind, content = "list", stored
        case _:
            return stored
    if kind == "bytes":
        return bytes.fromhex(content)
    if kind == "generator":
        rng = present if isinstance(present, np.random.Generator) else np.random.default_rng()
        rng.bit_generator.state = decode(content)
        return rng
    if kind == "object":
        if not hasattr(present, "load_state_dict"):
            raise UserError(f"The checkpoint holds a state for {place}, which the agent lacks. Make it in init().")
        present.load_state_dict(decode(content, None, place))
        return present
    if kind == "dict":
        table = present if isinstance(present, dict) else {}  # a defaultdict keeps its factory
        pairs = [(decode(key), item) for key, item in content]
        items = {key: decode(item, table.get(key), f"{place}[{key!r}]", load) for key, item in pairs}
        table.clear()
        table.update(items)
        return table
    before = dict(enumerate(present)) if isinstance(present, list | tuple) else {}
    parts = [decode(item, before.get(index), f"{place}[{index}]", load) for index, item in enumerate(content)]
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
    if value is None or isinstance(value, bool | int | float | str | np.number | np.bool_):
        return encode(value, "")
    if type(value) in (list, tuple):
        return [plain(item) for item in value]
    if type(value) is dict and all(isinstance(key, int | str) for key in value):
        return {key: plain(item) for key, item in value.items()}
    raise Unstorable(type(value).__name__)
