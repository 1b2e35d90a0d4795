"""An agent on a graphics card, if there is one. Each test also runs on the CPU."""

import numpy as np
import pytest
import torch

from agents import DQNAgent, R2D2Agent, SACAgent
from tests.support.feeding import PLAIN, RICH, RICH_MIRROR, SMALL, feed

needs_card = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no graphics card")
pytestmark = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_card)])
PLAN = [(0, 15, True), (1, 3, False), (0, 1, True), (1, 11, False), (2, 30, True)]
MEMORY = {"memory_size": 8, "sequence_length": 4, "burn_in": 3, "n_step": 2}


@pytest.mark.parametrize("cls", [DQNAgent, R2D2Agent, SACAgent])
def test_updates_are_those_of_plain_torch_on_the_cpu(cls, device, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    # Half of these gradients are clipped, and with a large epsilon Adam does not undo that.
    settings = SMALL | {"max_grad_norm": 1.0, "adam_epsilon": 0.1, "learning_rate": 0.03, "normalize": True}
    if cls is SACAgent:
        del settings["action_bins"]
    agent = cls(RICH, device=device, mirror=RICH_MIRROR, **settings | (MEMORY if cls is R2D2Agent else {}))
    twin = type("Plain", (cls,), {"captures": False})(RICH, settings=agent.settings, device="cpu")
    feed(agent, PLAN)
    twin.load_state_dict(agent.state_dict())
    first = agent.get_weights()
    for _ in range(20):
        _, weights, *views = agent.sampler.sample(8)
        for view in views:
            twin.sampler.rng.bit_generator.state = agent.sampler.rng.bit_generator.state  # SAC's noise
            assert agent.learn(view, weights).errors == pytest.approx(twin.learn(view, weights).errors, abs=1e-3)
    for name, weights in agent.get_weights().items():
        assert weights == pytest.approx(twin.get_weights()[name], abs=2e-4)
    assert max(np.abs(weights - first[name]).max() for name, weights in agent.get_weights().items()) > 0.01


class Reader(torch.nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.gru = torch.nn.GRU(1, 4, batch_first=True)

    def forward(self, values):
        self.gru.flatten_parameters()  # as torch's own warning advises
        return self.gru(values[..., None])[0][:, -1]


def test_an_encoder_that_flattens_its_recurrent_weights_still_learns(device):
    agent = DQNAgent(PLAIN, device=device, encoder=Reader, tau=0.5, **SMALL | {"buffer_init_steps": 4})
    networks = agent.network, agent.target.network, agent.average.network
    before = [each.encoder.parts[0][0].gru.weight_hh_l0.tolist() for each in networks]
    feed(agent, PLAN, learn=True)
    for network, weights in zip(networks, before, strict=True):
        assert network.encoder.parts[0][0].gru.weight_hh_l0.tolist() != weights
