"""Runs a torch function of arrays without torch's bookkeeping, which often costs more than its maths.

The first call records every operator, those of a backward pass too: on a tape for the CPU, or in a CUDA graph. Later
calls repeat them on the same memory, so they see weights that were changed in place.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from agents.backend.graph import Graph, record_graph
from agents.backend.nests import copied_to, leaves, on_host
from agents.backend.room import Guest, guests, with_room
from agents.backend.tape import MAX_BYTES, Tape, record_tape

RECORDED_ON = "cpu", "cuda"
MAX_TAPES = 64

Recording = tuple[Tape | Graph, list, list[np.ndarray]]  # with the memory of its arguments and of its results


def record(function: Callable[..., Any], arguments: tuple, device: torch.device, owner: Guest) -> Recording | None:
    """Runs it once, and returns what repeats that, if anything can."""
    if device.type == "cpu":
        return record_tape(function, copied_to(device, arguments))
    if recording := with_room(lambda: record_graph(function, arguments, device)):
        guests.add(owner)
    return recording


class Captured:
    """Calls `function` on arrays, which may be nested in tuples, and returns its tensors as a list of numpy arrays.

    It must depend on nothing but its arguments and on tensors that change in place. If it draws random numbers or
    branches on a tensor's value, or if its recording gives another result than it does, it simply runs as written.
    """

    def __init__(self, function: Callable[..., Any], device: torch.device, capture: bool = True) -> None:
        self._function = function
        self._device = device
        self._open = capture and device.type in RECORDED_ON  # to new recordings
        self._tapes: dict[tuple, Recording] = {}  # by the arguments' shapes

    def forget(self) -> None:
        """The function has changed."""
        self._tapes = {}

    give_way = forget

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_tapes": {}}  # they point into the original's memory

    def __call__(self, *arguments: Any, meanwhile: Callable[[], Any] | None = None) -> list[np.ndarray]:
        """`meanwhile` is called once the device has been given all the work, and before its results are awaited."""
        arrays = leaves(arguments)
        shapes = tuple([array.shape if type(array) is np.ndarray else (array.shape,) for array in arrays])
        if shapes not in self._tapes and not (self._open and self._record(shapes, arguments)):
            return self._run(arguments, meanwhile)
        tape, inputs, outputs = self._tapes[shapes]
        for memory, array in zip(inputs, arrays, strict=False):
            memory[...] = array
        tape.play()
        if tape.plays == 2:  # on other arguments than were recorded, to notice whatever else it may have missed
            tape.wait()
            if not _agree([output.copy() for output in outputs], self._run(arguments)):
                self._open, self._tapes = False, {}
                return self._run(arguments, meanwhile)
            tape.play()  # so that what it writes in place is the tape's too, to the last digit
        if meanwhile:
            meanwhile()
        tape.wait()
        return [output.copy() for output in outputs]

    def _run(self, arguments: tuple, meanwhile: Callable[[], Any] | None = None) -> list[np.ndarray]:
        results = leaves(with_room(lambda: self._function(*copied_to(self._device, arguments))))
        if meanwhile:
            meanwhile()
        return [on_host(result) for result in results]

    def _record(self, shapes: tuple, arguments: tuple) -> bool:
        if torch.is_inference_mode_enabled():  # its tensors could not be written outside it
            return False
        self._open = False
        if len(self._tapes) < MAX_TAPES and (recording := record(self._function, arguments, self._device, self)):
            tapes = self._tapes | {shapes: recording}
            if sum(tape.nbytes for tape, _, _ in tapes.values()) <= MAX_BYTES:
                self._open, self._tapes = True, tapes
        return self._open


def _agree(results: list[np.ndarray], expected: list[np.ndarray]) -> bool:
    return all(
        np.allclose(ours, theirs, 1e-3, 1e-4 * (1 + np.abs(np.nan_to_num(theirs)).max(initial=0)), equal_nan=True)
        for ours, theirs in zip(results, expected, strict=True)
    )
