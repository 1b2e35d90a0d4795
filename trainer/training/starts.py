"""The moments at which a game may have been edited, as a run stores them until its rewards have been tested."""

from pydantic import BaseModel, Field, NonNegativeInt


class Start(BaseModel):
    """A resume or a new Play, for one brain."""

    brain: str
    steps: NonNegativeInt  # the brain's
    total_steps: NonNegativeInt  # the run's
    serials: list[NonNegativeInt]  # for each of its agents that stores steps, that of the first one since
    looks: NonNegativeInt = 0  # the tests so far


class Starts(BaseModel):
    pending: list[Start] = []  # the oldest first
    upcoming: list[Start] = Field([], exclude=True)  # no step has followed them yet
    lesson_began: dict[str, list[NonNegativeInt]] = {}  # by brain, the serial numbers from which steps compare
    lesson_settles: NonNegativeInt = 0  # the run's rounds, until which episodes of the last lesson may be running
