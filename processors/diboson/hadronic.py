"""The boson that decays to quarks: one large jet (merged) or two small ones (resolved)."""

from dataclasses import dataclass

import awkward as ak
import numpy as np
import vector

from coffea_recast.processors.activity import soft_counts
from coffea_recast.processors.diboson.cuts import BOSON_MASS, DibosonCuts
from coffea_recast.processors.diboson.leptonic import Leptonic, Vectors, four_vectors, within
from coffea_recast.processors.directions import delta_phi, distances
from coffea_recast.processors.formats.jets import Jets, Trimming
from coffea_recast.processors.formats.objects import MOMENTUM
from coffea_recast.processors.systematics import Shift
from coffea_recast.processors.tally import leading
from coffea_recast.taggers import d2
from coffea_recast.taggers.compiled import Bools, Floats
from coffea_recast.taggers.substructure import prongs
from coffea_recast.taggers.tag_jets import SOFT_JET_PT


@dataclass(frozen=True)
class Candidate:
    """Each event's hadronic boson of one kind."""

    found: Bools
    """Whether there is one that passes the cuts which all regions of its kind share."""
    boson: Vectors
    pair_mass: Floats
    """Of both bosons. With no lepton it is their transverse mass."""
    balance: Floats
    tag_jets: ak.Array
    """The small jets that are not the boson's."""
    soft_jets: ak.Array
    """Likewise those below the small jets' least pT."""


def measure_jets(jets: Jets, leptonic: Leptonic, cuts: DibosonCuts, shift: Shift) -> ak.Array:
    """Reduce each event to its small and soft jets, its hardest large jet and its track MET."""
    scale = shift.energy * (1.0 if jets.is_calibrated else cuts.jet_scale)
    small = jets.small(cuts.small_radius, min(cuts.small_min_pt, SOFT_JET_PT) / scale)
    is_soft, small = small["pt"] <= cuts.small_min_pt / scale, _calibrated(small, scale)
    wanted = _apart(small, leptonic.leptons, cuts.small_radius)
    wanted = wanted & (abs(small.eta) < cuts.forward_max_eta)
    small, soft = small[wanted & ~is_soft], small[wanted & is_soft]

    trimming = Trimming(cuts.subjet_radius, cuts.subjet_pt_fraction)
    groomed = jets.groomed(cuts.large_radius, cuts.large_min_pt / scale, trimming)
    groomed = groomed[
        (abs(groomed["eta"]) < cuts.large_max_eta)
        & (groomed["mass"] * scale * shift.mass > cuts.large_min_mass)
        & _apart(groomed, leptonic.leptons, cuts.large_radius)
    ]
    groomed = groomed[ak.argsort(groomed["pt"], ascending=False)][:, :1]
    large, particles = _calibrated(groomed, scale), groomed["constituents"]
    large["mass"] = large["mass"] * shift.mass
    large["d2"] = groomed["d2"] if "d2" in groomed.fields else d2(particles)
    axes = prongs(particles[ak.num(particles, axis=2) > 0], 2)

    central = abs(small.eta) < cuts.central_max_eta
    place = ak.local_index(central)
    track_met, track_met_phi = jets.track_met(leptonic.channel == 0)
    return ak.Array(
        {
            "small": small,
            "in_dijet": central & (place <= ak.fill_none(ak.max(place[central][:, :2], axis=1), 0)),
            "outside_large_jet": _apart(small, large, cuts.large_radius),
            "soft": soft,
            "large": large,
            "prongs": ak.flatten(ak.from_regular(axes, 2), axis=2),
            "track_met": track_met,
            "track_met_phi": track_met_phi,
            **soft_counts(jets.particles),
        }
    )


