"""The event classifier's output for a signal and for the background, under one hypothesis."""

from typing import Any

import awkward as ak
import hist
import numpy as np

from coffea_recast.processors.rpv import EVENT_LOGITS
from coffea_recast.processors.systematics import varied_column
from coffea_recast.recast.background import Background
from coffea_recast.recast.event_bdt import Classified, event_weights, unfit, variations_of
from coffea_recast.taggers import GluinoNet
from coffea_recast.taggers.compiled import Floats

BEST = "best"
ROLES = ("signal", "background")
_FEWEST_SIGNAL_EVENTS = 10  # effective ones
_REACH = 12.0
_AXES = (
    hist.axis.StrCategory(ROLES, name="role", overflow=False),
    hist.axis.Regular(384, -_REACH, _REACH, name="score", label="Event logit", flow=False),
)


def classify_best(
    signal: ak.Array,
    background: Background,
    classifier: GluinoNet | None,
    neutralino_mass: float | None = None,
) -> Classified:
    """Fill both samples' logits, under the hypothesis that suits the signal best."""
    if classifier is None:
        return Classified(
            None,
            "no event classifier was trained on this NeutralinoNet: make one with train --tagger "
            "gluino-net, and pass it as a second --model",
        )
    if background.classifier_sha256 != classifier.sha256:
        return Classified(
            None,
            "this event classifier did not score the background: run on background files with it, "
            "and pass that result as --background",
        )
    if reason := unfit(signal, background.events, "the fit", _FEWEST_SIGNAL_EVENTS):
        return Classified(None, reason)
    tables = dict(zip(ROLES, (signal, background.events), strict=True))
    chosen = _hypothesis_for(signal, classifier, neutralino_mass)
    histogram, names = (
        hist.Hist(*_AXES, storage=hist.storage.Weight()),
        variations_of(*tables.values()),
    )
    varied: Any = hist.Hist(hist.axis.StrCategory(names, name="systematic", overflow=False), *_AXES)
    for role, table in tables.items():
        histogram.fill(role, _logits(table)[:, chosen], weight=event_weights(table))
        for name in names:
            weights = event_weights(table, name)
            varied.fill(name, role, _logits(table, name)[:, chosen], weight=weights)
    return Classified(
        histogram,
        background=background.described(),
        varied=varied if names else None,
        hypothesis=classifier.hypotheses[chosen]._asdict(),
    )


def _hypothesis_for(signal: ak.Array, classifier: GluinoNet, neutralino_mass: float | None) -> int:
    """Take the highest mean logit, among those nearest to a known mass: few events may miss it."""
    sums = event_weights(signal) @ _logits(signal)
    if neutralino_mass:
        masses = np.array([one.neutralino_mass for one in classifier.hypotheses])
        gaps = abs(np.log(masses / neutralino_mass))
        sums[gaps > gaps.min()] = -np.inf
    return int(np.argmax(sums))


def _logits(table: ak.Array, variation: str = "") -> Floats:
    """Return events x hypotheses, inside the axis. Only a shift of the jets changes them."""
    column = varied_column(variation, EVENT_LOGITS)
    logits = ak.to_numpy(table[column if column in table.fields else EVENT_LOGITS])
    return np.asarray(np.clip(logits, -_REACH, _REACH - 1e-3), np.float64)
