"""Unity runs a finished agent once more, and hands that memory to its next episode. R2D2 must play well from it."""

import gymnasium
import numpy as np
import pytest

from agents import R2D2Agent
from brains import Brain, BrainSet
from tests.trainer.test_export import exported
from tests.unity.conftest import kit
from tests.unity.runner.scripts import SensorPlan, script, step
from trainer import Trainer

LENGTH = 5
STEPS = 8000  # of training
SENSORS = [SensorPlan("vector", "A", (2,))]


def episode(rng):
    """The cue, and what is seen [LENGTH, 2]: the cue, nothing for a while, and a decoy that looks like a cue."""
    cue, decoy = rng.integers(2, size=2)
    seen = np.zeros((LENGTH, 2), np.float32)
    seen[0, cue] = seen[-1, decoy] = 1
    return cue, seen


class Recall(gymnasium.Env):
    """The last action must name the cue. A model that takes the last episode's decoy for it is right half the time."""

    observation_space, action_space = gymnasium.spaces.Box(0, 1, (2,)), gymnasium.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        (self.cue, self.seen), self.steps = episode(self.np_random), 0
        return self.seen[0], {}

    def step(self, action):
        self.steps += 1
        if self.steps < LENGTH:
            return self.seen[self.steps], 0.0, False, False, {}
        return self.seen[-1], 1.0 if action == self.cue else -1.0, True, False, {}


def trained_model(folder, seed=0, **settings):
    kit("runners", [])  # which skips the test before it trains
    with Trainer(Recall(), seed, progress=False) as trainer:
        agent = R2D2Agent(trainer.specs["Recall"], max_steps=STEPS, **settings)
        trainer.train(BrainSet([Brain("Recall", [agent])]), steps=STEPS)
    return exported(agent, folder)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return trained_model(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def unprepared_model(tmp_path_factory):
    return trained_model(tmp_path_factory.mktemp("unprepared"), leftover_memory=0)


def share_right(play, model, agents, period, staggered=False):
    """Of 40 episodes of each agent. With `staggered`, a first one of another length puts the agents out of step."""
    rng = np.random.default_rng(0)
    episodes = [[episode(rng) for _ in range(41)] for _ in range(agents)]
    steps = [[[step([row], [False] * 2) for row in seen] for _, seen in own] for own in episodes]
    for index, own in enumerate(steps if staggered else ()):
        del own[0][1 + index :]
    played = play(script(SENSORS, steps, (2,), period=period), model)
    assert played.failed_checks == []
    answers = np.reshape([actions[-1, 0] for actions in played.actions()], (agents, -1))
    return np.mean((answers == [[cue for cue, _ in own] for own in episodes])[:, 1:])


@pytest.mark.parametrize(
    ("agents", "period", "staggered"), [(1, 1, False), (1, 5, False), (4, 5, False), (4, 5, True), (4, 1, True)]
)
def test_a_model_names_the_cue_from_whatever_memory_it_is_handed(agents, period, staggered, play, model):
    assert share_right(play, model, agents, period, staggered) == 1


def test_one_that_never_met_such_memory_fails_where_unity_leaves_an_observation_in_it(play, unprepared_model):
    assert share_right(play, unprepared_model, agents=1, period=1) == 1  # the next episode then starts from zeros
    if play(script(SENSORS, [[[step([[0, 0]], [False] * 2)]]], (2,))).spec().ml_agents >= "3":  # 2.x leaves zeros
        assert share_right(play, unprepared_model, agents=1, period=5) < 0.9
