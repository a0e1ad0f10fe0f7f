"""Making samples part by part, in a folder that a later run can resume or add to."""

import concurrent.futures
import hashlib
import json
import math
import os
import re
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import awkward as ak
import uproot

from coffea_recast import __version__
from coffea_recast.simulation.detector import Detector
from coffea_recast.simulation.extra import require
from coffea_recast.simulation.pythia import MAX_SEED
from coffea_recast.simulation.rootfile import TREE, PartLabel, make_file, read_note
from coffea_recast.simulation.sources import Part, Source
from coffea_recast.simulation.streams import EventFile
from coffea_recast.taggers.errors import InputError

FILESET = "fileset.json"
EVENTS_PER_FILE = 1000
_SUBSET_SUFFIX = ".subset"


@dataclass(frozen=True)
class _Job:
    part: Part
    seed: int
    path: Path
    label: PartLabel


def simulate(
    sources: Sequence[Source],
    folder: Path,
    *,
    events: int | None = None,
    seed: int = 0,
    detector: Detector | None = None,
    events_per_file: int = EVENTS_PER_FILE,
    executor: concurrent.futures.Executor | None = None,
    workers: int = 1,
    progress: Callable[[int], object] = lambda _events: None,
    write_fileset: bool = True,
) -> dict[str, Any]:
    """Make each source's ROOT files, and add its dataset to the folder's `fileset.json`.

    Args:
        sources: As `read_sources` returns them.
        folder: Where to write. Finished files with the same settings are kept and used.
        events: Per sample. By default 10,000, or all of an event file's.
        seed: With a sample's name and `events_per_file`, it fixes every event.
        detector: By default the ATLAS figures.
        events_per_file: The size of one worker's task.
        executor: Runs the tasks, by default in this process. Its workers need no shared disk.
        workers: How many tasks the executor runs at a time.
        progress: Is told the number of events of each finished task.
        write_fileset: Whether to touch `fileset.json` at all.

    Returns:
        The fileset's entries for these sources.
    """
    if min(events_per_file, workers, 1 if events is None else events) < 1:
        raise InputError("events, events_per_file and workers must be at least 1")
    detector = detector or Detector.load()
    for module in ("pythia8mc", "particle"):
        require(module)
    shared = (seed, events_per_file, detector.model_dump_json(), __version__, version("pythia8mc"))
    settings = {source.name: _digest(source.identity(), *shared)[:12] for source in sources}
    if write_fileset:
        _read_fileset(folder, settings)
    plans = [source.parts(events, events_per_file) for source in sources]
    files: dict[str, list[Path]] = {source.name: [] for source in sources}

    def unfinished() -> Iterator[_Job]:
        for source, parts in zip(sources, plans, strict=True):
            name = source.name
            description = source.describe_sample()
            sample = description and _digest(description, detector.model_dump_json())[:12]
            first_seed = int(_digest(name, seed), 16)
            hard_seed = int(source.digest, 16) if isinstance(source, EventFile) else first_seed
            for index, part in enumerate(parts):
                path = _select_part_path(folder / f"{name}-{settings[name]}", index, part.events)
                files[name].append(path)
                if path.exists():
                    progress(read_note(path).events)
                else:
                    yield _Job(
                        part,
                        1 + (first_seed + index) % MAX_SEED,
                        path,
                        PartLabel(sample, hard_seed % MAX_SEED, index),
                    )

    for job, content in _results(unfinished(), detector, executor, workers):
        _rename_smaller_parts(job.path)
        _write_whole(job.path, content)
        progress(job.part.events)

    made = {s.name: _dataset(s, files[s.name], folder, seed, settings[s.name]) for s in sources}
    return _add_to_fileset(made, folder, settings) if write_fileset else made


def _list_part_sizes(directory: Path, index: int) -> dict[Path, int]:
    """Return the number of events that each ROOT file of a part was made for."""
    matches = (re.fullmatch(r"\d+-(\d+)\.root", p.name) for p in directory.glob(f"{index:05}-*"))
    return {directory / match[0]: int(match[1]) for match in matches if match}


def _select_part_path(directory: Path, index: int, events: int) -> Path:
    """Return a part's path. Only the largest version of a part is named `*.root`.

    A smaller one repeats its first events, which a glob over the directory would count twice.
    """
    path = directory / f"{index:05}-{events}.root"
    if events < max(_list_part_sizes(directory, index).values(), default=0):
        return path if path.exists() else path.with_name(path.name + _SUBSET_SUFFIX)
    return path


def _rename_smaller_parts(path: Path) -> None:
    """Make room for a new version of a part, without deleting the earlier ones."""
    if path.suffix != _SUBSET_SUFFIX:
        for earlier in _list_part_sizes(path.parent, int(path.name.partition("-")[0])):
            earlier.replace(earlier.with_name(earlier.name + _SUBSET_SUFFIX))


