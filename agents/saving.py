"""What a checkpoint keeps of an off-policy agent, and how that, or another agent's weights, is put back."""

import logging
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from agents import migrations, team_credit
from agents.learner import Learner
from agents.networks.base import get_weights, set_weights
from agents.networks.board import BoardNetwork
from brains.imports import reference_to

if TYPE_CHECKING:
    from agents.off_policy import OffPolicyAgent

log = logging.getLogger(__name__)


def take_weights(agent: "OffPolicyAgent", weights: Mapping[str, Any]) -> None:
    agent.policy.set_weights(weights)
    if agent.target:  # which an actor lacks
        if changes := _adopt_settings_of(agent, weights):
            said = " and ".join(f"{key}: {str(on).lower()}" for key, on in changes.items())
            log.warning("%r goes on with %s, as the weights that it was given were trained so.", agent.spec.name, said)
        set_weights(agent.network, weights)
        agent.target.sync()
    agent.bounds.borrowed = True


def _adopt_settings_of(agent: "OffPolicyAgent", weights: Mapping[str, Any]) -> dict[str, bool]:
    """All else follows the policy, which has these weights. Returns the settings that changed."""
    brought, own = agent.network.settings_of(weights), agent.settings.network_settings
    if changes := {key: on for key, on in brought.items() if on != getattr(own, key)}:
        agent.settings = agent.settings.model_copy(update={"network_settings": own.model_copy(update=changes)})
        for network in {agent.network, agent.target.network} - {agent.policy.network}:
            network.adopt(**brought)
        if agent._actor.explorer:
            agent._actor.explorer.play_with(agent.network)
        for learner in vars(agent).values():
            if isinstance(learner, Learner):
                learner.forget_tapes()
    return changes


def section_of(agent: "OffPolicyAgent") -> dict[str, Any]:
    """Its settings, with what it made of those that were left open."""
    section = agent.settings.model_dump(mode="json", exclude={"max_steps"})
    section["team_credit"] = bool(agent.team_sampler)
    section["hyperparameters"]["buffer_size"] = agent.replay.capacity
    section["network_settings"]["board"] = isinstance(agent.network, BoardNetwork)
    section["network_settings"]["encoders"] = {
        str(key): made if isinstance(made, str) else reference_to(made if isinstance(made, type) else type(made))
        for key, made in agent.encoders.items()
    }
    return section


def state_of(agent: "OffPolicyAgent") -> dict[str, Any]:
    teams = {"teams": agent.team_sampler.replay.state_dict()} if agent.team_sampler else {}
    return {
        "format_version": migrations.FORMAT_VERSION,
        "weights": agent.get_weights(),
        "online": get_weights(agent.network) if agent.average else None,
        "learner": agent.target.state_dict() | {"optimizer": agent.learner.optimizer.state_dict()},
        "schedule": agent.schedule.state_dict(),
        "horizon": agent.horizon.state_dict() if agent.horizon else None,
        "curiosity": agent.curiosity.state_dict() if agent.curiosity else None,
        "generators": [rng.bit_generator.state for rng in (agent.sampler.rng, agent._coin)],
        "imitating_since": agent.imitation.first_step,
        "owed": agent._pace.owed,
        "holds": dict(agent._actor.holds),
        "has_borrowed": agent.bounds.borrowed,
        "reward_range": agent.bounds.rewards,
        "reward_strength": agent.settings.reward_signals.extrinsic.strength,
        "team_credit": bool(agent.team_sampler),
        "replay": agent.replay.state_dict() | teams if agent.hyperparameters.save_replay_buffer else None,
    }


def restore(agent: "OffPolicyAgent", state: Mapping[str, Any]) -> None:
    agent.policy.set_weights(state["weights"])
    _adopt_settings_of(agent, state["weights"])
    optimizer = dict(state["learner"]["optimizer"])
    optimizer["moments"] = migrations.with_later_moments(optimizer["moments"], state["weights"], agent.network)
    agent.learner.optimizer.load_state_dict(optimizer)
    agent.target.load_state_dict(state["learner"])
    if agent.average:
        set_weights(agent.network, state.get("online") or state["weights"])
    agent.policy.set_weights(state["weights"])  # again, as all three share the normalisers
    agent.schedule.load_state_dict(state["schedule"])
    if agent.horizon and state.get("horizon"):
        agent.horizon.load_state_dict(state["horizon"])
    if agent.curiosity and state["curiosity"]:
        agent.curiosity.load_state_dict(state["curiosity"])
    agent.sampler.rng.bit_generator.state, agent._coin.bit_generator.state = state["generators"]
    agent.imitation.first_step = state.get("imitating_since")
    if not -1 <= state["owed"] <= 2**62:
        raise ValueError(f"it cannot owe {state['owed']} updates")
    agent._pace.owed, agent.sampler.waiting, asked = state["owed"], [], agent.settings.team_credit
    team_credit.switch(agent, state.get("team_credit", False) if asked is None else asked)
    agent._actor.holds = {int(slot): max(int(left), 0) for slot, left in state.get("holds", {}).items()}
    if state.get("replay"):
        upgrade = None if "format_version" in state else partial(migrations.frames_of_format_1, agent.policy)
        agent.replay.load_state_dict(state["replay"], upgrade)
        if agent.team_sampler and "teams" in state["replay"]:
            agent.team_sampler.replay.load_state_dict(state["replay"]["teams"])
    _restore_bounds(agent, state)


def _restore_bounds(agent: "OffPolicyAgent", state: Mapping[str, Any]) -> None:
    """The range of rewards was seen at the strength of its time. Format 1 kept none."""
    agent.bounds.borrowed = state.get("has_borrowed", True)
    now = agent.settings.reward_signals.extrinsic.strength
    then = state.get("reward_strength", now)
    if "reward_range" in state and (then or not now):
        scaled = [reward * (now / then if then else 1) for reward in state["reward_range"]]
        agent.bounds.rewards = sorted(scaled[:2]) + sorted(scaled[2:])
    else:
        agent.bounds.see(agent.windows.rewards(agent.replay.frames["reward"][: len(agent.replay)]))
