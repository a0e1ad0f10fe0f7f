"""Finished chunks, kept by the driver so that a run continues where it stopped."""

import collections
import dataclasses
import hashlib
import re
from collections.abc import Iterator
from pathlib import Path

from coffea_recast.processors import archive
from coffea_recast.processors.sample_inspection import ChunkEvidence
from coffea_recast.processors.tally import Cutflow, Tally
from coffea_recast.processors.versions import versions

FOLDER = ".checkpoints"
_NAME = re.compile(r"(\w{32})\.(\d+)-(\d+)\.npz(\.part)?")


class Checkpoints:
    """One file for each range of events, named by a hash of all that decides its result."""

    def __init__(self, folder: Path, settings: object) -> None:
        self._folder, self._settings = folder, repr((settings, versions()))
        self._used: set[str] = set()
        self._ranges = collections.defaultdict(list)
        for name in self._names():
            if not name[4]:
                self._ranges[name[1]].append((int(name[2]), int(name[3])))

    def key(self, source: object) -> str:
        """Name the checkpoints of one file. The `repr` of `source` must tell how it is read."""
        return hashlib.sha256(f"{source!r}{self._settings}".encode()).hexdigest()[:32]

    def finished(self, key: str) -> Iterator[tuple[int, int, Tally, ChunkEvidence]]:
        """Yield rising ranges that do not overlap, with their sums. Damaged ones are left out."""
        done = 0
        for start, stop in sorted(self._ranges[key]):
            path = self._folder / f"{key}.{start}-{stop}.npz"
            if start >= done and (content := _read(path)):
                self._used.add(path.name)
                done = stop
                yield start, stop, *content

    def save(self, key: str, start: int, stop: int, tally: Tally, evidence: ChunkEvidence) -> None:
        """Write a chunk's sums whole, or not at all."""
        path = self._folder / f"{key}.{start}-{stop}.npz"
        unfinished = path.with_suffix(".npz.part")
        fields = {field.name: getattr(tally, field.name) for field in dataclasses.fields(Tally)}
        fields |= {"cutflow": vars(tally.cutflow), "devices": [*tally.devices]}
        content = archive.dumps(fields | {"evidence": evidence})
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            unfinished.write_bytes(content)
            unfinished.replace(path)
        except OSError as error:
            unfinished.unlink(missing_ok=True)
            raise OSError(error.errno, error.strerror, str(self._folder)) from error
        self._used.add(path.name)

    def drop_unused(self) -> None:
        """Delete what earlier runs left and this one had no use for."""
        for name in self._names():
            if name[0] not in self._used:
                (self._folder / name[0]).unlink()

    def _names(self) -> list[re.Match[str]]:
        return [*filter(None, (_NAME.fullmatch(path.name) for path in self._folder.glob("*")))]


def _read(path: Path) -> tuple[Tally, ChunkEvidence] | None:
    try:
        fields = archive.loads(path.read_bytes())
    except ValueError, OSError:
        return None
    cutflow = Cutflow(**fields["cutflow"] | {"steps": tuple(fields["cutflow"]["steps"])})
    parts, devices = tuple(fields["feature_parts"]), frozenset(fields["devices"])
    evidence = ChunkEvidence(*fields.pop("evidence"))
    fields |= {"cutflow": cutflow, "feature_parts": parts, "devices": devices}
    return Tally(**fields), evidence
