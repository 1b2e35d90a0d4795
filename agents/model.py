"""The base of every settings model."""

from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict, SerializerFunctionWrapHandler, model_serializer, model_validator


class Model(BaseModel):
    """Settings that refuse unknown keys and non-finite numbers, and cannot change once made."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class OpenModel(Model):
    """Unless it is set, its `open_key` is left to the agent. That reads as the default, and a config writes it null."""

    open_key: ClassVar[str]

    @property
    def is_open(self) -> bool:
        return self.open_key not in self.model_fields_set

    @model_validator(mode="before")
    @classmethod
    def _null_leaves_it_open(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {key: value for key, value in given.items() if key != cls.open_key or value is not None}

    @model_serializer(mode="wrap")
    def _null_if_open(self, dump: SerializerFunctionWrapHandler) -> Any:
        dumped = dump(self)
        return dumped | {self.open_key: None} if self.is_open and self.open_key in dumped else dumped
