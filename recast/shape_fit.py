"""The `best` gluino limit: a fit to the event classifier's output, and so a projection."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyhf

from coffea_recast.processors.rpv import TAGGER_REGION
from coffea_recast.processors.search import Counts, Variation
from coffea_recast.processors.tally import Histogram
from coffea_recast.recast.binned import binned_limit
from coffea_recast.recast.counting import FIT_FAILED, TOYS_BELOW, events_excluded, limit_entry
from coffea_recast.recast.event_bdt import Classified
from coffea_recast.recast.event_classifier import ROLES
from coffea_recast.recast.projection import FEWEST_TUNED, no_tagger_limit
from coffea_recast.recast.regions import Signal
from coffea_recast.recast.variations import relative_by_bin
from coffea_recast.recast.workspaces import POI, Workspace, factors, modifier
from coffea_recast.taggers.compiled import Floats, Ints

SHOWER_POWER = 0.15
"""Another shower turns a cut's share e of QCD into e^(1 +- this): docs/reference/gluino.md."""
LEAST_EXPECTED = 3.0
"""Background events in the highest bin. With fewer, the asymptotic formulae fail."""
_LEAST_FACTOR = 0.01
_PROJECTED = "nobody applied this classifier to ATLAS's data, so there is no observed limit"


@dataclass(frozen=True)
class _Sample:
    """Shares of the region's yield, by falling score."""

    shares: Floats
    errors: Floats
    variations: list[tuple[Variation, ...]]
    """For each bin."""


def no_best_limit(reason: str | None) -> dict[str, Any]:
    """Return the entry without a limit."""
    return no_tagger_limit(reason) | {"fit": None}


def best_limit(classified: Classified, signal: Signal) -> tuple[dict[str, Any], Workspace | None]:
    """Choose the bins by the background alone, and return the summary's entry and the workspace."""
    if classified.scores is None:
        return no_best_limit(classified.reason), None
    if signal.statistics.paper_mode:
        return no_best_limit("the paper has no such method: leave out --paper-mode"), None
    if signal.search.counts[TAGGER_REGION].background < TOYS_BELOW:
        return no_best_limit(f"the fit needs {TOYS_BELOW} expected events: add luminosity"), None
    try:
        return _compute_limit(classified, classified.scores, signal)
    except pyhf.exceptions.FailedMinimization:
        return no_best_limit(FIT_FAILED), None


def _compute_limit(
    classified: Classified, scores: Histogram, signal: Signal
) -> tuple[dict[str, Any], Workspace]:
    counts, statistics = signal.search.counts[TAGGER_REGION], signal.statistics
    values, variances = scores.values(), scores.view().variance
    starts = bin_starts(values[1, ::-1], variances[1, ::-1], counts.background)
    ours, theirs = (_sample(classified, role, starts) for role in ROLES)
    total = float(values[0].sum())
    per_pb = signal.yield_per_weight_and_pb * total
    expected = counts.background * theirs.shares
    rough_events = 1 / float(np.linalg.norm(ours.shares / (2 + 2.5 * np.sqrt(expected))))
    model = functools.partial(_workspace, ours, theirs, signal.varied(counts, total, {}))
    limit, reference_pb, _ = binned_limit(
        lambda xsec_pb: model(xsec_pb * per_pb),
        rough_limit_pb=rough_events / per_pb,
        yield_per_pb=per_pb,
        xsec_pb=signal.xsec_pb,
        level=statistics.level,
    )
    uncut = signal.varied(counts, total, _varied_sums(classified)).without_data()
    error = round(math.sqrt(variances[0].sum()) / total, 6)
    uncut_pb = events_excluded(uncut, error, statistics.level).observed / per_pb
    edges = scores.axes["score"].edges[::-1]
    fit = {
        "gain": uncut_pb / limit.xsec_pb.expected,
        "signal_error": error,
        "hypothesis": classified.hypothesis,
        "lower_edges": [*edges[starts[1:]].tolist(), None],
        "signal_shares": ours.shares.tolist(),
        "background_yields": expected.tolist(),
        "effective_background_events": ((theirs.shares / theirs.errors) ** 2).tolist(),
        "background": classified.background,
    }
    entry = no_best_limit(None) | limit_entry(limit, signal.reason or _PROJECTED)
    about = {"region": TAGGER_REGION, "workspace_xsec_pb": reference_pb, "fit": fit}
    return entry | about, limit.workspace


