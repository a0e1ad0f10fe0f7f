"""The limit after a cut on an event BDT. It is a projection: nobody applied that cut to data."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
import pyhf

from coffea_recast.processors.rpv import TAGGER_REGION
from coffea_recast.processors.search import Counts
from coffea_recast.processors.tally import Histogram
from coffea_recast.recast.counting import FIT_FAILED, events_excluded, limit_entry
from coffea_recast.recast.event_bdt import Classified
from coffea_recast.recast.regions import Signal
from coffea_recast.recast.variations import relative
from coffea_recast.recast.workspaces import Workspace
from coffea_recast.taggers.compiled import Floats, Ints

# Effective simulated events of each kind that a cut must keep when it is tuned, and then does keep.
FEWEST_TUNED, FEWEST_KEPT = 30, 10
_PAPER_EFFICIENCIES = np.geomspace(0.002, 1, 12)
_PROJECTED = "nobody applied this cut to ATLAS's data, so there is no observed limit"


class _Tails(NamedTuple):
    """Sums of weights and of their squares above each possible cut. The first cut keeps all."""

    weight: Floats
    variance: Floats

    @classmethod
    def of(cls, scores: Histogram, role: str) -> _Tails:
        """Return folds x cuts."""
        chosen = scores[{"role": role}].view()  # type: ignore[union-attr]
        return cls(
            *(np.cumsum(x[:, ::-1], axis=1)[:, ::-1] for x in (chosen.value, chosen.variance))
        )

    def pooled(self) -> _Tails:
        """Add up the folds."""
        return _Tails(*(x.sum(axis=0) for x in self))

    def of_other_folds(self) -> _Tails:
        """Return for each fold the sum of all the others."""
        return _Tails(*(total - x for total, x in zip(self.pooled(), self, strict=True)))

    def efficiency(self) -> Floats:
        """Return the share of the weight that each cut keeps."""
        return self.weight / self.weight[..., :1]

    def effective(self) -> Floats:
        """Return the effective number of events that each cut keeps."""
        return np.asarray(np.maximum(self.weight, 0) ** 2 / np.maximum(self.variance, 1e-300))


def tagger_limit(classified: Classified, signal: Signal) -> tuple[dict[str, Any], Workspace | None]:
    """Choose the cut, and return the summary's entry and the workspace."""
    if classified.scores is None:
        return no_tagger_limit(classified.reason), None
    try:
        return _compute_limit(classified, classified.scores, signal)
    except pyhf.exceptions.FailedMinimization:
        return no_tagger_limit(FIT_FAILED), None


