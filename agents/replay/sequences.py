"""Batches of sequences, for a recurrent network."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from agents.compile.nests import Array
from agents.replay.batch import Batch, Recorded
from agents.replay.sampler import ActionCoding, Sampler
from agents.replay.view import View

BLANK_SHARE = 0.15  # of leftover steps see only zeros, and as many of the other steps' sensors do


class Leftover(NamedTuple):
    """Unity runs a finished agent once more, from no memory, and often hands the result to its next episode.

    That step sees zeros in ML-Agents 2.x, and in later versions what some agent saw before.
    """

    sensors: tuple[Array, ...]  # [B, *shape] each, of that step
    applies: Array  # [B] true for the windows whose episode starts from its memory


class Sequences(NamedTuple):
    """B windows of L frames, each after H frames of history. Step t of the first T leads from frame t to the next."""

    sensors: tuple[Array, ...]  # [H + L, B, *shape] each
    previous_actions: Array  # [H + L, B, A] as the LSTM takes them
    previous_rewards: Array  # [H + L, B, 1]
    state: Array  # [B, M] the actor's, before the first real frame
    burn_ins: tuple[Array, ...]  # [h, B] for each length h of real history, rising to H: true for the windows with it
    lengths: Array  # [B] real steps; the rest is padding
    timed_out: Array | None  # [B] the frames hold a whole episode, which met a time limit; None if none does
    mask_tm1: Array | None  # [T, B, A]
    a_tm1: Array  # [T, B, D]
    r_t: Array  # [T, B] the discounted rewards up to each step's end
    discount_t: Array  # [T, B]
    ends: Array  # [T, B] the frame of the L that each step bootstraps from
    mask_t: Array | None  # [T, B, A] of that frame
    bounds: tuple[Array, Array] | None  # [B] each
    leftover: Leftover | None = None
    noise: Array | None = None  # as in `Batch`, with a row for each of the flat `ends`
    recorded: Recorded | None = None
    # With team credit the windows are those of members, while r_t, discount_t, bounds and these are of B' teams.
    members_tm1: Array | None = None  # [T' x B', M] the rows of each step's members in the flat [T, B], as in `Batch`
    members_t: Array | None = None  # [T' x B', M] in the flat `ends`
    team_lengths: Array | None = None  # [B']

    @property
    def start(self) -> int:
        return len(self.burn_ins[-1]) if self.burn_ins else 0

    def flat(self) -> Batch:
        """Its steps one after another, [T x B] rows of tensors, padding included. The sensors are left out."""

        def rows(values: Array | None) -> Any:
            return None if values is None else values.flatten(0, 1)

        bounds: Any = self.bounds and tuple(rows(each.expand_as(self.r_t)) for each in self.bounds)
        starts, ends = ((), rows(self.mask_tm1), rows(self.a_tm1)), ((), rows(self.mask_t))
        returns, teams = (rows(self.r_t), rows(self.discount_t)), (self.members_tm1, self.members_t)
        return Batch(*starts, *returns, *ends, bounds, self.noise, self.recorded, *teams)


class SequenceCoding(ActionCoding, Protocol):
    def encode_previous(self, actions: np.ndarray) -> np.ndarray:
        """Played actions [..., width] as the recurrent core takes the previous one: float32 [..., A]."""


class SequenceSampler(Sampler):
    coding: SequenceCoding

    def _batch_of(self, rows: np.ndarray, rewards: np.ndarray, lengths: np.ndarray) -> Callable[[View], Sequences]:
        """Lengths go up in steps of at most a quarter, so that batches have few shapes to trace."""
        unit = 2 ** max(int(lengths.max()).bit_length() - 3, 1)
        return self.sequences(rows, rewards, lengths, min(math.ceil(lengths.max() / unit) * unit, len(rewards)))

    def sequences(
        self, rows: np.ndarray, rewards: np.ndarray, lengths: np.ndarray, longest: int
    ) -> Callable[[View], Sequences]:
        """The windows as sequences of `longest` steps, each with the history before it."""
        windows, every = self.windows, np.arange(len(lengths))
        history, known = self.replay.history(rows[0], windows.burn_in)
        start, steps = int(known.max()), min(windows.trace, longest)
        seen = np.concatenate([history[len(history) - start :], rows[: longest + 1]])  # [H + L, B]
        first, r_t = (self.replay.read(name, seen)[..., None] for name in ("first", "reward"))
        returns, discounts = self._n_step(rows[: steps + windows.n_step], rewards)
        ends = np.minimum(np.arange(steps)[:, None] + windows.n_step, lengths)
        burn_ins = tuple([np.tile(known == length, (length, 1)) for length in sorted(set(known.tolist()) - {0})])
        timed_out = self.replay.read("truncated", seen[-1]) & first[0, :, 0]
        applies, strays, kept = self._leftovers(seen[0], first[0, :, 0])
        played = np.where(first[..., 0] & applies, strays, seen)  # that step's action is the first previous one

        def batch_of(view: View) -> Sequences:
            actions, leftover = view.actions(played), None
            if windows.leftover_memory:
                leftover = Leftover(tuple(map(_blanked, view.sensors(strays), kept)), applies)
            return Sequences(
                view.sensors(seen),
                self.coding.encode_previous(actions) * (~first | applies[:, None]),
                r_t,
                # A short history is padded in front with its first frame, so row 0 always holds the stored state.
                view.memory(seen[0]) * windows.stored_state,
                burn_ins,
                lengths,
                timed_out if timed_out.any() else None,
                self.coding.encode_masks(view.masks(rows[:steps])),
                self.coding.encode(actions[start + 1 : start + 1 + steps]),
                returns,
                discounts,
                ends,
                self.coding.encode_masks(view.masks(rows[ends, every])),
                self.bounds.for_batch(len(lengths)),
                leftover,
            )

        return batch_of

    def _leftovers(self, rows: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Of the windows [B] that `starts` an episode, which begin from a leftover memory, and from which row.

        The third result [sensors, B] is false where that row's sensor shows zeros, as each may by itself.
        """
        rng, count, sensors = self.rng, len(rows), len(self.layout.sensor_fields)
        applies = starts & (rng.random(count) < self.windows.leftover_memory)
        # Another episode's start misleads the most, and among all frames it would be too rare to be learned.
        strays = np.where(rng.random(count) < 0.5, rng.permutation(rows), rng.integers(len(self.replay), size=count))
        kept = (rng.random(count) >= BLANK_SHARE) & (rng.random((sensors, count)) >= BLANK_SHARE)
        return applies, strays, kept


def _blanked(values: Array, kept: np.ndarray) -> Array:  # [B, ...], [B]
    values[np.flatnonzero(~kept).tolist()] = 0
    return values
