"""The report's HTML. It has no script and refers to nothing outside itself."""

import datetime
import json
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from pathlib import Path

from brains.errors import UserError
from brains.trees import dotted, find, leaves
from trainer.report.charts import color
from trainer.report.diagnosis import findings_of, speed_note
from trainer.report.panels import Key, Panel, main_panels, marks_of, more_panels
from trainer.report.runs import LoggedRun, ScoreRange, SeedGroup, read_groups
from trainer.scores import format_score
from trainer.storage.file_format import SaveError, replacing
from trainer.storage.run_folder import check_replaceable

_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #222; background: #fff; max-width: 1280px; margin: auto;
  padding: 1em 1.5em 4em; overflow-wrap: anywhere }
h2 { margin-top: 1.8em; border-bottom: 1px solid #ddd }
.scroll, pre { overflow-x: auto }
table { border-collapse: collapse; overflow-wrap: normal }
th, td { padding: .3em 1.4em .3em 0; text-align: left; border-bottom: 1px solid #eee }
td { font-variant-numeric: tabular-nums }
.panels { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(340px, 100%), 1fr)); gap: 1.2em }
figure { margin: 0; display: grid; grid-row: span 3; grid-template-rows: subgrid; gap: 0; break-inside: avoid }
figure svg { width: 100%; height: auto }
small, .legend { display: block; color: #666; font-size: 13px }
.key { display: inline-block; margin-right: 1em }
.key i { display: inline-block; width: 1.5em; margin-right: .4em; vertical-align: middle; border-top: 3px solid }
.key i.dashed { border-top-style: dashed }
.key i.dotted { border-top-style: dotted }
.key i.mark { width: 0; height: 1.1em; border-top: 0; border-left: 2px solid }
.key i.span { border-top-width: 1.1em }
.note { background: #eef5fa; border-left: 4px solid #0072b2; padding: .5em .9em }
.finding { background: #fff4e5; border-left: 4px solid #d55e00; padding: .5em .9em }
summary { cursor: pointer; margin: 1em 0; font-weight: 600 }
pre { background: #f6f6f6; padding: 1em }
"""


def write_report(runs: Sequence[Path], output: Path) -> Path:
    """Writes one page on these run folders to `output`, and returns its path."""
    groups, output = read_groups(runs), Path(output)
    if output.suffix.lower() not in (".html", ".htm"):  # which also keeps a run's own files from being overwritten
        raise UserError(f"The report is a web page, so {output} must be a file that ends in .html.")
    page = "\n".join(_page(groups))
    try:
        if output.name == "report.html":  # the default, which the user may not have chosen
            check_replaceable(output)
        with replacing(output) as file:
            file.write(page.encode(errors="replace"))
    except SaveError as error:
        cause = getattr(error.__cause__, "strerror", error)
        raise UserError(f"Cannot write the report to {output}: {cause}. Choose another --output.") from error
    return output


def _page(groups: Sequence[SeedGroup]) -> Iterator[str]:
    brains = list(dict.fromkeys(brain for group in groups for run in group.runs for brain in run.rows))
    yield '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">'
    yield """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""
    yield '<meta name="viewport" content="width=device-width, initial-scale=1">'
    yield f"<title>Training report: {escape('; '.join(group.name for group in groups))}</title>"
    yield f"<style>{_STYLE}</style>\n</head>\n<body>\n<h1>Training report</h1>"
    yield from _overview(groups, brains)
    for number, brain in enumerate(brains):
        yield from _brain(groups, brain, number)
    yield from _configs(groups)
    yield "</body>\n</html>\n"


def _overview(groups: Sequence[SeedGroup], brains: list[str]) -> Iterator[str]:
    lines = [
        (number, brain, run, ScoreRange.of(run.rows[brain]))
        for number, brain in enumerate(brains)
        for group in groups
        for run in group.runs
        if brain in run.rows
    ]
    greedy = any(scores.greedy is not None for *_, scores in lines)
    if lines:
        titles = ["First score", "Last score", "Best score", *["Last evaluation"] * greedy]
        table = [
            [f'<a href="#brain-{number}">{escape(brain)}</a>', *_cells(run, brain, scores[: len(titles)])]
            for number, brain, run, scores in lines
        ]
        yield _table(["Behaviour", "Run", "Steps", "Time", *titles, "Findings"], table)
        yield (
            "<small>A score is all the rewards of one episode, averaged over recent episodes. A step is one decision "
            "of one agent.</small>"
        )
    for _, brain, run, scores in lines:
        if scores.caveat:
            yield f"<small><b>{escape(brain)}, in {escape(run.name)}:</b> {scores.caveat}</small>"
    runs = [run for group in groups for run in group.runs]
    for run in runs:
        if not run.rows:
            yield f'<p class="finding"><b>{escape(run.name)}</b> has logged nothing yet.</p>'
        elif note := speed_note(run):
            yield f'<p class="note">{f"<b>{escape(run.name)}:</b> " * (len(runs) > 1)}{escape(note)}</p>'


def _cells(run: LoggedRun, brain: str, scores: Sequence[float | None]) -> list[str]:
    rows = run.rows[brain]
    time, findings = datetime.timedelta(seconds=round(rows[-1]["seconds"])), len(findings_of(rows, run.config))
    return [escape(run.name), f"{rows[-1]['step']:,}", str(time), *map(format_score, scores), str(findings or "none")]


def _brain(groups: Sequence[SeedGroup], brain: str, number: int) -> Iterator[str]:
    yield f'<h2 id="brain-{number}">{escape(brain)}</h2>'
    runs = [run for group in groups for run in group.runs]
    findings: dict[str, list[str]] = {}
    for run in runs:
        for finding in findings_of(run.rows[brain], run.config) if brain in run.rows else ():
            findings.setdefault(finding, []).append(run.name)
    for finding, names in findings.items():
        where = f"<b>{escape(', '.join(names))}:</b> " if len(runs) > 1 else ""
        yield f'<p class="finding">{where}{escape(finding)}</p>'

    main, (more, undrawn) = main_panels(groups, brain), more_panels(groups, brain)
    if main and len(runs) > 1:
        keys = [
            Key(
                group.name + (f" (median of {seeds} runs, in a band from lowest to highest)" * (seeds > 1)),
                color(index),
            )
            for index, group in enumerate(groups)
            if (seeds := len(group.rows(brain)))
        ]
        yield f"<p>{_legend(keys)}</p>"
    marks, keys = marks_of(groups, brain)
    if keys:
        caveat = "Scores before and after a change do not compare, so the best score counts from the last change."
        yield f"<p>{_legend(keys)}<small>{caveat * bool(marks.lines)}</small></p>"
    yield _panels(main)
    if more:
        yield f"<details><summary>More metrics</summary>{_panels(more)}"
        yield f"<p>Only in TensorBoard: {escape(', '.join(undrawn))}</p></details>" if undrawn else "</details>"


def _configs(groups: Sequence[SeedGroup]) -> Iterator[str]:
    yield "<h2>Config</h2>"
    configs = [group.runs[0].config for group in groups]
    differences = [
        [escape(dotted(keys)), *map(escape, values)]
        for keys in dict.fromkeys(keys for config in configs for keys, _ in leaves(config))
        if len(set(values := [json.dumps(find(config, keys), ensure_ascii=False) for config in configs])) > 1
        and keys[:1] != ("checkpoint_settings",)
    ]
    if differences:
        yield _table(["What differs", *(escape(group.runs[0].name) for group in groups)], differences)
    for run in (run for group in groups for run in group.runs):
        text = escape(run.config_text) or "This run has no configuration.yaml."
        yield f"<details><summary>{escape(run.name)}</summary><pre>{text}</pre></details>"


def _table(header: list[str], rows: list[list[str]]) -> str:
    """The cells are HTML already."""
    head = "".join(f"<th>{cell}</th>" for cell in header)
    body = "\n".join("<tr>" + "".join(f"<td>{cell}</td>" for cell in row) + "</tr>" for row in rows)
    return f'<div class="scroll"><table>\n<tr>{head}</tr>\n{body}\n</table></div>'


def _legend(keys: Iterable[Key]) -> str:
    return "".join(
        f'<span class="key"><i class="{style}" style="color: {shade}"></i>{escape(label)}</span>'
        for label, shade, style in keys
    )


def _panels(panels: Iterable[Panel]) -> str:
    figures = "\n".join(
        f"<figure><figcaption><b>{escape(panel.title)}</b><small>{escape(panel.meaning)}</small></figcaption>"
        f'{panel.svg}<div class="legend">{_legend(panel.legend)}</div></figure>'
        for panel in panels
    )
    return f'<div class="panels">{figures}</div>'
