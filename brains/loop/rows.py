"""Turns the environments' rows into checked batches, and back."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from brains.envs.base import DECIDES, Rows
from brains.errors import UserError
from brains.specs import BrainSpec
from brains.steps import Action, Experience, States


def join_rows(spec: BrainSpec, parts: list[Rows], instances: int) -> States:
    """The rows of several environment instances as one batch, free of NaN. The caller fills in slots and ages."""
    rewards: list[float] = []
    teams: list[int] = []
    groups: list[int] = []
    group_rewards: list[float] = []
    total = 0.0  # one sum is the quickest way to see that all is finite
    for rows in parts:
        if rows.raw_rewards:
            total += sum(rows.raw_rewards)
        if rows.masks is not None and not spec.actions.masked:  # it cannot be stored, so targets would be wrong
            raise UserError(f"Behaviour {spec.name!r} sent an action mask, but had none at its first reset. Add one.")
        rewards += rows.rewards
        zeros = [0] * len(rows.ids)
        teams += rows.teams or zeros
        groups += rows.groups or zeros
        group_rewards += rows.group_rewards or zeros
    sensors, masks = parts[0].sensors, parts[0].masks
    if len(parts) > 1:
        sensors = tuple(np.concatenate(arrays) for arrays in zip(*[rows.sensors for rows in parts], strict=True))
        if spec.actions.masked:
            allowed = np.ones(sum(spec.actions.branches), bool)
            masks = np.concatenate(
                [np.tile(allowed, (len(rows.ids), 1)) if rows.masks is None else rows.masks for rows in parts]
            )
    if masks is not None and not all(masks[:, span].any(axis=1).all() for span in spec.actions.spans):
        masks = _without_dead_ends(spec, parts, masks)
    total += sum(rewards)
    for array in sensors:
        if array.dtype.kind == "f":
            total += float(np.vdot(array, array))
    if not math.isfinite(total):
        _report_non_finite(spec, parts)
    slots, ages = [0] * len(rewards), [0] * len(rewards)
    return States(spec, sensors, masks, slots, ages, teams, rewards, instances, groups, group_rewards)


def _without_dead_ends(spec: BrainSpec, parts: list[Rows], masks: np.ndarray) -> np.ndarray:
    """A maximum over no choice has no value, so an ending that forbids all allows all. A decision may not."""
    agents = [agent for rows in parts for agent in zip(rows.ids, rows.status, strict=True)]
    masks = masks.copy()
    for branch, span in enumerate(spec.actions.spans):
        for row in np.flatnonzero(~masks[:, span].any(axis=1)):
            agent, status = agents[row]
            if status == DECIDES:
                raise UserError(
                    f"Behaviour {spec.name!r}, agent {agent}, must act, but its mask forbids every choice of branch "
                    f"{branch}. Leave one allowed, such as doing nothing, or end its episode there."
                )
            masks[row, span] = True
    return masks


def _report_non_finite(spec: BrainSpec, parts: list[Rows]) -> None:
    places = [f"sensor {sensor.name!r}" for sensor in spec.sensors] + ["its reward"] * 2
    for rows in parts:
        rewards = np.array([rows.rewards, rows.raw_rewards or rows.rewards])
        for place, array in zip(places, [*rows.sensors, *rewards], strict=True):
            for row, *entry in np.argwhere(~np.isfinite(array)).tolist():
                value = "NaN" if np.isnan(array[(row, *entry)]) else "an infinite value"
                raise UserError(
                    f"Behaviour {spec.name!r}, agent {rows.ids[row]}, sent {value} in {place}"
                    f"{f' at {entry}' if entry else ''}. Nothing was learned from it. "
                    "Look for a division by zero or a diverging simulation in the game."
                )


def as_actions(values: Any, states: States) -> np.ndarray:
    """A copy of `values` as [N, width] of the spec's type."""
    spec, count = states.spec.actions, len(states.slots)
    actions: np.ndarray = np.array(values, spec.dtype)
    if actions.shape == (count, spec.width):
        return actions
    if actions.size != count * spec.width:
        raise UserError(
            f"Brain {states.spec.name!r} got actions of shape {list(actions.shape)} for {count} waiting agents. "
            f"It needs one row for each: shape {[count, spec.width]}."
        )
    return actions.reshape(count, spec.width)


def gather_decisions(decisions: list[tuple[tuple[States, np.ndarray], int]]) -> tuple[States, np.ndarray]:
    """The states and actions of ((batch, its actions), row) triples."""
    first = decisions[0][0]
    states, actions = first
    rows = [row for decision, row in decisions if decision is first]
    if len(rows) < len(decisions):  # they decided on different ticks
        joined = States.join(states.spec, [(decision[0], row) for decision, row in decisions], states.copies)
        return joined, np.array([decision[1][row] for decision, row in decisions])
    if rows == list(range(len(actions))):
        return states, actions
    return states.take(rows), actions[rows]


def note_extras(states: States, actions: Sequence[Action]) -> None:
    """Let the states carry what came with their actions. It then survives any batch or dict that they pass through."""
    if len(actions) == 1:
        if extras := getattr(actions[0], "extras", None):  # a user's agent may answer with any object that has a value
            states.extras_rows = [(extras, row) for row in range(len(states.slots))]
    elif any(action.extras for action in actions):
        states.extras_rows = [(action.extras, row) for action in actions for row in range(len(action.value))]


def empty_experience(spec: BrainSpec, instances: int) -> Experience:
    """What a brain reports on a tick that completed none of its steps."""
    states, flags = States.join(spec, [], instances), np.zeros(0, bool)
    return Experience(states, np.zeros((0, spec.actions.width), spec.actions.dtype), np.zeros(0), states, flags, flags)
