"""Writes a run into its folder as it goes: config, metrics, checkpoints and models."""

import logging
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from brains.errors import UserError
from trainer.config import RunConfig
from trainer.storage import trust
from trainer.storage.checkpoint import Checkpoint, checkpoint_tree
from trainer.storage.file_format import check_storable, replacing, without_replay, write_checkpoint
from trainer.storage.metrics import MetricsLog, SideFailures, read_rows
from trainer.storage.run_folder import RunFolder, check_replaceable
from trainer.training.evaluation import Weights
from trainer.training.state import Budget, RunState

log = logging.getLogger(__name__)

CHECKPOINT_SECONDS = 300  # at most, unless `checkpoint_interval` is set


class RunWriter:
    """`config` gives the run's config as it stands, with a section for each brain. Nothing is touched before `open`."""

    def __init__(self, folder: RunFolder, run: RunState, config: Callable[[], RunConfig], carries_on: bool) -> None:
        self.folder = folder
        self.is_open = False
        self._run = run
        self._config = config
        self._carries_on = carries_on
        self._failures = SideFailures()
        self._saved_at = time.monotonic()

    def open(self) -> None:
        """Take the place of an old run, or else drop the metrics that came after the checkpoint."""
        if self.folder.is_taken_over:
            raise UserError(f"A newer Trainer has taken {self.folder.path} over, and closed this one. Use that one.")
        if self.is_open:
            return
        folder, run = self.folder, self._run
        check_storable(self._tree())
        if not self._carries_on:
            for name in run.brain_set.names():
                check_replaceable(folder.model(name))
            folder.clear(row["brain"] for row in read_rows(folder.metrics))
        self._metrics = MetricsLog(folder, self._failures, run.metric_rows)
        self._write_config()
        self.announce()
        if not self._carries_on:
            self.save_latest()
        self.is_open = True

    def _write_config(self) -> None:
        with self._failures.survived(self.folder.configuration), replacing(self.folder.configuration) as file:
            file.write(self._config().to_yaml(self._run.brain_set.names()).encode())

    def announce(self) -> None:
        """A first row for each new brain, so that one that never gets a step can be told from one that is not there."""
        for name in self._run.brain_set.names():
            if name not in self._metrics.brains:
                self.log(name, {})
                self._write_config()

    def log(self, brain: str, values: Mapping[str, float]) -> None:
        run = self._run
        steps = run.brain_stats[brain].steps if brain in run.brain_stats else 0
        self._metrics.write(
            {
                "brain": brain,
                "step": steps,
                "total_steps": run.steps,
                "seconds": round(run.seconds, 3),
                "values": values,
            }
        )
        run.metric_rows = self._metrics.rows

    def _tree(self) -> dict[str, Any]:
        return checkpoint_tree(self._run, self._config())

    def save_if_due(self, budget: Budget) -> None:
        overdue = time.monotonic() - self._saved_at > CHECKPOINT_SECONDS
        for stats in self._run.all_stats():
            given, interval = stats.settings.checkpoint_interval, budget.checkpoint_interval(stats)
            if stats.steps // interval > stats.checkpointed // interval or (overdue and not given):
                self.save_latest()
                return

    def save_latest(self) -> None:
        """Only the latest holds replay, and only a failure to write it ends the run."""
        run, tree = self._run, self._tree()
        trust.record(trust.launches(tree["config"], tree["brains"]))
        write_checkpoint(self.folder.latest, tree)
        if run.steps:
            with self._failures.survived(self.folder.checkpoints):
                write_checkpoint(self.folder.numbered(run.steps), without_replay(tree))
                self.folder.prune(max(stats.settings.keep_checkpoints for stats in run.all_stats()), run.steps)
        for stats in run.all_stats():
            stats.checkpointed = stats.steps
        self._saved_at = time.monotonic()

    def finish(self) -> None:
        """The checkpoints come first, as they cannot be made again."""
        self.save_latest()
        if not self.folder.best.exists():
            self.save_best()
        self.export_models()

    def recall_best(self) -> None:
        """A kill can leave a best.ckpt that is newer than the checkpoint. Only a better score may replace it."""
        with suppress(UserError):  # there is none, or none worth keeping
            stored = Checkpoint(self.folder.path, best=True)
            if stored.steps > self._run.steps:
                self._run.best = stored.best

    def save_best(self, weights: Weights | None = None) -> None:
        tree = without_replay(self._tree())
        for brain in tree["brains"]:
            for number, agent in enumerate(brain["agents"]):
                if weights and (brain["name"], number) in weights:
                    agent["state"]["weights"] = weights[brain["name"], number]
        with self._failures.survived(self.folder.best):
            write_checkpoint(self.folder.best, tree)

    def export_models(self) -> None:
        for brain in self._run.brain_set.brains():
            try:
                from trainer.export import export_brain

                export_brain(brain, self.folder.path)
            except Exception as error:  # the checkpoint is safe, and the export can be tried again
                log.warning("%r was not exported to ONNX: %s", brain.name, error)
