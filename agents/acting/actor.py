"""A policy that explores and records its steps. On its own it serves as a remote actor or an opponent."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from agents.acting.exploration import Exploration
from agents.base import Advice, Agent
from agents.policy import Policy
from agents.replay.team_writer import TeamWriter
from agents.replay.writer import Chunk, TrajectoryWriter
from brains.steps import Action, Experience, States

TieBreak = Callable[[States, Action], Advice | None]  # actions to play that are as good as the policy's own


class Actor(Agent):
    """The steps that it is given collect until `take_chunks` is called.

    In training, an `explorer` acts in its policy's place.
    """

    plays_its_policy = True

    def __init__(
        self,
        policy: Policy,
        exploration: Exploration,
        writer: TrajectoryWriter | TeamWriter,
        generator: np.random.Generator,
        explorer: Policy | None = None,
    ) -> None:
        super().__init__(policy.spec)
        self.policy, self.explorer, self.exploration = policy, explorer or policy, exploration
        self._writer, self._generator = writer, generator
        self._play_generator = generator.spawn(1)[0]  # so that an evaluation leaves training as it would have been
        self._chunks: list[Chunk] = []
        self._steps = 0

    def acting_policy(self) -> Policy:
        return self.policy

    def get_action(self, state: States, advice: Advice | None = None, break_ties: TieBreak | None = None) -> Action:
        if not self.training:
            return self.policy.play(state, self._play_generator)
        rng = self._generator
        explores = not self.policy.deterministic
        action = self.explorer.act(state, rng if explores else None)
        draw = partial(self.policy.random_actions, state, rng)
        if as_good := explores and break_ties and break_ties(state, action):
            action = _as_advised(action, as_good)
        if advice:
            action = _as_advised(action, advice)
        if (explores and self.exploration.overrule(action.value, state, draw, rng)) or advice or as_good:
            self.policy.played(state.slots, action.value)
        self._chunks += self._writer.decide(state, action)
        return action

    def get_random_action(self, state: States) -> Action:
        """The network still runs, as the replay buffer needs its recurrent state."""
        action = Action(self.policy.random_actions(state, self._generator), self.policy.act(state).extras)
        self.policy.played(state.slots, action.value)
        self._chunks += self._writer.decide(state, action)
        return action

    def step(self, experience: Experience) -> None:
        if not isinstance(experience.state, States) and not self.policy.memory_size:
            # Plain arrays: each row carries on its own episode.
            state, after = (States.of(self.policy.spec, each) for each in (experience.state, experience.next_state))
            state.ages = [self._writer.age(slot) for slot in state.slots]
            experience = replace(experience, state=state, next_state=after)
        self._chunks += self._writer.write(experience, self.policy.extras_of(experience))
        self.policy.played(experience.state.slots, experience.action)  # a user may have overruled it
        self._steps += len(experience.reward)

    def end_lives(self, slots: Sequence[int]) -> None:
        self._chunks += self._writer.cut(slots)

    def take_chunks(self) -> tuple[list[Chunk], int]:
        taken, self._chunks, self._steps = (self._chunks, self._steps), [], 0
        return taken


def _as_advised(action: Action, advice: Advice) -> Action:
    """An advised action that is played is marked as `chosen`, because it is not an exploratory action."""
    chosen = np.where(advice.plays[:, None], advice.actions, action.value).astype(action.value.dtype)
    return Action(chosen.copy(), (action.extras or {}) | {"chosen": chosen})
