"""From datasets to results: each one's yields and limits, and those of each resonance."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from coffea_recast.processors.diboson.cuts import DIBOSON_SEARCH
from coffea_recast.processors.diboson.processor import COUNTS, NETWORKS, DibosonProcessor
from coffea_recast.processors.diboson.regions import regions, selection_for
from coffea_recast.processors.processed import Processed
from coffea_recast.processors.search import Search
from coffea_recast.recast.diboson.limits import Limits
from coffea_recast.recast.diboson.observed import Observed
from coffea_recast.recast.diboson.signals import by_hypothesis
from coffea_recast.recast.diboson.templates import Templates
from coffea_recast.recast.normalization import (
    Status,
    add_statuses,
    get_cross_section,
    get_normalization,
)
from coffea_recast.recast.results import Analysis, Combined, Result
from coffea_recast.recast.statistics import Statistics
from coffea_recast.recast.summary import normalised, sums_entry
from coffea_recast.recast.workspaces import Workspace
from coffea_recast.taggers.errors import InputError


def analyse_diboson(
    processed: Sequence[Processed],
    processor: DibosonProcessor,
    *,
    statistics: Statistics | None = None,
    background: Templates | None = None,
) -> Analysis:
    """Set the limits of every signal, and of the signals that make up one resonance together.

    The fit uses `background`, else the background datasets, else the shipped templates.
    """
    statistics = statistics or Statistics()
    return analyse_sums(processed, processor.models, processor.cuts.sha256, statistics, background)


def analyse_sums(
    processed: Sequence[Processed],
    models: dict[str, str],
    cuts_sha256: str,
    statistics: Statistics,
    background: Templates | None,
    *,
    separately: bool = True,
) -> Analysis:
    """Do the work of `analyse_diboson`. Unless `separately`, combined signals get no own limits."""
    processed = [dataclasses.replace(p, default_sqrt_s=DIBOSON_SEARCH.sqrt_s) for p in processed]
    networks, unusable = dict(zip(NETWORKS, models.values(), strict=False)), None
    try:
        background = background or Templates.from_processed(processed, networks, cuts_sha256)
    except InputError as error:
        unusable = str(error)
    observed, search = Observed.among(processed), search_for(processed)
    luminosity_ifb = statistics.applied_to(search).luminosity_ifb
    templates = unusable or background or Templates.shipped()
    limits = Limits(templates, observed, luminosity_ifb, statistics, networks, cuts_sha256)

    by_name = {one.dataset.name: one for one in processed}
    summaries = {name: _yields(one, luminosity_ifb) for name, one in by_name.items()}
    combined, alone = {}, []
    for hypothesis, datasets in by_hypothesis(one.dataset for one in processed).items():
        names = [dataset.name for dataset in datasets]
        together = len(names) > 1 and hypothesis.mass and datasets[0].metadata.resonance
        if together:
            entries, workspaces = _set_limits(limits, [by_name[name] for name in names])
            combined[hypothesis.name] = Combined({"datasets": names, "limits": entries}, workspaces)
        alone += names if separately or not together else []
    results = {}
    for name, one in by_name.items():
        summaries[name]["limits"], workspaces = (
            _set_limits(limits, [one]) if name in alone else ({}, {})
        )
        results[name] = Result(summaries[name], workspaces, one.tally, {})
    used = None if isinstance(templates, str) else templates
    return Analysis(search, statistics, models, results, used, unusable, combined, cuts_sha256)


def search_for(processed: Sequence[Processed]) -> Search:
    """Return the search, with the luminosity of the data among these datasets if there are any."""
    if observed := Observed.among(processed):
        return dataclasses.replace(DIBOSON_SEARCH, luminosity_ifb=observed.luminosity_ifb)
    return DIBOSON_SEARCH


def _set_limits(
    limits: Limits, samples: Sequence[Processed]
) -> tuple[dict[str, Any], dict[str, Workspace]]:
    entries, workspaces = limits(samples)
    statuses = (get_normalization(sample).status for sample in samples)
    add_statuses(entries, next((s for s in statuses if s is not Status.OK), Status.OK))
    return entries, workspaces


def _yields(processed: Processed, luminosity_ifb: float) -> dict[str, Any]:
    """Normalise a dataset. Its `regions` are those of its decay, by the best method at hand."""
    metadata, histograms = processed.dataset.metadata, processed.tally.histograms
    summary = normalised(processed, luminosity_ifb, get_cross_section(processed))
    method, selection = histograms[COUNTS].axes["method"][-1], selection_for(metadata.decay)
    summary |= {"regions_of": {"method": method, "selection": selection}, "regions": {}}
    for region in regions(selection):
        where = method, selection, region.name
        sums: Any = histograms[region.histogram][*where, sum]
        events: Any = histograms[COUNTS][where]
        summary["regions"][region.name] = sums_entry(
            events.value, sums.value, sums.variance, summary["yield_per_weight"]
        )
    return summary
