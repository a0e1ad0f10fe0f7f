"""Independent answers from the C++ FastJet, one event at a time."""

import math

import fastjet


def pseudojets(particles):
    result = []
    for index, p in enumerate(particles):
        px, py = p["pt"] * math.cos(p["phi"]), p["pt"] * math.sin(p["phi"])
        pz = p["pt"] * math.sinh(p["eta"])
        result.append(fastjet.PseudoJet(px, py, pz, math.hypot(p["pt"], pz, p["mass"])))
        result[-1].set_user_index(index)
    return result


def jets(particles, radius, min_pt, algorithm="antikt"):
    """Return each jet's pt, eta, phi, mass and constituents' indices, by falling pT."""
    definition = fastjet.JetDefinition(getattr(fastjet, f"{algorithm}_algorithm"), radius)
    if not particles:
        return []
    sequence = fastjet.ClusterSequence(pseudojets(particles), definition)
    return [
        {
            "pt": jet.pt(),
            "eta": jet.eta(),
            "phi": jet.phi_std(),
            "mass": jet.m(),
            "members": sorted(p.user_index() for p in jet.constituents()),
        }
        for jet in fastjet.sorted_by_pt(sequence.inclusive_jets(min_pt))
    ]


def tau(particles, n):
    inputs = pseudojets(particles)
    sequence = fastjet.ClusterSequence(inputs, fastjet.JetDefinition(fastjet.kt_algorithm, 1000))
    axes = sequence.exclusive_jets(n)
    spread = sum(p.pt() * min(p.delta_R(axis) for axis in axes) for p in inputs)
    return spread / sum(p.pt() for p in inputs)
