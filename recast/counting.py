"""The limit from one count, and its entry in `summary.json`."""

import functools
import math
from dataclasses import dataclass
from typing import Any, Literal

from coffea_recast.processors.search import Counts
from coffea_recast.recast.asymptotics import Asymptotics, Banded
from coffea_recast.recast.toys import Toys
from coffea_recast.recast.workspaces import Workspace, apply_background_floor, counting_workspace

TOYS_BELOW = 10  # expected background events
# Without a cross section, a workspace's mu is the cross section in these units.
_REFERENCE_XSEC_PB = 1.0
_MAX_EVENTS_IF_NONE = 3.8  # the Poisson mean that gives no event as rarely as two sigma
FIT_FAILED = "the fit does not converge: check the background and its uncertainties"
NO_FINITE_LIMIT = (
    "CLs stays above the level for every tested signal: check the counts and uncertainties"
)

Data = Literal["observed", "scaled", "pseudo_data"] | None
"""What stands behind a count: data, data times a simulated efficiency, simulation, or nothing."""


@dataclass(frozen=True)
class Limit:
    """One test's result. CLs needs a cross section, and the limit on it does not."""

    cls: Banded | None
    xsec_pb: Banded
    level: float
    calculator: str
    workspace: Workspace


def counting_limit(
    region: str,
    counts: Counts,
    *,
    yield_per_pb: float,
    relative_error: float,
    xsec_pb: float | None,
    level: float = 0.05,
) -> Limit:
    """Test a signal with this yield per pb, known to `relative_error` from its simulation."""
    counts = apply_background_floor(counts)

    def workspace(signal: float) -> Workspace:
        return counting_workspace(
            region, counts, signal=signal, signal_error=signal * relative_error
        )

    # Fit a signal near the limit, so that the result does not depend on the size of the user's.
    unit = 2 * math.hypot(math.sqrt(counts.background), *counts.background_errors)
    unit_pb = unit / yield_per_pb
    tests = (
        Toys(counts.folded(), signal=unit, relative_error=relative_error)
        if counts.background < TOYS_BELOW
        else Asymptotics(workspace(unit))
    )
    limit = tests.upper_limit(level=level)
    return Limit(
        None if xsec_pb is None else tests.cls(xsec_pb / unit_pb),
        limit.scaled(unit_pb),
        level,
        type(tests).__name__.lower(),
        workspace(yield_per_pb * (xsec_pb or _REFERENCE_XSEC_PB)),
    )


@functools.cache
def events_excluded(counts: Counts, relative_error: float = 0.0, level: float = 0.05) -> Banded:
    """Return the limits on the number of signal events."""
    unit = {"yield_per_pb": 1.0, "relative_error": relative_error, "level": level}
    return counting_limit("count", counts, xsec_pb=None, **unit).xsec_pb


def estimate_max_sum_weights(sum_weights: float, error: float, *, event_weight: float) -> float:
    """Return a two-sigma upper bound on a sum of few weights, or of none."""
    return max(sum_weights, 0) + 2 * error + _MAX_EVENTS_IF_NONE * event_weight


def limit_entry(limit: Limit | None, reason: str | None, data: Data = None) -> dict[str, Any]:
    """Return a limit's fields, or nulls. Only real data fill the observed ones."""
    cls, xsec = (limit.cls, limit.xsec_pb) if limit else (None, None)
    if xsec and not (math.isfinite(xsec.expected) and (math.isfinite(xsec.observed) or not data)):
        reason = "; ".join(filter(None, [NO_FINITE_LIMIT, reason]))
    entry = {
        "excluded": cls.observed < limit.level if limit and cls and data == "observed" else None,
        "cls_observed": None,
        "cls_expected": cls and cls.expected,
        "cls_expected_band": cls and list(cls.band),
        "xsec_observed_pb": None,
        "xsec_expected_pb": xsec and _finite(xsec.expected),
        "xsec_expected_band_pb": xsec and [*map(_finite, xsec.band)],
        "calculator": limit and limit.calculator,
        "reason": reason,
    }
    if data:
        entry[f"cls_{data}"] = cls and cls.observed
        entry[f"xsec_{data}_pb"] = xsec and _finite(xsec.observed)
    return entry


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None
