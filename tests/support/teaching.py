"""Makes recordings by playing a known policy."""

import numpy as np

from agents import Agent
from brains import Action, Brain, BrainSet
from brains.envs.scenes.sparse import WINDING
from trainer import Trainer


class Teacher(Agent):
    """Plays `rule(observations)`, and a random action in a share `noise` of its steps."""

    def __init__(self, spec, rule, noise=0.0, seed=0):
        super().__init__(spec, seed=seed)
        self.rule, self.noise = rule, noise

    def get_action(self, state):
        ruled = np.reshape(self.rule(np.asarray(state)), (len(state), -1)).astype(self.spec.actions.dtype)
        mistakes = self.rng.random((len(state), 1)) < self.noise
        return Action(np.where(mistakes, self.get_random_action(state).value, ruled))

    def step(self, experience):
        pass


def way_forward(cells):
    """In builtin:sparse."""
    return np.take(WINDING, cells.argmax(axis=1), mode="wrap")


def record(path, env, rule, episodes, noise=0.0, seed=0, **settings):
    """Returns the teacher's mean score."""
    with Trainer(env, seed, progress=False, **settings) as trainer:
        [(name, spec)] = trainer.specs.items()
        teachers = BrainSet([Brain(name, [Teacher(spec, rule, noise, seed)])])
        return trainer.evaluate(teachers, episodes, record=path)[1]
