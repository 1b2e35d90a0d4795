"""REINFORCE on CartPole, as a hook agent.

Run this file, or from its folder: trainer train --env gym:CartPole-v1 --agent reinforce:Reinforce --episodes 150
"""

import numpy as np
import torch
from torch import nn

from agents import HookAgent


class Reinforce(HookAgent):
    def __init__(self, alpha=0.003, **settings):
        super().__init__(transitions=-1, alpha=alpha, **settings)

    def init(self):
        inputs, choices = self.spec.sensors[0].size, self.spec.actions.branches[0]
        self.policy = nn.Sequential(nn.Linear(inputs, 128), nn.Tanh(), nn.Linear(128, choices))
        self.optimizer = torch.optim.Adam(self.policy.parameters(), self.alpha)

    def act(self, state):
        logits = self.policy(torch.from_numpy(state)).detach().numpy()
        noise = self.rng.gumbel(size=len(logits)) if self.training else 0  # with it, argmax draws from the softmax
        return np.argmax(logits + noise)

    def on_episode_end(self):
        states, actions, rewards, _, _ = self.transitions.get()
        self.transitions.reset()
        returns = self.compute_returns(rewards)
        advantages = torch.from_numpy((returns - returns.mean()) / (returns.std() + 1e-8))
        log_chances = self.policy(torch.from_numpy(states)).log_softmax(dim=1)[range(len(actions)), actions]
        self.optimizer.zero_grad()
        (-log_chances * advantages).mean().backward()
        self.optimizer.step()


if __name__ == "__main__":
    agent = Reinforce(env="gym:CartPole-v1", seed=0)
    agent.train(-1, max_steps=10_000)
    print(f"It balances the pole for {np.mean(agent.test(10)):.0f} steps.")
