"""Validation whose messages name the key, where it was written, and the cure."""

import difflib
import reprlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar, get_args, get_origin

from pydantic import BaseModel, ValidationError

from agents.settings import REMOVED
from brains.errors import UserError, suggest
from brains.trees import Keys, dotted
from trainer.config.mlagents import foreign_keys

M = TypeVar("M", bound=BaseModel)
Places = dict[Keys, str]  # the file and line, or the flag, that set each key


def blame(places: Places, roots: Sequence[Keys], keys: Keys, message: str) -> UserError:
    """The error for `keys` of a section that was merged from those at `roots`, strongest first."""
    for length in range(len(keys), -1, -1):
        for root in roots:
            if place := places.get(root + keys[:length]):
                return UserError(f"{place}: {dotted(root + keys)}: {message}")
    return UserError(f"{dotted(roots[0] + keys)}: {message}")


def validate(model: type[M], data: Any, places: Places, roots: Sequence[Keys] = ((),)) -> M:
    data = _without_nulls(model, data)
    try:
        settings = model.model_validate(data)
    except ValidationError as error:
        # A misspelt key also makes the right one missing, so it goes first.
        fault = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
        keys = tuple(str(key) for key in fault["loc"] if key != "[key]")
        raise blame(places, roots, keys, _explain(model, keys, fault)) from error
    for keys in _switches_taken_for_numbers(data, settings.model_dump(mode="json"), ()):
        raise blame(places, roots, keys, "must be a number, not true or false.")
    return settings


def _without_nulls(annotation: Any, data: Any) -> Any:
    """Null asks for the default. An unknown key stays, to be refused: `{gamma: 0,99}` has the empty key `99`."""
    annotation = _bare(annotation)
    if isinstance(data, dict) and (fields := getattr(annotation, "model_fields", None)):
        return {
            key: _without_nulls(fields[key].annotation, value) if key in fields else value
            for key, value in data.items()
            if value is not None or key not in fields
        }
    if isinstance(data, dict) and get_origin(annotation) is dict:
        return {key: _without_nulls(get_args(annotation)[1], value) for key, value in data.items()}
    if isinstance(data, list) and get_origin(annotation) is list:
        return [_without_nulls(get_args(annotation)[0], item) for item in data]
    return data


def _explain(model: type[BaseModel], keys: Keys, fault: Mapping[str, Any]) -> str:
    match fault["type"]:
        case "extra_forbidden" if keys[-1] in REMOVED:
            return f"this key is gone. {REMOVED[keys[-1]]}."
        case "extra_forbidden":
            return f"unknown key. {_hint(model, keys)}"
        case "missing":
            return "is missing. Add it."
        case "value_error":
            return f"{str(fault['ctx']['error']).rstrip('.')}."
        case "model_type" | "dict_type":
            problem = "must be a section of `key: value` lines, or {}"
        case "list_type" | "tuple_type":
            problem = "must be a list, such as [a, b]"
        case "int_parsing" | "float_parsing":
            problem = "must be a number, written like 50000, 0.001 or 5e5, without quotes"
        case _:
            problem = fault["msg"].replace("Input should", "must")
    return f"{problem}, but is {reprlib.repr(fault['input'])}."


def _hint(model: type[BaseModel], keys: Keys) -> str:
    *parents, key = keys
    known = list(getattr(_type_at(model, parents), "model_fields", ()))
    known += difflib.get_close_matches(key, foreign_keys(tuple(parents)) - {key, *known}, n=1, cutoff=0.8)
    if key.isdecimal():
        return "If it is the end of a number, write that with a decimal point and no commas."
    if ":" in key or "=" in key:
        return "Write `key: value`, with a space after the colon."
    homes = [home for home in all_keys(model) if home[-1] == key]
    moved = f"Its place is {dotted(min(homes, key=len))}. " if homes else ""
    return moved + suggest(key, known)


def _bare(annotation: Any) -> Any:
    """The type without `| None` or constraints."""
    while get_origin(annotation) not in (None, dict, list, tuple):
        annotation = get_args(annotation)[0]
    return annotation


def _type_at(annotation: Any, keys: Sequence[str]) -> Any:
    for key in keys:
        fields = getattr(annotation, "model_fields", None)
        annotation = _bare(fields[key].annotation if fields else get_args(annotation)[-1])
    return annotation


def all_keys(model: type[BaseModel]) -> Iterator[Keys]:
    """Every key of a model and of the models in it."""
    for name, field in model.model_fields.items():
        yield (name,)
        if hasattr(inner := _bare(field.annotation), "model_fields"):
            yield from ((name, *keys) for keys in all_keys(inner))


def _switches_taken_for_numbers(given: Any, taken: Any, keys: Keys) -> Iterator[Keys]:
    """pydantic reads `tau: true` as 1."""
    if isinstance(given, bool) and not isinstance(taken, bool):
        yield keys
    elif isinstance(given, dict) and isinstance(taken, dict):
        for key in given.keys() & taken.keys():
            yield from _switches_taken_for_numbers(given[key], taken[key], (*keys, key))
    elif isinstance(given, list) and isinstance(taken, list):
        for index, (mine, theirs) in enumerate(zip(given, taken, strict=False)):
            yield from _switches_taken_for_numbers(mine, theirs, (*keys, str(index)))
