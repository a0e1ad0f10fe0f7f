"""Somebody's PFNano analysis, with the neutralino CNN in three lines. NanoAOD v15 will do too.

python pfnano_cnn.py PFNANO.root...
"""

import sys

import awkward as ak
import hist
from coffea import processor
from coffea.nanoevents import PFNanoAODSchema

from coffea_recast.processors import constituents
from coffea_recast.taggers import NeutralinoCNN


class Analysis(processor.ProcessorABC):
    """Shows the score of each large jet beside its soft-drop mass."""

    def __init__(self):
        self.tagger = NeutralinoCNN.load()

    def process(self, events):
        """Fill a histogram of one chunk's jets."""
        wanted = (events.FatJet.pt > 300) & (abs(events.FatJet.eta) < 2)
        score = self.tagger(constituents(events, "FatJet")[wanted])
        mass, weight = ak.broadcast_arrays(events.FatJet.msoftdrop[wanted], events.genWeight)
        axes = hist.Hist.new.Regular(5, 0, 1, name="score").Regular(8, 0, 400, name="mass")
        histogram = axes.Weight().fill(*map(ak.flatten, (score, mass)), weight=ak.flatten(weight))
        return {events.metadata["dataset"]: histogram}


if __name__ == "__main__":
    PFNanoAODSchema.warn_missing_crossrefs = False
    runner = processor.Runner(processor.IterativeExecutor(), schema=PFNanoAODSchema)
    print(runner({"sample": sys.argv[1:]}, Analysis(), treename="Events")["sample"].values())
