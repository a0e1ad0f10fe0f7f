"""Whether a search's published counts can test a signal, and what stands in if they cannot."""

import collections
import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from coffea_recast.processors.formats.detectors import get_experiment
from coffea_recast.processors.formats.layout import RECLUSTERED, UNKNOWN_FLAVOUR
from coffea_recast.processors.processed import Processed, same_energy
from coffea_recast.processors.rpv import RPV_SEARCH, RpvCuts
from coffea_recast.processors.search import Counts, Search
from coffea_recast.recast.selection_settings import describe_changed_cuts, get_recorded_cuts
from coffea_recast.recast.summary import FB_PER_PB, NO_ENERGY, no_total, total_weight
from coffea_recast.recast.variations import relative, varied_step
from coffea_recast.taggers.errors import InputError

_FEWEST_EFFECTIVE_EVENTS = 10
_BRING = "bring background datasets like it, each with its xsec_pb, in one `run`"
_NO_FLAVOUR = (
    "the files hold no true flavour, so b tags cannot be simulated: keep the b and c quarks or "
    "hadrons in the generator's record, or name the jets' flavour under `branches`"
)


def unlike_search(signal: Processed, search: Search) -> str | None:
    """Say why the search's data, with its b tags, are no test of this signal."""
    return (
        _describe_unusable_events(signal, is_prompt=search.is_prompt)
        or _describe_search_mismatch(signal, search)
        or _describe_unknown_flavour(signal)
    )


def describe_object_mismatch(sample: Processed, detector: str | None) -> str | None:
    """Say why a prompt analysis with b tags cannot use a sample beside events of `detector`."""
    return (
        _describe_unusable_events(sample)
        or _describe_other_detector(sample, detector, "provide background files of that detector")
        or _describe_unknown_flavour(sample)
    )


def get_common_detector(backgrounds: Sequence[Processed]) -> str | None:
    """Return the detector of these datasets. Raise InputError if they differ or one is unusable."""
    detector = next((name for sample in backgrounds for name in _get_detectors(sample)), None)
    for sample in backgrounds:
        if reason := describe_object_mismatch(sample, detector):
            raise InputError(f"the background {sample.dataset.name!r} cannot be used: {reason}")
    return detector


def find_withheld_regions(sample: Processed, search: Search) -> dict[str, str]:
    """Return the regions that depend on b tags which the sample cannot give, with the reason."""
    if not (reason := _describe_unknown_flavour(sample)):
        return {}
    # Only b tags pass events with a probability p other than 0 or 1. Then the sum of (w p)^2
    # is below that of w^2 p, which is the covariance with the first step.
    cutflow = sample.tally.cutflow
    is_fractional = ~np.isclose(cutflow.covariance.diagonal(), cutflow.covariance[0], 1e-10, 0)
    steps = itertools.compress(cutflow.steps, is_fractional)
    return {region: reason for region in steps if region in search.counts}


def _describe_unusable_events(sample: Processed, *, is_prompt: bool = True) -> str | None:
    """Say why the sample gets no limit, whichever background it is compared with."""
    for origin in sample.origins:
        if origin.long_lived and is_prompt:
            return (
                f"the sample is long-lived ({origin.long_lived}): a search for prompt decays gives "
                "no verdict at this lifetime"
            )
        if origin.pileup:
            return (
                f"the events have pile-up ({origin.pileup}), which is not removed from the jets: "
                "simulate them without pile-up"
            )
        if origin.likely_weight:
            return (
                f"{origin.weight} looks like a variation of {origin.likely_weight}: name the "
                f'nominal weight under `branches`, as in "weight": "{origin.likely_weight}"'
            )
        if origin.missing_particles:
            return (
                f"the particles are not those of whole events ({origin.missing_particles}): keep "
                'them all, or use the stored jets with "particles": null under `branches`'
            )
    return None


def _describe_unknown_flavour(sample: Processed) -> str | None:
    is_unknown = any(origin.b_tags == UNKNOWN_FLAVOUR for origin in sample.origins)
    return _NO_FLAVOUR if is_unknown else None


def _get_detectors(sample: Processed) -> list[str]:
    return [origin.detector for origin in sample.origins if origin.detector]


def _describe_other_detector(sample: Processed, expected: str | None, advice: str) -> str | None:
    for detector in _get_detectors(sample):
        if expected and get_experiment(detector) != get_experiment(expected):
            return (
                f"the sample's detector is {detector}, not {expected}: simulate the latter, "
                f"or {advice}"
            )
    return None


