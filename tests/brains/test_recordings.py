import io
import json
import random
import subprocess
import sys
import zipfile
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from google.protobuf.internal.encoder import _VarintBytes
from PIL import Image

from brains import UserError
from brains.recordings import Trajectory, describe_recordings, episodes_for, read_recordings
from brains.recordings.demo import Header, Parameters, Record
from brains.specs import ActionSpec, BrainSpec, Sensor
from tests.support.records import arrays_of

SPEC = BrainSpec("Cue", (Sensor("cue", (2,)),), ActionSpec((4,), ((-1.0, 1.0),), True))
CUES = [[[1, 0.5], [2, -0.5], [3, 0.25]], [[3, 1], [0, 0], [2, -1], [1, 0]], [[2, 0], [1, 0.5]]]


def delimited(message):
    return _VarintBytes(message.ByteSize()) + message.SerializeToString()


def demo(name="Cue?team=0", played=CUES, closed=True, branches=(4,), more=()):
    """As ML-Agents 3.0.0 records an agent that plays what it sees, and earns its choice.

    The last episode stays open.
    """
    records = []
    for number, episode in enumerate(played):
        for age, cue in enumerate(episode):
            choice, level = episode[age - 1] if age else (0, 0)
            done = age == len(episode) - 1 and number < len(played) - 1
            agent = {"reward": choice, "done": done, "max_step_reached": done and number == 1}
            agent |= {"action_mask": [cue[0] == 1, False, False, False]}
            agent["observations"] = [{"name": "cue", "shape": [2], "float_data": {"data": cue}}, *more]
            action = {"discrete_actions": [int(choice)], "continuous_actions": [level]}
            records.append(Record(agent_info=agent, action_info=action))
    header = Header(api_version=1, number_steps=len(records) * closed)
    actions = {"num_continuous_actions": 1, "discrete_branch_sizes": branches}
    start = delimited(header).ljust(33, b"\0") + delimited(Parameters(brain_name=name, action_spec=actions))
    return start + b"".join(map(delimited, records)) + header.SerializeToString() * closed


@pytest.fixture
def read(tmp_path):
    def read(data):
        (tmp_path / "a.demo").write_bytes(data)
        return read_recordings(tmp_path / "a.demo")[0]

    return read


def test_an_action_and_its_reward_belong_to_the_record_before(read):
    recording = read(demo())
    assert (recording.spec, recording.note) == (SPEC, "")
    assert [episode.sensors[0].tolist() for episode in recording.episodes] == CUES
    assert [episode.actions.tolist() for episode in recording.episodes] == [episode[:-1] for episode in CUES]
    assert [episode.rewards.tolist() for episode in recording.episodes] == [[1, 2], [3, 0, 2], [2]]
    assert [episode.terminated for episode in recording.episodes] == [True, False, False]
    assert recording.episodes[0].masks[:, 0].tolist() == [False, True, True]


