"""What a run has found, before it is written or printed."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Protocol

from coffea_recast.processors.search import Search
from coffea_recast.processors.tally import Tally
from coffea_recast.recast.event_bdt import Classified
from coffea_recast.recast.statistics import Statistics
from coffea_recast.recast.workspaces import Workspace


class StoredBackground(Protocol):
    """A search's background, as a file in an output folder."""

    FILE: ClassVar[str]

    def write(self, path: Path) -> None:
        """Write that file."""

    def described(self) -> dict[str, Any]:
        """Return what a result records of it."""


@dataclass(frozen=True)
class Combined:
    """The limits from several datasets in one fit."""

    summary: dict[str, Any]
    workspaces: dict[str, Workspace]
    """By method."""


@dataclass(frozen=True)
class Result:
    """All that is reported for one dataset."""

    summary: dict[str, Any]
    workspaces: dict[str, Workspace]
    """By method, and by method and region."""
    tally: Tally
    classified: dict[str, Classified]


@dataclass(frozen=True)
class Analysis:
    """All that an output folder holds."""

    search: Search
    statistics: Statistics
    models: dict[str, str]
    """The hash of each tagger."""
    results: dict[str, Result]
    background: StoredBackground | None = None
    """Stored with the result: the user's, or the bundled diboson one."""
    unusable_background: str | None = None
    """Why the run's background datasets give none."""
    combined: dict[str, Combined] = field(default_factory=dict)
    cuts_sha256: str | None = None
    """Where a stored background must have the same."""
