"""Published cross sections times branching ratios at 13 TeV, and ATLAS's expected limits.

Each table names its source.
"""

import csv
import functools
from pathlib import Path

import numpy as np

from coffea_recast.taggers.compiled import Floats

Curve = tuple[Floats, Floats]
"""Rising masses in GeV, and cross sections in pb."""

_TABLES = Path(__file__).parents[1] / "tables"
_DRAWN_BY_ATLAS = "atlas_vv_theory_xsecbr_13TeV.csv"
_ATLAS_NAMES = {"scalar": "Radion", "wprime": "Wprime", "zprime": "Zprime", "graviton": "Graviton"}
_GRAVITON_OVER_WW = {"WW": 1.0, "ZZ": 0.5}


def theories(resonance: str, production: str | None, decays: list[str]) -> dict[str, Curve]:
    """Return the benchmark models' curves for these decays, by their names.

    Example:
        >>> masses, xsecs = theories("wprime", "DY", ["WZ"])["HVT A"]
        >>> float(xsecs[masses == 1000][0])
        0.4777
    """
    pair = "+".join(decays)
    match resonance, production, pair:
        case ("wprime", "DY", "WZ") | ("zprime", "DY", "WW"):
            return {f"HVT {m}": _curve(_DRAWN_BY_ATLAS, f"HVT_{m}_{pair}") for m in "AB"}
        case ("wprime", "VBF", "WZ") | ("zprime", "VBF", "WW"):
            return {"HVT C": _curve("hvt_modelC_VBF_13TeV.csv", f"xsecbr_{pair}_pb")}
        case "graviton", "ggF", "WW" | "ZZ" | "WW+ZZ":
            masses, xsecs = _curve(_DRAWN_BY_ATLAS, "graviton_ggF_WW")
            factor = sum(_GRAVITON_OVER_WW[decay] for decay in decays)
            return {"Bulk graviton, k / M = 1": (masses, factor * xsecs)}
        case "scalar", "ggF" | "VBF", "WW" | "ZZ" | "WW+ZZ":
            radion = "radion_13TeV_LR3TeV_kl35.csv"
            masses, xsecs = _curve(
                radion, "xsec_VBF_pb" if production == "VBF" else "xsec_ggF_NLO_pb"
            )
            ratio = sum(np.interp(masses, *_curve(radion, f"br_{decay}")) for decay in decays)
            return {"Bulk radion, 3 TeV scale": (masses, ratio * xsecs)}
    return {}


def atlas_expected(resonance: str, production: str | None, decays: list[str]) -> Curve | None:
    """Return ATLAS's expected limit at 95% CL and 139/fb, from all its channels."""
    signal = _ATLAS_NAMES.get(resonance, "") + ("VV" if len(decays) > 1 else decays[0])
    made_by = {"VBF": "VBF", "ggF": "ggF_or_DY", "DY": "ggF_or_DY"}.get(production or "")
    rows = [
        (float(row["mass_gev"]), float(row["expected_pb"]))
        for row in table("atlas_2004.14636_expected_limits.csv")
        if (row["signal"], row["production"]) == (signal, made_by)
    ]
    return tuple(np.array(rows).T) if rows else None


def at_mass(curve: Curve, mass: float) -> float:
    """Interpolate in the logarithm of the cross section. Outside the table it is NaN."""
    return float(np.exp(np.interp(mass, curve[0], np.log(curve[1]), np.nan, np.nan)))


def _curve(name: str, column: str) -> Curve:
    masses, values = np.array(
        [(r["mass_gev"], r[column]) for r in table(name) if r[column]], float
    ).T
    return masses, values


@functools.cache
def table(name: str) -> list[dict[str, str]]:
    """Return the rows of a shipped table."""
    lines = (_TABLES / name).read_text(encoding="utf-8").splitlines()
    return list(csv.DictReader(line for line in lines if not line.startswith("#")))