@pytest.mark.parametrize(
    ("data", "count"), [(demo()[:-10], 2), (demo()[:-140], 1), (demo(closed=False) + bytes(99), 2)]
)
def test_a_cut_file_gives_its_whole_episodes_with_a_note(read, caplog, data, count):
    whole = episodes_for(SPEC, [read(data).path])
    assert [episode.sensors[0].tolist() for episode in whole] == CUES[:count]
    assert f"cut off, or was never closed. Its {count} whole episodes" in caplog.text


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:1\nsize 9\n", "Git LFS pointer"),
        (b"behaviors:\n  Cue: {}\n" * 9, "neither a .demo"),
        (demo()[:120], "before its first episode ends"),
        (demo(played=[]), "holds no step"),
        (demo(branches=[2]), "plays 2 in branch 0, whose choices are 0 to 1"),
        (demo(branches=[4, 4]), "does not fit the actions that it declares"),
        (demo(branches=[2**31 - 1]), "1 to 4,096 choices"),
        (demo(more=[{"shape": [2**20, 2**20]}]), "GiB of memory"),
        (demo(played=[[[0, 0], [np.nan, 0]]]), "NaN or an infinite value in sensor cue"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_used_is_named_with_the_cause(read, data, cause):
    with pytest.raises(UserError, match=f"a.demo.*{cause}"):
        read(data)


@pytest.mark.parametrize(
    ("sensors", "actions", "named"),
    [
        (
            (Sensor("eyes", (3,)),),
            SPEC.actions,
            r"sensor 0 is cue \(vector 2\) in the recording, and eyes \(vector 3\)",
        ),
        ((*SPEC.sensors, Sensor("ears", (1,))), SPEC.actions, "sensor 1 is missing in the recording, and ears"),
        (SPEC.sensors, ActionSpec((5,), ((-1, 1),)), "branch 0 is of 4 choices in the recording, and of 5"),
        (SPEC.sensors, ActionSpec((4,)), "continuous action 0 is from -1 to 1 in the recording, and missing"),
    ],
)
def test_a_misfit_names_the_sensor_or_branch(read, sensors, actions, named):
    with pytest.raises(UserError, match=named):
        episodes_for(BrainSpec("Other", sensors, actions), [read(demo()).path])


def test_a_folder_gives_each_brain_its_own_files_once(tmp_path):
    with pytest.raises(UserError, match=r"holds no \.demo"):
        read_recordings(tmp_path)
    files = {"a.demo": demo(), "b.DEMO": demo(), "c.demo": demo("Other?team=1"), "a.demo.meta": b"x", "._a.demo": b"x"}
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    assert len(episodes_for(SPEC, [tmp_path, tmp_path / "a.demo"])) == 6
    with pytest.raises(UserError, match="no recording of 'Third', but of several others: Cue, Other"):
        episodes_for(BrainSpec("Third", SPEC.sensors, SPEC.actions), [tmp_path])


@pytest.mark.parametrize("take", [b"", demo(played=[]), demo()[:120]], ids=["no byte", "no step", "cut off"])
def test_an_empty_take_is_left_out_with_a_note(tmp_path, caplog, take):
    (tmp_path / "a.demo").write_bytes(take)
    (tmp_path / "b.demo").write_bytes(demo())
    assert len(episodes_for(SPEC, [tmp_path])) == len(episodes_for(SPEC, sorted(tmp_path.iterdir()))) == 3
    assert caplog.text.count(f"Left out: {tmp_path / 'a.demo'}") == 2


def test_a_damaged_file_stops_training_and_is_described_beside_the_others(tmp_path):
    (tmp_path / "a.demo").write_bytes(b"version https://git-lfs.github.com/spec/v1")
    with pytest.raises(UserError, match="Git LFS"):
        describe_recordings(tmp_path)
    (tmp_path / "b.demo").write_bytes(demo())
    damaged, whole = describe_recordings(tmp_path)
    assert "Git LFS" in damaged["problem"] and (whole["steps"], whole["ranges"]) == (6, [(-1, 1)])
    with pytest.raises(UserError, match="Git LFS"):
        episodes_for(SPEC, [tmp_path])


def test_a_take_without_actions_is_left_out_with_a_note(tmp_path, caplog):
    (tmp_path / "idle.demo").write_bytes(demo(played=[[[0, 0]] * 5]))
    (tmp_path / "steady.demo").write_bytes(demo(played=[[[2, 0]] * 4]))
    [episode] = episodes_for(SPEC, [tmp_path])
    assert episode.actions.tolist() == [[2, 0]] * 3
    assert "idle.demo: Its actions never vary from 0, so it is left out" in caplog.text
    assert "steady.demo: Its actions never vary, so it teaches" in caplog.text


def test_actions_beyond_their_range_are_clipped_with_a_note(read, caplog):
    episodes_for(SPEC, [read(demo()).path])
    assert not caplog.text
    [episode] = episodes_for(SPEC, [read(demo(played=[[[3, 8], [1, -2.5], [2, 0.5], [0, 0]]])).path])
    assert episode.actions.tolist() == [[3, 1], [1, -1], [2, 0.5]]
    assert "Continuous action 0 runs from -2.5 to 8, and a model plays only -1 to 1" in caplog.text


def images():
    """By name, an image [C, H, W] of bytes."""
    rng, (rows, columns) = np.random.default_rng(0), np.mgrid[:12, :18]
    horizon = np.where(rows < 5, *np.array([[90, 160, 250], [40, 120, 30]])[..., None, None])
    ball = np.where((rows - 7) ** 2 + (columns - 4) ** 2 < 9, np.array([250, 0, 0])[:, None, None], horizon)
    return {
        "horizon": horizon,
        "ball": ball,
        "noisy ball": (ball + rng.integers(-9, 9, ball.shape)).clip(0, 255),
        "grey noise": rng.integers(256, size=(1, 12, 18)).repeat(3, axis=0),
        "one channel": ball[:1],
        "stack of two": np.concatenate([ball, np.roll(ball, 1, axis=2)]),
        "grid with walls": 255 * np.array([(rows % 11 == 0) | (columns == 0), (rows == 4) & (columns == 9)]),
    }


def with_image(image, written, name="CameraSensor"):
    floats = {"data": (written.ravel() / 255).tolist()}
    return demo(more=[{"name": name, "shape": image.shape, "dimension_properties": [1, 2, 2], "float_data": floats}])


@pytest.mark.parametrize("name", images())
@pytest.mark.parametrize("axes", [(0, 1, 2), (1, 2, 0)], ids=["channels first", "channels last"])
def test_uncompressed_images_are_read_in_the_order_in_which_they_were_written(read, name, axes):
    image = images()[name]
    recording = read(with_image(image, image.transpose(axes)))
    assert not recording.note
    assert all((episode.sensors[1] == image).all() for episode in recording.episodes)


@pytest.mark.parametrize("axes", [(0, 1, 2), (1, 2, 0)], ids=["channels first", "channels last"])
def test_images_of_floats_keep_their_values_and_reach_a_brain_in_its_own_type(read, axes):
    ball = images()["ball"]
    counts = 255 * (ball - 99)
    assert (read(with_image(counts, counts.transpose(axes), "counts")).episodes[0].sensors[1] == ball - 99).all()
    path = read(with_image(ball, ball.transpose(axes), "eye")).path
    sends_png = replace(SPEC, sensors=(*SPEC.sensors, Sensor("eye", ball.shape, "camera")))
    seen = episodes_for(sends_png, [path])[0].sensors[1]
    assert seen.dtype == np.uint8 and (seen == ball).all()


def test_images_that_do_not_show_their_order_get_a_note(read):
    image = np.zeros((2, 9, 9))
    image[0, 2, 2] = 255
    recording = read(with_image(image, image.transpose(1, 2, 0)))
    assert "'CameraSensor' is uncompressed" in recording.note and (recording.episodes[0].sensors[1] == image).all()


@pytest.mark.parametrize(("name", "gain", "seen"), [("G-OneHot", 1, 255), ("G-OneHot", 1 / 3, 85), ("eye", 1, 85)])
def test_a_grid_that_an_earlier_release_recorded_at_a_third_is_seen_as_the_brain_sees_it(tmp_path, name, gain, seen):
    grid, grids = Sensor(name, (1, 2, 2), "camera"), np.full((3, 1, 2, 2), 85, np.uint8)
    spec, episode = (
        BrainSpec("A", (grid,), ActionSpec((2,))),
        Trajectory((grids,), None, np.eye(2, 1), np.ones(2), True),
    )
    np.savez(tmp_path / "a.npz", **arrays_of(spec, [episode]))
    [found] = episodes_for(replace(spec, sensors=(replace(grid, gain=gain),)), [tmp_path])
    assert (found.sensors[0] == seen).all()


def test_interleaved_episodes_of_a_record_come_apart(read, tmp_path):
    episodes = read(demo()).episodes
    arrays, order = arrays_of(SPEC, episodes), [0, 2, 5, 3, 1, 4]
    rows = {key: array[order] for key, array in arrays.items() if array.shape[:1] == (6,)}
    np.savez(tmp_path / "a.npz", **arrays | rows)
    np.testing.assert_equal(read_recordings(tmp_path / "a.npz")[0].episodes, episodes)
    np.savez(tmp_path / "a.npz", **arrays | {"format_version": np.array(2)})
    with pytest.raises(UserError, match="Upgrade the trainer"):
        read_recordings(tmp_path / "a.npz")


def test_unitys_oldest_files_hold_each_action_in_its_own_record(data_dir):
    [recording] = read_recordings(data_dir / "demos" / "ExpertBasic.demo")
    for episode in recording.episodes[:-1]:  # each walks right from cell 10, and is rewarded for its last step
        assert episode.sensors[0][:-1].argmax(axis=1).tolist() == list(range(10, 17))
        assert episode.terminated and (episode.actions == 2).all() and episode.rewards.argmax() == 6


def test_the_agent_in_unitys_grid_moves_as_its_actions_say(data_dir):
    [recording] = read_recordings(data_dir / "demos" / "ExpertGridWorld.demo")
    moves = Counter()
    for episode in recording.episodes:
        pixels = episode.sensors[0][:-1, 2].astype(int) - episode.sensors[0][:-1, 0]  # the agent is blue
        places = np.array([np.argwhere(each > each.max() / 2).mean(axis=0) for each in pixels])
        steps = np.rint(np.diff(places, axis=0) / 13).astype(int).tolist()
        moves.update((int(action), *step) for action, step in zip(episode.actions[:, 0], steps, strict=False))
    assert set(moves) == {(1, -1, 0), (2, 1, 0), (3, 0, -1), (4, 0, 1)}


def fuzz(count):
    import resource

    import psutil

    rng, outcomes, image = random.Random(0), Counter(), io.BytesIO()
    Image.new("RGB", (3, 2)).save(image, "PNG")
    plain = demo(more=[{"shape": [2, 3, 3], "compression_type": 1, "compressed_data": image.getvalue()}])
    Path("odd").write_bytes(plain)
    [recording] = read_recordings("odd")
    np.savez_compressed("good.npz", **arrays_of(recording.spec, recording.episodes))
    with zipfile.ZipFile("good.npz") as archive:
        members = {name: archive.read(name) for name in archive.namelist()}

    def mutated(data):
        at, middle = rng.randrange(len(data)), rng.choice([rng.randbytes(1), b"\xff\xff\xff\xff\x07", b"9" * 9, b"-"])
        return data[:at] + middle + data[at + rng.choice([0, 1, len(middle), len(middle), 10**6]) :]

    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**30,) * 2)
    for attempt in range(count):
        if attempt % 2:
            Path("odd").write_bytes(mutated(plain if attempt % 8 > 1 else Path("good.npz").read_bytes()))
        else:
            with zipfile.ZipFile("odd", "w") as archive:
                damaged = rng.choice(list(members))
                for name, data in members.items():
                    archive.writestr(name, mutated(data) if name == damaged else data)
        try:
            json.dumps([each.to_dict() for each in read_recordings("odd")], allow_nan=False)
            outcomes["read"] += 1
        except UserError as error:
            outcomes["out of memory" if isinstance(error.__cause__, MemoryError) else "refused"] += 1
    print(json.dumps(outcomes))


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits")
def test_damaged_recordings_are_read_or_get_a_message(tmp_path):
    code = f"import os; from {__name__} import fuzz; os.chdir({str(tmp_path)!r}); fuzz(400)"
    done = subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    outcomes = json.loads(done.stdout)
    assert outcomes.keys() == {"read", "refused"} and min(outcomes.values()) > 20
