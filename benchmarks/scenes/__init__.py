"""Unity's example scenes, rebuilt from their rules and numbers. They have neither Unity's physics nor its renderer.

`python -m benchmarks.scenes --help` lists what can be done with them. To train on one without the wire:

    trainer train --env python:benchmarks.scenes:make --env-args scene=PushBlock seed=0
"""

from benchmarks.scenes.ball import Ball, BallHard
from benchmarks.scenes.env import SceneEnv
from benchmarks.scenes.grid_world import GridWorld
from benchmarks.scenes.hallway import Hallway
from benchmarks.scenes.push_block import PushBlock
from benchmarks.scenes.scene import Scene
from benchmarks.scenes.soccer import Soccer
from benchmarks.scenes.sorter import Sorter
from brains.errors import UserError, suggest

SCENES: dict[str, type[Scene]] = {
    "3DBall": Ball,
    "PushBlock": PushBlock,
    "Hallway": Hallway,
    "GridWorld": GridWorld,
    "Sorter": Sorter,
    "3DBallHard": BallHard,
    "Soccer": Soccer,
}


def make(scene: str, seed: int | None = None, arenas: int | None = None) -> SceneEnv:
    """Without a seed every instance differs. By default it has as many arenas as Unity's scene."""
    if scene not in SCENES:
        raise UserError(f"There is no example scene {scene!r}. {suggest(scene, SCENES)}")
    return SceneEnv(SCENES[scene](seed, arenas))
