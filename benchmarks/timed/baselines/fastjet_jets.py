"""Jets and their substructure from the `fastjet` package's awkward interface."""

import warnings

import awkward as ak
import fastjet
import numpy as np
import vector

MOMENTUM = ("pt", "eta", "phi", "mass")
WIDEST_RADIUS = 1000.0  # so that a jet's particles all end in one

fastjet._swig.ClusterSequence.set_fastjet_banner_stream(None)
warnings.filterwarnings("ignore", "dcut and exclusive jets")  # it says so of kt too


def cartesian(particles):
    """Return lists of particles as `fastjet` takes them."""
    pt, eta, phi, mass = (np.asarray(ak.flatten(particles[n]), float) for n in MOMENTUM)
    pz = pt * np.sinh(eta)
    columns = {"px": pt * np.cos(phi), "py": pt * np.sin(phi), "pz": pz}
    columns["E"] = np.sqrt(pt**2 + pz**2 + mass**2)
    flat = ak.zip(columns, with_name="Momentum4D", behavior=vector.backends.awkward.behavior)
    return ak.unflatten(flat, ak.to_numpy(ak.num(particles)))


def polar(jets):
    """Return plain records, whose fields cost nothing to read again."""
    flat = ak.flatten(jets)
    p4 = vector.array({name: ak.to_numpy(flat[name]) for name in ("px", "py", "pz", "E")})
    return ak.unflatten(ak.zip({name: getattr(p4, name) for name in MOMENTUM}), ak.num(jets))


def anti_kt(p4, radius):
    definition = fastjet.JetDefinition(fastjet.antikt_algorithm, radius)
    return fastjet.ClusterSequence(ak.to_packed(p4), definition)


def kt(p4, radius=WIDEST_RADIUS):
    definition = fastjet.JetDefinition(fastjet.kt_algorithm, radius)
    return fastjet.ClusterSequence(ak.to_packed(p4), definition)


def members(particles, index):
    """Return events x jets x particles, given a sequence's `constituent_index`."""
    flat = ak.flatten(particles[ak.flatten(index, axis=2)])
    return ak.unflatten(ak.unflatten(flat, ak.flatten(ak.num(index, axis=2))), ak.num(index))


def trim(jets, constituents, radius, pt_fraction, *, with_constituents=False):
    """Return the trimmed jets, and if asked their particles, or else None."""
    counts, particles = ak.num(jets), ak.flatten(constituents)
    least_pt = pt_fraction * ak.to_numpy(ak.flatten(jets.pt))
    sequence = kt(particles, radius)
    subjets = sequence.inclusive_jets(least_pt.min())
    kept = np.hypot(subjets["px"], subjets["py"]) > least_pt
    sums = ak.zip({name: ak.sum(subjets[name][kept], axis=1) for name in subjets.fields})
    trimmed = polar(ak.unflatten(sums, counts))
    if not with_constituents:
        return trimmed, None
    index = ak.flatten(sequence.constituent_index(least_pt.min())[kept], axis=2)
    return trimmed, ak.unflatten(particles[index], counts)


def nsubjettiness(jets, *orders):
    """Return orders x jets, for a flat list of jets."""
    taus = kt(jets).njettiness(axes_definition="KT_Axes", njets=list(orders), R0=1.0)
    return ak.to_numpy(taus).T


def d2(sequence):
    """Return D2 of each list that `kt` has clustered."""
    return ak.to_numpy(sequence.exclusive_jets_energy_correlator(func="d2"))
