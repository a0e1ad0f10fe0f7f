"""Four-vector formulas for compiled kernels, with FastJet's conventions."""

import math

from coffea_recast.taggers.compiled import inlined

# Where FastJet puts a massless vector without pT: out of every jet's reach.
_BEAM_RAPIDITY = 1e5
# Taylor's series are exact to rounding up to pi/2, and faster than the library's functions.
_COS, _SIN = (
    tuple((-1) ** k / math.factorial(2 * k + odd) for k in range(10, -1, -1)) for odd in (0, 1)
)


@inlined
def cartesian(pt: float, eta: float, phi: float, mass: float) -> tuple[float, float, float, float]:
    """Return px, py, pz and the energy."""
    if pt == 0:
        return 0.0, 0.0, 0.0, max(mass, 0.0)
    growth = math.exp(eta)
    pz = 0.5 * pt * (growth - 1 / growth)
    energy = math.sqrt(pt * pt + pz * pz + max(mass, 0.0) ** 2)
    half, cos, sin = wrap(phi) / 2, 0.0, 0.0
    for term in range(len(_COS)):
        cos, sin = cos * (half * half) + _COS[term], sin * (half * half) + _SIN[term]
    sin *= half
    return pt * (cos - sin) * (cos + sin), 2 * pt * sin * cos, pz, energy


@inlined
def polar(px: float, py: float, pz: float, energy: float) -> tuple[float, float, float, float]:
    """Return pT, eta, phi and the mass."""
    pt = math.sqrt(px * px + py * py)
    mass = math.sqrt(max((energy + pz) * (energy - pz) - pt * pt, 0.0))
    return pt, math.asinh(pz / pt) if pt > 0 else 0.0, math.atan2(py, px), mass


@inlined
def rapidity(px: float, py: float, pz: float, energy: float) -> float:
    """Return the rapidity, in a form that keeps its precision near the beam."""
    transverse_mass2 = max((energy + pz) * (energy - pz), px * px + py * py)
    if transverse_mass2 == 0:
        return _BEAM_RAPIDITY
    return math.copysign(0.5 * math.log((energy + abs(pz)) ** 2 / transverse_mass2), pz)


@inlined
def wrap(phi: float) -> float:
    """Return the same angle between -pi and pi."""
    return phi if abs(phi) <= math.pi else (phi + math.pi) % math.tau - math.pi


@inlined
def delta_r2(y1: float, phi1: float, y2: float, phi2: float) -> float:
    """Return the squared distance of two directions whose angles are between -pi and pi."""
    delta_phi = abs(phi1 - phi2)
    delta_phi = min(delta_phi, math.tau - delta_phi)
    return (y1 - y2) * (y1 - y2) + delta_phi * delta_phi
