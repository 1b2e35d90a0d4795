"""Rewrites the reference at the end of config.md from the settings models: python docs/make_config_reference.py"""

import json
from collections.abc import Iterator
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


def rows(model: type[BaseModel]) -> Iterator[list[str]]:
    for name, field in model.model_fields.items():
        yield [f"`{name}`", values(field), default(field), field.description or "See below."]


def agent_rows(section: str) -> Iterator[list[str]]:
    """One table for all agents, which says where they differ."""
    fields = {agent: model.model_fields[section].annotation.model_fields for agent, model in MODELS.items()}
    for name in dict.fromkeys(name for own in fields.values() for name in own):
        owners = {agent: own[name] for agent, own in fields.items() if name in own}
        first = next(iter(owners.values()))
        others = [f"{agent}: {default(field)}" for agent, field in owners.items() if field.default != first.default]
        only = "" if len(owners) == len(MODELS) else f"Only {', '.join(owners)}. "
        yield [f"`{name}`", values(first), ", ".join(filter(None, [default(first), *others])), only + first.description]


def page() -> str:
    lines = [PAGE.read_text(encoding="utf-8").partition(MARK)[0] + MARK]
    for title, model in SECTIONS.items():
        lines += ["", f"### {title}", "", "| Key | Values | Default | Meaning |", "|---|---|---|---|"]
        for row in rows(model) if model else agent_rows(title.strip("`")):
            lines.append("| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8", newline="\n")
