"""Learning to act as another does: from a teacher or recordings beside play, or from recordings alone."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from agents.base import Advice, Adviser
from agents.learning.advice import AdvisedSteps
from agents.learning.demonstrations import Demonstrations, commonest_action, hold_out, matches
from agents.learning.optimizer import Outcome
from agents.policy import Policy
from agents.replay.batch import Recorded
from agents.replay.sampler import Sampler
from agents.settings import BehavioralCloning
from brains.errors import UserError
from brains.recordings import Trajectory, episodes_for
from brains.specs import BrainSpec
from brains.steps import States

# Batches of recordings for each one from the replay buffer: at first, and once imitation has faded.
RECORDED_SHARES = 1 / 2, 1 / 16
ADVISED_BATCHES = 2  # for each one from the replay buffer, at first
RECOMBINED_SHARE = 1 / 2  # of those, where the game has entities


class Imitation:
    """Gives batches of recorded and of advised steps, marked with the weights of imitation and of the usual loss."""

    def __init__(self, settings: BehavioralCloning | None, batch_size: int) -> None:
        self.settings = settings or BehavioralCloning()
        self.demonstrations: Demonstrations | None = None  # kept only once it learns, so that playing needs no file
        self.first_step: int | None = None  # of the first update, from which imitation fades
        self.teacher: Adviser | None = None
        self.advised: AdvisedSteps | None = None
        self._batch_size = batch_size

    def read(self, spec: BrainSpec, needed: bool) -> list[Trajectory]:
        """The recorded episodes. They are `needed` where there is nothing else to learn from."""
        episodes = episodes_for(spec, self.settings.demo_path)
        if needed and not episodes:
            raise UserError(f"{spec.name!r} has nothing to learn from, as its recordings hold no actions.")
        return episodes

    def split(self, spec: BrainSpec) -> tuple[list[Trajectory], list[Trajectory]]:
        """For cloning, the recorded episodes to learn from, and those to test on."""
        if not self.settings.demo_path:
            raise UserError(f"{spec.name!r} has no recordings. Give it a behavioral_cloning.demo_path.")
        return hold_out(self.read(spec, needed=True))

    def keep(self, episodes: Sequence[Trajectory], like: Sampler) -> None:
        """Store the recorded episodes. Their batches will be made as the sampler `like` makes them, in its bounds."""
        self.demonstrations = Demonstrations(episodes, like.layout, like.windows.period)
        self.sampler = replace(like, replay=self.demonstrations.replay)
        if not like.bounds.is_renewed:  # else their rewards are those of an earlier game
            for episode in episodes:
                like.bounds.see(like.windows.rewards(episode.rewards), episode.terminated)

    def take_teacher(self, teacher: Adviser | None, like: Sampler) -> None:
        self.teacher, self.advised = teacher, (self.advised or AdvisedSteps(like)) if teacher else None

    def advise(self, states: States) -> Advice | None:
        """Ask the teacher, if there is one. Its answer is kept once the steps are complete."""
        if not (self.teacher and self.advised):
            return None
        self.advised.note(states, advice := self.teacher.advise(states))
        return advice

    def rehearsal(self, policy: Policy, steps: int, rewards_count: bool, coin: np.random.Generator) -> list:
        """The batches to learn from after one from the replay buffer.

        Without `rewards_count`, recordings are only imitated.
        """
        return self._advised_batches(policy.spec, coin) + self._recorded_batches(policy, steps, rewards_count, coin)

    def _advised_batches(self, spec: BrainSpec, coin: np.random.Generator) -> list:
        """Batches of the teacher's actions.

        They are only imitated, as the replay buffer has the same steps with their rewards.
        """
        if not (self.teacher and self.advised and self.advised.replay.items):
            return []
        left, batches = self.teacher.imitation, []
        for _ in range(int(ADVISED_BATCHES * left + coin.random())):
            batch = self.advised.sample(self._batch_size)
            if coin.random() < RECOMBINED_SHARE:
                batch = self.advised.recombined(batch, spec, self.teacher)
            batches.append(batch._replace(recorded=Recorded(None, np.array(left, np.float32))))
        return batches

    def _recorded_batches(self, policy: Policy, steps: int, rewards_count: bool, coin: np.random.Generator) -> list:
        """Now and then a batch of recordings, in each of its views. Otherwise an empty list."""
        if not self.demonstrations:
            return []
        if self.first_step is None:
            self.first_step = steps
        fade = self.settings.steps
        left = max(1 - (steps - self.first_step) / fade, 0) if fade else 1
        weight, (most, least) = self.settings.strength * left, RECORDED_SHARES
        if coin.random() >= max(most * left, least) or not (rewards_count or weight):
            return []
        own = np.array(1, np.float32) if rewards_count else None
        return self._views(policy, Recorded(own, np.array(weight, np.float32)), coin)

    def clone(
        self, held_out: Sequence[Trajectory], policy: Policy, learn: Callable[[Any], Outcome], coin: np.random.Generator
    ) -> Iterator[dict[str, float]]:
        """Calls `learn` on batches of the recordings, without end.

        Gives metrics at the start, and after about each pass.
        """
        assert self.demonstrations
        actions, period = policy.spec.actions, self.sampler.windows.period
        tested = Demonstrations(held_out, self.sampler.layout, period)
        commonest = matches(commonest_action(self.demonstrations.actions, actions), tested.actions, actions)  # [N]
        batches = max(len(self.demonstrations) // (self._batch_size * period), 20)
        only_imitation = Recorded(None, np.array(1, np.float32))
        metrics = {"Cloning/Commonest Action": float(commonest.mean())}
        while True:
            own = matches(tested.play_along(policy)["chosen"], tested.actions, actions)  # [N]
            yield metrics | {
                "Cloning/Agreement": float(own.mean()),
                "Cloning/Standard Error": float((own - commonest).std() / np.sqrt(len(own))),
            }
            losses = [learn(view).total for _ in range(batches) for view in self._views(policy, only_imitation, coin)]
            metrics["Cloning/Loss"] = float(np.mean(losses))

    def _views(self, policy: Policy, recorded: Recorded, coin: np.random.Generator) -> list:
        assert self.demonstrations
        self.demonstrations.keep_states_fresh(policy, self._batch_size * self.sampler.windows.trace)
        views = self.sampler.sample(self._batch_size).views
        coin.shuffle(views)  # or an actor that learns on every second update would see one side only
        return [view._replace(recorded=recorded) for view in views]

    def state_dict(self) -> dict[str, Any]:
        return {"imitating_since": self.first_step}

    def with_advice(self, state: dict[str, Any]) -> dict[str, Any]:
        """An agent's state with the advised steps, which are kept wherever its replay buffer is."""
        if self.advised and state["replay"]:
            state["replay"]["advised"] = self.advised.replay.state_dict()
        return state

    def load_advice(self, replay: Mapping[str, Any] | None, like: Sampler) -> None:
        if replay and "advised" in replay:
            self.advised = AdvisedSteps(like)
            self.advised.replay.load_state_dict(replay["advised"])

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.first_step = None if state["imitating_since"] is None else int(state["imitating_since"])
