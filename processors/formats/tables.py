"""ROOT's TTree and RNTuple, and Parquet, behind one way to read a range of events."""

import contextlib
import functools
import hashlib
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import awkward as ak
import fsspec
import numpy as np
import pyarrow.parquet as pq
import uproot
from coffea.nanoevents import BaseSchema

from coffea_recast.processors.formats.columns import Columns, branch_name
from coffea_recast.processors.formats.source import FORMATS
from coffea_recast.taggers.errors import InputError

_FIRST_EVENTS = 100
_END_BYTES = 2**16
_PARSED_FILES = 4  # Delphes' tree takes 0.1 s to parse, and 5 MB
_SIMULATION_KEY = "coffea_recast"
_PARQUET_LIST = re.compile(r"\.list\.(item|element)")


@dataclass(frozen=True)
class Table:
    """An open file's events."""

    tree: str
    entries: int
    paths: Iterable[str]
    read: Callable[[str, int, int], ak.Array]
    """Takes a path and a range of events."""
    stated_bytes: Callable[[str], int] | None = None
    read_title: Callable[[str], str] | None = None
    simulation_metadata: Mapping[str, Any] | None = None
    """What `simulate` recorded in the file, if it wrote it."""

    def first_events(self) -> Columns:
        """Return enough events to tell how the file is to be read."""
        read = functools.cache(lambda path: self.read(path, 0, _FIRST_EVENTS))
        return Columns(self.paths, read, self.read_title, self.simulation_metadata)

    def unpacked_bytes(self, branches: Iterable[str]) -> int:
        """Return the size of these branches in memory, if need be judged by the first events."""
        first = self.first_events()
        if self.stated_bytes:
            return sum(self.stated_bytes(first.path(name)) for name in branches)
        size = sum(ak.to_packed(first[name]).nbytes for name in branches)
        return int(size * max(self.entries / _FIRST_EVENTS, 1))

    def events(self, branches: Iterable[str], start: int, stop: int, metadata: Any) -> ak.Array:
        """Read a chunk, as NanoEvents under `BaseSchema`."""
        columns = Columns(self.paths, lambda path: self.read(path, start, stop))
        arrays = {branch_name(columns.path(name)): columns[name] for name in branches}
        if short := [name for name, values in arrays.items() if len(values) != stop - start]:
            raise InputError(f"{short[0]} lacks some of these events: has the file changed?")
        parameters = {"__record__": "NanoEvents", "metadata": metadata}
        return ak.zip(arrays, 1, parameters=parameters, behavior=BaseSchema.behavior())


@contextlib.contextmanager
def open_table(name: str, tree: str, fresh_stamp: str | None = None) -> Iterator[Table]:
    """Open a file or URL. Without a tree's name, take that of a known format, or the only one."""
    system, path = _located(name)
    if system.cat_file(path, 0, 4) == b"PAR1":
        with system.open(path, "rb") as file:
            yield _parquet(pq.ParquetFile(file))
        return
    directory = root_file(name, fresh_stamp or stamp(name))
    tree = _tree_name(directory, tree.strip("/"))
    found = directory[tree]
    table = _ttree(tree, found) if isinstance(found, uproot.TTree) else _rntuple(tree, found)
    yield replace(table, simulation_metadata=_read_simulation_metadata(directory))


@functools.lru_cache(maxsize=_PARSED_FILES)
def root_file(name: str, _stamp: str) -> Any:
    """Keep a file's parsed trees from its check to its chunks. uproot holds no handle meanwhile."""
    # libdeflate unpacks ROOT's default compression faster than zlib, to the same bytes.
    # uproot's documented switch, on its class ZLIB, reaches writing only.
    getattr(uproot.compression, "_decompress_ZLIB", uproot.ZLIB).library = "deflate"
    directory = uproot.open({name: None}, array_cache=None)
    size, promised = directory.file.source.num_bytes, directory.file.fEND
    if size < promised:
        raise InputError(f"the file is cut off, after {size} of {promised} bytes")
    return directory


