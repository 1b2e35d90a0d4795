"""Training without an environment: each brain learns to act as its recordings do."""

import logging
import math
import time
from collections.abc import Iterator

from agents.base import Clones, give_weights, policy_of
from brains.errors import UserError
from trainer.display import messages
from trainer.display.progress import printable
from trainer.session import Session
from trainer.training.saving import RunWriter
from trainer.training.state import BrainStats, RunState
from trainer.training.threads import fitting_threads

log = logging.getLogger(__name__)

AGREEMENT, COMMONEST, UPDATES = "Cloning/Agreement", "Cloning/Commonest Action", "Replay/Updates"
STANDARD_ERROR = "Cloning/Standard Error"  # of the agreement's lead over the commonest action
PATIENCE = 20  # tests without a better agreement


def clone(session: Session) -> str:
    """Write the run's folder, with each brain as it agreed best. Returns the closing table."""
    config = session.config
    for_games = ("episodes", "solved_score", "warmup_episodes", "mirror", "actors")
    for flag in (key for key in for_games if getattr(config.run_settings, key)):
        raise UserError(f"--{flag.replace('_', '-')} needs a game, and this run has only recordings. Add --env.")
    run, writer = session.run_of(), session.writer
    assert writer
    folder = writer.folder
    with fitting_threads(run.brain_set.agents(), config.torch_settings.threads):
        # Each gives its first metrics before it learns, by when all input has proved good.
        lessons = [(stats, _tests_of(stats)) for stats in run.all_stats()]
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
                log.warning("These have learned nothing yet, so do not use their models: %s.", ", ".join(untaught))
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


def _tests_of(stats: BrainStats) -> Iterator[dict[str, float]]:
    if not isinstance(agent := stats.brain.agents[0], Clones):
        raise UserError(f"{type(agent).__name__} cannot learn from recordings. Use dqn, r2d2 or sac.")
    return agent.clone()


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
    policy, limit, waited = policy_of(agent), min(filter(None, [steps, stats.max_steps, 10**9])), 0
    assert policy
    weights = policy.get_weights()
    try:
        while waited < PATIENCE and stats.steps < limit:
            metrics = next(tests)
            run.steps += int(metrics[UPDATES]) - stats.steps  # with no game, a step is an update
            stats.steps, run.seconds, waited = int(metrics[UPDATES]), time.monotonic() - started, waited + 1
            writer.log(name, metrics)
            to_beat = best[AGREEMENT] if best[UPDATES] else -math.inf  # a network that has learned nothing is no clone
            if metrics[AGREEMENT] > to_beat:
                log.info("  %s agrees %.1f%% after %d updates.", printable(name), 100 * metrics[AGREEMENT], stats.steps)
                waited = 0
            if metrics[AGREEMENT] >= to_beat:
                best, weights = metrics, policy.get_weights()
    finally:
        give_weights(agent, weights)
    if best[AGREEMENT] <= best[COMMONEST] + 2 * best.get(STANDARD_ERROR, 0):  # the best of many tests leads by chance
        log.warning(
            "%r does no better than always playing its commonest action, or too little to tell from chance. Record "
            "more episodes, and check that its sensors show what the player went by.",
            name,
        )
    return best
