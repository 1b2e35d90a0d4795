"""What the acting loop and the agents hand each other. Everything holds one row per agent."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from brains.errors import UserError
from brains.specs import BrainSpec, Sensor

Extras = dict[str, np.ndarray]  # [N, ...] each; never changed once handed over
ExtrasRow = tuple[Extras | None, int]  # those of one `Action`, and a row of them


def _as_rows(sensor: Sensor, values: Any) -> np.ndarray:  # [N, *sensor.shape]
    if sensor.kind == "camera":
        values, (channels, height, width) = np.asarray(values), sensor.shape
        if values.shape[-3:] == (height, width, channels) != sensor.shape:
            values = np.moveaxis(values, -1, -3)
        # Not scaled here, as a batch of pure black and white would not show that it needs it.
        if not sensor.floats and values.dtype.kind == "f" and values.max(initial=0) <= 1 and (values % 1).any():
            raise UserError(f"The sensor {sensor} takes whole numbers, not fractions: white is {sensor.white:g}.")
    return np.array(values, sensor.dtype, order="C").reshape(-1 if sensor.size else len(values), *sensor.shape)


@dataclass(slots=True, eq=False)
class States:
    """What N agents of one brain observe.

    `len(states)` is N, `states["eyes"]` is one sensor's array, and `np.asarray(states)` is all sensors side by side
    as float32 [N, D]. Any other index goes to that array.
    """

    spec: BrainSpec
    sensors: tuple[np.ndarray, ...]  # [N, *sensor.shape] each, in the spec's order; never changed once made
    masks: np.ndarray | None  # [N, sum(branches)], True = allowed; None allows all
    slots: list[int]  # [N] seat in its environment instance * `copies` + the instance's number
    ages: list[int]  # [N] decisions that the episode has made so far; 0 starts an episode
    teams: list[int]  # [N]
    rewards: list[float]  # [N] the reward for the previous decision; 0 at the start of an episode
    copies: int = 1
    groups: list[int] = None  # type: ignore[assignment]  # [N] Unity's group id, unique within an instance; 0 is none
    group_rewards: list[float] = None  # type: ignore[assignment]  # [N] the part of `rewards` that the group earned
    extras_rows: list[ExtrasRow] | None = None  # [N] set once the rows are answered, for the `Experience` made of them

    def __post_init__(self) -> None:
        if self.groups is None:
            self.groups = [0] * len(self.slots)
        if self.group_rewards is None:
            self.group_rewards = [0.0] * len(self.slots)

    @classmethod
    def of(cls, spec: BrainSpec, data: Any, *, masks: np.ndarray | None = None, age: int = 0) -> "States":
        """States from plain data: an array for one sensor, or a tuple or {name: array} for several."""
        if isinstance(data, States):
            return data
        if isinstance(data, dict):
            data = tuple(data[sensor.name] for sensor in spec.sensors)
        arrays = data if isinstance(data, tuple) else (data,)
        sensors = tuple(_as_rows(sensor, array) for sensor, array in zip(spec.sensors, arrays, strict=True))
        count = len(sensors[0])
        return cls(spec, sensors, masks, list(range(count)), [age] * count, [0] * count, [0.0] * count)

    @classmethod
    def join(cls, spec: BrainSpec, rows: Sequence[tuple["States", int]], copies: int = 1) -> "States":
        """The batch made of the given (batch, row) pairs."""
        sensors: tuple[np.ndarray, ...] = tuple(
            np.array([states.sensors[index][row] for states, row in rows], sensor.dtype).reshape(
                len(rows), *sensor.shape
            )
            for index, sensor in enumerate(spec.sensors)
        )
        masks = None
        if any(states.masks is not None for states, _ in rows):
            allowed = np.ones(sum(spec.actions.branches), bool)
            masks = np.array([allowed if states.masks is None else states.masks[row] for states, row in rows])
        extras_rows = None
        if any(states.extras_rows for states, _ in rows):
            extras_rows = [states.extras_rows[row] if states.extras_rows else (None, 0) for states, row in rows]
        return cls(
            spec,
            sensors,
            masks,
            [states.slots[row] for states, row in rows],
            [states.ages[row] for states, row in rows],
            [states.teams[row] for states, row in rows],
            [states.rewards[row] for states, row in rows],
            copies,
            [states.groups[row] for states, row in rows],
            [states.group_rewards[row] for states, row in rows],
            extras_rows,
        )

    def take(self, rows: Sequence[int]) -> "States":
        """Only the given rows."""
        return States(
            self.spec,
            tuple(array.take(rows, axis=0) for array in self.sensors),
            None if self.masks is None else self.masks.take(rows, axis=0),
            [self.slots[row] for row in rows],
            [self.ages[row] for row in rows],
            [self.teams[row] for row in rows],
            [self.rewards[row] for row in rows],
            self.copies,
            [self.groups[row] for row in rows],
            [self.group_rewards[row] for row in rows],
            self.extras_rows and [self.extras_rows[row] for row in rows],
        )

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), sum(sensor.size for sensor in self.spec.sensors)

    def __len__(self) -> int:
        return len(self.slots)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        parts = [
            array.reshape(len(self), sensor.size) / np.float32(sensor.white if sensor.kind == "camera" else 1)
            for sensor, array in zip(self.spec.sensors, self.sensors, strict=True)
        ]
        return np.concatenate(parts, axis=1, dtype=dtype)

    def __getitem__(self, key: Any) -> np.ndarray:
        if isinstance(key, str):
            return {sensor.name: array for sensor, array in zip(self.spec.sensors, self.sensors, strict=True)}[key]
        return np.asarray(self)[key]


@dataclass(slots=True, eq=False)
class Action:
    """An agent's answer to `States`."""

    value: np.ndarray  # [N, width], see ActionSpec
    extras: Extras | None = None  # what the policy wants back with the outcome, such as values or a recurrent state


