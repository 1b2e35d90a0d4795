"""A scene's rows as the messages of ML-Agents' protocol."""

import io
from typing import Any

import numpy as np
from PIL import Image

from benchmarks.scenes.scene import Scene
from brains.envs.base import DECIDES, TRUNCATED, Rows
from brains.envs.unity.library import Message, messages

DIMENSION_PROPERTIES = {1: (1,), 2: (4, 1), 3: (1, 2, 2)}  # 1 plain, 2 translation-equivariant, 4 of variable size
PNG = 1


class Encoder:
    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self.names = {team: f"{scene.behaviour}?team={team}" for team in scene.teams}
        self._blanks = [self.blank_agent(agent) for agent in range(scene.agents)]
        # A serialized list of floats is a prefix and their raw bytes, which spares a Python float each.
        floats = messages("observation").ObservationProto.FloatData
        sizes = [int(np.prod(sensor.shape)) for sensor in scene.sensors]
        self._prefixes = [floats(data=[0] * size).SerializeToString()[: -4 * size] for size in sizes]

    def parameters(self, team: int) -> Any:
        scene = self._scene
        actions = {
            "num_continuous_actions": scene.continuous,
            "num_discrete_actions": len(scene.branches),
            "discrete_branch_sizes": scene.branches,
        }
        parameters = messages("brain_parameters").BrainParametersProto
        return parameters(brain_name=self.names[team], is_training=True, action_spec=actions)

    def blank_agent(self, agent: int) -> Any:
        """An agent that describes its sensors, and has no readings yet."""
        info = messages("agent_info").AgentInfoProto(id=agent)
        for name, sensor in zip(self._scene.sensor_names(agent), self._scene.sensors, strict=True):
            info.observations.add(
                name=name,
                shape=sensor.shape,
                dimension_properties=DIMENSION_PROPERTIES[len(sensor.shape)],
                observation_type=int(sensor.goal),
                compression_type=PNG if len(sensor.shape) == 3 else 0,
            )
        return info

    def message(self, rows: Rows) -> Any:
        message = Message()
        infos = message.unity_output.rl_output.agentInfos
        restricted = rows.masks is not None and not rows.masks.all()
        for row, (agent, status) in enumerate(zip(rows.ids, rows.status, strict=True)):
            info = infos[self.names[rows.teams[row]]].value.add()
            info.CopyFrom(self._blanks[agent])
            if rows.groups[row]:
                info.group_id, info.group_reward = rows.groups[row], rows.rewards[row]
            else:
                info.reward = rows.rewards[row]
            if status != DECIDES:
                info.done, info.max_step_reached = True, status == TRUNCATED
            elif restricted:
                info.action_mask.extend((~rows.masks[row]).tolist())
            for observation, prefix, values in zip(info.observations, self._prefixes, rows.sensors, strict=True):
                if values.ndim == 4:
                    observation.compressed_data = png(values[row])
                else:
                    observation.float_data.MergeFromString(prefix + values[row].tobytes())
        return message


def png(image: np.ndarray) -> bytes:
    """Of uint8 [channels, height, width]: an RGB image for each three channels."""
    file, padded = io.BytesIO(), np.concatenate([image, np.zeros((-len(image) % 3, *image.shape[1:]), np.uint8)])
    for planes in np.split(padded, len(padded) // 3):
        Image.fromarray(planes.transpose(1, 2, 0)).save(file, "PNG", compress_level=1)
    return file.getvalue()
