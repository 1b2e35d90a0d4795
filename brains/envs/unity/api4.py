"""The protocol of 2018 builds (ML-Agents 0.4), such as Udacity's Banana and Soccer."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from brains.envs.base import DECIDES, TERMINATED, EnvOptions, Rows, Sampler, Tick
from brains.envs.unity.channels import ENGINE_DEFAULTS
from brains.envs.unity.images import PngDecoder
from brains.envs.unity.link import Link
from brains.envs.unity.linked import LinkedEnv
from brains.envs.unity.protocols import RESET, Api4Message
from brains.errors import UserError, suggest
from brains.specs import ActionSpec, BrainSpec, Sensor

log = logging.getLogger(__name__)

VERSION = "API-4"
_EXTERNAL = 2  # the type of a brain that Python drives


class Api4Env(LinkedEnv):
    def __init__(self, link: Link, greeting: Any, options: EnvOptions) -> None:
        super().__init__(link, options)
        self._brains = {brain.name: brain for brain in greeting.brains if brain.brain_type == _EXTERNAL}
        if not self._brains:
            raise UserError(f"{link.name} has no brain to train. Build it with a brain whose type is External.")
        for brain in self._brains.values():
            self._add_spec(read_spec(brain, link.renders))
        self._known_parameters = [entry.key for entry in greeting.parameters.entries]
        self._parameters: dict[str, float | Sampler] = {}
        self._rng = np.random.default_rng(options.seed % 2**31)

        names = [name for name in (*ENGINE_DEFAULTS, "num_areas") if name != "time_scale"]
        if not options.copy and (unused := [name for name in names if getattr(options, name) is not None]):
            log.warning("A 2018 build keeps its own settings, so these have no effect: %s.", ", ".join(unused))
        link.send(Api4Message(unity_input={"rl_initialization_input": {"seed": options.seed % 2**31}}))
        link.receive()  # a bare header

    def set_parameters(self, parameters: Mapping[str, float | Sampler]) -> None:
        for name in parameters:
            if name not in self._known_parameters:
                raise UserError(f"The build has no parameter {name!r}. {suggest(name, self._known_parameters)}")
        self._parameters.update(parameters)

    def reset(self, train_mode: bool = True) -> Tick:
        entries = [
            {"key": name, "value": value.draw(self._rng) if isinstance(value, Sampler) else value}
            for name, value in self._parameters.items()
        ]
        # The build has two speeds, and a time scale can only choose between them.
        fast = train_mode if self._options.time_scale is None else self._options.time_scale > 1
        order = {"command": RESET, "is_training": fast, "parameters": {"entries": entries}}
        return self._restart(Api4Message(unity_input={"rl_input": order}))

    def step(self, actions: Mapping[str, np.ndarray]) -> Tick:
        brains = [
            {"key": name, "value": {"value": [{"floats": row} for row in array.tolist()]}}
            for name, array in self._checked(actions).items()
        ]
        return self._exchange(Api4Message(unity_input={"rl_input": {"brains": brains}}))

    def _decode(self, output: Any) -> Tick:
        over = output.rl_output.global_done
        rows = {}
        for entry in output.rl_output.brains:
            if entry.key not in self._brains or not (agents := entry.value.value[:]):
                continue
            # A done agent has restarted and wants an action, so its row is an ending and also a first decision. The
            # observation is that of the new episode, which is why not even a time limit may bootstrap from it.
            ended = [agent for agent in agents if agent.done]
            deciding = [agent for agent in agents if not (over and agent.done)]
            rows[entry.key] = Rows(
                ids=[agent.id for agent in ended + deciding],
                status=[TERMINATED] * len(ended) + [DECIDES] * len(deciding),
                sensors=read_sensors(self._brains[entry.key], ended + deciding),
                rewards=[agent.reward for agent in ended] + [0.0 if agent.done else agent.reward for agent in deciding],
            )
        return Tick(rows, over)


def read_sensors(brain: Any, agents: Sequence[Any]) -> tuple[np.ndarray, ...]:
    sensors = [
        np.stack([PngDecoder(1 if camera.grey else 3, is_camera=True).decode(agent.pngs[index]) for agent in agents])
        for index, camera in enumerate(brain.cameras)
    ]
    if brain.observation_size:
        floats = np.array([agent.floats[:] for agent in agents], dtype=np.float32)  # [N, size * stack]
        if not brain.continuous_observations:  # [N, stack] numbers of states
            floats = (floats[:, :, None] == np.arange(brain.observation_size)).astype(np.float32)
        sensors.append(floats.reshape(len(agents), -1))
    return tuple(sensors)


def read_spec(brain: Any, renders: bool = True) -> BrainSpec:
    sensors = [
        Sensor(f"obs_{index}", (1 if camera.grey else 3, camera.height, camera.width), "camera", blind=not renders)
        for index, camera in enumerate(brain.cameras)
    ]
    if brain.observation_size:
        sensors.append(Sensor(f"obs_{len(sensors)}", (brain.observation_size * brain.stack_count,)))
    size = brain.action_size
    actions = ActionSpec(ranges=((-1.0, 1.0),) * size) if brain.continuous_actions else ActionSpec(branches=(size,))
    return BrainSpec(brain.name, tuple(sensors), actions)
