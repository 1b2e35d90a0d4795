"""A Gymnasium environment whose observations, rewards and `info` can be worked out by hand."""

import gymnasium
import numpy as np


class Counter(gymnasium.Env):
    """Counts to `length`, and gives the count as its reward. Odd episodes terminate and even ones are truncated."""

    observation_space = gymnasium.spaces.Box(0, np.inf, (2,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, length=3):
        self.length, self.episode = length, 0
        self.info, self.place = {}, np.zeros(2)  # both are written in place, as many games do

    def reset(self, seed=None, options=None):
        self.t, self.episode = 0, self.episode + 1
        return self.observe(), {}

    def step(self, action):
        self.t += 1
        over = self.t == self.length
        self.place[:] = self.t, -self.t
        self.info.clear()
        self.info.update(t=self.t, body={"place": self.place}, name="text", ragged=[[1], [1, 2]], thing=lambda: 0)
        if over:
            self.info["won"] = self.episode % 2 == 1
        return self.observe(), float(self.t), over and self.episode % 2 == 1, over and self.episode % 2 == 0, self.info

    def observe(self):
        return np.array([self.episode, self.t], np.float32)
