"""Sequential recombination of one list of particles: anti-kt and kt, in the E scheme.

The distances are those of arXiv:0802.1189, times R^2:
d_ij = min(f_i, f_j) dR_ij^2 and d_iB = f_i R^2, where f is pT^2 (kt) or 1/pT^2 (anti-kt).

Every object has a key, and no pair is closer than the smaller of its two keys. A merge therefore
costs one scan, for the new object. A key whose partner has since changed is still a lower bound,
and is renewed only if it comes up as the smallest. Objects lie in rapidity strips at least R wide,
so a scan is a few dense loops that vectorise.
"""

import math
from typing import NamedTuple

import numpy as np

from coffea_recast.taggers.compiled import Floats, Ints, inlined, subroutine
from coffea_recast.taggers.kinematics import cartesian, delta_r2, rapidity, wrap

# A key is a distance's bits with an index in the lowest ones, so one integer minimum finds both.
_INDEX = (1 << 18) - 1
_NEVER = np.iinfo(np.int64).max
MAX_PARTICLES = 200_000

_LANES = 8  # scans run in whole multiples of this, which leaves no scalar remainder
_PER_STRIP = 16  # objects, on average and at least
_ONE_STRIP = 160  # up to this many objects, one scan of all is faster than choosing among strips
_NOWHERE = 1e9  # the rapidity of an empty slot
_BEAM = -1
_STRIPPED_RAPIDITY = 8.0  # the outermost strips take everything beyond
_WINS_TIES = 1 - 1e-9  # as in FastJet, objects exactly R apart do not merge

# Columns of the table of objects.
PX, PY, PZ, ENERGY, RAPIDITY, PHI = range(6)


class _Strips(NamedTuple):
    """The live objects, packed at the start of their strip's slots."""

    y: Floats
    phi: Floats
    factor: Floats
    occupant: Ints
    start: Ints
    stop: Ints
    least_factor: Floats
    lowest_y: float
    width: float


@inlined
def _key(distance: float, index: int) -> int:
    return (np.float64(distance).view(np.int64) & ~_INDEX) | index  # type: ignore[return-value]


@inlined
def _pt2(objects: Floats, i: int) -> float:
    return objects[i, PX] ** 2 + objects[i, PY] ** 2  # type: ignore[no-any-return]


@inlined
def _factor(pt2: float, anti: bool) -> float:
    pt2 = max(pt2, 1e-100)  # an object without pT still has a nearest neighbour
    return 1 / pt2 if anti else pt2


@inlined
def _strip(strips: _Strips, y: float) -> int:
    return int(min(max((y - strips.lowest_y) / strips.width, 0.0), len(strips.start) - 1))


@inlined
def _place(strips: _Strips, slot: int, strip: int, objects: Floats, i: int, anti: bool) -> None:
    factor = _factor(_pt2(objects, i), anti)
    strips.y[slot], strips.phi[slot] = objects[i, RAPIDITY], objects[i, PHI]
    strips.factor[slot], strips.occupant[slot] = factor, i
    strips.least_factor[strip] = min(strips.least_factor[strip], factor)


@inlined
def _vacate(strips: _Strips, strip: int, slot: int, slot_of: Ints) -> None:
    last = strips.stop[strip] - 1
    strips.stop[strip] = last
    strips.y[slot], strips.phi[slot] = strips.y[last], strips.phi[last]
    strips.factor[slot], strips.occupant[slot] = strips.factor[last], strips.occupant[last]
    slot_of[strips.occupant[slot]] = slot
    strips.y[last], strips.factor[last] = _NOWHERE, np.inf


@inlined
def _scan(strips: _Strips, start: int, stop: int, y: float, phi: float, factor: float) -> int:
    """Return the key of the nearest object. Running past `stop` meets only true distances."""
    best = _NEVER
    for step in range(np.uint64((stop - start + _LANES - 1) & -_LANES)):
        slot = np.uint64(start) + step  # unsigned: a check for negative indices stops vectorising
        distance = delta_r2(y, phi, strips.y[slot], strips.phi[slot])
        best = min(best, _key(min(factor, strips.factor[slot]) * distance, strips.occupant[slot]))
    return best


