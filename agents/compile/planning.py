"""Makes a recorded list of operators cheaper to repeat, with the same results.

A *block* is the memory of a tensor and its views. Only blocks that the operators made themselves are ever moved.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from torch import Tag, Tensor, UntypedStorage

from agents.compile.nests import map_tensors

Blocks = dict[int, UntypedStorage]  # by address

_READ_ONLY_A_SHAPE = {"new_zeros", "new_ones", "new_full", "zeros_like", "ones_like", "full_like"}


@dataclass(frozen=True, eq=False)
class Call:
    operator: Any
    arguments: list
    keywords: dict[str, Any]
    result: Any

    @cached_property
    def given(self) -> Blocks:
        return _blocks([self.arguments, self.keywords])

    @cached_property
    def reads(self) -> Blocks:
        return {} if self.operator.overloadpacket.__name__ in _READ_ONLY_A_SHAPE else self.given

    @cached_property
    def makes(self) -> Blocks:
        return {block: memory for block, memory in _blocks(self.result).items() if block not in self.given}

    @cached_property
    def changes(self) -> Blocks:
        """What it writes in place."""
        if not (schema := self.operator._schema).is_mutable:
            return {}
        values = dict(zip([each.name for each in schema.arguments], self.arguments, strict=False)) | self.keywords
        return _blocks([values.get(each.name) for each in schema.arguments if each.alias_info])

    def moved(self, homes: Blocks) -> "Call":
        """The same call, with the memory in `homes` for those blocks."""

        def move(tensor: Tensor) -> Tensor:
            if (home := homes.get(_block(tensor))) is None:
                return tensor
            return tensor.new_empty(0).set_(home, tensor.storage_offset(), tensor.shape, tensor.stride())

        if not any(block in homes for block in self.given | self.makes):
            return self
        return Call(self.operator, *map_tensors(move, [self.arguments, self.keywords, self.result]))


def planned(calls: Sequence[Call], results: Sequence[Tensor]) -> list[Call]:
    """Calls that leave the same in `results`, and change the same in place. They must have run once."""
    kept = set(_blocks(results))
    fixed = kept.union(*(call.changes for call in calls))  # each of these must be made anew, and by itself
    distinct = _without_repeats(_without_constants(calls, fixed), fixed)
    return _sharing_memory(_without_unused(distinct, kept), kept)


def bytes_made(calls: Sequence[Call]) -> int:
    return sum({block: memory.nbytes() for call in calls for block, memory in call.makes.items()}.values())


def _without_constants(calls: Sequence[Call], fixed: Collection[int]) -> list[Call]:
    """What depends on no argument and no weight still holds its value from the first run."""
    constants: set[int] = set()
    varying = []
    for call in calls:
        if _is_replaceable(call, fixed) and constants.issuperset(call.reads):
            constants.update(call.makes)
        else:
            varying.append(call)
    return varying


def _without_repeats(calls: Sequence[Call], fixed: Collection[int]) -> list[Call]:
    """An online network and its target network, for one, both normalise the same observations."""
    versions: dict[int, int] = defaultdict(int)  # by block, how often it has been changed in place
    firsts: dict[str, Call] = {}
    homes: Blocks = {}
    distinct = []
    for call in calls:
        call = call.moved(homes)
        given = map_tensors(lambda x: (_place(x), versions[_block(x)]), [call.arguments, call.keywords])
        key = f"{call.operator} {given} {map_tensors(lambda x: _place(x)[1:], call.result)}"
        if _is_replaceable(call, fixed) and (first := firsts.setdefault(key, call)) is not call:
            homes.update(zip(call.makes, first.makes.values(), strict=True))
        else:
            distinct.append(call)
        for block in call.changes:
            versions[block] += 1
    return distinct


def _without_unused(calls: Sequence[Call], kept: Collection[int]) -> list[Call]:
    needed, used = set(kept), []
    for call in reversed(calls):
        if call.changes or not call.makes or needed.intersection(call.makes):
            needed.update(call.reads)
            used.append(call)
    return used[::-1]


def _sharing_memory(calls: Sequence[Call], kept: Collection[int]) -> list[Call]:
    """A result goes into the memory that was last let go, which is still in the core's cache."""
    last_use = {block: index for index, call in enumerate(calls) for block in (*call.reads, *call.makes)}
    free: dict[int, list[UntypedStorage]] = defaultdict(list)  # by size
    homes: Blocks = {}
    for index, call in enumerate(calls):
        ending = [block for block in (*call.reads, *call.makes) if last_use[block] == index]
        for block, memory in call.makes.items():
            if block in kept:
                continue
            if _may_overwrite(call) and (first := _block(call.arguments[0])) in ending and first in homes:
                homes[block] = homes[first]
                ending.remove(first)
            else:
                spare = free[memory.nbytes()]
                homes[block] = spare.pop() if spare else UntypedStorage(memory.nbytes())
        for block in filter(homes.__contains__, ending):
            free[homes[block].nbytes()].append(homes[block])
    return [call.moved(homes) for call in calls]


def _is_replaceable(call: Call, fixed: Collection[int]) -> bool:
    return bool(call.makes) and not (call.changes or any(block in fixed for block in call.makes))


def _may_overwrite(call: Call) -> bool:
    """Whether each entry of the result needs only that entry of its first argument, which is laid out alike."""
    if Tag.pointwise not in call.operator.tags:
        return False
    (first, *others), result = call.arguments, call.result
    if not (isinstance(first, Tensor) and isinstance(result, Tensor) and result.is_floating_point()):
        return False
    is_whole = first.untyped_storage().nbytes() == result.untyped_storage().nbytes()
    return is_whole and _place(first)[1:] == _place(result)[1:] and _block(first) not in _blocks(others)


def _block(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _place(tensor: Tensor) -> tuple:
    return _block(tensor), tensor.storage_offset(), tuple(tensor.shape), tensor.stride(), tensor.dtype


def _blocks(nest: Any) -> Blocks:
    """Those of its tensors. An empty tensor may have none."""
    tensors: list[Tensor] = []
    map_tensors(tensors.append, nest)
    return {_block(each): each.untyped_storage() for each in tensors if each.untyped_storage().nbytes()}
