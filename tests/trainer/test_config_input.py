"""Configs as people save them, as mlagents-learn writes them, and with mistakes."""

import contextlib
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from brains.errors import UserError
from trainer.config import load_config

CLEAN = """behaviors:
  Fischä:
    max_steps: 500000
    hyperparameters:
      learning_rate: 0.0001
      double: false
"""
PPO = """behaviors:
  Jumper:
    trainer_type: ppo
    hyperparameters: {batch_size: 2048, buffer_size: 20480, learning_rate: 3e-4, beta: 0.005, epsilon: 0.2}
    network_settings: {hidden_units: 256, vis_encode_type: simple, memory: {sequence_length: 8}}
    reward_signals:
      extrinsic: {gamma: 0.9}
      gail: {demo_path: a.demo}
      rnd: {gamma: 0.99, strength: 0.01, encoding_size: 32}
    behavioral_cloning: {demo_path: a.demo}
    self_play: {window: 3}
    max_steps: 1.0e8
    summary_freq: 1000
    time_horizon: 64
"""
# The shape of the configuration.yaml in a results folder of mlagents-learn.
RESULTS = """default_settings: null
behaviors:
  Ball:
    trainer_type: sac
    hyperparameters: {batch_size: 512, buffer_size: 200000, tau: 0.005, init_entcoef: 0.1}
    network_settings: {normalize: true, memory: null, goal_conditioning_type: hyper, deterministic: false}
    reward_signals:
      extrinsic: {gamma: 0.99, strength: 1.0, network_settings: {hidden_units: 128, memory: null}}
    init_path: null
    even_checkpoints: false
    threaded: false
    self_play: null
    behavioral_cloning: null
env_settings: {env_path: null, env_args: null, base_port: 5005, num_envs: 1, num_areas: 1, timeout_wait: 60, seed: -1,
  max_lifetime_restarts: 10, restarts_rate_limit_n: 1, restarts_rate_limit_period_s: 60}
engine_settings: {width: 84, height: 84, quality_level: 5, time_scale: 20, target_frame_rate: -1,
  capture_frame_rate: 60, no_graphics: false, no_graphics_monitor: false}
environment_parameters:
  mass:
    curriculum:
    - value: {sampler_type: constant, sampler_parameters: {seed: 3, value: 2.0}}
      name: mass
      completion_criteria: null
checkpoint_settings: {run_id: ppo, initialize_from: null, load_model: false, resume: false, force: false,
  train_model: false, inference: false, results_dir: results}
torch_settings: {device: null}
debug: false
"""
TAGGED = """behaviors: !!python/object/apply:mlagents.trainers.settings.DefaultTrainerDict
  args:
  - !!python/name:mlagents.trainers.settings.TrainerSettings ''
  dictitems:
    Runner:
      trainer_type: ppo
      max_steps: 1000
"""


@pytest.fixture
def load(tmp_path):
    def load(text, **layers):
        path = tmp_path / "config.yaml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_config(path, **layers)

    return load


VARIANTS = {
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "exponents": CLEAN.replace("500000", "5e5").replace("0.0001", "1e-4"),
    "dotted exponents": CLEAN.replace("500000", "5.0e5").replace("0.0001", "1.E-4"),
    "underscores": CLEAN.replace("500000", "500_000").replace("0.0001", ".0001"),
    "leading zero": CLEAN.replace("500000", "0500000"),
    "quotes": CLEAN.replace("500000", "'500000'").replace("0.0001", '"1e-4"').replace("false", "'false'"),
    "quoted exponent": CLEAN.replace("500000", "'5e5'"),
    "no": CLEAN.replace("false", "No"),
    "document marks": f"---\n{CLEAN}...\n",
    "empty sections": CLEAN + "    network_settings:\n    reward_signals:\nenv_settings:\nenv_wrappers:\n",
    "anchors": "behaviors:\n  A: &a {max_steps: 5e5, hyperparameters: {n_step: 1}}\n"
    "  Fischä: {<<: *a, hyperparameters: {learning_rate: 1e-4, double: false}}",
}


