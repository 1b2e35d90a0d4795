"""From a behaviour's settings to an agent, and back, so that a checkpoint can make it again."""

import inspect
import logging
import zlib
from typing import Any

import numpy as np

from agents.base import Agent, policy_of
from agents.registry import AGENTS
from brains.errors import UserError, suggest
from brains.imports import import_object, reference_to
from brains.specs import BrainSpec
from brains.trees import Tree
from trainer.config.behavior import BehaviorSettings

log = logging.getLogger(__name__)


def agent_class(settings: BehaviorSettings, brain: str) -> type[Agent]:
    name = settings.trainer_type
    return AGENTS.get(name) or import_object(name, f"behaviors.{brain}.trainer_type", Agent)


def make_agent(
    spec: BrainSpec, settings: BehaviorSettings, seed: int, device: str, number: int = 0, stored: Tree | None = None
) -> Agent:
    """Agent `number` of a brain. Its seed depends on the brain's name, and not on when the brain appears.

    `stored` is what `settings_of_subclass` gave when it was saved.
    """
    place, cls = f"behaviors.{spec.name}", agent_class(settings, spec.name)
    if inspect.isabstract(cls):
        missing = ", ".join(sorted(cls.__abstractmethods__))
        raise UserError(f"{place}.trainer_type: {settings.trainer_type} must define {missing}.")
    seed = int(np.random.SeedSequence([seed, zlib.crc32(spec.name.encode()), number]).generate_state(1)[0] >> 1)
    keywords = {"settings": settings.agent} if settings.agent else settings.agent_keywords()
    if cls.Settings:
        keywords |= {"seed": seed, "device": device}
    elif keywords.pop("team_credit", None):
        raise UserError(
            f"{place}: {cls.__name__} has no team credit. Set team_credit to false, or use a built-in algorithm."
        )
    elif keywords.pop("behavioral_cloning", None):
        log.warning("%s.behavioral_cloning is left out, as %s cannot learn from recordings.", place, cls.__name__)

    # A user's class need not take a spec or a seed.
    signature = inspect.signature(cls)
    first = next(iter(signature.parameters.values()), None)
    wants_spec = first is not None and (
        first.name == "spec"
        or (first.default is first.empty and first.kind is first.POSITIONAL_OR_KEYWORD and first.name not in keywords)
        or (first.kind is first.VAR_POSITIONAL and cls.takes_spec)
    )
    arguments = [spec] if wants_spec else []
    passes_on = any(each.kind is each.VAR_KEYWORD for each in signature.parameters.values())
    try:
        if stored and cls.Settings and passes_on:
            keywords["settings"] = cls.Settings.from_stored(stored)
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
    if settings.deterministic and (policy := policy_of(agent)):
        policy.deterministic = True
    return agent


def warn_of_lost_arguments(agent: Agent, brain: str) -> None:
    """A checkpoint makes an agent again from its settings, and an encoder from its sensor's shape."""
    if not agent.Settings:
        return
    section = agent.config_section()
    kept = {"seed", "device", "encoder", "settings", "rescaling", *_keys_in(section)}
    encoders = [made for made in getattr(agent, "encoders", {}).values() if not isinstance(made, str | type)]
    for made, known in [(agent, kept), *((encoder, set()) for encoder in encoders)]:
        lost = [
            name
            for name, parameter in list(inspect.signature(type(made)).parameters.items())[1:]
            if name not in known
            and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
            and not (hasattr(made, name) and getattr(made, name) is parameter.default)
        ]
        if lost:
            log.warning(
                "The checkpoints of %r do not keep what %s was given for %s. To load them with anything but the "
                "default, make the agent again and use trainer.restore.",
                *(brain, type(made).__name__, ", ".join(lost)),
            )


def _keys_in(section: Any) -> list[str]:
    return [key for name, inner in section.items() for key in (name, *_keys_in(inner))] if type(section) is dict else []


def settings_of_subclass(agent: Agent) -> Tree | None:
    """A config may hold only what a user's class was given. With these it outlasts a change of our defaults."""
    if not agent.Settings or type(agent) in AGENTS.values():
        return None
    section = agent.config_section()
    kept = {name: section[name] for name in ("hyperparameters", "network_settings", "team_credit")}
    return kept | {"reward_signals": {"extrinsic": section["reward_signals"]["extrinsic"]}}


def describe_agent(agent: Agent) -> dict[str, Any]:
    """The section of a config that makes an agent like this one."""
    names = {cls: name for name, cls in AGENTS.items()}
    # A class made inside a function cannot be imported, but its name must still be one that a config can hold.
    reference = reference_to(type(agent)).replace("<locals>", "locals")
    budget = {"max_steps": agent.max_steps} if agent.max_steps else {}
    return {"trainer_type": names.get(type(agent), reference), **budget, **agent.config_section()}
