"""A jet as `NeutralinoNet` sees it: subjets at several scales, their pairs, and the soft spray.

Every entry is made of transverse momenta, distances and counts. None changes when the jet is
turned about its axis, mirrored, or moved in eta or phi, or with the order of its particles.
"""

import math

import numpy as np

from coffea_recast.taggers.compiled import Bools, Floats, Ints, inlined, kernel
from coffea_recast.taggers.images import ImageSource
from coffea_recast.taggers.kernel_arrays import find_nonzero, set_row, take_rows
from coffea_recast.taggers.kinematics import delta_r2, rapidity
from coffea_recast.taggers.particles import Momenta
from coffea_recast.taggers.recombination import (
    ENERGY,
    MAX_PARTICLES,
    PHI,
    PX,
    PY,
    PZ,
    RAPIDITY,
    recombine,
    sum_momenta,
    tabulate,
)
from coffea_recast.taggers.substructure import UNBOUNDED_RADIUS

LEVELS = (10, 5, 3, 2, 1)
"""The numbers of exclusive kt subjets. The first level's are the nodes of the network's graph."""
SUBJET_FEATURES, PAIR_FEATURES = 11, 3
GRAPH = LEVELS[0], SUBJET_FEATURES, PAIR_FEATURES
_PRONGS = 3
_ANGLE_BINS, _PT_BINS = 8, 6
_MAPS = 4  # charged and neutral particles, around the prongs and around the axis
_IN_LEVELS = sum(n * SUBJET_FEATURES + n * (n - 1) // 2 * PAIR_FEATURES for n in LEVELS)
FEATURES = _IN_LEVELS + _MAPS * _ANGLE_BINS * _PT_BINS + 2

STEPS = [
    "Take the particles with pT > 0 of one untrimmed anti-kt R=1.0 jet, in GeV, as massless.",
    "Their sum has P for its pT, M for its mass plus 1 GeV, and the axis. With none, it scores 0.",
    "Cluster them with exclusive kt into 10, 5, 3, 2 and 1 subjets, each level by falling pT.",
    (
        "For each level, write 11 numbers per subjet, then 3 per pair in the order (1,2), (1,3), "
        "..., (2,3), ... Those of missing subjets are 0. dR is in rapidity and phi."
    ),
    (
        "A subjet of pT p and mass m has: 1, p/P, log(p/P), log(dR to the axis + 0.01), log((m + "
        "1)/M), log(1 + n) of its charged and of its neutral particles, and, with z a particle's "
        "pT/p and r its dR to the subjet: sum(z) of the charged, "
        "log(sum(z^2)), log(sum(z r) + 0.003), log(sum(z sqrt(r)) + 0.02)."
    ),
    "A pair of mass m has log(dR + 0.01), log((m + 1)/M) and ((m + 1)/M)^2.",
    (
        "Then come four maps of 8 angles x 6 momenta, as log(1 + count): of neutral and of "
        "charged particles by dR to their subjet of level 3, from 0.01 to 1.2, and of both by dR "
        "to the axis times P/M, from 0.2 to 20. pT goes from 0.3 to 100. Nodes are evenly spaced "
        "in the logarithms, values are clipped to the ends, and a particle is shared bilinearly."
    ),
    "Last come log(P) and log(M). The input is float32: jets x numbers.",
    "`logits` has the log likelihood ratio to QCD at each of the masses in masses.json.",
]


def describe(source: ImageSource, chosen: Ints) -> Floats:
    """Return the `FEATURES` numbers of the jets with these indices."""
    described = np.zeros((len(chosen), FEATURES), np.float32)
    no_mass = np.zeros(MAX_PARTICLES, source.jets.pt.dtype)
    _describe(source.jets, source.charged, no_mass, chosen, described)
    return described


@kernel
def _describe(
    jets: Momenta, charged: Bools, no_mass: Floats, chosen: Ints, described: Floats
) -> None:
    whole = np.empty((1, 6))
    for position, jet in enumerate(chosen):
        particle_rows = slice(jets.offsets[jet], jets.offsets[jet + 1])
        pt, is_charged = jets.pt[particle_rows], charged[particle_rows]
        indices = find_nonzero(pt)
        if len(indices) == 0:
            continue
        particles = tabulate(pt, jets.eta[particle_rows], jets.phi[particle_rows], no_mass)
        px, py, pz, energy = sum_momenta(particles)
        set_row(whole, 0, (px, py, pz, energy, rapidity(px, py, pz, energy), math.atan2(py, px)))
        total_pt, total_mass = max(_pt(whole, 0), 1e-3), _mass(whole, 0, 0) / 2 + 1
        row, at, subjets = described[position], 0, take_rows(particles, indices)
        member = np.full(len(indices), 0)
        maps = row[_IN_LEVELS:-2].reshape(_MAPS, _ANGLE_BINS, _PT_BINS)
        for level in LEVELS:
            found, label = recombine(subjets, UNBOUNDED_RADIUS, False, 0.0, level)
            subjets = take_rows(subjets, found)
            own = row[at : at + level * SUBJET_FEATURES].reshape(level, SUBJET_FEATURES)
            for index, k in enumerate(indices):
                subjet = member[index] = label[index if level == LEVELS[0] else member[index]]
                distance, charge = _distance(particles, k, subjets, subjet), int(is_charged[k])
                _add(own, subjet, pt[k] / max(_pt(subjets, subjet), 1e-9), distance, charge)
                if level == _PRONGS:
                    _count(maps, charge, distance, 0.01, 1.2, pt[k])
                elif level == 1:
                    _count(maps, 2 + charge, distance * total_pt / total_mass, 0.2, 20.0, pt[k])
            at += level * SUBJET_FEATURES
            for i in range(level):
                if i < len(subjets):
                    _finish(own, subjets, i, whole, total_pt, total_mass)
                for j in range(i + 1, level):
                    if j < len(subjets):
                        share = (_mass(subjets, i, j) + 1) / total_mass
                        row[at] = math.log(_distance(subjets, i, subjets, j) + 0.01)
                        row[at + 1], row[at + 2] = math.log(share), share * share
                    at += PAIR_FEATURES
        for k in range(_IN_LEVELS, FEATURES - 2):
            row[k] = math.log(1 + row[k]) if row[k] else 0
        row[-2], row[-1] = math.log(total_pt), math.log(total_mass)


@inlined
def _pt(objects: Floats, i: int) -> float:
    return math.sqrt(objects[i, PX] ** 2 + objects[i, PY] ** 2)


@inlined
def _mass(objects: Floats, i: int, j: int) -> float:
    """Return the mass of a pair, or twice an object's own."""
    squared = (objects[i, ENERGY] + objects[j, ENERGY]) ** 2
    for axis in (PX, PY, PZ):
        squared -= (objects[i, axis] + objects[j, axis]) ** 2
    return math.sqrt(max(squared, 0.0))


@inlined
def _distance(ones: Floats, i: int, others: Floats, j: int) -> float:
    return math.sqrt(delta_r2(ones[i, RAPIDITY], ones[i, PHI], others[j, RAPIDITY], others[j, PHI]))


@inlined
def _add(own: Floats, i: int, share: float, distance: float, charge: int) -> None:
    """Add a particle to its subjet's sums."""
    own[i, 6 - charge] += 1
    own[i, 7] += share * charge
    own[i, 8] += share * share
    own[i, 9] += share * distance
    own[i, 10] += share * math.sqrt(distance)


@inlined
def _finish(own: Floats, subjets: Floats, i: int, whole: Floats, pt: float, mass: float) -> None:
    share = max(_pt(subjets, i), 1e-9) / pt
    own[i, 0], own[i, 1], own[i, 2] = 1, share, math.log(share)
    own[i, 3] = math.log(_distance(subjets, i, whole, 0) + 0.01)
    own[i, 4] = math.log((_mass(subjets, i, i) / 2 + 1) / mass)
    for column, floor in ((5, 1.0), (6, 1.0), (8, 0.0), (9, 0.003), (10, 0.02)):
        own[i, column] = math.log(own[i, column] + floor)


@inlined
def _count(maps: Floats, kind: int, angle: float, low: float, high: float, pt: float) -> None:
    row, down = _between(angle, low, high, _ANGLE_BINS)
    column, right = _between(np.float64(pt), 0.3, 100.0, _PT_BINS)
    maps[kind, row, column] += (1 - down) * (1 - right)
    maps[kind, row, column + 1] += (1 - down) * right
    maps[kind, row + 1, column] += down * (1 - right)
    maps[kind, row + 1, column + 1] += down * right


@inlined
def _between(value: float, low: float, high: float, nodes: int) -> tuple[int, float]:
    """Return the node below a value, and how far it is towards the next."""
    place = math.log(min(max(value, low), high) / low) / math.log(high / low) * (nodes - 1)
    below = min(int(place), nodes - 2)
    return below, place - below
