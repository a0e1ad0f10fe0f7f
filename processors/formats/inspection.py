"""What a file's first events show of how they were simulated, reconstructed and skimmed."""

import contextlib
import re

import awkward as ak
import numpy as np

from coffea_recast.processors.formats import completeness, delphes, nanoaod, objects, physlite
from coffea_recast.processors.formats.branch_maps import DIRECTION, Collection
from coffea_recast.processors.formats.detectors import get_experiment, identify_detector
from coffea_recast.processors.formats.lifetimes import describe_long_lived
from coffea_recast.processors.formats.pileup import describe_pileup
from coffea_recast.processors.formats.source import Source
from coffea_recast.processors.formats.truth_flavour import FlavourSource, choose_flavour_source
from coffea_recast.taggers.errors import BadValuesError

_UNUSED_FIELDS = ("mass", "charge", "pid")
_GROOMING_BY_NAME = {
    "soft drop": re.compile(r"soft_?drop|[._]m_?sd$|sd_?mass", re.IGNORECASE),
    "trimmed": re.compile("trim", re.IGNORECASE),
    "pruned": re.compile("prun", re.IGNORECASE),
}


def inspect_events(
    source: Source, particles: list[Collection], large_jets: Collection | None
) -> dict[str, str | None]:
    """Return the fields of `Origin` that decide which data the events can be compared with."""
    columns = source.columns
    records = _read_particles(source, particles)
    truth_name = (source.branches.get("partons") or {}).get("name", "Particle")
    conditions = {
        "detector": _get_detector(source),
        "grooming": _identify_grooming(source, large_jets) if large_jets else None,
        "long_lived": describe_long_lived(columns, truth_name),
    }
    if source.own.get("pileup"):
        conditions["pileup"] = "as declared"
    elif source.own.get("pileup") is None:
        conditions["pileup"] = describe_pileup(columns, records)
    if source.format is delphes and "weight" not in source.own:
        conditions["likely_weight"] = delphes.find_likely_nominal_weight(columns)
    # A format's own particles are whole, or else `has_whole_events` has set them aside.
    is_mapped = records is not None and "particles" in source.own
    if is_mapped and _has_empty_jets(source, particles):
        conditions["missing_particles"] = "stored jets have under half of their pT in particles"
    return conditions


def has_whole_events(source: Source, candidates: Collection) -> bool:
    """Tell whether PFNano has all candidates. It may keep those of all or some jets only."""
    part = source.resolved("particles", DIRECTION, ("puppi",), candidates)
    particles = _read_particles(source, [part])
    if particles is None or not len(particles):
        return True
    jets = [_read_directions(source, key) for key in ("jets", "large_jets")]
    all_jets = ak.concatenate([particles[:, :0], *(x for x in jets if x is not None)], axis=1)
    # Without a stored MET, a true one cannot be told from dropped jets.
    missing_momentum = np.zeros((len(particles), 2))
    for name in nanoaod.MET_NAMES:
        if f"{name}_pt" in source.columns and f"{name}_phi" in source.columns:
            pt, phi = (ak.to_numpy(ak.ravel(source.columns[f"{name}_{f}"])) for f in ("pt", "phi"))
            missing_momentum = np.transpose([pt * np.cos(phi), pt * np.sin(phi)])
    is_whole = completeness.is_whole(particles, all_jets, missing_momentum)
    return is_whole and not _has_empty_jets(source, [part])


def find_flavour_source(source: Source) -> FlavourSource | None:
    """Return what gives the true flavour of the jets, or None if nothing does."""
    truth = source.resolve_if_present("partons", ("pid", *DIRECTION))
    jets = source.resolve_if_present("jets", ("eta", "phi", "flavour"))
    # Elsewhere, 0 is the label of light jets.
    is_delphes_label = jets is not None and jets["flavour"].endswith(".Flavor")
    if truth is None and not is_delphes_label:
        return FlavourSource.STORED_JETS
    try:
        return choose_flavour_source(
            objects.read(source.columns, truth) if truth else None,
            objects.read(source.columns, jets) if jets else None,
        )
    except BadValuesError:  # reported with the range of events when they are processed
        return FlavourSource.QUARKS if truth else FlavourSource.STORED_JETS


def _get_detector(source: Source) -> str | None:
    detector = "ATLAS" if source.format is physlite else identify_detector(source.columns)
    declared: str | None = source.own.get("experiment")
    if not declared or (detector and get_experiment(detector) == declared):
        return detector
    return f"{declared} (declared; the file shows {detector})" if detector else declared


def _identify_grooming(source: Source, large_jets: Collection) -> str | None:
    if declared := source.branches["large_jets"].get("grooming"):
        return str(declared)
    mass_branch = large_jets.get("mass") or large_jets["energy"]
    if "trimmed" in large_jets:
        energies = ak.ravel(source.columns[large_jets["trimmed"]]["fE"])
        if ak.any(energies > 0) or not len(energies):
            return "trimmed"
    for grooming, pattern in _GROOMING_BY_NAME.items():
        if pattern.search(mass_branch):
            return grooming
    if source.format is physlite and "LargeRJets" in mass_branch:
        return "soft drop"
    is_ungroomed = source.format is delphes or mass_branch in ("FatJet_mass", "FatJet.mass")
    return "none" if is_ungroomed else None


def _read_directions(source: Source, key: str) -> ak.Array | None:
    collection = source.resolve_if_present(key, DIRECTION)
    return _read_particles(source, [collection] if collection else [])


def _read_particles(source: Source, parts: list[Collection]) -> ak.Array | None:
    """Return the finite directions of these collections, or None if they cannot be read."""
    with contextlib.suppress(BadValuesError):  # reported when the events are processed
        records = []
        for part in parts:
            all_fields = objects.read(source.columns, part | dict.fromkeys(_UNUSED_FIELDS))
            fields = {name: all_fields.fields[name].astype(float) for name in DIRECTION}
            is_finite = np.isfinite(list(fields.values())).all(axis=0)
            records.append(objects.Objects(all_fields.offsets, fields).kept(is_finite).records())
        if records:
            return ak.concatenate(records, axis=1)
    return None


def _has_empty_jets(source: Source, parts: list[Collection]) -> bool:
    jets = _read_directions(source, "jets")
    # Stored jets may be made of candidates that PUPPI removes.
    particles = _read_particles(source, [part | {"puppi": None} for part in parts])
    if jets is None or particles is None:
        return False
    return completeness.has_empty_jets(particles, jets)
