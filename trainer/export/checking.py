"""Checks a model against the policy that it was made from, before it is written, and measures what it costs.

The model runs in onnxruntime and is fed as Unity feeds it. The policy acts as it does in an evaluation.
"""

import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from agents.base import Agent, ShowsSteps
from agents.compile import eager_mode
from agents.policy import Policy
from brains.errors import UserError
from brains.specs import BrainSpec, Sensor
from brains.steps import Action, States
from trainer.models import Model, ModelAgent
from trainer.storage.record import values_and_memory

STEPS = 512
MOST_NUMBERS = 2**22  # in the observations of all steps, so that cameras get fewer
SEQUENCE = 16  # steps in a row, for a policy with a memory
RANGE_TOLERANCE = 1e-3  # of a continuous action's range
MEMORY_TOLERANCE = 1e-2
# Two choices are tied if their scores differ by these shares of the usual spread of scores, and of the largest one.
TIE_OF_SPREAD, TIE_OF_SIZE = 1e-2, 1e-5
UNSCORED_TIES = 0.01  # the share of decisions that pass for ties, where a policy shows no scores


class Steps(NamedTuple):
    """Batches that follow the same episodes."""

    batches: list[States]
    are_real: bool

    def __str__(self) -> str:
        where = "steps from the replay buffer" if self.are_real else "random steps, as it has no replay buffer here"
        return f"{sum(map(len, self.batches)):,} {where}"


