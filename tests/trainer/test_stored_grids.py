"""A grid reaches a network on the scale that the network was trained on."""

import gymnasium
import numpy as np
import pytest

from brains import UserError
from tests.support.running import write_in_format
from trainer import Trainer
from trainer.storage.file_format import read_checkpoint


class Board(gymnasium.Env):
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, dtype):
        self.observation_space = gymnasium.spaces.Box(0, 3, (7, 7, 1), dtype)

    def reset(self, seed=None, options=None):
        return self.observation_space.high, {}

    def step(self, action):
        return self.observation_space.high, 1.0, True, False, {}


def sight(trainer):
    """The sensor's kind, the largest of its flattened values, and the Q-values."""
    trainer.reset_env()
    states = trainer.get_next_states(trainer.brain_set)["Board"]
    values = trainer.brain_set["Board"].agents[0].q_values(states)
    return states.spec.sensors[0].kind, np.asarray(states).max().item(), values.tolist()


def test_the_same_numbers_give_the_same_values_in_any_dtype():
    sights = []
    for dtype in (np.uint8, np.int32, np.float32):
        with Trainer(Board(dtype), seed=0) as trainer:
            sights.append(sight(trainer))
    assert sights == [("camera", 3, sights[0][2])] * 3


@pytest.mark.parametrize(("dtype", "kind", "largest"), [(np.uint8, "camera", 3 / 255), (np.int32, "vector", 3)])
def test_a_run_of_release_1_keeps_its_way_of_seeing(dtype, kind, largest, tmp_path):
    file = tmp_path / "old.ckpt"
    with Trainer(Board(dtype), pictures_by_dtype=True) as trainer:
        then = sight(trainer)
        tree = read_checkpoint(trainer.save(file), True)
    assert then[:2] == (kind, pytest.approx(largest))
    del tree["config"]["env_settings"]["pictures_by_dtype"], tree["brains"][0]["spec"]["sensors"][0]["white"]
    write_in_format(1, file, tree)

    for _ in range(2):  # and so does what it saves
        with Trainer.load(file, Board(dtype)) as trainer:
            assert sight(trainer) == then
            trainer.save(file)
    with Trainer(Board(dtype)) as trainer, pytest.raises(UserError, match="pictures_by_dtype"):
        trainer.restore(file, trainer.brain_set)
    with Trainer(Board(dtype), seed=1, initialize_from=str(file), pictures_by_dtype=True) as trainer:
        assert sight(trainer) == then
