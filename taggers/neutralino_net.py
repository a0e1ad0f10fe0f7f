"""Our own network for neutralinos that decay to three quarks, at any mass in a range."""

import functools
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import awkward as ak
import numpy as np

from coffea_recast.taggers import inference, subjets
from coffea_recast.taggers.architecture import Architecture
from coffea_recast.taggers.bundle import Bundle, Card
from coffea_recast.taggers.cnn import map_jets
from coffea_recast.taggers.compiled import Floats
from coffea_recast.taggers.errors import InputError
from coffea_recast.taggers.images import ImageSource
from coffea_recast.taggers.particles import Momenta

DEFAULT_BUNDLE = "neutralino-net"
PREPROCESSING = {"subjets": list(subjets.LEVELS), "numbers": subjets.FEATURES}
MASSES_FILE = "masses.json"
_CERTAIN = 80.0  # a larger log ratio would overflow in float32
_WITHOUT_PARTICLES = -1000.0  # the log ratio of an empty jet, whose score is then 0


@dataclass(frozen=True)
class NeutralinoNet:
    """Scores jets from 0 (QCD) to 1 (neutralino). It is called as `NeutralinoCNN` is.

    A score is r / (1 + r), where r is the likelihood ratio of a neutralino to a QCD jet of the same
    pT. Without a mass, r is the mean over the `masses` of the training.

    Example:
        >>> jet = {"pt": [90, 70, 60], "eta": [0, 0.4, 0], "phi": [0, 0, 0.5], "charge": [1, 0, 0]}
        >>> scores = NeutralinoNet.load()(ak.Array([[ak.zip(jet)], []]), mass=100)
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
    ) -> NeutralinoNet:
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

    @property
    def masses(self) -> list[float]:
        """The neutralino masses that it was trained on, in GeV and rising."""
        return list(json.loads(self.bundle.read(MASSES_FILE)))

    def __call__(self, constituents: ak.Array, *, mass: float | None = None) -> ak.Array:
        """Score each innermost list of particles: pt, eta, phi and charge.

        `mass` is the neutralino's, in GeV. A jet without particles scores 0.
        """
        if np.asarray(mass).ndim:
            raise InputError("mass is one number: for several, take log_ratios")
        shares = None if mass is None else self.interpolation([mass])
        return map_jets(functools.partial(self._scores, shares), constituents)

    def log_ratios(self, constituents: ak.Array) -> ak.Array:
        """Return each jet's log(r) for every one of the `masses`, from one pass."""
        return map_jets(self._log_ratios, constituents)

    def interpolation(self, masses: list[float]) -> Floats:
        """Return the matrix that takes `log_ratios` to these masses, linearly in log(mass)."""
        own = self.masses
        if outside := [mass for mass in masses if not own[0] <= mass <= own[-1]]:
            raise InputError(
                f"{self.bundle.source} knows neutralinos from {own[0]:g} to {own[-1]:g} GeV, "
                f"not of {outside[0]:g}"
            )
        return np.array([np.interp(np.log(masses), np.log(own), row) for row in np.eye(len(own))])

    def define_network(self) -> inference.NetworkDefinition:
        """Return the network, with the card's test inputs."""
        architecture = get_architecture(self.masses, self.card.architecture)
        return inference.define_tabular_network(self.bundle, architecture, self.test_rows())

    def test_rows(self) -> Floats:
        """Return the network's input for the card's test jets."""
        jets = self.card.get_test_lists()
        return subjets.describe(ImageSource.from_lists(jets), np.arange(len(jets)))

    def _log_ratios(self, lists: ak.Array, jets: Momenta) -> Floats:
        describe = functools.partial(subjets.describe, ImageSource.from_lists(lists, jets))
        ratios = np.full((len(lists), len(self.masses)), _WITHOUT_PARTICLES, np.float32)
        if len(rows := jets.occupied()):
            outputs = inference.run_network(self, self.bundle, self.define_network, describe, rows)
            ratios[rows] = outputs[:, :-1]
        return ratios

    def _scores(self, shares: Floats | None, lists: ak.Array, jets: Momenta) -> Floats:
        ratios = self._log_ratios(lists, jets)
        return np.asarray(score_of(ratios if shares is None else ratios @ shares), np.float32)


def get_architecture(masses: list[float], sizes: dict[str, int]) -> Architecture:
    """Return the architecture for `masses`, with a card's `width` and `pair_width`."""
    return Architecture(builder="neutralino_net", arguments={"masses": [*masses], **sizes})


def score_of(log_ratios: Any) -> Any:
    """Return r / (1 + r) for the mean r of each innermost list, of NumPy or of awkward.

    Example:
        >>> score_of(np.log([[1.0, 5.0]])).tolist()
        [0.75]
    """
    mean = np.mean(np.exp(np.minimum(log_ratios, _CERTAIN)), axis=-1)
    return mean / (1 + mean)
