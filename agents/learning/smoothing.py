"""How much continuous actions change from one decision to the next: a measure of it, and an actor's penalty on it.

The penalty follows CAPS (Mysore et al. 2021). It shapes the network itself, so its exported model needs no filter.
A Q-network has no actor, and is smoothed by `agents.acting.blending`.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from agents.policy import Policy
from agents.replay.frames import FrameLayout
from agents.replay.ring import Replay

ACTION_CHANGE = "Policy/Action Change"
NEWEST_STEPS, PAIRS = 4000, 256  # it is measured on so many pairs of decisions, spread over the newest steps
ACTOR_WEIGHT = 30.0  # of the penalty, at `action_smoothing: 1`


def actor_penalty(mean: Tensor, next_mean: Tensor, log_alpha: Tensor) -> Tensor:
    """alpha sum_c (tanh(next_mean_c) - tanh(mean_c))^2 [N], for an actor's means [N, C] at two decisions in a row.

    Alpha, the weight of the entropy, settles at what a little noise in the actions costs in value. So this is in the
    values' scale, and is as strong in a game where steering matters little as in one where it matters much.
    """
    change = next_mean.tanh() - mean.tanh()
    return (change * change).sum(dim=1) * (log_alpha.detach().exp() * ACTOR_WEIGHT)


def mean_over_pairs(penalties: Tensor, lengths: Tensor) -> Tensor:
    """The mean of penalties [(T - 1) x B] between the steps of sequences, without the padding past lengths [B]."""
    penalties = penalties.view(-1, len(lengths))
    real = torch.arange(len(penalties), device=lengths.device)[:, None] + 1 < lengths
    return penalties.where(real, 0).sum() / real.sum().clamp(min=1)


@torch.no_grad()
def action_change(policy: Policy, replay: Replay, layout: FrameLayout) -> dict[str, float]:
    """The mean change of the policy's best continuous actions, in -1..1, between two stored decisions of an episode.

    The policy is asked afresh, so no exploration is in its actions. The observations are those that training met.
    """
    ranges = np.array(policy.spec.actions.ranges, np.float32).reshape(-1, 2)
    if not len(ranges):
        return {}
    rows = (replay.written - 1 - np.arange(min(len(replay), NEWEST_STEPS))) % replay.capacity
    pairs = replay.future(rows, 1)  # [2, N]
    has_ended = replay.read("terminal", pairs[1]) | replay.read("truncated", pairs[1])  # so nothing is decided there
    pairs = pairs[:, (pairs[0] != pairs[1]) & ~has_ended]
    if not pairs.size:
        return {}
    pairs = pairs[:, np.linspace(0, pairs.shape[1] - 1, min(PAIRS, pairs.shape[1])).astype(int)]

    rows = pairs.ravel()
    sensors = [torch.from_numpy(replay.read(name, rows)) for name in layout.sensor_fields]
    masks = torch.from_numpy(replay.read("mask", rows)).float() if layout.masked else None
    memory = _memory_before(policy, replay, rows) if layout.recurrent else None
    on_cpu = policy if policy.device.type == "cpu" else policy.copy()  # as `decide` is written for the export
    before, after = np.split(np.asarray(on_cpu.decide(sensors, masks, memory).continuous), 2)
    radii = np.maximum((ranges[:, 1] - ranges[:, 0]) / 2, 1e-30)
    return {ACTION_CHANGE: float(np.mean(np.abs(after - before) / radii))}


def _memory_before(policy: Any, replay: Replay, rows: np.ndarray) -> Tensor:
    """The exported model's memory [N, exported_memory_size]: the recurrent state, then the previous action."""
    previous = policy.encode_previous(replay.read("action", rows)) * ~replay.read("first", rows)[:, None]
    return torch.from_numpy(np.concatenate([replay.read("memory", rows)[:, 0], previous], axis=1))
