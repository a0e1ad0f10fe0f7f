"""From labelled events to a bundle of `VbfRNN` or `VbfNet`."""

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import awkward as ak
import numpy as np

from coffea_recast.taggers import recipes, rnn, tag_jets, vbf_net
from coffea_recast.taggers.architecture import Architecture
from coffea_recast.taggers.batching import predict_batches
from coffea_recast.taggers.bundle import Card, PtRange, packed_weights, weights_file, write_bundle
from coffea_recast.taggers.compiled import Bools, Floats, Ints
from coffea_recast.taggers.errors import InputError
from coffea_recast.taggers.graphs import load_graph
from coffea_recast.taggers.inference import Inputs
from coffea_recast.taggers.net_training import NetRecipe, trained
from coffea_recast.taggers.performance import Scores, enlarge_held_out_fraction
from coffea_recast.taggers.rnn import JetSequences, VbfRNN
from coffea_recast.taggers.trees import effective_count
from coffea_recast.taggers.vbf_net import VbfEvents, VbfNet

NET_DEFAULTS = NetRecipe(nodes=64, epochs=12)
ATLAS_GGF_EFFICIENCY = 0.0354
"""The share of a 1 TeV scalar's ggF that ATLAS's network calls VBF: docs/reference/taggers.md."""

_SHARES = (0.90, 0.03, 0.07)  # for training, for validation, and to set the threshold
_FEWEST_EVENTS = 500
_MIN_PASSING_EVENTS = 5
_TARGET_PASSING_EVENTS = 100
_TEST_EVENTS = 8
_BATCH_SIZE = 512
_PAIR_WIDTH = 32
_MOST_CELLS = 1024


@dataclass(frozen=True)
class TagJets:
    """Events of both kinds, with the weights that they have within their kind."""

    jets: ak.Array
    bosons: ak.Array
    is_vbf: Bools
    weight: Floats
    soft_jets: ak.Array | None = None
    """None if the files hold too little to find them."""


@dataclass(frozen=True)
class RnnRecipe:
    """How to train. With the events, it fixes the result on one machine.

    Attributes:
        jets: How many of an event's hardest tag jets the network reads.
        cells: In each of the two LSTM layers.
        epochs: The most passes over the training events.
        patience: Stop after this many epochs without a lower validation loss.
        seed: Fixes the split, the order and the initial weights.
    """

    jets: int = 2
    cells: int = 25
    epochs: int = 60
    patience: int = 30
    seed: int = 0

    def __post_init__(self) -> None:
        rnn.check_max_jets(self.jets)
        if not 0 < self.cells <= _MOST_CELLS:
            raise InputError(f"cells go from 1 to {_MOST_CELLS}")
        recipes.check_schedule(self.epochs, self.patience, self.seed)


@dataclass(frozen=True)
class _Lessons:
    batch: Inputs
    is_signal: Bools
    weight: Floats
    training: Ints
    validation: Ints
    turned: Callable[[Floats, np.random.Generator], Floats] | None = None

    def epoch(self, _rng: np.random.Generator) -> Ints:
        return self.training

    def inputs(self, rows: Ints, rng: np.random.Generator | None = None) -> Floats:
        values = self.batch(rows)
        return self.turned(values, rng) if self.turned and rng else values

    def targets(self, rows: Ints) -> tuple[Floats, Floats]:
        return self.is_signal[rows, None].astype(np.float32), self.weight[rows]


class _Trained(NamedTuple):
    architecture: Architecture
    network: Any
    losses: list[float]
    batches: dict[str, Inputs]
    """For each working point. The last gives the card's test scores."""
    card: dict[str, Any]
    """The fields that are particular to the tagger."""
    lists: ak.Array
    """Each event as a card holds a test input."""


