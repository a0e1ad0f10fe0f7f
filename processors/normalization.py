"""The sum of weights that a dataset's cross section belongs to, for limits and for training."""

import math
from dataclasses import dataclass
from enum import StrEnum

from coffea_recast.processors.normalization_checks import (
    describe_excess_energy,
    describe_skim,
    describe_stale_sum,
    validate_sum_weights,
)
from coffea_recast.processors.processed import Processed
from coffea_recast.processors.sample_evidence import TYPED_PRECISION

# Of a sum of weights over its estimate from the mean weight in some of the files.
_MAX_SUM_ESTIMATE_RATIO = 1.25


class Status(StrEnum):
    """Why a yield or a limit is null. Its `reason` says how to obtain it."""

    OK = "ok"
    NO_EVENTS = "no_events"
    POSSIBLE_SKIM = "possible_skim"
    LOST_EVENTS = "lost_events"
    STALE_SUM_WEIGHTS = "stale_sum_weights"
    DUPLICATE_EVENTS = "duplicate_events"
    MIXED_SAMPLES = "mixed_samples"
    ENERGY_EXCEEDED = "energy_exceeded"
    NO_CROSS_SECTION = "no_cross_section"
    INCOMPATIBLE_SAMPLE = "incompatible_sample"
    NO_LIMIT = "no_limit"


@dataclass(frozen=True)
class Normalization:
    """The sum of weights that a cross section belongs to. It is 0 unless `status` is OK."""

    sum_weights: float = 0.0
    source: str | None = None
    """Either "files", for the sum over the events that were read, or "given"."""
    status: Status = Status.OK
    reason: str | None = None


def get_normalization(processed: Processed) -> Normalization:
    """Return a dataset's normalisation. Raise InputError if the given `sum_weights` is absurd."""
    given = _get_given_sum(processed)
    if given and not processed.lost:
        validate_sum_weights(processed, given)
    if problem := _find_problem(processed, given):
        return Normalization(status=problem[0], reason=problem[1])
    return Normalization(given or processed.sum_weights, "given" if given else "files")


def _get_given_sum(processed: Processed) -> float | None:
    """Return `sum_weights`, unless `simulate` wrote it for files that each record their own."""
    metadata, evidence = processed.dataset.metadata, processed.evidence
    record = metadata.simulation_record
    if metadata.sum_weights and evidence.is_whole_simulation and record.get("complete"):
        has_other_files = record.get("events") != evidence.event_count
        if evidence.has_sum_weights(metadata.sum_weights):
            return None
        if has_other_files and not _is_pre_skim_sum(processed, metadata.sum_weights):
            return None
    return metadata.sum_weights


def _is_pre_skim_sum(processed: Processed, given: float) -> bool:
    """Tell whether `given` exceeds the sum that `simulate` wrote for a possibly skimmed input."""
    evidence, record = processed.evidence, processed.dataset.metadata.simulation_record
    if not (evidence.is_external and evidence.event_count and evidence.recorded_sum_weights):
        return False
    mean_weight = evidence.recorded_sum_weights / evidence.event_count
    return bool(given > _MAX_SUM_ESTIMATE_RATIO * mean_weight * record.get("events", 0))


def _find_problem(processed: Processed, given: float | None) -> tuple[Status, str] | None:
    evidence, sum_weights = processed.evidence, processed.sum_weights
    if (given or sum_weights) <= 0:
        return Status.NO_EVENTS, "the files hold no events, or their weights sum to 0 or less"
    if evidence.duplicates:
        return Status.DUPLICATE_EVENTS, f"{evidence.duplicates}: merge each of its parts once"
    if finding := describe_excess_energy(processed):
        return Status.ENERGY_EXCEEDED, f"{finding}: give sqrt_s (--sqrt-s), the collision energy"
    is_confirmed = given and math.isclose(given, sum_weights, rel_tol=TYPED_PRECISION)
    if processed.dataset.metadata.role == "data" or is_confirmed:
        return None
    if given and processed.lost:
        return Status.LOST_EVENTS, (
            "sum_weights includes events that were lost: leave out each bad file, and give the "
            "sum for the others"
        )
    if given:
        finding = describe_stale_sum(processed, given)
        advice = "give that as sum_weights (--sum-weights), or list all of the sample's files"
        return (Status.STALE_SUM_WEIGHTS, f"{finding}: {advice}") if finding else None
    if finding := describe_skim(processed):
        recorded = evidence.recorded_sum_weights
        hint = f" (the files record {recorded:.7g})" if recorded else ""
        return Status.POSSIBLE_SKIM, (
            f"{finding}, as in a skim: give sum_weights (--sum-weights), the sum before the "
            f"skim{hint}, or {sum_weights:.7g} if the cross section is that of the stored events"
        )
    if evidence.mixture:
        return Status.MIXED_SAMPLES, (
            f"{evidence.mixture}, so they seem to be different samples, which need a dataset "
            f"each: if they are one, give sum_weights (--sum-weights) as {sum_weights:.7g}"
        )
    return None
