"""The files that a run leaves in its output folder."""

import dataclasses
import hashlib
import itertools
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import awkward as ak
import uproot
from matplotlib.figure import Figure

from coffea_recast import __version__
from coffea_recast.figure_files import save_figure
from coffea_recast.processors import archive
from coffea_recast.processors.diboson.cuts import DIBOSON_SEARCH
from coffea_recast.processors.search import Search
from coffea_recast.recast import histogram_json, plots, scan
from coffea_recast.recast.diboson import plots as diboson_plots
from coffea_recast.recast.fingerprint import compute_code_fingerprint
from coffea_recast.recast.report import of_run, of_scan
from coffea_recast.recast.report.page import REPORT, Section
from coffea_recast.recast.results import Analysis
from coffea_recast.recast.statistics import Statistics
from coffea_recast.taggers.errors import InputError

FORMAT = 1
SUMMARY = "summary.json"
HISTOGRAMS = "histograms.root"
_LONGEST_STEM = 100


def file_stems(names: Iterable[str]) -> dict[str, str]:
    """Return a distinct, safe file name for each dataset: its own, if that is both already."""
    stems: dict[str, str] = {}
    for name in names:
        stem = (
            re.sub(r"[^\w.+=, -]|^[. -]", "_", name)
            .encode()[:_LONGEST_STEM]
            .decode(errors="ignore")
        )
        # Some file systems ignore case.
        if stem != name or stem.casefold() in map(str.casefold, stems.values()):
            stem += "-" + hashlib.sha256(name.encode()).hexdigest()[:8]
        stems[name] = stem
    return stems


def main_files(names: Iterable[str]) -> list[str]:
    """Return the files that a run on these datasets will write, as far as is known beforehand."""
    return [SUMMARY, REPORT, HISTOGRAMS, *map(features_file, file_stems(names).values())]


def write_results(folder: Path, analysis: Analysis) -> None:
    """Write everything into an empty folder."""
    results, stems = analysis.results, file_stems(analysis.results)
    for part in ("features", "sums", "scores", "workspaces", "plots", "combined", "variations"):
        (folder / part).mkdir()
    _write_distributions(folder, analysis, stems)
    summary = header(analysis.search, analysis.statistics) | {"models": analysis.models}
    summary["background"] = None
    if background := analysis.background:
        background.write(folder / background.FILE)
        summary["background"] = background.described()
    is_diboson = analysis.search.name == DIBOSON_SEARCH.name
    for name, result in results.items():
        stem = stems[name]
        for method, classified in result.classified.items():
            text = histogram_json.dumps(vars(classified))
            (folder / scores_file(stem, method)).write_text(text, encoding="utf-8")
        for method, workspace in result.workspaces.items():
            write_json(folder / "workspaces" / f"{stem}.{escape_name(method)}.json", workspace)
        figures = (
            diboson_plots.draw(name, result) if is_diboson else plots.draw(name, result, summary)
        )
        save_plots(folder / "plots", figures, f"{stem}.")
    summary["datasets"] = {n: {**r.summary, "file_stem": stems[n]} for n, r in results.items()}
    summary["published"] = dataclasses.asdict(analysis.search)
    if is_diboson:
        summary["cuts_sha256"] = analysis.cuts_sha256
        summary["combined"] = _write_combined(folder / "combined", analysis)
    write_json(folder / SUMMARY, summary)
    of_run.write_report(folder, summary)


def save_plots(folder: Path, figures: Iterable[tuple[str, Figure]], prefix: str = "") -> list[Path]:
    """Write each figure under its name as PNG and PDF, and return the PNG files."""
    folder.mkdir(exist_ok=True)
    paths = []
    for name, figure in figures:
        paths.append(folder / f"{prefix}{name}.png")
        save_figure(figure, paths[-1])
    return paths


def _write_combined(folder: Path, analysis: Analysis) -> dict[str, Any]:
    summaries = {}
    for name, stem in file_stems(analysis.combined).items():
        combined = analysis.combined[name]
        for method, workspace in combined.workspaces.items():
            write_json(folder / f"{stem}.{method}.json", workspace)
        figures = diboson_plots.draw_fits(name, combined.summary["limits"])
        save_plots(folder, figures, f"{stem}.")
        summaries[name] = {**combined.summary, "file_stem": stem}
    return summaries


def header(search: Search, statistics: Statistics) -> dict[str, Any]:
    """Return what every stored result says first."""
    return {
        "format": FORMAT,
        "version": __version__,
        "code_sha256": compute_code_fingerprint(),
        "search": search.name,
        "citation": search.citation,
        "caveat": search.caveat,
        "luminosity_ifb": statistics.applied_to(search).luminosity_ifb,
        "statistics": dataclasses.asdict(statistics),
    }


def write_scan(
    folder: Path, content: dict[str, Any], figures: Iterable[tuple[str, Figure]], points: Path
) -> None:
    """Write what a scan says of all its points, whose own results are under `points`."""

    def details(name: str) -> Iterator[Section]:
        return of_run.sections(points / name, read_json(points / name / SUMMARY))

    write_json(folder / scan.FILE, content)
    of_scan.write_report(folder, content, save_plots(folder / "plots", figures), details)


def escape_name(name: str) -> str:
    """Return the name of a method or region as part of a file name."""
    return name.replace("/", "%2F")


def scores_file(stem: str, method: str) -> str:
    """Name the file with a method's histogram of event scores."""
    return f"scores/{stem}.{method}.json"


def read_json(path: Path) -> Any:
    """Read a summary or a scan's file, if it has our format."""
    content = json.loads(path.read_bytes())
    if content["format"] != FORMAT:
        raise InputError(f"it has format {content['format']}, and we read {FORMAT}")
    return content


def write_json(path: Path, content: Any) -> None:
    """Write strict JSON for people to read."""
    try:
        text = json.dumps(content, indent=1, allow_nan=False)
    except ValueError as error:
        raise InputError(
            f"a number in {path.name} is not finite: check the size of xsec_pb and of the weights"
        ) from error
    path.write_text(text + "\n", encoding="utf-8")


def _write_distributions(folder: Path, analysis: Analysis, stems: dict[str, str]) -> None:
    with uproot.recreate(folder / HISTOGRAMS) as histograms:
        for name, result in analysis.results.items():
            stem, tally = stems[name], result.tally
            for variable, histogram in tally.histograms.items():
                labelled = (axis for axis in histogram.axes if axis.traits.discrete)
                for labels in itertools.product(*[*labelled][: histogram.ndim - 1]):
                    histograms["/".join([stem, *labels, variable])] = histogram[*labels, ...]
            text = histogram_json.dumps(tally.histograms)
            (folder / sums_file(stem)).write_text(text, encoding="utf-8")
            if tally.varied:
                (folder / variations_file(stem)).write_bytes(archive.dumps(tally.varied))
            ak.to_parquet(tally.features(), folder / features_file(stem), extensionarray=False)


def sums_file(stem: str) -> str:
    """Name the file with a dataset's histograms, as `limit` reads them."""
    return f"sums/{stem}.json"


def variations_file(stem: str) -> str:
    """Name the file with a dataset's histograms under each systematic variation."""
    return f"variations/{stem}.npz"


def features_file(stem: str) -> str:
    """Name the file with a dataset's feature table."""
    return f"features/{stem}.parquet"
