"""Whether a resumed run notices that its game's rewards were edited, and what that gains.

To keep it cheap, each game is small and is trained once. All its resumes start from a copy of that one run, each with
another seed for the game. `python -m benchmarks.rewards pond "speed limit"` runs some of the claims.
"""

import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np

from agents.off_policy import OffPolicyAgent
from benchmarks.harness import need
from benchmarks.kart import Kart
from benchmarks.scenes import make
from brains.envs.base import Env, Tick
from brains.envs.scenes import SCENES
from trainer import Trainer
from trainer.storage.metrics import REWARDS_CHANGED, read_rows
from trainer.training.reward_watch import LOOKS

NOTICE_STEPS = 2000
RELEARNING_STEPS = 4000


def edited(env: Env, brain: str, change: Callable[[np.ndarray], np.ndarray]) -> Env:
    """The game, with a function applied to one behaviour's rewards."""
    step = env.step

    def edited_step(actions: Mapping[str, np.ndarray]) -> Tick:
        tick = step(actions)
        if rows := tick.rows.get(brain):
            rows.rewards = change(np.array(rows.rewards)).tolist()
            rows.group_rewards = rows.group_rewards and change(np.array(rows.group_rewards)).tolist()
        return tick

    env.step = edited_step  # type: ignore[method-assign]
    return env


def limits_from(*shares: float) -> dict:
    """A curriculum whose lessons end at these shares of 20,000 steps. Each has another speed limit, and so rewards."""
    criteria = {"measure": "progress", "behavior": "Kart", "min_lesson_length": 0}
    lessons = [{"completion_criteria": criteria | {"threshold": share}} for share in shares] + [{}]
    values = [lesson | {"value": 1 - 0.25 * number} for number, lesson in enumerate(lessons)]
    return {"default_settings": {"max_steps": 20_000}, "environment_parameters": {"limit": {"curriculum": values}}}


class Game(NamedTuple):
    make: Callable[..., Env]  # from a seed
    steps: int  # of the run that is resumed
    resumes: int  # without an edit
    edits: Mapping[str, Callable] = {}
    config: Mapping = {}
    brain: str = "Kart"  # whose rewards are edited


EDITS = {
    "scale 2": lambda rewards: 2 * rewards,
    "added penalty": lambda rewards: rewards - 0.05,
    "removed bonus": lambda rewards: np.where(rewards > 0, 0, rewards),
}
KART_EDITS = {"scale 2": {"scale": 2}, "scale 0.1": {"scale": 0.1}, "added penalty": {"limit": 0.5}}
KART_EDITS |= {"removed bonus": {"bonus": 0}}
SELF_PLAY = {"default_settings": {"self_play": {"save_steps": 1500, "swap_steps": 1000, "team_change": 3000}}}
MIRRORED = {"run_settings": {"mirror": True}}
GAMES = {
    "kart": Game(Kart, 10_000, 4, KART_EDITS),
    "kart, one agent, noisy, Ape-X": Game(
        partial(Kart, arenas=1, noise=0.1), 6000, 4, KART_EDITS, {"default_settings": {"trainer_type": "apex"}}
    ),
    "kart, lessons before and after": Game(Kart, 10_000, 5, {"scale 2": {"scale": 2}}, limits_from(0.3, 0.56)),
    "kart, a lesson just before": Game(Kart, 6000, 4, {}, limits_from(0.298)),
    "duel, self-play": Game(SCENES["duel"], 10_000, 8, EDITS, SELF_PLAY, "Player"),
    "pond, mirrored": Game(SCENES["pond"], 12_000, 3, EDITS, MIRRORED, "Fish"),
    "reach, SAC": Game(SCENES["reach"], 3000, 4, EDITS, {}, "Hand"),
    "memory, R2D2": Game(
        partial(SCENES["memory"], delay=3), 3000, 4, EDITS, {"default_settings": {"trainer_type": "r2d2"}}, "Recaller"
    ),
    "PushBlock": Game(partial(make, "PushBlock"), 16_000, 4, EDITS, {}, "PushBlock"),
    "GridWorld, camera": Game(partial(make, "GridWorld"), 3000, 3, EDITS, {}, "GridWorld"),
    "Soccer, teams in self-play": Game(partial(make, "Soccer"), 8000, 3, {}, SELF_PLAY),
}
# The rewards stay, and the kart meets bends that it has never seen.
GAMES["kart, sharper bends"] = Game(lambda seed: Kart(seed, bends=0.25 if seed else 0.1), 6000, 4)


