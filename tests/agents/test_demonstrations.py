import math
from functools import partial

import numpy as np
import onnxruntime
import pytest
import torch

from agents import DQNAgent, R2D2Agent, RecurrentSACAgent, SACAgent
from agents.learning.demonstrations import Demonstrations, commonest_action, hold_out, matches
from agents.losses import cross_entropy
from agents.networks.keypoints import Keypoints
from agents.replay.batch import Recorded
from brains import Experience, States, UserError
from brains.recordings import Trajectory, read_recordings
from brains.specs import ActionSpec, BrainSpec, Sensor
from tests.brains.test_recordings import demo
from tests.support.records import arrays_of
from trainer.export.graph import unity_model

SPEC = BrainSpec("Body", (Sensor("seen", (2,)),), ActionSpec((2,), ((0.0, 6.0),)))
MIRROR = {"observations": {"seen": {"negate": [0]}}, "discrete_actions": {0: {"swap": [[0, 1]]}}}
SMALL = {"seed": 0, "hidden_units": 32, "normalize": False}


def recorded_episodes(count, steps=4, low=-1, remembers=False):
    """The teacher plays the sign of the first entry, and the second in its own range. Or it recalls the first sign."""
    made = []
    for seen in np.random.default_rng(count).uniform([low, -1], 1, (count, steps + 1, 2)).astype(np.float32):
        actions = np.column_stack([seen[:-1, 0] > 0, 3 + 3 * seen[:-1, 1]])
        if remembers:
            seen[0, 0], seen[1:], actions[:-1, 0], actions[-1, 0], actions[:, 1] = (
                np.sign(seen[0, 0]),
                0,
                0,
                actions[0, 0],
                0,
            )
            seen[:, 1] = np.arange(steps + 1) == steps - 1
        made.append(Trajectory((seen,), None, actions, np.arange(steps, dtype=np.float32), True))
    return made


@pytest.fixture
def pupil(tmp_path):
    def pupil(cls, given, cloning=(), **settings):
        np.savez(path := tmp_path / "a.npz", **arrays_of(SPEC, given))
        return cls(SPEC, behavioral_cloning={"demo_path": path, **dict(cloning)}, **SMALL | settings)

    return pupil


def agreement(agent, given, tests=0):
    """After that many tests of cloning."""
    for _ in zip(range(tests + 1), agent.clone(), strict=False):
        pass
    tested = Demonstrations(given, agent.layout, 1)
    return matches(tested.play_along(agent.policy)["chosen"], tested.actions, agent.spec.actions).mean()


def test_cross_entropy_by_worked_values():
    scores = torch.tensor([[0.0, math.log(3) / 2, 5, 5, 5]])  # at half the temperature: 1/4, 3/4, and three thirds
    loss = cross_entropy(scores, torch.tensor([[1, 2]]), [slice(0, 2), slice(2, 5)], 0.5)
    assert loss.item() == pytest.approx(0.5 * (math.log(4 / 3) + math.log(3)) / 2)


@pytest.mark.parametrize("cls", [DQNAgent, R2D2Agent, SACAgent, RecurrentSACAgent])
def test_a_clone_plays_unseen_steps_as_its_teacher_does(cls, pupil):
    agent = pupil(cls, recorded_episodes(100))
    assert agreement(agent, recorded_episodes(50)) < 0.5 < 0.85 < agreement(agent, recorded_episodes(50), 8)


def test_only_a_recurrent_clone_recalls(pupil):
    recalled = recorded_episodes(50, remembers=True)
    scores = [
        agreement(pupil(cls, recorded_episodes(40, remembers=True)), recalled, 5) for cls in (DQNAgent, R2D2Agent)
    ]
    assert scores[0] < 0.96 and scores[1] == 1


@pytest.mark.parametrize("cls", [DQNAgent, R2D2Agent, SACAgent])
def test_a_mirror_teaches_the_side_that_was_never_recorded(cls, pupil):
    plain, mirrored = (pupil(cls, recorded_episodes(100, low=0), mirror=mirror) for mirror in (None, MIRROR))
    assert agreement(plain, recorded_episodes(50), 5) < 0.75 < 0.85 < agreement(mirrored, recorded_episodes(50), 5)


def test_keypoints_are_where_a_feature_is():
    encoder, image = Keypoints((1, 5, 9)), torch.zeros(2, 1, 5, 9)
    for layer in encoder.features[::2]:
        torch.nn.init.ones_(layer.weight)
        torch.nn.init.zeros_(layer.bias)
    image[0, 0, 0, 8] = image[1, 0, 4, 4] = 1  # the top right corner, and the middle of the bottom
    assert encoder(image)[:, 0].tolist() == [pytest.approx([-1, 1]), pytest.approx([1, 0], abs=1e-6)]


