"""A detector's figures. `atlas.json` holds those of the ATLAS card of Delphes 3.5.1."""

import itertools
import json
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
import pydantic
from pydantic import AfterValidator, Field, NonNegativeFloat, PositiveFloat, PositiveInt

from coffea_recast.taggers.compiled import Floats, Ints
from coffea_recast.taggers.errors import InputError


class _Figures(pydantic.BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    pass


class _Band(_Figures, frozen=True):
    eta_up_to: PositiveFloat


def _rising(entries: Sequence[Any]) -> Sequence[Any]:
    edges = [entry.eta_up_to if isinstance(entry, _Band) else entry for entry in entries]
    if not edges or any(low >= high for low, high in itertools.pairwise(edges)):
        raise ValueError("needs at least one edge, and edges in rising order")
    return entries


type _Rising[Entry] = Annotated[tuple[Entry, ...], AfterValidator(_rising)]
_Fraction = Annotated[float, Field(ge=0, le=1)]


class Efficiency(_Figures, frozen=True):
    """A probability, with a row for each band of |eta| and a column for each of pT. 0 outside."""

    eta_up_to: _Rising[PositiveFloat]
    pt_above: _Rising[NonNegativeFloat]
    values: tuple[tuple[_Fraction, ...], ...]

    @pydantic.model_validator(mode="after")
    def _check_shape(self) -> Self:
        if [len(row) for row in self.values] != [len(self.pt_above)] * len(self.eta_up_to):
            raise ValueError("values needs a row per eta_up_to and a column per pt_above")
        return self

    def __call__(self, pt: Floats, eta: Floats) -> Floats:
        """Return the probability for each particle."""
        table: Floats = np.pad(np.array(self.values), [(0, 1), (1, 0)])
        return table[bands(self.eta_up_to, np.abs(eta)), bands(self.pt_above, pt)]


def bands(edges: Sequence[float], values: Floats) -> Ints:
    """Return how many edges lie below each value. For a few edges this beats a binary search."""
    below = np.zeros(len(values), np.int32)
    for edge in edges:
        below += values > edge
    return below


class TrackResolution(_Band, frozen=True):
    """(sigma / pT)^2 = constant^2 + (per_gev pT)^2."""

    constant: NonNegativeFloat
    per_gev: NonNegativeFloat


class Tracking(_Figures, frozen=True):
    """How well one kind of charged particle is tracked."""

    efficiency: Efficiency
    resolution: _Rising[TrackResolution]


class Cells(_Band, frozen=True):
    """Equal rings from the previous band's edge, mirrored to negative eta."""

    rings: PositiveInt
    phi_cells: PositiveInt


class EnergyResolution(_Band, frozen=True):
    """sigma^2 = (constant E)^2 + stochastic^2 E + noise^2."""

    constant: NonNegativeFloat
    stochastic: NonNegativeFloat
    noise: NonNegativeFloat


class Calorimeter(_Figures, frozen=True):
    """One layer of cells. Its two thresholds hold for towers and for neutral excesses."""

    cells: _Rising[Cells]
    resolution: _Rising[EnergyResolution]
    min_energy: NonNegativeFloat
    min_significance: NonNegativeFloat


class Identification(_Figures, frozen=True):
    """An efficiency, and a ceiling on the pT in a cone over the candidate's own."""

    efficiency: Efficiency
    cone: NonNegativeFloat
    cone_min_pt: NonNegativeFloat
    max_ratio: NonNegativeFloat


class Jets(_Figures, frozen=True):
    """Anti-kt jets, scaled by sqrt(1 + (scale_offset - scale_slope |eta|)^2 / pT)."""

    radius: Annotated[float, Field(gt=0, le=10)]
    min_pt: PositiveFloat
    scale_offset: float
    scale_slope: float
    flavour_cone: NonNegativeFloat
    parton_min_pt: NonNegativeFloat
    parton_max_eta: NonNegativeFloat


class Detector(_Figures, frozen=True):
    """Every figure of the detector response."""

    field_tesla: float
    radius_m: PositiveFloat
    half_length_m: PositiveFloat
    hadron_tracks: Tracking
    electron_tracks: Tracking
    muon_tracks: Tracking
    ecal: Calorimeter
    hcal: Calorimeter
    energy_fractions: dict[PositiveInt, tuple[_Fraction, _Fraction]]
    """The shares left in ECal and HCal, by |PDG id|. Hadrons not listed go wholly to HCal."""
    photons: Identification
    electrons: Identification
    muons: Identification
    jets: Jets

    @property
    def name(self) -> str:
        """The label that output files carry."""
        return "ATLAS" if self == self.load() else "ATLAS (modified)"

    @classmethod
    def load(cls, changes: Path | None = None) -> Self:
        """Return the ATLAS figures, with those replaced that a JSON file names.

        Example:
            >>> Detector.load().field_tesla
            2.0
        """
        figures = json.loads((resources.files(__package__) / "atlas.json").read_text())
        try:
            if changes is not None:
                figures = _overlay(figures, json.loads(changes.read_bytes()))
            return cls.model_validate(figures)
        except pydantic.ValidationError as error:
            problem = error.errors()[0]
            place = ".".join(map(str, problem["loc"]))
            raise InputError(f"{changes}: {place}: {problem['msg']}") from None
        except (OSError, ValueError) as error:
            raise InputError(f"cannot read the detector file {changes}: {error}") from None


def _overlay(base: Any, changes: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    return base | {key: _overlay(base.get(key), value) for key, value in changes.items()}
