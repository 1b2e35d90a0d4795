"""A network gets from a camera or grid what Unity will feed its model."""

from contextlib import closing

import numpy as np
import pytest

from brains.changes import SpecChange
from brains.envs import EnvOptions, FrameStack, Grey, Resize, open_env
from brains.envs.unity.behaviour import Behaviour, read_spec, with_aliases
from brains.envs.unity.library import messages
from brains.envs.wrappers.builtin import wrap
from brains.errors import UserError
from brains.specs import BrainSpec, Sensor
from tests.support.player import make_build, pngs

Agent = messages("agent_info").AgentInfoProto
Parameters = messages("brain_parameters").BrainParametersProto


def png(*planes):
    """One image of 2x2 pixels, from a byte or four for each of red, green and blue."""
    pixels = np.stack([np.broadcast_to(np.uint8(plane), 4) for plane in planes], axis=1)
    return pngs.encode(pixels.tobytes(), 2, 2, 3)[0]


def agent(name, channels, data, mapping=()):
    observation = {"name": name, "shape": [2, 2, channels], "dimension_properties": [2, 2, 1]}
    if isinstance(data, bytes):
        observation |= {"compression_type": 1, "compressed_data": data, "compressed_channel_mapping": mapping}
    else:
        observation["float_data"] = {"data": data}
    return Agent(observations=[observation])


def behaviour(first, legacy=False):
    return Behaviour(read_spec("B", Parameters(), first, legacy), legacy_images=legacy)


def seen(*agents, legacy=False):
    """For each agent, the top left cell of each channel, as a network gets it."""
    reader = behaviour(agents[0], legacy)
    images = reader.rows(agents, [0] * len(agents)).sensors[0]
    assert images.dtype == reader.spec.sensors[0].dtype
    return (images[:, :, 0, 0] / reader.spec.sensors[0].white).tolist()


@pytest.mark.parametrize("name", ["GridSensor-OneHot", "CameraGrid-OneHot", "Radar", ""])
def test_a_grid_with_one_tag_gives_1(name):
    assert seen(agent(name, 1, png(0, 0, 0)), agent(name, 1, png(255, 0, 0))) == [[0], [1]]
    assert seen(agent(name, 1, png(255, 0, 0)), legacy=True) == [[1 / 3]]
    stacked = agent(f"StackingSensor_size2_{name}", 2, png(51, 0, 0) + png(255, 0, 0), [0, 0, 0, 1, 1, 1])
    assert seen(stacked) == [[0.2, 1]]


def test_a_grey_camera_gives_the_average_even_of_pure_red():
    assert seen(agent("CameraSensor", 1, png(255, 0, 0))) == [[1 / 3]]
    assert seen(agent("Eye", 1, png(0, 102, 51)), agent("Eye", 1, png(255, 0, 0))) == [[0.2], [1 / 3]]


def test_it_is_no_rename_if_another_agent_of_the_behaviour_reports_first():
    def spec(*names):
        agents = [agent(name, 3, png(0, 0, 0)) for name in names]
        return with_aliases(read_spec("B", Parameters(), agents[0]), agents)

    stored = BrainSpec.from_dict(spec("CameraSensor", "RenderTextureSensor").to_dict())
    assert SpecChange(stored, spec("RenderTextureSensor", "CameraSensor")).keeps_steps
    assert not SpecChange(stored, spec("RenderTextureSensor", "Map")).keeps_steps


def test_uncompressed_values_are_kept_as_they_are(caplog):
    counts = agent("GridSensor-Counting", 3, [300, -2.5, 2**-12] * 4)
    assert seen(counts) == [[300, -2.5, 2**-12]] and not caplog.text
    assert seen(counts, agent("GridSensor-Counting", 3, png(255, 0, 0)))[1] == [1, 0, 0]
    assert seen(counts, counts, legacy=True) == [[1, 0, 0]] * 2
    assert caplog.text.count("outside 0..1") == 1


