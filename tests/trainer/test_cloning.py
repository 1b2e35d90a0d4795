"""Recordings through the command line, with and without a game."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

from brains.recordings import Trajectory
from brains.specs import ActionSpec, BrainSpec, Sensor
from tests.support.records import arrays_of
from tests.support.running import curve, latest, plain, refused, run
from tests.support.teaching import record, way_forward
from tests.trainer.test_actors import stand_in  # noqa: F401
from trainer import load_policy
from trainer.config import load_config

SMALL = "--set network_settings.hidden_units=32"
GAME = f"{SMALL} --env builtin:sparse"


@pytest.fixture(autouse=True)
def five(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    record("five.npz", "builtin:sparse", way_forward, 5, env_args=["arenas=1"])


def score(run_id, *flags):
    return json.loads(run(f"evaluate --checkpoint results/{run_id} --episodes 1 --json", *flags).stdout)["mean"]


def test_recordings_alone_give_a_model_that_needs_them_no_more():
    assert "100.0%" in run(f"train --demo five.npz {SMALL}").stdout
    assert curve("results/five", "Explorer", "Cloning/Commonest Action")[0][1] == pytest.approx(11 / 26, abs=0.01)
    steps = latest("results/five")["run"]["steps"]
    assert "100.0%" in run(f"train --resume --steps {steps + 20}").stdout
    assert latest("results/five")["run"]["steps"] == steps + 20
    run("report results/five")

    Path("five.npz").unlink()
    assert score("five", "--env", "builtin:sparse") == 1
    cells, model = np.eye(27, dtype=np.float32)[:26], onnxruntime.InferenceSession("results/five/Explorer.onnx")
    inputs = {"obs_0": cells, "action_masks": np.ones((26, 4), np.float32)}
    assert model.run(["deterministic_discrete_actions"], inputs)[0].ravel().tolist() == way_forward(cells).tolist()


def test_an_interrupt_names_the_brains_whose_turn_had_not_come(monkeypatch):
    from agents import DQNAgent

    def clone(agent):
        for updates in (0, 5):
            yield {"Cloning/Agreement": 0.5, "Cloning/Commonest Action": 0.3, "Replay/Updates": updates}
        raise KeyboardInterrupt

    monkeypatch.setattr(DQNAgent, "clone", clone)
    notes = run("train --demo First=five.npz --demo Second=five.npz", code=130).stderr
    assert "do not use their models: Second." in notes


def test_it_stops_past_its_best_and_keeps_that(monkeypatch):
    from agents import DQNAgent

    weights = []

    def clone(agent):
        for updates, agreement in enumerate([0.1, 0.5, 0.9, *[0.8] * 99]):
            agent.learner.optimizers[0].weights.values.add_(1)
            weights.append(agent.get_weights())
            yield {"Cloning/Agreement": agreement, "Cloning/Commonest Action": 0.3, "Replay/Updates": updates}

    monkeypatch.setattr(DQNAgent, "clone", clone)
    assert "90.0%" in run(f"train --demo five.npz {SMALL}").stdout
    assert len(weights) == 23
    assert plain(latest("results/five")["brains"][0]["agents"][0]["state"]["weights"]) == plain(weights[2])


def save_play(path, actions, rule):
    """30 episodes of 60 steps, in which `rule(targets, rng)` answers targets from -1 to 1."""
    rng, spec = np.random.default_rng(0), BrainSpec("Car", (Sensor("target", (1,)),), actions)
    seen = rng.uniform(-1, 1, (30, 61, 1)).astype(np.float32)
    np.savez(path, **arrays_of(spec, [Trajectory((s,), None, rule(s[:-1], rng), np.zeros(60), True) for s in seen]))


STEERING = ActionSpec((), ((-1.0, 1.0),))


@pytest.mark.parametrize("taps", [0.3, 0.6])
def test_the_clone_of_a_keyboard_player_steers(taps):
    save_play("keys.npz", STEERING, lambda x, rng: np.sign(x) * (rng.random(x.shape) < taps))
    assert "no better" not in run(f"train --demo keys.npz {SMALL} --steps 200").stderr
    model = onnxruntime.InferenceSession("results/keys/Car.onnx")
    [steering] = model.run(["continuous_actions"], {"obs_0": np.float32([[-0.8], [0.8]])})
    assert steering.ravel() == pytest.approx([-taps, taps], abs=0.12)


@pytest.mark.parametrize("actions", [STEERING, ActionSpec((3,))], ids=["continuous", "discrete"])
def test_the_clone_of_a_random_player_says_that_it_learned_nothing_of_use(actions):
    save_play("dice.npz", actions, lambda x, rng: actions.random(rng, len(x)))
    assert "no better than always playing" in run(f"train --demo dice.npz {SMALL} --steps 400").stderr


def test_a_network_that_has_learned_nothing_is_never_the_clone(monkeypatch):
    from agents import DQNAgent

    def clone(agent):
        for updates, agreement in enumerate([0.9, 0.4, 0.6, *[0.5] * 99]):
            yield {"Cloning/Agreement": agreement, "Cloning/Commonest Action": 0.3, "Replay/Updates": updates}

    monkeypatch.setattr(DQNAgent, "clone", clone)
    assert "60.0%" in run(f"train --demo five.npz {SMALL}").stdout


def test_five_episodes_open_the_corridor_and_a_resumed_run_finds_them(tmp_path, monkeypatch):
    run(f"train {GAME} --steps 1000 --run-id taught --demo five.npz --num-envs 2")
    (tmp_path / "elsewhere").mkdir()
    with monkeypatch.context() as patch:
        patch.chdir("elsewhere")
        run("train --resume --steps 2000 --results-dir", tmp_path / "results")
    run(f"train {GAME} --steps 2000 --run-id alone")
    assert score("alone") < 0.1 and score("taught") == 1


@pytest.mark.parametrize("actors", [0, 2])
def test_apex_learns_from_recordings_and_its_actors_need_none(actors, request):
    if actors:
        request.getfixturevalue("stand_in")
    run(f"train {GAME} --agent apex --actors {actors} --steps 2000 --run-id taught --demo five.npz")
    assert score("taught") == 1


def test_self_play_learns_from_recordings():
    def rule(court):
        return 2 * (court[:, 2] > 0)

    record("duel.npz", "builtin:duel", rule, 3)
    seen, agreements = np.load("duel.npz")["Player/observations/court"], []
    for strength in (10, 0):
        taught = f"--demo duel.npz --set behavioral_cloning.strength={strength} --set self_play={{}}"
        run(f"train {SMALL} --env builtin:duel --steps 1200 --run-id s{strength} {taught}")
        policy = load_policy(f"results/s{strength}")
        agreements.append(np.mean([policy.act(each) for each in seen] == rule(seen)))
    assert agreements[1] < 0.75 < 0.85 < agreements[0]


def test_inspect_lists_every_file_of_a_folder():
    save_play("mouse.npz", STEERING, lambda x, rng: 8 * np.sign(x))
    Path("empty.demo").touch()
    shown = run("inspect --demo .").stdout
    assert "empty.demo is empty" in shown and "five.npz" in shown and "continuous action 0 plays: -8 to 8" in shown


def test_inspect_shows_what_a_file_holds():
    assert "episodes: 5, of which 0 cut short" in run("inspect --demo five.npz").stdout
    [found] = json.loads(run("inspect --json --demo .").stdout)["recordings"]
    assert (found["steps"], found["mean_score"], found["choices"]) == (130, 1, [[55, 45, 0, 30]])


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--demo five.npz --env builtin:sparse --env-args length=9", "sensor 0 is cell (one_hot 27) in the recording"),
        ("--demo five.npz --env builtin:sides", "--demo BRAIN=PATH"),
        ("--demo Explorer=none.demo --env builtin:sparse", "there is no file or folder none.demo"),
        ("--demo five.npz --actors 2", "--actors needs a game"),
        ("--demo five.npz --agent random", "RandomAgent cannot learn from recordings"),
        ("--demo Explorer=", "write a file or folder"),
    ],
)
def test_what_cannot_work_is_refused_before_an_old_run_is_touched(flags, cause):
    run("train --env builtin:sparse --agent random --steps 9 --run-id old")
    shutil.copy("results/old/checkpoints/latest.ckpt", "before")
    assert cause in refused(f"train --run-id old --force {flags}")
    assert Path("results/old/checkpoints/latest.ckpt").read_bytes() == Path("before").read_bytes()


def test_the_sections_of_mlagents_learn_give_their_recordings(caplog):
    Path("ppo.yaml").write_text(
        """behaviors:
  A: {trainer_type: ppo, reward_signals: {gail: {strength: 0.01, use_actions: true, demo_path: five.npz}}}
  B: {behavioral_cloning: {demo_path: five.npz, strength: 0.5, steps: 0, num_epoch: 3}}
