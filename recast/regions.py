"""The `cuts` limit: each of the overlapping signal regions' own, and the choice among them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyhf

from coffea_recast.processors.formats.layout import UNKNOWN_FLAVOUR
from coffea_recast.processors.processed import Processed
from coffea_recast.processors.rpv import TAGGER_REGION
from coffea_recast.processors.search import Counts, Search
from coffea_recast.processors.tally import Cutflow
from coffea_recast.recast.counting import (
    FIT_FAILED,
    NO_FINITE_LIMIT,
    Limit,
    counting_limit,
    estimate_max_sum_weights,
    limit_entry,
)
from coffea_recast.recast.statistics import Statistics
from coffea_recast.recast.variations import relative, varied_step
from coffea_recast.recast.workspaces import Workspace
from coffea_recast.taggers.errors import InputError

_TIE_SIGMAS = 2
# With fewer, the simulation's error is over half the signal, and a limit says little about it.
_FEWEST_EFFECTIVE_EVENTS = 3
_TOO_FEW = f"no sensitivity: under {_FEWEST_EFFECTIVE_EVENTS} effective events pass: simulate more"
_BELOW_ALL_LIMITS = "the signal is bounded below every region's limit, so it is not excluded"
_NO_DATA = (
    "no data match this luminosity, energy and kind of jet, so only the expected limit is given"
)


@dataclass(frozen=True)
class Signal:
    """A normalised signal, with the search and the statistics that it is tested by."""

    search: Search
    statistics: Statistics
    yield_per_weight_and_pb: float
    xsec_pb: float | None
    reason: str | None
    """Why there is no cross section."""

    def varied(self, counts: Counts, weight: float, variations: Mapping[str, float]) -> Counts:
        """Return the counts with this signal's uncertainties, given its sums of weights."""
        if self.statistics.paper_mode:
            return counts
        flat = counts.signal_uncertainty * self.statistics.flat_uncertainty
        own = relative(weight, variations, "signal")
        return replace(counts, signal_uncertainty=flat, signal_variations=own)

    def limit(self, region: str, counts: Counts, weight: float, error: float) -> Limit:
        """Test this sum of weights, with its simulation error, against a count."""
        return counting_limit(
            region,
            counts,
            yield_per_pb=self.yield_per_weight_and_pb * weight,
            relative_error=0.0 if self.statistics.paper_mode else error / weight,
            xsec_pb=self.xsec_pb,
            level=self.statistics.level,
        )


def cuts_limit(processed: Processed, signal: Signal) -> tuple[dict[str, Any], dict[str, Workspace]]:
    """Return the summary's entry, and the workspaces by name."""
    search, cutflow = signal.search, processed.tally.cutflow
    limits: dict[str, Limit] = {}
    regions: dict[str, dict[str, Any]] = {}
    for region, counts in search.counts.items():
        limit, entry = _compute_region_limit(processed, signal, region)
        if limit:
            limits[region] = limit
        regions[region] = entry | {
            "observed_events": counts.observed if search.has_data else None,
            "background_events": counts.background,
        }
    workspaces = {f"cuts.{region}": limit.workspace for region, limit in limits.items()}
    chosen: str | None = None
    tied: str | None = None
    reason = f"the paper's mode needs {TAGGER_REGION}, which this sample cannot be tested in"
    if not signal.statistics.paper_mode:
        try:
            chosen, tied = _choose_among_all_regions(signal, cutflow, limits, regions)
        except InputError as error:
            reason = str(error)
    elif TAGGER_REGION in limits:
        chosen = TAGGER_REGION
    elif TAGGER_REGION in regions:
        reason = regions[TAGGER_REGION]["reason"]
    if chosen:
        entry = {"region": chosen, "tied_with": tied, **regions[chosen], "regions": regions}
        return entry, {"cuts": limits[chosen].workspace, **workspaces}
    # Without true flavour, b-tagged regions that might exclude the signal have been dropped.
    has_all_regions = all(origin.b_tags != UNKNOWN_FLAVOUR for origin in processed.origins)
    # If no region can exclude the signal, it does not matter which one is the best.
    if has_all_regions and all(entry["excluded"] is False for entry in regions.values()):
        return unquoted(f"{reason}; {_BELOW_ALL_LIMITS}", regions) | {"excluded": False}, workspaces
    return unquoted(reason, regions), workspaces


