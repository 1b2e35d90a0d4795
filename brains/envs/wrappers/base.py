"""The base class of wrappers, and the environment that runs one."""

import copy
import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any, ClassVar

import numpy as np
import yaml

from brains.arguments import KeepsArguments
from brains.envs.base import Env, Rows, Sampler, Tick
from brains.errors import UserError, suggest
from brains.imports import reference_to
from brains.specs import BrainSpec

log = logging.getLogger(__name__)


class Wrapper(KeepsArguments):
    """Changes what brains sense, earn or do. Override only the hooks that you need.

    Each brain in each environment instance gets its own deep copy, so a wrapper may keep state. Hooks return new
    arrays and leave the given ones as they are.
    """

    key: ClassVar[str]  # a built-in wrapper's name in a config
    brains: Sequence[str] | None = None  # whom it applies to; None is all
    needs_game = False  # it needs the environment itself, so `load_policy` leaves it out

    def __init__(self, brains: Sequence[str] | None = None) -> None:
        self.brains = brains

    def spec(self, spec: BrainSpec) -> BrainSpec:
        """The spec that the brain sees. Called once, before the other hooks."""
        return spec

    def reset(self) -> None:
        """The environment starts afresh."""

    def observations(self, sensors: tuple[np.ndarray, ...]) -> tuple[np.ndarray, ...]:  # [N, *sensor.shape] each
        return sensors

    def rewards(self, rewards: np.ndarray) -> np.ndarray:  # [N]
        return rewards

    def actions(self, actions: np.ndarray) -> np.ndarray:  # [N, width]
        """The brain's actions as the environment takes them."""
        return actions

    def rows(self, rows: Rows) -> Rows:
        """The whole report of a tick, for a wrapper that needs ids, endings or masks. Calls the simpler hooks."""
        if self._overrides("rewards"):
            rows = replace(rows, rewards=np.asarray(self.rewards(np.array(rows.rewards)), float).tolist())
        return replace(rows, sensors=self.observations(rows.sensors)) if self._overrides("observations") else rows

    def mirror(self, mirror: Mapping[str, Any], spec: BrainSpec) -> Mapping[str, Any] | None:
        """The symmetry that a scene declares for the unwrapped `spec`, as it holds after wrapping. None drops it."""
        return None if self._overrides("spec", "observations", "actions", "rows") else mirror

    def unity_note(self, brain_name: str) -> str | None:
        """What Unity, which runs the exported model without wrappers, would do differently."""
        if not self.applies_to(brain_name) or not (change := self._change_in_play()):
            return None
        return (
            f"The wrapper {self._name()} {change} of {brain_name!r}. "
            "The exported model does not, so the game must do the same itself."
        )

    def entry(self) -> dict[str, dict[str, Any]]:
        """The item of a config's `env_wrappers` that makes this wrapper again."""
        settings = self._arguments | {"brains": self._brain_names()}
        if self.brains is None:
            del settings["brains"]
        try:
            return {self._name(): yaml.safe_load(yaml.safe_dump(settings))}
        except yaml.YAMLError as error:
            raise UserError(
                f"The wrapper {self._name()} cannot be saved. Give it only numbers, text, lists and dicts as arguments."
            ) from error

    def applies_to(self, brain_name: str) -> bool:
        return self.brains is None or brain_name in self._brain_names()

    def _brain_names(self) -> list[str]:
        return [self.brains] if isinstance(self.brains, str) else [str(name) for name in self.brains or ()]

    def _around(self, env: Env) -> Env:
        return Wrapped(env, self)

    def _change_in_play(self) -> str | None:
        changed = [hook for hook in ("observations", "actions") if self._overrides(hook)]
        if changed:
            return f"changes the {' and '.join(changed)}"
        return "may change the observations" if self._overrides("rows", "spec") else None

    def _name(self) -> str:
        return vars(type(self)).get("key") or reference_to(type(self))

    def _overrides(self, *hooks: str) -> bool:
        return any(getattr(type(self), hook) is not getattr(Wrapper, hook) for hook in hooks)


