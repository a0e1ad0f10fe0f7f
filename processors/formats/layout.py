"""Which branches of a file a processor reads, or which one is missing."""

import dataclasses
import re
from dataclasses import dataclass
from typing import Any

import awkward as ak
import numpy as np

from coffea_recast.processors.formats import (
    branch_maps,
    delphes,
    generator_weights,
    inspection,
    nanoaod,
    physlite,
)
from coffea_recast.processors.formats.branch_maps import (
    DIRECTION,
    GEV_PER,
    Collection,
    find,
)
from coffea_recast.processors.formats.columns import Columns, branch_name
from coffea_recast.processors.formats.source import HOW, Source
from coffea_recast.processors.formats.truth_flavour import FlavourSource
from coffea_recast.taggers.errors import InputError

RECLUSTERED = "reclustered"
UNKNOWN_FLAVOUR = "unknown: no true flavour"
_RATES = "rates by true flavour"
_RATE_LABELS = {
    FlavourSource.HADRONS.name: f"{_RATES} of hadrons",
    UNKNOWN_FLAVOUR: UNKNOWN_FLAVOUR,
    None: "none",
}
_INDEXED_BRANCH = re.compile(r"(.+)\[(\d+)\]")
# The median pT in GeV lies between these, and with the wrong unit it does not.
_USUAL_PT = {"particles": (0.05, 100), "constituents": (0.05, 200)}
_USUAL_OBJECT_PT, _FEWEST_FOR_A_MEDIAN, _PROBED_EVENTS = (2, 5000), 3, 100


@dataclass(frozen=True)
class Needs:
    """What a processor reads, beside weights, jets or their particles, and b tags."""

    charge: bool = False
    """Of the particles."""
    constituents: bool = False
    """Those of stored large jets, if there are any."""
    large_jets: bool = True
    """Stored ones, where there are no particles."""
    particles: bool = False
    """Stored jets will not do."""
    decays: bool = False
    """The truth particles that `Events.decaying` finds."""
    leptons: bool = False
    """Electrons, muons and missing momentum."""
    is_data: bool = False
    """No weight is required, and stored b tags are preferred to the flavour."""
    tag_efficiency: float = 0.7
    """For b jets. It picks the working point, where a format has several."""
    variations: tuple[str, ...] = ()
    """The generator's "scale" and "pdf" weights, if there are any."""
    b_tags: bool = True
    """False if the processor uses none, so that files need neither scores nor a true flavour."""
    overlap_removal: bool = True
    """Jets that are mostly an isolated electron or muon are dropped, where the file has those."""


@dataclass(frozen=True)
class Origin:
    """How a file was read, as its result records it."""

    format: str
    jets: str
    """`RECLUSTERED`, or which stored ones."""
    experiment: str | None
    lacks_constituents: bool
    """Whether a tagger wanted those of stored jets, and found none."""
    weight: str | None
    b_tags: str
    # Results of earlier versions lack the fields below.
    detector: str | None = None
    """Where the file shows it or the user declares it. The first word names the experiment."""
    grooming: str | None = None
    """Of stored large-R jets, if they are read and the file shows it."""
    pileup: str | None = None
    """The evidence for pile-up that has not been removed."""
    missing_particles: str | None = None
    """The evidence that the particles are not those of whole events."""
    long_lived: str | None = None
    """The evidence for a new particle that does not decay promptly."""
    likely_weight: str | None = None
    """The entry that looks like the nominal weight, if `weight` looks like a variation of it."""

    @property
    def is_usual(self) -> bool:
        """Whether it is a Delphes file with particles, in which nothing stands against a limit."""
        is_ordinary = not (
            self.pileup or self.missing_particles or self.long_lived or self.likely_weight
        )
        is_atlas = (self.detector or "ATLAS").startswith("ATLAS")
        has_particles = self.format == delphes.NAME and self.jets == RECLUSTERED
        return has_particles and is_atlas and is_ordinary and self.b_tags != UNKNOWN_FLAVOUR

    def __str__(self) -> str:
        lacking = ", with no constituents for the CNN or tau32" if self.lacks_constituents else ""
        fields = {
            "detector": self.detector or "unidentified",
            "weight": self.weight or "none",
            "likely nominal weight": self.likely_weight,
            "b tags": self.b_tags,
            "jets": self.jets + lacking,
            "grooming": self.grooming,
            "pile-up": self.pileup,
            "missing particles": self.missing_particles,
            "long-lived": self.long_lived,
        }
        return "; ".join([self.format, *(f"{key}: {text}" for key, text in fields.items() if text)])


