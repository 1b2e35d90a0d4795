"""Games that need a memory: the right way to end an episode depends on a cue that is out of sight by then.

That the past foretells the reward is not enough, as an agent that has seen the goal is likelier to be near it. The cue
must reverse which option is the better one, an option being the last action or something that the agent then sees.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from brains.specs import ActionSpec
from trainer.findings.common import Steps, Verdict, critical, standardised
from trainer.findings.views import View

LEVEL = 0.001  # the chance that one look finds any reversal where there is none
EACH_WAY = critical(0.01, 1)  # the score that the option needs both with the cue and without it
ENDINGS = 600  # the latest are kept, and so many without a finding clear the game


class Ends(NamedTuple):
    """The last steps of E episodes that terminated."""

    extremes: np.ndarray  # [E, 2 C] the highest of each sight over the episode, and then minus the lowest
    sights: np.ndarray  # [E, C]
    observations: np.ndarray  # [E, D] with all the frames of a stack
    actions: np.ndarray  # [E, width]
    rewards: np.ndarray  # [E]


class Endings:
    """Follows what each running episode has seen, and keeps how the latest ones ended."""

    def __init__(self, views: Sequence[View], spec: ActionSpec) -> None:
        self.count = 0
        self._views, self._spec = views, spec
        self._names: list[str] = []  # of the sights
        self._running: dict[int, np.ndarray] = {}  # by slot, its episode's extremes [2 C] so far
        self._ends: Ends | None = None

    def add(self, steps: Steps, sensors: Sequence[np.ndarray]) -> None:
        pairs = list(zip(self._views, sensors, strict=True))
        parts = [view.sights(values) for view, values in pairs]
        self._names = self._names or [
            view.sight_name(column)
            for view, part in zip(self._views, parts, strict=True)
            for column in range(part.shape[1])
        ]
        sights, (order, starts) = np.hstack(parts), steps.by_episode()
        series = np.ascontiguousarray(sights[order].T)  # [C, N], along which numpy reduces quickly
        extremes = np.vstack([np.maximum.reduceat(series, starts, 1), -np.minimum.reduceat(series, starts, 1)]).T
        firsts, lasts = order[starts], order[np.append(starts[1:], len(order)) - 1]
        slots = steps.slots[firsts].tolist()
        for episode in np.flatnonzero(steps.ages[firsts]):
            extremes[episode] = np.maximum(extremes[episode], self._running.get(slots[episode], -np.inf))
        latest = {slot: episode for episode, slot in enumerate(slots)}
        self._running |= {slot: extremes[episode].copy() for slot, episode in latest.items()}

        ended = steps.terminated[lasts]
        if len(rows := lasts[ended]):
            observations = np.hstack([view.features(values[rows], whole_stack=True) for view, values in pairs])
            new = Ends(extremes[ended], sights[rows], observations, steps.actions[rows], steps.rewards[rows])
            if self._ends:
                new = Ends(*(np.concatenate(pair)[-ENDINGS:] for pair in zip(self._ends, new, strict=True)))
            self._ends = new
            self.count += len(rows)

    @property
    def differ(self) -> bool:
        """Whether some endings are better than others, by more than a step's small penalty."""
        return self._ends is not None and np.ptp(self._ends.rewards) > 0.01 * abs(self._ends.rewards).max()

    def needs_memory(self) -> Verdict:
        ends = self._ends
        if ends is None or not self.differ:
            return [] if self.count >= ENDINGS else None
        actions, action_names = _action_columns(self._spec, ends.actions)
        cues, cue_columns = _halves(ends.extremes)
        options, option_columns = _halves(np.hstack([ends.sights, actions]))
        is_good = ends.rewards > ends.rewards.mean()
        present = None
        for cue, option in _reversals(cues, options, is_good):
            present = present or Present(np.hstack([ends.sights, ends.observations, actions]))
            if present.lacks(cues[:, cue], options[:, option], is_good):
                seen = self._names[cue_columns[cue] % len(self._names)]
                chosen = [*self._names, *action_names][option_columns[option]]
                return [
                    f"The game seems to need a memory. In {len(is_good):,} episodes, ending with {chosen} gave a "
                    f"higher or a lower reward depending on whether the agent had seen {seen} earlier. That cue is "
                    "out of sight by the end, so a brain without a memory can only guess. Start a new run with "
                    "`memory: {}` under the behaviour's network_settings, or keep the cue among its observations."
                ]
        return [] if self.count >= ENDINGS else None


