"""Model bundles: a JSON card, an ONNX graph, NumPy weights and JSON trees. None is a pickle."""

import functools
import hashlib
import io
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import awkward as ak
import numpy as np
import pydantic
from numpy.typing import DTypeLike

from coffea_recast.taggers.architecture import Architecture
from coffea_recast.taggers.compiled import Floats, Ints
from coffea_recast.taggers.errors import InputError

CARD = "card.json"
GRAPH = "graph.onnx"
_SHIPPED = Path(__file__).parent / "models"
_MOST_BYTES = 1_000_000_000


class PtRange(pydantic.BaseModel, frozen=True):
    """The jets that one of a bundle's networks scores: those from `min_pt` up to the next range."""

    min_pt: float
    working_points: dict[str, float]
    """Score thresholds, by signal efficiency or by name. They were set on held-out inputs."""
    training: dict[str, Any]


class GraphInfo(pydantic.BaseModel, frozen=True):
    """The architecture that a bundle's ONNX graph computes, and the graph's hash."""

    architecture: Architecture
    sha256: str


class Card(pydantic.BaseModel, frozen=True):
    """What a set of weights is, where it may be used, and how to check it."""

    format: Literal[1] = 1
    tagger: str
    architecture: dict[str, int]
    preprocessing: dict[str, Any]
    domain: str
    """The jets that it was trained on."""
    ranges: list[PtRange] = pydantic.Field(min_length=1)
    provenance: dict[str, Any]
    test_inputs: list[list[dict[str, float]]]
    test_scores: list[list[float]]
    """Of every test input, for each range's network."""
    files: dict[str, str] = {}
    """The SHA-256 of each other file but the graph."""
    graph: GraphInfo | None = None
    """The graph follows from the architecture, so it is optional, and no part of `sha256`."""

    @property
    def sha256(self) -> str:
        """A hash of all that decides a score."""
        deciding = sorted(self.files.items()), [part.min_pt for part in self.ranges]
        return hashlib.sha256(repr(deciding).encode()).hexdigest()

    @property
    def file_hashes(self) -> dict[str, str]:
        """The SHA-256 of every file beside the card."""
        return self.files | ({GRAPH: self.graph.sha256} if self.graph else {})

    def get_test_lists(self) -> ak.Array:
        """Return `test_inputs` in float32, as most files have, so that kernels compile once."""
        return ak.values_astype(ak.Array(self.test_inputs), np.float32)

    def range_of(self, pt: Floats) -> Ints:
        """Return the position in `ranges` for jets of this pT."""
        return np.digitize(pt, [part.min_pt for part in self.ranges[1:]])


@dataclass(frozen=True)
class Bundle:
    """A bundle that can be sent to workers: a shipped one by its name, any other with its files."""

    source: str
    """A shipped bundle's name, or an absolute path."""
    card_sha256: str
    carried: dict[str, bytes] | None = field(compare=False, repr=False)

    @classmethod
    def open(cls, name_or_path: str | Path) -> Bundle:
        """Look among the shipped bundles first, then on disk."""
        if name_or_path in shipped():
            bundle, here = cls.open_bundled(str(name_or_path)), Path(name_or_path, CARD)
            if here.is_file() and _sha256(here.read_bytes()) != bundle.card_sha256:
                raise InputError(
                    f"{name_or_path} is a shipped model, and a folder here holds another: "
                    f"write ./{name_or_path} for that one, or rename it"
                )
            return bundle
        folder = Path(name_or_path).resolve()
        if not (folder / CARD).is_file():
            raise InputError(
                f"{name_or_path} is neither a folder with a {CARD} "
                f"nor a shipped model ({', '.join(shipped())})"
            )
        _check_size(folder / CARD, (folder / CARD).stat().st_size)
        text = (folder / CARD).read_bytes()
        listed = _parsed(text, str(folder)).file_hashes
        paths = [path for path in folder.iterdir() if path.name in listed]
        _check_size(folder, sum(path.stat().st_size for path in paths))
        files = {path.name: path.read_bytes() for path in paths}
        return cls(str(folder), _sha256(text), {CARD: text, **files})

    @classmethod
    def open_bundled(cls, name: str) -> Bundle:
        """Open a bundle that comes with the package."""
        return cls(name, _sha256((_SHIPPED / name / CARD).read_bytes()), None)

    @property
    def card(self) -> Card:
        """What the weights are, where they may be used, and how to check them."""
        return _parsed(self.read(CARD), self.source)

    def card_of(self, tagger: str, preprocessing: dict[str, Any]) -> Card:
        """Read the card, and check that it describes this kind of tagger."""
        card = self.card
        if card.tagger != tagger:
            raise InputError(f"{self.source} holds a {card.tagger}, where a {tagger} is needed")
        if card.preprocessing != preprocessing:
            raise InputError(f"{self.source} holds a {card.tagger} with {card.preprocessing}")
        return card

    def read(self, name: str) -> bytes:
        """Return a file's content, if it is what the card describes."""
        if self.carried is not None:
            content = self.carried.get(name, b"")
        else:
            path = _SHIPPED / self.source / name
            content = path.read_bytes() if path.is_file() else b""
        expected = self.card_sha256 if name == CARD else self.card.file_hashes.get(name)
        if _sha256(content) != expected:
            raise InputError(
                f"{name} of the model {self.source} is missing, damaged or of another version"
            )
        return content

    def weights(self, pt_range: int) -> list[Floats]:
        """Read one range's weights, in the order of the network's layers."""
        return unpacked_weights(self.read(weights_file(pt_range)))


def shipped() -> list[str]:
    """Return the names of the bundles that come with the package."""
    return sorted(card.parent.name for card in _SHIPPED.glob(f"*/{CARD}"))


@functools.lru_cache(maxsize=32)
def _parsed(text: bytes, source: str) -> Card:
    try:
        return Card.model_validate_json(text)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        why = f"{'.'.join(map(str, first['loc']))} {first['msg']}"
        raise InputError(f"{CARD} of the model {source} is damaged or too new: {why}") from error


def _check_size(what: object, size: int) -> None:
    if size > _MOST_BYTES:
        raise InputError(f"{what} holds {size} bytes, and the limit is {_MOST_BYTES}")


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def weights_file(pt_range: int) -> str:
    """Name the file of a range's network."""
    return f"network.{pt_range}.npz"


def packed_weights(weights: list[Floats], dtype: DTypeLike = np.float16) -> bytes:
    """Return the content of a weights file."""
    buffer = io.BytesIO()
    np.savez_compressed(buffer, *(values.astype(dtype) for values in weights))
    return buffer.getvalue()


def unpacked_weights(content: bytes) -> list[Floats]:
    """Return the arrays of a weights file."""
    with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
        _check_size("a model's unpacked network", sum(m.file_size for m in arrays.zip.infolist()))
        return [arrays[name].astype(np.float32) for name in arrays.files]


def write_bundle(
    folder: Path, card: Card, files: dict[str, bytes], architecture: Architecture, graph: bytes
) -> None:
    """Write the files and the `graph` of `architecture`. The card, last, completes the bundle."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in (files | {GRAPH: graph}).items():
        (folder / name).write_bytes(content)
    hashes = {name: _sha256(content) for name, content in files.items()}
    graph_info = GraphInfo(architecture=architecture, sha256=_sha256(graph))
    text = card.model_copy(update={"files": hashes, "graph": graph_info}).model_dump_json(indent=1)
    unfinished = folder / f".{CARD}"
    unfinished.write_text(text + "\n", encoding="utf-8")
    unfinished.replace(folder / CARD)
