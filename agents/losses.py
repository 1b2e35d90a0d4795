"""Targets and losses, as stateless functions. Time is the first axis."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from agents.compile.nests import Array


class Loss(NamedTuple):
    losses: Array  # [B]; their importance-weighted mean is minimised
    errors: Array  # [B] the size of each item's error, which becomes its priority
    values: Array | None = None  # [B] the returns that the network expects, to be watched for running away
    sums_over_members: bool = False  # it adds values up with `over_members`, so it can learn with team credit


def best_columns(q: Tensor, mask: Tensor | None, spans: Sequence[slice]) -> Tensor:
    """For each branch, the allowed column [N, D] with the highest of q [N, A]."""
    q = q if mask is None else torch.where(mask, q, -torch.inf)
    if len(spans) == 1:
        return q.argmax(dim=1, keepdim=True)
    return torch.cat([q[:, span].argmax(dim=1, keepdim=True) + span.start for span in spans], dim=1)


def over_branches(values: Tensor) -> Tensor:
    """The mean [N] of values [N, D]."""
    return values.squeeze(1) if values.shape[1] == 1 else values.mean(dim=1)


def over_members(values: Tensor, members: Tensor | None) -> Tensor:
    """Each team's sum [B, ...] of values [N, ...] in its rows `members` [B, M], where N is nobody. None is no teams."""
    if members is None:
        return values
    padded = torch.cat([values, values.new_zeros(1, *values.shape[1:])])
    return padded.index_select(0, members.flatten()).unflatten(0, members.shape).sum(dim=1)


def greedy_value(q_select: Tensor, q_value: Tensor, mask: Tensor | None, spans: Sequence[slice]) -> Tensor:
    """v [N] = mean_d q_value(argmax_a q_select_d(a)). With two networks, this is double Q-learning."""
    return over_branches(q_value.gather(1, best_columns(q_select, mask, spans)))


def towards_best(q: Tensor, mask: Tensor | None, spans: Sequence[slice], alpha: float, most: float) -> Tensor:
    """q + min(alpha (max_a q_d(a) - q), most) [N, A], with no gradient through the gap.

    Fitted to true values, q keeps the best one and has gaps 1 / (1 - alpha) as wide (Bellemare et al. 2016). Without
    the bound, a gap that is only an error would feed on itself, and values could run away (Vieillard et al. 2020).
    """
    best = q.detach().gather(1, best_columns(q.detach(), mask, spans))  # [N, D]
    gaps = [best[:, branch, None] - q.detach()[:, span] for branch, span in enumerate(spans)]
    return q + (torch.cat(gaps, dim=1) * alpha).clamp(-most, most)


def td_loss(q: Tensor, target: Tensor, threshold: float | None) -> tuple[Tensor, Tensor]:
    """For each branch's value q [N, D] and their shared target [N]: mean_d L(q_d - target), and mean_d |q_d - target|.

    L(x) = x^2 / 2, which past the threshold, if there is one, goes on in a straight line (Huber).
    """
    target = target[:, None].expand_as(q)
    losses = torch.nn.functional.huber_loss(q, target, reduction="none", delta=threshold or 1e30)
    return over_branches(losses), over_branches((q.detach() - target).abs())


def cross_entropy(scores: Tensor, columns: Tensor, spans: Sequence[slice], temperature: float = 1.0) -> Tensor:
    """-temperature mean_d log softmax(scores_d / temperature)[a_d], for scores [N, A] and chosen columns [N, D].

    On Q-values this is a smooth form of the margin loss of Hester et al. 2018: it pushes until the chosen action leads
    by a few temperatures.
    """
    log_pi = torch.cat([(scores[:, span] / temperature).log_softmax(dim=1) for span in spans], dim=1)
    return over_branches(log_pi.gather(1, columns)) * -temperature


def squashed_gaussian(mean: Tensor, log_std: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """a = tanh(u) [N, C] for u = mean + std noise, and log pi(a) [N] = sum log N(u) - log(1 - tanh(u)^2).

    The last term is written 2 (log 2 - u - softplus(-2 u)), which stays finite at the bounds.
    """
    u = mean + log_std.exp() * noise
    constant = math.log(2 * math.pi) / 2 + 2 * math.log(2)
    log_pi = noise * noise * -0.5 - constant - log_std + (u + torch.nn.functional.softplus(u * -2)) * 2
    return u.tanh(), log_pi.sum(dim=1)


def masked_softmax(logits: Tensor, mask: Tensor | None, spans: Sequence[slice]) -> tuple[Tensor, Tensor]:
    """Each branch's probabilities side by side [N, A], and their summed entropy [N]. Forbidden choices have none."""
    logits = logits if mask is None else torch.where(mask, logits, -1e9)
    log_pi = torch.cat([logits[:, span].log_softmax(dim=1) for span in spans], dim=1)
    pi = log_pi.exp()
    return pi, -(pi * log_pi).sum(dim=1)


def n_step(rewards: np.ndarray, discounts: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray]:
    """For each of T steps t, the return sum_{i < n} r_{t+i} prod_{j < i} d_{t+j} and the discount prod_{j < n} d_{t+j}.

    rewards and discounts are [T + n - 1, ...], and 0 and 1 past a window's end. A terminal step has d = 0.
    """
    steps = len(rewards) - n + 1
    returns, product = rewards[:steps], discounts[:steps]
    for i in range(1, n):
        returns, product = returns + product * rewards[i : i + steps], product * discounts[i : i + steps]
    return returns, product


def rescale(x: Array, epsilon: float = 1e-3) -> Array:
    """h(x) = sign(x) (sqrt(|x| + 1) - 1) + epsilon x, with the difference moved into a denominator."""
    return x / ((abs(x) + 1) ** 0.5 + 1) + epsilon * x


def unscale(y: Array, epsilon: float = 1e-3) -> Array:
    """The inverse of h. With s = sqrt(|x| + 1) - 1, |y| = epsilon s^2 + (1 + 2 epsilon) s, and |x| = s (s + 2).

    The root of that quadratic stands in the denominator, where it loses no float32 digits.
    """
    slope = 1 + 2 * epsilon
    signed_s = 2 * y / (slope + (slope**2 + 4 * epsilon * abs(y)) ** 0.5)
    return signed_s * (abs(signed_s) + 2)


def sequence_priorities(errors: Array, lengths: Array, max_weight: float) -> Array:
    """eta max|TD| + (1 - eta) mean|TD| over each sequence's real steps. errors [T, B] is 0 past lengths [B]."""
    largest = errors.amax(0) if isinstance(errors, Tensor) else errors.max(0)
    return max_weight * largest + (1 - max_weight) * errors.sum(0) / lengths.clip(max=len(errors))
