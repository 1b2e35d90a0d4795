"""The failures that show in one brain's metrics, and what sets a run's speed."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from brains.trees import Tree, find
from trainer.bottleneck import Shares, advice
from trainer.config.parameters import Lessons
from trainer.findings.episodes import no_reward_message
from trainer.report.runs import LoggedRun, Row, action_shares, game_findings, series, since_last_change
from trainer.storage.metrics import LESSON, OWN_SCORE, SCORE

RECENT = 3  # summaries in which a fault must last


def findings_of(rows: Sequence[Row], config: Tree | None = None) -> list[str]:
    """What training found in the game, which it has said already, and then what its metrics show."""
    return [*(text for texts in game_findings(rows).values() for text in texts), *diagnose(rows, config)]


def speed_note(run: LoggedRun) -> str | None:
    """Where the run's time went, and what would make it quicker."""
    rows = max(run.rows.values(), key=lambda own: own[-1]["seconds"])  # each brain logs the shares of the whole run
    timed = [(row["seconds"], shares) for row in rows if (shares := Shares.from_metrics(row["values"]))]
    seconds = np.diff([0, *(time for time, _ in timed)]).clip(0)
    if not seconds.any():
        return None
    game, learning, held = np.average(np.array([shares for _, shares in timed], float), axis=0, weights=seconds)
    with suppress(AttributeError, TypeError):  # its configuration.yaml was edited since
        if text := advice(Shares(game, learning, None if np.isnan(held) else held), run.config):
            return text
    return f"The trainer waited for the game {game:.0%} of the time, and learned for {learning:.0%} of it."


def diagnose(rows: Sequence[Row], config: Tree | None = None) -> list[str]:
    """Each failure that one brain's lines of metrics.jsonl show, in plain words and with what to try."""
    steps, brain = max((row["step"] for row in rows), default=0), rows[0]["brain"] if rows else ""
    if not steps:
        return [_no_steps(brain, config or {})]
    return [
        *_no_reward(rows, steps),
        *_no_update(rows),
        *_diverging(rows),
        *_one_action(since_last_change(rows)),
        *_narrow_actions(since_last_change(rows)),
        *_group_reward_lessons(rows, brain, config or {}),
    ]


def _no_steps(brain: str, config: Tree) -> str:
    own = find(config, ("behaviors", brain))
    section = own if isinstance(own, dict) and "self_play" in own else find(config, ("default_settings",))
    if isinstance(section, dict) and section.get("self_play") is not None:
        return (
            "It has not had its turn to learn, so it is untrained. In self-play the other side learns first, for "
            "self_play.team_change steps and until its episodes end. Train for longer, or lower team_change."
        )
    return (
        "It got no steps. Check that the scene has agents with this Behavior Name, that they have a Decision "
        "Requester or call RequestDecision, and that their Behavior Type is Default."
    )


def _group_reward_lessons(rows: Sequence[Row], brain: str, config: Tree) -> Iterator[str]:
    latest = next((row["values"] for row in reversed(rows) if row["values"].get(OWN_SCORE) is not None), None)
    parameters = find(config, ("environment_parameters",))
    if not latest or not isinstance(parameters, dict):
        return
    own, score = latest[OWN_SCORE], latest.get(SCORE)
    for name, given in parameters.items():
        with suppress(ValueError, LookupError, TypeError):  # it has no lessons, or its file was edited since
            number = int(series(rows, f"{LESSON}{name}")[1][-1])
            criteria = Lessons.model_validate(given).curriculum[:-1][number].completion_criteria
            if (
                criteria
                and (criteria.behavior, criteria.measure) == (brain, "reward")
                and own <= criteria.threshold < score
            ):
                yield criteria.group_reward_note(name, own, score)


def _no_reward(rows: Sequence[Row], steps: int) -> Iterator[str]:
    shares = series(rows, "Environment/Rewarded Steps")[1]
    if len(shares) and not shares.any() and "no_reward" not in game_findings(rows):  # as in a very short run
        yield no_reward_message(steps)


