"""Which regions and bins a fit takes. The choice never looks at data."""

from dataclasses import dataclass, field

import numpy as np
from scipy.optimize import brentq

from coffea_recast.processors.diboson.regions import MASS_EDGES, Region
from coffea_recast.recast.diboson.spectra import Spectra, Spectrum
from coffea_recast.taggers.compiled import Floats, Ints

_LARGEST_ERROR = 0.5  # of a bin's simulated background, as in ATLAS's fit
_FEWEST_EVENTS = 1.0  # with fewer, the asymptotic formulae promise too much
_PEAK = (0.05, 0.95)  # of a region's signal
_SIDEBAND_RATIO = 1.4  # of a bin's edges, outside the peak
_SENSITIVITY_KEPT = 0.99
_TWO_SIGMA = 4.0


@dataclass(frozen=True)
class Binned:
    """A region in the bins of the fit."""

    region: Region
    edges: Floats
    signal: Spectrum
    """Events per pb."""
    backgrounds: dict[str, Floats]
    covariance: Floats
    """Of the whole background's simulation."""
    masses: Floats
    """The mean of the background in each bin."""
    data: Floats | None
    changes: dict[str, dict[str, Floats]] = field(default_factory=dict)
    """Of each type of background, under each systematic variation."""

    @property
    def background(self) -> Floats:
        """All types together."""
        return np.asarray(np.sum(list(self.backgrounds.values()), axis=0))

    def sensitivity(self, xsec_pb: float) -> float:
        """Estimate the squared significance of this signal's absence."""
        signal = xsec_pb * self.signal.values
        covariance = self.covariance + np.diag(self.background + signal)
        return float(signal @ np.linalg.solve(covariance, signal))


@dataclass(frozen=True)
class Layout:
    """What is fitted, and what is not."""

    regions: list[Binned]
    thin: list[str]
    """The regions that are left out because too few background events were simulated in them."""
    signal_left_out: float
    """Their share of the signal in all signal regions."""
    rough_limit_pb: float


def lay_out(
    signal: Spectra, backgrounds: dict[str, Spectra], data: Spectra | None
) -> Layout | None:
    """Keep the signal regions that matter, and the control regions of their categories.

    Returns None if no region has both signal and a usable background.
    """
    usable, thin = [], []
    for region, spectrum in signal.items():
        parts = {kind: spectra[region] for kind, spectra in backgrounds.items()}
        if binned := _binned(region, spectrum, parts, data[region] if data else None):
            usable.append(binned)
        else:
            thin.append(region.name)
    with_signal = [one for one in usable if one.region.kind == "sr" and one.signal.values.any()]
    if not with_signal:
        return None

    def excess(log_pb: float) -> float:
        return sum(one.sensitivity(np.exp(log_pb)) for one in with_signal) - _TWO_SIGMA

    rough = float(np.exp(brentq(excess, -100, 100)))
    with_signal.sort(key=lambda one: -one.sensitivity(rough))
    shares = np.cumsum([one.sensitivity(rough) for one in with_signal]) / _TWO_SIGMA
    kept = {one.region for one in with_signal[: np.searchsorted(shares, _SENSITIVITY_KEPT) + 1]}
    categories = {region.category for region in kept}
    kept |= {r for r in signal if r.kind != "sr" and r.category in categories}
    events = {r.name: max(float(s.values.sum()), 0) for r, s in signal.items() if r.kind == "sr"}
    left_out = sum(events.get(name, 0) for name in thin) / max(sum(events.values()), 1e-300)
    return Layout([one for one in usable if one.region in kept], thin, float(left_out), rough)


def merged_bins(edges: Floats, signal: Floats, background: Spectrum) -> Ints:
    """Return the positions of the edges that stay.

    From the highest mass down, a bin grows until its background is large and precise enough and,
    outside the signal's peak, until it is wide. A thin rest joins the bin above it.
    """
    first, last = np.searchsorted(np.cumsum(signal), np.multiply(_PEAK, signal.sum()))
    kept = [len(signal)]
    for low in range(len(signal) - 1, 0, -1):
        wide = first <= low <= last + 1 or edges[kept[-1]] >= _SIDEBAND_RATIO * edges[low]
        if wide and _is_thick(background, low, kept[-1], _FEWEST_EVENTS):
            kept.append(low)
    while len(kept) > 1 and not _is_thick(background, 0, kept[-1], _FEWEST_EVENTS):
        kept.pop()
    return np.array([0, *kept[::-1]])


def _is_thick(background: Spectrum, low: int, high: int, fewest: float) -> bool:
    joined = background.rebinned(np.array([low, high]))
    return bool(joined.values[0] >= fewest and joined.errors[0] < _LARGEST_ERROR * joined.values[0])


def _binned(
    region: Region, signal: Spectrum, backgrounds: dict[str, Spectrum], data: Spectrum | None
) -> Binned | None:
    total = Spectrum.total(backgrounds.values())
    edges = np.array(MASS_EDGES[region.histogram], float)
    kept = np.array([0, len(edges) - 1])
    if not _is_thick(total, 0, kept[1], 0):
        return None
    if region.kind == "sr":
        kept = merged_bins(edges, np.maximum(signal.values, 0), total)
    centres, positive = np.sqrt(edges[:-1] * edges[1:]), np.maximum(total.values, 0)
    signal = signal.rebinned(kept)
    backgrounds = {kind: one.rebinned(kept) for kind, one in backgrounds.items()}
    return Binned(
        region,
        edges[kept],
        Spectrum(np.maximum(signal.values, 0), signal.covariance, signal.changes),
        # Negative weights can leave one type below 0, which no Poisson mean may be.
        {kind: np.maximum(one.values, 0) for kind, one in backgrounds.items()},
        total.rebinned(kept).covariance,
        np.add.reduceat(positive * centres, kept[:-1]) / np.add.reduceat(positive, kept[:-1]),
        np.maximum(data.rebinned(kept).values, 0) if data else None,
        {kind: one.changes for kind, one in backgrounds.items()},
    )
