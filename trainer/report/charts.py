"""Curves as inline SVG. Titles and legends are left to the page, so that no name enters an image."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_POINTS = 300
SPAN_COLOR = "#ece4f5"
Series = tuple[np.ndarray, np.ndarray]  # steps [N], rising, and values [N]

# Okabe and Ito's colours come first: they stay apart for colour-blind readers.
_COLORS = [
    *("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#333333", "#b8b000"),
    *("#7b4fb5", "#8c564b", "#999999", "#7fd1ae"),
]
_STYLE: Any = {
    "svg.fonttype": "none",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#888888",
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-3, 5),
}


def color(index: int) -> str:
    return _COLORS[index % len(_COLORS)]


@dataclass(frozen=True)
class Curve:
    seeds: list[Series]
    color: str
    style: str = "solid"  # or "dashed" or "dotted", as both matplotlib and CSS call them


class Marks(NamedTuple):
    """What happened in a run, drawn behind its curves."""

    lines: Sequence[tuple[float, str]] = ()  # a step and its colour
    spans: Sequence[tuple[float, float]] = ()  # from one step to another

    def draw(self, axes: "Axes") -> None:
        for start, end in self.spans:
            axes.axvspan(start, end, color=SPAN_COLOR, linewidth=0, zorder=0)
        for step, shade in self.lines:
            axes.axvline(step, color=shade, linewidth=1.2)


def align(seeds: Sequence[Series]) -> tuple[np.ndarray, np.ndarray]:
    """Common steps [N] and each seed's values [seeds, N] there. They are NaN well outside the steps that it made."""
    seeds = [_thin(*seed) for seed in seeds]
    steps = np.unique(np.concatenate([steps for steps, _ in seeds]))
    if len(steps) > MAX_POINTS:
        steps = steps[np.linspace(0, len(steps) - 1, MAX_POINTS).round().astype(int)]
    return steps, np.array([_values_at(steps, *seed) for seed in seeds])


def _values_at(wanted: np.ndarray, steps: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Seeds log a few steps apart. So an end holds for half an interval, or the median would jump to one seed there."""
    reach = np.median(np.diff(steps)) / 2 if len(steps) > 1 else 0
    is_near = (steps[0] - reach <= wanted) & (wanted <= steps[-1] + reach)
    return np.where(is_near, np.interp(wanted, steps, values), np.nan)


def spread(seeds: Sequence[Series]) -> tuple[np.ndarray, np.ndarray]:
    """Steps [N], and the lowest, median and highest value [3, N] of the seeds that have one there."""
    steps, values = align(seeds)
    known = ~np.isnan(values).all(axis=0)
    levels = np.full((3, len(steps)), np.nan)
    if known.any():
        levels[:, known] = [level(values[:, known], axis=0) for level in (np.nanmin, np.nanmedian, np.nanmax)]
    return steps, levels


def _thin(steps: np.ndarray, values: np.ndarray) -> Series:
    """The means of neighbouring points, where there are too many to see."""
    if len(steps) <= MAX_POINTS:
        return steps, values
    starts = np.linspace(0, len(steps), MAX_POINTS, endpoint=False).astype(int)
    counts = np.diff(starts, append=len(steps))
    return np.add.reduceat(steps, starts) / counts, np.add.reduceat(values, starts) / counts


def lines(curves: Sequence[Curve], marks: Marks, stairs: bool = False, shares: bool = False) -> str:
    """Each curve as the median of its seeds, in a band from the lowest to the highest."""
    svg = io.StringIO()
    with _axes(svg) as axes:
        for curve in curves:
            steps, (low, median, high) = spread(curve.seeds)
            if stairs:  # between two summaries, a count keeps the earlier value
                low, median, high = np.floor([low, median, high])
                axes.locator_params(axis="y", integer=True, min_n_ticks=1)
            style: Any = {"linestyle": curve.style, "marker": "." if len(steps) < 12 else ""}
            axes.plot(steps, median, color=curve.color, drawstyle="steps-post" if stairs else "default", **style)
            if len(curve.seeds) > 1:
                step: Any = "post" if stairs else None
                axes.fill_between(steps, low, high, color=curve.color, alpha=0.18, linewidth=0, step=step)
        marks.draw(axes)
        if shares:
            axes.set_ylim(bottom=0)
            axes.yaxis.set_major_formatter(lambda share, _: f"{100 * share:.3g}%")
        axes.set_xlim(left=0)
        axes.grid(color="black", alpha=0.09)
    return _inline(svg)


def stack(layers: Sequence[Curve], marks: Marks) -> str:
    """Shares that add up to 1, each the mean of its seeds."""
    svg = io.StringIO()
    with _axes(svg) as axes:
        aligned = [align(layer.seeds) for layer in layers]
        # The first summary covers the steps before it, back to the change of the game that brought the action.
        start = max((step for step, _ in marks.lines if step < aligned[0][0][0]), default=0)
        steps = np.append(start, aligned[0][0])
        shares = np.array([np.nanmean(values, axis=0) for _, values in aligned])  # [layers, N]
        axes.stackplot(steps, np.hstack([shares[:, :1], shares]), colors=[layer.color for layer in layers])
        marks.draw(axes)
        axes.set(xlim=(0, max(steps[-1], 1)), ylim=(0, 1))
        axes.yaxis.set_major_formatter("{x:.0%}")
    return _inline(svg)


@contextmanager
def _axes(svg: io.StringIO) -> Iterator["Axes"]:
    # Importing matplotlib takes long, and a run that only asks for a diagnosis does not need it.
    from matplotlib import style, ticker
    from matplotlib.figure import Figure

    with style.context(["default", _STYLE]):
        figure = Figure(figsize=(4.6, 2.6))
        axes = figure.add_axes((0.13, 0.17, 0.83, 0.76))
        axes.set_xlabel("steps (decisions of all its agents)", color="#666666")
        axes.xaxis.set_major_formatter(ticker.EngFormatter(sep=""))
        axes.locator_params(axis="x", nbins=5, integer=True)
        axes.locator_params(axis="y", nbins=5)
        yield axes
        figure.savefig(svg, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))


def _inline(svg: io.StringIO) -> str:
    text = svg.getvalue()
    return text[text.index("<svg") :]
