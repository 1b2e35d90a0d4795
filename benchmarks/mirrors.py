"""How often the mirror check errs and the finder succeeds, and what a found mirror does to learning.

`python -m benchmarks mirrors` runs all of it, and `python -m benchmarks.mirrors learning` one part.
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.harness import need

GAMES = "python:tests.support.mirror_games:"
CART, SWAP = {0: {"negate": [0, 1, 2, 3]}}, {0: {"swap": [[0, 1]]}}
KNOWN = {
    "gym:CartPole-v1": {"observations": CART, "discrete_actions": SWAP},
    "gym:Pendulum-v1": {"observations": {0: {"negate": [1, 2]}}, "continuous_actions": {"negate": [0]}},
    "gym:Acrobot-v1": {"observations": {0: {"negate": [1, 3, 4, 5]}}, "discrete_actions": {0: {"swap": [[0, 2]]}}},
    "gym:MountainCar-v0": {"observations": {0: {"negate": [1]}}, "discrete_actions": {0: {"swap": [[0, 2]]}}},
}

# By game, the number of seeds. A game is an environment and its arguments.
SYMMETRIC = {
    "builtin:pond": 1,
    "builtin:duel": 3,
    "builtin:memory": 3,
    "builtin:reach": 3,
    "builtin:sides side=both": 3,
    "gym:CartPole-v1": 1,
    "gym:Pendulum-v1": 1,
    "gym:Acrobot-v1": 1,
    GAMES + "Specks": 1,
    GAMES + "Rays stacks=2 shuffle=1": 1,
    GAMES + "Rays alternating=false joined=true shuffle=2": 1,
}
ASYMMETRIC = {"gym:MountainCar-v0": 1, "builtin:sparse": 1, GAMES + "Rays limp=0.25": 1, GAMES + "Slide wind=0.02": 1}
# False alarms are counted on short play, which gives as many batches, and so the same level, for less time.
TRUE_MIRRORS = {"builtin:duel": 100, "builtin:pond": 10, GAMES + "Drift": 20, GAMES + "Slide start=-0.3": 10}
SHORT = 3000
LEARNING = {"CartPole-v1": 6000, "Acrobot-v1": 8000}


def _played(game: str, steps: int, seed: int) -> list:
    """For each brain, the tests on its play, and its true mirror or the likeliest."""
    import pkgutil

    import yaml

    from brains.envs import EnvOptions, open_env
    from trainer.symmetry.check import MirrorTests
    from trainer.symmetry.play import play_at_random

    source, *arguments = game.split()
    env, mirror = open_env(source, EnvOptions(seed=seed, env_args=tuple(arguments))), KNOWN.get(source)
    if source.startswith(GAMES):
        keywords = {key: yaml.safe_load(value) for key, value in (each.split("=") for each in arguments)}
        mirror = pkgutil.resolve_name(source.removeprefix("python:"))(**keywords).mirror
    plays = play_at_random(env, env.specs, steps, seed)
    return [(MirrorTests(play), env.mirrors.get(name, mirror)) for name, play in plays.items()]


def false_alarms(game: str, seeds: int) -> dict:
    from agents import Mirror

    played = (each for seed in range(seeds) for each in _played(game, SHORT, 100 + seed))
    verdicts = [tests.check(Mirror(**mirror)).verdict for tests, mirror in played]
    return {verdict: verdicts.count(verdict) for verdict in ("confirmed", "not contradicted", "refuted", "undecided")}


def accuracy(game: str, seeds: int) -> dict:
    """What the finder and the check say, and the single mistakes that the check lets pass."""
    from agents import Mirror
    from tests.support.mirror_games import wrong_mirrors
    from trainer.symmetry.check import STEPS

    row: dict = {"found": [], "verdicts": [], "slips": 0, "missed": [], "find_cpu": 0}
    row["steps"] = 10_000 if "Rays" in game else STEPS  # its many mistakes would take minutes
    for seed in range(1, seeds + 1):
        start = time.process_time()
        played = [(tests, mirror, tests.find()) for tests, mirror in _played(game, row["steps"], seed)]
        row["find_cpu"] = max(row["find_cpu"], round(time.process_time() - start, 1))
        for tests, mirror, found in played:
            same = (
                found.ok
                and mirror
                and not tests.moves(Mirror(**found.mirror)).differs(tests.moves(Mirror(**mirror))).any()
            )
            row["found"].append("true" if same and game in SYMMETRIC else found.mirror or "none")
            row["verdicts"] += [tests.check(Mirror(**mirror)).verdict] if mirror else []
            wrong = wrong_mirrors(mirror, tests.variables.spec) if game in SYMMETRIC else {}
            row["slips"] += len(wrong)
            # What `judge` refutes, `check` does too, but only after a slow search for the cure.
            doubtful = {name: slip for name, slip in wrong.items() if not tests.judge(tests.moves(slip))[0].refutes}
            row["missed"] += [name for name, slip in doubtful.items() if tests.check(slip).ok]
    return row


def found_config(task: str) -> dict:
    from benchmarks.ours import command

    return {"config": command("inspect", "--env", f"gym:{task}", "--find-mirror")}


def learning(task: str, config: str, mirrored: bool, seed: int) -> dict:
    """A mirror makes two updates of each batch, so the control samples twice as often."""
    from benchmarks.ours import learn, sets

    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder) / "found.yaml").write_text(config, encoding="utf-8")
        settings = sets({"hyperparameters.steps_per_update": 4 if mirrored else 2, "summary_freq": 1000})
        source = [file] if mirrored else ["--env", f"gym:{task}"]
        row = learn([*source, "--agent", "dqn", "--steps", LEARNING[task], *settings], seed, episodes=10)
    return row | {"curve_mean": statistics.mean(score for _, score in row["curve"][task])}


def main(parts: tuple[str, ...] = ("check", "learning")) -> None:
    if "check" in parts:
        for game, seeds in TRUE_MIRRORS.items():
            need("mirrors", "mirrors:false_alarms", game=game, seeds=seeds)
        for game, seeds in (SYMMETRIC | ASYMMETRIC).items():
            need("mirrors", "mirrors:accuracy", game=game, seeds=seeds)
    for task in LEARNING if "learning" in parts else ():
        config = need("mirrors", "mirrors:found_config", task=task)["config"]
        for seed in range(3):
            for mirrored in (True, False):
                need("mirrors", "mirrors:learning", task=task, config=config, mirrored=mirrored, seed=seed)


if __name__ == "__main__":
    main(tuple(sys.argv[1:]))
