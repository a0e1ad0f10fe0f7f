"""Gluino pair cross sections of the LHC SUSY Cross Section Working Group, squarks decoupled.

Both `simulation` and `recast` need them, and neither imports the other.
"""

from pathlib import Path

import numpy as np

from coffea_recast.taggers.errors import InputError

DEFAULT_ORDER, PAPER_ORDER = "NNLOapprox+NNLL", "NLO+NLL"
_TABLES = {
    (13000, DEFAULT_ORDER): "gluino_13TeV_NNLOapprox_NNLL.csv",
    (13000, PAPER_ORDER): "gluino_13TeV_NLO_NLL.csv",
    (13600, DEFAULT_ORDER): "gluino_13p6TeV_NNLOapprox_NNLL.csv",
}


def gluino_xsec_pb(mass: float, *, sqrt_s: float = 13000, order: str = DEFAULT_ORDER) -> float:
    """Return the cross section, interpolated in its logarithm. Each table names its source.

    Example:
        >>> round(gluino_xsec_pb(1400, order="NLO+NLL"), 4)
        0.0253
    """
    name = _TABLES.get((round(sqrt_s), order))
    if name is None:
        raise InputError(f"there is no {order} gluino cross section for sqrt_s = {sqrt_s:g} GeV")
    path = Path(__file__).parent / "recast" / "tables" / name
    masses, xsecs = np.loadtxt(path, delimiter=",", comments=("#", "mass"), usecols=(0, 1)).T
    if not masses[0] <= mass <= masses[-1]:
        raise InputError(
            f"gluino cross sections cover {masses[0]:g} to {masses[-1]:g} GeV, not {mass:g} GeV"
        )
    return float(np.exp(np.interp(mass, masses, np.log(xsecs))))
