import threading
import time

import gymnasium
import numpy as np

from brains.envs import open_env
from brains.envs.pool import EnvPool


class Slow(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, copy, calls):
        self.copy, self.calls = copy, calls

    def reset(self, seed=None, options=None):
        return 0, {}

    def step(self, action):
        time.sleep(0.004 if self.copy else 0.008)
        self.calls.append((self.copy, threading.get_ident()))
        return 0, 0.0, False, False, {}


def test_slow_environments_in_this_process_step_in_order_on_the_callers_thread():
    """They may hold a database or a window, or draw from a global generator."""
    calls = []
    pool = EnvPool(lambda copy, _: open_env(Slow(copy, calls)), count=2)
    pool.exchange({0: True, 1: True})
    for _ in range(20):
        pool.exchange({copy: {"Slow": np.zeros((1, 1), int)} for copy in (0, 1)})
    pool.close()
    assert calls == [(0, threading.get_ident()), (1, threading.get_ident())] * 20
