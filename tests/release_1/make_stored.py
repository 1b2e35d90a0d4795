"""How `stored/` was made. Only release 1 (commit 2e02fb7) runs this, and the files are never made again.

If a test that reads them fails, mend the code or its migration. A later release gets a folder of its own.
"""

import importlib
import inspect
import json
import os
import re
import shutil
import tempfile
from pathlib import Path

import numpy as np
import yaml

import agents
import cli
from tests.release_1 import probes
from tests.release_1.probes import MORE_STEPS, STORED, command
from trainer import commands

WORLDS = "tests.release_1.worlds"
SMALL = {"hidden_units": 8}
EARLY = {"buffer_init_steps": 50, "batch_size": 16}
MIRROR = {
    "observations": {"eyes": {"flip_axes": [0]}, "body": {"negate": [0]}},
    "discrete_actions": {0: {"swap": [[1, 2]]}},
    "continuous_actions": {"negate": [0]},
}
LATE = {"behavior": "Body", "measure": "progress", "threshold": 0.92}  # so late that a resumed run starts below it
CURRICULUM = {"bonus": {"curriculum": [{"value": 0.0, "completion_criteria": LATE}, {"value": 0.25}]}}

# By name: the environment, the steps, every behaviour's settings, and the rest of the config.
RUNS = {
    "defaults": ("builtin:sides", 900, {"network_settings": SMALL}, {}),
    "subclass": (f"python:{WORLDS}:Mixed", 800, {"trainer_type": f"{WORLDS}:Subclass", "network_settings": SMALL}, {}),
    "dqn": (
        f"python:{WORLDS}:Mixed",
        800,
        {
            "hyperparameters": EARLY | {"buffer_size": 250, "action_bins": 5, "exploration_steps": 2000},
            "network_settings": SMALL,
            "mirror": MIRROR,
        },
        {"environment_parameters": CURRICULUM},
    ),
    "apex": (
        f"python:{WORLDS}:Mixed",
        600,
        {
            "trainer_type": "apex",
            "hyperparameters": EARLY | {"buffer_size": 200, "action_bins": 4},
            "network_settings": SMALL | {"encoders": {"eyes": f"{WORLDS}:Squeeze"}},
        },
        {},
    ),
    "r2d2": (
        f"python:{WORLDS}:Mixed",
        800,
        {
            "trainer_type": "r2d2",
            "hyperparameters": EARLY
            | {"buffer_size": 300, "burn_in": 1, "n_step": 2, "steps_per_update": 2, "learning_rate": 0.02},
            "network_settings": SMALL | {"memory": {"sequence_length": 4, "memory_size": 8}},
            "mirror": MIRROR,
        },
        {},
    ),
    "camera": (
        f"python:{WORLDS}:Camera",
        300,
        {
            "hyperparameters": EARLY | {"buffer_size": 100, "tau": 0.05, "learning_rate": 0.005, "n_step": 1},
            "network_settings": SMALL,
            "reward_signals": {"rnd": {"network_settings": {"hidden_units": 4}}},
            "mirror": {"observations": {"view": {"flip_axes": [2]}}, "discrete_actions": {0: {"swap": [[0, 1]]}}},
        },
        {},
    ),
    "grid": (
        f"python:{WORLDS}:Grid",
        400,
        {"hyperparameters": EARLY | {"prioritized": False}, "network_settings": SMALL},
        {},
    ),
    "self_play": (
        "builtin:duel",
        900,
        {
            "hyperparameters": EARLY | {"buffer_size": 400},
            "network_settings": SMALL,
            "self_play": {"save_steps": 200, "swap_steps": 100, "team_change": 400, "window": 3},
        },
        {"run_settings": {"mirror": True}},
    ),
    "hook": (
        f"python:{WORLDS}:Grid",
        300,
        {"trainer_type": f"{WORLDS}:Hooked", "hyperparameters": {"alpha": 0.02}},
        {},
    ),
}


