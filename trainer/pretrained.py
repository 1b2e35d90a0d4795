"""Starts new brains from a run, a checkpoint or models. Weights that fit are copied, and any other policy teaches."""

import logging
from collections.abc import Collection
from pathlib import Path
from typing import Any

from agents.base import Pupil, policy_of
from brains.brain import Brain, BrainSet
from brains.changes import SpecChange
from brains.errors import UserError, suggest
from brains.specs import BrainSpec
from brains.trees import Tree, find, merge, without
from trainer import restore
from trainer.config import RunConfig
from trainer.config.behavior import MODELS
from trainer.config.parameters import behavior_name
from trainer.models import Model, Models, holds_models
from trainer.storage.checkpoint import Checkpoint
from trainer.training.teaching import AdaptedModel, Teacher, give_teacher

log = logging.getLogger(__name__)


class Pretrained:
    """What `initialize_from` and each `init_path` name, read once. Without `has_game`, nothing can teach.

    The methods' `behaviours` are the names of all in the game, by which a lone model of any name finds its own.
    """

    def __init__(self, config: RunConfig, has_game: bool) -> None:
        self._config, self._has_game = config, has_game
        self._sources: dict[Path, Checkpoint | Models] = {}
        self._used: set[Path] = set()

    def defaults(self, spec: BrainSpec, behaviours: Collection[str]) -> dict[str, Any]:
        """Settings for a new brain, under all that the user wrote: the source's own, or ones that can follow it."""
        name, source = spec.name, self._source(spec.name)
        written = merge(self._config.default_settings, self._config.behaviors.get(behavior_name(name), {}))
        if isinstance(source, Checkpoint):
            kind = find(source.config, ("behaviors", name, "trainer_type"))
            return {"trainer_type": kind, **self._shape(source, spec, written)} if kind in MODELS else {}
        model = source and self._model(source, name, behaviours)
        is_free = written.get("trainer_type", "auto") == "auto"
        return {"network_settings": {"memory": {}}} if model and model.memory_size and is_free else {}

    def _shape(self, source: Checkpoint, spec: BrainSpec, written: Tree) -> Tree:
        """The settings that shape the stored brain's network, less those that the game or the user rules out."""
        old = source.run_config.behavior(spec.name).spelled_out()
        if written.get("preset", old.get("preset")) != old.get("preset"):  # which asks for a network of its own
            return {}
        network, kind = dict(old["network_settings"]), old["trainer_type"]
        if written.get("trainer_type", kind) not in ("auto", kind, kind.removeprefix("recurrent_")):
            network.pop("memory", None)
        [change] = restore.changes_since(source, {spec.name: spec})
        if not change.is_none:  # these two describe the old game's sensors
            network = without(network, {"board": None, "encoders": None})
        elif find(written, ("network_settings", "encoders")) is not None:
            del network["encoders"]
        heads = {key: value for key, value in old["hyperparameters"].items() if key in restore.SHAPING_HYPERPARAMETERS}
        shape = {"network_settings": network, "hyperparameters": heads}
        if network.get("encoders"):
            source.check_trust({"behaviors": {spec.name: shape}}, self._config.checkpoint_settings.trust)
        return shape

    def start(self, brain: Brain, behaviours: Collection[str]) -> None:
        """Give a new brain its first weights, or a teacher."""
        source, name, trusted = self._source(brain.name), brain.name, self._config.checkpoint_settings.trust
        if isinstance(source, Checkpoint):
            if name in source.brains:
                self._used.add(source.path)
            if restore.can_copy(source, brain, trusted) or not self._has_game or not _is_pupil(brain):
                restore.take_weights(source, brain, trusted)  # which says why not, if it cannot
            else:
                log.info("%s: %s.", source.path, restore.why_not_copied(source, brain))
                self._teach(brain, _exported(source, name, trusted), source.specs[name])
        elif source and not (model := self._model(source, name, behaviours)):
            log.warning("%r starts afresh, as %s lacks it. %s", name, source.path, suggest(name, source.files))
        elif source and model:
            self._used.add(source.path)
            self._check_pupil(brain, model)
            if any(agent.has_budget for agent in brain.agents):
                self._teach(brain, model, _known_to(model, brain.agents[0].spec))

    def check(self, brain_set: BrainSet) -> None:
        """A source that has none of the brains was named by mistake."""
        for source in self._sources.values():
            names = source.names() if isinstance(source, Checkpoint) else list(source.files)
            if source.path not in self._used and not set(names) & set(brain_set.names()):
                raise UserError(f"{source.path} has none of this environment's brains. It has: {', '.join(names)}.")

    def _source(self, name: str) -> Checkpoint | Models | None:
        place = self._config.checkpoint_settings
        if place.resume or not (named := self._config.behavior(name).init_path or place.initialize_from):
            return None
        run = Path(place.results_dir) / named
        path = run if run.exists() or not (Path(named).exists() or holds_models(named)) else Path(named)
        if path not in self._sources:
            self._sources[path] = Models(path) if holds_models(path) else Checkpoint(path)
        return self._sources[path]

    def _model(self, models: Models, name: str, behaviours: Collection[str]) -> Model | None:
        """A behaviour's own `init_path` may name a file of any name."""
        is_own = self._config.behavior(name).init_path != self._config.behavior("").init_path
        return models.model_for(name, [name] if is_own else {*behaviours, name})

    def _teach(self, brain: Brain, model: Model, known: BrainSpec) -> None:
        """`known` is the behaviour as the model knows it. Where nothing will be learned, the model itself plays."""
        name, game = brain.name, brain.agents[0].spec
        change = SpecChange(known, game)
        old, new = known.actions, game.actions
        if not (change.keeps_a_sensor and ((old.branches and new.branches) or (old.ranges and new.ranges))):
            raise UserError(
                f"{model.path} cannot teach {name!r}, as it has no sensor, or no action, in common with the game: "
                f"{change}. Use the version of the game that it was trained in."
            )
        if not change.is_none:
            log.warning(
                "%s learned another version of %r, and uses only the sensors and actions that it knows: %s.",
                model.path,
                name,
                change,
            )
        if self._config.checkpoint_settings.inference:
            brain.agents = [AdaptedModel(model, known, game, self._config.behavior(name).deterministic)]
        else:
            give_teacher(brain, Teacher(model.data, known, str(model.path)))

    def _check_pupil(self, brain: Brain, model: Model) -> None:
        if not self._has_game:
            raise UserError(f"{model.path} can teach only in a game, and this run has only recordings. Add --env.")
        if any(agent.has_budget for agent in brain.agents) and not _is_pupil(brain):
            kind = type(brain.agents[0]).__name__
            raise UserError(f"{model.path} cannot teach {kind}, which cannot learn by imitation. Use dqn, r2d2 or sac.")


def _is_pupil(brain: Brain) -> bool:
    return all(agent.spec and isinstance(agent, Pupil) for agent in brain.agents)


def _exported(stored: Checkpoint, name: str, trusted: bool) -> Model:
    """A stored brain as the model that it would ship."""
    from trainer.export.graph import unity_model

    agent = restore.former_brain(stored, name, trusted).agents[0]
    if not (policy := policy_of(agent)):
        raise UserError(
            f"{stored.path}: its {name!r} is a {type(agent).__name__}, which has none of this trainer's networks to "
            "copy or to teach with. Record its play with `trainer evaluate --record`, and train with --demo."
        )
    return Model(stored.path, unity_model(policy, name).SerializeToString())


def _known_to(model: Model, game: BrainSpec) -> BrainSpec:
    """The behaviour as the model knows it: the game's, or else that of another version of the game."""
    try:
        model.inputs_for(game)
    except UserError:
        own = model.spec(game.name)
        # A file of version 2 joins its vectors and its branches, so nothing tells which of them have changed.
        if model.version == 2 or not SpecChange(own, game).keeps_a_sensor:
            raise
        return own
    return game
