"""Delphes' trees."""

import awkward as ak
import numpy as np

from coffea_recast.processors.formats.branch_maps import BranchMap
from coffea_recast.processors.formats.columns import Columns
from coffea_recast.processors.formats.generator_weights import (
    DELPHES_WEIGHTS,
    has_named_pdf_weights,
)

NAME, TREE = "Delphes", "Delphes"
SIGNS_OF_TRUTH = ("Particle.PID", "GenJet.PT", "Jet.Flavor")
_FLOW = (
    {"name": "EFlowTrack", "pt": "EFlowTrack.PT"},
    {"name": "EFlowPhoton", "pt": "EFlowPhoton.ET"},
    {"name": "EFlowNeutralHadron", "pt": "EFlowNeutralHadron.ET"},
)
_MIN_EVENTS_FOR_WEIGHTS = 5
_MAX_VARIATION = 3
_CANDIDATES = "ParticleFlowCandidate"
_BEAMS, _BEAM_STATUS = ("Particle.Status", "Particle.E"), 4


def recognises(columns: Columns) -> bool:
    """Tell whether a table has this format."""
    return any(name.endswith((".PT", ".ET")) for name in columns)


def branch_map(columns: Columns, _tag_efficiency: float) -> BranchMap:
    """Return where the stock cards keep everything."""
    particles = list(_FLOW)
    if not columns.first(f"{part['name']}.Eta" for part in _FLOW):
        if f"{_CANDIDATES}.PT" in columns:
            particles = [{"name": _CANDIDATES}]
        elif "FatJet.PT" in columns:
            particles = []
    weights = {"branch": DELPHES_WEIGHTS} if DELPHES_WEIGHTS in columns else None
    return {
        "weight": "Event.Weight",
        "particles": particles,
        "large_jets": {"name": "FatJet"},
        "jets": {"name": "Jet"},
        "electrons": {"name": "Electron"},
        "muons": {"name": "Muon"},
        "met": {"name": "MissingET", "pt": "MissingET.MET"},
        "partons": {"name": "Particle"},
        "scale_weights": weights,
        "pdf_weights": weights if has_named_pdf_weights(columns) else None,
    }


def find_likely_nominal_weight(columns: Columns) -> str | None:
    """Return the entry of the weight list of which `Event.Weight` looks like a variation, if any.

    Delphes keeps no names, and copies a HepMC file's first weight, which is often a variation.
    Unweighted events show it: their nominal weight has one size, and its variations have not.
    """
    if DELPHES_WEIGHTS not in columns or columns.simulation_metadata:
        return None
    lists = columns[DELPHES_WEIGHTS]
    counts = ak.to_numpy(ak.num(lists))
    if len(counts) < _MIN_EVENTS_FOR_WEIGHTS or counts[0] < 2 or (counts != counts[0]).any():
        return None
    table = ak.to_numpy(ak.flatten(lists)).reshape(len(counts), -1)
    is_unweighted = np.isclose(abs(table), abs(table[0]), 1e-5, 0).all(axis=0) & (table[0] != 0)
    if is_unweighted[0]:
        return None
    for entry in np.flatnonzero(is_unweighted):
        if 1 / _MAX_VARIATION < np.median(table[:, 0] / table[:, entry]) < _MAX_VARIATION:
            return f"{DELPHES_WEIGHTS}[{entry}]"
    return None


def collision_energy(columns: Columns) -> float | None:
    """Return sqrt(s) from the first event's beam particles, if the tree keeps them."""
    if not all(name in columns for name in _BEAMS):
        return None
    status, energy = (ak.to_numpy(ak.flatten(columns[name][:1])) for name in _BEAMS)
    beams = energy[status == _BEAM_STATUS].astype(float)
    return 2 * float(np.sqrt(beams.prod())) if len(beams) == 2 else None