def _action_columns(spec: ActionSpec, actions: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """[E, A] with a column for each choice that was made and each continuous action, and their names."""
    columns = {
        f"choice {choice:.0f} of branch {branch}": actions[:, branch] == choice
        for branch in range(len(spec.branches))
        for choice in np.unique(actions[:, branch])
    }
    columns |= {f"continuous action {index}": values for index, values in enumerate(actions.T[len(spec.branches) :])}
    return np.array([*columns.values()], np.float32).reshape(-1, len(actions)).T, list(columns)


def _halves(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct ways [E, K] in which a column's mean splits the episodes, and the column [K] of each."""
    above = values > values.mean(axis=0, dtype=float)
    _, columns = np.unique(np.packbits(above ^ above[0], axis=0), axis=1, return_index=True)
    columns = np.sort(columns[above[:, columns].any(axis=0) & ~above[:, columns].all(axis=0)])
    return above[:, columns].astype(np.float32), columns


def _reversals(cues: np.ndarray, options: np.ndarray, is_good: np.ndarray) -> Iterator[tuple[int, int]]:
    """The clearest pairs of a cue and an option that is good with the cue and bad without it, or the reverse."""
    with_cue, without = (_association(side, options, is_good) for side in (cues, 1 - cues))
    scores = abs(with_cue - without) / 2**0.5
    scores[(with_cue * without >= 0) | (np.minimum(abs(with_cue), abs(without)) < EACH_WAY)] = 0
    for place in np.argsort(-scores, axis=None)[:10]:
        if scores.flat[place] > critical(LEVEL, scores.size):
            yield divmod(int(place), scores.shape[1])


def _association(groups: np.ndarray, options: np.ndarray, is_good: np.ndarray) -> np.ndarray:
    """[groups, options] within each group of episodes, the signed root of the G statistic of option and reward."""
    sides = [groups[rows].T for rows in (is_good, ~is_good)]
    taken = np.array([side @ options[rows] for side, rows in zip(sides, (is_good, ~is_good), strict=True)], float)
    counts = np.array([taken, np.array([side.sum(axis=1, keepdims=True) for side in sides]) - taken])  # [2, 2, G, O]
    expected = counts.sum(axis=0, keepdims=True) * counts.sum(axis=1, keepdims=True) / counts.sum(axis=(0, 1))
    statistic = 2 * (counts * np.log((counts + 1e-9) / (expected + 1e-9))).sum(axis=(0, 1))
    return np.sign(counts[0, 0] - expected[0, 0]) * np.sqrt(statistic.clip(0))


class Present:
    """What the last observation and action [E, D] can tell, by kernel ridge regression with a quadratic kernel."""

    def __init__(self, values: np.ndarray) -> None:
        self._values = standardised(values).astype(float)
        kernel = (1 + self._values @ self._values.T / max(self._values.shape[1], 1)) ** 2
        self._spectrum, self._basis = np.linalg.eigh(kernel)

    def unexplained(self, target: np.ndarray) -> np.ndarray:
        """The errors [E] when each episode is predicted from the others, or from the one best entry."""
        target = target - target.mean()
        errors = [target]
        for ridge in (0.01, 0.1, 1, 10, 100):
            weights = 1 / (self._spectrum + ridge)
            errors.append(self._basis @ (weights * (target @ self._basis)) / (self._basis**2 @ weights))
        slopes = target @ self._values / len(target)
        errors += [target - slopes[best] * self._values[:, best] for best in np.argsort(-abs(slopes))[:1]]
        return min(errors, key=lambda each: each @ each)

    def lacks(self, cue: np.ndarray, option: np.ndarray, is_good: np.ndarray) -> bool:
        """Whether the cue is gone, and with the option foretells the reward better than the present does."""
        if np.mean(self.unexplained(cue) ** 2) < cue.var() / 2:
            return False
        errors, cells = self.unexplained(is_good.astype(float)), (2 * cue + option).astype(int)
        by_rule = is_good - (np.bincount(cells, is_good) / np.bincount(cells))[cells]
        left = errors * (cue - cue.mean()) * (option - option.mean())
        return by_rule @ by_rule < errors @ errors and left.sum() ** 2 > critical(LEVEL, 1) ** 2 * (left @ left)
