"""Random play, as tables with a row for each step.

Steps of one episode are not independent, however far apart, so the unit of evidence is a batch of whole episodes.
Episodes are cut short enough to fill all batches. Play comes in rounds that each start with a reset, so that agents
which share an arena never link one round to the next.
"""

import itertools
from collections import defaultdict
from collections.abc import Collection
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from agents.base import RandomAgent
from brains.brain import Brain, BrainSet
from brains.envs.base import Env
from brains.envs.pool import EnvPool
from brains.errors import UserError
from brains.loop.acting import Loop
from brains.loop.rules import Rules
from brains.specs import BrainSpec
from brains.steps import Experience
from trainer.symmetry.variables import ENDING, ONE, REWARD, SHIFTS, Variables

ROUNDS, BATCHES = 8, 12  # batches a round
MOST_NUMBERS = 25_000_000  # in one table; wide observations get fewer steps


@dataclass
class Table:
    values: np.ndarray  # [steps, columns]
    variables: np.ndarray  # [columns] sorted

    @cached_property
    def mean_and_variance(self) -> tuple[np.ndarray, np.ndarray]:
        return self.values.mean(axis=0, dtype=float), self.values.var(axis=0, dtype=float)


class Play:
    """One brain's steps, sorted by batch and episode. Masks stand in the columns of their choices."""

    def __init__(self, variables: Variables, rounds: list[dict[str, np.ndarray]]) -> None:
        self.variables = variables
        data = {key: np.concatenate([each[key] for each in rounds]) for key in rounds[0]}
        self.steps = len(data["ages"])
        self.batches = [slice(*ends) for ends in itertools.pairwise(np.cumsum([0, *data["sizes"]]))]
        self.shifts = data["shifts"]  # [batches, 1 + actions, shifts]
        now, payoff = data["state"], np.stack([data["reward"], data["done"] & ~data["truncated"]], axis=1)
        if not all(np.isfinite(data[key]).all() for key in ("state", "next_state", "reward")):
            raise UserError(f"{variables.spec.name!r} got an observation or reward that is NaN or infinite.")

        ones, ages = np.ones((self.steps, 1), np.float32), data["ages"]
        seen = np.r_[variables.choices, variables.cells]
        sums = np.cumsum(now, axis=0, dtype=float)
        past = (sums - (sums - now)[np.arange(self.steps) - ages]) / (ages[:, None] + 1)

        def table(variables: np.ndarray, *parts: np.ndarray) -> Table:
            return Table(np.concatenate(parts, axis=1, dtype=np.float32), variables)

        self.tables = {
            "one": table(np.r_[ONE], ones),
            "first": table(np.r_[ONE], ages[:, None] == 0),
            "now": table(np.r_[ONE, seen], ones, now),
            "next": table(np.r_[ONE, seen], ones, data["next_state"]),
            "past": table(seen, past),  # the episode's mean so far
            "action": table(np.r_[ONE, variables.actions], data["action"]),
            "payoff": table(np.r_[REWARD, ENDING], payoff),
            "outcome": table(np.r_[ONE, REWARD, ENDING, seen], ones, payoff, data["next_state"] - now),
        }