"""
    )
    config, path = load_config("ppo.yaml"), str(Path("five.npz").absolute())
    assert config.behavior("A").behavioral_cloning == {"demo_path": [path], "strength": 0.01}
    assert config.behavior("B").behavioral_cloning == {"demo_path": [path], "strength": 0.5, "steps": 0}
    assert "GAIL itself is not run" in caplog.text and "behavioral_cloning.num_epoch" in caplog.text
    run(f"train ppo.yaml {SMALL} --steps 20 --demo A=five.npz")
    assert sorted(path.name for path in Path("results/five").glob("*.onnx")) == ["A.onnx", "B.onnx"]


@pytest.mark.parametrize(
    "section",
    [
        "behavioral_cloning: {demo_path: gone.demo}",
        "behavioral_cloning: {demo_path: [five.npz, gone.demo]}",
        "reward_signals: {extrinsic: {}, gail: {demo_path: gone.demo}}",
    ],
)
def test_a_recording_that_the_config_names_must_be_there(section):
    Path("c.yaml").write_text(f"behaviors: {{Explorer: {{trainer_type: ppo, {section}}}}}")
    assert "no recording at" in refused(f"train c.yaml {GAME} --steps 20")
    assert not list(Path().glob("results/*/*.onnx"))
    run(f"train c.yaml {GAME} --steps 20 --demo five.npz")
    run(f"train c.yaml {GAME} --steps 20 --set behavioral_cloning=null")


@pytest.mark.parametrize("signal", ["gail: {demo_path: five.npz}", "curiosity: {}"])
def test_a_config_whose_only_signal_is_not_run_here_is_refused(signal):
    Path("c.yaml").write_text(f"behaviors: {{Explorer: {{trainer_type: ppo, reward_signals: {{{signal}}}}}}}")
    assert "nothing to learn from" in refused(f"train c.yaml {GAME} --steps 20")