def observations(spec):
    rng, shape, seen = np.random.default_rng(0), (5, 6), {}  # [steps, bodies]
    for index, sensor in enumerate(spec.sensors):
        values = rng.normal(size=(*shape, *sensor.shape))
        if sensor.kind == "camera":  # each picture has a slope of its own, so that the actions differ
            slopes = rng.normal(size=(*shape, 1, 1, 1)) * np.linspace(-100, 100, sensor.shape[-1])
            values = (100 + 50 * values + slopes).clip(0, 255)
            values[0] //= 64  # 0 to 3, as in the grid
        seen[f"obs_{index}"] = values.astype(sensor.dtype)
    if spec.actions.masked:
        seen["action_masks"] = rng.random((*shape, sum(spec.actions.branches))) > 0.3
        seen["action_masks"][..., [span.start for span in spec.actions.spans]] = True
    return seen


def store_run(run, env, steps, settings, rest):
    Path("config.yaml").write_text(yaml.safe_dump({"default_settings": settings} | rest))
    command("train", "config.yaml", "--env", env, "--run-id", run, "--steps", steps)
    folder = Path("results", run)
    for older in sorted(folder.glob("checkpoints/step-*"))[:-1]:
        older.unlink()
    for events in list(folder.glob("tensorboard/*/events.*")):  # their names hold the machine's
        events.rename(events.with_name("events.out.tfevents.0"))
    shutil.copytree(folder, STORED / run)

    with probes.load(run) as trainer:
        agent, [name] = probes.only_agent(trainer), trainer.brain_set.names()
        facts = {"brain": name, "steps": probes.logged(run)[-1]["total_steps"], "loaded": probes.standing(agent)}
        seen = observations(agent.spec)
        arrays = dict(zip(("actions", "q_values"), probes.greedy(agent, seen), strict=True))
        arrays["first_sight"] = probes.first_sight(trainer)
        if run == "apex":
            arrays["replay"] = np.unique(probes.sampled_steps(agent, 5000), axis=0)
    facts["evaluation"], facts["best"] = probes.evaluation(run), probes.evaluation(run, "--best")
    if run != "hook":
        arrays["model_actions"] = probes.model_actions(folder / f"{name}.onnx", seen)
        facts["loss"], arrays["change"] = probes.rehearsal(run, name, seen)
    facts["resumed"] = [probes.resume(run, facts["steps"] + MORE_STEPS * n)["figures"] for n in (1, 2)]
    np.savez_compressed(STORED / f"{run}.seen.npz", **seen)
    np.savez_compressed(STORED / f"{run}.npz", **arrays)
    (STORED / f"{run}.json").write_text(json.dumps(facts, indent=1) + "\n")


def named_in_manual():
    """The words that the manual and the examples use as members: after a dot, after `def`, or opening a code span."""
    root = Path(cli.__file__).parent
    pages = [root / "README.md", *root.glob("docs/*.md"), *root.glob("examples/*.py")]
    text = "\n".join(page.read_text() for page in pages)
    words = set(re.findall(r"(?:[\w)\]]\.|def |`)([a-z]\w*)", text))
    return words | {word.replace("on_", f"on_{mode}_") for word in words for mode in ("train", "test")}


def every_key(kind):
    """A config that gives each key of the reference."""
    samplers = {
        "constant": {"value": 1.0},
        "uniform": {"min_value": 0.0, "max_value": 2.0, "seed": 1},
        "gaussian": {"mean": 1.0, "st_dev": 2.0},
        "multirangeuniform": {"intervals": [[0.0, 1.0]]},
    }
    parameters = {name: {"sampler_type": name, "sampler_parameters": each} for name, each in samplers.items()}
    behavior = {"trainer_type": kind, "self_play": {}, "reward_signals": {"rnd": {}}, "mirror": MIRROR}
    hyperparameters = {"buffer_size": 100, "samples_per_insert": 2.0, "tau": 0.1, "exploration_steps": 10}
    hyperparameters |= {"apex": {"target_update_samples": 10}, "r2d2": {"sequence_period": 4}}.get(kind, {})
    behavior |= {"summary_freq": 10, "checkpoint_interval": 10, "init_path": "old", "hyperparameters": hyperparameters}
    criteria = LATE | {"min_lesson_length": 3, "signal_smoothing": False, "require_reset": True}
    parameters["bonus"] = {"curriculum": [{"name": "Low", "value": 0.0, "completion_criteria": criteria}, {"value": 1}]}
    config = {"behaviors": {"Body": behavior}, "environment_parameters": parameters}
    config |= {"env_wrappers": ["reward_clip"], "default_settings": {"max_steps": 1000}}
    Path("config.yaml").write_text(yaml.safe_dump(config))
    config = yaml.safe_load(command("train", "config.yaml", "--print-config", "--env", f"python:{WORLDS}:Mixed"))
    config["checkpoint_settings"] |= {"resume": False, "force": False}
    return yaml.safe_dump(config)


