"""Moves what one agent has learned to a new agent, perhaps for a game with other sensors or actions."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from agents.base import Agent, give_weights, policy_of
from agents.learning.learner import Learner
from agents.networks.base import Network
from agents.networks.transfer import Mismatch, Transfer
from agents.off_policy import OffPolicyAgent
from agents.replay.ring import default_capacity
from brains.changes import SpecChange

__all__ = ["Inheritance", "Mismatch", "default_buffer_size", "skip_the_random_start"]

CLONED = 3  # half-lives of exploration that a clone skips, which leaves a tenth of it


class Inheritance:
    """From an `old` agent to a `new` one for a changed game. Raises `Mismatch` if the weights cannot be copied."""

    def __init__(self, old: Agent, new: Agent) -> None:
        before, after = policy_of(old), policy_of(new)
        if not (before and after and isinstance(before.network, Network) and isinstance(after.network, Network)):
            raise Mismatch
        self._old, self._new, self._played = old, new, before.get_weights()
        self.change = SpecChange(before.spec, after.spec, rigid=before.network.encoder.custom)
        # Without a sensor in common, the later layers know nothing of use either.
        self.transfer = Transfer(before.network, after.network, self.change) if self.change.keeps_a_sensor else None

    def start(self) -> None:
        """For a new run: copy the policy's weights, and set the exploration that suits them."""
        if self.transfer:
            give_weights(self._new, self.transfer(self._played))
            skip_the_random_start(self._new, self._old.state_dict())
            if isinstance(self._new, OffPolicyAgent):
                self._explore_what_is_new(self._new)

    def carry_on(self) -> None:
        """For the same run: copy all of the old agent's state except its replay buffer."""
        old, new = self._old, self._new
        if not (self.transfer and isinstance(old, OffPolicyAgent) and isinstance(new, OffPolicyAgent)):
            return self.start()
        learned = old.learner.state_dict()
        learned |= {key: learned[key] and self.transfer(learned[key]) for key in ("weights", "online", "target")}
        new.learner.set_weights(learned["weights"])  # its optimisers follow the form of the weights
        for number, optimizer in enumerate(learned["optimizers"]):
            optimizer["moments"] = _moments(optimizer["moments"], old.learner, new.learner, number, self.transfer)
        state = new.state_dict() | learned | old.buffer.state_dict(with_replay=False) | old.imitation.state_dict()
        state |= {"rng": old.rng.bit_generator.state, "limiter": old.limiter.state_dict()}
        if old.curiosity and self.keeps_curiosity:
            state["curiosity"] = old.curiosity.state_dict()
        new.load_state_dict(state)
        # The same edit may have changed the rewards. Only the old steps tell how long a large one takes to come.
        if old.replay.stored:
            new.buffer.bounds.renew(*old.buffer.stored_rewards())
        self._explore_what_is_new(new)

    @property
    def keeps_curiosity(self) -> bool:
        """What is novel depends on every sensor, so after a change of them all states are equally new."""
        return self.change.keeps_sensors

    def notes(self) -> list[str]:
        """What `carry_on` leaves behind, beside the stored steps."""
        is_curious = isinstance(self._new, OffPolicyAgent) and self._new.curiosity
        return ["curiosity: starts afresh"] if is_curious and not self.keeps_curiosity else []

    def _explore_what_is_new(self, new: OffPolicyAgent) -> None:
        if len(self.change.matches) < len(self.change.pairs):  # it has lost a sensor that it relied on
            new.limiter.rewind()
        elif self.change.adds_actions:
            new.limiter.renew()


def skip_the_random_start(agent: Agent, source: Mapping[str, Any]) -> None:
    """The agent has pretrained weights from the state `source`, so its exploration goes on from where that left off."""
    if not (isinstance(agent, OffPolicyAgent) and "limiter" in source):
        return
    limiter = source["limiter"]
    if source["samples"] and not (limiter["steps"] or limiter["head_start"]):  # it has learned from recordings alone
        limiter = limiter | {"head_start": CLONED * getattr(agent.hyperparameters, "exploration_half_life", 0)}
    agent.limiter.follow(limiter)


def default_buffer_size(agent: Agent) -> int | None:
    """The size that its replay buffer has if none is set."""
    return default_capacity(agent.layout.dtype, agent.layout.stacks) if isinstance(agent, OffPolicyAgent) else None


def _places(learner: Learner, number: int) -> dict[str, np.ndarray]:
    """By name, where each weight lies in the vector of that optimiser: indices in the weight's shape."""
    names = {id(parameter): name for name, parameter in learner.network.named_parameters()}
    weights = learner.optimizers[number].weights
    pairs = zip(weights.parameters, weights.spans, strict=True)
    return {names[id(each)]: np.arange(span.start, span.stop).reshape(each.shape) for each, span in pairs}


def _moments(old: np.ndarray, source: Learner, heir: Learner, number: int, transfer: Transfer) -> np.ndarray:
    """Adam's two moments [2, size]. A new weight gets the usual size of gradients, or its first steps would be huge."""
    before, after = _places(source, number), _places(heir, number)
    moments = np.zeros((2, len(heir.optimizers[number].weights.values)), np.float32)
    means, squares = (transfer.of_moments({name: row[places] for name, places in before.items()}) for row in old)
    for name, places in after.items():
        square = squares.get(name, np.full(places.shape, np.nan))
        known = square[~np.isnan(square)]
        moments[0, places] = np.nan_to_num(means.get(name, 0.0))
        moments[1, places] = np.nan_to_num(square, nan=(known if known.size else old[1]).mean())
    return moments
