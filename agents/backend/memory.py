"""Lets recorded calls share a few buffers, which then stay in the CPU's cache."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

SMALLEST = 1024  # bytes


class Call(NamedTuple):
    operator: Any
    arguments: list
    keywords: dict[str, Any]
    result: Any


def share_buffers(calls: list[Call], kept: Sequence[Tensor]) -> Iterator[Call]:
    """The same calls, with each result in a buffer that nothing needs any more. Those in `kept` stay where they are."""
    uses, staying = [(_storages(call[1:3]), _storages(call.result)) for call in calls], _storages(kept)
    last_use = {address: index for index, (read, written) in enumerate(uses) for address in read | written}
    free: dict[int, list[Tensor]] = defaultdict(list)  # by size, with the one that was used last at the end
    buffers: dict[int, Tensor] = {}  # by the address of the storage that each stands in for

    def move(tensor: Tensor) -> Tensor:
        if (buffer := buffers.get(tensor.untyped_storage().data_ptr())) is None:
            return tensor
        place = tensor.storage_offset(), tensor.shape, tensor.stride()
        return tensor.new_empty(0).set_(buffer.untyped_storage(), *place)

    for index, (call, (read, written)) in enumerate(zip(calls, uses, strict=True)):
        for address, size in written.items():
            if address not in read and address not in staying:
                buffers[address] = free[size].pop() if free[size] else torch.empty(size, dtype=torch.uint8)
        yield Call(call.operator, *map_tensors(move, call[1:])) if read or written else call
        for address, size in (read | written).items():
            if last_use[address] == index and address in buffers:
                free[size].append(buffers[address])


def map_tensors(function: Callable[[Tensor], Any], nest: Any) -> Any:
    if isinstance(nest, tuple | list):
        return [map_tensors(function, item) for item in nest]
    if isinstance(nest, dict):
        return {key: map_tensors(function, item) for key, item in nest.items()}
    return function(nest) if isinstance(nest, Tensor) else nest


def _storages(nest: Any) -> dict[int, int]:
    """The sizes, by address, of those that are worth sharing."""
    found: list[torch.UntypedStorage] = []
    map_tensors(lambda tensor: found.append(tensor.untyped_storage()), nest)
    return {storage.data_ptr(): storage.nbytes() for storage in found if storage.nbytes() >= SMALLEST}
