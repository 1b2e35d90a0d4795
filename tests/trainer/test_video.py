import logging
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from PIL import Image, ImageSequence

from agents import RandomAgent
from brains import Brain, BrainSet, UserError
from tests.support.player import make_build
from trainer import Trainer
from trainer.display import video
from trainer.display.video import Film


def record(env, path, max_t=6, **settings):
    with Trainer(env, 0, progress=False, **settings) as trainer:
        brain_set = BrainSet([Brain(name, [RandomAgent(seed=0)]) for name in trainer.specs])
        return trainer.evaluate(brain_set, 1, max_t, video=path)[1]


def frames(path):
    with Image.open(path) as film:
        return [(np.array(frame.convert("RGB")), frame.info["duration"]) for frame in ImageSequence.Iterator(film)]


def world_of(render):
    env = SimpleNamespace(render=render, external=False)
    return SimpleNamespace(env=env, name="it", env_factory=SimpleNamespace(is_object=True))


def film(path, images):
    images = list(images)
    with Film(path, world_of(iter(images).__next__)) as recording:
        for _ in images:
            recording.shoot()
    return frames(path)


@pytest.mark.parametrize(
    ("env", "milliseconds"),
    [("builtin:pond", 50), ("gym:CartPole-v1", 20), ("pettingzoo:mpe2.simple_adversary_v3", 100)],
)
def test_each_kind_of_environment_is_filmed_at_its_own_pace(env, milliseconds, tmp_path, monkeypatch):
    if not env.startswith("builtin"):
        pytest.importorskip("pygame")
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    path = tmp_path / "new" / "play.GIF"
    assert record(env, path, render=True) == record(env, None)
    shots = frames(path)
    assert len(shots) > 2 and sum(duration for _, duration in shots) == 7 * milliseconds  # the reset, and six steps
    assert video.SHORTEST_SIDE <= max(shots[0][0].shape) <= video.LONGEST_SIDE
    assert list(path.parent.iterdir()) == [path]


def test_a_unity_camera_is_filmed_and_a_game_without_one_is_refused(tmp_path):
    record(make_build(tmp_path / "a", "camera"), tmp_path / "camera.gif")
    shots = frames(tmp_path / "camera.gif")
    assert len(shots) > 1 and shots[0][0].shape == (200, 240, 3)
    with pytest.raises(UserError, match="camera sensor"):
        record(make_build(tmp_path / "b", "continuous"), tmp_path / "blind.gif")


def test_small_images_grow_sharp_and_in_order(tmp_path):
    images = 255 * np.random.default_rng(0).integers(2, size=(3, 5, 8, 3), dtype=np.uint8)
    shots = [shot for shot, _ in film(tmp_path / "a.gif", images)]
    np.testing.assert_array_equal(shots, images.repeat(30, axis=1).repeat(30, axis=2))


def test_large_and_changing_images_take_one_bounded_size(tmp_path):
    images = np.zeros((600, 1200, 3), np.uint8), np.full((50, 50), 255, np.uint8), np.full((9, 9, 4), 90, np.uint8)
    assert [shot.shape for shot, _ in film(tmp_path / "a.gif", images)] == [(240, 480, 3)] * 3


def test_a_film_stops_at_its_limit_and_says_so(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(video, "MOST_FRAMES", 4)
    with caplog.at_level(logging.WARNING):
        shots = film(tmp_path / "a.gif", (np.full((4, 4, 3), 25 * shade, np.uint8) for shade in range(10)))
    assert [shot[0, 0, 0] for shot, _ in shots] == [0, 25, 50, 75]
    assert "first 4 of 10" in caplog.text


@pytest.mark.parametrize(("error", "is_written"), [(KeyboardInterrupt, True), (RuntimeError, False)])
def test_ctrl_c_keeps_what_was_filmed_and_a_failure_keeps_the_old_file(error, is_written, tmp_path):
    path = tmp_path / "a.gif"
    path.write_bytes(b"old")
    with pytest.raises(error), Film(path, world_of(lambda: np.zeros((4, 4, 3), np.uint8))) as recording:
        recording.shoot()
        raise error
    assert path.read_bytes().startswith(b"GIF" if is_written else b"old")


def test_mistakes_are_named_before_a_step_is_played(tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "folder.gif").mkdir()
    env = gymnasium.wrappers.RecordEpisodeStatistics(gymnasium.make("CartPole-v1"))
    for name, message in {"a.mp4": "ends in .gif", "folder.gif": "ends in .gif", "file/a.gif": "Cannot write"}.items():
        with pytest.raises(UserError, match=message):
            record(env, tmp_path / name)
    with pytest.raises(UserError, match='render_mode="rgb_array"'):
        record(env, tmp_path / "a.gif")
    assert env.episode_lengths == 0 and not (tmp_path / "a.gif").exists()
    with pytest.raises(UserError, match="render=True"):
        record("gym:CartPole-v1", tmp_path / "a.gif")


@pytest.mark.parametrize("kind", [ModuleNotFoundError, gymnasium.error.DependencyNotInstalled])
def test_a_missing_renderer_is_named(kind, tmp_path):
    def render():
        raise kind("no pygame")

    with pytest.raises(UserError, match="missing: no pygame"), Film(tmp_path / "a.gif", world_of(render)) as recording:
        recording.shoot()
