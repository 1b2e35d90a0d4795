"""R2D2 (Kapturowski et al. 2019): a recurrent network, trained on stored sequences."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from agents.acting.recurrent import RecurrentPolicy
from agents.algorithms.dqn import IMITATION_TEMPERATURE, DQNAgent, QHyperparameters
from agents.compile.nests import Array
from agents.losses import (
    Loss,
    cross_entropy,
    greedy_value,
    over_members,
    rescale,
    sequence_priorities,
    td_loss,
    unscale,
)
from agents.networks.recurrent import RecurrentQNetwork
from agents.replay.batch import Batch
from agents.replay.sequences import Sequences, SequenceSampler
from agents.replay.windows import Windows
from agents.settings import AgentSettings, Distributed, Fraction, Memory, NetworkSettings, Scheduled, like
from brains.errors import UserError
from brains.specs import BrainSpec


class R2D2Hyperparameters(Distributed, Scheduled, QHyperparameters):
    batch_size: int = like(QHyperparameters, "batch_size", 8)
    steps_per_update: float = like(QHyperparameters, "steps_per_update", 16.0)
    target_update_period: int = like(QHyperparameters, "target_update_period", 25)
    n_step: int = like(QHyperparameters, "n_step", 5)
    huber: bool = like(QHyperparameters, "huber", False)
    priority_exponent: Fraction = like(QHyperparameters, "priority_exponent", 0.9)
    importance_exponent: Fraction = like(QHyperparameters, "importance_exponent", 0.6)
    priority_max_weight: Fraction = Field(0.9, description="Priority = this x max + the rest x mean of |TD|.")
    burn_in: int = Field(8, ge=0, le=1024, description="Earlier frames that only refresh the recurrent state.")
    sequence_period: int | None = Field(
        None, ge=1, description="Steps between the starts of two sequences. By default half their length."
    )
    stored_state: bool = Field(True, description="Start the burn-in from the actor's state; otherwise from zeros.")
    leftover_memory: Fraction = Field(
        0.5, description="The share of episodes that are trained to start from memory left over, as they do in Unity."
    )
    previous_reward: bool = Field(False, description="Feed the previous reward to the LSTM. Unity cannot do so.")
    clip_rewards: bool = Field(False, description="Clip rewards to plus or minus `max_abs_reward`.")
    max_abs_reward: float = Field(1.0, gt=0, description="The bound for `clip_rewards`.")
    value_rescaling: bool = Field(True, description="Learn h(Q), with h(x) = sign(x)(sqrt(|x| + 1) - 1) + eps x.")
    rescaling_epsilon: float = Field(1e-3, ge=0, description="The eps of h.")


class RecurrentNetworkSettings(NetworkSettings):
    memory: Memory = Field(Memory(), description="The recurrent core.")


class R2D2Settings(AgentSettings):
    algorithm = "r2d2"
    hyperparameters: R2D2Hyperparameters = R2D2Hyperparameters()
    network_settings: RecurrentNetworkSettings = RecurrentNetworkSettings()


class R2D2Agent(DQNAgent):
    """Each life has its own recurrent state. With a mirror it also carries a twin that sees the mirrored life."""

    captures = True
    Settings = R2D2Settings
    settings: R2D2Settings
    hyperparameters: R2D2Hyperparameters
    prioritizes_first = True
    sampler_class = SequenceSampler
    fixed_on_resume = (
        *DQNAgent.fixed_on_resume,
        *(
            f"hyperparameters.{key}"
            for key in ("previous_reward", "rescaling_epsilon", "sequence_period", "value_rescaling")
        ),
        "mirror",  # replay holds the twin's states
    )

    def __init__(self, spec: BrainSpec, *, rescaling: tuple[Callable, Callable] | None = None, **settings: Any) -> None:
        """`rescaling` is your own pair (h, inverse of h) of functions on numpy arrays."""
        if rescaling and not np.allclose(rescaling[1](rescaling[0](probe := np.linspace(-9, 9, 7))), probe, atol=1e-3):
            raise UserError("rescaling must be a pair (h, inverse of h), but the second does not undo the first.")
        self.own_rescaling = rescaling
        self.captures = self.captures and not rescaling  # whose numpy functions no trace sees
        super().__init__(spec, **settings)

    def make_windows(self) -> Windows:
        hyper, trace = self.hyperparameters, self.settings.network_settings.memory.sequence_length
        period = hyper.sequence_period or max(trace // 2, 1)
        if period > trace:
            raise UserError(
                f"hyperparameters.sequence_period ({period}) would leave steps untrained. "
                f"It can be at most the sequence_length ({trace})."
            )
        bound = hyper.max_abs_reward if hyper.clip_rewards else math.inf
        windows = replace(
            super().make_windows(),
            trace=trace,
            period=period,
            burn_in=hyper.burn_in,
            stored_state=hyper.stored_state,
            leftover_memory=hyper.leftover_memory,
            max_abs_reward=bound,
            priority_max_weight=hyper.priority_max_weight,
        )
        if self.own_rescaling:
            h, inverse = (partial(_through_numpy, function) for function in self.own_rescaling)
        else:
            h, inverse = (partial(function, epsilon=hyper.rescaling_epsilon) for function in (rescale, unscale))
        return replace(windows, rescale=h, unscale=inverse) if self.own_rescaling or hyper.value_rescaling else windows

    def make_network(self) -> RecurrentQNetwork:
        hyper, settings = self.hyperparameters, self.settings.network_settings
        return RecurrentQNetwork(
            self.spec, settings, settings.memory, self.encoders, self.grid, hyper.dueling, hyper.previous_reward
        )

    def make_policy(self) -> RecurrentPolicy:
        return RecurrentPolicy(self.spec, self.network, self.grid, self.reflection, self.windows.unscale)

    def loss(self, online: Any, target: Any, batch: Any) -> Loss:
        """L(Q(s_tm1, a_tm1) - y) over the real steps, with y = h(r_t + discount_t h^-1(Q_target(s_t, a*)))."""
        (steps, count), windows = batch.r_t.shape, self.windows
        q, q_t = self._unroll(online, batch)
        with torch.no_grad():
            target_q_t = self._unroll(target, batch)[1]
            mask_t = None if batch.mask_t is None else batch.mask_t.flatten(0, 1)
            v_t = greedy_value(q_t if self.hyperparameters.double else target_q_t, target_q_t, mask_t, self.grid.spans)
            v_t = windows.unscale(over_members(v_t, batch.members_t).view(steps, count))
            y = windows.rescale(batch.r_t + batch.discount_t * Batch.clip(batch, v_t)).flatten()
        q_tm1 = over_members(q[: len(batch.a_tm1)].gather(2, batch.a_tm1).flatten(0, 1), batch.members_tm1)
        lengths = batch.lengths if batch.team_lengths is None else batch.team_lengths
        real = torch.arange(steps, device=q.device)[:, None] < lengths  # [T, B]
        losses, errors = td_loss(q_tm1, y, self.hyperparameters.threshold)
        priorities = sequence_priorities(errors.view_as(real).where(real, 0), lengths, windows.priority_max_weight)
        values = windows.unscale(q_tm1[:count].detach().mean(1))
        return Loss(_by_sequence(losses, real), priorities, values, sums_over_members=True)

    def imitation_loss(self, online: Any, batch: Any) -> Tensor:
        steps = len(batch.r_t)
        q = self._unroll(online, batch)[0][:steps].flatten(0, 1)
        losses = cross_entropy(q, batch.a_tm1.flatten(0, 1), self.grid.spans, IMITATION_TEMPERATURE)
        return _by_sequence(losses, torch.arange(steps, device=q.device)[:, None] < batch.lengths)

    def _unroll(self, network: RecurrentQNetwork, batch: Sequences) -> tuple[Tensor, Tensor]:
        """The values [L, B, A] of the windows' frames, and those [T x B, A] that the steps bootstrap from."""
        start, state, last = batch.start, batch.state, batch.lengths
        every = torch.arange(len(last), device=last.device)

        def inputs(part: slice) -> tuple[Tensor, ...]:
            a_tm1, r_t, *sensors = (
                each[part] for each in (batch.previous_actions, batch.previous_rewards, *batch.sensors)
            )
            rows = network.inputs([each.flatten(0, 1) for each in sensors], a_tm1.flatten(0, 1), r_t.flatten(0, 1))
            return tuple(each.unflatten(0, r_t.shape[:2]) for each in rows)

        with torch.no_grad():  # the burn-in only refreshes the stored state
            if batch.leftover is not None:
                state = network.leftover(batch.leftover.sensors).where(batch.leftover.applies[:, None], state)
            first = state
            for has in batch.burn_ins:
                history = inputs(slice(start - len(has), start))[1]
                state = network.unroll(history, first)[1].where(has[0, :, None], state)
        embedded, stream = inputs(slice(start, None))
        outputs = network.unroll(stream, state)[0]
        q = network.values(outputs.flatten(0, 1), embedded.flatten(0, 1)).unflatten(0, outputs.shape[:2])
        with torch.no_grad():
            bootstrap = q.detach()
            if batch.timed_out is not None:
                # An LSTM can count the steps of a short life, and none starts at the age of the time limit. So that
                # frame is valued in the place of the one before it, where values are trained.
                before = (last - 1).clamp(min=0), every
                earlier = network.unroll(stream.index_put(before, stream[last, every]), state)[0][before]
                values = network.values(earlier, embedded[last, every]).where(batch.timed_out[:, None], q[last, every])
                bootstrap = q.index_put((last, every), values)
        return q, bootstrap[batch.ends, every].flatten(0, 1)


def _through_numpy(function: Callable[[np.ndarray], np.ndarray], values: Array) -> Array:
    return values.new_tensor(function(values.cpu().numpy())) if isinstance(values, Tensor) else function(values)


def _by_sequence(losses: Tensor, real: Tensor) -> Tensor:
    """Sums [B] of losses [T x B], scaled so that their mean is that of the `real` [T, B] steps."""
    return losses.view_as(real).where(real, 0).sum(dim=0) * (real.shape[1] / real.sum())
