"""What a run survives, and its memory: kills at random times, a long run, camera frames, and saving. POSIX only."""

import multiprocessing
import os
import random
import signal
import tempfile
import threading
import time
from pathlib import Path

import psutil

from benchmarks.harness import save, trial

MIB = 2**20


def _train(place: dict, sender) -> None:
    """Trains without end, and saves so often that many kills land in a save."""
    from trainer import Trainer

    hyperparameters = {"buffer_size": 20_000, "buffer_init_steps": 100, "batch_size": 8, "steps_per_update": 32}
    config = {"default_settings": {"checkpoint_interval": 64, "summary_freq": 50, "hyperparameters": hyperparameters}}
    with Trainer(config=config, progress=False, **place) as trainer:
        trainer.brain_set  # noqa: B018 - made or restored here
        sender.send(trainer.workspace.run.steps)
        trainer.train(trainer.brain_set, n_episodes=None, steps=10**9)


def _wait_for(condition, seconds: float = 60) -> bool:
    deadline = time.monotonic() + seconds
    while not (met := condition()) and time.monotonic() < deadline:
        time.sleep(0.001)
    return met


def _is_gone(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def kills(count: int, aim_at_saves: bool = False, seed: int = 0) -> dict:
    """SIGKILLs one run `count` times. A kill has lost the run unless it then resumes where it last saved."""
    from tests.support.player import make_build, read_tally
    from trainer.storage.file_format import read_checkpoint
    from trainer.storage.metrics import read_rows

    context, rng = multiprocessing.get_context("forkserver"), random.Random(seed)
    context.set_forkserver_preload(["trainer", "tensorboard", "grpc"])  # imported once for all the trainers
    lost = mid_save = players_left = steps = 0
    with tempfile.TemporaryDirectory() as folder:
        build, checkpoints = make_build(folder), Path(folder, "run", "checkpoints")
        latest, partial = checkpoints / "latest.ckpt", checkpoints / "latest.ckpt.partial"
        for number in range(count):
            receiver, sender = context.Pipe(duplex=False)
            place = {"env": build, "results_dir": folder, "run_id": "run", "resume": number > 0}
            process = context.Process(target=_train, args=(place, sender))
            started = time.time_ns()
            process.start()
            sender.close()
            try:
                lost += receiver.recv() != steps
                _wait_for(latest.exists)
                time.sleep(rng.uniform(0, 0.5))
                if aim_at_saves:
                    _wait_for(partial.exists)
            finally:
                os.kill(process.pid, signal.SIGKILL)
                process.join()
            mid_save += any(path.stat().st_mtime_ns > started for path in checkpoints.glob("*.partial"))
            players_left += not _wait_for(lambda: all(_is_gone(launch.pid) for launch in read_tally(build)[-1:]), 20)
            before, steps = steps, read_checkpoint(latest)["run"]["steps"]
            lost += steps < before
        rows = read_rows(Path(folder, "run", "metrics.jsonl"))
    repeats = len(rows) - len({(row["brain"], row["step"]) for row in rows})
    return {"lost": lost, "mid_save": mid_save, "players_left": players_left, "repeated_rows": repeats, "steps": steps}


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
            if trainer.workspace.run.steps >= usual * (len(resident) + 1):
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
    raw = agent.replay.items * 84 * 84 * 3  # one picture for each step
    return {
        "raw_mib": round(raw / MIB),
        "resident_over_raw": round((full - empty) / raw, 3),
        "file_mib": round(file_size / MIB),
        "extra_while_saving_mib": round((peak - full) / MIB, 1),
    }


def main() -> None:
    rows = [
        trial("survival:kills", count=50),
        trial("survival:flat_memory", usual=20_000, frames=2000),
        trial("survival:cameras", frames=10_000),
    ]
    save("survival", rows)


if __name__ == "__main__":
    main()
