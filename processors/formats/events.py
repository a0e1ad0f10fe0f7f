"""A chunk of events of any format, as the records that selections are written for."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import awkward as ak
import numpy as np

from coffea_recast.processors.formats import delphes, generator_weights, objects
from coffea_recast.processors.formats.branch_maps import GEV_PER
from coffea_recast.processors.formats.columns import Columns, metadata_of
from coffea_recast.processors.formats.constituents import linked
from coffea_recast.processors.formats.electrons import recovered
from coffea_recast.processors.formats.jets import Jets, Reclustered, StoredJets
from coffea_recast.processors.formats.layout import Layout, Needs, resolve
from coffea_recast.processors.formats.objects import MOMENTUM, Objects
from coffea_recast.processors.formats.truth_flavour import FlavourSource, select_heavy_flavour
from coffea_recast.taggers.compiled import Floats, Ints, kernel
from coffea_recast.taggers.errors import BadValuesError, InputError
from coffea_recast.taggers.particles import nest, offsets_of

_STABLE_STATUS = 1
_ELECTRON, _LEPTON_PT = 11, 10.0  # Delphes' cards identify no softer lepton
# Kernels' temporaries take about 100 bytes per particle.
_PARTICLES_PER_SLICE = 1_000_000


@dataclass(frozen=True)
class Events:
    """Gives each thing in GeV, and reads a branch only when it is asked for."""

    columns: Columns
    layout: Layout
    count: int

    @classmethod
    def of(cls, events: ak.Array, needs: Needs) -> Events:
        """Take NanoEvents under any schema, whose metadata may hold `branches`."""
        columns, metadata = Columns.of(events), metadata_of(events)
        if "layout" in metadata:  # as found when the file was checked
            return cls(columns, Layout(**metadata["layout"]), len(events))
        layout = resolve(columns, metadata.get("branches"), needs, inspect=False)
        return cls(columns, layout, len(events))

    def weights(self) -> Floats:
        """Return each event's generator weight, or 1 if there is none."""
        name = self.layout.weight
        return self._one_per_event(name, self.layout.weight_entry) if name else np.ones(self.count)

    def other_weights(self) -> dict[str, Floats]:
        """Return the generator's variations that the processor needs, each by its name."""
        found: dict[str, Floats] = {}
        for kind, weights in self.layout.variations.items():
            found |= generator_weights.read(self.columns, kind, weights, self.weights())
        return found

    def missing_momentum(self, kind: str = "met") -> tuple[Floats, Floats]:
        """Return each event's missing transverse momentum, and its azimuth."""
        met = self._collection(kind)
        return self._one_per_event(met["pt"]) * GEV_PER[met["unit"]], self._one_per_event(
            met["phi"]
        )

    def leptons(self) -> ak.Array:
        """Return the identified and isolated electrons and then muons."""
        electrons, muons = self._read_electrons(), self._records("muons")
        kinds = [ak.with_field(kind, kind is muons, "is_muon") for kind in (electrons, muons)]
        return ak.concatenate(kinds, axis=1)

    def jets(self, chosen: Ints | None = None) -> Iterator[tuple[Ints, Jets]]:
        """Yield the jets of one run of events after another, each after its events' numbers.

        The runs are short enough that work on one needs little memory. There is always one.
        """
        rows = np.arange(self.count) if chosen is None else chosen
        leptons = self._read_overlapping_leptons()
        if not self.layout.particles:
            yield rows, self._stored(leptons)[rows]
            return
        start = 0
        for particles in self.energy_flow(rows):
            run = rows[start : start + len(particles)]
            yield run, Reclustered(particles, None if leptons is None else leptons[run])
            start += len(particles)

    def energy_flow(self, chosen: Ints | None = None) -> Iterator[ak.Array]:
        """Yield the tracks, photons and neutral hadrons of the same runs of events."""
        rows = np.arange(self.count) if chosen is None else np.asarray(chosen, np.int64)
        offsets = np.stack([part.offsets for part in self._flow])
        sources = {field: [part.fields.get(field) for part in self._flow] for field in MOMENTUM}
        charges = [objects.charges(part.fields) for part in self._flow]
        if any(charge is not None for charge in charges):
            sources["charge"] = charges
        counts = np.diff(offsets).sum(axis=0)
        starts = np.flatnonzero(np.diff(offsets_of(counts[rows])[:-1] // _PARTICLES_PER_SLICE)) + 1
        for run in np.split(rows, starts):
            merged = offsets_of(counts[run])
            first, last = (run.min(), run.max() + 1) if len(run) else (0, 0)
            window = offsets[:, first : last + 1] - offsets[:, first, None]
            columns = {field: np.zeros(merged[-1], np.float32) for field in sources}
            for field, parts in sources.items():
                for collection, part in enumerate(parts):
                    if part is not None:
                        own = part[offsets[collection, first] : offsets[collection, last]]
                        own = np.require(own, np.float32, ["C", "W"])
                        _interleave(own, window, run - first, collection, columns[field])
            yield nest(ak.zip(columns), merged)

    def partons(self, chosen: Ints) -> ak.Array | None:
        """Return these events' b and c quarks or hadrons, or None if flavour is not from them."""
        collections, flavour_source = self.layout.collections, self.layout.flavour_source
        if "partons" not in collections or "flavour" in collections.get("jets", {}):
            return None
        truth = objects.read(self.columns, collections["partons"], chosen)
        from_hadrons = flavour_source == FlavourSource.HADRONS.name
        return select_heavy_flavour(truth, from_hadrons=from_hadrons).records()

    def decaying(self, pids: Collection[int]) -> ak.Array:
        """Return the truth particles of these kinds, as they decay."""
        truth = objects.read(self.columns, self.layout.collections["partons"])
        pid = truth.fields["pid"]
        wanted = np.isin(pid, list(pids)) & (truth.fields["status"] != _STABLE_STATUS)
        if "daughter" in truth.fields:  # a full record repeats a particle after each recoil
            daughter = truth.fields["daughter"]
            row = truth.offsets[:-1].repeat(np.diff(truth.offsets)) + daughter * wanted
            wanted &= (daughter < 0) | (pid[row] != pid)
        return truth.kept(wanted).records()

    @property
    def has_measured_tags(self) -> bool:
        """Whether stored b tags take the place of the flavour."""
        return bool({"btag", "btag_bits"} & self.layout.collections.get("jets", {}).keys())

    @property
    def has_truth(self) -> bool:
        """Whether any event of a dataset of data holds something that only a generator knows."""
        return any(ak.any(self.columns[name] != 0) for name in self.layout.signs_of_truth)

    def stored_jets(self, chosen: Ints) -> ak.Array:
        """Return the file's small jets, with their `flavour` or whether they are `tagged`."""
        return self._records("jets", chosen)

    @cached_property
    def _flow(self) -> list[Objects]:
        return [objects.read(self.columns, part) for part in self.layout.particles]

    def _read_electrons(self) -> ak.Array:
        electrons, parts = self._records("electrons"), self.layout.particles
        if self.layout.format == delphes.NAME and len(parts) > 1 and "pid" in parts[0]:
            return _with_recovered(electrons, *(part.records() for part in self._flow[:2]))
        return electrons

    def _read_overlapping_leptons(self) -> ak.Array | None:
        """Return the leptons that are not to be jets too, or None if there are none."""
        if not self.layout.overlap_removal:
            return None
        leptons = [self._read_electrons()] if "electrons" in self.layout.collections else []
        if "muons" in self.layout.collections:
            leptons.append(self._records("muons"))
        return ak.concatenate(leptons, axis=1) if leptons else None

    def _stored(self, leptons: ak.Array | None) -> StoredJets:
        collections = self.layout.collections
        small, particles = self._records("jets"), None
        large = self._records("large_jets") if "large_jets" in collections else small[:, :0]
        if "constituents" in collections:
            particles = linked(self.columns, collections["large_jets"], collections["constituents"])
            every = objects.stored(self.columns, collections["large_jets"])
            if "wanted" in every.fields:
                particles = particles[nest(every.fields["wanted"], every.offsets)]
        kind = next((kind for kind in ("track_met", "met") if kind in collections), None)
        track_met = np.stack(self.missing_momentum(kind)) if kind else np.zeros((2, self.count))
        return StoredJets.of(small, large, particles, track_met, leptons)

    def _collection(self, key: str) -> dict[str, Any]:
        if key not in self.layout.collections:
            raise InputError(f"the processor's Needs do not ask for the {key}")
        return self.layout.collections[key]

    def _records(self, key: str, chosen: Ints | None = None) -> ak.Array:
        collection = self._collection(key)
        found = objects.read(self.columns, collection, chosen)
        for field in found.fields.keys() & MOMENTUM:
            if not np.isfinite(found.fields[field]).all():
                name = collection.get(field) or collection["energy"]
                raise BadValuesError(f"a value of {name} is NaN or infinite")
        return found.records()

    def _one_per_event(self, name: str, entry: int = 0) -> Floats:
        values = self.columns[name]
        if values.ndim > 1:
            values = ak.flatten(values[:, entry : entry + 1])
        values = objects.numbers(values, name)
        if len(values) != self.count or not np.isfinite(values).all():
            raise BadValuesError(f"{name} must hold one finite number per event")
        return np.asarray(values, np.float64)


def _with_recovered(electrons: ak.Array, tracks: ak.Array, photons: ak.Array) -> ak.Array:
    is_electron = (abs(tracks.pid) == _ELECTRON) & (tracks.pt > _LEPTON_PT)
    # Most events have no more such tracks than electrons, and need no cone.
    short = ak.to_numpy(ak.sum(is_electron, axis=1) > ak.num(electrons))
    tracks, is_electron = tracks[electrons.fields][short], is_electron[short]
    found = recovered(tracks[is_electron], electrons[short], tracks[~is_electron], photons[short])
    counts = np.zeros(len(short), int)
    counts[short] = ak.num(found)
    return ak.concatenate([electrons, ak.unflatten(ak.flatten(found), counts)], axis=1)


@kernel
def _interleave(
    values: Floats, offsets: Ints, events: Ints, collection: int, merged: Floats
) -> None:
    """Copy one collection's values to their places among all collections', event by event."""
    position = 0
    for event in events:
        for other in range(len(offsets)):
            start, stop = offsets[other, event], offsets[other, event + 1]
            if other == collection:
                source, target = values[start:stop], merged[position:]
                for i in range(len(source)):
                    target[i] = source[i]
            position += stop - start
