"""From signal-region events to a bundle of `GluinoNet`."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import awkward as ak
import numpy as np

from coffea_recast.taggers import gluino_net, recipes
from coffea_recast.taggers.batching import predict_batches
from coffea_recast.taggers.bundle import Card, PtRange, packed_weights, weights_file, write_bundle
from coffea_recast.taggers.compiled import Floats, Ints
from coffea_recast.taggers.errors import InputError
from coffea_recast.taggers.gluino_net import GluinoNet, Hypothesis, ScoredEvents
from coffea_recast.taggers.graphs import load_graph
from coffea_recast.taggers.net_training import NetRecipe, trained
from coffea_recast.taggers.neutralino_net import NeutralinoNet

DEFAULTS = NetRecipe(nodes=32, epochs=40)
_MOST_HYPOTHESES = 500
_FEWEST_EVENTS = 200
_VALIDATION_SHARE = 0.15
_QCD_REPEATS = 4  # in an epoch, each time under another hypothesis
_TEST_ROWS = 8
_BATCH_SIZE = 256
QCD = -1


@dataclass(frozen=True)
class RegionEvents:
    """Events of the signal regions."""

    jets: ak.Array
    """As `ScoredEvents.from_jets` takes them."""
    hypothesis: Ints
    """The position of each event's own, or `QCD`."""
    weight: Floats
    """Only its ratios within one hypothesis, or within QCD, matter."""


@dataclass(frozen=True)
class _Lessons:
    events: ScoredEvents
    hypothesis: Ints
    weight: Floats
    training: Ints
    """Events, where `validation` has rows."""
    validation: Ints

    def epoch(self, rng: np.random.Generator) -> Ints:
        return _rows(self.training, self.hypothesis, len(self.events.masses), rng)

    def inputs(self, rows: Ints, _rng: np.random.Generator | None = None) -> Floats:
        return self.events.batch(rows)

    def targets(self, rows: Ints) -> tuple[Floats, Floats]:
        event = rows // len(self.events.masses)
        return (self.hypothesis[event, None] != QCD).astype(np.float32), self.weight[event]


def train_gluino_net(
    read_events: Callable[[], RegionEvents],
    hypotheses: Sequence[Hypothesis],
    tagger: NeutralinoNet,
    folder: Path,
    recipe: NetRecipe,
    *,
    domain: str,
    inputs_id: str = "",
    progress: Callable[[int, int, list[float]], object] = lambda *_: None,
) -> GluinoNet:
    """Train, and write a bundle. Called again after an interruption, it continues.

    Args:
        read_events: Is called once the folder is known to be free.
        hypotheses: The signals' points of the plane.
        tagger: The one that scores the events' jets.
        folder: For the bundle: new, empty, or left by the same call.
        recipe: How to train.
        domain: What these events are, for the bundle's card.
        inputs_id: A text that differs whenever the events do.
        progress: Is told the steps done, the most steps, and the losses.
    """
    if len(hypotheses) > _MOST_HYPOTHESES:
        raise InputError(
            f"the signals are {len(hypotheses)} points: take {_MOST_HYPOTHESES} at most"
        )
    tagger.interpolation([one.neutralino_mass for one in hypotheses])
    with recipes.claimed(folder, recipe.described(), inputs_id + tagger.sha256) as work:
        events, rng = read_events(), np.random.default_rng(recipe.seed)
        weight, scored = _balanced(events), ScoredEvents.from_jets(events.jets, tagger, hypotheses)
        validating = rng.random(len(weight)) < _VALIDATION_SHARE
        validation = _rows(np.flatnonzero(validating), events.hypothesis, len(hypotheses), rng)

        from coffea_recast.taggers import pair_networks

        sizes = {"width": recipe.nodes}
        architecture = gluino_net.get_architecture(sizes)
        network, losses = trained(
            architecture.build_model,
            _Lessons(scored, events.hypothesis, weight, np.flatnonzero(~validating), validation),
            recipe,
            work,
            loss=pair_networks.binary_loss,
            learning_rate=0.003,
            weight_decay=0.5,
            batch_size=_BATCH_SIZE,
            progress=progress,
        )
        tested = rng.choice(validation, _TEST_ROWS)
        record = {
            "events": {"training": int((~validating).sum()), "validation": int(validating.sum())},
            "validation_loss_by_epoch": losses,
        }
        card = Card(
            tagger=GluinoNet.__name__,
            architecture=sizes,
            preprocessing=gluino_net.PREPROCESSING,
            domain=domain,
            ranges=[PtRange(min_pt=0, working_points={}, training=record)],
            provenance=recipes.provenance(recipe.described()),
            test_inputs=[
                [dict(zip(gluino_net.FEATURES, row, strict=True))]
                for row in scored.batch(tested).tolist()
            ],
            test_scores=[
                predict_batches(network, scored.batch, tested, _BATCH_SIZE)[:, -1].tolist()
            ],
        )
        about = json.dumps({"jet_tagger_sha256": tagger.sha256, "masses": hypotheses}).encode()
        files = {weights_file(0): packed_weights(network.get_weights())}
        files[gluino_net.HYPOTHESES_FILE] = about
        write_bundle(folder, card, files, architecture, load_graph(architecture))
    return GluinoNet.load(folder)


def _rows(events: Ints, own: Ints, hypotheses: int, rng: np.random.Generator) -> Ints:
    """Pair a signal's events with their own hypothesis, and QCD's with random ones."""
    events = events.repeat(np.where(own[events] == QCD, _QCD_REPEATS, 1))
    drawn = rng.integers(hypotheses, size=len(events))
    return events * hypotheses + np.where(own[events] == QCD, drawn, own[events])


def _balanced(events: RegionEvents) -> Floats:
    """Give each hypothesis as much signal as QCD, so that a logit is a log likelihood ratio."""
    is_qcd, weight = events.hypothesis == QCD, np.maximum(events.weight, 0)
    if min(is_qcd.sum(), (~is_qcd).sum()) < _FEWEST_EVENTS:
        raise InputError(
            f"{(~is_qcd).sum()} signal and {is_qcd.sum()} background events are in the signal "
            f"regions: training needs {_FEWEST_EVENTS} of each"
        )
    sums = np.bincount(events.hypothesis - QCD, weight)
    shares = np.where(is_qcd, 1 / _QCD_REPEATS, 1 / (len(sums) - 1))
    return np.asarray(len(weight) * shares * weight / sums[events.hypothesis - QCD], np.float32)