def train_vbf(
    read_events: Callable[[], TagJets],
    folder: Path,
    recipe: RnnRecipe | NetRecipe,
    *,
    domain: str,
    ggf_efficiency: float = ATLAS_GGF_EFFICIENCY,
    inputs_id: str = "",
    progress: Callable[[int, int, list[float]], object] = lambda *_: None,
) -> Card:
    """Train, and write a bundle. Called again after an interruption, it continues.

    Args:
        read_events: Is called once the folder is known to be free.
        folder: For the bundle: new, empty, or left by the same call.
        recipe: How to train. Its type chooses between `VbfRNN` and `VbfNet`.
        domain: What these events are, for the bundle's card.
        ggf_efficiency: The share of ggF and Drell-Yan events that the stored threshold keeps.
        inputs_id: A text that differs whenever the events do.
        progress: Is told the steps done, the most steps, and the losses.
    """
    if not 0 < ggf_efficiency < 1:
        raise InputError(f"the ggF efficiency goes from 0 to 1, and is not {ggf_efficiency:g}")
    settings = dataclasses.asdict(recipe) | {"ggf_efficiency": ggf_efficiency}
    with recipes.claimed(folder, settings, inputs_id) as work:
        events, rng = read_events(), np.random.default_rng(recipe.seed)
        has_jet = ak.to_numpy(ak.any(events.jets.pt > 0, axis=1))
        _check_enough(events.is_vbf[has_jet])
        fractions = _get_split_fractions(events, ggf_efficiency)
        part = rng.choice(len(fractions), len(has_jet), p=fractions)
        training, validation, held_out = (
            np.flatnonzero((part == i) & has_jet) for i in range(len(_SHARES))
        )
        labels = events.is_vbf, _balanced(events, training), training, validation
        made = (
            _rnn(events, labels, recipe, work, progress)
            if isinstance(recipe, RnnRecipe)
            else _net(events, labels, recipe, work, progress)
        )

        # Events without a jet score 0, and count in every efficiency.
        score, weight = np.zeros(len(part)), events.weight
        vbf, ggf = ((part == len(_SHARES) - 1) & (events.is_vbf == kind) for kind in (True, False))
        record: dict[str, Any] = {
            "events": {"training": len(training), "validation": len(validation)}
            | {"threshold": int((vbf | ggf).sum())},
            "validation_loss_by_epoch": made.losses,
        }
        cuts = {}
        for name, batch in made.batches.items():
            score[held_out] = predict_batches(made.network, batch, held_out, _BATCH_SIZE)[:, -1]
            cuts[name] = Scores(score[vbf], score[ggf], weight[ggf]).cut(ggf_efficiency)
            kept = np.average(score[vbf] >= cuts[name], weights=weight[vbf])
            record[f"{name}_efficiency"] = float(kept)
        tested = rng.choice(held_out, _TEST_EVENTS)
        card = Card(
            **made.card,
            domain=domain,
            ranges=[PtRange(min_pt=0, working_points=cuts, training=record)],
            provenance=recipes.provenance(settings),
            test_inputs=made.lists[tested].tolist(),
            test_scores=[score[tested].tolist()],
        )
        weights = packed_weights(made.network.get_weights(), np.float32)
        graph = load_graph(made.architecture)
        write_bundle(folder, card, {weights_file(0): weights}, made.architecture, graph)
    return card


def _rnn(events: TagJets, labels: Any, recipe: RnnRecipe, work: Path, progress: Any) -> _Trained:
    from coffea_recast.taggers.backend import keras
    from coffea_recast.taggers.fitting import fit

    sequences = JetSequences.from_lists(ak.to_packed(events.jets), recipe.jets)
    lessons = dataclasses.replace(_Lessons(sequences.batch, *labels), turned=_turned)
    keras.utils.set_random_seed(recipe.seed)
    architecture = rnn.get_architecture([recipe.cells] * 2, recipe.jets)
    network = architecture.build_model()
    jets = sequences.values[lessons.training].reshape(-1, 4)
    jets = jets[jets[:, 0] > 0].astype(np.float64)
    network.set_weights([jets.mean(axis=0), jets.std(axis=0), *network.get_weights()[2:]])
    losses = fit(
        network,
        lessons,
        optimiser=keras.optimizers.Adam,
        learning_rate=0.01,
        batch_size=_BATCH_SIZE,
        epochs=recipe.epochs,
        patience=recipe.patience,
        seed=recipe.seed,
        checkpoint=work / "state.npz",
        progress=progress,
    )
    card = {"tagger": VbfRNN.__name__, "preprocessing": rnn.PREPROCESSING}
    sizes = {"architecture": {"cells": recipe.cells, "jets": recipe.jets}}
    batches: dict[str, Inputs] = {rnn.WORKING_POINT: sequences.batch}
    return _Trained(architecture, network, losses, batches, card | sizes, events.jets)


