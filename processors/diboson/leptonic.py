"""The boson that decays to leptons or neutrinos, and the channel that it puts an event in."""

from dataclasses import dataclass
from typing import Any

import awkward as ak
import numpy as np
import vector

from coffea_recast.processors.diboson.cuts import BOSON_MASS, DibosonCuts
from coffea_recast.processors.formats.events import Events
from coffea_recast.processors.systematics import NOMINAL, Shift
from coffea_recast.processors.tally import leading
from coffea_recast.taggers.compiled import Bools, Floats, Ints

Vectors = Any
"""One of `vector`'s NumPy four-momenta for each event."""
NO_CHANNEL = -1


@dataclass(frozen=True)
class Leptonic:
    """Each event's leptonic boson."""

    channel: Ints
    """The number of leptons, or `NO_CHANNEL` where the lepton and MET cuts fail."""
    boson: Vectors
    """With no lepton, it is the missing transverse momentum."""
    missing: Vectors
    leptons: ak.Array

    def __getitem__(self, rows: Ints) -> Leptonic:
        return Leptonic(
            self.channel[rows], self.boson[rows], self.missing[rows], self.leptons[rows]
        )


def four_vectors(pt: Any, eta: Any, phi: Any, mass: Any) -> Vectors:
    """Return Cartesian four-momenta, whose sums are defined at any pT."""
    pz = pt * np.sinh(eta)
    energy = np.sqrt(pt**2 + pz**2 + mass**2)
    return vector.array({"px": pt * np.cos(phi), "py": pt * np.sin(phi), "pz": pz, "E": energy})


def neutrino_pz(lepton: Vectors, missing: Vectors) -> Floats:
    """Solve m(lepton + neutrino) = m(W). Take the smaller |pz|, or the real part if it is complex.

    Example:
        >>> lepton, missing = (four_vectors(np.array([40.0]), 0, phi, 0) for phi in (0, np.pi / 2))
        >>> abs(neutrino_pz(lepton, missing)).round(1).tolist()
        [70.2]
    """
    half = BOSON_MASS["W"] ** 2 / 2 + lepton.px * missing.px + lepton.py * missing.py
    root = lepton.E * np.sqrt(np.maximum(half**2 - lepton.pt2 * missing.pt2, 0))
    middle = half * lepton.pz
    return np.asarray((middle - np.copysign(root, middle)) / np.maximum(lepton.pt2, 1e-9))


def leptonic_boson(events: Events, cuts: DibosonCuts, shift: Shift = NOMINAL) -> Leptonic:
    """Apply the lepton and MET cuts, which need no jets."""
    leptons = events.leptons()
    leptons = leptons[leptons.pt > cuts.loose_lepton_pt]
    count = ak.to_numpy(ak.num(leptons))
    pt, eta, phi, is_muon = (leading(leptons[name], 2) for name in ("pt", "eta", "phi", "is_muon"))
    tight = (pt > cuts.lepton_pt) & np.where(
        is_muon,
        abs(eta) < cuts.muon_max_eta,
        (abs(eta) < cuts.electron_max_eta) & ~within(abs(eta), *cuts.electron_crack),
    )
    first, second = (four_vectors(pt[i], eta[i], phi[i], 0) for i in range(2))
    met, met_phi = shift.missing(*events.missing_momentum(), leptons)
    missing = four_vectors(met, 0, met_phi, 0)
    pz = neutrino_pz(first, missing) * (count == 1)
    invisible = {"px": missing.px, "py": missing.py, "pz": pz, "E": np.hypot(met, pz)}
    boson = first + second + vector.array({k: v * (count < 2) for k, v in invisible.items()})

    dimuon_mass = np.add(cuts.dimuon_mass, np.outer(boson.pt, cuts.dimuon_mass_per_pt)).T
    on_peak = np.where(
        is_muon[0], within(boson.mass, *dimuon_mass), within(boson.mass, *cuts.dielectron_mass)
    )
    passing = [
        (count == 0) & (met > cuts.zero_lepton_met),
        (count == 1) & tight[0] & (met > cuts.resolved_met) & (boson.pt > cuts.resolved_w_pt),
        (count == 2) & tight.all(axis=0) & (is_muon[0] == is_muon[1]) & on_peak,
    ]
    return Leptonic(np.select(passing, [0, 1, 2], NO_CHANNEL), boson, missing, leptons)


def within(values: Floats, low: Floats | float, high: Floats | float) -> Bools:
    """Tell which values lie between the two."""
    return (low < values) & (values < high)
