"""Evidence for new particles that do not decay promptly."""

import math
from collections.abc import Iterator
from typing import Any

import awkward as ak
import numpy as np

from coffea_recast.processors.formats.columns import Columns
from coffea_recast.taggers.compiled import Bools, Ints

# From here on, decays are displaced further than a b hadron's, and tracks and b tags change.
MAX_PROMPT_CTAU_MM = 1.0
_STABLE_STATUS = 1
_HARD_PROCESS_STATUS = 23
_VERTEX_LEAVES = {"X", "Y"}
_LINK_LEAVES = {"D1", "M1", "PT", "Mass"}
_LEAVES = ("PID", "Status", "Charge", *_VERTEX_LEAVES, *_LINK_LEAVES)


def describe_long_lived(columns: Columns, truth_name: str | None) -> str | None:
    """Name a long-lived new particle, from what `simulate` recorded or from the truth vertices."""
    if (recorded := columns.simulation_metadata.get("long_lived_particles")) is not None:
        descriptions = (
            _describe(particle["name"], particle["ctau_mm"])
            for particle in recorded
            if particle["ctau_mm"] is None or particle["ctau_mm"] >= MAX_PROMPT_CTAU_MM
        )
        return next(descriptions, None)
    branches = {leaf: f"{truth_name}.{leaf}" for leaf in _LEAVES}
    branches = {leaf: name for leaf, name in branches.items() if name in columns}
    if "PID" not in branches:
        return None
    counts = ak.to_numpy(ak.num(columns[branches["PID"]]))
    truth = {leaf: ak.to_numpy(ak.flatten(columns[name])) for leaf, name in branches.items()}
    if any(len(values) != counts.sum() for values in truth.values()):
        return None
    return next(_find_in_truth(truth, counts), None)


def _describe(name: str, ctau_mm: float | None) -> str:
    if ctau_mm is None:
        return f"{name} is stable, and charged or coloured"
    return f"{name} has cτ = {float(f'{ctau_mm:.3g}'):g} mm"


def _find_in_truth(truth: dict[str, Any], counts: Ints) -> Iterator[str]:
    pid = abs(truth["PID"])
    if truth.keys() >= _VERTEX_LEAVES | _LINK_LEAVES:
        yield from _find_displaced_decays(truth, counts)
    if truth.keys() >= {"Status", "Charge"}:
        is_charged = np.isin(abs(truth["Charge"]), (1, 2))  # Delphes has -999 for unknown codes
        is_stable = truth["Status"] == _STABLE_STATUS
        for code in np.unique(pid[_is_new_particle(pid) & is_stable & is_charged]):
            yield _describe(f"particle {code}", None)
    if truth.keys() >= {"Status", *_VERTEX_LEAVES}:  # a filtered record has lost its links
        event_index = np.arange(len(counts)).repeat(counts)
        is_hard = truth["Status"] == _HARD_PROCESS_STATUS
        max_radius_mm = np.zeros(len(counts))
        radius_mm = np.hypot(truth["X"], truth["Y"])
        np.maximum.at(max_radius_mm, event_index[is_hard], radius_mm[is_hard])
        # A boosted prompt particle may fly a few mm.
        if len(counts) and (median_mm := np.median(max_radius_mm)) > 10 * MAX_PROMPT_CTAU_MM:
            yield f"decay products start about {float(f'{median_mm:.1g}'):g} mm from the beams"


def _find_displaced_decays(truth: dict[str, Any], counts: Ints) -> Iterator[str]:
    """Estimate each new particle's proper decay length from its first daughter's vertex."""
    pid = abs(truth["PID"])
    first_row = (np.cumsum(counts) - counts).repeat(counts)
    has_daughter = (truth["D1"] >= 0) & (truth["D1"] < counts.repeat(counts))
    parents = np.flatnonzero(_is_new_particle(pid) & has_daughter & (truth["PT"] > 0))
    daughters = first_row[parents] + truth["D1"][parents]
    is_linked = first_row[parents] + truth["M1"][daughters] == parents
    is_decay = is_linked & (pid[daughters] != pid[parents])
    parents, daughters = parents[is_decay], daughters[is_decay]
    flight_mm = np.hypot(*(truth[axis][daughters] - truth[axis][parents] for axis in "XY"))
    proper_mm = flight_mm * truth["Mass"][parents] / truth["PT"][parents]
    for code in np.unique(pid[parents]):
        ctau_mm = np.median(proper_mm[pid[parents] == code]) / math.log(2)
        if ctau_mm >= MAX_PROMPT_CTAU_MM:
            yield f"particle {code} has cτ of about {float(f'{ctau_mm:.1g}'):g} mm"


def _is_new_particle(pid: Ints) -> Bools:
    """Exclude the Standard Model's long-lived particles, which are below 10,000, and nuclei."""
    is_fundamental = np.isin(pid, (7, 8, 17, 18)) | ((pid > 25) & (pid < 81))
    return np.asarray(is_fundamental | ((pid >= 10_000) & (pid < 1_000_000_000)))
