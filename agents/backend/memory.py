"""Lets recorded calls share a few buffers, which then stay in the CPU's cache."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor


class Call(NamedTuple):
    operator: Any
    arguments: list
    keywords: dict[str, Any]
    result: Any


def share_buffers(calls: list[Call], kept: Sequence[Tensor]) -> Iterator[Call]:
    """The same calls, with each result in a buffer that nothing needs any more. Those in `kept` stay where they are."""
    last_use = {address: index for index, call in enumerate(calls) for address in _storages(call[1:])}
    free: dict[int, list[Tensor]] = defaultdict(list)  # by size, with the one that was used last at the end
    buffers: dict[int, Tensor] = {}  # by the address of the storage that each stands in for

    def move(tensor: Tensor) -> Tensor:
        if (buffer := buffers.get(tensor.untyped_storage().data_ptr())) is None:
            return tensor
        return tensor.new_empty(0).set_(
            buffer.untyped_storage(), tensor.storage_offset(), tensor.shape, tensor.stride()
        )

    for index, call in enumerate(calls):
        staying = _storages((call.arguments, call.keywords, kept))
        for address, size in _storages(call.result).items():
            if address not in staying:
                buffers[address] = free[size].pop() if free[size] else torch.empty(size, dtype=torch.uint8)
        yield Call(call.operator, *map_tensors(move, call[1:]))
        for address, size in _storages(call[1:]).items():
            if last_use[address] == index and address in buffers:
                free[size].append(buffers[address])


def map_tensors(function: Callable[[Tensor], Any], nest: Any) -> Any:
    if isinstance(nest, tuple | list):
        return [map_tensors(function, item) for item in nest]
    if isinstance(nest, dict):
        return {key: map_tensors(function, item) for key, item in nest.items()}
    return function(nest) if isinstance(nest, Tensor) else nest


def _storages(nest: Any) -> dict[int, int]:
    """The sizes, by address."""
    found: list[torch.UntypedStorage] = []
    map_tensors(lambda tensor: found.append(tensor.untyped_storage()), nest)
    return {storage.data_ptr(): storage.nbytes() for storage in found if storage.nbytes()}
