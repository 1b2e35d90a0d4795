"""The `trainer` command. It imports the packages only once a command runs, so that --help is quick."""

import gc
import json
import logging
import os
import signal
import sys
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import click

ENV_HELP = "A Unity build, editor, builtin:NAME, gym:ID, pettingzoo:MODULE or python:MODULE:FACTORY."

# By the config's section, the flags that set one of its keys: (spellings, key, type, help).
FLAGS: dict[str, list[tuple[str, str, Any, str]]] = {
    "run_settings": [
        ("--steps", "steps", float, "Stop after this many decisions, of all agents. [500,000 for each behaviour]"),
        ("--episodes", "episodes", int, "Stop after this many episodes for each agent."),
        ("--max-t", "max_t", int, "Cut an episode after this many decisions of one agent. [10,000]"),
        ("--solved-score", "solved_score", float, "Stop when the mean score of 100 episodes reaches this."),
        ("--warmup-episodes", "warmup_episodes", int, "Play this many episodes at random before learning."),
        ("--mirror", "mirror", bool, "Also learn from mirror images, in a symmetric built-in scene."),
        ("--actors", "actors", int, "Play the game in this many extra processes, through Ray."),
        ("--ray-address", "ray_address", str, "Join this Ray cluster."),
    ],
    "checkpoint_settings": [
        ("--run-id", "run_id", str, "The run's folder. By default named after the environment."),
        ("--results-dir", "results_dir", str, "The folder that holds the runs. [results]"),
        ("--resume --load", "resume", bool, "Carry on with the run; without --run-id, with the newest."),
        ("--inference", "inference", bool, "Only play, until Ctrl-C. Nothing is learned, and the run stays as it is."),
        ("--fresh-replay", "fresh_replay", bool, "With --resume: empty the replay buffer, as after a changed reward."),
        ("--force", "force", bool, "Overwrite the run."),
        ("--trust", "trust", bool, "Run the code and programs that came with a checkpoint."),
        (
            "--initialize-from",
            "initialize_from",
            str,
            "Start from a run, a checkpoint or an .onnx file.",
        ),
    ],
    "env_settings": [
        ("--env", "env_path", str, ENV_HELP),
        ("--seed", "seed", int, "The seed of all random numbers. [0]"),
        ("--num-envs", "num_envs", int, "How many instances of the game to run. [1]"),
        ("--num-areas", "num_areas", int, "Training areas in each instance, for a Training Area Replicator."),
        ("--base-port", "base_port", int, "The first instance's port. [a free one; 5004 for the Editor]"),
        ("--timeout-wait", "timeout_wait", float, "Seconds to wait for the game. [60; no limit for the Editor]"),
        (
            "--max-lifetime-restarts",
            "max_lifetime_restarts",
            int,
            "How often each instance is restarted after a crash. [10]",
        ),
        ("--restarts-rate-limit-n", "restarts_rate_limit_n", int, "Restarts allowed within one period. [no limit]"),
        ("--restarts-rate-limit-period-s", "restarts_rate_limit_period_s", float, "That period, in seconds. [60]"),
        ("--reset-each-episode", "reset_each_episode", bool, "For a game that restarts only in OnEnvironmentReset."),
    ],
    "engine_settings": [
        ("--no-graphics", "no_graphics", bool, "Start a build without a window. Not for a game with camera sensors."),
        ("--no-graphics-monitor", "no_graphics_monitor", bool, "Give only the first of --num-envs a window."),
        ("--time-scale", "time_scale", float, "The game's speed. [20 in training, else 1]"),
        ("--width", "width", int, "The width of the build's window, in pixels."),
        ("--height", "height", int, "The height of the build's window, in pixels."),
        ("--quality-level", "quality_level", int, "An index into the game's quality settings."),
        ("--target-frame-rate", "target_frame_rate", int, "Unity's Application.targetFrameRate."),
        ("--capture-frame-rate", "capture_frame_rate", int, "Unity's Time.captureFramerate."),
    ],
    "torch_settings": [
        ("--device --torch-device", "device", str, "Where networks run: auto, cpu, or cuda for a GPU. [auto]")
    ],
}
KEYS = {key: f"{section}.{key}" for section, flags in FLAGS.items() for _, key, _, _ in flags}
# The flags of old releases of mlagents-learn that have another form here.
THEIR_FLAGS = {
    flag: cure
    for flags, cure in {
        "--curriculum --sampler --lesson": "Write `environment_parameters` in the config.",
        "--save-freq": "Use --set checkpoint_interval=N.",
        "--keep-checkpoints": "Use --set keep_checkpoints=N.",
        "--slow": "Use --time-scale 1.",
        "--cpu": "Use --device cpu.",
    }.items()
    for flag in flags.split()
}


