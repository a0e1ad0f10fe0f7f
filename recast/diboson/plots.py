"""The fitted regions of a diboson limit."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from hist.intervals import poisson_interval
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from coffea_recast.processors.diboson.processor import NETWORKS
from coffea_recast.recast.plots import cutflow_bars, distribution, figure_of, log_scale
from coffea_recast.recast.results import Result
from coffea_recast.recast.scan_plots import with_legend
from coffea_recast.recast.summary import filled_regions, shown_cutflow
from coffea_recast.taggers.compiled import Floats

_BACKGROUNDS = {
    "other": ("Other", "#f89c20"),
    "top": ("Top quarks", "#e4c53a"),
    "zjets": ("Z + jets", "#5790fc"),
    "wjets": ("W + jets", "#62b86b"),
    "unlabelled": ("Background", "#9c9ca1"),
}
_DATA = {"observed": "Data", "pseudo_data": "Pseudo-data"}
_COLUMNS = 4
_PER_GEV = 100
_MASS_TICKS = (300, 500, 1000, 2000, 3000, 6000)


def draw(name: str, result: Result) -> Iterator[tuple[str, Figure]]:
    """Yield a dataset's figures, each after its name."""
    summary, histograms = result.summary, result.tally.histograms
    scale = summary["yield_per_weight"]
    unit = "Expected events" if scale else "Sum of weights"
    figure = figure_of(name, 15, 8)
    grid = figure.add_gridspec(2, 3, width_ratios=(1, 1, 1.6))
    cutflow_bars(figure.add_subplot(grid[0, :2]), shown_cutflow(summary), scale or 1, unit)
    cutflow_bars(figure.add_subplot(grid[:, 2]), filled_regions(summary), scale or 1, unit)
    scores = [f"{name}_score" for name in NETWORKS.values() if f"{name}_score" in histograms]
    for column, score in enumerate(scores):
        distribution(figure.add_subplot(grid[1, column]), histograms[score] * (scale or 1), unit)
    yield "selection", figure
    yield from draw_fits(name, summary["limits"])


def draw_fits(name: str, limits: dict[str, Any]) -> Iterator[tuple[str, Figure]]:
    """Yield each method's regions, with the background as fitted without a signal."""
    for method, entry in limits.items():
        if fit := entry["fit"]:
            controls = {r: bins for r, bins in fit["regions"].items() if "_sr_" not in r}
            searched = [region for region in fit["regions"] if region not in controls]
            panels = len(searched) + bool(controls)
            shape = math.ceil(panels / _COLUMNS), min(panels, _COLUMNS)
            stage = "after the fit without a signal" if fit["data"] else "simulation only"
            figure = figure_of(f"{name}: {method}, {stage}", 4.2 * shape[1] + 2.5, 3.8 * shape[0])
            for position, region in enumerate(searched, start=1):
                axes = figure.add_subplot(*shape, position)
                signal_region(
                    axes,
                    region,
                    fit["regions"][region],
                    entry["xsec_expected_pb"] or 0,
                    fit["data"],
                )
            if controls:
                _controls(
                    figure.add_subplot(*shape, panels, title="Control regions"), controls, fit
                )
            yield f"{method}.fit", with_legend(figure)


def signal_region(
    axes: Axes, region: str, bins: dict[str, Any], limit_pb: float, data: str | None
) -> None:
    """Draw a region as a limit's entry holds it, with the signal at its expected limit."""
    import mplhep  # with pyplot it takes 0.1 s, which other searches need not spend

    edges = np.array(bins["edges"])
    density = _PER_GEV / np.diff(edges)
    _stack(axes, edges, density, bins, data)
    signal = np.multiply(bins["signal_per_pb"], limit_pb) * density
    style = {"color": "crimson", "label": "Signal at the expected limit", "zorder": 3}
    mplhep.histplot(signal, edges, yerr=False, flow=None, ax=axes, **style)
    mass = "Transverse mass" if region.startswith("0") else "Mass"
    axes.set(xlabel=f"{mass} [GeV]", ylabel=f"Events / {_PER_GEV} GeV", title=region, xscale="log")
    axes.set_xticks(_MASS_TICKS, map(str, _MASS_TICKS))
    axes.minorticks_off()
    axes.set_xlim(*edges[[0, -1]])


def _controls(axes: Axes, regions: dict[str, Any], fit: dict[str, Any]) -> None:
    rows = list(regions.values())
    bins = {
        "background": {k: [row["background"][k][0] for row in rows] for k in rows[0]["background"]},
        "background_error": [row["background_error"][0] for row in rows],
        "data": fit["data"] and [row["data"][0] for row in rows],
    }
    edges = np.arange(len(rows) + 1.0)
    _stack(axes, edges, np.ones(len(rows)), bins, fit["data"])
    axes.set_xticks(edges[1:] - 0.5, list(regions), rotation=90, fontsize=6)
    axes.set_ylabel("Events")


def _stack(axes: Axes, edges: Floats, density: Floats, bins: Any, data: str | None) -> None:
    import mplhep

    kinds = [kind for kind in _BACKGROUNDS if kind in bins["background"]]
    labels, colours = zip(*map(_BACKGROUNDS.__getitem__, kinds), strict=True)
    parts = [density * bins["background"][kind] for kind in kinds]
    draw = functools.partial(mplhep.histplot, bins=edges, ax=axes, flow=None)
    draw(parts, stack=True, histtype="fill", color=colours, label=labels)
    total, error = np.sum(parts, axis=0), density * bins["background_error"]
    hatched = {"histtype": "band", "facecolor": "none", "edgecolor": "dimgrey", "alpha": 1}
    draw(total, yerr=error, label="Background's error", **hatched)
    if data:
        counts = np.array(bins["data"])
        errors = abs(poisson_interval(counts) - counts) * density
        style = {"histtype": "errorbar", "color": "black", "markersize": 5}
        draw(counts * density, yerr=errors, label=_DATA[data], **style)
    log_scale(axes)
    axes.set_ylim(bottom=float(total[total > 0].min(initial=1)) / 10)
