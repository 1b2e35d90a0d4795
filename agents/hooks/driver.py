"""Turns the acting loop's batches into calls of hooks, one agent at a time."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal

import numpy as np
import torch

from agents.base import Agent
from agents.hooks.maths import as_array
from agents.hooks.states import OpenEpisode, State
from agents.hooks.transitions import Transition, Transitions
from brains.errors import UserError
from brains.steps import Action, Experience, States


class HookDriver(Agent):
    """The half of `HookAgent` that meets the agent contract. Its episodes are those of single agents."""

    takes_spec = False
    follows_slots = True

    def __init__(self, state: int | State, transitions: int | Transitions, seed: int | None) -> None:
        super().__init__(seed=seed)
        self.transitions = transitions if isinstance(transitions, Transitions) else Transitions(transitions)
        self.episode = 0  # training episodes begun
        self.episode_step = 0  # steps that this agent has completed in its episode
        self.global_step = 0  # training steps of all agents
        self.slot: int | None = None  # the agent that a hook is called for
        self.mask: np.ndarray | None = None  # [sum(branches)] what its newest state allows
        self._state_form = state if isinstance(state, State) else State(state)
        self._open_episodes: dict[int, OpenEpisode] = {}
        self._has_started = False

    @abstractmethod
    def act(self, state: Any) -> Any:
        """One agent's action: an int for one discrete branch, or else a value for each branch and range."""

    def init(self) -> None:
        """Make tables and networks here. It runs once, when `self.spec` is known, and before a checkpoint is loaded."""

    def reset(self, state: Any) -> None:
        """An episode starts in `state`, in training or in a test."""

    def observe(self, transition: Transition) -> None:
        """Learn from one step. Training only."""

    def _no_hook(self) -> None:
        pass

    on_step_begin = on_step_end = on_episode_begin = on_episode_end = _no_hook
    on_train_step_begin = on_train_step_end = on_train_episode_begin = on_train_episode_end = _no_hook
    on_test_step_begin = on_test_step_end = on_test_episode_begin = on_test_episode_end = _no_hook

    def get_action(self, state: States) -> Action:
        actions = []
        for slot, episode in self._deciding(state):
            with self._turn_of(slot, episode):
                self._fire("step_begin")
                actions.append(self._checked(self.act(episode.state())))
        assert self.spec
        return Action(np.array(actions, self.spec.actions.dtype).reshape(len(actions), self.spec.actions.width))

    def get_random_action(self, state: States) -> Action:
        for slot, episode in self._deciding(state):
            with self._turn_of(slot, episode):
                self._fire("step_begin")
        return super().get_random_action(self._as_states(state))

    def step(self, experience: Experience) -> None:
        self._follow(experience, self.training)

    def watch(self, experience: Experience) -> None:
        self._follow(experience, learn=False)

    def end_lives(self, slots: Sequence[int]) -> None:
        for slot in slots:
            if episode := self._open_episodes.pop(slot, None):
                with self._turn_of(slot, episode):
                    if self.training:
                        self.transitions.end_episode()
                    if episode.steps:  # a hook could learn nothing from an episode without a step
                        self._fire("episode_end")

    def set_mode(self, mode: Literal["train", "eval"]) -> None:
        if self.training != (mode == "train"):  # an episode ends in the mode that it began in
            self.end_lives(list(self._open_episodes))
        super().set_mode(mode)

    def _start(self) -> None:
        if self._has_started or self.spec is None:
            return
        self._has_started = True
        self.transitions.rng = self.rng
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(int(self.rng.integers(2**31)))
            self.init()

    def _as_states(self, data: Any) -> States:
        if self.spec is None:
            if not isinstance(data, States):
                raise UserError("The agent does not know its sensors yet. Pass States, or set agent.spec first.")
            self.spec = data.spec
        self._start()
        return States.of(self.spec, data)

    def _deciding(self, data: Any) -> Iterator[tuple[int, OpenEpisode]]:
        """Each row's slot and open episode, which has taken in the row. Plain arrays carry on the open episodes."""
        states = self._as_states(data)
        for row, (slot, age) in enumerate(zip(states.slots, states.ages, strict=True)):
            episode = self._open_episodes.get(slot)
            if episode and states is not data:
                age = episode.age
            if episode and age >= episode.age:
                episode.see(states, row, age)
            else:
                self.end_lives([slot])  # in case nobody told of the last episode's end
                episode = self._open_episodes[slot] = OpenEpisode(self._state_form)
                episode.see(states, row, age)
                self._begin(slot, episode)
            yield slot, episode

    def _begin(self, slot: int, episode: OpenEpisode) -> None:
        if not self.warming_up:
            self.episode += self.training
            with self._turn_of(slot, episode):
                self.reset(episode.state())
                self._fire("episode_begin")

    def _follow(self, experience: Experience, learn: bool) -> None:
        after = self._as_states(experience.next_state)
        is_one_choice = len(after.spec.actions.branches) == after.spec.actions.width == 1
        for row, (slot, episode) in enumerate(self._deciding(experience.state)):
            state, done = episode.state(), bool(experience.done[row])
            episode.see(after, row, episode.age + 1)
            episode.steps += 1
            with self._turn_of(slot, episode):
                if learn:
                    action = int(experience.action[row, 0]) if is_one_choice else experience.action[row].copy()
                    reward, truncated = float(experience.reward[row]), bool(experience.truncated[row])
                    transition = Transition(state, action, reward, episode.state(), done, truncated)
                    self.transitions.add(transition)
                    if not self.warming_up:
                        self.global_step += 1
                        self.observe(transition)
                self._fire("step_end")
            if done:
                self.end_lives([slot])

    @contextmanager
    def _turn_of(self, slot: int, episode: OpenEpisode) -> Iterator[None]:
        before = self.slot, self.mask  # a hook may run a test
        self.slot = self.transitions.slot = slot
        self.mask, self.episode_step = episode.mask, episode.steps
        try:
            yield
        finally:
            self.slot, self.mask = before
            self.transitions.slot = self.slot

    def _fire(self, event: str) -> None:
        if not self.warming_up:
            for prefix in ("on_", "on_train_") if self.training else ("on_test_",):
                getattr(self, prefix + event)()

    def _checked(self, action: Any) -> list[float]:
        assert self.spec
        actions = self.spec.actions
        try:
            row = as_array(action).tolist()  # None becomes NaN
        except (TypeError, ValueError):
            row = []
        in_range = all(
            0 <= choice < size and not choice % 1 for choice, size in zip(row, actions.branches, strict=False)
        )
        if len(row) != actions.width or not in_range or not math.isfinite(sum(row)):
            raise UserError(
                f"{type(self).__name__}.act returned {action!r}, but {self.spec.name!r} acts with {actions}. "
                "Return one agent's action: a choice from 0 for each branch, then a number for each continuous action."
            )
        return row
