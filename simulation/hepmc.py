"""HepMC 2 and 3 text files, which go straight to the detector."""

import contextlib
import hashlib
import io
import itertools
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from coffea_recast.simulation import streams
from coffea_recast.simulation.extra import require
from coffea_recast.simulation.hepmc_weights import find_nominal_weight
from coffea_recast.simulation.records import BEAM, STABLE, Generated, events_of, select_events
from coffea_recast.simulation.sources import BATCH, Part, Sink, Tally
from coffea_recast.simulation.species import Species, find_species, get_default_pythia
from coffea_recast.taggers.compiled import Bools, Floats
from coffea_recast.taggers.errors import InputError
from coffea_recast.taggers.particles import offsets_of

_EVENT_START = b"\nE "
_FILE_END = b"END_EVENT_LISTING"
# Version 2 repeats its quoted names, which may hold line breaks, in every event.
_NAMES_V2 = re.compile(rb'\nN \d+((?: +"[^"]*")+)[^\n]*')
_NAMES_V3 = re.compile(rb"\nW ([^\r\n]*)[^\n]*")
_PARTON_IDS = (*range(1, 7), 21)


@dataclass(frozen=True)
class HepMCFile(streams.EventFile):
    """A HepMC file whose last event is whole."""

    nominal_weight: str | None
    """The name that the user gave, if any."""

    def identity(self) -> str:
        """Return the content's hash and the choice of weight."""
        return repr((self.digest, self.nominal_weight))

    def parts(self, events: int | None, size: int) -> Iterator[Part]:
        """Split the file's first events into short HepMC texts."""
        count = self.wanted(events)
        texts = itertools.islice(streams.pieces(self.path, _EVENT_START), 1, 1 + count)
        return (_Reading(self, group) for group in streams.grouped(texts, size))


def open_hepmc(path: Path, name: str, nominal_weight: str | None = None) -> HepMCFile:
    """Read a file once. Its last event has the generator's best estimate of the cross section."""
    digest, header, last, events = hashlib.sha256(), b"", b"", 0
    for events, last in enumerate(streams.pieces(path, _EVENT_START)):  # noqa: B007
        digest.update(last)
        header = header or last
    if events == 0:
        raise InputError(f"{path} has no events")
    # Some generators write no closing line, but a whole file still ends with a whole line.
    if not last.endswith(b"\n") and _FILE_END not in last:
        raise InputError(f"{path} is cut off in event {events}")
    file = HepMCFile(name, {}, path, digest.hexdigest(), header, events, nominal_weight)
    ((event, names),) = _parse(file, [last])
    nominal_index = _find_nominal_index(file, names)
    xsec_pb = _get_xsec_pb(event, nominal_index)
    if not 0 < xsec_pb < math.inf:
        return replace(file, metadata={"xsec_reason": "the HepMC file states none"})
    return replace(file, metadata={"xsec_pb": xsec_pb, "xsec_source": "the HepMC file"})


def _get_xsec_pb(event: Any, weight_index: int) -> float:
    """Return a weight's cross section. A file may have just one, for all its weights."""
    if not event.cross_section:
        return 0.0
    with contextlib.suppress(IndexError, RuntimeError):
        return float(event.cross_section.xsec(weight_index) or event.cross_section.xsec())
    return float(event.cross_section.xsec())


def _get_version(header: bytes) -> int:
    return 3 if b"Asciiv3" in header else 2


def _find_nominal_index(file: HepMCFile, names: tuple[str, ...]) -> int:
    try:
        version = _get_version(file.header)
        return find_nominal_weight(names, version=version, requested=file.nominal_weight)
    except InputError as error:
        raise InputError(f"{file.path}: {error}") from None


