"""CLs and upper limits from pseudo-experiments, for the one-bin model of `counting_workspace`.

The test statistic and the toys are those of pyhf's `ToyCalculator`. It makes two general fits for
each toy, which would take minutes per limit, so the one-bin likelihood is profiled in a kernel.
"""

import functools
import math
from typing import NamedTuple

import numpy as np
import pyhf
from scipy import special, stats

from coffea_recast.processors.search import Counts
from coffea_recast.recast.asymptotics import BAND_SIGMAS, Banded
from coffea_recast.taggers.compiled import Floats, inlined, kernel

TOYS = 2**14
_GRID_STEP = 1.2
_MOST_EVENTS = 1000.0  # far beyond any limit at low counts: a larger signal gets this one's CLs
_NO_ERROR = 1e-4  # stands in for a relative error of 0, so that the model keeps its form
_PULLS = np.linspace(-10, 10, 2001)
_TIE = 1e-6


class _Model(NamedTuple):
    """Each `shapesys` is an auxiliary count of this mean, and `normsys` a factor for each pull."""

    background: float
    background_count: float
    signal_count: float
    log_factor: Floats


class Toys:
    """Tests of signals that are mu times `signal` events, with a relative simulation error."""

    def __init__(self, counts: Counts, *, signal: float, relative_error: float) -> None:
        spread = counts.signal_uncertainty
        factor = pyhf.interpolators.code4([[[[1 - spread], [1.0], [1 + spread]]]])
        self._model = _Model(
            float(counts.background),
            max(math.hypot(*counts.background_errors) / counts.background, _NO_ERROR) ** -2,
            max(relative_error, _NO_ERROR) ** -2,
            np.log(np.ravel(factor(_PULLS[None]))),
        )
        self._observed, self._signal = float(counts.observed), signal
        self._without_signal = self._draw(0.0)

    def cls(self, mu: float) -> Banded:
        """Return CLs. For a count that is no whole number, it lies between those of its neighbours.

        Below one toy's share it is an upper bound.
        """
        signal = min(mu * self._signal, _MOST_EVENTS)
        with_signal, without = (
            np.sort(q_tilde(self._model, signal, toys))
            for toys in (self._draw(signal), self._without_signal)
        )
        whole = math.floor(self._observed)
        neighbours = q_tilde(self._model, signal, self._data(whole, whole + 1))
        typical = np.quantile(without, special.ndtr(-np.array(BAND_SIGMAS)), method="nearest")
        tested = np.concatenate([neighbours, typical]) - _TIE
        tails = [np.maximum(TOYS - np.searchsorted(q, tested), 1) for q in (with_signal, without)]
        # Auxiliary data can push CLs under the chance that the signal gives no event at all.
        below, above, *band = np.clip(tails[0] / tails[1], math.exp(-signal), 1).tolist()
        rising = np.minimum.accumulate(band[::-1])[::-1].tolist()  # where the toys run out
        return Banded(below + (self._observed - whole) * (above - below), tuple(rising))

    def upper_limit(self, *, level: float = 0.05) -> Banded:
        """Return the signal strengths at which CLs is `level`, or infinity where it never is."""
        strengths, rows = [0.0], [[1.0] * (1 + len(BAND_SIGMAS))]
        mu = -math.log(level) / _GRID_STEP / self._signal
        while max(rows[-1]) >= level and mu * self._signal < _MOST_EVENTS:
            found = self.cls(mu)
            strengths.append(mu)
            rows.append([found.observed, *found.band])
            mu *= _GRID_STEP
        limits = []
        for log_cls in np.log(rows).T:
            i = int(np.argmax(log_cls < math.log(level)))
            pair = log_cls[[i, i - 1]], [strengths[i], strengths[i - 1]]
            limits.append(float(np.interp(math.log(level), *pair)) if i else math.inf)
        return Banded(limits[0], tuple(limits[1:]))

    def _data(self, *counts: float) -> Floats:
        model = self._model
        return np.array([[n, model.background_count, model.signal_count, 0.0] for n in counts])

    def _draw(self, signal: float) -> Floats:
        """Return toys of the count and the auxiliary data, for the best fit with this signal."""
        model, quantiles = self._model, _quantiles()
        _, *fitted, pull = _profile(model, signal, *self._data(self._observed)[0])
        means = (
            model.background * fitted[0] + signal * fitted[1] * math.exp(_at(model, pull)[0]),
            model.background_count * fitted[0],
            model.signal_count * fitted[1],
        )
        return np.column_stack(
            [*map(_poisson, means, quantiles[:-1], strict=True), pull + quantiles[-1]]
        )


