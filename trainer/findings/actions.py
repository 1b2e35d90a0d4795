"""Actions that change nothing.

One choice that does nothing is sound, so the question is whether two choices differ, or two values of a continuous
action. Take the part e of that contrast which the situation does not foretell. If the two do not differ, e is
independent of any outcome y, and sum(e y) / sqrt(sum(e² y²)) is close to a standard normal. That is the generalised
covariance measure of Shah and Peters (2020). A contrast is cleared by the first outcome that it moves. What is left
after all outcomes, and after many tries, is a finding.
"""

from collections.abc import Iterator
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np

from brains.specs import ActionSpec
from trainer.findings.common import Verdict, critical, numbered, standardised, tamed
from trainer.findings.sample import Sample

LEVEL = 0.001  # the chance that one test clears a dead action
TRIES = 400  # of each side of a contrast, before its lack of effect is reported
HORIZONS = (2, 8, 32)  # decisions over which a lasting effect is summed
LONGEST_DELAY = 16  # decisions
MOST_PAIRED = 10  # choices. In a wider branch, each is compared with the first and with its neighbour


class Contrast(NamedTuple):
    column: int  # in an action: a branch, or after those a continuous action
    choices: tuple[int, ...] = ()  # two of a branch


def contrasts(spec: ActionSpec) -> list[Contrast]:
    found = []
    for branch, size in enumerate(spec.branches):
        pairs = {pair for choice in range(1, size) for pair in ((0, choice), (choice - 1, choice))}
        found += [Contrast(branch, pair) for pair in (combinations(range(size), 2) if size <= MOST_PAIRED else pairs)]
    return sorted(found) + [Contrast(column) for column in range(len(spec.branches), spec.width)]


