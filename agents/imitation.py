"""Learning from recordings: beside play, or from them alone."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from agents.batch import Loss, Recorded
from agents.demonstrations import Demonstrations, commonest_action, hold_out, matches
from brains.errors import UserError
from brains.recordings import Trajectory, lives_for

if TYPE_CHECKING:
    from agents.off_policy import OffPolicyAgent

RECORDED_SHARES = 1 / 2, 1 / 16  # batches of recordings for each one of replay: at first, and once imitation has faded


class Imitation:
    """Teaches an agent by its `behavioral_cloning` settings."""

    def __init__(self, agent: "OffPolicyAgent") -> None:
        self._agent, self._settings = agent, agent.settings.behavioral_cloning
        self.demonstrations: Demonstrations | None = None  # read only once it learns, so that playing needs no file
        self.first_step: int | None = None  # of the first update, from which imitation fades
        self._is_open = False

    def open(self) -> None:
        if self._is_open or not (self._settings and self._settings.demo_path):
            return
        signals = self._agent.settings.reward_signals
        if episodes := lives_for(self._agent.spec, self._settings.demo_path):
            self._keep(episodes)
        elif not (signals.extrinsic.strength or signals.rnd):
            raise self._no_actions()
        self._is_open = True

    def _no_actions(self) -> UserError:
        return UserError(f"{self._agent.spec.name!r} has nothing to learn from, as its recordings hold no actions.")

    def _keep(self, lives: Sequence[Trajectory]) -> Demonstrations:
        agent, self._is_open = self._agent, True
        self.demonstrations = Demonstrations(lives, agent.layout, agent.windows.period)
        self.sampler = replace(agent.sampler, replay=self.demonstrations.replay)
        for life in lives:
            agent.bounds.see(agent.windows.rewards(life.rewards), life.terminated)
            if not agent.num_updates:  # else it has seen them, or its weights count on the statistics that it has
                agent.observe([life.sensors])
        return self.demonstrations

    def loss(self, own_loss: Callable[[Any], Loss], batch: Any) -> Loss:
        """`own_loss`, with imitation on top if the batch is of recordings."""
        if (recorded := getattr(batch, "recorded", None)) is None:
            return own_loss(batch)
        imitation = self._agent.imitation_loss(self._agent.network, batch) * recorded.imitation
        if recorded.own is None:
            return Loss(imitation, imitation.detach())
        own = own_loss(batch)
        return own._replace(losses=own.losses * recorded.own + imitation)

    def rehearse(self, coin: np.random.Generator) -> None:
        """Now and then, follow a batch of replay with one of recordings, whose rewards count as any others do."""
        self.open()
        if (settings := self._settings) and self.demonstrations:
            most, least = RECORDED_SHARES
            left = self._share_left(settings.steps)
            own, weight = (np.array(weight, np.float32) for weight in (1, settings.strength * left))
            alone = not self._agent.team_sampler  # a recorded life tells nothing of its team's return
            if coin.random() < max(most * left, least) and (alone or weight):
                self._learn_from(self.demonstrations, Recorded(own if alone else None, weight))

    def _share_left(self, fade: int) -> float:
        """Of imitation, which falls to 0 over `fade` steps from the first update. With 0 it stays."""
        agent = self._agent
        if self.first_step is None:
            self.first_step = agent.schedule.steps
        return max(1 - (agent.schedule.steps - self.first_step) / fade, 0) if fade else 1

    def _learn_from(self, demonstrations: Demonstrations, recorded: Recorded) -> float:
        agent, count = self._agent, self._agent.hyperparameters.batch_size
        demonstrations.keep_states_fresh(agent.policy, count * agent.windows.trace)
        views = list(self.sampler.sample(count)[2:])
        agent._coin.shuffle(views)  # or an actor that learns on every second update would see one side only
        return float(np.mean([agent.learn(view._replace(recorded=recorded), None).total for view in views]))

    def clone(self) -> Iterator[dict[str, float]]:
        agent, recorded = self._agent, Recorded(None, np.array(1, np.float32))
        if not (self._settings and self._settings.demo_path):
            raise UserError(f"{agent.spec.name!r} has no recordings. Give it a behavioral_cloning.demo_path.")
        if not (episodes := lives_for(agent.spec, self._settings.demo_path)):
            raise self._no_actions()
        actions, (lives, held) = agent.spec.actions, hold_out(episodes)
        taught, tested = self._keep(lives), Demonstrations(held, agent.layout, agent.windows.period)
        commonest = matches(commonest_action(taught.actions, actions), tested.actions, actions)  # [N]
        batches = max(len(taught) // (agent.hyperparameters.batch_size * agent.windows.period), 20)  # about one pass
        figures = {"Cloning/Commonest Action": float(commonest.mean())}
        while True:
            own = matches(tested.play_along(agent.policy)["chosen"], tested.actions, actions)  # [N]
            yield figures | {
                "Cloning/Agreement": float(own.mean()),
                "Cloning/Standard Error": float((own - commonest).std() / np.sqrt(len(own))),
                "Replay/Updates": agent.num_updates,
            }
            figures["Cloning/Loss"] = float(np.mean([self._learn_from(taught, recorded) for _ in range(batches)]))
