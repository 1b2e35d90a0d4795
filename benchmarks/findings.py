"""How often `trainer inspect --check` and training cry wolf on sound games, and miss a mistake that was put in.

`python -m benchmarks findings` runs all of it, and `python -m benchmarks.findings short` one part. Play is counted in
steps and not in seconds: SHORT is what a game of 100 steps a second gives in the check's time, and LONG one of 500.
"""

import logging
import sys
import tempfile
import time
from contextlib import closing

from benchmarks.harness import need

PARTS = "short", "long", "fast", "training"
SHORT, LONG = 3500, 17_500
SCENE, TEST = "python:benchmarks.scenes:make scene=", "python:tests.support."
PLAYER = "stand-in:"  # a scene of the tests' player
# A game is an environment and its arguments.
SOUND = {
    "examples": [SCENE + name for name in ("3DBall", "3DBallHard", "PushBlock", "GridWorld", "Sorter", "Soccer")],
    "built in": [f"builtin:{name}" for name in ("pond", "sparse", "duel", "reach", "sides side=both", "sides")],
    "with a cue": [SCENE + "Hallway", "builtin:memory", "builtin:memory delay=50", PLAYER + "memory"],
    "tests": [
        *(TEST + f"mirror_games:{name}" for name in ("Slide", "Specks", "Rays")),
        TEST + "team_games:Sacrifice",
        "pettingzoo:pettingzoo.classic.tictactoe_v3",
    ],
    "over the wire": [PLAYER + name for name in ("pair", "camera", "grid", "continuous", "hybrid", "duel", "stack")],
    "gymnasium": [
        f"gym:{name}"
        for name in ("CartPole-v1", "Acrobot-v1", "MountainCar-v0", "Pendulum-v1", "FrozenLake-v1", "Blackjack-v1")
    ]
    + ["gym:Taxi-v4"],
}
# What is so by design. Specks gives no reward.
TRUE = dict.fromkeys(SOUND["with a cue"], ("needs_memory",)) | {TEST + "mirror_games:Specks": ("no_reward",)}
# By kind: a game, what `tests.support.mistakes` puts around it with which arguments, and words of the right message.
MISTAKES = {
    "constant_observation": [
        (SCENE + "PushBlock", "missing_rays", [1, 3], "never hit anything"),
        (SCENE + "Soccer", "Stuck", [0, list(range(24, 32)), [0] * 6 + [1, 1], 88], "ray 3 of 11"),
        (SCENE + "PushBlock", "Stuck", [1, 0, 0, 5], "element 0"),
        (SCENE + "3DBall", "Stuck", [0, 5], "entry 5"),
        (SCENE + "3DBallHard", "Stuck", [0, 1, 2.5, 3], "entry 1"),
        (SCENE + "GridWorld", "Stuck", [], "same image"),
        (SCENE + "Sorter", "Stuck", [], "was empty"),
        ("builtin:reach", "Stuck", [1], "same values"),
    ],
    "dead_action": [
        (SCENE + "PushBlock", "Unhandled", [0, 6], "choices 0 and 6"),
        (SCENE + "Hallway", "Unhandled", [0, 2], "choices 0 and 2"),
        (SCENE + "GridWorld", "Unhandled", [0, 4], "choices 0 and 4"),
        (SCENE + "Soccer", "Unhandled", [1], "branch 1 showed"),
        (SCENE + "Sorter", "Unhandled", [2], "branch 2 showed"),
        (SCENE + "3DBall", "Unhandled", [1], "action 1"),
        ("builtin:reach", "Unhandled", [0], "action 0"),
        ("builtin:duel", "Unhandled", [0, 2], "choices 0 and 2"),
    ],
    "no_reward": [
        (game, "Unrewarded", [], "No reward")
        for game in (SCENE + "3DBall", SCENE + "Hallway", "builtin:pond", "gym:CartPole-v1")
    ],
    "never_ends": [
        (game, "Endless", [], "No episode")
        for game in (SCENE + "3DBall arenas=1", SCENE + "3DBall", SCENE + "PushBlock", "builtin:reach")
    ],
    "short_decision_period": [
        *((game, "Hurried", [5], "every 5") for game in (SCENE + "3DBall", SCENE + "PushBlock", "builtin:reach")),
        ("python:tests.support.mistakes:Rover speed=0.005", None, [], "Next to nothing"),
    ],
    "needs_memory": [
        ("builtin:memory", None, [], "'lamps'"),
        ("builtin:memory delay=50", None, [], "'lamps'"),
        (SCENE + "GridWorld", "Glimpsed", [1], "'VectorSensor'"),
        (SCENE + "Hallway", None, [], "RayPerceptionSensor"),
    ],
}
BUILDS = tempfile.TemporaryDirectory()
TRAINED = {SCENE + "Hallway": 110_000, SCENE + "PushBlock": 33_000, "builtin:pond": 30_000, "gym:CartPole-v1": 17_000}


