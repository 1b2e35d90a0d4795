"""Whether a brain can have team credit, and what its user is told where it cannot."""

import logging
from collections.abc import Callable
from typing import Any

from agents.losses import Loss
from brains.errors import UserError
from brains.specs import BrainSpec
from brains.steps import States

log = logging.getLogger(__name__)


class TeamCredit:
    """Team credit that the user has set is binding. Where a preset chose it, a brain can fall back to single agents."""

    def __init__(self, spec: BrainSpec, is_on: bool, is_set: bool) -> None:
        self.is_on, self._is_set, self._name = is_on, is_set, spec.name
        self._awaits_groups = not is_set and spec.grouped is False
        if is_on and spec.grouped is False:
            log.warning("%r has team credit, but its agents are in no SimpleMultiAgentGroup so far.", spec.name)

    def resume(self, was_on: bool) -> None:
        """A resumed run goes on as it was stored, unless the user has set team credit."""
        if not self._is_set:
            self.is_on = was_on

    def forgo(self, reason: str) -> None:
        """Turn team credit off, or raise if the user asked for it."""
        if self._is_set:
            raise UserError(f"team_credit cannot work, as {reason}. Set it to false.")
        log.warning("%r learns without team credit, as %s.", self._name, reason)
        self.is_on = False

    def obstacle_in(self, state: Any) -> str | None:
        """Why teams cannot be told apart in such a step, if they cannot. It also warns of groups that form late."""
        if not isinstance(state, States):
            return "its steps come as plain arrays, and only States say which agent is in which team"
        if self._awaits_groups and any(state.groups):
            self._awaits_groups = False
            log.warning("%r joined groups after its first step. For team credit, set team_credit.", self._name)
        return None


def sums_over_members(try_loss: Callable[[], Loss]) -> bool:
    """Whether a loss can learn from teams. It declares this in its result, so a call of `super()` inherits it."""
    try:
        return try_loss().sums_over_members
    except (RuntimeError, IndexError):  # it has taken the members' rows for the teams'
        return False
