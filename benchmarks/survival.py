"""What a run survives, and its memory: kills at any moment, a long run, camera frames, and saving. Linux only."""

import itertools
import multiprocessing
import os
import random
import signal
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.harness import need, save, trial
from benchmarks.scaling import isolated

MIB = 2**20
KILLS, KILLS_IN_A_ROW = 300, 10
MOMENTS = ("start", "training", "save", "export", "restart")  # `start` is that of a new run, and `restart` a resume's

_HALFWAY = {"behavior": "West", "measure": "progress", "threshold": 1e-7}
# What each adds to a config. Without an environment, the stand-in player is taught.
OPTIONS = {
    "plain": {},
    "copies": {"env_settings": {"num_envs": 2}},
    "mirror": {"env_settings": {"env_path": "builtin:pond"}, "run_settings": {"mirror": True}},
    "curiosity": {"default_settings": {"reward_signals": {"rnd": {}}, "network_settings": {"normalize": True}}},
    "self_play": {"env_settings": {"env_path": "builtin:duel"}, "default_settings": {"self_play": {"save_steps": 100}}},
    "curriculum": {
        "env_settings": {"env_path": "builtin:duel", "env_args": ["opposed=true"]},
        "environment_parameters": {
            "paddle": {"curriculum": [{"value": 0.3, "completion_criteria": _HALFWAY}, {"value": 0.2}]}
        },
    },
    "wrappers_no_replay": {
        "env_settings": {"env_path": "gym:CartPole-v1"},
        "env_wrappers": [{"frame_stack": {"frames": 2}}],
        "default_settings": {"hyperparameters": {"save_replay_buffer": False}},
    },
    "actors": {"run_settings": {"actors": 1}},
}


def _train(config: dict, place: dict, steps: int, sender) -> None:
    """Trains without end, `steps` at a time. Each call of `train` ends with an export."""
    from brains import UserError
    from trainer import Trainer

    try:
        with Trainer(config=config, progress=False, **place) as trainer:
            trainer.brain_set  # noqa: B018 - made or restored here
            sender.send(trainer.session.run.steps)
            while True:
                trainer.train(trainer.brain_set, steps=steps, max_t=50)
    except UserError as error:
        sender.send(str(error))


def _wait_for(condition, seconds: float = 60) -> bool:
    deadline = time.monotonic() + seconds
    while not (met := condition()) and time.monotonic() < deadline:
        time.sleep(0.0001)  # a model is written in under a millisecond
    return met


