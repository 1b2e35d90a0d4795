"""python -m benchmarks.pace [cost] [waits] [spare]: how the trainer keeps pace with a game.

`cost` is a step's cost beside release 1.1, and `waits` is how long a real game would wait. Both run over the wire on
two cores, and want them to themselves. `spare` spends the time that such a game leaves on more updates.
TRAINER_TEST_DATA names the folder of Unity's configs.
"""

import sys

from benchmarks.harness import TRAINER, need, versions
from benchmarks.scenes.player import PLAYABLE
from benchmarks.scenes.scoring import unity_file
from benchmarks.scenes.suite import SEEDS, outcome
from benchmarks.scenes.timing import PACE, stretch

SKIP = 2000  # steps, by which the updates have begun
EARLY_START = "--set", "hyperparameters.buffer_init_steps=1000"  # for many continuous actions, 1.1 waits for 10,000
# By name: the scene, Unity's config, and the steps to time.
COSTS = {
    "Crawler's sizes, its PPO config": ("Crawler", "ppo_Crawler.yaml", 1000),
    "Crawler's sizes, its SAC config": ("Crawler", "sac_Crawler.yaml", 2000),
    "GridWorld": ("GridWorld", "ppo_GridWorld.yaml", 1500),
    "Hallway": ("Hallway", "ppo_Hallway.yaml", 16_000),
    "PushBlock": ("PushBlock", "ppo_PushBlock.yaml", 24_000),
}
WAITS = {
    "SAC with Walker's sizes": ("Humanoid", "ppo_Crawler.yaml", 2500),
    "The same with Unity's SAC config": ("Humanoid", "sac_Crawler.yaml", 2500),
    "R2D2 on Hallway": ("Hallway", "ppo_Hallway.yaml", 2500),
    "An 84x84 camera": ("Camera", None, 2500),
    "A 40x40x5 grid sensor": ("Grid", None, 2500),
    "Soccer's teams": ("Soccer", "poca_SoccerTwos.yaml", 2500),
}
# By scene: the default steps_per_update, one that still keeps the pace, and the most steps to race.
SPARE = {"PushBlock": (4, 1, 100_000)}


def train(config: str | None) -> list:
    return [*TRAINER, "train", *([unity_file("configs", "examples", config)] if config else [])]


def cost(scene: str, config: str, steps: int) -> dict:
    """With the player at full speed. Each version reads the config in its own way, as it would for a user."""
    with versions() as trees:
        command = [*train(config), *EARLY_START]
        return {name: stretch(command, scene, SKIP, steps, tree=tree) for name, tree in trees.items()}


def waits(scene: str, config: str | None, steps: int) -> dict:
    """In self-play only one team's steps are learned from, so more are skipped."""
    return stretch(train(config), scene, SKIP * len(set(PLAYABLE[scene].teams)), steps, PACE)


def show_costs() -> None:
    lines = ["| A step on | CPU us | In 1.1 | Ratio | Wall us | In 1.1 | Ratio |", "|---" * 7 + "|"]
    for name, (scene, config, steps) in COSTS.items():
        row = need("pace", "pace:cost", scene=scene, config=config, steps=steps)
        pairs = [(row["now"][clock] * 1e6, row["1.1"][clock] * 1e6) for clock in ("cpu", "wall")]
        lines.append(f"| {name} |" + "".join(f" {now:,.0f} | {old:,.0f} | {now / old:.2f} |" for now, old in pairs))
    print(*lines, sep="\n")


def show_waits() -> None:
    lines = [f"| A player held to {PACE} steps a second | Steps a second | Its time spent waiting |", "|---" * 3 + "|"]
    for name, (scene, config, steps) in WAITS.items():
        row = need("pace", "pace:waits", scene=scene, config=config, steps=steps)
        lines.append(f"| {name} | {1 / row['wall']:.0f} | {row['waits']:.0%} |")
    print(*lines, sep="\n")


def show_spare() -> None:
    lines = ["| Scene | Steps for each update | Steps to the mark, by seed |", "|---" * 3 + "|"]
    for scene, (*periods, steps) in SPARE.items():
        for period in periods:
            flags = ["--set", f"hyperparameters.steps_per_update={period}"]
            race = {"scene": scene, "flags": flags, "steps": steps, "wire": False, "busy": True}
            rows = [need("pace", "scenes.race:race", seed=seed, **race) for seed in SEEDS]
            lines.append(f"| {scene} | {period} | {'; '.join(map(outcome, rows))} |")
    print(*lines, sep="\n")


TABLES = {"cost": show_costs, "waits": show_waits, "spare": show_spare}


def main(parts: tuple[str, ...] = tuple(TABLES)) -> None:
    for part in parts:
        TABLES[part]()


if __name__ == "__main__":
    main(tuple(sys.argv[1:] or TABLES))
