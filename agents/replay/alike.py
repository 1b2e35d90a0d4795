"""Groups steps that should get similar rewards. Each step is a row of features, and is either old or new."""

import numpy as np

BINS = 16  # places at which a feature's range may be cut, in each branch anew
DEPTH = 14
FEATURES = 48  # that a tree may use
LEAST_STEPS = 4  # on either side of a cut
LARGE_SHARE = 1 / 8  # of all steps. Such a branch is cut in any case, as two cuts may explain what neither does
UNEXPLAINED = 0.5  # of a difference, at most, if a trend is to be its cause
ELSEWHERE = 1e-3  # the weight of other leaves in a trend. They settle only what these leave open
RIDGE = 1e-6  # only so that features which repeat one another have a fit
PROBES = 500  # old steps on which the usual distance to a neighbour is measured
USUAL_SHARE = 0.95  # of those have a neighbour within it
BLOCK = 250  # steps whose distances to all old ones are held at once


def most_telling(features: np.ndarray, rewards: np.ndarray, is_new: np.ndarray) -> np.ndarray:
    """Of the features [N, D], the few in which one cut explains the most of the rewards [N]."""
    columns = np.flatnonzero(np.ptp(features, axis=0))
    if len(columns) > FEATURES:
        gains = _gains(_binned(features[:, columns]), _scaled(rewards, is_new), is_new)[0].max(axis=1)
        columns = columns[np.argsort(-gains, kind="stable")[:FEATURES]]
    return features.take(columns if len(columns) else [0], axis=1)


def leaves_of(features: np.ndarray, rewards: np.ndarray, is_new: np.ndarray, kinds: np.ndarray) -> np.ndarray:
    """Each step's leaf [N] in a regression tree from features [N, D] to rewards [N]. `kinds` [N] never share a leaf.

    A cut counts by what it explains among the old steps plus what it explains among the new. So the tree gains nothing
    by telling new steps from old ones, and a difference between the two stays within its leaves.
    """
    targets = _scaled(rewards, is_new)
    by_chance = 2 * np.log(BINS * features.shape[1]) + 2  # the gain of the best cut in pure noise, in variances
    leaves, count = np.zeros(len(rewards), np.intp), 0
    branches = [(np.flatnonzero(kinds == kind), 0) for kind in np.unique(kinds)]
    while branches:
        rows, depth = branches.pop()
        if depth < DEPTH and len(rows) >= 2 * LEAST_STEPS and not _is_pure(targets[rows], is_new[rows]):
            bins = _binned(features[rows])
            gains, variance = _gains(bins, targets[rows], is_new[rows])
            column, cut = np.unravel_index(gains.argmax(), gains.shape)
            if gains[column, cut] > (0 if len(rows) > LARGE_SHARE * len(rewards) else by_chance * variance):
                is_low = bins[:, column] <= cut
                branches += [(rows[is_low], depth + 1), (rows[~is_low], depth + 1)]
                continue
        leaves[rows], count = count, count + 1
    return leaves


def _scaled(rewards: np.ndarray, is_new: np.ndarray) -> np.ndarray:
    """The rewards, scaled so that old and new steps have an equal say."""
    rewards = rewards.astype(np.float64)
    return rewards / np.where(is_new, rewards[is_new].std() or 1, rewards[~is_new].std() or 1)


def _is_pure(targets: np.ndarray, is_new: np.ndarray) -> bool:
    return all((side == side[:1]).all() for side in (targets[is_new], targets[~is_new]))


def _binned(features: np.ndarray) -> np.ndarray:  # [N, D] -> [N, D]
    low, high = features.min(axis=0), features.max(axis=0)
    return ((features - low) * ((BINS - 0.01) / np.maximum(high - low, 1e-30))).astype(np.uint8)


def _gains(bins: np.ndarray, targets: np.ndarray, is_new: np.ndarray) -> tuple[np.ndarray, float]:
    """The squared error [D, BINS] that a cut after each bin would remove, and the targets' variance."""
    width = bins.shape[1]
    gains, below, squares = np.zeros((width, BINS)), np.zeros((width, BINS)), 0.0
    for side in filter(np.any, (is_new, ~is_new)):
        errors = targets[side] - targets[side].mean()
        places = (bins[side] + BINS * np.arange(width)).ravel()
        counts, sums = (
            np.bincount(places, weights, width * BINS).reshape(width, BINS).cumsum(axis=1)
            for weights in (None, errors.repeat(width))
        )
        gains += sums**2 * len(errors) / np.maximum(counts * (len(errors) - counts), 1)
        below, squares = below + counts, squares + errors @ errors
    return gains * (np.minimum(below, len(targets) - below) >= LEAST_STEPS), squares / len(targets)


def follows_trend(
    features: np.ndarray, rewards: np.ndarray, is_new: np.ndarray, leaves: np.ndarray, weights: np.ndarray
) -> bool:
    """Whether new steps get other rewards than old ones mostly because they lie elsewhere within their leaves.

    Only leaves with `weights` [L] count, and each has both kinds of steps. The trend is a linear fit of the rewards [N]
    to the features [N, D] within each leaf and kind (an analysis of covariance).
    """
    counted, cells = np.flatnonzero(weights), 2 * leaves + is_new
    table = np.column_stack([features, rewards]).astype(np.float64)  # [N, D + 1]
    table /= np.where(spreads := table.std(axis=0), spreads, 1)
    means = np.column_stack([np.bincount(cells, column) for column in table.T]) / np.bincount(cells).clip(1)[:, None]
    within, gaps = table - means[cells], means[2 * counted + 1] - means[2 * counted]  # [N, D + 1], [L, D + 1]
    moments = (within.T * np.where(np.isin(leaves, counted), 1, ELSEWHERE)) @ within
    slopes = np.linalg.solve(moments[:-1, :-1] + RIDGE * np.eye(features.shape[1]), moments[:-1, -1])
    left = gaps[:, -1] - gaps[:, :-1] @ slopes
    return bool(weights[counted] @ left**2 < UNEXPLAINED**2 * weights[counted] @ gaps[:, -1] ** 2)


def is_within(new: np.ndarray, old: np.ndarray) -> np.ndarray:
    """Whether each of the new steps [N, D] lies within the range of the old ones [M, D] in every feature."""
    return ((old.min(axis=0) <= new) & (new <= old.max(axis=0))).all(axis=1)


def has_neighbour(new: np.ndarray, old: np.ndarray, episodes: np.ndarray) -> np.ndarray:
    """Whether each new step [N, D] has an old one [M, D] as near as those of different `episodes` [M] usually are."""
    centre, span = old.mean(axis=0), np.maximum(np.ptp(old, axis=0), 1e-30)
    new, old = (new - centre) / span, (old - centre) / span
    lengths = (old**2).sum(axis=1)

    def squared_distances(steps: np.ndarray) -> np.ndarray:  # [K, D] -> [K, M]
        return (steps**2).sum(axis=1)[:, None] - 2 * steps @ old.T + lengths

    probes = slice(None, None, -(-len(old) // PROBES))
    nearest = squared_distances(old[probes]).min(axis=1, initial=np.inf, where=episodes[probes, None] != episodes)
    usual = np.quantile(nearest, USUAL_SHARE, method="higher") + 1e-5 * lengths.max()  # float32 rounds by so much
    blocks = [squared_distances(new[start : start + BLOCK]).min(axis=1) for start in range(0, len(new), BLOCK)]
    return np.concatenate(blocks) <= usual
