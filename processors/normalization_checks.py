"""Comparisons of a dataset's metadata with its cutflow and with what its files show."""

import math

from coffea_recast.processors.diboson.processor import CHANNELS
from coffea_recast.processors.processed import Processed
from coffea_recast.processors.rpv import SHARED_STEPS
from coffea_recast.processors.sample_evidence import TYPED_PRECISION
from coffea_recast.processors.sample_probe import BookkeepingSource
from coffea_recast.processors.sample_skims import is_fully_efficient
from coffea_recast.taggers.errors import InputError

_ENERGY_TOLERANCE = 1.1
_STALE_TOLERANCE = 1.01
_MIN_PRESELECTION_LOSS = 0.15
_MIN_FRACTION_NEAR_JET_CUT = 2 / 3
_COUNT_TOLERANCE = 0.25
_MAX_UNIT_WEIGHT_RATIO = 2
_MAX_SMALL_WEIGHT = 0.1


def validate_sum_weights(processed: Processed, given: float) -> None:
    """Raise InputError if `given` cannot be a sum of these weights over all generated events."""
    sum_weights, prefix = processed.sum_weights, f"dataset {processed.dataset.name!r}: sum_weights"
    if sum_weights > given * (1 + TYPED_PRECISION):
        raise InputError(
            f"{prefix} is {given:g}, which is less than the {sum_weights:g} in the files: give the "
            "sum over all generated events, before the skim"
        )
    if _is_event_count(processed, given):
        mean_weight = sum_weights / processed.tally.cutflow.events[0]
        raise InputError(
            f"{prefix} is {given:g}, an implausible sum of weights that average {mean_weight:.3g}: "
            "give the sum of the generated events' weights, not their number"
        )


def _is_event_count(processed: Processed, given: float) -> bool:
    event_count, evidence = int(processed.tally.cutflow.events[0]), processed.evidence
    if processed.sum_weights <= 0 or given < event_count or not given.is_integer():
        return False
    if evidence.has_sum_weights(given):
        return False
    mean_weight = processed.sum_weights / event_count
    generated_count = evidence.generated_event_count or event_count
    # The factor between the number of events that `given` implies and the number that was found.
    excess = given / mean_weight / generated_count
    if 1 / _MAX_UNIT_WEIGHT_RATIO < excess < _MAX_UNIT_WEIGHT_RATIO:
        return False
    is_near_count = math.isclose(given, generated_count, rel_tol=_COUNT_TOLERANCE)
    is_unit_weight = 1 / _MAX_UNIT_WEIGHT_RATIO < mean_weight < _MAX_UNIT_WEIGHT_RATIO
    return (is_near_count and not is_unit_weight) or mean_weight < _MAX_SMALL_WEIGHT


def describe_stale_sum(processed: Processed, given: float) -> str | None:
    """Say how `given` exceeds the files' own totals, as it does once a file has been removed."""
    evidence, metadata = processed.evidence, processed.dataset.metadata
    recorded = evidence.recorded_sum_weights
    if not recorded or given <= recorded * _STALE_TOLERANCE:
        return None
    if evidence.bookkeeping == BookkeepingSource.SIMULATE:
        # The input of `simulate` may have been a skim. Only its fileset shows a missing file.
        listed_count = metadata.simulation_record.get("events")
        if listed_count == evidence.event_count or (evidence.is_external and not listed_count):
            return None
    return f"sum_weights is {given:.7g}, but these files were made from a sum of {recorded:.7g}"


def describe_skim(processed: Processed) -> str | None:
    """Say what shows that the files hold only some of the generated events."""
    evidence = processed.evidence
    # A generator's cross section is that of the events in its file, and the table's may not be.
    may_be_filtered = evidence.is_external and processed.dataset.metadata.gluino_mass
    if evidence.is_complete and not may_be_filtered:
        return None
    is_below_record = (
        evidence.recorded_sum_weights or 0
    ) > processed.sum_weights * _STALE_TOLERANCE
    if is_below_record and not (evidence.skim or evidence.is_complete or processed.lost):
        return f"the weights sum to less than in the files' {evidence.bookkeeping} record"
    return evidence.skim or _describe_full_efficiency(processed)


def _describe_full_efficiency(processed: Processed) -> str | None:
    """Name a cut of the search that next to every event passes, though a whole sample cannot."""
    cutflow, evidence = processed.tally.cutflow, processed.evidence
    counts = dict(zip(cutflow.steps, cutflow.events.tolist(), strict=True))
    passing_counts = {}
    if counts.keys() >= {*SHARED_STEPS}:
        if _is_near_jet_cut(processed):
            passing_counts["has four large-R jets"] = counts[SHARED_STEPS[1]]
    elif counts.keys() >= {*CHANNELS}:
        # Every decay of a heavy resonance to neutrinos can pass the channel without leptons.
        passing_counts["passes the lepton selection"] = sum(counts[c] for c in CHANNELS[1:])
    elif (
        evidence.event_count
        and len(counts) > 1
        and not (evidence.is_consecutive or evidence.is_complete)
    ):
        # Nothing is known about an outside search's cuts, of which the first may be very loose.
        passing_counts[f"passes {cutflow.steps[-1]}"] = counts[cutflow.steps[-1]]
    for cut, passing_count in passing_counts.items():
        if is_fully_efficient(passing_count, cutflow.events[0], min_loss=_MIN_PRESELECTION_LOSS):
            return f"almost every event {cut}"
    return None


def _is_near_jet_cut(processed: Processed) -> bool:
    """Tell whether most events have four or five jets. With many more, all can pass that cut."""
    histogram = processed.tally.histograms.get("n_jets")
    if histogram is None:
        return True
    weights = histogram.project("n_jets").values(flow=True)
    return bool(weights[:3].sum() >= _MIN_FRACTION_NEAR_JET_CUT * weights.sum())


def describe_excess_energy(processed: Processed) -> str | None:
    """Say how the momenta exceed the stated or assumed collision energy."""
    sqrt_s, min_sqrt_s = processed.sqrt_s or processed.default_sqrt_s, processed.evidence.min_sqrt_s
    if not (sqrt_s and min_sqrt_s) or min_sqrt_s <= sqrt_s * _ENERGY_TOLERANCE:
        return None
    kind = "stated" if processed.sqrt_s else "assumed"
    return f"the momenta need sqrt_s above {min_sqrt_s:.0f} GeV, but {sqrt_s:g} GeV is {kind}"
