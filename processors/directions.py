"""Angles between the objects of an event."""

import math
from typing import Any

import awkward as ak
import numpy as np

from coffea_recast.taggers.compiled import Floats, Ints, kernel
from coffea_recast.taggers.kinematics import delta_r2, wrap
from coffea_recast.taggers.particles import nest, offsets_of


def delta_phi(one: Any, other: Any) -> Any:
    """Return the angle between two azimuths, from 0 to pi."""
    return abs((one - other + np.pi) % (2 * np.pi) - np.pi)


def distances(jets: ak.Array, others: ak.Array) -> ak.Array:
    """Return events x jets x others: the distance in eta and phi."""
    counts, other_counts = (ak.to_numpy(ak.num(one["eta"])) for one in (jets, others))
    jet_angles, other_angles = (
        np.array([ak.to_numpy(ak.flatten(one[name])) for name in ("eta", "phi")], np.float64)
        for one in (jets, others)
    )
    offsets = offsets_of(counts)
    flat = np.empty(counts @ other_counts)  # in the kernel, this takes seconds to compile
    _fill_distances(offsets, offsets_of(other_counts), jet_angles, other_angles, flat)
    return nest(nest(flat, offsets_of(other_counts.repeat(counts))), offsets)


@kernel
def _fill_distances(
    offsets: Ints, other_offsets: Ints, jets: Floats, others: Floats, flat: Floats
) -> None:
    position = 0
    for event in range(len(offsets) - 1):
        for i in range(offsets[event], offsets[event + 1]):
            for j in range(other_offsets[event], other_offsets[event + 1]):
                squared = delta_r2(jets[0, i], wrap(jets[1, i]), others[0, j], wrap(others[1, j]))
                flat[position] = math.sqrt(squared)
                position += 1
