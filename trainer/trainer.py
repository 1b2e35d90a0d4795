"""`Trainer`: an environment, and the ways to run brains in it."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, NamedTuple

from brains.brain import BrainSet
from brains.changes import GameChanged
from brains.envs.opening import scene_defaults
from brains.envs.wrappers.base import Wrapper
from brains.errors import UserError
from brains.loop.acting import Step
from brains.loop.episode import Result
from brains.loop.manual import ManualPlay
from brains.loop.rules import (
    BrainTransitions,
    Rules,
    default_brain_reward_accumulation_fn,
    default_end_episode_criteria,
    default_episode_reward_accumulation_fn,
    default_preprocess_brain_actions_for_env_fn,
    default_step_agents_fn,
)
from brains.loop.runner import Mirrors
from brains.specs import BrainSpec
from brains.steps import States
from trainer.callbacks import (
    Goal,
    default_aggregate_end_of_episode_score_fn,
    default_end_of_episode_score_display_fn,
    default_step_episode_agents_fn,
)
from trainer.config import RunConfig
from trainer.config.load import configure
from trainer.display.progress import ProgressBar, forgiving_terminal
from trainer.findings.checkup import SECONDS, Checkup, check_game
from trainer.models import Models, holds_models
from trainer.scores import Scores
from trainer.session import Session
from trainer.storage.checkpoint import Checkpoint
from trainer.storage.record import Record
from trainer.training.evaluation import Evaluation, mode, play_greedily, players_for
from trainer.training.loop import Training
from trainer.training.match import Match, make_opponents, play_match
from trainer.training.sources import LocalPlay, Plan, Source
from trainer.training.state import Budget, RunState
from trainer.training.threads import fitting_threads


class _Default(int):
    """An argument's default, told from the same number when it is passed."""


