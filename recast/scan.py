"""Limits over a plane of gluino and neutralino masses, and the masses that they reach."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from coffea_recast.processors.fileset import Dataset
from coffea_recast.recast.asymptotics import BAND_SIGMAS
from coffea_recast.recast.summary import select_inputs
from coffea_recast.taggers.errors import InputError

FILE = "scan.json"
MOST_POINTS = 10_000
MASSES = {
    "gluino_mass": "Gluino mass",
    "neutralino_mass": "Neutralino mass",
    "mass": "Resonance mass",
}
BAND = tuple(f"expected{sigma:+}" if sigma else "expected" for sigma in BAND_SIGMAS)
KINDS = ("observed", "scaled", "pseudo_data", *BAND)


@dataclass(frozen=True)
class Point:
    """A signal's place in the plane, with its summary or the reason why it has none."""

    dataset: str
    gluino_mass: float
    neutralino_mass: float
    summary: dict[str, Any] | None
    error: str | None = None

    @property
    def xsec_pb(self) -> float:
        """The signal's cross section, or NaN."""
        return (self.summary or {}).get("xsec_pb") or math.nan

    def entry(self, method: str) -> dict[str, Any]:
        """Return a method's entry of the summary, which is empty for a failed point."""
        return dict((self.summary or {}).get("limits", {}).get(method, {}))

    def limit_pb(self, method: str, kind: str) -> float:
        """Return the cross-section limit of one of the `KINDS`, or NaN."""
        return limit_pb(self.entry(method), kind)


def limit_pb(entry: dict[str, Any], kind: str) -> float:
    """Return an entry's cross-section limit of one of the `KINDS`, or NaN."""
    band = dict(zip(BAND, entry.get("xsec_expected_band_pb") or (), strict=False))
    return (band.get(kind) if kind in BAND else entry.get(f"xsec_{kind}_pb")) or math.nan


@dataclass(frozen=True)
class Reach:
    """The mass up to which a row of points lies above its limits, or why none is known."""

    mass: float | None
    reason: str | None = None


def masses(datasets: Sequence[Dataset]) -> dict[str, tuple[float, float]]:
    """Return each signal's gluino and neutralino mass, if all have their own pair."""
    taken: dict[tuple[float, float], str] = {}
    if not 0 < len(datasets) <= MOST_POINTS:
        raise InputError(f"a scan takes 1 to {MOST_POINTS} signal datasets, not {len(datasets)}")
    for dataset in datasets:
        gluino, neutralino = dataset.metadata.gluino_mass, dataset.metadata.neutralino_mass
        if gluino is None or neutralino is None:
            raise InputError(
                f"dataset {dataset.name!r} needs gluino_mass and neutralino_mass in its metadata"
            )
        if (other := taken.setdefault((gluino, neutralino), dataset.name)) != dataset.name:
            raise InputError(f"the datasets {other!r} and {dataset.name!r} have the same masses")
    return {name: pair for pair, name in taken.items()}


def rows(points: Iterable[Point]) -> dict[float, list[Point]]:
    """Group the points by rising neutralino mass, each row by rising gluino mass."""
    grouped = defaultdict(list)
    for point in sorted(points, key=lambda p: (p.neutralino_mass, p.gluino_mass)):
        grouped[point.neutralino_mass].append(point)
    return dict(grouped)


def methods(points: Iterable[Point]) -> list[str]:
    """Return the methods that any point has an entry for."""
    return list(dict.fromkeys(m for p in points for m in (p.summary or {}).get("limits", {})))


def kinds(points: Sequence[Point], method: str) -> list[str]:
    """Return those of the `KINDS` that any point has a limit of."""
    return kinds_among([point.entry(method) for point in points])


def kinds_among(entries: Sequence[dict[str, Any]]) -> list[str]:
    """Return those of the `KINDS` that any entry has a limit of."""
    return [k for k in KINDS if any(math.isfinite(limit_pb(entry, k)) for entry in entries)]


def reach(row: Sequence[Point], method: str, kind: str) -> Reach:
    """Return the gluino mass that a row reaches."""
    limits = [point.limit_pb(method, kind) for point in row]
    return crossing([p.gluino_mass for p in row], limits, [p.xsec_pb for p in row])


def crossing(masses: list[float], limits: list[float], xsecs: list[float]) -> Reach:
    """Find where log(limit / cross section), linear between points, first rises through 0.

    Nothing is interpolated across a point without a limit, or extrapolated beyond the row.
    """
    ratios = [(m, math.log(a / b)) for m, a, b in zip(masses, limits, xsecs, strict=True)]
    known = [(mass, ratio) for mass, ratio in ratios if math.isfinite(ratio)]
    if not known:
        return Reach(None, "no point has a limit and a cross section")
    if known[0][1] >= 0:
        reached = ", ".join(f"{mass:g}" for mass, ratio in known if ratio < 0)
        return Reach(None, f"only at {reached} GeV" if reached else f"below {known[0][0]:g} GeV")
    for (light, below), (heavy, above) in itertools.pairwise(known):
        if above >= 0:
            if any(light < mass < heavy for mass, _ in ratios):
                return Reach(None, f"in the gap from {light:g} to {heavy:g} GeV")
            return Reach(light + (heavy - light) * below / (below - above))
    return Reach(None, f"above {known[-1][0]:g} GeV")


def describe(points: Sequence[Point]) -> dict[str, Any]:
    """Return the points and their reaches, as `scan.json` holds them."""
    return {
        "points": {
            p.dataset: {
                "gluino_mass": p.gluino_mass,
                "neutralino_mass": p.neutralino_mass,
                "error": p.error,
                **{key: (p.summary or {}).get(key) for key in ("xsec_pb", "regions", "limits")},
                "inputs": [select_inputs(p.summary)] if p.summary else [],
            }
            for p in points
        },
        "reach": {
            method: [
                {"neutralino_mass": mass}
                | {kind: vars(reach(row, method, kind)) for kind in kinds(points, method)}
                for mass, row in rows(points).items()
            ]
            for method in methods(points)
        },
    }