@pytest.mark.parametrize("text", VARIANTS.values(), ids=VARIANTS)
def test_a_file_means_the_same_however_it_was_saved(load, text):
    assert load(text).behavior("Fischä").agent_keywords() == {
        "max_steps": 500_000,
        "hyperparameters": {"learning_rate": 1e-4, "double": False},
    }


def test_an_empty_section_keeps_the_defaults(load):
    config = load("default_settings: {hyperparameters: {n_step: 9}}\nbehaviors:\n  A:\n    hyperparameters:\n")
    assert config.behavior("A").agent_keywords() == {"hyperparameters": {"n_step": 9}}


def test_ppo_needs_no_flag(load):
    for text, agents in [(PPO, []), (PPO, ["Other=dqn"]), (PPO.replace("    trainer_type: ppo\n", ""), [])]:
        jumper = load(text, agents=agents).behavior("Jumper")
        assert (jumper.trainer_type, jumper.hyperparameters) == ("r2d2", None)  # it has a memory


def test_what_means_the_same_carries_over_from_ppo(load, caplog):
    jumper = load(PPO, agents=["r2d2"], sets=["hyperparameters.batch_size=8"]).behavior("Jumper")
    assert jumper.agent_keywords() == {
        "max_steps": 100_000_000,
        "hyperparameters": {"batch_size": 8},
        "network_settings": {"memory": {"sequence_length": 8}},
        "reward_signals": {
            "extrinsic": {"gamma": 0.9},
            "rnd": {"network_settings": {"hidden_units": 32}},
        },
        "behavioral_cloning": {"demo_path": [str(Path("a.demo").absolute())]},
    }
    assert (jumper.self_play.window, jumper.summary_freq) == (3, 1000)
    [note] = caplog.messages
    for key in ("epsilon", "beta", "buffer_size", "batch_size", "gail", "behavioral_cloning", "rnd.strength"):
        assert note.count(key) == 1


@pytest.mark.parametrize(
    "text",
    [
        "default_settings: {trainer_type: poca}\nbehaviors: {A: {hyperparameters: {buffer_size: 2048}}}",
        "default_settings: {hyperparameters: {buffer_size: 2048}}\nbehaviors: {A: {trainer_type: ppo}}",
        "default_settings: {hyperparameters: {buffer_size: 2048, lambd: 0.9}}",
    ],
)
def test_ppos_sizes_do_not_come_in_by_inheritance(load, text):
    assert load(text, agents=["dqn"]).behavior("A").agent_keywords() == (
        {"team_credit": True} if "poca" in text else {}
    )


def test_a_half_converted_file_gets_a_warning(load, caplog):
    load(PPO.replace("ppo", "r2d2"))
    assert "Jumper has keys of PPO. Remove batch_size, buffer_size, learning_rate too" in caplog.text


def test_a_resumed_run_keeps_its_agent_beside_a_ppo_file(load):
    stored = load(PPO, agents=["r2d2"])
    assert load(PPO, base=stored.to_dict()) == stored


def test_the_config_in_mlagents_learns_results_loads(load, caplog):
    config = load(RESULTS, agents=["dqn"])
    assert config.behavior("Ball").agent_keywords()["hyperparameters"] == {"buffer_size": 200_000}
    assert (config.env_settings.seed, config.torch_settings.device) == (0, "auto")
    assert config.environment_parameters["mass"].curriculum[0].value.resolve(0) == 2.0
    assert "behavioral_cloning" not in caplog.text and "memory" not in caplog.text


def test_the_flags_that_mlagents_learn_stored_are_left_out(load, caplog):
    flagged = RESULTS.replace("resume: false, force: false", "resume: true, force: true")
    flagged = flagged.replace("initialize_from: null", "initialize_from: a").replace("path: null\n", "path: a.pt\n")
    assert load(flagged, agents=["dqn"]) == load(RESULTS, agents=["dqn"])
    assert [key for key in ("force", "resume", "initialize_from", "init_path") if key not in caplog.messages[0]] == []
    assert "force" not in caplog.messages[1]
    assert load("checkpoint_settings: {force: true}").checkpoint_settings.force  # in a file that a person wrote


