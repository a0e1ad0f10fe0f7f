"""The jets of a run of events: clustered from its particles, or as the file stores them."""

from dataclasses import dataclass

import awkward as ak
import numpy as np

from coffea_recast.processors.directions import distances
from coffea_recast.processors.formats.objects import MOMENTUM
from coffea_recast.taggers import cluster, trim
from coffea_recast.taggers.compiled import Bools, Floats, Ints
from coffea_recast.taggers.particles import nest

_MAX_LEPTON_PT_FRACTION = 0.5


@dataclass(frozen=True)
class Trimming:
    """The kt subjets of a large jet that are kept."""

    subjet_radius: float = 0.2
    pt_fraction: float = 0.05

    def __call__(self, jets: ak.Array) -> ak.Array:
        """Trim jets that have constituents."""
        return trim(jets, radius=self.subjet_radius, pt_fraction=self.pt_fraction)


@dataclass(frozen=True)
class Reclustered:
    """Anti-kt jets of any radius, which no calibration has corrected."""

    particles: ak.Array
    leptons: ak.Array | None = None
    """Isolated ones, which are not to be jets too."""
    is_calibrated = False

    def __len__(self) -> int:
        return len(self.particles)

    def __getitem__(self, rows: Ints | Bools) -> Reclustered:
        leptons = None if self.leptons is None else self.leptons[rows]
        return Reclustered(ak.to_packed(self.particles[rows]), leptons)

    def small(self, radius: float, min_pt: float) -> ak.Array:
        """Return the small jets by falling pT."""
        jets = cluster(self.particles, radius=radius, min_pt=min_pt)
        return _remove_leptons(jets, self.leptons, radius)

    whole = small
    """Returns the large jets with their `constituents`, before any grooming."""

    def groomed(
        self, radius: float, min_pt: float, trimming: Trimming, *, at_least: int = 0
    ) -> ak.Array:
        """Return the groomed large jets, in no order. Events without `at_least` may get none."""
        # Trimming only removes pT, so softer jets and events with fewer can be left out.
        jets = self.whole(radius, min_pt)
        enough = ak.broadcast_arrays(ak.num(jets) >= at_least, jets["pt"])[0]
        jets = trimming(jets[enough] if at_least else jets)
        return jets[jets["pt"] > min_pt]

    def track_met(self, wanted: Bools) -> tuple[Floats, Floats]:
        """Return the tracks' missing momentum and its azimuth, at least in the wanted events."""
        tracks = self.particles[(self.particles["charge"] != 0) & wanted]
        px, py = (-ak.sum(tracks["pt"] * f(tracks["phi"]), axis=1) for f in (np.cos, np.sin))
        return np.hypot(px, py), np.arctan2(py, px)


@dataclass(frozen=True)
class StoredJets:
    """Has the methods of `Reclustered`. Radii and grooming are the file's, whichever are asked."""

    small_jets: ak.Array
    large_jets: ak.Array
    """With `d2`, which may be NaN, and with `constituents`, which may be empty."""
    missing: Floats
    leptons: ak.Array | None = None
    is_calibrated = True

    @classmethod
    def of(
        cls,
        small: ak.Array,
        large: ak.Array,
        particles: ak.Array | None,
        missing: Floats,
        leptons: ak.Array | None = None,
    ) -> StoredJets:
        """Sort the small jets, and give the large ones what the file lacks."""
        pt = large["pt"]
        if particles is None:
            particles = ak.unflatten(_no_particles(ak.count(pt)), ak.num(pt))
        fields = {"d2": ak.full_like(pt, np.nan, dtype=float)} | dict(ak.unzip(large, how=dict))
        fields |= {"mass": np.maximum(large["mass"], 0), "constituents": particles}
        small = small[list(MOMENTUM)][ak.argsort(small["pt"], ascending=False)]
        return cls(small, ak.zip(fields, depth_limit=2), missing, leptons)

    @property
    def particles(self) -> ak.Array:
        """An empty list for each event."""
        return _no_particles(len(self))

    def __len__(self) -> int:
        return len(self.small_jets)

    def __getitem__(self, rows: Ints | Bools) -> StoredJets:
        leptons = None if self.leptons is None else self.leptons[rows]
        return StoredJets(
            self.small_jets[rows], self.large_jets[rows], self.missing[:, rows], leptons
        )

    def small(self, radius: float, min_pt: float) -> ak.Array:
        """Return the small jets by falling pT."""
        return _remove_leptons(
            self.small_jets[self.small_jets["pt"] > min_pt], self.leptons, radius
        )

    def whole(self, radius: float, min_pt: float) -> ak.Array:
        """Return those large jets that have `constituents`."""
        jets = _remove_leptons(self.large_jets, self.leptons, radius)
        return jets[(jets["pt"] > min_pt) & (ak.num(jets["constituents"], axis=2) > 0)]

    def groomed(
        self,
        radius: float,
        min_pt: float,
        _trimming: Trimming,
        *,
        at_least: int = 0,  # noqa: ARG002
    ) -> ak.Array:
        """Return the large jets, in no order."""
        return _remove_leptons(
            self.large_jets[self.large_jets["pt"] > min_pt], self.leptons, radius
        )

    def track_met(self, _wanted: Bools) -> tuple[Floats, Floats]:
        """Return the tracks' missing momentum or, if the file lacks it, the whole event's."""
        return self.missing[0], self.missing[1]


Jets = Reclustered | StoredJets


def _remove_leptons(jets: ak.Array, leptons: ak.Array | None, radius: float) -> ak.Array:
    """Drop the jets that have most of their pT from leptons. A b jet with a soft muon stays."""
    if leptons is None:
        return jets
    lepton_pt = ak.sum((distances(jets, leptons) < radius) * leptons.pt[:, None], axis=2)
    return jets[lepton_pt <= _MAX_LEPTON_PT_FRACTION * jets["pt"]]


def _no_particles(lists: int) -> ak.Array:
    fields = {name: np.empty(0, np.float32) for name in (*MOMENTUM, "charge")}
    return nest(ak.zip(fields), np.zeros(lists + 1, np.int64))
