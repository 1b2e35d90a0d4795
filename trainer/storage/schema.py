"""The types inside a checkpoint. A wrong one is found when it is read, and not hours into the resumed run."""

from collections.abc import Mapping
from numbers import Real
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic_core import to_jsonable_python

_LARGEST = 2**62
_Count = Annotated[int, Field(ge=0, le=_LARGEST)]
_TwoCounts = Annotated[list[_Count], Field(min_length=2, max_length=2)]


class _Part(BaseModel):
    """It may have further keys."""

    model_config = ConfigDict(strict=True, arbitrary_types_allowed=True)


class _Agent(_Part):
    section: dict[str, Any] | None
    has_replay: bool
    state: Any


class _Spec(_Part):
    name: str


class _Brain(_Part):
    name: str
    spec: _Spec | None
    agents: list[_Agent] = Field(min_length=1)


class _Stats(_Part):
    steps: _Count
    summarized: _Count
    recent: list[float]


class _Curriculum(_Part):
    lessons: dict[str, _Count]
    smoothed: dict[str, float]
    scores: dict[str, list[float]]


class _Snapshot(_Part):
    elo: float
    weights: dict[str, np.ndarray | torch.Tensor]


class _SelfPlay(_Part):
    elo: float
    pool: list[_Snapshot]
    opponent: _Count | None
    since: _TwoCounts


class _League(_Part):
    clubs: dict[str, _SelfPlay]
    turn: _TwoCounts


class _Run(_Part):
    steps: _Count
    episodes: _Count
    metric_rows: _Count
    seconds: float = Field(ge=0, le=_LARGEST)
    best: float
    scores: np.ndarray
    ledgers: dict[str, _Stats]
    curriculum: _Curriculum
    league: _League


class _Tree(_Part):
    config: dict[str, Any]
    brains: list[_Brain]
    run: _Run


def check_tree(tree: Mapping[str, Any]) -> None:
    """All but the agents' states."""
    try:
        checked = _Tree.model_validate(tree)
    except ValidationError as error:
        fault = error.errors()[0]
        raise TypeError(f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}") from None
    to_jsonable_python([checked.config, *(agent.section for brain in checked.brains for agent in brain.agents)])
    for self_play in checked.run.league.clubs.values():
        if self_play.opponent is not None and self_play.opponent >= len(self_play.pool):
            raise IndexError("its opponent is not in the pool")


def check_state(stored: Any, fresh: Any, place: str = "state") -> None:
    """An agent's stored state must be made as that of a new agent is. A part such as replay may be left out."""
    if isinstance(fresh, Mapping) and isinstance(stored, Mapping):
        for key in fresh.keys() & stored.keys():
            check_state(stored[key], fresh[key], f"{place}.{key}")
    elif isinstance(fresh, Real):
        is_count = isinstance(fresh, int) or place.endswith(".owed")
        if not isinstance(stored, Real) or (is_count and ".rng." not in place and not 0 <= float(stored) <= _LARGEST):
            raise TypeError(f"{place} must be a number like {fresh}")
    elif isinstance(fresh, np.ndarray | torch.Tensor) and not isinstance(stored, np.ndarray | torch.Tensor):
        raise TypeError(f"{place} must be an array")
    elif isinstance(fresh, Mapping) and stored is not None:
        raise TypeError(f"{place} must be a section")
    elif fresh is None and (isinstance(stored, str | list) or (isinstance(stored, Mapping) and not stored)):
        raise TypeError(f"{place} cannot be {stored!r:.20}")
