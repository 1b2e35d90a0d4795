"""A game gets a sensor entry, a choice or an action: the brain that carries on, beside one that starts over."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.harness import need
from brains import ActionSpec, BrainSpec, Sensor
from brains.changes import SpecChange
from brains.envs.base import Env, Tick
from brains.envs.scenes import SCENES
from trainer import Trainer

# By edit: the scene, the behaviour, and what it had before.
EDITS = {
    "choice": ("pond", "Fish", {"actions": ActionSpec((2,))}),  # it could turn left only
    "entry": ("pond", "Frog", {"sensors": (Sensor("fly", (1,)), Sensor("pad", (20,), "one_hot"))}),  # no north or south
    "action": ("reach", "Hand", {"actions": ActionSpec(ranges=((-1.0, 1.0),))}),  # it moved along one line
    "masked choice": ("pond", "Frog", {"actions": ActionSpec((4,), masked=True)}),  # it could not hop south
}
RUNS = [("choice", "dqn", 20_000), ("masked choice", "dqn", 6000), ("entry", "dqn", 6000), ("action", "sac", 4000)]


class Version(Env):
    """One behaviour of a scene, as it is or as it was before the edit. The others do nothing."""

    def __init__(self, edit: str, is_edited: bool, seed: int) -> None:
        scene, self._name, before = EDITS[edit]
        self._scene = SCENES[scene](seed=seed)
        whole: BrainSpec = self._scene.specs[self._name]
        self.specs = {self._name: whole if is_edited else replace(whole, **before)}
        self._change = SpecChange(self.specs[self._name], whole)

    def reset(self, train_mode: bool = True) -> Tick:
        return self._shown(self._scene.reset())

    def step(self, actions: dict) -> Tick:
        played = {name: np.zeros((self._scene.arenas, 1), int) for name in self._scene.specs}
        return self._shown(self._scene.step(played | {self._name: self._change.new_actions(actions[self._name])}))

    def _shown(self, tick: Tick) -> Tick:
        while self._name not in tick.rows:
            tick = self._scene.step({name: np.zeros((self._scene.arenas, 1), int) for name in self._scene.specs})
        rows = tick.rows[self._name]
        sensors, masks = self._change.old_sensors(rows.sensors), self._change.old_masks(rows.masks)
        return Tick({self._name: replace(rows, sensors=sensors, masks=masks)})


def edited(edit: str, agent: str, steps: int, seed: int) -> dict:
    """Greedy scores after `steps` in the old game, and then after 0, a tenth, half and all as many in the new one."""

    def score(trainer: Trainer, is_edited: bool) -> float:
        with Trainer(Version(edit, is_edited, 1000 + seed), progress=False) as trial:
            return round(trial.evaluate(trainer.brain_set, 4, deterministic=True)[1], 2)

    def curve(trainer: Trainer) -> list[float]:
        scores = [score(trainer, True)]
        for tenths in (1, 4, 5):
            trainer.train(trainer.brain_set, steps=steps * tenths // 10)
            scores.append(score(trainer, True))
        return scores

    options = {"config": {"default_settings": {"trainer_type": agent}}, "seed": seed, "progress": False}
    with tempfile.TemporaryDirectory() as folder:
        with Trainer(Version(edit, False, seed), **options) as trainer:
            trainer.train(trainer.brain_set, steps=steps)
            before, file = score(trainer, False), trainer.save(Path(folder) / "old.ckpt")
        with Trainer.load(file, Version(edit, True, seed), progress=False) as trainer:
            carried_on = curve(trainer)
    with Trainer(Version(edit, True, seed), **options) as trainer:
        return {"before": before, "carried_on": carried_on, "started_over": curve(trainer)}


def main() -> None:
    for edit, agent, steps in RUNS:
        for seed in range(3):
            need("changes", "changes:edited", edit=edit, agent=agent, steps=steps, seed=seed)