def _read_weight_names(file: HepMCFile, text: bytes, weight_count: int) -> tuple[str, ...]:
    """Return the names of an event's weights, or nothing if the file has no names."""
    if _get_version(file.header) == 2:
        match = _NAMES_V2.search(text)
        candidates = [re.findall(rb'"([^"]*)"', match[1])] if match else []
    else:
        match = _NAMES_V3.search(file.header)
        # The separator is an escaped line break, or in some programs' output a space.
        candidates = (
            [match[1].split(b"\\|"), match[1].replace(b"\\|", b" ").split()] if match else []
        )
    for names in candidates:
        if len(names) == weight_count:
            return tuple(" ".join(name.decode(errors="replace").split()) for name in names)
    if candidates and weight_count > 1:
        raise InputError(
            f"{file.path} has {weight_count} weights in an event, but {len(candidates[0])} names"
        )
    return ()


def _parse(file: HepMCFile, texts: list[bytes]) -> Iterator[tuple[Any, tuple[str, ...]]]:
    """Yield each event with the names of its weights."""
    pyhepmc = require("pyhepmc")
    pyhepmc.Setup.print_errors = pyhepmc.Setup.print_warnings = False
    pyhepmc.Setup.debug_level = 0
    # HepMC's own readers fail on names with spaces or line breaks, so they get no names.
    bodies = [_NAMES_V2.sub(b"", text, count=1) for text in texts]
    stream = io.BytesIO(_EVENT_START.join([_NAMES_V3.sub(b"", file.header), *bodies]) + b"\n")
    version = _get_version(file.header)
    with pyhepmc.open(stream, format=f"hepmc{version}") as reader:
        for text, body in zip(texts, bodies, strict=True):
            first_line, particles = body.partition(b"\n")[0].split(), body.count(b"\nP ")
            # Version 3 announces its particles. Its reader would print a mismatch to stdout.
            whole = version == 2 or first_line[2:3] == [b"%d" % particles]
            try:
                event = reader.read() if whole else None
            except RuntimeError, ValueError:
                event = None
            if event is None or len(event.numpy.particles.id) != particles:
                number = text.partition(b" ")[0].decode(errors="replace")
                raise InputError(
                    f"{file.path} is cut off or damaged in the event numbered {number}"
                )
            event.set_units(pyhepmc.Units.GEV, pyhepmc.Units.MM)
            yield event, _read_weight_names(file, text, len(event.weights))


def _columns(event: Any) -> tuple[Generated, Floats]:
    """Return an event's record, and each particle's proper decay length in mm, or NaN."""
    data = require("pyhepmc").GenEventData()
    event.write_data(data)
    particles, pid = data.particles, data.particles["pid"]
    # A link leads from a particle (id > 0) to its end vertex (id < 0), or from a vertex onwards.
    source, target = np.asarray(data.links1), np.asarray(data.links2)
    made_at, ends_at = np.zeros((2, len(pid)), np.int64)
    made_at[target[source < 0] - 1] = -source[source < 0]
    ends_at[source[source > 0] - 1] = -target[source > 0]
    continues = np.isin((ends_at << 32) + pid, (made_at << 32) + pid) & (ends_at > 0)
    vertices = event.numpy.vertices
    positions = np.array([np.append(0.0, axis) for axis in (vertices.x, vertices.y, vertices.z)])
    momentum = np.array([particles[axis] for axis in ("px", "py", "pz", "e")])
    status, mass = particles["status"].copy(), event.numpy.particles.generated_mass
    offsets = np.array([0, len(pid)])
    position = np.ascontiguousarray(positions[:, made_at])
    distance_mm = np.linalg.norm(positions[:, ends_at] - position, axis=0)
    abs_momentum = np.linalg.norm(momentum[:3], axis=0)
    decays = (ends_at > 0) & ~continues & (abs_momentum > 0)
    ctau_mm = np.divide(
        distance_mm * mass, abs_momentum, out=np.full(len(pid), np.nan), where=decays
    )
    record = Generated._make(
        [offsets, pid.copy(), status, ~continues, *momentum, mass, *position, ()]
    )
    return record, ctau_mm


