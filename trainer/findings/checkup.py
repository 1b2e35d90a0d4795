"""Plays a game at random for under a minute, and says what it saw."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from agents.acting.exploration import Exploration
from agents.base import RandomAgent
from brains.brain import Brain, BrainSet
from brains.loop.acting import Loop
from brains.loop.rules import Rules
from brains.specs import BrainSpec
from brains.steps import Action, States
from trainer.findings.lookout import Lookout
from trainer.findings.watcher import KINDS, SAMPLE_STEPS, Finding, Watcher

log = logging.getLogger(__name__)

SECONDS = 35.0  # of play, which leaves the rest of a minute for the game's start and for the tests
MOST_STEPS = 300_000  # of any behaviour
LONGEST_HOLD = 16  # decisions
MOST_LISTED = 24  # entries of a sensor, whose ranges are shown one by one


class Wanderer(RandomAgent):
    """Holds its random actions for a while, as exploration does in training, and so gets to see more of the game."""

    def __init__(self, spec: BrainSpec, seed: int) -> None:
        super().__init__(spec, seed=seed)
        self._exploration = Exploration(self, LONGEST_HOLD)

    def epsilon(self, slots: list[int]) -> float:
        return 1.0

    def get_action(self, state: States) -> Action:
        action = self.get_random_action(state)
        self._exploration.overrule(action.value, state, action.value.copy, self.rng)
        return action


@dataclass(frozen=True)
class Checkup:
    findings: list[Finding]
    undecided: dict[str, list[str]]  # by behaviour, the kinds of findings that this play could not judge
    played: dict[str, dict[str, Any]]  # by behaviour, its steps, sensors, rewards and episodes
    seconds: float

    def to_dict(self) -> dict[str, Any]:
        findings = [each._asdict() for each in self.findings]
        return {"findings": findings, "undecided": self.undecided, "played": self.played, "seconds": self.seconds}

    def lines(self) -> Iterator[str]:
        for name, played in self.played.items():
            yield f"{name}, in {played['steps']:,} steps of random play:"
            yield from (f"  {line}" for line in (_describe(played) if played["steps"] else ()))
            if kinds := self.undecided[name]:
                yield f"  this play could not tell {', '.join(KINDS[kind] for kind in kinds)}. Training keeps looking."
            yield ""
        count = len(self.findings)
        yield f"{count} finding{'s' * (count > 1)}:" if count else "No mistake was found."
        yield from (f"  {each.behaviour} ({each.kind}): {each.message}" for each in self.findings)


def check_game(loop: Loop, seconds: float = SECONDS, steps: int = MOST_STEPS, seed: int = 0) -> Checkup:
    """Play until more steps would hardly change the findings, but no longer than `seconds` or a behaviour's `steps`."""

    def brain_for(spec: BrainSpec) -> Brain:
        return Brain(spec.name, [Wanderer(spec, seed * 1000 + len(brain_set))])

    log.info("Playing at random for up to %g seconds.", seconds)
    brain_set = BrainSet(factory=brain_for)
    lookout, started, due = Lookout(brain_set), time.monotonic(), SAMPLE_STEPS
    with closing(loop.play(brain_set, Rules())) as play:
        for step in play:
            lookout.add(step)
            most = max((watcher.steps for watcher in lookout.watchers.values()), default=0)
            if most >= steps or time.monotonic() - started >= seconds:
                break
            if most >= due:
                due += SAMPLE_STEPS
                if all(map(_is_settled, lookout.watchers.values())):
                    break
    watchers = {name: lookout.watchers.get(name) or Watcher(spec) for name, spec in loop.specs.items()}
    verdicts = {name: watcher.judge(patient=False) for name, watcher in watchers.items()}
    return Checkup(
        [Finding(name, kind, text) for name, own in verdicts.items() for kind in own for text in own[kind] or ()],
        {name: [kind for kind in own if own[kind] is None] for name, own in verdicts.items()},
        {name: watcher.to_dict() for name, watcher in watchers.items()},
        round(time.monotonic() - started, 1),
    )


def _is_settled(watcher: Watcher) -> bool:
    """A rare event may yet refute a finding that rests on its absence, and more endings may yet show a cue."""
    if watcher.steps < SAMPLE_STEPS:
        return False
    verdicts = watcher.judge(patient=False)
    if verdicts["needs_memory"] is None and watcher.has_unequal_endings:
        return False
    return all(verdicts[kind] == [] for kind in ("constant_observation", "no_reward", "never_ends"))


def _describe(played: dict[str, Any]) -> Iterator[str]:
    for sensor in played["sensors"]:
        constant = sensor["constant_entries"]
        note = f", and {constant:,} of its {sensor['entries']:,} entries never changed" * bool(constant)
        yield f"{sensor['name']}: {_range(sensor['low'], sensor['high'])}{note}"
        if "ray_hits" in sensor:
            yield f"  how often each ray hit: {_shares(sensor['ray_hits'])}"
            yield from [f"  how often a ray saw each tag: {_shares(sensor['tag_hits'])}"] * bool(sensor["tag_hits"])
        elif 1 < len(sensor.get("ranges", ())) <= MOST_LISTED:
            yield from (f"  entry {entry}: {_range(*ends)}" for entry, ends in enumerate(sensor["ranges"]))
    rewards, episodes = played["rewards"], played["episodes"]
    given = f"on {_shares([rewards['share']])} of the steps; a step gave {_range(rewards['low'], rewards['high'])}"
    yield f"rewards: {given if rewards['share'] else 'none'}"
    if episodes["ended"]:
        yield (
            f"episodes: {episodes['ended']:,} ended, {episodes['at_time_limit']:,} at the time limit; they took "
            f"{episodes['shortest']:,} to {episodes['longest']:,} decisions, and {episodes['mean']:,.0f} on average"
        )
    else:
        yield f"episodes: none ended; the longest had reached {episodes['longest_seen']:,} decisions"


def _range(low: float, high: float) -> str:
    return f"always {low + 0:.3g}" if low == high else f"{low + 0:.3g} to {high + 0:.3g}"


def _shares(shares: Sequence[float]) -> str:
    return " ".join(f"{100 * share:.{3 if share >= 0.995 else 2}g}%" for share in shares)
