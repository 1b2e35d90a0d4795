"""From a checkpoint to brains."""

import copy
import logging
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from agents.base import Agent, give_weights, policy_of
from agents.inheritance import Inheritance, Mismatch, skip_the_random_start
from agents.registry import AGENTS
from brains.brain import Brain, BrainSet
from brains.changes import SpecChange
from brains.errors import UserError, suggest
from brains.specs import ActionSpec, BrainSpec
from brains.trees import Tree, dotted, leaves
from trainer.config import RunConfig, load_config
from trainer.config.agents import agent_class, describe_agent, make_agent
from trainer.storage.checkpoint import Checkpoint
from trainer.storage.schema import check_state

log = logging.getLogger(__name__)

SHAPING_HYPERPARAMETERS = "action_bins", "dueling", "previous_reward"
_SHAPING = "network_settings.", *(f"hyperparameters.{key}" for key in SHAPING_HYPERPARAMETERS)


def brains_to_play(
    stored: Checkpoint, device: str, trusted: bool, only: str | None = None, with_replay: bool = False
) -> BrainSet:
    """Its brains, or `only` one, with their weights and without an environment."""
    config = load_config(base=stored.config, flags={"torch_settings.device": device}, notes=False)
    used = {
        key: value for key, value in stored.config.items() if key in ("default_settings", "behaviors", "env_wrappers")
    }
    stored.check_trust(used, trusted)
    brain_set = BrainSet(
        remake_brain(stored, name, config, with_replay) for name in stored.specs if only in (None, name)
    )
    fill(stored, brain_set)
    return brain_set


def remake_brain(stored: Checkpoint, name: str, config: RunConfig, learning: bool) -> Brain:
    """A new brain like the stored one, yet to be filled.

    One that will not be `learning` gets next to no replay buffer.
    """
    with stored.blamed():
        agents = enumerate(stored.brains[name]["agents"])
        return Brain(name, [remake(name, stored.specs[name], *each, config, learning) for each in agents])


def remake(name: str, spec: BrainSpec, number: int, agent: Tree, config: RunConfig, learning: bool) -> Agent:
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
            raise UserError("it holds another algorithm. Use the one that was trained.")
        for agent, saved in pairs:
            if saved["has_replay"] and type(agent) in AGENTS.values():
                check_state(saved["state"], agent.state_dict())  # a user's own may change its types as it learns
            agent.load_state_dict(saved["state"])
    for _, saved in pairs:
        saved["state"] = None  # a replay buffer may be most of the memory


def former_brain(stored: Checkpoint, name: str, trusted: bool, with_replay: bool = False) -> Brain:
    """One brain as it was stored, by default without its replay buffer. The checkpoint stays as it is."""
    part, agents = copy.copy(stored), [dict(each) for each in stored.brains[name]["agents"]]
    with_replay = with_replay and not any(agent["own_rescaling"] for agent in agents)  # which cannot be made again
    for agent in () if with_replay else agents:
        agent["state"] = agent["state"] | {"replay": None} if agent["has_replay"] else agent["state"]
    part.brains = {name: stored.brains[name] | {"agents": agents}}
    return brains_to_play(part, "cpu", trusted, name, with_replay)[name]


def changes_since(stored: Checkpoint, specs: Mapping[str, BrainSpec]) -> list[SpecChange]:
    """For each spec, how it differs from the one that the checkpoint's brain learned."""
    with stored.blamed():
        return [_change(stored, name, spec) for name, spec in specs.items()]


def can_copy(stored: Checkpoint, brain: Brain, trusted: bool = False) -> bool:
    """Whether `take_weights` can serve the brain: its networks differ from the stored ones only as the game does."""
    try:
        _copying(stored, brain, trusted)
    except Mismatch:
        return False
    return True


def take_weights(stored: Checkpoint, brain: Brain, trusted: bool = False) -> None:
    """Start a new brain from the stored one of its name, keeping all that still fits the game."""
    try:
        jobs = _copying(stored, brain, trusted)
    except Mismatch:
        raise UserError(f"{stored.path}: {why_not_copied(stored, brain)}. Use what it was trained with.") from None
    with stored.blamed():
        for job in jobs:
            job()


def list_changes(heading: str, heir: Inheritance, notes: Sequence[str] = ()) -> None:
    outcome = (
        "It keeps all that still fits" if heir.transfer else "None of its sensors is left, so the brain starts afresh"
    )
    lines = heir.change.describe(only_changes=not heir.transfer)
    log.warning("%s. %s:\n  %s", heading, outcome, "\n  ".join([*lines, *notes]))


