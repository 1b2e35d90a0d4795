"""Turns the tree of a checkpoint in any format into today's, with `agents.migrations` for what the agents stored."""

from agents import migrations
from brains.envs.opening import is_build
from brains.specs import BrainSpec
from brains.trees import Tree, find, merge, stated, without
from trainer.storage.file_format import FORMAT_VERSION


def upgrade(tree: Tree) -> Tree:
    if (version := tree["format_version"]) == FORMAT_VERSION:
        return tree
    config = tree["config"] | {"env_settings": _env_settings(tree)}
    default, sections = config.get("default_settings", {}), dict(config.get("behaviors", {}))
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
    for club in tree["run"]["league"]["clubs"].values():
        for snapshot in club["pool"]:
            snapshot["weights"] = migrations.upgrade_weights(snapshot["weights"])
    config |= {"default_settings": migrations.without_removed(default), "behaviors": sections}
    return tree | {"format_version": FORMAT_VERSION, "config": config | {"format_version": FORMAT_VERSION}}


def _upgrade_agent(agent: Tree, own: Tree, inherited: Tree, stored_spec: Tree | None, version: int) -> Tree:
    """Upgrades the agent's state in place, and returns its section."""
    said = merge(inherited, own)
    algorithm = migrations.algorithm_of(agent["state"], said)
    section = migrations.upgrade_section(own, inherited, version, algorithm)
    if algorithm and stored_spec:
        spec = BrainSpec.from_dict(stored_spec)
        section = merge(section, migrations.arrived_at(agent["state"], said, spec))
        agent["state"] = migrations.upgrade_state(agent["state"], said, spec)
    agent["settings"] = None
    if algorithm and ":" in str(said.get("trainer_type")):  # a user's class may not take the new keys as keywords
        sections = ("hyperparameters", "network_settings", "reward_signals", "team_credit")
        agent["settings"] = {name: section[name] for name in sections if name in section}
        section = without(section, without(agent["settings"], stated(said)))
    return section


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
