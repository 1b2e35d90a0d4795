"""Makes agents from a behaviour's settings, and settings from an agent, so that a checkpoint can make it again."""

import inspect
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from agents import Agent, ApexAgent, DQNAgent, R2D2Agent, RandomAgent
from brains.errors import UserError, suggest
from brains.imports import import_object, reference_to
from brains.specs import BrainSpec
from trainer.config import BehaviorSettings

AGENTS: dict[str, type[Agent]] = {"dqn": DQNAgent, "apex": ApexAgent, "r2d2": R2D2Agent, "random": RandomAgent}


def make_agent(spec: BrainSpec, settings: BehaviorSettings, seed: int, device: str, number: int = 0) -> Agent:
    """Agent `number` of a brain. Its seed depends on the brain's name, and not on when the brain appears."""
    place = f"behaviors.{spec.name}"
    cls = AGENTS.get(settings.trainer_type) or import_object(settings.trainer_type, f"{place}.trainer_type", Agent)
    if inspect.isabstract(cls):
        missing = ", ".join(sorted(cls.__abstractmethods__))
        raise UserError(f"{place}.trainer_type: {settings.trainer_type} must define {missing}.")
    seed = int(np.random.SeedSequence([seed, zlib.crc32(spec.name.encode()), number]).generate_state(1)[0] >> 1)
    keywords = settings.agent_keywords()
    if issubclass(cls, DQNAgent):
        keywords |= {"seed": seed, "device": device}

    # A user's class need not take a spec or a seed.
    signature = inspect.signature(cls)
    first = next(iter(signature.parameters.values()), None)
    wants_spec = first is not None and (
        first.name == "spec"
        or (first.default is first.empty and first.kind is first.POSITIONAL_OR_KEYWORD and first.name not in keywords)
        or (first.kind is first.VAR_POSITIONAL and cls.takes_spec)
    )
    arguments = [spec] if wants_spec else []
    try:
        signature.bind(*arguments, **keywords)
        agent = cls(*arguments, **keywords)
    except TypeError as error:
        unknown = next((key for key in keywords if repr(key) in str(error)), None)
        if unknown is None and "required" not in str(error):
            raise
        hint = suggest(unknown, signature.parameters.keys() - {"spec"}) if unknown else ""
        raise UserError(f"{place}.hyperparameters do not fit {settings.trainer_type}: {error}. {hint}") from error
    except UserError as error:
        raise UserError(f"{place}: {error}") from error
    agent.spec = agent.spec or spec
    agent.seed = seed if agent.seed is None else agent.seed
    return agent


def describe_agent(agent: Agent) -> dict[str, Any]:
    """The section of a config that makes an agent like this one, whatever a later release takes as its defaults."""
    names = {cls: name for name, cls in AGENTS.items()}
    # A class made inside a function cannot be imported, but its name must still be one that a config can hold.
    reference = reference_to(type(agent)).replace("<locals>", "locals")
    section: dict[str, Any] = {"trainer_type": names.get(type(agent), reference)}
    if agent.max_steps:
        section["max_steps"] = agent.max_steps
    if not isinstance(agent, DQNAgent):
        return section | {"hyperparameters": agent.keywords()}
    section |= agent.settings.model_dump(mode="json", exclude={"max_steps"})
    section["hyperparameters"]["buffer_size"] = agent.replay.capacity
    if isinstance(agent, R2D2Agent):
        section["network_settings"]["memory"] = {"sequence_length": agent.trace, "memory_size": agent.memory_size}
    if agent.encoders:
        section["network_settings"]["encoders"] = {
            str(key): made if isinstance(made, str) else reference_to(made if inspect.isclass(made) else type(made))
            for key, made in agent.encoders.items()
        }
    return section


# What a checkpoint's weights and replay were shaped by.
_FIXED = (
    "trainer_type",
    "network_settings.",
    "reward_signals.rnd.network_settings.",
    *(
        f"hyperparameters.{key}"
        for key in (
            "action_bins",
            "buffer_size",
            "dueling",
            "previous_reward",
            "prioritized",
            "priority_exponent",
            "rescaling_epsilon",
            "sequence_period",
            "value_rescaling",
        )
    ),
)


def fixed_changes(before: BehaviorSettings, after: BehaviorSettings) -> list[str]:
    """The changed settings that a resumed brain cannot take on, each as "key (old -> new)"."""
    old, new = _leaves(before.spelled_out()), _leaves(after.spelled_out())
    if before.trainer_type != after.trainer_type:
        return [f"trainer_type ({before.trainer_type} -> {after.trainer_type})"]
    keys = {key for key in old.keys() | new.keys() if key.startswith(_FIXED)}
    if not all("reward_signals.rnd.strength" in leaves for leaves in (old, new)):  # curiosity may come and go
        keys = {key for key in keys if ".rnd." not in key}
    changes = [f"{key} ({old.get(key)} -> {new.get(key)})" for key in sorted(keys) if old.get(key) != new.get(key)]
    if before.trainer_type == "r2d2" and before.mirror != after.mirror:  # replay holds the twin's states
        changes.append("mirror")
    return changes


def _leaves(section: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    leaves: dict[str, Any] = {}
    for key, value in section.items():
        leaves |= _leaves(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return leaves