def bin_starts(weights: Floats, variances: Floats, events: float) -> Ints:
    """Join the background's fine bins, highest first. Each is at least twice the one before.

    Example:
        >>> bin_starts(np.ones(60), np.full(60, 1e-3), 60).tolist()
        [0, 3, 9, 21]
    """
    starts, least, weight, variance = [0], LEAST_EXPECTED * weights.sum() / events, 0.0, 0.0
    for end, (more, more_variance) in enumerate(zip(weights, variances, strict=True), start=1):
        weight, variance = weight + more, variance + more_variance
        if weight >= least and weight**2 >= FEWEST_TUNED * variance:
            starts.append(end)
            least, weight, variance = 2 * weight, 0.0, 0.0
    # What is left is too little for a bin, and joins the one before.
    return np.array(starts[: max(len(starts) - 1, 1)])


def _sample(classified: Classified, role: str, starts: Ints) -> _Sample:
    def joined(fine: Floats) -> Floats:
        return np.add.reduceat(fine[..., ::-1], starts, axis=-1)

    scores: Any = classified.scores
    sums = scores[{"role": role}].view()
    weights, varied = joined(sums.value), {}
    if classified.varied is not None:
        rows = zip(
            classified.varied.axes[0], classified.varied[{"role": role}].values(), strict=True
        )
        varied = {name: joined(fine) for name, fine in rows if fine.any()}
    if role == "background":  # ATLAS's count sets its yield, so only its shape varies
        varied = {name: one * weights.sum() / one.sum() for name, one in varied.items()}
    return _Sample(
        np.maximum(weights, 0) / np.maximum(weights, 0).sum(),
        np.sqrt(joined(sums.variance)) / weights.sum(),
        relative_by_bin(weights, varied, role),
    )


def _varied_sums(classified: Classified) -> dict[str, float]:
    if classified.varied is None:
        return {}
    sums = classified.varied[{"role": "signal"}].values().sum(axis=1).tolist()
    return {
        name: total for name, total in zip(classified.varied.axes[0], sums, strict=True) if total
    }


def _error(name: str, size: float) -> list[dict[str, Any]]:
    """Go as far down as up. A log-normal would resist more than the other methods' errors do."""
    return factors([Variation(name, 1 + size, max(1 - size, _LEAST_FACTOR))] * bool(size > 0))


def _workspace(signal: _Sample, background: _Sample, counts: Counts, events: float) -> Workspace:
    """Describe the fit for this many signal events. Each bin is a channel, the highest first."""
    statistical, *others = (error / counts.background for error in counts.background_errors)
    above = np.minimum(np.cumsum([0, *background.shares]), 1)
    up, down = (np.diff(above ** (1 + s * SHOWER_POWER)) / background.shares for s in (-1, 1))
    spread, channels = counts.signal_uncertainty, list[dict[str, Any]]()
    for i, (ours, theirs) in enumerate(zip(signal.shares, background.shares, strict=True)):
        name = f"bin{i + 1}"
        on_signal = [
            modifier(POI, "normfactor", None),
            *_error("signal_systematic", spread),
            *factors(signal.variations[i]),
            *_error(f"signal_simulation_{name}", signal.errors[i] / ours if ours else 0),
        ]
        on_background = [
            *_error("background_uncertainty", math.hypot(*others)),
            *_error(f"statistics_{name}", statistical / math.sqrt(theirs)),
            *_error(f"simulation_{name}", background.errors[i] / theirs),
            # Once for all bins, and once for this one alone, which no other bin can then pin down.
            *factors(Variation(n, up[i], down[i]) for n in ("shower", f"modelling_{name}")),
            *factors(background.variations[i]),
        ]
        samples = [
            {"name": "signal", "data": [events * ours], "modifiers": on_signal},
            {
                "name": "background",
                "data": [counts.background * theirs],
                "modifiers": on_background,
            },
        ]
        channels.append({"name": name, "samples": samples})
    strength = {"name": POI, "bounds": [[0, max(10.0, 20 * counts.background / events)]]}
    config = {"poi": POI, "parameters": [strength | {"inits": [0.0]}]}
    return {
        "version": "1.0.0",
        "channels": channels,
        "observations": [{"name": c["name"], "data": c["samples"][1]["data"]} for c in channels],
        "measurements": [{"name": TAGGER_REGION, "config": config}],
    }
