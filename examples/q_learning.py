"""Tabular Q-learning on the slippery FrozenLake, as a hook agent.

Run this file, or from its folder: trainer train --env gym:FrozenLake-v1 --agent q_learning:QLearning --episodes 800
"""

import numpy as np

from agents import HookAgent


class QLearning(HookAgent):
    def init(self):
        # Hopeful first values make it try everything.
        self.Q = np.full((self.spec.sensors[0].size, self.spec.actions.branches[0]), 0.5)  # [states, actions]

    def act(self, state):
        return self.epsilon_greedy(self.Q[state])

    def observe(self, transition):
        state, action, reward, next_state, done = transition
        future = 0 if done and not transition.truncated else self.Q[next_state].max()
        self.Q[state, action] += self.alpha * (reward + self.gamma * future - self.Q[state, action])


if __name__ == "__main__":
    agent = QLearning(env="gym:FrozenLake-v1", seed=0)
    agent.train(800)
    print(f"It reaches the goal in {np.mean(agent.test(100)):.0%} of its tests.")
