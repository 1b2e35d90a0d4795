"""An ONNX file that plays a behaviour, as it would in Unity."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from agents.base import Agent
from brains.brain import check_sight
from brains.errors import UserError
from brains.specs import BrainSpec
from brains.steps import Action, Experience, States
from trainer.models.model import Model


class _Memory(NamedTuple):
    """A slot's, [M] each, before and after its last decision."""

    age: int
    before: np.ndarray
    after: np.ndarray


class ModelAgent(Agent):
    """Plays by the drawn outputs, and learns nothing. Each episode starts with a memory of zeros.

    With `deterministic` it plays by the `deterministic_` outputs or, in a file without them, takes the most likely
    result of each draw. A model that does not fit `spec` is refused.
    """

    spec: BrainSpec
    has_budget = False
    follows_slots = True

    def __init__(self, model: Model, spec: BrainSpec, *, seed: int | None = None, deterministic: bool = False) -> None:
        super().__init__(spec, seed=seed)
        self.model, self.deterministic = model, deterministic
        self._inputs = model.inputs_for(spec)
        check_sight(spec)
        self._runners: dict[bool, Any] = {}  # by `deterministic`
        twins = {kind: f"deterministic_{name}" for kind, name in model.outputs.items()}
        self.best_outputs = model.outputs | {kind: name for kind, name in twins.items() if name in model.graph.outputs}
        # Before ML-Agents 2.0, an LSTM was exported with the agents where its steps belong.
        is_single = any(shape[0] for shape in model.graph.inputs.values())
        self._one_by_one = is_single or (model.version == 2 and model.memory_size > 0)
        self._lows, self._highs = np.array(spec.actions.ranges, np.float32).reshape(-1, 2).T
        self._blank = np.zeros(model.memory_size, np.float32)
        self._memories: dict[int, _Memory] = {}  # by slot

    def get_action(self, state: States) -> Action:
        results, columns = self.run(self.feed(state)), []
        if "discrete" in results:
            columns.append(self._choices(results["discrete"], state.masks))
        if "continuous" in results:
            columns.append(results["continuous"].clip(self._lows, self._highs))
        if not all(np.isfinite(each).all() for each in columns):
            raise UserError(f"{self.model.path} gave {self.spec.name!r} an action that is not a number.")
        actions: np.ndarray = np.hstack(columns).astype(self.spec.actions.dtype)
        if not self.model.memory_size:
            return Action(actions)
        for slot, age, after in zip(state.slots, state.ages, results["memory"], strict=True):
            self._memories[slot] = _Memory(age, self._memory(slot, age), after)
        return Action(actions, {"memory": results["memory"]})

    def _memory(self, slot: int, age: int) -> np.ndarray:
        if age == 0 or not (last := self._memories.get(slot)):
            return self._blank
        return last.before if last.age == age else last.after  # asking twice must not advance it twice

    def feed(self, state: States) -> dict[str, np.ndarray]:
        """The model's inputs."""
        count, taken = len(state), self.model.graph.inputs
        feed = {name: each.values(self.spec.sensors, state.sensors) for name, each in self._inputs.items()}
        if "action_masks" in taken:
            allowed = np.ones((count, sum(self.spec.actions.branches))) if state.masks is None else state.masks
            feed["action_masks"] = allowed.astype(np.float32)
        if "recurrent_in" in taken:
            memories = np.array(list(map(self._memory, state.slots, state.ages)))
            feed["recurrent_in"] = memories.reshape(count, *(size or 1 for size in taken["recurrent_in"][1:]))
        if "epsilon" in taken:  # TensorFlow's models are handed their noise
            noise = self.rng.standard_normal((count, self.model.continuous), np.float32)
            feed["epsilon"] = noise * np.float32(not self.deterministic)
        return feed

    def run(self, feed: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """[N, width] each: the actions by their kind, and the memory."""
        if self.deterministic not in self._runners:
            self._runners[self.deterministic] = self.model.graph.start(None if self.deterministic else self.rng)
        run, count = self._runners[self.deterministic], len(next(iter(feed.values())))
        wanted = dict(self.best_outputs if self.deterministic else self.model.outputs)
        wanted |= {"memory": "recurrent_out"} if self.model.memory_size else {}
        shares = [slice(row, row + 1) for row in range(count)] if self._one_by_one else [slice(None)]
        results = [run([*wanted.values()], {name: feed[name][share] for name in feed}) for share in shares]
        return {key: np.array([each[name] for each in results]).reshape(count, -1) for key, name in wanted.items()}

    def _choices(self, output: np.ndarray, masks: np.ndarray | None) -> np.ndarray:  # [N, branches]
        if self.model.version > 2:
            if not ((output >= 0) & (output < self.spec.actions.branches)).all():
                raise UserError(f"{self.model.path} gave {self.spec.name!r} a choice that its branch does not have.")
            return output
        scores = output if self.deterministic else output + self.rng.gumbel(size=output.shape)
        scores = scores if masks is None else np.where(masks, scores, -np.inf)
        return np.stack([scores[:, span].argmax(axis=1) for span in self.spec.actions.spans], axis=1)

    def step(self, experience: Experience) -> None:
        pass

    def end_lives(self, slots: Sequence[int]) -> None:
        for slot in slots:
            self._memories.pop(slot, None)