def test_the_tagged_form_loads(load):
    assert load(TAGGED, agents=["dqn"]).behavior("Runner").max_steps == 1000
    assert not load(TAGGED.partition("  dictitems")[0]).behaviors


def test_a_type_may_be_in_any_letter_case(load):
    assert load(PPO.replace("ppo", "PPO"), agents=["Jumper=R2D2"]) == load(PPO, agents=["Jumper=r2d2"])
    assert load("behaviors: {A: {trainer_type: Apex}}").behavior("A").trainer_type == "apex"
    assert load_config(agents=["My:Agent"]).behavior("A").trainer_type == "My:Agent"


@pytest.mark.parametrize(
    ("kind", "rnd", "kept"),
    [
        ("ppo", "strength: 0.01", {}),
        ("ppo", "strength: 0", {"strength": 0}),
        ("dqn", "strength: 0.01, gamma: 0.99", {}),
        ("dqn", "strength: 0.01", {"strength": 0.01}),
    ],
)
def test_rnd_keeps_only_a_strength_that_was_meant_for_ours(load, kind, rnd, kept):
    config = load("behaviors: {A: {trainer_type: " + kind + ", reward_signals: {rnd: {" + rnd + "}}}}", agents=["dqn"])
    assert config.behavior("A").reward_signals["rnd"] == kept


def test_unitys_own_configs_load(data_dir):
    paths = sorted((data_dir / "configs").glob("*.yaml"))
    assert paths
    for path in paths:
        for name, written in yaml.safe_load(path.read_bytes())["behaviors"].items():
            plugin = written["trainer_type"] == "dqn"
            keywords = load_config(path, agents=[] if plugin else ["r2d2"]).behavior(name).agent_keywords()
            assert keywords["max_steps"] == written["max_steps"]
            is_on_policy = written["trainer_type"] in ("ppo", "poca")
            for key in ("hidden_units", "num_layers", "normalize"):
                expected = None if is_on_policy else written["network_settings"].get(key)
                assert keywords.get("network_settings", {}).get(key) == expected
            assert keywords["reward_signals"]["extrinsic"] == written["reward_signals"]["extrinsic"]
            if written["trainer_type"] != "sac":
                assert keywords.get("hyperparameters") == (written["hyperparameters"] if plugin else None)


def lessons(text):
    return f"environment_parameters: {{wall: {{curriculum: [{text}]}}}}"


