"""What is measured on a jet's particles: their sum, N-subjettiness, D2 and prongs."""

import math

import awkward as ak
import numpy as np

from coffea_recast.taggers.compiled import Floats, kernel
from coffea_recast.taggers.errors import InputError
from coffea_recast.taggers.jets import tabulate_list
from coffea_recast.taggers.kernel_arrays import find_nonzero, take_rows
from coffea_recast.taggers.kinematics import cartesian, delta_r2, polar
from coffea_recast.taggers.particles import Momenta, map_lists, momenta
from coffea_recast.taggers.recombination import (
    ENERGY,
    PHI,
    PX,
    PY,
    PZ,
    RAPIDITY,
    recombine,
    sum_momenta,
)

UNBOUNDED_RADIUS = 1000.0  # nothing merges with the beam


def nsubjettiness(constituents: ak.Array, n: int, *, radius: float = 1.0) -> ak.Array:
    """Return each jet's tau_N, with beta = 1 and exclusive kt axes (arXiv:1011.2268).

    tau_N = sum_k pT_k min_J dR_Jk / (R sum_k pT_k). It is 0 for a jet of at most N particles.

    Example:
        >>> jet = ak.zip({"pt": [[50, 50]], "eta": [[-0.25, 0.25]], "phi": [[0, 0]]})
        >>> nsubjettiness(jet, 1).tolist()
        [0.25]
    """
    if n < 1 or not radius > 0:
        raise InputError(f"n must be 1 or more and radius above 0, not {n} and {radius}")
    return map_lists(lambda jets: _tau(momenta(jets), n, n)[0] / radius, constituents)


def tau32(constituents: ak.Array) -> ak.Array:
    """Return each jet's tau_3 / tau_2: low for three prongs, and 1 where tau_2 is 0."""
    return map_lists(lambda lists: tau_ratio(momenta(lists)), constituents)


def d2(constituents: ak.Array) -> ak.Array:
    """Return each jet's D2 with beta = 1, which is low for two prongs (arXiv:1409.6298).

    D2 = ECF3 ECF1^3 / ECF2^3. It is 0 for a jet of at most two particles.

    Example:
        >>> jet = ak.zip({"pt": [[1, 1, 1]], "eta": [[0, 0.3, 0]], "phi": [[0, 0, 0.4]]})
        >>> round(float(d2(jet)[0]), 4)
        0.9375
    """
    return map_lists(lambda jets: _d2(momenta(jets)), constituents)


def prongs(constituents: ak.Array, n: int) -> ak.Array:
    """Return the eta and phi of each jet's n exclusive kt axes. Fewer particles repeat an axis."""

    def per_jet(jets: ak.Array) -> ak.Array:
        eta, phi = _prongs(momenta(jets), n)
        return ak.zip({"eta": eta, "phi": phi})

    return map_lists(per_jet, constituents)


def tau_ratio(jets: Momenta) -> Floats:
    """Return `tau32` of jets that are flat columns already."""
    tau3, tau2 = _tau(jets, 3, 2)
    return np.asarray(np.divide(tau3, tau2, out=np.ones_like(tau2), where=tau2 > 0))


@kernel
def compute_jet_pt(jets: Momenta) -> Floats:
    """Return the pT of `pt_and_mass`, in a fraction of its time."""
    pt = np.zeros(len(jets.offsets) - 1)
    for jet in range(len(pt)):
        sum_px = sum_py = 0.0
        for i in range(jets.offsets[jet], jets.offsets[jet + 1]):
            px, py, _, _ = cartesian(np.float64(jets.pt[i]), 0.0, np.float64(jets.phi[i]), 0.0)
            sum_px += px
            sum_py += py
        pt[jet] = math.sqrt(sum_px * sum_px + sum_py * sum_py)
    return pt


@kernel
def pt_and_mass(jets: Momenta) -> tuple[Floats, Floats]:
    """Return the pT and the mass of each list's summed four-momentum."""
    pt, mass = np.zeros(len(jets.offsets) - 1), np.zeros(len(jets.offsets) - 1)
    for jet in range(len(pt)):
        pt[jet], _, _, mass[jet] = polar(*sum_momenta(tabulate_list(jets, jet)))
    return pt, mass


@kernel
def _d2(jets: Momenta) -> Floats:
    ratio = np.zeros(len(jets.offsets) - 1)
    for jet in range(len(ratio)):
        particles = tabulate_list(jets, jet)
        pt = jets.pt[jets.offsets[jet] : jets.offsets[jet + 1]].astype(np.float64)
        y, phi = particles[:, RAPIDITY], particles[:, PHI]
        angle, through = np.zeros((len(pt), len(pt))), np.zeros(len(pt))
        pairs = triples = 0.0
        for i in range(len(pt)):
            through[:i] = 0  # over the third particles so far: a loop that vectorises, unlike a sum
            for j in range(i):
                angle[j, i] = math.sqrt(delta_r2(y[i], phi[i], y[j], phi[j]))
                weight = pt[j] * angle[j, i]
                pairs += pt[i] * weight
                triples += pt[i] * weight * through[j]
                for k in range(np.uint64(j + 1), np.uint64(i)):
                    through[k] += weight * angle[j, k]
        if pairs > 0:
            ratio[jet] = triples * (pt.sum() / pairs) ** 3
    return ratio


@kernel
def _prongs(jets: Momenta, n: int) -> Floats:
    directions = np.zeros((2, len(jets.offsets) - 1, n))
    for jet in range(directions.shape[1]):
        axes = tabulate_list(jets, jet)
        rows, _ = recombine(axes, UNBOUNDED_RADIUS, False, 0.0, n)
        for prong in range(n if len(rows) else 0):
            axis = axes[rows[prong % len(rows)]]
            _, eta, phi, _ = polar(axis[PX], axis[PY], axis[PZ], axis[ENERGY])
            directions[0, jet, prong] = eta
            directions[1, jet, prong] = phi
    return directions


@kernel
def _tau(jets: Momenta, most: int, fewest: int) -> Floats:
    """Return a row for each N from `most` down to `fewest`. Each goes on from the axes before."""
    tau = np.zeros((most - fewest + 1, len(jets.offsets) - 1))
    for jet in range(tau.shape[1]):
        pt = jets.pt[jets.offsets[jet] : jets.offsets[jet + 1]]
        particles, indices = tabulate_list(jets, jet), find_nonzero(pt)
        axes = take_rows(particles, indices)
        for row in range(len(tau)):
            if len(indices) <= most - row:
                continue
            axes = take_rows(axes, recombine(axes, UNBOUNDED_RADIUS, False, 0.0, most - row)[0])
            sum_pt = 0.0
            for k in indices:
                y, phi = particles[k, RAPIDITY], particles[k, PHI]
                nearest = np.inf
                for i in range(len(axes)):
                    nearest = min(nearest, delta_r2(y, phi, axes[i, RAPIDITY], axes[i, PHI]))
                tau[row, jet] += pt[k] * math.sqrt(nearest)
                sum_pt += pt[k]
            tau[row, jet] /= sum_pt
    return tau