def _net(events: TagJets, labels: Any, recipe: NetRecipe, work: Path, progress: Any) -> _Trained:
    from coffea_recast.taggers.pair_networks import binary_loss

    jets, names = events.jets, [rnn.WORKING_POINT]
    if events.soft_jets is not None:
        jets = ak.concatenate([jets, events.soft_jets], axis=1)
        names.append(vbf_net.SOFT_WORKING_POINT)
    columns, count = VbfEvents.from_lists(ak.to_packed(jets), events.bosons), len(jets)
    # Each event is shown without its soft jets, and in a second run of rows with them.
    is_signal, weight = (np.tile(values, len(names)) for values in labels[:2])
    starts = count * np.arange(len(names))
    training, validation = (np.add.outer(starts, rows).ravel() for rows in labels[2:])
    lessons = _Lessons(
        lambda rows: columns.batch(rows % count, soft=rows >= count),
        is_signal,
        weight,
        training,
        validation,
    )
    sizes = {"width": recipe.nodes, "pair_width": _PAIR_WIDTH}
    architecture = vbf_net.get_architecture(sizes)
    network, losses = trained(
        architecture.build_model,
        lessons,
        recipe,
        work,
        graph=tag_jets.GRAPH,
        loss=binary_loss,
        learning_rate=0.004,
        weight_decay=0.1,
        batch_size=_BATCH_SIZE,
        progress=progress,
    )
    card = {"tagger": VbfNet.__name__, "preprocessing": vbf_net.PREPROCESSING}
    lists = ak.concatenate([events.bosons, jets], axis=1)
    batches: dict[str, Inputs] = {
        name: functools.partial(columns.batch, soft=name != rnn.WORKING_POINT) for name in names
    }
    return _Trained(architecture, network, losses, batches, card | {"architecture": sizes}, lists)


def _turned(values: Floats, rng: np.random.Generator) -> Floats:
    """Mirror sequences of jets and turn them about the beam, which changes no collision's odds."""
    values[..., 1:3] *= rng.choice([-1, 1], (len(values), 1, 2))
    turned = values[..., 2] + rng.uniform(0, 2 * np.pi, (len(values), 1))
    values[..., 2] = turned % (2 * np.pi) - np.pi
    return values


def _get_split_fractions(events: TagJets, ggf_efficiency: float) -> list[float]:
    """Hold out enough ggF events above the threshold to set it, or raise InputError."""
    passing_count = ggf_efficiency * effective_count(events.weight[~events.is_vbf])
    fractions = enlarge_held_out_fraction(_SHARES, _TARGET_PASSING_EVENTS / max(passing_count, 1))
    if (held_out_count := fractions[-1] * passing_count) < _MIN_PASSING_EVENTS:
        raise InputError(
            f"{held_out_count:.1f} held-out ggF events would pass at ggf_efficiency = "
            f"{ggf_efficiency:g}, and the threshold needs {_MIN_PASSING_EVENTS}: simulate more"
        )
    return fractions


def _check_enough(is_vbf: Bools) -> None:
    if min(is_vbf.sum(), (~is_vbf).sum()) < _FEWEST_EVENTS:
        raise InputError(
            f"{is_vbf.sum()} VBF and {(~is_vbf).sum()} other events have a boson candidate and a "
            f"tag jet: training needs {_FEWEST_EVENTS} of each"
        )


def _balanced(events: TagJets, training: Ints) -> Floats:
    """Return weights with a mean of 1, half of whose sum is VBF."""
    sums = np.bincount(events.is_vbf[training], events.weight[training])
    return np.asarray(events.weight * (len(training) / 2 / sums)[1 * events.is_vbf], np.float32)
