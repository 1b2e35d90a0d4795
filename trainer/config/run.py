"""A whole run's config."""

from collections.abc import Iterable, Mapping
from dataclasses import fields
from typing import Any

from pydantic import Field, PrivateAttr, field_validator
from pydantic_core import to_jsonable_python

from agents.settings import Model
from brains.envs.base import EnvOptions
from brains.specs import BrainSpec
from brains.trees import Keys, Tree, dotted, find, merge, nest, only_nulls, without
from trainer.config.behavior import AGENT_SECTIONS, BehaviorSettings, free_form_keys, is_custom, resolve
from trainer.config.faults import Places
from trainer.config.parameters import Lessons, behavior_name
from trainer.config.reader import dump
from trainer.config.sections import CheckpointSettings, EngineSettings, EnvSettings, RunSettings, TorchSettings

FORMAT_VERSION = 3


class RunConfig(Model):
    """Made by `load_config`. The behaviours' sections hold only what was set; `behavior` resolves them."""

    format_version: int = Field(FORMAT_VERSION, ge=1, description="Optional. A newer format is refused.")
    default_settings: Tree = Field({}, description="Settings for every behaviour.")
    behaviors: dict[str, Tree] = Field({}, description="Settings for one behaviour, under its Behavior Name.")
    env_wrappers: list[Any] = Field(
        [], description="Changes to observations or rewards: each a name, or `name: {arguments}`."
    )
    environment_parameters: dict[str, Lessons] = Field(
        {}, description="Values that the game reads, by name: a number, sampler or curriculum."
    )
    env_settings: EnvSettings = EnvSettings()
    engine_settings: EngineSettings = EngineSettings()
    checkpoint_settings: CheckpointSettings = CheckpointSettings()
    torch_settings: TorchSettings = TorchSettings()
    run_settings: RunSettings = RunSettings()
    _places: Places = PrivateAttr(default_factory=dict)
    _cleared: Tree = PrivateAttr(default_factory=dict)
    _resolved: dict[str, tuple[BehaviorSettings, dict[Keys, str]]] = PrivateAttr(default_factory=dict)

    @field_validator("env_wrappers")
    @classmethod
    def _one_wrapper_an_item(cls, wrappers: list[Any]) -> list[Any]:
        for number, wrapper in enumerate(wrappers, 1):
            if not (isinstance(wrapper, str) or (isinstance(wrapper, dict) and len(wrapper) == 1)):
                raise ValueError(f"item {number} must be a name, or one name with its arguments indented below it")
        return wrappers

    def __eq__(self, other: object) -> bool:
        """Where the settings were written does not matter."""
        return isinstance(other, RunConfig) and self.model_dump() == other.model_dump()

    @property
    def cleared(self) -> Tree:
        """The keys of the run that were set to null, which undoes what a resumed run stored."""
        return self._cleared

    def behavior(self, name: str, defaults: Mapping[str, Any] = {}, spec: BrainSpec | None = None) -> BehaviorSettings:
        """The settings of any behaviour, named in the config or not. `defaults` are the weakest section."""
        return self.resolve(behavior_name(name), defaults, spec)[0]

    def resolve(
        self, name: str | None, defaults: Mapping[str, Any] = {}, spec: BrainSpec | None = None
    ) -> tuple[BehaviorSettings, dict[Keys, str]]:
        """A behaviour's settings, or with None the default ones, and what was left out, and which algorithm has it."""
        inherited, own = self.default_settings, {} if name is None else self.behaviors.get(name, {})
        scene = to_jsonable_python(dict(defaults))
        left_out: dict[Keys, str] = {}
        if is_custom(merge(inherited, own).get("trainer_type")):  # a scene's settings are for our algorithms
            scene = without(scene, dict.fromkeys(set(AGENT_SECTIONS) - {"mirror"}))
        elif is_custom(inherited.get("trainer_type")):
            left_out = dict.fromkeys(free_form_keys(inherited), str(inherited["trainer_type"]))
            for keys in left_out:
                inherited = without(inherited, nest(keys, None))
        roots: list[Keys] = [("default_settings",)] if name is None else [("behaviors", name), ("default_settings",)]
        section = merge(scene, merge(inherited, own))
        if (key := repr([section, spec])) not in self._resolved:  # behaviours that set nothing share the defaults'
            self._resolved[key] = resolve(section, self._places, roots, spec)
        settings, others = self._resolved[key]
        return settings, left_out | others

    def named_behaviors(self) -> dict[str, str]:
        """Each behaviour that a section, a flag or a lesson names, with the place that does."""
        mentions: dict[str, Keys] = {name: ("behaviors", name) for name in self.behaviors}
        for parameter, lessons in self.environment_parameters.items():
            for index, lesson in enumerate(lessons.curriculum):
                if criteria := lesson.completion_criteria:
                    keys = ("environment_parameters", parameter, "curriculum", str(index), "completion_criteria")
                    mentions.setdefault(criteria.behavior, (*keys, "behavior"))
        return {
            name: f"{dotted(keys)} ({self._places[keys]})" if keys in self._places else dotted(keys)
            for name, keys in mentions.items()
        }

    def demo_paths(self) -> dict[str, list[str]]:
        """By the name of each behaviour that has recordings. The name "" stands for all others."""
        sections = {name: merge(self.default_settings, own) for name, own in {"": {}, **self.behaviors}.items()}
        given = {name: find(section, ("behavioral_cloning", "demo_path")) for name, section in sections.items()}
        return {name: paths if isinstance(paths, list) else [paths] for name, paths in given.items() if paths}

    def env_options(self) -> EnvOptions:
        """The options of the first environment instance."""
        shared = {option.name for option in fields(EnvOptions)}
        return EnvOptions(**self.env_settings.model_dump(include=shared), **self.engine_settings.model_dump())

    def to_dict(self) -> Tree:
        """What was set, as plain data that `load_config(base=...)` reads back."""
        tree = to_jsonable_python(self.model_dump(exclude_unset=True))
        parameters = {name: _shortest(given["curriculum"]) for name, given in tree["environment_parameters"].items()}
        return {"format_version": FORMAT_VERSION, **tree, "environment_parameters": parameters}

    def to_yaml(self, names: Iterable[str] = (), defaults: Mapping[str, Mapping[str, Any]] = {}) -> str:
        """The config with its defaults spelled out, for its behaviours and `names`. `defaults` are by behaviour."""
        tree = to_jsonable_python(self.model_dump())
        tree["environment_parameters"] = self.to_dict()["environment_parameters"]
        for name in dict.fromkeys([*self.behaviors, *map(behavior_name, names)]):
            settings = self.behavior(name, defaults.get(name, {}))
            tree["behaviors"][name] = _with_nulls(settings.spelled_out(), self.behaviors.get(name, {}))
        if not tree["behaviors"]:
            tree["default_settings"] = _with_nulls(self.resolve(None)[0].spelled_out(), self.default_settings)
        return dump(tree)


def _with_nulls(section: Tree, written: Tree) -> Tree:
    """A null must stay, as it undoes a weaker section's value. The keys keep their order."""
    return merge(merge(section, only_nulls(written)), section)


def _shortest(lessons: list[Tree]) -> Any:
    """A parameter as a user would write it."""
    for lesson in lessons:
        if lesson["value"]["sampler_type"] == "constant" and list(lesson["value"]["sampler_parameters"]) == ["value"]:
            lesson["value"] = lesson["value"]["sampler_parameters"]["value"]
    return lessons[0]["value"] if len(lessons) == 1 and list(lessons[0]) == ["value"] else {"curriculum": lessons}
