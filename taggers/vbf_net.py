"""Our own network that tells vector-boson fusion from gluon fusion and Drell-Yan."""

import functools
import hashlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import awkward as ak
import numpy as np

from coffea_recast.taggers import inference, plausibility
from coffea_recast.taggers import tag_jets as description
from coffea_recast.taggers.architecture import Architecture
from coffea_recast.taggers.bundle import Bundle, Card
from coffea_recast.taggers.compiled import Bools, Floats, Ints
from coffea_recast.taggers.errors import InputError
from coffea_recast.taggers.particles import Momenta, has_mass, map_lists, momenta, slimmed
from coffea_recast.taggers.partitions import is_lazy, on_partitions
from coffea_recast.taggers.rnn import WORKING_POINT

DEFAULT_BUNDLE = "vbf-net"
PREPROCESSING = {"graph": list(description.GRAPH), "numbers": description.FEATURES}
SOFT_WORKING_POINT = "vbf_soft"
_SURELY_SOME_SOFT = 200  # among so many jets. In real events a fifth is this near the least pT
_NEAR_LEAST_PT = 1.3 * description.SOFT_JET_PT
_TWO_BOSONS = "bosons must be events x 2 four-vectors, the leptonic one first"


class VbfEvents(NamedTuple):
    """Events as flat columns, from which any batch of the network's input can be made."""

    jets: Momenta
    bosons: Floats

    @classmethod
    def from_lists(cls, jets: ak.Array, bosons: ak.Array) -> VbfEvents:
        """Take lists of jets that `map_lists` hands out, and the same events' bosons."""
        flat = momenta(jets, np.float64)
        plausibility.check_gev(flat)
        table = ak.to_numpy(ak.drop_none(map_lists(_boson_table, bosons), axis=0))
        return cls(flat, np.asarray(table, np.float64).reshape(-1, 2, 3))

    def with_tag_jet(self) -> Ints:
        """Return the events that get a score."""
        tag_jet_pt = np.where(self.jets.pt >= description.TAG_JET_PT, self.jets.pt, 0)
        return self.jets._replace(pt=tag_jet_pt).occupied()

    def batch(self, rows: Ints, *, soft: bool | Bools) -> Floats:
        """Return the network's input for these events, with or without their soft jets."""
        return description.describe(self.jets, self.bosons, rows, np.full(len(rows), soft))