def _is_gone(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def _written_since(started: int, folder: Path, pattern: str) -> bool:
    with suppress(FileNotFoundError):  # it was renamed meanwhile
        return any(path.stat().st_mtime_ns > started for path in folder.glob(pattern))
    return False


def kills(
    count: int, agent: str = "dqn", option: str = "plain", moments: Sequence[str] = MOMENTS, seed: int = 0
) -> dict:
    """SIGKILLs a run `count` times, at each of the `moments` in turn. It saves so often that many land in a save.

    A kill has lost the run unless its files are whole, and the same command then starts or resumes where it last saved.
    """
    import onnx

    from brains.trees import merge
    from tests.support.player import make_build
    from trainer.storage.file_format import read_checkpoint
    from trainer.storage.metrics import read_rows
    from trainer.storage.run_folder import checkpoints_in

    context, rng, began = multiprocessing.get_context("forkserver"), random.Random(seed), time.monotonic()
    context.set_forkserver_preload(["trainer", "tensorboard", "grpc", "onnx"])  # imported once for all the trainers
    hyperparameters = {"buffer_size": 20_000, "buffer_init_steps": 100, "batch_size": 8, "steps_per_update": 32}
    settings = {
        "trainer_type": agent,
        "checkpoint_interval": 64,
        "summary_freq": 50,
        "hyperparameters": hyperparameters,
    }
    totals = Counter(dict.fromkeys(["kills", "lost", "mid_save", "mid_export", "unsaved", "processes_left"], 0))
    faults, runs, steps, start_seconds = [], [], 0, 1.0
    with tempfile.TemporaryDirectory() as folder:
        build = str(make_build(folder))
        config = merge({"default_settings": settings, "env_settings": {"env_path": build}}, OPTIONS[option])
        # A kill is judged by the launch after it, so each run gets a last one. The first tries the settings.
        planned = itertools.islice(itertools.cycle(moments), count)
        launches = [each for moment in planned for each in (["check", moment] if moment == "start" else [moment])]
        for number, moment in enumerate([*launches, "check"]):
            if moment == "start" or not runs:
                runs, steps = [*runs, Path(folder, f"run-{number}")], 0
            run, (receiver, sender) = runs[-1], context.Pipe(duplex=False)
            place = {"results_dir": folder, "run_id": run.name, "resume": bool(checkpoints_in(run))}
            process = context.Process(target=_train, args=(config, place, 64 if moment == "export" else 10**9, sender))
            started = time.time_ns() - 10**7  # files are stamped by a coarser clock
            process.start()
            sender.close()

            def wrote(pattern: str, run: Path = run, started: int = started, process=process) -> None:
                if not _wait_for(lambda: _written_since(started, run, pattern) or not process.is_alive(), 180):
                    faults.append(f"{run.name} wrote no {pattern} in three minutes")

            try:
                if moment == "start":
                    wrote(rng.choice([".lock", "metrics.jsonl*", "configuration.yaml*", "checkpoints/*"]))
                elif moment == "restart":
                    time.sleep(rng.uniform(0, start_seconds))
                else:
                    wrote("checkpoints/latest.ckpt")
                    start_seconds = (time.time_ns() - started) / 1e9
                    time.sleep(rng.uniform(0, 0.5))
                    if moment in ("save", "export"):
                        wrote("checkpoints/*.partial" if moment == "save" else "*.onnx*")
                family = psutil.Process(process.pid).children(recursive=True) if process.is_alive() else []
            finally:
                with suppress(ProcessLookupError):
                    os.kill(process.pid, signal.SIGKILL)
                process.join()
            said = []
            with suppress(EOFError):
                while receiver.poll():
                    said.append(receiver.recv())
            if number == 0 and not checkpoints_in(run) and said and isinstance(said[-1], str):
                return {"kills": 0, "lost": 0, "refused": said[-1]}  # this agent does not take this option
            if said not in ([], [steps]) or process.exitcode != -signal.SIGKILL:
                faults.append(f"launch {number} was due at step {steps}, said {said} and ended with {process.exitcode}")
            totals["processes_left"] += not _wait_for(
                lambda family=family: all(_is_gone(one.pid) for one in family), 60
            )
            try:
                stored = [read_checkpoint(path)["run"]["steps"] for path in checkpoints_in(run)]
                for path in run.glob("*.onnx"):
                    onnx.checker.check_model(path)
            except Exception as error:
                faults.append(f"kill {number} left a damaged file: {error}")
                break
            before, steps = steps, stored[0] if stored else 0
            if steps < before:
                faults.append(f"kill {number} went back from step {before} to {steps}")
            if moment != "check":
                totals["kills"] += 1
                totals["unsaved"] += not stored
                totals["mid_save"] += _written_since(started, run, "checkpoints/*.partial")
                totals["mid_export"] += _written_since(started, run, "*.onnx.partial")
        rows = [(run, row["brain"], row["step"]) for run in runs for row in read_rows(run / "metrics.jsonl")]
    metrics = {"lost": len(faults), "faults": faults, "repeated_rows": len(rows) - len(set(rows)), "steps": steps}
    return {**totals, **metrics, "seconds": round(time.monotonic() - began, 1)}


def kill_rows() -> list[dict]:
    """Each agent with each option, and again with further seeds until there are enough kills. Rows are kept."""
    from agents.registry import AGENTS

    rows: list[dict] = []
    for seed in itertools.count():
        for option, agent in itertools.product(OPTIONS, sorted(AGENTS.keys() - {"random"})):
            if seed and sum(row["kills"] for row in rows) >= KILLS:
                return rows
            rows.append(need("kills", "survival:kills", count=KILLS_IN_A_ROW, agent=agent, option=option, seed=seed))
    return rows


def flat_memory(usual: int, frames: int) -> dict:
    """Resident MiB after each of ten spans of `usual` steps on the pond, with a run folder and a small replay."""
    from trainer import Trainer

    config = {"default_settings": {"hyperparameters": {"buffer_size": frames}}}
    resident = []
    with (
        tempfile.TemporaryDirectory() as folder,
        Trainer("builtin:pond", config=config, run_id="run", results_dir=folder, progress=False) as trainer,
    ):

        def display(*_) -> None:
            if trainer.session.run.steps >= usual * (len(resident) + 1):
                resident.append(round(psutil.Process().memory_info().rss / MIB, 1))

        brain_set = trainer.brain_set
        trainer.train(brain_set, n_episodes=None, steps=int(10.2 * usual), end_of_episode_score_display_fn=display)
    return {"resident_mib": resident, "growth_mib": round(resident[-1] - resident[0], 1)}


def cameras(frames: int) -> dict:
    """The resident memory that a full replay of 84 x 84 colour frames adds, and the peak above that while saving."""
    import gymnasium
    import numpy as np

    from trainer import Trainer

    class Noise(gymnasium.Env):
        observation_space = gymnasium.spaces.Box(0, 255, (84, 84, 3), np.uint8)
        action_space = gymnasium.spaces.Discrete(3)

        def reset(self, *, seed=None, options=None):
            return np.full((84, 84, 3), random.randrange(1, 256), np.uint8), {}

        def step(self, action):
            return self.reset()[0], 0.0, False, False, {}

    process, config = psutil.Process(), {"default_settings": {"hyperparameters": {"buffer_size": frames}}}
    with tempfile.TemporaryDirectory() as folder, Trainer(Noise(), config=config) as trainer:
        (agent,) = trainer.brain_set.agents()
        empty = process.memory_info().rss
        trainer.warmup(trainer.brain_set, frames // 100, max_t=100)
        full = peak = process.memory_info().rss
        saving = threading.Thread(target=trainer.save, args=[folder])
        saving.start()
        while saving.is_alive():
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.001)
        file_size = Path(folder, "latest.ckpt").stat().st_size
    raw = agent.replay.items * 84 * 84 * 3  # one image for each step
    return {
        "raw_mib": round(raw / MIB),
        "resident_over_raw": round((full - empty) / raw, 3),
        "file_mib": round(file_size / MIB),
        "extra_while_saving_mib": round((peak - full) / MIB, 1),
    }


def main() -> None:
    if not isolated("benchmarks.survival"):  # for Ray
        return
    killed = kill_rows()
    keys = ("kills", "lost", "unsaved", "mid_save", "mid_export", "processes_left", "repeated_rows")
    print(totals := {"trial": "survival:kills", **{key: sum(row.get(key, 0) for row in killed) for key in keys}})
    rows = [
        totals,
        trial("survival:flat_memory", usual=80_000, frames=2000),
        trial("survival:cameras", frames=10_000),
    ]
    save("survival", rows)


if __name__ == "__main__":
    main()
