"""From labelled jets to a bundle of `NeutralinoNet`."""

import functools
import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from coffea_recast.taggers import neutralino_net, recipes, subjets
from coffea_recast.taggers.batching import predict_batches
from coffea_recast.taggers.bundle import Card, PtRange, packed_weights, weights_file, write_bundle
from coffea_recast.taggers.compiled import Floats, Ints
from coffea_recast.taggers.errors import InputError
from coffea_recast.taggers.graphs import load_graph
from coffea_recast.taggers.labelled import LabelledJets
from coffea_recast.taggers.net_training import NetRecipe, trained
from coffea_recast.taggers.neutralino_net import NeutralinoNet
from coffea_recast.taggers.performance import (
    MIN_WORKING_POINT_JETS,
    enlarge_held_out_fraction,
    working_points,
)

DEFAULTS = NetRecipe(nodes=192, epochs=12)
_SHARES = (0.96, 0.02, 0.02)  # of the events: for training, validation and the working points
_FEWEST_JETS = 500
_PAIR_WIDTH = 32
_PT_BINS = 40
_TEST_JETS = 8
_BATCH_SIZE = 1024
_DESCRIBED_AT_ONCE = 50_000


class Origin(NamedTuple):
    """What a dataset's jets are."""

    neutralino_mass: float | None
    """None for QCD."""
    isolated: bool


@dataclass(frozen=True)
class _Lessons:
    described: Floats
    kind: Ints
    """The position of each jet's mass, or one more than the last for QCD."""
    cell: Ints
    log_odds: Floats
    """Cells x masses."""
    training: Ints
    validation: Ints

    def epoch(self, _rng: np.random.Generator) -> Ints:
        return self.training

    def inputs(self, rows: Ints, _rng: np.random.Generator | None = None) -> Floats:
        return self.described[rows].astype(np.float32)

    def targets(self, rows: Ints) -> tuple[Floats, Floats]:
        targets = np.column_stack([self.log_odds[self.cell[rows]], self.kind[rows]])
        return targets.astype(np.float32), np.ones(len(rows), np.float32)


def train_neutralino_net(
    jets: Iterable[LabelledJets],
    origins: Sequence[Origin],
    folder: Path,
    recipe: NetRecipe,
    *,
    domain: str,
    inputs_id: str = "",
    progress: Callable[[int, int, list[float]], object] = lambda *_: None,
) -> NeutralinoNet:
    """Train, and write a bundle. Called again after an interruption, it continues.

    Args:
        jets: Signal and background, in parts that each fit in memory.
        origins: One for each `dataset` of the jets.
        folder: For the bundle: new, empty, or left by the same call.
        recipe: How to train.
        domain: What these jets are, for the bundle's card.
        inputs_id: A text that differs whenever the jets do.
        progress: Is told the steps done, the most steps, and the losses.
    """
    masses = sorted({origin.neutralino_mass for origin in origins if origin.neutralino_mass})
    with recipes.claimed(folder, recipe.described(), inputs_id) as work:
        stored = LabelledJets.store(jets, work / "jets")
        rng = np.random.default_rng(recipe.seed)
        required_fraction = 2 * MIN_WORKING_POINT_JETS / max(int(stored.is_signal.sum()), 1)
        fractions = enlarge_held_out_fraction(_SHARES, required_fraction)
        part = rng.choice(len(fractions), len(stored.jets_per_event), p=fractions)
        training, validation, held_out = (
            np.flatnonzero(part.repeat(stored.jets_per_event) == i) for i in range(len(_SHARES))
        )
        labels = _labels(stored, origins, masses, training)
        lessons = _Lessons(
            _described(stored, work / "described.npy"), *labels, training, validation
        )

        from coffea_recast.taggers import pair_networks

        sizes = {"width": recipe.nodes, "pair_width": _PAIR_WIDTH}
        architecture = neutralino_net.get_architecture(masses, sizes)
        network, losses = trained(
            architecture.build_model,
            lessons,
            recipe,
            work,
            graph=subjets.GRAPH,
            loss=pair_networks.mass_loss,
            learning_rate=0.004,
            weight_decay=0.05,
            batch_size=_BATCH_SIZE,
            progress=progress,
        )
        describe = functools.partial(subjets.describe, stored.images)
        signal = held_out[stored.is_signal[held_out]]
        tested = np.concatenate([signal[: _TEST_JETS // 2], held_out[: _TEST_JETS // 2]])
        scores, test_scores = (
            predict_batches(network, describe, rows, _BATCH_SIZE)[:, -1]
            for rows in (signal, tested)
        )
        record = {
            "jets": {"training": len(training), "validation": len(validation)}
            | {"working_points": len(signal)},
            "validation_loss_by_epoch": losses,
        }
        card = Card(
            tagger=NeutralinoNet.__name__,
            architecture=sizes,
            preprocessing=neutralino_net.PREPROCESSING,
            domain=domain,
            ranges=[PtRange(min_pt=0, working_points=working_points(scores), training=record)],
            provenance=recipes.provenance(recipe.described()),
            test_inputs=stored.constituents(tested).tolist(),
            test_scores=[test_scores.tolist()],
        )
        files = {weights_file(0): packed_weights(network.get_weights())}
        files[neutralino_net.MASSES_FILE] = json.dumps(masses).encode()
        write_bundle(folder, card, files, architecture, load_graph(architecture))
    return NeutralinoNet.load(folder)


def _labels(
    jets: LabelledJets, origins: Sequence[Origin], masses: list[float], training: Ints
) -> tuple[Ints, Ints, Floats]:
    """Return each jet's kind and cell, and the cells' log odds of each mass against QCD.

    A cell is a bin of pT, among isolated jets or among the others. So neither the spectra nor the
    surroundings can tell the network anything.
    """
    own = [masses.index(o.neutralino_mass) if o.neutralino_mass else len(masses) for o in origins]
    kind = np.where(jets.is_signal, np.array(own)[jets.dataset], len(masses))
    log_pt = np.log(jets.pt)
    cell = np.digitize(log_pt, np.histogram_bin_edges(log_pt, _PT_BINS)[1:-1])
    cell += _PT_BINS * np.array([origin.isolated for origin in origins])[jets.dataset]
    counts = np.zeros((2 * _PT_BINS, len(masses) + 1))
    np.add.at(counts, (cell[training], kind[training]), 1)
    comparable = np.minimum(counts[:, :-1], counts[:, -1:]).sum(axis=0)
    if comparable.min() < _FEWEST_JETS:
        raise InputError(
            f"{comparable.min():.0f} jets of the {masses[comparable.argmin()]:g} GeV neutralino "
            f"have a QCD jet of like pT and surroundings, and training needs {_FEWEST_JETS}: "
            "simulate more, and check that `isolated` in the metadata is alike"
        )
    return kind, cell, np.log((counts[:, :-1] + 1e-3) / (counts[:, -1:] + 1))


def _described(jets: LabelledJets, path: Path) -> Floats:
    """Describe every jet once, on disk: that takes as long as an epoch."""
    shape = len(jets.pt), subjets.FEATURES
    table = np.lib.format.open_memmap(path, "w+", np.float16, shape)
    for start in range(0, len(table), _DESCRIBED_AT_ONCE):
        rows = np.arange(start, min(start + _DESCRIBED_AT_ONCE, len(table)))
        table[rows] = subjets.describe(jets.images, rows)
    return np.asarray(table)
