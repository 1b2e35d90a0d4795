"""How often rewards come and how long episodes last, and what it means if they never do or never end."""

import math
from typing import Any

import numpy as np

from brains.loop.episode import Episode
from trainer.findings.common import Steps, Verdict

USUAL_EPISODE = 1000  # decisions: a Max Step of 5,000 at a Decision Period of 5, as in most of Unity's examples
LONG_EPISODE = 5000  # the same at a Decision Period of 1
LONG_SEARCH = 100_000  # steps, after which a reward that is always the same is reported
RARE_REWARD_CURE = "try a reward for getting closer, an easier first lesson, or curiosity (reward_signals.rnd)."


def no_reward_message(steps: int) -> str:
    return (
        f"No reward came in {steps:,} steps, so there is nothing to learn from yet. Check that the game calls "
        "AddReward or SetReward, and that the collision or trigger which leads there fires. If the reward is only hard "
        f"to reach, {RARE_REWARD_CURE}"
    )


class Episodes:
    def __init__(self) -> None:
        self.steps = self.rewarded = 0
        self.lowest, self.highest = math.inf, -math.inf  # of the rewards
        self.begun = self.ended = self.timed_out = 0
        self.oldest = 0  # the decisions of the longest episode, ended or not
        self.game_ended = False  # as a whole, which it may do without telling its agents
        self._shortest, self._longest, self._decisions = math.inf, 0, 0  # of those that ended
        self._slots: set[int] = set()

    def add(self, steps: Steps) -> None:
        self.steps += len(steps.ages)
        self.rewarded += int(np.count_nonzero(steps.rewards))
        self.lowest, self.highest = min(self.lowest, steps.rewards.min()), max(self.highest, steps.rewards.max())
        self.begun += int((steps.ages == 0).sum())
        self.oldest = max(self.oldest, int(steps.ages.max()) + 1)
        self._slots.update(steps.slots.tolist())

    def end(self, episode: Episode) -> None:
        if not episode.cut:  # by the trainer, and not by the game
            self.ended += 1
            self.timed_out += episode.truncated
            self._decisions += episode.length
            self._shortest, self._longest = min(self._shortest, episode.length), max(self._longest, episode.length)

    def no_reward(self) -> Verdict:
        if self.rewarded:
            is_flat = self.rewarded == self.steps and math.isclose(self.lowest, self.highest, rel_tol=1e-4)
            if not is_flat or self.ended > self.timed_out or self.steps < LONG_SEARCH:
                return []
            return [
                f"Each of {self.steps:,} steps gave the same reward, {self.highest:.3g}, and only the time limit ended "
                "episodes. So no action was better than another. Check that the goal calls AddReward. If it does, "
                f"{RARE_REWARD_CURE}"
            ]
        # A reward may come only at the end, so the agents must have had the time to get there.
        if self.ended < len(self._slots) and self.oldest <= USUAL_EPISODE:
            return None
        return [no_reward_message(self.steps)]

    def never_ends(self, patient: bool) -> Verdict:
        if self.ended or self.game_ended:
            return []
        if self.oldest <= (LONG_EPISODE if patient else USUAL_EPISODE):
            return None
        doubt = "Unless episodes are meant to be longer, set" if self.oldest <= LONG_EPISODE else "Set"
        return [
            f"No episode ended, though an agent made {self.oldest:,} decisions in one. An agent that is stuck then "
            f"stays stuck, and there is no score. {doubt} Max Step on the Agent, where 0 means no limit, or call "
            "EndEpisode when it wins or loses."
        ]

    def to_dict(self) -> dict[str, Any]:
        rewards = {"share": self.rewarded / self.steps, "low": float(self.lowest), "high": float(self.highest)}
        episodes: dict[str, Any] = {"ended": self.ended, "at_time_limit": self.timed_out, "longest_seen": self.oldest}
        if self.ended:
            episodes |= {"shortest": self._shortest, "mean": self._decisions / self.ended, "longest": self._longest}
        return {"rewards": rewards, "episodes": episodes}
