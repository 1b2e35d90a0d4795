"""Tells from random play whether a declared mirror is true of a game.

If it is, a mirrored step is a step that the game could have made. Three tests look for evidence against that:

- Outcomes. Plain and mirrored steps are pooled. Among situations that arise in both, knowing which kind a step is must
  not help to predict its outcome on held-out lives. Situations that arise in only one kind prove nothing, since a game
  with symmetric rules may start lopsided.
- Laws. A linear equation that holds among the numbers of every plain step must hold in mirrored ones, up to a constant.
- Rivals. If mirrored situations seldom arise, other flips of one sensor must not make them arise and pass both tests.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from agents.mirror import Mirror
from brains.envs.base import Env
from brains.errors import UserError, suggest
from trainer.symmetry.table import Columns, Recorder, Repair, play

FEWEST_STEPS, FEWEST_LIVES = 1000, 30
SIGMAS = 4.5  # high enough for a few hundred entries to be tested at once
SMALLEST_GAIN = 0.05  # the share of an entry's prediction error that must hang on the mirror
WIDEST_INPUT, HIDDEN_UNITS = 48, 96

BLIND_SPOTS = (
    "It cannot see what random play does not reach, rare events, faint asymmetries, effects that take more than one "
    "step, fine detail in cameras, or the sign of an entry that nothing else depends on."
)


@dataclass(frozen=True)
class MirrorVerdict:
    brain: str
    steps: int
    suspects: tuple[str, ...] = ()  # sensors, their entries, actions, masks, "reward" or "end of life"; worst first
    advice: str | None = None  # the one change that would mend the mirror
    coverage: float = 0.0  # the share of mirrored situations that are like ones met in play
    unseen: tuple[str, ...] = ()  # entries that the mirror often gives values which never arose
    undecided: str | None = None  # why nothing can be said

    @property
    def ok(self) -> bool:
        return not self.suspects and not self.undecided

    def __str__(self) -> str:
        if self.undecided:
            return f"{self.brain}: the mirror could not be checked. {self.undecided}"
        if self.suspects:
            more = f" and {len(self.suspects) - 8} more" if len(self.suspects) > 8 else ""
            cause = f"It fits if you {self.advice}." if self.advice else "The slip is there or in what acts on them."
            return (
                f"{self.brain}: the mirror looks WRONG. In {self.steps:,} random steps, the mirrored game did not "
                f"behave like the real one. Look at: {', '.join(self.suspects[:8])}{more}. {cause}"
            )
        text = f"{self.brain}: nothing in {self.steps:,} random steps contradicts the mirror."
        if self.coverage < 0.8:
            text += (
                f" But only {self.coverage:.0%} of mirrored situations are like any that arose, and the rest are "
                "mostly untested. Either the game favours one side, or the mirror makes situations that cannot be."
            )
        if self.unseen:
            text += f" Check by hand {', '.join(self.unseen[:8])}: their mirrored values never arose."
        return f"{text} The check is no proof. {BLIND_SPOTS}"


def check_mirror(env: Env, mirrors: Mapping[str, Mirror], *, steps: int = 10_000, seed: int = 0) -> list[MirrorVerdict]:
    """A verdict on each brain's mirror, from about `steps` random decisions of each. `env` is reset and left open."""
    if not env.late_specs:
        for name in sorted(mirrors.keys() - env.specs.keys()):
            raise UserError(f"There is a mirror for {name!r}, which is no behaviour. {suggest(name, env.specs)}")
    rng = np.random.default_rng(seed)
    recorders = play(env, mirrors, steps, rng)
    absent = f"The behaviour never appeared. Known: {', '.join(env.specs) or 'none'}."
    return [
        _judge(name, recorders[name], rng) if name in recorders else MirrorVerdict(name, 0, undecided=absent)
        for name in mirrors
    ]