class Collector(RandomAgent):
    """Plays at random and keeps up to `share` steps a round."""

    def __init__(self, spec: BrainSpec, steps: int, seed: int) -> None:
        super().__init__(spec, seed=seed)
        self.variables = Variables(spec)
        self.share = -(-min(steps, MOST_NUMBERS // (len(self.variables.cells) + 1)) // ROUNDS)
        self.rounds: list[dict[str, np.ndarray]] = []
        self.kept = 0
        self._waiting: list[Experience] = []
        self._columns: dict[object, list[np.ndarray]] = defaultdict(list)

    def step(self, experience: Experience) -> None:
        if self.kept < self.share and len(experience.state):
            self._waiting.append(experience)
            self.kept += len(experience.state)
            if len(self._waiting) * len(experience.state) >= 200:  # often enough for large cameras
                self._summarise()

    def _summarise(self) -> None:
        waiting, self._waiting = self._waiting, []
        for name in ("action", "reward", "done", "truncated"):
            self._columns[name] += [getattr(each, name) for each in waiting]
        for name in ("slots", "ages"):
            self._columns[name] += [getattr(each.state, name) for each in waiting]
        for name in ("state", "next_state") if waiting else ():
            states = [getattr(each, name) for each in waiting]
            choices = len(self.variables.choices)
            seen = [np.vstack([np.ones((len(its), choices)) if its.masks is None else its.masks for its in states])]
            for index, view in enumerate(self.variables.views):
                frames = np.concatenate([its.sensors[index] for its in states])
                seen.append(view.pool(frames, view.patches).reshape(len(frames), len(view.cells)))
                for axis in view.profiles:
                    self._columns[name, index, axis].append(view.lines(frames, axis))
            self._columns[name].append(np.hstack(seen, dtype=np.float32))

    def end_round(self) -> None:
        if not self.kept:
            return
        self._summarise()
        data: dict = {key: np.concatenate(parts) for key, parts in self._columns.items()}
        self._columns, self.kept = defaultdict(list), 0
        by_slot = np.argsort(data["slots"], kind="stable")
        births = by_slot[np.arange(len(by_slot)) - data["ages"][by_slot]]
        order = by_slot[np.argsort(births, kind="stable")]
        data = {key: column[order] for key, column in data.items()}
        episodes = np.cumsum(data["ages"] == 0) - 1
        sizes = np.bincount(episodes * BATCHES // (episodes[-1] + 1), minlength=BATCHES)
        branches, played = self.variables.spec.actions.branches, data["action"]
        one_hots = [played[:, [branch]] == np.arange(size) for branch, size in enumerate(branches)]
        action = np.hstack([np.ones((len(episodes), 1)), *one_hots, played[:, len(branches) :]], dtype=np.float32)
        shifts = [np.zeros((BATCHES, action.shape[1], 0))]
        for _, *line in [key for key in data if key[0] == "state"]:
            columns = action, data.pop(("state", *line)), data.pop(("next_state", *line))
            shifts.append(np.array(list(map(_shifts, *(np.split(each, np.cumsum(sizes)[:-1]) for each in columns)))))
        self.rounds.append(data | {"action": action, "sizes": sizes, "shifts": np.dstack(shifts).astype(np.float32)})


def _shifts(actions: np.ndarray, lines: np.ndarray, next_lines: np.ndarray) -> np.ndarray:
    """The sum of action x line[p] x next line[p + shift] over steps and positions p, pooled in overlapping bands.

    `actions` is [N, A], the lines are [N, channels, positions], and the result is [A, channels² x SHIFTS].
    """
    (count, channels, length), width = lines.shape, actions.shape[1]
    padded = 2 ** (2 * length - 1).bit_length()
    background = lines.sum(axis=0) / max(count, 1)
    now, after = (np.fft.rfft(each - background, padded).transpose(2, 0, 1).copy() for each in (lines, next_lines))
    sums = np.zeros((padded, width, channels, channels), np.float32)
    for column, weights in enumerate(actions.T):
        [rows] = np.nonzero(weights)
        spectra = (now[:, rows].conj() * weights[rows, None]).transpose(0, 2, 1) @ after[:, rows]
        sums[:, column] = np.fft.irfft(spectra, axis=0)
    shifts = np.fft.fftfreq(padded, 1 / padded) / length * (SHIFTS // 2)
    bands = np.maximum(1 - abs(shifts[:, None] - np.arange(SHIFTS) + SHIFTS // 2), 0)
    return np.tensordot(sums, bands, (0, 0)).reshape(width, -1)


def play_at_random(env: Env, names: Collection[str], steps: int, seed: int) -> dict[str, Play]:
    """About `steps` of each named behaviour that appears. A round gives up on one that falls ten times behind."""
    collectors: dict[str, Collector] = {}

    def brain_for(spec: BrainSpec) -> Brain:
        its_seed = seed * 1000 + len(brain_set)  # one stream for all would make their actions agree
        if spec.name in names:
            collectors[spec.name] = Collector(spec, steps, its_seed)
        return Brain(spec.name, [collectors.get(spec.name) or RandomAgent(spec, seed=its_seed)])

    brain_set, loop = BrainSet(factory=brain_for), Loop(EnvPool(lambda instance, launch: env), seed)
    rules = Rules(max_t=max(steps // (ROUNDS * BATCHES), 1), end_round=lambda done: False)
    for _ in range(ROUNDS):
        made: dict[str, int] = defaultdict(int)
        with closing(loop.play(brain_set, rules)) as ticks:
            for step in itertools.islice(ticks, 10 * steps // ROUNDS):
                step.teach(brain_set)
                made |= {name: made[name] + count for name, count in step.counts.items()}
                full = sum(each.kept >= each.share for each in collectors.values())
                if full == len(names) or max(made.values(), default=0) > 10 * steps / ROUNDS * len(brain_set):
                    break
        for collector in collectors.values():
            collector.end_round()
    return {name: Play(each.variables, each.rounds) for name, each in collectors.items() if each.rounds}
