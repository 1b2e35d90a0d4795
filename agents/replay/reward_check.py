"""Tests whether a game still gives the rewards that the replay buffer holds.

New steps are compared with old steps that are alike, so it does not matter where the policy goes. An edit of the game
makes some reward appear where it never came, or makes a bonus vanish. Skill, luck and opponents only make rewards
somewhat more or less common. So the null hypothesis is that, among steps that are alike, no range of rewards has
become more than `HIDDEN` times as common, and no range of bonuses that much rarer (Rosenbaum's sensitivity model).

The p-value is a Chernoff bound for each range, corrected for rewards that come in runs, times the number of ranges.
"""

import math
from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np

from agents.replay.alike import follows_trend, has_neighbour, is_within, leaves_of, most_telling
from agents.replay.frames import FrameLayout
from agents.replay.ring import Replay

HIDDEN = 2  # the factor that the null hypothesis allows for what the sensors do not show
EFFECT = 4  # the factor that must be seen as well, against each stretch of the old steps
STRETCH = 2000  # steps
OLD_STEPS = 4000, 30_000  # the least and most that are compared, if there are so many
OLD_FOR_EACH_NEW = 16
NUMBERS = 6_000_000  # in the features of all old steps, which bounds the time and memory
ENTRIES = 256  # of one sensor, evenly spread
QUANTILES = np.array([1 / 512, 1 / 128, 1 / 32, 1 / 8, 1 / 4, 3 / 8, 1 / 2])  # from either end, that bound ranges
GAPS = 6  # the widest between two rewards, which bound ranges too
TILTS = 2.0 ** np.arange(-3, 5, 0.5)  # of which Chernoff's bound takes the best


class Verdict(NamedTuple):
    log_p: float = 0.0  # the logarithm of the p-value of "nothing has changed"
    before: float = 0.0  # the mean reward of the old steps that speak against it
    now: float = 0.0  # and that of the new ones


Evidence = tuple[Verdict, np.ndarray]  # with the share [leaves] that each leaf has in it
NO_EVIDENCE: Evidence = Verdict(), np.zeros(0)


@dataclass
class Steps:
    """Steps in the order in which they were made."""

    features: np.ndarray  # [N, D] of the observations before and after, and of the action
    rewards: np.ndarray  # [N]
    endings: np.ndarray  # [N] 0 if the episode went on, 1 if it terminated, 2 at a time limit
    episodes: np.ndarray  # [N] a number for each
    ages: np.ndarray  # [N] the episode's steps so far
    is_new: np.ndarray  # [N]

    def __getitem__(self, rows: np.ndarray | slice) -> "Steps":
        return Steps(*(getattr(self, field.name)[rows] for field in fields(self)))


