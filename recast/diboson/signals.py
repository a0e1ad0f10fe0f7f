"""A resonance as one or more samples of its decays, and the cross section that is limited."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from coffea_recast.processors.diboson.regions import selection_for
from coffea_recast.processors.fileset import Dataset
from coffea_recast.processors.processed import Processed
from coffea_recast.recast.diboson.spectra import Spectra, added, changes_of, spectra_of
from coffea_recast.recast.normalization import get_cross_section
from coffea_recast.recast.summary import no_total, total_weight
from coffea_recast.taggers.errors import InputError

_SAME_XSEC = 1.2


class Hypothesis(NamedTuple):
    """What the samples of one resonance have in common."""

    resonance: str
    production: str | None
    mass: float | None

    @property
    def model(self) -> str:
        """A name without the mass."""
        return "_".join(filter(None, [self.resonance, self.production]))

    @property
    def name(self) -> str:
        """Such as `scalar_VBF_1000`."""
        return f"{self.model}_{self.mass:.12g}"


def by_hypothesis(datasets: Iterable[Dataset]) -> dict[Hypothesis, list[Dataset]]:
    """Group the signals. One without a `resonance` goes by its decay."""
    groups = defaultdict(list)
    for dataset in datasets:
        about = dataset.metadata
        if about.role == "signal":
            resonance = about.resonance or about.decay or "resonance"
            groups[Hypothesis(resonance, about.production, about.mass)].append(dataset)
    return dict(groups)


@dataclass(frozen=True)
class Resonance:
    """Samples, each with its share of the resonance's decays to the pairs that they cover."""

    samples: Sequence[Processed]
    shares: list[float]
    decays: list[str]

    @classmethod
    def of(cls, samples: Sequence[Processed]) -> Resonance:
        """Work out the shares, or say what the metadata lack."""
        about = [one.dataset.metadata for one in samples]
        for one in (one for one in samples if total_weight(one) <= 0):
            raise InputError(no_total(one))
        fractions = [m.branching_fraction for m in about if m.branching_fraction and m.decay]
        if len(fractions) < len(about):
            raise InputError(
                "it is not known which decays the sample holds: give decay (WW, WZ or ZZ), and "
                "branching_fraction, the sample's share of all decays of that pair"
            )
        states = {(m.decay, m.final_state) for m in about if m.final_state}
        if len(about) > 1 and len(states) < len(about):
            raise InputError("to be combined, each sample needs a final_state of its own")
        pairs = {str(m.decay): m.decay_share or 0 for m in about}
        if len(pairs) == 1:
            return cls(samples, fractions, list(pairs))
        if "WZ" in pairs or any(m.decay_share != pairs[str(m.decay)] for m in about):
            raise InputError("only WW and ZZ can be combined, and each needs one decay_share")
        total = sum(pairs.values())
        shares = [f * pairs[str(m.decay)] / total for f, m in zip(fractions, about, strict=True)]
        return cls(samples, shares, sorted(pairs))

    @property
    def selection(self) -> str:
        """Whose regions are fitted."""
        return selection_for(self.decays[0])

    def xsec_pb(self) -> tuple[float | None, str | None]:
        """Return production times the branching ratio to the `decays`, or why it is not known."""
        cross_sections = [get_cross_section(sample) for sample in self.samples]
        own = [cross_section.xsec_pb or 0 for cross_section in cross_sections]
        implied = [xsec / share for xsec, share in zip(own, self.shares, strict=True)]
        if not all(own):
            return None, cross_sections[own.index(0)].reason
        if max(implied) > _SAME_XSEC * min(implied):
            return None, (
                f"the samples' xsec_pb imply from {min(implied):.3g} to {max(implied):.3g} pb for "
                "the resonance, so there is no CLs: give each its own, with its branching ratios"
            )
        return sum(own) / sum(self.shares), None

    def spectra(self, method: str) -> Spectra:
        """Return the share of all those decays that ends up in each bin."""
        return added(
            (region, spectrum * (share / total_weight(one)))
            for one, share in zip(self.samples, self.shares, strict=True)
            for region, spectrum in spectra_of(
                one.tally.histograms, method, self.selection, changes_of(one)
            ).items()
        )
