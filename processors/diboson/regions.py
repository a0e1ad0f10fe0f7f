"""The signal and control regions, in ATLAS's order of priority, and their bins."""

import functools
from dataclasses import dataclass
from typing import Literal

from coffea_recast.processors.diboson.cuts import Boson

SELECTIONS = ("VV", "WZ")
"""For a neutral resonance and for a charged one. Their regions overlap, so a fit uses one."""

# In GeV, from a later analysis of the same final states.
MASS_EDGES = {
    "0lep_merged": (
        *(500, 540, 590, 640, 690, 740, 790, 840, 900, 960, 1020, 1080, 1150, 1220, 1290, 1370),
        *(1450, 1530, 1620, 1710, 1800, 1900, 2010, 2120, 2230, 2350, 2470, 2680, 2890, 3100),
        *(3310, 6000),
    ),
    "1lep_merged": (
        *(500, 560, 630, 700, 770, 840, 910, 980, 1050, 1120, 1200, 1280, 1360, 1440, 1530, 1620),
        *(1710, 1800, 1900, 2000, 2100, 2200, 2310, 2420, 2530, 2650, 2770, 2890, 3210, 3530),
        *(4320, 6000),
    ),
    "1lep_resolved": (
        *(300, 340, 390, 440, 490, 540, 590, 650, 710, 770, 840, 910, 990, 1070, 1160, 1250),
        *(1350, 1460, 1570, 1690, 1820, 1970, 2120, 3000),
    ),
    "2lep_merged": (
        *(500, 530, 570, 610, 650, 690, 730, 770, 810, 850, 890, 930, 970, 1010, 1050, 1100),
        *(1150, 1200, 1250, 1300, 1350, 1410, 1470, 1530, 1590, 1650, 1720, 1790, 1860, 1930),
        *(2000, 2080, 2160, 2240, 2330, 2510, 2690, 2870, 3320, 3770, 6000),
    ),
    "2lep_resolved": (
        *(300, 320, 350, 380, 410, 440, 470, 500, 530, 560, 600, 640, 680, 720, 770, 820, 870),
        *(930, 990, 1060, 1130, 1210, 1290, 1380, 1470, 1570, 1680, 1790, 2140, 3000),
    ),
}

Kind = Literal["sr", "wcr", "zcr", "topcr"]
_CONTROLS: dict[int, tuple[Kind, ...]] = {0: (), 1: ("wcr", "topcr"), 2: ("zcr",)}


@dataclass(frozen=True)
class Region:
    """A signal region (`sr`), or a control region of W + jets, Z + jets or top quarks."""

    leptons: int
    production: str
    """`vbf`, or `ggf` for gluon fusion and Drell-Yan."""
    kind: Kind
    purity: str
    """`hp` and `lp` for a large jet that passes or fails the D2 cut, or `resolved`."""
    tagged: bool | None = None
    """Whether the boson has two b tags, where that splits a region."""

    @property
    def name(self) -> str:
        """Such as `1lep_ggf_sr_hp_tagged`."""
        split = {None: "", True: "_tagged", False: "_untagged"}[self.tagged]
        return f"{self.leptons}lep_{self.production}_{self.kind}_{self.purity}{split}"

    @property
    def category(self) -> str:
        """What the regions have in common that share their backgrounds' normalisations."""
        return f"{self.production}_{self.purity}"

    @property
    def topology(self) -> str:
        """`merged` or `resolved`."""
        return "resolved" if self.purity == "resolved" else "merged"

    @property
    def histogram(self) -> str:
        """The name of the histogram that holds this region, and of its `MASS_EDGES`."""
        return f"{self.leptons}lep_{self.topology}"


def selection_for(decay: str | None) -> str:
    """Return the selection that suits a resonance's decay."""
    return "WZ" if decay == "WZ" else "VV"


def hadronic_boson(selection: str, leptons: int) -> Boson:
    """Return the boson that decays to quarks, when the other gives this many leptons."""
    return "W" if (leptons == 1) == (selection == "VV") else "Z"


@functools.cache
def regions(selection: str) -> tuple[Region, ...]:
    """Return a selection's regions. An event belongs to the first one that it passes.

    Example:
        >>> [region.name for region in regions("WZ") if region.leptons == 0]
        ['0lep_vbf_sr_hp', '0lep_vbf_sr_lp', '0lep_ggf_sr_hp', '0lep_ggf_sr_lp']
    """
    found = []
    for leptons, controls in _CONTROLS.items():
        purities = ("hp", "lp", "resolved") if leptons else ("hp", "lp")
        for production in ("vbf", "ggf"):
            split = production == "ggf" and hadronic_boson(selection, leptons) == "Z"
            tags = (True, False) if split else (None,)
            found += [Region(leptons, production, "sr", p, tag) for p in purities for tag in tags]
            found += [Region(leptons, production, kind, p) for p in purities for kind in controls]
    return tuple(found)