def config_flags(*names: str) -> Callable:
    """Adds the flags of these sections, and those for these keys. One that is not given is None."""

    def add(command: Callable) -> Callable:
        for section, flags in reversed(FLAGS.items()):
            for spellings, key, kind, text in reversed(flags):
                if section in names or key in names:
                    metavar = {int: "N", float: "N" if key == "steps" else "X", str: spellings.split("-")[-1].upper()}
                    shape = {"is_flag": True} if kind is bool else {"type": kind, "metavar": metavar[kind]}
                    command = click.option(*spellings.split(), key, default=None, help=text, **shape)(command)
        return command

    return add


def _import_packages() -> None:
    """Torch's objects live as long as the process. Looking for garbage among them takes a fifth of a short command."""
    if "trainer" not in sys.modules:
        gc.disable()
        import trainer  # noqa: F401

        gc.freeze()
        gc.enable()


class Command(click.Command):
    """Takes --debug, turns a user's mistake into one message, and gives --env-args all that follows it."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        if self.takes_env:
            text = "The rest of the line goes to the build; KEY=VALUE for other environments."
            self.params.append(click.Option(["--env-args"], metavar="...", help=text))
        self.params.append(click.Option(["--debug"], is_flag=True, help="Show the traceback of an error."))

    @property
    def takes_env(self) -> bool:
        return any(option.name == "env_path" for option in self.params)

    def parse_args(self, context: click.Context, arguments: list[str]) -> list[str]:
        split = next((i for i, argument in enumerate(arguments) if argument.split("=")[0] == "--env-args"), None)
        split = split if self.takes_env else None
        try:
            left = super().parse_args(context, arguments[:split])
        except click.NoSuchOption as error:
            if cure := THEIR_FLAGS.get(error.option_name):
                raise click.UsageError(f"{error.option_name} is a flag of mlagents-learn. {cure}", context) from error
            raise
        if split is not None:
            context.params["env_args"] = [*arguments[split].split("=", 1)[1:], *arguments[split + 1 :]]
        return left

    def invoke(self, context: click.Context) -> Any:
        debug = context.params.pop("debug") or context.find_root().params.get("debug")
        try:
            _import_packages()
            from brains import EnvError, UserError
            from trainer.display.progress import NoteHandler, forgiving_terminal
        except KeyboardInterrupt:
            context.exit(128 + signal.SIGINT)
        handler, logs = NoteHandler(), [logging.getLogger(name) for name in ("agents", "brains", "trainer")]
        for log in logs:
            log.setLevel(logging.INFO)
            log.addHandler(handler)
            log.propagate = False
        try:
            # Training's result is its folder. The other commands' is what they print, so there a failure counts.
            with forgiving_terminal() if self.name == "train" else nullcontext():
                return super().invoke(context)
        except (UserError, EnvError, OSError) as error:
            if debug:
                raise
            raise click.ClickException(str(error)) from error
        except KeyboardInterrupt as interrupt:
            context.exit(128 + getattr(interrupt, "signal", signal.SIGINT))
        finally:
            for log in logs:
                log.removeHandler(handler)
                log.propagate = True


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.option("--debug", is_flag=True, hidden=True)
@click.version_option(package_name="multibrain-trainer")
def main(debug: bool) -> None:
    """Teaches each behaviour of a Unity ML-Agents game its own brain: DQN, Ape-X, R2D2 or SAC.

    \b
    Examples:
      trainer train                                 the built-in pond, in a minute or so
      trainer train --env editor                    your game, once you press Play
      trainer train --env builds/Soccer.x86_64      every behaviour of a build
      trainer evaluate --checkpoint results/pond
      trainer report results/pond
    """
    for stream in (sys.stdout, sys.stderr):  # a name that the console cannot show must not end a run
        if hasattr(stream, "reconfigure"):
            is_chosen = stream.isatty() or os.environ.get("PYTHONIOENCODING")  # else Windows takes a code page
            stream.reconfigure(encoding=None if is_chosen else "utf-8", errors="backslashreplace")


main.command_class = Command


@main.command()
@click.argument("config", required=False, type=click.Path(path_type=Path))
@click.option(
    "--agent",
    "agents",
    multiple=True,
    metavar="[BRAIN=]TYPE",
    help="The algorithm: auto (default), dqn, apex, r2d2, sac, recurrent_sac, random, MODULE:CLASS.",
)
@click.option("--set", "sets", multiple=True, metavar="[BRAIN.]KEY=VALUE", help="Change one key of the config.")
@click.option(
    "--demo",
    "demos",
    multiple=True,
    metavar="[BRAIN=]PATH",
    help="Recordings to learn from. Without --env, no game is started.",
)
@config_flags(*FLAGS)
@click.option("--deterministic", is_flag=True, help="Always take the best action. In training, nothing is explored.")
@click.option("--train", "--torch", "--tensorflow", "is_obsolete", is_flag=True, hidden=True)
@click.option("--print-config", is_flag=True, help="Print every setting, and start nothing.")
def train(
    config: Path | None, agents: tuple[str], sets: tuple[str, ...], demos: tuple[str], print_config: bool, **flags: Any
) -> None:
    """Train a brain for each behaviour. CONFIG is a file in mlagents-learn's format.

    With a CONFIG or a --run-id and no --env, it waits for Play in the Unity Editor. With neither, it runs the demo.

    \b
    Examples:
      trainer train --env editor --run-id ball
      trainer train --env builds/Soccer.x86_64 --run-id soccer --num-envs 4
      trainer train config.yaml --run-id kart
      trainer train --env gym:CartPole-v1 --steps 100000 --set hyperparameters.n_step=5
      trainer train --agent Fish=r2d2 --mirror
      trainer train --demo Assets/Demonstrations
      trainer train --run-id soccer --resume
    """
    from trainer import commands

    if flags.pop("is_obsolete"):
        click.echo("As in mlagents-learn, --train, --torch and --tensorflow change nothing.", err=True)
    if flags.pop("deterministic"):
        sets = (*sets, "deterministic=true")
    resolved = commands.training_config(config, agents, sets, _dotted(flags), demos)
    if print_config:
        click.echo(commands.config_text(resolved), nl=False)
    else:
        commands.train(resolved, click.echo)


temperature_option = click.option(
    "--temperature", default=1.0, metavar="T", help="0 is the best play, 1 as trained, and 2 or 3 more random. [1]"
)


@main.command()
@click.option("--checkpoint", required=True, metavar="RUN_OR_FILE", help="A run, a .ckpt or .onnx file, or a folder.")
@click.option("--episodes", default=10, type=click.IntRange(min=1), metavar="N", help="Episodes for each agent. [10]")
@click.option("--best", is_flag=True, help="Take the run's best checkpoint, not its latest.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@click.option("--video", type=click.Path(dir_okay=False, path_type=Path), help="Record a GIF.")
@click.option("--record", metavar="FILE.npz", type=click.Path(dir_okay=False, path_type=Path), help="Save every step.")
@click.option("--opponent", metavar="random|RUN_OR_FILE", help="Play --episodes on each side against it; count wins.")
@click.option("--deterministic", is_flag=True, help="Always take the best action, as with Deterministic Inference.")
@temperature_option
@config_flags("env_settings", "engine_settings", "torch_settings", "max_t", "trust")
def evaluate(
    checkpoint: str,
    episodes: int,
    best: bool,
    as_json: bool,
    video: Path | None,
    opponent: str | None,
    record: Path | None,
    deterministic: bool,
    temperature: float,
    **flags: Any,
) -> None:
    """Score a run or a model.

    A run plays as its exported model does, in the environment that it was trained in.

    \b
    Examples:
      trainer evaluate --checkpoint results/pond --video pond.gif
      trainer evaluate --checkpoint results/soccer --best --no-graphics --time-scale 20 --json
      trainer evaluate --checkpoint Assets/Hallway.onnx --env builds/Hallway.x86_64
    """
    from trainer import commands
    from trainer.display import messages

    evaluation = commands.evaluate(
        checkpoint, episodes, best, video, _dotted(flags), opponent, record, deterministic, temperature
    )
    click.echo(json.dumps(evaluation.to_dict()) if as_json else messages.evaluation_table(evaluation))


@main.command()
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@click.option("--check", is_flag=True, help="Play at random for under a minute, and name the game's mistakes.")
@click.option("--write-config", type=click.Path(dir_okay=False, path_type=Path), help="Write a starter config.")
@click.option("--check-mirror", metavar="CONFIG", type=click.Path(path_type=Path), help="Test this config's mirrors.")
@click.option("--find-mirror", is_flag=True, help="Search for the game's mirror, and print a config with it.")
@click.option("--mirror-steps", metavar="N", type=click.IntRange(1000, 10**7), help="Steps for a mirror test. [40,000]")
@click.option("--demo", "demos", multiple=True, metavar="PATH", help="Show what recordings hold, and start no game.")
@config_flags("env_path", "seed", "num_areas", "base_port", "timeout_wait", "no_graphics", "time_scale")
def inspect(
    as_json: bool,
    check: bool,
    write_config: Path | None,
    check_mirror: Path | None,
    find_mirror: bool,
    mirror_steps: int | None,
    demos: tuple[str],
    **flags: Any,
) -> None:
    """List a game's sensors and actions, or check it for mistakes.

    \b
    Examples:
      trainer inspect --env editor --check
      trainer inspect --env builds/Soccer.x86_64 --write-config soccer.yaml
      trainer inspect --env builtin:pond --check-mirror examples/pond_mirror.yaml
      trainer inspect --env gym:CartPole-v1 --find-mirror > cartpole.yaml
    """
    from trainer import commands
    from trainer.display import messages

    if demos:
        if _dotted(flags) or check or write_config or check_mirror or find_mirror or mirror_steps:
            raise click.UsageError("--demo reads files and starts no game, so it takes no other flag than --json.")
        held = commands.inspect_recordings(demos)
        return click.echo(json.dumps({"recordings": held}) if as_json else messages.recordings(held))
    found = commands.inspect(_dotted(flags), write_config, check_mirror, find_mirror, mirror_steps, check)
    if find_mirror:
        click.echo(messages.inspection(found), err=True)
        click.echo(json.dumps(found.to_dict()) if as_json else found.mirror_config, nl=as_json)
        if not found.mirror_config:
            sys.exit(1)
        return
    click.echo(json.dumps(found.to_dict()) if as_json else messages.inspection(found))
    if not all(verdict.ok for verdict in found.verdicts):
        sys.exit(1)


@main.command()
@click.option("--checkpoint", required=True, metavar="RUN_OR_FILE", help="A run's folder, or a .ckpt file.")
@click.option(
    "--output",
    required=True,
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder to write into.",
)
@click.option("--best", is_flag=True, help="Take the run's best checkpoint, not its latest.")
@click.option("--ml-agents", metavar="VERSION", help="The ML-Agents package in your project. [as in training]")
@temperature_option
@config_flags("trust")
def export(
    checkpoint: str, output: Path, best: bool, ml_agents: str | None, temperature: float, trust: bool | None
) -> None:
    """Write each brain of a checkpoint as <Brain>.onnx, for Unity.

    \b
    Example:
      trainer export --checkpoint results/soccer --best --output Assets/Models
    """
    from trainer import commands

    for path in commands.export(checkpoint, output, best, bool(trust), ml_agents, temperature):
        click.echo(path)


@main.command()
@click.argument("runs", nargs=-1, required=True, metavar="RUN...", type=click.Path(path_type=Path))
@click.option(
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The page to write. [report.html, inside a single run]",
)
def report(runs: tuple[Path, ...], output: Path | None) -> None:
    """Write a page with the curves of some runs.

    The page is one HTML file, which also says what looks wrong with them.

    \b
    Examples:
      trainer report results/pond
      trainer report results/seed-0 results/seed-1 results/seed-2 --output seeds.html
    """
    from trainer.report import write_report

    click.echo(write_report(runs, output or (runs[0] if len(runs) == 1 else Path()) / "report.html"))


def _dotted(flags: dict[str, Any]) -> dict[str, Any]:
    keys = KEYS | {"env_args": "env_settings.env_args"}
    return {keys[key]: value for key, value in flags.items() if value is not None}


if __name__ == "__main__":
    main()
