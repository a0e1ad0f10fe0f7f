"""Somebody's NanoAOD analysis, with the VBF network in three lines.

python nanoaod_rnn.py NANOAOD.root...
"""

import sys

import awkward as ak
import hist
from coffea import processor
from coffea.nanoevents import NanoAODSchema

from coffea_recast.taggers import VbfRNN  # the first line


class Analysis(processor.ProcessorABC):
    """Scores the jets outside the hardest large jet, which stands for a boson."""

    def __init__(self):
        self.tagger = VbfRNN.load()  # the second

    def process(self, events):
        """Fill a histogram of one chunk's scores."""
        events = events[ak.num(events.FatJet) > 0]
        jets = events.Jet[(events.Jet.pt > 30) & (abs(events.Jet.eta) < 4.5)]
        score = self.tagger(jets[jets.delta_r(events.FatJet[:, 0]) > 1.0])  # the third
        histogram = hist.Hist.new.Regular(10, 0, 1, name="score").Weight()
        return {events.metadata["dataset"]: histogram.fill(score, weight=events.genWeight)}


if __name__ == "__main__":
    NanoAODSchema.warn_missing_crossrefs = False
    runner = processor.Runner(processor.IterativeExecutor(), schema=NanoAODSchema)
    print(runner({"sample": sys.argv[1:]}, Analysis(), treename="Events")["sample"].values())
