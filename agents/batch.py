"""What a loss is given, and what it returns."""

from typing import Any, NamedTuple

Array = Any  # numpy where it is sampled, and a tensor inside a loss


class Batch(NamedTuple):
    """B steps of up to n decisions each. Actions and masks are as the policy encodes them."""

    s_tm1: tuple[Array, ...]  # [B, *shape] for each sensor, where the step starts
    mask_tm1: Array | None  # [B, A], True = allowed
    a_tm1: Array  # [B, D]
    r_t: Array  # [B] the discounted rewards up to the step's end
    discount_t: Array  # [B] the factor on the value of its end; 0 where the life is over
    s_t: tuple[Array, ...]
    mask_t: Array | None


class Loss(NamedTuple):
    losses: Array  # [B]; their importance-weighted mean is minimised
    errors: Array  # [B] the size of each item's error, which becomes its priority