def stamp(name: str) -> str:
    """Hash a file's size and time, and its two ends, where it describes itself."""
    system, path = _located(name)
    about = system.info(path)
    size = about["size"] or 0
    with system.open(path, "rb", cache_type="none") as file:
        content = file.read(min(_END_BYTES, size))
        try:
            file.seek(max(size - _END_BYTES, 0))
            content += file.read(min(_END_BYTES, size))
        except ValueError as error:  # fsspec's response to a server that ignores the Range header
            raise InputError(
                "its server cannot send a part of a file (HTTP range requests), as ROOT files need"
            ) from error
    return hashlib.sha256(repr((size, about.get("mtime"))).encode() + content).hexdigest()[:32]


def _located(name: str) -> tuple[Any, str]:
    system, path = fsspec.url_to_fs(name) if "://" in name else (fsspec.filesystem("file"), name)
    return system, path


def _read_simulation_metadata(directory: Any) -> dict[str, Any]:
    if _SIMULATION_KEY not in directory.keys(filter_classname="TObjString", cycle=False):
        return {}
    return dict(json.loads(directory[_SIMULATION_KEY]))


def _tree_name(directory: Any, wanted: str) -> str:
    trees = directory.keys(filter_classname=["TTree", "*RNTuple"], cycle=False)
    usual = [wanted] if wanted else [kind.TREE for kind in FORMATS]
    for name in [*usual, *trees * (len(trees) == 1 and not wanted)]:
        if name in trees:
            return str(name)
    raise InputError(
        f"the file has no tree {' or '.join(map(repr, usual))} (trees: {trees or 'none'})"
        + ": give the treename in a fileset" * bool(trees and not wanted)
    )


def _ttree(name: str, tree: Any) -> Table:
    branches = dict(tree.items()[::-1])  # of two with one name, the first counts
    return Table(
        name,
        tree.num_entries,
        branches,
        lambda path, start, stop: branches[path].array(entry_start=start, entry_stop=stop),
        lambda path: branches[path].uncompressed_bytes,
        lambda path: branches[path].title or "",
    )


def _rntuple(name: str, tuple_: Any) -> Table:
    # Listing the fields through uproot's `keys`, as coffea does, takes seconds for NanoAOD.
    paths: list[list[str]] = []
    for position, field in enumerate(tuple_.field_records):
        parent = [] if field.parent_field_id == position else paths[field.parent_field_id]
        paths.append(parent + [field.field_name] * (field.field_name != "_0"))
    fields = {".".join(path): path for path in paths}

    def read(path: str, start: int, stop: int) -> ak.Array:
        top, *inner = fields[path]
        values = tuple_[top].array(entry_start=start, entry_stop=stop)
        return values[*inner] if inner else values

    titles = {
        ".".join(path): field.field_desc
        for path, field in zip(paths, tuple_.field_records, strict=True)
        if field.field_desc
    }
    return Table(name, tuple_.num_entries, fields, read, None, lambda path: titles.get(path, ""))


def _parquet(file: Any) -> Table:
    leaves = {_PARQUET_LIST.sub("", column.path): column.path for column in file.schema}
    sizes = [file.metadata.row_group(i).num_rows for i in range(file.num_row_groups)]
    edges = np.cumsum([0, *sizes])

    def read(path: str, start: int, stop: int) -> ak.Array:
        groups = np.flatnonzero((edges[1:] > start) & (edges[:-1] < stop)).tolist()
        table = file.read_row_groups(groups, [leaves[path]], use_threads=False)
        skipped = start - edges[groups[0]] if groups else 0
        values = ak.from_arrow(table.slice(skipped, stop - start).replace_schema_metadata())
        while values.fields:
            values = values[values.fields[0]]
        return values

    return Table("", file.metadata.num_rows, leaves, read)
