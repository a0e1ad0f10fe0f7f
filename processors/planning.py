"""Checking every file of a run, before any is processed."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from coffea.util import rich_bar

from coffea_recast.processors.chunks import Chunk
from coffea_recast.processors.executors import Workers
from coffea_recast.processors.fileset import Dataset
from coffea_recast.processors.formats.layout import Needs, Origin
from coffea_recast.processors.processed import Lost, same_energy
from coffea_recast.processors.sample_probe import FileProbe
from coffea_recast.processors.survey import SECONDS_TO_OPEN, FileSurvey, Request, survey_file
from coffea_recast.taggers.errors import InputError


@dataclass(frozen=True)
class Checked:
    """A dataset's usable files, and the others."""

    dataset: Dataset
    files: list[FileSurvey]
    lost: list[Lost]
    sqrt_s: float | None
    probes: list[FileProbe]
    """Of all usable files, the empty ones included."""

    @property
    def origins(self) -> tuple[Origin, ...]:
        """Each way in which the files are read."""
        return tuple(dict.fromkeys(file.layout.origin for file in self.files))

    def chunks(
        self, file: FileSurvey, start: int, stop: int, chunksize: int | None, fair_share: float
    ) -> list[Chunk]:
        """Cut some events of one of the files into chunks."""
        about = self.dataset.name, self.dataset.metadata.role, file
        return [Chunk(*about, *ends) for ends in file.ranges(start, stop, chunksize, fair_share)]


def check(
    datasets: Sequence[Dataset],
    workers: Workers,
    needs: Callable[[str], Needs],
    *,
    skip_bad_files: bool = False,
) -> list[Checked]:
    """Check every file for what a dataset of its role needs."""
    requests = {}
    for dataset in datasets:
        how = json.dumps(dataset.metadata.branches or {}), needs(dataset.metadata.role)
        requests[dataset.name] = [Request(*file, *how) for file in dataset.trees.items()]
    distinct = list(dict.fromkeys(request for own in requests.values() for request in own))
    results = workers.results(survey_file, distinct, seconds=SECONDS_TO_OPEN * len(distinct))
    surveys = {}
    for request, found in shown(results, "Checking", len(distinct), "file"):
        if isinstance(found, str) and not skip_bad_files:
            raise InputError(f"{request.name}: {found}")
        surveys[request] = found
    return [_checked(d, {r.name: surveys[r] for r in requests[d.name]}) for d in datasets]


def fair_share(checked: Sequence[Checked], workers: Workers) -> float:
    """Return the number of events for each worker."""
    return sum(file.entries for one in checked for file in one.files) / workers.count


def shown(results: Iterable[Any], stage: str, total: int, unit: str) -> Iterator[Any]:
    """Yield the results under coffea's progress bar."""
    with rich_bar() as bar:
        task = bar.add_task(stage, total=total, unit=unit)
        for result in results:
            yield result
            bar.advance(task)


def nothing_readable(dataset: Dataset, first: Lost) -> InputError:
    """Return the error for a dataset that has lost all of its events."""
    return InputError(
        f"nothing of dataset {dataset.name!r} can be read: {first.file}: {first.reason}"
    )


def _checked(dataset: Dataset, surveys: dict[str, FileSurvey | str]) -> Checked:
    lost = [Lost(name, 0, None, why) for name, why in surveys.items() if isinstance(why, str)]
    usable = [file for file in surveys.values() if isinstance(file, FileSurvey)]
    probes = [file.probe for file in usable if file.probe]
    usable = [replace(file, probe=None) for file in usable]  # each chunk carries its file
    # An empty file adds nothing, and cannot show how it would be read.
    files = [file for file in usable if file.entries]
    if lost and not files:
        raise nothing_readable(dataset, lost[0])
    for file in files:
        if bool(file.layout.weight) != bool(files[0].layout.weight):
            raise InputError(f"only one of {file.name} and {files[0].name} has event weights")
        if file.layout.variations != files[0].layout.variations:
            raise InputError(f"{file.name} and {files[0].name} differ in their generator weights")
    return Checked(dataset, files or usable[:1], lost, _collision_energy(dataset, files), probes)


def _collision_energy(dataset: Dataset, files: list[FileSurvey]) -> float | None:
    claims = {"the metadata": dataset.metadata.sqrt_s} | {f.name: f.sqrt_s for f in files}
    known = [(source, energy) for source, energy in claims.items() if energy is not None]
    for source, energy in known:
        if not same_energy(energy, known[0][1]):
            raise InputError(
                f"dataset {dataset.name!r}: {source} has sqrt_s = {energy:g} GeV, "
                f"but {known[0][0]} has {known[0][1]:g} GeV"
            )
    return known[0][1] if known else None
