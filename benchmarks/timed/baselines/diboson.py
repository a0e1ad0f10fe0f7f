"""The diboson search as a plain coffea processor, with `fastjet` and `ml_tools`."""

import itertools
from typing import Any, NamedTuple

import awkward as ak
import hist
import numpy as np
from coffea.processor import ProcessorABC

from coffea_recast.processors.diboson.cuts import BOSON_MASS, boson_tagger
from coffea_recast.processors.diboson.regions import MASS_EDGES, SELECTIONS, hadronic_boson, regions
from timed.baselines import delphes, fastjet_jets
from timed.baselines import diboson_objects as objects
from timed.baselines.delphes import delta_phi, leading
from timed.baselines.diboson_objects import CUTS, four_vectors, within
from timed.baselines.fastjet_jets import MOMENTUM


class Candidate(NamedTuple):
    """Each event's hadronic boson of one topology, with the mass and the balance of the pair."""

    found: np.ndarray
    boson: Any
    pair_mass: np.ndarray
    balance: np.ndarray


class Tags(NamedTuple):
    """Outcomes x events: each way to be b-tagged, and by topology what the regions ask of it."""

    probability: np.ndarray
    other_b_jet: dict
    double_tag: dict


class PlainDiboson(ProcessorABC):
    """Fills the mass in every region of the three channels and both selections, with the RNN.

    Only events that pass the lepton and MET cuts are clustered. Ours does more: the regions of the
    methods `cuts` and `best`, soft jets, the cutflow and the feature table.
    """

    def __init__(self, rnn, threshold):
        self.rnn, self.threshold = rnn, threshold

    def process(self, events):
        leptonic = objects.leptonic_boson(events)
        rows = np.flatnonzero(leptonic.channel >= 0)
        leptonic = objects.Leptonic(*(values[rows] for values in leptonic))
        p4 = fastjet_jets.cartesian(delphes.energy_flow(events, rows))
        small = objects.small_jets(p4, leptonic.leptons)
        large, d2, prongs = objects.large_jet(p4, leptonic.leptons)

        central = abs(small.eta) < CUTS.central_max_eta
        place = ak.local_index(small)
        in_dijet = central & (place <= ak.fill_none(ak.max(place[central][:, :2], axis=1), 0))
        outside = objects.apart(small, large, CUTS.large_radius)
        tracks = delphes.directions(events.EFlowTrack)[rows]
        candidates = {
            "merged": merged(large, small, tracks, leptonic),
            "resolved": resolved(small[in_dijet], leptonic),
        }
        is_vbf = self._is_vbf(candidates, [small[outside], small[~in_dijet]])

        stored = delphes.stored_jets(events)[rows]
        rate, prong_rate = (delphes.tag_rate(j, stored, CUTS.tag_rates) for j in (small, prongs))
        tags = b_tags(rate * central, prong_rate, in_dijet, outside)
        weights, histograms = ak.to_numpy(events.Event.Weight)[rows], {}
        for selection in SELECTIONS:
            for region, inside, share, mass in categorise(
                selection, leptonic, candidates, d2, is_vbf, tags
            ):
                axis = hist.axis.Variable(MASS_EDGES[region.histogram], name="mass")
                histogram = histograms[selection, region.name] = hist.Hist(axis, storage="weight")
                histogram.fill(mass[inside], weight=share * weights[inside])
        return histograms

    def postprocess(self, accumulator):
        return accumulator

    def _is_vbf(self, candidates, tag_jets):
        """Call the network once, on those candidates that exist and have a tag jet."""
        found = np.concatenate([candidate.found for candidate in candidates.values()])
        jets, scores = ak.concatenate(tag_jets), np.zeros(len(found))
        found &= ak.to_numpy(ak.num(jets)) > 0
        scores[found] = self.rnn(jets[found])
        return dict(zip(candidates, scores.reshape(2, -1) >= self.threshold, strict=True))


def paired(found, boson, leptonic):
    pair = boson + leptonic.boson
    energy = np.sqrt(np.maximum(boson.pt2 + boson.mass2, 0)) + leptonic.missing.pt
    transverse_mass = np.sqrt(np.maximum(energy**2 - pair.pt2, 0))
    mass = np.where(leptonic.channel == 0, transverse_mass, pair.mass)
    return Candidate(
        found, boson, mass, np.minimum(boson.pt, leptonic.boson.pt) / np.maximum(mass, 1)
    )


