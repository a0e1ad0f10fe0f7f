"""One calorimeter layer: towers, and their combination with tracks into energy flow."""

import functools
import math
from typing import NamedTuple

import numpy as np

from coffea_recast.simulation.detector import Calorimeter
from coffea_recast.simulation.records import Table
from coffea_recast.simulation.tracking import log_normal, rescaled
from coffea_recast.taggers.compiled import Floats, Ints, inlined, kernel
from coffea_recast.taggers.particles import offsets_of

_NO_TOWER = -1


class Measured(NamedTuple):
    """What a layer sees."""

    towers: Table
    """With `PT`, and `neutral_pt`: the significant excess over the tracks, or 0."""
    tracks: Table
    """Rescaled to the best estimate wherever their tower has no neutral excess."""
    tower_of_track: Ints
    """A row of `towers`, or -1."""


class _Grid(NamedTuple):
    """The rings of cells by rising eta, and the layer's thresholds."""

    edges: Floats
    first_cell: Ints
    terms: Floats
    """For each ring, the coefficients of E^2, E and 1 in the variance."""
    min_energy: float
    min_significance: float


class _Hits(NamedTuple):
    offsets: Ints
    eta: Floats
    phi: Floats
    energy: Floats
    fraction: Floats


def measure(
    particles: Table,
    tracks: Table,
    layer: Calorimeter,
    *,
    fraction: str,
    events: int,
    rng: np.random.Generator,
) -> Measured:
    """Collect the share of each particle's energy that the column `fraction` names."""

    def hits(table: Table) -> _Hits:
        names = ("outer_eta", "outer_phi", "energy", fraction)
        return _Hits(table.offsets(events), *(table[name] for name in names))

    event, values, factor, tower_of_track = _measure(
        _grid(layer), hits(particles), hits(tracks), tracks["resolution"], rng
    )
    columns = dict(zip(("PT", "Eta", "Phi", "neutral_pt"), values[:, : len(event)], strict=True))
    return Measured(Table(event, columns), rescaled(tracks, factor), tower_of_track)


@functools.cache
def _grid(layer: Calorimeter) -> _Grid:
    outer: list[float] = [0.0]
    for band in layer.cells:
        outer += np.linspace(outer[-1], band.eta_up_to, band.rings + 1)[1:].tolist()
    edges = np.array([-edge for edge in outer[:0:-1]] + outer)
    cells = [band.phi_cells for band in layer.cells for _ in range(band.rings)]
    centres = np.abs(edges[1:] + edges[:-1]) / 2
    bands = np.searchsorted([band.eta_up_to for band in layer.resolution[:-1]], centres)
    terms = np.array([(b.constant, b.stochastic, b.noise) for b in layer.resolution])[bands] ** 2
    first_cell = offsets_of(np.array(cells[::-1] + cells))
    return _Grid(edges, first_cell, terms, layer.min_energy, layer.min_significance)


@inlined
def _locate(grid: _Grid, eta: float, phi: float) -> tuple[int, int]:
    """Return the ring and the cell of a direction inside the layer."""
    ring, span = 0, len(grid.edges) - 1
    while span > 1:  # a binary search without branches to mispredict
        half = span // 2
        ring += half * (grid.edges[ring + half] <= eta)
        span -= half
    cells = grid.first_cell[ring + 1] - grid.first_cell[ring]
    return ring, grid.first_cell[ring] + min(int((phi / math.tau + 0.5) * cells), cells - 1)


@inlined
def _variance(grid: _Grid, ring: int, energy: float) -> float:
    terms = grid.terms
    return float((terms[ring, 0] * energy + terms[ring, 1]) * energy + terms[ring, 2])


@inlined
def _significant(grid: _Grid, energy: float, variance: float) -> bool:
    return energy > grid.min_energy and energy**2 > grid.min_significance**2 * variance


@kernel
def _measure(
    grid: _Grid, particles: _Hits, tracks: _Hits, resolution: Floats, rng: np.random.Generator
) -> tuple[Ints, Floats, Floats, Ints]:
    tower_event = np.empty(len(particles.eta), np.int64)
    towers = np.empty((4, len(particles.eta)))
    track_factor = np.ones(len(tracks.eta))
    tower_of_track = np.full(len(tracks.eta), _NO_TOWER)
    # A cell that an event touches gets a slot in the short arrays below.
    slot_of_cell = np.full(grid.first_cell[-1], -1, np.int32)
    most = np.diff(particles.offsets).max()
    cells, rings, tower_of_slot, slot_of_track = np.empty((4, most), np.int64)
    deposit, tracked, tracked_variance, factor = np.empty((4, most))
    count = 0
    for event in range(len(particles.offsets) - 1):
        slots = 0
        for i in range(particles.offsets[event], particles.offsets[event + 1]):
            if particles.fraction[i] > 0 and abs(particles.eta[i]) < grid.edges[-1]:
                ring, cell = _locate(grid, particles.eta[i], particles.phi[i])
                if slot_of_cell[cell] < 0:
                    slot_of_cell[cell], cells[slots], rings[slots] = slots, cell, ring
                    deposit[slots] = tracked[slots] = tracked_variance[slots] = 0
                    slots += 1
                deposit[slot_of_cell[cell]] += particles.fraction[i] * particles.energy[i]

        first, last = tracks.offsets[event], tracks.offsets[event + 1]
        for i in range(first, last):
            slot_of_track[i - first] = -1
            if tracks.fraction[i] > 0 and abs(tracks.eta[i]) < grid.edges[-1]:
                slot = slot_of_cell[_locate(grid, tracks.eta[i], tracks.phi[i])[1]]
                slot_of_track[i - first] = slot
                energy = tracks.fraction[i] * tracks.energy[i]
                tracked[slot] += energy
                tracked_variance[slot] += (resolution[i] * energy) ** 2

        for slot in range(slots):
            ring, cell = rings[slot], cells[slot]
            slot_of_cell[cell] = -1
            spread = math.sqrt(_variance(grid, ring, deposit[slot])) / deposit[slot]
            energy = deposit[slot] * log_normal(spread, rng.standard_normal())
            variance = _variance(grid, ring, energy)
            if not _significant(grid, energy, variance):
                energy = 0.0
            excess, both = energy - tracked[slot], variance + tracked_variance[slot]
            factor[slot], tower_of_slot[slot] = 1.0, _NO_TOWER
            if not _significant(grid, excess, both):
                if tracked[slot] > 0 and both > 0:
                    # The mean of tracker and calorimeter, each weighted by its inverse variance.
                    factor[slot] += excess / tracked[slot] * tracked_variance[slot] / both
                excess = 0.0
            if energy > 0:
                eta = grid.edges[ring] + rng.random() * (grid.edges[ring + 1] - grid.edges[ring])
                around = grid.first_cell[ring + 1] - grid.first_cell[ring]
                turn = (cell - grid.first_cell[ring] + rng.random()) / around
                transverse = 1 / math.cosh(eta)
                towers[0, count], towers[3, count] = energy * transverse, excess * transverse
                towers[1, count], towers[2, count] = eta, math.tau * (turn - 0.5)
                tower_event[count], tower_of_slot[slot] = event, count
                count += 1

        for i in range(first, last):
            slot = slot_of_track[i - first]
            if slot >= 0:
                track_factor[i], tower_of_track[i] = factor[slot], tower_of_slot[slot]
    return tower_event[:count], towers, track_factor, tower_of_track
