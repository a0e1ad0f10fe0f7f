"""The counts that a user brings to the fit, and whether they suit the background."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from coffea_recast.processors.diboson.cuts import DIBOSON_SEARCH
from coffea_recast.processors.diboson.processor import RECORDED
from coffea_recast.processors.processed import Processed
from coffea_recast.recast.counting import Data
from coffea_recast.recast.diboson.spectra import Spectra, added, spectra_of, without_prong_tags
from coffea_recast.recast.normalization import Status, get_normalization
from coffea_recast.taggers.errors import InputError

# Free normalisations would hide a wrong luminosity, and leave the limit wrong by its factor.
_LARGEST_RATIO, _LARGEST_UNSTATED_RATIO = 2.0, 1.25
_NOISE_SIGMAS = 3
_SURELY_SOME = 10  # expected events, of which a channel that was recorded has at least one
STATE_LUMINOSITY = "give the data's luminosity_ifb in their metadata, or as --data-ifb"


@dataclass(frozen=True)
class Observed:
    """The datasets whose role is `data`."""

    samples: Sequence[Processed]
    stated_ifb: float | None

    @classmethod
    def among(cls, processed: Sequence[Processed]) -> Observed | None:
        """Find them, and their luminosity."""
        samples = [one for one in processed if one.dataset.metadata.role == "data"]
        stated = {one.dataset.metadata.luminosity_ifb for one in samples}
        if len(stated) > 1:
            raise InputError("give every dataset of data the same luminosity_ifb: that of them all")
        return cls(samples, *stated) if samples else None

    @property
    def luminosity_ifb(self) -> float:
        """The search's, unless the metadata say otherwise."""
        return self.stated_ifb or DIBOSON_SEARCH.luminosity_ifb

    @property
    def kind(self) -> Data:
        """Events with weights or generator truth, or without b tags, can only be simulated."""
        cutflows = [one.tally.cutflow for one in self.samples]
        real = all(c.events[c.steps.index(RECORDED)] == c.events[0] for c in cutflows)
        return "observed" if real else "pseudo_data"

    def counts(self, method: str, selection: str, background: Spectra) -> Spectra:
        """Return the channels that the data cover, or say how they differ from this background."""
        for normalization in map(get_normalization, self.samples):
            if normalization.status not in (Status.OK, Status.NO_EVENTS):
                raise InputError(f"the data cannot be fitted: {normalization.reason}")
        each = (spectra_of(one.tally.histograms, method, selection) for one in self.samples)
        counts = without_prong_tags(added(item for spectra in each for item in spectra.items()))
        ratio = _LARGEST_RATIO if self.stated_ifb else _LARGEST_UNSTATED_RATIO
        for leptons in (0, 1, 2):
            seen, mean = (_total(s, leptons) for s in (counts, background))
            # A signal can swell the signal regions, but hardly the control regions.
            swollen, usual = (_total(s, leptons, controls_only=True) for s in (counts, background))
            if seen[0] == 0 and mean[0] > _SURELY_SOME:
                counts = {r: one for r, one in counts.items() if r.leptons != leptons}
            elif _exceeds(mean, seen, ratio) or _exceeds(swollen, usual, ratio):
                raise InputError(
                    f"the data have {seen[0]:.0f} events with {leptons} leptons, where the "
                    f"background of {self.luminosity_ifb:g}/fb has {mean[0]:.0f}: check both, and "
                    + STATE_LUMINOSITY
                )
        if not any(one.values.any() for one in counts.values()):
            raise InputError("none of the data's events is selected")
        return counts


def _total(spectra: Spectra, leptons: int, *, controls_only: bool = False) -> tuple[float, float]:
    """Return a channel's events and their variance."""
    own = [
        one
        for region, one in spectra.items()
        if region.leptons == leptons and not (controls_only and region.kind == "sr")
    ]
    return sum(float(s.values.sum()) for s in own), sum(float(s.covariance.sum()) for s in own)


def _exceeds(larger: tuple[float, float], smaller: tuple[float, float], ratio: float) -> bool:
    noise = math.sqrt(larger[1] + ratio**2 * smaller[1] + abs(larger[0]))
    return larger[0] - ratio * smaller[0] > _NOISE_SIGMAS * noise
