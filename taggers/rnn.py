"""ATLAS's recurrent network that tells vector-boson fusion from gluon fusion and Drell-Yan."""

import functools
import hashlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import awkward as ak
import numpy as np

from coffea_recast.taggers import inference, lwtnn, plausibility
from coffea_recast.taggers.architecture import Architecture
from coffea_recast.taggers.bundle import (
    Bundle,
    Card,
    packed_weights,
    unpacked_weights,
    weights_file,
)
from coffea_recast.taggers.compiled import Floats, Ints, kernel
from coffea_recast.taggers.errors import InputError
from coffea_recast.taggers.kinematics import cartesian, wrap
from coffea_recast.taggers.particles import Momenta, as_lists, map_lists, momenta

DEFAULT_BUNDLE = "vbf-rnn"
PREPROCESSING = {"inputs": ["pt", "eta", "phi", "energy"], "order": "falling pt"}
WORKING_POINT = "vbf"
ATLAS_THRESHOLD = 0.8
MOST_JETS = 10


class JetSequences(NamedTuple):
    """Each event's hardest jets as the network takes them."""

    values: Floats
    """Events x jets x (pT, eta, phi, E), with zeros after the first `lengths`."""
    lengths: Ints

    @classmethod
    def from_lists(cls, lists: ak.Array, max_jets: int) -> JetSequences:
        """Sort and cut the lists that `map_lists` hands out."""
        jets = momenta(lists, np.float64)
        values = np.zeros((len(lists), max_jets, 4), np.float32)
        plausibility.check_gev(jets)
        return cls(values, _hardest(jets, values))

    def batch(self, rows: Ints) -> Floats:
        """Return these events' jets."""
        return self.values.take(rows, axis=0)


