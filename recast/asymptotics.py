"""Asymptotic CLs and upper limits, from fits of pyhf's model.

The test statistic is q-tilde of arXiv:1007.1727, as in pyhf's `hypotest`. The fits that do not
depend on the tested signal strength are made once, and the others are shared between the bands.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import pyhf
from scipy.optimize import brentq
from scipy.special import log_ndtr

from coffea_recast.recast.deviance import DevianceFit
from coffea_recast.recast.workspaces import Workspace
from coffea_recast.taggers.compiled import Floats

BAND_SIGMAS = (-2, -1, 0, 1, 2)
_STEP = 2.0
_GRID = 1.25  # between the strengths that a limit is interpolated from
_MOST_STEPS = 120
_NEGLIGIBLE_CLS = 1e-3
_MAX_STRENGTH = 1e12  # a larger signal gets this one's CLs, since its fit would overflow


@dataclass(frozen=True)
class Banded:
    """An observed value, and the expected ones at -2, -1, 0, +1 and +2 sigma of the background."""

    observed: float
    band: tuple[float, ...]

    @property
    def expected(self) -> float:
        """The median expected value."""
        return self.band[BAND_SIGMAS.index(0)]

    def scaled(self, factor: float) -> Banded:
        """Multiply every value."""
        return Banded(self.observed * factor, tuple(value * factor for value in self.band))


class Asymptotics:
    """Tests of signal strengths in one workspace. Fits behave best if the limit is near 1."""

    def __init__(self, workspace: Workspace) -> None:
        whole = pyhf.Workspace(workspace, validate=False)
        self.minimise = DevianceFit(whole)
        self.model = self.minimise.model
        config, data = self.model.config, whole.data(self.model)
        start, bounds = config.suggested_init(), config.suggested_bounds()
        fixed, poi = config.suggested_fixed(), config.poi_index
        # The test statistic needs the best signal from 0 up, whatever the workspace allows.
        start[poi], bounds[poi], fixed[poi] = max(start[poi], 0), (0, math.inf), False
        self.best, self.least = self.minimise(data, start, bounds, fixed)
        self._observed = _Profile(self.minimise, data, self.best)
        self.without_signal = self._observed.fit(0.0)[0]
        asimov = self.model.expected_data(self.without_signal)
        self._asimov = _Profile(self.minimise, asimov, self.without_signal)

    def significance(self) -> float:
        """Return by how many sigma the data prefer some signal to none."""
        return math.sqrt(max(self._observed.fit(0.0)[1] - self.least, 0.0))

    def cls(self, mu: float) -> Banded:
        """Return CLs for a signal strength.

        Far above the limit, where CLs is negligible and fits can fail, it may be an upper bound:
        CLs of the largest smaller signal that was fitted.
        """
        mu = min(mu, _MAX_STRENGTH)
        # Each fit starts from the one before, so a large signal is reached in steps.
        steps = math.ceil(math.log(max(mu, 1), _STEP))
        found = None
        for step in range(steps, -1, -1):
            strength = mu / _STEP**step
            try:
                band = tuple(self._expected_cls(strength, sigma) for sigma in BAND_SIGMAS)
                found = Banded(self._observed_cls(strength), band)
            except pyhf.exceptions.FailedMinimization:
                if found is None or max(found.observed, found.expected) > _NEGLIGIBLE_CLS:
                    raise
                break
            if max(found.observed, *found.band) == 0:  # as it then is for every larger signal
                break
        return cast("Banded", found)

    def upper_limit(self, *, level: float = 0.05) -> Banded:
        """Return the signal strengths at which CLs is `level`, or infinity where it never is."""
        expected = (functools.partial(self._expected_cls, sigma=sigma) for sigma in BAND_SIGMAS)
        band = tuple(_crossing(cls, level) for cls in expected)
        return Banded(_crossing(self._observed_cls, level), band)

    def expected_limit(self, *, level: float = 0.05) -> float:
        """Return the median of the expected limits alone."""
        return _crossing(functools.partial(self._expected_cls, sigma=0), level)

    def _expected_cls(self, mu: float, sigma: float) -> float:
        return _cls(-sigma, math.sqrt(self._asimov.fit(mu)[1]))

    def _observed_cls(self, mu: float) -> float:
        fits_more = self.best[self.model.config.poi_index] > mu
        q = 0.0 if fits_more else max(self._observed.fit(mu)[1] - self.least, 0.0)
        asimov_q = self._asimov.fit(mu)[1]
        separation = math.sqrt(asimov_q)
        if q <= asimov_q or separation == 0:
            return _cls(math.sqrt(q) - separation, separation)
        return _cls((q - asimov_q) / (2 * separation), separation)


class _Profile:
    """The fits to one set of data at fixed signal strengths. Each starts from the nearest one."""

    def __init__(self, minimise: DevianceFit, data: Any, start: Floats) -> None:
        self._minimise, self._data, self._start = minimise, data, start
        self._fits: dict[float, tuple[Floats, float]] = {}

    def fit(self, mu: float) -> tuple[Floats, float]:
        """Return the best parameters and their deviance."""
        if mu not in self._fits:
            config, known = self._minimise.model.config, self._fits
            start = list(known[min(known, key=lambda x: abs(x - mu))][0] if known else self._start)
            fixed = config.suggested_fixed()
            start[config.poi_index], fixed[config.poi_index] = mu, True
            known[mu] = self._minimise(self._data, start, config.suggested_bounds(), fixed)
        return self._fits[mu]


def _cls(deficit: float, separation: float) -> float:
    """Return CLs+b / CLb, for data `deficit` sigmas below the background."""
    return math.exp(log_ndtr(-deficit - separation) - log_ndtr(-deficit))


def _crossing(cls: Callable[[float], float], level: float) -> float:
    """Walk along one grid, whose fits all bands share, and interpolate with a cubic."""

    def excess(step: int) -> float:
        return math.log(max(cls(_GRID**step), 1e-300) / level)

    direction = -1 if excess(0) < 0 else 1
    for step in range(0, direction * _MOST_STEPS, direction):
        if (excess(step) < 0) != (excess(step + direction) < 0):
            steps = [step + direction * offset for offset in range(-1, 3)]
            strengths = np.power(_GRID, steps)
            curve = np.polynomial.Polynomial.fit(strengths, [*map(excess, steps)], 3)
            return float(brentq(curve, strengths[1], strengths[2], xtol=1e-300, rtol=1e-9))
    return math.inf
