"""The base of every settings model."""

from pydantic import BaseModel, ConfigDict


class Model(BaseModel):
    """Settings that refuse unknown keys and non-finite numbers, and cannot change once made."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)
