"""What the ML-Agents runtime does around a scene: decision periods, time limits, stacking and groups."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from benchmarks.scenes.scene import Scene
from benchmarks.scenes.wire import Encoder
from brains.envs.base import DECIDES, TERMINATED, TRUNCATED, Env, Rows, Sampler, Tick
from brains.envs.unity.behaviour import read_spec


class SceneEnv(Env):
    """A scene as the Unity adapter shows it.

    As in Unity, an episode that ends between two decisions gets a tick of its own, and the new episode plays zeros
    until the next decision.
    """

    runs_on = True

    def __init__(self, scene: Scene) -> None:
        self.scene = scene
        self._arenas = np.arange(scene.arenas)
        self._teams = np.repeat(scene.teams, scene.arenas)  # [agents]
        self._grouped = len(scene.teams) > 1
        self._groups = (1 + self._teams * scene.arenas + np.tile(self._arenas, len(scene.teams))) * self._grouped
        self._actions = np.zeros((scene.agents, len(scene.branches) + scene.continuous))
        self._rewards = np.zeros(scene.agents)  # since the agent's last row
        self._decided = np.zeros(scene.arenas, bool)  # in this episode
        self._stacks = {
            index: np.zeros((scene.agents, *sensor.shape), np.float32)
            for index, sensor in enumerate(scene.sensors)
            if sensor.stack > 1
        }
        self._phase = 0  # ticks since the last decision
        self._begin(self._arenas)

        encoder = Encoder(scene)  # the adapter reads the spec, so that it is the same as over the wire
        spec = read_spec(scene.behaviour, encoder.parameters(0), encoder.blank_agent(0))
        self.specs = {scene.behaviour: replace(spec, grouped=self._grouped, ml_agents="3.0.0")}
        self.mirrors = {scene.behaviour: scene.mirror} if scene.mirror else {}

    def set_parameters(self, parameters: Mapping[str, float | Sampler]) -> None:
        for name, value in parameters.items():
            self.scene.parameters[name] = value.draw(self.scene.rng) if isinstance(value, Sampler) else value

    def reset(self, train_mode: bool = True) -> Tick:
        if self.scene.restarts_on_reset:
            self._begin(self._arenas)
        self._phase = 0
        return self._report(self._decisions())

    def step(self, actions: Mapping[str, np.ndarray]) -> Tick:
        scene = self.scene
        if self._phase == 0:
            self._actions[:] = actions[scene.behaviour]
        parts: list[Rows] = []
        while not parts:
            scene.ages += 1
            ended = scene.tick(self._actions, self._rewards)
            over = ended | (scene.ages >= scene.max_ticks)
            if over.any():
                if len(told := np.flatnonzero(over & self._decided)):
                    parts.append(self._rows(told, np.where(ended[told], TERMINATED, TRUNCATED)))
                self._begin(np.flatnonzero(over))
            self._phase = (self._phase + 1) % scene.period
            if self._phase == 0:
                parts.append(self._decisions())
        return self._report(*parts)

    def _agents(self, arenas: np.ndarray) -> np.ndarray:
        return (np.arange(0, self.scene.agents, self.scene.arenas)[:, None] + arenas).ravel()

    def _begin(self, arenas: np.ndarray) -> None:
        for arena in arenas.tolist():
            self.scene.begin(arena)
        self.scene.ages[arenas] = self._decided[arenas] = 0
        agents = self._agents(arenas)
        for array in (self._actions, self._rewards, *self._stacks.values()):
            array[agents] = 0

    def _decisions(self) -> Rows:
        self._decided[:] = True
        rows = self._rows(self._arenas, np.full(self.scene.arenas, DECIDES))
        rows.masks = self.scene.allowed()
        return rows

    def _rows(self, arenas: np.ndarray, status: np.ndarray) -> Rows:
        agents, sensors = self._agents(arenas), []
        for index, frame in enumerate(self.scene.sense(arenas)):
            if (stack := self._stacks.get(index)) is not None:
                frame = stack[agents] = np.hstack((stack[agents, frame.shape[1] :], frame))
            sensors.append(frame if frame.ndim == 4 else frame.astype(np.float32, copy=False))
        rewards = self._rewards[agents].astype(np.float32).tolist()
        self._rewards[agents] = 0
        masks = np.ones((len(agents), sum(self.scene.branches)), bool)
        return Rows(agents.tolist(), status.tolist() * len(self.scene.teams), tuple(sensors), rewards, masks)

    def _report(self, rows: Rows, later: Rows | None = None) -> Tick:
        if later:
            rows = Rows(
                rows.ids + later.ids,
                rows.status + later.status,
                tuple(map(np.concatenate, zip(rows.sensors, later.sensors, strict=True))),
                rows.rewards + later.rewards,
                np.concatenate((rows.masks, later.masks)),
            )
        rows.teams, rows.groups = self._teams[rows.ids].tolist(), self._groups[rows.ids].tolist()
        rows.masks = rows.masks if self.scene.branches else None
        rows.group_rewards = list(rows.rewards) if self._grouped and any(rows.rewards) else None
        return Tick({self.scene.behaviour: rows})
