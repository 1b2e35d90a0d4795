"""Watches the steps of all behaviours. In training, it judges them now and then, and says each kind of finding once."""

import logging

from agents.base import RandomAgent, policy_of
from brains.brain import Brain, BrainSet
from brains.loop.step import Step
from trainer.findings.watcher import SAMPLE_STEPS, Watcher

log = logging.getLogger(__name__)

FIRST_LOOK = SAMPLE_STEPS // 4  # each later look comes after twice as many steps, or after SAMPLE_STEPS more
WATCHED_STEPS = 500_000  # after which a behaviour without findings is left alone

# By behaviour and kind, the messages that stand now. An empty list clears its kind.
News = dict[str, dict[str, list[str]]]


class Lookout:
    def __init__(self, brain_set: BrainSet) -> None:
        self.watchers: dict[str, Watcher] = {}
        self._brain_set = brain_set
        self._due: dict[str, int] = {}  # by behaviour, its steps at the next look
        self._left_alone: set[str] = set()
        self._standing: News = {}
        self._unwritten: News = {}
        self._said: set[tuple[str, str]] = set()

    def add(self, step: Step) -> None:
        for name, experience in step.experiences.items():
            if step.counts.get(name) and name not in self._left_alone:
                spec = experience.state.spec
                if name not in self.watchers or not self.watchers[name].suits(spec):
                    self.watchers[name] = Watcher(spec, _may_remember(self._brain_set[name]))
                    self._due[name] = FIRST_LOOK
                self.watchers[name].add(experience)
        for episode in step.episodes:
            if episode.brain in self.watchers:
                self.watchers[episode.brain].episodes.end(episode)
        if step.over:
            for watcher in self.watchers.values():
                watcher.episodes.game_ended = True

    def forget(self) -> None:
        """The game may have been edited, so the steps so far say nothing of it."""
        self.watchers, self._standing, self._left_alone = {}, {}, set()

    def look(self, last: bool = False) -> News:
        """Judge the behaviours that are due. The `last` look of a run makes do with the evidence that there is."""
        news: News = {}
        for name, watcher in self.watchers.items():
            if watcher.steps < (FIRST_LOOK if last else self._due[name]) or name in self._left_alone:
                continue
            while self._due[name] <= watcher.steps:
                self._due[name] += min(self._due[name], SAMPLE_STEPS)
            standing = self._standing.setdefault(name, {})
            for kind, messages in watcher.judge(patient=not last).items():
                if messages is not None and messages != standing.get(kind):
                    standing[kind] = news.setdefault(name, {})[kind] = messages
            if watcher.steps >= WATCHED_STEPS and not any(standing.values()):
                self._left_alone.add(name)
        return news

    def announce(self, news: News) -> None:
        """Log new findings, which are this lookout's or a remote actor's."""
        for name, kinds in news.items():
            self._unwritten.setdefault(name, {}).update(kinds)
            for kind, messages in kinds.items():
                if messages and (name, kind) not in self._said:
                    self._said.add((name, kind))
                    for message in messages:
                        log.warning("%s: %s", name, message)

    def take_unwritten(self, name: str) -> dict[str, list[str]]:
        """What was announced of a behaviour since the last call, for its next line of metrics."""
        return self._unwritten.pop(name, {})


def _may_remember(brain: Brain) -> bool:
    """A class that shows no policy may keep any state of its own."""
    policies = [policy_of(agent) for agent in brain.agents if not isinstance(agent, RandomAgent)]
    return any(policy is None or policy.exported_memory_size for policy in policies)
