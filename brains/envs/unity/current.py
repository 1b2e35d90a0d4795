"""Today's protocol, 1.x, which every ML-Agents package since 1.0 speaks."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from brains.envs.base import EnvOptions, Sampler, Tick
from brains.envs.unity.behaviour import Behaviour, read_spec, with_aliases
from brains.envs.unity.channels import SideChannels
from brains.envs.unity.library import PACKAGE_VERSION, Message
from brains.envs.unity.link import Link
from brains.envs.unity.linked import LinkedEnv
from brains.envs.unity.protocols import RESET
from brains.errors import UserError

VERSION = "1.5.0"
_CAPABILITIES = (
    "baseRLCapabilities",
    "concatenatedPngObservations",
    "compressedChannelMapping",
    "hybridActions",
    "variableLengthObservation",
    "multiAgentGroups",
)


def can_speak(version: str) -> bool:
    return version.startswith("1.")


@dataclass(frozen=True)
class _Team:
    """What Unity calls Name?team=N."""

    name: str
    number: int

    @classmethod
    def of(cls, key: str) -> "_Team":
        match = re.fullmatch(r"(.*)\?team=(-?\d+)", key, re.DOTALL)
        return cls(match[1], int(match[2])) if match else cls(key, 0)


class UnityEnv(LinkedEnv):
    """A Unity game. It resets once as it opens, since Unity tells of a behaviour only with its first agent."""

    late_specs = True

    def __init__(self, link: Link, greeting: Any, options: EnvOptions) -> None:
        super().__init__(link, options)
        self.runs_on = not options.reset_each_episode
        self._package_version = greeting.package_version
        self._channels = SideChannels(options)
        self._plain_actions = not greeting.capabilities.hybridActions  # before 1.3 an action is one list of floats
        self._announced: dict[str, Any] = {}  # brain parameters, by Unity's name
        self._teams: dict[str, _Team] = {}  # by Unity's name
        self._behaviours: dict[str, Behaviour] = {}
        self._waiting: dict[str, list[tuple[str, int]]] = {}  # by behaviour, (Unity's name, deciding agents) in order

        welcome = {
            "seed": options.seed % 2**31,
            "communication_version": VERSION,
            "package_version": PACKAGE_VERSION,
            "capabilities": dict.fromkeys(_CAPABILITIES, True),
            "num_areas": options.num_areas or 1,
        }
        link.send(Message(unity_input={"rl_initialization_input": welcome}))
        link.receive()  # a bare header
        self.reset()

    def set_parameters(self, parameters: Mapping[str, float | Sampler]) -> None:
        self._channels.set_parameters(parameters)

    def reset(self, train_mode: bool = True) -> Tick:
        self._channels.set_mode(train_mode)
        order = {"command": RESET, "side_channel": self._channels.outgoing()}
        return self._restart(Message(unity_input={"rl_input": order}))

    def step(self, actions: Mapping[str, np.ndarray]) -> Tick:
        message = Message()
        order = message.unity_input.rl_input
        for name, array in self._checked(actions).items():
            split = len(self.specs[name].actions.branches)
            discrete, continuous = array[:, :split].astype(int).tolist(), array[:, split:].tolist()
            start = 0
            for key, count in self._waiting[name]:
                add = order.agent_actions[key].value.add
                for row in range(start, start + count):
                    if self._plain_actions:
                        add(vector_actions_deprecated=continuous[row] + discrete[row])
                    else:
                        add(discrete_actions=discrete[row], continuous_actions=continuous[row])
                start += count
        order.side_channel = self._channels.outgoing()
        order.SetInParent()  # a player takes an answer without input for the end
        return self._exchange(message)

    def _decode(self, output: Any) -> Tick:
        for parameters in output.rl_initialization_output.brain_parameters:
            self._announced[parameters.brain_name] = parameters
        infos = output.rl_output.agentInfos
        found: dict[str, list[tuple[Any, int]]] = {}  # by behaviour, (agent, team)
        self._waiting = {}
        for key in sorted(infos):  # a map's own order differs from run to run
            if agents := infos[key].value[:]:
                team = self._teams.get(key) or self._meet(key, infos)
                found.setdefault(team.name, []).extend([(agent, team.number) for agent in agents])
                if deciding := sum([not agent.done for agent in agents]):
                    self._waiting.setdefault(team.name, []).append((key, deciding))
        rows = {}
        for name, pairs in found.items():
            pairs.sort(key=lambda pair: not pair[0].done)  # endings first; the rest keep their order
            rows[name] = self._behaviours[name].rows([agent for agent, _ in pairs], [team for _, team in pairs])
        return Tick(rows, stats=self._channels.read_stats(output.rl_output.side_channel) or None)

    def _meet(self, key: str, infos: Any) -> _Team:
        team, agents = _Team.of(key), infos[key].value[:]
        legacy_images, version = self._options.legacy_unity_images, self._package_version
        spec = read_spec(team.name, self._announced[key], agents[0], legacy_images)
        spec = replace(spec, grouped=any(agent.group_id for agent in agents), ml_agents=version or None)
        if team.name not in self.specs:
            teams = [infos[other].value for other in infos if _Team.of(other).name == team.name]
            spec = with_aliases(spec, [agent for members in teams for agent in members])
            behaviour = self._behaviours[team.name] = Behaviour(spec, version, legacy_images)
            self._add_spec(spec if self._link.renders else behaviour.without_rendering(agents))
        elif not spec.fits(self.specs[team.name]):
            raise UserError(
                f"The teams of behaviour {team.name!r} share a brain, but team {team.number} has {spec} and another "
                f"has {self.specs[team.name]}. Give them different Behavior Names."
            )
        self._teams[key] = team
        return team
