"""The table of background events that the taggers' limits rest on."""

import functools
import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import awkward as ak
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from coffea_recast.processors.activity import SOFT_COUNTS
from coffea_recast.processors.formats.layout import RECLUSTERED
from coffea_recast.processors.processed import Processed, same_energy
from coffea_recast.processors.rpv import (
    EVENT_LOGITS,
    RPV_SEARCH,
    TAGGER_INPUTS,
    TAGGER_WEIGHT,
    RpvCuts,
    RpvProcessor,
)
from coffea_recast.processors.search import Search
from coffea_recast.recast.comparable import describe_object_mismatch
from coffea_recast.recast.selection_settings import (
    Cuts,
    describe_changed_cuts,
    get_recorded_cuts,
    validate_same_selection,
)
from coffea_recast.recast.summary import no_total, total_weight
from coffea_recast.recast.variations import varied_features
from coffea_recast.taggers.errors import InputError

WEIGHT = TAGGER_WEIGHT
_FORMAT = 1
_KEY = b"coffea-recast"
_SHIPPED = Path(__file__).parent / "backgrounds"
_COLUMNS = (WEIGHT, *SOFT_COUNTS, *TAGGER_INPUTS)
_TRIMMED_COLUMNS = tuple(f"trimmed_{name}" for name in TAGGER_INPUTS)


