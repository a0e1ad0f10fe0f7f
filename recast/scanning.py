"""Running a scan point by point, in a folder that keeps what is finished."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyhf

from coffea_recast.processors import checkpoints
from coffea_recast.processors.executors import Workers
from coffea_recast.processors.fileset import Dataset
from coffea_recast.processors.processed import Processed
from coffea_recast.processors.rpv import RpvProcessor
from coffea_recast.processors.running import process
from coffea_recast.processors.search import Search
from coffea_recast.recast import output, scan, scan_plots
from coffea_recast.recast.analysis import analyse
from coffea_recast.recast.background import Background
from coffea_recast.recast.fingerprint import compute_code_fingerprint
from coffea_recast.recast.folder import staged
from coffea_recast.recast.points import refresh
from coffea_recast.recast.results import Analysis
from coffea_recast.recast.scan import Point
from coffea_recast.recast.statistics import Statistics
from coffea_recast.recast.stored import Stored
from coffea_recast.taggers.errors import InputError


@dataclass(frozen=True)
class Scan:
    """Each point is a result of its own under `points/`, which is made again only if outdated."""

    folder: Path
    processor: RpvProcessor
    search: Search
    statistics: Statistics
    workers: Workers
    chunksize: int | None = None
    log: Callable[[str], object] = lambda _line: None

    def run(self, datasets: Sequence[Dataset], background: Background | None = None) -> list[Point]:
        """Bring every signal's point up to date, and write `scan.json` and the plots."""
        signals = [dataset for dataset in datasets if dataset.metadata.role == "signal"]
        masses, stems = scan.masses(signals), output.file_stems(d.name for d in signals)
        self.statistics.applied_to(self.search)  # refused here, and not once for every point
        with staged(self.folder, expected=[scan.FILE], last=scan.FILE) as staging:
            if self.processor.cnn and background is None:
                background = self._background(datasets, self.processor.cnn.sha256)
            points = []
            for dataset in signals:
                summary, error = None, None
                try:
                    summary = self._point(
                        dataset, self.folder / "points" / stems[dataset.name], background
                    )
                except (InputError, pyhf.exceptions.FailedMinimization) as failure:
                    error = " ".join(str(failure).split())
                    self.log(f"{dataset.name}: failed: {error}")
                points.append(Point(dataset.name, *masses[dataset.name], summary, error))
            if all(point.error for point in points):
                raise InputError(f"every point failed, the first with: {points[0].error}")
            header = output.header(self.search, self.statistics)
            header["models"] = self.processor.models
            figures = scan_plots.draw(points, header)
            content = header | scan.describe(points)
            for name, point in content["points"].items():
                point["folder"] = stems[name]
            output.write_scan(staging, content, figures, self.folder / "points")
        return points

    def _background(self, datasets: Sequence[Dataset], model_sha256: str) -> Background:
        own = [dataset for dataset in datasets if dataset.metadata.role == "background"]
        if not own:
            return Background.shipped(model_sha256)
        folder = self.folder / "background"

        def from_events() -> Analysis:
            analysis = self._analyse(own, folder, None)
            if analysis.unusable_background:
                raise InputError(analysis.unusable_background)
            return analysis

        refresh(
            folder,
            own,
            selection=(self.processor.settings, [dataset.metadata for dataset in own]),
            statistics=(self.search, compute_code_fingerprint()),
            from_events=from_events,
            from_sums=lambda _stored: from_events(),
            log=lambda _done: None,
        )
        # Stored jets give no table. A signal with particles is then not theirs to test either.
        found = (folder / Background.FILE).exists()
        return Background.read(folder) if found else Background.shipped(model_sha256)

    def _point(self, dataset: Dataset, folder: Path, background: Background | None) -> Any:
        summary = refresh(
            folder,
            [dataset],
            selection=(self.processor.settings, background and background.described()),
            statistics=(self.statistics, self.search, compute_code_fingerprint()),
            from_events=lambda: self._analyse([dataset], folder, background),
            from_sums=lambda stored: self._recompute_point(stored, dataset, background),
            log=lambda done: self.log(f"{dataset.name}: {done}"),
        )
        return summary["datasets"][dataset.name]

    def _recompute_point(
        self, stored: Stored, dataset: Dataset, background: Background | None
    ) -> Analysis:
        if (stored.search, stored.code_sha256) == (self.search, compute_code_fingerprint()):
            return stored.recompute(self.statistics, [dataset])
        # The stored counts and event scores are stale, but the feature table is not.
        return self._set_limits(stored.apply_metadata([dataset]), background)

    def _analyse(
        self, datasets: list[Dataset], folder: Path, background: Background | None
    ) -> Analysis:
        processed = process(
            datasets,
            self.processor,
            self.workers,
            chunksize=self.chunksize,
            checkpoints=folder / checkpoints.FOLDER,
            announce=self.log,
        )
        return self._set_limits(processed, background)

    def _set_limits(
        self, processed: Sequence[Processed], background: Background | None
    ) -> Analysis:
        return analyse(
            processed,
            self.processor,
            self.search,
            statistics=self.statistics,
            background=background,
        )
