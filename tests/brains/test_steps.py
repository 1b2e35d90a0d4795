"""Plain arrays as `States`."""

import numpy as np
import pytest

from brains import ActionSpec, BrainSpec, Sensor, States
from brains.errors import UserError


def seen(images, shape):
    return States.of(BrainSpec("A", (Sensor("eye", shape, "camera"),), ActionSpec((2,))), images)["eye"]


@pytest.mark.parametrize("shape", [(3, 4, 5), (1, 4, 4), (3, 3, 5)])
@pytest.mark.parametrize(
    "form",
    [np.copy, np.float32, np.ndarray.tolist, lambda x: x.transpose(0, 2, 3, 1), lambda x: x.reshape(len(x), -1)],
    ids=["bytes", "floats up to 255", "lists", "channels last", "flat"],
)
def test_images_are_the_same_in_each_form(form, shape):
    images = np.random.default_rng(0).integers(256, size=(4, *shape), dtype=np.uint8)
    np.testing.assert_array_equal(seen(form(images), shape), images, strict=True)
    np.testing.assert_array_equal(seen(form(images)[0], shape), images[:1], strict=True)


def test_a_cube_has_its_channels_first():
    cube = np.arange(27).reshape(1, 3, 3, 3)
    np.testing.assert_array_equal(seen(cube, (3, 3, 3)), cube)


def test_fractions_are_refused_as_they_would_turn_black():
    with pytest.raises(UserError, match="white is 255"):
        seen(np.full((3, 4, 5), 0.5), (3, 4, 5))
    assert not seen(np.zeros((3, 4, 5)), (3, 4, 5)).any()
