"""Moves each environment parameter through its lessons, by mlagents-learn's rules."""

import itertools
import logging
import math
from collections import deque
from collections.abc import Mapping
from typing import Any

from brains.envs.base import Sampler
from trainer.config.parameters import CompletionCriteria, Lessons

log = logging.getLogger(__name__)


class Curriculum:
    def __init__(self, parameters: Mapping[str, Lessons], seed: int = 0) -> None:
        self._lessons = {name: lessons.curriculum for name, lessons in parameters.items()}
        seeds = itertools.count(seed)  # equal samplers must not draw equal values
        self._values = {
            name: [lesson.value.resolve(next(seeds) % 2**31) for lesson in lessons]
            for name, lessons in self._lessons.items()
        }
        self._numbers = dict.fromkeys(self._lessons, 0)
        self._smoothed = dict.fromkeys(self._lessons, 0.0)

        # A behaviour keeps the scores of as many lives as the longest of its lessons asks for.
        windows: dict[str, int] = {}
        for lesson in itertools.chain(*self._lessons.values()):
            if criteria := lesson.completion_criteria:
                windows[criteria.behavior] = max(windows.get(criteria.behavior, 1), criteria.min_lesson_length)
        self._scores: dict[str, deque[float]] = {name: deque(maxlen=window) for name, window in windows.items()}
        self._means: dict[str, float] = {}  # of the scores, until the next one comes

    def parameters(self) -> dict[str, float | Sampler]:
        """Each parameter's value in its current lesson."""
        return {name: self._values[name][number] for name, number in self._numbers.items()}

    def lessons(self) -> dict[str, int]:
        """Each parameter's current lesson, counted from 0."""
        return dict(self._numbers)

    def has_lessons(self, name: str) -> bool:
        """Whether this parameter is more than one constant or sampler."""
        return len(self._lessons[name]) > 1

    def record(self, behavior: str, score: float) -> None:
        """A life of this behaviour has ended with this score: its own, without its group's, as in mlagents-learn."""
        if behavior in self._scores:
            self._scores[behavior].append(float(score))
            self._means.pop(behavior, None)

    def advance(self, progress: Mapping[str, float]) -> tuple[bool, bool]:
        """Ends each lesson whose criteria are met. Returns whether any ended, and whether one asks for a reset.

        `progress` is the spent share of each behaviour's budget. The lessons of one that is missing there wait.
        """
        changed = reset = False
        for name, lessons in self._lessons.items():
            number = self._numbers[name]
            criteria = lessons[number].completion_criteria
            if criteria and number + 1 < len(lessons) and self._is_met(name, criteria, progress):
                self._numbers[name] = number + 1
                changed, reset = True, reset or criteria.require_reset
                log.info("Parameter %r moves on to lesson %r.", name, lessons[number + 1].name or number + 1)
        if changed:  # the scores so far were earned with other parameters
            self._forget_scores()
        return changed, reset

    def _is_met(self, name: str, criteria: CompletionCriteria, progress: Mapping[str, float]) -> bool:
        behavior, scores = criteria.behavior, self._scores[criteria.behavior]
        if behavior not in progress or len(scores) < criteria.min_lesson_length:
            return False
        if criteria.measure == "progress":
            return progress[behavior] > criteria.threshold
        if not scores:
            return False
        if behavior not in self._means:
            self._means[behavior] = math.fsum(scores) / len(scores)
        measure = self._means[behavior]
        if criteria.signal_smoothing:
            measure = self._smoothed[name] = 0.25 * self._smoothed[name] + 0.75 * measure
        return measure > criteria.threshold

    def _forget_scores(self) -> None:
        self._means.clear()
        for scores in self._scores.values():
            scores.clear()

    def state_dict(self) -> dict[str, Any]:
        scores = {behavior: list(scores) for behavior, scores in self._scores.items()}
        return {"lessons": self.lessons(), "smoothed": dict(self._smoothed), "scores": scores}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The config may have changed since: a new parameter starts afresh, and a lost lesson gives way to the last."""
        for name, lessons in self._lessons.items():
            stored = state["lessons"].get(name, 0)
            self._numbers[name] = min(stored, len(lessons) - 1)
            self._smoothed[name] = state["smoothed"].get(name, 0.0)
            if stored >= len(lessons):
                log.warning("Parameter %r was in lesson %d, which is gone. It goes on in its last.", name, stored)
        self._forget_scores()
        for behavior, scores in self._scores.items():
            scores.extend(state["scores"].get(behavior, ()))
