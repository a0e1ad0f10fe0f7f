"""The gluino search as a plain coffea processor, with `fastjet` and `ml_tools`."""

import awkward as ak
import hist
import numpy as np
from coffea.processor import ProcessorABC

from coffea_recast.processors import RpvCuts
from timed.baselines import delphes, fastjet_jets
from timed.baselines.delphes import leading

CUTS, SUMMED_JETS = RpvCuts(), 4
AXES = (
    hist.axis.Regular(40, 0, 2000, name="total_mass"),
    hist.axis.Regular(6, 3.5, 9.5, name="n_jets"),
    hist.axis.Regular(32, 400, 2000, name="leading_pt"),
    hist.axis.Regular(14, 0, 1.4, name="delta_eta"),
    hist.axis.Regular(20, 0, 1, name="best_cnn"),
    hist.axis.Regular(30, 0, 600, name="best_mass"),
)


class PlainGluino(ProcessorABC):
    """Applies all cuts and b-tag weights, and scores the jets of the events that pass.

    Each step works only on what the one before has left. Ours does more: tau32, the networks of
    `best` and the feature table.
    """

    def __init__(self, cnn):
        self.cnn = cnn

    def process(self, events):
        weights, particles = ak.to_numpy(events.Event.Weight), delphes.energy_flow(events)
        sums = {"all": weights.sum(dtype=float)}
        rows = np.flatnonzero(ak.sum(particles.pt, axis=1) > SUMMED_JETS * CUTS.large_min_pt)
        p4 = fastjet_jets.cartesian(particles[rows])
        sequence = fastjet_jets.anti_kt(p4, CUTS.large_radius)
        jets = fastjet_jets.polar(sequence.inclusive_jets(CUTS.scored_min_pt))
        index = sequence.constituent_index(CUTS.scored_min_pt)

        enough = ak.to_numpy(ak.sum(jets.pt > CUTS.large_min_pt, axis=1) >= SUMMED_JETS)
        rows, p4, jets, index = (one[enough] for one in (rows, p4, jets, index))
        variables = large_jet_variables(p4, jets, index)
        passing = np.ones(len(rows), bool)
        for step, cut in {
            "four_jets": variables["n_jets"] >= SUMMED_JETS,
            "leading_pt": variables["leading_pt"] > CUTS.leading_min_pt,
            "delta_eta": variables["delta_eta"] < CUTS.max_delta_eta,
        }.items():
            passing &= cut
            sums[step] = weights[rows[passing]].sum(dtype=float)
        inside = {
            region: passing
            & (variables["n_jets"] >= region.min_jets)
            & (variables["total_mass"] > region.min_total_mass)
            for region in CUTS.regions
        }

        chosen = np.any(list(inside.values()), axis=0)
        rows, p4, jets, index = (one[chosen] for one in (rows, p4, jets, index))
        variables = {name: values[chosen] for name, values in variables.items()}
        tagged = b_tag_probability(p4, delphes.stored_jets(events)[rows])
        scores = self.cnn(fastjet_jets.members(particles[rows], index))
        best = ak.argmax(scores, axis=1, keepdims=True)
        variables["best_cnn"] = leading(scores[best], 1)[0]
        variables["best_mass"] = leading(jets.mass[best], 1)[0]
        sums["best_cnn"] = variables["best_cnn"].sum()

        regions = hist.axis.StrCategory([region.name for region in inside], name="region")
        histograms = {axis.name: hist.Hist(regions, axis, storage="weight") for axis in AXES}
        for region, passing in inside.items():
            own = passing[chosen]
            weight = (weights[rows] * (tagged if region.needs_b_tag else 1))[own]
            sums[region.name] = weight.sum(dtype=float)
            for name, histogram in histograms.items():
                histogram.fill(region.name, variables[name][own], weight=weight)
        return {"sums": sums, "histograms": histograms}

    def postprocess(self, accumulator):
        return accumulator


def large_jet_variables(p4, jets, index):
    hard = jets.pt > CUTS.large_min_pt
    constituents = fastjet_jets.members(p4, index[hard])
    jets, _ = fastjet_jets.trim(
        jets[hard], constituents, CUTS.subjet_radius, CUTS.subjet_pt_fraction
    )
    jets = jets[(jets.pt > CUTS.large_min_pt) & (abs(jets.eta) < CUTS.large_max_eta)]
    jets = jets[ak.argsort(jets.pt, ascending=False)]
    pt, eta, mass = (leading(jets[name], SUMMED_JETS) for name in ("pt", "eta", "mass"))
    return {
        "n_jets": ak.to_numpy(ak.num(jets)),
        "leading_pt": pt[0],
        "delta_eta": abs(eta[0] - eta[1]),
        "total_mass": mass.sum(axis=0),
    }


def b_tag_probability(p4, stored):
    sequence = fastjet_jets.anti_kt(p4, CUTS.small_radius)
    jets = fastjet_jets.polar(sequence.inclusive_jets(CUTS.small_min_pt))
    rate = delphes.tag_rate(jets[abs(jets.eta) < CUTS.small_max_eta], stored, CUTS.tag_rates)
    return ak.to_numpy(1 - ak.prod(1 - rate, axis=1))
