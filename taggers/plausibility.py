"""Inputs that a network would score without complaint, though they are not what it expects."""

import awkward as ak
import numpy as np

from coffea_recast.taggers.compiled import Floats, kernel
from coffea_recast.taggers.errors import InputError
from coffea_recast.taggers.kernel_arrays import find_maximum
from coffea_recast.taggers.kinematics import delta_r2, wrap
from coffea_recast.taggers.particles import Momenta

_LHC_ENERGY = 14_000
_MOST_MASS_PER_PT = 10
_HEAVIEST_PARTICLE, _MOST_HEAVY = 50.0, 0.1  # above any rounding error, and below a muon in MeV
# No jet has this share of its pT so far from its hardest particle.
_FAR, _MOST_FAR = 2.0, 0.25
_ADVICE = "pass each jet's particles, such as jets.constituents or constituents(events, 'FatJet')"


def check_gev(lists: Momenta) -> None:
    """Refuse momenta in MeV. Most lists must show it, since real files hold a few absurd jets."""
    _check_sums(_sum_pt(lists, False)[0])
    too_heavy = (lists.mass > _MOST_MASS_PER_PT * lists.pt) & (lists.pt > 0)
    if np.count_nonzero(too_heavy) > np.count_nonzero(lists.pt) / 2:
        raise InputError("most masses or energies are in MeV: pass GeV, as for the pT")


def check_not_jets(particles: ak.Array) -> None:
    """Refuse a collection of jets where their particles are needed."""
    name = str(particles.layout.purelist_parameter("__record__"))
    if name.endswith("Jet") or {"constituents", "Constituents"} & set(particles.fields):
        raise InputError(f"these are jets, not particles: {_ADVICE}")


def check_constituents(jets: Momenta, *, may_be_events: bool) -> None:
    """Refuse lists that are not the particles of one jet each, in GeV."""
    total, far = _sum_pt(jets, may_be_events)
    _check_sums(total)
    if np.count_nonzero(jets.mass > _HEAVIEST_PARTICLE) > _MOST_HEAVY * len(jets.mass):
        raise InputError(
            f"many of these particles weigh over {_HEAVIEST_PARTICLE:g} GeV: if they are jets, "
            f"{_ADVICE}, and if they are in MeV, divide by 1000"
        )
    if (far > _MOST_FAR * total).any():
        raise InputError(
            "the nesting is wrong: a list of particles is spread like a whole event. Pass events x "
            "jets x particles, such as cluster(particles).constituents"
        )


def _check_sums(total: Floats) -> None:
    if np.count_nonzero(total > _LHC_ENERGY) > np.count_nonzero(total) / 2:
        raise InputError(
            f"the pT adds up to {np.median(total[total > 0]):.3g} in a typical list, so it must be "
            "in MeV: pass GeV, by dividing pT, mass and energy by 1000"
        )


@kernel
def _sum_pt(lists: Momenta, measure_far: bool) -> tuple[Floats, Floats]:
    """Return each list's scalar sum of pT and, if asked, its part far from the leading particle."""
    total, far = np.zeros(len(lists.offsets) - 1), np.zeros(len(lists.offsets) - 1)
    for index in range(len(total)):
        start, stop = lists.offsets[index], lists.offsets[index + 1]
        sum_pt = 0.0
        for i in range(start, stop):
            sum_pt += lists.pt[i]
        total[index] = sum_pt
        if measure_far and start < stop:
            leading = find_maximum(lists.pt, start, stop)
            eta, phi = lists.eta[leading], wrap(lists.phi[leading])
            for i in range(start, stop):
                is_far = delta_r2(eta, phi, lists.eta[i], wrap(lists.phi[i])) > _FAR**2
                far[index] += lists.pt[i] * is_far
    return total, far
