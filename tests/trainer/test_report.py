import json
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest

from brains import ActionSpec, UserError
from tests.support.arenas import Arenas
from trainer import Trainer
from trainer.config import load_config
from trainer.report import write_report
from trainer.report.charts import MAX_POINTS, spread
from trainer.report.diagnosis import diagnose
from trainer.report.runs import ScoreRange, read_groups, series

SCORE = "Environment/Cumulative Reward"
MARKUP = '<img src=x onerror="alert(1)"></h2> $\\frac{$ & 魚'
HEALTHY = {
    SCORE: 1.0,
    "Environment/Episode Length": 20,
    "Environment/Rewarded Steps": 0.05,
    "Losses/Value Loss": 0.01,
    "Policy/Epsilon": 0.1,
    "Policy/Q Value": 0.9,
    "Policy/Realised Return": 0.8,
    "Policy/Q Bound": 100.0,
    "Actions/Branch 0/0": 0.2,
    "Actions/Branch 0/1": 0.8,
    "Replay/Updates": 50,
    "Speed/Steps Per Second": 3000,
}


def rows(*summaries, brain="Fish"):
    return [
        {"brain": brain, "step": 1000 * n, "total_steps": 1000 * n, "seconds": n, "values": values}
        for n, values in enumerate([{}, *summaries])
    ]


def make_run(folder, lines, sets=(), tail=""):
    folder.mkdir(parents=True)
    config = load_config(sets=sets, flags={"checkpoint_settings.run_id": folder.name})
    (folder / "configuration.yaml").write_text(config.to_yaml({line["brain"] for line in lines[:1]}), encoding="utf-8")
    text = "".join(json.dumps(line) + "\n" for line in [{"format_version": 1}, *lines])
    (folder / "metrics.jsonl").write_text(text + tail)
    return folder


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.links += [value for name, value in attrs if name in ("src", "href", "xlink:href")]

    def handle_data(self, data):
        self.text += data + "\n"


def test_the_page_is_whole_and_names_stay_text(tmp_path):
    values = HEALTHY | {f"Environment/Lesson Number/{MARKUP}": 1, "Self-play/ELO": 1200, f"Game/{MARKUP}": None}
    lines = rows(values, values, brain=MARKUP) + rows(brain="Idle")
    page = Page(write_report([make_run(tmp_path / "a&b", lines)], tmp_path / "out" / "report.html"))
    assert not {"img", "script", "link"} & set(page.tags)
    assert all(link.startswith("#") for link in page.links)
    titles = ["Score", "Episode length", "Loss", "Expected and received reward", "Exploration", "Elo", "Speed"]
    titles += [f"Lesson of {MARKUP}", "Actions, branch 0", "Rewarded steps", "Q bound", "Updates", f"Game/{MARKUP}"]
    assert {*titles, MARKUP, "a&b"} <= set(page.text.splitlines())
    assert page.tags.count("svg") == len(titles)
    assert "It got no steps" in page.text and "learning_rate" in page.text


def test_the_rare_choices_of_a_wide_branch_share_one_layer(tmp_path, monkeypatch):
    drawn = []
    monkeypatch.setattr("trainer.report.charts.stack", lambda layers, marks: drawn.extend(layers) or "")
    shares = {f"Actions/Branch 0/{choice}": choice / 4950 for choice in range(100)}
    text = Page(write_report([make_run(tmp_path / "wide", rows(shares))], tmp_path / "report.html")).text
    assert "\n".join([*map(str, range(68, 100)), "others"]) in text
    assert [layer.seeds[0][1].item() * 4950 for layer in drawn] == pytest.approx([*range(68, 100), sum(range(68))])


@pytest.mark.parametrize("tag", ["Actions/Continuous 0", "Actions/Branch 1"])
def test_continuous_actions_are_named_so_also_in_the_metrics_of_earlier_releases(tmp_path, tag):
    env = Arenas(1, lambda *_: (2, 0))
    env.specs["A"] = replace(env.specs["A"], actions=ActionSpec((2,), ((-1.0, 1.0),)))
    run = make_run(tmp_path / "run", rows(HEALTHY | {f"{tag}/{n}": float(n == 3) for n in range(7)}, brain="A"))
    with Trainer(env, config={"default_settings": {"trainer_type": "random"}}) as trainer:
        trainer.save(run / "checkpoints" / "latest.ckpt")
    text = Page(write_report([run], tmp_path / "report.html")).text
    assert {"Actions, branch 0", "Continuous action 0", "low end", "50% up", "high end"} <= set(text.splitlines())
    assert "range of continuous action 0" in text and "branch 1" not in text.lower()


