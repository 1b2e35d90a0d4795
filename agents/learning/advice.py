"""Steps with a teacher's action beside the one that was played, as in DAgger (Ross et al. 2011).

A recording shows only where a good player goes. A teacher can also say what to do where its pupil has strayed.
"""

import copy
from collections import deque
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from agents.base import Advice, Adviser
from agents.learning.demonstrations import matches
from agents.replay.ring import Replay
from agents.replay.sampler import Sampler
from agents.replay.writer import Chunk, TrajectoryWriter
from brains.specs import ActionSpec, BrainSpec
from brains.steps import Experience, Extras, States

MOST_EPSILON = 0.02  # while it is taught: the teacher shows the way, and the pupil's score has to show its skill
COMPARED = 2000  # the latest decisions, at most, behind the agreement


@dataclass
class Capped:
    """Caps another rate of exploration while the teacher leads."""

    rate: Any
    teacher: Adviser

    def epsilon(self, slots: list[int]) -> float | np.ndarray:
        epsilon = self.rate.epsilon(slots)
        if not self.teacher.leads:
            return epsilon
        return epsilon.clip(max=MOST_EPSILON) if isinstance(epsilon, np.ndarray) else min(epsilon, MOST_EPSILON)


class AdvisedSteps:
    """A replay buffer whose frames also hold the `advice` [width] for the step into them.

    Its batches are made as the sampler `like` makes them, but never mirrored. A teacher that always turns left to
    search and its mirror image are both good, while a mixture of the two dithers.
    """

    def __init__(self, like: Sampler) -> None:
        layout, frame = copy.copy(like.layout), like.layout.dtype
        fields = [(name, frame[name]) for name in frame.names or ()]
        layout.dtype = np.dtype([*fields, ("advice", frame["action"])], align=True)
        self.replay = Replay(layout.dtype, like.replay.capacity // 2, stacks=layout.stacks)
        self._sampler = replace(like, replay=self.replay, layout=layout, reflection=None, bonus=None)
        self._writer = TrajectoryWriter(layout, like.windows.period, 1, _put_advice)
        self._chunks: list[Chunk] = []  # that wait for the next decision
        self._open: dict[int, tuple] = {}  # by slot, the row of the advice whose step is under way
        self._compared: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=COMPARED)  # the pupil's, the teacher's

    def note(self, states: States, advice: Advice) -> None:
        """Store the waiting chunks, and remember the advice.

        No update runs during a decision, so timing cannot change the results.
        """
        for chunk in self._chunks:
            self.replay.add(chunk.slot, chunk.position == 0, chunk.frames, chunk.items)
        self._chunks = []
        self._open.update(zip(states.slots, zip(*advice, strict=True), strict=True))

    def write(self, experience: Experience) -> None:
        """Steps on which no teacher was asked, as in a warmup, are left out."""
        states = experience.state
        if not (isinstance(states, States) and experience.extras):
            return
        rows = [self._open.pop(slot) for slot in states.slots if slot in self._open]
        if not rows or len(rows) < len(states):
            return
        advice = Advice(*map(np.array, zip(*rows, strict=True)))
        own = ~advice.plays
        self._compared.extend(zip(experience.extras["chosen"][own], advice.actions[own], strict=True))
        self._chunks += self._writer.write(experience, experience.extras | {"chosen": advice.actions})

    def sample(self, count: int) -> Any:
        """A batch whose actions are the teacher's. A recurrent network is still fed those that were played."""
        items, _, [batch] = self._sampler.sample(count)
        rows = self.replay.window(items, len(batch.a_tm1))[0][1:] if self._sampler.layout.recurrent else items
        return batch._replace(a_tm1=self._sampler.coding.encode(self.replay.read("advice", rows)))

    def recombined(self, batch: Any, spec: BrainSpec, teacher: Adviser) -> Any:
        """For a game with entities, the batch with each sensor and each entity taken from another of its steps.

        A few hundred episodes show so few of the ways to combine entities that a pupil learns them by heart. The
        teacher can label all the others without a step of the game.
        """
        if self._sampler.layout.recurrent or not any(sensor.kind == "buffer" for sensor in spec.sensors):
            return batch
        rng, count = self._sampler.rng, len(batch.a_tm1)
        sensors, padded = [], []  # a batch may lack the padding, which the teacher needs
        for sensor, values in zip(spec.sensors, batch.s_tm1, strict=True):
            if sensor.kind == "buffer":
                places = np.arange(values.shape[1])
                sensors.append(values[rng.integers(count, size=(count, len(places))), places])
                padded.append(np.pad(sensors[-1], [(0, 0), (0, sensor.shape[0] - len(places)), (0, 0)]))
            else:
                sensors.append(values[rng.permutation(count)])
                padded.append(sensors[-1])
        masks = None if batch.mask_tm1 is None else batch.mask_tm1[:, : sum(spec.actions.branches)]
        actions = teacher.label(States.of(spec, tuple(padded), masks=masks))
        if actions is None:
            return batch
        return batch._replace(s_tm1=tuple(sensors), a_tm1=self._sampler.coding.encode(actions))

    def metrics(self, actions: ActionSpec) -> dict[str, float]:
        """Over the steps that the pupil has played since the last call."""
        if not self._compared:
            return {}
        own, advised = map(np.array, zip(*self._compared, strict=True))
        self._compared.clear()
        return {"Teaching/Agreement": float(matches(own, advised, actions).mean())}


def _put_advice(frames: np.ndarray, extras: Extras, items: np.ndarray) -> tuple[None, None]:
    """Put the teacher's actions into frames [K] before the writer hands them on. They need no priorities."""
    frames["advice"] = extras["chosen"]
    return None, None