def _add_to_fileset(made: dict[str, Any], folder: Path, settings: dict[str, str]) -> dict[str, Any]:
    fileset = _read_fileset(folder, settings)
    for name, dataset in made.items():
        if name not in fileset:
            fileset[name] = dataset
        elif fileset[name].get("files") != dataset["files"]:
            metadata = _merge_metadata(fileset[name]["metadata"], dataset["metadata"])
            fileset[name] = fileset[name] | dataset | {"metadata": metadata}
    _write_whole(folder / FILESET, (json.dumps(fileset, indent=2) + "\n").encode())
    return {name: fileset[name] for name in made}


def _merge_metadata(previous: dict[str, Any], current: dict[str, Any]) -> dict[str, Any]:
    """Return the user's edits in `previous`, with the values that depend on the files updated."""
    updated_keys = {"sum_weights", "simulation"}
    previous_xsec_pb = previous.get("xsec_pb")
    if (
        previous_xsec_pb
        and previous["simulation"].get("xsec_pb", previous_xsec_pb) == previous_xsec_pb
    ):
        updated_keys.add("xsec_pb")
    return current | {key: value for key, value in previous.items() if key not in updated_keys}


def _digest(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()


def _results(
    jobs: Iterator[_Job],
    detector: Detector,
    executor: concurrent.futures.Executor | None,
    workers: int,
) -> Iterator[tuple[_Job, bytes]]:
    """Yield finished jobs. Few are under way at a time, for a job may hold a file's events."""
    if executor is None:
        yield from ((job, make_file(job.part, detector, job.seed, job.label)) for job in jobs)
        return
    running: dict[concurrent.futures.Future[bytes], _Job] = {}
    while True:
        for job in jobs:
            running[executor.submit(make_file, job.part, detector, job.seed, job.label)] = job
            if len(running) >= 2 * workers:
                break
        if not running:
            return
        done, _ = concurrent.futures.wait(running, return_when=concurrent.futures.FIRST_COMPLETED)
        for future in done:
            yield running.pop(future), future.result()


def _write_whole(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_name(f".unfinished-{uuid.uuid4().hex}")
    try:
        with unfinished.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)


def _read_fileset(folder: Path, settings: dict[str, str]) -> dict[str, Any]:
    """Return the folder's datasets, if none of them is in the way of those to be made."""
    path = folder / FILESET
    if any(parent.is_file() for parent in path.parents):
        raise InputError(f"a file is in the way of the folder {folder}: choose another --out")
    if not path.exists():
        return {}
    try:
        fileset = dict(json.loads(path.read_bytes()).items())
        clashes = [
            name
            for name in settings.keys() & fileset.keys()
            if fileset[name]["metadata"]["simulation"]["settings"] != settings[name]
        ]
    except ValueError, AttributeError, KeyError, TypeError:
        raise InputError(f"{path} is in the way: move it or choose another --out") from None
    if clashes:
        raise InputError(
            f"{path} already has {min(clashes)}, made with another seed, input, detector, file size"
            " or version: remove that entry or choose another --out"
        )
    return fileset


def _written_weight(path: Path) -> float:
    """Return the sum over a file's events, which is less than its note's after a filter."""
    with uproot.open({path: TREE}) as tree:
        return math.fsum(ak.ravel(tree["Event.Weight"].array()).tolist())


def _dataset(
    source: Source, paths: list[Path], folder: Path, seed: int, settings: str
) -> dict[str, Any]:
    notes = {path.relative_to(folder).as_posix(): read_note(path) for path in paths}
    first = next((note for note in notes.values() if note.events), next(iter(notes.values())))
    sum_weights = sum(note.sum_weights for note in notes.values())
    if not sum_weights > 0:
        raise InputError(f"the weights of {source.name} sum to {sum_weights:g}: use more events")
    luminosity = sum(note.luminosity or 0 for note in notes.values())
    metadata = {
        "role": "signal",
        "xsec_pb": sum_weights / luminosity if luminosity > 0 else None,
        "sum_weights": sum_weights,
        "sqrt_s": first.sqrt_s and round(first.sqrt_s, 2),
    } | source.metadata
    metadata["simulation"] = {
        "events": sum(note.events for note in notes.values()),
        "complete": math.isclose(sum(map(_written_weight, paths)), sum_weights, rel_tol=1e-6),
        "seed": seed,
        "xsec_source": metadata.pop("xsec_source", None),
        "xsec_order": metadata.pop("xsec_order", None),
        "xsec_reason": metadata.pop("xsec_reason", None),
        "xsec_pb": metadata["xsec_pb"],  # a reader can then tell a user's own value from this one
        "nominal_weight": next(iter(first.weight_names), None),
        "weight_names": first.weight_names,
        "settings": settings,
    }
    return {
        "files": {name: TREE for name, note in notes.items() if note.events},
        "metadata": {key: value for key, value in metadata.items() if value is not None},
    }