def _no_update(rows: Sequence[Row]) -> Iterator[str]:
    updates = series(rows, "Replay/Updates")[1]
    if len(updates) and not updates.any():
        yield (
            "Its network was never updated, as learning starts only once enough steps are stored. Train for more "
            "steps, or lower hyperparameters.buffer_init_steps."
        )


def _diverging(rows: Sequence[Row]) -> Iterator[str]:
    cure = "Check that no observation or reward is huge. Then start a new run with a lower learning_rate or gamma."
    q, loss = (series(rows, tag)[1] for tag in ("Policy/Q Value", "Losses/Value Loss"))
    if np.isnan([*q[-1:], *loss[-1:]]).any():
        yield f"Learning broke down: its expected rewards (Q-values) or its loss are no longer finite. {cure}"
        return
    if not len(q):
        return
    bounds, returns = (np.abs(series(rows, tag)[1]) for tag in ("Policy/Q Bound", "Policy/Realised Return"))
    bounds, returns, recent = bounds[~np.isnan(bounds)], returns[~np.isnan(returns)], np.abs(q[-RECENT:])
    # The added 1 leaves room for an untrained network's noise where rewards are small or absent.
    if len(bounds) and recent[-1] > 1.5 * bounds.max() + 1:
        limit = f"its rewards allow at most {bounds.max():.3g}"
    elif len(returns) and len(q) > RECENT and recent.min() > 10 * returns.max() + 1 and (np.diff(recent) > 0).all():
        limit = f"what it then received was at most {returns.max():.3g}"
    else:
        return
    yield (
        f"Learning is breaking down, as the rewards that it expects (its Q-values) are diverging: they average "
        f"{q[-1]:.3g}, while {limit} in size. {cure}"
    )


def _favourites(rows: Sequence[Row], kind: str) -> tuple[list[tuple[int, int, int, float]], int]:
    """The branches that keep to one choice, as (branch, choice, last choice, share), and how many have a choice."""
    epsilons = series(rows, "Policy/Epsilon")[1][-RECENT:]
    epsilon = float(epsilons.mean()) if len(epsilons) else 0.0
    if not epsilon <= 0.5:  # chance hides what it prefers
        return [], 0
    branches = {branch: choices for branch, choices in action_shares(rows, kind).items() if max(choices) > 0}
    stuck = []
    for branch, choices in branches.items():
        share, choice = max((shares[-RECENT:].mean(), choice) for choice, (_, shares) in choices.items())
        # What is left of the share without the random actions.
        if (share - epsilon / (max(choices) + 1)) / (1 - epsilon) >= 0.99:
            stuck.append((branch, choice, max(choices), share))
    return stuck, len(branches)


def _one_action(rows: Sequence[Row]) -> Iterator[str]:
    stuck, branches = _favourites(rows, "Branch")
    if stuck:
        extent = "" if len(stuck) == branches else " in some of its branches"
        which = (
            f"choice {choice} of branch {branch} ({share:.0%} of the latest steps)"
            for branch, choice, _, share in stuck
        )
        yield (
            f"It uses one action only{extent}, apart from exploring: {', '.join(which)}. Unless that is the best "
            "play, check that a better action earns a higher reward, and that the agent observes what it needs to "
            "choose. If so, let it try random actions for longer (hyperparameters.exploration_half_life)."
        )


def _narrow_actions(rows: Sequence[Row]) -> Iterator[str]:
    inside, at_ends = [], []
    for action, place, last, share in _favourites(rows, "Continuous")[0]:
        if 0 < place < last:
            inside.append(f"continuous action {action} ({share:.0%} of the latest steps)")
        else:
            at_ends.append(
                f"continuous action {action} ({'high' if place else 'low'}, {share:.0%} of the latest steps)"
            )
    if inside:
        yield (
            f"It stays within a small part of the range of {', '.join(inside)}. If the useful values all lie there, "
            "scale the action down in OnActionReceived, so that it can be more precise."
        )
    if at_ends:
        yield (
            f"It stays at one end of the range of {', '.join(at_ends)}. Unless that is the best play, check that a "
            "better action earns a higher reward. If it is, a stronger force in OnActionReceived may help."
        )
