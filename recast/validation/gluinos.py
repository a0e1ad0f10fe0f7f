"""Figures 5 and 6: the taggers in the gluino search."""

import math
from collections.abc import Sequence

import awkward as ak
import numpy as np
from matplotlib.figure import Figure

from coffea_recast.processors.rpv import TAGGER_REGION
from coffea_recast.recast import event_bdt, scan
from coffea_recast.recast.background import WEIGHT
from coffea_recast.recast.plots import figure_of
from coffea_recast.recast.scan import Point
from coffea_recast.recast.scan_plots import GLUINO_AXIS, NEUTRALINO_AXIS, contour_line
from coffea_recast.recast.validation.table import Row

NEUTRALINO_MASS = 100
_PAPER_REACH = {"cuts": 1180, "cnn": 1300, "cnn_mass": 1400, "tau32_mass": 1400}
_COLOURS = dict(zip(_PAPER_REACH, ("C3", "black", "C2", "C0"), strict=True))


def figure_5(signal: ak.Array, background: ak.Array) -> tuple[Figure, list[Row]]:
    """Draw the three best scores of the events in 4jSRb1, with and without trimming."""
    figure = figure_of("Figure 5: the three best-scored jets, gluino of 1500 GeV", 12, 3.6)
    panels = figure.subplots(1, 3)
    for name, events, colour in (("gluinos", signal, "C3"), ("QCD", background, "black")):
        for method, style, label in (("cnn", "-", name), ("cnn_trimmed", "--", f"{name}, trimmed")):
            columns = event_bdt.inputs(events, method).values()
            for rank, (axes, scores) in enumerate(zip(panels, columns, strict=True), start=1):
                weights = np.asarray(events[WEIGHT])
                density = np.histogram(scores, 20, (0, 1), density=True, weights=weights)
                axes.stairs(*density, color=colour, linestyle=style, label=label)
                axes.set(xlabel=f"Score of jet {rank}", ylabel="Density")
    panels[-1].legend(frameon=False)
    return figure, []


def figure_6(points: Sequence[Point]) -> tuple[Figure, list[Row]]:
    """Draw the p-values and the contours of a scan in the paper's mode."""
    figure = figure_of("Figure 6: the paper's mode", 11, 4.2)
    left, right = figure.subplots(1, 2)
    row, rows = scan.rows(points)[NEUTRALINO_MASS], []
    plain = _reach(row, "cuts")
    for method in scan.methods(points):
        base, kind = method.removesuffix("_trimmed"), _kind(method)
        style = {"color": _COLOURS[base], "label": method, "marker": "."}
        p_values = [1 - (point.entry(method).get(f"cls_{kind}") or math.nan) for point in row]
        line = "-" if method == base else "--"
        left.plot([point.gluino_mass for point in row], p_values, line, **style)
        mass, error, sample = _reach(row, method)
        says = f"{_PAPER_REACH[base]}" if method == base else "no better than untrimmed"
        rows.append(Row(f"Gluino mass reached: {method} [GeV]", says, _text(mass, error), sample))
        if method == base:
            right.plot(*contour_line(points, method, kind), **style)
        if method == base != "cuts":
            gain = _text(mass - plain[0], math.hypot(error, plain[1]))
            says = f"{_PAPER_REACH[base] - _PAPER_REACH['cuts']}"
            rows.append(Row(f"Gain over the cuts: {method} [GeV]", says, gain, sample))
    left.axhline(0.95, color="grey", linestyle=":")
    left.set(xlabel=GLUINO_AXIS, ylabel="1 - CLs", title=f"Neutralino of {NEUTRALINO_MASS} GeV")
    right.set(xlabel=GLUINO_AXIS, ylabel=NEUTRALINO_AXIS, title="95% CL")
    left.legend(frameon=False)
    return figure, rows


def _kind(method: str) -> str:
    return "observed" if method == "cuts" else "scaled"


def _reach(row: Sequence[Point], method: str) -> tuple[float, float, str]:
    """Return the mass reached, its statistical error, and the events of the points beside it."""
    found = scan.reach(row, method, _kind(method))
    if (mass := found.mass) is None:
        return math.nan, math.nan, found.reason or ""
    light = [point for point in row if point.gluino_mass < mass][-1]
    heavy = row[row.index(light) + 1]
    ratios = [math.log(p.limit_pb(method, _kind(method)) / p.xsec_pb) for p in (light, heavy)]
    width = heavy.gluino_mass - light.gluino_mass
    shares = np.array([heavy.gluino_mass - mass, mass - light.gluino_mass]) / width
    regions = [(point.summary or {})["regions"][TAGGER_REGION] for point in (light, heavy)]
    signal = np.array([r["sum_weights_squared"] / r["sum_weights"] ** 2 for r in regions])
    background = 0.0
    if method != "cuts":
        bdts = [point.entry(method)["bdt"] for point in (light, heavy)]
        signal = 1 / np.array([bdt["effective_signal_events"] for bdt in bdts])
        # Both points share the background, and a limit grows about as its square root.
        background = 0.25 / (shares @ [bdt["effective_background_events"] for bdt in bdts])
    error = math.sqrt(shares**2 @ signal + background) * width / (ratios[1] - ratios[0])
    return mass, error, " + ".join(f"{r['events']:,}" for r in regions) + " signal events"


def _text(value: float, error: float) -> str:
    return "none" if math.isnan(value) else f"{value:.0f} ± {error:.0f}"
