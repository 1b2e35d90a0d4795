"""Turns what earlier releases stored into today's form, with `agents.migrations` for what their agents stored.

No other module reads a stored key with a default. Format 1 is release 1.0's, and format 2 release 1.1's.
"""

import re
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from agents import migrations
from brains.envs.opening import is_build
from brains.specs import BrainSpec
from brains.trees import Tree, find, merge, stated, without
from trainer.storage.file_format import FORMAT_VERSION

# What holds where a release did not store the key.
_SPEC = {"grouped": None, "takes_turns": False, "ml_agents": None}
_SENSOR = {"white": 255.0, "stack": 1, "floats": False, "gain": 1.0, "goal": False}


def upgrade(tree: Tree) -> Tree:
    """The tree of a checkpoint in any format. Its parts are changed in place, as a replay buffer may be large."""
    if (version := tree["format_version"]) == FORMAT_VERSION:
        return tree
    env_settings = _env_settings(tree)  # first, as it goes by what the sensors lack
    for brain in tree["brains"]:
        brain["spec"] = _upgrade_spec(brain["spec"])
        if interface := brain.setdefault("interface", None):
            interface["spec"] = _upgrade_spec(interface["spec"])
    _upgrade_run(tree["run"])
    config = tree["config"] | _upgrade_agents(tree, version) | {"env_settings": env_settings}
    return tree | {"format_version": FORMAT_VERSION, "config": config | {"format_version": FORMAT_VERSION}}


def upgrade_rows(rows: Sequence[Mapping[str, Any]], spec: BrainSpec) -> list[Mapping[str, Any]]:
    """A brain's metrics. Releases 1.0 and 1.1 logged each continuous action as one more branch, after the discrete."""
    discrete = len(spec.actions.branches)

    @cache
    def renamed(tag: str) -> str:
        match = re.fullmatch(r"Actions/Branch (\d+)/(\d+)", tag)
        if not match or int(match[1]) < discrete:
            return tag
        return f"Actions/Continuous {int(match[1]) - discrete}/{match[2]}"

    return [{**row, "values": {renamed(tag): value for tag, value in row["values"].items()}} for row in rows]


def is_model_of_1_0(model: Any) -> bool:
    """Release 1.0 did not sign its ONNX models. Only they end in a node without a name."""
    return any(not node.name and "deterministic_" in str(node.output) for node in model.graph.node[-1:])


def _upgrade_spec(spec: Tree | None) -> Tree | None:
    return spec and _SPEC | spec | {"sensors": [_SENSOR | sensor for sensor in spec["sensors"]]}


def _upgrade_run(run: Tree) -> None:
    run["starts"] = {"pending": [], "lesson_began": {}, "lesson_settles": 0}
    run["teachers"] = {}
    curriculum = run["curriculum"]
    curriculum.setdefault("group_scores", {name: [0.0] * len(own) for name, own in curriculum["scores"].items()})
    for self_play in run["league"]["clubs"].values():
        self_play.setdefault("handicaps", {})
        for snapshot in self_play["pool"]:
            snapshot["weights"] = migrations.upgrade_weights(snapshot["weights"])


def _upgrade_agents(tree: Tree, version: int) -> Tree:
    """Upgrades the agents' states in place, and returns the config's sections for them."""
    default, sections = tree["config"].get("default_settings", {}), dict(tree["config"].get("behaviors", {}))
    for brain in tree["brains"]:
        for agent in brain["agents"]:
            if agent["section"]:  # it is one of several in its brain
                agent["section"] = _upgrade_agent(agent, agent["section"], {}, brain["spec"], version)
            else:
                own = sections.get(brain["name"], {})
                sections[brain["name"]] = _upgrade_agent(agent, own, default, brain["spec"], version)
        if brain["agents"][0]["section"]:
            sections[brain["name"]] = migrations.upgrade_section(sections[brain["name"]], default, version)
    for name in sections.keys() - {brain["name"] for brain in tree["brains"]}:
        sections[name] = migrations.upgrade_section(sections[name], default, version)
    return {"default_settings": migrations.without_removed(default), "behaviors": sections}


def _upgrade_agent(agent: Tree, own: Tree, inherited: Tree, stored_spec: Tree | None, version: int) -> Tree:
    """Upgrades the agent's state in place, and returns its section."""
    said = merge(inherited, own)
    algorithm = migrations.algorithm_of(agent["state"], said)
    section = migrations.upgrade_section(own, inherited, version, algorithm)
    if algorithm and stored_spec:
        spec = BrainSpec.from_dict(stored_spec)
        section = merge(section, migrations.arrived_at(agent["state"], said, spec))
        agent["state"] = migrations.upgrade_state(agent["state"], said, spec)
    _upgrade_hook_state(agent["state"])
    agent["settings"] = None
    if algorithm and ":" in str(said.get("trainer_type")):  # a user's class may not take the new keys as keywords
        sections = ("hyperparameters", "network_settings", "reward_signals", "team_credit")
        agent["settings"] = {name: section[name] for name in sections if name in section}
        section = without(section, without(agent["settings"], stated(said)))
    return section


def _upgrade_hook_state(state: Any) -> None:
    """Upgrade a `HookAgent`'s state in place, wherever a user's own `state_dict` has put it."""
    if isinstance(state, dict) and {"rng", "attributes", "settings"} <= state.keys():
        state["attributes"] = {name: _upgrade_attribute(value) for name, value in state["attributes"].items()}
    elif isinstance(state, dict | list | tuple):
        for part in state.values() if isinstance(state, dict) else state:
            _upgrade_hook_state(part)


def _upgrade_attribute(stored: Any) -> Any:
    """Release 1.0 stored a pair (kind, content) where `agents.serialization` has {"$kind": content}."""
    if not isinstance(stored, tuple):
        return stored
    kind, content = stored
    if kind in ("bytes", "generator", "object"):
        return {f"${kind}": _upgrade_attribute(content)}
    if kind == "dict":
        return {"$dict": [[_upgrade_attribute(key), _upgrade_attribute(item)] for key, item in content]}
    items = [_upgrade_attribute(item) for item in content]
    return items if kind == "list" else {f"${kind}": items}


def _env_settings(tree: Tree) -> Tree:
    """A run goes on seeing images as its network and replay buffer know them."""
    settings = dict(tree["config"].get("env_settings", {}))
    sensors = [sensor for brain in tree["brains"] for sensor in find(brain, ("spec", "sensors")) or ()]
    if any(len(sensor["shape"]) > 1 and "white" not in sensor for sensor in sensors):  # release 1.0 stored it
        settings["pictures_by_dtype"] = True
    cameras, source = [sensor for sensor in sensors if sensor["kind"] == "camera"], settings.get("env_path")
    if cameras and (source in (None, "editor") or is_build(source)):  # a run on recordings names none
        from brains.envs.unity.images import has_one_tag

        settings["legacy_unity_images"] = True
        for sensor in cameras:
            if has_one_tag(sensor["name"], sensor["shape"][0]):  # taken for a PNG, which is Unity's default
                sensor["gain"] = 1 / 3
    return settings
