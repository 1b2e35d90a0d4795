"""From the stand-in game, through a run, to a model that is fed as Unity feeds it."""

import numpy as np
import pytest

from agents import DQNAgent, RandomAgent
from brains import Brain, BrainSet, UserError
from tests.support.player import make_build
from tests.support.running import run, write_in_format
from tests.trainer.test_export import Unity, agreement, lively
from trainer import Trainer, commands, load_policy
from trainer.storage.file_format import read_checkpoint

SMALL = {"hidden_units": 32, "buffer_init_steps": 100, "buffer_size": 2000, "batch_size": 16}


def start(build, **settings):
    return Trainer(build, 0, results_dir=str(build.parent), run_id="run", progress=False, **settings)


def brains(trainer, make=lambda spec: DQNAgent(spec, **SMALL)):
    return BrainSet([Brain(name, [make(spec)]) for name, spec in trainer.specs.items()])


def as_release_1_1(folder):
    """Takes from a run's checkpoints what that release did not store."""
    for file in (folder / "checkpoints").glob("*.ckpt"):
        tree = read_checkpoint(file, True)
        tree["config"]["env_settings"].pop("legacy_unity_images", None)
        for brain in tree["brains"]:
            for spec in (brain["spec"], brain["interface"]["spec"]):
                del spec["ml_agents"]
                for sensor in spec["sensors"]:
                    del sensor["floats"], sensor["gain"]
        write_in_format(2, file.with_suffix(".new"), tree)
        del tree  # which maps the file
        file.with_suffix(".new").replace(file)


def grids(tags, stacks, value):
    """What Unity feeds a model as an episode starts, for each of the three lamps."""
    cells = np.zeros((3, tags * stacks, 3, 3), np.float32)
    cells[range(3), -1, 0, range(3)] = value
    return cells


def model_actions(path, cells):
    feed = {"obs_0": cells, "action_masks": np.ones((len(cells), 3), np.float32)}
    return Unity(path).session.run(["discrete_actions"], feed)[0][:, 0].tolist()


def first_images(trainer, brain_set):
    trainer.reset_env()
    return trainer.get_next_states(brain_set)["Finder"].sensors[0]


@pytest.mark.parametrize(
    "knobs",
    [{}, {"tags": 5, "stacks": 4, "package": "3.0.0"}, {"sensor": "GridSensor-Depth", "png": False, "value": -3.0}],
    ids=["one tag", "stacked", "below zero"],
)
def test_a_grid_trains_without_graphics_and_its_model_plays_it(knobs, tmp_path):
    with start(make_build(tmp_path, "grid", **knobs), no_graphics=True) as trainer:
        trainer.train(brain_set := brains(trainer), steps=1500)
        images, white = first_images(trainer, brain_set), trainer.specs["Finder"].sensors[0].white
    cells = grids(knobs.get("tags", 1), knobs.get("stacks", 1), knobs.get("value", 1))
    assert all(any(np.array_equal(image[-1] / white, each[-1]) for each in cells) for image in images)
    assert model_actions(tmp_path / "run/Finder.onnx", cells) == [0, 1, 2]
    assert [load_policy(tmp_path / "run").act(each) for each in cells] == [0, 1, 2]


@pytest.mark.parametrize(
    ("knobs", "byte"), [({}, 85), ({"png": False}, 255), ({"sensor": "Counts", "png": False, "value": 4.0}, 255)]
)
def test_a_run_of_an_earlier_release_goes_on_seeing_what_it_saw(knobs, byte, tmp_path):
    build, folder = make_build(tmp_path, "grid", **knobs), tmp_path / "run"
    with start(build, legacy_unity_images=True) as trainer:
        agent = lively(DQNAgent, trainer.specs["Finder"])
        trainer.save(brain_set=BrainSet([Brain("Finder", [agent])]))
    as_release_1_1(folder)

    def is_exported_as_trained():
        cells = np.random.default_rng(0).integers(2, size=(200, 1, 3, 3))
        wanted = agent.q_values(np.uint8(byte * cells)).argmax(axis=1).tolist()
        [path] = commands.export(folder, tmp_path)
        return model_actions(path, np.float32(knobs.get("value", 1) * cells)) == wanted

    assert is_exported_as_trained() == (knobs != {"png": False})  # nothing stored says that it was no PNG
    if knobs != {"png": False}:
        with Trainer(build) as trainer, pytest.raises(UserError, match="legacy_unity_images=True"):
            trainer.restore(folder, brains(trainer))
    for _ in range(2):  # and so does what it saves
        with Trainer.load(folder) as trainer:
            images = first_images(trainer, trainer.brain_set)
            assert images.dtype == np.uint8 and images.max() == byte
            trainer.save()
        assert is_exported_as_trained()
    with Trainer(build, initialize_from=str(folder)) as trainer:  # a new run starts from its weights, and sees all
        white = trainer.specs["Finder"].sensors[0].white
        assert first_images(trainer, brains(trainer, lambda spec: lively(DQNAgent, spec))).max() / white >= 1


def test_floats_never_go_into_a_replay_buffer_of_bytes(tmp_path):
    with start(make_build(tmp_path, "grid", sensor="Own")) as trainer:
        trainer.save(brain_set=brains(trainer))
    make_build(tmp_path, "grid", sensor="Own", png=False)
    with pytest.raises(UserError, match="compression that it had in training"):
        Trainer.load(tmp_path / "run")


def test_the_model_follows_the_version_that_the_game_reported_last(tmp_path):
    folder, model, notes = tmp_path / "run", tmp_path / "Picker.onnx", []
    with start(make_build(tmp_path, "hybrid", package="2.0.1")) as trainer:
        agent = lively(DQNAgent, trainer.specs["Picker"])
        trainer.save(brain_set=BrainSet([Brain("Picker", [agent])]))

    def is_for_barracuda(*flags):
        notes.append(run("export --checkpoint", folder, "--output", tmp_path, *flags).stderr)
        [right] = [each for each in (False, True) if agreement(agent, model, 7, barracuda=each) == 1]
        return right

    assert is_for_barracuda() and not is_for_barracuda("--ml-agents", "4.0")
    as_release_1_1(folder)
    assert not is_for_barracuda() and is_for_barracuda("--ml-agents", "2.0")
    assert ["names no version" in note for note in notes] == [False, False, True, False]
    for package in ("2.0.1", "3.0.0"):
        make_build(tmp_path, "hybrid", package=package)
        with Trainer.load(folder) as trainer:
            trainer.save()
        assert is_for_barracuda() == (package == "2.0.1")


@pytest.mark.parametrize(
    ("sensor", "settings"), [(None, {"no_graphics": True}), ("Eye", {"env_args": ["-nographics"]})]
)
def test_training_a_camera_without_graphics_is_refused_before_the_old_run_is_touched(sensor, settings, tmp_path):
    build = make_build(tmp_path, "camera", sensor=sensor)
    with start(build) as trainer:
        file = trainer.save(brain_set=brains(trainer))
    before = file.read_bytes()
    with start(build, force=True, **settings) as trainer, pytest.raises(UserError, match=r"sees nothing.*xvfb-run"):
        trainer.train(brains(trainer), steps=100)
    assert file.read_bytes() == before


def test_a_camera_that_no_network_looks_through_needs_no_graphics(tmp_path):
    build = make_build(tmp_path, "camera")
    assert commands.inspect({"env_settings.env_path": str(build), "engine_settings.no_graphics": True}).specs
    with Trainer(build, no_graphics=True) as trainer:
        assert trainer.evaluate(brains(trainer, lambda _: RandomAgent()), 1)
