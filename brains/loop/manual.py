"""The acting loop, one step at a time, for people who write their own training loop."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from brains.brain import BrainSet
from brains.errors import UserError
from brains.loop.acting import Loop
from brains.loop.rules import BrainTransitions, Rules, as_transitions
from brains.steps import States


class ManualPlay:
    """Rounds end only where the environment cannot go on. The next step then starts a new one."""

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._rules = Rules(end_round=lambda flags: False)
        self._handed_out: dict[str, list[States]] = {}  # by brain, the states that mean "carry on"

    def forget(self) -> None:
        self._loop.stop()
        self._handed_out = {}

    def reset(self, train_mode: bool) -> None:
        self.forget()
        self._rules = replace(self._rules, train_mode=train_mode)
        self._loop.tick(self._rules, everyone=True)

    def waiting(self, brain_set: BrainSet) -> dict[str, States]:
        loop = self._loop
        loop.attach(brain_set)
        while not loop.waiting and not loop.playing:
            loop.tick(self._rules, everyone=True)
        states = {
            name: loop.waiting[name][0] if name in loop.waiting else States.join(loop.specs[name], [], loop.pool.count)
            for name in brain_set.names()
            if name in loop.specs
        }
        for name, rows in states.items():
            self._handed_out[name] = [*self._handed_out.get(name, [])[:1], rows]
        return states

    def step(
        self, brain_set: BrainSet, given: Mapping[str, Any], random_actions: bool, preprocess: Callable[..., Any]
    ) -> BrainTransitions:
        own = {name: data for name, data in given.items() if not any(data is s for s in self._handed_out.get(name, []))}
        waiting = self.waiting(brain_set)
        rules = replace(self._rules, random_actions=random_actions, preprocess_actions=preprocess)
        states = {name: _replacing(waiting[name], data) for name, data in own.items() if len(waiting.get(name, ()))}
        transitions = as_transitions(self._loop.tick(rules, states, everyone=True).experiences)
        self._handed_out = {name: [rows["next_states"]] for name, rows in transitions.items()}
        return transitions


def _replacing(waiting: States, data: Any) -> States:
    own = States.of(waiting.spec, data)
    if len(own) != len(waiting):
        raise UserError(
            f"Brain {waiting.spec.name!r} has {len(waiting)} waiting rows, but got {len(own)} states. "
            "Pass the last `next_states` unchanged, or start from get_next_states()."
        )
    return replace(waiting, sensors=own.sensors)