def sampler(kind, parameters):
    return f"environment_parameters: {{mass: {{sampler_type: {kind}, sampler_parameters: {{{parameters}}}}}}}"


ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 29))
MISTAKES = [
    (CLEAN.replace("learning_rate", "lerning_rate"), r"line 5: behaviors.Fischä.hyperparameters.lern.*'learning_rate'"),
    (CLEAN.replace("behaviors", "behaviours"), r"line 1: behaviours: unknown key. Did you mean 'behaviors'"),
    (CLEAN.replace("max_steps", "batch_size"), r"line 3: .*Its place is hyperparameters.batch_size"),
    (CLEAN.replace("max_steps", "time_horizn"), r"Did you mean 'time_horizon'"),
    (CLEAN.replace("double", "hidden_units"), r"Its place is network_settings.hidden_units"),
    (CLEAN.replace("double: false", "dubble:"), r"line 6: .*Did you mean 'double'"),
    (CLEAN + "    max_steps: 7\n", r"line 7: duplicate key behaviors.Fischä.max_steps, also on line 3"),
    (CLEAN.replace("0.0001", "0,0001"), r"line 5: .*must be a number.*'0,0001'"),
    (CLEAN.replace("0.0001", "-1"), r"line 5: .*must be greater than 0, but is -1"),
    (CLEAN.replace("0.0001", ".nan"), r"finite"),
    (CLEAN.replace("0.0001", "yes"), r"learning_rate: must be a number, not true or false"),
    (CLEAN.replace("500000", "500.5"), r"max_steps: must be a valid integer"),
    (CLEAN.replace("500000", "1:30"), r"max_steps: must be a number"),
    (CLEAN.replace("500000", "9" * 5000), r"max_steps: must be a finite number"),
    (CLEAN.replace("    max", "\tmax"), r"line 3: .*spaces in place of tabs"),
    (CLEAN.replace("  ", "\xa0\xa0"), r"line 2: .*no-break space"),
    (CLEAN.replace("max_steps: ", "max_steps:\xa0"), r"no-break spaces"),
    ('a: "\\U7fffffff"', r"backslashes in single quotes"),
    (CLEAN.encode("cp1252"), r"Save it as UTF-8"),
    (CLEAN + "---\n" + CLEAN, r"line 7: not valid YAML"),
    ('env_settings: {env_path: "C:\\Users\\game.exe"}', r"single quotes"),
    ("default_settings: {hyperparameters: {n_step: 0}}\nbehaviors: {A: }", r"default_settings.hyperparameters.n_step"),
    ("behaviors: {A: {trainer_type: dqm}}", r"unknown algorithm 'dqm'. Did you mean 'dqn'"),
    ("behaviors: {A: {trainer_type: random, hyperparameters: {nstep: 1}}}", r"Did you mean 'n_step'"),
    ("behaviors: {A: {self_play: true}}", r"self_play: must be a section.*\{\}"),
    ("behaviors: {A: {mirror: {observations: {eyes: {flip: [0]}}}}}", r"eyes.flip: unknown key.*flip_axes"),
    ("behaviors: {trainer_type: dqn}", r"Indent it below a behaviour's name"),
    ("behaviors:\n  A?team=0: {max_steps: 1}\n  A?team=1: {max_steps: 2}", r"teams share one brain"),
    ("behaviors: {A?team=0: }", r"put quotes around"),
    ("default_settings: {reward_signals: {extrinsic: {gamma: 0,99}}}", r"extrinsic.99: .*decimal point"),
    ("default_settings: {max_steps: 500,000}", r"no commas"),
    ("default_settings: {hyperparameters: {n_step:3}}", r"space after the colon"),
    ("environment_parameters: {mass: 1,5}", r"environment_parameters.5: must be a number"),
    ("behaviors: [A]", r"behaviors: must be a section"),
    ("default: {trainer: ppo, gamma: 0.9}\nRunner: {max_steps: 1.0e6}", r"before mlagents 0.17.*upgrade_config"),
    ("default_setings: {max_steps: 5}", r"Did you mean 'default_settings'"),
    (TAGGED.replace("max_steps: 1000", "max_steps: !!python/name:os.getcwd ''"), r"line 7: .*plain values only"),
    (f"```yaml\n{CLEAN}```", r"line 1: .*code fence"),
    ("- a", r"is not a config"),
    ("format_version: 4\nnovelty: 1", r"format 4.*Upgrade"),
    ("env_wrappers: [{reward_clip: , min_r: 0}]", r"item 1 must be a name"),
    ("env_settings: {base_port: 70000}", r"env_settings.base_port: must be less"),
    ("environment_parameters: {mass: heavy}", r"environment_parameters.mass: must be a number"),
    ("environment_parameters: {mass: {curiculum: []}}", r"Did you mean 'curriculum'"),
    ("environment_parameters: {mass: {sampler_typ: uniform}}", r"Did you mean 'sampler_type'"),
    (sampler("uniform", "min_value: 3, max_value: 2"), r"minimum 3 is above the maximum 2"),
    (sampler("uniform", "mean: 3"), r"a uniform sampler has no `mean`"),
    (sampler("multirangeuniform", "intervals: [[2, 1]]"), r"minimum 2 is above"),
    (lessons("{name: A, value: 1}, {name: B, value: 2}"), r"lesson 'A' is not the last"),
    (lessons("{value: 1, completion_criteria: {behaviour: A}}"), r"Did you mean 'behavior'"),
    (lessons("{value: 1, completion_criteria: {behavior: A, measure: progress, threshold: 9}}"), r"0 to 1"),
    ("behaviors: !!python/object/apply:os.getcwd []", r"plain values only"),
    ("#" * 1_000_001, r"too large"),
    ("[" * 100_000, r"nested more than 32"),
    ("a: &a [*a]", r"nested more than 32"),
    ("a: &a {<<: *a}", r"nested more than 32"),
    (ALIAS_BOMB, r"too large"),
    (f"a: &a {'x' * 10_000}\nb: [{'*a, ' * 200}]", r"too large"),
]


