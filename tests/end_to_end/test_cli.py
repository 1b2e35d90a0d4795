"""The command line: what it prints, and what it makes of bad input."""

import io
import json
import os
import pickle
import re
import shlex
import shutil
import socket
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import numpy as np
import pytest
import yaml

from brains import UserError
from cli import main
from tests.support.player import make_build, read_tally
from tests.support.running import QUICK, board, curve, files, latest, plain, refused, run
from trainer.storage.file_format import write_checkpoint

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A run on the pond, and what training it printed."""
    results = tmp_path_factory.mktemp("results")
    return results / "pond", run(f"train --steps 1500 {QUICK} --results-dir", results)


def test_a_run_says_what_it_found_and_what_comes_next(trained):
    folder, result = trained
    assert f"Training in builtin:pond. The run is in {folder}." in result.stderr
    assert re.search(
        r"Fish: dqn on \w+.*; replay buffer of [\d,]+ steps \(\d+ MiB\)\n +sensors eyes .*actions", result.stderr
    )
    assert re.search(r"^100% \d\d:\d\d \| Fish \S+ \| Frog \S+ \| 1,5\d\d steps", result.stderr, re.M)
    assert not set("\r\x1b") & set(result.stderr)
    assert re.match(
        r"Done after 1,5\d\d steps.*\n\nBrain +Steps +First score +Last score\nFish .*\nFrog ", result.stdout
    )
    for line in result.stdout.partition("Next:\n")[2].splitlines():
        run("", *[word.strip('"') for word in shlex.split(line, posix=os.name != "nt")][1:])
    assert "Fish" in (folder / "report.html").read_text(encoding="utf-8")


def test_tensorboard_reads_what_the_metrics_file_holds(trained):
    folder, _ = trained
    events = board(folder, "Fish")
    assert events.keys() >= {"Environment/Cumulative Reward", "Environment/Episode Length", "Losses/Value Loss"}
    for tag, points in events.items():
        np.testing.assert_allclose(points, curve(folder, "Fish", tag), rtol=1e-6)


def test_evaluate_needs_only_the_file_and_prints_one_object(trained, tmp_path):
    shutil.copy(trained[0] / "checkpoints" / "best.ckpt", "alone.ckpt")
    first, same, other = (run(f"evaluate --checkpoint alone.ckpt --episodes 3 --json --seed {n}") for n in (1, 1, 2))
    assert first.stdout == same.stdout != other.stdout
    found = json.loads(first.stdout)
    assert list(found) == ["episodes", "mean", "brains"]
    assert list(found["brains"]["Fish"]) == ["mean", "std", "min", "max", "lives"]
    assert (found["episodes"], found["brains"]["Fish"]["lives"]) == (3, 48)
    assert found["mean"] == pytest.approx(np.mean([brain["mean"] for brain in found["brains"].values()]))
    assert "95% interval" in run("evaluate --episodes 1 --best --checkpoint", trained[0]).stdout
    assert [path.name for path in tmp_path.iterdir()] == ["alone.ckpt"]


def test_wrappers_of_the_config_last_into_evaluation():
    Path("clip.yaml").write_text("env_wrappers:\n  - reward_clip\n  - frame_stack: {frames: 2}\n")
    run("train clip.yaml --env gym:CartPole-v1 --episodes 6 --run-id run")
    (brain,) = latest("results/run")["brains"]
    tags = ("Learning Reward", "Episode Length")
    learned, length = (curve("results/run", brain["name"], f"Environment/{tag}")[0][1] for tag in tags)
    assert learned == length / 2
    assert brain["spec"]["sensors"][0]["shape"] == (2, 4)
    assert json.loads(run("evaluate --checkpoint results/run --json").stdout)["mean"] >= 8  # no episode is shorter


def test_solved_score_zero_counts():
    result = run(f"train --solved-score 0 --warmup-episodes 1 --set run_settings.sliding_window_size=3 {QUICK}")
    assert re.match(r"Solved after \S+ steps, 3 episodes", result.stdout)


def test_report_compares_real_runs_and_names_a_failure():
    for seed in range(2):
        run(f"train --env builtin:sparse --steps 600 --seed {seed} {QUICK}")
    assert run("report results/sparse results/sparse-2 --output both.html").stdout == "both.html\n"
    assert "<svg" in Path("both.html").read_text(encoding="utf-8")
    assert "never updated" in run("train --env builtin:sides --steps 50").stdout


def test_print_config_starts_nothing(tmp_path):
    build = make_build(tmp_path / "game")
    printed = run("train --agent Walker=r2d2 --set hyperparameters.n_step=7 --print-config --env", build).stdout
    walker = yaml.safe_load(printed)["behaviors"]["Walker"]
    assert (walker["trainer_type"], walker["hyperparameters"]["n_step"]) == ("r2d2", 7)
    assert not read_tally(build)
    assert not Path("results").exists()


def test_print_config_shows_what_a_resumed_run_would_use(trained):
    line = "train --resume --set hyperparameters.n_step=7 --print-config --results-dir"
    fish = yaml.safe_load(run(line, trained[0].parent).stdout)["behaviors"]["Fish"]
    assert (fish["network_settings"]["hidden_units"], fish["hyperparameters"]["n_step"]) == (16, 7)


def test_inspect_finds_late_behaviours_and_writes_a_config_that_trains(tmp_path):
    result = run("inspect --json --write-config new/game.yaml --env", make_build(tmp_path))
    assert set(json.loads(result.stdout)["brains"]) == {"Walker", "Lifter"}
    assert "Lifter" in run("train new/game.yaml --steps 300").stdout
    assert "exists already" in refused("inspect --write-config new/game.yaml")
    assert "actions: discrete 5, which masks can forbid" in run("inspect --env builtin:pond").stdout


def test_mirror_takes_the_scenes_own_and_says_where_it_cannot():
    result = run("train --steps 50 --mirror --agent Frog=tests.trainer.test_trainer:Bare")
    assert "Fish: dqn, mirrored" in result.stderr
    assert "--mirror is left out for 'Frog'" in result.stderr
    assert "Fish: dqn, mirrored" in run("train --resume --steps 100").stderr


def test_redirected_output_is_utf_8_so_that_a_command_in_it_can_be_pasted(monkeypatch):
    monkeypatch.delenv("PYTHONIOENCODING", raising=False)
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(written := io.BytesIO(), "cp1252"))  # as on Windows
    main(
        ["train", "--steps", "20", "--agent", "random", "--env=builtin:pond", "--run-id", "\u6c60"],
        standalone_mode=False,
    )
    assert "\u6c60" in written.getvalue().decode().partition("Next:")[2]


def test_a_note_comes_once():
    result = run(f"train --steps 50 --set Fish.hyperparameters.burn_in=4 --seed 1 {QUICK}")
    assert result.stderr.count("burn_in is left out") == 1


def test_help_has_examples_and_imports_no_torch():
    code = (
        "import sys, cli\n"
        "for name in ['', *cli.main.commands]: cli.main([*name.split(), '--help'], standalone_mode=False)\n"
        "assert not {'torch', 'numpy', 'trainer'} & set(sys.modules)"
    )
    printed = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True, check=True).stdout
    assert printed.count("Usage:") == printed.count("Example") == 6


@pytest.mark.skipif(not shutil.which("tmux"), reason="needs tmux")
def test_a_terminal_gets_a_bar_and_ctrl_c_saves(tmp_path):
    def tmux(*words):
        return subprocess.run(["tmux", "-S", "socket", *words], capture_output=True, text=True, check=True).stdout

    def screen_with(pattern):
        for _ in range(1200):
            if re.search(pattern, screen := tmux("capture-pane", "-p")):
                return screen
            time.sleep(0.1)
        pytest.fail(screen)

    command = shlex.join([sys.executable, str(ROOT / "cli.py"), "train", "--steps", "1e7"])
    tmux("-f", os.devnull, "new", "-d", "-x", "140", "-y", "50", "sh", "-c", f"trap : INT; {command}; echo rc=$?; cat")
    try:
        screen_with(r"%\|.*\| .*Fish [\d.]+ \| Frog [\d.]+ \| [\d,]+ steps")
        tmux("send-keys", "C-c")
        screen = screen_with("rc=")
    finally:
        tmux("kill-server")
    assert "rc=130" in screen
    assert "Traceback" not in screen
    assert "trainer train --run-id pond --resume" in screen
    assert f"Interrupted and saved after {latest('results/pond')['run']['steps']:,} steps" in screen


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("train --env builds/Missing.x86_64", "Missing"),
        ("train --env pond", "Did you mean 'builtin:pond'"),
        ("train --env CartPole-v1", "Did you mean 'gym:CartPole-v1'"),
        ("train --env Editor", "Did you mean 'editor'"),
        ("train builds/Game.x86_64", "Put --env before it"),
        ("train editor", "Put --env before it"),
        ("train --env Assets/Main.unity", "use --env editor"),
        ("train --set hyperparameters.n_step 5", "write KEY=VALUE"),
        ("export --checkpoint results/pond --output Assets/Fish.onnx", "names a folder, such as Assets"),
        ("train gym:CartPole-v1", "goes after --env"),
        ("train --agent Walker=dqn", "give --env BUILD or --env editor"),
        ("train --env builtin:pnod", "Did you mean 'pond'"),
        ("train --env gym:CartPol-v1", "CartPole"),
        ("train --env gim:CartPole-v1", "Did you mean 'gym:'"),
        ("train --env python:nowhere:make", "cannot import"),
        ("train --env editor --num-envs 2", "only one instance"),
        ("train --agent dqm", "Did you mean 'dqn'"),
        ("train --agent Fsh=dqn", "Did you mean 'Fish'"),
        ("train --agent nowhere:Agent", "trainer_type: cannot import"),
        ("train --agent agents:Agent", "must define get_action, step"),
        ("train --agent agents:RandomAgent --set hyperparameters.sed=1", "Did you mean 'seed'"),
        ("train --set hyperparameters.learning_rat=1", "Did you mean 'learning_rate'"),
        ("train --set hyperparameters.buffer_size=1e13", "Lower hyperparameters.buffer_size"),
        ("train --set self_play={} --agent random", "Self-play needs"),
        ("train --set environment_parameters.drfit=1", "Did you mean 'drift'"),
        ("train --steps 0", "steps"),
        ("train --steps nan", "steps"),
        ("train --device gpu", "gpu"),
        ("train --env gym:CartPole-v1 --mirror", "declares one"),
        ("train missing.yaml", "missing.yaml"),
        ("train --resume", "There is no checkpoint"),
        ("train --initialize-from nothing", "There is no checkpoint"),
        ("train --run-id ../outside", "plain folder name"),
        ("train --run-id ..", "plain folder name"),
        ("train --run-id /outside", "plain folder name"),
        ("train --run-id=", "plain folder name"),
        ("train --env-args arena=2", "Did you mean 'arenas'"),
        ("evaluate --checkpoint nothing", "There is no checkpoint"),
        ("export --checkpoint nothing --output out", "There is no checkpoint"),
        ("report nothing", "nothing"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(line, words, tmp_path):
    assert words in refused(line)
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_a_results_folder_that_is_a_file_is_refused():
    Path("results").touch()
    assert "Choose another --results-dir" in refused("train")


def test_debug_shows_the_traceback():
    with pytest.raises(UserError):
        run("train --agent dqm --debug")


@pytest.mark.parametrize(
    ("knobs", "words"),
    [
        ({"crash_after": 0}, "(?is)exited with code 3.*NullReferenceException"),
        ({"never_connect": True}, "(?is)never connected.*Waiting for a click"),
        ({"nan_after": 3}, r"'Walker', agent -?\d+, sent NaN in sensor 'goal'"),
    ],
)
def test_a_failing_player_is_explained(knobs, words, tmp_path):
    wait = 4 if "never_connect" in knobs else 60
    assert re.search(words, refused(f"train --timeout-wait {wait} --env", make_build(tmp_path, **knobs)))


@pytest.mark.skipif(os.name == "nt", reason="file modes")
def test_a_build_that_cannot_start_is_explained(tmp_path):
    build = make_build(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "--base-port" in refused("train --base-port", taken.getsockname()[1], "--env", build)
    build.chmod(0o644)
    assert "chmod" in refused("train --env", build)
    Path("Other.exe").write_bytes(b"MZ" + bytes(200))
    assert "Windows" in refused("train --env Other.exe")


class Planted:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


def rewritten(source, change):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile("bad.ckpt", "w") as new:
        for name in old.namelist():
            with new.open(name, "w") as member:
                change(name, old.read(name), member)


def test_a_bad_checkpoint_is_refused_and_runs_no_code(trained):
    good, bad = trained[0] / "checkpoints" / "best.ckpt", Path("bad.ckpt")
    data = good.read_bytes()
    with zipfile.ZipFile(good) as archive:
        weights = data.index(archive.read("0.npy")) + 130
    flipped = data[:weights] + bytes([data[weights] ^ 1]) + data[weights + 1 :]
    for content in (b"", data[: len(data) // 2], flipped, pickle.dumps(Planted())):
        bad.write_bytes(content)
        assert "is damaged" in refused("evaluate --checkpoint bad.ckpt")
    rewritten(
        good, lambda name, data, file: np.save(file, np.array([Planted()])) if "npy" in name else file.write(data)
    )
    assert "is damaged" in refused("evaluate --checkpoint bad.ckpt")
    assert not Path("ran").exists()
    for old, new, words in [(b'version": 3', b'version": 4', "has format 4"), (b'"weights"', b'"w"', "is damaged")]:
        rewritten(good, lambda _, data, file, old=old, new=new: file.write(data.replace(old, new)))
        assert words in refused("evaluate --checkpoint bad.ckpt")


@pytest.mark.parametrize(
    ("source", "arguments"),
    [
        ("python:subprocess:getoutput", ["cmd=echo > ran"]),
        ("python:own_game:subprocess.getoutput", ["cmd=echo > ran"]),
        ("python:own_game:getoutput", ["cmd=echo > ran"]),
        ("python:own_tools.shell:run", ["cmd=echo > ran"]),
        (sys.executable, ["-c", "open('ran', 'w')"]),
    ],
)
def test_a_checkpoints_arguments_go_only_to_a_game(source, arguments, monkeypatch):
    Path("own_game.py").write_text(
        "import subprocess\nfrom subprocess import getoutput\nfrom brains.envs.scenes import CueRecall\n"
        "def make(delay):\n    return CueRecall(delay=delay)\n"
    )
    Path("own_tools").mkdir()
    Path("own_tools/shell.py").write_text("import os\ndef run(cmd):\n    os.system(cmd)\n")
    monkeypatch.syspath_prepend(Path.cwd())
    sys.modules.pop("own_game", None)
    run("train --env python:own_game:make --steps 20 --run-id own --env-args delay=1")
    run("evaluate --checkpoint results/own --episodes 1")
    tree = latest("results/own")
    tree["config"]["env_settings"] |= {"env_path": source, "env_args": arguments}
    write_checkpoint(Path("bad.ckpt"), tree)
    assert "If you trust that" in refused("evaluate --checkpoint bad.ckpt")
    assert not Path("ran").exists()


def test_a_checkpoint_that_does_not_fit_is_refused(trained):
    assert "no behaviour 'Fish'" in refused("evaluate --env builtin:duel --checkpoint", trained[0])
    assert "none of this environment's brains" in refused("train --env builtin:duel --initialize-from", trained[0])
    run("train --env gym:CartPole-v1 --steps 20 --run-id pole")
    assert re.search("does not fit|no behaviour", refused("evaluate --checkpoint results/pole --env gym:Acrobot-v1"))


def test_initialize_from_takes_the_weights_and_nothing_else(trained):
    shutil.copytree(trained[0], "results/old")
    before = files("results/old")
    run(f"train --initialize-from old --env builtin:pond --run-id new --steps 20 --seed 5 {QUICK}")
    old, new = (latest(f"results/{name}")["brains"][0]["agents"][0]["state"] for name in ("old", "new"))
    for name, weights in old["weights"].items():
        if name.endswith(".count"):  # a normaliser goes on counting
            assert new["weights"][name] > weights
        elif not name.startswith("normalizers"):
            assert plain(new["weights"][name]) == plain(weights)
    assert new["replay"]["written"] < 100 < old["replay"]["written"]
    assert files("results/old") == before
