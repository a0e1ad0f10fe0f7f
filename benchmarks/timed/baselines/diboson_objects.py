"""The leptons and jets of the plain diboson processor."""

from typing import Any, NamedTuple

import awkward as ak
import numpy as np
import vector

from coffea_recast.processors import DibosonCuts
from coffea_recast.processors.diboson.cuts import BOSON_MASS
from timed.baselines import fastjet_jets
from timed.baselines.delphes import delta_r, directions, leading

CUTS = DibosonCuts()


class Leptonic(NamedTuple):
    """Each event's number of leptons, or -1 if it fails their cuts, and its leptonic boson."""

    channel: np.ndarray
    boson: Any
    missing: Any
    leptons: ak.Array


def four_vectors(pt, eta, phi, mass):
    pz = pt * np.sinh(eta)
    energy = np.sqrt(pt**2 + pz**2 + mass**2)
    return vector.array({"px": pt * np.cos(phi), "py": pt * np.sin(phi), "pz": pz, "E": energy})


def within(values, low, high):
    return (low < values) & (values < high)


def apart(jets, others, radius):
    return ak.all(delta_r(jets, others) > radius, axis=2)


def electrons_of(events):
    """Add those that Delphes' isolation drops, by the rule of processors/formats/electrons.py."""
    stored, tracks = directions(events.Electron), directions(events.EFlowTrack)
    is_electron = (abs(events.EFlowTrack.PID) == 11) & (tracks.pt > 10)
    short = ak.to_numpy(ak.sum(is_electron, axis=1) > ak.num(stored))
    tracks, is_electron = tracks[short], is_electron[short]
    found, others = tracks[is_electron], tracks[~is_electron]
    photons = directions(events.EFlowPhoton)[short]

    def summed(particles, chosen):
        return ak.sum(particles.pt[:, None] * chosen, axis=2)

    distance = delta_r(found, photons)
    nearest = ak.fill_none(ak.min(distance, axis=1), 0)[:, None]
    own = nearest < 0.1
    pt = found.pt + summed(photons, own & (distance == nearest))
    nearby = summed(photons, ~own & (distance < 0.3)) + summed(others, delta_r(found, others) < 0.3)
    spoilt = summed(photons, own & (distance < 0.5)) > 0.1 * found.pt
    wanted = spoilt & (nearby < 0.06 * pt) & apart(found, stored[short], 0.005)
    found, counts = ak.with_field(found, pt, "pt")[wanted], np.zeros(len(stored), int)
    counts[short] = ak.num(found)
    return ak.concatenate([stored, ak.unflatten(ak.flatten(found), counts)], axis=1)


def leptonic_boson(events):
    kinds = electrons_of(events), directions(events.Muon)
    kinds = [ak.with_field(kind, is_muon, "is_muon") for is_muon, kind in enumerate(kinds)]
    leptons = ak.concatenate(kinds, axis=1)
    leptons = leptons[leptons.pt > CUTS.loose_lepton_pt]
    count = ak.to_numpy(ak.num(leptons))
    pt, eta, phi, is_muon = (leading(leptons[name], 2) for name in ("pt", "eta", "phi", "is_muon"))
    in_calorimeter = (abs(eta) < CUTS.electron_max_eta) & ~within(abs(eta), *CUTS.electron_crack)
    tight = (pt > CUTS.lepton_pt) & np.where(is_muon, abs(eta) < CUTS.muon_max_eta, in_calorimeter)
    first, second = (four_vectors(pt[i], eta[i], phi[i], 0) for i in range(2))
    met, met_phi = (np.asarray(events.MissingET[name], float) for name in ("MET", "Phi"))
    missing = four_vectors(met, 0, met_phi, 0)

    half = BOSON_MASS["W"] ** 2 / 2 + first.px * missing.px + first.py * missing.py
    root, middle = first.E * np.sqrt(np.maximum(half**2 - (pt[0] * met) ** 2, 0)), half * first.pz
    pz = (middle - np.copysign(root, middle)) / np.maximum(pt[0] ** 2, 1e-9) * (count == 1)
    invisible = {"px": missing.px, "py": missing.py, "pz": pz, "E": np.hypot(met, pz)}
    boson = first + second + vector.array({k: v * (count < 2) for k, v in invisible.items()})

    dimuon = np.add(CUTS.dimuon_mass, np.outer(boson.pt, CUTS.dimuon_mass_per_pt)).T
    on_peak = within(boson.mass, *np.where(is_muon[0], dimuon, np.c_[[*CUTS.dielectron_mass]]))
    passing = [
        (count == 0) & (met > CUTS.zero_lepton_met),
        (count == 1) & tight[0] & (met > CUTS.resolved_met) & (boson.pt > CUTS.resolved_w_pt),
        (count == 2) & tight.all(axis=0) & (is_muon[0] == is_muon[1]) & on_peak,
    ]
    return Leptonic(np.select(passing, [0, 1, 2], -1), boson, missing, leptons)


def calibrated(jets):
    scaled = {name: jets[name] * CUTS.jet_scale for name in ("pt", "mass")}
    return ak.zip(ak.unzip(jets, how=dict) | scaled)


def small_jets(p4, leptons):
    sequence = fastjet_jets.anti_kt(p4, CUTS.small_radius)
    jets = fastjet_jets.polar(sequence.inclusive_jets(CUTS.small_min_pt / CUTS.jet_scale))
    jets = jets[(abs(jets.eta) < CUTS.forward_max_eta) & apart(jets, leptons, CUTS.small_radius)]
    return calibrated(jets[ak.argsort(jets.pt, ascending=False)])


def large_jet(p4, leptons):
    """Return lists of at most one trimmed jet, its D2, and its two prongs."""
    sequence, min_pt = fastjet_jets.anti_kt(p4, CUTS.large_radius), CUTS.large_min_pt
    jets, particles = fastjet_jets.trim(
        fastjet_jets.polar(sequence.inclusive_jets(min_pt / CUTS.jet_scale)),
        fastjet_jets.members(p4, sequence.constituent_index(min_pt / CUTS.jet_scale)),
        CUTS.subjet_radius,
        CUTS.subjet_pt_fraction,
        with_constituents=True,
    )
    jets = calibrated(jets)
    good = (jets.pt > min_pt) & (abs(jets.eta) < CUTS.large_max_eta)
    good = good & (jets.mass > CUTS.large_min_mass) & apart(jets, leptons, CUTS.large_radius)
    hardest = ak.local_index(jets)[good][ak.argsort(jets.pt[good], ascending=False)][:, :1]
    counts, inside = ak.num(hardest), fastjet_jets.kt(ak.flatten(particles[hardest]))
    prongs = ak.unflatten(ak.flatten(fastjet_jets.polar(inside.exclusive_jets(2))), 2 * counts)
    return jets[hardest], leading(ak.unflatten(fastjet_jets.d2(inside), counts), 1)[0], prongs