@pytest.mark.parametrize(("text", "message"), MISTAKES, ids=[message for _, message in MISTAKES])
def test_a_mistake_is_named(load, text, message):
    with pytest.raises(UserError, match=message) as caught:
        load(text)
    assert "config.yaml" in str(caught.value)


def test_a_misspelt_key_of_ppo_is_an_error(load):
    with pytest.raises(UserError, match=r"line 4: .*epsilom: unknown key. Did you mean 'epsilon'"):
        load(PPO.replace("epsilon", "epsilom"), agents=["dqn"])


@pytest.mark.parametrize("kind", ["PP0", "ppo."])
def test_a_flag_does_not_hide_a_misspelt_type(load, kind):
    with pytest.raises(UserError, match=r"line 3: .*Did you mean 'ppo'"):
        load(PPO.replace("ppo", kind), agents=["dqn"])


def test_a_parameter_may_be_quoted(load):
    assert load("environment_parameters: {mass: '1e1'}").to_dict()["environment_parameters"] == {"mass": 10}


def test_an_empty_file_gets_a_note(load, caplog):
    assert load("# nothing") == load_config()
    assert "is empty" in caplog.text


def test_a_missing_file_is_named(tmp_path):
    for path in (tmp_path / "none.yaml", tmp_path):
        with pytest.raises(UserError, match="Cannot read the config"):
            load_config(path)
    (tmp_path / "game.yaml").touch()
    with pytest.raises(UserError, match=r"Did you mean 'game\.yaml'"):
        load_config(tmp_path / "game.yml")


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--set n_step=3", r"Did you mean 'hyperparameters.n_step'"),
        ("--set seed=3", r"Did you mean 'env_settings.seed'"),
        ("--set hyperparamters.n_step=3", r"Did you mean 'hyperparameters.n_step'"),
        ("--set Other.max_step=3", r"Did you mean 'max_steps'"),
        ("--set Fischä.max_step=3", r"Did you mean 'max_steps'"),
        ("--set hyperparameters.gamma=0.9", r"Its place is reward_signals.extrinsic.gamma"),
        ("--set hyperparameters.learning_rate=fast", r"must be a number"),
        ("--set Fischä.hyperparameters.learning_rate=0", r"greater than 0"),
        ("--set max_steps", r"write KEY=VALUE"),
        ("--set max_steps=[", r"not valid YAML"),
        ("--set .max_steps=1", r"joined by dots"),
        ("--agent r2d3", r"Did you mean 'r2d2'"),
        ("--agent ppo", r"--agent dqn"),
        ("--agent Fischä=", r"BRAIN=r2d2"),
    ],
)
def test_a_bad_flag_is_blamed(load, flag, message):
    option, value = flag.split()
    with pytest.raises(UserError, match=message) as caught:
        load(CLEAN, **{"sets" if option == "--set" else "agents": [value]})
    assert str(caught.value).startswith(flag)


def places(tree, keys=()):
    for key, value in enumerate(tree) if isinstance(tree, list) else tree.items() if isinstance(tree, dict) else ():
        yield (*keys, key)
        yield from places(value, (*keys, key))


ODD_VALUES = st.sampled_from([None, True, -1, 1e300, "", "ppo", "a:b", [], [[1]], {}, {"x": None}, {"value": {"y": 1}}])


@settings(max_examples=80)
@given(keys=st.sampled_from(list(places(yaml.safe_load(RESULTS)))), value=ODD_VALUES, agent=st.booleans())
def test_any_value_anywhere_loads_or_gets_a_message(tmp_path_factory, keys, value, agent):
    node = tree = yaml.safe_load(RESULTS)
    for key in keys[:-1]:
        node = node[key]
    node[keys[-1]] = value
    path = tmp_path_factory.getbasetemp() / "odd.yaml"
    path.write_text(yaml.safe_dump(tree))
    config = None
    with contextlib.suppress(UserError):
        config = load_config(path, agents=["dqn"] * agent)
    assert config is None or load_config(base=config.to_dict()) == config