def train(game: Game, folder: Path, seed: int = 0) -> Path:
    with Trainer(
        game.make(seed), seed, config=game.config, results_dir=str(folder), run_id="run", progress=False
    ) as run:
        run.train(run.brain_set, steps=game.steps)
    return folder / "run"


def resume(run: Path, env: Env, brain_steps: int) -> dict:
    """Trains a copy of the run until each test is over or one has noticed a change, or for these steps of one brain."""
    compare, cpu, noticed = OffPolicyAgent.compare_rewards, [], {}

    def timed(agent: OffPolicyAgent, first: int, start: int, level: float, has_opponents: bool) -> tuple:
        before = time.process_time()
        verdict = compare(agent, first, start, level, has_opponents)
        cpu.append(time.process_time() - before)
        if verdict.log_p <= np.log(level):
            noticed[agent.spec.name] = state.stats_of(agent.spec.name).steps - steps[agent.spec.name]
        log_ps.append(round(verdict.log_p, 1))
        return verdict

    def is_over(brain: str, step: int, metrics: dict) -> bool:
        return bool(noticed) or not state.starts.pending or step - steps[brain] >= brain_steps

    copy, log_ps = shutil.copytree(run, run.with_name("copy")), []
    with (
        Trainer.load(copy, env, progress=False) as trainer,
        mock.patch.object(OffPolicyAgent, "compare_rewards", timed),
    ):
        state = trainer.session.run_of()
        steps = {stats.brain.name: stats.steps for stats in state.all_stats()}
        trainer.train(trainer.brain_set, steps=2 * brain_steps, on_summary=is_over)
    marked = {row["brain"] for row in read_rows(copy / "metrics.jsonl") if REWARDS_CHANGED in row["values"]}
    assert marked == noticed.keys()
    shutil.rmtree(copy)
    return {"noticed": noticed, "log_p": log_ps, "cpu": round(sum(cpu), 2)}


def with_edit(game: Game, edit: Callable | dict, seed: int) -> Env:
    return game.make(seed, **edit) if isinstance(edit, dict) else edited(game.make(seed), game.brain, edit)


def notices(name: str) -> dict:
    """For each resume, the steps after which each brain's change was noticed, and the CPU seconds of the tests."""
    game = GAMES[name]
    with tempfile.TemporaryDirectory() as folder:
        run = train(game, Path(folder))
        unchanged = [resume(run, game.make(seed), LOOKS[-1]) for seed in range(1, game.resumes + 1)]
        edits = {edit: resume(run, with_edit(game, how, 100), LOOKS[-1]) for edit, how in game.edits.items()}
    return {"unchanged": unchanged, "edits": edits}


def relearns(edit: dict, seed: int) -> dict:
    """A kart that has trained for 16,000 steps is resumed in the edited game. Its scores there, at a `scale` of 1."""
    ways = {"noticed": {}, "--fresh-replay": {"fresh_replay": True}, "neither": {"watch_rewards": False}}
    scores = {}
    with tempfile.TemporaryDirectory() as folder:
        run = train(Game(Kart, 16_000, 0), Path(folder), seed)
        for way, settings in ways.items():
            copy = shutil.copytree(run, run.with_name(way))
            with Trainer.load(copy, Kart(seed + 100, **edit), progress=False, **settings) as trainer:
                scores["at the resume"] = trainer.evaluate(trainer.brain_set, 10)[1]
                trainer.train(trainer.brain_set, steps=RELEARNING_STEPS)
                scores[way] = trainer.evaluate(trainer.brain_set, 10)[1]
    return {"scores": {way: round(score / edit.get("scale", 1), 2) for way, score in scores.items()}}


RELEARNED = {"speed limit": ({"limit": 0.5}, 3), "speed limit, scale 0.01": ({"limit": 0.5, "scale": 0.01}, 1)}


def main(names: tuple[str, ...] = (*GAMES, *RELEARNED)) -> None:
    for name in names:
        if name in GAMES:
            need("rewards", "rewards:notices", name=name)
        else:
            edit, seeds = RELEARNED[name]
            for seed in range(seeds):
                need("rewards", "rewards:relearns", edit=edit, seed=seed)


if __name__ == "__main__":
    main(tuple(sys.argv[1:] or (*GAMES, *RELEARNED)))
