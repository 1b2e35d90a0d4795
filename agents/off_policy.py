"""An agent that has a policy, an actor that explores with it, a replay and a learner."""

import copy
import math
from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, final

import numpy as np
import torch
from torch import nn

from agents import intake, saving, team_credit
from agents.actor import Actor
from agents.backend.device import choose_device
from agents.backend.optimizer import hold_still
from agents.base import Agent
from agents.batch import Loss
from agents.bounds import ValueBounds
from agents.curiosity import Curiosity
from agents.imitation import Imitation
from agents.learner import Average, Learner, Outcome, Target
from agents.mirror import Reflection
from agents.networks.base import Network
from agents.pace import Pace
from agents.policy import Policy
from agents.ram import check_batch, check_network
from agents.replay.card import CardReplay
from agents.replay.frames import FrameLayout
from agents.replay.ring import Replay, bytes_for_each
from agents.replay.writer import Chunk
from agents.sampler import BatchSampler
from agents.schedule import Exploration, Ladder, Schedule, ladder_epsilon
from agents.settings import AgentSettings
from agents.stats import Stats
from agents.teams import TeamSampler
from agents.windows import Windows
from brains.errors import UserError
from brains.specs import BrainSpec
from brains.steps import Action, Experience, States

DEFAULT_FRAMES = 100_000
DEFAULT_BYTES = 2**30
WATCH_PERIOD = 32  # updates between two looks at the values