def take_extras(extras: Extras | None, rows: Sequence[int]) -> Extras | None:
    return extras and {key: array.take(rows, axis=0) for key, array in extras.items()}


def _join_extras(rows: list[ExtrasRow]) -> Extras | None:
    """The rows as one batch. None if they differ in kind, as those of different agents may."""
    first = rows[0][0]
    if not first:
        return None
    own = [row for extras, row in rows if extras is first]
    if len(own) == len(rows):
        return first if own == list(range(len(next(iter(first.values()))))) else take_extras(first, own)
    picked = [{key: array[row] for key, array in (extras or {}).items()} for extras, row in rows]
    shapes = {key: array.shape[1:] for key, array in first.items()}
    if any({key: value.shape for key, value in row.items()} != shapes for row in picked):
        return None
    return {key: np.array([row[key] for row in picked]) for key in first}


@dataclass(slots=True, eq=False)
class Experience:
    """N completed steps. An episode that is `done` and not `truncated` has no future to bootstrap from.

    Lists and single values serve for `action`, `reward`, `done` and `truncated`; they become arrays.
    """

    state: States
    action: np.ndarray  # [N, width]
    reward: np.ndarray  # [N] after wrappers
    next_state: States  # the episode's last observation where it is done
    done: np.ndarray  # [N] the episode ended here, for any reason
    truncated: np.ndarray = None  # type: ignore[assignment]  # [N] by a time limit, or at the end of the round
    t_step: int = 0
    joint_state: np.ndarray | None = None  # [D of all agents]; these three come from multi_agent_step_agents_fn
    joint_action: np.ndarray | None = None  # [width of all agents]
    joint_next_state: np.ndarray | None = None  # [D of all agents]
    extras: Extras | None = None  # those of the `Action` that answered `state`

    def __post_init__(self) -> None:
        if self.extras is None:
            if isinstance(self.action, Action):
                self.extras = self.action.extras
            elif extras_rows := getattr(self.state, "extras_rows", None):
                self.extras = _join_extras(extras_rows)
        if type(self.action) is type(self.reward) is type(self.done) is type(self.truncated) is np.ndarray:
            return
        self.reward = np.array(self.reward, float).reshape(-1)
        count = len(self.reward)
        self.action = np.reshape(getattr(self.action, "value", self.action), (count, -1))
        self.done, self.truncated = (np.resize(np.array(flag, bool), count) for flag in (self.done, self.truncated))

    @property
    def group_reward(self) -> np.ndarray:
        """[N] the part of `reward` that each agent's group earned."""
        after = self.next_state
        return np.array(after.group_rewards, float) if isinstance(after, States) else np.zeros(len(self.reward))

    def take(self, rows: Sequence[int]) -> "Experience":
        """Only the given rows."""
        columns = self.action, self.reward, self.done, self.truncated
        action, reward, done, truncated = (column.take(rows, axis=0) for column in columns)
        joint = self.joint_state, self.joint_action, self.joint_next_state
        states, next_states = self.state.take(rows), self.next_state.take(rows)
        extras = take_extras(self.extras, rows)
        return Experience(states, action, reward, next_states, done, truncated, self.t_step, *joint, extras)
