"""Whether a resumed run notices that its game's rewards were edited, and what that gains.

To keep it cheap, each game is small and is trained once. All its resumes start from a copy of that one run, each with
another seed for the game. Of the resumes without an edit, only a game's first goes on to the last test, at 6,000 steps.
`python -m benchmarks.rewards pond "speed limit"` runs some of the claims.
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
from brains.trees import merge
from trainer import Trainer
from trainer.storage.metrics import REWARDS_CHANGED, read_rows
from trainer.training.reward_watch import LOOKS

NOTICE_STEPS = 1900
RELEARNING_STEPS = 6000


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
    "duel, self-play": Game(SCENES["duel"], 10_000, 9, EDITS, SELF_PLAY, "Player"),
    "pond, mirrored": Game(SCENES["pond"], 12_000, 3, EDITS, MIRRORED, "Fish"),
    "reach, SAC": Game(SCENES["reach"], 3000, 4, EDITS, {}, "Hand"),
    "memory, R2D2": Game(
        partial(SCENES["memory"], delay=3), 3000, 4, EDITS, {"default_settings": {"trainer_type": "r2d2"}}, "Recaller"
    ),
    "PushBlock": Game(partial(make, "PushBlock"), 16_000, 4, EDITS, {}, "PushBlock"),
    "GridWorld, camera": Game(partial(make, "GridWorld"), 2000, 2, EDITS, {}, "GridWorld"),
    "Soccer, teams in self-play": Game(partial(make, "Soccer"), 8000, 3, {}, SELF_PLAY),
}
# The rewards stay, and the kart meets bends that it has never seen.
GAMES["kart, sharper bends"] = Game(lambda seed: Kart(seed, bends=0.25 if seed else 0.1), 6000, 4)


def train(game: Game, folder: Path, seed: int = 0) -> Path:
    """It stops early in a long budget, as a user would stop it."""
    config = merge({"default_settings": {"summary_freq": 500}}, game.config)
    place = {"results_dir": str(folder), "run_id": "run"}
    with Trainer(game.make(seed), seed, config=config, progress=False, **place) as trainer:
        state = trainer.session.run_of()
        trainer.train(state.brain_set, n_episodes=None, on_summary=lambda *_: state.steps >= game.steps)
    return folder / "run"


def resume(run: Path, env: Env, brain_steps: int) -> dict:
    """Trains a copy of the run until a change is noticed, or a brain has made so many steps."""
    compare, cpu, log_ps, noticed = OffPolicyAgent.compare_rewards, [], [], {}

    def timed(agent: OffPolicyAgent, first: int, start: int, level: float, has_opponents: bool) -> tuple:
        before = time.process_time()
        verdict = compare(agent, first, start, level, has_opponents)
        cpu.append(time.process_time() - before)
        log_ps.append(round(verdict.log_p, 1))
        if verdict.log_p <= np.log(level):
            noticed[agent.spec.name] = state.stats_of(agent.spec.name).steps - steps[agent.spec.name]
        return verdict

    def is_over(brain: str, step: int, metrics: dict) -> bool:
        return bool(noticed) or step - steps[brain] >= brain_steps

    copy = shutil.copytree(run, run.with_name("copy"))
    timing = mock.patch.object(OffPolicyAgent, "compare_rewards", timed)
    with Trainer.load(copy, env, progress=False) as trainer, timing:
        state = trainer.session.run_of()
        steps = {stats.brain.name: stats.steps for stats in state.all_stats()}
        trainer.train(state.brain_set, n_episodes=None, on_summary=is_over)
    marked = {row["brain"] for row in read_rows(copy / "metrics.jsonl") if REWARDS_CHANGED in row["values"]}
    assert marked == noticed.keys()
    shutil.rmtree(copy)
    return {"steps": state.steps - sum(steps.values()), "noticed": noticed, "log_p": log_ps, "cpu": round(sum(cpu), 2)}


def with_edit(game: Game, edit: Callable | dict, seed: int) -> Env:
    return game.make(seed, **edit) if isinstance(edit, dict) else edited(game.make(seed), game.brain, edit)


def notices(name: str) -> dict:
    """For each resume, the steps after which each brain's change was noticed, and the CPU seconds of the tests."""
    game = GAMES[name]
    with tempfile.TemporaryDirectory() as folder:
        run = train(game, Path(folder))
        lengths = [LOOKS[-1]] + [NOTICE_STEPS] * (game.resumes - 1)
        unchanged = [resume(run, game.make(seed), steps) for seed, steps in enumerate(lengths, 1)]
        edits = {edit: resume(run, with_edit(game, how, 100), LOOKS[-1]) for edit, how in game.edits.items()}
    return {"unchanged": unchanged, "edits": edits}


def relearns(edit: dict, seed: int) -> dict:
    """A kart that has trained for 16,000 steps is resumed in the edited game. Its scores there."""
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
    with Trainer(Kart(seed + 100, **edit), seed, progress=False) as trainer:
        trainer.train(trainer.brain_set, steps=RELEARNING_STEPS)
        scores["a new run"] = trainer.evaluate(trainer.brain_set, 10)[1]
    return {"scores": {way: round(score, 2) for way, score in scores.items()}}


def main(names: tuple[str, ...] = (*GAMES, "speed limit")) -> None:
    for name in names:
        if name in GAMES:
            need("rewards", "rewards:notices", name=name)
        else:
            for seed in range(3):
                need("rewards", "rewards:relearns", edit={"limit": 0.5}, seed=seed)


if __name__ == "__main__":
    main(tuple(sys.argv[1:] or (*GAMES, "speed limit")))
