"""The built-in scenes: small numpy games with many arenas, each made to show one thing."""

from brains.envs.scenes.duel import Duel
from brains.envs.scenes.memory import CueRecall
from brains.envs.scenes.pond import Pond
from brains.envs.scenes.reach import Reach
from brains.envs.scenes.scene import Scene
from brains.envs.scenes.sides import Sides
from brains.envs.scenes.sparse import Sparse

SCENES: dict[str, type[Scene]] = {
    "pond": Pond,
    "memory": CueRecall,
    "sides": Sides,
    "sparse": Sparse,
    "duel": Duel,
    "reach": Reach,
}