def _compute_region_limit(
    processed: Processed, signal: Signal, region: str
) -> tuple[Limit | None, dict[str, Any]]:
    """Return a region's limit, if it has one, and its entry."""
    search, cutflow = signal.search, processed.tally.cutflow
    try:
        if not _has_sufficient_statistics(cutflow, region):
            is_allowed = _is_below_observed_limit(signal, cutflow, region)
            return None, limit_entry(None, _TOO_FEW) | {"excluded": False if is_allowed else None}
        weight, error = cutflow.total(region)
        counts = signal.varied(search.counts[region], weight, varied_step(processed, region))
        limit = signal.limit(region, counts, weight, error)
    except pyhf.exceptions.FailedMinimization:
        return None, limit_entry(None, FIT_FAILED)
    if not math.isfinite(limit.xsec_pb.expected):
        return None, limit_entry(None, NO_FINITE_LIMIT)
    if search.has_data:
        return limit, limit_entry(limit, signal.reason, "observed")
    return limit, limit_entry(limit, signal.reason or _NO_DATA)


def _has_sufficient_statistics(cutflow: Cutflow, region: str) -> bool:
    weight, error = cutflow.total(region)
    return weight > 0 and (weight / error) ** 2 > _FEWEST_EFFECTIVE_EVENTS - 1e-9


def _is_below_observed_limit(signal: Signal, cutflow: Cutflow, region: str) -> bool:
    """Tell whether the data allow the largest signal that a low-statistics region could have."""
    if not signal.search.has_data or signal.xsec_pb is None or cutflow.sum_weights[0] <= 0:
        return False
    limit = _compute_max_signal_limit(signal, cutflow, region, reference_step=cutflow.steps[0])
    return limit.cls is not None and limit.cls.observed >= limit.level


def _compute_max_signal_limit(
    signal: Signal, cutflow: Cutflow, region: str, *, reference_step: str
) -> Limit:
    """Test the upper bound on a region's signal, with event weights as at `reference_step`."""
    reference_weight, reference_error = cutflow.total(reference_step)
    event_weight = reference_error**2 / reference_weight
    max_weight = estimate_max_sum_weights(*cutflow.total(region), event_weight=event_weight)
    counts = signal.varied(signal.search.counts[region], max_weight, {})
    return signal.limit(region, counts, max_weight, 0)


def _choose_among_all_regions(
    signal: Signal, cutflow: Cutflow, limits: dict[str, Limit], entries: dict[str, Any]
) -> tuple[str, str | None]:
    """Apply `choose_region`, or raise InputError if a region without a limit may be the best."""
    regions_without_limit = [region for region in entries if region not in limits]
    for region in regions_without_limit:
        if entries[region]["reason"] != _TOO_FEW:
            raise InputError(f"{region} may be the best region, but {entries[region]['reason']}")
    if not limits:
        raise InputError(_TOO_FEW)
    chosen, tied = choose_region(limits, cutflow)
    best_xsec_pb = min(limit.xsec_pb.expected for limit in limits.values())
    for region in regions_without_limit:
        try:
            limit = _compute_max_signal_limit(signal, cutflow, region, reference_step=chosen)
        except pyhf.exceptions.FailedMinimization as error:
            raise InputError(f"{region} may be the best region, but {FIT_FAILED}") from error
        if limit.xsec_pb.expected < best_xsec_pb:
            raise InputError(
                f"{region} may be the best region, but too few events pass it: simulate more"
            )
    return chosen, tied


def unquoted(reason: str | None, regions: dict[str, Any]) -> dict[str, Any]:
    """Return the entry of a `cuts` limit that names no region."""
    return {"region": None, "tied_with": None, **limit_entry(None, reason), "regions": regions}


def choose_region(limits: dict[str, Limit], cutflow: Cutflow) -> tuple[str, str | None]:
    """Return the region to quote, and the one that it ties with, if any.

    It is the region with the best expected limit. If another is within two standard errors of the
    simulation, noise could swap them, and the one with the weaker observed limit is quoted.
    """
    best, *others = sorted(limits, key=lambda region: limits[region].xsec_pb.expected)
    for other in others:
        steps = [cutflow.steps.index(region) for region in (best, other)]
        gradient = np.array([1, -1]) / cutflow.sum_weights[steps]
        variance = gradient @ cutflow.covariance[np.ix_(steps, steps)] @ gradient
        gap = math.log(limits[other].xsec_pb.expected / limits[best].xsec_pb.expected)
        if gap**2 <= _TIE_SIGMAS**2 * variance:
            stronger, weaker = sorted((best, other), key=lambda r: limits[r].xsec_pb.observed)
            return weaker, stronger
    return best, None
