"""What the built-in scenes share."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np

from brains.envs.base import DECIDES, TERMINATED, TRUNCATED, Env, Rows, Sampler, Tick
from brains.envs.parameters import Parameters
from brains.errors import UserError

View = tuple[tuple[np.ndarray, ...], np.ndarray | None]  # the sensors and masks of all of a behaviour's agents


class Scene(Env):
    """Many arenas, stepped as arrays, whose agents restart themselves."""

    budgets: dict[str, int]  # by behaviour, the steps in which it is learned
    tunable: Mapping[str, tuple[float, float]] = {}  # the environment parameters, each with its range

    def __init__(self, seed: int, arenas: int) -> None:
        self.arenas = int(checked("arenas", arenas, 1, 4096, whole=True))
        self.rng = np.random.default_rng(seed)
        self.parameters = Parameters(self, seed, self.tunable)
        self.ages = np.zeros(self.arenas, int)  # [arenas] ticks since the restart
        self._check_parameters()

    @abstractmethod
    def restart(self, arenas: np.ndarray) -> None:
        """Lay out the arenas with these indices for a new episode."""

    @abstractmethod
    def advance(self, actions: Mapping[str, np.ndarray]) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """One tick. Returns the rewards [agents] of the behaviours that report on it, and the status [arenas]."""

    @abstractmethod
    def observe(self, name: str) -> View:
        """New arrays. With several agents an arena, agent `b` plays in arena `b % arenas`."""

    def teams(self, name: str) -> np.ndarray | None:  # [agents]
        return None

    def reset(self, train_mode: bool = True) -> Tick:
        self.parameters.apply()
        self._check_parameters()
        self.ages[:] = 0
        self.restart(np.arange(self.arenas))
        return Tick({name: self._rows(name) for name in self.specs})

    def step(self, actions: Mapping[str, np.ndarray]) -> Tick:
        self.ages += 1
        rewards, status = self.advance(actions)
        if not status.any():
            return Tick({name: self._rows(name, earned) for name, earned in rewards.items()})
        last_views = {name: self.observe(name) for name in rewards}
        self.ages[status != DECIDES] = 0
        self.restart(np.flatnonzero(status))
        return Tick({name: self._rows_with_endings(name, rewards[name], status, last_views[name]) for name in rewards})

    def set_parameters(self, parameters: Mapping[str, float | Sampler]) -> None:
        self.parameters.update(parameters)

    def _check_parameters(self) -> None:
        for name, (low, high) in self.tunable.items():
            checked(name, getattr(self, name), low, high)

    def _rows(self, name: str, rewards: np.ndarray | None = None) -> Rows:
        sensors, masks = self.observe(name)
        count, teams = len(sensors[0]), self.teams(name)
        earned = [0.0] * count if rewards is None else rewards.tolist()
        return Rows(
            list(range(count)), [DECIDES] * count, sensors, earned, masks, None if teams is None else teams.tolist()
        )

    def _rows_with_endings(self, name: str, rewards: np.ndarray, status: np.ndarray, last_view: View) -> Rows:
        """The endings, and then a decision of every agent."""
        status = np.resize(status, len(rewards))
        ended = np.flatnonzero(status)
        rows = self._rows(name, np.where(status, 0.0, rewards))

        def join(last: Any, new: Any) -> np.ndarray:
            return np.concatenate([last[ended], new])

        return Rows(
            ended.tolist() + rows.ids,
            status[ended].tolist() + rows.status,
            tuple(map(join, last_view[0], rows.sensors)),
            rewards[ended].tolist() + rows.rewards,
            None if rows.masks is None else join(last_view[1], rows.masks),
            rows.teams and join(self.teams(name), rows.teams).tolist(),
        )


def endings(terminated: np.ndarray | bool, out_of_time: np.ndarray | bool = False) -> np.ndarray:
    return np.where(terminated, TERMINATED, np.where(out_of_time, TRUNCATED, DECIDES))


def checked(name: str, value: Any, low: float, high: float, whole: bool = False) -> float:
    """A scene's setting, if it is a number within its range."""
    if not isinstance(value, int | float) or not low <= value <= high or (whole and value % 1):
        kind = "whole number" if whole else "number"
        raise UserError(f"The scene's {name!r} must be a {kind} from {low} to {high}, not {value!r}.")
    return value
