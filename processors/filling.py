"""From a selection's verdicts to histograms, for the nominal and every variation."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import hist
import numpy as np

from coffea_recast.processors.tally import CUTFLOW, Cutflow, Histogram, Tally
from coffea_recast.taggers.compiled import Floats, Ints


class Fill(NamedTuple):
    """Some events' entries in one histogram, at these labels of all its axes but the last."""

    histogram: str
    labels: tuple[str, ...]
    rows: Ints
    share: Floats
    """Of each event's weight."""
    values: Floats


@dataclass(frozen=True)
class Selected:
    """A chunk under one shift. No generator weight has been applied."""

    steps: dict[str, Floats]
    """Each event's probability to pass. The first step is all events."""
    fills: list[Fill]


def tally_of(
    histograms: dict[str, Histogram],
    weights: Floats,
    nominal: Selected,
    shifted: Mapping[str, Selected],
    other_weights: Mapping[str, Floats],
) -> Tally:
    """Fill these empty histograms, and copies of them that have an axis `systematic` first."""
    for name, labels, rows, share, values in nominal.fills:
        histograms[name].fill(*labels, values, weight=weights[rows] * share)
    cutflow, names = Cutflow.fill(weights, nominal.steps), [*shifted, *other_weights]
    if not names:
        return Tally(cutflow, histograms)

    outer = hist.axis.StrCategory(names, name="systematic", overflow=False)
    steps = hist.axis.StrCategory(list(nominal.steps), name="step", overflow=False)
    varied: dict[str, Any] = {name: hist.Hist(outer, *one.axes) for name, one in histograms.items()}
    varied[CUTFLOW] = hist.Hist(outer, steps)
    jobs = [(slice(i, i + 1), weights[None], one) for i, one in enumerate(shifted.values())]
    if other_weights:  # they share the nominal's bins, which are looked up once
        jobs.append((slice(len(shifted), None), np.stack([*other_weights.values()]), nominal))
    for where, table, selected in jobs:
        varied[CUTFLOW].view()[where] = table @ np.stack([*selected.steps.values()]).T
        for name, labels, rows, share, values in selected.fills:
            *categories, axis = histograms[name].axes
            place = [one.index(label) for one, label in zip(categories, labels, strict=True)]
            bins = varied[name].view(flow=True)[where, *place].T
            np.add.at(bins, axis.index(values) + 1, (table[:, rows] * share).T)
    return Tally(cutflow, histograms, varied=varied)
