"""What one agent observes, in the form that a Gymnasium user expects."""

from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np

from brains.errors import UserError
from brains.steps import States


class State:
    """How observations become the state that `act` gets.

    With `size` 0 it is the newest observation. Otherwise it is the last `size` of an episode on a new first axis,
    oldest first, and the episode's first one fills in for those before it.
    """

    def __init__(self, size: int = 0) -> None:
        if not isinstance(size, int | np.integer) or size < 0:
            raise UserError(f"state must be a State, or how many observations to stack (0 for none), not {size!r}.")
        self.size = int(size)

    def preprocess(self, observation: Any) -> Any:
        """Override it to change each observation before it is stacked. All agents share this object."""
        return observation


class OpenEpisode:
    """The running episode of one agent in the game, with its latest observations."""

    def __init__(self, form: State) -> None:
        self.steps = 0
        self.age = -1  # of its newest observation
        self.mask = np.ones(0, bool)  # [sum(branches)] for that observation
        self._form = form
        self._source: tuple[States, int] | None = None  # the batch and row that it came in
        self._sensors: list[np.ndarray] = []
        self._frames: deque[Any] = deque(maxlen=max(form.size, 1))

    def see(self, states: States, row: int, age: int) -> None:
        """Take in an observation. Each comes twice, as the end of one step and as the start of the next."""
        if self._source == (states, row) and age == self.age:
            return
        self._source, sensors = (states, row), [array[row] for array in states.sensors]
        self.mask = (
            np.ones(sum(states.spec.actions.branches), bool) if states.masks is None else states.masks[row].copy()
        )
        if age == self.age:
            if all(map(np.array_equal, sensors, self._sensors)):
                return
            self._frames.pop()  # the user's loop has put another in its place
        self.age, self._sensors = age, sensors
        named = {
            sensor.name: int(values.argmax()) if sensor.kind == "one_hot" else values.copy()
            for sensor, values in zip(states.spec.sensors, sensors, strict=True)
        }
        self._frames.append(self._form.preprocess(next(iter(named.values())) if len(named) == 1 else named))

    def state(self) -> Any:
        """A new copy each time, so that a hook may change it."""
        if not self._form.size:
            return copied(self._frames[-1])
        return stacked([self._frames[0]] * (self._form.size - len(self._frames)) + list(self._frames))


def stacked(states: Sequence[Any]) -> Any:
    """An array [N, ...] of the states, or a dict of those."""
    if len(states) and isinstance(states[0], dict):
        return {name: stacked([state[name] for state in states]) for name in states[0]}
    return np.array(states)


def copied(state: Any) -> Any:
    if isinstance(state, dict):
        return {name: copied(part) for name, part in state.items()}
    return state.copy() if isinstance(state, np.ndarray) else state
