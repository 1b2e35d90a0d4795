"""`Trainer`: an environment, and the ways to run brains in it."""

import logging
import math
import random
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from brains.brain import BrainSet
from brains.envs.sources import scene_defaults
from brains.envs.wrappers import make_wrappers
from brains.envs.wrapping import Wrapper
from brains.errors import UserError
from brains.rules import (
    Rules,
    Transitions,
    default_brain_reward_accumulation_fn,
    default_end_episode_criteria,
    default_episode_reward_accumulation_fn,
    default_preprocess_brain_actions_for_env_fn,
    default_step_agents_fn,
)
from brains.specs import BrainSpec
from brains.steps import States
from trainer.archive import Archive
from trainer.brain_maker import BrainMaker, check_fit
from trainer.callbacks import (
    Goal,
    default_aggregate_end_of_episode_score_fn,
    default_end_of_episode_score_display_fn,
    default_step_episode_agents_fn,
)
from trainer.checkpoint import write_checkpoint
from trainer.config import RunConfig
from trainer.configuring import DEFAULT_ENV, configure, resumed_config
from trainer.evaluation import Evaluation, mode, play_greedily
from trainer.manual import ManualPlay
from trainer.progress import Progress
from trainer.run import Budget, Run
from trainer.run_folder import RunFolder
from trainer.saving import Checkpoint, checkpoint_tree
from trainer.scores import Scores
from trainer.sources import LocalPlay, Plan, Source
from trainer.threads import fitting_threads
from trainer.training import Training
from trainer.world import Recipe, World

log = logging.getLogger(__name__)


class TrainResult(NamedTuple):
    brain_set: BrainSet
    scores: Scores
    episodes: int
    seconds: float