_EPISODES = _Default(2000)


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
    `side_channels` are a Unity game's own, or a function that makes those of each environment instance.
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
        side_channels: Sequence[Any] | Callable[[int], Sequence[Any]] | None = None,
        **settings: Any,
    ) -> None:
        if isinstance(env, Session):  # `load` and the commands open their own
            self.session = env
        else:
            config, source = configure(env, config, {**settings, "seed": seed})
            self.session = Session(config, source, wrappers, render, side_channels=side_channels)
        self.config = self.session.config
        self.evaluation: Evaluation | None = None  # the details of the last `evaluate`
        self._runner = self.session.runner
        self._manual = ManualPlay(self._runner.loop)
        self._shows_progress = progress
        self._entered = ExitStack()

    @property
    def specs(self) -> dict[str, BrainSpec]:
        """Each behaviour's sensors and actions, by its name."""
        return self._runner.specs()

    @property
    def mirrors(self) -> Mapping[str, Mapping[str, Any]]:
        """The symmetries that a built-in scene declares, by behaviour, as an agent's `mirror` takes them."""
        return Mirrors(self._runner.env.mirrors)

    @property
    def brain_set(self) -> BrainSet:
        """The brains that were last trained or loaded, or else those that the config describes."""
        return self.session.run_of().brain_set

    @property
    def scores(self) -> Scores:
        """The rounds' scores of the last `train`, or of the loaded checkpoint."""
        return self.session.run.scores if self.session.run else Scores()

    @property
    def run_dir(self) -> Path | None:
        return self.session.folder.path if self.session.folder else None

    def check(self, seconds: float = SECONDS) -> Checkup:
        """Play at random for at most so long, and name the game's mistakes, as `trainer inspect --check` does."""
        self._manual.forget()
        return check_game(self._runner.loop, seconds, seed=self.config.env_settings.seed)

    def warmup(
        self,
        brain_set: BrainSet,
        n_episodes: int = 5,
        max_t: int | None = 1000,
        step_agents_fn: Callable[..., Any] = default_step_agents_fn,
        preprocess_brain_actions_for_env_fn: Callable[..., Any] = default_preprocess_brain_actions_for_env_fn,
        end_episode_criteria: Callable[..., Any] = default_end_episode_criteria,
    ) -> None:
        """Fill the agents' replay buffers by random legal actions. Nothing learns."""
        rules = Rules(_limit(max_t), True, True, preprocess_brain_actions_for_env_fn, end_episode_criteria)
        self._manual.forget()
        self.session.admit(brain_set)
        steps = self._runner.loop.play(brain_set, rules, n_episodes)
        with mode(brain_set, training=True, warmup=True), closing(steps):
            for step in steps:
                step.teach(brain_set, step_agents_fn)

    def train(
        self,
        brain_set: BrainSet,
        solved_score: float | None = None,
        n_episodes: int | None = _EPISODES,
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
        on_summary: Callable[[str, int, dict[str, float]], Any] | None = None,
    ) -> TrainResult:
        """Train until the score is reached, `n_episodes` or `steps` more are made, or all `max_steps` are spent.

        `n_episodes` counts rounds, of one episode for each agent. Its default holds only without `steps` or
        `max_steps`. `on_summary(brain, step, metrics)` gets each summary as it is logged. A true result stops the run.
        """
        if on_summary is not None and not callable(on_summary):
            raise UserError(f"on_summary must be a function of (brain, step, metrics), not {on_summary!r}.")
        started = time.monotonic()
        self._manual.forget()
        run = self.session.run_to_train(brain_set)
        run.scores = Scores(sliding_window_size, run.scores.scores if run.resumed else ())
        run.resumed = run.solved = False
        rounds_before = run.rounds
        if n_episodes is _EPISODES and (steps is not None or any(stats.max_steps for stats in run.learners())):
            n_episodes = None
        if any(limit is not None and limit <= 0 for limit in (n_episodes, steps)):
            return TrainResult(brain_set, run.scores, 0, 0.0)
        scene = scene_defaults(self._runner.env_factory.source, self.config.env_settings.env_args).get("behaviors", {})
        budget = Budget(
            steps and run.steps + int(steps),
            n_episodes and run.rounds + n_episodes,
            {name: section["max_steps"] for name, section in scene.items()},
        )
        goal = Goal(solved_score, sliding_window_size, aggregate_end_of_episode_score_fn)
        accumulators = brain_reward_accumulation_fn, episode_reward_accumulation_fn
        rules = Rules(
            _limit(max_t), True, False, preprocess_brain_actions_for_env_fn, end_episode_criteria, *accumulators
        )
        plan = Plan(rules, step_agents_fn, goal, self.config.run_settings.evaluation_episodes)

        callbacks = step_episode_agents_fn, end_of_episode_score_display_fn
        while True:
            try:
                self._train(run, plan, budget, callbacks, on_summary)
                break
            except GameChanged as change:
                self.session.follow(change.specs)
        return TrainResult(brain_set, run.scores, run.rounds - rounds_before, time.monotonic() - started)

    def _train(self, run: RunState, plan: Plan, budget: Budget, callbacks: tuple[Any, Any], on_summary: Any) -> None:
        with ExitStack() as stack:
            stack.enter_context(forgiving_terminal())
            stack.enter_context(self.session.in_use())
            stack.enter_context(mode(run.brain_set, training=True))
            source = self._source(run, plan, stack)
            threads = self.config.torch_settings.threads
            stack.enter_context(fitting_threads(run.brain_set.agents(), threads, source.games))
            progress = ProgressBar(self._shows_progress, lambda: source.times().clock)
            has_own_score = plan.rules.has_own_score
            Training(
                run, source, self.session.writer, budget, plan.goal, *callbacks, progress, on_summary, has_own_score
            ).go()

    def _source(self, run: RunState, plan: Plan, stack: ExitStack) -> Source:
        self_play = any(self.config.behavior(name).self_play for name in ("", *self.config.behaviors))
        if not self.config.run_settings.actors:
            return LocalPlay(self._runner, run.brain_set, run.league if self_play else None, plan)
        if self_play:
            raise UserError("Self-play does not run on remote actors. Use --num-envs in place of --actors.")
        run.teaching.end_for_actors()
        from trainer.actors.source import Actors

        return stack.enter_context(closing(Actors(self._runner, run, self.config, plan)))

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
        opponent: BrainSet | str | Path | None = None,
        record: str | Path | None = None,
        deterministic: bool = False,
        temperature: float = 1.0,
    ) -> tuple[BrainSet, float]:
        """Play as the exported models would, and return the mean score. The agents stay as they are.

        With an `opponent` (brains, "random", or a path as for `load`), they play `n_episodes` on each side against it.
        `video` names a GIF to record, and `record` an .npz file that gets every step. With `deterministic`, the brains
        always take their best action. With a `temperature`, they play as models that were exported at that.
        """
        if n_episodes < 1:
            raise UserError(f"An evaluation needs at least one episode, not {n_episodes}.")
        accumulators = brain_reward_accumulation_fn, episode_reward_accumulation_fn
        rules = Rules(
            _limit(max_t), False, False, preprocess_brain_actions_for_env_fn, end_episode_criteria, *accumulators
        )
        self._manual.forget()
        self.session.admit(brain_set)
        self.evaluation = evaluation = (Evaluation if opponent is None else Match)(Scores(sliding_window_size))
        with ExitStack() as stack:
            progress = stack.enter_context(closing(ProgressBar(self._shows_progress)))
            stack.enter_context(fitting_threads(brain_set.agents(), self.config.torch_settings.threads))
            seed = self.config.env_settings.seed
            players = stack.enter_context(players_for(brain_set, deterministic, temperature, seed))
            film = None
            if video:
                from trainer.display.video import Film

                film = stack.enter_context(Film(Path(video), self._runner))

            recording = stack.enter_context(closing(Record(record))) if record else None

            def on_step(step: Step) -> None:
                if recording:
                    recording.add(step)
                if film:
                    film.shoot()
                if progress.is_due:
                    sides = len(evaluation.sides) if isinstance(evaluation, Match) else 1
                    progress.update(len(evaluation.episodes) / (n_episodes * sides), evaluation.steps, {})

            def on_round(result: Result) -> None:
                progress.show(
                    end_of_episode_score_display_fn, len(evaluation.episodes), result.score, evaluation.episodes
                )

            loop = self._runner.loop
            if isinstance(evaluation, Match):
                opponents = make_opponents(opponent, loop, self.config)
                play_match(loop, players, opponents, rules, n_episodes, evaluation, on_step, on_round)
            else:
                play_greedily(loop, players, rules, n_episodes, evaluation, on_step, on_round)
        evaluation.cuts.warn()
        return brain_set, evaluation.mean

    def reset_env(self, train_mode: bool = True) -> None:
        """Reset the game for `get_next_states` and `step`. Without `train_mode` a game runs at normal speed."""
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
    ) -> BrainTransitions:
        """Act once, and return by brain the steps that are now complete. Nothing learns.

        Pass the last `next_states` to carry on. Other states replace what the waiting rows observe.
        """
        return self._manual.step(brain_set, brain_states, random_actions, preprocess_brain_actions_for_env_fn)

    def save(self, path: str | Path | None = None, brain_set: BrainSet | None = None) -> Path:
        """Write all that `load` needs to carry on: into the file `path`, or else into the run folder."""
        return self.session.save(path, brain_set)

    @classmethod
    def load(
        cls, path: str | Path, env: Any = None, *, best: bool = False, learning: bool = True, **settings: Any
    ) -> "Trainer":
        """A trainer whose `brain_set` carries on from a checkpoint. From a run's folder, it goes on writing there.

        `env` is needed if the run's was an object, and `settings` are the constructor's keywords. Without `learning`
        the brains are for evaluation only: they get no replay buffer, and the folder is left alone. ONNX files, or a
        folder of them, can be loaded so too.
        """
        path = Path(path)
        if holds_models(path):
            return cls._with_models(Models(path, best), env, learning, settings)
        if learning and not best and "run_id" not in settings and (path / "configuration.yaml").is_file():
            folder = path.resolve()
            trainer = cls(env, results_dir=str(folder.parent), run_id=folder.name, resume=True, **settings)
            with ExitStack() as stack:
                stack.callback(trainer.close)
                trainer.session.run_of()
                stack.pop_all()
            return trainer
        stored = Checkpoint(path, best, replay=learning)
        progress = settings.pop("progress", True)
        options = {key: settings.pop(key) for key in ("wrappers", "render", "side_channels") if key in settings}
        config, source = configure(env, settings.pop("config", None), settings)
        return cls(Session.from_checkpoint(stored, config, source, learning, **options), progress=progress)

    @classmethod
    def _with_models(cls, models: Models, env: Any, learning: bool, settings: dict[str, Any]) -> "Trainer":
        if learning:
            raise UserError(f"{models.path} can only play. Pass learning=False, or train with initialize_from.")
        config, env = configure(env, settings.pop("config", None), {})
        if env is None:
            raise UserError(f"{models.path} does not say which game it is for. Name one with --env, or pass `env`.")
        with ExitStack() as stack:
            trainer = stack.enter_context(closing(cls(env, config=config, **settings)))
            trainer.session.run_of(models.brains(trainer.specs.values(), trainer.config.env_settings.seed))
            stack.pop_all()
        return trainer

    def restore(self, path: str | Path, brain_set: BrainSet, *, best: bool = False) -> None:
        """Load a checkpoint into brains that you made, for agents that it cannot make by itself."""
        self._manual.forget()
        self.session.restore(Checkpoint(path, best, replay=True), brain_set)

    def close(self) -> None:
        """Stop the environment and free the run folder."""
        self.session.close()

    def __enter__(self) -> "Trainer":
        self._entered.enter_context(self.session.in_use())
        return self

    def __exit__(self, *_: object) -> None:
        self._entered.close()
        self.close()


def _limit(max_t: int | None) -> float:
    if max_t is not None and max_t < 1:
        raise UserError(f"max_t must be at least 1, not {max_t}. None sets no limit.")
    return math.inf if max_t is None else max_t
