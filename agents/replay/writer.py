"""Collects each episode's steps and hands them on in chunks, for a replay buffer here or in another process."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from agents.replay.frames import FrameLayout
from brains.ram import check_memory
from brains.steps import Action, Experience, Extras, States

CHUNK = 32  # frames handed on at a time: a few numpy calls for a chunk cost less than for each frame
HELD_BYTES = 2**25  # but many open episodes hand theirs on sooner, so that together they hold no more than this
LEAST_AHEAD = 40  # frames. Many open episodes look no further ahead, however long their windows are
FEWER = "Use fewer agents, smaller sensors or a shorter sequence_length."


class Chunk(NamedTuple):
    """Consecutive frames of one episode: an agent's or, if it has `members`, a team's."""

    slot: int
    position: int  # of the first frame in its episode; no step leads into frame 0
    ends: bool
    frames: np.ndarray  # [K]
    items: np.ndarray  # [I] the frames into which a window's first step leads
    priorities: np.ndarray | None  # [I]
    estimates: np.ndarray | None  # [K] the return that the policy expected of the step into each frame
    members: np.ndarray | None = None  # [K, M] their frames, counted back from the actor's last, which is 1; 0 is none


# Takes frames [K + held back], the extras of the steps into them, and items. Returns priorities and estimates.
Assess = Callable[[np.ndarray, Extras, np.ndarray], tuple[np.ndarray | None, np.ndarray | None]]


@dataclass(slots=True)
class _OpenEpisode:
    rows: list[tuple]  # (action, reward, *extras, *sensors, mask) for each frame that is held back
    age: int  # of its last frame
    position: int = 0  # of the first that is held back


class TrajectoryWriter:
    """Holds back up to `lookahead` frames of each open episode, at least one, so that `assess` sees what follows.

    A window starts on every `period`th frame of an episode, the first included.
    """

    def __init__(self, layout: FrameLayout, period: int, lookahead: int, assess: Assess) -> None:
        self._layout = layout
        self._period = period
        self._lookahead, self._least_ahead = lookahead, min(lookahead, LEAST_AHEAD)
        self._assess = assess
        self._episodes: dict[int, _OpenEpisode] = {}
        self._steps = 0
        self._checked = 8  # the number of episodes that is known to fit in memory
        self._names: Sequence[str] = ()  # of the extras

    def bytes_held(self, episodes: int) -> int:
        """The most that this many open episodes hold back."""
        return episodes * self._layout.dtype.itemsize * (self._least_ahead + 1) + 2 * HELD_BYTES

    def age(self, slot: int) -> int:
        return self._episodes[slot].age if slot in self._episodes else 0

    def decide(self, states: States, action: Action) -> list[Chunk]:
        """A decision alone completes no step. Only a writer of teams takes note of it."""
        return []

    def write(self, experience: Experience, extras: Mapping[str, np.ndarray]) -> list[Chunk]:
        """Of the extras, `chosen` is the policy's own action, and `memory` its recurrent state after the step."""
        state, names = experience.state, self._names or tuple(extras)
        self._names = names
        columns = experience.action.tolist(), experience.reward.tolist(), *[extras[name] for name in names]
        rows = zip(*columns, *self._seen(experience.next_state), strict=False)
        done, truncated = experience.done.tolist(), experience.truncated.tolist()
        self._steps += len(done)
        # Nor do they hold more than a quarter of all steps so far, or learning would start late.
        held = min(max(self._steps // 4, 256), HELD_BYTES // self._layout.dtype.itemsize)
        share = max(held // max(len(self._episodes), len(done), 1), 1)
        ahead = min(max(share, self._least_ahead), self._lookahead)
        chunks, full = [], ahead + min(share, CHUNK)
        for index, (slot, age, row) in enumerate(zip(state.slots, state.ages, rows, strict=False)):
            episode = self._episodes.get(slot)
            if episode is None or episode.age != age:  # a new episode, or a step that never reached us
                chunks += self.cut([slot])
                seen = [array[index] for array in self._seen(state)]
                if len(self._episodes) >= 2 * self._checked:
                    self._checked = len(state) + len(self._episodes)
                    check_memory(
                        self.bytes_held(self._checked), f"The running episodes of {self._checked:,} agents", FEWER
                    )
                episode = self._episodes[slot] = _OpenEpisode([(*row[: len(columns)], *seen)], age)
            episode.rows.append(row)
            episode.age += 1
            if done[index] or truncated[index]:
                chunks.append(self._hand_on(slot, 0, terminal=not truncated[index]))
            elif len(episode.rows) >= full:
                chunks.append(self._hand_on(slot, ahead))
        return chunks

    def _seen(self, states: States) -> tuple:
        if not self._layout.masked:
            return states.sensors
        shape = len(states), *self._layout.dtype["mask"].shape
        return *states.sensors, np.ones(shape, bool) if states.masks is None else states.masks

    def cut(self, slots: Sequence[int]) -> list[Chunk]:
        """End these episodes where they stand, as by a time limit."""
        return [self._hand_on(slot, 0) for slot in slots if slot in self._episodes]

    def _hand_on(self, slot: int, ahead: int, terminal: bool = False) -> Chunk:
        """A chunk of all but the last `ahead` frames. With none left, the episode ends."""
        ends = not ahead
        episode, layout = self._episodes.pop(slot) if ends else self._episodes[slot], self._layout
        frames = np.zeros(len(episode.rows), layout.dtype)
        frames["action"], frames["reward"], *columns = zip(*episode.rows, strict=True)
        extras = {name: np.array(columns.pop(0)) for name in self._names}
        if layout.masked:
            frames["mask"] = columns.pop()
        layout.set_sensors(frames, columns)
        if layout.recurrent:
            frames["memory"] = extras["memory"]
        frames["explored"] = (frames["action"] != extras["chosen"]).any(axis=1)
        frames["terminal"][-1], frames["truncated"][-1] = terminal, ends and not terminal
        if episode.position == 0:  # its row copied these from the next
            frames["first"][0] = True
            for name in ("action", "reward", "explored", *["memory"] * layout.recurrent):
                frames[name][0] = 0
        size = len(frames) - ahead
        items = first_steps(episode.position, size, self._period)
        priorities, estimates = self._assess(frames, extras, items)
        estimates = None if estimates is None else estimates[:size]
        chunk = Chunk(slot, episode.position, ends, frames[:size], items, priorities, estimates)
        del episode.rows[:size]
        episode.position += size
        return chunk


def first_steps(position: int, size: int, period: int) -> np.ndarray:
    """The items of a chunk."""
    return np.arange((1 - position) % period if position else 1, size, period)
