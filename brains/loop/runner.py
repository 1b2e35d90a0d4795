"""The running environment of a trainer or actor: its instances, the acting loop on them, and the behaviours found."""

import copy
import logging
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from brains.envs.base import Env, EnvOptions
from brains.envs.opening import is_env_object, open_env
from brains.envs.pool import EnvPool
from brains.envs.restarts import NO_RATE_LIMIT, RateLimit
from brains.envs.wrappers.base import Wrapper
from brains.envs.wrappers.builtin import wrap
from brains.errors import UserError, suggest
from brains.loop.acting import Loop
from brains.loop.rules import Rules
from brains.specs import BrainSpec

log = logging.getLogger(__name__)

DEFAULT_ENV = "builtin:pond"
QUIET_TICKS = 100  # of random play without a new behaviour, after which we take it that all have shown up
GLANCE_STEPS = 200  # of one instance's agents in such ticks, which is less than half a second of a real game
PATIENT_TICKS = 2000  # the same, for a behaviour that was asked for by name


@dataclass(frozen=True)
class EnvFactory:
    """How to start any instance of an environment. It can travel to another process."""

    source: Any
    options: EnvOptions
    wrappers: Sequence[Wrapper] = ()
    count: int = 1
    max_restarts: float = 0
    restart_rate: RateLimit = NO_RATE_LIMIT

    @property
    def is_object(self) -> bool:
        return is_env_object(self.source)

    def open(self, number: int, launch: int = 0) -> Env:
        """Start instance `number`, counted from `options.copy`, with its own seed and port.

        A restart gets a new seed.
        """
        number += self.options.copy
        seed = (self.options.seed + 1009 * number + 1_000_003 * launch) % 2**31
        source = self.source
        if self.is_object and number:
            try:
                source = copy.deepcopy(source)
            except (TypeError, ValueError, RuntimeError) as error:
                raise UserError(
                    f"The environment cannot be copied ({error}). Pass a function that makes it."
                ) from error
        timeout = None if launch and source == "editor" else self.options.timeout_wait  # its user is editing
        env = open_env(source, replace(self.options, seed=seed, copy=number, timeout_wait=timeout))
        try:
            return wrap(env, self.wrappers)
        except BaseException:
            env.close()
            raise


class Specs(dict[str, BrainSpec]):
    """The behaviours by name. Asking for one that is not there yet plays on for it."""

    def __init__(self, known: Mapping[str, BrainSpec], look_for: Callable[[str], BrainSpec | None]) -> None:
        super().__init__(known)
        self._look_for = look_for

    def __missing__(self, name: str) -> BrainSpec:
        if spec := self._look_for(name):
            return spec
        raise UnknownBehaviour(f"The environment has no behaviour {name!r}. {suggest(name, self)}")


class Mirrors(dict[str, Mapping[str, Any]]):
    """The mirrors that a scene declares, by behaviour."""

    def __missing__(self, name: str) -> Mapping[str, Any]:
        cure = suggest(name, self) if self else "Write one with agents.Mirror."
        raise UnknownBehaviour(f"The environment declares no mirror for {name!r}. {cure}")


class UnknownBehaviour(UserError, KeyError):
    __str__ = UserError.__str__


class Runner:
    def __init__(self, env_factory: EnvFactory) -> None:
        if env_factory.count > 1 and env_factory.source == "editor":
            raise UserError("The Editor plays only one instance of a game. Leave out --num-envs, or make a build.")
        self.env_factory = env_factory
        restarts = 0 if env_factory.is_object else env_factory.max_restarts
        self.pool = EnvPool(env_factory.open, env_factory.count, restarts, env_factory.restart_rate)
        self.loop = Loop(self.pool, env_factory.options.seed)
        self._quiet = 0  # the longest that random play has gone on without a new behaviour
        self._missed: set[str] = set()  # the expected behaviours that were reported as absent

    @property
    def env(self) -> Env:
        return self.pool.envs[0]

    @property
    def name(self) -> str:
        source = self.env_factory.source
        return str(source) if isinstance(source, str | Path) else f"a {type(source).__name__} object"

    def specs(self) -> Specs:
        self._scout(QUIET_TICKS)
        return Specs(self.loop.specs, lambda name: self._scout(PATIENT_TICKS, [name]).get(name))

    def glance(self, named: Collection[str] = (), steps: int = GLANCE_STEPS) -> None:
        """Cut the search for behaviours short at `steps`. Training gives a late one its brain when it appears."""
        if not (named and self.loop.specs.keys() >= set(named)):
            self._scout(QUIET_TICKS, steps=steps)
        self._quiet = max(self._quiet, QUIET_TICKS)

    def expect(self, names: Mapping[str, str], advice: str = "") -> None:
        """Check behaviours that the user named, each with the place that does. `advice` ends the error, if any."""
        known = self._scout(PATIENT_TICKS, names) if names else {}
        for name in sorted(names.keys() - known.keys()):
            if not self.env.late_specs or known.keys() - names.keys():
                cure = suggest(name, known)
                if self.name == DEFAULT_ENV:  # mlagents-learn takes no --env to mean the Editor
                    cure += f" This is {DEFAULT_ENV}, the default. For your game, give --env BUILD or --env editor."
                raise UserError(f"{names[name]}: the environment has no behaviour {name!r}. {cure} {advice}".strip())
            if name not in self._missed:
                self._missed.add(name)
                log.warning("Behaviour %r has not appeared in random play. Its brain plays if it does later.", name)

    def _scout(self, patience: int, wanted: Collection[str] = (), steps: float = math.inf) -> Mapping[str, BrainSpec]:
        """Unity describes a behaviour with its first agent, so play randomly until the wanted or all seem there."""
        specs = self.loop.specs
        if self.env.late_specs and self._quiet < patience and not (wanted and specs.keys() >= set(wanted)):
            scout, quiet = Loop(self.pool, self.env_factory.options.seed), 0
            self.loop.stop()
            while quiet < patience and steps > 0 and not (wanted and specs.keys() >= set(wanted)):
                scout.tick(Rules(), everyone=True)
                steps -= sum(len(seats) for _, seats in scout.waiting.values()) / self.pool.count
                quiet = quiet + 1 if specs.keys() >= scout.specs.keys() else 0
                self.loop.meet(scout.specs)
            self._quiet = max(self._quiet, quiet)
        return specs

    def close(self) -> None:
        self.pool.close()
