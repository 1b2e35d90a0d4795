"""Lets recorded calls share results, and a few buffers, which then stay in the CPU's cache."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

SMALLEST = 1024  # bytes that are worth a shared buffer


class Call(NamedTuple):
    operator: Any
    arguments: list
    keywords: dict[str, Any]
    result: Any

    def moved(self, places: Mapping[int, Tensor]) -> "Call":
        """The same call, in which the memory of `places` stands in for the storages at their addresses."""

        def move(tensor: Tensor) -> Tensor:
            if (place := places.get(tensor.untyped_storage().data_ptr())) is None:
                return tensor
            layout = tensor.storage_offset(), tensor.shape, tensor.stride()
            return tensor.new_empty(0).set_(place.untyped_storage(), *layout)

        return Call(self.operator, *map_tensors(move, self[1:]))


def without_repeats(calls: list[Call], kept: Sequence[Tensor]) -> Iterator[Call]:
    """Drops the calls that make a constant, or what an earlier one made, as when two networks prepare one batch."""
    barred = storages([kept, [call[1:] for call in calls if call.operator._schema.is_mutable]]).keys()
    firsts: dict[str, Tensor] = {}  # by what is asked
    places: dict[int, Tensor] = {}
    constants: set[int] = set()
    for call in calls:
        call = call.moved(places)
        if not (isinstance(call.result, Tensor) and barred.isdisjoint(storages(call[1:]))):
            yield call
        elif constants.issuperset(storages(call[1:3])):
            constants.update(storages(call.result))
        else:
            asked = repr(map_tensors(lambda x: (x.data_ptr(), x.shape, x.stride(), x.dtype), call[:3]))
            if firsts.setdefault(asked, call.result) is call.result:
                yield call
            else:
                places |= dict.fromkeys(storages(call.result), firsts[asked])


def share_buffers(calls: list[Call], kept: Sequence[Tensor]) -> Iterator[Call]:
    """The same calls, with each result in a buffer that nothing needs any more. Those in `kept` stay where they are."""
    uses, staying = [(storages(call[1:3]), storages(call.result)) for call in calls], storages(kept)
    last_use = {address: index for index, (read, written) in enumerate(uses) for address in read | written}
    free: dict[int, list[Tensor]] = defaultdict(list)  # by size, with the one that was used last at the end
    buffers: dict[int, Tensor] = {}  # by the address of the storage that each stands in for
    for index, (call, (read, written)) in enumerate(zip(calls, uses, strict=True)):
        for address, size in written.items():
            if size >= SMALLEST and address not in read and address not in staying:
                buffers[address] = free[size].pop() if free[size] else torch.empty(size, dtype=torch.uint8)
        yield call.moved(buffers)
        for address, size in (read | written).items():
            if last_use[address] == index and address in buffers:
                free[size].append(buffers[address])


def map_tensors(function: Callable[[Tensor], Any], nest: Any) -> Any:
    if isinstance(nest, tuple | list):
        return [map_tensors(function, item) for item in nest]
    if isinstance(nest, dict):
        return {key: map_tensors(function, item) for key, item in nest.items()}
    return function(nest) if isinstance(nest, Tensor) else nest


def storages(nest: Any) -> dict[int, int]:
    """The sizes, by address, of those behind its tensors."""
    found: list[torch.UntypedStorage] = []
    map_tensors(lambda tensor: found.append(tensor.untyped_storage()), nest)
    return {storage.data_ptr(): storage.nbytes() for storage in found if storage.nbytes()}
