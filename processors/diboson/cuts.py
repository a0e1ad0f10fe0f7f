"""The selection's numbers, in the order in which they apply. Momenta and masses are in GeV.

They come from two theses on the search and its predecessor, github.com/tashwoods/thesis2 and
github.com/rynecarbone/Thesis_lvJ. docs/reference/diboson.md says which ones neither confirms.
"""

import functools
import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from coffea_recast.processors.flavour import TagRates
from coffea_recast.processors.search import Search
from coffea_recast.taggers.compiled import Floats

DIBOSON_SEARCH = Search(
    name="diboson",
    citation="ATLAS, arXiv:2004.14636",
    sqrt_s=13000,
    luminosity_ifb=139,
    counts={},
    caveat=(
        "The cuts for 0 and 2 leptons and the fit's uncertainties are assumptions: see "
        "docs/reference/diboson.md of coffea-recast before you quote a limit."
    ),
    has_data=False,
)

Boson = Literal["W", "Z"]
Window = tuple[float, float]
BOSON_MASS: dict[Boson, float] = {"W": 80.38, "Z": 91.19}


@dataclass(frozen=True)
class DibosonCuts:
    """The selection. The shipped background holds for the default only."""

    loose_lepton_pt: float = 7
    lepton_pt: float = 30
    electron_max_eta: float = 2.47
    electron_crack: Window = (1.37, 1.52)
    muon_max_eta: float = 2.5

    zero_lepton_met: float = 250
    track_met: float = 50
    track_met_max_dphi: float = 1.0
    met_jet_min_dphi: float = 0.4
    merged_met: float = 100
    merged_w_pt: float = 200
    resolved_met: float = 60
    resolved_w_pt: float = 75
    dielectron_mass: Window = (83, 99)
    dimuon_mass: Window = (85.63, 94)
    dimuon_mass_per_pt: Window = (-0.0117, 0.0185)

    jet_scale: float = 1.05
    """ATLAS's cuts are for calibrated jets. Energy flow measures 95% of a W's or a Z's pT."""
    large_radius: float = 1.0
    subjet_radius: float = 0.2
    subjet_pt_fraction: float = 0.05
    large_min_pt: float = 200
    large_max_eta: float = 2.0
    large_min_mass: float = 50

    small_radius: float = 0.4
    small_min_pt: float = 30
    central_max_eta: float = 2.5
    forward_max_eta: float = 4.5
    leading_jet_pt: float = 60
    second_jet_pt: float = 45
    """With one lepton. With two, any small jet will do."""
    jet_lepton_min_dphi: float = 1.0
    pair_max_dphi: float = 1.5
    dijet_mass: Window = (50, 150)
    dijet_w_mass: Window = (68, 98)
    dijet_z_mass: Window = (78, 105)

    ggf_balance: float = 0.35
    vbf_balance: float = 0.25
    """The softer boson's pT over the pair's mass. Two leptons, resolved, always take the other."""
    tag_rates: TagRates = TagRates(bottom=0.85, charm=1 / 3, light=1 / 34)  # noqa: RUF009 (frozen)

    vbf_dijet_mass: float = 770
    vbf_delta_eta: float = 4.7

    @property
    def sha256(self) -> str:
        """A hash that differs whenever a cut does."""
        return hashlib.sha256(repr(self).encode()).hexdigest()


def boson_tagger(boson: Boson, pt: Floats) -> list[Floats]:
    """Return the ceiling on D2, and the lowest and the highest mass, for large jets of this pT.

    Example:
        >>> [float(limit) for limit in boson_tagger("W", 1000)]
        [1.176, 71.4, 97.7]
    """
    table, first = _tagger_table(), 1 if boson == "W" else 4
    return [np.interp(pt, table[0], column) for column in table[first : first + 3]]


@functools.cache
def _tagger_table() -> Floats:
    path = Path(__file__).with_name("atlas_vv_wz_tagger_cuts.csv")
    return np.loadtxt(path, delimiter=",", comments=("#", "pt_gev")).T
