"""A region's yields in bins of mass, with the errors of their simulation."""

import dataclasses
import functools
import operator
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from coffea_recast.processors.diboson.regions import MASS_EDGES, Region, regions
from coffea_recast.processors.processed import Processed
from coffea_recast.processors.tally import Histogram
from coffea_recast.recast.variations import varied_sums
from coffea_recast.taggers.compiled import Floats, Ints


@dataclass(frozen=True)
class Spectrum:
    """Yields and their covariance, which is diagonal unless they were smoothed."""

    values: Floats
    covariance: Floats
    changes: dict[str, Floats] = dataclasses.field(default_factory=dict)
    """Of the yields, under each systematic variation."""

    def __add__(self, other: Spectrum) -> Spectrum:
        changes = self.changes | {n: c + self.changes.get(n, 0) for n, c in other.changes.items()}
        return Spectrum(self.values + other.values, self.covariance + other.covariance, changes)

    def __mul__(self, factor: float) -> Spectrum:
        changes = {name: change * factor for name, change in self.changes.items()}
        return Spectrum(self.values * factor, self.covariance * factor**2, changes)

    @staticmethod
    def total(spectra: Iterable[Spectrum]) -> Spectrum:
        """Add up independent spectra, of which there is at least one."""
        return functools.reduce(operator.add, spectra)

    def rebinned(self, edges: Ints) -> Spectrum:
        """Join the bins between these positions among the edges."""
        bins = np.arange(len(self.values))
        joins = 1.0 * ((edges[:-1, None] <= bins) & (bins < edges[1:, None]))
        changes = {name: joins @ change for name, change in self.changes.items()}
        return Spectrum(joins @ self.values, joins @ self.covariance @ joins.T, changes)

    def smoothed_to(self, curve: Spectrum) -> Spectrum:
        """Return the curve, with variations that change its total as they do this one's."""
        total = self.values.sum()
        moved = {n: float(c.sum() / total) for n, c in self.changes.items() if total > 0}
        return dataclasses.replace(curve, changes={n: curve.values * x for n, x in moved.items()})

    @property
    def errors(self) -> Floats:
        """Of each bin."""
        return np.asarray(np.sqrt(np.diag(self.covariance)))


Spectra = dict[Region, Spectrum]


Changes = dict[str, dict[str, Floats]]
"""By histogram and variation: the differences from the nominal values, flow bins included."""


def changes_of(processed: Processed) -> Changes:
    """Return what the variations do to a dataset's mass spectra."""
    changes: Changes = {}
    for key in MASS_EDGES if processed.tally.varied else ():
        nominal = processed.tally.histograms[key].values(flow=True)
        # Sums in another order differ by rounding, which is no variation.
        changes[key] = {
            name: np.where(np.isclose(values, nominal, 1e-9, 0), 0, values - nominal)
            for name, values in varied_sums(processed, key).items()
        }
    return changes


def spectra_of(
    histograms: Mapping[str, Histogram], method: str, selection: str, changes: Changes | None = None
) -> Spectra:
    """Return each region's sums. The last bin takes the overflow, and the underflow is left out."""

    def visible(values: Floats) -> Floats:
        return np.append(values[1:-2], values[-2:].sum())

    spectra = {}
    for region in regions(selection):
        histogram: Any = histograms[region.histogram]
        place = histogram.axes.index(method, selection, region.name, 0)[:3]
        row, own = histogram.view(flow=True)[place], (changes or {}).get(region.histogram, {})
        varied = {name: visible(values[place]) for name, values in own.items()}
        spectra[region] = Spectrum(visible(row.value), np.diag(visible(row.variance)), varied)
    return spectra


def added(parts: Iterable[tuple[Region, Spectrum]]) -> Spectra:
    """Sum the spectra of each region."""
    total: Spectra = {}
    for region, spectrum in parts:
        total[region] = total[region] + spectrum if region in total else spectrum
    return total


def without_prong_tags(spectra: Spectra) -> Spectra:
    """Join the tagged and the untagged regions of large jets, which data cannot tell apart."""
    return added(
        (region if region.purity == "resolved" else dataclasses.replace(region, tagged=None), one)
        for region, one in spectra.items()
    )