def _compute_limit(
    classified: Classified, scores: Histogram, signal: Signal
) -> tuple[dict[str, Any], Workspace | None]:
    paper_mode = signal.statistics.paper_mode
    counts, level = signal.search.counts[TAGGER_REGION], signal.statistics.level
    ours, theirs = (_Tails.of(scores, role) for role in ("signal", "background"))
    if paper_mode:
        cut = _paper_cut(ours.pooled(), theirs.pooled(), counts, level)
        cuts = np.full(scores.shape[0], cut)
    else:
        cuts = _tuned_cuts(ours.of_other_folds(), theirs.of_other_folds(), counts)
    kept = [
        _Tails(*(np.array([x[:, 0].sum(), x[np.arange(len(cuts)), cuts].sum()]) for x in tails))
        for tails in (ours, theirs)
    ]
    efficiencies = [float(tails.efficiency()[1]) for tails in kept]
    effective = [float(tails.effective()[1]) for tails in kept]
    if min(effective) < FEWEST_KEPT and not paper_mode:
        reason = f"under {FEWEST_KEPT} effective events pass the BDT's cut: simulate more"
        return no_tagger_limit(reason), None
    total, spread = float(kept[0].weight[0]), float(kept[0].variance[0]) ** 0.5
    varied = [_varied(classified, role, cuts) for role in ("signal", "background")]
    whole = signal.varied(counts, total, {name: sums[0] for name, sums in varied[0].items()})
    uncut = (
        events_excluded(counts, 0.0, level).observed
        if paper_mode
        else events_excluded(whole.without_data(), round(spread / total, 6), level).observed
    ) / (signal.yield_per_weight_and_pb * total)
    counts = counts.scaled(efficiencies[1])
    if not paper_mode:
        errors = *counts.background_errors, counts.background / effective[1] ** 0.5
        # ATLAS's count sets the background before the cut, so only its efficiency varies.
        shares = {name: sums[1] / sums[0] for name, sums in varied[1].items()}
        counts = dataclasses.replace(
            counts.without_data(),
            background_errors=errors,
            background_variations=relative(efficiencies[1], shares, "background"),
        )
    weight, error = float(kept[0].weight[1]), float(kept[0].variance[1]) ** 0.5
    counts = signal.varied(counts, weight, {name: sums[1] for name, sums in varied[0].items()})
    limit = signal.limit(f"{TAGGER_REGION}_bdt", counts, weight, error)
    entry = limit_entry(limit, signal.reason or _PROJECTED, "scaled" if paper_mode else None)
    bdt = {
        "gain": uncut / (limit.xsec_pb.observed if paper_mode else limit.xsec_pb.expected),
        "cuts": scores.axes["score"].edges[cuts].round(6).tolist(),
        "signal_efficiency": efficiencies[0],
        "background_efficiency": efficiencies[1],
        "effective_signal_events": effective[0],
        "effective_background_events": effective[1],
        "background_yield": counts.background,
        "ks_p_values": classified.ks_p_values,
        "background": classified.background,
    }
    return {"region": TAGGER_REGION, **entry, "bdt": bdt}, limit.workspace


def no_tagger_limit(reason: str | None) -> dict[str, Any]:
    """Return the entry of a method without a limit."""
    return {"region": None, **limit_entry(None, reason), "bdt": None}


def _varied(classified: Classified, role: str, cuts: Ints) -> dict[str, tuple[float, float]]:
    """Return the sum of weights before and after the folds' cuts, under each variation."""
    if classified.varied is None:
        return {}
    values = classified.varied[{"role": role}].values()
    kept = values * (np.arange(values.shape[-1]) >= cuts[:, None])
    sums = zip(values.sum(axis=(1, 2)).tolist(), kept.sum(axis=(1, 2)).tolist(), strict=True)
    pairs = zip(classified.varied.axes[0], sums, strict=True)
    return {name: pair for name, pair in pairs if pair[0]}


def _tuned_cuts(signal: _Tails, background: _Tails, counts: Counts) -> Any:
    """Return each fold's cut of the best expected limit, by a Gaussian estimate of it."""
    efficiency = np.clip(background.efficiency(), 0, 1)
    statistical, *others = counts.background_errors
    expected = counts.background * efficiency
    variance = (
        expected
        + statistical**2 * efficiency
        + sum(error**2 for error in others) * efficiency**2
        + expected**2 / np.maximum(background.effective(), 1)
    )
    # It becomes 3 events without background, and 2 sigma with much.
    events = 1.5 + np.sqrt(1.5**2 + 4 * variance)
    allowed = np.minimum(signal.effective(), background.effective()) >= FEWEST_TUNED
    return np.argmax(allowed * signal.efficiency() / events, axis=1)


def _paper_cut(signal: _Tails, background: _Tails, counts: Counts, level: float) -> int:
    """Return the cut of the best result, as long as any simulated background passes it."""
    efficiency = background.efficiency()
    limits = [
        events_excluded(counts.scaled(e), 0.0, level).observed for e in _PAPER_EFFICIENCIES.tolist()
    ]
    events = np.interp(efficiency, _PAPER_EFFICIENCIES, limits)
    return int(np.argmax((efficiency > 0) * signal.efficiency() / events))
