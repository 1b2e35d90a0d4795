"""A function's kernels as one CUDA graph, which the host starts with a single call."""

import gc
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any
from weakref import WeakSet, ref

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from agents.compile.nests import copied_to, leaves, map_tensors
from agents.compile.trace import Untraceable


class Graph:
    def __init__(self, device: torch.device) -> None:
        self.kernels, self.plays = torch.cuda.CUDAGraph(), 0
        self.nbytes = 0  # of the host's memory
        self.tensors: list[Tensor] = []  # that it reads, which must outlive it
        self.device, self._done = device, torch.cuda.Event()

    def play(self, counted: bool = True) -> None:
        self.plays += counted
        self.kernels.replay()
        self._done.record(torch.cuda.current_stream(self.device))

    def wait(self) -> None:
        self._done.synchronize()


def record_graph(
    function: Callable[..., Any], arguments: tuple, device: torch.device
) -> tuple[Graph, list, list[np.ndarray]]:
    """Runs the function once. Returns its graph, the memory of its arguments, and that of its results.

    The graph itself fetches numpy arguments from the host, and sends the results there.
    """
    graph, tensors = Graph(device), copied_to(device, arguments)
    graph.tensors = [tensor.detach() for tensor in leaves(tensors)]
    given = zip(leaves(arguments), graph.tensors, strict=True)
    inputs = [_pinned(tensor) if isinstance(array, np.ndarray) else tensor for array, tensor in given]
    before = _reserved_in_use(device)
    with _Obstacles() as obstacles:  # cuDNN and cuBLAS also set themselves up now, which no graph may do
        results = [result.detach() for result in leaves(function(*tensors))]
    outputs = [_pinned(result) for result in results]
    needed = torch.cuda.memory_reserved(device) - before
    _reserved_in_use(device)
    # A graph never gives its memory back, and the function must still be able to run in eager mode beside it.
    if obstacles.found or 2 * needed > torch.cuda.mem_get_info(device)[0]:
        raise Untraceable(obstacles.found or "a CUDA graph would need much of the GPU's memory")
    try:
        with _capturing(graph):
            for tensor, source in zip(graph.tensors, inputs, strict=True):
                if source is not tensor:
                    tensor.copy_(source, non_blocking=True)
            for output, result in zip(outputs, leaves(function(*tensors)), strict=True):
                output.copy_(result.detach(), non_blocking=True)
    except RuntimeError as error:
        raise Untraceable("no CUDA graph can hold it: " + str(error).partition("\n")[0].rstrip(".")) from error
    graph.nbytes = sum(each.nbytes for each in inputs + outputs if each.is_cpu)
    return graph, [each.numpy() if each.is_cpu else each for each in inputs], [each.numpy() for each in outputs]


def _pinned(like: Tensor) -> Tensor:
    return torch.empty(like.shape, dtype=like.dtype, pin_memory=True)


def _reserved_in_use(device: torch.device) -> int:
    """Gives torch's spare memory back to the GPU, as a graph cannot draw on it."""
    torch.cuda.synchronize(device)
    torch.cuda.empty_cache()
    return torch.cuda.memory_reserved(device)


class _Obstacles(TorchFunctionMode):
    """Notices what a capture would not refuse cleanly."""

    def __init__(self) -> None:
        super().__init__()
        self._reads_host = False  # whose values a graph would keep for ever
        self._made: list[ref] = []  # with a gradient; one that survives ties the weights to another stream

    @property
    def found(self) -> str | None:
        if self._reads_host:
            return "it reads a tensor on the host"
        return "it keeps a tensor with a gradient" if any(each() is not None for each in self._made) else None

    def __torch_function__(self, function: Any, types: Any, arguments: tuple = (), keywords: Any = None) -> Any:
        map_tensors(self._see, [arguments, keywords])
        result = function(*arguments, **keywords or {})
        self._made += [ref(each) for each in leaves(result) if isinstance(each, Tensor) and each.grad_fn]
        return result

    def _see(self, tensor: Tensor) -> None:
        self._reads_host |= tensor.is_cpu


# All graphs of a GPU share one pool of memory, as they run in turns and leave nothing there. They must: cuBLAS keeps
# its workspace in the pool of the stream's first graph, and torch frees it when any graph of that stream is dropped.
_graphs: WeakSet[Graph] = WeakSet()
_stream_for = cache(torch.cuda.Stream)


@contextmanager
def _capturing(graph: Graph) -> Iterator[None]:
    """Waiting for the GPU, or dropping another graph, would spoil the capture and torch's generator with it."""
    other = next((each for each in _graphs if each.device == graph.device), None)
    with warnings.catch_warnings(), ExitStack() as stack:
        warnings.simplefilter("ignore")  # that the mode below is a prototype, and that a refused graph is empty
        if gc.isenabled():
            stack.callback(gc.enable)
            gc.disable()
        stack.enter_context(torch.cuda.stream(_stream_for(graph.device)))
        graph.kernels.capture_begin(other.kernels.pool() if other else None, capture_error_mode="thread_local")
        stack.callback(graph.kernels.capture_end)
        stack.callback(torch.cuda.set_sync_debug_mode, torch.cuda.get_sync_debug_mode())
        torch.cuda.set_sync_debug_mode("error")
        yield
    _graphs.add(graph)