@dataclass(frozen=True)
class _Reading:
    file: HepMCFile
    texts: list[bytes]

    @property
    def events(self) -> int:
        return len(self.texts)

    def make(self, seed: int, sink: Sink) -> Tally:  # noqa: ARG002
        events = _parse(self.file, self.texts)
        weight_layouts = set()
        sqrt_s = None
        sum_weights = 0.0
        while batch := list(itertools.islice(events, BATCH)):
            rows = [list(event.weights) or [1.0] for event, _ in batch]
            weight_layouts |= {
                (len(row), names) for row, (_, names) in zip(rows, batch, strict=True)
            }
            if len(weight_layouts) > 1:
                raise InputError(
                    f"the events of {self.file.path} differ in their number of weights or its names"
                )
            ((weight_count, names),) = weight_layouts
            nominal_index = _find_nominal_index(self.file, names)
            order = sorted(range(weight_count), key=lambda index: index != nominal_index)
            weights = np.array(rows)[:, order]
            sum_weights += float(weights[:, 0].sum())
            generated = _build_batch([event for event, _ in batch])
            # Merging can leave vetoed events in the file: with a weight of 0, and not hadronised.
            is_stored = (weights[:, 0] != 0) | _is_hadronized(generated)
            if is_stored.any():
                sink(select_events(generated, is_stored), weights[is_stored], is_stored[is_stored])
            sqrt_s = sqrt_s or _get_sqrt_s(generated)
        xsec_pb = self.file.metadata.get("xsec_pb")
        luminosity = sum_weights / xsec_pb if xsec_pb else None
        return Tally(luminosity, sqrt_s, [names[index] for index in order] if names else [])


def _build_batch(events: list[Any]) -> Generated:
    records, ctau_mm = zip(*map(_columns, events), strict=True)
    offsets = offsets_of(np.array([len(record.pid) for record in records]))
    columns = list(zip(*records, strict=True))[1:-1]
    generated = Generated._make([offsets, *map(np.concatenate, columns), ()])
    species = find_species(generated.pid, generated.status == STABLE, np.concatenate(ctau_mm))
    return generated._replace(species=tuple(_infer_neutrality(s, generated) for s in species))


def _infer_neutrality(species: Species, generated: Generated) -> Species:
    """Return a stable species of unknown charge as neutral, if charge conservation requires it.

    That takes an event with more of its particles than antiparticles, as for a Majorana fermion.
    """
    if species.charge is not None or not species.is_stable:
        return species
    table = get_default_pythia().particleData
    signs = (generated.status == STABLE).astype(int) - (generated.status == BEAM)
    pdg_ids, indices = np.unique(generated.pid, return_inverse=True)
    three_charges = np.array([table.chargeType(pdg_id) for pdg_id in pdg_ids.tolist()])[indices]
    counts = np.sign(generated.pid) * (np.abs(generated.pid) == species.pdg_id)
    event_indices = events_of(generated.offsets, np.arange(len(signs)))
    net_counts, net_charges = (
        np.bincount(event_indices, signs * x) for x in (counts, three_charges)
    )
    return replace(species, charge=0.0) if net_counts.any() and not net_charges.any() else species


def _is_hadronized(generated: Generated) -> Bools:
    """Return which events have stable particles, and no parton among them."""
    is_stable = generated.status == STABLE
    is_parton = is_stable & np.isin(np.abs(generated.pid), _PARTON_IDS)
    stable_counts, parton_counts = (
        np.diff(np.searchsorted(np.flatnonzero(mask), generated.offsets))
        for mask in (is_stable, is_parton)
    )
    is_hadronized: Bools = (stable_counts > 0) & (parton_counts == 0)
    return is_hadronized


def _get_sqrt_s(generated: Generated) -> float | None:
    first_event = slice(generated.offsets[1])
    beams = generated.energy[first_event][generated.status[first_event] == BEAM]
    return 2 * float(np.sqrt(beams.prod())) if len(beams) == 2 else None
