"""Whether the files of one dataset are parts of one sample."""

import math
from collections.abc import Sequence

import numpy as np

from coffea_recast.processors.sample_probe import WEIGHT, FileProbe
from coffea_recast.processors.sample_skims import HT, MET
from coffea_recast.taggers.errors import InputError

SPLIT_ADVICE = "give each sample a dataset of its own"
_MIN_SIGNIFICANCE = 6
# Runs of one process with weights of xsec / N differ in N. Pooling them is still unbiased.
_MIN_WEIGHT_RATIO = 9.99
_MIN_MEDIAN_RATIOS = {HT: 1.08, MET: 1.5}
_XSEC_LOG_TOLERANCE = 0.2


def validate_single_sample(probes: Sequence[FileProbe]) -> None:
    """Raise InputError, naming two files, if they certainly cannot be normalised together."""
    first_by_kind: dict[str, FileProbe] = {}
    for probe in probes:
        for kind, identifier in probe.sample_ids.items():
            first = first_by_kind.setdefault(kind, probe)
            if first.sample_ids[kind] != identifier:
                raise InputError(
                    f"{first.name} and {probe.name} are different samples ({kind} "
                    f"{first.sample_ids[kind]} and {identifier}): {SPLIT_ADVICE}"
                )
    if _is_one_known_sample(probes):
        return
    difference = _compare_xsecs(probes, _MIN_SIGNIFICANCE)
    if difference := difference or _compare_medians(probes, WEIGHT, _MIN_WEIGHT_RATIO):
        raise InputError(f"{difference}, so they cannot be normalised together: {SPLIT_ADVICE}")


def describe_mixture(probes: Sequence[FileProbe]) -> str | None:
    """Name two files whose cross sections or distributions differ beyond their errors."""
    if _is_one_known_sample(probes):
        return None
    # All parts of one event file have its cross section, whose error does not depend on their size.
    external = [probe for probe in probes if probe.bookkeeping and probe.bookkeeping.is_external]
    differences = (_compare_medians(probes, *item) for item in _MIN_MEDIAN_RATIOS.items())
    return _compare_xsecs(external, 0) or next(filter(None, differences), None)


def _is_one_known_sample(probes: Sequence[FileProbe]) -> bool:
    return len(probes) < 2 or all("sample" in probe.sample_ids for probe in probes)


def _compare_xsecs(probes: Sequence[FileProbe], significance: float) -> str | None:
    """Compare each simulated file's own estimate of the cross section with the largest file's."""
    estimates = [
        (probe.entries, record.sum_weights / record.luminosity, probe.name)
        for probe in probes
        if (record := probe.bookkeeping)
        and record.luminosity
        and record.sum_weights
        and probe.entries
    ]
    reference_entries, reference_pb, reference_name = max(estimates, default=(0, 0, ""))
    for entries, xsec_pb, name in estimates:
        tolerance = significance * math.sqrt(1 / entries + 1 / reference_entries)
        if abs(math.log(abs(xsec_pb / reference_pb))) > _XSEC_LOG_TOLERANCE + tolerance:
            return (
                f"{reference_name} and {name} have cross sections of {reference_pb:.3g} and "
                f"{xsec_pb:.3g} pb"
            )
    return None


def _compare_medians(probes: Sequence[FileProbe], variable: str, min_ratio: float) -> str | None:
    """Test each file against all others by its mean rank, which no outlier dominates."""
    probes = [probe for probe in probes if len(probe.variables.get(variable, ()))]
    samples = [probe.variables[variable] for probe in probes]
    sizes = np.array([len(sample) for sample in samples])
    if len(probes) < 2 or sizes.sum() == len(probes):
        return None
    _, inverse, counts = np.unique(np.concatenate(samples), return_inverse=True, return_counts=True)
    ranks = (np.cumsum(counts) - counts / 2)[inverse]
    means = np.add.reduceat(ranks, np.cumsum(sizes) - sizes) / sizes
    variance = np.sum((ranks - means.repeat(sizes)) ** 2) / (len(ranks) - len(probes))
    errors = np.sqrt(variance * (1 / sizes - 1 / len(ranks)))
    shifts = means - ranks.mean()
    for index in np.flatnonzero(abs(shifts) > _MIN_SIGNIFICANCE * errors):
        other_index = np.argmin(np.sign(shifts[index]) * shifts * np.sqrt(sizes))
        medians = [float(np.median(samples[i])) for i in (index, other_index)]
        if max(medians) > min_ratio * min(medians):
            return (
                f"{variable} has a median of {medians[0]:.4g} in {probes[index].name} and of "
                f"{medians[1]:.4g} in {probes[other_index].name}"
            )
    return None
