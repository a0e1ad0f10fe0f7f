"""Which detector a file's events are of, where the file shows it."""

import math
from typing import NamedTuple

import awkward as ak
import numpy as np

from coffea_recast.processors.formats.columns import Columns
from coffea_recast.taggers.compiled import Floats


class _Geometry(NamedTuple):
    field_tesla: float
    tracker_radius_m: float
    hcal_cell_eta: float
    hcal_cell_phi: float


# From Delphes' cards, with the coarser cells first.
_GEOMETRIES = {
    "ATLAS": _Geometry(2.0, 1.15, 0.1, math.radians(10)),
    "CMS": _Geometry(3.8, 1.29, 0.087, math.radians(5)),
}
_FIELD_TOLERANCE = 0.07
_RADIUS_TOLERANCE = 0.12
_GEV_PER_TESLA_METRE = 0.2998
_TRACK_COLLECTIONS = ("EFlowTrack", "ParticleFlowCandidate", "Track")
_TRACK_LEAVES = ("PT", "Eta", "Phi", "Charge", "XOuter", "YOuter")
_MIN_TRACK_COUNT = 10
_TOWER_BRANCHES = ("EFlowNeutralHadron.Eta", "EFlowNeutralHadron.Phi")
_BARREL_MAX_ETA = 1.55
_MIN_SHARED_CELL_COUNT = 12
# NanoAOD that was converted from a fast simulation has none of these.
_CMS_RECONSTRUCTION_BRANCHES = ("PV_npvs", "PV_npvsGood", "PFCands_pvAssocQuality", "Jet_rawFactor")


def get_experiment(detector: str) -> str:
    """Return "ATLAS" for "ATLAS (modified)"."""
    return detector.partition(" (")[0]


def identify_detector(columns: Columns) -> str | None:
    """Return the detector's name, or None if these events do not show it."""
    if columns.first(_CMS_RECONSTRUCTION_BRANCHES):
        return "CMS"
    measured = _identify_by_solenoid(columns) or _identify_by_cells(columns)
    if not columns.simulation_metadata or measured == "CMS":  # as a detector file may describe it
        return measured
    recorded: str | None = columns.simulation_metadata.get("detector")
    return recorded or measured or "ATLAS (possibly modified)"


def _identify_by_solenoid(columns: Columns) -> str | None:
    """Measure the magnetic field from where Delphes' tracks leave the tracker's barrel."""
    name = next(
        (n for n in _TRACK_COLLECTIONS if all(f"{n}.{leaf}" in columns for leaf in _TRACK_LEAVES)),
        None,
    )
    if name is None:
        return None
    pt, eta, phi, charge, x_mm, y_mm = (
        ak.to_numpy(ak.flatten(columns[f"{name}.{leaf}"])) for leaf in _TRACK_LEAVES
    )
    radius_m = np.hypot(x_mm, y_mm) / 1000
    is_usable = (charge != 0) & (abs(eta) < 1) & (pt > 1) & (pt < 10) & (radius_m > 0)
    if is_usable.sum() < _MIN_TRACK_COUNT:
        return None
    chord_gev = 2 * pt * abs(np.sin(np.arctan2(y_mm, x_mm) - phi))
    field = np.median(chord_gev[is_usable] / radius_m[is_usable]) / _GEV_PER_TESLA_METRE
    radius = np.median(radius_m[is_usable])
    for detector, geometry in _GEOMETRIES.items():
        has_field = math.isclose(field, geometry.field_tesla, rel_tol=_FIELD_TOLERANCE)
        has_radius = math.isclose(radius, geometry.tracker_radius_m, rel_tol=_RADIUS_TOLERANCE)
        if has_field and has_radius:
            return detector
    return f"other ({field:.1f} T solenoid, {radius:.2f} m tracker radius)"


def _identify_by_cells(columns: Columns) -> str | None:
    """Find the calorimeter's cells, each of which gives at most one neutral hadron per event.

    The same cells shifted by half of their size often hold two.
    """
    if not all(name in columns for name in _TOWER_BRANCHES):
        return None
    eta, phi = (columns[name] for name in _TOWER_BRANCHES)
    if not np.array_equal(ak.num(eta), ak.num(phi)):  # reported when the events are read
        return None
    event_index = np.arange(len(eta)).repeat(ak.to_numpy(ak.num(eta)))
    towers = np.stack([event_index, *(ak.to_numpy(ak.flatten(values)) for values in (eta, phi))])
    towers = towers[:, abs(towers[1]) < _BARREL_MAX_ETA]
    for detector, geometry in _GEOMETRIES.items():
        cells = towers.T / (1, geometry.hcal_cell_eta, geometry.hcal_cell_phi)
        if not _count_shared_cells(cells):
            shifts = (0, 0.5, 0), (0, 0, 0.5), (0, 0.5, 0.5)
            shared_count = sum(_count_shared_cells(cells + shift) for shift in shifts)
            return detector if shared_count >= _MIN_SHARED_CELL_COUNT else None
    return None


def _count_shared_cells(cells: Floats) -> int:
    # Single precision can move a tower at a cell's edge into the next one.
    interior = cells[(abs(cells[:, 1:] % 1 - 0.5) < 0.499).all(axis=1)]
    return len(interior) - len(np.unique(np.floor(interior), axis=0))
