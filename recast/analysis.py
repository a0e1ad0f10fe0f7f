"""A counting search, from datasets to results: cross sections, event scores and limits."""

from collections.abc import Sequence
from dataclasses import replace

from coffea_recast.processors.formats.layout import RECLUSTERED
from coffea_recast.processors.processed import Processed
from coffea_recast.processors.rpv import RpvProcessor
from coffea_recast.processors.running import SearchProcessor
from coffea_recast.processors.search import Search
from coffea_recast.recast.background import Background
from coffea_recast.recast.comparable import find_withheld_regions, search_for, unlike_search
from coffea_recast.recast.counting import limit_entry
from coffea_recast.recast.event_bdt import Classified, classify, methods
from coffea_recast.recast.event_classifier import BEST, classify_best
from coffea_recast.recast.normalization import (
    Status,
    add_statuses,
    get_cross_section,
    get_normalization,
    normalize_to_files,
)
from coffea_recast.recast.projection import no_tagger_limit, tagger_limit
from coffea_recast.recast.regions import Signal, cuts_limit, unquoted
from coffea_recast.recast.results import Analysis, Result
from coffea_recast.recast.shape_fit import best_limit, no_best_limit
from coffea_recast.recast.statistics import Statistics
from coffea_recast.recast.summary import FB_PER_PB, check_variations, normalised
from coffea_recast.recast.variations import varied_features
from coffea_recast.recast.workspaces import Workspace
from coffea_recast.taggers.errors import InputError


def analyse(
    processed: Sequence[Processed],
    processor: SearchProcessor,
    search: Search,
    *,
    statistics: Statistics | None = None,
    background: Background | None = None,
) -> Analysis:
    """Set every signal's limits, for any search that counts events in regions.

    The gluino search's taggers use `background`, else the background datasets, else the shipped
    table.
    """
    statistics = statistics or Statistics()
    if not isinstance(processor, RpvProcessor) or processor.cnn is None:
        return analyse_counts(processed, search, statistics, {})
    own, unusable, model_sha256 = None, None, processor.cnn.sha256
    if background:
        background.validate_selection(processor, search)
    try:
        own = Background.from_processed(_get_backgrounds(processed, search), processor, search)
    except InputError as error:
        unusable = None if background else str(error)
    classified = {}
    for one in (one for one in processed if one.dataset.metadata.role == "signal"):
        reason = _without_particles(one) or unlike_search(one, search) or unusable
        if reason is None:
            background = background or own or Background.shipped(model_sha256)
            reason = background.describe_mismatch(processor, search)
        if reason or background is None:
            found = dict.fromkeys([*methods(processor.trimmed), BEST], Classified(None, reason))
        else:
            features = varied_features(one)
            found = classify(features, background, model_sha256)
            mass = one.dataset.metadata.neutralino_mass
            found[BEST] = classify_best(features, background, processor.classifier, mass)
        classified[one.dataset.name] = found
    analysis = analyse_counts(processed, search, statistics, classified)
    return replace(analysis, models=processor.models, background=own, unusable_background=unusable)


def analyse_counts(
    processed: Sequence[Processed],
    search: Search,
    statistics: Statistics,
    classified: dict[str, dict[str, Classified]],
) -> Analysis:
    """Do the work of `analyse` that is left once the taggers have scored each signal."""
    backgrounds = [one for one in processed if one.dataset.metadata.role == "background"]
    results = {
        one.dataset.name: summarise(
            one, search, classified.get(one.dataset.name), statistics, backgrounds
        )
        for one in processed
    }
    return Analysis(search, statistics, {}, results)


def summarise(
    processed: Processed,
    search: Search,
    classified: dict[str, Classified] | None = None,
    statistics: Statistics | None = None,
    backgrounds: Sequence[Processed] = (),
) -> Result:
    """Normalise a dataset and, if it is a signal, set limits by its cuts and its taggers.

    The `backgrounds` count only for a signal that the search's own data cannot test.
    """
    classified, statistics = classified or {}, statistics or Statistics()
    search = statistics.applied_to(search)
    processed = replace(processed, default_sqrt_s=search.sqrt_s)
    summary = normalised(
        processed, search.luminosity_ifb, get_cross_section(processed, statistics.order)
    )
    if absent := [region for region in search.counts if region not in summary["cutflow"]]:
        raise InputError(f"the search has counts for {absent[0]}, and its cutflow no such step")
    summary["regions"] = {region: summary["cutflow"][region] for region in search.counts}
    limits = summary["limits"] = {}
    workspaces: dict[str, Workspace] = {}
    if processed.dataset.metadata.role == "signal":
        normalization = get_normalization(processed)
        withheld = find_withheld_regions(processed, search)
        backgrounds = [replace(sample, default_sqrt_s=search.sqrt_s) for sample in backgrounds]
        status = normalization.status
        reasons = [normalization.reason]
        try:
            search = search_for(processed, search, () if statistics.paper_mode else backgrounds)
            check_variations(processed, statistics)
        except InputError as error:
            status = Status.INCOMPATIBLE_SAMPLE if status is Status.OK else status
            reasons.insert(0, str(error))
        if reason := "; also, ".join(filter(None, reasons)):
            regions = {region: limit_entry(None, reason) for region in search.counts}
            limits["cuts"] = unquoted(reason, regions)
            for method, scores in classified.items():
                without = no_best_limit if method == BEST else no_tagger_limit
                limits[method] = without(normalization.reason or scores.reason or reason)
        else:
            per_pb = search.luminosity_ifb * FB_PER_PB / normalization.sum_weights
            signal = Signal(search, statistics, per_pb, summary["xsec_pb"], summary["reason"])
            limits["cuts"], workspaces = cuts_limit(processed, signal)
            limits["cuts"]["regions"] |= {r: limit_entry(None, why) for r, why in withheld.items()}
            for method, scores in classified.items():
                limit = best_limit if method == BEST else tagger_limit
                limits[method], workspace = limit(scores, signal)
                workspaces |= {method: workspace} if workspace else {}
        add_statuses(limits, status)
    return Result(summary, workspaces, processed.tally, classified)


def _get_backgrounds(processed: Sequence[Processed], search: Search) -> list[Processed]:
    """Return the taggers' backgrounds. A single one gives only shapes, so it may be a skim."""
    backgrounds = [
        replace(sample, default_sqrt_s=search.sqrt_s)
        for sample in processed
        if sample.dataset.metadata.role == "background"
    ]
    is_skim = (
        len(backgrounds) == 1 and get_normalization(backgrounds[0]).status is Status.POSSIBLE_SKIM
    )
    return [normalize_to_files(backgrounds[0])] if is_skim else backgrounds


def _without_particles(processed: Processed) -> str | None:
    if any(origin.lacks_constituents for origin in processed.origins):
        return "the files hold no constituents of large jets, which the taggers need"
    if processed.jets != RECLUSTERED:
        return "the taggers' limits need jets clustered from the particles of whole events"
    return None
