"""How `stored/` was made. Only release 1.1 (commit a9bc906) runs this, and the files are never made again.

If a test that reads them fails, mend the code or its migration. A later release gets a folder of its own.
A run stores the whole path of its recordings, so this ran in an empty folder with a plain name.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import yaml

from tests.release_1.make_stored import CURRICULUM, MIRROR, observations
from tests.release_1.probes import command, evaluation, greedy, load, logged, only_agent
from tests.release_1_1 import probes
from tests.release_1_1.probes import MORE_STEPS, RECORD, STORED

MIXED, CAMERA = (f"python:tests.release_1.worlds:{name}" for name in ("Mixed", "Camera"))
WORLDS = "python:tests.release_1_1.worlds"
REPLAY = {"buffer_size": 300}
EARLY = REPLAY | {"buffer_init_steps": 50, "batch_size": 16}
QUICK = EARLY | {"target_update_period": 7}
MEMORY = {"memory": {"sequence_length": 4, "memory_size": 8}}


def recipe(env, steps, hyperparameters, network=None, rest=None, **settings):
    settings |= {"hyperparameters": hyperparameters, "network_settings": {"hidden_units": 8} | (network or {})}
    return env, steps, {"default_settings": settings} | (rest or {})


RUNS = {
    "dqn": recipe(MIXED, 800, QUICK, {"gate": False}, {"environment_parameters": CURRICULUM}, trainer_type="dqn"),
    "gated": recipe(MIXED, 1500, REPLAY, trainer_type="dqn"),
    "doubled": recipe(MIXED, 51_000, REPLAY, trainer_type="dqn"),
    "fitted": recipe(f"{WORLDS}:Clock", 1200, QUICK),
    "apex": recipe(MIXED, 800, QUICK | {"action_bins": 4}, trainer_type="apex"),
    "r2d2": recipe(MIXED, 800, QUICK | {"burn_in": 1, "n_step": 2}, MEMORY, trainer_type="r2d2"),
    "r2d2_mirrored": recipe(MIXED, 800, QUICK | {"burn_in": 1}, MEMORY, trainer_type="r2d2", mirror=MIRROR),
    "sac": recipe(MIXED, 800, EARLY),
    "sac_six": recipe(f"{WORLDS}:Limbs", 10_600, REPLAY),
    "sac_hastened": recipe(f"{WORLDS}:Limbs", 10_100, REPLAY),
    "teams": recipe(f"{WORLDS}:Pairs", 800, QUICK),
    "board": recipe(f"{WORLDS}:Board", 800, QUICK),
    "self_play": recipe(
        "builtin:duel", 900, QUICK, self_play={"save_steps": 200, "swap_steps": 100, "team_change": 400, "window": 3}
    ),
    "curiosity": recipe(MIXED, 800, QUICK, reward_signals={"rnd": {"network_settings": {"hidden_units": 4}}}),
    "buffer": recipe(f"{WORLDS}:Entities", 800, QUICK),
    "camera": recipe(CAMERA, 400, QUICK | {"buffer_size": 150}),
    "recordings": recipe(
        MIXED, 800, QUICK, trainer_type="dqn", behavioral_cloning={"demo_path": RECORD, "steps": 2000}
    ),
    "clone": recipe(None, 60, QUICK, trainer_type="dqn", behavioral_cloning={"demo_path": RECORD}),
}


def arrived_at(agent):
    """What release 1.1's rules had made of the settings, read from its own parts. The target's period is in updates."""
    batch_size = agent.schedule.batch_size
    period = 1 if agent.hyperparameters.tau else agent.target._period // batch_size
    return {"batch_size": batch_size, "n_step": agent.windows.n_step, "target_period": period}


def inputs(spec):
    seen = observations(spec)
    if spec.takes_turns:  # stones, of which a cell holds one at most
        cells = np.random.default_rng(0).integers(3, size=(*seen["obs_0"].shape[:2], 1, 5, 5))
        seen["obs_0"] = np.concatenate([cells == 1, cells == 2], axis=2).astype(np.uint8)
    if spec.sensors[0].kind == "buffer":
        seen["obs_0"][:, ::2, 2:] = 0  # entities that are not there
    return seen


def store_run(run, env, steps, config):
    Path("config.yaml").write_text(yaml.safe_dump(config))
    command("train", "config.yaml", *(["--env", env] if env else ["--demo", RECORD]), "--run-id", run, "--steps", steps)
    folder, elsewhere = Path("results", run), {} if env else {"env": MIXED}
    for older in sorted(folder.glob("checkpoints/step-*")):
        older.unlink()
    for events in list(folder.glob("tensorboard/*/events.*")):  # their names hold the machine's
        events.rename(events.with_name("events.out.tfevents.0"))
    shutil.copytree(folder, STORED / run)

    with load(run, **elsewhere) as trainer:
        agent, [name] = only_agent(trainer), trainer.brain_set.names()
        facts = {"brain": name, "agent": type(agent).__name__, "steps": logged(run)[-1]["total_steps"]}
        facts |= {"standing": probes.standing(agent), "arrived_at": arrived_at(agent)}
        seen = inputs(agent.spec)
        arrays = dict(zip(("actions", "q_values"), greedy(agent, seen), strict=True))
    arrays["model_actions"] = probes.exported_actions(folder / f"{name}.onnx", seen)
    facts["evaluation"] = evaluation(run, *([] if env else ["--env", MIXED]))
    if env:
        facts["best"] = evaluation(run, "--best")
        facts["loss"], arrays["change"] = probes.rehearsal(run, type(agent), name, seen)
        facts["resumed"] = [probes.resume(run, facts["steps"] + MORE_STEPS * n) for n in (1, 2)]
    np.savez_compressed(STORED / f"{run}.seen.npz", **seen)
    np.savez_compressed(STORED / f"{run}.npz", **arrays)
    (STORED / f"{run}.json").write_text(json.dumps(facts, indent=1) + "\n")


def store_record():
    command("evaluate", "--checkpoint", "results/doubled", "--episodes", 3, "--record", RECORD)
    shutil.copy(RECORD, STORED)
    (STORED / "teacher.json").write_text(command("inspect", "--demo", RECORD, "--json"))


if __name__ == "__main__":
    STORED.mkdir()  # fails if they exist
    for run, each in RUNS.items():
        if run == "recordings":
            store_record()
        store_run(run, *each)
