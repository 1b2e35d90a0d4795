"""The mean that a camera's images lose before the convolutions."""

import numpy as np
import pytest
import torch

from agents import ApexAgent, DQNAgent, Experience, R2D2Agent, SACAgent
from agents.networks import normalizer
from brains import ActionSpec, BrainSpec, Sensor, States
from brains.errors import UserError
from tests.support.feeding import SMALL, feed


def with_camera(*shape, white=255.0):
    return BrainSpec("A", (Sensor("eye", shape, "camera", white),), ActionSpec((3,)))


SPEC = with_camera(2, 6, 8)
IMAGES = np.random.default_rng(0).integers(256, size=(30, 2, 6, 8), dtype=np.uint8)


def seen_by(network, images=IMAGES):
    return network.prepare([torch.tensor(images)])[0].numpy()


@pytest.mark.parametrize("white", [255.0, 1.0])
@pytest.mark.parametrize("cls", [DQNAgent, R2D2Agent, SACAgent])
def test_all_its_networks_see_an_image_less_the_mean_of_those_so_far(cls, white):
    agent = cls(with_camera(2, 6, 8, white=white), buffer_size=16)
    for part in np.split(IMAGES, [1, 12]):
        agent.observe([(part,)])
    expected = (IMAGES - IMAGES.mean(axis=0)) / white
    for network in agent.network, agent.learner.target.network, agent.policy.network, agent.policy.copy().network:
        np.testing.assert_allclose(seen_by(network), expected, atol=1e-4 * 255 / white)


def test_it_is_the_mean_of_the_frames_played_and_of_their_mirror_images():
    agent = DQNAgent(SPEC, mirror={"observations": {"eye": {"flip_axes": [2]}}}, **SMALL)
    before, after = (States.of(SPEC, IMAGES[index : index + 1]) for index in range(2))
    agent.step(Experience(state=before, action=agent.get_action(before), reward=1, next_state=after, done=True))
    mean = np.concatenate([IMAGES[:2], IMAGES[:2, :, :, ::-1]]).mean(axis=0) / 255
    np.testing.assert_allclose(agent.get_weights()["normalizers.0.mean"], mean, atol=1e-6)


def test_a_learner_with_a_users_replay_takes_it_from_the_batches_that_it_learns_from():
    agent, ones = ApexAgent(SPEC, **SMALL), np.ones(len(IMAGES))
    batch = {"states": IMAGES, "next_states": IMAGES}
    batch |= dict.fromkeys(["actions", "rewards", "terminals", "importance_weights"], ones)
    expected = agent.get_td_loss(batch)[0]
    assert not agent.get_weights()["normalizers.0.mean"].any()
    assert agent.update(batch)[0] == pytest.approx(expected)
    np.testing.assert_allclose(agent.get_weights()["normalizers.0.mean"], IMAGES.mean(axis=0) / 255, atol=1e-6)


def test_it_settles(monkeypatch):
    monkeypatch.setattr(normalizer, "SETTLED", 10)
    agent = DQNAgent(SPEC, **SMALL)
    for part in np.split(IMAGES, 3):
        agent.observe([(part,)])
    np.testing.assert_allclose(seen_by(agent.network), (IMAGES - IMAGES[:10].mean(axis=0)) / 255, atol=1e-6)


@pytest.mark.parametrize("settings", [{"subtract_mean_image": False}, {"encoder": torch.nn.Flatten()}])
def test_without_it_and_in_a_users_encoder_the_image_is_plain(settings):
    agent = DQNAgent(SPEC, **SMALL, **settings)
    agent.observe([(IMAGES,)])
    np.testing.assert_allclose(seen_by(agent.network), IMAGES / 255, atol=1e-6)


@pytest.mark.parametrize("cls", [DQNAgent, R2D2Agent, SACAgent])
@pytest.mark.parametrize("way", ["weights", "state"])
@pytest.mark.parametrize("on", [True, False])
def test_weights_bring_it_with_them_or_their_lack_of_it(on, way, cls, caplog):
    giver, taker = (cls(SPEC, buffer_size=16, subtract_mean_image=flag) for flag in (on, not on))
    giver.observe([(IMAGES,)])
    states = States.of(SPEC, IMAGES)
    for _ in range(5):  # so that it has recorded how it acts
        taker.policy.act(states)
    taker.set_weights(giver.get_weights()) if way == "weights" else taker.load_state_dict(giver.state_dict())
    for network in taker.network, taker.learner.target.network, taker.policy.network:
        np.testing.assert_allclose(seen_by(network), (IMAGES - on * IMAGES.mean(axis=0)) / 255, atol=1e-4)
    for name, expected in giver.policy.act(states).extras.items():
        np.testing.assert_allclose(taker.policy.act(states).extras[name], expected, atol=1e-5)
    assert taker.config_section()["network_settings"]["subtract_mean_image"] == on
    assert (f"subtract_mean_image: {str(on).lower()}" in caplog.text) == (way == "weights")


def test_weights_that_are_refused_leave_it_and_the_layer_normalisation_as_they_were():
    wider = DQNAgent(SPEC, layer_norm=False, subtract_mean_image=False, buffer_size=16, hidden_units=99)
    agent = DQNAgent(SPEC, **SMALL)
    agent.observe([(IMAGES,)])
    before = agent.get_weights()
    with pytest.raises(UserError, match="99"):
        agent.set_weights(wider.get_weights())
    np.testing.assert_equal(agent.get_weights(), before)


def test_weights_without_one_keep_their_values_however_many_images_follow():
    old = DQNAgent(SPEC, **SMALL, layer_norm=False, subtract_mean_image=False)
    agent = DQNAgent(SPEC, **SMALL)
    feed(agent, [(0, 9, True)])
    agent.set_weights(old.get_weights())
    agent.observe([(IMAGES,)])
    np.testing.assert_allclose(agent.q_values(IMAGES[0]), old.q_values(IMAGES[0]), atol=1e-6)
