"""A search that the package does not know: many small jets, with and without a b tag.

coffea-recast run EVENTS.root --search multijet_search.py --gluino-mass 1600 --out out
"""

import hashlib
from pathlib import Path

import awkward as ak
import hist
import numpy as np
from coffea.processor import ProcessorABC

from coffea_recast.processors import (
    Counts,
    Cutflow,
    Events,
    Needs,
    Search,
    TagRates,
    Tally,
    any_tag_probability,
    filled,
    tag_probability,
)

SEARCH = Search(
    name="multijet",
    citation="none: the counts are made up",
    sqrt_s=13000,
    luminosity_ifb=139,
    counts={
        "6j": Counts(
            observed=900, background=900, background_errors=(30, 90), signal_uncertainty=0.2
        ),
        "6jb1": Counts(
            observed=300, background=300, background_errors=(17, 40), signal_uncertainty=0.2
        ),
    },
    caveat="This is an example, with made-up counts.",
    has_data=False,  # with a paper's counts, leave this out to get observed limits
)
RADIUS, MIN_PT, MAX_ETA, MIN_JETS = 0.4, 120, 2.5, 6
TAG_RATES = TagRates(bottom=0.7, charm=0.1, light=0.003)
JETS = hist.axis.Regular(8, 5.5, 13.5, name="n_jets", label="Jets")


class MultijetProcessor(ProcessorABC):
    """Works on every format that the shipped searches do."""

    def __init__(self):
        # With this a run resumes. It must differ whenever the results would.
        self.settings = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()

    def needs(self, role):
        """Say what is read, so that each file can be checked first."""
        return Needs(large_jets=False, is_data=role == "data", tag_efficiency=TAG_RATES.bottom)

    def process(self, events):
        """Apply the selection to one chunk."""
        source = Events.of(events, self.needs(events.metadata.get("role")))
        jets = ak.concatenate([part.small(RADIUS, MIN_PT) for _, part in source.jets()])
        jets = jets[abs(jets.eta) < MAX_ETA]
        count, weights = ak.to_numpy(ak.num(jets)), source.weights()
        rates = tag_probability(jets, source, np.arange(len(jets)), TAG_RATES)
        regions = {"6j": 1.0 * (count >= MIN_JETS)}
        regions["6jb1"] = regions["6j"] * any_tag_probability(rates)
        cutflow = Cutflow.fill(weights, {"all": np.ones(len(jets)), **regions})
        histogram = filled(JETS, count, {name: weights * p for name, p in regions.items()})
        return {events.metadata["dataset"]: Tally(cutflow, {JETS.name: histogram})}


PROCESSOR = MultijetProcessor()
