"""python -m benchmarks.scenes COMMAND"""

import json
import signal
import sys
from pathlib import Path

import click

from benchmarks.harness import commit
from benchmarks.scenes import SCENES, check, player, race, scoring, suite

SCENE = click.Choice(list(SCENES))
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
POSITIVE = click.FloatRange(0, min_open=True)
pace_option = click.option("--pace", type=POSITIVE, help="Hold the player to so many agent steps a second.")


@click.group(context_settings={"show_default": True})
def main() -> None:
    """Unity's example scenes, rebuilt. TRAINER_TEST_DATA names the folder with Unity's configs and models."""


@main.command("race")
@click.argument("scenes", nargs=-1, required=True, type=SCENE, metavar="SCENE...")
@click.option("--trainer", type=click.Choice(list(race.TRAINERS)), default="ours")
@click.option("--config", type=click.Choice(["unity", "none"]), default="unity", help="Hallway keeps its memory.")
@click.option("--seed", "seeds", type=click.IntRange(0), multiple=True, default=[0], help="May be repeated.")
@click.option("--set", "settings", multiple=True, metavar="KEY=VALUE", help="Goes to `trainer train`.")
@click.option("--flag", "flags", multiple=True, help="Any other word for the trainer, as in --flag=--num-envs=2.")
@click.option("--mirror", is_flag=True, help="Train with the scene's true mirror.")
@click.option("--wire/--in-process", default=True, help="Play in a player, or inside our trainer's process.")
@pace_option
@click.option("--cores", type=click.IntRange(1), help="Keep to so many cores. Without it, torch gets one thread.")
@click.option("--cap", type=POSITIVE, default=race.CAP, help="Stop at so many CPU minutes of trainer and player.")
@click.option("--steps", type=click.IntRange(1), help="Stop at so many steps. The trainer's budget stays as it is.")
@click.option("--stop/--go-on", default=True, help="At the mark.")
@click.option("--busy", is_flag=True, help="The machine has other work, so leave out the wall seconds.")
@click.option("--keep", type=click.Path(path_type=Path), help="Keep the runs and their models in this folder.")
@click.option("--rows", type=click.File("a", lazy=False), default="-", help="Add the rows to this file.")
def race_command(scenes, seeds, settings, flags, keep, rows, **options) -> None:
    """Train, and score the exported checkpoints. Each scene and seed gives a row of JSON."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the trainer is ended too
    flags = [*(word for setting in settings for word in ("--set", setting)), *flags]
    results = []
    for scene in scenes:
        for seed in seeds:
            arguments = {"scene": scene, "seed": seed, "flags": flags, **options}
            row = {"trial": "scenes.race:race", "commit": commit(), **arguments}
            results.append(row | race.race(**arguments, keep=keep))
            print(json.dumps(results[-1]), file=rows, flush=True)
    suite.table(results)


@main.command("score")
@click.argument("scene", type=SCENE)
@click.argument("model", type=FILE)
@click.option(
    "--episodes", type=click.IntRange(1), default=race.CONFIRMING, help=f"In each of {scoring.ARENAS} arenas."
)
@click.option("--seed", type=click.IntRange(0), default=0)
@click.option("--opponent", type=FILE, help="For Soccer, a model in place of random play.")
def score_command(**arguments) -> None:
    """Score an ONNX file."""
    print(json.dumps(scoring.score(**arguments)))


@main.command("check")
@click.argument("scenes", nargs=-1, type=SCENE, metavar="[SCENE]...")
def check_command(scenes) -> None:
    """Score Unity's own models and random play, and time the scenes."""
    for scene in scenes or SCENES:
        print(json.dumps({"scene": scene, "commit": commit(), **check.check(scene), **check.speed(scene)}), flush=True)


@main.command("build")
@click.argument("scene", type=SCENE)
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@pace_option
def build_command(**arguments) -> None:
    """Write a file that either trainer takes as its --env."""
    print(player.write_build(**arguments))


@main.command("table")
@click.argument("files", nargs=-1, required=True, type=FILE)
def table_command(files) -> None:
    """Sum up the rows of races."""
    suite.table([json.loads(line) for file in files for line in file.read_text(encoding="utf-8").splitlines()])


main()
