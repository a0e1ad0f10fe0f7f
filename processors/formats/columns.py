"""Branches by name, however a file or one of coffea's schemas spells and nests them."""

import copy
import functools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import awkward as ak

from coffea_recast.taggers.errors import InputError, suggest

_PHYSLITE_AFFIXES = re.compile(r"^Analysis|Aux(Dyn)?(?=\.)")


def branch_name(path: str) -> str:
    """Strip the parent from a path such as `Jet/Jet.PT`, if the name repeats it."""
    parent, name = ["", *path.split("/")][-2:]
    return name if name.startswith(parent) else f"{parent}.{name}"


@functools.lru_cache(maxsize=50_000)
def _key(name: str) -> str:
    """Return the same text for `Jet_pt` and `Jet.pt`, or `AnalysisJetsAuxDyn.m` and `Jets.m`."""
    bare = _PHYSLITE_AFFIXES.sub("", branch_name(name))
    return bare.replace(".", "_").replace("[", "_").replace("]", "")


class Columns:
    """A table's branches, which are read on demand.

    Args:
        paths: The table's own names of its branches.
        read: Returns the values of a path.
        read_title: Returns the description of a path. By default it is the one that coffea keeps.
        simulation_metadata: What `simulate` recorded in the file, if it wrote it.
    """

    def __init__(
        self,
        paths: Iterable[str],
        read: Callable[[str], ak.Array],
        read_title: Callable[[str], str] | None = None,
        simulation_metadata: Mapping[str, Any] | None = None,
    ) -> None:
        self._paths, self._read = {_key(path): path for path in paths}, read
        self._read_title = read_title or (lambda path: _get_docstring(read(path)))
        self.simulation_metadata = simulation_metadata or {}

    @classmethod
    def of(cls, events: ak.Array) -> Columns:
        """Take NanoEvents under any schema and in any mode, or plain records."""
        fields = {".".join(path): path for path in _fields(events.layout)}
        return cls(fields, lambda name: events[fields[name]])

    @classmethod
    def holding(cls, arrays: Mapping[str, ak.Array]) -> Columns:
        """Take branches that are at hand."""
        return cls(arrays, arrays.__getitem__)

    def __iter__(self) -> Iterator[str]:
        return map(branch_name, self._paths.values())

    def __contains__(self, name: str) -> bool:
        return _key(name) in self._paths

    def __getitem__(self, name: str) -> ak.Array:
        return self._read(self.path(name))

    def get_title(self, name: str) -> str:
        """Return a branch's description, which may be empty."""
        return self._read_title(self.path(name))

    def limit_events(self, event_count: int) -> Columns:
        """Return the first `event_count` events, of which each branch is read at most once."""
        limited = copy.copy(self)
        limited._read = functools.cache(lambda path: self._read(path)[:event_count])
        return limited

    def path(self, name: str, hint: str = "") -> str:
        """Return the table's own name for a branch, or say that it is missing."""
        if name not in self:
            raise InputError(f"the tree has no branch {name}{suggest(name, self)}{hint}")
        return self._paths[_key(name)]

    def first(self, names: Iterable[str]) -> str | None:
        """Return the first of these branches that the table has, as it spells it."""
        return next((branch_name(self.path(name)) for name in names if name in self), None)


def metadata_of(events: ak.Array) -> dict[str, Any]:
    """Return what coffea knows of a chunk. Plain records have nothing."""
    return events.layout.purelist_parameter("metadata") or {}


def _get_docstring(values: ak.Array) -> str:
    return str(values.layout.purelist_parameter("__doc__") or "")


def _fields(layout: Any) -> Iterator[tuple[str, ...]]:
    while layout.is_list or layout.is_option or layout.is_indexed:
        layout = layout.content
    if layout.is_record:
        for name, content in zip(layout.fields, layout.contents, strict=True):
            yield (name,)
            yield from ((name, *inner) for inner in _fields(content))
