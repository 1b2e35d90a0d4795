"""How a network declares which axes of its weights stand for sensors or actions, so that they can follow a change."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from torch import Tensor

from brains.specs import ActionSpec, Sensor


class Entry(NamedTuple):
    """What one place along an axis stands for.

    - input: a vector's number, an image's channel, or a feature of a buffer sensor's entities.
    - feature: an output of the sensor's encoder.
    - choice: one of a discrete branch.
    - level: one of the values into which a Q-network divides a continuous action.
    - continuous: a continuous action.
    - baseline: the V of a dueling head.
    """

    kind: Literal["input", "feature", "choice", "level", "continuous", "baseline"]
    owner: int = 0  # the index of the sensor, the branch or the continuous action
    number: int = 0
    part: int = 0  # tells several outputs for one action apart
    gain: float = 1.0  # a factor that a feature carries; for a baseline, that on the advantages beside it


Entries = Sequence[Entry | None]  # None is a place that no sensor or action owns, such as a hidden unit
NO_BRANCH = Entry("choice", -1)  # the only value of a critic that has no choices to tell apart


class Reads(NamedTuple):
    """A weight that multiplies inputs. New ones get zeros, so that they change nothing until it learns."""

    tensor: Tensor
    axis: int
    entries: Entries


class Writes(NamedTuple):
    """A last layer [inputs, outputs] and its bias. A new choice starts at least `margin` below the old ones' mean."""

    tensor: Tensor
    bias: Tensor
    entries: Entries
    margin: float


Axis = Reads | Writes


def inputs_of(sensor: Sensor, index: int) -> list[Entry]:
    count = {"camera": sensor.shape[:1], "buffer": sensor.shape[1:]}.get(sensor.kind, (sensor.size,))[0]
    return [Entry("input", index, number) for number in range(count)]


def choices_of(actions: ActionSpec) -> list[Entry]:
    return [Entry("choice", branch, number) for branch, size in enumerate(actions.branches) for number in range(size)]


def continuous_of(actions: ActionSpec, part: int = 0) -> list[Entry]:
    return [Entry("continuous", index, part=part) for index in range(len(actions.ranges))]
