"""Arrays in nested tuples, such as a batch. One that is already on a GPU is a tensor."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

Array = Any  # numpy where it is sampled, and a tensor inside a loss


def leaves(nest: Any) -> list[Any]:
    """The arrays in nested tuples and lists, in which None and switches stand for nothing."""
    found: list[Any] = []
    for item in nest if isinstance(nest, (tuple, list)) else [nest]:  # a union would be made anew on each call
        if type(item) is np.ndarray:
            found.append(item)
        elif item is not None and type(item) is not bool:
            found += leaves(item) if isinstance(item, (tuple, list)) else [item]
    return found


def flatten(nest: tuple) -> tuple[list[Any], tuple]:
    """Its arrays, and a key that two nests share only if they have one structure, and arrays of one shape and type."""
    arrays: list[Any] = []
    key: list[Any] = []
    _flatten(nest, arrays, key)
    return arrays, tuple(key)


def _flatten(nest: Any, arrays: list, key: list) -> None:
    for item in nest:
        kind = type(item)
        if kind is np.ndarray or kind is Tensor:
            arrays.append(item)
            key += kind, item.shape, item.dtype
        elif item is None or kind is bool:
            key.append(item)
        else:
            key += kind, len(item)
            _flatten(item, arrays, key)


def map_leaves(function: Callable[[Any], Any], nest: Any) -> Any:
    """The same nest, named tuples included, with `function` applied to each array."""
    if type(nest) is np.ndarray or isinstance(nest, Tensor):
        return function(nest)
    if nest is None or type(nest) is bool:
        return nest
    items = [map_leaves(function, item) for item in nest]
    return nest._make(items) if hasattr(nest, "_make") else tuple(items)


def map_tensors(function: Callable[[Tensor], Any], nest: Any) -> Any:
    """As `map_leaves`, for an operator's arguments, which also hold numbers and keywords. Tuples become lists."""
    if isinstance(nest, tuple | list):
        return [map_tensors(function, item) for item in nest]
    if isinstance(nest, dict):
        return {key: map_tensors(function, item) for key, item in nest.items()}
    return function(nest) if isinstance(nest, Tensor) else nest


def on_host(array: np.ndarray | Tensor) -> np.ndarray:
    return array.detach().cpu().numpy() if isinstance(array, Tensor) else array


def copied_to(device: torch.device, nest: Any) -> Any:
    return map_leaves(lambda x: x.clone() if isinstance(x, Tensor) else torch.from_numpy(x.copy()).to(device), nest)
