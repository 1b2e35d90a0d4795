"""Training without an environment: each brain learns to act as its recordings do."""

import logging
import math
import time
from collections.abc import Iterator
from contextlib import closing, nullcontext
from dataclasses import replace
from pathlib import Path

from agents.compile import eager_mode
from brains.brain import Brain, BrainSet
from brains.errors import UserError
from brains.recordings import read_recordings, recordings_for
from brains.trees import find, merge
from trainer.config import RunConfig
from trainer.config.agents import make_agent
from trainer.display import messages
from trainer.display.progress import printable
from trainer.storage.checkpoint import Checkpoint, donor_path
from trainer.storage.resuming import newest_whole, resumed_config
from trainer.storage.run_folder import RunFolder
from trainer.storage.run_writer import RunWriter, Saver
from trainer.training.state import BrainStats, RunState
from trainer.training.threads import fitting_threads

log = logging.getLogger(__name__)

AGREEMENT, COMMONEST, UPDATES = "Cloning/Agreement", "Cloning/Commonest Action", "Replay/Updates"
STANDARD_ERROR = "Cloning/Standard Error"  # of the agreement's lead over the commonest action
PATIENCE = 20  # tests without a better agreement


def demo_paths(config: RunConfig) -> dict[str, list[str]]:
    """By the name of each behaviour that has recordings. The name "" stands for all others."""
    sections = {name: merge(config.default_settings, own) for name, own in {"": {}, **config.behaviors}.items()}
    given = {name: find(section, ("behavioral_cloning", "demo_path")) for name, section in sections.items()}
    return {name: paths if isinstance(paths, list) else [paths] for name, paths in given.items() if paths}


def is_cloning(config: RunConfig) -> bool:
    """Whether the run has recordings, and no environment."""
    place = config.checkpoint_settings
    if place.resume and not config.env_settings.env_path:
        config = newest_whole(Path(place.results_dir) / str(place.run_id)).run_config
    return config.env_settings.env_path is None and bool(demo_paths(config))


def clone(config: RunConfig) -> str:
    """Write the run's folder, with each brain as it agreed best. Returns the closing table."""
    place, settings = config.checkpoint_settings, config.run_settings
    for_games = ("episodes", "solved_score", "warmup_episodes", "mirror", "actors")
    for flag in (key for key in for_games if getattr(settings, key)):
        raise UserError(f"--{flag.replace('_', '-')} needs a game, and this run has only recordings. Add --env.")
    with closing(RunFolder(Path(place.results_dir), str(place.run_id), place.resume, place.force)) as folder:
        config, run = _resume(config, folder) if place.resume else (config, RunState(_new_brains(config), config))
        writer = RunWriter(folder, Saver(run, config, None, run.brain_set.brains()), place.resume)
        tracing = nullcontext() if config.torch_settings.compile else eager_mode()
        with fitting_threads(run.brain_set.agents(), config.torch_settings.threads), tracing:
            # Each gives its first figures before it learns, by when all input has proved good.
            lessons = [(stats, stats.brain.agents[0].clone()) for stats in run.all_stats()]
            firsts = [next(tests) for _, tests in lessons]
            log.info("Cloning from recordings alone, as there is no --env. The run is in %s.", folder.path)
            writer.open()
            try:
                bests = [
                    _teach(stats, first, tests, writer, run, config.run_settings.steps)
                    for (stats, tests), first in zip(lessons, firsts, strict=True)
                ]
            except KeyboardInterrupt:
                log.info("Interrupted. It is being saved, to go on with: %s", messages.resume_command(folder.path))
                if untaught := [stats.brain.name for stats, _ in lessons if not stats.steps]:
                    log.warning("These have learned nothing yet, so do not use their models: %s.", untaught)
                raise
            finally:
                writer.save_best()
                writer.finish()
    rows = [  # a share of 0 may have been rounded to just below it
        [name, f"{best[UPDATES]:,}", f"{best[AGREEMENT]:.1%}", f"{abs(best[COMMONEST]):.1%}"]
        for name, best in zip(run.brain_set.names(), bests, strict=True)
    ]
    models = ", ".join(sorted(printable(path.name) for path in folder.path.glob("*.onnx")))
    return "\n".join(
        [
            messages.table(["Brain", "Best at update", "Agreement on held-out episodes", "Commonest action"], rows),
            f"\nModels for Unity, in {folder.path}: {models}\n\nNext:",
            f"  {messages.command('evaluate', '--checkpoint', folder.path, '--env', 'GAME')}",
        ]
    )


def _teach(
    stats: BrainStats,
    best: dict[str, float],
    tests: Iterator[dict[str, float]],
    writer: RunWriter,
    run: RunState,
    steps: int | None,
) -> dict[str, float]:
    """Go on until the agreement has stopped rising. However that ends, the agent is left with its best weights."""
    name, agent, started = stats.brain.name, stats.brain.agents[0], time.monotonic() - run.seconds
    policy, limit, waited = agent.acting_policy(), min(filter(None, [steps, stats.max_steps, 10**9])), 0
    assert policy
    weights = policy.get_weights()
    try:
        while waited < PATIENCE and stats.steps < limit:
            figures = next(tests)
            run.steps += int(figures[UPDATES]) - stats.steps  # with no game, a step is an update
            stats.steps, run.seconds, waited = int(figures[UPDATES]), time.monotonic() - started, waited + 1
            writer.log(name, figures)
            to_beat = best[AGREEMENT] if best[UPDATES] else -math.inf  # a network that has learned nothing is no clone
            if figures[AGREEMENT] > to_beat:
                log.info("  %s agrees %.1f%% after %d updates.", printable(name), 100 * figures[AGREEMENT], stats.steps)
                waited = 0
            if figures[AGREEMENT] >= to_beat:
                best, weights = figures, policy.get_weights()
    finally:
        agent.set_weights(weights)
    if best[AGREEMENT] <= best[COMMONEST] + 2 * best.get(STANDARD_ERROR, 0):  # the best of many tests leads by chance
        log.warning(
            "%r does no better than always playing its commonest action, or too little to tell from chance. Record "
            "more episodes, and check that its sensors show what the player went by.",
            name,
        )
    return best


def _new_brains(config: RunConfig) -> BrainSet:
    paths, brains = demo_paths(config), []
    if shared := paths.pop("", None):  # then the brains are those that the config names, or else the recordings
        paths = paths or {recording.spec.name: shared for recording in read_recordings(*shared)}
    for name, own in paths.items():
        spec = replace(recordings_for(name, own)[0].spec, name=name)
        settings = config.behavior(name, spec=spec)
        brains.append(Brain(name, [make_agent(spec, settings, config.env_settings.seed, config.torch_settings.device)]))
        if path := donor_path(config, name):
            Checkpoint(path).lend_weights(brains[-1])
    return BrainSet(brains)


def _resume(config: RunConfig, folder: RunFolder) -> tuple[RunConfig, RunState]:
    stored = newest_whole(folder.path, replay=True)
    config = resumed_config(stored, config, "recordings")[0]
    run = RunState(BrainSet(stored.make_brains(config, learning=True)), config)
    stored.fill(run.brain_set)
    stored.restore_run(run, generators=True)
    if run.episodes:
        raise UserError(f"{stored.path} was trained on an environment object. Name one with --env.")
    return config, run
