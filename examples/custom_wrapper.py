"""A wrapper that hides CartPole's velocities, so that only an agent with a memory can tell where the pole is going.

In a config, from this folder: `env_wrappers: [{"custom_wrapper:Keep": {entries: [0, 2]}}]`.
"""

from dataclasses import replace

from agents import R2D2Agent
from brains import Brain, BrainSet
from brains.envs import Wrapper
from trainer import Trainer


class Keep(Wrapper):
    """Shows only some entries of the first sensor."""

    def __init__(self, entries):
        super().__init__()
        self.entries = list(entries)

    def spec(self, spec):
        return replace(spec, sensors=(replace(spec.sensors[0], shape=(len(self.entries),)), *spec.sensors[1:]))

    def observations(self, sensors):  # [agents, *shape] each
        return sensors[0][:, self.entries], *sensors[1:]


def main(steps=20_000):
    with Trainer("gym:CartPole-v1", seed=0, wrappers=[Keep([0, 2])]) as trainer:
        spec = trainer.specs["CartPole-v1"]
        brain_set = BrainSet([Brain(spec.name, agents=[R2D2Agent(spec)])])
        trainer.train(brain_set, steps=steps)
        _, average = trainer.evaluate(brain_set)
    print(f"With {spec}, it lasts {average:.0f} steps.")


if __name__ == "__main__":
    main()
