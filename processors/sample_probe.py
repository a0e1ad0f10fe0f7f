"""What one file shows about the sample that it belongs to, from a few small branches."""

import contextlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import PurePosixPath
from typing import Any

import awkward as ak
import numpy as np

from coffea_recast.processors.formats import delphes, nanoaod
from coffea_recast.processors.formats.branch_maps import find
from coffea_recast.processors.formats.columns import Columns
from coffea_recast.processors.formats.events import Events
from coffea_recast.processors.formats.layout import Layout
from coffea_recast.processors.formats.source import Source
from coffea_recast.processors.formats.tables import Table
from coffea_recast.processors.sample_skims import (
    HT,
    LARGE_JET_COUNT,
    LEADING_JET_PT,
    LEADING_LARGE_JET_PT,
    LEPTON_COUNT,
    MET,
    SMALL_JET_COUNT,
    EventNumbering,
)
from coffea_recast.taggers.compiled import Floats

WEIGHT = "the absolute event weight"
_MAX_PROBED_EVENTS = 500
_MAX_NUMBERED_EVENTS = 20_000
_DELPHES_NUMBER = "Event.Number"
_OTHER_NUMBERS = ("event", "eventNumber", "EventInfoAuxDyn.eventNumber")
_CHANNEL_NUMBERS = ("EventInfoAuxDyn.mcChannelNumber", "mcChannelNumber")
_SIMULATED_PATH = re.compile(r"(?P<directory>(?P<name>.+)-[0-9a-f]{12})/(?P<index>\d{5})-\d+\.root")
# In version 0.1.0, only these names fix the process. Others are those of input files.
_NAMED_PROCESS = re.compile(
    r"(gluino|neutralino-jet|qcd-jet|qcd|ggf|vbf|wprime|zprime|graviton)_[1-9]\d+.*"
    r"|(multijet|wjets|zjets)(_[1-9]\d+.*)?|(ttbar|diboson)(_all|_leptonic)?"
)


class BookkeepingSource(StrEnum):
    """The part of a file that counts its generated events."""

    SIMULATE = "simulate"
    RUNS = "Runs"


@dataclass(frozen=True)
class Bookkeeping:
    """A file's record of the events that were generated for it."""

    source: BookkeepingSource
    event_count: int | None
    sum_weights: float | None
    luminosity: float | None = None
    """The sum of weights per pb of the generator's cross section."""
    is_external: bool = False
    """Whether `simulate` read events of unknown origin, which may have been filtered before."""


@dataclass(frozen=True)
class FileProbe:
    """One file's evidence. A field is None or empty where the file does not show it."""

    name: str
    entries: int
    bookkeeping: Bookkeeping | None = None
    sample_ids: dict[str, str] = field(default_factory=dict)
    """By kind of identifier. Two files with different values of one kind are different samples."""
    part_id: str | None = None
    """Equal for files that start with the same generated events."""
    numbering: EventNumbering | None = None
    variables: dict[str, Floats] = field(default_factory=dict)
    """Of the first events."""


def probe_file(name: str, table: Table, directory: Any, layout: Layout, branches: str) -> FileProbe:
    """Read a file's evidence. `directory` is its ROOT directory, or None for Parquet."""
    entries = min(table.entries, _MAX_PROBED_EVENTS)
    columns = Columns(table.paths, lambda path: table.read(path, 0, entries))
    record = table.simulation_metadata or {}
    sample_ids, part_id = _identify_simulated_file(name, record)
    bookkeeping = None if directory is None else _read_runs(directory, layout)
    # A merged file holds more events than the record of any one part.
    if record and record["events"] >= table.entries:
        totals = record["events"], record["sum_weights"], record.get("luminosity")
        is_external = not record.get("sample", record.get("luminosity"))
        bookkeeping = Bookkeeping(BookkeepingSource.SIMULATE, *totals, is_external)
    numbering, variables = None, {}
    # Damaged baskets and NaN are reported for the chunk that holds them, if a search reads them.
    with contextlib.suppress(Exception):
        numbering = _read_numbering(table, columns, layout)
    with contextlib.suppress(Exception):
        if layout.weight and (branch := columns.first(_CHANNEL_NUMBERS)):
            sample_ids["mcChannelNumber"] = str(ak.ravel(columns[branch])[0])
    with contextlib.suppress(Exception):
        variables[WEIGHT] = abs(Events(columns, layout, entries).weights())
    with contextlib.suppress(Exception):
        variables |= _read_variables(Source.of(columns, branches))
    return FileProbe(name, table.entries, bookkeeping, sample_ids, part_id, numbering, variables)


