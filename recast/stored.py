"""Reading an output folder, to set its limits again."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import awkward as ak
import numpy as np
import pyarrow.parquet as pq
import pydantic

from coffea_recast.processors import archive
from coffea_recast.processors.fileset import Dataset, Metadata
from coffea_recast.processors.formats.layout import Origin
from coffea_recast.processors.processed import Lost, Processed, same_energy
from coffea_recast.processors.search import Search
from coffea_recast.processors.tally import Cutflow, Tally
from coffea_recast.recast import histogram_json
from coffea_recast.recast.analysis import analyse_counts
from coffea_recast.recast.background import Background
from coffea_recast.recast.diboson.analysis import analyse_sums
from coffea_recast.recast.diboson.templates import Templates
from coffea_recast.recast.event_bdt import Classified
from coffea_recast.recast.folder import validate_files
from coffea_recast.recast.output import (
    SUMMARY,
    features_file,
    read_json,
    scores_file,
    sums_file,
    variations_file,
)
from coffea_recast.recast.results import Analysis
from coffea_recast.recast.statistics import Statistics
from coffea_recast.recast.stored_background import read_diboson_background, read_gluino_background
from coffea_recast.taggers.errors import InputError


@dataclass(frozen=True)
class Stored:
    """The sums of an earlier run, and how it set its limits."""

    search: Search
    statistics: Statistics
    models: dict[str, str]
    processed: list[Processed]
    classified: dict[str, dict[str, Classified]]
    background: Background | Templates | None
    cuts_sha256: str | None
    code_sha256: str | None = None
    """Of the code that set the limits. Version 0.1.0 records none."""

    @classmethod
    def read(cls, folder: Path) -> Stored:
        """Open an output folder of `run` or `limit`, or its summary."""
        path = folder / SUMMARY if folder.is_dir() else folder
        if not path.is_file():
            raise InputError(f"{folder} is not a result: there is no {SUMMARY}")
        try:
            summary = read_json(path)
            datasets, folder = summary["datasets"].items(), path.parent
            search = pydantic.TypeAdapter(Search).validate_python(summary["published"])
            validate_files(folder, _list_input_files(summary))
            read_background = read_gluino_background if search.counts else read_diboson_background
            return cls(
                search,
                Statistics(**summary["statistics"]),
                summary["models"],
                [_processed(name, stored, folder) for name, stored in datasets],
                {n: _classified(stored, folder) for n, stored in datasets if search.counts},
                read_background(folder, summary),
                summary.get("cuts_sha256"),
                summary.get("code_sha256"),
            )
        except (ValueError, KeyError, TypeError, AttributeError, OSError) as error:
            raise InputError(
                f"the result in {path.parent} is damaged or too new: {error}"
            ) from error

    def apply_metadata(self, datasets: Sequence[Dataset]) -> list[Processed]:
        """Return the stored sums, with the metadata of `datasets` instead of the stored ones."""
        pairs = zip(datasets, self.processed, strict=True)
        return [_with_metadata(processed, dataset) for dataset, processed in pairs]

    def recompute(self, statistics: Statistics, datasets: Sequence[Dataset]) -> Analysis:
        """Set the limits again, with the metadata of these datasets in place of its own."""
        processed = self.apply_metadata(datasets)
        if self.cuts_sha256 and not isinstance(self.background, Background):
            return analyse_sums(
                processed, self.models, self.cuts_sha256, statistics, self.background
            )
        analysis = analyse_counts(processed, self.search, statistics, self.classified)
        return replace(analysis, models=self.models, background=self.background)


def _with_metadata(stored: Processed, dataset: Dataset) -> Processed:
    given = dataset.metadata.sqrt_s
    if given and stored.sqrt_s and not same_energy(given, stored.sqrt_s):
        raise InputError(
            f"{dataset.name!r} was run with sqrt_s = {stored.sqrt_s:g} GeV: run it again"
        )
    return replace(stored, dataset=dataset, sqrt_s=stored.sqrt_s or given)


def _processed(name: str, stored: dict[str, Any], folder: Path) -> Processed:
    steps = stored["cutflow"]
    cutflow = Cutflow(
        tuple(steps),
        np.array([step["events"] for step in steps.values()], int),
        np.array([step["sum_weights"] for step in steps.values()], float),
        np.array(stored["cutflow_covariance"], float).reshape(len(steps), len(steps)),
    )
    dataset = Dataset(name, dict.fromkeys(stored["files"], ""), Metadata.parse(stored["metadata"]))
    stem = stored["file_stem"]
    with (folder / features_file(stem)).open("rb") as file:
        features = ak.from_arrow(pq.ParquetFile(file).read(use_threads=False))
    histograms = histogram_json.loads((folder / sums_file(stem)).read_bytes())
    varied = {}
    if stored["systematics"]:
        varied = archive.loads((folder / variations_file(stem)).read_bytes())
    tally = Tally(cutflow, histograms, (features,), frozenset(stored["devices"]), varied)
    lost = tuple(Lost(**part) for part in stored["lost"])
    origins = tuple(Origin(**origin) for origin in stored["read_as"])
    sqrt_s = None if stored.get("sqrt_s_assumed") else stored["sqrt_s"]
    return Processed(dataset, tally, sqrt_s, origins, lost, stored["provenance"])


def _list_input_files(summary: dict[str, Any]) -> Iterator[str]:
    """Yield the files that the limits are set from, other than the summary and the background."""
    for dataset in summary["datasets"].values():
        stem = dataset["file_stem"]
        yield from (features_file(stem), sums_file(stem), variations_file(stem))
        yield from (scores_file(stem, method) for method in dataset["limits"])


def _classified(stored: dict[str, Any], folder: Path) -> dict[str, Classified]:
    classified = {}
    for method in (method for method in stored["limits"] if method != "cuts"):
        path = folder / scores_file(stored["file_stem"], method)
        classified[method] = Classified(**histogram_json.loads(path.read_bytes()))
    return classified
