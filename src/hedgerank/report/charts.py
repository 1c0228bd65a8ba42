"""Draw a `Chart` as SVG: one picture for each panel, so that they reflow on a narrow screen."""

import io
import math
import re
import textwrap
import warnings
from dataclasses import dataclass
from typing import Any

import matplotlib.style
import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from hedgerank.core.results import Chart
from hedgerank.report.cells import cell, printable

# Told apart under the common colour blindnesses; markers and dashes repeat the distinction.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#b4569a", "#b57f00", "#3b97cc", "#333333", "#7a5195")
MARKERS = {"o": "●", "s": "■", "^": "▲", "D": "◆", "v": "▼"}
DASHES = ((), (4, 2), (1, 1.5), (5, 1.5, 1, 1.5))
MUTED = "#56616f"
MOST_MARKERS = 25
MOST_TICKS = 12

_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#b8c0ca",
    "axes.labelcolor": MUTED,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e9edf1",
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
}


@dataclass(frozen=True)
class Trace:
    """One line, or one set of bars or points: a `y` column within one group of rows."""

    label: str
    group: tuple[Any, ...]
    y: str
    colour: str
    marker: str
    dashes: tuple[float, ...]

    @property
    def symbol(self) -> str:
        return MARKERS[self.marker]


@dataclass(frozen=True)
class Drawing:
    chart: Chart
    legend: list[Trace]
    panels: list[tuple[str, str]]  # a caption and an <svg> element


def draw(chart: Chart, table: pl.DataFrame, *, name: str) -> Drawing:
    """Draw each panel. `name` must differ between a page's charts: SVG ids are made from it."""
    traces = _traces(chart, table)
    parts = _split(table, () if chart.panels is None else (chart.panels,))
    panels = []
    for index, (key, rows) in enumerate(parts.items()):
        style = _STYLE | {"svg.hashsalt": f"{name}-{index}"}
        with matplotlib.style.context(["default", style]), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")  # the browser's fonts draw the text
            panels.append((_label(key), _svg(_panel(chart, rows, traces))))
    return Drawing(chart, traces if chart.series or len(traces) > 1 else [], panels)


def _split(table: pl.DataFrame, by: tuple[str, ...]) -> dict[tuple[Any, ...], pl.DataFrame]:
    return table.partition_by(by, as_dict=True) if by else {(): table}


def _label(values: tuple[Any, ...]) -> str:
    return " · ".join(cell(value) for value in values if value is not None)


def _traces(chart: Chart, table: pl.DataFrame) -> list[Trace]:
    groups = list(_split(table, chart.series))
    colour_by_group = chart.kind == "line" and len(groups) > 1
    traces: list[Trace] = []
    for g, group in enumerate(groups):
        for k, y in enumerate(chart.y):
            look = g if colour_by_group else len(traces)
            lap, colour = divmod(look, len(COLOURS))
            label = _label((*group, y) if len(chart.y) > 1 else group)
            marker = list(MARKERS)[look % len(MARKERS)]
            dashes = DASHES[(k + lap) % len(DASHES)]
            traces.append(Trace(label, group, y, COLOURS[colour], marker, dashes))
    return traces


def _panel(chart: Chart, rows: pl.DataFrame, traces: list[Trace]) -> Figure:
    """Names along `x` are listed down the side for bars and points, where long ones fit."""
    rows = rows.with_columns(pl.selectors.float().fill_nan(None))
    x = rows[chart.x]
    named = chart.kind == "bar" or not (x.dtype.is_numeric() or x.dtype.is_temporal())
    order = x.unique().sort() if x.dtype.is_numeric() else x.unique(maintain_order=True)
    names = {value: place for place, value in enumerate(order)} if named else {}
    sideways = named and chart.kind != "line" and not x.dtype.is_numeric()
    groups = _split(rows, chart.series)
    traces = [trace for trace in traces if trace.group in groups]
    height = 0.8 + len(names) * max(0.32, 0.15 * len(traces)) if sideways else 2.9
    figure = Figure(figsize=(4.4, height), layout="constrained")
    axes = figure.add_subplot()
    for place, trace in enumerate(traces):
        part = groups[trace.group] if named else groups[trace.group].sort(chart.x)
        at = np.array([names[v] for v in part[chart.x]]) if named else part[chart.x].to_numpy()
        width = (0.8 if chart.kind == "bar" else 0.6) / len(traces)
        if named and chart.kind != "line":
            at = at + width * (place - (len(traces) - 1) / 2)
        _plot(axes, chart, trace, part, at, width=width, sideways=sideways)
    if named:
        _name_ticks(axes, [_label((name,)) for name in names], sideways=sideways)
    elif x.dtype in (pl.Date, pl.Datetime):
        dates = AutoDateLocator(minticks=2, maxticks=7)
        axes.xaxis.set_major_locator(dates)
        axes.xaxis.set_major_formatter(ConciseDateFormatter(dates))
    elif x.dtype.is_integer():
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    _annotate(axes, chart, sideways=sideways)
    return figure


