"""One part of a sample as a ROOT file: a `Delphes` tree, and a note of how it was made."""

import dataclasses
import io
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import awkward as ak
import numpy as np
import uproot

from coffea_recast.simulation.detector import Detector
from coffea_recast.simulation.records import STABLE, Generated, Table
from coffea_recast.simulation.response import respond
from coffea_recast.simulation.sources import Part, Tally
from coffea_recast.simulation.species import LongLivedParticle, Species, list_long_lived
from coffea_recast.taggers.compiled import Bools, Floats
from coffea_recast.taggers.errors import InputError
from coffea_recast.taggers.particles import nest

TREE, _NOTE = "Delphes", "coffea_recast"


@dataclass(frozen=True)
class Note(Tally):
    """A part's tally, and what its file holds."""

    events: int
    sum_weights: float
    # Older files lack the fields below.
    sample: str | None = None
    seed: int | None = None
    part_index: int | None = None
    detector: str | None = None
    long_lived_particles: list[LongLivedParticle] = dataclasses.field(default_factory=list)


@dataclass(frozen=True)
class PartLabel:
    """Identifies a file's events. Files with equal labels start with the same events."""

    sample: str | None
    """Equal for the files of one process and one set of settings, whatever their seed."""
    seed: int
    """Fixes the hard scatterings: from the name and `--seed`, or from an event file's content."""
    part_index: int


class Recorder:
    """Passes batches through the detector, and keeps the result for one file."""

    def __init__(self, detector: Detector, rng: np.random.Generator) -> None:
        self._detector, self._rng = detector, rng
        self._batches: list[dict[str, Table]] = []
        self._events, self._sum_weights = 0, 0.0
        self._species: set[Species] = set()

    def add(self, generated: Generated, weights: Floats, kept: Bools) -> None:
        """Record the kept events of a batch."""
        if not np.isfinite(weights[:, 0]).all():
            raise InputError("an event's weight is NaN or infinite")
        stable = np.flatnonzero(generated.status == STABLE)
        if not np.diff(np.searchsorted(stable, generated.offsets))[kept].all():
            raise InputError("an event has no stable particles: it must be showered and hadronised")
        self._species.update(generated.species)
        event = np.arange(len(weights))
        tables = respond(generated, self._detector, self._rng)
        entry = self._events + np.cumsum(kept) - 1
        # Consecutive numbers let a reader detect a skim of the file.
        tables["Event"] = Table(event, {"Number": entry, "Weight": weights[:, 0]})
        tables["Weight"] = Table(event.repeat(weights.shape[1]), {"Weight": weights.ravel()})
        if not kept.all():
            tables = {name: table.take(kept[table.event]) for name, table in tables.items()}
        self._batches.append({n: Table(entry[t.event], _stored(n, t)) for n, t in tables.items()})
        self._events += int(kept.sum())
        self._sum_weights += float(weights[kept, 0].sum())

    def file(self, tally: Tally, label: PartLabel | None = None) -> bytes:
        """Return the ROOT file's content."""
        note = Note(
            **dataclasses.asdict(tally),
            **(dataclasses.asdict(label) if label else {}),
            events=self._events,
            sum_weights=self._sum_weights,
            detector=self._detector.name,
            long_lived_particles=list_long_lived(self._species),
        )
        buffer = _OpenBuffer()
        with uproot.recreate(buffer, compression=uproot.ZSTD(1)) as file:
            file[_NOTE] = json.dumps(dataclasses.asdict(note))
            if self._events:
                arrays = {name: self._joined(name) for name in self._batches[0]}
                types = {name: array.type.content for name, array in arrays.items()}
                names = {"counter_name": "{}_size".format, "field_name": "{}.{}".format}
                file.mktree(TREE, types, **names).extend(arrays)
        return buffer.getvalue()

    def _joined(self, name: str) -> ak.Array:
        tables = [batch[name] for batch in self._batches]
        columns = {leaf: np.concatenate([t[leaf] for t in tables]) for leaf in tables[0].columns}
        joined = Table(np.concatenate([table.event for table in tables]), columns)
        return nest(ak.zip(columns), joined.offsets(self._events))


class _OpenBuffer(io.BytesIO):
    def close(self) -> None:
        """Stay readable after uproot has closed its file."""


def _stored(name: str, table: Table) -> dict[str, Any]:
    # The nominal weight keeps its precision, so that the file adds up to the fileset's sum.
    real = np.float64 if name == "Event" else np.float32
    return {
        k: v.astype(real if v.dtype.kind == "f" else np.int32) for k, v in table.columns.items()
    }


def make_file(part: Part, detector: Detector, seed: int, label: PartLabel) -> bytes:
    """Make a part's events and pass them through the detector. This is a worker's whole job."""
    recorder = Recorder(detector, np.random.default_rng(seed))
    return recorder.file(part.make(seed, recorder.add), label)


def read_note(path: Path) -> Note:
    """Return what a finished part says about itself."""
    try:
        with uproot.open(path) as file:
            if file.file.fEND > path.stat().st_size:
                raise EOFError
            return Note(**json.loads(file[_NOTE]))
    except OSError, EOFError, KeyError, ValueError, uproot.DeserializationError:
        raise InputError(f"{path} is damaged: delete it, and it is made again") from None
