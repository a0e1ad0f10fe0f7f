"""One collection's branches, as flat columns in GeV."""

from typing import Any, NamedTuple

import awkward as ak
import numpy as np

from coffea_recast.processors.formats import physlite
from coffea_recast.processors.formats.branch_maps import GEV_PER, SPELLINGS, Collection
from coffea_recast.processors.formats.columns import Columns
from coffea_recast.taggers.compiled import Bools, Floats, Ints
from coffea_recast.taggers.errors import BadValuesError, InputError
from coffea_recast.taggers.particles import nest, offsets_of

MOMENTUM = ("pt", "eta", "phi", "mass")
_CHARGE_OF = {
    11: -1,
    13: -1,
    15: -1,
    211: 1,
    321: 1,
    2212: 1,
    3112: -1,
    3222: 1,
    3312: -1,
    3334: -1,
}
_READ_APART = ("btag", "trimmed")


class Objects(NamedTuple):
    """Event i has the rows from offsets[i] to offsets[i + 1]."""

    offsets: Ints
    fields: dict[str, Any]

    def kept(self, wanted: Bools) -> Objects:
        """Return only these rows."""
        fields = {name: values[wanted] for name, values in self.fields.items()}
        return Objects(offsets_of(wanted)[self.offsets], fields)

    def records(self) -> ak.Array:
        """Return events x objects."""
        return nest(ak.zip(self.fields), self.offsets)


def read(columns: Columns, collection: Collection, chosen: Ints | None = None) -> Objects:
    """Return the objects that pass the collection's own cuts, in all events or the chosen ones."""
    return derived(stored(columns, collection, chosen), collection)


def stored(columns: Columns, collection: Collection, chosen: Ints | None = None) -> Objects:
    """Return every object with its values as they are in the file, and whether it is `wanted`."""

    def lists(name: str) -> ak.Array:
        values = columns[name]
        if values.ndim < 2:
            raise InputError(f"{name} must hold a list for each event")
        return values if chosen is None else values[chosen]

    def flat(name: str) -> Any:
        values = lists(name)
        if not np.array_equal(ak.num(values), counts):
            raise BadValuesError(f"the branches {name} and {collection['eta']} differ in length")
        return ak.flatten(values)

    counts = ak.to_numpy(ak.num(lists(collection["eta"])))
    names = {f: collection[f] for f in SPELLINGS if collection.get(f) and f not in _READ_APART}
    fields = {field: numbers(flat(name), name) for field, name in names.items()}
    cuts = [flat(name) >= low for name, low in (collection.get("at_least") or {}).items()]
    cuts += [flat(name) <= high for name, high in (collection.get("at_most") or {}).items()]
    if cuts:
        fields["wanted"] = np.all([np.asarray(cut) for cut in cuts], axis=0)
    if isinstance(tagger := collection.get("btag"), str):
        fields["btag"] = numbers(flat(tagger), tagger)
    elif tagger and "btag_row" in fields:
        first_row = offsets_of(ak.to_numpy(ak.num(lists(tagger[0]))))[:-1].repeat(counts)
        probabilities = {name: numbers(ak.flatten(lists(name)), name) for name in tagger}
        scores = physlite.compute_discriminant(probabilities)
        fields["btag"] = scores[first_row + fields.pop("btag_row")]
    elif tagger:
        probabilities = {name: numbers(flat(name), name) for name in tagger}
        fields["btag"] = physlite.compute_discriminant(probabilities)
    if collection.get("trimmed"):
        fields |= _trimmed(flat(collection["trimmed"])[:, 0], fields)
    return Objects(offsets_of(counts), fields)


def derived(objects: Objects, collection: Collection) -> Objects:
    """Work out what the file gives indirectly, and drop the objects that are not wanted."""
    fields = dict(objects.fields)
    wanted = fields.pop("wanted", None)
    if "energy" in fields:
        momentum = fields["pt"] * np.cosh(fields["eta"], dtype=np.float64)
        squared = np.square(fields.pop("energy"), dtype=np.float64) - momentum**2
        fields["mass"] = np.sqrt(np.maximum(squared, 0))
    scale = GEV_PER[collection.get("unit", "GeV")]
    if "puppi" in fields:
        scale = scale * fields.pop("puppi")
        wanted = scale > 0 if wanted is None else wanted & (scale > 0)
    if np.any(scale != 1):
        fields |= {name: fields[name] * scale for name in ("pt", "mass") if name in fields}
    if "btag" in fields:
        fields["tagged"] = fields.pop("btag") > collection["btag_cut"]
    if "btag_bits" in fields:
        fields["tagged"] = fields.pop("btag_bits") & 1 == 1  # the first working point
    result = Objects(objects.offsets, fields)
    return result if wanted is None else result.kept(wanted)


def charges(fields: dict[str, Any]) -> Any:
    """Return the particles' charge, if need be from their PDG codes, or None for neutral ones."""
    if "charge" in fields or "pid" not in fields:
        return fields.get("charge")
    kinds = [abs(fields["pid"]) == code for code in _CHARGE_OF]
    return np.sign(fields["pid"]) * np.select(kinds, list(_CHARGE_OF.values()))


def numbers(values: ak.Array, name: str) -> Any:
    """Return a flat array of numbers."""
    if values.ndim > 1 or values.fields or ak.any(ak.is_none(values)):
        raise InputError(f"{name} holds {str(values.type.content)[:60]}, where a number is needed")
    return ak.to_numpy(values, allow_missing=False)


def _trimmed(vectors: ak.Array, whole: dict[str, Any]) -> dict[str, Floats]:
    """Return the momenta of Delphes' trimmed jets. They are all zero where its card trims none."""
    px, py, pz = (ak.to_numpy(vectors["fP", axis]) for axis in ("fX", "fY", "fZ"))
    pt, energy = np.hypot(px, py), ak.to_numpy(vectors["fE"])
    mass = np.sqrt(np.maximum(energy**2 - pt**2 - pz**2, 0))
    values = pt, np.arcsinh(pz / np.where(pt > 0, pt, 1)), np.arctan2(py, px), mass
    return {f: np.where(pt > 0, v, whole[f]) for f, v in zip(MOMENTUM, values, strict=True)}