@dataclass(frozen=True)
class VbfNet:
    """Scores events from 0 (ggF or Drell-Yan) to 1 (VBF), by their jets and their two bosons.

    It reads the jets above 30 GeV, in any order, and an event without one scores 0. With
    `soft_jets` it reads those from 10 GeV, and all their masses. No score changes when an event is
    turned about the beam, or mirrored in eta or phi.

    Example:
        >>> forward = [{"pt": 100, "eta": 3, "phi": 0}, {"pt": 60, "eta": -3, "phi": 2}]
        >>> bosons = [{"pt": 400, "eta": 0.5, "phi": 1}, {"pt": 480, "eta": -0.2, "phi": -2.2}]
        >>> tagger = VbfNet.load()
        >>> (tagger(ak.Array([forward, []]), ak.Array([bosons] * 2)) >= tagger.threshold).tolist()
        [True, False]
    """

    bundle: Bundle
    device: str | None
    batch_size: int | None
    soft_jets: bool = False

    def __post_init__(self) -> None:
        if self.soft_jets and not self.knows_soft_jets:
            raise InputError(f"{self.bundle.source} was trained without soft jets")

    @classmethod
    def load(
        cls,
        name_or_path: str | Path = DEFAULT_BUNDLE,
        *,
        soft_jets: bool = False,
        device: str | None = None,
        batch_size: int | None = None,
    ) -> VbfNet:
        """Open a bundle. `device` is "cpu", "gpu" or such as "gpu:1". The default is any GPU."""
        tagger = inference.open_bundle(cls, PREPROCESSING, name_or_path, device, batch_size)
        return replace(tagger, soft_jets=soft_jets)

    @property
    def card(self) -> Card:
        """The bundle's card: training domain, working points and provenance."""
        return self.bundle.card

    @property
    def threshold(self) -> float:
        """An event that scores at least this is VBF."""
        return self._thresholds[SOFT_WORKING_POINT if self.soft_jets else WORKING_POINT]

    @property
    def knows_soft_jets(self) -> bool:
        """Whether it was trained on events that had them."""
        return SOFT_WORKING_POINT in self._thresholds

    @property
    def sha256(self) -> str:
        """A hash of all that decides an event's score and category, beside `soft_jets`."""
        return hashlib.sha256(repr((self.card.sha256, self._thresholds)).encode()).hexdigest()

    def __call__(self, tag_jets: ak.Array, bosons: ak.Array) -> ak.Array:
        """Score each event's jets and its two bosons, the leptonic one first, in GeV.

        With no lepton, the first is the missing transverse momentum, with an eta of 0.
        """
        tag_jets, bosons = slimmed(tag_jets), slimmed(bosons)
        if max(tag_jets.ndim, bosons.ndim) > 2:
            raise InputError("the nesting is too deep: pass events x jets and events x 2 bosons")
        if is_lazy(tag_jets) != is_lazy(bosons):
            raise InputError("pass the jets and the bosons both as dask arrays, or neither")
        if self.soft_jets and tag_jets.fields and not has_mass(tag_jets):
            raise InputError("with soft_jets, the jets need a mass or an energy")
        return on_partitions(self._score_events, tag_jets, bosons)

    def define_network(self) -> inference.NetworkDefinition:
        """Return the network, with the card's test inputs."""
        architecture = get_architecture(self.card.architecture)
        return inference.define_tabular_network(self.bundle, architecture, self.test_rows())

    def test_rows(self) -> Floats:
        """Return the network's input for the card's test events, whose lists begin with bosons."""
        lists = ak.Array(self.card.test_inputs)
        events = VbfEvents.from_lists(ak.to_packed(lists[:, 2:]), lists[:, :2])
        return events.batch(np.arange(len(lists)), soft=self.knows_soft_jets)

    @property
    def _thresholds(self) -> dict[str, float]:
        return self.card.ranges[0].working_points

    def _score_events(self, tag_jets: ak.Array, bosons: ak.Array) -> ak.Array:
        if len(tag_jets) != len(bosons):
            raise InputError(
                f"there are jets of {len(tag_jets)} events, and bosons of {len(bosons)}"
            )
        if tag_jets.layout.is_option or bosons.layout.is_option:
            present = ~(ak.is_none(tag_jets) | ak.is_none(bosons))
            tag_jets, bosons = tag_jets.mask[present], bosons[present]
        return map_lists(functools.partial(self._score_lists, bosons), tag_jets)

    def _score_lists(self, bosons: ak.Array, lists: ak.Array) -> Floats:
        events, scores = VbfEvents.from_lists(lists, bosons), np.zeros(len(lists), np.float32)
        pt = events.jets.pt[events.jets.pt > 0]
        if self.soft_jets and len(pt) >= _SURELY_SOME_SOFT and pt.min() > _NEAR_LEAST_PT:
            raise InputError(
                f"with soft_jets, every jet from {description.SOFT_JET_PT:g} GeV is needed, and "
                f"the softest of these {len(pt)} has {pt.min():.0f}"
            )
        if len(rows := events.with_tag_jet()):
            batch = functools.partial(events.batch, soft=self.soft_jets)
            outputs = inference.run_network(self, self.bundle, self.define_network, batch, rows)
            scores[rows] = outputs[:, -1]
        return scores


def get_architecture(sizes: dict[str, int]) -> Architecture:
    """Return the architecture with a card's `width` and `pair_width`."""
    return Architecture(
        builder="binary_net",
        arguments={"features": description.FEATURES, "graph": [*description.GRAPH], **sizes},
    )


def _boson_table(lists: ak.Array) -> Floats:
    bosons = momenta(lists, np.float64)
    if (counts := np.diff(bosons.offsets)[np.diff(bosons.offsets) != 2]).size:
        raise InputError(f"{_TWO_BOSONS}, and an event has {counts[0]}")
    plausibility.check_gev(bosons)
    return np.stack([bosons.pt, bosons.eta, bosons.phi], axis=1).reshape(-1, 6)
