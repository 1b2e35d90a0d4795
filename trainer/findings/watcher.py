"""Gathers one behaviour's steps, and runs the tests on them. Random play and training both come through here."""

from typing import Any, NamedTuple

import numpy as np

from brains.specs import BrainSpec
from brains.steps import Experience, States
from trainer.findings import actions
from trainer.findings.common import Steps, Verdict
from trainer.findings.episodes import USUAL_EPISODE, Episodes
from trainer.findings.memory import Endings
from trainer.findings.period import short_decision_period
from trainer.findings.sample import Part, Sample
from trainer.findings.sensors import Ranges, blind_sensors, constant_parts
from trainer.findings.views import View

FEWEST_STEPS = 1000  # before anything is judged
SAMPLE_STEPS = 16_000  # that are kept whole
VARIED_EPISODES = 8  # in which an entry that a coin sets for each would hardly be the same
MOST_FEATURES = 192  # of one sensor, and twice as many of all
BATCH_NUMBERS = 1_000_000  # in the observations that wait to be digested

# The kinds of findings, each with the question that it answers.
KINDS = {
    "constant_observation": "whether every observation changes",
    "short_decision_period": "whether the Decision Period is long enough",
    "dead_action": "whether every action does something",
    "no_reward": "whether rewards come",
    "never_ends": "whether episodes end",
    "needs_memory": "whether it needs a memory",
}


class Finding(NamedTuple):
    behaviour: str
    kind: str  # one of KINDS
    message: str


class Watcher:
    """A step costs one append. The arithmetic is done on batches."""

    def __init__(self, spec: BrainSpec, has_memory: bool = False) -> None:
        self.spec = spec
        self.steps = 0
        self.episodes = Episodes()
        self._has_memory = has_memory
        self._used = [index for index, sensor in enumerate(spec.sensors) if sensor.size]
        self._batch = min(max(BATCH_NUMBERS // (1 + sum(sensor.size for sensor in spec.sensors)), 16), 1000)
        self._waiting: list[Experience] = []
        self._ranges: list[Ranges] = []  # these two are made from the first batch
        self._endings: Endings | None = None
        self._parts: list[Part] = []  # of the sample
        self._sampled = 0
        self._doubted = actions.contrasts(spec.actions)  # those that have not shown an effect
        self._from_sample: dict[str, Verdict] = dict.fromkeys(["short_decision_period", "dead_action"])

    def suits(self, spec: BrainSpec) -> bool:
        return spec is self.spec or spec.fits(self.spec)

    def add(self, experience: Experience) -> None:
        self._waiting.append(experience)
        self.steps += len(experience.reward)
        if self.steps - self.episodes.steps >= self._batch:
            self._digest()

    def _digest(self) -> None:
        waiting, self._waiting = self._waiting, []
        if not waiting:
            return
        steps, states = Steps.of(waiting), [each.state for each in waiting]
        self.episodes.add(steps)
        if not self._used:
            return
        sensors = self._joined(states)
        if not self._endings:
            width = min(max(2 * MOST_FEATURES // len(sensors), 16), MOST_FEATURES)
            views = [
                View(self.spec.sensors[index], each, width) for index, each in zip(self._used, sensors, strict=True)
            ]
            self._ranges, self._endings = [Ranges(view) for view in views], Endings(views, self.spec.actions)
        for ranges, values in zip(self._ranges, sensors, strict=True):
            ranges.add(values)
        if not self._has_memory:
            self._endings.add(steps, sensors)
        if self._sampled < SAMPLE_STEPS:
            after = self._joined([each.next_state for each in waiting])
            self._parts.append((steps, self._masks(states), self._features(sensors), self._features(after)))
            self._sampled += len(steps.ages)

    def _joined(self, states: list[States]) -> list[np.ndarray]:
        return [np.concatenate([each.sensors[index] for each in states]) for index in self._used]

    def _features(self, sensors: list[np.ndarray]) -> np.ndarray:
        return np.hstack([each.view.features(values) for each, values in zip(self._ranges, sensors, strict=True)])

    def _masks(self, states: list[States]) -> np.ndarray:
        allowed = np.ones((sum(len(each.slots) for each in states), sum(self.spec.actions.branches)), bool)
        if all(each.masks is None for each in states):
            return allowed
        return np.concatenate([allowed[: len(each)] if each.masks is None else each.masks for each in states])

    def judge(self, patient: bool) -> dict[str, Verdict]:
        """By kind, what the steps so far show. Where more will come, a `patient` judge waits for firmer evidence."""
        self._digest()
        verdicts: dict[str, Verdict] = dict.fromkeys(KINDS)
        if self.steps < FEWEST_STEPS:
            return verdicts
        episodes, may_guess = self.episodes, not patient or self.steps >= SAMPLE_STEPS
        verdicts["never_ends"] = episodes.never_ends(patient)
        verdicts["no_reward"] = episodes.no_reward() if may_guess or episodes.rewarded else None
        if not self._endings:
            return verdicts
        blind, parts = list(blind_sensors(self._ranges)), list(constant_parts(self._ranges))
        is_varied = episodes.begun >= VARIED_EPISODES or (episodes.oldest > USUAL_EPISODE and not episodes.ended)
        verdicts["constant_observation"] = blind + parts if not parts or (is_varied and may_guess) else blind or None
        verdicts["needs_memory"] = [] if self._has_memory else self._endings.needs_memory()
        self._test_sample()
        verdicts |= self._from_sample
        # A blind agent sees no action's effect, and nor does one whose game stands still. Those are the causes to name.
        is_blind = blind or all(each.is_constant.all() for each in self._ranges)
        if verdicts["dead_action"] and (is_blind or verdicts["short_decision_period"] or not may_guess):
            verdicts["dead_action"] = None
        return verdicts

    def _test_sample(self) -> None:
        if not self._parts:
            return
        sample = Sample(self.spec.actions, self._parts)
        dead, untried = actions.Effects(sample).sort(self._doubted) if self._doubted else ([], [])
        self._doubted = dead + untried
        period = short_decision_period(sample)
        verdict = actions.dead_actions(self.spec.actions, dead, untried, len(sample.rows))
        self._from_sample = {"short_decision_period": period, "dead_action": verdict}
        if self._sampled >= SAMPLE_STEPS or not (self._doubted or period):  # more steps would add nothing
            self._parts, self._sampled = [], SAMPLE_STEPS

    @property
    def has_unequal_endings(self) -> bool:
        return bool(self._endings and self._endings.differ)

    def to_dict(self) -> dict[str, Any]:
        """What was seen, as plain data."""
        self._digest()
        if not self.steps:
            return {"steps": 0}
        return {"steps": self.steps, "sensors": [each.to_dict() for each in self._ranges], **self.episodes.to_dict()}