def merged(jets: ak.Array, leptonic: Leptonic, cuts: DibosonCuts) -> Candidate:
    """Take the hardest large jet."""
    boson = four_vectors(*(leading(jets.large[name], 1)[0] for name in MOMENTUM))
    missing = leptonic.missing
    passing = [
        (ak.to_numpy(jets.track_met) > cuts.track_met)
        & (delta_phi(ak.to_numpy(jets.track_met_phi), missing.phi) < cuts.track_met_max_dphi)
        & ak.to_numpy(ak.all(delta_phi(jets.small.phi, missing.phi) > cuts.met_jet_min_dphi, 1)),
        (missing.pt > cuts.merged_met) & (leptonic.boson.pt > cuts.merged_w_pt),
        True,
    ]
    found = (boson.pt > 0) & np.choose(leptonic.channel, passing)
    soft = jets.soft[_apart(jets.soft, jets.large, cuts.large_radius)]
    return _candidate(found, boson, leptonic, jets.small[jets.outside_large_jet], soft)


def resolved(jets: ak.Array, leptonic: Leptonic, cuts: DibosonCuts) -> Candidate:
    """Take the two hardest central small jets."""
    own = jets.in_dijet
    pt, eta, phi, mass = (leading(jets.small[name][own], 2) for name in MOMENTUM)
    first, second = map(four_vectors, pt, eta, phi, mass, strict=True)
    boson = first + second
    lepton_phi, met_phi = leading(leptonic.leptons.phi, 1)[0], leptonic.missing.phi
    one_lepton = (
        (pt[1] > cuts.second_jet_pt)
        & (delta_phi(phi, lepton_phi) > cuts.jet_lepton_min_dphi).all(axis=0)
        & (delta_phi(phi, met_phi) > cuts.jet_lepton_min_dphi).all(axis=0)
        & (delta_phi(phi[0], phi[1]) < cuts.pair_max_dphi)
        & (delta_phi(lepton_phi, met_phi) < cuts.pair_max_dphi)
    )
    found = (pt[0] > cuts.leading_jet_pt) & (pt[1] > 0) & within(boson.mass, *cuts.dijet_mass)
    found &= np.choose(leptonic.channel, [False, one_lepton, True])
    return _candidate(found, boson, leptonic, jets.small[~own], jets.soft)


def constrained_mass(candidate: Candidate, leptonic: Leptonic, is_w: Bools) -> Floats:
    """Return the pair's mass after scaling the dijet to the mass of a W or a Z."""
    mass = np.where(is_w, BOSON_MASS["W"], BOSON_MASS["Z"])
    factor = mass / np.where(candidate.found, candidate.boson.mass, 1)
    return np.asarray((candidate.boson * factor + leptonic.boson).mass)


def passes_vbf_cuts(tag_jets: ak.Array, cuts: DibosonCuts) -> Bools:
    """Apply the older VBF cuts to each event's heaviest pair of jets in opposite hemispheres."""
    vectors = ak.with_name(tag_jets, "Momentum4D", behavior=vector.backends.awkward.behavior)
    pairs = ak.combinations(vectors, 2)
    one, other = ak.unzip(pairs[pairs["0"].eta * pairs["1"].eta < 0])
    mass, gap = (one + other).mass, abs(one.eta - other.eta)
    heaviest = ak.argsort(mass, ascending=False)
    mass, gap = (leading(values[heaviest], 1)[0] for values in (mass, gap))
    return np.asarray((mass > cuts.vbf_dijet_mass) & (gap > cuts.vbf_delta_eta))


def _calibrated(jets: ak.Array, scale: float) -> ak.Array:
    factors = dict(zip(MOMENTUM, (scale, 1, 1, scale), strict=True))
    return ak.zip({name: jets[name] * factor for name, factor in factors.items()})


def _apart(jets: ak.Array, others: ak.Array, radius: float) -> ak.Array:
    return ak.all(distances(jets, others) > radius, axis=2)


def _candidate(
    found: Bools, boson: Vectors, leptonic: Leptonic, *other_jets: ak.Array
) -> Candidate:
    pair = boson + leptonic.boson
    transverse_energy = np.sqrt(np.maximum(boson.pt2 + boson.mass2, 0)) + leptonic.missing.pt
    transverse_mass = np.sqrt(np.maximum(transverse_energy**2 - pair.pt2, 0))
    pair_mass = np.where(leptonic.channel == 0, transverse_mass, pair.mass)
    balance = np.minimum(boson.pt, leptonic.boson.pt) / np.maximum(pair_mass, 1)
    return Candidate(found, boson, pair_mass, balance, *other_jets)
