"""What every algorithm gets from the rest of the product: each one of the registry, and one from outside."""

import copy
import pickle

import numpy as np
import pytest

from agents.registry import AGENTS
from brains import ActionSpec, Brain, BrainSpec, Sensor, UserError
from brains.envs import DECIDES, TERMINATED, Env, Rows, Tick
from examples.qr_dqn import QRDQNAgent
from tests.support.feeding import RICH, SMALL, random_states
from tests.support.running import plain
from tests.trainer.test_actors import stand_in  # noqa: F401
from tests.trainer.test_export import SPECS, agreement, exported, lively
from trainer import Trainer
from trainer.export import export_brain

LEARNERS = {name: cls for name, cls in AGENTS.items() if cls.Settings} | {"examples.qr_dqn:QRDQNAgent": QRDQNAgent}
MIRROR = {
    "observations": {"cue": {"negate": [0]}},
    "discrete_actions": {0: {"swap": [[0, 1]]}},
    "continuous_actions": {"negate": [0]},
}
learners = pytest.mark.parametrize("name", LEARNERS)


class Point(Env):
    """Episodes of one step, which give 0.5 for naming the side of a cue, and 0.5 for pushing towards it."""

    def __init__(self, sides=(-1, 1), teams=1):
        actions = ActionSpec((2,), ((-1.0, 1.0),))
        self.specs = {"Pointer": BrainSpec("Pointer", (Sensor("cue", (1,)),), actions)}
        self.sides, self.teams, self.rng = sides, [body % teams for body in range(4)], np.random.default_rng(0)

    def reset(self, train_mode=True):
        self.cues = self.rng.choice(self.sides, (4, 1)).astype(np.float32)
        return self.tick(DECIDES, [0.0] * 4)

    def step(self, actions):
        (named, push), cues = actions["Pointer"].T, self.cues[:, 0]
        return self.tick(TERMINATED, ((2 * named - 1 == cues) / 2 + (push * cues > 0) / 2).tolist())

    def tick(self, status, rewards):
        rows = Rows(list(range(4)), [status] * 4, (self.cues,), rewards, teams=self.teams)
        return Tick({"Pointer": rows}, over=status != DECIDES)


def trainer_for(name, env=Point, section=(), **settings):
    hyperparameters = {"buffer_init_steps": 64, "batch_size": 16, "steps_per_update": 2, "buffer_size": 4000}
    small = {"hyperparameters": hyperparameters, "network_settings": {"hidden_units": 32}}
    config = {"default_settings": {"trainer_type": name, **small, **dict(section)}}
    return Trainer(env, 0, config=config, progress=False, **settings)


def train(trainer, name, steps):
    """Of Ape-X's four agents only one explores much, so it needs longer."""
    trainer.train(trainer.brain_set, steps=steps * (2 if name == "apex" else 1))


def score(trainer):
    with Trainer(Point, progress=False) as both_sides:
        return both_sides.evaluate(trainer.brain_set, 20)[1]


@pytest.mark.parametrize("name", [*LEARNERS, "random"])
def test_it_acts_legally(name):
    agent = LEARNERS[name](RICH, hidden_units=SMALL["hidden_units"]) if name in LEARNERS else AGENTS[name](RICH)
    state = random_states(RICH, np.random.default_rng(0), range(200), [0] * 200)
    actions = [agent.get_action(state).value, agent.get_random_action(state).value]
    agent.set_mode("eval")
    for action in [*actions, agent.get_action(state).value]:
        assert action.shape == (200, 3) and abs(action[:, 2]).max() <= 1
        for branch, span in enumerate(RICH.actions.spans):
            assert state.masks[np.arange(200), span.start + action[:, branch].astype(int)].all()


@learners
def test_it_learns_then_saves_and_resumes_whole(name, tmp_path):
    with trainer_for(name, run_id="run", results_dir=str(tmp_path)) as trainer:
        assert score(trainer) < 0.8
        train(trainer, name, 600)
        assert score(trainer) > 0.9
        state = plain(trainer.brain_set.agents()[0].state_dict())
    assert (tmp_path / "run" / "Pointer.onnx").is_file()
    with pytest.raises(UserError, match=r"cannot change.*hidden_units"):
        Trainer.load(tmp_path / "run", Point, config={"default_settings": {"network_settings": {"hidden_units": 8}}})
    with Trainer.load(tmp_path / "run", Point, progress=False) as trainer:
        [agent] = trainer.brain_set.agents()
        assert plain(agent.state_dict()) == state
        updates = agent.num_updates
        trainer.train(trainer.brain_set, steps=40)
        assert agent.num_updates > updates and score(trainer) > 0.9


@learners
def test_it_exports_its_greedy_play(name, tmp_path):
    agent = lively(LEARNERS[name], SPECS["hybrid"])
    assert agreement(agent, exported(agent, tmp_path), 3) == 1
    assert export_brain(Brain("A", [pickle.loads(pickle.dumps(agent.make_actor(0)))]), tmp_path)


@learners
def test_it_freezes_as_an_opponent(name):
    self_play = {"self_play": {"save_steps": 200, "swap_steps": 10**6, "team_change": 10**6}}
    with trainer_for(name, lambda: Point(teams=2), self_play) as trainer:
        [agent] = trainer.brain_set.agents()
        first = copy.deepcopy(agent.get_weights())
        trainer.train(trainer.brain_set, steps=300)
        member = trainer.session.run.league.brains["Pointer"]
    assert agent.replay.items == 300 and len(member.pool) == 2
    assert plain(member._frozen.acting_policy().get_weights()) == plain(first) != plain(agent.get_weights())


@learners
def test_a_mirror_teaches_it_the_side_that_it_never_saw(name):
    scores = []
    for section in ({"mirror": MIRROR}, {}):
        with trainer_for(name, lambda: Point(sides=(1,)), section) as trainer:
            train(trainer, name, 500)
            scores.append(score(trainer))
    assert scores[0] > 0.9 and scores[1] < 0.8


@learners
def test_it_learns_from_remote_actors(name, stand_in):  # noqa: F811
    with trainer_for(name, actors=2) as trainer:
        train(trainer, name, 600)
        assert trainer.brain_set.agents()[0].replay.items >= 600
        assert score(trainer) > 0.9
