"""Whole runs against Unity's own ML-Agents runtime, held to the tally that the game keeps for itself."""

import json
import time

import numpy as np
import psutil
import pytest

from brains.loop import Loop
from tests.brains.test_unity_player import eventually
from tests.end_to_end.test_editor import check_the_day, stop_twice_then_interrupt
from tests.support.running import curve, run
from trainer import Trainer

SCENES = ["corridor", "dungeon", "tictactoe", "spawner", "reacher", "chase"]


@pytest.fixture
def scored(monkeypatch):
    """The episodes that the commands score, as they go by."""
    episodes, tick = [], Loop.tick

    def watched(*arguments, **keywords):
        step = tick(*arguments, **keywords)
        episodes.extend(episode for episode in step.episodes if episode.scored)
        return step

    monkeypatch.setattr(Loop, "tick", watched)
    return episodes


def untallied(lives, tally, ordinary=True):
    """Those of `episodes` that find no line of their own among the game's ordinary episodes, or among its others."""
    lines, resets, left = [], {}, []
    for line in tally:
        if "behavior" in line and line["agent"] != "scripted":
            follows_a_reset = resets.get(line["body"], line["reset"]) < line["reset"]
            resets[line["body"]] = line["reset"]
            disturbed = line["by"] == "reset" or follows_a_reset or line["note"] in ("stale stack", "mid-match")
            if disturbed != ordinary:  # the game also counts what the empty action after a reset earned
                lines.append(line | {"score": line["score"] - line["early"] * disturbed})
    for episode in lives:
        for line in lines:
            same = (line["behavior"], line["decisions"]) == (episode.brain, episode.length)
            if same and abs(line["score"] - episode.score) < 1e-4:
                lines.remove(line)
                break
        else:
            left.append(episode)
    return left


@pytest.mark.parametrize("agent", ["dqn", "apex"])  # the second is evaluated greedily as it trains
@pytest.mark.parametrize("scene", SCENES)
def test_every_scored_episode_is_an_ordinary_line_of_the_tally(scene, agent, game, scored):
    build, tallies = game(scene)
    run(f"train --run-id run --agent {agent} --steps 3000 --num-areas 2 --env", build)
    (tally,) = tallies()
    assert len(scored) > 20
    assert untallied(scored, tally) == []
    assert max(line.get("reset", 0) for line in tally) <= 3  # to open the game, to look around it, and to train

    scored.clear()
    found = json.loads(run("evaluate --checkpoint results/run --episodes 10 --time-scale 100 --json").stdout)
    assert untallied(scored, tallies()[1]) == []
    (metrics,) = found["brains"].values()
    assert metrics["lives"] == len(scored) >= 10
    assert metrics["mean"] == pytest.approx(np.mean([episode.score for episode in scored]))


def test_a_reset_for_each_episode_scores_episodes_that_the_game_does_not_know(game, scored):
    build, tallies = game("corridor")
    run("train --steps 1000 --reset-each-episode --env", build)
    (tally,) = tallies()
    assert any(line["note"] == "stale stack" for line in tally if line["reset"] > 3)
    assert untallied(scored, tally, ordinary=False) == []
    assert untallied(scored, tally)  # not all of them, as short episodes have twins of the same length and score


def test_the_corridor_is_learned_up_to_its_best_score_and_no_further(game):
    build, _ = game("corridor")
    run("train --run-id run --steps 15000 --env", build)
    found = json.loads(run("evaluate --checkpoint results/run --episodes 20 --time-scale 100 --json").stdout)
    assert found["brains"]["Runner"]["max"] == pytest.approx(0.85, abs=1e-4)
    assert found["mean"] > 0.8


def test_only_the_games_after_the_first_resets_open_on_a_move_that_nobody_chose(game):
    build, tallies = game("tictactoe")
    run("train --steps 2000 --env", build, "--env-args", "--random-o")
    games = [line for line in tallies()[0] if line.get("agent") == "X" and "score" in line]
    assert len(games) > 300
    assert sum(line["unasked"] > 0 for line in games) <= 2


def test_a_groups_reward_is_logged_apart(game):
    build, _ = game("dungeon")
    run("train --run-id run --steps 2000 --env", build)
    score, own, group = (
        [value for _, value in curve("results/run", "Knight", f"Environment/{tag}")]
        for tag in ("Cumulative Reward", "Own Cumulative Reward", "Group Cumulative Reward")
    )
    assert group == pytest.approx(score) and all(score) and not any(own)


def test_a_teams_return_in_replay_is_the_score_of_its_match(game):
    build, tallies = game("dungeon")
    with Trainer(build, progress=False) as trainer:
        trainer.train(trainer.brain_set, steps=3000)
        teams = trainer.brain_set["Knight"].agents[0].buffer.sampler.replay
    wins = np.argwhere(teams.frames["terminal"])[-4:]
    episodes = [np.union1d(teams.history(win, 60)[0], win) for win in wins]
    (tally,) = tallies()
    ends = [index for index, line in enumerate(tally) if line.get("match") == "door"][-4:]
    assert len(episodes) == 4
    for episode, end in zip(episodes, ends, strict=True):
        *knights, match = tally[end - 3 : end + 1]
        # A match's first physics steps, at 1/60 each, may come before any decision.
        assert -1e-4 < teams.frames["reward"][episode].sum() - match["score"] < 2 / 60 + 1e-4
        present = (teams.members[episode] >= 0).sum(axis=1)
        assert present.sum() == sum(knight["decisions"] for knight in knights)
        # The door may be reached before the next decision after a knight's death.
        outlived = len({knight["decisions"] + knight["unasked"] for knight in knights}) > 1
        sizes = [3, 2, 0] if outlived else [3, 0]
        # A knight who respawns may decide a step before the others.
        assert list(dict.fromkeys(present)) in (sizes, [1, *sizes])


def test_stop_saves_and_the_next_play_carries_on_through_a_pause(game, tmp_path):
    build = game("corridor")[0]

    def press_play_pause_and_stop(port):
        editor = psutil.Popen([build, "--mlagents-port", str(port), "--stop-after", "400"])
        eventually(lambda: any(path.stat().st_size for path in tmp_path.glob(f"tally-{editor.pid}.jsonl")))
        editor.suspend()
        time.sleep(11)
        editor.resume()
        editor.wait(120)

    code, output, seen = stop_twice_then_interrupt(tmp_path, press_play_pause_and_stop, "--timeout-wait", "10")
    check_the_day(code, output, seen)
    assert "is paused" in output