class Effects:
    """Tests contrasts on one sample."""

    def __init__(self, sample: Sample) -> None:
        self._sample, spec, actions = sample, sample.spec, sample.steps.actions
        self._owners = np.repeat(np.arange(spec.width), [*spec.branches, *[1] * len(spec.ranges)])
        # The choices and continuous actions are numbered as one list. Only those that could be judged get a column.
        columns: dict[int, np.ndarray] = {}
        odds = []  # of each choice in a uniform draw
        self._masks = masks = _left_to_chance(sample)
        for chosen, span in zip(actions.T[: len(spec.branches)].astype(int), spec.spans, strict=True):
            allowed = masks[:, span].sum(axis=1).clip(1)
            choices, counts = np.unique(chosen, return_counts=True)
            for choice in choices[counts >= TRIES].tolist():
                columns[span.start + choice] = (chosen == choice) & masks[:, span.start + choice]
                odds.append(masks[:, span.start + choice, None] / allowed[:, None])
        for index, (low, high) in enumerate(spec.ranges):
            values = actions[:, len(spec.branches) + index]
            columns[sum(spec.branches) + index] = tamed((2 * values - low - high) / ((high - low) or 1))
        self._kept = np.array(list(columns), int)  # [A]
        self._played = played = np.array([*columns.values()], np.float32).reshape(-1, len(actions)).T  # [N, A]
        history = [sample.earlier(played, lag) for lag in (1, 2, 3)]  # random actions are held for a while
        self._known = standardised(np.hstack([sample.before, sample.earlier(sample.change, 1), *odds, *history]))
        gram = (self._known.T @ self._known).astype(float)
        self._inverse = np.linalg.inv(gram + 1e-4 * len(played) * np.eye(len(gram))).astype(np.float32)
        self._surprise = self._unforeseen(played)  # [N, A]

    def _unforeseen(self, values: np.ndarray) -> np.ndarray:
        """What a linear fit to the situation leaves of [N, D]."""
        values = values - values.mean(axis=0)
        return values - self._known @ (self._inverse @ (self._known.T @ values))

    def _treatment(self, contrast: Contrast) -> np.ndarray | None:
        """The e [N] of a contrast, or None if it was not tried often enough, and freely enough, to be judged."""
        columns = self._owners.searchsorted(contrast.column) + np.array(contrast.choices or [0])
        if not np.isin(columns, self._kept).all():
            return None
        places = self._kept.searchsorted(columns)
        if not contrast.choices:
            treatment = self._surprise[:, places[0]] * np.float32(3**0.5)  # a uniform draw then counts as one try
        else:
            allowed = self._masks[:, columns].all(axis=1)
            if self._played[:, places][allowed].sum(axis=0).min() < TRIES:
                return None
            treatment = (self._surprise[:, places[0]] - self._surprise[:, places[1]]) * allowed
        return treatment if treatment @ treatment >= TRIES else None

    def sort(self, asked: list[Contrast]) -> tuple[list[Contrast], list[Contrast]]:
        """The contrasts that showed no effect, and those that cannot be judged yet."""
        if self._sample.is_noise:
            return [], asked
        treatments = {contrast: self._treatment(contrast) for contrast in asked}
        left = {contrast: treatment for contrast, treatment in treatments.items() if treatment is not None}
        families = []
        for outcomes in self._outcomes() if left else ():
            families.append(outcomes)
            treated = np.array(list(left.values()))  # [contrasts, N]
            scores = zip(left, treated @ outcomes, treated**2 @ outcomes**2, strict=True)
            if not (left := {key: left[key] for key, sums, squares in scores if not _moves_one(sums, squares)}):
                break
        dead: list[Contrast] = []
        for contrast, e in left.items():
            # Two choices that are both like a third are reported together anyway, so they need no costly tests.
            groups = _groups([each.choices for each in dead if each.column == contrast.column])
            if any(group.issuperset(contrast.choices) for group in groups) or not (
                any(_moves_many(e, outcomes) for outcomes in families) or self._has_hidden_effect(contrast, e)
            ):
                dead.append(contrast)
        return dead, [contrast for contrast, treatment in treatments.items() if treatment is None]

    @cached_property
    def _results(self) -> np.ndarray:
        """[N, D] each step's change in the observations, its reward, and whether it terminated."""
        steps = self._sample.steps
        return np.column_stack([self._sample.change, steps.rewards, steps.terminated]).astype(np.float32)

    @cached_property
    def _sizes(self) -> np.ndarray:
        return self._unforeseen(standardised(self._results))

    @cached_property
    def _directions(self) -> np.ndarray:
        """A small effect shows in these, where a ray's rare jump to another object would drown it."""
        speeding = self._results - self._sample.earlier(self._results, 1)  # which a force changes at once
        return self._unforeseen(standardised(np.sign(np.hstack([self._results, speeding]))))

    @cached_property
    def _returns(self) -> np.ndarray:
        """The rewards from each step on, over each horizon and to its episode's end."""
        sample, rewards = self._sample, self._sample.steps.rewards
        sums = np.cumsum(rewards)
        ends = np.minimum(sample.rows[:, None] + [*HORIZONS, len(sums)], sample.last[:, None])
        return self._unforeseen(standardised(sums[ends] - (sums - rewards)[:, None]))

    def _outcomes(self) -> Iterator[np.ndarray]:
        """Families [N, D], the likeliest first."""
        yield self._sizes
        yield self._directions
        yield self._unforeseen(standardised(self._results != 0))
        yield self._returns
        sums = np.cumsum(np.sign(self._results), axis=0)
        for horizon in HORIZONS:
            later = sums[np.minimum(self._sample.rows + horizon, self._sample.last)] - sums
            yield self._unforeseen(standardised(later))

    def _has_hidden_effect(self, contrast: Contrast, treatment: np.ndarray) -> bool:
        """Looks for subtler effects.

        An effect may be hidden by stronger actions, be delayed, come from the action's size alone, or depend on the
        situation.
        """
        is_own = self._owners[self._kept] == contrast.column
        later = _without(self._situations[-1], self._played[:, ~is_own])
        delayed = np.hstack([self._sample.earlier(treatment[:, None], lag) for lag in range(1, LONGEST_DELAY + 1)]).T
        if _moves_one(delayed @ later, delayed**2 @ later**2):
            return True
        alone = _without(self._sizes, self._surprise[:, ~is_own])
        size = [] if contrast.choices else [self._unforeseen(abs(self._played[:, is_own]))[:, 0]]
        if any(_moves_one(e @ alone, e**2 @ alone**2) for e in (treatment, *size)):
            return True
        rows = _telling(treatment)
        effects = treatment[rows, None] * np.hstack([alone[rows], self._directions[rows], self._returns[rows]])
        squares, situations = effects**2, (part[rows] for part in (self._played[:, ~is_own], *self._situations))
        return any(_moves_one(part.T @ effects, (part**2).T @ squares) for part in situations)

    @cached_property
    def _situations(self) -> list[np.ndarray]:
        """[N, D] each, on which an effect may depend: what is seen, what was seen, and what happens meanwhile."""
        return [standardised(part) for part in (self._sample.before, self._sample.past, self._results)]


