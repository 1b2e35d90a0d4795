"""What a `Trainer` holds: the running environment, the run folder, and the run of its brains."""

import logging
import math
import random
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from agents.base import Agent
from agents.compile import eager_mode
from brains.brain import BrainSet
from brains.envs.wrappers.base import Wrapper
from brains.envs.wrappers.builtin import make_wrappers
from brains.errors import UserError, suggest
from brains.loop.runner import DEFAULT_ENV, EnvFactory, Runner
from brains.ram import check_memory
from trainer.build import BrainMaker
from trainer.config import RunConfig, load_config
from trainer.storage.checkpoint import Checkpoint
from trainer.storage.resuming import newest_whole, note_edits, note_other_agents, note_other_wrappers, resumed_config
from trainer.storage.run_folder import RunFolder, file_to_save
from trainer.storage.run_writer import RunWriter, Saver
from trainer.training.curriculum import Curriculum
from trainer.training.state import RunState

log = logging.getLogger(__name__)


class Workspace:
    """Locks the run's folder and starts the environment. What is stored goes into the first brains that it meets."""

    def __init__(self, config: RunConfig, source: Any, wrappers: Sequence[Wrapper] | None, render: bool) -> None:
        self.config = config = _for_wrappers(config, wrappers)
        self.folder: RunFolder | None = None
        self.run: RunState | None = None
        self.writer: RunWriter | None = None
        self._resuming: Checkpoint | None = None
        self._has_met_brains = False
        with ExitStack() as stack:
            place = config.checkpoint_settings
            if place.run_id is not None:
                folder = RunFolder(Path(place.results_dir), place.run_id, place.resume, place.force)
                self.folder = stack.enter_context(closing(folder))
                if place.resume:
                    self._resuming = newest_whole(folder.path, replay=True)
                    self.config, source = resumed_config(self._resuming, config, source)
                    note_edits(folder.configuration, self._resuming, self.config)
                    note_other_wrappers(self._resuming, wrappers)
                    self.config = _for_wrappers(self.config, wrappers)
            if not self.config.torch_settings.compile:
                stack.enter_context(eager_mode())
            seed = self.config.env_settings.seed
            for seeder in (random.seed, np.random.seed, torch.manual_seed):  # agents without a seed follow these
                seeder(seed)
            self.runner = stack.enter_context(closing(Runner(self._env_factory(source, wrappers, render))))
            self.runner.pool.set_parameters(Curriculum(self.config.environment_parameters, seed).parameters())
            self.maker = BrainMaker(self.runner, self.config)
            self._resources = stack.pop_all()
        if self.folder:
            self.folder.close_owner = self.close

    def _env_factory(self, source: Any, wrappers: Sequence[Wrapper] | None, render: bool) -> EnvFactory:
        settings = self.config.env_settings
        seed = settings.seed + (self._resuming.steps if self._resuming else 0)  # or it would replay its first episodes
        log_dir = self.folder.logs if self.folder else None
        return EnvFactory(
            DEFAULT_ENV if source is None else source,
            replace(self.config.env_options(), render=render, log_dir=log_dir, seed=seed % 2**31),
            make_wrappers(self.config.env_wrappers) if wrappers is None else list(wrappers),
            settings.num_envs,
            math.inf if settings.max_lifetime_restarts < 0 else settings.max_lifetime_restarts,
        )

    def own_run(self) -> RunState:
        """The current run. If there is none yet, its brains are made from the checkpoint or the config."""
        if self._resuming:
            return self.restore(self._resuming)
        if self.run:
            return self.run
        brain_set = self.maker.make_brain_set()
        self._check_lessons(brain_set)
        return self._start(brain_set)

    def admit(self, brain_set: BrainSet) -> None:
        """Get these brains ready to play here."""
        self._check(brain_set)
        if self._resuming:
            note_other_agents(self._resuming, brain_set)
            self.restore(self._resuming, brain_set)
        elif not (self.run or self._has_met_brains):
            self.maker.initialize(brain_set)
        self._has_met_brains = True

    def _check(self, brain_set: BrainSet) -> None:
        """Raises unless these brains can play in the environment."""
        runner = self.runner
        if not isinstance(brain_set, BrainSet):
            raise UserError(f"Pass the brains as BrainSet([Brain(NAME, [agent])]), not a {type(brain_set).__name__}.")
        if not len(brain_set) and not brain_set.factory:
            raise UserError(f"The BrainSet is empty. The behaviours are: {', '.join(runner.specs())}.")
        for agent in brain_set.agents():
            if not isinstance(agent, Agent):
                raise UserError(f"{agent!r} is no agent. Make an instance of a subclass of agents.Agent.")
            names = [name for name, brain in brain_set if any(agent is other for other in brain.agents)]
            if len(names) > 1 and agent.follows_slots:
                raise UserError(
                    f"{' and '.join(names)} share one agent, which would mix their lives. Give each its own."
                )
        runner.expect(dict.fromkeys(brain_set.names(), "The BrainSet"))
        for spec in runner.loop.specs.values():
            brain_set.claim(spec)

    def check_ready(self, brain_set: BrainSet) -> None:
        """Before training: recordings and replays must fit, and the user should know what Unity will not reproduce."""
        self._check_lessons(brain_set)
        for agent in brain_set.agents():
            agent.prepare()
        for brain in brain_set.brains():
            for agent in brain.agents if len(brain.agents) > 1 else ():
                agent.forgo_team_credit("each of its bodies has an agent of its own")
        check_memory(sum(agent.bytes_to_come() for agent in brain_set.agents()), "The brains' replays together")
        if self.folder:  # its brains will be exported
            from trainer.export import unity_notes

            for brain in brain_set.brains():
                for note in unity_notes(brain, self.runner.env_factory.wrappers):
                    log.warning("%s", note)

    def _check_lessons(self, brain_set: BrainSet) -> None:
        """A lesson that waits for no brain would never end."""
        for name, place in self.config.named_behaviors().items():
            if name not in self.config.behaviors and name not in brain_set:
                known = suggest(name, brain_set.names())
                raise UserError(f"{place}: a lesson waits for behaviour {name!r}, which has no brain. {known}")

    def run_of(self, brain_set: BrainSet) -> RunState:
        self.admit(brain_set)
        return self.run if self.run and self.run.brain_set is brain_set else self._start(brain_set)

    def _folder_is_taken(self) -> bool:
        return bool(self.writer and (self.writer.is_open or self.config.checkpoint_settings.resume))

    def _start(self, brain_set: BrainSet, carries_on: bool = False) -> RunState:
        if self.folder and self._folder_is_taken() and not carries_on:
            raise UserError(
                f"{self.folder.path} holds the run of other brains. Go on with trainer.brain_set, "
                "or use a new Trainer with another run_id."
            )
        self.run = RunState(brain_set, self.config)
        if self.folder:
            self.writer = RunWriter(self.folder, self._saver(self.run), carries_on)
        return self.run

    def _saver(self, run: RunState) -> Saver:
        return Saver(run, self.config, self.runner, self.maker.made)

    def restore(self, stored: Checkpoint, brain_set: BrainSet | None = None, learning: bool = True) -> RunState:
        """Carry on from a checkpoint, with the given brains or with new ones like its own."""
        self.runner.expect(dict.fromkeys(stored.names(), str(stored.path)))
        if not self.config.env_settings.legacy_unity_images:
            stored.check_images(self.runner.loop.specs)
        if brain_set is None:
            brain_set = self.maker.remake(stored, learning)
        self._check(brain_set)
        is_own = self.folder is not None and stored.path.resolve().parent == self.folder.checkpoints.resolve()
        lacking = stored.lacking_in(brain_set)
        if lacking and (is_own or lacking == stored.names()):  # the next save would lose them, or nothing would load
            raise UserError(f"{stored.path} holds brains that this BrainSet lacks: {', '.join(lacking)}. Add them.")
        if self.folder and self._folder_is_taken() and not is_own:
            raise UserError(
                f"{self.folder.path} holds a run already, and {stored.path} is not among its checkpoints. "
                "Restore that in a new Trainer with another run_id."
            )
        stored.fill(brain_set)
        for agent in () if learning else brain_set.agents():
            agent.set_mode("eval")
        run = self._start(brain_set, carries_on=is_own)
        stored.restore_run(run, generators=learning)
        if self.writer and is_own:
            self.writer.recall_best()
        else:
            run.metric_rows, run.best = 0, -math.inf  # they speak of another folder
        self.runner.pool.set_parameters(run.curriculum.parameters())
        self._resuming = None
        return run

    def save(self, path: str | Path | None, brain_set: BrainSet | None) -> Path:
        run = self.own_run() if brain_set is None else self.run_of(brain_set)
        if path is not None and not (self.folder and Path(path).resolve() == self.folder.path.resolve()):
            self._saver(run).write(file := file_to_save(Path(path)))
            return file
        if self.writer is None:
            raise UserError("Say where to save: pass a path, or give the Trainer a run_id.")
        self.writer.open()
        self.writer.save_latest()
        return self.writer.folder.latest

    def close(self) -> None:
        self._resources.close()


def _for_wrappers(config: RunConfig, wrappers: Sequence[Wrapper] | None) -> RunConfig:
    """Those that a script passes take the place of the config's, so that a checkpoint names the ones that were used."""
    if wrappers is None or not config.env_wrappers:
        return config
    return load_config(base=config.to_dict() | {"env_wrappers": None}, notes=False)
