"""Runs a torch function of arrays without torch's bookkeeping, which for a small network costs more than its maths.

As with a CUDA graph, the first call records every operator, those of a backward pass too, with the memory that it
reads and writes. Later calls repeat them on that memory, so they see weights that were changed in place.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tag, Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from agents.backend.kernels import kernel
from agents.backend.lstm import Workspaces, lstm_kernel
from agents.backend.memory import Call, map_tensors, share_buffers, storages, without_repeats

MAX_BYTES = 2**27  # held by all tapes of one function. Larger work is bound by its maths anyway.
MAX_TAPES = 64
_UNREPEATABLE = {Tag.data_dependent_output, Tag.dynamic_output_shape, Tag.nondeterministic_seeded}


class Tape(TorchDispatchMode):
    """The operators that run inside its `with`."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Call] = []
        self.steps: list[Callable[[], Any]] = []
        self.nbytes = self.plays = 0
        self.repeatable = True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch would import its compiler, which takes seconds

    def __torch_dispatch__(self, operator: Any, types: Any, arguments: tuple = (), keywords: Any = None) -> Any:
        result = operator(*arguments, **keywords or {})
        varies = _UNREPEATABLE.intersection(operator.tags) and not _takes_rows(operator, arguments)
        varies = varies or not all(map(_has_memory, leaves(result)))
        if varies or not self.repeatable or self.nbytes > 2 * MAX_BYTES:  # sharing would not halve it
            self.repeatable, self.calls = False, []
        elif operator.__name__.startswith("lift_fresh"):  # a constant, which later steps may change in place
            if result.untyped_storage().resizable():  # else it is a numpy array's memory, and is read as it stands
                self.calls.append(Call(torch.ops.aten.clone.default, [result.detach().clone()], {}, result.detach()))
        elif not (operator.is_view or Tag.inplace_view in operator.tags or operator.__name__.startswith("_unsafe_v")):
            self.calls.append(Call(operator, *map_tensors(Tensor.detach, (arguments, keywords or {}, result))))
            self.nbytes += 0 if operator._schema.is_mutable else sum(storages(result).values())
        return result

    def close(self, results: Sequence[Tensor] = ()) -> None:
        """Turn the calls into steps, which leave these `results` where they are."""
        calls = list(share_buffers(list(without_repeats(self.calls, results)), results))
        self.nbytes = sum(storages([call.result for call in calls if not call.operator._schema.is_mutable]).values())
        workspaces: Workspaces = {}
        self.steps = [step for call in calls for step in lstm_kernel(call, workspaces) or kernel(*call)]
        self.steps.append(workspaces.clear)  # or the next ones would take fresh pages from the system
        self.calls = []

    @np.errstate(all="ignore")  # torch divides by zero without a word
    def play(self) -> None:
        self.plays += 1
        for step in self.steps:
            step()


def _takes_rows(operator: Any, arguments: tuple) -> bool:
    """Indexing by whole numbers has a fixed shape, unlike that by a mask."""
    return operator is torch.ops.aten.index.Tensor and all(each.dtype == torch.int64 for each in leaves(arguments[1]))


def _has_memory(result: Any) -> bool:
    """Sparse tensors have none that a step could write, nor have the zeros that second derivatives make."""
    return not isinstance(result, Tensor) or (result.layout == torch.strided and not result._is_zerotensor())


class _Exits(TorchFunctionMode):
    """Notices values that leave torch, which no operator shows."""

    found = False

    def __torch_function__(self, function: Any, types: Any, arguments: tuple = (), keywords: Any = None) -> Any:
        self.found |= function in (Tensor.tolist, Tensor.numpy, Tensor.__array__)
        if function in (torch.tensor, torch.as_tensor, Tensor.new_tensor):  # these read a list's tensors as numbers
            lists = [each for each in (*arguments, *(keywords or {}).values()) if isinstance(each, list | tuple)]
            self.found |= any(isinstance(each, Tensor) for each in leaves(lists))
        return function(*arguments, **keywords or {})