@dataclass(frozen=True)
class Layout:
    """A branch map that states each branch to be read, and no other. It holds only JSON's types."""

    format: str
    experiment: str | None
    weight: str | None
    particles: list[Collection]
    collections: dict[str, Collection]
    signs_of_truth: list[str]
    lacks_constituents: bool
    variations: dict[str, generator_weights.Weights]
    weight_entry: int = 0
    """The index of the nominal weight, where its branch holds a list."""
    flavour_source: str | None = None
    """The name of a `FlavourSource`, or `UNKNOWN_FLAVOUR`. None where no true flavour is used."""
    overlap_removal: bool = False
    conditions: dict[str, str | None] = dataclasses.field(default_factory=dict)
    """Further fields of the `Origin`."""

    @property
    def branches(self) -> list[str]:
        """The names of all."""
        parts = [*self.particles, *self.collections.values()]
        names = [name for part in parts for name in branch_maps.branches_of(part)]
        names += [weights["branch"] for weights in self.variations.values()]
        return list(dict.fromkeys(filter(None, [self.weight, *names, *self.signs_of_truth])))

    @property
    def origin(self) -> Origin:
        """What a user has to know of it."""
        jets = self.collections.get("jets", {})
        large = self.collections.get("large_jets", jets)
        tags = jets.get("btag_bits") or _RATE_LABELS.get(self.flavour_source, _RATES)
        if tagger := jets.get("btag"):
            label = tagger if isinstance(tagger, str) else physlite.get_tagger_label(tagger)
            tags = f"{label} > {jets['btag_cut']:g}"
        return Origin(
            self.format,
            RECLUSTERED if self.particles else f"stored ({large.get('mass') or large['energy']})",
            self.experiment,
            self.lacks_constituents,
            f"{self.weight}[{self.weight_entry}]" if self.weight_entry else self.weight,
            tags,
            **self.conditions,
        )


def resolve(columns: Columns, own: Any, needs: Needs, *, inspect: bool = True) -> Layout:
    """Find what a processor needs in a table, given the user's branch map if there is one.

    With `inspect`, the first events are also examined for what the `Origin` records.
    """
    columns = columns.limit_events(_PROBED_EVENTS)
    source = Source.of(columns, own, needs.tag_efficiency)
    particles = _particles(source, needs)
    collections = _large_jets(source, needs) if needs.large_jets and not particles else {}
    tag_collections, flavour_source = _resolve_b_tags(source, needs, stored_jets=not particles)
    collections |= tag_collections
    if needs.overlap_removal:
        leptons = {key: source.resolve_if_present(key, DIRECTION) for key in ("electrons", "muons")}
        collections |= {key: collection for key, collection in leptons.items() if collection}
    if needs.leptons:
        collections["met"] = source.resolved("met", ("pt", "phi"))
        collections |= {key: source.resolved(key, DIRECTION) for key in ("electrons", "muons")}
        if not particles and source.branches.get("track_met"):
            collections["track_met"] = source.resolved("track_met", ("pt", "phi"))
    for key, collection in [*collections.items(), *(("particles", part) for part in particles)]:
        if "pt" in collection and key != "partons" and {key, "unit"} & source.own.keys():
            _check_unit(columns, key, collection)
    signs = []
    if needs.is_data:
        flavour = find(columns, source.branches.get("jets") or {}, "flavour")
        signs = [*getattr(source.format, "SIGNS_OF_TRUTH", ()), *filter(None, [flavour])]
    weight, weight_entry = _resolve_weight(source, needs)
    large_jets = collections.get("large_jets")
    return Layout(
        source.name,
        source.branches.get("experiment"),
        weight,
        particles,
        collections,
        [name for name in signs if name in columns],
        needs.constituents and not particles and "constituents" not in collections,
        {} if needs.is_data else _variations(source, needs, (weight, weight_entry)),
        weight_entry,
        flavour_source,
        needs.overlap_removal,
        inspection.inspect_events(source, particles, large_jets) if inspect else {},
    )


def _check_unit(columns: Columns, key: str, collection: Collection) -> None:
    pt = ak.to_numpy(ak.ravel(columns[collection["pt"]]))
    pt = pt[pt > 0] * GEV_PER[collection["unit"]]
    low, high = _USUAL_PT.get(key, _USUAL_OBJECT_PT)
    if len(pt) >= _FEWEST_FOR_A_MEDIAN and not low < np.median(pt) < high:
        raise InputError(
            f"read in {collection['unit']}, {collection['pt']} has a median of "
            f"{np.median(pt):.3g} GeV: give the right unit, GeV or MeV, {HOW}"
        )


