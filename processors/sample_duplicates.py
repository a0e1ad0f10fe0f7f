"""Events that a dataset holds twice, found by their content: event numbers restart in each job."""

from collections.abc import Mapping, Sequence

import awkward as ak
import numpy as np
import numpy.typing as npt

from coffea_recast.processors.formats.events import Events
from coffea_recast.processors.sample_probe import FileProbe
from coffea_recast.taggers.errors import InputError
from coffea_recast.taggers.particles import offsets_of

Hashes = npt.NDArray[np.uint64]

# Each chunk keeps its smallest hashes, so two copies of an event are kept or dropped together.
_MAX_HASHES_PER_CHUNK = 4096
_MIN_HASHED_VALUES = 6  # fewer of NanoAOD's truncated floats can be equal by chance
_MAX_DUPLICATE_FRACTION = 1e-3
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def hash_events(events: Events) -> Hashes:
    """Return hashes of a chunk's reconstructed events, and of its generated events."""
    layout = events.layout
    jets = [layout.collections.get(key, {}) for key in ("jets", "large_jets")]
    collections = layout.particles[:1] or jets
    branches = [part[field] for part in collections for field in ("pt", "phi") if field in part]
    reconstructed = _hash_branches(events, branches)[:_MAX_HASHES_PER_CHUNK]
    if "partons" not in layout.collections:
        return reconstructed
    # These match where one generator seed was used twice, with different detector smearing.
    generated = _hash_branches(events, [layout.collections["partons"]["phi"]])
    generated, counts = np.unique(generated, return_counts=True)
    return np.concatenate([reconstructed, generated[counts == 1][:_MAX_HASHES_PER_CHUNK]])


def _hash_branches(events: Events, branches: Sequence[str]) -> Hashes:
    """Return the sorted hashes of those events that have enough values."""
    hashes, value_counts = np.zeros(events.count, np.uint64), np.zeros(events.count, int)
    for branch in branches:
        values = events.columns[branch]
        counts = ak.to_numpy(ak.num(values))
        bits = np.array(ak.to_numpy(ak.flatten(values)), np.float32).view(np.uint32)
        mixed = bits * _MULTIPLIER
        mixed ^= mixed >> np.uint64(29)
        if len(mixed):
            hashes[counts > 0] += np.add.reduceat(mixed, offsets_of(counts)[:-1][counts > 0])
        value_counts += counts
    return np.sort(hashes[value_counts >= _MIN_HASHED_VALUES])


def validate_distinct_parts(probes: Sequence[FileProbe]) -> None:
    """Raise InputError if two files of `simulate` start with the same generated events."""
    names: dict[str, str] = {}
    for probe in probes:
        if probe.part_id and names.setdefault(probe.part_id, probe.name) != probe.name:
            raise _make_overlap_error(names[probe.part_id], probe.name)


def validate_distinct_files(hashes_by_file: Mapping[str, Hashes]) -> None:
    """Raise InputError, naming both, if two files share events."""
    if len(hashes_by_file) < 2:
        return
    names, distinct = list(hashes_by_file), [*map(np.unique, hashes_by_file.values())]
    sizes = np.array([*map(len, distinct)])
    hashes = np.concatenate(distinct)
    order = np.argsort(hashes, kind="stable")
    file_indices = np.arange(len(names)).repeat(sizes)[order]
    repeats = np.flatnonzero(np.diff(hashes[order]) == 0)
    pairs = np.column_stack([file_indices[repeats], file_indices[repeats + 1]])
    for pair, count in zip(*np.unique(pairs, axis=0, return_counts=True), strict=True):
        if count > _MAX_DUPLICATE_FRACTION * sizes[pair].min():
            raise _make_overlap_error(names[pair[0]], names[pair[1]])


def describe_repeated_events(hashes_by_file: Mapping[str, Hashes]) -> str | None:
    """Name a file that holds some of its own events twice."""
    for name, hashes in hashes_by_file.items():
        if len(hashes) - len(np.unique(hashes)) > _MAX_DUPLICATE_FRACTION * len(hashes):
            return f"{name} holds duplicate events"
    return None


def _make_overlap_error(first_name: str, second_name: str) -> InputError:
    return InputError(
        f"{first_name} and {second_name} hold the same events, which would be counted twice: "
        "remove one of them"
    )
