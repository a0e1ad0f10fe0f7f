"""Evidence that a file holds only some of each event's particles, as a skim may."""

import math

import awkward as ak
import numpy as np

from coffea_recast.processors.directions import distances
from coffea_recast.taggers import cluster
from coffea_recast.taggers.compiled import Floats

# The figures in the comments are those of whole events, from gluino pairs to VBF.
# Particles within the cone carry at least 0.8 of a stored jet's pT.
_CONE = 0.6
_MIN_JET_PT = 50.0
_MAX_JET_ETA = 2.4
_MIN_PT_FRACTION = 0.5
_MAX_EMPTY_JET_FRACTION = 0.01
# At least 0.17 of the particles are this far from every jet.
_FAR_FROM_JETS = 1.2
_MIN_FAR_FRACTION = 0.02
# At least 0.14 of the jets are soft.
_JET_RADIUS = 0.4
_SOFT_JET_PT_RANGE = (15.0, 30.0)
_MIN_SOFT_JET_FRACTION = 0.04
_MIN_JET_COUNT = 100
# Neutrinos and mismeasured jets put up to 0.08 of the events above the chi-square.
_JET_RESOLUTION = 0.1
_SOFT_RESOLUTION_GEV = 30.0
_MAX_CHI_SQUARE = 12.0
_USUAL_UNBALANCED_FRACTION = 0.08
_UNBALANCED_SIGMAS = 3.3


def has_empty_jets(particles: ak.Array, stored_jets: ak.Array) -> bool:
    """Tell whether stored jets lack their particles."""
    jets = stored_jets[(stored_jets.pt > _MIN_JET_PT) & (abs(stored_jets.eta) < _MAX_JET_ETA)]
    cone_pt = ak.sum((distances(jets, particles) < _CONE) * particles.pt[:, None], axis=2)
    empty_count = ak.sum(cone_pt < _MIN_PT_FRACTION * jets.pt)
    return bool(empty_count > max(1, _MAX_EMPTY_JET_FRACTION * ak.count(jets.pt)))


def is_whole(particles: ak.Array, stored_jets: ak.Array, missing_momentum: Floats) -> bool:
    """Tell whether the particles have the soft activity and the balance of whole events.

    Args:
        particles: Events x particles.
        stored_jets: Of any radius, for their directions.
        missing_momentum: Events x (px, py).
    """
    jets = cluster(particles, radius=_JET_RADIUS, min_pt=_SOFT_JET_PT_RANGE[0])
    is_far = ak.all(distances(particles, jets) > _FAR_FROM_JETS, axis=2)
    is_far = is_far & ak.all(distances(particles, stored_jets) > _FAR_FROM_JETS, axis=2)
    if ak.sum(is_far) <= _MIN_FAR_FRACTION * ak.count(is_far):
        return False
    jet_count = ak.count(jets["pt"])
    soft_jet_count = ak.sum(jets["pt"] < _SOFT_JET_PT_RANGE[1])
    if jet_count >= _MIN_JET_COUNT and soft_jet_count < _MIN_SOFT_JET_FRACTION * jet_count:
        return False
    expected_count = _USUAL_UNBALANCED_FRACTION * len(particles)
    unbalanced_count = np.sum(
        _compute_chi_square(particles, jets, missing_momentum) > _MAX_CHI_SQUARE
    )
    return bool(unbalanced_count <= expected_count + _UNBALANCED_SIGMAS * math.sqrt(expected_count))


def _compute_chi_square(particles: ak.Array, jets: ak.Array, missing_momentum: Floats) -> Floats:
    """Return the significance of each event's imbalance, given its jets' resolutions."""
    axes = (np.cos, np.sin)
    visible = [ak.sum(particles.pt * project(particles.phi), axis=1) for project in axes]
    residual = np.transpose([*map(ak.to_numpy, visible)]) + missing_momentum
    errors = [_JET_RESOLUTION * jets["pt"] * project(jets["phi"]) for project in axes]
    covariance = np.transpose(
        [[ak.to_numpy(ak.sum(x * y, axis=1)) for x in errors] for y in errors]
    )
    covariance += _SOFT_RESOLUTION_GEV**2 * np.eye(2)
    return np.asarray(np.einsum("ei,eij,ej->e", residual, np.linalg.inv(covariance), residual))
