"""What a processor returns for a dataset: sums that add up over chunks."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import awkward as ak
import hist
import numpy as np

from coffea_recast.taggers.compiled import Floats, Ints

Histogram = hist.Hist[hist.storage.Weight]
CUTFLOW = "cutflow"
_PARTS_AT_ONCE = 64  # awkward takes quadratic time for many


def region_axis(regions: Iterable[str]) -> hist.axis.StrCategory:
    """Return an axis of these regions."""
    return hist.axis.StrCategory(list(regions), name="region", overflow=False)


def by_region(regions: Iterable[str], axis: hist.axis.Regular) -> Histogram:
    """Return an empty histogram of one variable in each of these regions."""
    return hist.Hist(region_axis(regions), axis, storage=hist.storage.Weight())


def filled(axis: hist.axis.Regular, values: Floats, weights: dict[str, Floats]) -> Histogram:
    """Return a histogram of one variable, with each region's weights, which are 0 outside it."""
    histogram = by_region(weights, axis)
    for region, weight in weights.items():
        histogram.fill(region, values[weight != 0], weight=weight[weight != 0])
    return histogram


def leading(values: ak.Array, count: int) -> Floats:
    """Return count x events: the first entries of each list, and 0 where it has fewer."""
    return np.asarray(ak.fill_none(ak.pad_none(values, count, clip=True), 0), np.float64).T


def feature_table(events: ak.Array, chosen: Ints, columns: dict[str, Any]) -> ak.Array:
    """Return the columns of a chunk's chosen events, after where each event is."""
    place = {
        "file": ak.from_numpy(np.full(len(chosen), events.metadata.get("filename", ""))),
        "entry": events.metadata.get("entrystart", 0) + chosen,
    }
    # The bare layout, since plain pickle cannot take the behaviours of vector.
    return ak.Array(ak.to_packed(ak.Array(place | columns)).layout)


@dataclass(frozen=True)
class Cutflow:
    """Sums over the events that pass each step. The first step is all events."""

    steps: tuple[str, ...]
    events: Ints
    sum_weights: Floats
    covariance: Floats
    """The sum of w_i w_j for each two steps. Steps share events, so their errors are correlated."""

    @classmethod
    def fill(cls, weights: Floats, probabilities: dict[str, Floats]) -> Cutflow:
        """Sum events that pass each step with the given probability, which is 0 or 1 for a cut."""
        passing = np.stack(list(probabilities.values()))
        weighted = passing * weights
        counts = np.count_nonzero(passing, axis=1)
        covariance = np.einsum("ie,je->ij", weighted, weighted)
        return cls(tuple(probabilities), counts, weighted.sum(axis=1), covariance)

    def total(self, step: str) -> tuple[float, float]:
        """Return a step's sum of weights and its statistical error."""
        i = self.steps.index(step)
        return float(self.sum_weights[i]), float(np.sqrt(self.covariance[i, i]))

    def __add__(self, other: Cutflow) -> Cutflow:
        return Cutflow(
            self.steps,
            self.events + other.events,
            self.sum_weights + other.sum_weights,
            self.covariance + other.covariance,
        )


@dataclass(frozen=True)
class Tally:
    """A dataset's cutflow, histograms and feature table. All hold weights, not yields."""

    cutflow: Cutflow
    histograms: dict[str, Histogram]
    feature_parts: tuple[ak.Array, ...] = ()
    """Kept apart until they are asked for, so that adding chunks copies none."""
    devices: frozenset[str] = frozenset()
    """On which networks ran."""
    varied: dict[str, Any] = field(default_factory=dict)
    """The histograms and the `CUTFLOW` under each variation, with an axis `systematic` first."""

    def __add__(self, other: Tally) -> Tally:
        return Tally(
            self.cutflow + other.cutflow,
            {name: self.histograms[name] + other.histograms[name] for name in self.histograms},
            self.feature_parts + tuple(filter(len, other.feature_parts)),
            self.devices | other.devices,
            {name: self.varied[name] + other.varied[name] for name in self.varied},
        )

    def features(self) -> ak.Array:
        """Return one record per selected event, in order of file and entry."""
        return self._features

    @functools.cached_property
    def _features(self) -> ak.Array:
        parts = [part for part in self.feature_parts if len(part)]
        parts.sort(key=lambda part: (part["file"][0], part["entry"][0]))
        while len(parts) > 1:
            starts = range(0, len(parts), _PARTS_AT_ONCE)
            parts = [ak.concatenate(parts[start : start + _PARTS_AT_ONCE]) for start in starts]
        return (parts or self.feature_parts or [ak.Array({"entry": np.empty(0, int)})])[0]
