"""The flavour of small jets, and the probability that an event has a b tag."""

from dataclasses import dataclass

import awkward as ak
import numpy as np

from coffea_recast.processors.directions import distances
from coffea_recast.processors.formats.events import Events
from coffea_recast.processors.formats.layout import UNKNOWN_FLAVOUR
from coffea_recast.processors.formats.truth_flavour import (
    MATCH_RADIUS,
    MAX_TRUTH_ETA,
    MIN_PARTON_PT,
)
from coffea_recast.processors.systematics import NOMINAL, Shift
from coffea_recast.taggers.compiled import Floats, Ints
from coffea_recast.taggers.errors import InputError
from coffea_recast.taggers.particles import nest, offsets_of

# As for the track jets that ATLAS tags inside a large jet.
_PRONG_RADIUS, _PRONG_MIN_PT = 0.3, 10.0
_TAGGED, _UNTAGGED, _UNKNOWN = -1, -2, -3
# Never 0, so that `find_withheld_regions` can tell from the cutflow which regions use b tags.
_MIN_UNKNOWN_RATE = 1e-6


@dataclass(frozen=True)
class TagRates:
    """The probability of a b tag for each true flavour."""

    bottom: float
    charm: float
    light: float


def jet_flavour(jets: ak.Array, events: Events, chosen: Ints) -> ak.Array:
    """Return 5, 4 or another code for the jets of the chosen events.

    It is that of the heaviest truth quark or hadron nearby, or else of the nearest stored jet.
    """
    partons = events.partons(chosen)
    if partons is None:
        return _of_nearest(jets, events.stored_jets(chosen))
    partons = partons[(partons.pt > MIN_PARTON_PT) & (abs(partons.eta) <= MAX_TRUTH_ETA)]
    flavour, distance = _flavours_and_distances(jets, partons)
    return ak.fill_none(ak.max(flavour[distance <= MATCH_RADIUS], axis=2), 0)


def prong_flavour(prongs: ak.Array, events: Events, chosen: Ints) -> ak.Array:
    """Return `jet_flavour` for the prongs of a large jet. A quark counts for the nearest only."""
    partons = events.partons(chosen)
    if partons is None:
        return _of_nearest(prongs, events.stored_jets(chosen))
    partons = partons[partons.pt > _PRONG_MIN_PT]
    flavour, distance = _flavours_and_distances(prongs, partons)
    least = ak.fill_none(ak.min(distances(partons, prongs), axis=2), 0)[:, None]
    own = distance <= np.minimum(least, _PRONG_RADIUS)
    return ak.fill_none(ak.max(flavour[own], axis=2), 0)


def tag_kinds(jets: ak.Array, events: Events, chosen: Ints) -> ak.Array:
    """Return what `tag_rate` needs: the nearest stored jet's measured tag, or else the flavour."""
    if events.layout.flavour_source == UNKNOWN_FLAVOUR:
        return ak.full_like(jets["eta"], _UNKNOWN, dtype=np.int64)
    if not events.has_measured_tags:
        if events.layout.flavour_source is None:
            raise InputError("the processor's Needs do not ask for b tags")
        return jet_flavour(jets, events, chosen)
    stored = events.stored_jets(chosen)
    tagged = _of_nearest(jets, ak.with_field(stored, 1 * stored.tagged, "flavour"))
    return ak.where(tagged == 1, _TAGGED, _UNTAGGED)


def tag_rate(kinds: ak.Array, rates: TagRates, shift: Shift = NOMINAL) -> ak.Array:
    """Return the probability of a b tag for each jet. A measured tag is shifted as a b jet's is."""
    by_kind = {5: rates.bottom * shift.bottom, 4: rates.charm * shift.charm}
    by_kind |= {_TAGGED: shift.bottom, _UNTAGGED: 0}
    by_kind[_UNKNOWN] = max(rates.light * shift.light, _MIN_UNKNOWN_RATE)
    flat = ak.to_numpy(ak.flatten(kinds))
    rate = np.select(
        [flat == kind for kind in by_kind], [*by_kind.values()], rates.light * shift.light
    )
    return nest(rate, offsets_of(ak.to_numpy(ak.num(kinds))))


def tag_probability(jets: ak.Array, events: Events, chosen: Ints, rates: TagRates) -> ak.Array:
    """Return each jet's probability of a b tag, which is 1 or 0 where tags are measured."""
    return tag_rate(tag_kinds(jets, events, chosen), rates)


def any_tag_probability(rate: ak.Array) -> Floats:
    """Return 1 - prod(1 - rate) over each event's jets."""
    return np.asarray(1 - ak.prod(1 - rate, axis=1))


def _of_nearest(jets: ak.Array, stored: ak.Array) -> ak.Array:
    flavour, distance = _flavours_and_distances(jets, stored)
    nearest = (distance == ak.fill_none(ak.min(distance, axis=2), 0)) & (distance <= MATCH_RADIUS)
    return ak.fill_none(ak.firsts(abs(flavour)[nearest], axis=2), 0)


def _flavours_and_distances(jets: ak.Array, others: ak.Array) -> list[ak.Array]:
    return list(ak.broadcast_arrays(others.flavour[:, None], distances(jets, others)))
