"""The names, arguments, keys and flags that release 1.1's manual shows remain, but for CHANGELOG.md's upgrade steps."""

import importlib
import json
import pkgutil
import runpy
from pathlib import Path

import click
import pytest
import yaml

import agents
import cli
from brains import ActionSpec, Brain, BrainSet, BrainSpec, Sensor
from tests.release_1 import probes
from tests.release_1.test_public_face import accepts_old_calls, leaves
from tests.release_1_1.probes import STORED
from trainer import Trainer
from trainer.config import load_config

FACE = json.loads((STORED / "public.json").read_text(encoding="utf-8"))
CHANGELOG = (Path(__file__).parents[2] / "CHANGELOG.md").read_text(encoding="utf-8")
UPGRADE_STEPS = CHANGELOG[CHANGELOG.index("## 2.0.0") : CHANGELOG.index("## 1.1.0")]

# The settings that an upgrade step replaces: of every algorithm, and of some.
GONE = ["gate", "batch_doubles_after", "hastened_updates", "exploration_min_steps", "exploration_against_rivals"]
GONE += ["defaults_from"]
EPSILON = [f"exploration_{key}" for key in ("schedule", "half_life", "initial_eps", "final_eps", "steps")]
GONE_FROM = {
    "dqn": ["samples_per_insert", "recency"],
    "apex": ["recency", "prioritized", *EPSILON],
    "r2d2": ["recency"],
    "sac": ["samples_per_insert"],
}
GONE_MEMBERS = ["meet_rivals", "defaults_from"]


def upgraded(tree, kind=None):
    """As a user leaves it who has followed the upgrade steps."""
    if not isinstance(tree, dict):
        return tree
    return {key: upgraded(value, kind) for key, value in tree.items() if key not in (*GONE, *GONE_FROM.get(kind, ()))}


def test_all_that_is_gone_has_an_upgrade_step():
    gone = {*GONE, *GONE_MEMBERS, *(key for keys in GONE_FROM.values() for key in keys)} - set(EPSILON)
    assert [name for name in sorted(gone) if f"`{name}" not in UPGRADE_STEPS] == []


def test_names_and_import_paths_remain():
    for module, names in FACE["names"].items():
        found = importlib.import_module(module)
        assert [name for name in names if name not in found.__all__ or not hasattr(found, name)] == [], module
    for path in FACE["paths"]:
        pkgutil.resolve_name(path)


def test_signatures_accept_the_old_calls():
    signatures = {
        name: [parameter for parameter in then if parameter[0] not in GONE_MEMBERS]
        for name, then in FACE["signatures"].items()
        if is_promised(*owner_and_member(name))
    }
    assert [name for name, then in signatures.items() if not accepts_old_calls(pkgutil.resolve_name(name), then)] == []


def owner_and_member(name):
    return name.partition(":")[2].partition(".")[::2]


def is_promised(owner, member):
    """The stored members are all that share a name with a word of the manual. Some words mean another thing."""
    if member in ("acting_policy", "make_actor", "receive", "set_weights"):  # shown only for our algorithms
        return owner not in ("Agent", "HookAgent", "RandomAgent")
    return member not in ("take_chunks", "advantage_learning", *GONE_MEMBERS)  # an actor's method, and a setting


def test_members_remain():
    owners = {
        name: pkgutil.resolve_name(f"{module}:{name}") for module, names in FACE["names"].items() for name in names
    }
    owners |= probes.specimens() | {name: pkgutil.resolve_name(name) for name in FACE["members"] if ":" in name}
    owners["SACAgent"] = agents.SACAgent(owners["BrainSpec"])
    members = [(owner, name) for owner, names in FACE["members"].items() for name in names if is_promised(owner, name)]
    assert [(owner, name) for owner, name in members if name not in dir(owners[owner])] == []


@pytest.mark.parametrize("name", FACE["keywords"])
def test_agents_take_the_old_keywords(name):
    spec = BrainSpec("Body", (Sensor("eyes", (2,)),), ActionSpec((2,)))
    keywords = upgraded(FACE["keywords"][name], name.removesuffix("Agent").lower())
    assert getattr(agents, name)(spec, **keywords | {"gamma": 0.5}).gamma == 0.5


@pytest.mark.parametrize("kind", FACE["configs"])
def test_config_keys_remain(kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    then = upgraded(yaml.safe_load(FACE["configs"][kind]), kind)
    del then["format_version"]  # so that it counts as written by hand, and is not upgraded
    Path("config.yaml").write_text(yaml.safe_dump(then), encoding="utf-8")
    now = leaves(yaml.safe_load(probes.command("train", "config.yaml", "--print-config")))
    # An unset key asks for the default, so it is enough that it is taken.
    assert [path for path, value in leaves(then) - now if value is not None] == []


@pytest.mark.parametrize("place", FACE["written"])
def test_the_configs_of_its_manual_and_examples_load(place, tmp_path):
    (file := tmp_path / "config.yaml").write_text(
        yaml.safe_dump(upgraded(yaml.safe_load(FACE["written"][place]))), encoding="utf-8"
    )
    load_config(file)


@pytest.mark.parametrize("name", FACE["commands"])
def test_commands_and_flags_remain(name):
    command = cli.main.get_command(click.Context(cli.main), name) if name else cli.main
    flags = {flag: getattr(each, "is_flag", False) for each in command.params for flag in each.opts}
    assert FACE["commands"][name].items() - flags.items() == set()


def test_its_example_of_an_algorithm_still_learns_from_batches():
    algorithm = runpy.run_path(str(STORED / "qr_dqn.py"))["QRDQNAgent"]
    with Trainer("builtin:sides", seed=0, progress=False) as trainer:
        agent = algorithm(trainer.specs["Forager"], quantiles=4, hidden_units=8, buffer_init_steps=50)
        before = agent.get_weights()
        trainer.train(BrainSet([Brain("Forager", [agent])]), steps=150)
    assert agent.num_updates and (agent.get_weights()["layers.4.weight"] != before["layers.4.weight"]).any()
