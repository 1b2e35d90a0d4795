"""The failures that show in one brain's metrics."""

from collections.abc import Iterator, Sequence

import numpy as np

from trainer.report.runs import Row, action_shares, series

RECENT = 3  # summaries in which a fault must last


def diagnose(rows: Sequence[Row]) -> list[str]:
    """Each failure that one brain's lines of metrics.jsonl show, in plain words and with what to try."""
    steps = max((row["step"] for row in rows), default=0)
    if not steps:
        return [
            "It got no steps. Check that the game has bodies with this behaviour name, that they request decisions, "
            "and that their Behavior Type is Default."
        ]
    return [*_no_reward(rows, steps), *_no_update(rows), *_diverging(rows), *_one_action(rows)]


def _no_reward(rows: Sequence[Row], steps: int) -> Iterator[str]:
    shares = series(rows, "Environment/Rewarded Steps")[1]
    if len(shares) and not shares.any():
        yield (
            f"No reward was ever seen in {steps:,} steps, so there was nothing to learn from. Check that the game "
            "gives one. If it is rare, try curiosity (reward_signals.rnd), a curriculum or more steps."
        )


def _no_update(rows: Sequence[Row]) -> Iterator[str]:
    updates = series(rows, "Replay/Updates")[1]
    if len(updates) and not updates.any():
        yield "Its network was never updated. Give it more steps, or lower hyperparameters.buffer_init_steps."


def _diverging(rows: Sequence[Row]) -> Iterator[str]:
    cure = "Try a lower learning_rate, a longer target_update_period, a lower gamma, or `normalize: true`."
    q, loss = (series(rows, tag)[1] for tag in ("Policy/Q Value", "Losses/Value Loss"))
    if np.isnan([*q[-1:], *loss[-1:]]).any():
        yield f"Its Q-values diverged: they or the loss are no longer finite. {cure}"
        return
    if not len(q):
        return
    bounds, returns = (np.abs(series(rows, tag)[1]) for tag in ("Policy/Q Bound", "Policy/Realised Return"))
    bounds, returns, recent = bounds[~np.isnan(bounds)], returns[~np.isnan(returns)], np.abs(q[-RECENT:])
    # The added 1 leaves room for an untrained network's noise where rewards are small or absent.
    if len(bounds) and recent[-1] > 1.5 * bounds.max() + 1:
        limit = f"its rewards allow at most {bounds.max():.3g}"
    elif len(returns) and len(q) > RECENT and recent.min() > 10 * returns.max() + 1 and (np.diff(recent) > 0).all():
        limit = f"the returns that followed were at most {returns.max():.3g}"
    else:
        return
    yield f"Its Q-values are diverging: they average {q[-1]:.3g}, while {limit} in size. {cure}"


def _one_action(rows: Sequence[Row]) -> Iterator[str]:
    epsilons = series(rows, "Policy/Epsilon")[1][-RECENT:]
    epsilon = float(epsilons.mean()) if len(epsilons) else 0.0
    if not epsilon <= 0.5:  # chance hides what it prefers
        return
    branches = {branch: choices for branch, choices in action_shares(rows).items() if max(choices) > 0}
    stuck = []
    for branch, choices in branches.items():
        share, choice = max((shares[-RECENT:].mean(), choice) for choice, (_, shares) in choices.items())
        # What is left of the share without the random actions.
        if (share - epsilon / (max(choices) + 1)) / (1 - epsilon) >= 0.99:
            stuck.append(f"choice {choice} of branch {branch} ({share:.0%} of the latest steps)")
    if stuck:
        extent = "" if len(stuck) == len(branches) else " in some of its branches"
        yield (
            f"It uses one action only{extent}, apart from exploring: {', '.join(stuck)}. Unless that is the best "
            "play, check that its sensors change and that rewards depend on its actions, or explore for longer "
            "(exploration_steps)."
        )
