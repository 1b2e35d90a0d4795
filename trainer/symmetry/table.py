"""Random play as two tables of numbers, one row a step: as it was played, and as a mirror shows it."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from agents.mirror import Mirror, Reflection, SignedPermutation
from brains.envs.base import DECIDES, TERMINATED, Env, Rows
from brains.errors import UserError
from brains.specs import BrainSpec, Sensor

PATCHES = 8  # a camera is judged by the mean of at most this many patches a side
MOST_NUMBERS = 8_000_000  # in one table; wide observations get fewer steps
LONGEST_CLUSTER = 200  # steps of one life that count as one piece of evidence


@dataclass(frozen=True)
class Repair:
    """One small change to a mirror, as it acts on the mirrored table."""

    suspect: str
    advice: str
    apply: SignedPermutation
    is_flip: bool = False


class Columns:
    """A table's layout: observation, action (one-hot by branch), next observation, masks, reward, ending."""

    def __init__(self, spec: BrainSpec) -> None:
        self.spec = spec
        self.shapes = [_summary(sensor, np.zeros((1, *sensor.shape))).shape[1:] for sensor in spec.sensors]
        entries = [
            f"{sensor.name}[{entry}]" if sensor.kind in ("vector", "one_hot") else sensor.name
            for sensor, shape in zip(spec.sensors, self.shapes, strict=True)
            for entry in range(int(np.prod(shape)))
        ]
        branches = [branch for branch, size in enumerate(spec.actions.branches) for _ in range(size)]
        actions = [f"action branch {branch}" for branch in branches]
        actions += [f"continuous action {index}" for index in range(len(spec.actions.ranges))]
        masks = [f"mask of branch {branch}" for branch in branches]
        self.names = [*entries, *actions, *entries, *masks, "reward", "end of life"]
        self.entries, self.inputs = len(entries), len(entries) + len(actions)  # the columns after `inputs` follow them
        self.masks = self.inputs + self.entries

    def observations(self, sensors: tuple[np.ndarray, ...], count: int) -> np.ndarray:  # [count, entries]
        parts = [part.reshape(count, -1) for part in map(_summary, self.spec.sensors, sensors)]
        return np.concatenate([np.zeros((count, 0)), *parts], axis=1, dtype=np.float32)

    def actions(self, actions: np.ndarray) -> np.ndarray:
        sizes = self.spec.actions.branches
        one_hots = [actions[:, [branch]] == np.arange(size) for branch, size in enumerate(sizes)]
        return np.concatenate([*one_hots, actions[:, len(sizes) :]], axis=1, dtype=np.float32)

    def repairs(self, flagged: list[int]) -> Iterator[Repair]:
        """The usual slips: a pair of choices, a sign (of an action or a flagged entry) and a sensor's flips."""
        actions = self.spec.actions
        for span in actions.spans:
            for left, right in itertools.islice(itertools.combinations(range(span.stop - span.start), 2), 40):
                pair = np.array([left, right]) + span.start
                columns = np.array([self.entries + pair, self.masks + pair])
                advice = f"add or remove the swap [{left}, {right}]"
                yield Repair(self.names[columns[0, 0]], advice, self._edit(columns, columns[:, ::-1]))
        for column in range(self.inputs - len(actions.ranges), self.inputs):
            yield Repair(self.names[column], "add or remove its `negate`", self._edit([column], [column], -1))
        entries = dict.fromkeys(column % self.inputs for column in flagged if column < self.masks)
        for entry in [entry for entry in entries if entry < self.entries][:12]:
            both = [entry, self.inputs + entry]
            yield Repair(self.names[entry], "add or remove its `negate`", self._edit(both, both, -1))
        start = 0
        for sensor, shape in zip(self.spec.sensors, self.shapes, strict=True):
            own = start + np.arange(np.prod(shape, dtype=int)).reshape(shape)
            start += own.size
            long_axes = [axis for axis, size in enumerate(shape) if size > 1 and sensor.kind != "buffer"]
            for axes in [*itertools.combinations(long_axes, 1), *itertools.combinations(long_axes, 2)]:
                edit = self._edit([own, self.inputs + own], [np.flip(own, axes), self.inputs + np.flip(own, axes)])
                yield Repair(sensor.name, f"add or remove {list(axes)} in its `flip_axes`", edit, is_flip=True)

    def _edit(self, columns: list | np.ndarray, sources: list | np.ndarray, sign: int = 1) -> SignedPermutation:
        order, signs = np.arange(len(self.names)), np.ones(len(self.names), np.float32)
        order[np.ravel(columns)], signs[np.ravel(columns)] = np.ravel(sources), sign
        return SignedPermutation(order, signs)


