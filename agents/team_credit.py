"""Whether an off-policy agent learns from its team's return, and what it says where that cannot be."""

import logging
from dataclasses import replace
from typing import TYPE_CHECKING

from agents.teams import TeamSampler
from brains.errors import UserError
from brains.steps import Experience, States

if TYPE_CHECKING:
    from agents.off_policy import OffPolicyAgent

log = logging.getLogger(__name__)


def start(agent: "OffPolicyAgent") -> None:
    grouped = agent.spec.grouped
    switch(agent, agent.settings.team_credit)
    agent._awaits_groups = "team_credit" not in agent.settings.model_fields_set and grouped is False
    if agent.team_sampler and grouped is False:
        log.warning("%r has team credit, but its agents are in no SimpleMultiAgentGroup so far.", agent.spec.name)


def switch(agent: "OffPolicyAgent", on: bool) -> None:
    """It goes on with no open lives, and no steps of teams."""
    agent.team_sampler = TeamSampler(agent.sampler) if on else None
    agent._actor = replace(agent._actor, team_credit=on, prioritizes=agent.prioritizes_first and not on)
    if not type(agent).loss.__module__.startswith("agents."):
        forgo(agent, f"{type(agent).__name__} has a loss of its own")
    if agent.team_sampler and agent.layout.recurrent:  # hardly two of its batches have one shape
        agent.learner.run_as_written()


def forgo(agent: "OffPolicyAgent", reason: str) -> None:
    if agent.team_sampler and "teams" not in agent.presets:
        raise UserError(f"team_credit cannot work, as {reason}. Set it to false.")
    if agent.team_sampler:
        log.warning("%r learns without team credit, as %s.", agent.spec.name, reason)
        switch(agent, False)


def notice(agent: "OffPolicyAgent", experience: Experience) -> None:
    """What only a step can show."""
    if not isinstance(experience.state, States):
        forgo(agent, "it is taught arrays, and only States tell who is in which team")
    elif agent._awaits_groups and any(experience.state.groups):
        agent._awaits_groups = False
        log.warning("%r joined groups after its first step. For team credit, set team_credit.", agent.spec.name)
