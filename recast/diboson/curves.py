"""A mass scan's curves, beside those of theory and of ATLAS."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from coffea_recast.processors.diboson.cuts import DIBOSON_SEARCH
from coffea_recast.processors.processed import same_energy
from coffea_recast.recast import scan, verdicts
from coffea_recast.recast.diboson import theory
from coffea_recast.recast.diboson.signals import Hypothesis
from coffea_recast.recast.plots import figure_of
from coffea_recast.recast.scan_plots import limit_against_mass, with_legend

SIGNAL = "The samples' cross section"
_ATLAS_LEVEL = 0.95


def describe(points: dict[Hypothesis, dict[str, Any]], sqrt_s: float) -> dict[str, Any]:
    """Join the points of each resonance and production. Limits on other decays are other curves."""
    decays = {h: _decays(point) for h, point in points.items()}
    rows: dict[tuple[Hypothesis, tuple[str, ...]], list[Any]] = defaultdict(list)
    for hypothesis in sorted(points, key=lambda h: h.mass or 0):
        # A point without a limit is a gap in each curve of its model.
        others = {d for h, d in decays.items() if d and h.model == hypothesis.model}
        for own in [decays[hypothesis]] if decays[hypothesis] else sorted(others) or [()]:
            rows[hypothesis._replace(mass=None), own].append(
                {"mass": hypothesis.mass} | points[hypothesis]
            )
    curves = {}
    for (model, own), row in rows.items():
        about: dict[str, Any] = {
            "resonance": model.resonance,
            "production": model.production,
            "decays": list(own),
        }
        published = theory.theories(**about) if same_energy(sqrt_s, DIBOSON_SEARCH.sqrt_s) else {}
        xsecs = {name: [theory.at_mass(c, p["mass"]) for p in row] for name, c in published.items()}
        given = [_first(point, "xsec_signal_pb") or math.nan for point in row]
        xsecs |= {SIGNAL: given} if any(map(math.isfinite, given)) else {}
        curves["_".join([model.model, *own])] = about | {
            "points": row,
            "theory_pb": {
                n: [x if math.isfinite(x) else None for x in v] for n, v in xsecs.items()
            },
            "reach": {name: _reaches(row, values) for name, values in xsecs.items()},
        }
    return curves


def draw(content: dict[str, Any], stems: dict[str, str]) -> Iterator[tuple[str, Figure]]:
    """Yield a figure for each curve and method, after its name."""
    level, luminosity = content["statistics"]["confidence_level"], content["luminosity_ifb"]
    like_atlas = (level, luminosity) == (_ATLAS_LEVEL, DIBOSON_SEARCH.luminosity_ifb)
    like_atlas &= same_energy(content["sqrt_s"], DIBOSON_SEARCH.sqrt_s)
    for name, curve in content["curves"].items():
        for method in _methods(curve["points"]):
            if kinds := _kinds(curve["points"], method):
                conditions = verdicts.conditions(content, observed="observed" in kinds)
                figure = figure_of(f"{name}: {method}, {conditions}", 9, 4.8)
                _against_mass(figure.add_subplot(), curve, method, with_atlas=like_atlas)
                yield f"{stems[name]}.{method}", with_legend(figure)


def _against_mass(axes: Axes, curve: dict[str, Any], method: str, *, with_atlas: bool) -> None:
    """Draw one method's limits."""
    points = curve["points"]
    masses = [point["mass"] for point in points]
    limit_against_mass(
        axes, masses, {k: _limits(points, method, k) for k in _kinds(points, method)}
    )
    about = {key: curve[key] for key in ("resonance", "production", "decays")}
    lines: dict[str, Any] = {
        name: (masses, [x or math.nan for x in v]) for name, v in curve["theory_pb"].items()
    }
    lines |= {name: table for name, table in theory.theories(**about).items() if name in lines}
    span, (lowest, highest) = axes.get_xlim(), axes.get_ylim()
    for (name, line), colour in zip(
        lines.items(), ("crimson", "darkorange", "purple"), strict=False
    ):
        axes.plot(*line, color=colour, marker="." * (name == SIGNAL), label=name)
    if with_atlas and (atlas := theory.atlas_expected(**about)):
        axes.plot(*atlas, color="royalblue", linestyle=":", label="Expected, arXiv:2004.14636")
    label = f"Production x BR(X -> {' + '.join(curve['decays'])}) [pb]"
    axes.set(
        xlim=span, ylim=(lowest / 10, highest * 10), xlabel="Resonance mass [GeV]", ylabel=label
    )


def _first(point: dict[str, Any], key: str) -> Any:
    return next((entry[key] for entry in point["limits"].values() if entry.get(key)), None)


def _decays(point: dict[str, Any]) -> tuple[str, ...]:
    return tuple(_first(point, "decays") or ())


def _methods(points: list[dict[str, Any]]) -> list[str]:
    return list(dict.fromkeys(method for point in points for method in point["limits"]))


def _limits(points: list[dict[str, Any]], method: str, kind: str) -> list[float]:
    return [scan.limit_pb(point["limits"].get(method, {}), kind) for point in points]


def _kinds(points: list[dict[str, Any]], method: str) -> list[str]:
    return scan.kinds_among([point["limits"].get(method, {}) for point in points])


def _reaches(points: list[dict[str, Any]], xsecs: list[float]) -> dict[str, Any]:
    masses = [point["mass"] for point in points]
    return {
        method: {
            kind: vars(scan.crossing(masses, _limits(points, method, kind), xsecs))
            for kind in _kinds(points, method)
        }
        for method in _methods(points)
    }