def merged(large, small, tracks, leptonic):
    boson = four_vectors(*(leading(large[name], 1)[0] for name in MOMENTUM))
    px, py = (-ak.to_numpy(ak.sum(tracks.pt * f(tracks.phi), axis=1)) for f in (np.cos, np.sin))
    missing = leptonic.missing
    no_lepton = (
        (np.hypot(px, py) > CUTS.track_met)
        & (delta_phi(np.arctan2(py, px), missing.phi) < CUTS.track_met_max_dphi)
        & ak.to_numpy(ak.all(delta_phi(small.phi, missing.phi) > CUTS.met_jet_min_dphi, axis=1))
    )
    one_lepton = (missing.pt > CUTS.merged_met) & (leptonic.boson.pt > CUTS.merged_w_pt)
    found = (boson.pt > 0) & np.choose(leptonic.channel, [no_lepton, one_lepton, True])
    return paired(found, boson, leptonic)


def resolved(dijet, leptonic):
    pt, eta, phi, mass = (leading(dijet[name], 2) for name in MOMENTUM)
    first, second = map(four_vectors, pt, eta, phi, mass, strict=True)
    boson, others = first + second, (leading(leptonic.leptons.phi, 1)[0], leptonic.missing.phi)
    one_lepton = (
        (pt[1] > CUTS.second_jet_pt)
        & np.all([delta_phi(phi, other) > CUTS.jet_lepton_min_dphi for other in others], (0, 1))
        & (np.maximum(delta_phi(*phi), delta_phi(*others)) < CUTS.pair_max_dphi)
    )
    found = (pt[0] > CUTS.leading_jet_pt) & (pt[1] > 0) & within(boson.mass, *CUTS.dijet_mass)
    return paired(found & np.choose(leptonic.channel, [False, one_lepton, True]), boson, leptonic)


def b_tags(rate, prong_rate, in_dijet, outside):
    others = [1 - ak.prod(1 - rate[~in_dijet & side], axis=1) for side in (outside, ~outside)]
    both_prongs = leading(prong_rate, 2).prod(axis=0)
    chances = np.array([*leading(rate[in_dijet], 2), *map(ak.to_numpy, others), both_prongs])
    outcomes = np.array(list(itertools.product([False, True], repeat=len(chances)))).T[..., None]
    probability = np.where(outcomes, chances[:, None], 1 - chances[:, None]).prod(axis=0)
    first, second, far, near, prongs = np.broadcast_to(outcomes, (len(chances), *probability.shape))
    first_is_far, second_is_far = leading(outside[in_dijet], 2).astype(bool)
    return Tags(
        probability,
        {"merged": far | first & first_is_far | second & second_is_far, "resolved": far | near},
        {"merged": prongs, "resolved": first & second},
    )


def categorise(selection, leptonic, candidates, d2, is_vbf, tags):
    """Yield each region, its events, their probabilities of being in it, and all events' masses."""
    is_w = np.array([hadronic_boson(selection, n) == "W" for n in range(3)])[leptonic.channel]
    jet, dijet = (candidates[topology].boson for topology in ("merged", "resolved"))
    max_d2, *window = np.where(is_w, boson_tagger("W", jet.pt), boson_tagger("Z", jet.pt))
    jet_on_peak, w, z = within(jet.mass, *window), CUTS.dijet_w_mass, CUTS.dijet_z_mass
    dijet_mass = np.maximum(dijet.mass, 1)
    dijet_on_peak = np.where(is_w, within(dijet_mass, *w), within(dijet_mass, *z))
    factor = np.where(is_w, BOSON_MASS["W"], BOSON_MASS["Z"]) / dijet_mass
    constrained_mass = (dijet * factor + leptonic.boson).mass

    unassigned = tags.probability.copy()
    for region in regions(selection):
        candidate, on_peak = candidates[region.topology], region.kind in ("sr", "topcr")
        passing = candidate.found & (leptonic.channel == region.leptons)
        passing &= is_vbf[region.topology] == (region.production == "vbf")
        if region.leptons:
            loose = region.production == "vbf" and region.histogram != "2lep_resolved"
            passing &= candidate.balance > (CUTS.vbf_balance if loose else CUTS.ggf_balance)
        mass = candidate.pair_mass
        if region.topology == "merged":
            passing &= (jet_on_peak == on_peak) & ((d2 < max_d2) == (region.purity == "hp"))
        elif on_peak:
            passing &= dijet_on_peak | (region.kind == "topcr")
            mass = constrained_mass
        else:
            passing &= ~within(dijet_mass, w[0], z[1])
        rows = np.flatnonzero(passing)
        outcomes = np.ones((len(unassigned), len(rows)), bool)
        if region.leptons == 1:
            outcomes &= tags.other_b_jet[region.topology][:, rows] == (region.kind == "topcr")
        if region.tagged is not None:
            outcomes &= tags.double_tag[region.topology][:, rows] == region.tagged
        yield region, rows, (unassigned[:, rows] * outcomes).sum(axis=0), mass
        unassigned[:, rows] *= ~outcomes
