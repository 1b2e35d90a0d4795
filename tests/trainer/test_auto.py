"""Which agent a behaviour gets when nobody names one."""

import shutil
from pathlib import Path

import pytest
import yaml

from agents import DQNAgent, R2D2Agent, RecurrentSACAgent, SACAgent
from tests.release_1.probes import STORED
from tests.release_1_1.probes import STORED as STORED_1_1
from tests.support.running import latest, run
from trainer import Trainer
from trainer.config import load_config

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
        ("reach", PPO + MEMORY, RecurrentSACAgent, 16),
        ("sides", PPO + MEMORY, R2D2Agent, 8),
        ("reach", "hyperparameters: {action_bins: 3}" + MEMORY, R2D2Agent, 8),
        ("reach", SAC, SACAgent, 32),
        ("sides", SAC, SACAgent, 32),
        ("sides", SAC + MEMORY, RecurrentSACAgent, 16),
        ("reach", SAC.replace("sac", "recurrent_sac"), RecurrentSACAgent, 32),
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


def test_sac_with_a_memory_keeps_its_values_but_for_a_batch_of_steps():
    Path("c.yaml").write_text(f"behaviors: {{Hand: {{{SAC}{MEMORY}}}}}")
    said = run("train c.yaml --env builtin:reach --steps 40 --set hyperparameters.batch_size=4").stderr
    assert "Hand: recurrent_sac on" in said and "Hand.hyperparameters.batch_size is left out" in said
    Path("c.yaml").write_text(Path("c.yaml").read_text().replace("0.005", "0.01"))
    assert "Hand: recurrent_sac on" in run("train c.yaml --resume --steps 80").stderr
    used = latest("results/reach")["config"]["behaviors"]["Hand"]["hyperparameters"]
    assert (used["tau"], used["init_entcoef"], used["batch_size"]) == (0.01, 0.5, 4)


def test_a_batch_of_steps_is_not_inherited_as_sequences():
    Path("c.yaml").write_text(f"default_settings: {{{SAC}}}\nbehaviors: {{A: {{{MEMORY[2:]}}}, B: {{}}}}")
    sizes = {name: load_config("c.yaml").behavior(name).agent.hyperparameters.batch_size for name in "AB"}
    assert sizes == {"A": 16, "B": 32}


@pytest.mark.parametrize(
    ("section", "as_dict"), [(SAC, False), (SAC, True), (PPO, False), ("trainer_type: auto", False)]
)
def test_a_stored_run_that_got_r2d2_for_continuous_actions_keeps_it(section, as_dict):
    shutil.copytree(STORED_1_1 / "r2d2", "results/old")
    before = latest("results/old")["config"]["behaviors"]["Body"]["hyperparameters"]
    Path("c.yaml").write_text(f"behaviors: {{Body: {{{section}{MEMORY}}}}}")
    config = yaml.safe_load(Path("c.yaml").read_text()) if as_dict else "c.yaml"
    with Trainer.load("results/old", config=config, progress=False) as trainer:
        [agent] = trainer.brain_set.agents()
        updates = agent.num_updates
        trainer.train(trainer.brain_set, steps=40)
    assert type(agent) is R2D2Agent and agent.spec.actions.ranges and agent.num_updates > updates > 0
    assert (agent.hyperparameters.tau, agent.hyperparameters.batch_size) == (before["tau"], before["batch_size"])
    assert "Body: r2d2 on" in run("train c.yaml --run-id old --resume --steps 900").stderr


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