@dataclass(frozen=True)
class Background:
    """Events of the region that taggers start from. Only the ratios of their weights matter."""

    FILE: ClassVar[str] = "background.parquet"

    events: ak.Array
    model_sha256: str
    """Of the CNN that scored them."""
    datasets: list[str]
    classifier_sha256: str | None = None
    """Of the event classifier that scored them, if any did."""
    is_shipped: bool = False
    cuts: Cuts | None = None
    """The fields of the `RpvCuts` that selected them. None stands for the default cuts."""
    processor_name: str = RpvProcessor.__qualname__
    sqrt_s: float = RPV_SEARCH.sqrt_s
    experiment: str = RPV_SEARCH.experiment

    @functools.cached_property
    def sha256(self) -> str:
        """A hash of the events and the models."""
        columns = (ak.ravel(self.events[name]).to_numpy().tobytes() for name in self.events.fields)
        models = self.model_sha256 + (self.classifier_sha256 or "")
        return hashlib.sha256(b"".join([models.encode(), *columns])).hexdigest()

    def described(self) -> dict[str, Any]:
        """Return what a result records of the table."""
        return {"shipped": self.is_shipped, "datasets": self.datasets, "sha256": self.sha256}

    def describe_mismatch(self, processor: RpvProcessor, search: Search) -> str | None:
        """Say why signals from `processor` cannot be compared with this table, if they cannot."""
        # A subclass may select other events, which its cuts do not show.
        comparable_names = RpvProcessor.__qualname__, type(processor).__qualname__
        if difference := describe_changed_cuts(self.cuts, asdict(processor.cuts), RpvCuts()):
            problem = f"was selected with other cuts than the signal ({difference})"
        elif self.processor_name not in comparable_names:
            problem = f"was selected by another processor than the signal ({self.processor_name})"
        elif not same_energy(self.sqrt_s, search.sqrt_s):
            problem = f"has sqrt_s = {self.sqrt_s:g} GeV, and the search {search.sqrt_s:g} GeV"
        elif self.experiment != search.experiment:
            problem = f"is for {self.experiment}, and the search for {search.experiment}"
        else:
            return None
        return f"the background {problem}: run on background files as on the signal"

    def validate_selection(self, processor: RpvProcessor, search: Search) -> None:
        """Raise InputError if signals from `processor` cannot be compared with this table."""
        if reason := self.describe_mismatch(processor, search):
            raise InputError(reason)

    @classmethod
    def from_processed(
        cls, processed: Sequence[Processed], processor: RpvProcessor, search: Search
    ) -> Background | None:
        """Join the background datasets of a run with taggers, each with its cross section."""
        wanted = [one for one in processed if one.dataset.metadata.role == "background"]
        if processor.cnn is None or all(one.jets != RECLUSTERED for one in wanted):
            return None
        validate_same_selection(processed)
        parts = []
        for one in wanted:
            features, metadata = varied_features(one), one.dataset.metadata
            if one.jets != RECLUSTERED:
                raise InputError(f"the background {one.dataset.name!r} has no particles")
            if reason := describe_object_mismatch(one, search.experiment):
                raise InputError(f"the background {one.dataset.name!r} cannot be used: {reason}")
            if not same_energy(one.sqrt_s or search.sqrt_s, search.sqrt_s):
                raise InputError(
                    f"the background {one.dataset.name!r} has sqrt_s = {one.sqrt_s:g} GeV, and the "
                    f"search {search.sqrt_s:g} GeV: simulate it again, or leave it out"
                )
            if len(wanted) > 1 and metadata.xsec_pb is None:
                raise InputError(f"backgrounds are mixed by xsec_pb: give {one.dataset.name!r} one")
            varied = [name for name in features.fields if ":" in name or name == EVENT_LOGITS]
            events = features[[*_COLUMNS, *_TRIMMED_COLUMNS * processor.trimmed, *varied]]
            weights = [name for name in events.fields if name.endswith(WEIGHT)]
            events = events[np.any([events[name] != 0 for name in weights], axis=0)]
            if len(events) and total_weight(one) <= 0:
                raise InputError(f"the background {one.dataset.name!r}: {no_total(one)}")
            scale = (metadata.xsec_pb or 1) / total_weight(one) if len(events) else 1
            columns = ak.unzip(events, how=dict)
            parts.append(columns | {name: columns[name] * scale for name in weights})
        # A dataset without one of the generator's variations keeps its nominal weights there.
        names = dict.fromkeys(name for part in parts for name in part)
        joined = {n: ak.concatenate([part.get(n, part[WEIGHT]) for part in parts]) for n in names}
        # Finer than any bin, and half the size in the file.
        joined |= {
            n: (np.floor(joined[n] * 64) + 0.5) / 64 for n in names if n.endswith(EVENT_LOGITS)
        }
        events = ak.values_astype(ak.zip(joined, depth_limit=1), np.float32)
        classifier = processor.classifier.sha256 if processor.classifier else None
        return cls(
            events,
            processor.cnn.sha256,
            [one.dataset.name for one in wanted],
            classifier,
            cuts=get_recorded_cuts(wanted[0]) or asdict(processor.cuts),
            processor_name=type(processor).__qualname__,
            sqrt_s=search.sqrt_s,
            experiment=search.experiment,
        )

    @classmethod
    def shipped(cls, model_sha256: str) -> Background:
        """Return the shipped table that this model scored or, if there is none, any."""
        paths = sorted(_SHIPPED.glob("*.parquet"))
        matching_paths = (path for path in paths if _read_model_sha256(path) == model_sha256)
        return replace(cls.read(next(matching_paths, paths[0])), is_shipped=True)

    @classmethod
    def read(cls, path: Path) -> Background:
        """Read a table, or the one in a run's output folder."""
        path = path / cls.FILE if path.is_dir() else path
        try:
            # pq.read_table would import pandas.
            table = pq.ParquetFile(pa.BufferReader(path.read_bytes())).read(use_threads=False)
            about = json.loads((table.schema.metadata or {})[_KEY])
            if about.pop("format") != _FORMAT or not {*_COLUMNS} <= {*table.column_names}:
                raise InputError(f"{path} is from a later version of coffea-recast")
            if "cuts" not in about:
                about |= _read_selection(path.with_name("summary.json"), about["datasets"])
            return cls(ak.from_arrow(table.replace_schema_metadata()), **about)
        except FileNotFoundError as error:
            raise InputError(
                f"there is no {path}: only a gluino run with background datasets writes one"
            ) from error
        except (pa.ArrowException, json.JSONDecodeError, KeyError, TypeError) as error:
            raise InputError(f"{path} is damaged, or is not a run's {cls.FILE}") from error

    def write(self, path: Path) -> None:
        """Write the table as Parquet."""
        about = {"format": _FORMAT, "model_sha256": self.model_sha256, "datasets": self.datasets}
        about["classifier_sha256"] = self.classifier_sha256
        about |= {"cuts": self.cuts, "processor_name": self.processor_name}
        about |= {"sqrt_s": self.sqrt_s, "experiment": self.experiment}
        table = ak.to_arrow_table(self.events, extensionarray=False)
        table = table.replace_schema_metadata({_KEY: json.dumps(about, default=float)})
        with path.open("wb") as file:
            pq.write_table(
                table, file, compression="zstd", use_byte_stream_split=True, use_dictionary=False
            )


def _read_model_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return str(json.loads(pq.read_metadata(file).metadata[_KEY])["model_sha256"])


def _read_selection(summary_path: Path, dataset_names: list[str]) -> dict[str, Any]:
    """Return the selection of a table of version 0.1.0, which only its run's summary records."""
    if not summary_path.is_file():
        return {}
    datasets = json.loads(summary_path.read_bytes())["datasets"]
    dataset = next((datasets[name] for name in dataset_names if name in datasets), None)
    if dataset is None:
        return {}
    settings = dataset["provenance"]["settings"]
    return {
        "cuts": settings["cuts"],
        "processor_name": settings["processor"].partition(" ")[0],
        "sqrt_s": dataset["sqrt_s"] or RPV_SEARCH.sqrt_s,
    }
