"""PettingZoo's turn-based (AEC) environments, in which only the player to move decides."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from brains.envs.adapters import mistakes
from brains.envs.adapters.ledger import Ledger
from brains.envs.adapters.zoo import Row, ZooBase
from brains.envs.base import DECIDES, Tick
from brains.errors import UserError


class TurnEnv(ZooBase):
    """A player's step runs from its move to its next turn, and earns all its rewards in between.

    A player that is out before its first move has only an ending, with all its rewards.
    """

    takes_turns = True

    def step(self, actions: Mapping[str, np.ndarray]) -> Tick:
        kind = self.members[self.env.agent_selection].kind
        self._move(kind.actions.decode(actions[kind.name].tolist()[0]))
        return self._next_turn()

    def _reset(self, seed: int | None) -> tuple[Mapping, Mapping]:
        mistakes.call_reset(self.env, seed, self.name)
        self._require("agents", "agent_selection", "terminations", "truncations", "infos", "_cumulative_rewards")
        self.ledger = Ledger(self.name, self.env._cumulative_rewards)
        self.playing = dict.fromkeys(self.env.agents)  # those whose ending is still to be reported
        return {self.env.agent_selection: self.env.last()[0]}, mistakes.as_dict(self.env.infos, "infos", self.name)

    def _first_tick(self, observations: Mapping, infos: Mapping) -> Tick:
        return self._next_turn()

    def _move(self, action: Any) -> None:
        mover = self.env.agent_selection
        self.env.step(action)
        self.ledger.add(mover, getattr(self.env, "rewards", {}))

    def _next_turn(self) -> Tick:
        """The endings of the players that are out, and the decision of the next one that is not."""
        env, reports = self.env, []
        retired: set[Hashable] = set()
        while env.agents:
            agent = env.agent_selection
            if agent in retired:
                raise UserError(
                    f"{self.name} selects {agent!r} again after its end. Start its step with: `if self.terminations"
                    "[self.agent_selection] or self.truncations[self.agent_selection]: "
                    "return self._was_dead_step(action)`."
                )
            observation, reward, terminated, truncated, info = env.last()
            status = self._status(terminated, truncated)
            self.ledger.check(agent, env._cumulative_rewards.get(agent, reward))
            reports.append(self._report(agent, status, observation, reward, info))
            if status == DECIDES:
                break
            retired.add(agent)
            self._move(None)
        before, self.playing = self.playing, dict.fromkeys(env.agents)
        reports += [self._vanished(agent) for agent in before if agent not in self.playing and agent not in retired]
        return self._tick(reports, over=not env.agents)

    def _vanished(self, agent: Hashable) -> Row:
        """The ending of a player that the game removed without giving it a last turn."""
        env: Any = self.env
        status = self._status(env.terminations.get(agent) or not env.truncations.get(agent), True)
        if agent in env._cumulative_rewards:
            self.ledger.check(agent, env._cumulative_rewards[agent])
        return self._report(agent, status, None, env._cumulative_rewards.get(agent, 0), None)