def _left_to_chance(sample: Sample) -> np.ndarray:
    """The masks [N, sum(branches)] less the brain's own choice, so that only random actions are compared.

    A brain chooses by the situation in ways that no linear fit foretells, which makes a dead choice seem to act.
    In a branch of two that would leave nothing to compare.
    """
    masks = sample.masks.copy()
    for own, span in zip(sample.steps.chosen.T, sample.spec.spans, strict=False):
        if span.stop - span.start > 2:
            masks[:, span] &= own[:, None] != np.arange(span.stop - span.start)
    return masks


def _without(values: np.ndarray, causes: np.ndarray) -> np.ndarray:
    """What a linear fit to `causes` [N, A] leaves of [N, D]."""
    return values - causes @ np.linalg.lstsq(causes.T @ causes, causes.T @ values, rcond=1e-5)[0]


def _telling(treatment: np.ndarray) -> np.ndarray:
    """The rows that count. The rest weigh next to nothing."""
    return np.flatnonzero(abs(treatment) > 0.25)


def _moves_one(sums: np.ndarray, squares: np.ndarray) -> bool:
    """Whether the largest score is too large for chance."""
    return bool((sums**2 > critical(LEVEL, sums.size) ** 2 * squares + 1e-12).any())


def _moves_many(treatment: np.ndarray, outcomes: np.ndarray) -> bool:
    """Whether the sum of the squared scores is too large for chance.

    It is taken as a chi-square (Satterthwaite), and made normal (Wilson and Hilferty).
    """
    rows = _telling(treatment)
    terms = treatment[rows, None] * outcomes[rows]
    terms /= np.linalg.norm(terms, axis=0) + 1e-20
    correlations = terms.T @ terms
    if not (mean := np.trace(correlations)):
        return False
    variance = 2 / 9 * (correlations**2).sum() / mean**2
    return bool(np.cbrt((terms.sum(axis=0) ** 2).sum() / mean) - 1 + variance > critical(LEVEL, 1) * variance**0.5)


def dead_actions(spec: ActionSpec, dead: list[Contrast], untried: list[Contrast], steps: int) -> Verdict:
    """The words for the contrasts that showed no effect."""
    if not dead:
        return None if untried else []
    seen = f"no effect on any observation or reward in {steps:,} steps"
    doubt = "Unless it matters only in rare situations, or the agent cannot observe what it does, check"
    messages = []
    if continuous := [each.column - len(spec.branches) for each in dead if not each.choices]:
        messages.append(
            f"{numbered('Continuous action', 'Continuous actions', continuous)} showed {seen}. {doubt} that "
            f"OnActionReceived uses ContinuousActions[{continuous[0]}], and that Continuous Actions in Behavior "
            "Parameters is not too large."
        )
    for branch, size in enumerate(spec.branches):
        for group in _groups([each.choices for each in dead if each.column == branch]):
            if len(group) == size:
                messages.append(
                    f"Discrete branch {branch} showed {seen}. {doubt} that OnActionReceived uses "
                    f"DiscreteActions[{branch}], and that what it moves is not kinematic or frozen."
                )
            else:
                messages.append(
                    f"In discrete branch {branch}, {numbered('choice', 'choices', group)} could not be told apart by "
                    f"any observation or reward in {steps:,} steps. One of them may be meant to do nothing. Unless the "
                    "rest matter only in rare situations, check that OnActionReceived has a case for each, and that "
                    f"Branch {branch} Size in Behavior Parameters is not too large."
                )
    return messages


def _groups(pairs: list[tuple[int, ...]]) -> list[set[int]]:
    """The choices that these pairs link."""
    groups: list[set[int]] = []
    for pair in map(set, pairs):
        groups = [each for each in groups if not each & pair] + [pair.union(*(each for each in groups if each & pair))]
    return groups
