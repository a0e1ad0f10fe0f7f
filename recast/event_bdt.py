"""Event BDTs on the three best-scored jets (arXiv:1805.10730, section IV), trained k-fold."""

import math
from dataclasses import dataclass
from typing import Any

import awkward as ak
import hist
import numpy as np

from coffea_recast.processors.activity import SOFT_COUNTS, unlike
from coffea_recast.processors.rpv import TAGGER_REGION
from coffea_recast.processors.systematics import varied_column
from coffea_recast.processors.tally import Histogram, leading
from coffea_recast.recast.background import WEIGHT, Background
from coffea_recast.taggers import trees
from coffea_recast.taggers.compiled import Floats, Ints

METHODS = ("cnn", "cnn_mass", "tau32_mass")
TRIMMED_METHODS = tuple(f"{method}_trimmed" for method in METHODS)
FEWEST_SIGNAL_EVENTS, FEWEST_BACKGROUND_EVENTS = 200, 500  # effective ones

_JETS = 3
FOLDS = 4
LEARNING_RATE = 0.2
# Signal over background, in soft particles per event. Gluinos of 1.2-2 TeV give 0.85 to 1.05.
_MOST_UNLIKE = 1.4
_AXES = (
    hist.axis.Integer(0, FOLDS, name="fold", flow=False),
    hist.axis.StrCategory(["signal", "background"], name="role", overflow=False),
    hist.axis.Regular(200, 0, 1, name="score", label="Event BDT score", flow=False),
)


@dataclass(frozen=True)
class Classified:
    """The scores of the signal's and the background's events, or why there are none."""

    scores: Histogram | None
    reason: str | None = None
    ks_p_values: dict[str, float] | None = None
    """The lowest of any fold, for the signal and for the background."""
    background: dict[str, Any] | None = None
    """Which table it was."""
    varied: Any = None
    """The sums of weights of `scores` under each variation, with an axis `systematic` first.

    They are 0 for a sample that lacks the variation.
    """
    hypothesis: dict[str, float] | None = None
    """The event classifier's, under which it scored both samples."""


def methods(trimmed: bool) -> tuple[str, ...]:
    """Return the tagger methods of a run that scored trimmed jets too, or did not."""
    return METHODS + TRIMMED_METHODS * trimmed


def classify(signal: ak.Array, background: Background, model_sha256: str) -> dict[str, Classified]:
    """Train each method's BDT for a signal's feature table, which this model scored."""
    unusable = unfit(signal, background.events, "a BDT", FEWEST_SIGNAL_EVENTS)
    classified = {}
    for method in methods("trimmed_jet_cnn" in signal.fields):
        reason = unusable
        if method.startswith("cnn") and background.model_sha256 != model_sha256:
            reason = (
                "another model scored the background: run on background files with this --model, "
                "and pass that result as --background"
            )
        elif method in TRIMMED_METHODS and "trimmed_jet_cnn" not in background.events.fields:
            reason = "the background has no trimmed jets: make it again with --trimmed"
        classified[method] = (
            Classified(None, reason) if reason else cross_validate(signal, background, method)
        )
    return classified


def inputs(events: ak.Array, method: str, variation: str = "") -> dict[str, Floats]:
    """Return the BDT's columns. Jets are ranked by the method's first variable."""
    names = method.removesuffix("_trimmed").split("_")
    prefix = "trimmed_jet_" if method in TRIMMED_METHODS else "jet_"
    if varied_column(variation, prefix + names[0]) in events.fields:
        prefix = varied_column(variation, prefix)
    order = ak.argsort(events[prefix + names[0]], ascending=names[0] == "tau32")
    return {
        f"{name}_{rank}": values
        for name in names
        for rank, values in enumerate(leading(events[prefix + name][order], _JETS), start=1)
    }


def cross_validate(signal: ak.Array, background: Background, method: str) -> Classified:
    """Train on all folds but one, in turn. An event is scored by the BDT that never saw it."""
    tables = signal, background.events
    sample = trees.Sample.joined([inputs(t, method) for t in tables], [*map(event_weights, tables)])
    folds, nominal = np.concatenate([*map(_folds, tables)]), sample.weight != 0
    forests, p_values = trees.grow_folds(
        sample.take(nominal), folds[nominal], learning_rate=LEARNING_RATE
    )

    def scores(one: trees.Sample) -> Floats:
        return np.minimum(trees.out_of_fold(forests, one.columns, folds), 1 - 1e-6)

    histogram, unshifted = hist.Hist(*_AXES, storage=hist.storage.Weight()), scores(sample)
    roles = np.where(sample.is_signal, "signal", "background")
    histogram.fill(folds, roles, unshifted, weight=sample.weight)
    columns, names = [name for table in tables for name in table.fields], variations_of(*tables)
    varied: Any = hist.Hist(hist.axis.StrCategory(names, name="systematic", overflow=False), *_AXES)
    for name in names:
        weights, values = [event_weights(table, name) for table in tables], unshifted
        if varied_column(name, "jet_cnn") in columns:
            values = scores(trees.Sample.joined([inputs(t, method, name) for t in tables], weights))
        varied.fill(name, folds, roles, values, weight=np.concatenate(weights))
    return Classified(histogram, None, p_values, background.described(), varied if names else None)


def _folds(events: ak.Array) -> Ints:
    """Share out the events. Those that pass only under a variation change no other's fold."""
    folds, nominal = np.arange(len(events)), event_weights(events) != 0
    folds[nominal] = np.random.default_rng(0).permutation(np.count_nonzero(nominal))
    return folds % FOLDS


def variations_of(*tables: ak.Array) -> list[str]:
    """Return the variations that any of these tables has."""
    columns = (name for table in tables for name in table.fields)
    return [*dict.fromkeys(n.partition(":")[0] for n in columns if n.endswith(f":{WEIGHT}"))]


def event_weights(events: ak.Array, variation: str = "") -> Floats:
    """Return the weights in the taggers' region, which are 0 if the table lacks the variation."""
    column = varied_column(variation, WEIGHT)
    return np.asarray(events[column] if column in events.fields else [0] * len(events), np.float64)


def unfit(signal: ak.Array, background: ak.Array, user: str, fewest_signal: int) -> str | None:
    """Say why the two tables can give no limit, if they are too small or too unlike."""
    for kind, events, fewest in (
        ("signal", signal, fewest_signal),
        ("background", background, FEWEST_BACKGROUND_EVENTS),
    ):
        count = trees.effective_count(event_weights(events))
        if count < fewest:
            more = f"{math.ceil(11 * fewest / count) / 10:g} times as many" if count else "more"
            return (
                f"{user} needs {fewest} effective {kind} events in {TAGGER_REGION}, and there are "
                f"{math.floor(count)}: simulate {more}"
            )
    return _unlike(signal, background)


def _unlike(signal: ak.Array, background: ak.Array) -> str | None:
    """Compare what the hard process hardly touches, lest the BDT learn the simulation."""
    ours, theirs = (
        {name: float(np.average(table[name], weights=event_weights(table))) for name in SOFT_COUNTS}
        for table in (signal, background)
    )
    return unlike(ours, theirs, factor=_MOST_UNLIKE)