def _resolve_weight(source: Source, needs: Needs) -> tuple[str | None, int]:
    """Return the branch of the nominal weight, and its index as in `Weight.Weight[2]`."""
    columns, name = source.columns, source.branches.get("weight")
    if needs.is_data and "weight" not in source.own:
        return columns.first(filter(None, [name])), 0
    if "weight" not in source.branches:
        raise InputError(f"name the generator's weight {HOW}, or set it to null for none")
    if not name or name in columns or not (indexed := _INDEXED_BRANCH.fullmatch(name)):
        return name and branch_name(columns.path(name)), 0
    branch, entry = branch_name(columns.path(indexed[1])), int(indexed[2])
    values = columns[branch]
    if values.ndim != 2:
        raise InputError(f"the weight is {name}, but {branch} holds no list for each event")
    if len(values) and entry >= (count := ak.max(ak.num(values))):
        raise InputError(f"the weight is {name}, but {branch} has {count} entries, counted from 0")
    return branch, entry


def _variations(
    source: Source, needs: Needs, nominal: tuple[str | None, int]
) -> dict[str, generator_weights.Weights]:
    found = {}
    for kind in needs.variations:
        stated = source.branches.get(generator_weights.KEYS[kind])
        if weights := stated and generator_weights.resolve(source.columns, kind, stated, nominal):
            found[kind] = weights
    return found


def _particles(source: Source, needs: Needs) -> list[Collection]:
    parts, resolved = source.branches.get("particles") or [], []
    if parts and source.format is nanoaod and "particles" not in source.own:
        parts = parts if inspection.has_whole_events(source, parts[0]) else []
    if needs.particles and not parts:
        raise InputError(f"this {source.name} file lacks the particles of whole events")
    for part in parts:
        if find(source.columns, part, "status"):
            raise InputError(f"{part.get('name')} is a generator's record, with decayed particles")
        charge = find(source.columns, part, "charge")
        recovers_electrons = (needs.leptons or needs.overlap_removal) and source.format is delphes
        wanted = {
            "charge": needs.charge,
            "pid": recovers_electrons or (needs.charge and not charge),
        }
        optional = "mass", "puppi", *(field for field in wanted if wanted[field])
        resolved.append(source.resolved("particles", DIRECTION, optional, part))
    if parts and needs.charge and not any({"charge", "pid"} & one.keys() for one in resolved):
        source.refuse(
            "particles", parts[0], "charge", ", or pass --no-taggers" * (not needs.leptons)
        )
    return resolved


def _large_jets(source: Source, needs: Needs) -> dict[str, Collection]:
    if not source.branches.get("large_jets"):
        raise InputError(
            "this is not Delphes, NanoAOD or PHYSLITE, so we know no branch with large jets or "
            f"particles: name the large_jets or the particles {HOW}"
        )
    optional = ("d2", "trimmed") if needs.leptons else ("trimmed",)
    found = {"large_jets": source.resolved("large_jets", (*DIRECTION, "mass"), optional)}
    if needs.constituents and (constituents := source.constituents(None)):
        if not {"charge", "pid"} & constituents.keys():
            source.refuse("constituents", {}, "charge", ", or pass --no-taggers")
        found["constituents"] = constituents
    return found


def _resolve_b_tags(
    source: Source, needs: Needs, *, stored_jets: bool
) -> tuple[dict[str, Collection], str | None]:
    """Return the truth record and the small-R jets as needed, and the `flavour_source`.

    Real scores come first, then the stored tags of data, then the true flavour.
    """
    collections, flavour_source = {}, None
    jets = source.branches.get("jets") or {}
    tag_field = None
    if needs.b_tags and jets.get("btag"):
        tag_field = "btag"
    elif needs.b_tags and needs.is_data and find(source.columns, jets, "btag_bits"):
        tag_field = "btag_bits"
    elif needs.b_tags:
        chosen = inspection.find_flavour_source(source)
        flavour_source = chosen.name if chosen else UNKNOWN_FLAVOUR
        truth = source.resolve_if_present("partons", ("pid", *DIRECTION))
        if truth and chosen is not FlavourSource.STORED_JETS:
            collections["partons"] = truth
        else:
            tag_field = "flavour"
    if needs.decays:
        if not source.resolve_if_present("partons", ("pid", *DIRECTION)):
            raise InputError(
                "the tree has no truth particles to match jets to: if each event's hardest jets "
                "are neutralinos, pass --no-truth-matching"
            )
        required = ("pid", *DIRECTION, "status")
        collections["partons"] = source.resolved("partons", required, ("daughter",))
    fields = (*DIRECTION, "mass") if stored_jets else ("eta", "phi")
    if tag_field:
        if jets and not find(source.columns, jets, tag_field):
            source.resolved("jets", fields)
            source.refuse("jets", jets, "flavour", ", or their btag and btag_cut")
        collections["jets"] = source.resolved("jets", (*fields, tag_field), ("btag_row",))
    elif stored_jets:
        collections["jets"] = source.resolved("jets", fields)
    return collections, flavour_source
