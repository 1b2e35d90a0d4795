"""The environments and classes that the stored runs name. Neither their import paths nor their behaviour may change."""

import gymnasium
import numpy as np
import torch
from torch import nn

from agents import DQNAgent, HookAgent
from brains import ActionSpec, BrainSpec, Sensor
from brains.envs import DECIDES, TERMINATED, TRUNCATED, Env, Rows, Tick

BODIES = 4


class Mixed(Env):
    """Two masked branches and two continuous actions.

    The cue is a step old. Every evaluation sees the same episodes.
    """

    sensors = (Sensor("eyes", (4,)), Sensor("body", (2,)))
    actions = ActionSpec((3, 2), ((-1.0, 1.0), (0.0, 3.0)), masked=True)

    def __init__(self):
        self.specs = {"Body": BrainSpec("Body", self.sensors, self.actions)}
        self.training_rng, self.bonus = np.random.default_rng(1), 0.0

    def set_parameters(self, parameters):
        self.bonus = parameters.get("bonus", self.bonus)

    def reset(self, train_mode=True):
        self.rng = self.training_rng if train_mode else np.random.default_rng(0)
        self.age, self.length = 0, self.rng.integers(6, 13)
        return self.report(DECIDES, np.zeros(BODIES))

    def step(self, actions):
        self.age += 1
        status = DECIDES if self.age < self.length else TRUNCATED if self.length % 2 else TERMINATED
        return self.report(status, self.pay(actions["Body"]) + self.bonus)

    def pay(self, actions):  # [bodies, 4]
        turn, jump, steer, push = actions.T
        return 0.3 * (3 * self.cue * (1 * (turn == 1) - (turn == 2)) + jump + steer * self.newest - abs(push - 1))

    def observe(self):
        eyes, body = self.rng.normal(size=(BODIES, 4)), self.rng.normal([0, 5], [1, 3], (BODIES, 2))
        masks = np.ones((BODIES, 5), bool)
        masks[:, 1], masks[:, 2], masks[:, 4] = (eyes[:, [0, 3, 1]] > -0.5).T
        self.cue, self.newest = self.newest if self.age else np.zeros(BODIES), body[:, 0]
        return (eyes.astype(np.float32), body.astype(np.float32)), masks

    def report(self, status, rewards):
        sensors, masks = self.observe()
        rows = Rows(list(range(BODIES)), [status] * BODIES, sensors, rewards.tolist(), masks)
        return Tick({"Body": rows}, over=status != DECIDES)


class Camera(Mixed):
    """Rewards naming the bright half of an image."""

    sensors = (Sensor("view", (2, 8, 10), "camera"), Sensor("body", (2,)))
    actions = ActionSpec((2,))

    def pay(self, actions):
        return 1.0 * (actions[:, 0] == self.cue)

    def observe(self):
        self.cue = self.rng.integers(2, size=BODIES)
        view = self.rng.integers(100, size=(BODIES, 2, 8, 10)) + 150 * (
            np.arange(10) // 5 == self.cue[:, None, None, None]
        )
        return (view.astype(np.uint8), self.rng.normal(size=(BODIES, 2)).astype(np.float32)), None


class Grid(gymnasium.Env):
    """Cells hold 0 to 3, which release 1 takes for a very dark image. The actions decide what is seen next."""

    observation_space = gymnasium.spaces.Box(0, 3, (7, 7, 1), np.uint8)
    action_space = gymnasium.spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.age = self.place = 0
        return self.observe(), {}

    def step(self, action):
        reward = 1.0 * (action == self.place % 3) + 0.01 * self.place
        self.age, self.place = self.age + 1, (2 * self.place + int(action) + 1) % 11
        return self.observe(), reward, self.age == 10, False, {}

    def observe(self):
        return (np.arange(49) ** 2 // (self.place + 2) % 4).astype(np.uint8).reshape(7, 7, 1)


class Squeeze(nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.layer = nn.Linear(shape[0], 3)

    def forward(self, values):
        return self.layer(values).tanh()


class Subclass(DQNAgent):
    """Release 1 stored only the settings that were given to it, and none of its defaults."""


class Hooked(HookAgent):
    """Keeps an array, a module and an optimiser."""

    def init(self):
        self.counts = np.zeros(3, int)
        self.model = nn.Linear(49, 3)
        self.optimizer = torch.optim.Adam(self.model.parameters(), self.alpha)

    def values(self, state):
        return self.model(torch.tensor(state.ravel() / 3 - 0.5, dtype=torch.float32))

    def act(self, state):
        return self.epsilon_greedy(self.values(state).detach().numpy(), 0.5)

    def observe(self, transition):
        state, action, reward, _, _ = transition
        self.counts[action] += 1
        self.optimizer.zero_grad()
        ((self.values(state)[action] - reward) ** 2).backward()
        self.optimizer.step()
