"""From labelled jets to a bundle: a CNN and its BDTs for each range of pT."""

import dataclasses
import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from coffea_recast.taggers import bdt, recipes, trees
from coffea_recast.taggers.batching import predict_batches
from coffea_recast.taggers.bundle import (
    Card,
    PtRange,
    packed_weights,
    weights_file,
    write_bundle,
)
from coffea_recast.taggers.cnn import PREPROCESSING, NeutralinoCNN, get_architecture
from coffea_recast.taggers.compiled import Floats, Ints
from coffea_recast.taggers.devices import find_device
from coffea_recast.taggers.errors import InputError
from coffea_recast.taggers.graphs import load_graph
from coffea_recast.taggers.labelled import LabelledJets
from coffea_recast.taggers.performance import working_points

_SHARES = (0.84, 0.04, 0.06, 0.06)  # of the events, in the order of _Split
_FEWEST_JETS = 20  # in the smallest part of a split
_TEST_JETS = 4
_BATCH_SIZE = 256
_LEARNING_RATE = 0.001
_MOST_FILTERS, _MOST_NODES = 512, 4096


@dataclass(frozen=True)
class Recipe:
    """How to train. With the jets, it fixes the result on one machine.

    Attributes:
        filters: In each convolutional layer. The paper has 64.
        nodes: In the hidden dense layer.
        pt_edges: The pT values at which another network takes over. The paper has none.
        epochs: The most passes over the training jets.
        patience: Stop after this many epochs without a lower validation loss.
        seed: Fixes the split, the matching, the order and the initial weights.
        start_from: A trained CNN, at most as wide, to continue from.
    """

    filters: int = 16
    nodes: int = 512
    pt_edges: tuple[float, ...] = ()
    epochs: int = 8
    patience: int = 3
    seed: int = 0
    start_from: NeutralinoCNN | None = None

    def __post_init__(self) -> None:
        if not (0 < self.filters <= _MOST_FILTERS and 0 < self.nodes <= _MOST_NODES):
            raise InputError(f"filters go from 1 to {_MOST_FILTERS}, nodes from 1 to {_MOST_NODES}")
        recipes.check_schedule(self.epochs, self.patience, self.seed)
        if not (np.diff([0, *self.pt_edges, np.inf]) > 0).all():
            raise InputError(f"the pT edges must be positive and rising, not {self.pt_edges}")
        for name, size in (self.start_from.card.architecture if self.start_from else {}).items():
            if size > self.architecture[name]:
                raise InputError(f"the model to start from has {size} {name}: ask for no fewer")

    @property
    def architecture(self) -> dict[str, int]:
        """The arguments of `image_cnn`."""
        return {"filters": self.filters, "nodes": self.nodes}

    def described(self) -> dict[str, Any]:
        """Return the settings as a card holds them, with the history of the model before."""
        settings = {f.name: getattr(self, f.name) for f in dataclasses.fields(self)}
        if self.start_from:
            card = self.start_from.card
            settings["start_from"] = {
                "sha256": card.sha256,
                "domain": card.domain,
                "recipe": card.provenance["recipe"],
                "training": [part.training for part in card.ranges],
            }
        return settings


class _Split(NamedTuple):
    """Indices of jets. The BDTs must see the CNN's scores as they are on new jets."""

    training: Ints
    validation: Ints
    bdt_training: Ints
    bdt_testing: Ints


@dataclass(frozen=True)
class _Lessons:
    jets: LabelledJets
    training: Ints
    validation: Ints

    def epoch(self, rng: np.random.Generator) -> Ints:
        # Another draw in each epoch, so that the jets which the matching drops are used too.
        return self.jets.matched(self.training, rng)

    def inputs(self, rows: Ints, rng: np.random.Generator | None = None) -> Floats:
        mirrors = None if rng is None else rng.choice([-1, 1], (len(rows), 2))
        return self.jets.images.draw(rows, mirrors)

    def targets(self, rows: Ints) -> tuple[Floats, Floats]:
        is_signal = self.jets.is_signal[rows]
        targets = np.stack([~is_signal, is_signal], axis=1).astype(np.float32)
        return targets, np.ones(len(rows), np.float32)


def train_cnn(
    jets: Iterable[LabelledJets],
    folder: Path,
    recipe: Recipe,
    *,
    domain: str,
    inputs_id: str = "",
    progress: Callable[[float, int, int, list[float]], object] = lambda *_: None,
) -> NeutralinoCNN:
    """Train, and write a bundle. Called again after an interruption, it continues.

    Args:
        jets: Signal and background, in parts that each fit in memory.
        folder: For the bundle: new, empty, or left by the same call.
        recipe: How to train.
        domain: What these jets are, for the bundle's card.
        inputs_id: A text that differs whenever the jets do.
        progress: Is told the range's lowest pT, the steps done, the most steps, and the losses.
    """
    with recipes.claimed(folder, recipe.described(), inputs_id) as work:
        stored = LabelledJets.store(jets, work / "jets")
        card, files = _bundle(stored, recipe, work, domain, progress)
        architecture = get_architecture(recipe.architecture)
        write_bundle(folder, card, files, architecture, load_graph(architecture))
    return NeutralinoCNN.load(folder)


