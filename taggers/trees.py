"""Boosted decision trees with the settings of arXiv:1805.10730, section III."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from coffea_recast.taggers.compiled import Bools, Floats, Ints
from coffea_recast.taggers.errors import InputError

TREES, DEPTH, SMALLEST_LEAF = 100, 3, 0.025
_LEAST_KS_P_VALUE = 0.01
_ATTEMPTS = 4
_CLASSES = {"signal": True, "background": False}
# The logistic loss's largest curvature. Used for every row, it makes XGBoost's least leaf weight
# a share of the rows, as TMVA's is.
_CURVATURE = 0.25


@dataclass(frozen=True)
class Sample:
    """Named input columns, with each row's class and weight."""

    columns: Mapping[str, Floats]
    is_signal: Bools
    weight: Floats

    @classmethod
    def joined(cls, columns: Sequence[Mapping[str, Floats]], weights: Sequence[Floats]) -> Sample:
        """Join a signal's and a background's rows, given in that order."""
        return cls(
            {name: np.concatenate([part[name] for part in columns]) for name in columns[0]},
            np.repeat([True, False], [len(part) for part in weights]),
            np.concatenate(weights),
        )

    def take(self, rows: Any) -> Sample:
        """Return the rows that an index or a mask selects."""
        columns = {name: values[rows] for name, values in self.columns.items()}
        return Sample(columns, self.is_signal[rows], self.weight[rows])

    def only(self, names: Iterable[str]) -> Sample:
        """Return the same rows with these inputs."""
        return Sample({name: self.columns[name] for name in names}, self.is_signal, self.weight)


@dataclass(frozen=True)
class Forest:
    """Trained trees. They score rows from 0 (background) to 1 (signal)."""

    booster: Any

    @classmethod
    def from_json(cls, content: bytes) -> Forest:
        """Read XGBoost's own format."""
        import xgboost

        return cls(xgboost.Booster({"nthread": 1}, model_file=bytearray(content)))

    def to_json(self) -> bytes:
        """Return XGBoost's own format."""
        return bytes(self.booster.save_raw("json"))

    def __call__(self, columns: Mapping[str, Floats]) -> Floats:
        """Score each row. Inputs are found by name."""
        names = self.booster.feature_names
        if missing := [name for name in names if name not in columns]:
            raise InputError(f"the BDT needs the inputs {missing}, and got {list(columns)}")
        table = np.column_stack([columns[name] for name in names])
        return np.asarray(self.booster.inplace_predict(table), np.float32)


@dataclass(frozen=True)
class Checked:
    """A forest, and the Kolmogorov-Smirnov test of its scores on training against other rows."""

    forest: Forest
    learning_rate: float
    ks_p_values: dict[str, float]
    """For the signal and for the background."""

    @property
    def overtrained(self) -> bool:
        """Whether it fails the paper's check."""
        return overtrained(self.ks_p_values)


def overtrained(ks_p_values: Mapping[str, float]) -> bool:
    """Tell whether these p-values fail the paper's check."""
    return min(ks_p_values.values()) < _LEAST_KS_P_VALUE


def grow(training: Sample, testing: Sample, *, learning_rate: float) -> Checked:
    """Train a forest on balanced classes. While it is overtrained, try half the learning rate."""
    return _grow_alike([(training, testing)], learning_rate)[0]


def cross_validate(
    sample: Sample, folds: Ints, *, learning_rate: float
) -> tuple[Floats, dict[str, float]]:
    """Score each fold with a forest grown on the others. Return the lowest p-values too."""
    forests, p_values = grow_folds(sample, folds, learning_rate=learning_rate)
    return out_of_fold(forests, sample.columns, folds), p_values


def grow_folds(
    sample: Sample, folds: Ints, *, learning_rate: float
) -> tuple[list[Forest], dict[str, float]]:
    """Return for each fold a forest grown on the others, and the lowest p-values."""
    members = [folds == fold for fold in np.unique(folds)]
    checks = _grow_alike([(sample.take(~m), sample.take(m)) for m in members], learning_rate)
    p_values = {kind: min(checked.ks_p_values[kind] for checked in checks) for kind in _CLASSES}
    return [checked.forest for checked in checks], p_values


def out_of_fold(forests: list[Forest], columns: Mapping[str, Floats], folds: Ints) -> Floats:
    """Score each row with the forest of its fold."""
    scores = np.empty(len(folds))
    for fold, forest in enumerate(forests):
        if (rows := folds == fold).any():
            scores[rows] = forest({name: values[rows] for name, values in columns.items()})
    return scores


def _grow_alike(splits: list[tuple[Sample, Sample]], learning_rate: float) -> list[Checked]:
    """All forests get one learning rate, so that a cut on one's score suits the others."""
    *hopeful, last = (learning_rate / 2**attempt for attempt in range(_ATTEMPTS))
    for rate in hopeful:
        grown = (_checked(*split, rate) for split in splits)
        passed = list(itertools.takewhile(lambda checked: not checked.overtrained, grown))
        if len(passed) == len(splits):
            return passed
    return [_checked(*split, last) for split in splits]


def _checked(training: Sample, testing: Sample, learning_rate: float) -> Checked:
    forest, p_values = _boost(training, learning_rate), {}
    for name, wanted in _CLASSES.items():
        parts = [sample.take(sample.is_signal == wanted) for sample in (training, testing)]
        p_values[name] = ks_p_value(*((forest(p.columns), p.weight) for p in parts))
    return Checked(forest, learning_rate, p_values)


def _boost(sample: Sample, learning_rate: float) -> Forest:
    import xgboost

    # Trees cannot learn from negative weights. Yields are summed with the signed ones.
    weight = np.maximum(sample.weight, 0)
    class_sums = np.bincount(sample.is_signal, weight)
    weight = weight / class_sums[sample.is_signal.astype(int)] * len(weight) / 2
    curvature = _CURVATURE * weight

    def logistic_loss(margin: Any, _data: Any) -> tuple[Any, Any]:
        return (0.5 + 0.5 * np.tanh(margin / 2) - sample.is_signal) * weight, curvature

    settings = {
        "objective": "binary:logistic",
        "base_score": 0.5,
        "max_depth": DEPTH,
        "min_child_weight": SMALLEST_LEAF * curvature.sum(),
        "learning_rate": learning_rate,
        "reg_lambda": 0,
        "nthread": 1,
    }
    table = np.column_stack(list(sample.columns.values()))
    booster = xgboost.train(
        settings, xgboost.DMatrix(table, sample.is_signal, nthread=1), TREES, obj=logistic_loss
    )
    booster.feature_names = list(sample.columns)  # only now, or every round would compare them
    return Forest(booster)


def effective_count(weight: Floats) -> float:
    """Return the number of unweighted events that have the same relative error."""
    total = float(weight.sum())
    return total**2 / float(weight @ weight) if total > 0 else 0.0


def ks_p_value(first: tuple[Floats, Floats], second: tuple[Floats, Floats]) -> float:
    """Test whether two sets of values and weights share a distribution. SciPy's has no weights."""
    from scipy.special import kolmogorov

    _, position = np.unique(np.concatenate([first[0], second[0]]), return_inverse=True)
    steps = np.concatenate([first[1] / first[1].sum(), -second[1] / second[1].sum()])
    distance = np.abs(np.cumsum(np.bincount(position, steps))).max()
    size = 1 / sum(1 / effective_count(weight) for _, weight in (first, second))
    return float(kolmogorov(distance * np.sqrt(size)))
