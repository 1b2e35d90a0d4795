"""All saving: a run as a checkpoint, and into its folder as it goes, with config, metrics and models."""

import logging
import math
import random
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch

from agents.base import policy_of
from agents.registry import AGENTS
from brains.brain import Brain
from brains.envs.interface import describe_interface
from brains.envs.opening import env_path
from brains.errors import UserError
from brains.loop.runner import Runner
from brains.specs import BrainSpec
from trainer.config import RunConfig, load_config
from trainer.config.agents import describe_agent, settings_of_subclass, warn_of_lost_arguments
from trainer.config.behavior import AGENT_SECTIONS
from trainer.storage import trust
from trainer.storage.checkpoint import Checkpoint
from trainer.storage.earlier import EarlierCheckpoints
from trainer.storage.file_format import check_storable, replacing, without_replay, write_checkpoint
from trainer.storage.metrics import MetricsLog, SideFailures, read_rows
from trainer.storage.run_folder import RunFolder, check_replaceable
from trainer.training.evaluation import Weights
from trainer.training.state import Budget, RunState

log = logging.getLogger(__name__)

CHECKPOINT_SECONDS = 300  # at most, unless `checkpoint_interval` is set


class Saver:
    """Puts a run into a checkpoint. `made` are the brains that came from `config`, and not from the user's code."""

    def __init__(self, run: RunState, config: RunConfig, runner: Runner | None, made: Collection[Brain]) -> None:
        self.run = run
        self._config = config
        self._runner = runner
        self._made = made
        self._described: tuple[list[Brain], RunConfig] | None = None

    def write(self, path: Path) -> dict[str, Any]:
        """Write the whole run, with its replay buffers. Returns the tree that was written."""
        tree = self.tree()
        trust.record(trust.launches(tree["config"], tree["brains"]))
        write_checkpoint(path, tree)
        return tree

    def tree(self) -> dict[str, Any]:
        brains = [
            {
                "name": name,
                "spec": brain.agents[0].spec.to_dict() if isinstance(brain.agents[0].spec, BrainSpec) else None,
                "interface": describe_interface(self._runner.pool.envs if self._runner else (), name),
                "agents": [
                    {
                        "section": describe_agent(agent) if len(brain.agents) > 1 else None,  # else the config has it
                        "settings": settings_of_subclass(agent),
                        "has_replay": policy_of(agent) is not None,
                        "own_rescaling": getattr(agent, "own_rescaling", None) is not None,
                        "state": agent.state_dict(),
                    }
                    for agent in brain.agents
                ],
            }
            for name, brain in self.run.brain_set
        ]
        generators = {"python": random.getstate(), "numpy": np.random.get_state(), "torch": torch.get_rng_state()}
        state = self.run.state_dict() | {"generators": generators}
        return {"config": self.config().to_dict(), "brains": brains, "run": state}

    def config(self) -> RunConfig:
        """The config that makes this environment and these brains again."""
        brain_set = self.run.brain_set
        if self._described and self._described[0] == brain_set.brains():
            return self._described[1]
        tree = self._config.to_dict()
        if self._runner:  # a run on recordings alone has none
            env_factory = self._runner.env_factory
            tree["env_settings"] = tree.get("env_settings", {}) | {"env_path": env_path(env_factory.source)}
            if not tree.get("env_wrappers"):  # a script passed its own, or there are none
                tree["env_wrappers"] = [wrapper.entry() for wrapper in env_factory.wrappers]
        # A copy of the config must not overwrite or resume a run unasked.
        place = tree.get("checkpoint_settings", {})
        tree["checkpoint_settings"] = {
            key: value for key, value in place.items() if key not in ("force", "resume", "fresh_replay", "trust")
        }
        sections = tree["behaviors"] = dict(tree.get("behaviors", {}))
        for name, brain in brain_set:
            section, agent = sections.get(name, {}), brain.agents[0]
            if brain in self._made and type(agent) not in AGENTS.values():  # only the config knows its keywords
                sections[name] = section
            else:
                kept = {key: value for key, value in section.items() if key not in AGENT_SECTIONS}
                sections[name] = kept | describe_agent(agent)
                warn_of_lost_arguments(agent, name)
        self._described = brain_set.brains(), load_config(base=tree, notes=False)
        return self._described[1]


def restore_run(stored: Checkpoint, run: RunState, generators: bool) -> None:
    """The counters, scores, lessons and opponents, and the global generators that users' agents may draw from."""
    with stored.blamed():
        run.load_state_dict(stored.run)
        if generators:
            random.setstate(stored.run["generators"]["python"])
            np.random.set_state(stored.run["generators"]["numpy"])
            torch.set_rng_state(stored.run["generators"]["torch"])


