"""Evidence for pile-up that has not been removed from a file's particles or jets."""

import awkward as ak
import numpy as np

from coffea_recast.processors.formats.columns import Columns

_VERTEX_BRANCHES = ("Vertex.Z", "Vertex.Index")
_PILEUP_FLAGS = ("EFlowTrack.IsPU", "ParticleFlowCandidate.IsPU")
_DELPHES_DENSITY = "Rho.Rho"
_MAX_DELPHES_DENSITY = 5.0  # 1.5 GeV in gluino events, and 8 GeV with 10 more collisions
_MAX_ETA = 2.4
_GRID_SHAPE = (6, 8)
_CELL_AREA = 2 * _MAX_ETA * 2 * np.pi / np.prod(_GRID_SHAPE)
# In GeV per unit area. Samples without pile-up reach 1.2, and single events of theirs 7.
# Each further collision adds 0.6.
_MAX_DIFFUSE_DENSITY = 2.5
_SINGLE_EVENT_MARGIN = 10.0


def describe_pileup(columns: Columns, particles: ak.Array | None) -> str | None:
    """Return the evidence for pile-up in Delphes' branches or in the particles, if there is any."""
    vertices = columns.first(_VERTEX_BRANCHES)
    if vertices and ak.any(ak.num(columns[vertices]) > 1):
        return "Vertex lists several collisions"
    for flag in _PILEUP_FLAGS:
        if flag in columns and ak.any(columns[flag] == 1):
            return f"{flag} is set"
    if particles is not None and len(particles):
        threshold = _MAX_DIFFUSE_DENSITY + _SINGLE_EVENT_MARGIN / len(particles)
        if _measure_diffuse_density(particles) > threshold:
            return (
                f"the diffuse pT density is over {_MAX_DIFFUSE_DENSITY:g} GeV per unit area; if "
                'that is part of the signal, set "pileup": false under `branches`'
            )
    elif _DELPHES_DENSITY in columns:
        density = ak.to_numpy(ak.flatten(columns[_DELPHES_DENSITY][:, :1]))
        if len(density) and np.median(density) > _MAX_DELPHES_DENSITY:
            return f"{_DELPHES_DENSITY} is over {_MAX_DELPHES_DENSITY:g} GeV"
    return None


def _measure_diffuse_density(particles: ak.Array) -> float:
    """Return the typical pT density of the quietest quarter of the cells, which no jet reaches."""
    event_count = len(particles)
    event_index = np.arange(event_count).repeat(ak.to_numpy(ak.num(particles)))
    pt, eta, phi = (ak.to_numpy(ak.flatten(particles[name])) for name in ("pt", "eta", "phi"))
    cell_pt, _ = np.histogramdd(
        (event_index, eta, phi % (2 * np.pi)),
        (event_count, *_GRID_SHAPE),
        ((0, event_count), (-_MAX_ETA, _MAX_ETA), (0, 2 * np.pi)),
        weights=pt,
    )
    return float(np.median(np.quantile(cell_pt, 0.25, axis=(1, 2))) / _CELL_AREA)
