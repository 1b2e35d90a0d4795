"""Rewrites the reference at the end of config.md from the settings models: python docs/make_config_reference.py"""

import json
from collections import defaultdict
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Literal, Union, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from agents import settings
from trainer.config import BehaviorSettings, RunConfig, SelfPlaySettings, parameters
from trainer.config.behavior import MODELS

PAGE = Path(__file__).with_name("config.md")
MARK = "<!-- make_config_reference.py writes the rest of this page. -->"
SECTIONS = {
    "A behaviour": BehaviorSettings,
    "`hyperparameters`": None,
    "`network_settings`": None,
    "`network_settings.memory`": settings.Memory,
    "`reward_signals.extrinsic`": settings.Extrinsic,
    "`reward_signals.rnd`": settings.RND,
    "`reward_signals.rnd.network_settings`": settings.RNDNetwork,
    "`mirror`": settings.Mirror,
    "A rule in `mirror`": settings.SensorMirror,
    "`behavioral_cloning`": settings.BehavioralCloning,
    "`self_play`": SelfPlaySettings,
    "The top level": RunConfig,
    **{
        f"`{name}`": type(field.default)
        for name, field in RunConfig.model_fields.items()
        if isinstance(field.default, BaseModel)
    },
    "A sampler": parameters.Value,
    "`sampler_parameters`": parameters.SamplerParameters,
    "A lesson": parameters.Lesson,
    "`completion_criteria`": parameters.CompletionCriteria,
}
KINDS = {bool: "true, false", int: "integer", float: "number", str: "text", list: "list", tuple: "list"}
BOUNDS = {"gt": ">", "ge": "≥", "lt": "<", "le": "≤"}


def values(field: FieldInfo) -> str:
    kind = field.annotation
    while get_origin(kind) in (Union, UnionType, Annotated):
        kind = next(option for option in get_args(kind) if option is not NoneType)
    if get_origin(kind) is Literal:
        return ", ".join(get_args(kind))
    limits = [
        (sign, getattr(rule, name)) for rule in field.metadata for name, sign in BOUNDS.items() if hasattr(rule, name)
    ]
    # A limit that only keeps a number within 32 bits is of no interest.
    bounds = ", ".join(f"{sign} {limit:.10g}" for sign, limit in limits if abs(limit) < 10**9)
    return f"{KINDS.get(get_origin(kind) or kind, 'section')} {bounds}".strip()


def default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    return "" if field.default is None or isinstance(field.default, BaseModel) else f"`{json.dumps(field.default)}`"


def row(name: str, field: FieldInfo, defaults: str) -> str:
    cells = [f"`{name}`", values(field), defaults, field.description]
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def table(rows: list[str]) -> list[str]:
    return ["", "| Key | Values | Default | Meaning |", "|---|---|---|---|", *rows]


def own_table(model: type[BaseModel]) -> list[str]:
    """A key without a description is a section, which has a table of its own."""
    fields = model.model_fields.items()
    lines = table([row(name, field, default(field)) for name, field in fields if field.description])
    sections = ", ".join(f"`{name}`" for name, field in fields if not field.description)
    return lines + ["", f"It also holds {sections}."] * bool(sections)


def algorithm_tables(section: str) -> list[str]:
    """A table for the keys that all algorithms have, and one for each smaller set of algorithms."""
    fields = {kind: model.model_fields[section].annotation.model_fields for kind, model in MODELS.items()}
    groups = defaultdict(list)
    for name in dict.fromkeys(name for own in fields.values() for name in own):
        owners = {kind: own[name] for kind, own in fields.items() if name in own}
        groups[tuple(owners)].append(row(name, next(iter(owners.values())), defaults_of(owners)))
    lines = table(groups.pop(tuple(MODELS)))
    for kinds, rows in groups.items():
        lines += ["", f"Only for {', '.join(kinds)}:", *table(rows)]
    return lines


def defaults_of(owners: dict[str, FieldInfo]) -> str:
    """The first algorithm's default, and those that differ. Recurrent SAC is named only where it differs from SAC."""
    shown = {kind: default(field) for kind, field in owners.items()}
    first = next(iter(shown.values()))
    usual = {"recurrent_sac": shown.get("sac", first)}
    others = [f"{kind}: {value}" for kind, value in shown.items() if value != usual.get(kind, first)]
    return ", ".join(filter(None, [first, *others]))


def page() -> str:
    lines = [PAGE.read_text(encoding="utf-8").partition(MARK)[0] + MARK]
    for title, model in SECTIONS.items():
        lines += ["", f"### {title}", *(own_table(model) if model else algorithm_tables(title.strip("`")))]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8", newline="\n")