def _plot(
    axes: Axes,
    chart: Chart,
    trace: Trace,
    rows: pl.DataFrame,
    at: np.ndarray,
    *,
    width: float,
    sideways: bool,
) -> None:
    y = _finite(rows[trace.y])
    look: dict[str, Any] = {"color": trace.colour, "marker": trace.marker}
    if chart.kind == "bar":
        (axes.barh if sideways else axes.bar)(at, y, width * 0.9, color=trace.colour)
    elif chart.kind == "points":
        # A point whose interval is unknown is hollow, so that it is not taken to be exact.
        vague = np.isnan(_finite(rows[chart.band[0]])) if chart.band else np.zeros(len(y), bool)
        for which, face in ((~vague, trace.colour), (vague, "white")):
            points = (y[which], at[which]) if sideways else (at[which], y[which])
            axes.plot(*points, linestyle="", markersize=5, markerfacecolor=face, **look)
    else:
        every = math.ceil(len(y) / 8) if len(y) > MOST_MARKERS else 1
        line = (0, trace.dashes) if trace.dashes else "-"
        axes.plot(at, y, linestyle=line, linewidth=1.6, markersize=3.5, markevery=every, **look)
    if chart.band is None or trace.y != chart.y[0]:
        return
    low, high = (_finite(rows[bound]) for bound in chart.band)
    if chart.kind == "line" and len(y) > 1:
        axes.fill_between(at, low, high, color=trace.colour, alpha=0.14, linewidth=0)
    else:
        colour = "#1c2530" if chart.kind == "bar" else trace.colour
        (axes.hlines if sideways else axes.vlines)(at, low, high, color=colour, linewidth=1.4)


def _finite(values: pl.Series) -> np.ndarray:
    floats = values.cast(pl.Float64).to_numpy()
    return np.where(np.isfinite(floats), floats, np.nan)


def _name_ticks(axes: Axes, names: list[str], *, sideways: bool) -> None:
    names = [textwrap.fill(name, 22, max_lines=2, placeholder="…") for name in names]
    if sideways:
        axes.set_yticks(range(len(names)), names)
        axes.set_ylim(len(names) - 0.5, -0.5)
    else:
        step = math.ceil(len(names) / MOST_TICKS)
        crowded = max(map(len, names)) * len(names[::step]) > 45
        slant: dict[str, Any] = {"rotation": 35, "ha": "right"} if crowded else {}
        axes.set_xticks(range(0, len(names), step), names[::step], **slant)
    axes.grid(visible=False, axis="y" if sideways else "x")


def _annotate(axes: Axes, chart: Chart, *, sideways: bool) -> None:
    across, up = (printable(name).replace("_", " ") for name in (chart.x, chart.y[0]))
    up = up if len(chart.y) == 1 else ""  # the legend names them
    axes.set(xlabel=up if sideways else across, ylabel="" if sideways else up)
    guide: dict[str, Any] = {"color": MUTED, "linewidth": 0.9, "linestyle": "--", "zorder": 1}
    if chart.guide == "zero":
        (axes.axvline if sideways else axes.axhline)(0, **guide)
    elif chart.guide == "diagonal":
        ends = (*axes.get_xlim(), *axes.get_ylim())
        span = (min(ends), max(ends))
        axes.plot(span, span, **guide)
        axes.set(xlim=span, ylim=span)


def _svg(figure: Figure) -> str:
    out = io.StringIO()
    metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
    figure.savefig(out, format="svg", metadata=metadata, transparent=True)
    document = out.getvalue()
    # Every figure numbers its groups from 1, and a page may not repeat an id.
    return re.sub(r'<g id="[^"]*"', "<g", document[document.index("<svg") :])