class RunWriter:
    """Keeps a run's folder up to date. Nothing is touched before `open`."""

    def __init__(self, folder: RunFolder, saver: Saver, carries_on: bool) -> None:
        self.folder = folder
        self.is_open = False
        self._run = saver.run
        self._saver = saver
        self._carries_on = carries_on
        self._failures = SideFailures()
        self._saved_at = time.monotonic()
        self._earlier = EarlierCheckpoints(folder)
        self._changes: list[tuple[str, Mapping[str, float], int, int]] = []  # the rows that wait for `open`

    def open(self) -> None:
        """Take the place of an old run, or else drop the metrics that came after the checkpoint."""
        if self.folder.is_taken_over:
            raise UserError(f"A newer Trainer has taken {self.folder.path} over, and closed this one. Use that one.")
        if self.is_open:
            return
        folder, run = self.folder, self._run
        check_storable(self._saver.tree())
        if not self._carries_on:
            for name in run.brain_set.names():
                check_replaceable(folder.model(name))
            folder.clear(row["brain"] for row in read_rows(folder.metrics))
            self._earlier.clear()
        self._metrics = MetricsLog(folder, self._failures, run.metric_rows)
        self._write_config()
        self.announce()
        if not self._carries_on:
            self.save_latest()
        self.is_open = True
        self._save_changes()

    def describe_by(self, saver: Saver) -> None:
        """The run has got other agents and another config."""
        self._saver = saver
        if self.is_open:
            self._write_config()

    def _write_config(self) -> None:
        with self._failures.survived(self.folder.configuration), replacing(self.folder.configuration) as file:
            file.write(self._saver.config().to_yaml(self._run.brain_set.names()).encode())

    def announce(self) -> None:
        """A first row for each new brain, so that one that never gets a step can be told from one that is not there."""
        new = [name for name in self._run.brain_set.names() if name not in self._metrics.brains]
        for name in new:
            self.log(name, {})
        if new and self.is_open:
            self._write_config()

    def log(self, brain: str, values: Mapping[str, float]) -> None:
        run = self._run
        self._log_at(brain, values, run.brain_stats[brain].steps if brain in run.brain_stats else 0, run.steps)

    def _log_at(self, brain: str, values: Mapping[str, float], steps: int, total_steps: int) -> None:
        run = self._run
        self._metrics.write(
            {
                "brain": brain,
                "step": steps,
                "total_steps": total_steps,
                "seconds": round(run.seconds, 3),
                "values": values,
                **({"findings": findings} if (findings := run.lookout.take_unwritten(brain)) else {}),
            }
        )
        run.metric_rows = self._metrics.rows

    def hold_earlier(self) -> None:
        """Set the latest and best checkpoints aside, in case the game turns out to have changed at this step."""
        with self._failures.survived(self.folder.checkpoints):
            self._earlier.hold(self._run.steps)

    def keep_earlier(self, steps: int | None = None) -> Path | None:
        """Keep what was set aside at `steps`, or else the latest and best checkpoints. Returns their folder.

        There is none while the folder does not hold this run yet.
        """
        if not (self._carries_on or self.is_open):
            return None
        if steps is None:
            steps = self._run.steps
            if not self._changes:  # or they were kept for the change that waits for `open`
                self._earlier.hold(steps)
        return self._earlier.keep(steps)

    def mark_change(self, brains: Mapping[str, int], values: Mapping[str, float], total_steps: int) -> None:
        """The game changed at these steps of the `brains`. Log `values` there, and save with a best that starts afresh.

        `keep_earlier` comes first. Before `open`, the folder stays as it is until then.
        """
        self._run.best = -math.inf
        self._changes += [(brain, values, steps, total_steps) for brain, steps in brains.items()]
        if self.is_open:
            self._save_changes()

    def _save_changes(self) -> None:
        if self._changes:
            for row in self._changes:
                self._log_at(*row)
            self._changes = []
            self.save_latest()
            self.save_best()

    def save_if_due(self, budget: Budget) -> None:
        """A checkpoint holds all brains. So only the one that is furthest along keeps to round numbers of steps."""
        overdue = time.monotonic() - self._saved_at > CHECKPOINT_SECONDS
        intervals = {stats: budget.checkpoint_interval(stats) for stats in self._run.all_stats()}
        moved = [stats for stats in intervals if stats.steps > stats.checkpointed]
        first = max(moved, key=lambda stats: stats.steps / intervals[stats], default=None)
        for stats, interval in intervals.items():
            last = stats.checkpointed - stats.checkpointed % interval if stats is first else stats.checkpointed
            if stats.steps - last >= interval or (overdue and not stats.settings.checkpoint_interval):
                self.save_latest()
                return

    def save_latest(self) -> None:
        """Only the latest checkpoint holds the replay buffers, and only a failure to write it ends the run."""
        run, tree = self._run, self._saver.write(self.folder.latest)
        if run.steps:
            with self._failures.survived(self.folder.checkpoints):
                write_checkpoint(self.folder.numbered(run.steps), without_replay(tree))
                keeps = [stats.settings.keep_checkpoints for stats in run.all_stats()]
                self.folder.prune(max(keeps) if all(keeps) else 0, run.steps)  # 0 keeps all
                self._earlier.release({start.total_steps for start in run.starts.pending + run.starts.upcoming})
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
        tree = without_replay(self._saver.tree())
        for brain in tree["brains"]:
            for number, agent in enumerate(brain["agents"]):
                if weights and (brain["name"], number) in weights:
                    agent["state"]["weights"] = weights[brain["name"], number]
        with self._failures.survived(self.folder.best):
            write_checkpoint(self.folder.best, tree)

    def export_models(self) -> None:
        for brain in self._run.brain_set.brains():
            stats = self._run.stats_of(brain.name)
            if stats.awaits_its_turn:  # its network is untrained
                continue
            try:
                from trainer.export import export_brain

                export_brain(brain, self.folder.path)
                stats.export_failed = False
            except Exception as error:  # the checkpoint is safe, and the export can be tried again
                stats.export_failed = True
                log.warning("%r was not exported to ONNX: %s", brain.name, error)
