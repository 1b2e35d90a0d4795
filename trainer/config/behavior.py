"""One behaviour's settings, resolved from the sections that have a say in it."""

import copy
import re
from collections.abc import Sequence
from typing import Any, Literal

from pydantic import Field, PrivateAttr, field_validator

from agents.registry import AGENTS, choose
from agents.settings import AgentSettings, Model, like
from brains.errors import suggest
from brains.specs import BrainSpec
from brains.trees import Keys, Tree, dotted, find, nest, without
from trainer.config.faults import Places, all_keys, blame, validate
from trainer.config.mlagents import FOREIGN_TRAINERS

TYPES = ["auto", *AGENTS]
MODELS = {name: cls.Settings for name, cls in AGENTS.items() if cls.Settings}
AGENT_SECTIONS = (
    "preset",
    "hyperparameters",
    "network_settings",
    "reward_signals",
    "mirror",
    "behavioral_cloning",
    "team_credit",
)

# By algorithm, the settings that some algorithms have and others lack.
_KEYS: dict[str, set[Keys]] = {
    name: {keys for keys in all_keys(model) if len(keys) == 2} for name, model in MODELS.items()
}
SETTING_KEYS = {keys for model in MODELS.values() for keys in all_keys(model)}
_ALL_KEYS = set.union(*_KEYS.values())


def is_custom(trainer_type: Any) -> bool:
    return isinstance(trainer_type, str) and re.fullmatch(r"[\w.]+:[\w.]+", trainer_type) is not None


class SelfPlaySettings(Model):
    save_steps: int = Field(
        20_000, ge=1, description="Steps between two snapshots of the brain, which become its opponents."
    )
    team_change: int | None = Field(
        None,
        ge=1,
        description="Steps before the other team learns. By default 5 x `save_steps`, at most a tenth of the run.",
    )
    swap_steps: int = Field(2000, ge=1, description="The opponent's steps before another one is drawn.")
    window: int = Field(10, ge=1, description="How many snapshots are kept as opponents.")
    play_against_latest_model_ratio: float = Field(
        0.5, ge=0, le=1, description="The chance that the opponent is the current brain."
    )
    initial_elo: float = Field(1200.0, description="The Elo rating at the start.")

    def turn(self, budget: float) -> float:
        """The steps for which a side learns."""
        return self.team_change or min(5 * self.save_steps, budget / 10)


class BehaviorSettings(Model):
    trainer_type: str = Field("auto", description=f"The algorithm: `{'`, `'.join(TYPES)}`, or your own `MODULE:CLASS`.")
    preset: Literal["paper", "turns"] | None = like(AgentSettings, "preset", None)
    max_steps: int | None = Field(
        None,
        ge=1,
        description="Steps to train, counted over all its agents. By default 500,000, or a built-in scene's.",
    )
    summary_freq: int | None = Field(
        None, ge=1, description="Steps between two points of the training curves. By default automatic."
    )
    checkpoint_interval: int | None = Field(
        None, ge=1, description="Steps between two saves of the run. By default automatic."
    )
    keep_checkpoints: int = Field(5, ge=0, description="How many checkpoints are kept. 0 keeps all.")
    deterministic: bool = Field(False, description="Always take the best action. In training, nothing is explored.")
    init_path: str | None = Field(None, description="A run or model for this brain alone to start from.")
    self_play: SelfPlaySettings | None = Field(
        None, description="Play against earlier versions of itself. `{}` turns it on."
    )
    hyperparameters: Tree | None = None
    network_settings: Tree | None = None
    reward_signals: Tree | None = None
    mirror: Tree | None = None
    behavioral_cloning: Tree | None = None
    team_credit: bool | None = like(AgentSettings, "team_credit", None)
    _agent: AgentSettings | None = PrivateAttr(None)

    @property
    def agent(self) -> AgentSettings | None:
        """The `AGENT_SECTIONS` as a built-in algorithm takes them. A user's class validates its own."""
        return self._agent

    def with_buffer_size(self, steps: int) -> "BehaviorSettings":
        changed = self.model_copy(update={"hyperparameters": (self.hyperparameters or {}) | {"buffer_size": steps}})
        changed._agent = self._agent and self._agent.changed({"hyperparameters": {"buffer_size": steps}})
        return changed

    @field_validator("max_steps", mode="before")
    @classmethod
    def _may_be_quoted(cls, steps: Any) -> Any:
        """Tools that rewrite YAML take 5e5 for text, and mlagents-learn accepts it so."""
        return float(steps) if isinstance(steps, str) and re.fullmatch(r"\d+\.?\d*[eE]\+?\d+", steps) else steps

    @field_validator("keep_checkpoints", mode="before")
    @classmethod
    def _negative_keeps_all(cls, count: Any) -> Any:
        """As in mlagents-learn."""
        return 0 if type(count) is int and count < 0 else count

    @field_validator("trainer_type")
    @classmethod
    def _is_an_agent(cls, name: str) -> str:
        if name in FOREIGN_TRAINERS:
            raise ValueError(f"this trainer has no {name}. Use `auto`, or name an algorithm, as with `--agent dqn`")
        if name not in TYPES and not is_custom(name):
            raise ValueError(f"unknown algorithm {name!r}. {suggest(name, TYPES)} Your own is written MODULE:CLASS")
        return name

    def agent_keywords(self) -> dict[str, Any]:
        """What was set for the agent, as the keywords of its class."""
        if self.trainer_type == "random":
            return {}
        names = AGENT_SECTIONS if is_custom(self.trainer_type) else ("max_steps", *AGENT_SECTIONS)
        keywords = {name: copy.deepcopy(value) for name in names if (value := getattr(self, name)) is not None}
        return {**keywords.pop("hyperparameters", {}), **keywords} if is_custom(self.trainer_type) else keywords

    def spelled_out(self) -> Tree:
        """These settings as a section, with every default that has a value."""
        section = self.model_dump(exclude_none=True)
        return section | (self._agent.model_dump(mode="json", exclude_none=True) if self._agent else {})


