"""Running a processor over datasets."""

import collections
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Protocol

from coffea_recast.processors import planning
from coffea_recast.processors.checkpoints import Checkpoints
from coffea_recast.processors.chunks import Chunk, Unreadable, outputs
from coffea_recast.processors.executors import Workers
from coffea_recast.processors.fileset import Dataset
from coffea_recast.processors.formats.layout import Needs
from coffea_recast.processors.processed import Lost, Processed
from coffea_recast.processors.sample_evidence import (
    collect_evidence,
    validate_chunks,
    validate_probes,
)
from coffea_recast.processors.sample_inspection import ChunkEvidence, InspectingProcessor
from coffea_recast.processors.survey import FileSurvey
from coffea_recast.processors.tally import Tally
from coffea_recast.processors.versions import versions
from coffea_recast.taggers.errors import InputError


class SearchProcessor(Protocol):
    """A coffea processor that returns `{dataset: Tally}`, and says beforehand what it reads.

    It gets checkpoints if it has `settings`: JSON's types, which differ whenever its results would.
    """

    def needs(self, role: str) -> Needs:
        """Say what is read from a dataset of this role."""


def process(
    datasets: Sequence[Dataset],
    processor: SearchProcessor,
    workers: Workers,
    *,
    chunksize: int | None = None,
    checkpoints: Path | None = None,
    skip_bad_files: bool = False,
    announce: Callable[[str], object] = lambda _line: None,
) -> list[Processed]:
    """Check every file, then process all.

    Args:
        datasets: As `read_inputs` returns them.
        processor: Is sent to the workers.
        workers: From `start_workers`.
        chunksize: Events in a task.
        checkpoints: A folder for finished chunks, which a later call does not read again.
        skip_bad_files: List what cannot be read as lost. Otherwise any error stops the run.
        announce: Is told what is unusual about how a dataset is read, before any is.
    """
    checked = planning.check(datasets, workers, processor.needs, skip_bad_files=skip_bad_files)
    for one in checked:
        validate_probes(one.dataset, one.probes)
        for origin in (origin for origin in one.origins if not origin.is_usual):
            announce(f"{one.dataset.name}: {origin}")
        needs = processor.needs(one.dataset.metadata.role)
        for kind in needs.variations * (not needs.is_data):
            if kind not in one.files[0].layout.variations:
                announce(f"{one.dataset.name}: no {kind} weights are known, so none is varied")
    settings = getattr(processor, "settings", None)
    sums = _Sums(Checkpoints(checkpoints, settings) if checkpoints and settings else None)
    share = planning.fair_share(checked, workers)
    chunks = [
        chunk
        for one in checked
        for file in one.files
        for gap in sums.restore(one.dataset, file)
        for chunk in one.chunks(file, *gap, chunksize, share)
    ]
    if restored := sum(tally.cutflow.events[0] for tally in sums.tallies.values()):
        announce(f"{restored} events are taken from the checkpoints in {checkpoints}")
    lost = {one.dataset.name: list(one.lost) for one in checked}
    results = outputs(chunks, InspectingProcessor(processor), workers)
    for chunk, output in planning.shown(results, "Processing", len(chunks), "chunk"):
        if not isinstance(output, Unreadable):
            sums.add(chunk, *output)
        elif skip_bad_files:
            lost[chunk.dataset] += [Lost(chunk.file.name, chunk.start, chunk.stop, output.reason)]
        else:
            raise InputError(f"{chunk}: {output.reason}")

    validate_chunks(datasets, sums.evidence)
    processed = []
    for one in checked:
        missed = tuple(sorted(lost[one.dataset.name], key=lambda part: (part.file, part.start)))
        if one.dataset.name not in sums.tallies:
            raise planning.nothing_readable(one.dataset, missed[0])
        stamps = {file.name: file.stamp for file in one.files}
        provenance = {"versions": versions(), "settings": settings, "inputs": stamps}
        tally = sums.tallies[one.dataset.name]
        evidence = collect_evidence(one.probes, sums.evidence[one.dataset.name])
        provenance["evidence"] = asdict(evidence)
        processed.append(Processed(one.dataset, tally, one.sqrt_s, one.origins, missed, provenance))
    if sums.checkpoints:
        sums.checkpoints.drop_unused()
    return processed


class _Sums:
    """Each dataset's sum over the chunks that are finished, in this run or an earlier one."""

    def __init__(self, checkpoints: Checkpoints | None) -> None:
        self.checkpoints = checkpoints
        self.tallies: dict[str, Tally] = {}
        self.evidence: dict[str, list[tuple[str, ChunkEvidence]]] = collections.defaultdict(list)

    def restore(self, dataset: Dataset, file: FileSurvey) -> Iterator[tuple[int, int]]:
        """Add a file's checkpoints, and yield the ranges of events that they leave."""
        done = None
        if saved := self.checkpoints:
            key = saved.key((file, dataset.metadata.role))
            for start, stop, tally, evidence in saved.finished(key):
                if start > (done or 0):
                    yield done or 0, start
                self._include(dataset.name, file, tally, evidence)
                done = stop
        if done != file.entries:
            yield done or 0, file.entries

    def add(self, chunk: Chunk, tally: Tally, evidence: ChunkEvidence) -> None:
        """Add a chunk's sums, and save them."""
        if saved := self.checkpoints:
            saved.save(
                saved.key((chunk.file, chunk.role)), chunk.start, chunk.stop, tally, evidence
            )
        self._include(chunk.dataset, chunk.file, tally, evidence)

    def _include(self, name: str, file: FileSurvey, tally: Tally, evidence: ChunkEvidence) -> None:
        self.evidence[name].append((file.name, evidence))
        self.tallies[name] = self.tallies[name] + tally if name in self.tallies else tally