def _bundle(
    stored: LabelledJets, recipe: Recipe, work: Path, domain: str, progress: Any
) -> tuple[Card, dict[str, bytes]]:
    splits = _splits(stored, recipe)
    tested = splits[0].validation[:_TEST_JETS]
    ranges, test_scores, files = [], [], {}
    for position, (min_pt, split) in enumerate(zip((0.0, *recipe.pt_edges), splits, strict=True)):
        report = functools.partial(progress, min_pt)
        network, losses = _trained(stored, split, recipe, work / f"{position}.npz", report)
        files[weights_file(position)] = packed_weights(network.get_weights())
        score = functools.partial(_scores, network, stored)
        samples = [_bdt_sample(stored, rows, score(rows)) for rows in split[2:]]
        forests = {inputs: _forest(inputs, samples) for inputs in bdt.COMBINATIONS}
        files |= {bdt.trees_file(name, position): f.forest.to_json() for name, f in forests.items()}
        signal = np.concatenate([sample.columns["cnn"][sample.is_signal] for sample in samples])
        record = {
            "jets": {name: len(rows) for name, rows in split._asdict().items()},
            "validation_loss_by_epoch": losses,
            "bdt_ks_p_values": {name: checked.ks_p_values for name, checked in forests.items()},
        }
        ranges.append(
            PtRange(min_pt=min_pt, working_points=working_points(signal), training=record)
        )
        test_scores.append(score(tested).tolist())
    card = Card(
        tagger=NeutralinoCNN.__name__,
        architecture=recipe.architecture,
        preprocessing=PREPROCESSING,
        domain=domain,
        ranges=ranges,
        provenance=recipes.provenance(recipe.described()),
        test_inputs=stored.constituents(tested).tolist(),
        test_scores=test_scores,
    )
    return card, files


def _splits(jets: LabelledJets, recipe: Recipe) -> list[_Split]:
    """Split the events, then each range's jets. All parts but the first get matched spectra."""
    rng = np.random.default_rng(recipe.seed)
    part = rng.choice(len(_SHARES), len(jets.jets_per_event), p=_SHARES).repeat(jets.jets_per_event)
    pt_range = np.digitize(jets.pt, recipe.pt_edges)
    splits = []
    for position, min_pt in enumerate((0.0, *recipe.pt_edges)):
        parts = [np.flatnonzero((pt_range == position) & (part == i)) for i in range(len(_SHARES))]
        matched = [jets.matched(rows, rng) for rows in parts]
        if min(map(len, matched)) < _FEWEST_JETS:
            signal = jets.is_signal[pt_range == position]
            raise InputError(
                f"the range from {min_pt:g} GeV has {signal.sum()} signal and {(~signal).sum()} "
                "background jets: training needs over 1000 of each, with overlapping pT spectra"
            )
        splits.append(_Split(parts[0], *matched[1:]))
    return splits


def _trained(
    jets: LabelledJets, split: _Split, recipe: Recipe, checkpoint: Path, progress: Any
) -> tuple[Any, list[float]]:
    """Return a range's network, with its weights rounded as they are stored, and its losses."""
    from coffea_recast.taggers.backend import keras
    from coffea_recast.taggers.fitting import fit
    from coffea_recast.taggers.networks import image_cnn, widened

    keras.utils.set_random_seed(recipe.seed)
    network = image_cnn(**recipe.architecture, spectral=not find_device(None).is_gpu)
    if earlier := recipe.start_from:
        nearest = int(np.median(earlier.card.range_of(jets.pt[split.training])))
        network.set_weights(widened(earlier.bundle.weights(nearest), network.get_weights()))
    losses = fit(
        network,
        _Lessons(jets, split.training, split.validation),
        optimiser=keras.optimizers.Nadam,
        learning_rate=_LEARNING_RATE,
        batch_size=_BATCH_SIZE,
        epochs=recipe.epochs,
        patience=recipe.patience,
        seed=recipe.seed,
        checkpoint=checkpoint,
        progress=progress,
    )
    network.set_weights([values.astype(np.float16) for values in network.get_weights()])
    return network, losses


def _scores(network: Any, jets: LabelledJets, rows: Ints) -> Floats:
    return predict_batches(network, jets.images.draw, rows, _BATCH_SIZE)[:, -1]


def _bdt_sample(jets: LabelledJets, rows: Ints, scores: Floats) -> trees.Sample:
    columns = {"cnn": scores, "mass": jets.mass[rows], "tau32": jets.tau32[rows]}
    return trees.Sample(columns, jets.is_signal[rows], np.ones(len(rows)))


def _forest(inputs: str, samples: list[trees.Sample]) -> trees.Checked:
    training, testing = (sample.only(inputs.split("_")) for sample in samples)
    return trees.grow(training, testing, learning_rate=bdt.LEARNING_RATE)