def _judge(name: str, recorder: Recorder, rng: np.random.Generator) -> MirrorVerdict:
    steps, lives = len(recorder.steps), len(set(recorder.clusters))
    if steps < FEWEST_STEPS or lives < FEWEST_LIVES:
        reason = (
            f"There is too little data: {steps:,} steps in {lives} lives, where it takes {FEWEST_STEPS:,} in "
            f"{FEWEST_LIVES}. Play more steps, or check a version of the game with smaller sensors."
        )
        return MirrorVerdict(name, steps, undecided=reason)
    plain, mirrored = np.stack(recorder.steps, axis=1)
    if np.array_equal(plain, mirrored):
        return MirrorVerdict(name, steps, undecided="It changes nothing that arose in play.")
    clusters = np.unique(recorder.clusters, axis=0, return_inverse=True)[1].ravel()
    evidence = Evidence(recorder.columns, plain, mirrored, rng.permutation(lives)[clusters], rng)

    flagged, coverage = evidence.against(mirrored)
    if flagged or coverage < 0.5:
        repairs = [repair for repair in recorder.columns.repairs(flagged) if flagged or repair.is_flip]
        if repair := evidence.best_repair(mirrored, repairs):
            still_flagged, new_coverage = evidence.against(repair.apply(mirrored))
            if not still_flagged and new_coverage >= (coverage - 0.1 if flagged else 0.9):
                return MirrorVerdict(name, steps, (repair.suspect,), repair.advice, coverage)
    suspects = dict.fromkeys(recorder.columns.names[column] for column in flagged)
    unseen = dict.fromkeys(recorder.columns.names[column] for column in np.flatnonzero(evidence.unseen(mirrored)))
    return MirrorVerdict(name, steps, tuple(suspects), coverage=coverage, unseen=tuple(unseen))


