"""Collects each life's steps and hands them on in pieces, for a replay here or in another process."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from agents.frames import NO_ACTION, FrameLayout
from agents.grid import ActionGrid
from brains.steps import Experience, States

PIECE = 32  # frames handed on at a time: a few numpy calls for a piece cost less than for each frame


class Piece(NamedTuple):
    """Consecutive frames of one life."""

    slot: int
    position: int  # of the first frame in its life; no step leads into frame 0
    ends: bool
    frames: np.ndarray  # [K]
    q_taken: np.ndarray  # [K] the actor's value for the step into each frame
    items: np.ndarray  # [I] the frames into which a window's first step leads
    priorities: np.ndarray | None  # [I]


# Takes frames [K + held back], the actor's values [K + held back, A] for the steps into them, and items [I].
Prioritize = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray | None]


@dataclass(slots=True)
class _Life:
    rows: list[tuple]  # (action, reward, q, memory, mask, *sensors) for each frame that is held back
    age: int  # of its last frame
    position: int = 0  # of the first that is held back


class Recorder:
    """Holds back `lookahead` frames of each open life, at least one, so that first priorities see what follows.

    A window starts on every `period`th frame of a life, the first included.
    """

    def __init__(self, layout: FrameLayout, grid: ActionGrid, period: int, lookahead: int, prioritize: Prioritize):
        self._period = period
        self._prioritize = prioritize
        self._layout = layout
        self._grid = grid
        self._lookahead = lookahead
        self._lives: dict[int, _Life] = {}
        self._all_allowed = np.ones(grid.width, bool)

    def age(self, slot: int) -> int:
        return self._lives[slot].age if slot in self._lives else 0

    def record(self, experience: Experience, q: Sequence[np.ndarray], memories: Any) -> list[Piece]:
        """q [N][A] is what the actor computed for the steps, and memories [N][views, M] its state after them."""
        state, after = experience.state, experience.next_state
        rows = zip(
            experience.action.tolist(), experience.reward.tolist(), q, memories, *self._seen(after), strict=False
        )
        done, truncated = experience.done.tolist(), experience.truncated.tolist()
        pieces = []
        for index, (slot, age, row) in enumerate(zip(state.slots, state.ages, rows, strict=False)):
            life = self._lives.get(slot)
            if life is None or life.age != age:  # a new life, or a step that never reached us
                pieces += self.cut([slot])
                first = next(zip(*self._seen(state.take([index])), strict=False))
                life = self._lives[slot] = _Life([(row[0], 0.0, row[2], np.zeros_like(row[3]), *first)], age)
            life.rows.append(row)
            life.age += 1
            if done[index] or truncated[index]:
                pieces.append(self._hand_on(slot, ends=True, terminal=not truncated[index]))
            elif len(life.rows) >= PIECE + self._lookahead:
                pieces.append(self._hand_on(slot, ends=False))
        return pieces

    def _seen(self, states: States) -> tuple:
        masks = repeat(self._all_allowed) if states.masks is None else self._grid.widen(states.masks)
        return masks, *states.sensors

    def cut(self, slots: Sequence[int]) -> list[Piece]:
        """End these lives where they stand, as by a time limit."""
        return [self._hand_on(slot, ends=True) for slot in slots if slot in self._lives]

    def _hand_on(self, slot: int, ends: bool, terminal: bool = False) -> Piece:
        life = self._lives.pop(slot) if ends else self._lives[slot]
        actions, rewards, q, memories, masks, *sensors = zip(*life.rows, strict=True)
        frames = np.zeros(len(rewards), self._layout.dtype)
        frames["action"], frames["reward"] = self._grid.columns(np.array(actions)), rewards
        frames["terminal"][-1], frames["truncated"][-1] = terminal, ends and not terminal
        self._layout.set_sensors(frames, sensors)
        if self._layout.masked:
            frames["mask"] = masks
        if self._layout.recurrent:
            frames["memory"] = memories
        if life.position == 0:
            frames["action"][0] = NO_ACTION
        size = len(frames) if ends else len(frames) - self._lookahead
        first_item = (1 - life.position) % self._period if life.position else 1
        items, values = np.arange(first_item, size, self._period), np.array(q)
        frames["explored"] = (frames["action"] != self._grid.best(values)).any(axis=1)
        priorities = self._prioritize(frames, values, items) if len(items) else None
        q_taken = self._grid.value_of(values, frames["action"])[:size]
        piece = Piece(slot, life.position, ends, frames[:size], q_taken, items, priorities)
        del life.rows[:size]
        life.position += size
        return piece
