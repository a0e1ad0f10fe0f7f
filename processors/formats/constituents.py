"""The particles in a file's own jets."""

import functools
from collections.abc import Callable

import awkward as ak
import numpy as np
import vector

from coffea_recast.processors.formats import delphes, objects
from coffea_recast.processors.formats.branch_maps import DIRECTION, Collection, branches_of, find
from coffea_recast.processors.formats.columns import Columns, metadata_of
from coffea_recast.processors.formats.objects import MOMENTUM, Objects
from coffea_recast.processors.formats.source import Source
from coffea_recast.taggers.compiled import Floats, Ints
from coffea_recast.taggers.errors import InputError
from coffea_recast.taggers.particles import nest, offsets_of
from coffea_recast.taggers.partitions import on_partitions

_ID_BITS = 24  # above them, ROOT's unique identifiers count processes
_MOST_ASTRAY = 0.5  # between a jet and the sum of its particles


def constituents(events: ak.Array, jets: str = "FatJet") -> ak.Array:
    """Return events x jets x particles, with pt, eta, phi, mass and charge, in GeV.

    Args:
        events: NanoEvents of Delphes, PFNano or NanoAOD v15, under any schema and in any mode.
            Events may be masked. Select or sort jets afterwards, and the result with them.
        jets: The name of a collection, or "large_jets" for those of the metadata's branch map.
    """
    if not isinstance(jets, str):
        raise InputError("pass the name of the jets, as in constituents(events, 'FatJet')")
    columns, own = Columns.of(events), metadata_of(events).get("branches")
    source = Source.of(columns, own)
    large = source.branches.get("large_jets") or {}
    is_large = jets in ("large_jets", large.get("name"))
    name = large.get("name") if is_large else jets
    part = large if is_large else {"name": jets}
    if "pt" not in part and not find(columns, part, "pt"):
        raise InputError(f"the events have no jets called {jets}")
    axes = source.resolved("large_jets", DIRECTION, (), part)
    if collection := source.constituents(None if is_large else jets):
        # CMS's small jets are made with PUPPI since Run 3, and their file does not say so.
        raw = columns.first([f"{name}_rawFactor"]) if name == "Jet" else None
        branches = [*branches_of(axes), *branches_of(collection), *filter(None, [raw])]
        gather = functools.partial(linked, jets=axes, collection=collection, raw_factor=raw)
    elif source.format is delphes:
        references, parts = f"{name}.Constituents", _referable(source)
        branches = [references, *(b for n, p in parts.items() for b in [n, *branches_of(p)])]
        gather = functools.partial(_referenced, references=references, parts=parts)
    else:
        raise InputError(
            f"this {source.name} file holds no constituents of {jets}: it needs PFNano's "
            f"{jets}PFCands or NanoAOD v15's {jets}PFCand, or a branch map that names them"
        )
    arrays = (columns[name] for name in branches)
    return on_partitions(functools.partial(_gathered, gather, branches), *arrays)


def linked(
    columns: Columns, jets: Collection, collection: Collection, raw_factor: str | None = None
) -> ak.Array:
    """Group particles by the number of their jet, which they hold or a table of links does."""
    axes = objects.stored(columns, {field: jets[field] for field in DIRECTION})
    if columns[collection["pt"]].ndim > 2:
        columns, collection = _numbered(columns, collection)
    if "jet" not in collection:
        raise InputError("the constituents need a list for each jet, or its number in a field jet")
    found = objects.stored(columns, collection | {"jet": None, "candidate": None})
    jet = _rows(columns, collection["jet"], axes.offsets)
    rows: Ints = np.arange(len(jet))
    if "candidate" in collection:
        rows = _rows(columns, collection["candidate"], found.offsets)
    order = np.flatnonzero((jet >= 0) & (rows >= 0))
    order = order[np.argsort(jet[order], kind="stable")]
    jet, fields = jet[order], {name: values[rows[order]] for name, values in found.fields.items()}

    def summed(values: Floats) -> Floats:
        return np.bincount(jet, values, axes.offsets[-1]).astype(float)

    pt, phi = fields["pt"], fields["phi"]
    plain, weighted = (
        summed(p * np.cos(phi)) + 1j * summed(p * np.sin(phi))
        for p in (pt, pt * fields.get("puppi", 1))
    )
    if raw_factor and "puppi" in fields:
        raw_pt = axes.fields["pt"] * (1 - ak.to_numpy(ak.flatten(columns[raw_factor])))
        unweighted = abs(abs(plain) - raw_pt) < abs(abs(weighted) - raw_pt)
        fields["puppi"] = np.where(unweighted[jet], 1, fields["puppi"])
    astray = abs(np.angle(plain * np.exp(-1j * axes.fields["phi"]))) > _MOST_ASTRAY
    if (astray & (plain != 0)).any():
        raise InputError(_mismatch(collection["jet"]))
    by_jet = Objects(offsets_of(np.bincount(jet, minlength=axes.offsets[-1])), fields)
    by_jet = objects.derived(by_jet, collection)
    return _nested(by_jet.offsets, _uniform(by_jet), axes.offsets)


