"""Watches the steps of all behaviours. In training, it says each kind of finding once."""

import logging
from collections.abc import Callable

from brains.loop.step import Step
from trainer.findings.watcher import Watcher

log = logging.getLogger(__name__)

FIRST_LOOK = 5000  # steps. Each later look comes after twice as many, or after LONGEST_WAIT more
LONGEST_WAIT = 20_000
WATCHED_STEPS = 500_000  # after which a behaviour without findings is left alone


class Lookout:
    def __init__(self, has_memory: Callable[[str], bool] = lambda name: False) -> None:
        self.watchers: dict[str, Watcher] = {}
        self._has_memory = has_memory
        self._due: dict[str, int] = {}  # by behaviour, its steps at the next look. 0 once it is left alone
        self._standing: dict[str, dict[str, list[str]]] = {}  # by behaviour and kind
        self._news: dict[str, dict[str, list[str]]] = {}
        self._said: set[tuple[str, str]] = set()

    def add(self, step: Step) -> None:
        for name, experience in step.experiences.items():
            if step.counts.get(name) and self._due.get(name, True):
                watcher, spec = self.watchers.get(name), experience.state.spec
                if watcher is None or (spec is not watcher.spec and spec != watcher.spec):
                    watcher = self.watchers[name] = Watcher(spec, self._has_memory(name))
                    self._due[name] = FIRST_LOOK
                watcher.add(experience)
        for life in step.lives:
            if life.brain in self.watchers:
                self.watchers[life.brain].episodes.end(life)
        if step.over:
            for each in self.watchers.values():
                each.episodes.game_ended = True

    def forget(self) -> None:
        """The game may have been edited, so the steps so far say nothing of it."""
        self.watchers, self._due = {}, {}

    def look_if_due(self) -> None:
        for name, watcher in self.watchers.items():
            if 0 < self._due[name] <= watcher.steps:
                self._look(name)

    def look_again(self) -> None:
        """At the end of training, so that a finding which the last steps have refuted does not stand."""
        for name, watcher in self.watchers.items():
            if watcher.steps >= FIRST_LOOK and any(self._standing.get(name, {}).values()):
                self._look(name)

    def _look(self, name: str) -> None:
        watcher, standing = self.watchers[name], self._standing.setdefault(name, {})
        for kind, messages in watcher.judge(patient=True).items():
            if messages is None or messages == standing.get(kind):
                continue
            standing[kind] = self._news.setdefault(name, {})[kind] = messages
            if messages and (name, kind) not in self._said:
                self._said.add((name, kind))
                for message in messages:
                    log.warning("%s: %s", name, message)
        is_over = watcher.steps >= WATCHED_STEPS and not any(standing.values())
        self._due[name] = 0 if is_over else self._due[name] + min(self._due[name], LONGEST_WAIT)

    def take_news(self, name: str) -> dict[str, list[str]]:
        """By kind, the behaviour's findings that changed since the last call. An empty list clears its kind."""
        return self._news.pop(name, {})