def _describe_search_mismatch(signal: Processed, search: Search) -> str | None:
    """Say how the signal differs from the search's data, in ways that a background can share."""
    for origin in signal.origins:
        if origin.jets != RECLUSTERED and origin.experiment != search.experiment:
            whose = f"{origin.experiment}'s" if origin.experiment else "of no stated experiment"
            return f"the jets are {origin.jets} and {whose}, not {search.experiment}'s: {_BRING}"
        if (grooming := search.get_grooming()) and origin.grooming not in (None, grooming):
            return (
                f"the grooming of the stored large-R jets is {origin.grooming!r}, and that of the "
                f"search's data {grooming!r}: use such jets (docs/reference/formats.md), "
                f"or {_BRING}"
            )
    if signal.lacks_energy:
        return NO_ENERGY
    if not same_energy(signal.sqrt_s or search.sqrt_s, search.sqrt_s):
        return (
            f"the sample has sqrt_s = {signal.sqrt_s:g} GeV: simulate it at {search.sqrt_s:g} GeV, "
            f"or {_BRING}"
        )
    other_detector = _describe_other_detector(signal, search.experiment, _BRING)
    return other_detector or _describe_other_cuts(signal, search)


def _describe_other_cuts(signal: Processed, search: Search) -> str | None:
    """Say which of the `RpvCuts` differs from those that ATLAS's counts were obtained with."""
    if (search.name, search.citation) != (RPV_SEARCH.name, RPV_SEARCH.citation):
        return None
    cuts = dict(get_recorded_cuts(signal) or {})
    cuts.pop("scored_min_pt", None)  # it affects the taggers only
    if changed := describe_changed_cuts(cuts, None, RpvCuts()):
        return (
            f"the published counts hold for the default cuts, but {changed}: pass a Search with "
            f"its own name and counts, or {_BRING}"
        )
    return None


def search_for(signal: Processed, search: Search, backgrounds: Sequence[Processed]) -> Search:
    """Return the regions of the search that suit the signal, or a projection on the backgrounds."""
    if reason := _describe_unusable_events(signal, is_prompt=search.is_prompt):
        raise InputError(reason)
    search = _drop_withheld_regions(signal, search)
    if (reason := _describe_search_mismatch(signal, search)) is None:
        return search
    if not backgrounds:
        raise InputError(reason)
    detector = next(iter(_get_detectors(signal)), None)
    for sample in backgrounds:
        other_detector = _describe_other_detector(sample, detector, "leave it out")
        if problem := _describe_unusable_events(sample) or other_detector:
            raise InputError(f"{reason}; {sample.dataset.name!r} cannot be used: {problem}")
        search = _drop_withheld_regions(sample, search)
    return _project_on_backgrounds(signal, search, backgrounds, reason)


def _drop_withheld_regions(sample: Processed, search: Search) -> Search:
    if not (withheld := find_withheld_regions(sample, search)):
        return search
    counts = {region: value for region, value in search.counts.items() if region not in withheld}
    if not counts:
        raise InputError(_NO_FLAVOUR)
    return replace(search, counts=counts)


def _project_on_backgrounds(
    signal: Processed, search: Search, backgrounds: Sequence[Processed], reason: str
) -> Search:
    """Each region keeps its relative systematic errors, and gains that of the simulation's size."""
    sums = np.zeros((2, len(search.counts)))
    changes = {region: collections.Counter[str]() for region in search.counts}
    for one in backgrounds:
        name, xsec_pb = one.dataset.name, one.dataset.metadata.xsec_pb
        if signal.lacks_energy or one.lacks_energy:
            raise InputError(f"{NO_ENERGY}, for the signal and for each background")
        energies = (sample.sqrt_s or search.sqrt_s for sample in (signal, one))
        if one.jets != signal.jets or not same_energy(*energies):
            raise InputError(f"{reason}; {name!r} has other jets or another sqrt_s")
        if xsec_pb is None or total_weight(one) <= 0:
            problem = no_total(one) or "give its xsec_pb"
            raise InputError(f"{reason}; {name!r} cannot be normalised: {problem}")
        scale = search.luminosity_ifb * FB_PER_PB * xsec_pb / total_weight(one)
        events, errors = scale * np.transpose([*map(one.tally.cutflow.total, search.counts)])
        sums += events, errors**2
        for region, nominal in zip(search.counts, events, strict=True):
            varied = varied_step(one, region).items()
            changes[region].update({name: scale * value - nominal for name, value in varied})
    counts = {}
    for (region, published), (events, variance) in zip(
        search.counts.items(), sums.T.tolist(), strict=True
    ):
        if events > 0 and events**2 / variance > _FEWEST_EFFECTIVE_EVENTS - 1e-9:
            factor = events / published.background if published.background else 0
            systematic = published.scaled(factor).background_errors[1:]
            errors = math.sqrt(variance), *systematic
            totals = {name: events + change for name, change in changes[region].items()}
            variations = relative(events, totals, "background")
            counts[region] = Counts(
                events, events, errors, published.signal_uncertainty, (), variations
            )
    if not counts:
        raise InputError(
            f"your background has under {_FEWEST_EFFECTIVE_EVENTS} effective events in every "
            "region: simulate more"
        )
    return replace(search, counts=counts, has_data=False)
