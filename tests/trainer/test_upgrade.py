"""What earlier releases left out of a checkpoint, or stored in another form, is filled in as it is read."""

from collections import deque

import pytest

from agents.serialization import decode
from brains import ActionSpec, BrainSpec, Sensor
from tests.release_1.probes import STORED
from trainer.storage.file_format import read_checkpoint
from trainer.storage.upgrade import upgrade


def stored(run):
    return read_checkpoint(STORED / run / "checkpoints" / "latest.ckpt", replay=False)


def test_a_sensor_of_1_0_is_divided_by_255_and_only_the_upgrade_knows_that():
    tree = stored("hook")
    spec = tree["brains"][0]["spec"]
    spec["sensors"] = [{"name": "cells", "shape": [1, 7, 7], "kind": "camera"}]
    spec["actions"] = {"branches": [2], "ranges": [], "masked": False}
    with pytest.raises(KeyError):
        BrainSpec.from_dict(spec)
    [brain] = upgrade(tree)["brains"]
    expected = BrainSpec(brain["name"], (Sensor("cells", (1, 7, 7), "camera", white=255),), ActionSpec((2,)))
    assert BrainSpec.from_dict(brain["spec"]) == expected and brain["interface"] is None


def test_lessons_get_group_scores_and_self_play_gets_handicaps():
    tree = stored("self_play")
    tree["run"]["curriculum"]["scores"] = {"Player": [1.0, 2.0]}
    run = upgrade(tree)["run"]
    assert run["curriculum"]["group_scores"] == {"Player": [0.0, 0.0]}
    assert [each["handicaps"] for each in run["league"]["clubs"].values()] == [{}]


def test_a_hook_agents_attributes_come_back_wherever_its_state_lies():
    tree = stored("hook")
    [agent] = tree["brains"][0]["agents"]
    table = ("dict", [(("tuple", [1, ("bytes", "ff")]), ("list", [("deque", [2]), ("set", ["list"])]))])
    agent["state"] = {"inherited": agent["state"] | {"attributes": {"table": table}}, "own": ("list", [3])}
    state = upgrade(tree)["brains"][0]["agents"][0]["state"]
    assert decode(state["inherited"]["attributes"]["table"]) == {(1, b"\xff"): [deque([2]), {"list"}]}
    assert state["own"] == ("list", [3])