@inlined
def _nearest(strips: _Strips, slot: int, strip: int, beam: float, onwards: bool) -> tuple[int, int]:
    """Return the key and the partner of a slot's object, among all or only the later slots."""
    y, phi, factor = strips.y[slot], strips.phi[slot], strips.factor[slot]
    best = beam_key = _key(factor * beam, 0)
    if onwards:
        best = min(best, _scan(strips, slot + 1, strips.stop[strip], y, phi, factor))
    else:
        strips.y[slot] = _NOWHERE
        best = min(best, _scan(strips, strips.start[strip], strips.stop[strip], y, phi, factor))
    for side in range(onwards, 2):
        other = strip - 1 + 2 * side
        if 0 <= other < len(strips.start):
            gap = y - strips.lowest_y - (strip + side) * strips.width
            if _key(min(factor, strips.least_factor[other]) * gap * gap, 0) < best:
                start, stop = strips.start[other], strips.stop[other]
                best = min(best, _scan(strips, start, stop, y, phi, factor))
    strips.y[slot] = y
    return best & ~_INDEX, _BEAM if best == beam_key else best & _INDEX


@inlined
def _set_key(tournament: Ints, i: int, key: int) -> None:
    node = np.uint64(len(tournament) // 2 + i)
    while node:
        tournament[node] = key
        key = min(key, tournament[node ^ np.uint64(1)])
        node >>= np.uint64(1)


@inlined
def _absorb(objects: Floats, i: int, j: int) -> None:
    for column in range(4):
        objects[i, column] += objects[j, column]
    px, py = objects[i, PX], objects[i, PY]
    objects[i, RAPIDITY] = rapidity(px, py, objects[i, PZ], objects[i, ENERGY])
    objects[i, PHI] = math.atan2(py, px)


@subroutine
def tabulate(pt: Floats, eta: Floats, phi: Floats, mass: Floats) -> Floats:
    """Return the table of objects that `recombine` works on, a row for each particle."""
    objects = np.empty((len(pt), 6))
    for i in range(len(pt)):
        direction = np.float64(eta[i]), np.float64(phi[i])
        px, py, pz, energy = cartesian(np.float64(pt[i]), *direction, np.float64(mass[i]))
        objects[i, PX], objects[i, PY], objects[i, PZ], objects[i, ENERGY] = px, py, pz, energy
        light = mass[i] <= 0 < pt[i]
        objects[i, RAPIDITY] = direction[0] if light else rapidity(px, py, pz, energy)
        objects[i, PHI] = wrap(direction[1]) if pt[i] > 0 else 0.0
    return objects


@inlined
def sum_momenta(objects: Floats) -> tuple[float, float, float, float]:
    """Return px, py, pz and the energy of the sum of a table's rows."""
    px = py = pz = energy = 0.0
    for i in range(len(objects)):
        px += objects[i, PX]
        py += objects[i, PY]
        pz += objects[i, PZ]
        energy += objects[i, ENERGY]
    return px, py, pz, energy


@subroutine
def _arrange(objects: Floats, radius: float, anti: bool, slot_of: Ints, strip_of: Ints) -> _Strips:
    n = len(objects)
    low, high = _STRIPPED_RAPIDITY, -_STRIPPED_RAPIDITY
    for i in range(n):
        y = min(max(objects[i, RAPIDITY], -_STRIPPED_RAPIDITY), _STRIPPED_RAPIDITY)
        low, high = min(low, y), max(high, y)
    width = max(radius, (high - low) * _PER_STRIP / n if n > _ONE_STRIP else high - low + 1)
    count = int((high - low) / width) + 1
    slots = n + _LANES
    strips = _Strips(
        np.full(slots, _NOWHERE),
        np.full(slots, 0.0),
        np.full(slots, np.inf),
        np.full(slots, 0),
        np.full(count, 0),
        np.full(count, 0),
        np.full(count, np.inf),
        low,
        width,
    )
    for i in range(n):
        strip_of[i] = _strip(strips, objects[i, RAPIDITY])
        strips.stop[strip_of[i]] += 1
    filled = 0
    for strip in range(count):
        strips.start[strip] = filled
        filled += strips.stop[strip]
        strips.stop[strip] = strips.start[strip]
    for i in range(n):
        slot_of[i] = strips.stop[strip_of[i]]
        strips.stop[strip_of[i]] += 1
        _place(strips, slot_of[i], strip_of[i], objects, i, anti)
    return strips


@subroutine
def recombine(
    objects: Floats, radius: float, anti: bool, min_pt: float, exclusive: int
) -> tuple[Ints, Ints]:
    """Cluster the rows of `objects` in place: a jet ends up in the row of one of its particles.

    With `exclusive` above zero, stop when that many objects are left, and make jets of them.

    Returns:
        The rows of the jets with at least `min_pt`, by falling pT, and for each particle the
        position of its jet in that list, or -1.
    """
    n = len(objects)
    label = np.full(n, -1)
    if n == 0:
        return label, label
    slot_of, strip_of, partner, scanned, changed, merges, jets = np.zeros((7, n), np.int64)
    strips = _arrange(objects, radius, anti, slot_of, strip_of)
    beam = radius * radius * _WINS_TIES

    leaves = 1
    while leaves < n:
        leaves *= 2
    tournament = np.full(2 * leaves, _NEVER)
    scalar_pt = np.full(n, 0.0)
    pt_left = 0.0
    for slot in range(n):
        i = strips.occupant[slot]
        key, partner[i] = _nearest(strips, slot, strip_of[i], beam, True)
        tournament[leaves + i] = key | i
        scalar_pt[i] = math.sqrt(_pt2(objects, i))
        pt_left += scalar_pt[i]
    for node in range(leaves - 1, 0, -1):
        tournament[node] = min(tournament[2 * node], tournament[2 * node + 1])

    n_merges = n_jets = 0
    left = n
    # What is left can form no jet once its scalar pT is too low. The margin covers rounding.
    while left and pt_left >= min_pt - 1e-3:
        i = tournament[1] & _INDEX
        j = partner[i]
        if j == _BEAM or left <= exclusive:
            pt_left -= scalar_pt[i]
            if math.sqrt(_pt2(objects, i)) >= min_pt:
                place = n_jets
                while place and _pt2(objects, jets[place - 1]) < _pt2(objects, i):
                    jets[place] = jets[place - 1]
                    place -= 1
                jets[place] = i
                n_jets += 1
            gone = i
        elif changed[j] <= scanned[i]:
            _absorb(objects, i, j)
            scalar_pt[i] += scalar_pt[j]
            # The sum's rapidity lies between its parts', so one of their slots suits it.
            if _strip(strips, objects[i, RAPIDITY]) != strip_of[i]:
                slot_of[i], slot_of[j] = slot_of[j], slot_of[i]
                strip_of[i], strip_of[j] = strip_of[j], strip_of[i]
                strips.occupant[slot_of[j]] = j
            _place(strips, slot_of[i], strip_of[i], objects, i, anti)
            merges[n_merges], partner[j] = j, i
            n_merges += 1
            changed[i] = n_merges
            gone = j
        else:
            gone = -1
        if gone >= 0:
            _vacate(strips, strip_of[gone], slot_of[gone], slot_of)
            _set_key(tournament, gone, _NEVER)
            changed[gone] = _NEVER
            left -= 1
        if gone != i:
            key, partner[i] = _nearest(strips, slot_of[i], strip_of[i], beam, False)
            scanned[i] = n_merges
            _set_key(tournament, i, key | i)

    for place in range(n_jets):
        label[jets[place]] = place
    for step in range(n_merges - 1, -1, -1):
        label[merges[step]] = label[partner[merges[step]]]
    return jets[:n_jets], label
