"""Spatial attention for large cameras, and batches that leave out a buffer sensor's padding."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from agents import DQNAgent, R2D2Agent, SACAgent
from agents.networks.attention import CENTRED, SPREAD, SpatialAttention, halved
from agents.replay.view import without_padding
from brains import ActionSpec, BrainSpec, Sensor
from tests.support.feeding import feed, random_states

CAMERA = BrainSpec("A", (Sensor("eye", (3, 37, 42), "camera"), Sensor("goal", (2,), goal=True)), ActionSpec((3,)))
TINY = {"seed": 0, "hidden_units": 16, "batch_size": 4, "buffer_size": 200, "buffer_init_steps": 10}


@settings(max_examples=20)
@given(st.integers(2, 9), st.integers(2, 9), st.booleans())
def test_bytes_are_halved_as_floats_are(height, width, channels_last):
    images = torch.randint(256, (2, 3, height, width), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    images[0, 0] = 255
    images = images.contiguous(memory_format=torch.channels_last) if channels_last else images
    torch.testing.assert_close(halved(images, 255), torch.nn.functional.avg_pool2d(images / 255, 2))


def test_a_head_tells_where_a_thing_is_and_one_that_favours_the_middle_picks_the_nearer():
    attention, image = SpatialAttention((1, 40, 40)), torch.zeros(1, 1, 40, 40)
    with torch.no_grad():
        attention.features.weight.fill_(1 / 16), attention.features.bias.zero_(), attention.queries.weight.fill_(1)
    image[..., 12:20, 20:28] = 1  # cell (3, 5) of 9 x 9, whose middle is (4, 4)
    torch.testing.assert_close(attention(image)[0, -1] / SPREAD, torch.tensor([-0.25, 0.25]))
    image[..., 32:, :8] = 1  # and cell (8, 0)
    places = attention(image)[0] / SPREAD
    torch.testing.assert_close(places[CENTRED - 1], torch.tensor([-0.25, 0.25]))
    torch.testing.assert_close(places[-1], torch.tensor([0.375, -0.375]))


def test_the_quick_way_through_the_network_gives_what_the_whole_images_do():
    agent = DQNAgent(CAMERA, **TINY)
    feed(agent, [(0, 20, True)])
    states = random_states(CAMERA, np.random.default_rng(0), range(4), [0] * 4)
    network, sensors = agent.network, [torch.tensor(each) for each in states.sensors]
    assert network.encoder.attended == [0] and network.normalizers["0"].mean.any()
    torch.testing.assert_close(network.features(sensors), network.encoder(network.prepare(sensors)))


@pytest.mark.parametrize(("cls", "on"), [(DQNAgent, False), (DQNAgent, True), (SACAgent, False), (R2D2Agent, False)])
def test_weights_bring_their_kind_of_camera_encoder_with_them(cls, on):
    source, heir = (cls(CAMERA, camera_attention=each, **TINY) for each in (on, not on))
    heir.set_weights(source.get_weights())
    states = random_states(CAMERA, np.random.default_rng(0), range(4), [0] * 4)
    for key, expected in source.policy.act(states).extras.items():
        np.testing.assert_allclose(heir.policy.act(states).extras[key], expected, 1e-5, 1e-6)
    feed(heir, [(0, 20, True)] * 3, learn=True)
    assert heir.settings.network_settings.camera_attention == on and heir.num_updates


@pytest.mark.parametrize(("last", "kept"), [(None, 1), (0, 1), (1, 2), (2, 4), (4, 7), (6, 7)])
def test_leaving_out_the_padding_changes_no_value(last, kept):
    spec = BrainSpec("A", (Sensor("others", (7, 2), "buffer"), Sensor("own", (1,))), ActionSpec((2,)))
    entities, own = np.zeros((3, 7, 2), np.float32), torch.ones(3, 1)
    if last is not None:
        entities[1, last], entities[2, 0] = (0, -0.5), (1, 2)
    network, short = DQNAgent(spec, seed=0).network, without_padding(entities)
    assert short.shape == (3, kept, 2)
    torch.testing.assert_close(network([torch.tensor(short), own]), network([torch.tensor(entities), own]))
