"""What a loss is given."""

from typing import NamedTuple

from agents.compile.nests import Array


class Recorded(NamedTuple):
    """Marks a batch of recordings, and weighs the two parts of its loss."""

    own: Array | None  # []; None leaves the agent's own loss out
    imitation: Array  # []


class Batch(NamedTuple):
    """B steps of up to n decisions each. Actions and masks are as the policy encodes them.

    With team credit the steps are those of teams, and sensors, masks and actions have a row for each member.
    """

    s_tm1: tuple[Array, ...]  # [B, *shape] for each sensor, where the step starts
    mask_tm1: Array | None  # [B, A], True = allowed
    a_tm1: Array  # [B, D]
    r_t: Array  # [B] the discounted rewards up to the step's end
    discount_t: Array  # [B] the factor on the value of its end; 0 where the episode has terminated
    s_t: tuple[Array, ...]
    mask_t: Array | None
    bounds: tuple[Array, Array] | None = None  # [B] each: the lowest and highest value that the rewards allow
    noise: Array | None = None  # for a loss that needs random numbers, as it may draw none itself
    recorded: Recorded | None = None
    members_tm1: Array | None = None  # [B, M] the rows of each team's members; one past the last row is nobody
    members_t: Array | None = None
    s_next: tuple[Array, ...] | None = None  # one decision after `s_tm1`; only with `action_smoothing`

    def clip(self, values: Array) -> Array:
        """Values [..., B] within what the rewards allow, so that no target can run away."""
        return values if self.bounds is None else values.clamp(*self.bounds)
