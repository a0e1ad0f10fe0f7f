"""The choices that turn sums of weights into limits. Changing one reads no events."""

import dataclasses
import math
from collections.abc import Sized
from dataclasses import dataclass

from coffea_recast.processors.rpv import RPV_SEARCH
from coffea_recast.processors.search import Counts, Search
from coffea_recast.recast.cross_sections import DEFAULT_ORDER, PAPER_ORDER
from coffea_recast.taggers.errors import InputError

_LOWEST_LEVEL, _HIGHEST_LEVEL = 0.6, 0.99  # beyond it the toys run out
_LEAST_IFB, _MOST_IFB = 0.1, 10_000


@dataclass(frozen=True)
class Statistics:
    """How limits are set.

    Attributes:
        paper_mode: Follow arXiv:1805.10730: NLO+NLL cross sections, 4jSRb1, no error on the
            signal or from the simulation, and BDT cuts tuned on ATLAS's count, scaled down.
        confidence_level: Of every limit.
        luminosity_ifb: Project to this luminosity, for which there are no data.
        smooth: Replace the diboson background's spectra by fitted curves. By default only the
            shipped ones are.
        flat_uncertainty: Keep the search's one number for the signal's uncertainty, beside any
            variations that a run has filled.
    """

    paper_mode: bool = False
    confidence_level: float = 0.95
    luminosity_ifb: float | None = None
    smooth: bool | None = None
    flat_uncertainty: bool = True

    def __post_init__(self) -> None:
        if not _LOWEST_LEVEL <= self.confidence_level <= _HIGHEST_LEVEL:
            raise InputError(
                f"the confidence level is a fraction from {_LOWEST_LEVEL} to {_HIGHEST_LEVEL}, "
                f"not {self.confidence_level:g}"
            )
        if self.luminosity_ifb is not None and not _LEAST_IFB <= self.luminosity_ifb <= _MOST_IFB:
            raise InputError(
                f"the luminosity is in 1/fb, from {_LEAST_IFB} to {_MOST_IFB}, "
                f"not {self.luminosity_ifb:g}"
            )

    @property
    def level(self) -> float:
        """The CLs below which a signal is excluded."""
        return round(1 - self.confidence_level, 12)

    @property
    def order(self) -> str:
        """Of the tabulated cross sections."""
        return PAPER_ORDER if self.paper_mode else DEFAULT_ORDER

    def applied_to(self, search: Search) -> Search:
        """Return the search with the counts and the luminosity that these choices imply."""
        counts = search.counts
        for region, region_counts in counts.items():
            _validate_counts(f"region {region!r} of the {search.name} search", region_counts)
        if self.smooth is not None and counts:
            raise InputError(f"the {search.name} search has no smoothing")
        if self.paper_mode and search.name != RPV_SEARCH.name:
            raise InputError(f"the {search.name} search has no paper's mode")
        if self.paper_mode:
            counts = {r: dataclasses.replace(c, signal_uncertainty=0.0) for r, c in counts.items()}
        factor = (self.luminosity_ifb or search.luminosity_ifb) / search.luminosity_ifb
        if math.isclose(factor, 1):
            return dataclasses.replace(search, counts=counts)
        if self.paper_mode:
            raise InputError("the paper's mode rests on ATLAS's data: it has no other luminosity")
        return dataclasses.replace(
            search,
            luminosity_ifb=factor * search.luminosity_ifb,
            counts={region: one.scaled(factor).without_data() for region, one in counts.items()},
            has_data=False,
        )


def _validate_counts(context: str, counts: Counts) -> None:
    """Raise InputError for published numbers that no likelihood can be built from."""
    if not isinstance(counts.background_errors, Sized) or len(counts.background_errors) == 0:
        raise InputError(
            f"{context}: background_errors must be a tuple with the statistical error first, "
            f"got {counts.background_errors!r}"
        )
    yields = [("observed", counts.observed), ("background", counts.background)]
    for name, value in (*yields, *(("background_errors", e) for e in counts.background_errors)):
        if not 0 <= value < math.inf:
            raise InputError(f"{context}: {name} must be finite and at least 0, got {value}")
    if not 0 <= counts.signal_uncertainty < 1:
        raise InputError(
            f"{context}: signal_uncertainty must be a fraction in [0, 1), "
            f"got {counts.signal_uncertainty}"
        )
