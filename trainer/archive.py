"""Writes a run into its folder as it goes: config, metrics, checkpoints and models."""

import logging
from collections.abc import Callable, Mapping
from typing import Any

from trainer.checkpoint import replacing, without_replay, write_checkpoint
from trainer.config import RunConfig
from trainer.evaluation import Weights
from trainer.metrics import MetricsLog, read_rows
from trainer.run import Run
from trainer.run_folder import RunFolder
from trainer.saving import checkpoint_tree

log = logging.getLogger(__name__)


class Archive:
    """`config` gives the run's config as it stands, with a section for each brain."""

    def __init__(self, folder: RunFolder, run: Run, config: Callable[[], RunConfig]) -> None:
        self.folder = folder
        self._run = run
        self._config = config
        if not run.metric_rows:  # only now, when all input has proved good, does an old run go
            folder.clear(row["brain"] for row in read_rows(folder.metrics))
        self._metrics = MetricsLog(folder, run.metric_rows)
        self.announced = {row["brain"] for row in read_rows(folder.metrics)}
        self._write_config()

    def _write_config(self) -> None:
        with replacing(self.folder.configuration) as file:
            file.write(self._config().to_yaml(self._run.brain_set.names()).encode())

    def announce(self, brain: str) -> None:
        """A first row, so that a brain that never gets a step can be told from one that was never there."""
        self.announced.add(brain)
        self.log(brain, {})
        self._write_config()

    def log(self, brain: str, values: Mapping[str, float]) -> None:
        run = self._run
        steps = run.ledgers[brain].steps if brain in run.ledgers else 0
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

    def save_latest(self) -> None:
        """Only the latest holds replay."""
        run, tree = self._run, self._tree()
        write_checkpoint(self.folder.latest, tree)
        if run.steps:
            write_checkpoint(self.folder.numbered(run.steps), without_replay(tree))
            self.folder.prune(max(ledger.settings.keep_checkpoints for ledger in run.ledgers.values()), run.steps)

    def save_best(self, weights: Weights | None = None) -> None:
        tree = without_replay(self._tree())
        for brain in tree["brains"]:
            for number, agent in enumerate(brain["agents"]):
                if weights and (brain["name"], number) in weights:
                    agent["state"]["weights"] = weights[brain["name"], number]
        write_checkpoint(self.folder.best, tree)

    def export_models(self) -> None:
        for brain in self._run.brain_set.brains():
            try:
                from trainer.export import export_brain

                export_brain(brain, self.folder.path)
            except Exception as error:  # the checkpoint is safe, and the export can be tried again
                log.warning("%r was not exported to ONNX: %s", brain.name, error)