def _gathered(
    gather: Callable[[Columns], ak.Array], branches: list[str], *arrays: ak.Array
) -> ak.Array:
    if not arrays[0].layout.is_option:
        return gather(Columns.holding(dict(zip(branches, arrays, strict=True))))
    present = ~ak.to_numpy(ak.is_none(arrays[0]))
    kept = (ak.drop_none(ak.materialize(values), axis=0) for values in arrays)
    return _gathered(gather, branches, *kept)[ak.mask(np.cumsum(present) - 1, present)]


def _numbered(columns: Columns, collection: Collection) -> tuple[Columns, Collection]:
    """Turn a list for each jet into one for each event, with the jet's number."""
    pt = columns[collection["pt"]]
    arrays = {name: columns[name] for name in branches_of(collection)}
    arrays["jet"] = ak.broadcast_arrays(ak.local_index(pt, axis=1), pt)[0]
    flat = {name: ak.flatten(values, axis=2) for name, values in arrays.items()}
    return Columns.holding(flat), collection | {"jet": "jet"}


def _rows(columns: Columns, name: str, offsets: Ints) -> Ints:
    """Turn positions within events into positions among all objects. Negative ones stay so."""
    counts, local = ak.to_numpy(ak.num(columns[name])), ak.flatten(columns[name])
    local = objects.numbers(local, name).astype(np.int64)
    if (local >= np.diff(offsets).repeat(counts)).any():
        raise InputError(_mismatch(name))
    return np.where(local < 0, -1, local + offsets[:-1].repeat(counts))


def _mismatch(name: str) -> str:
    return (
        f"{name} does not fit the collection that it points into: take the constituents before "
        "jets or particles are dropped or sorted"
    )


def _referable(source: Source) -> dict[str, Collection]:
    """Return Delphes' collections of particles by the branch of their identifiers, best first."""
    columns = source.columns
    names = [n.removesuffix(".fUniqueID") for n in columns if n.endswith(".fUniqueID")]
    names = [n for n in names if columns.first([f"{n}.PT", f"{n}.ET"])]
    names = [n for n in names if f"{n}.MET" not in columns]
    names.sort(key=lambda name: (not name.startswith("EFlow"), f"{name}.Status" in columns, name))
    parts = {}
    for name in names:
        part = source.resolved("partons", DIRECTION, ("mass", "charge"), {"name": name})
        # A plain calorimeter tower holds charged and neutral particles together.
        mixed = name.endswith("Tower") and not name.startswith(("EFlow", "Puppi"))
        parts[f"{name}.fUniqueID"] = part | {"is_mixed": mixed}
    return parts


def _referenced(columns: Columns, references: str, parts: dict[str, Collection]) -> ak.Array:
    """Follow Delphes' references, and read no more collections than they lead to."""

    def keys(identifiers: ak.Array) -> Ints:
        event = np.arange(len(identifiers)).repeat(ak.to_numpy(ak.num(identifiers)))
        flat = ak.to_numpy(ak.flatten(identifiers)).astype(np.int64)
        return np.asarray(event << _ID_BITS | flat & ((1 << _ID_BITS) - 1))

    lists = columns[references]["refs"]
    wanted = keys(ak.flatten(lists, axis=2))
    fields = {field: np.zeros(len(wanted), np.float32) for field in (*MOMENTUM, "charge")}
    missing = np.arange(len(wanted))
    for identifiers, part in parts.items():
        if len(missing) and len(known := keys(columns[identifiers])):
            order = np.argsort(known)
            rows = order[np.searchsorted(known, wanted[missing], sorter=order) % len(known)]
            if (found := known[rows] == wanted[missing]).any():
                values = _uniform(objects.read(columns, part))
                fields["charge"][missing[found]] = np.nan if part["is_mixed"] else 0
                for field, column in values.items():
                    fields[field][missing[found]] = column[rows[found]]
                missing = missing[~found]
    if len(missing):
        raise InputError(
            f"{len(missing)} of the {len(wanted)} particles in {references} are in no collection "
            "with a branch fUniqueID: the Delphes card must write those that the jets are made of"
        )
    per_jet, per_event = (ak.to_numpy(ak.num(x)) for x in (ak.flatten(lists), lists))
    return _nested(offsets_of(per_jet), fields, offsets_of(per_event))


def _uniform(particles: Objects) -> dict[str, Floats]:
    """Return the momenta, and the charge if the file has it."""
    fields, zeros = particles.fields, np.zeros(particles.offsets[-1])
    values = {name: fields.get(name, zeros) for name in MOMENTUM}
    if (charge := objects.charges(fields)) is not None:
        values["charge"] = charge
    return {name: np.array(column, np.float32) for name, column in values.items()}


def _nested(per_jet: Ints, fields: dict[str, Floats], per_event: Ints) -> ak.Array:
    lists = nest(nest(ak.zip(fields, with_name="Momentum4D"), per_jet), per_event)
    return ak.Array(lists, behavior=vector.backends.awkward.behavior)
