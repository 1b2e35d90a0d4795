"""A task that needs both a memory and a precise action. Recurrent SAC has both, and each control lacks one."""

import numpy as np

from brains import ActionSpec, BrainSpec, Sensor
from brains.envs import DECIDES, TERMINATED, Env, Rows, Tick
from trainer import Trainer

AGENTS, DELAY = 16, 3


class Recall(Env):
    """A target in -1..1 shows on the first step. The action `DELAY` steps later costs its distance from that target.

    At best, no memory misses by 1/2 on average, and seven evenly spaced levels miss by 1/12.
    """

    def __init__(self, seed=0):
        self.specs = {"Archer": BrainSpec("Archer", (Sensor("target", (2,)),), ActionSpec((), ((-1.0, 1.0),)))}
        self.rng = np.random.default_rng(seed)

    def reset(self, train_mode=True):
        self.targets, self.age = self.rng.uniform(-1, 1, AGENTS), 0
        return self.tick(DECIDES, np.zeros(AGENTS))

    def step(self, actions):
        self.age += 1
        if self.age <= DELAY:
            return self.tick(DECIDES, np.zeros(AGENTS))
        return self.tick(TERMINATED, -abs(actions["Archer"][:, 0] - self.targets))

    def tick(self, status, rewards):
        seen = np.float32([[target * (self.age == 0), self.age == DELAY] for target in self.targets])
        rows = Rows(list(range(AGENTS)), [status] * AGENTS, (seen,), rewards.tolist())
        return Tick({"Archer": rows}, over=status != DECIDES)


def miss(trainer_type, memory, seed=0, steps=12_000):
    """The mean distance from the target after training. The episodes are short, so a batch takes more of them."""
    hyperparameters = {"batch_size": 32, "steps_per_update": 6}
    network = {"hidden_units": 64} | ({"memory": {"memory_size": 64}} if memory else {})
    section = {"trainer_type": trainer_type, "network_settings": network, "hyperparameters": hyperparameters}
    with Trainer(lambda: Recall(seed), seed, config={"default_settings": section}, progress=False) as trainer:
        trainer.train(trainer.brain_set, steps=steps)
        trainer.evaluate(trainer.brain_set, 30)
        return -np.mean(trainer.evaluation.scores["Archer"])


def test_only_recurrent_sac_hits_a_target_that_it_saw_earlier():
    assert miss("recurrent_sac", memory=True) < 0.06
    assert 0.08 < miss("r2d2", memory=True) < 0.25  # it remembers, but cannot aim
    assert miss("sac", memory=False) > 0.4
