"""`Brain` ties a behaviour to the agents that drive it. `BrainSet` holds the brains of a run."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol

from brains.errors import UserError, suggest
from brains.specs import BrainSpec
from brains.steps import Action, Experience, States, take_extras


class Driver(Protocol):
    """What this package needs of an agent. `agents.Agent` is the whole contract."""

    def get_action(self, state: States) -> Action: ...
    def get_random_action(self, state: States) -> Action: ...
    def step(self, experience: Experience) -> None: ...
    def watch(self, experience: Experience) -> None: ...
    def end_lives(self, slots: Sequence[int]) -> None: ...


class Brain:
    """One behaviour and the `Agent` objects that drive it.

    One object may drive all of the behaviour's agents in the game, or there is one for each slot of an environment
    instance.
    """

    def __init__(self, name: str, agents: Sequence[Driver]) -> None:
        if not isinstance(agents, Iterable):
            raise UserError(f"A brain takes its agents in a list: Brain({name!r}, [agent]).")
        self.name = name
        self.agents: list[Any] = list(agents)
        self.learning = True  # false once its budget is spent
        if not self.agents:
            raise UserError(f"Brain {name!r} needs an agent. RandomAgent serves one that should not learn.")

    def get_actions(self, states: States, random: bool = False) -> list[Action]:
        """Actions whose rows, put together, answer the rows of `states`. Each agent is asked once."""
        if len(self.agents) == 1:
            agent = self.agents[0]
            return [agent.get_random_action(states) if random else agent.get_action(states)]
        actions: dict[int, Action] = {}
        for agent, rows in self._shares(states.slots, states.copies):
            share = states.take(rows)
            action = agent.get_random_action(share) if random else agent.get_action(share)
            for index, row in enumerate(rows):
                extras = take_extras(getattr(action, "extras", None), [index])
                actions[row] = Action(action.value[index : index + 1], extras)
        return [actions[row] for row in range(len(states))]

    def step(self, experience: Experience, learn: bool = True) -> None:
        """Hand each agent its rows, to learn from or only to watch."""
        if len(self.agents) == 1:
            shares = [(self.agents[0], experience)]
        else:
            state = experience.state
            shares = [(agent, experience.take(rows)) for agent, rows in self._shares(state.slots, state.copies)]
        for agent, share in shares:
            if learn and self.learning:
                agent.step(share)
            else:
                agent.watch(share)

    def end_lives(self, slots: Sequence[int], instances: int) -> None:
        for agent, rows in self._shares(slots, instances):
            agent.end_lives([slots[row] for row in rows])

    def _shares(self, slots: Sequence[int], instances: int) -> list[tuple[Any, list[int]]]:
        rows = defaultdict(list)
        for row, slot in enumerate(slots):
            rows[slot // instances if len(self.agents) > 1 else 0].append(row)
        if rows and max(rows) >= len(self.agents):
            raise UserError(
                f"Brain {self.name!r} has {len(self.agents)} Agent objects for at least {max(rows) + 1} agents in the "
                "game. Give it one object for all agents, or one for each."
            )
        return [(self.agents[seat], share) for seat, share in rows.items()]


class BrainSet:
    """The brains of a run. `factory` makes a brain, or None, for each behaviour that appears without one."""

    def __init__(self, brains: Iterable[Brain] = (), factory: Callable[[BrainSpec], Brain | None] | None = None):
        self.factory = factory
        self._brains: dict[str, Brain] = {}
        for brain in brains:
            self.add(brain)

    def add(self, brain: Brain) -> None:
        if brain.name in self._brains:
            raise UserError(f"There are two brains named {brain.name!r}. A behaviour takes one.")
        self._brains[brain.name] = brain

    def claim(self, spec: BrainSpec) -> Brain | None:
        """The brain for a behaviour, from the factory if need be."""
        if spec.name not in self._brains and self.factory and (brain := self.factory(spec)):
            self.add(brain)
        brain = self._brains.get(spec.name)
        for agent in brain.agents if brain else ():
            agent.spec = agent.spec or spec  # a user's agent need not know it, but a checkpoint does
            if isinstance(agent.spec, BrainSpec):
                _check_fit(agent.spec, spec)
                agent.spec = agent.spec.playing_in(spec)
            if getattr(agent, "has_budget", True):  # an agent that never learns, such as a random one, need not see
                check_sight(spec)
        return brain

    def brains(self) -> list[Brain]:
        return list(self._brains.values())

    def names(self) -> list[str]:
        return list(self._brains)

    def agents(self) -> list[Any]:
        """Every agent, once."""
        return list({id(agent): agent for brain in self._brains.values() for agent in brain.agents}.values())

    def get_actions(self, brain_states: Mapping[str, States]) -> dict[str, list[Action]]:
        """By brain, the actions for its waiting rows. Brains without any are left out."""
        return {name: self[name].get_actions(states) for name, states in brain_states.items() if len(states)}

    def get_random_actions(self, brain_states: Mapping[str, States]) -> dict[str, list[Action]]:
        """Like `get_actions`, with random legal ones."""
        return {name: self[name].get_actions(states, True) for name, states in brain_states.items() if len(states)}

    def __getitem__(self, name: str) -> Brain:
        if name not in self._brains:
            raise KeyError(f"There is no brain {name!r}. {suggest(name, self._brains)}")
        return self._brains[name]

    def __contains__(self, name: object) -> bool:
        return name in self._brains

    def __iter__(self) -> Iterator[tuple[str, Brain]]:
        return iter(self._brains.items())

    def __len__(self) -> int:
        return len(self._brains)


def _check_fit(made_for: BrainSpec, spec: BrainSpec) -> None:
    if not made_for.fits(spec):
        raise UserError(
            f"Brain {spec.name!r} does not fit this environment. It was made for {made_for}, "
            f"but the behaviour has {spec}. Use the environment and wrappers that it was made for. If you have edited "
            "the game, first let the brain adapt, with `trainer train --resume`."
        )


def check_sight(spec: BrainSpec) -> None:
    if blind := [sensor.name for sensor in spec.sensors if sensor.blind]:
        raise UserError(
            f"Sensor {blind[0]!r} of behaviour {spec.name!r} is a camera, which sees nothing under --no-graphics. "
            "Let the game render: leave the flag out, or use --set engine_settings.no_graphics=false if a config or "
            "a resumed run has it. On a server without a display, put xvfb-run before the command. "
            "If this sensor needs no rendering, give it a name with Grid and without Camera in it."
        )
