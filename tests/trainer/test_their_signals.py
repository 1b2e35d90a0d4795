"""The `reward_signals` of mlagents-learn keep their meaning, and so do ours."""

from pathlib import Path

import pytest

from trainer.config import load_config

GAIL = "gail: {demo_path: a.demo, use_actions: true, strength: 0.01}"


@pytest.fixture
def load(tmp_path):
    def load(own, default=None):
        text = f"behaviors: {{A: {{{own}}}}}" + (f"\ndefault_settings: {{{default}}}" if default else "")
        (tmp_path / "c.yaml").write_text(text)
        return load_config(tmp_path / "c.yaml")

    return load


def reward(config, name="A"):
    return config.behavior(name).agent.reward_signals.extrinsic.strength


def imitation(config, name="A"):
    cloning = config.behavior(name).agent.behavioral_cloning
    return cloning and ([Path(path).name for path in cloning.demo_path], cloning.strength, cloning.steps)


@pytest.mark.parametrize(
    ("own", "default", "strength"),
    [
        ("trainer_type: ppo", None, 1),
        ("trainer_type: ppo, reward_signals: {rnd: {}}", None, 0),
        ("trainer_type: ppo, reward_signals: {rnd: {}, extrinsic: {}}", None, 1),
        ("trainer_type: ppo, reward_signals: {rnd: {}, extrinsic: }", None, 1),
        ("trainer_type: sac, time_horizon: 64, reward_signals: {rnd: {}}", None, 0),
        (f"reward_signals: {{{GAIL}}}", None, 0),
        ("reward_signals: {rnd: {}}", "trainer_type: ppo", 1),  # their default_settings bring `extrinsic` along
        ("max_steps: 9", "trainer_type: ppo, reward_signals: {rnd: {}}", 0),
        ("reward_signals: {extrinsic: {gamma: 0.9}}", "trainer_type: ppo, reward_signals: {rnd: {}}", 1),
        ("reward_signals: {extrinsic: {strength: 3}}", "trainer_type: ppo, reward_signals: {rnd: {}}", 3),
        ("reward_signals: {rnd: {strength: 1.0}}", None, 1),  # ours, from here on
        ("trainer_type: dqn, reward_signals: {rnd: {}}", None, 1),
        ("trainer_type: sac, reward_signals: {rnd: {}}", None, 1),
    ],
)
def test_without_extrinsic_their_config_has_no_game_reward(load, caplog, own, default, strength):
    config = load(own, default)
    assert reward(config) == reward(load_config(base=config.to_dict())) == strength
    assert strength or "have no `extrinsic`" in caplog.text


@pytest.mark.parametrize(
    ("signals", "cloning", "expected"),
    [
        (f"extrinsic: {{}}, {GAIL}", "null", (["a.demo"], 0.01)),
        ("gail: {demo_path: a.demo, use_actions: true}", "null", (["a.demo"], 1)),
        ("extrinsic: {}, gail: {demo_path: a.demo}", "null", (["a.demo"], 0)),
        ("extrinsic: {}, gail: {demo_path: a.demo, use_actions: false, strength: 1}", "null", (["a.demo"], 0)),
        ("extrinsic: {}, gail: {demo_path: a.demo, use_actions: true, strength: 0}", "null", None),
        (f"extrinsic: {{}}, {GAIL}", "{demo_path: b.demo, strength: 0.5}", (["b.demo"], 0.5)),
    ],
)
def test_gail_is_imitated_no_more_than_it_asks(load, signals, cloning, expected):
    found = imitation(load(f"trainer_type: ppo, reward_signals: {{{signals}}}, behavioral_cloning: {cloning}"))
    assert (found and found[:2]) == expected


def test_cloning_never_fades_unless_it_is_told_to(load):
    assert imitation(load("trainer_type: ppo, behavioral_cloning: {demo_path: a.demo}")) == (["a.demo"], 1, 0)


def test_cloning_lasts_where_it_stands_in_for_the_only_signal(load):
    cloning = "behavioral_cloning: {demo_path: a.demo, steps: 50000}"
    assert imitation(load(f"reward_signals: {{{GAIL}}}, {cloning}")) == (["a.demo"], 1, 0)
    assert imitation(load(f"reward_signals: {{{GAIL}, extrinsic: {{}}}}, {cloning}")) == (["a.demo"], 1, 50_000)


def test_what_gail_means_for_the_defaults_does_not_leak_into_a_behaviour(load):
    default = "reward_signals: {extrinsic: {}, gail: {demo_path: a.demo}}"
    config = load("behavioral_cloning: {demo_path: b.demo}", default)
    assert imitation(config)[:2] == (["b.demo"], 1) and imitation(config, "Other")[:2] == (["a.demo"], 0)
    assert imitation(load("reward_signals: {gail: {use_actions: true}}", default))[:2] == (["a.demo"], 1)
