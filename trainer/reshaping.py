"""A run goes on in a game whose sensors or actions have changed: after a new Play in the Editor, or on a resume."""

import logging
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from agents.base import Agent
from agents.inheritance import Inheritance, Mismatch, default_buffer_size
from brains.brain import Brain, BrainSet
from brains.changes import SpecChange
from brains.errors import UserError
from brains.recordings import episodes_for
from brains.specs import BrainSpec
from brains.trees import Tree, find, merge, nest, without
from trainer import restore
from trainer.config import RunConfig, load_config
from trainer.config.parameters import behavior_name
from trainer.storage.checkpoint import Checkpoint
from trainer.storage.metrics import GAME_CHANGED
from trainer.training.saving import RunWriter, Saver
from trainer.training.self_play import League
from trainer.training.state import RunState
from trainer.training.teaching import give_teacher, teacher_of

log = logging.getLogger(__name__)

_ENCODERS = "network_settings", "encoders"


class Reshaping:
    """One brain's way from the game that it learned to that of `spec`.

    `recipes` are its agents as a checkpoint describes them, and `before` is the config that they learned with.
    """

    def __init__(self, former: Brain, recipes: list[Tree], before: RunConfig, spec: BrainSpec) -> None:
        self.name = spec.name
        self._former, self._recipes, self._before, self._spec = list(former.agents), recipes, before, spec
        self._change = SpecChange(self._former[0].spec, spec)
        self._notes: list[str] = []  # on the settings that could not stay

    def refit(self, config: RunConfig, scene_mirrors: Mapping[str, Any]) -> RunConfig:
        """The config less what held for the old game alone."""
        own, old = (each.behavior(self.name).spelled_out() for each in (config, self._before))
        edits = self._edits(own, old, scene_mirrors.get(self.name) if config.run_settings.mirror else None)
        tree, key = config.to_dict(), behavior_name(self.name)
        if find(edits, _ENCODERS) is not None:  # which would else be joined with the old keys
            tree["default_settings"] = without(tree.get("default_settings", {}), nest(_ENCODERS, None))
        tree["behaviors"][key] = _edited(tree["behaviors"].get(key, {}), edits)
        return load_config(base=tree, notes=False)

    def new_agents(self, config: RunConfig) -> list[Agent]:
        """Agents for the new game, made by the refitted config. They have learned nothing yet."""
        agents = []
        for number, recipe in enumerate(self._recipes):
            own = {key: tree for key in ("section", "settings") if (tree := recipe[key])}
            own = {key: _edited(tree, self._edits(tree, tree, None)) for key, tree in own.items()}
            try:
                agents.append(restore.remake(self.name, self._spec, number, recipe | own, config, learning=True))
            except UserError as error:
                raise UserError(f"{error}\n{self._refusal()}") from error
        return agents

    def _edits(self, own: Tree, old: Tree, scene_mirror: Any) -> Tree:
        """What a section needs for the new game. A value that differs from the `old` one was written for that game."""
        edits: Tree = {}
        if own.get("mirror") is not None and own["mirror"] == old.get("mirror"):
            edits["mirror"] = scene_mirror
            if scene_mirror is None:  # even one that still fits would leave the new entries unmirrored
                self._notes.append("mirror: off, as it describes the old game. Use trainer inspect --find-mirror")
        if (paths := find(own, ("behavioral_cloning", "demo_path"))) and not self._has_recordings(paths):
            edits["behavioral_cloning"] = None
            self._notes.append("recordings: left out, as they are of the old game")
        if (size := find(own, ("hyperparameters", "buffer_size"))) and size == default_buffer_size(self._former[0]):
            edits["hyperparameters"] = {"buffer_size": None}  # an added camera may allow far fewer steps
        if (encoders := find(own, _ENCODERS)) and encoders == find(old, _ENCODERS):
            pairs, sensors = self._change.pairs, self._spec.sensors
            indices = {self._change.old.sensor_index(key, "encoders"): made for key, made in encoders.items()}
            edits |= nest(_ENCODERS, {sensors[pairs[at]].name: made for at, made in indices.items() if at in pairs})
        return edits

    def _has_recordings(self, paths: Any) -> bool:
        try:
            episodes_for(self._spec, [paths] if isinstance(paths, str) else paths)
        except UserError:
            return False
        return True

    def carry_on(self, agents: list[Agent], run: RunState) -> None:
        """These agents take over what was learned, and the brain in the run. A refusal changes nothing."""
        pairs = list(zip(self._former, agents, strict=True))
        try:
            heirs = [Inheritance(old, new) for old, new in pairs if old.has_budget]
        except Mismatch:
            if not self._change.is_none:
                raise UserError(self._refusal()) from None
            heirs = []  # only names have changed, so a user's own algorithm can take its whole state
            for old, new in pairs:
                new.load_state_dict(old.state_dict())
            log.warning("The game has changed for %r, whose algorithm goes on as it is: %s.", self.name, self._change)
        for heir in heirs:
            heir.carry_on()
        brain = run.brain_set[self.name]
        teacher, brain.agents = teacher_of(brain), agents
        if teacher:  # it goes by what it knows of the game
            give_teacher(brain, teacher)
        stats = run.stats_of(self.name)
        stats.forget_scores(stats.steps)
        if heirs:
            _convert_snapshots(run.league, self.name, heirs[0])
            notes = [*dict.fromkeys(self._notes), *heirs[0].notes(), "replay buffer: emptied"]
            restore.list_changes(f"The game has changed for {self.name!r}", heirs[0], notes)

    def _refusal(self) -> str:
        return (
            f"The game has changed for {self.name!r}, and its {type(self._former[0]).__name__} cannot follow: "
            f"{self._change}. Nothing is lost. Undo the change and use --resume, or start a new run."
        )


