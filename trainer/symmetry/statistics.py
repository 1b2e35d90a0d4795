"""Evidence against a mirror, in standard deviations.

If a game is symmetric, each batch of episodes is as likely as its mirror image. So for any moment m, such as the sum of
action x entry x change of an entry, the gap m(batch) - m(mirrored batch) is as often positive as negative. Earlier
rounds choose how to weigh the gaps of the next, which pools faint evidence and spares a correction for the number of
moments. The weighted gaps d are then fair coin flips of given sizes, whatever happens within an episode, so that
sum(d) / sqrt(sum(d²)) is close to a standard normal.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from trainer.symmetry.play import BATCHES, Play, Table
from trainer.symmetry.variables import ONE, Permutation

REFUTED = 4.5
MOST_MOMENTS = 1_500_000  # of one product

# Each names the three tables whose columns are multiplied.
STARTS = ("first", "now", "now")
PRODUCTS = [
    ("action", "now", "outcome"),
    ("one", "now", "now"),
    ("payoff", "now", "now"),
    ("payoff", "next", "next"),
    ("payoff", "action", "past"),
]


class Moments(NamedTuple):
    axes: Sequence[np.ndarray]  # the variables along each of three axes
    sums: Iterable[np.ndarray]  # for each batch


class Evidence(NamedTuple):
    sigmas: float = 0.0
    suspects: Iterable[int] = ()  # variables, worst first

    @property
    def refutes(self) -> bool:
        return self.sigmas > REFUTED


def standardised(table: Table, mirror: Permutation) -> Table:
    """Standardise by the mean and spread of plain and mirrored steps together, which commutes with the mirror."""
    order, signs = mirror.among(table.variables)
    mean, variance = table.mean_and_variance
    centre = (mean + signs * mean[order]) / 2
    spread = np.sqrt((variance + variance[order]) / 2 + (mean - centre) ** 2)
    scale = abs(signs) / np.where(spread > 1e-6 * (1 + abs(centre)), spread, np.inf)  # rounding is no signal
    centre[table.variables == ONE], scale[table.variables == ONE] = 0, 1
    return Table((table.values - centre.astype(np.float32)) * scale.astype(np.float32), table.variables)


def moments(
    play: Play, mirror: Permutation, products: Sequence[tuple[str, ...]] = PRODUCTS, focus: np.ndarray | None = None
) -> Iterator[Moments]:
    """The moments of these products. With `focus`, only those that involve these variables."""
    tables = {name: standardised(play.tables[name], mirror) for name in set().union(*products)}

    def sums(first: np.ndarray, second: np.ndarray, third: np.ndarray) -> Iterator[np.ndarray]:
        for rows in play.batches:
            yield (first[rows].T[:, None] * second[rows].T) @ third[rows]

    def only(table: Table, variables: np.ndarray) -> Table:
        kept = np.isin(table.variables, variables)
        return Table(table.values[:, kept], table.variables[kept])

    for product in products:
        factors = [tables[name] for name in product]
        versions = [factors]
        if focus is not None:
            versions = [[*factors[:axis], only(factors[axis], focus), *factors[axis + 1 :]] for axis in range(3)]
        for first, second, third in versions:
            parts = [(first, second, third)]
            if len(first.variables) * len(second.variables) * len(third.variables) > MOST_MOMENTS:
                one = play.tables["one"]
                parts = [(one, second, third), (one, first, third)]
            for part in parts:
                if all(len(table.variables) for table in part):
                    yield Moments([table.variables for table in part], sums(*(table.values for table in part)))
    if len(play.variables.shifts) and STARTS not in products:
        shifts = play.shifts[:, None] / (play.shifts.std() + 1e-30)
        yield Moments([np.r_[ONE], play.tables["action"].variables, play.variables.shifts], shifts)


def reflector(axes: Sequence[np.ndarray], mirror: Permutation) -> tuple[np.ndarray, np.ndarray]:
    """The order and signs with which the mirror moves flattened moments."""
    orders, signs = zip(*(mirror.among(variables) for variables in axes), strict=True)
    order = np.ravel_multi_index(np.ix_(*orders), [len(variables) for variables in axes])
    return order.ravel(), np.einsum("i,j,k->ijk", *signs).ravel()


def against(
    play: Play, mirror: Permutation, products: Sequence[tuple[str, ...]] = PRODUCTS, focus: np.ndarray | None = None
) -> Evidence:
    """The evidence that mirrored play differs from plain play. It stops at the first product that refutes."""
    strongest = Evidence()
    for each in moments(play, mirror, products, focus):
        strongest = max(strongest, _sequential_test(each, mirror), key=lambda evidence: evidence.sigmas)
        if strongest.refutes:
            break
    return strongest


def _sequential_test(moments: Moments, mirror: Permutation) -> Evidence:
    order, signs = reflector(moments.axes, mirror)
    places = np.arange(len(order))
    [tested] = np.nonzero(((order > places) & (signs != 0)) | ((order == places) & (signs < 0)))  # each pair once
    order, signs = order[tested], signs[tested]
    total, squares, weights, before, round_squares = np.zeros((5, len(tested)), np.float32)
    scores = []
    for count, sums in enumerate(moments.sums, 1):
        gaps = sums.take(tested) - signs * sums.take(order)
        gaps *= abs(gaps) > 1e-2  # smaller ones are rounding
        scores.append(float(weights @ gaps))
        total += gaps
        squares += gaps * gaps
        if count % BATCHES == 0:
            round_squares += (total - before) ** 2
            before[:] = total
            spread = np.sqrt(squares) + 1e-3
            t = total / spread
            weights[:] = t * (t * t) ** 3 / spread  # a high power, lest a million idle moments drown the few that speak
    rounds = np.reshape(scores, (-1, BATCHES))
    rounds = np.tanh(rounds / (np.median(abs(rounds), axis=1, keepdims=True) + 1e-30))
    sigmas = _sigmas((rounds * np.arange(len(rounds))[:, None] ** 0.5).ravel())
    # Agents that share an arena can fill several batches with the same evidence. Then rounds vary more than batches.
    between = (round_squares - total**2 / len(rounds)) / (len(rounds) - 1) * len(rounds)
    repeats = np.average(between / (squares - total**2 / count + 1e-2), weights=t**2 + 1e-9) if len(t) else 1
    worst = tested[np.argsort(-abs(t))[:3]]
    where = np.unravel_index(worst, [len(variables) for variables in moments.axes])
    suspects = np.array([variables[index] for variables, index in zip(moments.axes, where, strict=True)])
    return Evidence(float(sigmas / np.sqrt(max(repeats, 1))), suspects[::-1].T.ravel())


def _sigmas(gaps: np.ndarray) -> np.ndarray:  # [batches, ...] to [...]
    return gaps.sum(axis=0) / (np.sqrt((gaps**2).sum(axis=0)) + 1e-30)


def against_rules(play: Play, mirror: Permutation) -> tuple[Evidence, float]:
    """For games that start lopsided: the evidence against symmetric rules, and the share of play that bears on it.

    Where the nearest mirrored step is closer to a step than the nearest plain one, it must foretell the outcome no
    worse. And what an action always does, whatever the situation, its mirror image must do too.
    """
    rng = np.random.default_rng(0)
    views = {}
    for name in ("now", "action", "outcome"):
        table = standardised(play.tables[name], mirror)
        views[name] = np.stack([table.values, mirror.among(table.variables)(table.values)])  # [2, steps, columns]
    inputs, outcomes = np.concatenate([views["now"], views["action"]], axis=2), views["outcome"]
    inputs += rng.normal(0, 0.01, inputs.shape).astype(np.float32)  # to break ties
    near = 0.25 * inputs[0].var(axis=0).sum()
    gaps, closer = [], []
    for start in range(0, len(play.batches), BATCHES):
        batches = play.batches[start : start + BATCHES]
        others = rng.permutation(np.r_[: batches[0].start, batches[-1].stop : play.steps])[:5000]
        known = inputs[:, others]
        sizes = (known**2).sum(axis=2)[:, None]
        for batch in batches:
            rows = rng.permutation(np.r_[batch])[:40]
            distances = sizes - 2 * inputs[0, rows] @ known.transpose(0, 2, 1)  # [2, rows, others], less |row|²
            plain, mirrored = distances.min(axis=2) + (inputs[0, rows] ** 2).sum(axis=1)
            errors = abs(outcomes[[[0], [1]], others[distances.argmin(axis=2)]] - outcomes[0, rows])
            gaps.append((errors[1] - errors[0])[mirrored < np.minimum(plain, near)].sum(axis=0))
            closer += list(mirrored < plain)
    sigmas = _sigmas(np.array(gaps) * (np.abs(gaps) > 1e-2))
    worst = play.tables["outcome"].variables[np.argsort(-sigmas)[: max((sigmas > REFUTED).sum(), 1)]]
    coverage = min(2 * float(np.mean(closer)), 1.0)
    if broken := _broken_laws(play, mirror):
        return Evidence(np.inf, broken), coverage
    return Evidence(float(sigmas.max()), worst), coverage


def _broken_laws(play: Play, mirror: Permutation) -> list[int]:
    """The entries that echo the action exactly in plain steps and otherwise in mirrored ones, and those actions."""
    action, now = play.tables["action"], play.tables["now"]
    seen, after = now.variables[1:], now.values[:, 1:] + play.tables["outcome"].values[:, 3:]
    law = np.linalg.lstsq(action.values.astype(float), after, rcond=1e-6)[0]
    exact = (after - action.values @ law).std(axis=0) < 1e-3 * (after.std(axis=0) - 1e-4)
    moves = mirror.among(seen)
    errors = moves(after) - mirror.among(action.variables)(action.values) @ law
    broken = exact & (moves(exact) != 0) & (errors.std(axis=0) > 0.1 * after.std(axis=0))
    return [*action.variables[abs(law[:, broken]).sum(axis=1) > 1e-3], *seen[broken]]