class Captured:
    """Calls `function` on numpy arrays, which may be nested in tuples, and returns its tensors as a list of arrays.

    It must depend on nothing but its arguments and on tensors that change in place. If it draws random numbers or
    branches on a tensor's value, or if its tape gives another result than it does, it simply runs as written.
    """

    def __init__(self, function: Callable[..., Any], device: torch.device, capture: bool = True) -> None:
        self._function = function
        self._device = device
        self._open = capture and device.type == "cpu"  # to new tapes
        self._tapes: dict[tuple, tuple[Tape, list[np.ndarray], list[np.ndarray]]] = {}  # by the arguments' shapes

    def forget(self) -> None:
        """The function has changed."""
        self._tapes = {}

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_tapes": {}}  # they point into the original's memory

    def __call__(self, *arguments: Any) -> list[np.ndarray]:
        arrays = leaves(arguments)
        shapes = tuple([array.shape for array in arrays])
        if shapes not in self._tapes and not (self._open and self._record(shapes, arguments)):
            return self._run(arguments)
        tape, inputs, outputs = self._tapes[shapes]
        for memory, array in zip(inputs, arrays, strict=False):
            memory[...] = array
        tape.play()
        results = [output.copy() for output in outputs]
        if tape.plays == 2:  # on other arguments than were recorded, to notice whatever else it may have missed
            if not _agree(results, expected := self._run(arguments)):
                self._open, self._tapes = False, {}
                return expected
            tape.play()  # so that what it writes in place is the tape's too, to the last digit
        return results

    def _tensors(self, arguments: tuple) -> Any:
        return map_leaves(lambda array: torch.from_numpy(array.copy()).to(self._device), arguments)

    def _run(self, arguments: tuple) -> list[np.ndarray]:
        return [result.detach().cpu().numpy() for result in leaves(self._function(*self._tensors(arguments)))]

    def _record(self, shapes: tuple, arguments: tuple) -> bool:
        if torch.is_inference_mode_enabled():  # its tensors could not be written outside it
            return False
        tensors = self._tensors(arguments)
        with _Exits() as exits, Tape() as tape:
            results = self._function(*tensors)
        if repeatable := tape.repeatable and not exits.found:
            tape.close(leaves(results))
        held = tape.nbytes + sum(other.nbytes for other, _, _ in self._tapes.values())
        self._open = repeatable and held <= MAX_BYTES and len(self._tapes) < MAX_TAPES
        if self._open:
            inputs, outputs = ([each.detach().numpy() for each in leaves(side)] for side in (tensors, results))
            self._tapes[shapes] = tape, inputs, outputs
        return self._open


def _agree(results: list[np.ndarray], expected: list[np.ndarray]) -> bool:
    return all(
        np.allclose(ours, theirs, 1e-3, 1e-4 * (1 + np.abs(np.nan_to_num(theirs)).max(initial=0)), equal_nan=True)
        for ours, theirs in zip(results, expected, strict=True)
    )


def leaves(nest: Any) -> list[Any]:
    """The arrays in nested tuples and lists, in which None stands for nothing."""
    found: list[Any] = []
    for item in nest if isinstance(nest, (tuple, list)) else [nest]:  # a union would be made anew on each call
        if type(item) is np.ndarray:
            found.append(item)
        elif item is not None:
            found += leaves(item) if isinstance(item, (tuple, list)) else [item]
    return found


def map_leaves(function: Callable[[np.ndarray], Any], nest: Any) -> Any:
    """The same nest, named tuples included, with `function` applied to each array."""
    if type(nest) is np.ndarray:
        return function(nest)
    if nest is None:
        return None
    items = [map_leaves(function, item) for item in nest]
    return nest._make(items) if hasattr(nest, "_make") else tuple(items)
