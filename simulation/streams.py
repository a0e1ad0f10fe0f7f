"""Event files as streams of text: decompressed, recognised, and cut between events."""

import bz2
import gzip
import lzma
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from coffea_recast.simulation.extra import require
from coffea_recast.taggers.errors import InputError

_BLOCK = 1 << 20
_SIGNATURE_BYTES = 1 << 14
_MAX_PART_BYTES = 1 << 26
_ZSTD = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"


def blocks(path: Path, size: int = _BLOCK) -> Iterator[bytes]:
    """Yield a file's content. Compression is recognised from the first bytes."""
    errors: tuple[type[Exception], ...] = (OSError, zlib.error, lzma.LZMAError)
    openers: dict[bytes, Callable[..., Any]] = {b"\x1f\x8b": gzip.open, b"BZ": bz2.open}
    openers[b"\xfd7"] = lzma.open
    try:
        with path.open("rb") as file:
            magic = file.read(2)
        if magic == b"\x28\xb5":
            zstd = require(_ZSTD)
            openers[magic], errors = zstd.open, (*errors, zstd.ZstdError)
        with openers.get(magic, open)(path, "rb") as stream:
            while block := stream.read(size):
                yield block
    except EOFError:
        raise InputError(f"{path} is cut off: its compressed data end early") from None
    except errors as error:
        raise InputError(f"cannot read {path}: {error}") from None


def read_text(path: Path) -> str:
    """Return a text file's content, without a byte order mark."""
    text = b"".join(blocks(path)).decode("utf-8-sig", errors="replace")
    if "\0" in text:
        raise InputError(f"{path} is not a text file in ASCII or UTF-8")
    return text


def event_format(path: Path) -> Literal["lhe", "hepmc"] | None:
    """Return the kind of event file, from its content."""
    start = next(blocks(path, _SIGNATURE_BYTES), b"")
    if b"<LesHouchesEvents" in start:
        return "lhe"
    return "hepmc" if b"HepMC::Asciiv3" in start or b"HepMC::IO_GenEvent" in start else None


def pieces(path: Path, separator: bytes) -> Iterator[bytes]:
    """Yield what `bytes.split` would, without holding the file in memory."""
    rest = b""
    for block in blocks(path):
        *whole, rest = (rest + block).split(separator)
        yield from whole
    yield rest


def grouped(events: Iterable[bytes], size: int) -> Iterator[list[bytes]]:
    """Collect events into lists of at most `size`, and small enough to send to a worker."""
    group: list[bytes] = []
    length = 0
    for event in events:
        group.append(event)
        length += len(event)
        if len(group) == size or length >= _MAX_PART_BYTES:
            yield group
            group, length = [], 0
    if group:
        yield group


@dataclass(frozen=True)
class EventFile:
    """What one pass over a file has shown."""

    name: str
    metadata: dict[str, Any]
    path: Path
    digest: str
    header: bytes
    events: int

    def describe_sample(self) -> str | None:
        """Return None: the events alone do not say which process they are."""
        return None

    def wanted(self, events: int | None) -> int:
        """Return how many of the file's events to use."""
        if events is not None and events > self.events:
            raise InputError(f"{self.path} has only {self.events} events, not {events}")
        return events or self.events
