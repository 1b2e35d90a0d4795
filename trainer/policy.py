"""A trained brain that acts in the user's own program."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from agents.base import Agent, policy_of
from agents.registry import AGENTS
from brains.envs.base import DECIDES, Env, Rows, Tick
from brains.envs.interface import Interface
from brains.envs.wrappers.base import Wrapped, Wrapper, checked_number
from brains.envs.wrappers.builtin import TimeLimit, make_wrappers, wrap
from brains.errors import UserError, suggest
from brains.loop.rows import as_actions, join_rows
from brains.specs import BrainSpec
from brains.steps import Experience, States
from trainer.export import as_exported
from trainer.export.drawing import check_temperature
from trainer.models import ModelAgent, Models, holds_models
from trainer.restore import brains_to_play
from trainer.storage.checkpoint import Checkpoint
from trainer.storage.record import values_and_memory

log = logging.getLogger(__name__)


def load_policy(
    run_or_file: str | Path,
    brain: str | None = None,
    best: bool = False,
    *,
    slot: int = 0,
    wrappers: Sequence[Wrapper] | None = None,
    device: str = "cpu",
    trust: bool = False,
    deterministic: bool = False,
    temperature: float = 1.0,
) -> "LoadedPolicy":
    """One brain of a run, a checkpoint or ONNX files, for one agent. No game is started and no replay buffer is read.

    `slot` picks the agent of a brain that has one for each. `wrappers` take the place of the run's; with none, it
    takes observations as the brain sees them, and as a record holds them. `trust` runs code that came with the file.
    With `deterministic` it always takes its best action, and with a `temperature` it plays as a model exported at that.
    """
    check_temperature(temperature)
    deterministic, stored = deterministic or temperature == 0, None
    if holds_models(run_or_file):
        models = Models(run_or_file, best)
        name = _chosen(brain, list(models.files), models.path)
        agent: Agent = ModelAgent(models[name], models[name].spec(name), deterministic=deterministic)
    else:
        stored = Checkpoint(run_or_file, best)
        name = _chosen(brain, stored.names(), stored.path)
        agent = _stored_agent(stored, name, slot, device, trust)
    if policy := policy_of(agent):
        policy.deterministic = deterministic
    if temperature != 1 and not deterministic:
        agent = as_exported(agent, name, temperature)

    assert agent.spec
    if wrappers is not None and not wrappers:
        return LoadedPolicy(agent, Interface(agent.spec), [], slot)
    own = make_wrappers(stored.run_config.env_wrappers if stored else []) if wrappers is None else wrappers
    if not all(isinstance(wrapper, Wrapper) for wrapper in own):
        raise UserError(f"wrappers must be a list of Wrapper objects, such as [FrameStack(4)], not {own!r}.")
    own = [wrapper for wrapper in own if wrapper.applies_to(name)]
    # The user's program says when an episode ends, and only a game can be put into one of Gymnasium's wrappers.
    if theirs := [wrapper for wrapper in own if wrapper.needs_game]:
        listed = ", ".join(key for wrapper in theirs for key in wrapper.entry())
        log.warning("%r was trained in Gymnasium's %s. Wrap your own environment likewise.", name, listed)
    own = [wrapper for wrapper in own if wrapper not in theirs and not isinstance(wrapper, TimeLimit)]
    return LoadedPolicy(agent, (stored and stored.interface(name)) or _guessed_interface(agent.spec, own), own, slot)


def _chosen(brain: str | None, names: Sequence[str], path: Path) -> str:
    if brain is None and len(names) > 1:
        raise UserError(f"{path} has several brains. Pass brain= with one of: {', '.join(names)}.")
    name = names[0] if brain is None and names else str(brain)
    if name not in names:
        raise UserError(f"{path} has no brain {name!r}. {suggest(name, names)}")
    return name


def _stored_agent(stored: Checkpoint, name: str, slot: int, device: str, trust: bool) -> Agent:
    brain_set = brains_to_play(stored, device, trust, only=name)
    if name not in brain_set:
        raise UserError(f"{name!r} never appeared in the game of {stored.path}, so it has learned nothing.")
    agents = brain_set[name].agents
    if not isinstance(slot, int | np.integer) or slot < 0 or 1 < len(agents) <= slot:
        raise UserError(f"slot must be a whole number from 0, and {name!r} has {len(agents)} agents, not {slot!r}.")
    agent = agents[slot if len(agents) > 1 else 0]
    if type(agent) in AGENTS.values() and policy_of(agent):  # a user's class may act by more than its policy
        return agent.make_actor(0)  # which holds that policy, and no learner
    return agent


def _guessed_interface(seen: BrainSpec, wrappers: Sequence[Wrapper]) -> Interface:
    reshaping = [wrapper for wrapper in wrappers if wrapper._overrides("spec")]
    if any(wrapper._overrides("actions") for wrapper in reshaping):
        raise UserError(
            f"The checkpoint does not say what actions the game of {seen.name!r} takes before its wrappers. "
            "Store it again: Trainer.load(RUN).save(FILE)."
        )
    return Interface(seen, guess=bool(reshaping))


class LoadedPolicy:
    """Plays one agent, as an evaluation would.

    After `act`, `values` [choices] and `memory` [size] are those of its decision, or None if the agent has none.
    """

    def __init__(self, agent: Agent, interface: Interface, wrappers: Sequence[Wrapper], slot: int = 0) -> None:
        assert agent.spec
        self._agent, self._interface, self._wrappers, self._slot = agent, interface, wrappers, slot
        self._seen = agent.spec  # as the brain sees the game
        self._layers: list[Wrapped] | None = None  # from the game outwards
        self._decided: tuple[States, Any] | None = None  # the episode's last decision
        agent.set_mode("eval")
        self.reset()

    @property
    def spec(self) -> BrainSpec:
        """The sensors that `act` takes, and its actions."""
        return self._interface.spec

    def reset(self) -> None:
        """A new episode starts."""
        if self._decided:
            self._agent.end_lives([self._slot])
        for layer in self._layers or ():
            layer.forget()
        self._decided = None
        self.values: np.ndarray | None = None
        self.memory: np.ndarray | None = None

    def act(self, observation: Any, mask: Any = None, reward: float = 0.0) -> Any:
        """The action for one agent's observation. `mask` is true where allowed, and `reward` is for the last action."""
        name = self.spec.name
        sensors, masks = self._interface.sensors(observation), self._interface.mask(mask, observation)
        reward = checked_number("reward", reward.item() if isinstance(reward, np.ndarray) else reward)
        rows = Rows([0], [DECIDES], sensors, [reward if self._decided else 0.0], masks)
        # Bad input is refused before a wrapper remembers it.
        join_rows(replace(self.spec, actions=replace(self.spec.actions, masked=True)), [rows], 1)
        if self._layers is None:
            self._layers, self._interface.guess = self._wrap(), False
        tick, passed = Tick({name: rows}), []
        for layer in self._layers:
            if tick.rows:  # or else an action is being repeated
                tick = layer.outward(tick)
                passed.append(layer)
        actions = {name: self._decide(tick.rows[name])} if tick.rows else {}
        for layer in reversed(passed):
            actions = layer.inward(actions)
        return self._interface.action(actions[name][0])

    def _decide(self, rows: Rows) -> np.ndarray:  # [1, width]
        reward = rows.rewards[0] if self._decided else 0.0
        age = self._decided[0].ages[0] + 1 if self._decided else 0
        states = States(self._seen, rows.sensors, rows.masks, [self._slot], [age], [0], [reward])
        if self._decided:
            self._agent.watch(Experience(*self._decided, np.array([reward]), states, np.zeros(1, bool), t_step=age))
        action = self._agent.get_action(states)
        values = as_actions(action.value, states)
        self._decided = states, values
        inside = {key: array[0].copy() for key, array in values_and_memory(getattr(action, "extras", None)).items()}
        self.values, self.memory = inside.get("values"), inside.get("memory")
        return values

    def _wrap(self) -> list[Wrapped]:
        env = wrap(_OwnProgram(self.spec), self._wrappers)
        if not self._seen.fits(seen := env.specs[self.spec.name]):
            raise UserError(
                f"{self._seen.name!r} was trained with {self._seen}, but this observation and these wrappers give "
                f"{seen}. Pass one agent's observation as the game gives it."
            )
        layers: list[Wrapped] = []
        while isinstance(env, Wrapped):
            env.forget()
            layers.insert(0, env)
            env = env.env
        return layers


class _OwnProgram(Env):
    """Stands where the wrappers expect a game. It is never asked, as the user's program brings each tick."""

    late_specs = True  # a wrapper may name other brains too

    def __init__(self, spec: BrainSpec) -> None:
        self.specs = {spec.name: spec}

    def reset(self, train_mode: bool = True) -> Tick:
        raise NotImplementedError

    def step(self, actions: Any) -> Tick:
        raise NotImplementedError
