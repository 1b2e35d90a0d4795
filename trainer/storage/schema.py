"""The types inside a checkpoint. A wrong one is found when it is read, and not hours into the resumed run."""

import math
import reprlib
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
    """A part of a checkpoint. It may have further keys."""

    model_config = ConfigDict(strict=True, arbitrary_types_allowed=True)


class _Agent(_Part):
    section: dict[str, Any] | None
    settings: dict[str, Any] | None
    has_replay: bool
    state: Any


class _Spec(_Part):
    name: str


class _Brain(_Part):
    name: str
    spec: _Spec | None
    interface: dict[str, Any] | None
    agents: list[_Agent] = Field(min_length=1)


class _Stats(_Part):
    steps: _Count
    summarized: _Count


class _Curriculum(_Part):
    lessons: dict[str, _Count]
    smoothed: dict[str, float]
    scores: dict[str, list[float]]
    group_scores: dict[str, list[float]]


class _Snapshot(_Part):
    elo: float
    weights: dict[str, np.ndarray | torch.Tensor] = Field(min_length=1)


class _SelfPlay(_Part):
    elo: float
    handicaps: dict[int, float]
    pool: list[_Snapshot] = Field(min_length=1)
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
    """Check all but the agents' states."""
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
    """An agent's stored state must be made as that of a new agent is.

    A part such as the replay buffer may be left out.
    """
    if isinstance(fresh, Mapping):
        fits = stored is None or isinstance(stored, Mapping)
        if fits and stored and "bit_generator" not in fresh:  # numpy checks a generator's state
            for key in filter(stored.__contains__, fresh):
                check_state(stored[key], fresh[key], f"{place}.{key}")
    elif isinstance(fresh, list | tuple):
        fits = isinstance(stored, list | tuple) and len(stored) == len(fresh)
        for index in range(len(fresh) if fits else 0):
            check_state(stored[index], fresh[index], f"{place}.{index}")
    elif isinstance(fresh, np.ndarray | torch.Tensor):
        fits = isinstance(stored, np.ndarray | torch.Tensor) and stored.ndim == fresh.ndim
    elif isinstance(fresh, int):  # a count or a switch
        fits = type(stored) is type(fresh) and 0 <= stored <= _LARGEST
    elif isinstance(fresh, float) and not place.endswith(".reported"):
        fits = isinstance(stored, Real) and not math.isnan(stored)
    else:  # what a new agent lacks, its own `load_state_dict` has to check
        fits = isinstance(stored, str) or not isinstance(fresh, str)
    if not fits:
        raise TypeError(f"{place} cannot be {reprlib.repr(stored)}")
