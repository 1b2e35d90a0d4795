"""A class that shares no code with our algorithms gets the same from the optional methods of `Agent`."""

import copy

import numpy as np
import torch

from agents import Action, Agent
from agents.acting.policies import QPolicy
from agents.networks.grid import ActionGrid
from agents.networks.q import QNetwork
from agents.settings import NetworkSettings
from tests.contract.test_agents import Point, score
from tests.support.running import plain
from tests.trainer.test_actors import stand_in  # noqa: F401
from trainer import Trainer, commands


class Regression(Agent):
    """Fits each action's reward, with no replay."""

    def __init__(self, spec):
        super().__init__(spec)
        grid = ActionGrid(spec, bins=2)
        self.policy = QPolicy(spec, QNetwork(spec, NetworkSettings(hidden_units=16), {}, grid, False), grid)
        torch.nn.init.zeros_(self.policy.network.head.weights[-1])  # so that it cannot begin right by luck
        self.optimizer = torch.optim.SGD(self.policy.network.parameters(), lr=0.05)
        self.unsent = None  # a list on an actor

    def get_action(self, state):
        return self.get_random_action(state) if self.training else Action(self.policy.act(state).value)

    def step(self, experience):
        chunk = experience.state.sensors[0], self.policy.encode(experience.action), experience.reward
        if self.unsent is None:
            self.receive([chunk], len(experience.reward))
        else:
            self.unsent.append(chunk)

    def receive(self, chunks, steps, source=None):
        for seen, columns, rewards in chunks:
            values = self.policy.network([torch.tensor(seen)]).gather(1, torch.tensor(columns).long())
            self.optimizer.zero_grad()
            (values - torch.tensor(rewards)[:, None]).square().mean().backward()
            self.optimizer.step()

    def take_chunks(self):
        chunks, self.unsent = self.unsent, []
        return chunks, sum(len(rewards) for *_, rewards in chunks)

    def acting_policy(self):
        return self.policy

    def make_actor(self, seed, rung=None):
        actor = copy.copy(self)
        actor.policy, actor.rng = self.policy.copy(), np.random.default_rng(seed)
        actor.optimizer, actor.unsent = None, []
        return actor

    def state_dict(self):
        return super().state_dict() | {"weights": self.policy.get_weights()}

    def load_state_dict(self, state):
        super().load_state_dict(state)
        self.policy.set_weights(state["weights"])


def trainer_for(env=Point, section=(), **settings):
    config = {"default_settings": {"trainer_type": f"{__name__}:Regression", **dict(section)}}
    return Trainer(env, 0, config=config, progress=False, **settings)


def test_it_resumes_and_its_checkpoint_exports(tmp_path):
    with trainer_for(run_id="run", results_dir=str(tmp_path)) as trainer:
        assert score(trainer) < 0.8
        trainer.train(trainer.brain_set, steps=600)
        state = plain(trainer.brain_set.agents()[0].state_dict())
    with Trainer.load(tmp_path / "run", Point, progress=False) as trainer:
        assert plain(trainer.brain_set.agents()[0].state_dict()) == state and score(trainer) > 0.9
    assert commands.export(tmp_path / "run", tmp_path / "models") == [tmp_path / "models" / "Pointer.onnx"]


def test_it_plays_against_its_snapshots():
    self_play = {"self_play": {"save_steps": 100, "swap_steps": 50, "team_change": 10**6}}
    with trainer_for(lambda: Point(teams=2), self_play) as trainer:
        trainer.train(trainer.brain_set, steps=150)
        first, second = trainer.session.run.league.brains["Pointer"].pool
    assert plain(first.weights) != plain(second.weights)


def test_it_learns_from_remote_actors(stand_in):  # noqa: F811
    with trainer_for(actors=2) as trainer:
        assert score(trainer) < 0.8
        trainer.train(trainer.brain_set, steps=1200)
        assert score(trainer) > 0.9
