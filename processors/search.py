"""What every cut-and-count search publishes."""

import dataclasses
import math
from dataclasses import dataclass
from typing import NamedTuple

_LARGEST_SPREAD = 0.95


class Variation(NamedTuple):
    """The factors on a yield at +1 and -1 sigma of a nuisance parameter."""

    name: str
    up: float
    down: float


@dataclass(frozen=True)
class Counts:
    """A signal region's published yields."""

    observed: float
    background: float
    background_errors: tuple[float, ...]
    """Independent components, in events. The first is statistical."""
    signal_uncertainty: float
    """Relative."""
    signal_variations: tuple[Variation, ...] = ()
    background_variations: tuple[Variation, ...] = ()
    """Both are from simulation, and add to the published uncertainties."""

    def scaled(self, factor: float) -> Counts:
        """Scale the counts and their errors, the statistical one by the factor's square root."""
        statistical, *others = self.background_errors
        errors = statistical * math.sqrt(factor), *(error * factor for error in others)
        observed, background = self.observed * factor, self.background * factor
        return dataclasses.replace(
            self, observed=observed, background=background, background_errors=errors
        )

    def folded(self) -> Counts:
        """Add the larger side of each variation to the two uncertainties, in quadrature."""
        on_signal, on_background = (
            [max(abs(one.up - 1), abs(one.down - 1)) for one in variations]
            for variations in (self.signal_variations, self.background_variations)
        )
        errors = *self.background_errors, *(self.background * size for size in on_background)
        spread = min(math.hypot(self.signal_uncertainty, *on_signal), _LARGEST_SPREAD)
        return Counts(self.observed, self.background, errors, spread)

    def without_data(self) -> Counts:
        """Put the expected background in the place of the observed count."""
        return dataclasses.replace(self, observed=self.background)


@dataclass(frozen=True)
class Search:
    """The data that a selection was applied to, and what was found in each signal region."""

    name: str
    citation: str
    sqrt_s: float
    luminosity_ifb: float
    counts: dict[str, Counts]
    caveat: str = ""
    """What is to be said beside every limit."""
    has_data: bool = True
    """False for a projection, whose counts nobody has observed."""
    experiment: str = "ATLAS"
    """Only events of its detector can be compared with the counts."""
    grooming: str | None = None
    """Of its large-R jets. By default "trimmed" for ATLAS, and any for other experiments."""
    is_prompt: bool = True
    """False if the selection and the input files describe displaced decays too."""

    def get_grooming(self) -> str | None:
        """Return the grooming that stored large-R jets must have, or None if any will do."""
        return self.grooming or ("trimmed" if self.experiment == "ATLAS" else None)