def _identify_simulated_file(
    name: str, record: Mapping[str, Any]
) -> tuple[dict[str, str], str | None]:
    """Return the `sample_ids` and `part_id`. Version 0.1.0 has them only in a file's path."""
    if not record:
        return {}, None
    sample_ids = {"sample": record["sample"]} if record.get("sample") else {}
    match = _SIMULATED_PATH.fullmatch("/".join(PurePosixPath(name).parts[-2:]))
    if record.get("seed") is not None:
        return sample_ids, f"{record['sample']}/{record['seed']}/{record['part_index']}"
    if match and _NAMED_PROCESS.fullmatch(match["name"]):
        sample_ids["process"] = match["name"]
    return sample_ids, f"{match['directory']}/{match['index']}" if match else None


def _read_runs(directory: Any, layout: Layout) -> Bookkeeping | None:
    """Read NanoAOD's totals, which skimming tools copy unchanged."""
    if "Runs" not in directory.keys(filter_classname=["TTree", "*RNTuple"], cycle=False):
        return None
    runs = directory["Runs"]

    def read_total(branch: str) -> Any:
        names = (name for name in (branch, f"{branch}_") if name in runs.keys())  # noqa: SIM118
        return next((ak.sum(runs[name].array()).item() for name in names), None)

    event_count = read_total("genEventCount")
    is_nominal_weight = layout.format == nanoaod.NAME and layout.weight == "genWeight"
    sum_weights = read_total("genEventSumw") if is_nominal_weight else None
    if not (event_count or sum_weights):
        return None
    return Bookkeeping(BookkeepingSource.RUNS, event_count and int(event_count), sum_weights)


def _read_numbering(table: Table, columns: Columns, layout: Layout) -> EventNumbering | None:
    branch = columns.first([_DELPHES_NUMBER, *_OTHER_NUMBERS])
    if branch is None or table.entries < 2:
        return None
    values = table.read(columns.path(branch), 0, min(table.entries, _MAX_NUMBERED_EVENTS))
    numbers = ak.to_numpy(ak.ravel(values)).astype(np.int64)
    # Experiments number events before their generator filters, in ranges far from 0.
    if layout.format != delphes.NAME and numbers.min() > table.entries:
        return None
    return EventNumbering.from_numbers(numbers)


def _read_variables(source: Source) -> dict[str, Floats]:
    """Return the variables that skims usually cut on, from the file's own reconstructed objects."""
    pt = {}
    for key in ("jets", "large_jets", "electrons", "muons", "met"):
        branch = find(source.columns, source.branches.get(key) or {}, "pt")
        if branch and branch in source.columns:
            pt[key] = source.columns[branch]
    variables = {}
    if "jets" in pt:
        variables[SMALL_JET_COUNT] = ak.num(pt["jets"])
        variables[HT] = ak.sum(pt["jets"], axis=1)
        variables[LEADING_JET_PT] = ak.fill_none(ak.max(pt["jets"], axis=1), 0)
    if "large_jets" in pt:
        variables[LARGE_JET_COUNT] = ak.num(pt["large_jets"])
        variables[LEADING_LARGE_JET_PT] = ak.fill_none(ak.max(pt["large_jets"], axis=1), 0)
    if "electrons" in pt and "muons" in pt:
        variables[LEPTON_COUNT] = ak.num(pt["electrons"]) + ak.num(pt["muons"])
    if "met" in pt:
        variables[MET] = ak.sum(pt["met"], axis=1) if pt["met"].ndim > 1 else pt["met"]
    return {name: np.asarray(values, np.float32) for name, values in variables.items()}
