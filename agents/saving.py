"""What a checkpoint keeps of an off-policy agent, and how that, or another agent's weights, is put back."""

import copy
import logging
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from agents import team_credit
from agents.networks.base import get_weights, set_weights
from brains.imports import reference_to

if TYPE_CHECKING:
    from agents.off_policy import OffPolicyAgent

log = logging.getLogger(__name__)


def take_weights(agent: "OffPolicyAgent", weights: Mapping[str, Any]) -> None:
    if changes := _adopt(agent, weights):
        said = " and ".join(f"{key}: {str(on).lower()}" for key, on in changes.items())
        log.warning("%r goes on with %s, as the weights that it was given were trained so.", agent.spec.name, said)
    agent.policy.set_weights(weights)
    set_weights(agent.network, weights)
    agent.target.sync()
    agent.bounds.borrowed = True


def _adopt(agent: "OffPolicyAgent", weights: Mapping[str, Any]) -> dict[str, bool]:
    """The network takes on the form that the weights were trained in. Returns the settings that changed."""
    if not agent.network.differs_from(weights):
        return {}
    set_weights(copy.deepcopy(agent.network).adopt(weights), weights)  # so that a refusal changes nothing
    brought, own = agent.network.adopt(weights).settings_of(weights), agent.settings.network_settings
    changes = {key: on for key, on in brought.items() if on != getattr(own, key)}
    agent.settings = agent.settings.changed({"network_settings": changes})
    agent.start_learning()
    return changes


def section_of(agent: "OffPolicyAgent") -> dict[str, Any]:
    """Its settings, with what it made of those that were left open."""
    section = agent.settings.model_dump(mode="json", exclude={"max_steps"})
    section["team_credit"] = bool(agent.team_sampler)
    section["hyperparameters"]["buffer_size"] = agent.replay.capacity
    section["network_settings"]["encoders"] = {
        str(key): made if isinstance(made, str) else reference_to(made if isinstance(made, type) else type(made))
        for key, made in agent.encoders.items()
    }
    return section


def state_of(agent: "OffPolicyAgent") -> dict[str, Any]:
    teams = {"teams": agent.team_sampler.replay.state_dict()} if agent.team_sampler else {}
    return {
        "weights": agent.get_weights(),
        "online": get_weights(agent.network) if agent.average else None,
        "learner": agent.target.state_dict() | {"optimizer": agent.learner.optimizer.state_dict()},
        "schedule": agent.schedule.state_dict(),
        "curiosity": agent.curiosity.state_dict() if agent.curiosity else None,
        "generators": [rng.bit_generator.state for rng in (agent.sampler.rng, agent._coin)],
        "imitating_since": agent.imitation.first_step,
        "owed": agent._pace.owed,
        "holds": dict(agent._actor.holds),
        "has_borrowed": agent.bounds.borrowed,
        "rewarded_steps": agent.bounds.rewarded_steps,
        "reward_range": agent.bounds.rewards,
        "reward_strength": agent.settings.reward_signals.extrinsic.strength,
        "team_credit": bool(agent.team_sampler),
        "replay": agent.replay.state_dict() | teams if agent.hyperparameters.save_replay_buffer else None,
    }


def restore(agent: "OffPolicyAgent", state: Mapping[str, Any]) -> None:
    _adopt(agent, state["weights"])
    agent.learner.optimizer.load_state_dict(state["learner"]["optimizer"])
    agent.target.load_state_dict(state["learner"])
    if agent.average:
        set_weights(agent.network, state["online"] or state["weights"])
    agent.policy.set_weights(state["weights"])  # last, as all three share the normalisers
    agent.schedule.load_state_dict(state["schedule"])
    if agent.curiosity and state["curiosity"]:
        agent.curiosity.load_state_dict(state["curiosity"])
    agent.sampler.rng.bit_generator.state, agent._coin.bit_generator.state = state["generators"]
    agent.imitation.first_step = state["imitating_since"]
    if not -1 <= state["owed"] <= 2**62:
        raise ValueError(f"it cannot owe {state['owed']} updates")
    agent._pace.owed, agent.sampler.waiting = state["owed"], []
    is_asked = "team_credit" in agent.settings.model_fields_set and "teams" not in agent.presets
    team_credit.switch(agent, agent.settings.team_credit if is_asked else state["team_credit"])
    agent._actor.holds = {int(slot): max(int(left), 0) for slot, left in state["holds"].items()}
    if state["replay"]:
        agent.replay.load_state_dict(state["replay"])
        if agent.team_sampler and "teams" in state["replay"]:
            agent.team_sampler.replay.load_state_dict(state["replay"]["teams"])
    _restore_bounds(agent, state)


def _restore_bounds(agent: "OffPolicyAgent", state: Mapping[str, Any]) -> None:
    """The range of rewards was seen at the strength of its time."""
    agent.bounds.borrowed, agent.bounds.rewarded_steps = state["has_borrowed"], state["rewarded_steps"]
    now, then = agent.settings.reward_signals.extrinsic.strength, state["reward_strength"]
    if then or not now:
        scaled = [reward * (now / then if then else 1) for reward in state["reward_range"]]
        agent.bounds.rewards = sorted(scaled[:2]) + sorted(scaled[2:])
    else:
        agent.bounds.see(agent.windows.rewards(agent.replay.frames["reward"][: len(agent.replay)]))