def steps_for(agent: Agent, policy: Policy, replay: Mapping[str, Any] | None = None) -> Steps:
    """Steps to check on: from a checkpoint's `replay`, or else the agent's own. Failing both, they are made up."""
    spec, rng = policy.spec, np.random.default_rng(0)
    length = SEQUENCE if policy.exported_memory_size else 1
    steps = min(STEPS, MOST_NUMBERS // max(sum(sensor.size for sensor in spec.sensors), 1))
    count = max(steps // length, 4)
    if isinstance(agent, ShowsSteps) and (batches := agent.stored_steps(rng, count, length, replay)):
        return Steps(batches, are_real=True)
    return Steps([_random_states(spec, rng, count, age) for age in range(length)], are_real=False)


def _random_states(spec: BrainSpec, rng: np.random.Generator, count: int, age: int) -> States:
    def values(sensor: Sensor) -> np.ndarray:
        shape = (count, *sensor.shape)
        if sensor.kind == "camera":
            return rng.random(shape) if sensor.floats else rng.integers(max(int(sensor.white), 1) + 1, size=shape)
        if sensor.kind == "one_hot":
            return rng.integers(sensor.size, size=(count, 1)) == np.arange(sensor.size)
        return rng.normal(size=shape) * (rng.random((*shape[:2], 1)) < 0.6 if sensor.kind == "buffer" else 1)

    masks = None
    if spec.actions.masked and spec.actions.branches:
        masks = rng.random((count, sum(spec.actions.branches))) < 0.7
        for span in spec.actions.spans:
            masks[np.arange(count), rng.integers(span.start, span.stop, count)] = True
    return States.of(spec, tuple(map(values, spec.sensors)), masks=masks, age=age)


def disagreement(model: Model, policy: Policy, spec: BrainSpec, steps: Steps) -> str | None:
    """How the model plays differently, if it does. Its drawn outputs are compared with each draw at its likeliest."""
    decisions = _decisions(policy, steps)
    for label in ("deterministic", "drawn"):
        player = ModelAgent(model, spec, seed=0, deterministic=True)
        if label == "drawn":
            player.best_outputs = model.outputs
        try:
            answers = [player.get_action(states) for states in steps.batches]
        except UserError as error:
            return f"its {label} outputs fail: {error}"
        if problem := _compare(policy, decisions, answers):
            return f"its {label} outputs {problem}"
    return None


def is_repeatable(policy: Policy, steps: Steps) -> bool:
    """A user's layer may add noise even in evaluation. No file can then be checked against the policy."""
    with torch.random.fork_rng(devices=[]), eager_mode():
        first, second = (_seen(policy.copy().act(steps.batches[0])) for _ in range(2))
    return np.array_equal(first, second, equal_nan=True)


def _seen(action: Action) -> np.ndarray:
    return np.concatenate([np.ravel(each) for each in (action.value, *(action.extras or {}).values())])


def _decisions(policy: Policy, steps: Steps) -> list[Action]:
    with torch.random.fork_rng(devices=[]), eager_mode():
        twin = policy.copy()
        return [twin.act(states) for states in steps.batches]


def _compare(policy: Policy, decisions: Sequence[Action], answers: Sequence[Action]) -> str | None:
    actions = policy.spec.actions
    tolerances = [0.0] * len(actions.branches) + [(high - low) * RANGE_TOLERANCE + 1e-6 for low, high in actions.ranges]
    in_step = np.ones(len(decisions[0].value), bool)  # [N] so far the two have acted alike, and so remember alike
    wrong = compared = forgotten = 0
    for own, answer in zip(decisions, answers, strict=True):
        differs = ~(np.abs(own.value - answer.value) <= tolerances)  # [N, width]
        if differs.any():
            wrong += int((differs & ~_ties(policy, own, answer.value)).any(axis=1)[in_step].sum())
        compared += int(in_step.sum())
        if policy.memory_size and (memory := values_and_memory(own.extras).get("memory")) is not None:
            theirs = values_and_memory(answer.extras)["memory"][:, : memory.shape[1]]
            is_alike = np.isclose(theirs, memory, MEMORY_TOLERANCE, MEMORY_TOLERANCE).all(axis=1)
            forgotten += int((in_step & ~is_alike).sum())
        in_step &= ~differs.any(axis=1)
    is_scored = not actions.branches or _scores(policy, decisions[0]) is not None
    if wrong > (0 if is_scored else UNSCORED_TIES * compared):
        return f"choose another action in {wrong:,} of {compared:,} decisions"
    return f"come with another memory in {forgotten:,} of {compared:,} decisions" if forgotten else None


def _scores(policy: Policy, own: Action) -> np.ndarray | None:
    """[N, A], whose columns the policy's `encode` names: a Q-network's values, or an actor's logits."""
    extras = own.extras or {}
    return extras["values"] if policy.estimates(extras, own.value) is not None else extras.get("logits")


def _ties(policy: Policy, own: Action, theirs: np.ndarray) -> np.ndarray:
    """[N, width]: where the model took another choice, but one that rounding could have put first."""
    ties = np.zeros(theirs.shape, bool)
    if (scores := _scores(policy, own)) is None or not np.isfinite(scores).any():
        return ties
    branches = policy.spec.actions.branches
    width = theirs.shape[1] if scores.shape[1] > sum(branches) else len(branches)  # a Q-network scores all its actions
    best, other = (policy.encode(each)[:, :width].astype(int) for each in (own.value, theirs))
    allowed = np.ma.masked_invalid(scores)
    tolerance = TIE_OF_SPREAD * np.ma.median(allowed.ptp(axis=1)) + TIE_OF_SIZE * np.abs(allowed).max()
    highest, taken = (np.take_along_axis(scores, columns, axis=1) for columns in (best, other))
    ties[:, :width] = (best != other) & (taken >= highest - tolerance)
    return ties


def describe(model: Model, size: int, spec: BrainSpec, steps: Steps) -> str:
    """What a file of `size` bytes costs."""
    player, states = ModelAgent(model, spec, seed=0), steps.batches[0].take([0])
    feed = player.feed(states)
    seconds: list[float] = []
    while len(seconds) < 20 and sum(seconds[1:]) < 0.05:
        started = time.perf_counter()
        player.run(feed)
        seconds.append(time.perf_counter() - started)
    return (
        f"{model.path.name} has {size / 1024:,.0f} KiB. One decision takes {model.graph.multiply_adds:,} "
        f"multiply-adds, and {min(seconds) * 1000:.3f} ms on one core of this computer."
    )
