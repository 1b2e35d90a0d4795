"""Recorded episodes, in a replay buffer of their own that nothing overwrites."""

from collections.abc import Sequence

import numpy as np

from agents.policy import Policy
from agents.replay.frames import FrameLayout
from agents.replay.ring import Replay
from agents.replay.view import View
from brains.errors import UserError
from brains.recordings import Trajectory
from brains.specs import ActionSpec
from brains.steps import Extras, States

HELD_OUT = 0.2  # of the episodes
LEAST_DEVIATION = 0.05  # of its range, that a continuous action counts as having, so that a steady one can be matched
ROWS_AT_ONCE = 256


class Demonstrations:
    """A window starts on every `period`th frame of an episode, as in the agent's own replay buffer."""

    def __init__(self, episodes: Sequence[Trajectory], layout: FrameLayout, period: int) -> None:
        self._layout, sizes = layout, [len(episode.rewards) + 1 for episode in episodes]
        self.replay = Replay(layout.dtype, sum(sizes))
        for episode in episodes:
            frames = np.zeros(len(episode.rewards) + 1, layout.dtype)
            layout.set_sensors(frames, episode.sensors)
            frames["action"][1:], frames["reward"][1:], frames["first"][0] = episode.actions, episode.rewards, True
            frames["terminal"][-1], frames["truncated"][-1] = episode.terminated, not episode.terminated
            if layout.masked:
                frames["mask"] = True if episode.masks is None else episode.masks
            self.replay.add(None, True, frames, np.arange(1, len(frames), period))
        # For each of the N steps: the frame that it starts from, its episode, its age, and its action [N, width].
        self._rows = np.flatnonzero(~self.replay.frames["first"]) - 1
        self._episodes = np.repeat(np.arange(len(episodes)), np.array(sizes) - 1)
        self._ages = np.concatenate([np.arange(size - 1) for size in sizes])
        self.actions = self.replay.frames["action"][self._rows + 1]
        self._stale = np.inf  # steps learned from since the recurrent states were made

    def __len__(self) -> int:
        return len(self._rows)

    def play_along(self, policy: Policy) -> Extras:
        """The policy's extras [N, ...] at each step, having seen the episode so far as it was recorded."""
        policy, view, extras = policy.copy(), View(self.replay, self._layout), dict[str, np.ndarray]()
        turns = self._ages if self._layout.recurrent else np.arange(len(self)) // ROWS_AT_ONCE
        for steps in np.split(np.argsort(turns, kind="stable"), np.bincount(turns).cumsum()[:-1]):
            rows, slots = self._rows[steps], self._episodes[steps].tolist()
            about = slots, self._ages[steps].tolist(), [0] * len(steps), self.replay.read("reward", rows).tolist()
            action = policy.act(States(policy.spec, view.sensors(rows), view.masks(rows), *about))
            policy.played(slots, self.actions[steps])
            for name, values in (action.extras or {}).items():
                if name not in extras:
                    extras[name] = np.empty((len(self), *values.shape[1:]), values.dtype)
                extras[name][steps] = values
        return extras

    def keep_states_fresh(self, policy: Policy, steps: int) -> None:
        """No actor stored recurrent states for these episodes, so the policy makes them, and again as it changes.

        `steps` are about to be learned from.
        """
        if self._layout.recurrent and self._stale > 20 * max(len(self), 2000):
            self.replay.frames["memory"][self._rows + 1], self._stale = self.play_along(policy)["memory"], 0
        self._stale += steps


def matches(chosen: np.ndarray, recorded: np.ndarray, actions: ActionSpec) -> np.ndarray:
    """Each step's agreement [N] of `chosen` with `recorded` [N, width], as a mean over the action's parts.

    A branch scores 1 for the same choice. A continuous action scores 1 - (chosen - recorded)^2 / variance, whose mean
    is the share of the variance that is explained, and at least 0. A count of near hits would not do: where a player
    taps a key, the best guess lies between pressed and released, and is near neither.
    """
    branches, misses = len(actions.branches), chosen.astype(float) - recorded
    least = np.array([(LEAST_DEVIATION * (high - low)) ** 2 or 1 for low, high in actions.ranges])
    errors = misses[:, branches:] ** 2 / np.maximum(recorded[:, branches:].var(axis=0), least)  # [N, continuous]
    errors /= np.maximum(errors.mean(axis=0), 1)
    return np.hstack([misses[:, :branches] == 0, 1 - errors]).mean(axis=1)


def commonest_action(recorded: np.ndarray, actions: ActionSpec) -> np.ndarray:
    """The constant [width] that best matches `recorded` [N, width]: a branch's mode, a continuous action's mean."""
    branches = len(actions.branches)
    choices = [np.bincount(column.astype(int)).argmax() for column in recorded.T[:branches]]
    return np.array([*choices, *recorded[:, branches:].mean(axis=0)])


def hold_out(episodes: Sequence[Trajectory]) -> tuple[list[Trajectory], list[Trajectory]]:
    """The episodes to learn from, and evenly spread ones to test on. Of a single episode, the end is held out."""
    if len(episodes) == 1:
        if (steps := len(episodes[0].rewards)) < 2:
            raise UserError("The recordings hold a single step, so none can be held out. Record more.")
        cut = int(steps * (1 - HELD_OUT))
        return [episodes[0].part(0, cut)], [episodes[0].part(cut, steps)]
    count = max(round(HELD_OUT * len(episodes)), 1)
    held = {(2 * index + 1) * len(episodes) // (2 * count) for index in range(count)}
    taught = [episode for index, episode in enumerate(episodes) if index not in held]
    return taught, [episodes[index] for index in sorted(held)]
