"""The jet-image CNN that tags neutralinos decaying to three quarks."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import awkward as ak
import numpy as np

from coffea_recast.taggers import inference, plausibility
from coffea_recast.taggers.architecture import Architecture
from coffea_recast.taggers.bundle import Bundle, Card
from coffea_recast.taggers.compiled import Floats
from coffea_recast.taggers.images import LAYERS, PIXEL_WIDTH, PIXELS, ImageSource
from coffea_recast.taggers.particles import Momenta, as_lists, map_lists, momenta
from coffea_recast.taggers.substructure import compute_jet_pt

DEFAULT_BUNDLE = "neutralino-cnn-16"
PREPROCESSING = {"pixels": PIXELS, "pixel_width": PIXEL_WIDTH, "layers": list(LAYERS)}


@dataclass(frozen=True)
class NeutralinoCNN:
    """Scores jets from 0 (QCD) to 1 (neutralino), with the CNN of arXiv:1805.10730.

    A tagger pickles as a shipped bundle's name, or with the files of any other. Each process builds
    a network once, at the first call that has a jet for it, and checks it against the bundle's test
    vectors. Images do not show a jet's pT, so a bundle may hold one network for each range of it.

    Example:
        >>> jet = {"pt": [90, 70, 60], "eta": [0, 0.4, 0], "phi": [0, 0, 0.5], "charge": [1, 0, 0]}
        >>> scores = NeutralinoCNN.load()(ak.Array([[ak.zip(jet)], []]))
        >>> ak.num(scores).tolist()
        [1, 0]
    """

    bundle: Bundle
    device: str | None
    batch_size: int | None

    @classmethod
    def load(
        cls,
        name_or_path: str | Path = DEFAULT_BUNDLE,
        *,
        device: str | None = None,
        batch_size: int | None = None,
    ) -> NeutralinoCNN:
        """Open a bundle. `device` is "cpu", "gpu" or such as "gpu:1". The default is any GPU."""
        return inference.open_bundle(cls, PREPROCESSING, name_or_path, device, batch_size)

    @property
    def card(self) -> Card:
        """The bundle's card: training domain, working points and provenance."""
        return self.bundle.card

    @property
    def sha256(self) -> str:
        """A hash of all that decides a score."""
        return self.card.sha256

    def __call__(self, constituents: ak.Array) -> ak.Array:
        """Score each innermost list of particles (pt, eta, phi, charge, and mass if present).

        A jet without particles scores 0.
        """
        return map_jets(self.score_lists, constituents)

    def score_lists(self, lists: ak.Array, jets: Momenta) -> Floats:
        """Score the lists that `map_jets` hands out."""
        source, card = ImageSource.from_lists(lists, jets), self.card
        # The jets' pT takes as long as a GPU needs for their scores.
        ranges = card.range_of(compute_jet_pt(jets) if card.ranges[1:] else np.zeros(len(lists)))
        scores = np.empty(len(lists), np.float32)
        for pt_range in np.flatnonzero(np.bincount(ranges)).tolist():
            key = self.bundle.card_sha256, pt_range
            define_network = functools.partial(self.define_network, pt_range)
            rows = np.flatnonzero(ranges == pt_range)
            scores[rows] = inference.run_network(self, key, define_network, source, rows)[:, -1]
        return scores * (np.diff(jets.offsets) > 0)

    def define_network(self, pt_range: int = 0) -> inference.NetworkDefinition:
        """Return the network of the range of pT at this index."""
        return inference.NetworkDefinition(
            self.bundle.source,
            get_architecture(self.card.architecture),
            self.bundle.weights(pt_range),
            self.bundle,
            ImageSource.from_lists(self.card.get_test_lists()),
            self.card.test_scores[pt_range],
        )


def get_architecture(sizes: dict[str, int]) -> Architecture:
    """Return the architecture with a card's `filters` and `nodes`."""
    return Architecture(builder="image_cnn", arguments={**sizes})


def map_jets(function: Callable[[ak.Array, Momenta], Floats], constituents: ak.Array) -> ak.Array:
    """Do as `map_lists`, for lists that must be jets. `function` gets their momenta too."""
    constituents = as_lists(constituents)
    plausibility.check_not_jets(constituents)
    return map_lists(functools.partial(_checked, function, constituents.ndim == 2), constituents)


def _checked(
    function: Callable[[ak.Array, Momenta], Floats], may_be_events: bool, lists: ak.Array
) -> Floats:
    jets = momenta(lists)
    plausibility.check_constituents(jets, may_be_events=may_be_events)
    return function(lists, jets)