@functools.cache
def _quantiles() -> Floats:
    """Return three uniform rows and a normal one. Sobol points err less than random ones."""
    points = stats.qmc.Sobol(4, rng=0).random(TOYS).T
    return np.vstack([points[:3], special.ndtri(points[3])])


def _poisson(mean: float, quantiles: Floats) -> Floats:
    reach = 6 * math.sqrt(mean) + 6
    counts = np.unique(np.linspace(max(mean - reach, 0), mean + reach, 1000).round())
    return np.asarray(counts[np.searchsorted(special.pdtr(counts[:-1], mean), quantiles)])


@kernel
def q_tilde(model: _Model, signal: float, data: Floats) -> Floats:
    """Return the test statistic for rows of a count and the auxiliary data (arXiv:1007.1727)."""
    q = np.zeros(len(data))
    for i in range(len(data)):
        n, background_aux, signal_aux, pull_aux = data[i, 0], data[i, 1], data[i, 2], data[i, 3]
        excess = n - model.background * background_aux / model.background_count
        if excess < signal * signal_aux / model.signal_count * math.exp(_at(model, pull_aux)[0]):
            q[i] = _profile(model, signal, n, background_aux, signal_aux, pull_aux)[0]
            if excess < 0:  # otherwise a signal of that size fits everything perfectly
                q[i] -= _profile(model, 0.0, n, background_aux, signal_aux, pull_aux)[0]
    return np.maximum(q, 0)


@inlined
def _profile(
    model: _Model,
    signal: float,
    n: float,
    background_aux: float,
    signal_aux: float,
    pull_aux: float,
) -> tuple[float, float, float, float]:
    """Return the least deviance, with its background factor, signal factor and pull.

    Each round shares the count between signal and background, and fits each to its share.
    """
    share, pull, on_background, on_signal, nominal = 0.5 * (signal > 0), pull_aux, 1.0, 1.0, 0.0
    for _ in range(500):
        log_factor, slope = _at(model, pull)
        nominal = signal * math.exp(log_factor)
        on_background = (background_aux + n * (1 - share)) / (
            model.background_count + model.background
        )
        on_signal = (signal_aux + n * share) / (model.signal_count + nominal)
        expected = nominal * on_signal
        step = (pull_aux - pull + slope * (n * share - expected)) / (1 + slope * slope * expected)
        before, share = share, expected / max(expected + model.background * on_background, 1e-300)
        if abs(step) + abs(share - before) < 1e-4:
            break
        pull += step
    deviance = (
        _deviance(n, nominal * on_signal + model.background * on_background)
        + _deviance(background_aux, model.background_count * on_background)
        + _deviance(signal_aux, model.signal_count * on_signal)
        + (pull - pull_aux) ** 2
    )
    return deviance, on_background, on_signal, pull


@inlined
def _deviance(count: float, mean: float) -> float:
    return 2 * (mean - count + (count * math.log(count / mean) if count > 0 else 0.0))


@inlined
def _at(model: _Model, pull: float) -> tuple[float, float]:
    """Return the logarithm of the signal's systematic factor, and its slope."""
    spacing = _PULLS[1] - _PULLS[0]
    i = min(max(int((pull - _PULLS[0]) / spacing), 0), len(_PULLS) - 2)
    slope = (model.log_factor[i + 1] - model.log_factor[i]) / spacing
    return model.log_factor[i] + slope * (pull - _PULLS[i]), slope
