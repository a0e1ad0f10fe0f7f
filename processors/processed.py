"""A dataset once it has been read."""

import math
from dataclasses import dataclass, field
from typing import Any

from coffea_recast.processors.fileset import Dataset
from coffea_recast.processors.formats import delphes
from coffea_recast.processors.formats.layout import RECLUSTERED, Origin
from coffea_recast.processors.formats.source import FLAT
from coffea_recast.processors.sample_evidence import SampleEvidence
from coffea_recast.processors.tally import Tally


@dataclass(frozen=True)
class Lost:
    """Events that were skipped. Without a `stop`, it is a whole file of unknown length."""

    file: str
    start: int
    stop: int | None
    reason: str


@dataclass(frozen=True)
class Processed:
    """A dataset with its sums."""

    dataset: Dataset
    tally: Tally
    sqrt_s: float | None
    """From the files' beam particles or the metadata, if either gives it."""
    origins: tuple[Origin, ...] = ()
    """Each way in which its files were read."""
    lost: tuple[Lost, ...] = ()
    provenance: dict[str, Any] = field(default_factory=dict)
    """The versions, the processor's settings, a stamp of each file, and the `evidence`."""
    default_sqrt_s: float | None = None
    """The search's collision energy, once the dataset is analysed."""

    @property
    def evidence(self) -> SampleEvidence:
        """What the files show about their sample. Results of version 0.1.0 record none."""
        return SampleEvidence(**self.provenance.get("evidence", {}))

    @property
    def sum_weights(self) -> float:
        """Of the events that were read."""
        return float(self.tally.cutflow.sum_weights[0])

    @property
    def effective_sqrt_s(self) -> float | None:
        """The known collision energy, else the search's where that is safe to assume."""
        return None if self.lacks_energy else self.sqrt_s or self.default_sqrt_s

    @property
    def jets(self) -> str:
        """The same for two datasets whose jets can be compared."""
        kinds = {
            one.jets if one.jets == RECLUSTERED else f"{one.jets} with b tags from {one.b_tags}"
            for one in self.origins
        }
        return " and ".join(sorted(kinds)) or RECLUSTERED

    @property
    def lacks_energy(self) -> bool:
        """Whether sqrt(s) is neither known nor safe to assume: experiments have two."""
        assumed = all(origin.format in (delphes.NAME, FLAT) for origin in self.origins)
        return self.sqrt_s is None and not assumed


def same_energy(first: float, second: float) -> bool:
    """Tell whether two collision energies agree, but for rounding."""
    return math.isclose(first, second, rel_tol=1e-3)
