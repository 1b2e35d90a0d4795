"""What the algorithms with a memory share: their settings, and how they learn from stored sequences."""

from dataclasses import replace
from typing import Any

import torch
from pydantic import Field
from torch import Tensor

from agents.losses import Loss, sequence_priorities
from agents.networks.recurrent import RecurrentNetwork
from agents.off_policy import OffPolicyAgent
from agents.replay.sequences import Sequences, SequenceSampler
from agents.replay.windows import Windows
from agents.settings import Fraction, Memory, Model, NetworkSettings
from brains.errors import UserError


class SequenceHyperparameters(Model):
    priority_max_weight: Fraction = Field(0.9, description="Priority = this x max + the rest x mean of |TD|.")
    burn_in: int = Field(8, ge=0, le=1024, description="Steps before a sequence that only refresh the memory.")
    sequence_period: int | None = Field(
        None, ge=1, description="Steps between the starts of two sequences. By default half their length."
    )
    stored_state: bool = Field(True, description="Start the burn-in from the actor's state; otherwise from zeros.")
    leftover_memory: Fraction = Field(
        0.5, description="The share of episodes trained to start with an old memory, as happens in Unity."
    )


class RecurrentNetworkSettings(NetworkSettings):
    memory: Memory = Field(Memory(), description="The recurrent core.")


class RecurrentAgent(OffPolicyAgent):
    """Each episode has its own recurrent state. With a mirror it also carries a twin that sees the mirrored episode.

    It is a mixin: list it before an algorithm without memory among a class's bases.
    """

    settings: Any
    hyperparameters: Any
    sampler_class = SequenceSampler
    fixed_on_resume = (
        *OffPolicyAgent.fixed_on_resume,
        "hyperparameters.sequence_period",
        "mirror",  # the replay buffer holds the mirrored recurrent states
    )

    def make_windows(self) -> Windows:
        hyper, trace = self.hyperparameters, self.settings.network_settings.memory.sequence_length
        period = hyper.sequence_period or max(trace // 2, 1)
        if period > trace:
            raise UserError(
                f"hyperparameters.sequence_period ({period}) would leave steps untrained. "
                f"It can be at most the sequence_length ({trace})."
            )
        return replace(
            super().make_windows(),
            trace=trace,
            period=period,
            burn_in=hyper.burn_in,
            stored_state=hyper.stored_state,
            leftover_memory=hyper.leftover_memory,
            priority_max_weight=hyper.priority_max_weight,
        )

    def _by_sequence(self, steps: Loss, batch: Sequences) -> Loss:
        """From the TD loss of each step [T x B] to that of each sequence, with its priority and its first value."""
        lengths = batch.lengths if batch.team_lengths is None else batch.team_lengths
        errors = _without_padding(steps.errors, lengths)
        return steps._replace(
            losses=sum_by_sequence(steps.losses, lengths),
            errors=sequence_priorities(errors, lengths, self.windows.priority_max_weight),
            values=None if steps.values is None else steps.values[: len(lengths)],
        )


def unroll(network: RecurrentNetwork, batch: Sequences) -> tuple[Tensor, Tensor]:
    """The `read_out` [T x B, F] where each step starts, and without gradients that of the frame it bootstraps from."""
    start, state, last = batch.start, batch.state, batch.lengths
    every = torch.arange(len(last), device=last.device)

    def inputs(part: slice) -> tuple[Tensor, ...]:
        a_tm1, r_t, *sensors = (each[part] for each in (batch.previous_actions, batch.previous_rewards, *batch.sensors))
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
    read = network.read_out(outputs.flatten(0, 1), embedded.flatten(0, 1)).unflatten(0, outputs.shape[:2])
    with torch.no_grad():
        bootstrap = read.detach()
        if batch.timed_out is not None:
            # An LSTM can count the steps of a short episode, and no value is trained at the age of the time limit. So
            # the last observation is evaluated in the position of the one before it.
            before = (last - 1).clamp(min=0), every
            earlier = network.unroll(stream.index_put(before, stream[last, every]), state)[0][before]
            replaced = network.read_out(earlier, embedded[last, every])
            replaced = replaced.where(batch.timed_out[:, None], read[last, every])
            bootstrap = read.index_put((last, every), replaced)
    return read[: len(batch.a_tm1)].flatten(0, 1), bootstrap[batch.ends, every].flatten(0, 1)


def sum_by_sequence(losses: Tensor, lengths: Tensor) -> Tensor:
    """Sums [B] of losses [T x B], scaled so that their mean is that of the real steps, which are lengths [B]."""
    real = lengths.clamp(max=len(losses) // len(lengths)).sum()
    return _without_padding(losses, lengths).sum(dim=0) * (len(lengths) / real)


def _without_padding(values: Tensor, lengths: Tensor) -> Tensor:
    """Values [T x B] as [T, B], with 0 past the lengths [B]."""
    values = values.view(-1, len(lengths))
    return values.where(torch.arange(len(values), device=values.device)[:, None] < lengths, 0)
