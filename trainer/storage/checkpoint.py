"""Reads a checkpoint, and brings its brains and run back. `run_writer.Saver` writes one."""

import logging
import random
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch

from agents.base import Agent
from agents.registry import AGENTS
from brains.brain import Brain, BrainSet
from brains.envs.interface import Interface
from brains.errors import UserError, suggest
from brains.specs import BrainSpec
from trainer.config import RunConfig, load_config
from trainer.config.agents import agent_class, make_agent
from trainer.storage import trust
from trainer.storage.file_format import DamagedError, read_checkpoint
from trainer.storage.run_folder import find_checkpoint
from trainer.storage.schema import check_state, check_tree
from trainer.storage.upgrade import upgrade
from trainer.training.state import RunState

log = logging.getLogger(__name__)


class Checkpoint:
    """A checkpoint that has been read."""

    def __init__(self, run_or_file: str | Path, best: bool = False, replay: bool = False) -> None:
        self.path = find_checkpoint(run_or_file, best)
        tree = read_checkpoint(self.path, replay)
        with self._blamed():
            self._tree = upgrade(tree)
            check_tree(self._tree)
            self.run_config = load_config(base=self._tree["config"], notes=False)
            self.config = self.run_config.to_dict()  # as a base for the config of a run that carries on
            self.config.pop("checkpoint_settings", None)
            self._brains = {brain["name"]: brain for brain in self._tree["brains"]}
            self.specs = {
                name: BrainSpec.from_dict(each["spec"]) for name, each in self._brains.items() if each["spec"]
            }
            self.steps, self.best = self._tree["run"]["steps"], self._tree["run"]["best"]

    def check_images(self, specs: Mapping[str, BrainSpec]) -> None:
        """Raises unless the behaviours' images arrive in the type and scale that its brains learned from."""
        cure = "Give the sensor the name and the compression that it had in training."
        if self.config.get("env_settings", {}).get("legacy_unity_images"):
            cure = "Set env_settings.legacy_unity_images, or pass legacy_unity_images=True to Trainer."
        with self._blamed():
            for name, stored in self._brains.items():
                if stored["spec"] and name in specs:
                    for old, new in zip(BrainSpec.from_dict(stored["spec"]).sensors, specs[name].sensors, strict=False):
                        if old.kind == new.kind and (old.floats, old.gain) != (new.floats, new.gain):
                            raise UserError(f"its {name!r} learned to see {old.name!r} on another scale. {cure}")

    @contextmanager
    def _blamed(self) -> Iterator[None]:
        try:
            yield
        except UserError as error:
            raise UserError(f"{self.path}: {error}") from error
        except (LookupError, TypeError, ValueError, ArithmeticError, AttributeError, RuntimeError) as error:
            raise DamagedError(f"{self.path} is damaged, or does not fit these agents ({error!r}).") from error

    def check_trust(self, used: Mapping[str, Any], trusted: bool) -> None:
        """Before anything is made from it. `used` is the part of its config that will be."""
        trust.check(self.path, trust.launches(used, self._brains.values()), trusted)

    def brains_to_play(self, device: str, trusted: bool, only: str | None = None) -> BrainSet:
        """Its brains, or `only` one, with their weights and without an environment."""
        config = load_config(base=self.config, flags={"torch_settings.device": device}, notes=False)
        self.check_trust(
            {key: self.config.get(key) for key in ("default_settings", "behaviors", "env_wrappers")}, trusted
        )
        brain_set = BrainSet(self.make_brains(config, False, only))
        self.fill(brain_set)
        return brain_set

    def interface(self, name: str) -> Interface | None:
        """How the brain's game puts observations and actions. Release 1 did not store that."""
        with self._blamed():
            if not (described := self._brains[name]["interface"]):
                return None
            spec = BrainSpec.from_dict(described["spec"])
            if not described["spaces"]:
                return Interface(spec)
            from brains.envs.adapters.space_interface import SpaceInterface

            by_dtype = self.config.get("env_settings", {}).get("pictures_by_dtype", False)
            return SpaceInterface(spec, described["spaces"], by_dtype)

    def names(self) -> list[str]:
        return list(self._brains)

    def lacking_in(self, brain_set: BrainSet) -> list[str]:
        """The brains that have played, and that `brain_set` has no place for."""
        return [name for name, stored in self._brains.items() if stored["spec"] and name not in brain_set]

    def make_brains(self, config: RunConfig, learning: bool, only: str | None = None) -> list[Brain]:
        """New brains like the stored ones. Those that will not be `learning` get next to no replay."""
        brains = []
        for name, stored in self._brains.items():
            with self._blamed():
                if stored["spec"] is None or only not in (None, name):  # without a spec, it never appeared
                    continue
                spec, agents = BrainSpec.from_dict(stored["spec"]), []
                for number, agent in enumerate(stored["agents"]):
                    own = load_config(base={"behaviors": {name: agent["section"]}}) if agent["section"] else config
                    settings = own.behavior(name)
                    if not learning and agent_class(settings, name).Settings:  # any other knows no `buffer_size`
                        settings = settings.with_buffer_size(16)
                    if learning and agent["own_rescaling"]:
                        raise UserError(f"{name!r} has its own rescaling pair. Make it again, and use trainer.restore.")
                    seed, device = config.env_settings.seed, config.torch_settings.device
                    agents.append(make_agent(spec, settings, seed, device, number, agent["settings"]))
            brains.append(Brain(name, agents))
        return brains

    def fill(self, brain_set: BrainSet) -> None:
        """Give the agents all that was stored of them."""
        with self._blamed():
            pairs = [pair for name, brain in brain_set if name in self._brains for pair in self._pairs(brain)]
            if any(stored["has_replay"] != bool(agent.acting_policy()) for agent, stored in pairs):
                raise UserError("it holds another kind of agent. Use the kind that was trained.")
            for agent, stored in pairs:
                if stored["has_replay"] and type(agent) in AGENTS.values():
                    check_state(stored["state"], agent.state_dict())  # a user's own may change its types as it learns
                agent.load_state_dict(stored["state"])
        for _, stored in pairs:
            stored["state"] = None  # a replay may be most of the memory

    def lend_weights(self, brain: Brain) -> None:
        """Start a new brain from the stored one of its name."""
        if brain.name not in self._brains:
            log.warning(
                "%r starts afresh, as %s lacks it. %s", brain.name, self.path, suggest(brain.name, self._brains)
            )
            return
        with self._blamed():
            for agent, stored in self._pairs(brain):
                if agent.acting_policy():
                    agent.set_weights(stored["state"]["weights"])
                elif not stored["has_replay"]:
                    agent.load_state_dict(stored["state"])

    def _pairs(self, brain: Brain) -> list[tuple[Agent, dict[str, Any]]]:
        stored = self._brains[brain.name]["agents"]
        if len(stored) != len(brain.agents):
            raise UserError(f"it has {len(stored)} agents for {brain.name!r}, and the brain has {len(brain.agents)}.")
        then, now = self._brains[brain.name]["spec"], brain.agents[0].spec
        if then and isinstance(now, BrainSpec):
            for old, new in zip(BrainSpec.from_dict(then).sensors, now.sensors, strict=False):
                is_rescaled = old.white != new.white and old.floats == new.floats
                if is_rescaled or (old.kind == "camera") != (new.kind == "camera"):
                    raise UserError(
                        f"its {brain.name!r} learned to see {old.name!r} in another layout or scale. If release 1 "
                        "trained it, set env_settings.pictures_by_dtype, or pass pictures_by_dtype=True to Trainer."
                    )
        return list(zip(brain.agents, stored, strict=True))

    def restore_run(self, run: RunState, generators: bool) -> None:
        """The counters, scores, lessons and opponents, and the global generators that users' agents may draw from."""
        with self._blamed():
            state: Mapping[str, Any] = self._tree["run"]
            run.load_state_dict(state)
            if generators:
                random.setstate(state["generators"]["python"])
                np.random.set_state(state["generators"]["numpy"])
                torch.set_rng_state(state["generators"]["torch"])


def donor_path(config: RunConfig, brain: str) -> Path | None:
    """The run or file from which a new brain takes its first weights."""
    place = config.checkpoint_settings
    if place.resume or not (named := config.behavior(brain).init_path or place.initialize_from):
        return None
    run = Path(place.results_dir) / named
    return run if run.exists() or not Path(named).exists() else Path(named)
