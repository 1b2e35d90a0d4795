"""`trainer train --inference`: the brains play, and nothing is learned.

The session has no run folder, so it cannot write to one, and a run that is still training can be watched.
"""

import logging
import math
import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

import numpy as np

from brains.loop.rules import Rules
from brains.loop.step import Step
from trainer.config import RunConfig
from trainer.config.sections import CheckpointSettings
from trainer.display import messages
from trainer.display.progress import printable
from trainer.scores import format_score
from trainer.session import Session
from trainer.storage.checkpoint import newest_whole
from trainer.storage.run_folder import run_path
from trainer.training.evaluation import Evaluation, play_greedily
from trainer.training.threads import fitting_threads

log = logging.getLogger(__name__)

SUMMARY_SECONDS = 10  # between two lines about a brain that has no `summary_freq`


class _StepsPlayed(Exception):
    """Ends the play at --steps."""


def infer(config: RunConfig, show: Callable[[str], None]) -> None:
    """Play until Ctrl-C, or for the config's steps or episodes. However that ends, `show` gets the scores."""
    with closing(_open(config)) as session:
        brain_set, limits, evaluation = session.run_of().brain_set, config.run_settings, Evaluation()
        summaries = _Summaries(session.config, evaluation)
        is_fast = session.runner.pool.external and not config.engine_settings.time_scale
        speed = " For normal speed, add --time-scale 1." if is_fast else ""
        log.info("Nothing is learned or saved. Ctrl-C ends the play.%s", speed)

        def on_step(step: Step) -> None:
            summaries.add(step)
            if evaluation.steps >= (limits.steps or math.inf):
                raise _StepsPlayed

        rules = Rules(session.config.run_settings.max_t, train_mode=True)  # the game's speed and window, as in training
        try:
            with fitting_threads(brain_set.agents(), config.torch_settings.threads), suppress(_StepsPlayed):
                play_greedily(session.runner.loop, brain_set, rules, limits.episodes, evaluation, on_step)
        finally:
            played = f"Played {evaluation.steps:,} steps."
            if len(evaluation.episodes):
                show(f"{played}\n\n{messages.evaluation_table(evaluation)}")
            else:
                show(f"{played} That is too few for a score, which needs one episode of each agent.")


def _open(config: RunConfig) -> Session:
    """A session with the run's latest checkpoint if it is resumed, and else with new brains."""
    place, source = config.checkpoint_settings, config.env_settings.env_path
    if place.force:
        log.warning("--force is left out, as --inference changes no run.")
    nowhere = CheckpointSettings(
        results_dir=place.results_dir, initialize_from=place.initialize_from, trust=place.trust, inference=True
    )
    config = config.model_copy(update={"checkpoint_settings": nowhere})
    if place.resume:
        stored = newest_whole(run_path(Path(place.results_dir), str(place.run_id)))
        log.info("Playing %s, from step %s.", stored.path, f"{stored.steps:,}")
        return Session.from_checkpoint(stored, config, source, learning=False)
    if not (place.initialize_from or any(config.behavior(name).init_path for name in ("", *config.behaviors))):
        log.warning("These brains are untrained. To play a trained run, give its --run-id and --resume.")
    return Session(config, source)


class _Summaries:
    """Logs each brain's mean score since its last line."""

    def __init__(self, config: RunConfig, evaluation: Evaluation) -> None:
        self._config = config
        self._evaluation = evaluation
        self._steps: Counter[str] = Counter()
        self._last: dict[str, tuple[int, float, int]] = {}  # by brain, the steps, time and episodes at its last line
        self._periods: dict[str, int | None] = {}

    def add(self, step: Step) -> None:
        self._steps.update(step.counts)
        for name in step.counts:
            if name not in self._last:
                self._last[name] = 0, time.monotonic(), 0
                self._periods[name] = self._config.behavior(name).summary_freq
            (steps, then, episodes), period = self._last[name], self._periods[name]
            if self._steps[name] // period > steps // period if period else time.monotonic() - then > SUMMARY_SECONDS:
                scores = self._evaluation.scores.get(name, [])[episodes:]
                said = f"mean score {format_score(float(np.mean(scores)))}" if scores else "no episode has ended"
                log.info("%s: step %s, %s.", printable(name), f"{self._steps[name]:,}", said)
                self._last[name] = self._steps[name], time.monotonic(), episodes + len(scores)
