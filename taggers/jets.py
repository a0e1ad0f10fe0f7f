"""Jet clustering and trimming on whole columns."""

import math

import awkward as ak
import numpy as np

from coffea_recast.taggers.compiled import Floats, Ints, kernel, subroutine
from coffea_recast.taggers.errors import InputError
from coffea_recast.taggers.kernel_arrays import set_row
from coffea_recast.taggers.kinematics import polar
from coffea_recast.taggers.particles import Momenta, map_lists, momenta, nest
from coffea_recast.taggers.recombination import ENERGY, PX, PY, PZ, recombine, sum_momenta, tabulate


def cluster(
    particles: ak.Array, *, radius: float = 1.0, min_pt: float = 0.0, algorithm: str = "antikt"
) -> ak.Array:
    """Cluster each event's particles into jets, as FastJet does (E scheme, arXiv:0802.1189).

    Args:
        particles: Events x particles, with pt, eta, phi and optionally mass, or any other
            coordinates that `vector` knows.
        radius: The jet radius R, in rapidity and azimuth.
        min_pt: The lowest jet pT to return, in GeV. A higher one is faster.
        algorithm: "antikt" or "kt".

    Returns:
        Events x jets, by falling pT: four-vectors with pt, eta, phi, mass and `constituents`,
        which keep all fields of the particles.

    Example:
        >>> particles = ak.zip({"pt": [[90, 30, 50]], "eta": [[0, 0.4, 0]], "phi": [[0, 0, 3]]})
        >>> cluster(particles, radius=1.0).constituents.pt.tolist()
        [[[90, 30], [50]]]
    """
    _check_radius(radius)
    if algorithm not in ("antikt", "kt"):
        raise InputError(f"algorithm must be 'antikt' or 'kt', not {algorithm!r}")
    if not min_pt >= 0:
        raise InputError(f"min_pt must be 0 or more, not {min_pt}")

    def per_event(events: ak.Array) -> ak.Array:
        anti = algorithm == "antikt"
        found = _cluster(momenta(events), float(radius), anti, float(min_pt))
        return nest(_jet_records(events, *found[1:]), found[0])

    return map_lists(per_event, particles, all_fields=True)


def trim(jets: ak.Array, *, radius: float = 0.2, pt_fraction: float = 0.05) -> ak.Array:
    """Keep each jet's kt subjets that carry at least `pt_fraction` of its pT (arXiv:0912.1342).

    The result has the shape and order of `jets`, so it need not fall in pT. A jet that loses
    every subjet has zero pT and no constituents.

    Example:
        >>> particles = ak.zip({"pt": [[90, 30, 2]], "eta": [[0, 0.4, 0.8]], "phi": [[0, 0, 0]]})
        >>> trim(cluster(particles), radius=0.2, pt_fraction=0.05).constituents.pt.tolist()
        [[[90, 30]]]
    """
    _check_radius(radius)
    if not 0 <= pt_fraction <= 1:
        raise InputError(f"pt_fraction must be between 0 and 1, not {pt_fraction}")
    if "constituents" not in ak.fields(jets):
        raise InputError("trim needs jets with a field 'constituents', such as cluster returns")

    def per_jet(lists: ak.Array) -> ak.contents.Content:
        return _jet_records(lists, *_trim(momenta(lists), float(radius), float(pt_fraction)))

    return map_lists(per_jet, jets["constituents"], all_fields=True)


def _check_radius(radius: float) -> None:
    if not 0 < radius <= 1000:
        raise InputError(f"radius must be above 0 and at most 1000, not {radius}")


def _jet_records(
    lists: ak.Array, vectors: Floats, member_offsets: Ints, members: Ints
) -> ak.contents.Content:
    # An index copies no field, and reads none of a lazy array.
    chosen = ak.contents.IndexedArray.simplified(ak.index.Index64(members), lists.layout.content)
    coordinates = [ak.contents.NumpyArray(row) for row in np.ascontiguousarray(vectors.T)]
    return ak.contents.RecordArray(
        [*coordinates, nest(chosen, member_offsets).layout],
        ["pt", "eta", "phi", "mass", "constituents"],
        parameters={"__record__": "Momentum4D"},
    )


@subroutine
def tabulate_list(lists: Momenta, index: int) -> Floats:
    """Return one list's particles as a table for `recombine`."""
    rows = slice(lists.offsets[index], lists.offsets[index + 1])
    return tabulate(lists.pt[rows], lists.eta[rows], lists.phi[rows], lists.mass[rows])


@kernel
def _cluster(
    events: Momenta, radius: float, anti: bool, min_pt: float
) -> tuple[Ints, Floats, Ints, Ints]:
    # Sized for one jet per particle. Pages that are never written cost nothing.
    vectors = np.empty((len(events.pt), 4))
    member_offsets = np.empty(len(events.pt) + 1, np.int64)
    members = np.empty(len(events.pt), np.int64)
    offsets = np.full(len(events.offsets), 0)
    member_offsets[0] = n_jets = 0
    for event in range(len(offsets) - 1):
        objects = tabulate_list(events, event)
        rows, label = recombine(objects, radius, anti, min_pt, 0)
        cursor = np.full(len(rows), 0)
        for place in label:
            if place >= 0:
                cursor[place] += 1
        for place, i in enumerate(rows):
            jet = objects[i]
            set_row(vectors, n_jets, polar(jet[PX], jet[PY], jet[PZ], jet[ENERGY]))
            member_offsets[n_jets + 1] = member_offsets[n_jets] + cursor[place]
            cursor[place] = member_offsets[n_jets]
            n_jets += 1
        for i, place in enumerate(label):
            if place >= 0:
                members[cursor[place]] = events.offsets[event] + i
                cursor[place] += 1
        offsets[event + 1] = n_jets
    n_members = member_offsets[n_jets]
    return offsets, vectors[:n_jets], member_offsets[: n_jets + 1], members[:n_members]


@kernel
def _trim(jets: Momenta, radius: float, pt_fraction: float) -> tuple[Floats, Ints, Ints]:
    vectors = np.empty((len(jets.offsets) - 1, 4))
    member_offsets = np.full(len(jets.offsets), 0)
    members = np.empty(len(jets.pt), np.int64)
    n_members = 0
    for jet in range(len(vectors)):
        objects = tabulate_list(jets, jet)
        total = sum_momenta(objects)
        pt = math.hypot(total[PX], total[PY])
        rows, label = recombine(objects, radius, False, pt_fraction * pt, 0)
        px = py = pz = energy = 0.0
        for i in rows:
            px, py = px + objects[i, PX], py + objects[i, PY]
            pz, energy = pz + objects[i, PZ], energy + objects[i, ENERGY]
        set_row(vectors, jet, polar(px, py, pz, energy))
        for i, place in enumerate(label):
            members[n_members] = jets.offsets[jet] + i
            n_members += place >= 0
        member_offsets[jet + 1] = n_members
    return vectors, member_offsets, members[:n_members]
