"""What a CUDA graph is to a GPU, for the CPU: a function's operators, with the memory that each reads and writes."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tag, Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from agents.compile.kernels import kernel
from agents.compile.nests import leaves, map_tensors
from agents.compile.planning import Call, bytes_made, planned

MAX_BYTES = 2**27  # held by all traces of one function. Larger work is bound by its maths anyway.
_DEPENDS_ON_VALUES = {Tag.data_dependent_output, Tag.dynamic_output_shape}


class Untraceable(Exception):
    """A function cannot be repeated from a recording. The message is the reason, worded to follow "as"."""


class Trace(TorchDispatchMode):
    """The operators that run inside its `with`."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Call] = []
        self.steps: list[Callable[[], Any]] = []
        self.nbytes = self.plays = 0
        self.obstacle: str | None = None

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch would import its compiler, which takes seconds

    def __torch_dispatch__(self, operator: Any, types: Any, arguments: tuple = (), keywords: Any = None) -> Any:
        result = operator(*arguments, **keywords or {})
        self.obstacle = self.obstacle or _obstacle_in(operator, arguments, result)
        if self.nbytes > MAX_BYTES:
            self.obstacle = self.obstacle or "its trace would take too much memory"
        if self.obstacle:
            self.calls = []
        elif operator.__name__.startswith("lift_fresh"):  # a constant, which later steps may change in place
            if result.untyped_storage().resizable():  # else it is a numpy array's memory, and is read as it stands
                self.calls.append(Call(torch.ops.aten.clone.default, [result.detach().clone()], {}, result.detach()))
        elif not (operator.is_view or Tag.inplace_view in operator.tags or operator.__name__.startswith("_unsafe_v")):
            self.calls.append(Call(operator, *map_tensors(Tensor.detach, (arguments, keywords or {}, result))))
            self.nbytes += 0 if operator._schema.is_mutable else _bytes_of(result)
        return result

    def close(self, results: list[Tensor]) -> None:
        """Turn the calls into the steps that write these `results` again."""
        calls, self.calls = planned(self.calls, results), []
        self.steps = [step for c in calls for step in kernel(c.operator, c.arguments, c.keywords, c.result)]
        self.nbytes = bytes_made(calls)

    @np.errstate(all="ignore")  # torch divides by zero without a word
    def play(self, counted: bool = True) -> None:
        self.plays += counted
        for step in self.steps:
            step()

    def wait(self) -> None:
        """A CPU trace has finished when `play` returns."""


def trace_on_cpu(function: Callable[..., Any], tensors: tuple) -> tuple[Trace, list, list[np.ndarray]]:
    """Runs the function once. Returns its trace, the memory of its arguments, and that of its results."""
    with _Exits() as exits, Trace() as trace:
        results = leaves(function(*tensors))
    if exits.found or trace.obstacle:
        raise Untraceable(trace.obstacle or "it takes values out of torch")
    trace.close(results)
    inputs, outputs = ([each.detach().numpy() for each in side] for side in (leaves(tensors), results))
    return trace, inputs, outputs


def _bytes_of(result: Any) -> int:
    return sum(each.nbytes for each in leaves(result) if isinstance(each, Tensor))


def _obstacle_in(operator: Any, arguments: tuple, result: Any) -> str | None:
    if Tag.nondeterministic_seeded in operator.tags:
        return "it draws random numbers"
    if _DEPENDS_ON_VALUES.intersection(operator.tags) and not _takes_rows(operator, arguments):
        return "what it does depends on a tensor's values"
    return None if all(map(_has_memory, leaves(result))) else "it makes sparse tensors or second derivatives"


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