def since_checkpoint(stored: Checkpoint, specs: Mapping[str, BrainSpec], trusted: bool) -> dict[str, Reshaping]:
    """A `Reshaping` for each behaviour that is not as the checkpoint's brain learned it."""
    changed = {}
    for spec in [change.new for change in restore.changes_since(stored, specs) if not change.keeps_steps]:
        former = restore.former_brain(stored, spec.name, trusted, with_replay=True)  # for the rewards that it holds
        recipes = stored.brains[spec.name]["agents"]
        changed[spec.name] = Reshaping(former, recipes, stored.run_config, spec)
    return changed


def in_run(saver: Saver, specs: Sequence[BrainSpec]) -> dict[str, Reshaping]:
    """A `Reshaping` for each brain of a run under way whose behaviour now has one of these specs."""
    brain_set, recipes = saver.run.brain_set, {brain["name"]: brain["agents"] for brain in saver.tree()["brains"]}
    specs = [spec for spec in specs if spec.name in brain_set]
    return {spec.name: Reshaping(brain_set[spec.name], recipes[spec.name], saver.config(), spec) for spec in specs}


def carry_on(changed: Mapping[str, Reshaping], heirs: BrainSet, run: RunState) -> None:
    """The agents of the `heirs` take over in the run."""
    for name, each in changed.items():
        each.carry_on(heirs[name].agents, run)
        # Without the stored steps, there are no earlier rewards to compare with.
        run.starts.pending = [start for start in run.starts.pending if start.brain != name]
        run.starts.upcoming = [start for start in run.starts.upcoming if start.brain != name]
        run.starts.lesson_began.pop(name, None)


def mark(changed: Collection[str], run: RunState, writer: RunWriter | None) -> None:
    """Scores of the old game do not compare, so the best starts afresh. The folder keeps the run as it was."""
    if not changed:
        return
    run.best = -math.inf
    if writer:
        kept = writer.keep_earlier()
        writer.mark_change({name: run.stats_of(name).steps for name in changed}, {GAME_CHANGED: 1.0}, run.steps)
        if kept:
            log.warning("The best checkpoint starts afresh. The earlier checkpoints are kept in %s.", kept)


def _edited(section: Tree, edits: Tree) -> Tree:
    """A mirror and the encoders are replaced whole."""
    whole = {"mirror": None} if "mirror" in edits else {}
    whole |= nest(_ENCODERS, None) if find(edits, _ENCODERS) is not None else {}
    return merge(without(section, whole), edits)


def _convert_snapshots(league: League, name: str, heir: Inheritance) -> None:
    """Convert the self-play snapshots.

    The league then rebuilds the brain from its stored state, as it does on a resume.
    """
    state = league.state_dict()
    clubs: dict[str, Mapping[str, Any]] = state["clubs"]
    if (club := clubs.pop(name, None)) and heir.transfer:
        clubs[name] = {**club, "pool": [each | {"weights": heir.transfer(each["weights"])} for each in club["pool"]]}
    league.brains.clear()
    league.load_state_dict(state)