class Trainer:
    """Starts `env`: anything that --env takes, an environment object, or a function that makes one.

    `config` is a config file or a dict shaped like one. `settings` are single keys of its env_settings,
    engine_settings, checkpoint_settings and torch_settings, such as num_envs=4, and `actors`, `ray_address`,
    `evaluation_episodes` or `environment_parameters`. With a `run_id`, training writes a run folder.
    """

    def __init__(
        self,
        env: Any = None,
        seed: int | None = None,
        *,
        config: RunConfig | Mapping[str, Any] | str | Path | None = None,
        wrappers: Sequence[Wrapper] | None = None,
        render: bool = False,
        progress: bool = True,
        **settings: Any,
    ) -> None:
        self.config, source = configure(env, config, {**settings, "seed": seed})
        self.evaluation: Evaluation | None = None  # the details of the last `evaluate`
        self._shows_progress = progress
        self._run: Run | None = None
        self._archive: Archive | None = None
        self._folder: RunFolder | None = None
        with ExitStack() as stack:
            stored, place = None, self.config.checkpoint_settings
            if place.run_id is not None:
                folder = RunFolder(Path(place.results_dir), place.run_id, place.resume, place.force)
                self._folder = stack.enter_context(closing(folder))
                if place.resume:
                    stored = Checkpoint(folder.path, replay=True)
                    self.config, source = resumed_config(stored, self.config, source)
            source = DEFAULT_ENV if source is None else source
            options = replace(self.config.env_options(), render=render, log_dir=self._folder and self._folder.logs)
            if stored:  # a resumed run should not play its first episodes again
                options = replace(options, seed=(options.seed + stored.steps) % 2**31)
            wrappers = make_wrappers(self.config.env_wrappers) if wrappers is None else list(wrappers)
            environment = self.config.env_settings
            recipe = Recipe(source, options, wrappers, environment.num_envs, environment.max_lifetime_restarts)
            for seeder in (random.seed, np.random.seed, torch.manual_seed):  # agents without a seed follow these
                seeder(environment.seed)
            self._world = stack.enter_context(closing(World(recipe)))
            self._maker = BrainMaker(self._world, self.config)
            self._manual = ManualPlay(self._world.loop)
            self._world.copies.set_parameters(Run(BrainSet(), self.config).curriculum.parameters())
            if stored:
                self._restore(stored, None, learning=True)
            self._resources = stack.pop_all()

    @property
    def specs(self) -> dict[str, BrainSpec]:
        """Each behaviour's sensors and actions, by its name."""
        return self._world.specs()

    @property
    def mirrors(self) -> Mapping[str, Mapping[str, Any]]:
        """The symmetries that a built-in scene declares, by behaviour, as an agent's `mirror` takes them."""
        return self._world.env.mirrors

    @property
    def brain_set(self) -> BrainSet:
        """The brains that were last trained or loaded, or else those that the config describes."""
        if self._run is None:
            self._run = Run(self._maker.make_brain_set(), self.config)
        return self._run.brain_set

    @property
    def scores(self) -> Scores:
        """Those of the last `train`, or of the loaded checkpoint."""
        return self._run.scores if self._run else Scores()

    @property
    def run_dir(self) -> Path | None:
        return self._folder.path if self._folder else None

    def warmup(
        self,
        brain_set: BrainSet,
        n_episodes: int = 5,
        max_t: int | None = 1000,
        step_agents_fn: Callable[..., Any] = default_step_agents_fn,
        preprocess_brain_actions_for_env_fn: Callable[..., Any] = default_preprocess_brain_actions_for_env_fn,
        end_episode_criteria: Callable[..., Any] = default_end_episode_criteria,
    ) -> None:
        """Fill the agents' memories by random legal actions. Nothing learns."""
        rules = Rules(_limit(max_t), True, True, preprocess_brain_actions_for_env_fn, end_episode_criteria)
        self._prepare(brain_set)
        with mode(brain_set, training=True, warmup=True):
            with closing(self._world.loop.play(brain_set, rules, n_episodes)) as steps:
                for step in steps:
                    if step.counts:
                        step_agents_fn(brain_set, step.transitions, step.t)

    def train(
        self,
        brain_set: BrainSet,
        solved_score: float | None = None,
        n_episodes: int | None = 2000,
        max_t: int | None = 1000,
        sliding_window_size: int = 100,
        step_agents_fn: Callable[..., Any] = default_step_agents_fn,
        step_episode_agents_fn: Callable[..., Any] = default_step_episode_agents_fn,
        brain_reward_accumulation_fn: Callable[..., Any] = default_brain_reward_accumulation_fn,
        episode_reward_accumulation_fn: Callable[..., Any] = default_episode_reward_accumulation_fn,
        preprocess_brain_actions_for_env_fn: Callable[..., Any] = default_preprocess_brain_actions_for_env_fn,
        end_episode_criteria: Callable[..., Any] = default_end_episode_criteria,
        end_of_episode_score_display_fn: Callable[..., Any] = default_end_of_episode_score_display_fn,
        aggregate_end_of_episode_score_fn: Callable[..., Any] = default_aggregate_end_of_episode_score_fn,
        *,
        steps: int | None = None,
    ) -> TrainResult:
        """Train until the score is reached, `n_episodes` or `steps` more are made, or all brains have spent theirs."""
        started = time.monotonic()
        self._prepare(brain_set)
        run = self._run_of(brain_set)
        run.scores = Scores(sliding_window_size, run.scores.scores if run.resumed else ())
        run.resumed = run.solved = False
        episodes_before = run.episodes
        if any(limit is not None and limit <= 0 for limit in (n_episodes, steps)):
            return TrainResult(brain_set, run.scores, 0, 0.0)
        scene = scene_defaults(self._world.recipe.source, self.config.env_settings.env_args).get("behaviors", {})
        budget = Budget(
            steps and run.steps + int(steps),
            n_episodes and run.episodes + n_episodes,
            {name: section["max_steps"] for name, section in scene.items()},
        )
        goal = Goal(solved_score, sliding_window_size, aggregate_end_of_episode_score_fn)
        accumulators = brain_reward_accumulation_fn, episode_reward_accumulation_fn
        rules = Rules(
            _limit(max_t), True, False, preprocess_brain_actions_for_env_fn, end_episode_criteria, *accumulators
        )
        plan = Plan(rules, step_agents_fn, goal, self.config.run_settings.evaluation_episodes)

        with ExitStack() as stack:
            stack.enter_context(mode(brain_set, training=True))
            source = self._source(run, plan, stack)
            self._maker.check_ready(brain_set, exports=self._folder is not None)
            stack.enter_context(fitting_threads(brain_set.agents(), self.config.torch_settings.threads))
            if self._folder and self._archive is None:
                self._archive = Archive(self._folder, run, lambda: self._maker.describe(brain_set))
            callbacks = step_episode_agents_fn, end_of_episode_score_display_fn
            Training(run, source, self._archive, budget, goal, *callbacks, Progress(self._shows_progress)).go()
        return TrainResult(brain_set, run.scores, run.episodes - episodes_before, time.monotonic() - started)

    def _source(self, run: Run, plan: Plan, stack: ExitStack) -> Source:
        self_play = any(self.config.behavior(name).self_play for name in ("", *self.config.behaviors))
        if not self.config.run_settings.actors:
            return LocalPlay(self._world, run.brain_set, run.league if self_play else None, plan)
        if self_play:
            raise UserError("Self-play does not run on remote actors. Use --num-envs in place of --actors.")
        from trainer.actors import Actors

        return stack.enter_context(closing(Actors(self._world, run, self.config, plan)))

    def evaluate(
        self,
        brain_set: BrainSet,
        n_episodes: int = 5,
        max_t: int | None = 1000,
        brain_reward_accumulation_fn: Callable[..., Any] = default_brain_reward_accumulation_fn,
        episode_reward_accumulation_fn: Callable[..., Any] = default_episode_reward_accumulation_fn,
        end_of_episode_score_display_fn: Callable[..., Any] = default_end_of_episode_score_display_fn,
        sliding_window_size: int = 100,
        end_episode_criteria: Callable[..., Any] = default_end_episode_criteria,
        *,
        preprocess_brain_actions_for_env_fn: Callable[..., Any] = default_preprocess_brain_actions_for_env_fn,
        video: str | Path | None = None,
    ) -> tuple[BrainSet, float]:
        """Play greedily, and return the mean score. The agents stay as they are. `video` names a GIF to record."""
        if n_episodes < 1:
            raise UserError(f"An evaluation needs at least one episode, not {n_episodes}.")
        accumulators = brain_reward_accumulation_fn, episode_reward_accumulation_fn
        rules = Rules(
            _limit(max_t), False, False, preprocess_brain_actions_for_env_fn, end_episode_criteria, *accumulators
        )
        self._prepare(brain_set)
        self.evaluation = evaluation = Evaluation(Scores(sliding_window_size))
        with ExitStack() as stack:
            progress = stack.enter_context(closing(Progress(self._shows_progress)))
            stack.enter_context(fitting_threads(brain_set.agents(), self.config.torch_settings.threads))
            film = None
            if video:
                from trainer.video import Film

                film = stack.enter_context(Film(Path(video), self._world))

            def on_step(_: object) -> None:
                if film:
                    film.shoot()
                if progress.is_due:
                    progress.update(len(evaluation.episodes) / n_episodes, evaluation.steps, {})

            def on_episode(result: Any) -> None:
                progress.show(
                    end_of_episode_score_display_fn, len(evaluation.episodes), result.score, evaluation.episodes
                )

            play_greedily(self._world.loop, brain_set, rules, n_episodes, evaluation, on_step, on_episode)
        if evaluation.cut_lives > sum(map(len, evaluation.lives.values())) / 2:
            log.warning("Most lives were cut at max_t = %d, which may hide a final reward. Raise --max-t.", max_t)
        return brain_set, evaluation.mean

    def reset_env(self, train_mode: bool = True) -> None:
        """Start a new episode for `get_next_states` and `step`. Without `train_mode` a game runs at its normal speed."""
        self._manual.reset(train_mode)

    def get_next_states(self, brain_set: BrainSet) -> dict[str, States]:
        """By brain, the rows that wait for an action."""
        return self._manual.waiting(brain_set)

    def step(
        self,
        brain_set: BrainSet,
        brain_states: Mapping[str, Any],
        random_actions: bool = False,
        preprocess_brain_actions_for_env_fn: Callable[..., Any] = default_preprocess_brain_actions_for_env_fn,
    ) -> Transitions:
        """Act once, and return by brain the steps that are now complete. Nothing learns.

        Pass the last `next_states` to carry on. Other states replace what the waiting rows observe.
        """
        return self._manual.step(brain_set, brain_states, random_actions, preprocess_brain_actions_for_env_fn)

    def save(self, path: str | Path | None = None, brain_set: BrainSet | None = None) -> Path:
        """Write all that `load` needs to carry on: into the file `path`, or else into the run folder."""
        if brain_set is None and self._run is None:
            raise UserError("Nothing has been trained yet. Pass the brains to save: trainer.save(path, brain_set).")
        run = self._run_of(self.brain_set if brain_set is None else brain_set)
        self._maker.give_specs(run.brain_set)
        if path is None and self._folder is None:
            raise UserError("Say where to save: pass a path, or give the Trainer a run_id.")
        if path is None and self._folder:
            self._archive = self._archive or Archive(self._folder, run, lambda: self._maker.describe(run.brain_set))
            self._archive.save_latest()
            return self._folder.latest
        file = Path(path or "")
        file = file / "latest.ckpt" if file.is_dir() else file
        write_checkpoint(file, checkpoint_tree(run, self._maker.describe(run.brain_set)))
        return file

    @classmethod
    def load(cls, path: str | Path, env: Any = None, *, best: bool = False, **settings: Any) -> "Trainer":
        """A trainer whose `brain_set` carries on from a checkpoint. From a run's folder, it goes on writing there.

        `env` is needed if the run's was an object. `settings` are the constructor's keywords.
        """
        path = Path(path).resolve()
        if (path / "configuration.yaml").is_file() and not best and "run_id" not in settings:
            return cls(env, results_dir=str(path.parent), run_id=path.name, resume=True, **settings)
        return cls._from(Checkpoint(path, best, replay=True), env, settings, learning=True)

    @classmethod
    def _from(cls, stored: Checkpoint, env: Any, settings: dict[str, Any], learning: bool) -> "Trainer":
        own = {key: settings.pop(key) for key in ("wrappers", "render", "progress") if key in settings}
        config, source = configure(env, settings.pop("config", None), settings)
        config, source = resumed_config(stored, config, source, learning)
        trainer = cls(source, config=config, **own)
        try:
            trainer._restore(stored, None, learning)
        except BaseException:
            trainer.close()
            raise
        return trainer

    def restore(self, path: str | Path, brain_set: BrainSet, *, best: bool = False) -> None:
        """Load a checkpoint into brains that you made, for agents that it cannot make by itself."""
        self._restore(Checkpoint(path, best, replay=True), brain_set, learning=True)

    def _restore(self, stored: Checkpoint, brain_set: BrainSet | None, learning: bool) -> None:
        self._world.expect(dict.fromkeys(stored.names(), str(stored.path)))
        if brain_set is None:
            brain_set = self._maker.adopt(stored.make_brains(self.config, learning), learning)
        check_fit(brain_set, self._world)
        stored.fill(brain_set)
        run = self._run_of(brain_set)
        stored.restore_run(run, generators=learning)
        if not (self._folder and stored.path.resolve().parent == self._folder.checkpoints.resolve()):
            run.metric_rows, run.best = 0, -math.inf  # they speak of another folder
        self._world.copies.set_parameters(run.curriculum.parameters())

    def _prepare(self, brain_set: BrainSet) -> None:
        self._manual.forget()
        self._world.expect(dict.fromkeys(brain_set.names(), "The BrainSet"))
        check_fit(brain_set, self._world)
        if not len(brain_set) and not brain_set.factory:
            raise UserError(f"The BrainSet is empty. The behaviours are: {', '.join(self.specs)}.")
        self._maker.give_specs(brain_set)

    def _run_of(self, brain_set: BrainSet) -> Run:
        if self._run is None or self._run.brain_set is not brain_set:
            if self._archive:
                raise UserError(f"{self.run_dir} holds the run of other brains. Use a new Trainer with another run_id.")
            self._run = Run(brain_set, self.config)
        return self._run

    def close(self) -> None:
        """Stop the environment and free the run folder."""
        self._resources.close()

    def __enter__(self) -> "Trainer":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _limit(max_t: int | None) -> float:
    if max_t is not None and max_t < 1:
        raise UserError(f"max_t must be at least 1, not {max_t}. None sets no limit.")
    return math.inf if max_t is None else max_t