class Recorder:
    """Joins one brain's rows into steps."""

    def __init__(self, mirror: Mirror, spec: BrainSpec, steps: int) -> None:
        self.columns, self.reflection = Columns(spec), Reflection(mirror, spec)
        self.wanted = min(steps, MOST_NUMBERS // len(self.columns.names))
        self.steps: list[np.ndarray] = []  # [(plain, mirrored), columns] each
        self.clusters: list[tuple[int, int]] = []  # (life, part of it) for each step
        self.open: dict[int, tuple[np.ndarray, np.ndarray, int, int]] = {}  # by body: inputs, masks, life, age
        self.lives = itertools.count()

    def record(self, rows: Rows, actions: np.ndarray) -> None:
        count, columns, reflection = len(rows.ids), self.columns, self.reflection
        views = np.stack([columns.observations(s, count) for s in (rows.sensors, reflection.sensors(rows.sensors))], 1)
        if not (np.isfinite(views).all() and np.isfinite(rows.rewards).all()):
            raise UserError(f"{columns.spec.name!r} got an observation or reward that is NaN or infinite.")
        chosen = iter(np.stack([columns.actions(actions), columns.actions(reflection.actions(actions))], axis=1))
        masks = np.ones((count, 2, sum(columns.spec.actions.branches)), np.float32)
        if rows.masks is not None:
            masks[:, 0], masks[:, 1] = rows.masks, rows.masks[:, reflection.columns()]
        outcomes = np.array([[rows.rewards, np.equal(rows.status, TERMINATED)]] * 2, np.float32).transpose(2, 0, 1)
        for row, body in enumerate(rows.ids):
            life, age = next(self.lives), 0
            if body in self.open:
                inputs, allowed, life, age = self.open.pop(body)
                self.steps.append(np.concatenate([inputs, views[row], allowed, outcomes[row]], axis=1))
                self.clusters.append((life, age // LONGEST_CLUSTER))
            if rows.status[row] == DECIDES:
                self.open[body] = np.concatenate([views[row], next(chosen)], axis=1), masks[row], life, age + 1


def play(env: Env, mirrors: Mapping[str, Mirror], steps: int, rng: np.random.Generator) -> dict[str, Recorder]:
    """Plays at random until each mirrored brain has its steps, or another brain has made ten times as many."""
    recorders: dict[str, Recorder] = {}
    made: dict[str, int] = defaultdict(int)
    tick = env.reset()
    for _ in range(10 * steps):
        actions = {}
        for name, rows in tick.rows.items():
            deciding = np.equal(rows.status, DECIDES)
            masks = None if rows.masks is None else rows.masks[deciding]
            chosen = env.specs[name].actions.random(rng, int(deciding.sum()), masks)
            made[name] += len(chosen)
            if len(chosen):
                actions[name] = chosen
            if name in mirrors and name not in recorders:
                recorders[name] = Recorder(mirrors[name], env.specs[name], steps)
            if name in recorders and len(recorders[name].steps) < recorders[name].wanted:
                recorders[name].record(rows, chosen)
        full = sum(len(recorder.steps) >= recorder.wanted for recorder in recorders.values())
        if full == len(mirrors) or max(made.values(), default=0) > 10 * steps:
            break
        if tick.over:
            for recorder in recorders.values():
                recorder.open.clear()
        tick = env.reset() if tick.over else env.step(actions)
    return recorders


def _summary(sensor: Sensor, array: np.ndarray) -> np.ndarray:  # [N, *sensor.shape] to [N, ...]
    if sensor.kind == "buffer":  # the order of its entities means nothing
        return array.sum(axis=1)
    if sensor.kind != "camera":
        return array
    down, across = (_patch_weights(size) for size in sensor.shape[1:])
    return down @ array.astype(np.float32) @ across.T / 255


def _patch_weights(size: int) -> np.ndarray:
    """[patches, size]: the share that each pixel has in each patch. It reads the same from both ends."""
    edges = np.linspace(0, size, min(size, PATCHES) + 1)[:, None]
    return (np.diff((edges - np.arange(size)).clip(0, 1), axis=0) / edges[1]).astype(np.float32)
