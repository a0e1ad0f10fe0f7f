"""Systematic variations: which are wanted, and what each does to jets and b tags."""

import re
from dataclasses import dataclass

import awkward as ak
import numpy as np

from coffea_recast.taggers.compiled import Floats
from coffea_recast.taggers.errors import InputError, suggest

# Assumed relative sizes. That of b tags is for b jets, and these factors give the other flavours'.
SIZES = {"jes": 0.02, "jms": 0.05, "btag": 0.05}
_FLAVOURS = {"bottom": 1, "charm": 3, "light": 6}
_LARGEST = {"jes": 0.5, "jms": 0.5, "btag": 0.15}
GENERATOR = ("scale", "pdf")
_SIGNS = {"up": 1, "down": -1}


@dataclass(frozen=True)
class Shift:
    """Factors on the jets and on the b-tag rates. The default is the nominal."""

    name: str = ""
    energy: float = 1
    mass: float = 1
    """Of large jets only."""
    bottom: float = 1
    charm: float = 1
    light: float = 1

    def large_jets(self, jets: ak.Array) -> ak.Array:
        """Shift jets and their constituents, which are spread about the axis to scale the mass."""
        if self.energy == self.mass == 1:
            return jets
        inner = jets["constituents"]
        turn = (inner["phi"] - jets["phi"] + np.pi) % (2 * np.pi) - np.pi
        particles = {name: inner[name] * self.energy for name in ("pt", "mass")}
        particles["eta"] = inner["eta"] + (self.mass - 1) * (inner["eta"] - jets["eta"])
        particles |= {"phi": inner["phi"] + (self.mass - 1) * turn, "charge": inner["charge"]}
        fields = {"pt": jets["pt"] * self.energy, "mass": jets["mass"] * self.energy * self.mass}
        fields |= {"eta": jets["eta"], "phi": jets["phi"], "constituents": ak.zip(particles)}
        return ak.zip(fields, depth_limit=2)

    def missing(self, met: Floats, phi: Floats, leptons: ak.Array) -> tuple[Floats, Floats]:
        """Return the missing momentum once all that recoils against the leptons is scaled."""
        if self.energy == 1:
            return met, phi
        seen = (ak.to_numpy(ak.sum(leptons.pt * f(leptons.phi), axis=1)) for f in (np.cos, np.sin))
        x, y = (
            self.energy * met * f(phi) + (self.energy - 1) * part
            for f, part in zip((np.cos, np.sin), seen, strict=True)
        )
        return np.hypot(x, y), np.arctan2(y, x)


NOMINAL = Shift()


@dataclass(frozen=True)
class Systematics:
    """The relative size of each variation, where 0 leaves it out, and the generator's weights."""

    jes: float = 0
    jms: float = 0
    btag: float = 0
    generator: tuple[str, ...] = ()

    @classmethod
    def parse(cls, text: str) -> Systematics:
        """Read such as "all" or "jes=0.03,btag,pdf".

        Example:
            >>> Systematics.parse("all, jms=0.1")
            Systematics(jes=0.02, jms=0.1, btag=0.05, generator=('scale', 'pdf'))
        """
        sizes: dict[str, float] = {}
        known = [*SIZES, *GENERATOR]
        for word in filter(None, re.split(r"[,\s]+", re.sub(r"\s*=\s*", "=", text.lower()))):
            name, has_size, size = word.partition("=")
            if name not in (*known, "all") or (has_size and name not in SIZES):
                hint = suggest(name, known) or f" (choose among {', '.join(known)} and all)"
                raise InputError(f"unknown systematic {word!r}{hint}")
            if has_size:
                if not (re.fullmatch(r"0?\.\d+", size) and 0 < float(size) <= _LARGEST[name]):
                    raise InputError(f"{name} is a fraction up to {_LARGEST[name]}, not {size!r}")
                sizes[name] = float(size)
            else:
                sizes = {
                    one: SIZES.get(one, 0) for one in (known if name == "all" else [name])
                } | sizes
        generator = tuple(name for name in GENERATOR if name in sizes)
        return cls(sizes.get("jes", 0), sizes.get("jms", 0), sizes.get("btag", 0), generator)

    @property
    def jet_shifts(self) -> list[Shift]:
        """Those that change which events pass the cuts, and their scores."""
        sizes = {("jes", "energy"): self.jes, ("jms", "mass"): self.jms}
        return _both_ways(sizes)

    @property
    def tag_shifts(self) -> list[Shift]:
        """Those that change only the probabilities of b tags."""
        return _both_ways({(f"btag_{kind}", kind): self.btag * n for kind, n in _FLAVOURS.items()})


def varied_column(variation: str, column: str) -> str:
    """Name a feature table's column under a variation. The nominal has no name."""
    return f"{variation}:{column}" if variation else column


def _both_ways(sizes: dict[tuple[str, str], float]) -> list[Shift]:
    return [
        Shift(f"{name}_{way}", **{field: 1 + sign * size})
        for (name, field), size in sizes.items()
        for way, sign in _SIGNS.items()
        if size
    ]
