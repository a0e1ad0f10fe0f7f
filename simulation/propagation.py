"""Stable particles, from where they are made to where they leave the tracker's cylinder."""

import functools
import math

import numpy as np

from coffea_recast.simulation.detector import Detector
from coffea_recast.simulation.extra import require
from coffea_recast.simulation.records import STABLE, Generated, Table, events_of
from coffea_recast.simulation.species import Species, is_standard_model
from coffea_recast.taggers.compiled import Floats, Ints, inlined, kernel
from coffea_recast.taggers.errors import InputError
from coffea_recast.taggers.kinematics import wrap

_GEV_PER_TESLA_METRE = 0.299792458
_MIN_PT = 1e-5  # anything softer stays in the beam pipe
_KINEMATICS = ("PT", "Eta", "Phi", "Mass", "energy", "outer_eta", "outer_phi")


def propagate(generated: Generated, detector: Detector) -> Table:
    """Return the stable particles, and where they reach the calorimeters.

    A particle that is made outside the cylinder is lost, as in Delphes.
    """
    rows = np.flatnonzero(generated.status == STABLE)
    pid = generated.pid[rows]
    kinds = np.unique(pid)
    kind = _positions(kinds, pid)
    new_species = {entry.pdg_id: entry for entry in generated.species}
    responses = [_get_response(pid, new_species.get(abs(pid)), detector) for pid in kinds.tolist()]
    species = np.reshape(responses, (-1, 3))
    charge = species[:, 0][kind]
    cylinder = detector.radius_m, detector.half_length_m
    columns = generated._replace(species=())  # the kernel takes arrays only
    kept, values = _propagate(columns, rows, charge, detector.field_tesla, *cylinder)
    kind = kind[kept]
    return Table(
        events_of(generated.offsets, rows[kept]),
        {name: column[: len(kept)] for name, column in zip(_KINEMATICS, values, strict=True)}
        | {"PID": pid[kept], "Charge": np.sign(charge[kept]).astype(np.int32)}
        | {"ecal": species[:, 1][kind], "hcal": species[:, 2][kind]},
    )


@kernel
def _positions(kinds: Ints, pid: Ints) -> Ints:
    return np.searchsorted(kinds, pid)


def _get_response(
    pid: int, species: Species | None, detector: Detector
) -> tuple[float, float, float]:
    """Return the charge, and the fractions of energy left in ECal and HCal.

    `species` is given for a new particle, whose PDG id says nothing about its properties.
    """
    fractions = detector.energy_fractions.get(abs(pid))
    if species and species.charge is not None:
        # Without strong interactions, or as an R-hadron, it leaves at most a track.
        return math.copysign(1, pid) * species.charge, *(fractions or (0.0, 0.0))
    charge, is_hadronic = _identify(pid) if is_standard_model(pid) else (0.0, False)
    if fractions is None and species:
        raise InputError(
            f"an event has a stable particle with PDG id {pid}, whose charge the file does not"
            " state: if it is invisible, give simulate a --detector file with"
            f' {{"energy_fractions": {{"{abs(pid)}": [0, 0]}}}}'
        )
    if fractions is None and not is_hadronic:
        raise InputError(
            f"an event has a stable particle with PDG id {pid}, which the detector does not know:"
            f' hadronise or decay it, or give a detector file such as {{"energy_fractions":'
            f' {{"{abs(pid)}": [0, 0]}}}}, which makes it leave no energy'
        )
    return charge, *(fractions or (0.0, 1.0))


@functools.cache
def _identify(pid: int) -> tuple[float, bool]:
    pdgid = require("particle.pdgid")
    return float(pdgid.charge(pid) or 0), pdgid.is_hadron(pid) or pdgid.is_nucleus(pid)


@inlined
def _line(x: float, y: float, ux: float, uy: float, radius: float) -> float:
    """Return the transverse path to the barrel along the unit vector (ux, uy)."""
    along = x * ux + y * uy
    return math.sqrt(along * along + radius * radius - x * x - y * y) - along


@inlined
def _helix(
    x: float, y: float, ux: float, uy: float, bend: float, radius: float, longest: float
) -> tuple[float, float, float, float]:
    """Follow a circle of signed radius `bend`, clockwise if positive, to the barrel or `longest`.

    Returns:
        The end's x and y, the transverse path, and the direction of flight nearest to the beam.
    """
    centre_x, centre_y = x + bend * uy, y - bend * ux
    centre, size, sense = math.sqrt(centre_x**2 + centre_y**2), abs(bend), math.copysign(1, bend)
    nearest_phi = math.atan2(sense * centre_x, -sense * centre_y)
    path = longest
    if centre + size > radius:
        # Both angles are turned since the point nearest to the beam.
        at_start = wrap(sense * (nearest_phi - math.atan2(uy, ux))) if x or y else 0.0
        cosine = (centre * centre + size * size - radius * radius) / (2 * size * centre)
        path = min(path, size * (math.acos(min(cosine, 1.0)) - at_start))
    sin, cos = math.sin(path / bend), math.cos(path / bend)
    end_x = centre_x - bend * (uy * cos - ux * sin)
    end_y = centre_y + bend * (ux * cos + uy * sin)
    return end_x, end_y, path, nearest_phi


@inlined
def _eta(z: float, transverse: float) -> float:
    slope = abs(z) / transverse
    return math.copysign(math.log(slope + math.sqrt(1 + slope * slope)), z)


@kernel
def _propagate(
    record: Generated, rows: Ints, charge: Floats, field: float, radius: float, half_length: float
) -> tuple[Ints, Floats]:
    kept = np.empty(len(rows), np.int64)
    values = np.empty((len(_KINEMATICS), len(rows)))
    count = 0
    for i, row in enumerate(rows):
        x, y, z = 1e-3 * record.x_mm[row], 1e-3 * record.y_mm[row], 1e-3 * record.z_mm[row]
        pt, pz = math.sqrt(record.px[row] ** 2 + record.py[row] ** 2), record.pz[row]
        if pt < _MIN_PT or x * x + y * y >= radius * radius or abs(z) >= half_length:
            continue
        ux, uy = record.px[row] / pt, record.py[row] / pt
        to_end_cap = (math.copysign(half_length, pz) - z) * pt / pz if pz else 1e9
        if charge[i] * field == 0:
            path = min(to_end_cap, _line(x, y, ux, uy, radius))
            x, y, phi = x + path * ux, y + path * uy, math.atan2(uy, ux) if charge[i] else 0.0
        else:
            bend = pt / (_GEV_PER_TESLA_METRE * field * charge[i])
            x, y, path, phi = _helix(x, y, ux, uy, bend, radius, to_end_cap)
        kept[count] = i
        # Only tracks need a direction of flight: a neutral particle is seen where it lands.
        values[0, count], values[2, count] = pt, phi
        values[1, count] = _eta(pz, pt) if charge[i] else 0.0
        values[3, count], values[4, count] = max(record.mass[row], 0.0), record.energy[row]
        values[5, count] = _eta(z + path * pz / pt, math.sqrt(x * x + y * y))
        values[6, count] = math.atan2(y, x)
        count += 1
    return kept[:count], values
