"""Wires an actor, a replay buffer, a learner and a limiter together. All learning state is theirs."""

import copy
import logging
import math
from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch

from agents.acting.actor import Actor
from agents.acting.exploration import Epsilon, Exploration, Ladder
from agents.acting.priorities import Assessor
from agents.base import Advice, Adviser, Agent
from agents.compile import asks_for_tracing
from agents.compile.adam import hold_still
from agents.compile.device import choose_device, is_worth_a_gpu
from agents.compile.nests import copied_to
from agents.learning.advice import Capped
from agents.learning.curiosity import Curiosity
from agents.learning.imitation import Imitation
from agents.learning.insertion import Insertion
from agents.learning.learner import Learner, Objective
from agents.learning.limiter import Limiter
from agents.learning.optimizer import Outcome
from agents.learning.smoothing import action_change
from agents.learning.stats import Stats
from agents.learning.team_credit import TeamCredit, sums_over_members
from agents.learning.updates import Updates
from agents.losses import Loss
from agents.networks.base import Network
from agents.networks.encoders import by_sensor, references_to
from agents.policy import Policy
from agents.replay import reward_check
from agents.replay.backlog import Backlog
from agents.replay.bounds import ValueBounds
from agents.replay.buffer import Buffer
from agents.replay.excerpts import excerpts
from agents.replay.frames import FrameLayout
from agents.replay.gpu import GPUReplay
from agents.replay.mirror import Reflection
from agents.replay.ring import Replay, default_capacity
from agents.replay.sampler import Sampler
from agents.replay.team_buffer import TeamBuffer, example_batch
from agents.replay.team_writer import TeamWriter
from agents.replay.windows import Windows
from agents.replay.writer import Chunk, TrajectoryWriter
from agents.settings import AgentSettings
from brains.errors import UserError
from brains.ram import check_batch, check_network
from brains.recordings import Trajectory
from brains.specs import BrainSpec
from brains.steps import Action, Experience, States
from brains.trees import Tree

log = logging.getLogger(__name__)


def _never() -> bool:
    return False


