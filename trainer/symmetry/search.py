"""Proposes mirrors that fit the moments of random play. It proves nothing: the check judges what it proposes.

A guess about one action is the seed. A variable's moments with those that are settled are its signature, and its mirror
image is the variable whose mirrored signature is the same. The clearest matches are settled first, and tell the rest.
Distances are products of the gaps in two halves of the play, so that noise adds nothing to them on average, and leaving
a variable alone has no unfair edge.
"""

import itertools
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from agents.settings import Mirror
from brains.errors import UserError
from trainer.symmetry.play import Play
from trainer.symmetry.statistics import moments, reflector
from trainer.symmetry.variables import Permutation, SensorView

MOST_SEEDS = 24
STAY = 4.0  # by how much a change must fit better than none

Rule = dict[str, Any]  # one sensor's part of a config's `mirror` section


class Search:
    def __init__(self, play: Play) -> None:
        self.variables = variables = play.variables
        self.size = len(variables.names) - len(variables.shifts)
        self.identity = Permutation.identity(len(variables.names))
        self.scores = []  # (axes, [halves, *axes]): each moment in standard errors, compressed where it is many
        for axes, sums in moments(play, self.identity):
            totals, squares = np.zeros((2, 2, *map(len, axes)), np.float32)
            for index, batch in enumerate(sums):
                totals[2 * index // len(play.batches)] += batch
                squares[2 * index // len(play.batches)] += batch * batch
            errors = np.sqrt(np.maximum(squares - totals**2 / (len(play.batches) / 2), 0))
            self.scores.append((axes, _compressed(totals / (errors + 0.02 * abs(totals) + 1))))

        # Standardising hides each variable's level, spread and pace, which its image must share.
        now, change = play.tables["now"].values[:, 1:], play.tables["outcome"].values[:, 3:]
        seen = play.tables["now"].variables[1:]
        self.own_costs = np.zeros((2, self.size, self.size))  # [(kept, negated), variable, image]
        for values, signs in [(now, [1, -1]), (abs(now), [1, 1]), (abs(change), [1, 1])]:
            means = np.array([values[rows].sum(axis=0) for rows in play.batches]) / play.steps * len(play.batches)
            halves = np.stack([half.mean(axis=0) for half in np.split(means, 2)])[:, None]
            noise = 2 * means.var(axis=0) / len(means) + (0.01 * abs(values).mean(axis=0)) ** 2 + 1e-12
            gaps = halves[..., None] - np.reshape(signs, (2, 1, 1)) * halves[:, :, None]
            self.own_costs[:, seen[:, None], seen] += _compressed(gaps / np.sqrt(noise + noise[:, None])).prod(axis=0)

        self.allowed = np.zeros((2, self.size, self.size), bool)  # [(kept, negated), variable, image]
        for group in variables.groups:
            self.allowed[:, group[:, None], group] = True
        self.allowed[1, variables.choices] = False
        for view in variables.views:
            self.allowed[1, view.cells] &= view.sensor.kind in ("vector", "buffer")
        ranges = np.reshape(variables.spec.actions.ranges, (-1, 2))
        continuous = variables.actions[len(variables.choices) :]
        for negated, images in enumerate([ranges, -ranges[:, ::-1]]):
            self.allowed[negated, continuous[:, None], continuous] = np.isclose(ranges[:, None], images).all(axis=2)

    @cached_property
    def candidates(self) -> list[Mirror]:
        """Mirrors that move an action and an observation, the best fit first."""
        actions = self.variables.actions
        found: dict[bytes, tuple[Mirror, Permutation]] = {}
        for seed, pair in self._seeds():
            for mirror in self.complete(seed, actions) + self.complete(seed, pair):  # no other action moves, or any
                moves = self.variables.permutation(mirror)
                found.setdefault(np.r_[moves].tobytes(), (mirror, moves))

        def unexplained(moves: Permutation) -> float:
            """Its misfit, against that of moving the actions alone. A swap of idle actions fits, but says nothing."""
            alone = self.identity.overlaid(moves, np.isin(self.identity.order, actions))
            return (max(self._misfit(moves).sum(), 0) + 50) / (max(self._misfit(alone).sum(), 0) + 50)

        ranked = sorted(found.values(), key=lambda item: unexplained(item[1]))
        return [mirror for mirror, _ in ranked if mirror.observations]

    def _seeds(self) -> Iterator[tuple[Permutation, np.ndarray]]:
        """Each pair of actions or negated action, those first whose effects are most alike in size."""
        actions = self.variables.actions
        effects = [
            np.moveaxis(scores.mean(axis=0), axis, 0)[1:].reshape(len(actions), -1)
            for axes, scores in self.scores
            for axis, variables in enumerate(axes)
            if np.array_equal(variables[1:], actions) and len(actions)
        ]
        sizes = np.sort(abs(np.hstack([np.zeros((len(actions), 0)), *effects])), axis=1)[:, -200:]

        def unlikeness(seed: np.ndarray) -> float:
            return ((sizes[seed[1]] - sizes[seed[2]]) ** 2).sum() / ((sizes[seed[1:]] ** 2).sum() + 1) ** 2

        seeds = np.argwhere(self.allowed[:, actions[:, None], actions])  # [seeds, (negated, left, right)]
        for negated, *places in sorted(seeds[seeds[:, 1] < seeds[:, 2] + seeds[:, 0]], key=unlikeness)[:MOST_SEEDS]:
            seed, pair = Permutation.identity(len(self.identity.order)), actions[places]
            seed.order[pair], seed.signs[pair] = pair[::-1], 1 - 2 * negated
            yield seed, pair

    def complete(self, seed: Permutation, given: np.ndarray) -> list[Mirror]:
        """The mirrors that do to the `given` variables what the seed does: with regular rules, and entry by entry."""
        views = dict(enumerate(self.variables.views))
        mirror, settled = seed, np.isin(self.identity.order, [0, 1, 2, *given])
        rules: dict[int, Rule] = {}
        images = [index for index, view in views.items() if view.patches and view.sensor.kind != "buffer"]
        for index in images:
            settled[views[index].cells] = settled[self.variables.shifts] = True
            rules[index], mirror = self._best_rule(index, mirror, settled)
        mirror = self._matched(mirror, settled)
        for _ in range(3):  # early matches knew little, so those that fit worst get another turn
            blame = self._misfit(mirror) * ~settled * (self.identity.order < self.size)
            if blame.max() < 100:
                break
            worst = np.maximum(blame, blame[mirror.order]) > blame.max() / 8
            mirror = min(mirror, self._matched(mirror, ~worst), key=lambda each: self._misfit(each).sum())
        settled[:] = True
        free = {index: self._spelled(view, mirror) for index, view in views.items() if index not in images}
        for index, view in views.items():
            rule, regular = self._best_rule(index, mirror, settled)
            differing, moved = (each[view.cells].sum() for each in (regular.differs(mirror), regular.moved()))
            if index in images or differing < 0.4 * moved or self._misfit(regular).sum() < self._misfit(mirror).sum():
                rules[index], mirror = rule, regular
        mirrors = [self._mirror(free | rules, mirror), self._mirror(rules | free, mirror)]
        return [each for each in mirrors if each.model_dump(exclude_defaults=True)]

    def _matched(self, mirror: Permutation, settled: np.ndarray) -> Permutation:
        mirror, settled = Permutation(mirror.order.copy(), mirror.signs.copy()), settled.copy()
        while len(free := np.flatnonzero(~settled[: self.size])):
            self._settle_clearest(mirror, settled, free)
        return mirror

    def _settle_clearest(self, mirror: Permutation, settled: np.ndarray, free: np.ndarray) -> None:
        costs = self.own_costs[:, free[:, None], free]
        for axes, scores in self.scores:
            for axis, variables in enumerate(axes):
                kept = [settled[each] != (other == axis) for other, each in enumerate(axes)]
                kept[axis] &= variables < self.size
                if not all(each.any() for each in kept):
                    continue
                plain = np.moveaxis(scores[np.ix_([0, 1], *kept)], axis + 1, 1).reshape(2, kept[axis].sum(), -1)
                others = [each[kept[other]] for other, each in enumerate(axes) if other != axis]
                order, signs = reflector([np.r_[0], *others], mirror)
                rows = np.searchsorted(free, variables[kept[axis]])
                costs[:, rows[:, None], rows] += _distances(plain, plain[..., order] * signs)
        costs = np.where(self.allowed[:, free[:, None], free], costs + costs.transpose(0, 2, 1), np.inf) / 2
        costs[0] -= STAY * np.eye(len(free))
        options = costs.transpose(1, 0, 2).reshape(len(free), -1)
        best, second = np.sort(options, axis=1)[:, :2].T
        # One that must move, though it is unsure where, still goes before those about which nothing is known yet.
        clarity = np.maximum(np.minimum(second - best, 1e3), (costs[0].diagonal() - best) / 4) / np.sqrt(abs(best) + 10)
        for row in np.argsort(-clarity)[: min(len(free) // 4 + 1, (clarity >= clarity.max() / 3).sum())]:
            negated, image = divmod(options[row].argmin(), len(free))
            if not settled[pair := free[[row, image]]].any():
                mirror.order[pair], mirror.signs[pair], settled[pair] = pair[::-1], 1 - 2 * negated, True

    def _misfit(self, mirror: Permutation, settled: np.ndarray | None = None) -> np.ndarray:
        """By variable, how far its moments are from their mirror images."""
        blame = np.zeros(len(mirror.order))
        for axes, scores in self.scores:
            order, signs = reflector(axes, mirror if settled is None else mirror._replace(signs=mirror.signs * settled))
            first, second = (half - signs * half[order] for half in scores.reshape(2, -1))
            glaring = np.maximum(((first + second) / 2) ** 2 - 16, 0)  # a few of these outweigh the noise of many
            misfits = (abs(signs) * (glaring + first * second / 50)).reshape(scores.shape[1:])
            for variables, axis in zip(axes, "ijk", strict=True):
                blame[variables] += np.einsum(f"ijk->{axis}", misfits)
        return blame

    def _best_rule(self, index: int, mirror: Permutation, settled: np.ndarray) -> tuple[Rule, Permutation]:
        """The regular rule that best fits a sensor, and the mirror with it."""
        view = self.variables.views[index]
        own = np.isin(self.identity.order, view.cells) | (np.array(self.variables.names) == view.sensor.name)
        options = []
        for rule in [{}, *_regular_rules(view)]:
            try:
                moves = self.variables.permutation(Mirror(observations={index: rule}))
            except UserError:  # it changes nothing
                moves = self.identity
            options.append((rule, mirror.overlaid(moves, own)))
        if not view.patches:  # of the many ways to read a vector as rays, few are near the match by entries
            options.sort(key=lambda option: option[1].differs(mirror)[view.cells].sum())
        return min(options[: None if view.patches else 3], key=lambda option: self._misfit(option[1], settled).sum())

    def _spelled(self, view: SensorView, mirror: Permutation) -> Rule:
        rule = _swaps(mirror.among(view.cells))
        offsets = range(0, view.sensor.size, len(view.cells) or 1)  # a buffer repeats it for each entity
        return {key: [np.add(item, offset).tolist() for offset in offsets for item in rule[key]] for key in rule}

    def _mirror(self, rules: dict[int, Rule], mirror: Permutation) -> Mirror:
        spec = self.variables.spec
        *branches, continuous = (
            _swaps(mirror.among(g)) for g in self.variables.groups[: len(spec.actions.branches) + 1]
        )
        names = [sensor.name for sensor in spec.sensors]
        return Mirror.model_validate(
            {
                "observations": {
                    names[i] if names.count(names[i]) == 1 else i: rules[i] for i in sorted(rules) if rules[i]
                },
                "discrete_actions": {branch: rule for branch, rule in enumerate(branches) if rule},
                "continuous_actions": continuous,
            }
        )


def _compressed(scores: np.ndarray) -> np.ndarray:
    return 8 * np.arcsinh(scores / 8)


def _distances(plain: np.ndarray, mirrored: np.ndarray) -> np.ndarray:
    """Between signatures [halves, variables, moments], as [(kept, negated), variable, image]."""
    cross = plain[0] @ mirrored[1].T + plain[1] @ mirrored[0].T
    own = (plain[0] * plain[1]).sum(axis=1)[:, None] + (mirrored[0] * mirrored[1]).sum(axis=1)
    return np.stack([own - cross, own + cross])


def _swaps(moves: Permutation) -> Rule:
    swap = [[entry, image] for entry, image in enumerate(moves.order.tolist()) if entry < image]
    return {
        key: value for key, value in {"swap": swap, "negate": np.flatnonzero(moves.signs < 0).tolist()}.items() if value
    }


def _regular_rules(view: SensorView) -> Iterator[Rule]:
    """Flips of axes, and Unity's two orders of rays for each way to read a vector as stacks of them."""
    shape, size = view.sensor.shape, view.sensor.size
    axes = [axis for axis, length in enumerate(shape) if length > 1 and view.sensor.kind != "buffer"]
    axes = axes[1:] if view.sensor.kind == "camera" and shape[0] > 1 else axes
    for count in range(len(axes)):
        yield from ({"flip_axes": list(flipped)} for flipped in itertools.combinations(axes, count + 1))
    if len(shape) == 1 and view.sensor.kind == "vector" and not view.patches:
        for block, rays in itertools.product(range(2, 33), range(3, size // 2 + 1, 2)):
            if size % (block * rays) == 0:
                for pairs in (
                    [(2 * n + 1, 2 * n + 2) for n in range(rays // 2)],
                    [(n, rays - 1 - n) for n in range(rays // 2)],
                ):
                    stacks = range(0, size // block, rays)
                    yield {
                        "block_size": block,
                        "swap": [[left + at, right + at] for at in stacks for left, right in pairs],
                    }
