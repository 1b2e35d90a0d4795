"""A ring buffer in which each frame is written once, linked to its neighbours in the same episode."""

from collections.abc import Hashable, Mapping
from itertools import accumulate
from typing import Any

import numpy as np

from agents.replay.sum_tree import SumTree
from brains.errors import UserError
from brains.ram import check_memory

DEFAULT_FRAMES, DEFAULT_BYTES = 100_000, 2**30
PRIORITY_EPSILON = 1e-6
LINK_BYTES = 18  # a frame's links, item flag and share of the tree


def _unstacked(frame: np.dtype, stacks: Mapping[str, int]) -> np.dtype:
    fields = {name: frame[name] for name in frame.names or ()}
    for name, depth in stacks.items():
        fields[name] = np.dtype((frame[name].base, (frame[name].shape[0] // depth, *frame[name].shape[1:])))
    return np.dtype(list(fields.items()), align=True) if stacks else frame


def bytes_for_each(frame: np.dtype, stacks: Mapping[str, int]) -> int:
    return _unstacked(frame, stacks).itemsize + LINK_BYTES


def default_capacity(frame: np.dtype, stacks: Mapping[str, int]) -> int:
    return min(DEFAULT_FRAMES, DEFAULT_BYTES // bytes_for_each(frame, stacks))


class Replay:
    """A frame holds an observation, and the action and reward that led to it.

    An item is what can be sampled: a window of steps, named by the frame that its first step leads to. Frames have
    serial numbers, by which an overwritten frame, or a priority that comes too late, is noticed.

    For a field that `stacks` the episode's last n images, only the newest is stored. The links lead to the others.
    """

    def __init__(
        self,
        frame: np.dtype,
        capacity: int,
        priority_exponent: float | None = None,
        stacks: Mapping[str, int] = {},
        recency: float = 0.0,
    ) -> None:
        self.capacity = capacity
        self.nbytes = capacity * bytes_for_each(frame, stacks)
        check_memory(self.nbytes, f"A replay buffer of {capacity:,} steps")
        self.frames = np.zeros(capacity, _unstacked(frame, stacks))
        self.whole_frame, self._stacks = frame, stacks
        self.written = 0
        self.first_kept = 0  # the frames with lower serial numbers were forgotten
        self.items = 0
        # The first and last frames of an episode link to themselves, so that following the links stops there.
        self._previous = np.zeros(capacity, np.int32)
        self._next = np.zeros(capacity, np.int32)
        self._is_item = np.zeros(capacity, bool)
        self._tails: dict[Hashable, int] = {}  # by stream, the serial number of its open episode's last frame
        self.priority_exponent, self.recency = priority_exponent, recency
        self._tree = None if priority_exponent is None else SumTree(capacity)
        self._max_priority = 1.0
        self._has_dropped = False  # so that an item may have gone before the buffer has wrapped around

    @property
    def _bytes(self) -> np.ndarray:
        """[capacity, bytes], which is far quicker to copy than records are."""
        return self.frames.view(np.uint8).reshape(self.capacity, -1)

    def __len__(self) -> int:
        return min(self.written, self.capacity)

    @property
    def unfilled_bytes(self) -> int:
        return self.nbytes - self.nbytes * len(self) // self.capacity

    @property
    def collected(self) -> int:
        """The frames that were written and not forgotten, whether or not they are overwritten by now."""
        return self.written - self.first_kept

    @property
    def stored(self) -> int:
        """The frames that are neither overwritten nor forgotten."""
        return min(self.collected, self.capacity)

    def add(
        self,
        stream: Hashable,
        starts: bool,
        frames: np.ndarray,
        items: np.ndarray,
        priorities: np.ndarray | None = None,
    ) -> None:
        """Append consecutive frames [K] to a stream's episode, or start a new one with them.

        items [I] are the indices of those that may be sampled, with priorities [I] or else the highest seen so far.
        """
        if (excess := len(frames) - self.capacity) > 0:
            kept = items >= excess
            frames, items, starts = frames[excess:], items[kept] - excess, True
            priorities = None if priorities is None else priorities[kept]
        rows = np.arange(self.written, self.written + len(frames), dtype=np.int64) % self.capacity
        if self.written + len(frames) > self.capacity:
            self._evict(rows[max(self.capacity - self.written, 0) :])
        self.written += len(frames)
        self.put(rows, frames)
        self._next[rows[:-1]], self._next[rows[-1]] = rows[1:], rows[-1]
        self._previous[rows[1:]], self._previous[rows[0]] = rows[:-1], rows[0]

        tail = -1 if starts else self._tails.get(stream, -1)
        self._tails[stream] = self.written - 1
        if tail >= self.written - self.stored:
            self._previous[rows[0]], self._next[tail % self.capacity] = tail % self.capacity, rows[0]
        elif len(items) and items[0] == 0:  # the frame that its step starts from is gone
            items, priorities = items[1:], None if priorities is None else priorities[1:]
        self._is_item[rows[items]] = True
        self.items += len(items)
        self._prioritize(rows[items], np.full(len(items), np.nan) if priorities is None else priorities)

    def put(self, rows: np.ndarray | slice, frames: np.ndarray | Mapping[str, np.ndarray]) -> None:
        """Write whole frames, or some of their fields."""
        if isinstance(frames, np.ndarray) and not self._stacks:
            self._bytes[rows] = frames.view(np.uint8).reshape(len(frames), -1)
            return
        for name in frames.dtype.names or () if isinstance(frames, np.ndarray) else frames:
            kept = self.frames[name]
            kept[rows] = frames[name][:, -kept.shape[1] :] if name in self._stacks else frames[name]

    def _evict(self, rows: np.ndarray) -> None:
        """Forget the oldest frames, and the steps that start from them."""
        orphans = self._next[rows]
        self._previous[orphans] = orphans
        orphans = orphans[(orphans != rows) & self._is_item[orphans]]
        self._is_item[orphans] = False
        self.items -= len(orphans)
        if self._tree:
            self._tree.set(orphans, 0.0)

    def drop(self, rows: np.ndarray) -> None:
        """Take frames out of their episodes, with the steps into them and from them."""
        before, after = self._previous[rows], self._next[rows]
        items = np.union1d(rows, after)
        items = items[self._is_item[items]]
        self._next[before], self._previous[after] = before, after
        self._next[rows] = self._previous[rows] = rows
        self._is_item[items], self._has_dropped = False, True
        self.items -= len(items)
        if self._tree and len(items):
            self._tree.set(items, 0.0)

    def forget(self, before: int) -> None:
        """Drop the frames with lower serial numbers. The others' priorities start afresh."""
        self.drop(np.arange(self.written - self.stored, before) % self.capacity)
        self.first_kept, self._max_priority = max(self.first_kept, before), 1.0
        self._prioritize(np.flatnonzero(self._is_item), np.ones(self.items))

    def sample(self, rng: np.random.Generator, count: int, beta: float = 1.0) -> tuple[np.ndarray, np.ndarray | None]:
        """Rows [count] of items, and their importance weights (N P)^-beta over the largest, if there are priorities."""
        if not self.items:
            raise UserError("The replay buffer is empty. Let the agent act first, in a warmup for instance.")
        if self._tree:
            rows = self._tree.draw(rng, count)
            weights = self._tree.weights.take(rows)
            # On so few numbers, argmin and argmax are quicker than min and max.
            return rows, (weights[weights.argmin()] / weights).astype(np.float32) ** beta
        size = self.stored
        while True:
            shares = rng.random(2 * count * size // self.items + 16)
            rows = (shares ** (1 + self.recency) * size).astype(np.intp)
            if self.recency or self.first_kept:  # they count back from the newest
                rows = (self.written - 1 - rows) % self.capacity
            rows = rows[self._is_item.take(rows)]
            if len(rows) >= count:
                return rows[:count], None

    def serials(self, rows: np.ndarray) -> np.ndarray:
        """The serial numbers of the frames now in these rows."""
        return self.written - 1 - (self.written - 1 - rows) % self.capacity

    def holds(self, serials: np.ndarray) -> np.ndarray:
        """Whether the frames with these serial numbers are items here."""
        rows = serials % self.capacity
        return self._is_item.take(rows) & (self.serials(rows) == serials)

    def update_priorities(self, rows: np.ndarray, priorities: np.ndarray, drawn_at: int) -> None:
        """Set the priorities |TD| of items that were drawn when `written` was `drawn_at`, if they are still there."""
        if self._has_dropped or drawn_at < self.written > self.capacity:
            fresh = (self.serials(rows) < drawn_at) & self._is_item.take(rows)
            rows, priorities = rows[fresh], priorities[fresh]
        self._prioritize(rows, priorities)

    def _prioritize(self, rows: np.ndarray, priorities: np.ndarray) -> None:
        """A priority is a size, and one that is not finite counts as the highest so far."""
        if self._tree and len(rows):
            priorities = np.abs(priorities)
            highest = float(priorities[priorities.argmax()])  # NaN, if there is one
            if not highest < np.inf:
                priorities = np.where(np.isfinite(priorities), priorities, self._max_priority)
                highest = float(priorities.max())
            self._max_priority = max(self._max_priority, highest)
            self._tree.set(rows, (priorities + PRIORITY_EPSILON) ** self.priority_exponent)

    def window(self, items: np.ndarray, steps: int, barred: str | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The rows [1 + steps, B] of the frames of each item's window, and which steps [steps, B] are real.

        A window that meets the end of its episode, or a later frame whose flag `barred` is set, repeats its last row.
        """
        rows = np.empty((1 + steps, len(items)), np.intp)
        rows[0], rows[1] = self._previous.take(items), items
        for step in range(1, steps):
            following = self._next.take(rows[step])
            rows[step + 1] = np.where(self.frames[barred][following], rows[step], following) if barred else following
        return rows, rows[1:] != rows[:-1]

    def history(self, starts: np.ndarray, steps: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows [steps, B] of the frames before `starts` [B], and how many [B] of the last ones are real."""
        rows = np.empty((steps + 1, len(starts)), np.intp)
        rows[steps] = starts
        for step in range(steps, 0, -1):
            rows[step - 1] = self._previous.take(rows[step])
        return rows[:-1], (rows[1:] != rows[:-1]).sum(axis=0)

    def future(self, starts: np.ndarray, steps: int) -> np.ndarray:
        """The rows [1 + steps, B] of `starts` [B] and the frames after them. An episode's last one repeats."""
        return np.array(list(accumulate(range(steps), lambda rows, _: self._next.take(rows), initial=starts)))

    def read(self, name: str, rows: np.ndarray) -> np.ndarray:
        """A copy [*rows.shape, ...] of one field of the frames in these rows."""
        return self.frames[name][self._sources(name, rows)].reshape(rows.shape + self.whole_frame[name].shape)

    def read_for_update(self, name: str, rows: np.ndarray) -> Any:
        """Like `read`, but perhaps as a tensor on the learner's device."""
        return self.read(name, rows)

    def _sources(self, name: str, rows: np.ndarray) -> np.ndarray:
        """For a stack, the rows [N, n] of its images. An episode's first fills in for those before it, as in play."""
        if name not in self._stacks:
            return rows
        return np.column_stack([*self.history(rows.ravel(), self._stacks[name] - 1)[0], rows.ravel()])

    def state_dict(self) -> dict[str, Any]:
        """Views, not copies."""
        state: dict[str, Any] = {name: array[: len(self)] for name, array in self._arrays().items()}
        state["weights"] = self._tree.weights[: len(self)] if self._tree else None
        return state | {"written": self.written, "first_kept": self.first_kept, "max_priority": self._max_priority}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Open episodes stay cut: no later frame joins them."""
        self.written, self._max_priority, self._tails = state["written"], state["max_priority"], {}
        self.first_kept = min(max(int(state["first_kept"]), 0), self.written)
        if len(state["frames"]) != len(self):
            raise ValueError(f"its replay buffer holds {len(state['frames']):,} frames, and this one {self.capacity:,}")
        self._is_item[:] = False
        for name, array in self._arrays().items():
            if name == "frames" and state[name].shape[1] == self.whole_frame.itemsize > array.shape[1]:
                self.put(slice(len(self)), state[name].view(self.whole_frame)[:, 0])  # stored with whole stacks
            else:
                array[: len(self)] = state[name]
        if not all(0 <= links.min() <= links.max() < self.capacity for links in (self._previous, self._next)):
            raise ValueError("its replay buffer has links that lead outside")
        self.items = int(self._is_item.sum())
        if self._tree:
            self._tree = SumTree(self.capacity)
            self._tree.set_all(state["weights"])
            if not (self._tree.weights[self._is_item] > 0).all():
                raise ValueError("its replay buffer has items without a priority")

    def _arrays(self) -> dict[str, np.ndarray]:
        return {"frames": self._bytes, "previous": self._previous, "next": self._next, "is_item": self._is_item}
