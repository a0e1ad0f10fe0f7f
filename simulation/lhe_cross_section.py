"""An LHE file's cross section, which its <init> block and its weights both claim to give."""

import math

import numpy as np
from scipy.special import stdtrit

from coffea_recast.simulation.lhe_format import LheHeader
from coffea_recast.taggers.compiled import Floats

_RELATIVE_TOLERANCE = 0.02  # integration errors are often underestimated
_TAIL_PROBABILITY = 5e-6
_MAX_SIGMA = 4.4  # the same probability, for a normal distribution


def determine_cross_section(
    header: LheHeader, weights: Floats, trial_counts: Floats | None
) -> tuple[float | None, str]:
    """Return the cross section in pb and its source, or None and the reason."""
    init_pb, strategy = header.xsec_pb, abs(header.strategy)
    from_init = init_pb, "the LHE file"
    # Generators that write <init> before they integrate fill it with -1, 0 or 1 +- 1.
    has_init = init_pb > 0 and (init_pb, header.xsec_error_pb) != (1, 1)
    has_unit_weights = bool(np.all(np.abs(weights) == 1))
    event_norm = (header.get_run_card_value("event_norm") or "").lower()
    if has_init and (strategy == 2 or event_norm in ("sum", "unity")):
        return from_init
    if has_init and strategy == 3 and has_unit_weights:
        return from_init

    uses_trials = trial_counts is not None and trial_counts.sum() > 0
    trial_counts = (
        trial_counts if uses_trials and trial_counts is not None else np.ones(len(weights))
    )
    mean_pb = float(weights.sum() / trial_counts.sum())
    from_weights = mean_pb, "the LHE file's weights and trials" if uses_trials else "the LHE file"
    if not has_init:
        if mean_pb > 0 and not has_unit_weights and (uses_trials or strategy in (1, 4)):
            return from_weights
        return None, "neither <init> nor the weights of the LHE file state a cross section"

    # The error of the mean is estimated from the events themselves, hence Student's t.
    degrees = max(len(weights) - 1, 1)
    residuals = weights - mean_pb * trial_counts
    mean_error_pb = math.sqrt(np.sum(residuals**2) * len(weights) / degrees) / trial_counts.sum()
    init_margin_pb = math.hypot(_MAX_SIGMA * header.xsec_error_pb, _RELATIVE_TOLERANCE * init_pb)
    mean_margin_pb = mean_error_pb * stdtrit(degrees, 1 - _TAIL_PROBABILITY)
    if abs(mean_pb - init_pb) <= math.hypot(init_margin_pb, mean_margin_pb):
        return from_weights if strategy in (1, 4) and mean_pb > 0 else from_init
    # Weights that add up to the cross section, over these events or over all that were generated.
    for event_count in (len(weights), header.get_run_card_number("nevents")):
        sum_margin_pb = math.hypot(init_margin_pb, _MAX_SIGMA * mean_error_pb * event_count)
        if not uses_trials and abs(mean_pb * event_count - init_pb) <= sum_margin_pb:
            return from_init
    return None, (
        f"<init> of the LHE file states {init_pb:.4g} pb, but its weights average to"
        f" {mean_pb:.4g} pb and sum to {weights.sum():.4g} pb"
    )