def _open(game: str, seed: int, mistake: str | None = None, arguments: tuple = ()):
    from brains.envs import EnvOptions, open_env
    from brains.envs.wrappers.builtin import wrap
    from tests.support import mistakes
    from tests.support.player.builds import make_build

    if game.startswith(PLAYER):
        game = str(make_build(tempfile.mkdtemp(dir=BUILDS.name), game.removeprefix(PLAYER)))
    source, *keywords = game.split()
    keywords += [f"seed={seed}"] * game.startswith(SCENE)
    env = open_env(source, EnvOptions(seed=seed, env_args=tuple(keywords)))
    if mistake == "Hurried":
        return mistakes.Hurried(env, *arguments)
    return wrap(env, [getattr(mistakes, mistake)(*arguments)]) if mistake else env


def _check(env, steps: int, seed: int):
    from brains.envs.pool import EnvPool
    from brains.loop.acting import Loop
    from trainer.findings import check_game

    with closing(env):
        return check_game(Loop(EnvPool(lambda copy, launch: env), seed), float("inf"), steps, seed)


def false_alarms(steps: int, seeds: int) -> dict:
    """Each finding in a sound game, as the game, the seed, the kind and the message's first sentence."""
    alarms, checks = [], 0
    for games in SOUND.values():
        for game, seed in ((game, seed) for game in games for seed in range(100, 100 + seeds)):
            checks += 1
            for _, kind, message in _check(_open(game, seed), steps, seed).findings:
                if kind not in TRUE.get(game, ()):
                    alarms.append([game, seed, kind, message.split(". ")[0]])
    return {"checks": checks, "alarms": alarms}


def misses(steps: int, seeds: int) -> dict:
    """By kind, the mistakes that were named, that the check said it had too little play for, and that it passed."""
    row: dict = {"other_findings": []}
    for kind, cases in MISTAKES.items():
        own = row[kind] = {"named": 0, "undecided": [], "missed": []}
        for (game, mistake, arguments, words), seed in ((case, seed) for case in cases for seed in range(seeds)):
            checkup = _check(_open(game, seed, mistake, arguments), steps, seed)
            if any(each.kind == kind and words in each.message for each in checkup.findings):
                own["named"] += 1
            else:
                own["undecided" if any(kind in each for each in checkup.undecided.values()) else "missed"].append(game)
            row["other_findings"] += [[game, mistake, each.kind] for each in checkup.findings if each.kind != kind]
    return row


def fast_game(game: str, seeds: int) -> dict:
    """With no limit but the check's own on steps: for each seed, the steps that it played and the kinds it found."""
    from trainer.findings.checkup import MOST_STEPS

    checkups = [_check(_open(game, seed), MOST_STEPS, seed) for seed in range(100, 100 + seeds)]
    steps = [max(played["steps"] for played in each.played.values()) for each in checkups]
    return {"steps": steps, "found": [[finding.kind for finding in each.findings] for each in checkups]}


def training(game: str, steps: int, seed: int, mistake: str | None = None, arguments: tuple = ()) -> dict:
    """What training with no config says and at which step, and the share of its CPU time that the search takes."""
    from trainer import Trainer
    from trainer.findings import Lookout

    said, spent = [], [0.0]

    def timed(method):
        def call(lookout, *more, **keywords):
            start = time.thread_time()
            result = method(lookout, *more, **keywords)
            spent[0] += time.thread_time() - start
            return result

        return call

    Lookout.add, Lookout.look = timed(Lookout.add), timed(Lookout.look)
    with Trainer(_open(game, seed, mistake, arguments), seed=seed) as trainer:
        handler = logging.Handler()
        handler.emit = lambda record: said.append([trainer.session.run_of().steps, record.getMessage()])
        logging.getLogger("trainer.findings").addHandler(handler)
        start = time.process_time()
        trainer.train(trainer.brain_set, max_t=10_000, steps=steps)
        share = spent[0] / (time.process_time() - start)
    return {"said": said, "microseconds_a_step": round(1e6 * spent[0] / steps, 1), "cpu_share": round(share, 4)}


def main(parts: tuple[str, ...] = PARTS) -> None:
    for part, steps, seeds in (("short", SHORT, 2), ("long", LONG, 1)):
        for trial in ("false_alarms", "misses") if part in parts else ():
            need("findings", f"findings:{trial}", steps=steps, seeds=seeds)
    for name, seeds in {"Hallway": 2, "PushBlock": 1, "Sorter": 1}.items() if "fast" in parts else ():
        need("findings", "findings:fast_game", game=SCENE + name, seeds=seeds)
    if "training" in parts:
        for game, steps in TRAINED.items():
            need("findings", "findings:training", game=game, steps=steps, seed=0)
        mistake = {"mistake": "Unhandled", "arguments": [0, 6]}
        need("findings", "findings:training", game=SCENE + "PushBlock", steps=17_000, seed=0, **mistake)


if __name__ == "__main__":
    main(tuple(sys.argv[1:]) or PARTS)