def test_keypoints_are_exported():
    spec = BrainSpec("A", (Sensor("eye", (3, 41, 64), "camera"),), ActionSpec((5,)))
    policy = DQNAgent(spec, encoder=Keypoints, **SMALL).policy
    for weights in policy.network.encoder.parameters():
        weights.data *= 10
    images = np.random.default_rng(0).integers(256, size=(30, 3, 41, 64), dtype=np.uint8)
    model = onnxruntime.InferenceSession(unity_model(policy, "A", 9).SerializeToString())
    inputs = {"obs_0": images / np.float32(255), "action_masks": np.ones((30, 5), np.float32)}
    [played] = model.run(["deterministic_discrete_actions"], inputs)
    assert len(np.unique(played)) > 1
    assert played.ravel().tolist() == policy.network([torch.from_numpy(images)]).argmax(dim=1).tolist()


def test_recordings_leave_the_frames_that_playing_them_would():
    """With the recurrent states, so a window in the middle of an episode starts as one from the replay buffer does."""
    agent = R2D2Agent(SPEC, mirror=MIRROR, sequence_length=4, **SMALL)
    for episode in (given := recorded_episodes(2, steps=7)):
        for age, (action, reward) in enumerate(zip(episode.actions, episode.rewards, strict=True)):
            state, after = (States.of(SPEC, episode.sensors[0][t], age=t) for t in (age, age + 1))
            agent.step(Experience(state, action, reward, after, age == 6))
    recorded = Demonstrations(given, agent.layout, agent.windows.period)
    recorded.keep_states_fresh(agent.policy, 0)
    assert recorded.replay.items == agent.replay.items == 8
    for field in set(agent.layout.dtype.names) - {"explored"}:
        np.testing.assert_allclose(recorded.replay.frames[field], agent.replay.frames[field][:16], atol=1e-5)


@pytest.mark.parametrize("cls", [DQNAgent, R2D2Agent, SACAgent])
def test_the_two_losses_add_up_by_the_batchs_weights(cls, pupil):
    (agent := pupil(cls, recorded_episodes(9))).prepare()
    batch = agent.imitation.sampler.sample(8).views[0]
    batch = batch._replace(noise=np.zeros((8, 1), np.float32)) if cls is SACAgent else batch

    def loss(*weights):
        recorded = Recorded(*(w if w is None else np.array(w, np.float32) for w in weights)) if weights else None
        return agent.learner.measure(batch._replace(recorded=recorded)).total

    own, imitation = loss(), loss(None, 1)
    for weight in (1, 0.5, 0.25, 0):  # the later ones are played from a trace
        assert loss(1, weight) == pytest.approx(own + weight * imitation, rel=1e-4)


def test_imitation_fades_from_the_first_update_and_recordings_stay(pupil):
    (agent := pupil(DQNAgent, recorded_episodes(9), {"steps": 100, "strength": 2})).prepare()
    for steps, weight, share in [(7000, 2, 1 / 2), (7050, 1, 1 / 4), (7999, 0, 1 / 16)]:
        batches = [
            each for _ in range(2000) for each in agent.imitation.rehearsal(agent.policy, steps, True, agent.rng)
        ]
        assert {float(batch.recorded.imitation) for batch in batches} == {weight}
        assert len(batches) / 2000 == pytest.approx(share, rel=0.2)


def test_agreement_by_worked_values():
    recorded = np.array([[0, 0], [1, 0], [1, 6], [1, 6]], np.float32)  # the continuous action's variance is 9
    chosen = np.array([[0, 0], [0, 3], [1, 6], [1, 4.5]])
    assert matches(chosen, recorded, SPEC.actions).tolist() == [1, 0, 1, (1 + 0.75) / 2]
    assert commonest_action(recorded, SPEC.actions).tolist() == [1, 3]
    assert matches(np.array([1, 3]), recorded, SPEC.actions).mean() == (0.75 + 0) / 2
    assert matches(np.array([1, 0]), recorded, SPEC.actions).mean() == (0.75 + 0) / 2  # worse counts as no better


def test_recordings_without_actions_are_not_imitated(tmp_path, caplog):
    (path := tmp_path / "idle.demo").write_bytes(demo(played=[[[0, 0]] * 9]))
    idle = partial(SACAgent, read_recordings(path)[0].spec, behavioral_cloning={"demo_path": path}, **SMALL)
    agent = idle()
    for _ in range(2):
        agent.prepare()
    assert not agent.imitation.rehearsal(agent.policy, 0, True, agent.rng) and caplog.text.count("never vary") == 1
    with pytest.raises(UserError, match="hold no actions"):
        next(agent.clone())
    with pytest.raises(UserError, match="hold no actions"):
        idle(reward_signals={"extrinsic": {"strength": 0}}).prepare()


def test_what_is_held_out_is_never_taught():
    taught, held = hold_out(list(range(10)))
    assert (held, taught) == ([2, 7], [0, 1, 3, 4, 5, 6, 8, 9])
    [start], [end] = hold_out(recorded_episodes(1, steps=10))
    assert (start.rewards.tolist(), start.terminated) == (list(range(8)), False)
    assert (end.rewards.tolist(), end.terminated, len(end.sensors[0])) == ([8, 9], True, 3)
