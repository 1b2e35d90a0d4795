"""Stretches of the episodes in a replay buffer, to be shown to a policy again."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from agents.replay.frames import FrameLayout
from agents.replay.ring import LINK_BYTES, Replay, bytes_for_each
from brains.specs import BrainSpec
from brains.steps import States


class _Stored(Replay):
    """Reads the frames of a replay buffer's `state_dict` where they lie, which may be in a checkpoint's file."""

    def __init__(self, state: Mapping[str, Any], layout: FrameLayout) -> None:
        is_whole = state["frames"].shape[1] == layout.dtype.itemsize
        super().__init__(layout.dtype, 1, stacks={} if is_whole else layout.stacks)
        (self.frames,) = state["frames"].view(self.frames.dtype).T
        self._previous, self._next = state["previous"], state["next"]


def excerpts(
    state: Mapping[str, Any], layout: FrameLayout, spec: BrainSpec, rng: np.random.Generator, count: int, length: int
) -> list[States]:
    """`length` batches, which follow up to `count` stretches as if each began an episode.

    A stretch's slot is its number, and it repeats the last step of its episode. There are none if the replay buffer is
    empty, or has frames of another layout.
    """
    widths = layout.dtype.itemsize, bytes_for_each(layout.dtype, layout.stacks) - LINK_BYTES
    if state["frames"].shape[1] not in widths or not len(items := np.flatnonzero(state["is_item"])):
        return []
    replay = _Stored(state, layout)
    starts = state["previous"][rng.choice(items, min(count, len(items)), replace=False)]
    return [
        States.of(
            spec,
            tuple(replay.read(name, rows) for name in layout.sensor_fields),
            masks=replay.read("mask", rows) if layout.masked else None,
            age=age,
        )
        for age, rows in enumerate(replay.future(starts, length - 1))
    ]
