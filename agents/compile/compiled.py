"""Runs a torch function of arrays without torch's bookkeeping, which often costs more than its maths.

The first call records every operator, those of a backward pass too: in a trace for the CPU, or in a CUDA graph. Later
calls repeat them on the same memory, so they see weights that were changed in place.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch

from agents.compile.gpu_memory import Cache, caches, evicting_if_needed
from agents.compile.graph import Graph, record_graph
from agents.compile.nests import copied_to, flatten, leaves, on_host
from agents.compile.trace import MAX_BYTES, Trace, Untraceable, trace_on_cpu

log = logging.getLogger(__name__)

TRACED_ON = "cpu", "cuda"
MAX_TRACES = 64

_eager_requests: list[object] = []


@contextmanager
def eager_mode() -> Iterator[None]:
    """While any of these is open, everything in this process runs as plain torch."""
    _eager_requests.append(None)
    try:
        yield
    finally:
        _eager_requests.pop()


def is_eager() -> bool:
    return bool(_eager_requests)


class Recording(NamedTuple):
    program: Trace | Graph
    inputs: list  # the memory that it reads its arguments from
    outputs: list[np.ndarray]  # and that it leaves its results in


def record(function: Callable[..., Any], arguments: tuple, device: torch.device, owner: Cache) -> Recording:
    """Runs the function once, and returns a recording that repeats it. Raises `Untraceable` if that is impossible."""
    if device.type == "cpu":
        return Recording(*trace_on_cpu(function, copied_to(device, arguments)))
    recording = Recording(*evicting_if_needed(lambda: record_graph(function, arguments, device)))
    caches.add(owner)
    return recording


def compile(
    function: Callable[..., Any], device: torch.device, trace: bool = True, name: str = "function"
) -> "Compiled":
    """A `function` of tensors as one of numpy arrays, which may be nested in tuples. It returns a flat list of arrays.

    With `trace` it must depend on nothing but its arguments, and on tensors that change in place. Where that is seen
    not to hold, it runs in eager mode, and a log message says so under its `name`.
    """
    return Compiled(function, device, trace and device.type in TRACED_ON, name)


class Compiled:
    def __init__(self, function: Callable[..., Any], device: torch.device, trace: bool, name: str) -> None:
        self._function, self._device, self._name = function, device, name
        self._traces_more = trace
        self.recordings: dict[tuple, Recording] = {}  # by the arguments' structure, shapes and types
        self._doubted: set[tuple] = set()  # the keys of those that failed their last check

    def evict(self) -> None:
        """Drop the recordings, as the function has changed or their memory is needed."""
        self.recordings, self._doubted = {}, set()

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"recordings": {}, "_doubted": set()}  # they point into the original's memory

    def __call__(self, *arguments: Any, meanwhile: Callable[[], Any] | None = None) -> list[np.ndarray]:
        """`meanwhile` is called once the device has been given all the work, and before its results are awaited."""
        arrays, key = flatten(arguments)
        recording = None if _eager_requests else self.recordings.get(key) or self._record(key, arguments)
        if recording is None:
            return self._run_eagerly(arguments, meanwhile)
        program, inputs, outputs = recording
        for memory, array in zip(inputs, arrays, strict=False):
            memory[...] = array
        program.play()
        is_due = program.plays > 1 and program.plays.bit_count() == 1  # ever more rarely
        if is_due or key in self._doubted:  # compare the trace with eager mode
            program.wait()
            if not _agree([output.copy() for output in outputs], self._run_eagerly(arguments)):
                self._doubt(key)
                return self._run_eagerly(arguments, meanwhile)
            self._doubted.discard(key)
            program.play(counted=False)  # so that what it writes in place is the trace's too, to the last digit
        if meanwhile:
            meanwhile()
        program.wait()
        return [output.copy() for output in outputs]

    def _run_eagerly(self, arguments: tuple, meanwhile: Callable[[], Any] | None = None) -> list[np.ndarray]:
        results = leaves(evicting_if_needed(lambda: self._function(*copied_to(self._device, arguments))))
        if meanwhile:
            meanwhile()
        return [on_host(result) for result in results]

    def _record(self, key: tuple, arguments: tuple) -> Recording | None:
        if not self._traces_more or torch.is_inference_mode_enabled():  # whose tensors cannot be written outside it
            return None
        try:
            if len(self.recordings) >= MAX_TRACES:
                raise Untraceable(f"its inputs have more than {MAX_TRACES} shapes")
            recording = record(self._function, arguments, self._device, self)
            if sum(each.program.nbytes for each in (recording, *self.recordings.values())) > MAX_BYTES:
                raise Untraceable("its traces would take too much memory")
        except Untraceable as reason:
            self._fall_back(str(reason))
            return None
        self.recordings[key] = recording
        return recording

    def _doubt(self, key: tuple) -> None:
        """Rounding alone can tip an argmax between two near ties, so only a second failure in a row counts."""
        if key in self._doubted:
            self.evict()
            self._fall_back("its trace gave another result. It may read a Python value that changes")
        else:
            self._doubted.add(key)

    def _fall_back(self, reason: str) -> None:
        self._traces_more = False
        partly = "partly " * bool(self.recordings)
        log.info("The %s runs %sin eager mode, which may be slower, as %s.", self._name, partly, reason)


def _agree(results: list[np.ndarray], expected: list[np.ndarray]) -> bool:
    return all(
        np.allclose(ours, theirs, 1e-3, 1e-4 * (1 + np.abs(np.nan_to_num(theirs)).max(initial=0)), equal_nan=True)
        for ours, theirs in zip(results, expected, strict=True)
    )
