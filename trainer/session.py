"""The stages of a run: new, resumed or for evaluation, with an environment or with recordings alone."""

import logging
import math
import random
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from agents.compile import eager_mode
from agents.compile.device import choose_device
from brains.brain import Brain, BrainSet
from brains.envs.wrappers.base import Wrapper
from brains.envs.wrappers.builtin import make_wrappers
from brains.errors import UserError
from brains.loop.runner import DEFAULT_ENV, EnvFactory, Runner
from brains.specs import BrainSpec
from trainer import build, checks, reshaping, restore, resuming
from trainer.config import RunConfig, load_config
from trainer.pretrained import Pretrained
from trainer.storage.checkpoint import Checkpoint, newest_whole
from trainer.storage.run_folder import RunFolder, file_to_save
from trainer.training.curriculum import Curriculum
from trainer.training.reward_watch import RewardWatch
from trainer.training.saving import RunWriter, Saver, restore_run
from trainer.training.state import RunState

log = logging.getLogger(__name__)


class Session:
    """Holds a run's config, folder, environment and state, from opening to `close`.

    Opening locks the folder, settles the config and starts the environment. The brains come later, as a script needs
    the environment's specs to make its own. The first brains to come get what a resumed run has stored.

    `source` is the environment, or None for the stored or default one. With `may_clone`, a run that has recordings and
    names no environment gets none.
    """

    def __init__(
        self,
        config: RunConfig,
        source: Any,
        wrappers: Sequence[Wrapper] | None = None,
        render: bool = False,
        may_clone: bool = False,
        side_channels: Any = None,
    ) -> None:
        self._side_channels = side_channels
        self.config = _for_wrappers(config, wrappers)
        self.folder: RunFolder | None = None
        self.run: RunState | None = None
        self.writer: RunWriter | None = None
        self._runner: Runner | None = None
        self._resuming: Checkpoint | None = None  # until it has gone into brains
        self._made: set[Brain] = set()  # from the config, which therefore tells the truth about them
        self._has_met_brains = False
        self._noted: set[str] = set()
        choose_device(config.torch_settings.device)
        with ExitStack() as stack:
            place = config.checkpoint_settings
            if place.run_id is not None:
                folder = RunFolder(Path(place.results_dir), place.run_id, place.resume, place.force)
                self.folder = stack.enter_context(closing(folder))
                self._resuming = newest_whole(folder.path, replay=True) if place.resume else None
            self.is_cloning = may_clone and resuming.is_cloning(config, self._resuming)
            source = self._settle_config(source, wrappers)
            self._pretrained = Pretrained(self.config, has_game=not self.is_cloning)
            if not self.config.torch_settings.compile:
                stack.enter_context(eager_mode())
            for seeder in (random.seed, np.random.seed, torch.manual_seed):  # agents without a seed follow these
                seeder(self.config.env_settings.seed)
            if not self.is_cloning:
                self._runner = stack.enter_context(closing(Runner(self._env_factory(source, wrappers, render))))
                self._set_lessons(Curriculum(self.config.environment_parameters, self.config.env_settings.seed))
            self._resources = stack.pop_all()
        if self.folder:
            self.folder.close_owner = self.close

    @classmethod
    def from_checkpoint(
        cls, stored: Checkpoint, config: RunConfig, source: Any, learning: bool, **options: Any
    ) -> "Session":
        """A session whose brains are the checkpoint's.

        Its folder is left alone. Without `learning` it is for evaluation.
        """
        session = cls(*resuming.resumed_config(stored, config, source, learning), **options)
        with ExitStack() as stack:
            stack.callback(session.close)
            session.restore(stored, learning=learning)
            stack.pop_all()
        return session

    def _settle_config(self, source: Any, wrappers: Sequence[Wrapper] | None) -> Any:
        """Merge the config into that of a resumed run.

        After this, only a changed game alters it. Returns the environment.
        """
        if not (self.folder and (stored := self._resuming)):
            return source
        if named := self.config.checkpoint_settings.initialize_from:
            cure = "To start from that, leave out --resume and give another --run-id."
            log.warning("--initialize-from %s is ignored, as a resumed run keeps its own weights. %s", named, cure)
        config, source = resuming.resumed_config(stored, self.config, source, needs_env=not self.is_cloning)
        resuming.note_edits(self.folder.configuration, stored, config)
        resuming.note_other_wrappers(stored, wrappers)
        self.config = _for_wrappers(config, wrappers)
        return source

    # The environment.

    @property
    def runner(self) -> Runner:
        assert self._runner, "a run on recordings alone has no environment"
        return self._runner

    def _env_factory(self, source: Any, wrappers: Sequence[Wrapper] | None, render: bool) -> EnvFactory:
        settings = self.config.env_settings
        seed = settings.seed + (self._resuming.steps if self._resuming else 0)  # or it would repeat its first episodes
        log_dir = self.folder.logs if self.folder else None
        options = replace(self.config.env_options(), render=render, log_dir=log_dir, seed=seed % 2**31)
        if self._side_channels:
            from brains.envs.unity.script_channels import attach

            attached = attach(self._side_channels, settings.num_envs, self.config.run_settings.actors)
            options = replace(options, side_channels=attached)
        return EnvFactory(
            DEFAULT_ENV if source is None else source,
            options,
            make_wrappers(self.config.env_wrappers) if wrappers is None else list(wrappers),
            settings.num_envs,
            math.inf if settings.max_lifetime_restarts < 0 else settings.max_lifetime_restarts,
            settings.restart_rate(),
        )

    def _set_lessons(self, curriculum: Curriculum) -> None:
        if self._runner:
            self._runner.pool.set_parameters(curriculum.parameters())

    # The brains, and their run.

    def run_of(self, brain_set: BrainSet | None = None) -> RunState:
        """The run of these brains. With none, the current run, or else one of the checkpoint's or config's brains."""
        if brain_set is not None:
            self.admit(brain_set)
            return self.run if self.run and self.run.brain_set is brain_set else self._start(brain_set)
        if self._resuming:
            return self.restore(self._resuming)
        return self.run or self._start(self._new_brains())

    def run_to_train(self, brain_set: BrainSet) -> RunState:
        """As `run_of`, with the agents prepared. From here on, their settings say how they will learn."""
        run = self.run_of(brain_set)
        checks.check_lessons(run.brain_set, self.config)
        checks.prepare(run.brain_set)
        if self.folder:  # its brains will be exported
            for note in checks.export_notes(run.brain_set, self.runner):
                if note not in self._noted:
                    self._noted.add(note)
                    log.warning("%s", note)
        return run

    def admit(self, brain_set: BrainSet) -> None:
        """Let a script's brains play here. The first get the resumed run's state, or the config's first weights."""
        checks.check_brains(brain_set, self.runner)
        if self._resuming:
            resuming.note_other_agents(self._resuming, brain_set)
            self.restore(self._resuming, brain_set)
        elif not (self.run or self._has_met_brains):
            self._initialize(brain_set)
        self._has_met_brains = True

    def restore(self, stored: Checkpoint, brain_set: BrainSet | None = None, learning: bool = True) -> RunState:
        """Carry on from a checkpoint, with the given brains or with new ones like its own."""
        if self._runner:
            checks.check_environment(stored, self._runner)
            if not learning:
                checks.check_order(stored, self._runner)
        specs = self._runner.loop.specs if self._runner and learning else {}
        changed = reshaping.since_checkpoint(stored, specs, self.config.checkpoint_settings.trust)
        is_made_here = brain_set is None
        if brain_set is None:
            reshaped = self._reshaped(changed)
            brains = [
                reshaped.get(name) or restore.remake_brain(stored, name, self.config, learning) for name in stored.specs
            ]
            self._made.update(brains)
            brain_set = BrainSet(brains, self._new_brain if learning else None)
        if self._runner:
            checks.check_brains(brain_set, self._runner)
        is_own = self._check_place(stored, brain_set)

        changed = {name: each for name, each in changed.items() if name in brain_set}
        restore.fill(stored, BrainSet(brain for name, brain in brain_set if name not in changed))
        for agent in () if learning else brain_set.agents():
            agent.set_mode("eval")
        if is_made_here and not learning:
            brain_set = _as_they_appear(brain_set, self.runner.loop.specs)
        run = self._start(brain_set, carries_on=is_own)
        restore_run(stored, run, generators=learning)
        if self.is_cloning and run.rounds:
            raise UserError(f"{stored.path} was trained on an environment object. Name one with --env.")
        if self.writer and is_own:
            self.writer.recall_best()
        else:
            run.metric_rows, run.best = 0, -math.inf  # they speak of another folder
        reshaping.carry_on(changed, brain_set, run)
        reshaping.mark(changed, run, self.writer)
        if learning:
            RewardWatch(run, self.writer).resume(self.config.checkpoint_settings.fresh_replay)
        self._set_lessons(run.curriculum)
        self._resuming = None
        return run

    def follow(self, specs: Sequence[BrainSpec]) -> None:
        """Go on with the run in a new Play of the Editor, in which these behaviours have changed."""
        assert self.run
        saver = self._saver(self.run)
        changed = reshaping.in_run(saver, specs)
        self.config = self.config.model_copy(update={"behaviors": saver.config().behaviors})  # as on a resume
        reshaping.carry_on(changed, BrainSet(self._reshaped(changed).values()), self.run)
        if self.writer:
            self.writer.describe_by(self._saver(self.run))
        reshaping.mark(changed, self.run, self.writer)
        self.runner.loop.change(specs)

    def _reshaped(self, changed: Mapping[str, reshaping.Reshaping]) -> dict[str, Brain]:
        """Brains for a changed game. What in the config described the old game goes."""
        for each in changed.values():
            self.config = each.refit(self.config, self.runner.env.mirrors)
        return {name: Brain(name, each.new_agents(self.config)) for name, each in changed.items()}

    def _new_brains(self) -> BrainSet:
        """A brain for each behaviour. Those that appear late get theirs from the set's factory."""
        if self.is_cloning:
            brain_set = BrainSet(map(self._new_brain, build.recorded_specs(self.config)))
        else:
            brain_set = BrainSet(factory=self._new_brain)
            for spec in build.played_specs(self.runner, self.config):
                brain_set.claim(spec)
            checks.check_lessons(brain_set, self.config)
        self._pretrained.check(brain_set)
        return brain_set

    def _new_brain(self, spec: BrainSpec) -> Brain:
        mirrors = self._runner.env.mirrors if self._runner else {}
        behaviours = self._runner.loop.specs if self._runner else ()
        brain = build.new_brain(spec, self.config, mirrors, self._pretrained.defaults(spec, behaviours))
        self._pretrained.start(brain, behaviours)
        self._made.add(brain)
        if self.run and self.run.steps:
            self._note_late(spec, self.run.brain_set)
        return brain

    def _note_late(self, spec: BrainSpec, others: BrainSet) -> None:
        note = f"Behaviour {spec.name!r} has appeared, and gets a new brain."
        alike = [name for name, brain in others if spec.fits(brain.agents[0].spec)]
        if alike and self.folder:
            model = self.folder.model(alike[0])
            note += f" If it is {alike[0]!r} renamed, press Ctrl-C and start a new run with --initialize-from {model}."
        log.info("%s", note)

    def _initialize(self, brain_set: BrainSet) -> None:
        for brain in brain_set.brains():
            if brain not in self._made:
                self._pretrained.start(brain, self.runner.loop.specs)
        self._pretrained.check(brain_set)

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

    # The folder.

    def in_use(self) -> AbstractContextManager[None]:
        """Outside this, a newer session of the same process may take the folder over, as in a notebook."""
        return self.folder.in_use() if self.folder else nullcontext()

    def _folder_is_taken(self) -> bool:
        return bool(self.writer and (self.writer.is_open or self.config.checkpoint_settings.resume))

    def _check_place(self, stored: Checkpoint, brain_set: BrainSet) -> bool:
        """Raises if restoring would lose a brain or a run. True if the checkpoint is one of this folder's."""
        is_own = self.folder is not None and stored.path.resolve().parent == self.folder.checkpoints.resolve()
        lacking = [name for name in stored.specs if name not in brain_set]
        if lacking and (is_own or lacking == stored.names()):  # the next save would lose them, or nothing would load
            raise UserError(f"{stored.path} holds brains that this BrainSet lacks: {', '.join(lacking)}. Add them.")
        if self.folder and self._folder_is_taken() and not is_own:
            raise UserError(
                f"{self.folder.path} holds a run already, and {stored.path} is not among its checkpoints. "
                "Restore that in a new Trainer with another run_id."
            )
        return is_own

    def _saver(self, run: RunState) -> Saver:
        return Saver(run, self.config, self._runner, self._made)

    def save(self, path: str | Path | None, brain_set: BrainSet | None) -> Path:
        run = self.run_of(brain_set)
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


def _as_they_appear(brain_set: BrainSet, present: Collection[str]) -> BrainSet:
    """An evaluation waits for each of its brains. So those whose behaviour may be gone join only once it appears."""
    absent = {name: brain for name, brain in brain_set if name not in present}
    if not absent:
        return brain_set
    return BrainSet((brain for name, brain in brain_set if name in present), lambda spec: absent.get(spec.name))


def _for_wrappers(config: RunConfig, wrappers: Sequence[Wrapper] | None) -> RunConfig:
    """A script's wrappers replace the config's, so that a checkpoint names the ones that were used."""
    if wrappers is None or not config.env_wrappers:
        return config
    return load_config(base=config.to_dict() | {"env_wrappers": None}, notes=False)
