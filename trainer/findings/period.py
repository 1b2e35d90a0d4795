"""Decisions that follow one another so fast that nothing changes in between."""

import numpy as np

from trainer.findings.sample import Sample

SLOW = 50  # decisions, which is a second of Unity's physics steps


def short_decision_period(sample: Sample) -> list[str]:
    inside = sample.rows < sample.last  # an ending may bring a change of another kind
    return _waits(sample, inside) or _creeps(sample, inside)


def _waits(sample: Sample, inside: np.ndarray) -> list[str]:
    """The game moves only every few decisions.

    An agent that walks into walls often sees no change either, but it also sees two in a row. And one that waits for a
    signal sees few changes in an episode.
    """
    moves = np.flatnonzero(sample.change.any(axis=1) & inside)
    episodes = sample.first[moves]
    gaps = np.diff(moves)[np.diff(episodes) == 0]
    if len(gaps) < max(100, 3 * len(np.unique(episodes))) or np.quantile(gaps, 0.05) < 3:
        return []
    period = int(np.quantile(gaps, 0.25))
    return [
        f"The observations change only about every {period} decisions, so most decisions cannot matter. Make the "
        f"Decision Period of the Decision Requester {period} times as long. If the game moves in Update, move it in "
        "FixedUpdate, as a high time scale makes many physics steps for each frame."
    ]


def _creeps(sample: Sample, inside: np.ndarray) -> list[str]:
    """Even the quickest observation takes many decisions to move as far as it usually is from its mean."""
    if not (change := abs(sample.change[inside])).any():
        return []
    spread = abs(sample.before - sample.before.mean(axis=0)).mean(axis=0)
    speed = change.mean(axis=0)
    decisions = (spread[speed > 0] / speed[speed > 0]).min()
    # A rare jump, such as of a lamp that lights up, is as slow on average, and no period would smooth it.
    if decisions < SLOW or change.any(axis=1).mean() < 0.5:
        return []
    return [
        f"Next to nothing changes between two decisions: even the quickest observation takes {decisions:,.0f} of them "
        "to move by its usual spread. That makes one action hard to tell from another. Raise the Decision Period of "
        "the Decision Requester (Unity's examples use 5), or check that the actions' forces are not too weak."
    ]
