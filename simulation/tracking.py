"""Tracks: which charged particles get one, and how well its pT is measured."""

import math

import numpy as np

from coffea_recast.simulation.detector import Detector, bands
from coffea_recast.simulation.records import Table
from coffea_recast.taggers.compiled import Floats, inlined, kernel

ELECTRON, MUON = 11, 13


def track(particles: Table, detector: Detector, rng: np.random.Generator) -> Table:
    """Return the reconstructed tracks, with their relative pT `resolution`.

    Efficiency and resolution follow the eta at which the particle leaves the tracker.
    """
    charged = np.flatnonzero(particles["Charge"])
    pt, eta = particles["PT"][charged], np.abs(particles["outer_eta"][charged])
    flavour = np.abs(particles["PID"][charged])
    efficiency, resolution = np.empty((2, len(charged)))
    for tracking, is_kind in (
        (detector.hadron_tracks, (flavour != ELECTRON) & (flavour != MUON)),
        (detector.electron_tracks, flavour == ELECTRON),
        (detector.muon_tracks, flavour == MUON),
    ):
        rows = np.flatnonzero(is_kind)
        efficiency[rows] = tracking.efficiency(pt[rows], eta[rows])
        # The outermost band holds for whatever a wider efficiency lets in beyond it.
        band = bands([band.eta_up_to for band in tracking.resolution[:-1]], eta[rows])
        terms = np.array([(band.constant, band.per_gev) for band in tracking.resolution])
        constant, per_gev = terms[band].T
        resolution[rows] = np.minimum(np.sqrt(constant**2 + (per_gev * pt[rows]) ** 2), 1)
    found = np.flatnonzero(rng.random(len(charged)) < efficiency)
    tracks = particles.take(charged[found]).updated(resolution=resolution[found])
    return rescaled(tracks, _factors(tracks["resolution"], rng.standard_normal(len(found))))


def rescaled(tracks: Table, factor: Floats) -> Table:
    """Return the tracks with their momenta multiplied, and their masses kept."""
    momentum2 = np.maximum(tracks["energy"] ** 2 - tracks["Mass"] ** 2, 0) * factor**2
    return tracks.updated(PT=tracks["PT"] * factor, energy=np.sqrt(momentum2 + tracks["Mass"] ** 2))


@inlined
def log_normal(spread: float, gaussian: float) -> float:
    """Turn a standard normal number into a log-normal one with mean 1 and deviation `spread`."""
    variance = math.log(1 + spread * spread)
    return math.exp(math.sqrt(variance) * gaussian - variance / 2)


@kernel
def _factors(spread: Floats, gaussian: Floats) -> Floats:
    factors = np.empty(len(spread))
    for i in range(len(spread)):
        factors[i] = log_normal(spread[i], gaussian[i])
    return factors