@pytest.mark.parametrize("name", ["GridSensor-OneHot", "StackingSensor_size3_CameraSensor"])
def test_unitys_own_sensors_stay_bytes_and_are_never_clipped(name):
    assert behaviour(agent(name, 3, [1.0] * 12)).spec.sensors[0].dtype == np.uint8
    with pytest.raises(UserError, match=r"outside 0\.\.1.*name of its own"):
        seen(agent(name, 3, [2.0] * 12))


STACKED = "StackingSensor_size3_GridSensor-OneHot"
MAPPING = [4 * frame + plane if plane < 4 else -1 for frame in range(3) for plane in range(6)]
BLACK, FRAME = png(0, 0, 0), png(255, 0, 51) + png(102, 0, 51)


@pytest.mark.parametrize("missing", [0, 1, 2])
def test_frames_from_before_the_episode_are_zeros(missing):
    data = BLACK * missing + FRAME * (3 - missing)
    assert seen(agent(STACKED, 12, data, MAPPING)) == [[0] * 4 * missing + [1, 0, 0.2, 0.4] * (3 - missing)]


@pytest.mark.parametrize(
    ("name", "data"),
    [(STACKED, FRAME * 2), (STACKED, BLACK), (STACKED, b""), (STACKED, FRAME[40:]), ("Own", BLACK + FRAME * 2)],
    ids=["not black", "too few", "none", "damaged", "not stacked"],
)
def test_images_that_lack_for_another_reason_are_blamed_on_the_sensor(name, data):
    with pytest.raises(UserError, match=f"Sensor '{name}' of behaviour 'B' cannot be read"):
        seen(agent(name, 12, data, MAPPING))


@pytest.mark.parametrize(
    ("name", "channels", "data", "blind"),
    [
        ("CameraSensor", 3, png(205, 205, 205), True),
        ("GridWorldCamera", 1, png(0, 0, 0), True),
        ("StackingSensor_size2_Eye", 6, png(0, 0, 0) * 2, True),
        ("GridSensor-OneHot", 3, png(0, 0, 0), False),
        ("Radar-OneHot", 1, png(0, 0, 0), False),
        ("GridSensor-Counting", 1, [0.0] * 4, False),
        ("Match3 Sensor (special)", 3, png(255, 0, 0), False),
        ("Radar", 3, png([0, 255, 0, 0], 0, 0), False),
        ("Radar", 2, png(0, 0, 0), False),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_without_rendering_cameras_are_blind_and_grids_are_not(name, channels, data, blind):
    first = agent(name, channels, data)
    assert behaviour(first).without_rendering([first]).sensors[0].blind == blind


def test_images_convert_between_bytes_floats_and_the_scale_of_an_earlier_release():
    as_bytes, as_floats = Sensor("a", (1, 1, 3), "camera"), Sensor("a", (1, 1, 3), "camera", 1, floats=True)
    dimmed, pixels = Sensor("a", (1, 1, 3), "camera", gain=1 / 3), np.uint8([0, 51, 255])
    assert as_bytes.convert(pixels, as_bytes) is pixels
    assert as_floats.convert(pixels, as_bytes) == pytest.approx([0, 0.2, 1])
    assert dimmed.convert(pixels, as_bytes).tolist() == [0, 17, 85]
    assert as_bytes.convert(np.float32([-1, 0.2, 7]), as_floats).tolist() == [0, 51, 255]


def test_wrappers_keep_an_images_floats(tmp_path):
    build = make_build(tmp_path, "grid", sensor="Counts", png=False, tags=3, value=900.0)
    with closing(wrap(open_env(build, EnvOptions()), [Grey(), Resize(1, 1), FrameStack(2)])) as env:
        images = env.reset().rows["Finder"].sensors[0]
        assert env.specs["Finder"].sensors[0].dtype == images.dtype == np.float32
        assert images == pytest.approx(np.full((4, 2, 1, 1), 900 * 0.114 / 9))
        assert env.render().dtype == np.uint8
