"""An event as `VbfNet` sees it: its jets, their pairs, and the system of the two bosons.

No entry changes when the event is turned about the beam or mirrored. Of the bosons, only their
summed pT, the rapidity of their sum and their axis enter, so that their pair's mass is hidden.
"""

import math

import numpy as np

from coffea_recast.taggers.compiled import Bools, Floats, Ints, inlined, kernel
from coffea_recast.taggers.kinematics import cartesian, rapidity
from coffea_recast.taggers.particles import Momenta

TAG_JET_PT, SOFT_JET_PT = 30.0, 10.0
"""The least pT of each, in GeV."""
GRAPH = _JETS, _PER_JET, _PER_PAIR = 8, 9, 10
FEATURES = _JETS * _PER_JET + _JETS * (_JETS - 1) // 2 * _PER_PAIR + 8
_SOFT = 10.0  # in GeV, added inside logarithms

STEPS = [
    (
        "Take an event's R=0.4 jets within |eta| < 4.5, less the hadronic boson's. With none above "
        f"{TAG_JET_PT:g} GeV, the score is 0."
    ),
    (
        f"Either keep those above {SOFT_JET_PT:g} GeV, set S = 1 and use the threshold vbf_soft, "
        f"or keep those above {TAG_JET_PT:g} GeV, set S = 0 and use the threshold vbf. The test "
        "vectors have S = 1 if there is such a threshold, and begin with the two bosons."
    ),
    "In sums and pairs, take jets and bosons as massless. Write L(x) = log(x + 10 GeV).",
    (
        "V is the sum of the two bosons and y its rapidity. along(p) and across(p) are L of the "
        "sizes of p's components along and across the difference of the bosons' transverse "
        "momenta."
    ),
    (
        f"For each of the {_JETS} hardest jets write: 1, L(pT), L(energy), |eta|, |eta - y|, eta "
        "y, the dot product of its transverse direction with V's pT over (that pT + 10 GeV), S, "
        "and S log(0.15 + 5 mass/pT)."
    ),
    (
        "For each pair of them, in the order (1,2), (1,3), ..., (2,3), ..., write: 1, L(mass), "
        "|d_eta|, cos(d_phi), |mean eta|, |mean eta - y|, along and across of V plus the pair, "
        "and L of the summed pT of all other jets between the two in eta, and of those outside."
    ),
    "The numbers of missing jets and their pairs are 0.",
    (
        "Last come S, log(number of jets), L(their summed pT), L(V's pT), |y|, along and across of "
        "V plus all jets, and 1 if the first boson's eta is exactly 0. The input is float32: "
        "events x numbers."
    ),
]


def describe(jets: Momenta, bosons: Floats, chosen: Ints, soft: Bools) -> Floats:
    """Return the `FEATURES` numbers of the chosen events, each with or without its soft jets.

    `bosons` is events x 2 x (pT, eta, phi).
    """
    described = np.zeros((len(chosen), FEATURES), np.float32)
    _describe(jets, bosons, chosen, soft, described)
    return described


@kernel
def _describe(jets: Momenta, bosons: Floats, chosen: Ints, soft: Bools, described: Floats) -> None:
    for position, event in enumerate(chosen):
        start, stop = jets.offsets[event], jets.offsets[event + 1]
        rows = start + np.argsort(-jets.pt[start:stop])
        rows = rows[jets.pt[rows] >= (SOFT_JET_PT if soft[position] else TAG_JET_PT)]
        if len(rows) == 0:
            continue
        pt, eta, phi = jets.pt[rows], jets.eta[rows], jets.phi[rows]
        px, py = pt * np.cos(phi), pt * np.sin(phi)
        both = bosons[event]
        one = cartesian(both[0, 0], both[0, 1], both[0, 2], 0.0)
        other = cartesian(both[1, 0], both[1, 1], both[1, 2], 0.0)
        vx, vy = one[0] + other[0], one[1] + other[1]
        y = rapidity(vx, vy, one[2] + other[2], one[3] + other[3] + 1e-6)
        length = math.hypot(one[0] - other[0], one[1] - other[1]) + 1e-6
        axis = (one[0] - other[0]) / length, (one[1] - other[1]) / length
        recoil, row, at = math.hypot(vx, vy), described[position], _JETS * _PER_JET

        for i in range(min(len(rows), _JETS)):
            own = row[i * _PER_JET :]
            own[0], own[1], own[2] = 1, _log(pt[i]), _log(pt[i] * math.cosh(min(abs(eta[i]), 10)))
            own[3], own[4], own[5] = abs(eta[i]), abs(eta[i] - y), eta[i] * y
            own[6] = (px[i] * vx + py[i] * vy) / pt[i] / (recoil + _SOFT)
            if soft[position]:
                own[7], own[8] = 1, math.log(0.15 + 5 * max(jets.mass[rows[i]], 0) / pt[i])
            for j in range(i + 1, _JETS):
                pair, at = row[at:], at + _PER_PAIR
                if j >= len(rows):
                    continue
                gap, middle, turn = abs(eta[i] - eta[j]), (eta[i] + eta[j]) / 2, phi[i] - phi[j]
                mass2 = 2 * pt[i] * pt[j] * (math.cosh(min(gap, 20)) - math.cos(turn))
                pair[0], pair[1], pair[2] = 1, _log(math.sqrt(mass2)), gap
                pair[3], pair[4], pair[5] = math.cos(turn), abs(middle), abs(middle - y)
                pair[6], pair[7] = _imbalance(vx + px[i] + px[j], vy + py[i] + py[j], axis)
                for k in range(len(rows)):
                    if k not in (i, j):
                        pair[8 if (eta[k] - eta[i]) * (eta[k] - eta[j]) < 0 else 9] += pt[k]
                pair[8], pair[9] = _log(pair[8]), _log(pair[9])
        row[-7], row[-6], row[-5] = math.log(len(rows)), _log(pt.sum()), _log(recoil)
        row[-3], row[-2] = _imbalance(vx + px.sum(), vy + py.sum(), axis)
        row[-8], row[-4], row[-1] = soft[position], abs(y), both[0, 1] == 0


@inlined
def _log(gev: float) -> float:
    return math.log(gev + _SOFT)


@inlined
def _imbalance(px: float, py: float, axis: tuple[float, float]) -> tuple[float, float]:
    """Split it, since the bosons' resolution blurs the part along their axis only."""
    return _log(abs(px * axis[0] + py * axis[1])), _log(abs(px * axis[1] - py * axis[0]))
