"""What a dataset's files show about its normalisation. A result stores it, for `limit`."""

import collections
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from coffea_recast.processors.fileset import Dataset
from coffea_recast.processors.sample_duplicates import (
    Hashes,
    describe_repeated_events,
    validate_distinct_files,
    validate_distinct_parts,
)
from coffea_recast.processors.sample_energy import estimate_min_sqrt_s
from coffea_recast.processors.sample_inspection import ChunkEvidence
from coffea_recast.processors.sample_mixing import describe_mixture, validate_single_sample
from coffea_recast.processors.sample_probe import BookkeepingSource, FileProbe
from coffea_recast.processors.sample_skims import describe_edge, is_partition

Chunks = Sequence[tuple[str, ChunkEvidence]]
"""Each chunk's evidence, after its file's name."""

TYPED_PRECISION = 1e-3
_MAX_POOLED_FILES = 20


@dataclass(frozen=True)
class SampleEvidence:
    """Independent of the metadata. The defaults stand for files that show nothing."""

    event_count: int | None = None
    """In the files."""
    generated_event_count: float | None = None
    """From the files' bookkeeping, or estimated from their event numbers."""
    bookkeeping: str | None = None
    """The `BookkeepingSource` that all files have."""
    recorded_sum_weights: float | None = None
    recorded_xsec_pb: float | None = None
    is_complete: bool = False
    """Whether the files hold every event that their bookkeeping counts."""
    is_external: bool = False
    """Whether `simulate` read events of unknown origin, such as a HepMC file's."""
    is_consecutive: bool = False
    """Whether all files have event numbers without gaps."""
    skim: str | None = None
    mixture: str | None = None
    duplicates: str | None = None
    """Each of these three describes what was found."""
    min_sqrt_s: float | None = None
    """In GeV, from the momenta."""

    @classmethod
    def from_probes(cls, probes: Sequence[FileProbe]) -> SampleEvidence:
        """Combine the probes of all files. An empty file of a skim still has its bookkeeping."""
        probes = [probe for probe in probes if probe.entries or probe.bookkeeping]
        records = [probe.bookkeeping for probe in probes if probe.bookkeeping]
        sources = {record.source for record in records}
        source = sources.pop() if len(sources) == 1 and len(records) == len(probes) else None
        totals = records if source else []
        sum_weights = _sum_if_known([record.sum_weights for record in totals])
        luminosity = _sum_if_known([record.luminosity for record in totals])

        numberings = [probe.numbering for probe in probes if probe.numbering]
        is_numbered = 0 < len(numberings) == len(probes)
        is_partitioned = is_numbered and is_partition(numberings)
        is_complete = bool(source) and all(
            probe.bookkeeping and probe.bookkeeping.event_count == probe.entries for probe in probes
        )
        event_count = sum(probe.entries for probe in probes)
        is_split = is_partitioned and any(numbering.has_gaps for numbering in numberings)
        generated_event_count = _sum_if_known([*map(_estimate_generated_events, probes)])
        return cls(
            event_count=event_count,
            generated_event_count=event_count if is_split else generated_event_count,
            bookkeeping=source and source.value,
            recorded_sum_weights=sum_weights,
            recorded_xsec_pb=sum_weights / luminosity if sum_weights and luminosity else None,
            is_complete=is_complete,
            is_external=any(record.is_external for record in records),
            is_consecutive=is_partitioned
            or (is_numbered and not any(numbering.has_gaps for numbering in numberings)),
            skim=None if is_complete or is_split else _describe_skim(probes),
            mixture=None if is_split else describe_mixture(probes),
        )

    @property
    def is_whole_simulation(self) -> bool:
        """Whether all files are as `simulate` wrote them."""
        return self.is_complete and self.bookkeeping == BookkeepingSource.SIMULATE

    def has_sum_weights(self, sum_weights: float) -> bool:
        """Tell whether the bookkeeping has this sum, to the precision of a typed number."""
        return math.isclose(self.recorded_sum_weights or 0, sum_weights, rel_tol=TYPED_PRECISION)


def validate_probes(dataset: Dataset, probes: Sequence[FileProbe]) -> None:
    """Raise InputError if the files are of different samples, or of overlapping parts of one."""
    if dataset.metadata.role != "data":
        validate_single_sample([probe for probe in probes if probe.entries])
    validate_distinct_parts(probes)


def validate_chunks(datasets: Sequence[Dataset], chunks: Mapping[str, Chunks]) -> None:
    """Raise InputError if two files share events. All datasets of data are added up."""
    groups: dict[str, list[tuple[str, ChunkEvidence]]] = collections.defaultdict(list)
    for dataset in datasets:
        groups["" if dataset.metadata.role == "data" else dataset.name] += chunks[dataset.name]
    for group in groups.values():
        validate_distinct_files(_group_hashes(group))


def collect_evidence(probes: Sequence[FileProbe], chunks: Chunks) -> SampleEvidence:
    """Return the evidence of a dataset that has been read."""
    return replace(
        SampleEvidence.from_probes(probes),
        duplicates=describe_repeated_events(_group_hashes(chunks)),
        min_sqrt_s=estimate_min_sqrt_s(np.sum([chunk.energy_counts for _, chunk in chunks], 0)),
    )


def _group_hashes(chunks: Chunks) -> dict[str, Hashes]:
    parts = collections.defaultdict(list)
    for name, chunk in chunks:
        parts[name].append(chunk.event_hashes)
    return {name: np.concatenate(parts[name]) for name in sorted(parts)}


def _sum_if_known(values: Sequence[float | None]) -> float | None:
    return None if not values or None in values else math.fsum(value or 0 for value in values)


def _estimate_generated_events(probe: FileProbe) -> float | None:
    if probe.bookkeeping and probe.bookkeeping.event_count is not None:
        return probe.bookkeeping.event_count
    return round(probe.entries * probe.numbering.mean_step) if probe.numbering else None


def _describe_skim(probes: Sequence[FileProbe]) -> str | None:
    unrecorded = []
    for probe in probes:
        record, numbering = probe.bookkeeping, probe.numbering
        if record and record.event_count is not None:
            if record.event_count > probe.entries:
                return (
                    f"{probe.name} holds {probe.entries} of the {record.event_count} events that "
                    f"its {record.source} record counts"
                )
        elif numbering and numbering.has_gaps:
            return (
                f"the event numbers of {probe.name} have gaps ({numbering.count} events from "
                f"{numbering.first} to {numbering.last})"
            )
        elif probe.entries:
            unrecorded.append(probe.variables)
    pooled = unrecorded[:_MAX_POOLED_FILES]
    names = set.intersection(*map(set, pooled)) if pooled else set()
    return describe_edge({n: np.concatenate([part[n] for part in pooled]) for n in names})
