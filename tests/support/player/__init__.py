"""A stand-in Unity player: a separate program that serves small scenes over real gRPC and keeps its own tally.

    build = make_build(tmp_path, "pair", sleep=0.01)
    ...train on `build`...
    launch = read_tally(build)[-1]
    launch.ordinary["Walker"], launch.masked_actions

`scenes.py` describes the scenes, `BEST` holds their best returns, and `Knobs` lists what can be turned.
"""

from .builds import Launch, make_build, read_tally
from .knobs import Knobs
from .scenes import BEST

__all__ = ["BEST", "Knobs", "Launch", "make_build", "read_tally"]
