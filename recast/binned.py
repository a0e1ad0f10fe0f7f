"""The limit from a fit to many bins, by the asymptotic formulae."""

import math
from collections.abc import Callable
from typing import NamedTuple

from coffea_recast.recast.asymptotics import Asymptotics, Banded
from coffea_recast.recast.counting import Limit
from coffea_recast.recast.workspaces import Workspace

_MAX_SIGNAL_RATIO = 1e100  # to the limit. Beyond it a workspace's variances would overflow


class Fitted(NamedTuple):
    """A limit, with the fits behind it."""

    limit: Limit
    reference_pb: float
    """The cross section that `mu` multiplies in the limit's workspace."""
    tests: Asymptotics
    """In which `mu` multiplies the rough limit."""


def binned_limit(
    model: Callable[[float], Workspace],
    *,
    rough_limit_pb: float,
    yield_per_pb: float,
    xsec_pb: float | None,
    level: float,
) -> Fitted:
    """Test a signal, where `model` gives the workspace for any cross section."""
    # Fit a signal near the limit, so that the result does not depend on the size of the user's.
    tests = Asymptotics(model(rough_limit_pb))
    found = tests.upper_limit(level=level).scaled(rough_limit_pb)
    # The formulae can exclude a signal so small that it often gives no event at all.
    limits, cls = _at_least(found, -math.log(level) / yield_per_pb), None
    if xsec_pb is not None:
        cls = _at_least(tests.cls(xsec_pb / rough_limit_pb), math.exp(-xsec_pb * yield_per_pb))
    reference_pb = 10.0 ** round(math.log10(rough_limit_pb))
    if xsec_pb and 1 / _MAX_SIGNAL_RATIO < xsec_pb / rough_limit_pb < _MAX_SIGNAL_RATIO:
        reference_pb = xsec_pb
    limit = Limit(cls, limits, level, "asymptotics", model(reference_pb))
    return Fitted(limit, reference_pb, tests)


def _at_least(values: Banded, least: float) -> Banded:
    return Banded(max(values.observed, least), tuple(max(x, least) for x in values.band))