def test_seeds_of_one_config_are_grouped_and_others_overlaid(tmp_path):
    score = rows({SCORE: 1, "Actions/Branch 0/1": 1.0}, {SCORE: 2, "Actions/Branch 0/0": 1.0})
    runs = [
        make_run(tmp_path / "s1", score, ["env_settings.seed=1"]),
        make_run(tmp_path / "other", rows({SCORE: 3}), ["hyperparameters.n_step=9"]),
        make_run(tmp_path / "s2", score[:2], ["env_settings.seed=2"]),
    ]
    assert [group.name for group in read_groups([*runs, runs[0]])] == ["s1, s2", "other"]
    text = Page(write_report(runs, tmp_path / "report.html")).text
    assert "s1, s2 (median of 2 runs" in text
    assert "behaviors.Fish.hyperparameters.n_step" in text and "checkpoint_settings.run_id" not in text


def test_a_change_of_the_game_is_marked_and_starts_the_best_score_and_the_findings_afresh(tmp_path, monkeypatch):
    drawn = []
    monkeypatch.setattr("trainer.report.charts.lines", lambda curves, marks, *_: drawn.append(marks) or "")
    lines = rows({SCORE: 9, "Teaching/Imitation": 1}, {SCORE: 8, "Teaching/Imitation": 0.5}, {SCORE: 2}, {SCORE: 3})
    lines[1]["findings"], lines[3]["findings"] = (
        {"dead_action": ["Old."]},
        {"never_ends": [MARKUP], "no_reward": ["No."]},
    )
    lines[4]["findings"] = {"no_reward": []}
    lines.insert(4, lines[2] | {"values": {"Replay/Rewards Changed": 1}})  # it is noticed late
    lines.insert(2, lines[1] | {"values": {"Replay/Game Changed": 1}, "findings": {}})
    run = make_run(tmp_path / "run", lines)
    page = Page(write_report([run], tmp_path / "report.html"))
    assert [step for step, _ in drawn[0].lines] == [1000, 2000] and drawn[0].spans == [(0, 2000)]
    legend = {"rewards changed at step 2,000", "sensors or actions changed at step 1,000", MARKUP}
    assert legend <= set(page.text.splitlines()) and "img" not in page.tags
    assert not any(words in page.text for words in ("Old.", "No.", "Replay/Rewards Changed"))
    [[kept]] = [group.rows("Fish") for group in read_groups([run])]
    assert series(kept, SCORE)[1].tolist() == [9, 8, 2, 3] and ScoreRange.of(kept)[:3] == (2, 3, 3)


def test_the_shares_of_time_are_weighted_by_seconds_and_come_with_advice(tmp_path):
    lines = rows(*({"Speed/Waiting For Game": share, "Speed/Learning": 0.05} for share in (0.1, 0.9)))
    lines[2]["seconds"] = 8
    run = make_run(tmp_path / "run", lines, ["env_settings.env_path=editor"])
    text = Page(write_report([run], tmp_path / "report.html")).text
    assert "Where the time goes" in text and "waits for it 80% of the time" in text and "training areas" in text


def test_runs_of_one_name_are_told_apart(tmp_path):
    runs = [make_run(tmp_path / parent / "run", rows()) for parent in "ab"]
    assert read_groups(runs)[0].name == "a/run, b/run"


def test_the_band_is_the_range_around_the_median_and_invents_no_steps():
    seeds = [([0, 10], [0, 10]), ([0, 5, 10, 20], [1, 1, 1, 1]), ([5, 10], [100, 100])]
    steps, levels = spread([np.array(seed, dtype=float) for seed in seeds])
    assert steps.tolist() == [0, 5, 10, 20]
    assert levels.tolist() == [[0, 1, 1, 1], [0.5, 5, 10, 1], [1, 100, 100, 1]]


def test_seeds_that_log_a_few_steps_apart_all_count_at_the_ends():
    steps = np.array([500.0, 1000, 1500])
    _, (low, median, high) = spread([(steps, np.zeros(3)), (steps + 3, np.full(3, 2.0))])
    assert (set(low), set(median), set(high)) == ({0}, {1}, {2})


def test_a_long_curve_is_thinned_by_averaging():
    steps, levels = spread([(np.arange(MAX_POINTS * 10.0), np.arange(MAX_POINTS * 10.0) % 2)])
    assert len(steps) == MAX_POINTS and (levels == 0.5).all()


@pytest.mark.parametrize("tail", ['{"brain": "Fi', '{"brain": "Fish", "step": 2000, "values": {"a": 1}'])
def test_a_half_written_line_is_skipped(tmp_path, tail):
    [group] = read_groups([make_run(tmp_path / "run", rows(HEALTHY), tail=tail)])
    assert [row["step"] for row in group.rows("Fish")[0]] == [0, 1000]


