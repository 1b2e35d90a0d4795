"""What changes over a run, as pure functions of how far it has come."""

from typing import NamedTuple

from agents.settings import Hyperparameters, Scheduled

EXPLORING_SHARE = 0.1  # of the budget, over which a `linear` epsilon falls
RENEWED_EPSILON = 0.1  # after the game has got new actions
DECAYED_RATE = 0.25  # of the learning rate, where `decay` ends
FINAL_RATE = 0.05  # where `linear` ends, so that a run that goes on past its budget still learns


class Progress(NamedTuple):
    steps: int
    share: float  # of the budget that is spent, 0 to 1
    furthest: float  # the largest share so far, so that a longer budget does not start exploration anew


def epsilon(settings: Scheduled, progress: Progress) -> float:
    """The share of actions that are random."""
    first, last = settings.exploration_initial_eps, settings.exploration_final_eps
    if settings.exploration_schedule == "constant":
        return first
    if settings.exploration_steps:
        share = progress.steps / settings.exploration_steps
    elif settings.exploration_schedule == "linear":
        share = progress.furthest / EXPLORING_SHARE
    else:
        return last + (first - last) / (1 + (progress.steps / settings.exploration_half_life) ** 2)
    return last if share >= 1 else first + (last - first) * share


def renewed_epsilon(settings: Scheduled, steps: int) -> float:
    """The least epsilon, so many steps after the game has got new actions."""
    return min(RENEWED_EPSILON, settings.exploration_initial_eps) / (1 + (steps / settings.exploration_half_life) ** 2)


def learning_rate(settings: Hyperparameters, progress: Progress) -> float:
    if settings.learning_rate_schedule == "constant":
        return settings.learning_rate
    if settings.learning_rate_schedule == "decay":
        return settings.learning_rate * max(_decay(settings, progress), DECAYED_RATE)
    return settings.learning_rate * (1 - (1 - FINAL_RATE) * progress.share)


def importance_exponent(settings: Hyperparameters, progress: Progress) -> float:
    """Beta, whose gap to 1 closes."""
    left = {"constant": 1, "decay": _decay(settings, progress), "linear": 1 - progress.share}
    return 1 - (1 - settings.importance_exponent) * left[settings.importance_schedule]


def _decay(settings: Hyperparameters, progress: Progress) -> float:
    """1 / sqrt(1 + 3 t / h), which is a half at the half-life h."""
    return (1 + 3 * progress.steps / settings.learning_rate_half_life) ** -0.5
