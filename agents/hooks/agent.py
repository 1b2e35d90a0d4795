"""`HookAgent`: the class to derive from, with its helpers, its own `train` and `test`, and its checkpoints."""

import copy
import inspect
import logging
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from agents.hooks.driver import HookDriver
from agents.hooks.maths import as_array, choose, discounted_sums, td_zero
from agents.hooks.playing import play
from agents.hooks.states import State
from agents.hooks.transitions import TransitionArrays, Transitions
from agents.serialization import Unstorable, decode, encode, plain
from brains.arguments import KeepsArguments
from brains.errors import UserError

log = logging.getLogger(__name__)

# Attributes that are temporary or belong to the run, so a checkpoint leaves them out.
_PASSING = frozenset(
    {"env", "spec", "seed", "rng", "training", "warming_up", "max_steps", "transitions", "slot", "mask", "picture"}
    | {"_state_form", "_open_episodes", "_has_started", "_arguments", "_left_out", "_tests"}
)


class HookAgent(KeepsArguments, HookDriver):
    """Subclass it and write `act(state)`. It is written for one agent in the game, and drives any number.

    `state` is how many observations to stack, and `transitions` how many steps to keep of each agent (-1 for all).
    `env` serves `train`, `test` and `run`. `alpha` and `parameters` are yours to use.
    """

    _left_out: frozenset[str] = frozenset()

    def __init__(
        self,
        state: int | State = 0,
        transitions: int | Transitions = 1,
        env: Any = None,
        gamma: float = 0.99,
        alpha: float = 0.1,
        lambd: float = 0.95,
        parameters: Any = None,
        *,
        seed: int | None = None,
    ) -> None:
        super().__init__(state, transitions, seed)
        for name, value in (("gamma", gamma), ("lambd", lambd)):
            if not isinstance(value, int | float | np.number) or not 0 <= float(value) <= 1:
                raise UserError(f"{name} must be a number from 0 to 1, not {value!r}.")
        self.env, self.gamma, self.alpha, self.lambd = env, gamma, alpha, lambd
        self.parameters = {} if parameters is None else parameters
        self.picture: np.ndarray | None = None  # the newest, with `render`
        self._tests = 0

    def train(
        self, episodes: int, env: Any = None, max_steps: int = -1, max_episode_steps: int = -1, render: bool = False
    ) -> list[float]:
        """Learn for this many episodes, or until `max_steps` more steps are made, and return the episodes' scores."""
        self.set_mode("train")
        return self.run(episodes, env, max_steps, max_episode_steps, render)

    def test(
        self, episodes: int, env: Any = None, max_steps: int = -1, max_episode_steps: int = -1, render: bool = False
    ) -> list[float]:
        """Like `train`, but nothing is recorded or learned, and `epsilon_greedy` is greedy."""
        was_training = self.training
        self.set_mode("eval")
        try:
            return self.run(episodes, env, max_steps, max_episode_steps, render)
        finally:
            self.set_mode("train" if was_training else "eval")

    def run(
        self, episodes: int, env: Any = None, max_steps: int = -1, max_episode_steps: int = -1, render: bool = False
    ) -> list[float]:
        """Train or test, as `self.training` says. -1 sets no limit."""
        # Each call meets new episodes, and tests have no bearing on those of training.
        self._tests += not self.training
        entropy = np.random.randint(2**31) if self.seed is None else self.seed
        seed = np.random.default_rng([entropy, self.episode, 0 if self.training else self._tests]).integers(2**31)
        own = self.env
        self.env = own if env is None else env
        try:
            show = (lambda image: setattr(self, "picture", image)) if render else None
            return play(self, self.env, int(seed), episodes, max_steps, max_episode_steps, show)
        finally:
            self.env = self.env if own is None else own

    def epsilon_greedy(self, values: Any, epsilon: float | None = None) -> Any:
        """The best allowed choice, or in training with chance `epsilon` (1 / episode by default) any allowed one.

        With several branches, `values` has them side by side, and the result has a choice for each.
        """
        values, mask = as_array(values), self.mask
        if mask is None or len(mask) != len(values):
            if mask is not None and not mask.all():
                raise UserError(f"epsilon_greedy got {len(values)} values for the {len(mask)} choices of the mask.")
            mask = np.ones(len(values), bool)
        actions = self.spec.actions if self.spec else None
        spans = actions.spans if actions and sum(actions.branches) == len(values) else [slice(None)]
        rng = self.rng if self.training else None
        explore = rng is not None and rng.random() < (1 / max(self.episode, 1) if epsilon is None else epsilon)
        choices = [choose(values[span], mask[span], explore, rng) for span in spans]
        return choices[0] if len(choices) == 1 else np.array(choices)

    def compute_returns(self, R: Any = None, gamma: float | None = None, dones: Any = None) -> np.ndarray:
        """The discounted return from each step to the end of its episode. `R` defaults to the kept rewards.

        If `dones` is left out, those of the last `transitions.get()` are used, provided that their length fits.
        """
        rewards = as_array(self.transitions.get()[2] if R is None else R)
        if dones is None:
            known = self.transitions.last_dones
            dones = known if len(known) == len(rewards) else np.zeros(len(rewards), bool)
        return discounted_sums(rewards, dones, self.gamma if gamma is None else gamma)

    def compute_td_zero(
        self, data: TransitionArrays, V: Any, R: Any = None, gamma: float | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """(targets, deltas) for `data` from `get` or `sample`. `R` replaces its rewards.

        `V` is a function from a batch of states to their values, or a table that states index.
        """
        states, _, rewards, next_states, dones = data
        with torch.no_grad():
            values = [V(s) if callable(V) else [float(V[state]) for state in s] for s in (states, next_states)]
        gamma = self.gamma if gamma is None else gamma
        return td_zero(values[0], values[1], rewards if R is None else R, dones, gamma)

    def compute_gae(
        self, deltas: Any, dones: Any, gamma: float | None = None, lambd: float | None = None
    ) -> np.ndarray:
        """A_t = delta_t + gamma lambda (1 - done_t) A_{t+1}."""
        factor = (self.gamma if gamma is None else gamma) * (self.lambd if lambd is None else lambd)
        return discounted_sums(deltas, dones, factor)

    def _keep(self, value: Any) -> Any:
        try:
            return plain(value.size if type(value) in (State, Transitions) else value)
        except Unstorable:
            return Unstorable

    def keywords(self) -> dict[str, Any]:
        given = {name: value for name, value in self._arguments.items() if name not in ("env", "spec")}
        for name, value in given.items():
            if value is Unstorable and name != "parameters":  # those are in the state
                self._leave_out(f"the argument {name!r}", "Make the agent yourself, and load with trainer.restore.")
        return {name: value for name, value in given.items() if value is not Unstorable}

    def state_dict(self) -> dict[str, Any]:
        """The counters, `parameters` and your own attributes, but not the kept transitions."""
        self._start()
        attributes = {}
        for name, value in vars(self).copy().items():
            if name in _PASSING or inspect.isroutine(value) or isinstance(value, type | torch.device | torch.dtype):
                continue
            try:
                attributes[name] = copy.deepcopy(encode(value, name, attributes=True))
            except Unstorable as error:
                self._leave_out(f"self.{name}, which holds a {error.args[0]}", "If it matters, extend state_dict().")
        settings = {name: value for name, value in self._arguments.items() if value is not Unstorable}
        return super().state_dict() | {"attributes": attributes, "settings": settings}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if self.spec is None and self.env is not None:
            self.run(0)
        if self.spec is None:
            raise UserError("The agent must know its sensors before it is loaded. Give it an env, or set agent.spec.")
        self._start()
        super().load_state_dict(state)
        for name, stored in state["attributes"].items():
            setattr(self, name, decode(stored, vars(self).get(name), f"self.{name}"))
        # A setting that was changed for this run beats the stored attribute of its name.
        for name, value in self._arguments.items():
            if value == (before := state["settings"].get(name)):
                continue
            if name == "parameters" and isinstance(value, dict):
                self.parameters.update({key: item for key, item in value.items() if item != (before or {}).get(key)})
            elif name in state["attributes"] and isinstance(value, int | float | str):
                setattr(self, name, value)

    def _leave_out(self, what: str, cure: str) -> None:
        if what not in self._left_out:
            self._left_out |= {what}
            log.warning("Checkpoints of %s leave out %s. %s", type(self).__name__, what, cure)
