"""A run opens once, and asks of each agent only what its class has written."""

from dataclasses import replace
from unittest import mock

import pytest

from agents import Agent, DQNAgent, Loss, RandomAgent, base
from agents.compile import is_eager
from brains import ActionSpec, BrainSpec, Sensor
from tests.end_to_end.test_docs import Grouped
from tests.support.running import QUICK, run
from trainer import Trainer
from trainer.config import load

PROTOCOLS = ["HasPolicy", "TakesWeights", "MakesActors", "ReceivesChunks", "FollowsSource", "Prepares", "Clones"]


@pytest.fixture(autouse=True)
def results(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def team():
    game = Grouped()
    game.specs = {name: replace(spec, grouped=True) for name, spec in game.specs.items()}
    return game


class Alone(DQNAgent):
    """Its loss does not say that it sums over a team's members."""

    def loss(self, online, target, batch):
        return Loss(*super().loss(online, target, batch)[:2])


@pytest.mark.parametrize(("agent", "has_team_credit"), [("dqn", True), (f"{__name__}:Alone", False)])
def test_the_opening_message_tells_of_team_credit_only_if_it_stays_on(agent, has_team_credit):
    notes = run(f"train --env python:{__name__}:team --agent {agent} --steps 20").stderr
    assert (", with team credit" in notes) == has_team_credit
    assert ("learns without team credit" in notes) != has_team_credit


def test_a_config_file_is_read_once_for_a_new_run_and_once_to_resume(tmp_path):
    (tmp_path / "config.yaml").write_text("env_settings: {env_path: 'builtin:sides'}")
    for flags in ("--steps 20", "--steps 40 --resume"):
        with mock.patch.object(load, "read", side_effect=load.read) as read:
            run(f"train config.yaml {QUICK} {flags}")
        assert read.call_count == 1


def test_eager_mode_lasts_as_long_as_the_session():
    with Trainer("builtin:sides", compile=False):
        assert is_eager()
    assert not is_eager()


def test_our_algorithms_meet_the_protocols_and_a_plain_agent_meets_none():
    class Plain(Agent):
        get_action, step = RandomAgent.get_action, RandomAgent.step

    ours = DQNAgent(BrainSpec("Body", (Sensor("eyes", (2,)),), ActionSpec((2,))), buffer_size=100)
    assert [name for name in PROTOCOLS if isinstance(ours, getattr(base, name))] == PROTOCOLS
    assert isinstance(ours.make_actor(0), base.SendsChunks)
    assert not any(isinstance(Plain(), getattr(base, name)) for name in (*PROTOCOLS, "SendsChunks"))
