"""Which agent a behaviour gets when nobody names one."""

import shutil
from pathlib import Path

import pytest

from agents import DQNAgent, R2D2Agent, SACAgent
from tests.release_1.probes import STORED
from tests.support.running import latest, run
from trainer import Trainer

PPO = "trainer_type: ppo, hyperparameters: {beta: 0.01, batch_size: 2048}"
SAC = "trainer_type: sac, hyperparameters: {tau: 0.005, init_entcoef: 0.5, batch_size: 32}"
MEMORY = ", network_settings: {memory: {memory_size: 8}}"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("scene", "section", "cls", "batch_size"),
    [
        ("reach", "", SACAgent, 128),
        ("sides", "", DQNAgent, 64),
        ("reach", "hyperparameters: {action_bins: 3}", DQNAgent, 64),
        ("reach", "hyperparameters: {target_update_period: 9}", DQNAgent, 64),
        ("reach", "hyperparameters: {samples_per_insert: 4}", SACAgent, 128),
        ("reach", PPO, SACAgent, 128),
        ("sides", PPO.replace("ppo", "poca"), DQNAgent, 64),
        ("reach", PPO + MEMORY, R2D2Agent, 8),
        ("reach", SAC, SACAgent, 32),
        ("sides", SAC, SACAgent, 32),
        ("sides", SAC + MEMORY, R2D2Agent, 8),
    ],
)
def test_the_agent_follows_the_actions_and_the_config(scene, section, cls, batch_size):
    name = {"reach": "Hand", "sides": "Forager"}[scene]
    Path("c.yaml").write_text(f"behaviors: {{{name}: {{{section}}}}}")
    with Trainer(f"builtin:{scene}", config="c.yaml") as trainer:
        [agent] = trainer.brain_set.agents()
    assert (type(agent), agent.hyperparameters.batch_size) == (cls, batch_size)


@pytest.mark.parametrize(("flags", "kind", "tau"), [("", "sac", 0.005), ("--agent dqn", "dqn", None)])
def test_the_run_says_what_it_chose_and_keeps_it(flags, kind, tau):
    Path("c.yaml").write_text(f"behaviors: {{Hand: {{{SAC}}}}}")
    assert f"Hand: {kind} on" in run(f"train c.yaml --env builtin:reach --steps 40 {flags}").stderr
    for again in ("c.yaml", ""):
        assert f"Hand: {kind} on" in run(f"train {again} --resume --steps 80").stderr
        assert latest("results/reach")["config"]["behaviors"]["Hand"]["hyperparameters"]["tau"] == tau


def test_a_run_of_release_1_lends_its_weights_to_an_agent_that_they_fit():
    shutil.copytree(STORED / "defaults", "results/old")
    with Trainer.load("results/old", learning=False) as old:
        [(name, spec)], source = old.specs.items(), old.config.env_settings.env_path
        old.reset_env()
        states = old.get_next_states(old.brain_set)[name]
        values = old.brain_set.agents()[0].q_values(states)
    width = latest("results/old")["config"]["behaviors"][name]["network_settings"]["hidden_units"]
    config = {"default_settings": {"network_settings": {"hidden_units": width}}}
    with Trainer(source, config=config, initialize_from="old") as new:
        assert new.specs[name] == spec
        assert new.brain_set.agents()[0].q_values(states) == pytest.approx(values)