class OffPolicyAgent(Agent):
    """An algorithm gives `Settings`, `make_network`, `make_policy` and `loss`. The rest is the same for all."""

    Settings: ClassVar[type[AgentSettings]] = AgentSettings
    spec: BrainSpec
    team_sampler: TeamSampler | None  # with team credit
    _awaits_groups: bool
    follows_slots = True
    fixed_on_resume: tuple[str, ...] = (
        "preset",
        "team_credit",
        "network_settings.",
        "reward_signals.rnd.network_settings.",
        *(f"hyperparameters.{key}" for key in ("buffer_size", "prioritized", "priority_exponent")),
    )
    captures = True  # its loss and network depend on tensors alone, so the backend may record them
    prioritizes_first = False  # its actors give steps their first priorities
    sampler_class = BatchSampler

    def __init__(
        self,
        spec: BrainSpec,
        *,
        seed: int | None = None,
        device: str = "auto",
        encoder: Any = None,
        settings: AgentSettings | None = None,
        **keywords: Any,
    ) -> None:
        """`keywords` are the keys of a behaviour's config, flat or in sections. They lie over `settings`.

        `encoder` is a torch module for the only sensor, a class that is made from the sensor's shape, or a dict of
        those by sensor name or index.
        """
        if not isinstance(spec, BrainSpec):
            raise UserError(f"{type(self).__name__} needs its behaviour's spec first: trainer.specs[NAME].")
        if encoder is not None and not isinstance(encoder, Mapping):
            if len(spec.sensors) > 1:
                raise UserError(f"{spec.name!r} has several sensors, so name the one: encoder={{SENSOR: module}}.")
            encoder = {0: encoder}
        super().__init__(spec, seed=seed)
        settings = self.Settings.from_keywords(keywords, settings)
        self.encoders = {**settings.network_settings.encoders, **(encoder or {})}
        self.settings, self.presets = settings.for_game(spec, bool(self.encoders))
        self.hyperparameters = hyper = self.settings.hyperparameters
        self.max_steps, self.gamma = self.settings.max_steps, self.settings.reward_signals.extrinsic.gamma
        self.reflection = None if self.settings.mirror is None else Reflection(self.settings.mirror, spec)
        self.schedule, self.windows = Schedule(hyper, self.max_steps), self.make_windows()
        with self._seeded():
            network = self.make_network()
        hold_still(network)
        self.device = choose_device(device, network.work * hyper.batch_size * self.windows.trace)
        check_network(sum(each.numel() for each in network.parameters()))
        check_batch(hyper.batch_size * (self.windows.trace + 1), network.activations)
        self.network = network.to(self.device)
        self.policy = self.make_policy()
        if not (self.captures and network.encoder.is_plain):
            self.policy.run_as_written()
        self.layout = FrameLayout(spec, self.policy.memory_size, bool(self.reflection))
        self._actor = Actor(
            self.policy,
            self.layout,
            self.windows,
            self.make_exploration(),
            self.rng,
            self.prioritizes_first,
            hyper.exploration_persistence,
        )

        frame, stacks = self.layout.dtype, self.layout.stacks
        capacity = hyper.buffer_size or min(DEFAULT_FRAMES, DEFAULT_BYTES // bytes_for_each(frame, stacks))
        exponent = hyper.priority_exponent if getattr(hyper, "prioritized", True) else None
        make_replay = partial(CardReplay, self.device) if self.device.type == "cuda" else Replay
        self.replay = make_replay(frame, capacity, exponent, stacks, getattr(hyper, "recency", 0.0))
        self.imitation = Imitation(self)
        self.start_learning()
        sampling_rng, self._coin = (np.random.default_rng(seed) for seed in self.rng.integers(2**62, size=2))
        with self._seeded():
            rnd = self.settings.reward_signals.rnd
            self.curiosity = Curiosity(spec, rnd, self.gamma, self.device) if rnd else None
        self.stats = Stats(spec, getattr(hyper, "action_bins", 7), self.gamma)
        self.bounds = ValueBounds(self.gamma)
        parts = self.replay, self.layout, self.windows, self.policy, hyper, self.schedule, self.bounds, self.curiosity
        self.sampler = self.sampler_class(*parts, sampling_rng, self.reflection)
        self._pace, self._remote_actors = Pace(hyper), 0
        team_credit.start(self)

    def start_learning(self) -> None:
        """Make the optimiser and the network's copies, for the network as it stands."""
        hyper = self.hyperparameters
        self.average = Average(self.network) if hyper.averaged_updates > 1 else None
        self.policy.play_with(self.average.network if self.average else self.network)
        if self.average and not self.policy.memory_size:
            # Only what is played gets corrected, so the latest weights explore, and not their average.
            self._actor.explorer = copy.copy(self.policy)
            self._actor.explorer.play_with(self.network)
        self.learner = self.make_learner(self.trained_part(), self._loss)
        self.target = Target(self.network, self.learner.weights, hyper.tau, self._samples_per_sync())

    def forgo_team_credit(self, reason: str) -> None:
        team_credit.forgo(self, reason)

    @final
    def make_learner(self, module: nn.Module, loss: Callable[[Any], Loss]) -> Learner:
        hyper = self.hyperparameters
        capture = self.policy.captures
        adam = {"epsilon": hyper.adam_epsilon, "max_norm": hyper.max_grad_norm, "decay": hyper.weight_decay}
        learner = Learner(module, partial(self.imitation.loss, loss), capture, **adam)
        if self.average:
            self.average.track(learner.weights)
        return learner

    @contextmanager
    def _seeded(self) -> Iterator[None]:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(int(self.rng.integers(2**31)))
            yield

    # What an algorithm chooses.

    @abstractmethod
    def make_network(self) -> Network: ...

    @abstractmethod
    def make_policy(self) -> Policy:
        """How `self.network` acts."""

    @abstractmethod
    def loss(self, online: Any, target: Any, batch: Any) -> Loss:
        """Each item's loss and error in plain torch, given the network, its target copy and a `Batch` of tensors."""

    def imitation_loss(self, online: Any, batch: Any) -> torch.Tensor:
        """How far [B] the network is from choosing the batch's actions."""
        raise UserError(f"{type(self).__name__} cannot learn from recordings, as it has no imitation_loss.")

    def trained_part(self) -> nn.Module:
        """What `loss` moves, and the target follows."""
        return self.network

    def make_windows(self) -> Windows:
        return Windows(self.gamma, self.hyperparameters.n_step, self.settings.reward_signals.extrinsic.strength)

    def make_exploration(self) -> Exploration:
        return self.schedule

    def _loss(self, batch: Any) -> Loss:
        return self.loss(self.network, self.target.network, batch)

    def _samples_per_sync(self) -> int:
        """Between two copies into the target, where no `tau` is set."""
        return self.hyperparameters.batch_size

    # Acting.

    def acting_policy(self) -> Policy:
        return self.policy

    def get_action(self, state: States) -> Action:
        self._actor.training = self.training
        return self._actor.get_action(self._as_states(state))

    def get_random_action(self, state: States) -> Action:
        return self._actor.get_random_action(self._as_states(state))

    def _as_states(self, state: Any) -> States:
        return States.of(self.spec, state)

    def step(self, experience: Experience) -> None:
        if self.team_sampler or self._awaits_groups:
            team_credit.notice(self, experience)
        self._actor.step(experience)
        self._deliver()

    def end_lives(self, slots: Sequence[int]) -> None:
        self._actor.end_lives(slots)
        self._deliver()

    def _deliver(self) -> None:
        self.receive(*self._actor.take_chunks())

    def take_chunks(self) -> tuple[list[Chunk], int]:
        return self._actor.take_chunks()

    def make_actor(self, seed: int, rung: tuple[int, int] | None = None) -> Agent:
        # An opponent learns nothing, so only a remote actor would miss a subclass's `step`.
        for name in ("get_action", "step")[: 2 if rung else 1]:
            is_own = getattr(type(self), name) is not getattr(OffPolicyAgent, name)
            if is_own and type(self).make_actor is OffPolicyAgent.make_actor:
                raise UserError(
                    f"{type(self).__name__} has its own {name}, which {'a remote actor' if rung else 'an opponent'} "
                    "would not run. Give the class a make_actor that does."
                )
        self._remote_actors, rng = rung[1] if rung else 0, np.random.default_rng(seed)
        return replace(self._actor, policy=self.policy.copy(), explorer=None, exploration=Ladder(rung), generator=rng)

    # Learning.

    @property
    def num_updates(self) -> int:
        """Gradient steps so far."""
        return self.learner.optimizer.steps

    def receive(self, chunks: Sequence[Chunk], steps: int, source: Hashable = None) -> None:
        """Store the chunks of one actor, and make the updates that its `steps` have earned."""
        hyper, inserted = self.hyperparameters, intake.store(self, chunks, source) if chunks else 0
        if self.warming_up:
            return
        self.schedule.steps += steps
        if (self.team_sampler or self).replay.items and self.replay.written >= hyper.buffer_init_steps:
            self.stats.inserted += inserted
            self._pace.earn(steps, inserted)
            if not self._pace.postponed:
                self.catch_up()

    def catch_up(self, postpone: bool = False) -> None:
        self._pace.postponed = postpone
        while self._pace.is_due and (self.team_sampler or self).replay.items:
            self._pace.owed -= 1
            self.learn_from_replay()
            self.imitation.rehearse(self._coin)

    def observe(self, parts: Iterable[tuple[np.ndarray, ...]]) -> None:
        intake.observe(self, parts)

    def learn_from_replay(self, together: int | None = None) -> Outcome:
        """Learn from the sampler's next batch."""
        sampler = self.team_sampler or self.sampler
        weights, views = sampler.next_batch(together)
        if len(views) == 1:
            outcome = self.learn(views[0], weights)
            sampler.prioritize(outcome.errors)
        else:  # the plain and the mirrored one, in random order
            outcomes = {view: self.learn(views[view], weights) for view in self._coin.permutation(2).tolist()}
            outcome = outcomes[0]
            sampler.prioritize(np.maximum(outcome.errors, outcomes[1].errors))
        self.stats.add_loss(outcome.total, len(outcome.errors))
        if outcome.values is not None and (self.num_updates - 1) % WATCH_PERIOD < len(views):
            self.stats.add_value(value := float(outcome.values.mean()))
            if self.sampler.knows_bounds:
                self.bounds.check(value, self.spec.name, self.hyperparameters.clip_targets)
        return outcome

    def learn(self, batch: Any, weights: np.ndarray | None) -> Outcome:
        """One update, which the target and the average then follow."""
        outcome = self._descend(batch, weights)
        self.target.follow(len(outcome.errors))
        if self.average:
            self.average.follow(self.num_updates, self.hyperparameters.averaged_updates)
        return outcome

    def _descend(self, batch: Any, weights: np.ndarray | None) -> Outcome:
        sampler = self.team_sampler or self.sampler
        return self.learner.update(batch, weights, self.schedule.learning_rate, meanwhile=sampler.draw_ahead)

    def open_recordings(self) -> None:
        self.imitation.open()

    def clone(self) -> Iterator[dict[str, float]]:
        return self.imitation.clone()

    # What a trainer asks.

    def set_progress(self, progress: float) -> None:
        self.schedule.report(progress)

    def metrics(self) -> dict[str, float]:
        figures = self.stats.take(None if self.curiosity else self.bounds.limits)
        remote = [ladder_epsilon(rung, self._remote_actors) for rung in range(self._remote_actors)]
        figures["Policy/Epsilon"] = float(np.mean(remote or self._actor.exploration.epsilon([])))
        figures["Policy/Learning Rate"] = self.schedule.learning_rate
        figures["Replay/Frames"], figures["Replay/Updates"] = len(self.replay), self.num_updates
        if self.curiosity and "Losses/Value Loss" in figures:
            figures["Losses/RND Loss"], figures["Policy/RND Bonus"] = self.curiosity.loss, self.curiosity.mean_bonus
        return figures

    def forget_actors(self) -> None:
        self._remote_actors = 0

    def bytes_to_come(self) -> int:
        return self.replay.nbytes - self.replay.nbytes * len(self.replay) // self.replay.capacity

    def about(self) -> str:
        extras = ", mirrored" * bool(self.reflection) + ", curious" * bool(self.curiosity)
        extras += ", with team credit" * bool(self.team_sampler)
        names = [*filter(None, [self.settings.preset]), *self.presets]
        extras += f", preset{'s' * (len(names) > 1)} {' and '.join(names)}" * bool(names)
        size = f"{self.replay.capacity:,} frames ({math.ceil(self.replay.nbytes / 2**20):,} MiB)"
        return f"{extras} on {self.device}; replay of {size}"

    def config_section(self) -> dict[str, Any]:
        return saving.section_of(self)

    def get_weights(self) -> dict[str, np.ndarray]:
        """A copy of the weights and normalisers with which it plays."""
        return self.policy.get_weights()

    def set_weights(self, weights: Mapping[str, Any]) -> None:
        """Take another agent's weights, for the target network too."""
        saving.take_weights(self, weights)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | saving.state_of(self)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        saving.restore(self, state)
