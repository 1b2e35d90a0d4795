"""What the environments of both protocols share."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np

from brains.envs.base import DECIDES, Env, EnvOptions, Tick
from brains.envs.unity.images import to_rgb
from brains.envs.unity.link import Link
from brains.errors import UserError
from brains.specs import BrainSpec


class LinkedEnv(Env):
    """A game at the other end of a link."""

    external = True

    def __init__(self, link: Link, options: EnvOptions) -> None:
        self.specs = {}
        self._link = link
        self._options = options
        self._tick = Tick({}, over=True)
        self._cameras: dict[str, int] = {}  # by behaviour, its first camera's index
        self._watched: tuple[str, int] | None = None  # the behaviour and id of the agent that `render` follows
        self._image: np.ndarray | None = None

    @abstractmethod
    def _decode(self, output: Any) -> Tick: ...

    def _add_spec(self, spec: BrainSpec) -> None:
        self.specs[spec.name] = spec
        kinds = [sensor.kind for sensor in spec.sensors]
        if "camera" in kinds:
            self._cameras[spec.name] = kinds.index("camera")

    def _exchange(self, message: Any) -> Tick:
        self._link.send(message)
        self._tick = self._decode(self._link.receive().unity_output)
        return self._tick

    def _restart(self, message: Any) -> Tick:
        if not self._link.our_turn:  # Ctrl-C cut a wait short. The message that was due may hold a spec.
            self._decode(self._link.receive().unity_output)
        self._watched = None
        return self._exchange(message)

    def _checked(self, actions: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The actions of the behaviours that decide. Unity would silently play zeros for those that are missing."""
        if self._tick.over:
            raise UserError("The Unity environment needs a reset before it can step.")
        checked = {}
        for name, rows in self._tick.rows.items():
            if count := rows.status.count(DECIDES):
                shape = (count, self.specs[name].actions.width)
                given = np.shape(actions[name]) if name in actions else None
                if given != shape:
                    raise UserError(f"Behaviour {name!r} needs actions of shape {shape}, and got {given}.")
                checked[name] = actions[name]
        return checked

    def render(self) -> np.ndarray | None:
        """What one agent's camera saw last. Another agent takes over when its episode ends."""
        for name, camera in self._cameras.items():
            if rows := self._tick.rows.get(name):
                for row, (agent, status) in enumerate(zip(rows.ids, rows.status, strict=True)):
                    if self._watched == (name, agent) or (self._watched is None and status == DECIDES):
                        self._image = to_rgb(rows.sensors[camera][row], self.specs[name].sensors[camera])
                        self._watched = (name, agent) if status == DECIDES or agent in rows.ids[row + 1 :] else None
        return self._image

    def close(self) -> None:
        self._link.close()
