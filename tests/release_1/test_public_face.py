"""The names, arguments, keys and flags that release 1.0's manual shows remain, but for CHANGELOG.md's upgrade steps."""

import importlib
import json
import pkgutil
from pathlib import Path

import click
import pytest
import yaml

import agents
import cli
from brains import ActionSpec, BrainSpec, Sensor
from brains.trees import without
from tests.release_1 import probes
from tests.release_1.test_runs import NEVER_USED_BY_APEX

FACE = json.loads((probes.STORED / "public.json").read_text(encoding="utf-8"))
UNPRINTED = ("format_version", "resume", "force")  # keys that must be taken, but need not come back the same


def test_names_remain():
    for module, names in FACE["names"].items():
        found = importlib.import_module(module)
        assert [name for name in names if name not in found.__all__ or not hasattr(found, name)] == [], module
    assert all(callable(pkgutil.resolve_name(path)) for path in FACE["paths"])


def accepts_old_calls(function, then):
    now = probes.parameters(function)
    kinds, needed = {name: kind for name, kind, _ in now}, {name for name, _, required in now if required}
    old, new = ([name for name, kind, _ in each if kind.startswith("POSITIONAL")] for each in (then, now))
    passes_on = "VAR_KEYWORD" in kinds.values()
    return (
        new[: len(old)] == old
        and needed <= {name for name, _, required in then if required}
        and all(kind in kinds.values() for _, kind, _ in then if kind.startswith("VAR"))
        and all(name in kinds or passes_on for name, kind, _ in then if kind == "KEYWORD_ONLY")
    )


def test_signatures_accept_the_old_calls():
    # For these two, release 1 showed the (*args, **kwargs) of a __new__. What it accepted was that of their __init__.
    hooks = [
        [name, "POSITIONAL_OR_KEYWORD", False]
        for name in ("state", "transitions", "env", "gamma", "alpha", "lambd", "parameters")
    ]
    real = {
        "agents:HookAgent": [*hooks, ["seed", "KEYWORD_ONLY", False]],
        "brains.envs:Wrapper": [["brains", "POSITIONAL_OR_KEYWORD", False]],
    }
    signatures = (FACE["signatures"] | real).items()
    assert [name for name, then in signatures if not accepts_old_calls(pkgutil.resolve_name(name), then)] == []


def test_members_remain():
    owners = {
        name: pkgutil.resolve_name(f"{module}:{name}") for module, names in FACE["names"].items() for name in names
    }
    owners |= probes.specimens()
    members = [(owner, name) for owner, names in FACE["members"].items() for name in names]
    assert [(owner, name) for owner, name in members if name not in dir(owners[owner])] == []


@pytest.mark.parametrize("kind", FACE["keywords"])
def test_agents_take_the_old_keywords(kind):
    spec = BrainSpec("Body", (Sensor("eyes", (2,)),), ActionSpec((2,)))
    own = {"ApexAgent": {"store_last_q_table": True}, "R2D2Agent": {"rescaling": None}}.get(kind, {})
    keywords = FACE["keywords"][kind]
    if kind == "ApexAgent":
        unused = dict.fromkeys(NEVER_USED_BY_APEX)
        keywords = without(keywords, unused | {"hyperparameters": unused})
    agent = getattr(agents, kind)(spec, **keywords | own | {"gamma": 0.5})
    assert agent.gamma == 0.5


def leaves(tree, path=()):
    if not isinstance(tree, dict | list):
        return {(path, tree)}
    pairs = tree.items() if isinstance(tree, dict) else enumerate(tree)
    return {leaf for key, value in pairs for leaf in leaves(value, (*path, key))}


@pytest.mark.parametrize("kind", FACE["configs"])
def test_config_keys_remain(kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("config.yaml").write_text(FACE["configs"][kind], encoding="utf-8")
    now = leaves(yaml.safe_load(probes.command("train", "config.yaml", "--print-config")))
    lost = leaves(yaml.safe_load(FACE["configs"][kind])) - now
    # An unset key asks for the default, so it is enough that it is taken.
    gone = {"apex": NEVER_USED_BY_APEX, "dqn": ["samples_per_insert", "steps_per_update"]}.get(kind, [])
    assert [path for path, value in lost if value is not None and path[-1] not in (*UNPRINTED, *gone)] == []
    if kind == "dqn":  # the one became the other
        hyper = {path[-1]: value for path, value in now | lost if path[:3] == ("behaviors", "Body", "hyperparameters")}
        steps = hyper["batch_size"] / hyper["samples_per_insert"]
        assert (("behaviors", "Body", "hyperparameters", "steps_per_update"), steps) in now


@pytest.mark.parametrize("name", FACE["commands"])
def test_commands_and_flags_remain(name):
    command = cli.main.get_command(click.Context(cli.main), name) if name else cli.main
    flags = {flag: getattr(each, "is_flag", False) for each in command.params for flag in each.opts}
    assert FACE["commands"][name].items() - flags.items() == set()
    assert "Usage" in probes.command(*name.split(), "-h")