def public_face():
    words, specimens = named_in_manual(), probes.specimens()
    face = {"names": {}, "signatures": {}, "members": {}, "keywords": {}}
    owners = dict(specimens)
    for module in ("agents", "brains", "brains.envs", "trainer", "trainer.export"):
        face["names"][module] = importlib.import_module(module).__all__
        for name in face["names"][module]:
            value = getattr(importlib.import_module(module), name)
            if inspect.isclass(value) and issubclass(value, Exception):
                continue
            if callable(value):
                face["signatures"][f"{module}:{name}"] = probes.parameters(value)
            if inspect.isclass(value):
                owners.setdefault(name, value)
                for member in sorted(words & set(dir(value))):
                    method = getattr(value, member)
                    if inspect.isroutine(method) and getattr(method, "__module__", "").startswith(
                        ("agents", "brains", "trainer")
                    ):
                        face["signatures"][f"{module}:{name}.{member}"] = probes.parameters(method)
    # These only share their name with a word of the manual.
    accidents = {"copy", "json", "count", "index", "grid", "replay", "network", "learner", "curiosity", "actor"}
    accidents |= {"encoders", "schedule", "priority_max_weight", "memory_size", "rescaling", "workspace", "layout"}
    accidents |= {"key", "learning", "full", "transition", "weights"}
    for name, owner in owners.items():
        face["members"][name] = sorted(words & set(dir(owner)) - accidents)
    face["signatures"] = {key: each for key, each in face["signatures"].items() if key.split(".")[-1] not in accidents}
    for name in ("add", "end_lives", "get_actions", "step"):  # the manual means other classes' methods
        for owner in ("agents:Transitions", "brains:Brain", "brains:BrainSet"):
            if face["signatures"].get(f"{owner}.{name}") and (owner, name) != ("brains:BrainSet", "get_actions"):
                del face["signatures"][f"{owner}.{name}"]
                face["members"][owner.split(":")[1]].remove(name)
    for name in ("training_config", "train", "evaluate", "inspect", "export"):
        face["signatures"][f"trainer.commands:{name}"] = probes.parameters(getattr(commands, name))
    face["paths"] = ["brains.loop:Loop", "brains.loop:Loop.play"]
    for kind in (agents.DQNAgent, agents.ApexAgent, agents.R2D2Agent):
        memory = {"memory": {}} if kind is agents.R2D2Agent else {}
        sections = kind(specimens["BrainSpec"], **memory).settings.model_dump(mode="json")
        flat = sections["hyperparameters"] | sections["network_settings"] | sections["reward_signals"]
        flat |= sections["reward_signals"]["extrinsic"] | (flat["memory"] or {})
        face["keywords"][kind.__name__] = sections | flat | {"seed": 0, "device": "cpu", "encoder": None}
    face["commands"] = {
        name: {flag: getattr(each, "is_flag", False) for each in found.params for flag in each.opts if flag[0] == "-"}
        for name, found in {"": cli.main, **cli.main.commands}.items()
    }
    face["configs"] = {kind: every_key(kind) for kind in ("dqn", "apex", "r2d2")}
    return face


if __name__ == "__main__":
    STORED.mkdir()  # fails if they exist
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        for run, recipe in RUNS.items():
            store_run(run, *recipe)
        (STORED / "public.json").write_text(json.dumps(public_face()) + "\n")