def test_steps_that_a_resumed_run_made_again_count_once(tmp_path):
    first, again = rows(*[{SCORE: 1}] * 3), rows(*[{SCORE: 2}] * 3)
    [group] = read_groups([make_run(tmp_path / "run", first + again[:1] + again[2:])])
    steps, scores = series(group.rows("Fish")[0], SCORE)
    assert (steps.tolist(), scores.tolist()) == ([1000, 2000, 3000], [1, 2, 2])


def test_a_run_that_has_just_begun(tmp_path):
    (tmp_path / "metrics.jsonl").touch()
    assert "has logged nothing yet" in Page(write_report([tmp_path], tmp_path / "report.html")).text


def test_bad_input_is_named(tmp_path):
    run, output = make_run(tmp_path / "run", rows()), tmp_path / "report.html"
    for folder in (tmp_path, tmp_path / "rum"):
        with pytest.raises(UserError, match=r"is not a run.*These are: .*run"):
            write_report([folder], output)
    with pytest.raises(UserError, match=r"ends in \.html"):
        write_report([run], run / "metrics.jsonl")
    with pytest.raises(UserError, match="Cannot write"):
        write_report([run], run / "metrics.jsonl" / "report.html")
    for text, message in [('{"format_version": 2}\n', "format 2"), ('{"format_version": 1}\n{"brain": 1}\n', "line 2")]:
        (run / "metrics.jsonl").write_text(text)
        with pytest.raises(UserError, match=message):
            write_report([run], output)
    assert not output.exists()


def test_a_bare_run_id_is_answered_with_its_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_run(tmp_path / "results" / "first", rows())
    with pytest.raises(UserError, match=r"These are: results.first\."):
        write_report(["first"], tmp_path / "report.html")


def changed(*changes):
    return rows(*(HEALTHY | change for change in changes))


def shares(first, epsilon):
    return {"Actions/Branch 0/0": first, "Actions/Branch 0/1": 1 - first, "Policy/Epsilon": epsilon}


def bins(*shares):
    return {f"Actions/Continuous 0/{place}": float(share) for place, share in enumerate(shares)}


def q_values(*values):
    return [{"Policy/Q Value": value} for value in values]


def unbounded(*values):
    return rows(*({"Policy/Realised Return": 1.0} | q for q in q_values(*values)))


NO_REWARD = {"Environment/Rewarded Steps": 0.0}


@pytest.mark.parametrize(
    ("lines", "finding"),
    [
        ([], "got no steps"),
        (rows(), "got no steps"),
        (changed(NO_REWARD, NO_REWARD), "No reward came in 2,000 steps"),
        (changed({"Replay/Updates": 0}), "never updated"),
        (changed(*q_values(1, 50, 400)), "diverging: they average 400, while its rewards allow at most 100"),
        (changed(*q_values(-400)), "diverging"),
        (changed(*q_values(1, None)), "no longer finite"),
        (unbounded(1, 20, 40, 80), "diverging"),
        (changed(*[shares(0.05, 0.1)] * 3), "one action only, apart from exploring: choice 1 of branch 0 (95%"),
        (changed(*[shares(0.8, 0.4)] * 3), "one action only"),
        (changed({"Actions/Branch 1/2": 1.0}), "in some of its branches, apart from exploring: choice 2 of branch 1"),
        (changed(bins(0, 1, 0)), "small part of the range of continuous action 0 (100%"),
        (changed(bins(0, 0, 1)), "one end of the range of continuous action 0 (high, 100%"),
    ],
)
def test_a_failure_is_named(lines, finding):
    [found] = diagnose(lines)
    assert finding in found


@pytest.mark.parametrize(
    "lines",
    [
        changed({}, {}, {}),
        rows({SCORE: 0.0}),
        changed(NO_REWARD, {}, NO_REWARD),
        changed({"Replay/Updates": 0}, {}),
        changed(*q_values(400, 2)),
        changed({"Policy/Q Bound": 0.0, "Policy/Q Value": 0.1}),
        unbounded(1, 2, 3, 4),
        changed(*[shares(0.1, 0.1)] * 3),
        changed(shares(0.5, 1.0)),
        changed(shares(0.05, 0.1), {}, {}, {}),
        changed({"Actions/Branch 1/0": 1.0}),
        changed(bins(0.1, 0.8, 0.1)),
    ],
)
def test_a_near_miss_is_not(lines):
    assert diagnose(lines) == []
