"""How well scores tell signal from background."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from coffea_recast.taggers.compiled import Floats

_PT_BINS = 40
_RESAMPLES = 100
MIN_WORKING_POINT_JETS = 100
"""With these, a working point's efficiency has a statistical error of 0.05 at most."""
_MAX_HELD_OUT_FRACTION = 0.3
_EFFICIENCIES = (0.3, 0.5, 0.7)


@dataclass(frozen=True)
class Scores:
    """A tagger's scores, high for signal. The background has weights."""

    signal: Floats
    background: Floats
    weight: Floats

    def rejection(self, efficiency: Floats | float = 0.5) -> Floats:
        """Return 1 / (background efficiency) at these signal efficiencies.

        Example:
            >>> float(Scores(np.array([2, 4]), np.arange(5), np.ones(5)).rejection(0.5))
            2.5
        """
        cuts = np.quantile(self.signal, 1 - np.asarray(efficiency))
        # Of the jets that tie with a cut, keep the share that gives the efficiency asked for.
        signal, background = (
            _at_or_above_and_above(values, weight, cuts)
            for values, weight in (
                (self.signal, np.ones(len(self.signal))),
                (self.background, self.weight),
            )
        )
        with np.errstate(divide="ignore", invalid="ignore"):
            share = np.nan_to_num((efficiency - signal[1]) / (signal[0] - signal[1]), nan=1.0)
            kept = background[1] + np.clip(share, 0, 1) * (background[0] - background[1])
            return np.asarray(1 / kept)

    def cut(self, background_efficiency: float) -> float:
        """Return the lowest positive score at or above which at most this much background lies.

        Example:
            >>> Scores(np.ones(1), np.arange(10), np.ones(10)).cut(0.2)
            8.0
        """
        cuts = np.unique(np.append(self.background[self.background > 0], 1))
        kept = _at_or_above_and_above(self.background, self.weight, cuts)[0]
        return float(cuts[min(int(np.sum(kept > background_efficiency)), len(cuts) - 1)])

    def auc(self) -> tuple[float, float]:
        """Return the area under the ROC curve, and its statistical error by DeLong's method."""
        ones, share = np.ones(len(self.signal)), self.weight / self.weight.sum()
        beaten = 1 - np.mean(_at_or_above_and_above(self.background, share, self.signal), axis=0)
        beating = np.mean(_at_or_above_and_above(self.signal, ones, self.background), axis=0)
        area = beaten.mean()
        variance = beaten.var() / len(beaten) + np.sum((share * (beating - area)) ** 2)
        return float(area), float(np.sqrt(variance))

    def rejection_error(self, efficiency: float = 0.5) -> float:
        """Return the spread of the rejection over bootstrap samples."""
        rng, kept = np.random.default_rng(0), []
        for _ in range(_RESAMPLES):
            weight = self.weight * rng.poisson(1, len(self.weight))
            drawn = Scores(rng.choice(self.signal, len(self.signal)), self.background, weight)
            kept.append(1 / drawn.rejection(efficiency))
        return float(np.std(kept) * self.rejection(efficiency) ** 2)


def working_points(signal: Floats) -> dict[str, float]:
    """Return a card's thresholds by signal efficiency, or none if `signal` has too few scores."""
    if len(signal) < MIN_WORKING_POINT_JETS:
        return {}
    return {f"{share}": float(np.quantile(signal, 1 - share)) for share in _EFFICIENCIES}


def enlarge_held_out_fraction(fractions: Sequence[float], required_fraction: float) -> list[float]:
    """Return `fractions` with the last, held-out one raised at the expense of the first."""
    training, *others, held_out = fractions
    increase = max(min(required_fraction, _MAX_HELD_OUT_FRACTION) - held_out, 0)
    return [training - increase, *others, held_out + increase]


def spectrum_weights(signal_pt: Floats, background_pt: Floats) -> Floats:
    """Return weights that give the background's jets the signal's pT spectrum."""
    edges = np.quantile(signal_pt, np.linspace(0, 1, _PT_BINS + 1)[:-1])
    bins = np.digitize(background_pt, edges)
    return (bins > 0) / np.bincount(bins)[bins]


def _at_or_above_and_above(values: Floats, weight: Floats, cuts: Floats) -> list[Floats]:
    relevant = values >= np.min(cuts)
    order = np.argsort(values[relevant])
    tail = np.append(np.cumsum(weight[relevant][order][::-1])[::-1], 0) / weight.sum()
    ordered = values[relevant][order]
    return [
        tail[np.searchsorted(ordered, cuts, "left")],
        tail[np.searchsorted(ordered, cuts, "right")],
    ]
