"""The properties of particles beyond the Standard Model, as a file or the generator states them."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, TypedDict

import numpy as np

from coffea_recast.simulation.extra import require
from coffea_recast.taggers.compiled import Bools, Floats, Ints

MAX_PROMPT_CTAU_MM = 1.0
# At 1 km, at most about 1% of the decays lie inside the detector.
MIN_STABLE_CTAU_MM = 1e6
_ELEMENTARY_IDS = frozenset((*range(1, 7), *range(11, 17), *range(21, 26)))
_GENERATOR_INTERNAL_IDS = range(81, 101)
_MIN_NUCLEUS_ID = 1_000_000_000


@dataclass(frozen=True)
class Species:
    """A new particle. `charge` is that of the positive PDG id, in units of e; None if unknown."""

    pdg_id: int
    name: str
    charge: float | None
    is_colored: bool
    ctau_mm: float = 0.0
    """The mean proper decay length; 0 if there is no decay, or none near the detector."""
    is_stable: bool = False
    """Whether the events have it in their final state."""

    @property
    def is_invisible(self) -> bool:
        """Whether it is known to be neutral and colourless."""
        return self.charge == 0 and not self.is_colored

    @property
    def is_long_lived(self) -> bool:
        """Whether its signature is outside the scope of a search for prompt decays."""
        is_visible = bool(self.charge) or self.is_colored
        return self.ctau_mm > MAX_PROMPT_CTAU_MM or (self.is_stable and is_visible)


class LongLivedParticle(TypedDict):
    """An entry of a file's `long_lived_particles`. `ctau_mm` is None for a stable particle."""

    pdg_id: int
    name: str
    ctau_mm: float | None


def list_long_lived(species: Iterable[Species]) -> list[LongLivedParticle]:
    """Return one entry per long-lived PDG id, with the longest decay length found for it."""
    long_lived = sorted(
        (entry for entry in species if entry.is_long_lived),
        key=lambda entry: (entry.pdg_id, entry.ctau_mm),
    )
    return [
        {
            "pdg_id": entry.pdg_id,
            "name": entry.name,
            "ctau_mm": entry.ctau_mm if entry.ctau_mm > MAX_PROMPT_CTAU_MM else None,
        }
        for entry in {entry.pdg_id: entry for entry in long_lived}.values()
    ]


@functools.cache
def get_default_pythia() -> Any:
    """Return a Pythia with default settings and particle data. Callers must not modify it."""
    return require("pythia8mc").Pythia("", False)


@functools.cache
def is_standard_model(pdg_id: int) -> bool:
    """Return whether the id is that of a known elementary particle, hadron, diquark or nucleus."""
    pdg_id = abs(pdg_id)
    if pdg_id in _ELEMENTARY_IDS or pdg_id in _GENERATOR_INTERNAL_IDS or pdg_id >= _MIN_NUCLEUS_ID:
        return True
    table = get_default_pythia().particleData
    return bool(table.isHadron(pdg_id) or table.isDiquark(pdg_id) or table.isOctetHadron(pdg_id))


def find_species(
    pid: Ints, is_stable: Bools, ctau_mm: Floats, table: Any = None
) -> tuple[Species, ...]:
    """Return the new particles in a batch of generator records.

    Args:
        pid: Each particle's PDG id.
        is_stable: Which particles are in the final state.
        ctau_mm: Each particle's proper decay length, or NaN if it does not decay.
        table: The `ParticleData` of the Pythia that generated the events. Without one, charge and
            colour are Pythia's defaults, and lifetimes come from `ctau_mm` alone.
    """
    species = []
    abs_pid = np.abs(pid)
    for pdg_id in np.unique(abs_pid).tolist():
        if is_standard_model(pdg_id):
            continue
        is_selected = abs_pid == pdg_id
        lengths_mm = ctau_mm[is_selected & ~np.isnan(ctau_mm)]
        mean_ctau_mm = float(lengths_mm.mean()) if len(lengths_mm) else 0.0
        # An LHE file can state lifetimes event by event, with no width in its header.
        nominal_ctau_mm = (table and table.tau0(pdg_id)) or mean_ctau_mm
        entry = _look_up_species(
            table or get_default_pythia().particleData,
            pdg_id,
            ctau_mm=nominal_ctau_mm,
            is_stable=bool(is_stable[is_selected].any()),
        )
        # An LHE file can also decay a long-lived particle at the origin.
        decays_promptly = len(lengths_mm) > 0 and mean_ctau_mm <= MAX_PROMPT_CTAU_MM
        if entry.is_invisible and nominal_ctau_mm > MIN_STABLE_CTAU_MM and not decays_promptly:
            entry = replace(entry, ctau_mm=0.0)
        species.append(entry)
    return tuple(species)


def _look_up_species(table: Any, pdg_id: int, *, ctau_mm: float, is_stable: bool) -> Species:
    """Return a species with the name, charge and colour in `table`, a Pythia `ParticleData`."""
    if not table.isParticle(pdg_id):
        return Species(pdg_id, f"PDG id {pdg_id}", None, False, ctau_mm, is_stable)
    name = table.name(pdg_id)
    is_r_hadron = 1_000_100 < pdg_id < 1_100_000
    is_colored = table.colType(pdg_id) != 0 or is_r_hadron
    return Species(pdg_id, name, table.charge(pdg_id), is_colored, ctau_mm, is_stable)
