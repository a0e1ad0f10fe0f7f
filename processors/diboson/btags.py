"""The ways in which an event can be b-tagged, and the probability of each."""

import itertools
from dataclasses import dataclass
from typing import NamedTuple

import awkward as ak
import numpy as np

from coffea_recast.processors.diboson.cuts import DibosonCuts
from coffea_recast.processors.flavour import (
    any_tag_probability,
    prong_flavour,
    tag_kinds,
    tag_rate,
)
from coffea_recast.processors.formats.events import Events
from coffea_recast.processors.systematics import Shift
from coffea_recast.processors.tally import leading
from coffea_recast.taggers.compiled import Bools, Floats, Ints


@dataclass(frozen=True)
class BTags:
    """Outcomes x events. An outcome says all that any region asks about b tags.

    Regions share jets, so that only whole outcomes can be given to one region after another.
    """

    probability: Floats
    outside_large_jet: Bools
    beside_dijet: Bools
    both_prongs: Bools
    both_jets: Bools


class Flavours(NamedTuple):
    """What `tag_rate` takes, for the small jets and for the large jet's prongs."""

    jets: ak.Array
    prongs: ak.Array

    @classmethod
    def of(cls, jets: ak.Array, events: Events, chosen: Ints) -> Flavours:
        """Take the file's own tags where they are measured, or else each true flavour."""
        kinds = tag_kinds(jets.small, events, chosen)
        if events.has_measured_tags:  # stored jets do not resolve the prongs of a large one
            return cls(kinds, kinds[:, :0])
        return cls(kinds, prong_flavour(jets.prongs, events, chosen))


def b_tags(jets: ak.Array, flavours: Flavours, cuts: DibosonCuts, shift: Shift) -> BTags:
    """Work out the probability of each outcome."""
    rate, prong_rate = (tag_rate(kinds, cuts.tag_rates, shift) for kinds in flavours)
    double = leading(prong_rate, 2).prod(axis=0)
    rate = rate * (abs(jets.small.eta) < cuts.central_max_eta)
    own, outside = jets.in_dijet, jets.outside_large_jet
    others = (any_tag_probability(rate[~own & side]) for side in (outside, ~outside))
    chances = [*leading(rate[own], 2), *others, double]

    outcomes = np.array(list(itertools.product([False, True], repeat=len(chances)))).T[..., None]
    probability = np.ones((outcomes.shape[1], len(jets)))
    for tagged, chance in zip(outcomes, chances, strict=True):
        probability *= np.where(tagged, chance, 1 - chance)
    first, second, other_outside, other_inside, both_prongs = outcomes
    first_outside, second_outside = leading(outside[own], 2).astype(bool)
    return BTags(
        probability,
        other_outside | (first & first_outside) | (second & second_outside),
        np.broadcast_to(other_outside | other_inside, probability.shape),
        both_prongs,
        first & second,
    )
