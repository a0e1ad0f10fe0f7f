"""Signs that events were removed: gaps in the event numbers, or an edge in a distribution."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from coffea_recast.taggers.compiled import Floats, Ints

HT, MET = "HT", "MET"
LEADING_JET_PT = "the leading small-R jet's pT"
LEADING_LARGE_JET_PT = "the leading large-R jet's pT"
LEPTON_COUNT, SMALL_JET_COUNT, LARGE_JET_COUNT = "leptons", "small-R jets", "large-R jets"

# Generators fail in up to about 1% of events, whose numbers are then missing.
_MAX_GAP_FRACTION = 0.01
_MIN_JOB_OFFSET = 100  # in median steps: a larger step starts another job's range
_MAX_RESTART_FRACTION = 0.1  # with more descending steps, the events are shuffled

_MAX_FAILING_FRACTION = 0.02
_MAX_P_VALUE = 1e-3
_MIN_LOSS_PER_OBJECT = 0.05
_MIN_EDGE_BIN_FRACTION = 0.4
# A whole sample of a heavy resonance can have up to three jets in every event.
_MIN_EDGE_MULTIPLICITY = {LEPTON_COUNT: 1, SMALL_JET_COUNT: 4, LARGE_JET_COUNT: 4}

_MIN_THRESHOLD_EVENTS = 200
# Of the sorted events. The density in each is compared with that just above the last.
_EDGE_FRACTIONS = (0.03, 0.1, 0.3)
_MAX_EDGE_WIDTH_RATIOS = (1.3, 1.15, 1.15)
_MAX_EDGE_LOG_WIDTH = 0.03  # of the first fraction: below the detector's resolution


@dataclass(frozen=True)
class EventNumbering:
    """A summary of one file's event numbers."""

    count: int
    first: int
    last: int
    checksum: int
    """The sum of all."""
    gap_count: int
    mean_step: float
    """Generated events per stored event."""

    @classmethod
    def from_numbers(cls, numbers: Ints) -> EventNumbering | None:
        """Summarise numbers that may restart, jump to another job's range, or be shuffled."""
        steps = np.diff(numbers)
        if np.mean(steps < 0) > _MAX_RESTART_FRACTION:
            steps = np.diff(np.sort(numbers))
        steps = steps[steps > 0]
        if not len(steps):
            return None
        steps = steps[steps <= _MIN_JOB_OFFSET * np.median(steps)]
        # Every n-th event of a sample is an unbiased sample itself.
        steps //= np.gcd.reduce(steps)
        extent = int(numbers.min()), int(numbers.max()), int(numbers.sum())
        return cls(len(numbers), *extent, int(np.count_nonzero(steps > 1)), float(steps.mean()))

    @property
    def has_gaps(self) -> bool:
        """Whether more numbers are missing than failures of the generator explain."""
        return self.gap_count > 1 + _MAX_GAP_FRACTION * self.count


def is_partition(numberings: Sequence[EventNumbering]) -> bool:
    """Tell whether these files together hold each number of one range exactly once."""
    first = min(numbering.first for numbering in numberings)
    last = max(numbering.last for numbering in numberings)
    count = sum(numbering.count for numbering in numberings)
    checksum = sum(numbering.checksum for numbering in numberings)
    return count == last - first + 1 and 2 * checksum == count * (first + last)


def is_fully_efficient(passing_count: int, event_count: int, *, min_loss: float) -> bool:
    """Tell whether too few events fail a cut that removes at least `min_loss` of a whole sample."""
    failing_count = event_count - passing_count
    if event_count == 0 or failing_count > 1 + _MAX_FAILING_FRACTION * event_count:
        return False
    # The Chernoff bound on the binomial tail, which is exact if no event fails.
    loss = failing_count / event_count
    divergence = (1 - loss) * math.log((1 - loss) / (1 - min_loss)) if passing_count else 0
    divergence += loss * math.log(loss / min_loss) if failing_count else 0
    return loss < min_loss and math.exp(-event_count * divergence) < _MAX_P_VALUE


def describe_edge(variables: Mapping[str, Floats]) -> str | None:
    """Describe a cut on reconstructed objects. Resolution and inefficiency smear a generator's."""
    for name, min_multiplicity in _MIN_EDGE_MULTIPLICITY.items():
        if name in variables and (edge := _find_count_edge(variables[name], min_multiplicity)):
            return f"the number of {name} has an edge at {edge}"
    for name in (MET, HT, LEADING_JET_PT, LEADING_LARGE_JET_PT):
        if name in variables and (threshold := _find_threshold(variables[name])):
            return f"{name} has a sharp lower edge at {threshold:.3g}"
    return None


def _find_count_edge(values: Floats, min_multiplicity: int) -> int | None:
    """Return a well-populated multiplicity that has next to no event below it."""
    counts = np.bincount(values.astype(int))
    for multiplicity in range(min_multiplicity, len(counts)):
        edge_count, cumulative_count = counts[multiplicity], counts[: multiplicity + 1].sum()
        min_loss = 1 - (1 - _MIN_LOSS_PER_OBJECT) ** multiplicity
        if edge_count >= _MIN_EDGE_BIN_FRACTION * len(values) and is_fully_efficient(
            int(edge_count), int(cumulative_count), min_loss=min_loss
        ):
            return multiplicity
    return None


def _find_threshold(values: Floats) -> float | None:
    """Return a minimum at which the density is as high as above it. In a tail it is much lower."""
    # The smallest value is left out, so that one event below the cut does not hide it.
    values = np.sort(values)[1:]
    if len(values) < _MIN_THRESHOLD_EVENTS or not values[0] > 0:
        return None
    log_values = np.log(values / values[0])
    counts = (np.array(_EDGE_FRACTIONS) * len(values)).astype(int)
    widths = log_values[counts]
    reference_width = log_values[2 * counts[-1]] - widths[-1]
    max_widths = np.array(_MAX_EDGE_WIDTH_RATIOS) * reference_width * counts / counts[-1]
    is_edge = 0 < widths[0] < _MAX_EDGE_LOG_WIDTH and (widths < max_widths).all()
    return float(values[0]) if is_edge else None