@dataclass(frozen=True)
class VbfRNN:
    """Scores events from 0 (ggF or Drell-Yan) to 1 (VBF), by their tag jets (arXiv:2004.14636).

    The tag jets are the R=0.4 jets above 30 GeV and within |eta| < 4.5, less those of the hadronic
    boson. The network reads the hardest `max_jets`, whatever order they come in. One jet is a
    sequence of length one, and an event without jets scores 0. Jets that are None or have no pT
    are padding.

    Example:
        >>> forward = [{"pt": 100, "eta": 3, "phi": 0}, {"pt": 60, "eta": -3, "phi": 2}]
        >>> tagger = VbfRNN.load()
        >>> (tagger(ak.Array([forward, []])) >= tagger.threshold).tolist()
        [True, False]
    """

    name: str
    threshold: float
    """An event that scores at least this is VBF."""
    max_jets: int
    hard_gates: bool
    """Whether the gates are clip(0.2 x + 0.5, 0, 1), as in the Keras that ATLAS used."""
    weights: bytes = field(repr=False)
    bundle: Bundle | None = field(compare=False, repr=False)
    """None for an imported network."""
    device: str | None
    batch_size: int | None

    def __post_init__(self) -> None:
        inference.check_options(self.device, self.batch_size)
        check_max_jets(self.max_jets)

    @classmethod
    def load(
        cls,
        name_or_path: str | Path = DEFAULT_BUNDLE,
        *,
        device: str | None = None,
        batch_size: int | None = None,
    ) -> VbfRNN:
        """Open a bundle. `device` is "cpu", "gpu" or such as "gpu:1". The default is any GPU."""
        bundle = Bundle.open(name_or_path)
        card = bundle.card_of(cls.__name__, PREPROCESSING)
        threshold, jets = card.ranges[0].working_points[WORKING_POINT], card.architecture["jets"]
        weights = bundle.read(weights_file(0))
        return cls(bundle.source, threshold, jets, False, weights, bundle, device, batch_size)

    @classmethod
    def from_lwtnn(
        cls,
        network_json: str | Path,
        scaling_file: str | Path,
        *,
        threshold: float = ATLAS_THRESHOLD,
        max_jets: int = 2,
        device: str | None = None,
        batch_size: int | None = None,
    ) -> VbfRNN:
        """Import a network of this kind from lwtnn's graph format, as ATLAS publishes it.

        The file holds neither the cut nor the number of jets. The defaults are those of ATLAS's.
        """
        arrays, hard_gates = lwtnn.read(Path(network_json), Path(scaling_file))
        weights = packed_weights(arrays, np.float32)
        name = str(Path(network_json).resolve())
        return cls(name, threshold, max_jets, hard_gates, weights, None, device, batch_size)

    @property
    def card(self) -> Card | None:
        """The bundle's training domain and provenance. An imported network has none."""
        return self.bundle.card if self.bundle else None

    @functools.cached_property
    def sha256(self) -> str:
        """A hash of all that decides an event's score and category."""
        settings = repr((self.threshold, self.max_jets, self.hard_gates)).encode()
        arrays = (values.tobytes() for values in unpacked_weights(self.weights))
        return hashlib.sha256(b"".join([settings, *arrays])).hexdigest()

    def __call__(self, tag_jets: ak.Array) -> ak.Array:
        """Score each event's list of four-vectors, in GeV."""
        tag_jets = as_lists(tag_jets)
        if tag_jets.ndim > 2:
            raise InputError("the nesting is too deep: pass events x jets, without their particles")
        return map_lists(self._score_lists, tag_jets)

    def _score_lists(self, lists: ak.Array) -> Floats:
        sequences = JetSequences.from_lists(lists, self.max_jets)
        scores, rows = np.zeros(len(lists), np.float32), np.flatnonzero(sequences.lengths)
        if len(rows):
            key = self.bundle, self.sha256
            outputs = inference.run_network(self, key, self.define_network, sequences.batch, rows)
            scores[rows] = outputs[:, -1]
        return scores

    def define_network(self) -> inference.NetworkDefinition:
        """Return the network. An imported one has no test inputs."""
        weights, card = unpacked_weights(self.weights), self.card
        cells = [len(recurrent) for recurrent in weights[3:-2:3]]
        test_events = ak.Array(card.test_inputs if card else [[]])
        return inference.NetworkDefinition(
            self.name,
            get_architecture(cells, self.max_jets, hard_gates=self.hard_gates),
            weights,
            self.bundle,
            JetSequences.from_lists(test_events, self.max_jets).batch,
            card.test_scores[0] if card else [],
        )


def get_architecture(cells: list[int], max_jets: int, *, hard_gates: bool = False) -> Architecture:
    """Return the architecture with `cells` in each LSTM layer."""
    return Architecture(
        builder="vbf_rnn", arguments={"cells": [*cells], "jets": max_jets, "hard_gates": hard_gates}
    )


@kernel
def _hardest(jets: Momenta, values: Floats) -> Ints:
    """Write each event's hardest jets into `values`, and count them. Padding has no pT."""
    lengths, rows = np.zeros(len(values), np.int64), np.empty(values.shape[1] + 1, np.int64)
    for event in range(len(values)):
        count = 0
        for i in range(jets.offsets[event], jets.offsets[event + 1]):
            if jets.pt[i] > 0:
                place = count
                while place > 0 and jets.pt[rows[place - 1]] < jets.pt[i]:
                    rows[place] = rows[place - 1]
                    place -= 1
                rows[place], count = i, min(count + 1, values.shape[1])
        for place in range(count):
            i = rows[place]
            energy = cartesian(jets.pt[i], jets.eta[i], 0.0, jets.mass[i])[3]
            row = values[event, place]
            row[0], row[1], row[2], row[3] = jets.pt[i], jets.eta[i], wrap(jets.phi[i]), energy
        lengths[event] = count
    return lengths


def check_max_jets(max_jets: int) -> None:
    """Refuse a number of jets that no network here takes."""
    if not 1 <= max_jets <= MOST_JETS:
        raise InputError(f"the number of jets goes from 1 to {MOST_JETS}, not {max_jets}")