def free_form_keys(section: Tree) -> list[Keys]:
    """The hyperparameters in a section that none of our algorithms has."""
    given = section.get("hyperparameters")
    keys = [("hyperparameters", key) for key in given] if isinstance(given, dict) else []
    return [key for key in keys if key not in _ALL_KEYS]


def resolve(
    section: Tree, places: Places, roots: Sequence[Keys], spec: BrainSpec | None = None
) -> tuple[BehaviorSettings, dict[Keys, str]]:
    """The settings in a merged section, and the keys that were left out, each with an algorithm that has it.

    `auto` becomes the algorithm for `spec`, or without one for discrete actions.
    """
    for key in [key for key in section if key not in BehaviorSettings.model_fields]:
        for home in sorted((keys for keys in SETTING_KEYS if keys[-1] == key), key=len):
            raise blame(places, roots, (key,), f"unknown key. Its place is {dotted(home)}.")
    settings = validate(BehaviorSettings, section, places, roots)
    if is_custom(settings.trainer_type):
        return settings, {}

    sections = {name: section[name] for name in AGENT_SECTIONS if name in section}
    given = {keys for keys in _ALL_KEYS if find(sections, keys) is not None}
    telling = given & (_KEYS["dqn"] | _KEYS["sac"])
    fitting = [name for name, keys in _KEYS.items() if telling <= keys]
    chosen = choose(settings.trainer_type, spec, ("network_settings", "memory") in given, fitting)
    settings = settings.model_copy(update={"trainer_type": chosen})
    agent = chosen if chosen in MODELS else "dqn"  # a random brain uses no settings, but a misspelt one is a mistake
    left_out = {}
    for keys in sorted(_ALL_KEYS - _KEYS[agent]):
        if keys in given:
            left_out[keys] = next(other for other in MODELS if keys in _KEYS[other])
        if isinstance(sections.get(keys[0]), dict):
            sections = without(sections, nest(keys, None))
    model = validate(MODELS[agent], sections | {"max_steps": settings.max_steps}, places, roots)
    checked = model.model_dump(mode="json", exclude_unset=True)
    if settings.trainer_type == "random":
        return settings.model_copy(update=dict.fromkeys(AGENT_SECTIONS)), {}
    # An empty `mirror` is still a mirror; the other sections say nothing when they are empty.
    update = {name: checked.get(name) or None for name in AGENT_SECTIONS}
    update |= {name: checked.get(name) for name in ("mirror", "team_credit")}
    settings = settings.model_copy(update=update)
    settings._agent = model
    return settings, left_out
