"""What the command line says at the start and end of its work."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from agents.base import Prepares
from brains.errors import pasteable
from brains.loop.runner import Runner
from brains.specs import BrainSpec
from trainer.config.agents import describe_agent
from trainer.display.progress import printable
from trainer.report.diagnosis import diagnose
from trainer.report.runs import ScoreRange, by_brain
from trainer.scores import format_score
from trainer.storage.metrics import read_rows
from trainer.storage.upgrade import upgrade_rows
from trainer.training.evaluation import Evaluation
from trainer.training.state import RunState


def command(*words: object) -> str:
    """A `trainer` command that can be pasted into this system's shell."""
    return pasteable(["trainer", *map(str, words)])


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Names are aligned to the left, and numbers to the right."""
    cells = [header, *([printable(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in cells)
    return "\n".join("  ".join(line) for line in lines)


def opening(runner: Runner, run: RunState, folder: Path) -> str:
    instances = f", {runner.pool.count} instances" if runner.pool.count > 1 else ""
    start = f"Resuming at step {run.steps:,}" if run.resumed else "Training"
    lines = [f"{start} in {runner.name}{instances}. The run is in {folder}."]
    for name, brain in run.brain_set:
        agent = brain.agents[0]
        about = describe_agent(agent)["trainer_type"] + (agent.about() if isinstance(agent, Prepares) else "")
        lines += [f"  {name}: {about}", f"    {agent.spec}"]
    return "\n".join(map(printable, lines))


def resume_command(folder: Path) -> str:
    place = ["--results-dir", folder.parent] if folder.parent != Path("results") else []
    return command("train", *place, "--run-id", folder.name, "--resume")


def closing(run: RunState, folder: Path, interrupted: bool) -> str:
    logged, config = by_brain(read_rows(folder / "metrics.jsonl")), run.config.to_dict()
    scores = {name: ScoreRange.of(logged.get(name, [])) for name in run.brain_set.names()}
    greedy = any(each.greedy is not None for each in scores.values())
    rows, notes = [], [printable(f"{lesson}.") for lesson in run.curriculum.describe()]
    for stats in run.all_stats():
        name, spec = stats.brain.name, stats.brain.agents[0].spec
        own, (first, last, _, last_greedy, _) = logged.get(name, []), scores[name]
        rows.append([name, f"{stats.steps:,}", *map(format_score, [first, last, *[last_greedy] * greedy])])
        own = upgrade_rows(own, spec) if isinstance(spec, BrainSpec) else own
        findings = [scores[name].caveat, *(diagnose(own, config) if stats.can_learn else [])]
        if stats.export_failed:
            findings.append("The export failed, so any model of it in the folder is an older one.")
        notes += [printable(f"{name}: {finding}") for finding in findings if finding]
    # A run counts rounds, of one episode for each agent. They are shown only where they are a limit.
    limits = run.config.run_settings
    episodes = (
        f", {_count(run.rounds, 'episode')} for each agent"
        if limits.episodes or limits.solved_score is not None
        else ""
    )
    totals = f"{_count(run.steps, 'step')}{episodes} and {_count(run.seconds, 'second')}"
    outcome = "Interrupted and saved" if interrupted else "Solved" if run.solved else "Done"
    commands = [command("evaluate", "--checkpoint", folder), command("report", folder)]
    if interrupted:
        commands.insert(0, resume_command(folder))
    models = sorted(printable(path.name) for path in folder.glob("*.onnx"))
    return "\n".join(
        [
            f"{outcome} after {totals}.\n",
            table(["Brain", "Steps", "First score", "Last score", *["Last score (greedy)"] * greedy], rows),
            *(f"\n{note}" for note in notes),
            *([f"\nModels for Unity, in {folder}: {', '.join(models)}"] if models else []),
            "\nNext:",
            *(f"  {line}" for line in commands),
        ]
    )


def evaluation_table(evaluation: Evaluation) -> str:
    rows = []
    for name, statistics in evaluation.to_dict()["brains"].items():
        mean, margin = statistics["mean"], evaluation.interval(name)
        interval = "-" if math.isnan(margin) else f"{format_score(mean - margin)} to {format_score(mean + margin)}"
        rows.append(
            [
                name,
                format_score(mean),
                interval,
                *(format_score(statistics[key]) for key in ("min", "max")),
                f"{statistics['lives']:,}",
            ]
        )
    header = ["Brain", "Mean", "95% interval", "Min", "Max", "Episodes"]
    episodes = _count(len(evaluation.episodes), "episode")
    each = " for each agent" * any(len(scores) > len(evaluation.episodes) for scores in evaluation.scores.values())
    text = f"{table(header, rows)}\n\nMean score of {episodes}{each}: {format_score(evaluation.mean)}"
    for name, change in evaluation.action_changes.means().items():
        text += f"\n{printable(name)}'s continuous actions change by {change:.3f} a decision, on a range of -1 to 1."
    if sides := evaluation.to_dict().get("sides"):
        rows = [
            [side, *(f"{count:,} ({count / max(sum(counts.values()), 1):.1%})" for count in counts.values())]
            for side, counts in sides.items()
        ]
        text += f"\n\n{table(['Playing as', 'Wins', 'Draws', 'Losses'], rows)}"
    return text


def inspection(found: Any) -> str:
    lines = []
    for name, spec in found.specs.items():
        lines += [name, *(f"  sensor {index}: {sensor}" for index, sensor in enumerate(spec.sensors))]
        lines.append(f"  actions: {spec.actions}{', which masks can forbid' * spec.actions.masked}")
    if found.checkup:
        lines += ["", *found.checkup.lines()]
    for verdict in found.verdicts:
        lines += ["", *verdict.lines()]
    return "\n".join(map(printable, lines))


def recordings(found: Sequence[dict[str, Any]]) -> str:
    lines = []
    for each in found:
        if "problem" in each:
            lines.append(each["problem"])
            continue
        spec, steps = BrainSpec.from_dict(each["spec"]), each["steps"]
        lines += [f"{spec.name}, in {each['path']} ({each['kind']})"]
        lines += [f"  sensor {index}: {sensor}" for index, sensor in enumerate(spec.sensors)]
        lines += [f"  actions: {spec.actions}", f"  steps: {steps:,}"]
        lines += [f"  episodes: {each['lives']:,}, of which {each['lives'] - each['terminated']:,} cut short"]
        lines += [f"  mean score: {format_score(each['mean_score'])}"]
        for branch, counts in enumerate(each["choices"]):
            shares = (f"{choice} ({count / steps:.0%})" for choice, count in enumerate(counts) if count)
            lines += [f"  branch {branch} plays: {', '.join(shares)}"]
        for index, (low, high) in enumerate(each["ranges"]):
            lines += [f"  continuous action {index} plays: {low:.3g} to {high:.3g}"]
        lines += [f"  {each['note']}"] * bool(each["note"])
    return "\n".join(map(printable, lines))


def _count(number: float, noun: str) -> str:
    return f"{number:,.0f} {noun}{'s' * (round(number) != 1)}"