def read_steps(replay: Replay, layout: FrameLayout, first: int, start: int) -> Steps:
    """Read the steps to compare.

    Those from the serial number `start` on are new. The old ones are the latest before it, back to `first`.
    """
    serials = np.arange(max(first, replay.written - replay.stored), replay.written)
    rows = serials % replay.capacity
    previous = replay.history(rows, 1)[0][0]
    roots = np.searchsorted(serials, replay.serials(previous))  # [N] places in `serials`
    has_previous = (previous != rows) & (rows[roots] == previous)
    roots, ages = np.where(has_previous, roots, np.arange(len(rows))), has_previous.astype(np.intp)
    while ages[roots].any():  # each pass doubles how far back a step has looked
        roots, ages = roots[roots], ages + ages[roots]

    sensors = [_thinned(replay.frames[name]) for name in layout.sensor_fields]
    widths = [math.prod(sensor.shape[1:]) for sensor in sensors]
    new, old = np.flatnonzero(has_previous & (serials >= start)), np.flatnonzero(has_previous & (serials < start))
    count = np.clip(min(OLD_FOR_EACH_NEW * len(new), NUMBERS // (3 * sum(widths) + 1)), *OLD_STEPS)
    chosen = np.concatenate([old[-count:], new])
    rows, previous, frames = rows[chosen], previous[chosen], replay.frames
    columns = [ages[chosen], frames["action"][rows]]
    for sensor, width in zip(sensors, widths, strict=True):
        before, after = (sensor[each].reshape(len(rows), width).astype(np.float32) for each in (previous, rows))
        columns += [before, after, after - before]
    features = np.column_stack([column.astype(np.float32, copy=False) for column in columns])
    endings = frames["terminal"][rows] + 2 * frames["truncated"][rows]
    return Steps(features, frames["reward"][rows], endings, roots[chosen], ages[chosen], serials[chosen] >= start)


def _thinned(sensor: np.ndarray) -> np.ndarray:
    """A view [capacity, ...] that takes every so many entries along the longest axes."""
    strides = np.ones(sensor.ndim - 1, int)
    while (lengths := -(-np.array(sensor.shape[1:], int) // strides)).prod() > ENTRIES:
        strides[lengths.argmax()] += 1
    return sensor[(slice(None), *(slice(stride // 2, None, stride) for stride in strides))]


def compare(steps: Steps, level: float, has_opponents: bool = False) -> Verdict:
    """`level` is the p-value below which the verdict must be exact. Above it, the truth may be higher still.

    With `has_opponents`, a bonus that stops coming is no evidence, as a stronger opponent would explain it.
    """
    if steps.is_new.all() or not steps.is_new.any():
        return Verdict()
    steps = steps[~steps.is_new | is_within(steps.features, steps.features[~steps.is_new])]
    if not steps.is_new.any() or not np.ptp(steps.rewards):
        return Verdict()
    telling = most_telling(steps.features, steps.rewards, steps.is_new)
    leaves = leaves_of(telling, steps.rewards, steps.is_new, steps.endings)
    best = _evidence(steps, leaves, has_opponents)[0][0]
    if best.log_p > math.log(level):
        return best

    # Two more explanations are slow to try: known values in a new combination, and a trend within the leaves.
    old, is_known = ~steps.is_new, ~steps.is_new
    is_known[~old] = has_neighbour(steps.features[~old], steps.features[old], steps.episodes[old])
    for verdict, weights in _evidence(steps[is_known], leaves[is_known], has_opponents):
        if verdict.log_p > math.log(level) or not follows_trend(telling, steps.rewards, steps.is_new, leaves, weights):
            return verdict
    return Verdict()


def _evidence(steps: Steps, leaves: np.ndarray, has_opponents: bool) -> list[Evidence]:
    """The evidence from each range of rewards, the strongest first."""
    if not steps.is_new.any():
        return [NO_EVIDENCE]
    mantissas, exponents = np.frexp(steps.rewards.astype(np.float64))
    rewards = np.ldexp(mantissas.round(3), exponents)  # the same sum may round differently in the game
    # All new episodes have only just begun, and a bonus may come late in them.
    young = steps.ages <= steps.ages[steps.is_new].max()
    of_all, of_young = (_Table(steps[rows], leaves[rows], leaves.max() + 1) for rows in (slice(None), young))
    found = []
    for low, high in _ranges(rewards):
        is_event = (low <= rewards) & (rewards <= high)
        found.append(of_all.appears(is_event))
        if low > 0 and not has_opponents:  # a penalty that stops coming may be skill
            found.append(of_young.vanishes(is_event[young]))
    found.sort(key=lambda evidence: evidence[0].log_p)
    return [(each._replace(log_p=min(each.log_p + math.log(len(found)), 0)), weights) for each, weights in found]


def _ranges(rewards: np.ndarray) -> list[tuple[float, float]]:
    """Classes of rewards, and all that lies above or below each. A common value has a class of its own."""
    values = np.unique(rewards)
    common = values.searchsorted(np.quantile(rewards, [*QUANTILES, *(1 - QUANTILES)], method="lower"))
    widest = np.argsort(-np.diff(values), kind="stable")[:GAPS] + 1
    starts = np.unique([0, *common, *(common + 1), *widest, len(values)])
    lows, highs = values[starts[:-1]].tolist(), values[starts[1:] - 1].tolist()
    tails = {(lows[0], high) for high in highs[:-1]} | {(low, highs[-1]) for low in lows[1:]}
    return sorted({*zip(lows, highs, strict=True), *tails})


class _Table:
    """Counts steps by stretch and leaf. The new steps are stretch 0, and the latest old ones stretch 1."""

    def __init__(self, steps: Steps, leaves: np.ndarray, leaf_count: int) -> None:
        self._steps, self._leaves = steps, leaves
        stretches = np.where(steps.is_new, 0, 1 + ((~steps.is_new)[::-1].cumsum()[::-1] - 1) // STRETCH)
        self._shape = max(stretches.max(), 1) + 1, leaf_count
        self._cells = stretches * self._shape[1] + leaves
        self._sizes = self._count(None)  # [stretches, leaves]
        self._new, self._old = self._sizes[0], self._sizes[1:].sum(axis=0)  # [leaves]
        sums = self._count(steps.rewards)
        self._means = sums[1:].sum(axis=0) / self._old.clip(1), sums[0] / self._new.clip(1)  # [leaves], old and new
        errors = (steps.rewards - self._means[0][leaves])[~steps.is_new]
        self._run_length = _design_effect(errors, steps.episodes[~steps.is_new])

    def _count(self, weights: np.ndarray | None) -> np.ndarray:
        return np.bincount(self._cells, weights, math.prod(self._shape)).reshape(self._shape)

    def appears(self, is_event: np.ndarray) -> Evidence:
        """The evidence that these steps [N] are more common among the new than the null hypothesis allows."""
        events, rates = self._events(is_event)
        if not rates[0] > EFFECT * rates[1:].max():
            return NO_EVIDENCE
        return self._verdict(is_event & self._steps.is_new, events[0], events[1:].sum(axis=0), self._new, self._old)

    def vanishes(self, is_event: np.ndarray) -> Evidence:
        """The evidence that they are rarer. The first stretches may have had few, before the brain had learned."""
        events, rates = self._events(is_event)
        if not rates[1] > EFFECT * rates[0]:
            return NO_EVIDENCE
        return self._verdict(is_event & ~self._steps.is_new, events[1:].sum(axis=0), events[0], self._old, self._new)

    def _events(self, is_event: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Their counts [stretches, leaves], and their rates [stretches] if each stretch had the same leaves.

        A leaf is left out if they are the rule there, or if it lacks old or new steps.
        """
        events, sizes = self._count(is_event), self._new + self._old
        overlap = self._new * self._old / sizes.clip(1)
        events *= (2 * events.sum(axis=0) <= sizes) & (overlap > 0)
        usual = events[1:].sum(axis=0) / self._old.clip(1)  # stands in where a stretch has few steps
        rates = np.vstack([events[0] / self._new.clip(1), (events[1:] + usual) / (self._sizes[1:] + 1)])
        return events, rates @ overlap

    def _verdict(
        self, is_event: np.ndarray, here: np.ndarray, there: np.ndarray, steps_here: np.ndarray, steps_there: np.ndarray
    ) -> Evidence:
        """By leaf, one side has too many events `here`, which are the steps `is_event`. The other has `there`."""
        chances = HIDDEN * steps_here / (HIDDEN * steps_here + steps_there).clip(1)
        log_p = log_tail(here.sum(), here + there, chances)
        counted = is_event & (here > 0)[self._leaves]
        in_one_episode = _design_effect(np.ones(counted.sum()), self._steps.episodes[counted])
        weights = here * (1 - chances)
        before, now = (float(np.average(means, weights=weights)) for means in self._means)
        return Verdict(log_p / min(in_one_episode, self._run_length), before, now), weights


def log_tail(count: float, trials: np.ndarray, chances: np.ndarray) -> float:
    """Chernoff's bound on log P(X >= count), where X is the sum of binomials with these trials [L] and chances [L]."""
    return min(float((np.log1p(np.expm1(TILTS)[:, None] * chances) @ trials - TILTS * count).min()), 0.0)


def _design_effect(errors: np.ndarray, episodes: np.ndarray) -> float:
    """How many steps [N] tell as much as one independent step would, as those of an episode err alike (Kish 1965)."""
    return max(float((np.bincount(episodes, errors) ** 2).sum() / (errors @ errors or 1)), 1.0)
