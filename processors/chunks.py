"""A range of one file's events, and what a worker does with it."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import awkward as ak

from coffea_recast.processors.executors import Workers
from coffea_recast.processors.formats.tables import open_table
from coffea_recast.processors.survey import SECONDS_PER_EVENT, SECONDS_TO_OPEN, FileSurvey, brief
from coffea_recast.processors.tracebacks import make_located_error
from coffea_recast.taggers.devices import DeviceError
from coffea_recast.taggers.errors import BadValuesError, InputError


@dataclass(frozen=True)
class Chunk:
    """Events from `start` up to `stop`."""

    dataset: str
    role: str
    file: FileSurvey
    start: int
    stop: int

    def __str__(self) -> str:
        return f"{self.file.name}, events {self.start} to {self.stop}"

    def read(self) -> ak.Array:
        """Return the branches in use, with the metadata that coffea's `Runner` would give."""
        file = self.file
        metadata = {"dataset": self.dataset, "filename": file.name, "treename": file.tree}
        about = {"entrystart": self.start, "entrystop": self.stop, "role": self.role}
        with open_table(file.name, file.tree) as table:
            if table.entries != file.entries:
                raise InputError("the file has changed during the run")
            everything = metadata | about | {"layout": vars(file.layout)}
            return table.events(file.layout.branches, self.start, self.stop, everything)


@dataclass(frozen=True)
class Unreadable:
    """Stands for a chunk's result if its file is at fault."""

    reason: str


def outputs(
    chunks: Sequence[Chunk], processor: Any, workers: Workers
) -> Iterator[tuple[Chunk, Any]]:
    """Yield each chunk with the processor's output, or `Unreadable`. Any other error is raised."""
    wants_gpu = getattr(processor, "wants_gpu", False)
    seconds = sum(SECONDS_TO_OPEN + SECONDS_PER_EVENT * (c.stop - c.start) for c in chunks)
    task = functools.partial(_output, processor)
    results = workers.results(task, chunks, seconds=seconds, wants_gpu=wants_gpu)
    with contextlib.closing(results):  # type: ignore[type-var]
        yield from results


def _output(processor: Any, chunk: Chunk) -> Any:
    try:
        events = chunk.read()
    except MemoryError as error:
        raise InputError(f"{chunk}: out of memory: give a smaller --chunksize") from error
    except Exception as error:  # noqa: BLE001 (uproot raises many kinds for a damaged file)
        return Unreadable(brief(error))
    try:
        return processor.process(events)
    except BadValuesError as error:
        return Unreadable(str(error))
    except DeviceError:
        raise
    except Exception as error:
        raise make_located_error(chunk, error) from error