class Evidence:
    """What one brain's plain steps [N, columns] say about a mirrored version of them."""

    def __init__(
        self, columns: Columns, plain: np.ndarray, mirrored: np.ndarray, lives: np.ndarray, rng: np.random.Generator
    ) -> None:
        self.columns, self.plain, self.lives = columns, plain, lives
        self.held_out = lives % 2 == 1
        pooled = np.concatenate([plain, mirrored])
        self.mean, spread = pooled.mean(axis=0, dtype=float).astype(np.float32), pooled.std(axis=0, dtype=float)
        self.spread = np.where(spread > 1e-6, spread, 1).astype(np.float32)
        now, after = np.split(self._scaled(pooled), [columns.inputs], axis=1)
        now = now[:, : columns.entries]
        # An entry's own past explains most of it, and would be lost among the main directions of a wide observation.
        self.persistence = (now * after[:, : columns.entries]).mean(axis=0)
        self.directions = np.linalg.eigh(now.T @ now)[1][:, -WIDEST_INPUT:]
        width = self.directions.shape[1] + columns.inputs - columns.entries
        self.hidden = (rng.normal(size=(width + 1, HIDDEN_UNITS)) / np.sqrt(width)).astype(np.float32)
        actions = columns.inputs - columns.entries
        self.action_mix = np.linalg.qr(rng.normal(size=(actions, min(actions, 5))))[0].astype(np.float32)

    def against(self, mirrored: np.ndarray) -> tuple[list[int], float]:
        """The columns that contradict the mirror, worst first, and the share of steps that could be compared."""
        gains, coverage = self._outcome_gains(mirrored)
        blame = self._broken_laws(mirrored)
        blame[self.columns.inputs :] += gains
        return [int(column) for column in np.argsort(-blame) if blame[column] > 0], coverage

    def unseen(self, mirrored: np.ndarray) -> np.ndarray:
        """By column, whether mirrored steps often leave the range of the plain ones."""
        low, high = self.plain.min(axis=0) - 0.1 * self.spread, self.plain.max(axis=0) + 0.1 * self.spread
        return ((mirrored < low) | (mirrored > high)).mean(axis=0) > 0.02

    def best_repair(self, mirrored: np.ndarray, repairs: list[Repair]) -> Repair | None:
        """The repair after which a model of the plain steps best predicts the mirrored ones."""
        features, outcomes = self._split(self.plain[~self.held_out])
        weights = _ridge(features, outcomes)
        plain, mirrored = self.plain[self.held_out][:2000], mirrored[self.held_out][:2000]

        def error(table: np.ndarray) -> float:
            features, outcomes = self._split(table)
            return float(np.log(((outcomes - features @ weights) ** 2).mean(axis=0) + 1e-3).sum())

        # Undoing the whole mirror always fits.
        repairs = [repair for repair in repairs if not np.allclose(repair.apply(mirrored), plain, atol=1e-5)]
        return min(repairs, key=lambda repair: error(repair.apply(mirrored)), default=None)

    def _outcome_gains(self, mirrored: np.ndarray) -> tuple[np.ndarray, float]:
        """By outcome, the share of held-out error that telling plain from mirrored removes; 0 where that is chance."""
        features, outcomes = self._split(np.concatenate([self.plain, mirrored]))
        is_mirrored = np.repeat(np.array([0, 1], np.float32), len(mirrored))
        held_out, lives = np.tile(self.held_out, 2), np.tile(self.lives // 2, 2)
        linear = features[:, : len(self.hidden)]
        odds = _logistic(linear[~held_out], is_mirrored[~held_out], linear)
        comparable = abs(odds - 0.5) < 0.4
        fit, test = comparable & ~held_out, comparable & held_out
        coverage = float(comparable[held_out].mean())
        if min(fit.sum(), test.sum()) < FEWEST_STEPS / 2:
            return np.zeros(outcomes.shape[1]), coverage

        errors = outcomes - features @ _ridge(features[fit], outcomes[fit])
        sided = features * (is_mirrored - odds)[:, None]
        remaining = errors[test] - sided[test] @ _ridge(sided[fit], errors[fit])
        gains = np.zeros((lives.max() + 1, outcomes.shape[1]))  # steps of one life are not independent
        np.add.at(gains, lives[test], errors[test] ** 2 - remaining**2)
        shares = gains.sum(axis=0) / ((errors[test] ** 2).sum(axis=0) + 1e-5 * test.sum())
        certain = gains.mean(axis=0) > SIGMAS * gains.std(axis=0) / np.sqrt(len(gains))
        return np.where(certain & (shares > SMALLEST_GAIN), shares, 0), coverage

    def _broken_laws(self, mirrored: np.ndarray) -> np.ndarray:
        """By column, its part in the exact linear laws of plain steps that many mirrored steps break."""
        blame = np.zeros(mirrored.shape[1])
        usable = ~self.unseen(mirrored) & (np.ptp(self.plain, axis=0) > 0)
        if len(mirrored) < 20 * usable.sum() or usable.sum() < 2:  # few steps obey laws by accident
            return blame
        variances, directions = np.linalg.eigh(np.cov(self._scaled(self.plain)[:, usable], rowvar=False))
        laws = directions[:, variances < 1e-9]
        breaches = self._scaled(mirrored)[:, usable] @ laws
        breaches = (breaches - np.median(breaches, axis=0)) @ laws.T
        if (abs(breaches).max(axis=1) > 0.05).mean() > 0.2:
            sizes = (breaches**2).mean(axis=0)
            blame[usable] = np.where(sizes > 0.05 * sizes.max(), sizes / sizes.max(), 0)
        return blame

    def _scaled(self, table: np.ndarray) -> np.ndarray:
        return (table - self.mean) / self.spread

    def _split(self, table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Features of the situation and the action (the linear ones first), and the outcomes to predict from them."""
        now, action, outcomes = np.split(self._scaled(table), [self.columns.entries, self.columns.inputs], axis=1)
        outcomes[:, : self.columns.entries] -= self.persistence * now
        now = now @ self.directions
        linear = np.concatenate([np.ones((len(table), 1), np.float32), now, action], axis=1)
        products = (now[:, :, None] * (action @ self.action_mix)[:, None]).reshape(len(table), -1)
        return np.concatenate([linear, products, np.maximum(linear @ self.hidden, 0)], axis=1), outcomes


def _ridge(features: np.ndarray, targets: np.ndarray) -> np.ndarray:
    gram = (features.T @ features).astype(float) + 1e-4 * len(features) * np.eye(features.shape[1])
    return np.linalg.solve(gram, features.T @ targets).astype(np.float32)


def _logistic(features: np.ndarray, labels: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """The chance of label 1 for each query, fitted by Newton's method."""
    features, weights = features.astype(float), np.zeros(features.shape[1])
    for _ in range(10):
        chances = 0.5 + 0.5 * np.tanh(features @ weights / 2)
        curvature = (features.T * (chances * (1 - chances))) @ features + np.eye(len(weights))
        weights += np.linalg.solve(curvature, features.T @ (labels - chances) - weights)
    return (0.5 + 0.5 * np.tanh(queries @ weights / 2)).astype(np.float32)
