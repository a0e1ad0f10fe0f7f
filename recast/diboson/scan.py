"""Limits against the mass of each resonance of a fileset."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from coffea_recast.processors import checkpoints
from coffea_recast.processors.diboson.processor import DibosonProcessor
from coffea_recast.processors.executors import Workers
from coffea_recast.processors.fileset import Dataset, fingerprint
from coffea_recast.processors.processed import Processed
from coffea_recast.processors.running import process
from coffea_recast.recast import output, scan
from coffea_recast.recast.diboson import curves
from coffea_recast.recast.diboson.analysis import analyse_sums, search_for
from coffea_recast.recast.diboson.signals import by_hypothesis
from coffea_recast.recast.diboson.templates import Templates
from coffea_recast.recast.fingerprint import compute_code_fingerprint
from coffea_recast.recast.folder import staged
from coffea_recast.recast.points import refresh
from coffea_recast.recast.results import Analysis
from coffea_recast.recast.statistics import Statistics
from coffea_recast.recast.stored import Stored
from coffea_recast.recast.summary import select_inputs
from coffea_recast.taggers.errors import InputError


@dataclass(frozen=True)
class MassScan:
    """Each resonance at each mass is a result of its own under `points/`."""

    folder: Path
    processor: DibosonProcessor
    statistics: Statistics
    workers: Workers
    chunksize: int | None = None
    log: Callable[[str], object] = lambda _line: None

    def run(self, datasets: Sequence[Dataset], background: Templates | None = None) -> Any:
        """Bring every point up to date, write the plots, and return what `scan.json` holds."""
        groups = by_hypothesis(datasets)
        if not 0 < len(groups) <= scan.MOST_POINTS:
            raise InputError(f"a scan takes 1 to {scan.MOST_POINTS} signals, not {len(groups)}")
        for hypothesis, members in groups.items():
            if hypothesis.mass is None:
                raise InputError(f"dataset {members[0].name!r} needs a mass in its metadata")
        stems = output.file_stems(hypothesis.name for hypothesis in groups)
        self.statistics.applied_to(search_for([]))  # refused here, and not once for every point
        with staged(self.folder, expected=[scan.FILE], last=scan.FILE) as staging:
            roles = {"data"} if background else {"data", "background"}
            shared = [dataset for dataset in datasets if dataset.metadata.role in roles]
            data, background = self._shared(shared, background)
            about = [(fingerprint(d), d.metadata) for d in shared], background and background.sha256
            points = {
                hypothesis: self._point(
                    members,
                    self.folder / "points" / stems[hypothesis.name],
                    data,
                    background,
                    about,
                )
                for hypothesis, members in groups.items()
            }
            if all(point["error"] for point in points.values()):
                first = next(iter(points.values()))["error"]
                raise InputError(f"every point failed, the first with: {first}")
            content = output.header(search_for(data), self.statistics)
            energy = (background or Templates.shipped()).sqrt_s
            content |= {"models": self.processor.models, "sqrt_s": energy}
            content["curves"] = curves.describe(points, energy)
            figures = curves.draw(content, output.file_stems(content["curves"]))
            output.write_scan(staging, content, figures, self.folder / "points")
        return content

    def _shared(
        self, datasets: list[Dataset], background: Templates | None
    ) -> tuple[list[Processed], Templates | None]:
        """Return the data's sums, and the background."""
        if not datasets:
            return [], background
        folder = self.folder / "background"
        self._refresh(folder, datasets, [], None, None)
        stored = Stored.read(folder)
        data = [
            _without_features(one)
            for one in stored.processed
            if one.dataset.metadata.role == "data"
        ]
        return data, Templates.read(folder) if len(data) < len(datasets) else background

    def _point(
        self,
        datasets: list[Dataset],
        folder: Path,
        data: list[Processed],
        background: Templates | None,
        about: object,
    ) -> dict[str, Any]:
        point: dict[str, Any] = {
            "datasets": [d.name for d in datasets],
            "folder": folder.name,
            "error": None,
            "limits": {},
        }
        try:
            summary = self._refresh(folder, datasets, data, background, about)
        except InputError as failure:
            error = " ".join(str(failure).split())
            self.log(f"{folder.name}: failed: {error}")
            return point | {"error": error}
        point["inputs"] = [select_inputs(summary["datasets"][d.name]) for d in datasets]
        if len(datasets) == 1:
            return point | {"limits": summary["datasets"][datasets[0].name]["limits"]}
        for combined in summary["combined"].values():
            return point | {"limits": combined["limits"]}
        return point | {"error": "several datasets have this mass: give each its resonance"}

    def _refresh(
        self,
        folder: Path,
        datasets: list[Dataset],
        data: list[Processed],
        background: Templates | None,
        about: object,
    ) -> Any:
        models, cuts_sha256 = self.processor.models, self.processor.cuts.sha256

        def analyse(processed: Sequence[Processed]) -> Analysis:
            analysis = analyse_sums(
                [*processed, *data],
                models,
                cuts_sha256,
                self.statistics,
                background,
                separately=False,
            )
            if analysis.unusable_background:
                raise InputError(analysis.unusable_background)
            return analysis

        def from_sums(stored: Stored) -> Analysis:
            pairs = zip(stored.processed, datasets, strict=False)  # the data come last
            return analyse([dataclasses.replace(one, dataset=dataset) for one, dataset in pairs])

        return refresh(
            folder,
            datasets,
            selection=self.processor.settings,
            statistics=(
                self.statistics,
                search_for(data),
                compute_code_fingerprint(),
                about,
                Templates.shipped().sha256,
            ),
            from_events=lambda: analyse(
                process(
                    datasets,
                    self.processor,
                    self.workers,
                    chunksize=self.chunksize,
                    checkpoints=folder / checkpoints.FOLDER,
                    announce=self.log,
                )
            ),
            from_sums=from_sums,
            log=lambda done: self.log(f"{folder.name}: {done}"),
        )


def _without_features(processed: Processed) -> Processed:
    """Spare every point a copy of the data's table."""
    empty = (processed.tally.features()[:0],)
    return dataclasses.replace(
        processed, tally=dataclasses.replace(processed.tally, feature_parts=empty)
    )
