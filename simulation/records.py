"""Batches of events as flat columns, before and after the detector."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from coffea_recast.simulation.species import Species
from coffea_recast.taggers.compiled import Bools, Floats, Ints
from coffea_recast.taggers.particles import offsets_of

# HepMC's status codes.
STABLE, DECAYED, BEAM = 1, 2, 4
FIRST_OUTGOING = 5  # Pythia's records start with the system, two beams and two incoming partons


class Generated(NamedTuple):
    """Generator records. Event i has the rows from offsets[i] to offsets[i + 1]."""

    offsets: Ints
    pid: Ints
    status: Ints
    last_copy: Bools
    """False where the record holds the same particle again, after a recoil or an emission."""
    px: Floats
    py: Floats
    pz: Floats
    energy: Floats
    mass: Floats
    x_mm: Floats
    y_mm: Floats
    z_mm: Floats
    species: tuple[Species, ...] = ()
    """The new particles among the rows."""


@dataclass(frozen=True)
class Table:
    """Objects of a batch of events, in the events' order, with a column for each quantity."""

    event: Ints
    columns: dict[str, NDArray[Any]]

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self.columns[name]

    def take(self, rows: Ints | Bools) -> Self:
        """Return the chosen objects."""
        index = np.flatnonzero(rows) if rows.dtype == bool else rows
        return type(self)(self.event[index], {k: v[index] for k, v in self.columns.items()})

    def only(self, *names: str) -> Self:
        """Return the chosen columns."""
        return type(self)(self.event, {name: self[name] for name in names})

    def updated(self, **columns: NDArray[Any]) -> Self:
        """Return the same objects with added or replaced columns."""
        return type(self)(self.event, self.columns | columns)

    def offsets(self, events: int) -> Ints:
        """Return where each event starts, and last where the final one ends."""
        return np.searchsorted(self.event, np.arange(events + 1))

    def by_falling_pt(self) -> Self:
        """Return each event's objects with the hardest first."""
        return self.take(np.lexsort([-self["PT"], self.event]))

    @classmethod
    def merge(cls, tables: Sequence[Self]) -> Self:
        """Join tables with the same columns, event by event."""
        event = np.concatenate([table.event for table in tables])
        columns = {k: np.concatenate([table[k] for table in tables]) for k in tables[0].columns}
        return cls(event, columns).take(np.argsort(event, kind="stable"))


def select_events(generated: Generated, mask: Bools) -> Generated:
    """Return the events for which `mask` is true."""
    counts = np.diff(generated.offsets)
    row_mask = np.repeat(mask, counts)
    columns = (np.asarray(column)[row_mask] for column in generated[1:-1])
    return Generated._make([offsets_of(counts[mask]), *columns, generated.species])


def events_of(offsets: Ints, rows: Ints) -> Ints:
    """Return the event that each of these rising rows belongs to."""
    return np.repeat(np.arange(len(offsets) - 1), np.diff(np.searchsorted(rows, offsets)))
