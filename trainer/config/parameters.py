"""Environment parameters: constants, samplers and lessons, in mlagents-learn's words."""

import contextlib
import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, ConfigDict, Field, model_validator

from agents.settings import Model
from brains.envs.base import Sampler

_SAMPLER_KEYS = {
    "constant": ("value",),
    "uniform": ("min_value", "max_value"),
    "gaussian": ("mean", "st_dev"),
    "multirangeuniform": ("intervals",),
}
_FLOAT32_MAX = 3.4e38  # Unity receives them as 32-bit floats
Number = Annotated[float, Field(ge=-_FLOAT32_MAX, le=_FLOAT32_MAX)]


def behavior_name(name: str) -> str:
    """Teams of one behaviour share a brain, and so their settings."""
    return re.sub(r"\?team=\d+\Z", "", name)


class SamplerParameters(Model):
    value: Number = Field(0.0, description="For `constant`.")
    min_value: Number = Field(0.0, description="For `uniform`.")
    max_value: Number = Field(1.0, description="For `uniform`.")
    mean: Number = Field(1.0, description="For `gaussian`.")
    st_dev: Number = Field(1.0, ge=0, description="For `gaussian`.")
    intervals: list[tuple[Number, Number]] = Field(
        [(0.0, 1.0)], min_length=1, description="For `multirangeuniform`: [min, max] pairs."
    )
    seed: int = Field(-1, ge=-1, lt=2**31, description="-1 derives it from the run's seed.")


class Value(Model):
    """A sampler. A plain number stands for a constant one."""

    sampler_type: Literal["constant", "uniform", "gaussian", "multirangeuniform"] = Field(
        description="How the value is drawn."
    )
    sampler_parameters: SamplerParameters

    @model_validator(mode="before")
    @classmethod
    def _from_number(cls, data: Any) -> Any:
        if isinstance(data, str):
            with contextlib.suppress(ValueError):
                data = float(data)
        if isinstance(data, int | float) and not isinstance(data, bool):
            return {"sampler_type": "constant", "sampler_parameters": {"value": data}}
        if not isinstance(data, dict | Value):
            raise ValueError(f"must be a number such as 0.5, or a sampler, but is {data!r:.40}")
        return data

    @model_validator(mode="after")
    def _fits_its_type(self) -> "Value":
        given, own = self.sampler_parameters, _SAMPLER_KEYS[self.sampler_type]
        for key in sorted(given.model_fields_set - {*own, "seed"}):
            raise ValueError(f"a {self.sampler_type} sampler has no `{key}`. It takes {' and '.join(own)}")
        for low, high in [(given.min_value, given.max_value), *given.intervals]:
            if low > high:
                raise ValueError(f"the minimum {low:g} is above the maximum {high:g}. Swap them")
        return self

    def resolve(self, seed: int) -> float | Sampler:
        """What the environment gets. `seed` serves unless the sampler has its own."""
        given = self.sampler_parameters
        if self.sampler_type == "constant":
            return given.value
        values = {
            "uniform": (given.min_value, given.max_value),
            "gaussian": (given.mean, given.st_dev),
            "multirangeuniform": tuple(bound for interval in given.intervals for bound in interval),
        }
        return Sampler(self.sampler_type, values[self.sampler_type], seed if given.seed == -1 else given.seed)


class CompletionCriteria(Model):
    behavior: Annotated[str, AfterValidator(behavior_name)] = Field(description="The behaviour that is measured.")
    measure: Literal["reward", "score", "progress"] = Field(
        "reward",
        description="`reward`: the mean of episodes. `score`: with group reward. `progress`: the share of steps made.",
    )
    threshold: float = Field(0.0, description="The lesson ends when the measure is above this.")
    min_lesson_length: int = Field(0, ge=0, le=10**9, description="Episodes that must end first.")
    signal_smoothing: bool = Field(True, description="Use 0.75 x the mean score + 0.25 x the previous measure.")
    require_reset: bool = Field(False, description="Reset the environment after the lesson has ended.")

    @model_validator(mode="after")
    def _progress_is_a_share(self) -> "CompletionCriteria":
        if self.measure == "progress" and not 0 <= self.threshold <= 1:
            raise ValueError(
                f"a threshold of progress is a share of the steps to train, 0 to 1, but is {self.threshold:g}"
            )
        return self

    def group_reward_note(self, parameter: str, own: float, score: float) -> str:
        """The message for a lesson that goes on although the score is above its threshold."""
        return (
            f"Its score of {score:.4g} does not end the lesson of {parameter!r} at threshold {self.threshold:g}. "
            f"As in mlagents-learn, `measure: reward` leaves out the group reward, and its own reward is {own:.4g}. "
            "To count both, write `measure: score`."
        )


class Lesson(Model):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    name: str = Field("", description="Shown when the lesson begins.")
    value: Value = Field(description="A number or a sampler.")
    completion_criteria: CompletionCriteria | None = Field(None, description="Every lesson but the last needs them.")


class Lessons(Model):
    curriculum: list[Lesson] = Field(min_length=1)

    @model_validator(mode="after")
    def _can_be_finished(self) -> "Lessons":
        for index, lesson in enumerate(self.curriculum[:-1]):
            if lesson.completion_criteria is None:
                raise ValueError(f"lesson {lesson.name or index!r} is not the last, so it needs `completion_criteria`")
        return self
