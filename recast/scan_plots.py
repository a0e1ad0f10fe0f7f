"""A scan's plots. A point without a limit breaks every line, and is marked."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from coffea_recast.recast import scan, verdicts
from coffea_recast.recast.plots import BAND_COLOURS, figure_of, format_band_label
from coffea_recast.recast.scan import Point

GLUINO_AXIS, NEUTRALINO_AXIS = "Gluino mass [GeV]", "Neutralino mass [GeV]"
_LINES = {
    "observed": {"label": "Observed", "linestyle": "-"},
    "scaled": {"label": "Data scaled by simulation", "linestyle": "-."},
    "pseudo_data": {"label": "Pseudo-data", "linestyle": "-."},
    "expected": {"label": "Expected", "linestyle": "--"},
}
_COLUMNS = 4


def draw(points: Sequence[Point], header: dict[str, Any]) -> Iterator[tuple[str, Figure]]:
    """Yield each method's limits against mass and its contour, each after its name."""
    rows = scan.rows(points)
    for method in scan.methods(points):
        kinds = scan.kinds(points, method)
        if not kinds:
            continue
        title = f"{method}: {verdicts.conditions(header, observed='observed' in kinds)}"
        shape = math.ceil(len(rows) / _COLUMNS), min(len(rows), _COLUMNS)
        figure = figure_of(title, 4.5 * shape[1] + 1.5, 4 * shape[0])
        for position, (mass, row) in enumerate(rows.items(), start=1):
            axes = figure.add_subplot(*shape, position, title=f"Neutralino of {mass:g} GeV")
            _against_mass(axes, row, method, kinds)
        yield f"{method}.limits", with_legend(figure)
        figure = figure_of(title, 8, 4.5)
        _contour(figure.add_subplot(), points, method, kinds)
        yield f"{method}.contour", with_legend(figure)


def contour_line(
    points: Sequence[Point], method: str, kind: str
) -> tuple[list[float], list[float]]:
    """Return the gluino and neutralino masses of each row's reach. A lone point is no row."""
    rows = {mass: row for mass, row in scan.rows(points).items() if len(row) > 1}
    return [scan.reach(row, method, kind).mass or math.nan for row in rows.values()], list(rows)


def with_legend(figure: Figure) -> Figure:
    """Add one legend for all of a figure's panels."""
    pairs = (zip(*axes.get_legend_handles_labels(), strict=True) for axes in figure.axes)
    handles = {label: handle for handle, label in itertools.chain(*pairs)}
    figure.legend(handles.values(), handles, loc="outside right center", frameon=False)
    return figure


def _curves(kinds: list[str], values: Any, fill: Any, line: Any) -> None:
    for sigmas, colour in BAND_COLOURS.items():
        edges = (values(f"expected{sign}{sigmas}") for sign in "-+")
        fill(*edges, color=colour, label=format_band_label(sigmas))
    for kind in (kind for kind in _LINES if kind in kinds):
        line(values(kind), color="black", marker=".", **_LINES[kind])


def limit_against_mass(axes: Axes, masses: list[float], limits: dict[str, list[float]]) -> None:
    """Draw the limits of each of the `KINDS` that there are, and mark where there is none."""
    gaps = [math.nan] * len(masses)
    _curves(
        list(limits),
        lambda kind: limits.get(kind, gaps),
        lambda *edges, **style: axes.fill_between(masses, *edges, **style),
        lambda values, **style: axes.plot(masses, values, **style),
    )
    for mass, limit in zip(masses, limits.get("expected", gaps), strict=True):
        if math.isnan(limit):
            axes.axvline(mass, color="red", linestyle=":", label="No limit")
    if any(map(math.isfinite, limits.get("expected", gaps))):
        axes.set_yscale("log")


def _against_mass(axes: Axes, row: list[Point], method: str, kinds: list[str]) -> None:
    masses = [point.gluino_mass for point in row]
    limit_against_mass(axes, masses, {k: [p.limit_pb(method, k) for p in row] for k in kinds})
    axes.plot(masses, [point.xsec_pb for point in row], ".-", color="crimson", label="Gluino pairs")
    axes.set(xlabel=GLUINO_AXIS, ylabel="Cross section [pb]")


def _contour(axes: Axes, points: Sequence[Point], method: str, kinds: list[str]) -> None:
    heights = contour_line(points, method, "expected")[1]
    _curves(
        kinds,
        lambda kind: contour_line(points, method, kind)[0],
        lambda *edges, **style: axes.fill_betweenx(heights, *edges, **style),
        lambda reaches, **style: axes.plot(reaches, heights, **style),
    )
    for point in points:
        ratio = (
            point.limit_pb(method, kinds[0] if kinds[0] in _LINES else "expected") / point.xsec_pb
        )
        marker, label = ("o", "Above its limit") if ratio < 1 else ("+", "Below its limit")
        style = {"color": "grey", "marker": marker, "label": label}
        if math.isnan(ratio):
            style = {"color": "red", "marker": "x", "label": "No limit"}
        axes.plot(point.gluino_mass, point.neutralino_mass, linestyle="", **style)  # type: ignore[arg-type]
    axes.set(xlabel=GLUINO_AXIS, ylabel=NEUTRALINO_AXIS)
