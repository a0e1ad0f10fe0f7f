"""A first look at each file, so that a bad one stops the run before any event is processed."""

import itertools
import math
from dataclasses import dataclass, field
from typing import NamedTuple

from coffea_recast.processors.formats import delphes
from coffea_recast.processors.formats.layout import Layout, Needs, resolve
from coffea_recast.processors.formats.tables import open_table, root_file, stamp
from coffea_recast.processors.sample_probe import FileProbe, probe_file
from coffea_recast.taggers.errors import InputError

# Unpacked bytes of the branches in use. A worker peaks at about three times this, plus libraries.
_CHUNK_BYTES = 80_000_000
# In a chunk of fewer events, too much of the time goes to opening the file.
_FEWEST_EVENTS = 2000
SECONDS_TO_OPEN, SECONDS_PER_EVENT = 0.1, 3e-4  # roughly


class Request(NamedTuple):
    """A file, and how it is to be read."""

    name: str
    tree: str
    branches: str
    """The user's map, in JSON."""
    needs: Needs

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class FileSurvey:
    """What one file holds."""

    name: str
    stamp: str
    """Differs when the file does."""
    tree: str
    entries: int
    layout: Layout
    unpacked_bytes: int
    sqrt_s: float | None
    probe: FileProbe | None = field(default=None, repr=False, compare=False)
    """Left out of the `repr`, which names checkpoints."""

    def ranges(
        self, start: int, stop: int, chunksize: int | None, fair_share: float
    ) -> list[tuple[int, int]]:
        """Cut these events into equal chunks, by default of a size to suit memory and workers."""
        entries = stop - start
        if chunksize is not None:
            count = math.ceil(entries / chunksize)
        else:
            size = self.unpacked_bytes * entries / max(self.entries, 1)
            for_workers = round(entries / max(fair_share, _FEWEST_EVENTS))
            count = min(max(math.ceil(size / _CHUNK_BYTES), for_workers), entries)
        count = max(count, 1)
        return list(itertools.pairwise(start + entries * i // count for i in range(count + 1)))


def survey_file(request: Request) -> FileSurvey | str:
    """Check that a file is whole and has what the search needs, or else say what is wrong."""
    try:
        marks = stamp(request.name)
        with open_table(request.name, request.tree, marks) as table:
            columns = table.first_events()
            layout = resolve(columns, request.branches, request.needs)
            size, sqrt_s = table.unpacked_bytes(layout.branches), delphes.collision_energy(columns)
            directory = root_file(request.name, marks) if table.tree else None
            probe = probe_file(request.name, table, directory, layout, request.branches)
            return FileSurvey(
                request.name, marks, table.tree, table.entries, layout, size, sqrt_s, probe
            )
    except InputError as error:
        return str(error)
    except ImportError as error:  # no fault of the file
        raise InputError(f"{request.name}: {error}: root:// needs coffea-recast[xrootd]") from error
    except FileNotFoundError:
        return "no such file, or no answer from its server"
    except Exception as error:  # noqa: BLE001 (uproot raises many kinds for a damaged file)
        return f"it is out of reach, cut off, or not a ROOT file nor Parquet ({brief(error)})"


def brief(error: BaseException) -> str:
    """Return an error on one line."""
    if isinstance(error, InputError):
        return str(error)
    return " ".join(f"{type(error).__name__}: {error}".split())[:300]
