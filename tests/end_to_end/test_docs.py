"""The manual's examples run, its links lead somewhere, and it leaves out no flag or metric."""

import re
import sys
import types
from pathlib import Path

import pytest

from brains.envs.wrappers.builtin import make_wrappers
from cli import main
from tests.contract.test_agents import Point
from trainer import Trainer
from trainer.config import load_config
from trainer.storage.metrics import read_rows

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    """Each block, after as many empty lines as lie above it, so that an error names the page's line."""
    text = page.read_text(encoding="utf-8")
    found = re.finditer(rf"^```{language}\n(.*?)^```", text, re.M | re.S)
    return ["\n" * text.count("\n", 0, block.start(1)) + block[1] for block in found]


def pages_with(language):
    return pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, language)], ids=lambda p: p.name)


@pages_with("python")
def test_python_blocks_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "ray", None)  # it would reach for the network
    monkeypatch.setitem(sys.modules, "example", module := types.ModuleType("example"))
    for block in blocks(page, "python"):
        exec(compile(block, str(page), "exec"), vars(module))


@pages_with("yaml")
def test_yaml_blocks_load(page, tmp_path):
    for block in blocks(page, "yaml"):
        (file := tmp_path / page.name).write_text(block, encoding="utf-8")
        wrappers = load_config(file).env_wrappers
        make_wrappers([entry for entry in wrappers if not re.search(r"\w:\w", str(entry))])  # not the reader's own


def test_links_lead_to_a_page_and_heading():
    broken = []
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text(encoding="utf-8")):
            target = page.parent / file if file else page
            text = target.read_text(encoding="utf-8") if anchor and target.is_file() else ""
            headings = re.findall(r"^#+ (.*)", text, re.M)
            anchors = ["", *(re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings)]
            if not target.exists() or anchor not in anchors:
                broken.append(f"{page.name}: {file}#{anchor}")
    assert not broken


def test_every_flag_is_documented():
    flags = {flag for command in main.commands.values() for option in command.params for flag in option.opts}
    documented = re.findall(r"--\w[\w-]*", (ROOT / "docs" / "command-line.md").read_text(encoding="utf-8"))
    assert {flag for flag in flags if flag.startswith("--")} == set(documented)


class Grouped(Point):
    def tick(self, status, rewards):
        tick = super().tick(status, rewards)
        tick.rows["Pointer"].groups, tick.rows["Pointer"].group_rewards = [1] * 4, [0.0] * 4
        return tick


def test_the_logged_tags_are_the_documented_ones(tmp_path):
    small = {"hyperparameters": {"buffer_init_steps": 50}, "network_settings": {"hidden_units": 8}, "self_play": {}}
    halfway = {"behavior": "West", "measure": "progress", "threshold": 0.5}
    config = {
        "default_settings": small | {"max_steps": 400},
        "behaviors": {
            "West": {"trainer_type": "apex"},
            "East": {"trainer_type": "r2d2", "reward_signals": {"rnd": {}}},
        },
        "environment_parameters": {
            "paddle": {"curriculum": [{"value": 0.3, "completion_criteria": halfway}, {"value": 0.2}]}
        },
    }
    place = {"run_id": "run", "results_dir": tmp_path, "progress": False}
    with Trainer("builtin:duel", config=config, env_args=["opposed=true"], **place) as trainer:
        trainer.train(trainer.brain_set)
    config = {"default_settings": {"hyperparameters": {"buffer_init_steps": 50}}}
    with Trainer(Grouped, config=config, **place | {"run_id": "sac"}) as trainer:
        trainer.train(trainer.brain_set, steps=100)
    with Trainer("builtin:reach", **place | {"run_id": "steering"}) as trainer:  # its episodes have several decisions
        trainer.train(trainer.brain_set, steps=100)
    config["default_settings"]["trainer_type"] = "apex"  # the duel's episodes are too long for a greedy evaluation
    with Trainer(Point, config=config, **place | {"run_id": "evaluated"}) as trainer:
        trainer.train(trainer.brain_set, steps=400)
    logged = {tag for path in tmp_path.glob("*/metrics.jsonl") for row in read_rows(path) for tag in row["values"]}
    documented = re.findall(r"^\| `(.*?)` \|", (ROOT / "docs" / "metrics.md").read_text(encoding="utf-8"), re.M)
    patterns = [re.sub(r"<\w+>", "[^/]+", tag) for tag in documented]
    assert not [tag for tag in logged if not any(re.fullmatch(pattern, tag) for pattern in patterns)]
    assert not [pattern for pattern in patterns if not any(re.fullmatch(pattern, tag) for tag in logged)]
