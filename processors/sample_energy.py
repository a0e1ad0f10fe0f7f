"""The lowest collision energy that a sample's momenta allow."""

import math

import awkward as ak
import numpy as np

from coffea_recast.processors.formats.branch_maps import GEV_PER
from coffea_recast.processors.formats.events import Events
from coffea_recast.taggers.compiled import Floats, Ints

_BIN_EDGES = np.geomspace(1e2, 1e7, 501)
# Soft and forward particles are left out, because pile-up adds the energy of other collisions.
_MIN_PT, _MAX_ETA = 10.0, 2.5
# Above this, a track's momentum can be mismeasured by a large factor.
_MAX_PARTICLE_PT = 500.0
_OUTLIER_FRACTION, _MIN_EVENTS = 0.01, 2


def fill_min_sqrt_s_histogram(events: Events) -> Ints:
    """Count events by the larger of sum(E + pz) and sum(E - pz). Neither can exceed sqrt(s)."""
    layout = events.layout
    max_pt = _MAX_PARTICLE_PT if layout.particles else math.inf
    sums = np.zeros((2, events.count))
    for collection in layout.particles or [layout.collections.get("jets", {})]:
        if "pt" not in collection:
            continue
        scale = GEV_PER[collection.get("unit", "GeV")]
        pt_lists = events.columns[collection["pt"]]
        pt, eta = _flatten_to_numpy(pt_lists), _flatten_to_numpy(events.columns[collection["eta"]])
        indices = np.flatnonzero(pt > _MIN_PT / scale)
        indices = indices[abs(eta[indices]) < _MAX_ETA]
        event_indices = np.searchsorted(np.cumsum(ak.to_numpy(ak.num(pt_lists))), indices, "right")
        pt = np.minimum(pt[indices] * scale, max_pt)
        for row, momenta in enumerate([pt * np.exp(eta[indices]), pt * np.exp(-eta[indices])]):
            sums[row] += np.bincount(event_indices, momenta, events.count)
    return np.histogram(np.clip(sums.max(axis=0), *_BIN_EDGES[[0, -1]]), _BIN_EDGES)[0]


def estimate_min_sqrt_s(counts: Ints) -> float | None:
    """Return the energy in GeV that more events need than mismeasurement explains."""
    min_events = max(_MIN_EVENTS, _OUTLIER_FRACTION * counts.sum())
    indices = np.flatnonzero(np.cumsum(counts[::-1])[::-1] >= min_events)
    return round(float(_BIN_EDGES[indices[-1]])) if len(indices) else None


def _flatten_to_numpy(lists: ak.Array) -> Floats:
    return np.asarray(ak.to_numpy(ak.flatten(lists)))