class OffPolicyAgent(Agent):
    """An algorithm gives `Settings`, `make_network`, `make_policy` and `loss`. The rest is the same for all."""

    Settings: ClassVar[type[AgentSettings]] = AgentSettings
    spec: BrainSpec
    follows_slots = True
    fixed_on_resume: tuple[str, ...] = (
        "preset",
        "team_credit",
        "network_settings.",
        "reward_signals.rnd.network_settings.",
        *(f"hyperparameters.{key}" for key in ("buffer_size", "prioritized", "priority_exponent", "scale_rewards")),
    )
    captures = False  # True asks for its losses to be traced. A subclass does not inherit that.
    knows_unit = False  # set beside a `loss` that is a squared TD error, and whose errors are TD errors
    prioritizes_first = False  # its actors give steps their first priorities
    sampler_class = Sampler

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
        """`keywords` are the keys of a behaviour's config, flat or in sections. They override `settings`.

        `encoder` is a torch module for the only sensor, a class that is made from the sensor's shape, or a dict of
        those by sensor name or index.
        """
        if not isinstance(spec, BrainSpec):
            raise UserError(f"{type(self).__name__} needs its behaviour's spec first: trainer.specs[NAME].")
        super().__init__(spec, seed=seed)
        written = self.Settings.from_keywords(keywords, settings)
        self.encoders = {**written.network_settings.encoders, **by_sensor(spec, encoder)}
        self.settings, self.presets = written.for_game(spec, bool(self.encoders))
        self.hyperparameters = hyper = self.settings.hyperparameters
        self.max_steps, self.gamma = self.settings.max_steps, self.settings.reward_signals.extrinsic.gamma
        self.reflection = None if self.settings.mirror is None else Reflection(self.settings.mirror, spec)
        self.windows = self.make_windows()

        self.network = self._network_on(device)
        self.policy = self.make_policy()
        self._settle_scaling()
        self.layout = FrameLayout(spec, self.policy.memory_size, bool(self.reflection))
        objectives, period, trace = self.objectives(), self.samples_per_sync(), asks_for_tracing(self)
        self.learner = Learner(self.network, objectives, self._imitation_loss, self.hyperparameters, period, trace)
        self.limiter = Limiter(hyper, self.max_steps)
        self.exploration = Exploration(self.make_exploration(), hyper.exploration_persistence)
        self.imitation = Imitation(self.settings.behavioral_cloning, hyper.batch_size)
        self.stats = Stats(spec, getattr(hyper, "action_bins", 7), self.windows)

        sampling_rng, coin = map(np.random.default_rng, self.rng.integers(2**62, size=2))
        with self._seeded():
            rnd = self.settings.reward_signals.rnd
            self.curiosity = Curiosity(spec, rnd, self.gamma, self.device) if rnd else None
        self._sampler = self._make_sampler(sampling_rng)
        self.team_credit = TeamCredit(spec, self.settings.team_credit, "team_credit" in written.model_fields_set)
        self._connect(coin)
        self._backlog = Backlog()
        self._is_prepared = False

    # What an algorithm chooses.

    @abstractmethod
    def make_network(self) -> Network: ...

    @abstractmethod
    def make_policy(self) -> Policy:
        """How `self.network` acts."""

    @abstractmethod
    def loss(self, online: Any, target: Any, batch: Any) -> Loss:
        """Each item's loss and error in plain torch, given the network, its target network and a `Batch` of tensors."""

    def imitation_loss(self, online: Any, batch: Any) -> torch.Tensor:
        """How far [B] the network is from choosing the batch's actions."""
        raise UserError(f"{type(self).__name__} cannot learn from recordings, as it has no imitation_loss.")

    def objectives(self) -> list[Objective]:
        return [Objective(self.network, self._loss)]

    def with_noise(self, batch: Any, rng: np.random.Generator) -> Any:
        """The batch with the random numbers that its loss needs, as a traced one may draw none itself."""
        return batch

    def make_windows(self) -> Windows:
        hyper, strength = self.hyperparameters, self.settings.reward_signals.extrinsic.strength
        return Windows(self.gamma, hyper.n_step, strength, getattr(hyper, "cut_at_exploration", False))

    def make_exploration(self) -> Epsilon:
        return self.limiter

    def samples_per_sync(self) -> int:
        """The samples between two updates of the target network, where no `tau` is set."""
        return self.hyperparameters.batch_size

    # Wiring.

    def _loss(self, online: Any, target: Any, batch: Any) -> Loss:
        return self.loss(online, target, batch)  # looked up each time, as a user may replace it

    def _imitation_loss(self, online: Any, batch: Any) -> torch.Tensor:
        return self.imitation_loss(online, batch)

    @contextmanager
    def _seeded(self) -> Iterator[None]:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(int(self.rng.integers(2**31)))
            yield

    def _network_on(self, device: str) -> Network:
        with self._seeded():
            network = self.make_network()
        hold_still(network)
        batch_size, trace = self.hyperparameters.batch_size, self.windows.trace
        check_network(sum(each.numel() for each in network.parameters()))
        check_batch(batch_size * (trace + 1), network.activations)
        work = network.work * batch_size * trace
        self.device = choose_device(device, work)
        self.gpu_would_help = self.device.type == "cpu" and is_worth_a_gpu(work)
        return network.to(self.device)

    def _make_sampler(self, rng: np.random.Generator) -> Sampler:
        hyper, layout = self.hyperparameters, self.layout
        capacity = hyper.buffer_size or default_capacity(layout.dtype, layout.stacks)
        self._settle({"hyperparameters": {"buffer_size": capacity}})
        exponent = hyper.priority_exponent if getattr(hyper, "prioritized", True) else None
        make_replay = partial(GPUReplay, self.device) if self.device.type == "cuda" else Replay
        replay = make_replay(layout.dtype, capacity, exponent, layout.stacks, getattr(hyper, "recency", 0.0))
        bounds = ValueBounds(self.gamma, self.windows.reward_strength, hyper.clip_targets)
        bonus = self.curiosity.bonus if self.curiosity else None
        # Most of a buffer sensor is padding as a rule. Only our own layers and losses are known to do without it.
        unpadded = self.network.encoder.pooled if asks_for_tracing(self) and self.device.type == "cpu" else ()
        return self.sampler_class(
            replay, layout, self.windows, self.policy, self.reflection, bounds, bonus, rng, unpadded
        )

    def _settle(self, values: Tree) -> None:
        """Store values that only the game or a checkpoint could decide, so that the settings tell what is used."""
        self.settings = self.settings.changed(values)
        self.hyperparameters = self.settings.hyperparameters

    def _settle_scaling(self) -> None:
        """Turn off reward scaling for a user's loss, whose scale is unknown, or a network that cannot rescale."""
        author = next(each for each in type(self).__mro__ if "loss" in vars(each))
        knows_unit = vars(author).get("knows_unit")
        if not (knows_unit and self.network.value_heads()):
            self._settle({"hyperparameters": {"scale_rewards": False}})
        if not knows_unit and hasattr(self.hyperparameters, "draw_temperature"):
            self._settle({"hyperparameters": {"draw_temperature": 0.0}})

    def _connect(self, coin: np.random.Generator) -> None:
        """Make the buffer and the actor that feeds it. The stored frames stay, and no episode is open."""
        of_teams = self.team_credit.is_on
        self._settle({"team_credit": of_teams})
        self.buffer = (TeamBuffer if of_teams else Buffer)(self._sampler, self.hyperparameters.batch_size, coin)
        if of_teams and self.layout.recurrent:  # hardly two of its batches have one shape
            self.learner.stop_tracing()
        explorer = None if self.policy.memory_size else copy.copy(self.policy)
        self.actor = self._make_actor(self.policy, self.exploration, self.rng, explorer)
        self._point_parts()

    def _make_actor(
        self, policy: Policy, exploration: Exploration, rng: np.random.Generator, explorer: Policy | None = None
    ) -> Actor:
        of_teams, period = self.buffer.of_teams, self.windows.period
        assess = Assessor(policy, self.windows, self.prioritizes_first and not of_teams)
        writer = TrajectoryWriter(self.layout, period, assess.lookahead, assess)
        return Actor(policy, exploration, TeamWriter(writer, period) if of_teams else writer, rng, explorer)

    def _point_parts(self) -> None:
        """Give the parts the current settings, buffer and networks."""
        shared = self.hyperparameters, self.buffer, self.learner, self.limiter, self.stats
        self.insertion = Insertion(*shared, self.curiosity)
        self.updates = Updates(*shared, self.imitation, self.policy)
        # The online network explores, so that its own mistakes get corrected, and the averaged weights are evaluated.
        # A recurrent policy has only one state, so it uses the averaged weights for both.
        self.actor.explorer.play_with(self.network)
        self.policy.play_with(self.learner.playing_network)

    # Acting.

    def acting_policy(self) -> Policy:
        return self.policy

    @property
    def plays_its_policy(self) -> bool:  # type: ignore[override]
        return type(self).get_action is OffPolicyAgent.get_action

    def set_mode(self, mode: Any) -> None:
        super().set_mode(mode)
        self.learner.follow_edits()
        self.actor.explorer.follow_edits()
        self.policy.follow_edits()

    def _break_ties(self, states: States, own: Action) -> Advice | None:
        """Actions to train with, which it knows to be as good as its `own`."""
        return None

    def get_action(self, state: States) -> Action:
        self.actor.training = self.training
        states = self.policy.states_of(state)
        return self.actor.get_action(states, self.imitation.advise(states) if self.training else None, self._break_ties)

    def get_random_action(self, state: States) -> Action:
        return self.actor.get_random_action(self.policy.states_of(state))

    def step(self, experience: Experience) -> None:
        if not self._is_prepared:
            self.prepare()
        if obstacle := self.team_credit.obstacle_in(experience.state):
            self.forgo_team_credit(obstacle)
        self.actor.step(experience)
        if self.imitation.advised:
            self.imitation.advised.write(experience)
        self._take_chunks()

    def end_lives(self, slots: Sequence[int]) -> None:
        self.actor.end_lives(slots)
        self._take_chunks()

    def _take_chunks(self) -> None:
        if not self._backlog.postpone(delivery := self.actor.take_chunks()):
            self.receive(*delivery)

    def make_actor(self, seed: int, rung: tuple[int, int] | None = None) -> Agent:
        # An opponent learns nothing, so only a remote actor would miss a subclass's `step`.
        for name in ("get_action", "step")[: 2 if rung else 1]:
            is_own = getattr(type(self), name) is not getattr(OffPolicyAgent, name)
            if is_own and type(self).make_actor is OffPolicyAgent.make_actor:
                raise UserError(
                    f"{type(self).__name__} has its own {name}, which {'a remote actor' if rung else 'an opponent'} "
                    "would not run. Give the class a make_actor that does."
                )
        self.exploration.remote_actors = rung[1] if rung else 0
        exploration = Exploration(Ladder(rung), self.hyperparameters.exploration_persistence)
        return self._make_actor(self.policy.copy(), exploration, np.random.default_rng(seed))

    def forget_actors(self) -> None:
        self.exploration.remote_actors = 0

    # Learning.

    @property
    def num_updates(self) -> int:
        """Gradient steps so far."""
        return self.learner.updates

    @property
    def replay(self) -> Replay:
        return self.buffer.replay

    @property
    def unit(self) -> float:
        """The size of a large reward as the network sees it, or 1 without `scale_rewards`."""
        return self.learner.unit

    def next_serial(self) -> int:
        return self.replay.written

    def compare_rewards(self, first: int, start: int, level: float, has_opponents: bool) -> reward_check.Verdict:
        steps = reward_check.read_steps(self.replay, self.layout, first, start)
        return reward_check.compare(steps, level, has_opponents)

    def forget_steps(self, before: int) -> None:
        self.buffer.forget(before)
        self.insertion.follow_rewards()

    def prepare(self) -> None:
        """Training is about to start, so this is the time to refuse recordings or teams that do not fit."""
        if self.team_credit.is_on and not sums_over_members(self._loss_of_a_team):
            self.forgo_team_credit(f"the loss of {type(self).__name__} does not sum over a team's members")
        if self.imitation.settings.demo_path and not (self._is_prepared or self.imitation.demonstrations):
            signals = self.settings.reward_signals
            if episodes := self.imitation.read(self.spec, needed=not (signals.extrinsic.strength or signals.rnd)):
                self._keep_recordings(episodes)
        self._is_prepared = True

    def receive(self, chunks: Sequence[Chunk], steps: int, source: Hashable = None) -> None:
        """Store the chunks of one actor, and make the updates that are due for its `steps`."""
        inserted = self.insertion.store(chunks, source)
        if not self.warming_up and self.insertion.count(steps, inserted) and not self._backlog.is_open:
            self.updates.make_pending(self.learn, _never)

    def observe(self, parts: Sequence[tuple[np.ndarray, ...]]) -> None:
        """Show some observations to the normalisers. Each part has an array [K, *shape] for each sensor."""
        self.insertion.observe(parts)

    def catch_up(self, postpone: bool = False, interrupted: Callable[[], bool] = _never) -> None:
        """Store the waiting steps and make their updates, in the same order whenever it is `interrupted`."""
        if type(self).step is not OffPolicyAgent.step:  # a subclass's may read the networks
            interrupted = _never
        self.updates.make_pending(self.learn, interrupted)
        for delivery in self._backlog.take(interrupted):
            self.receive(*delivery)
            self.updates.make_pending(self.learn, interrupted)
        self._backlog.is_open = postpone

    def learn_from_replay(self, alone: bool = False) -> Outcome:
        return self.updates.from_replay(self.learn, alone)

    def learn(self, batch: Any, weights: np.ndarray | None) -> Outcome:
        """One update."""
        return self.updates.step(self.with_noise(batch, self._sampler.rng), weights)

    # A teacher, and recordings.

    @property
    def teacher(self) -> Adviser | None:
        return self.imitation.teacher

    def take_teacher(self, teacher: Adviser | None) -> None:
        self.imitation.take_teacher(teacher, self._sampler)
        rate = self.make_exploration()
        self.exploration.rate = Capped(rate, teacher) if teacher else rate

    def _keep_recordings(self, episodes: Sequence[Trajectory]) -> None:
        self.imitation.keep(episodes, self._sampler)
        self.insertion.see_recordings(episodes)

    def clone(self) -> Iterator[dict[str, float]]:
        """Learn from its recordings alone, without end. Gives metrics at the start, and then now and again."""
        taught, held_out = self.imitation.split(self.spec)
        self._keep_recordings(taught)
        learn = partial(self.learn, weights=None)
        for metrics in self.imitation.clone(held_out, self.policy, learn, self.buffer.coin):
            yield metrics | {"Replay/Updates": self.num_updates}

    # Teams.

    def forgo_team_credit(self, reason: str) -> None:
        """Team credit cannot work here. If it was asked for, that is an error."""
        if self.team_credit.is_on:
            self.team_credit.forgo(reason)
            self.presets.pop("teams", None)
            self._connect(self.buffer.coin)

    @torch.no_grad()
    def _loss_of_a_team(self) -> Loss:
        batch = self.with_noise(example_batch(self._sampler, 3), np.random.default_rng(0))
        return self.loss(self.network, self.learner.target.network, copied_to(self.device, batch))

    # What a trainer asks.

    def set_progress(self, progress: float) -> None:
        self.limiter.report(progress)

    def metrics(self) -> dict[str, float]:
        metrics = self.stats.take(None if self.curiosity else self.buffer.bounds.limits)
        metrics["Policy/Epsilon"] = 0.0 if self.policy.deterministic else self.exploration.mean_epsilon()
        metrics |= action_change(self.policy, self.replay, self.layout)
        metrics["Policy/Learning Rate"] = self.updates.learning_rate
        metrics["Replay/Frames"], metrics["Replay/Updates"] = self.replay.stored, self.num_updates
        if self.curiosity and "Losses/Value Loss" in metrics:
            metrics["Losses/RND Loss"], metrics["Policy/RND Bonus"] = self.curiosity.loss, self.curiosity.mean_bonus
        return metrics | (self.imitation.advised.metrics(self.spec.actions) if self.imitation.advised else {})

    def stored_steps(self, rng: np.random.Generator, count: int, length: int, replay: Any = None) -> list[States]:
        return excerpts(replay or self.replay.state_dict(), self.layout, self.policy.spec, rng, count, length)

    def bytes_to_come(self) -> int:
        advised = self.imitation.advised
        return self.replay.unfilled_bytes + (advised.replay.unfilled_bytes if advised else 0)

    def about(self) -> str:
        extras = ", mirrored" * bool(self.reflection) + ", curious" * bool(self.curiosity)
        extras += ", with team credit" * self.buffer.of_teams
        names = [*filter(None, [self.settings.preset]), *self.presets]
        extras += f", preset{'s' * (len(names) > 1)} {' and '.join(names)}" * bool(names)
        size = f"{self.replay.capacity:,} steps ({math.ceil(self.replay.nbytes / 2**20):,} MiB)"
        return f"{extras} on {self.device}; replay buffer of {size}"

    def config_section(self) -> dict[str, Any]:
        section = self.settings.model_dump(mode="json", exclude={"max_steps"})
        section["network_settings"]["encoders"] = references_to(self.encoders)
        return section

    def get_weights(self) -> dict[str, np.ndarray]:
        """A copy of the weights and normalisers with which it plays."""
        return self.policy.get_weights()

    def set_weights(self, weights: Mapping[str, Any]) -> None:
        """Take another agent's weights, for the target network too."""
        self.learner.set_weights(weights)
        self.buffer.bounds.expect_pretrained()
        if changes := self._follow_form(weights):
            said = " and ".join(f"{key}: {str(on).lower()}" for key, on in changes.items())
            log.warning(
                "%r goes on with %s, because the weights that it was given were trained that way.", self.spec.name, said
            )

    def _follow_form(self, weights: Mapping[str, Any]) -> dict[str, bool]:
        """The network has taken on the form that these weights were trained in. Returns the settings that changed."""
        own = self.settings.network_settings
        changes = {key: on for key, on in self.network.settings_of(weights).items() if on != getattr(own, key)}
        self._settle({"network_settings": changes})
        self._settle_scaling()
        self._point_parts()
        return changes

    def state_dict(self) -> dict[str, Any]:
        state = {
            **super().state_dict(),
            **self.learner.state_dict(),
            **self.buffer.state_dict(self.hyperparameters.save_replay_buffer),
            **self.exploration.state_dict(),
            **self.imitation.state_dict(),
            "limiter": self.limiter.state_dict(),
            "curiosity": self.curiosity.state_dict() if self.curiosity else None,
        }
        return self.imitation.with_advice(state)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self.learner.load_state_dict(state)
        self._follow_form(state["weights"])
        self.team_credit.resume(state["team_credit"])
        self._connect(self.buffer.coin)
        for part in (self.buffer, self.exploration, self.imitation):
            part.load_state_dict(state)
        self.imitation.load_advice(state["replay"], self._sampler)
        self.limiter.load_state_dict(state["limiter"])
        self.insertion.follow_rewards(has_learned=self.num_updates > 0)  # it may have done so without `scale_rewards`
        if self.curiosity and state["curiosity"]:
            self.curiosity.load_state_dict(state["curiosity"])
