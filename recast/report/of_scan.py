"""The report of a scan, from what `scan.json` holds."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from coffea_recast.recast import verdicts
from coffea_recast.recast.report.of_run import limits_table
from coffea_recast.recast.report.page import Section, Table, Verdict, number, write_page
from coffea_recast.recast.scan import MASSES

_DETAILED_POINTS = 3  # of each curve or plane
_Reaches = Mapping[tuple[str, str], dict[str, Any]]
"""By model and method, the reach of each kind."""


def write_report(
    folder: Path,
    content: dict[str, Any],
    plots: Sequence[Path],
    details: Callable[[str], Iterable[Section]],
) -> None:
    """Write the page of either search's scan. `details` takes the name of a point's folder."""
    found, sections, shown = [], [], []
    for name, reaches, points in _curves(content) if "curves" in content else _plane(content):
        found.append(_verdict(name, reaches, points))
        methods = dict.fromkeys(m for point in points.values() for m in point["limits"] or ())
        tables = [
            limits_table(m, "Point", {n: (p["limits"] or {}).get(m, {}) for n, p in points.items()})
            for m in methods
        ]
        sections.append(Section(name, [_points(points), *tables], []))
        shown += _nearest_to_their_limits(points)
    # Points share their data, which are shown once. A resonance may have a dataset's name.
    distinct = {
        (one.name, *(plot.name for plot in one.plots)): one
        for name in shown
        for one in details(name)
    }
    sections += [replace(one, name=f"In detail: {one.name}") for one in distinct.values()]
    write_page(folder, content, found, [Section("Plots", [], plots), *sections])


def _nearest_to_their_limits(points: dict[str, Any]) -> list[str]:
    """Name the folders of the points that decide the reach. Plots of all would be too large."""

    def distance(point: dict[str, Any]) -> float:
        if not (limit_pb := _quoted(point).get("xsec_expected_pb")):
            return math.inf
        xsecs_pb = _xsec_pb(point), *point.get("theory_pb", ())
        return min((abs(math.log(limit_pb / x)) for x in xsecs_pb if x), default=math.inf)

    finished = (point for point in points.values() if not point["error"])
    return [point["folder"] for point in sorted(finished, key=distance)[:_DETAILED_POINTS]]


def _plane(content: dict[str, Any]) -> Iterator[tuple[str, _Reaches, dict[str, Any]]]:
    reaches = {
        (f"Neutralino of {row['neutralino_mass']:g} GeV", method): row
        for method, rows in content["reach"].items()
        for row in rows
    }
    points = sorted(content["points"].items(), key=lambda item: _masses(item[1])[::-1])
    yield "Gluino pairs", reaches, dict(points)


def _curves(content: dict[str, Any]) -> Iterator[tuple[str, _Reaches, dict[str, Any]]]:
    for name, curve in content["curves"].items():
        reaches = {
            (theory, method): kinds
            for theory, by_method in curve["reach"].items()
            for method, kinds in by_method.items()
        }
        lines = zip(curve["points"], *curve["theory_pb"].values(), strict=True)
        yield name, reaches, {f"{p['mass']:g} GeV": p | {"theory_pb": xs} for p, *xs in lines}


def _verdict(name: str, reaches: _Reaches, points: dict[str, Any]) -> Verdict:
    observed = [
        f"{model}, by {method}: {_excluded(kinds['observed'])}."
        for (model, method), kinds in reaches.items()
        if "observed" in kinds
    ]
    for place, point in points.items():
        observed += [f"{place}: {line}" for line in verdicts.excess(_quoted(point))]
    cautions = [f"{place} failed: {p['error']}" for place, p in points.items() if p["error"]]
    entries = [entry for point in points.values() for entry in (point["limits"] or {}).items()]
    for reason in filter(None, dict.fromkeys(entry["reason"] for _, entry in entries)):
        methods = [method for method, entry in entries if entry["reason"] == reason]
        where = f"{methods.count(methods[0])} of {len(points)} points"
        cautions.append(f"For {', '.join(dict.fromkeys(methods))} at {where}: {reason}.")
    limits = {m: e for m, e in entries if e["xsec_expected_pb"]}
    cautions += verdicts.describe_point_inputs(points.values())
    cautions += verdicts.of_backgrounds(limits)
    rows = [[*key, _reach(k["expected"])] for key, k in reaches.items() if "expected" in k]
    table = Table("Expected reach, which excludes nothing", ["Model", "Method", "Mass"], rows)
    return Verdict(name, None, observed or ["No observed data give a reach."], cautions, table)


def _points(points: dict[str, Any]) -> Table:
    headings = "Point", "Masses [GeV]", "Signal [pb]", "Error", "Quoted", "Verdict"
    rows = []
    for name, point in points.items():
        limit = _quoted(point)
        error = verdicts.signal_error(point, limit)
        rows.append(
            [
                name,
                ", ".join(f"{mass:g}" for mass in _masses(point)),
                number(_xsec_pb(point)),
                f"{error:.0%}" if error else "-",
                limit.get("region") or (verdicts.quoted_method(point["limits"]) if error else "-"),
                verdicts.outcome(limit) or ("failed" if point["error"] else "none"),
            ]
        )
    return Table("Points, and the statistical error of each simulated yield", headings, rows)


def _masses(point: dict[str, Any]) -> list[float]:
    return [point[key] for key in MASSES if key in point]


def _xsec_pb(point: dict[str, Any]) -> float | None:
    xsec_pb: float | None = point.get("xsec_pb") or _quoted(point).get("xsec_signal_pb")
    return xsec_pb


def _quoted(point: dict[str, Any]) -> dict[str, Any]:
    return dict(point["limits"][verdicts.quoted_method(point["limits"])] if point["limits"] else {})


def _excluded(reach: dict[str, Any]) -> str:
    if reach["mass"]:
        return f"masses in the scan are excluded up to {reach['mass']:.0f} GeV"
    where, _, rest = reach["reason"].partition(" ")
    return {
        "above": f"every point with a limit is excluded, up to {rest}, where the scan ends",
        "below": f"no point is excluded, from {rest} up",
        "only": f"the signal is excluded {reach['reason']}",
        "in": f"the exclusion ends {reach['reason']}",
    }.get(where, reach["reason"])


def _reach(reach: dict[str, Any]) -> str:
    return f"{reach['mass']:.0f} GeV" if reach["mass"] else str(reach["reason"])