def _copying(stored: Checkpoint, brain: Brain, trusted: bool) -> list[Callable[[], None]]:
    """What gives the brain its first weights. Nothing is changed yet. Raises `Mismatch` if they cannot be copied."""
    name, spec = brain.name, brain.agents[0].spec
    if name not in stored.brains:
        known = suggest(name, stored.brains)
        return [partial(log.warning, "%r starts afresh, as %s lacks it. %s", name, stored.path, known)]
    with stored.blamed():
        pairs, change = _pairs(stored, brain), _change(stored, name, spec)
        jobs = [_as_it_is(agent, saved, change) for agent, saved in pairs]
    if None not in jobs:
        return list(filter(None, jobs))
    if change.is_none:
        raise Mismatch
    agents = zip(former_brain(stored, name, trusted).agents, brain.agents, jobs, strict=True)
    heirs = [Inheritance(old, new) for old, new, job in agents if job is None]
    heading = f"{name!r} starts from {stored.path}, which learned another version of the game"
    return [*filter(None, jobs), *(heir.start for heir in heirs), partial(list_changes, heading, heirs[0])]


def _as_it_is(agent: Agent, saved: Tree, change: SpecChange) -> Callable[[], None] | None:
    """What gives the agent the stored weights unchanged, if they suit it so."""
    if not (policy := policy_of(agent)):
        if saved["has_replay"]:
            return lambda: None  # a network's weights are of no use to it
        return partial(agent.load_state_dict, saved["state"]) if change.is_none or not agent.has_budget else None
    # With no sensor in common they may still suit it, as a board's network serves a board of any size.
    if not (saved["has_replay"] and change.keeps_order and (change.is_none or not change.keeps_a_sensor)):
        return None
    try:
        policy.copy().set_weights(saved["state"]["weights"])
    except UserError:
        return None
    return partial(_copy, saved["state"], agent)


def _copy(state: Tree, agent: Agent) -> None:
    give_weights(agent, state["weights"])
    skip_the_random_start(agent, state)


def why_not_copied(stored: Checkpoint, brain: Brain) -> str:
    """Why its weights cannot be copied, by the settings that differ."""
    agent, name = brain.agents[0], brain.name
    trees = stored.run_config.behavior(name).spelled_out(), describe_agent(agent)
    old, new = ({dotted(keys): value for keys, value in leaves(tree)} for tree in trees)
    keys = [key for key in old if key.startswith(_SHAPING) and key in new and old[key] != new[key]]
    keys = ["trainer_type"] if old["trainer_type"] != new["trainer_type"] else keys
    causes = [f"{key} was {old[key]} and is {new[key]}" for key in keys]
    change = _change(stored, name, agent.spec)
    cause = ", ".join(causes) or (f"the game has changed ({change})" if not change.is_none else "it has other layers")
    return f"the weights of {name!r} do not fit this network, as {cause}"


def _change(stored: Checkpoint, name: str, spec: Any) -> SpecChange:
    """The change from the game that the stored brain learned. Where either spec is unknown, there is none."""
    if name not in stored.specs or not isinstance(spec, BrainSpec):
        return SpecChange(blank := BrainSpec(name, (), ActionSpec()), blank)
    change = SpecChange(stored.specs[name], spec)
    for before, after in change.pairs.items():
        old, new = change.old.sensors[before], spec.sensors[after]
        is_rescaled = old.white != new.white and old.floats == new.floats
        if is_rescaled or (old.kind == "camera") != (new.kind == "camera"):
            raise UserError(
                f"its {name!r} learned to see {old.name!r} in another layout or scale. If release 1 "
                "trained it, set env_settings.pictures_by_dtype, or pass pictures_by_dtype=True to Trainer."
            )
    return change


def _pairs(stored: Checkpoint, brain: Brain) -> list[tuple[Agent, dict[str, Any]]]:
    """Each agent of the brain, with what was stored of it."""
    saved = stored.brains[brain.name]["agents"]
    if len(saved) != len(brain.agents):
        raise UserError(f"it has {len(saved)} agents for {brain.name!r}, and the brain has {len(brain.agents)}.")
    _change(stored, brain.name, brain.agents[0].spec)  # which refuses images of another scale
    return list(zip(brain.agents, saved, strict=True))
