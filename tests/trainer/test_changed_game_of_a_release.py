"""What releases 1.0 and 1.1 trained follows a changed game too."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from agents.compile import eager_mode
from brains import ActionSpec, Sensor
from brains.changes import SpecChange
from brains.envs.base import Env
from tests.support.feeding import random_states
from trainer import Trainer
from trainer.restore import former_brain
from trainer.storage.checkpoint import Checkpoint

RUNS = ["release_1/stored/r2d2", *(f"release_1_1/stored/{run}" for run in ("gated", "sac", "buffer", "camera"))]


class Unplayed(Env):
    def __init__(self, spec):
        self.specs = {spec.name: spec}

    reset = step = None


@pytest.mark.parametrize("run", RUNS)
def test_it_plays_as_before_with_a_new_sensor_choice_and_action(run):
    stored = Checkpoint(Path(__file__).parents[1] / run)
    [(name, before)] = stored.specs.items()
    actions = ActionSpec(tuple(size + 1 for size in before.actions.branches), (*before.actions.ranges, (-1.0, 1.0)))
    after = replace(before, sensors=(Sensor("Added", (7,), goal=True), *before.sensors), actions=actions)
    change, rng = SpecChange(before, after), np.random.default_rng(0)
    with eager_mode(), Trainer.load(stored.path, Unplayed(after), trust=True) as trainer:
        [old], [new] = former_brain(stored, name, True).agents, trainer.brain_set[name].agents
        for age in range(3):
            states = random_states(after, rng, range(20), [age] * 20)
            played = old.policy.act(replace(states, spec=before, sensors=states.sensors[1:])).value
            assert new.policy.act(states).value == pytest.approx(change.new_actions(played), abs=1e-4)
        assert new.num_updates == old.num_updates > 0
