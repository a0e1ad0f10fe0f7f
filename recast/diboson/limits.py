"""Each method's limit on a resonance, or the reason why there is none."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pyhf

from coffea_recast.processors.activity import unlike
from coffea_recast.processors.processed import Processed, same_energy
from coffea_recast.recast.comparable import describe_object_mismatch
from coffea_recast.recast.counting import FIT_FAILED, estimate_max_sum_weights
from coffea_recast.recast.diboson.binning import Layout, lay_out
from coffea_recast.recast.diboson.fit import fit_limit, no_limit
from coffea_recast.recast.diboson.likelihood import signal_error
from coffea_recast.recast.diboson.observed import STATE_LUMINOSITY, Observed
from coffea_recast.recast.diboson.signals import Resonance
from coffea_recast.recast.diboson.spectra import Spectra, added, without_prong_tags
from coffea_recast.recast.diboson.templates import UNLABELLED, Templates, energy, mean_activity
from coffea_recast.recast.statistics import Statistics
from coffea_recast.recast.summary import FB_PER_PB, NO_ENERGY, check_variations, total_weight
from coffea_recast.recast.workspaces import Workspace
from coffea_recast.taggers.errors import InputError

_FEWEST_EFFECTIVE_EVENTS = 10
_MOST_UNLIKE = 3.0  # in soft particles per event. VBF at 5 TeV has 0.4 of the background's
_MOST_LEFT_OUT = 0.1
_MAIN_BACKGROUNDS = {0: {"zjets"}, 1: {"wjets", "top"}, 2: {"zjets"}}
_NO_SENSITIVITY = (
    f"no sensitivity: under {_FEWEST_EFFECTIVE_EVENTS} effective signal events are in signal "
    "regions that have enough simulated background and, if there are data, are in a channel that "
    "they cover: simulate more"
)
_UNDETECTABLE = "the signal is bounded below the lowest possible limit, so it is not excluded"
_PSEUDO_DATA = "the data have weights, generator truth or no b tags: simulation is never observed"


@dataclass(frozen=True)
class Limits:
    """All that is the same for every signal of a run."""

    background: Templates | str
    """Or why the user's background datasets give none."""
    observed: Observed | None
    luminosity_ifb: float
    statistics: Statistics
    networks: dict[str, str]
    """Each one's hash, by method."""
    cuts_sha256: str

    def __call__(self, samples: Sequence[Processed]) -> tuple[dict[str, Any], dict[str, Workspace]]:
        """Return the entries and the workspaces, by method."""
        entries = {}
        workspaces: dict[str, Workspace] = {}
        for method in ("cuts", *self.networks):
            try:
                entries[method], workspace = self._limit(Resonance.of(samples), method)
                workspaces |= {method: workspace} if workspace else {}
            except InputError as error:
                entries[method] = no_limit(str(error))
            except pyhf.exceptions.FailedMinimization:
                entries[method] = no_limit(FIT_FAILED)
        return entries, workspaces

    def _limit(self, resonance: Resonance, method: str) -> tuple[dict[str, Any], Workspace | None]:
        for one in resonance.samples:
            check_variations(one, self.statistics)
        templates = self._templates_for(resonance, method)
        smooth = templates.is_shipped if self.statistics.smooth is None else self.statistics.smooth
        per_pb = templates.spectra(method, resonance.selection, smooth=smooth)
        backgrounds = {kind: self._in_events(spectra) for kind, spectra in per_pb.items()}
        signal, counts = self._in_events(resonance.spectra(method)), None
        xsec_pb, no_xsec = resonance.xsec_pb()
        try:
            observed = self._usable_data(templates)
            total = added(item for spectra in backgrounds.values() for item in spectra.items())
            counts = observed.counts(method, resonance.selection, total)
        except InputError as error:
            data, reasons = None, [str(error), no_xsec]
        else:
            data, reasons = observed.kind, [_PSEUDO_DATA * (observed.kind != "observed"), no_xsec]
            backgrounds = {kind: without_prong_tags(own) for kind, own in backgrounds.items()}
            signal = {r: one for r, one in without_prong_tags(signal).items() if r in counts}

        layout = lay_out(signal, backgrounds, counts)
        if layout is None or signal_error(layout.regions) ** -2 < _FEWEST_EFFECTIVE_EVENTS - 1e-9:
            if data == "observed" and xsec_pb and self._is_undetectable(resonance, signal, xsec_pb):
                return no_limit(f"{_NO_SENSITIVITY}; {_UNDETECTABLE}") | {"excluded": False}, None
            return no_limit(_NO_SENSITIVITY), None
        if data is None:
            _check_complete(layout, set(backgrounds))
        if layout.signal_left_out > _MOST_LEFT_OUT:
            advice = "" if smooth else ": simulate more, or try --smooth"
            reasons.append(
                f"{layout.signal_left_out:.0%} of the signal is in regions with too little "
                f"simulated background, which weakens the limit{advice}"
            )
        entry, workspace = fit_limit(
            layout,
            xsec_pb=xsec_pb,
            level=self.statistics.level,
            data=data,
            reason="; ".join(filter(None, reasons)) or None,
            flat_uncertainty=self.statistics.flat_uncertainty,
        )
        entry["limited"] = f"production x BR(X -> {' + '.join(resonance.decays)})"
        entry["decays"], entry["xsec_signal_pb"] = resonance.decays, xsec_pb
        entry["fit"]["background"] = templates.described() | {"smoothed": smooth}
        return entry, workspace

    def _is_undetectable(self, resonance: Resonance, signal: Spectra, xsec_pb: float) -> bool:
        """Tell whether even the upper bound on the signal is too few events for any exclusion."""
        event_weight = 0.0
        for sample, fraction in zip(resonance.samples, resonance.shares, strict=True):
            cutflow = sample.tally.cutflow
            sum_weights, error = cutflow.total(cutflow.steps[0])
            if sum_weights <= 0:
                return False
            scale = fraction / total_weight(sample) * FB_PER_PB * self.luminosity_ifb
            event_weight = max(event_weight, error**2 / sum_weights * scale)
        max_yield_per_pb = estimate_max_sum_weights(
            sum(float(spectrum.values.sum()) for spectrum in signal.values()),
            sum(math.sqrt(spectrum.covariance.sum()) for spectrum in signal.values()),
            event_weight=event_weight,
        )
        # CLs is never below the probability of no signal event.
        return math.exp(-max_yield_per_pb * xsec_pb) >= self.statistics.level

    def _templates_for(self, resonance: Resonance, method: str) -> Templates:
        templates = self.background
        if isinstance(templates, str):
            raise InputError(templates)
        bring = "bring background files"
        for one in resonance.samples:
            if reason := describe_object_mismatch(one, templates.get_detector()):
                raise InputError(reason)
            if one.jets != templates.jets:
                raise InputError(
                    f"the sample's jets are {one.jets} and the background's {templates.jets}: "
                    f"{bring} with jets like the sample's"
                )
            if one.lacks_energy and templates.is_shipped:
                raise InputError(NO_ENERGY)
            if not same_energy(energy(one), templates.sqrt_s):
                raise InputError(
                    f"the sample has sqrt_s = {energy(one):g} GeV and the background "
                    f"{templates.sqrt_s:g} GeV: simulate it at that energy, or {bring}"
                )
        if templates.cuts_sha256 != self.cuts_sha256:
            raise InputError(f"the background was selected with other cuts: {bring}")
        if method in self.networks:
            if templates.scored_by(method) != self.networks[method]:
                raise InputError(
                    "this model did not score the background: run on background files with it, "
                    "and pass that result as --background"
                )
            activity = mean_activity(resonance.samples)
            if any(activity.values()) and (
                reason := unlike(activity, templates.activity, factor=_MOST_UNLIKE)
            ):
                raise InputError(reason)
        return templates

    def _in_events(self, spectra: Spectra) -> Spectra:
        return {r: one * (FB_PER_PB * self.luminosity_ifb) for r, one in spectra.items()}

    def _usable_data(self, templates: Templates) -> Observed:
        observed = self.observed
        if observed is None:
            raise InputError("there are no data, so only the expected limit is given")
        if any(one.lost for one in observed.samples):
            raise InputError("some of the data were lost, so that their luminosity is unknown")
        if templates.is_shipped:
            raise InputError("the shipped background is too rough for data: bring background files")
        for sample in observed.samples:
            if reason := describe_object_mismatch(sample, templates.detector):
                raise InputError(f"the data {sample.dataset.name!r} cannot be used: {reason}")
        if not all(same_energy(energy(one), templates.sqrt_s) for one in observed.samples):
            raise InputError("the data and the background differ in sqrt_s")
        if any(one.jets != templates.jets for one in observed.samples):
            raise InputError("the data and the background differ in their jets")
        if not math.isclose(self.luminosity_ifb, observed.luminosity_ifb):
            raise InputError(
                f"the data are of {observed.luminosity_ifb:g}/fb, so this is a projection: if they "
                f"are not, {STATE_LUMINOSITY}"
            )
        return observed


def _check_complete(layout: Layout, kinds: set[str]) -> None:
    """Without data, nothing else would show that a background is missing."""
    for region in (one.region for one in layout.regions if one.region.kind == "sr"):
        if UNLABELLED not in kinds and (missing := _MAIN_BACKGROUNDS[region.leptons] - kinds):
            raise InputError(
                f"your background replaces the shipped one, and has no dataset of the "
                f"background_type {min(missing)}, which {region.name} needs"
            )
