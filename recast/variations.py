"""From the sums under each variation to one shift up and down for each nuisance parameter."""

import collections
import math
from collections.abc import Mapping
from typing import Any

import awkward as ak
import numpy as np

from coffea_recast.processors.processed import Processed
from coffea_recast.processors.rpv import TAGGER_WEIGHT
from coffea_recast.processors.search import Variation
from coffea_recast.processors.systematics import GENERATOR, varied_column
from coffea_recast.processors.tally import CUTFLOW
from coffea_recast.recast.summary import total_weight
from coffea_recast.taggers.compiled import Bools, Floats
from coffea_recast.taggers.errors import InputError

_LEAST_FACTOR = 0.01  # pyhf interpolates in its logarithm
_LARGEST_RATE_CHANGE = 10


def varied_sums(processed: Processed, histogram: str) -> dict[str, Floats]:
    """Return a histogram's values under each variation, with flow bins, scaled by `_factors`."""
    if not processed.tally.varied:
        return {}
    values = processed.tally.varied[histogram].values(flow=True)
    return {
        name: values[i] * factor for i, (name, factor) in enumerate(_factors(processed).items())
    }


def varied_step(processed: Processed, step: str) -> dict[str, float]:
    """Return the sum of weights at a step of the cutflow, under each variation."""
    place = processed.tally.cutflow.steps.index(step)
    return {name: float(sums[place]) for name, sums in varied_sums(processed, CUTFLOW).items()}


def varied_features(processed: Processed) -> ak.Array:
    """Return the gluino search's feature table, with its weights scaled as `varied_sums` are."""
    columns = ak.unzip(processed.tally.features(), how=dict)
    for name, factor in _factors(processed).items():
        if (column := varied_column(name, TAGGER_WEIGHT)) in columns:
            columns[column] = columns[column] * factor
    return ak.zip(columns, depth_limit=1)


def nuisances(changes: Mapping[str, Any], sample: str) -> dict[str, tuple[Floats, Floats]]:
    """Combine each variation's difference from the nominal into those at +1 and -1 sigma.

    The detector's nuisance parameters are shared by all samples, and the generator's are not.
    Over several bins, the generator's members give each its size, and `_rises` its sign.

    Example:
        >>> found = nuisances({"pdf_hessian_1": 3.0, "pdf_hessian_2": -4.0}, "top")
        >>> {name: [*map(float, pair)] for name, pair in found.items()}
        {'pdf_hessian_top': [5.0, -5.0]}
    """
    groups = collections.defaultdict(list)
    for name, change in changes.items():
        groups[name.rpartition("_")[0]].append(change)
    found = {}
    for group, members in groups.items():
        table, rule = np.array(members), group.partition("_")[2]
        if not table.any():
            continue
        if not group.startswith(GENERATOR):
            found[group] = np.asarray(changes[f"{group}_up"]), np.asarray(changes[f"{group}_down"])
            continue
        spread = table.std(axis=0) if rule == "replicas" else np.linalg.norm(table, axis=0)
        ends = (spread, -spread)
        if rule == "envelope":
            ends = table.max(axis=0, initial=0), table.min(axis=0, initial=0)
        rises = _rises(table - table.mean(axis=0) * (rule == "replicas"))
        found[f"{group}_{sample}"] = np.where(rises, *ends), np.where(rises, *ends[::-1])
    return found


def _rises(members: Floats) -> Bools:
    """Tell which bins rise with the members' first principal component. Most of them do."""
    sizes = np.linalg.norm(members, axis=0)
    scaled = (members / np.where(sizes > 0, sizes, 1)).reshape(len(members), -1)
    pattern = np.linalg.svd(scaled, full_matrices=False)[2][0]
    return np.asarray(pattern * np.copysign(1, pattern.sum()) >= 0).reshape(sizes.shape)


def relative(nominal: float, varied: Mapping[str, float], sample: str) -> tuple[Variation, ...]:
    """Return `nuisances` as factors on one yield."""
    arrays = {name: np.array([value]) for name, value in varied.items()}
    return relative_by_bin(np.array([nominal]), arrays, sample)[0]


def relative_by_bin(
    nominal: Floats, varied: Mapping[str, Floats], sample: str
) -> list[tuple[Variation, ...]]:
    """Return `nuisances` as factors on each of these yields. An empty bin has factors of 1."""
    filled = np.where(nominal > 0, nominal, np.inf)
    # Sums in another order differ by rounding, which is no variation.
    changes = {name: np.round((values - nominal) / filled, 9) for name, values in varied.items()}
    found = {
        n: np.maximum(1 + np.array(p), _LEAST_FACTOR) for n, p in nuisances(changes, sample).items()
    }
    return [
        tuple(Variation(name, *pair[:, i].tolist()) for name, pair in found.items())
        for i in range(len(nominal))
    ]


def _factors(processed: Processed) -> dict[str, float]:
    """Scale each variation to the nominal sum of weights: the cross section is given or limited.

    A skim's sums before its cuts are unknown, so it keeps the change of the cross section too.
    """
    tally, factors = processed.tally, {}
    if not tally.varied:
        return {}
    cutflow, nominal = tally.varied[CUTFLOW], tally.cutflow.sum_weights[0]
    is_whole = nominal > 0 and math.isclose(total_weight(processed), nominal, rel_tol=1e-3)
    for name, total in zip(cutflow.axes[0], cutflow.values()[:, 0], strict=True):
        if nominal > 0 and not 1 / _LARGEST_RATE_CHANGE < total / nominal < _LARGEST_RATE_CHANGE:
            raise InputError(
                f"dataset {processed.dataset.name!r}: the weights of {name} sum to {total:g}, and "
                f"the nominal to {nominal:g}: choose other entries (docs/reference/statistics.md)"
            )
        factors[name] = float(nominal / total) if is_whole else 1.0
    return factors