class Wrapped(Env):
    """An environment seen through one wrapper."""

    def __init__(self, env: Env, wrapper: Wrapper) -> None:
        self.env, self.wrapper = env, wrapper
        self.external, self.late_specs, self.runs_on = env.external, env.late_specs, env.runs_on
        self.specs, self.mirrors = {}, {}
        self.hooks: dict[str, Wrapper] = {}  # by wrapped brain, its own copy
        self.unmet = set(wrapper._brain_names())
        self._meet_brains()
        if self.unmet and not env.late_specs:
            raise UserError(self._unmet_message())

    def reset(self, train_mode: bool = True) -> Tick:
        self.forget()
        return self.outward(self.env.reset(train_mode))

    def step(self, actions: Mapping[str, np.ndarray]) -> Tick:
        return self.outward(self.env.step(self.inward(actions)))

    def forget(self) -> None:
        """The environment starts afresh."""
        for hooks in self.hooks.values():
            hooks.reset()

    def inward(self, actions: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The brains' actions as the environment takes them."""
        return {name: self._inward(name, rows) for name, rows in actions.items()}

    def outward(self, tick: Tick) -> Tick:
        """The environment's report as the brains see it."""
        if len(self.specs) != len(self.env.specs):
            self._meet_brains()
        return Tick({name: self._rows(name, rows) for name, rows in tick.rows.items()}, tick.over, tick.stats)

    def set_parameters(self, parameters: Mapping[str, float | Sampler]) -> None:
        self.env.set_parameters(parameters)

    def render(self) -> np.ndarray | None:
        return self.env.render()

    def close(self) -> None:
        if self.unmet and self.specs:  # only now is it certain that the brain was not just late
            log.warning("%s", self._unmet_message())
            self.unmet = set()
        self.env.close()

    def _meet_brains(self) -> None:
        for name, spec in self.env.specs.items():
            if name in self.specs:
                continue
            mirror = self.env.mirrors.get(name)
            if self.wrapper.applies_to(name):
                hooks = self.hooks[name] = copy.deepcopy(self.wrapper)
                if type(self) is not Wrapped or hooks._change_in_play():
                    # A stacked camera may then no longer show the last few images.
                    spec = replace(spec, sensors=tuple(replace(sensor, stack=1) for sensor in spec.sensors))
                spec, mirror = hooks.spec(spec), mirror and hooks.mirror(mirror, spec)
            self.specs[name] = spec
            self.unmet.discard(name)
            if mirror:
                self.mirrors = {**self.mirrors, name: mirror}

    def _inward(self, name: str, actions: np.ndarray) -> np.ndarray:
        if name not in self.hooks or not self.wrapper._overrides("actions"):
            return actions
        inner = self.env.specs[name].actions
        # The replay buffer holds the array that the brain chose, so a hook that writes in place gets a copy.
        changed: np.ndarray = np.asarray(self.hooks[name].actions(actions.copy()), inner.dtype)
        self._expect("actions", name, [changed.shape], [(len(actions), inner.width)])
        return changed

    def _rows(self, name: str, rows: Rows) -> Rows:
        if name not in self.hooks:
            return rows
        changed = self.hooks[name].rows(replace(rows))
        if changed.rewards is not rows.rewards:
            self._expect("rewards", name, [np.shape(changed.rewards)], [(len(changed.ids),)])
            changed.raw_rewards = changed.raw_rewards or rows.raw_rewards or rows.rewards
        if len(changed.ids) != len(rows.ids) and changed.groups is rows.groups:  # a hook that knows of no groups
            changed.groups = changed.group_rewards = changed.raw_group_rewards = None
        if len(changed.ids) != len(rows.ids) and changed.infos is rows.infos:
            changed.infos = None
        if changed.group_rewards and self.wrapper._overrides("rewards"):
            hooks = copy.deepcopy(self.hooks[name])  # one that keeps state must see each tick once
            changed.raw_group_rewards = changed.raw_group_rewards or changed.group_rewards
            changed.group_rewards = np.asarray(hooks.rewards(np.array(changed.group_rewards)), float).tolist()
        if changed.sensors is not rows.sensors:
            sensors = self.specs[name].sensors
            shapes = [(len(changed.ids), *sensor.shape) for sensor in sensors]
            self._expect("observations", name, [np.shape(array) for array in changed.sensors], shapes)
            changed.sensors = tuple(map(np.asarray, changed.sensors, [sensor.dtype for sensor in sensors]))
        return changed

    def _expect(self, what: str, name: str, shapes: Sequence[tuple], expected: Sequence[tuple]) -> None:
        if shapes != expected:
            raise UserError(
                f"The wrapper {self.wrapper._name()} gave {name!r} {what} of shape {shapes} in place of {expected}. "
                "A hook returns a row for each agent, and a wrapper that changes a shape says so in its `spec` hook."
            )

    def _unmet_message(self) -> str:
        name = min(self.unmet)
        known = suggest(name, self.specs)
        return f"env_wrappers: {self.wrapper._name()} names the brain {name!r}, which the environment lacks. {known}"


def checked_number(name: str, value: Any) -> float:
    if not isinstance(value, Real) or isinstance(value, bool) or math.isnan(value):
        raise UserError(f"{name} must be a number, not {value!r}.")
    return float(value)


def checked_count(name: str, value: Any, most: int) -> int:
    if not 1 <= checked_number(name, value) <= most or value % 1:
        raise UserError(f"{name} must be a whole number from 1 to {most:,}, not {value!r}.")
    return int(value)
