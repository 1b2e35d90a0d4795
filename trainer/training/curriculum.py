"""Moves each environment parameter through its lessons, by mlagents-learn's rules."""

import itertools
import logging
import math
from collections.abc import Callable, Mapping
from typing import Any

from brains.envs.base import Sampler
from brains.loop.episode import Running
from trainer.config.parameters import CompletionCriteria, Lessons
from trainer.training.scoreboard import RecentEpisodes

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

        # A behaviour is measured on as many episodes as the longest of its lessons asks for.
        self._windows: dict[str, int] = {}
        for lesson in itertools.chain(*self._lessons.values()):
            if criteria := lesson.completion_criteria:
                wanted = max(self._windows.get(criteria.behavior, 1), criteria.min_lesson_length)
                self._windows[criteria.behavior] = wanted
        self._scores: dict[str, RecentEpisodes[tuple[float, float]]] = {}  # an agent's own, and its group's
        self._means: dict[str, tuple[float, float] | None] = {}  # of both, until the next episode ends
        self._warned: set[tuple[str, int]] = set()  # the parameters and lessons that group reward cannot end
        self._forget_scores()

    def parameters(self) -> dict[str, float | Sampler]:
        """Each parameter's value in its current lesson."""
        return {name: self._values[name][number] for name, number in self._numbers.items()}

    def lessons(self) -> dict[str, int]:
        """Each parameter's current lesson, counted from 0."""
        return dict(self._numbers)

    def has_lessons(self, name: str) -> bool:
        """Whether this parameter is more than one constant or sampler."""
        return len(self._lessons[name]) > 1

    def describe(self) -> list[str]:
        """The current lesson of each parameter that has several."""
        return [f"{name}: {self._title(name)}" for name in self._lessons if self.has_lessons(name)]

    def _title(self, name: str) -> str:
        number, lessons = self._numbers[name], self._lessons[name]
        place = f"lesson {number + 1} of {len(lessons)}"
        return f"{place} ({lessons[number].name})" if lessons[number].name else place

    def record(self, behavior: str, own: float, group: float = 0.0, slot: int = -1, length: int = 0) -> None:
        """An episode of this behaviour has ended, with the agent's own reward and that of its group."""
        if behavior in self._scores:
            self._scores[behavior].add((float(own), float(group)), slot, length)
            self._means.pop(behavior, None)

    def advance(self, progress: Mapping[str, float], running: Callable[[], Running] = dict) -> tuple[bool, bool]:
        """Ends each lesson whose criteria are met. Returns whether any ended, and whether one asks for a reset.

        `progress` is the spent share of each behaviour's budget. The lessons of one that is missing there wait.
        """
        changed = reset = False
        for name, lessons in self._lessons.items():
            number = self._numbers[name]
            criteria = lessons[number].completion_criteria
            if criteria and number + 1 < len(lessons) and self._is_met(name, criteria, progress, running):
                self._numbers[name] = number + 1
                changed, reset = True, reset or criteria.require_reset
                log.info("Parameter %r moves on to %s.", name, self._title(name))
        if changed:  # the scores so far were earned with other parameters
            self._forget_scores()
        return changed, reset

    def _is_met(
        self, name: str, criteria: CompletionCriteria, progress: Mapping[str, float], running: Callable[[], Running]
    ) -> bool:
        behavior, scores = criteria.behavior, self._scores[criteria.behavior]
        if behavior not in progress or scores.count < criteria.min_lesson_length:
            return False
        if criteria.measure == "progress":
            return progress[behavior] > criteria.threshold
        if behavior not in self._means:
            window = scores.window(self._windows[behavior], running().get(behavior, {}))[0]
            own, group = (math.fsum(score[part] for score in window) for part in (0, 1))
            self._means[behavior] = (own / len(window), group / len(window)) if window else None
        if not (means := self._means[behavior]):
            return False
        measure = sum(means) if criteria.measure == "score" else means[0]
        if measure <= criteria.threshold < sum(means) and (name, self._numbers[name]) not in self._warned:
            self._warned.add((name, self._numbers[name]))
            log.warning("%r: %s", behavior, criteria.group_reward_note(name, means[0], sum(means)))
        if criteria.signal_smoothing:
            measure = self._smoothed[name] = 0.25 * self._smoothed[name] + 0.75 * measure
        return measure > criteria.threshold

    def _forget_scores(self) -> None:
        self._means.clear()
        self._scores = {behavior: RecentEpisodes(window) for behavior, window in self._windows.items()}

    def state_dict(self) -> dict[str, Any]:
        latest = {
            behavior: list(scores.values)[-self._windows[behavior] :] for behavior, scores in self._scores.items()
        }
        return {
            "lessons": self.lessons(),
            "smoothed": dict(self._smoothed),
            "scores": {behavior: [own for own, _ in scores] for behavior, scores in latest.items()},
            "group_scores": {behavior: [group for _, group in scores] for behavior, scores in latest.items()},
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """If the config has changed, a new parameter starts afresh, and a removed lesson is replaced by the last."""
        for name, lessons in self._lessons.items():
            stored = state["lessons"].get(name, 0)
            self._numbers[name] = min(stored, len(lessons) - 1)
            self._smoothed[name] = state["smoothed"].get(name, 0.0)
            if stored >= len(lessons):
                log.warning("Parameter %r was in lesson %d, which is gone. It goes on in its last.", name, stored + 1)
        self._forget_scores()
        for behavior, scores in state["scores"].items():
            for own, group in zip(scores, state["group_scores"][behavior], strict=True):
                self.record(behavior, own, group)
