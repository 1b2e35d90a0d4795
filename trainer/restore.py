"""From a checkpoint to brains."""

import logging
from typing import Any

from agents.base import Agent, give_weights, policy_of
from agents.registry import AGENTS
from brains.brain import Brain, BrainSet
from brains.errors import UserError, suggest
from brains.specs import BrainSpec
from brains.trees import Tree
from trainer.config import RunConfig, load_config
from trainer.config.agents import agent_class, make_agent
from trainer.storage.checkpoint import Checkpoint
from trainer.storage.schema import check_state

log = logging.getLogger(__name__)


def brains_to_play(stored: Checkpoint, device: str, trusted: bool, only: str | None = None) -> BrainSet:
    """Its brains, or `only` one, with their weights and without an environment."""
    config = load_config(base=stored.config, flags={"torch_settings.device": device}, notes=False)
    used = {
        key: value for key, value in stored.config.items() if key in ("default_settings", "behaviors", "env_wrappers")
    }
    stored.check_trust(used, trusted)
    brain_set = BrainSet(remake_brains(stored, config, False, only))
    fill(stored, brain_set)
    return brain_set


def remake_brains(stored: Checkpoint, config: RunConfig, learning: bool, only: str | None = None) -> list[Brain]:
    """New brains like the stored ones, yet to be filled. Those that will not be `learning` get next to no replay."""
    brains = []
    for name, spec in stored.specs.items():
        if only in (None, name):
            with stored.blamed():
                agents = enumerate(stored.brains[name]["agents"])
                brains.append(Brain(name, [_remake(name, spec, *each, config, learning) for each in agents]))
    return brains


def _remake(name: str, spec: BrainSpec, number: int, agent: Tree, config: RunConfig, learning: bool) -> Agent:
    own = load_config(base={"behaviors": {name: agent["section"]}}) if agent["section"] else config
    settings = own.behavior(name)
    if not learning and agent_class(settings, name).Settings:  # any other knows no `buffer_size`
        settings = settings.with_buffer_size(16)
    if learning and agent["own_rescaling"]:
        raise UserError(f"{name!r} has its own rescaling pair. Make it again, and use trainer.restore.")
    return make_agent(spec, settings, config.env_settings.seed, config.torch_settings.device, number, agent["settings"])


def fill(stored: Checkpoint, brain_set: BrainSet) -> None:
    """Give the agents all that was stored of them."""
    with stored.blamed():
        pairs = [pair for name, brain in brain_set if name in stored.brains for pair in _pairs(stored, brain)]
        if any(saved["has_replay"] != bool(policy_of(agent)) for agent, saved in pairs):
            raise UserError("it holds another kind of agent. Use the kind that was trained.")
        for agent, saved in pairs:
            if saved["has_replay"] and type(agent) in AGENTS.values():
                check_state(saved["state"], agent.state_dict())  # a user's own may change its types as it learns
            agent.load_state_dict(saved["state"])
    for _, saved in pairs:
        saved["state"] = None  # a replay may be most of the memory


def take_weights(stored: Checkpoint, brain: Brain) -> None:
    """Start a new brain from the stored one of its name."""
    if brain.name not in stored.brains:
        log.warning("%r starts afresh, as %s lacks it. %s", brain.name, stored.path, suggest(brain.name, stored.brains))
        return
    with stored.blamed():
        for agent, saved in _pairs(stored, brain):
            if policy_of(agent):
                give_weights(agent, saved["state"]["weights"])
            elif not saved["has_replay"]:
                agent.load_state_dict(saved["state"])


def _pairs(stored: Checkpoint, brain: Brain) -> list[tuple[Agent, dict[str, Any]]]:
    """Each agent of the brain, with what was stored of it."""
    saved = stored.brains[brain.name]["agents"]
    if len(saved) != len(brain.agents):
        raise UserError(f"it has {len(saved)} agents for {brain.name!r}, and the brain has {len(brain.agents)}.")
    if brain.name in stored.specs and isinstance(spec := brain.agents[0].spec, BrainSpec):
        for old, new in zip(stored.specs[brain.name].sensors, spec.sensors, strict=False):
            is_rescaled = old.white != new.white and old.floats == new.floats
            if is_rescaled or (old.kind == "camera") != (new.kind == "camera"):
                raise UserError(
                    f"its {brain.name!r} learned to see {old.name!r} in another layout or scale. If release 1 "
                    "trained it, set env_settings.pictures_by_dtype, or pass pictures_by_dtype=True to Trainer."
                )
    return list(zip(brain.agents, saved, strict=True))
