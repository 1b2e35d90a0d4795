"""Objects that a checkpoint can make again, as they keep their constructor's arguments."""

import inspect
from typing import Any, ClassVar


class KeepsArguments:
    __signature__: ClassVar[inspect.Signature]
    _arguments: dict[str, Any]  # by name

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        made = super().__new__(cls)
        given = dict(zip(inspect.signature(cls).parameters, args, strict=False)) | kwargs
        made._arguments = {name: made._keep(value) for name, value in given.items()}
        return made

    def __init_subclass__(cls) -> None:
        # Without this, help() and messages about wrong settings would show the signature of __new__.
        signature = inspect.signature(cls.__init__)
        cls.__signature__ = signature.replace(parameters=list(signature.parameters.values())[1:])

    def _keep(self, value: Any) -> Any:
        return value.tolist() if hasattr(value, "tolist") else value
