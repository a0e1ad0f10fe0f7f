"""Branch maps, which say where a file keeps each thing. A format is one, and so is a user's."""

import json
from collections.abc import Iterator
from typing import Any, Literal

import pydantic

from coffea_recast.processors.formats import generator_weights
from coffea_recast.processors.formats.columns import Columns
from coffea_recast.taggers.errors import InputError, suggest

Collection = dict[str, Any]
"""The branch of each field. Those that it leaves out are looked for under its `name`."""
BranchMap = dict[str, Any]

DIRECTION = ("pt", "eta", "phi")
GEV_PER = {"GeV": 1.0, "MeV": 1e-3}
COLLECTIONS = (
    *("particles", "large_jets", "constituents", "jets"),
    *("electrons", "muons", "met", "track_met", "partons"),
)
# Delphes' spelling comes first. DelphesSchema's `pt` of MissingET is MET x cosh(eta).
SPELLINGS = {
    "pt": ("MET", "PT", "pt", "Pt", "met", "ET", "fCoordinates.fPt"),
    "eta": ("Eta", "eta", "fCoordinates.fEta"),
    "phi": ("Phi", "phi", "fCoordinates.fPhi"),
    "mass": ("Mass", "mass", "m", "M", "fCoordinates.fM"),
    "energy": ("E", "energy", "e", "fCoordinates.fE"),
    "charge": ("Charge", "charge"),
    "pid": ("PID", "pdgId"),
    "puppi": ("puppiWeight",),
    "d2": ("D2", "d2"),
    "trimmed": ("TrimmedP4[5]",),
    "flavour": ("Flavor", "hadronFlavour", "hadronFlavor", "HadronConeExclTruthLabelID", "flavour"),
    "btag": (),
    "btag_row": (),
    "btag_bits": ("BTag",),
    "jet": ("jetIdx",),
    "candidate": (),
    "status": ("Status",),
    "daughter": ("D1",),
}
SELECTIONS = ("at_least", "at_most")
_SETTINGS: dict[str, Any] = {"name": str, "unit": str, "btag_cut": pydantic.FiniteFloat}
_SETTINGS["grooming"] = Literal["trimmed", "soft drop", "pruned", "none"]
_SETTINGS |= dict.fromkeys(SELECTIONS, dict[str, pydantic.FiniteFloat])
_TEXTS = ("weight", "unit", "experiment")
_KEYS = (*COLLECTIONS, *_TEXTS, "pileup", *generator_weights.KEYS.values())


def parse(branches: Any) -> BranchMap:
    """Check a user's map. Each collection becomes a dictionary, and `particles` a list of them."""
    if isinstance(branches, str):
        try:
            branches = json.loads(branches)
        except ValueError as error:
            raise InputError(f"the branch map is not valid JSON: {error}") from error
    if not isinstance(branches, dict):
        raise InputError('a branch map looks like {"weight": "weight", "large_jets": "fatjet"}')
    parsed = dict(branches)
    for key, value in branches.items():
        if key not in _KEYS:
            raise InputError(f"unknown key {key!r}{suggest(key, _KEYS)}")
        if key in _TEXTS:
            _checked(key, value, str)
        elif key == "pileup":
            _checked(key, value, pydantic.StrictBool)
        elif key == "particles":
            parts = value if isinstance(value, list) else [value] * (value is not None)
            parsed[key] = [_collection(key, part) for part in parts]
        elif value is not None:
            checked = _collection if key in COLLECTIONS else generator_weights.parse
            parsed[key] = checked(key, value)
    return parsed


def overlaid(defaults: BranchMap, own: BranchMap) -> BranchMap:
    """Put a user's entries over a format's. Naming stored large jets makes them count."""
    merged: BranchMap = defaults | ({"particles": []} if own.get("large_jets") else {}) | own
    for key, value in own.items():
        if isinstance(value, dict):
            merged[key] = _changed(defaults.get(key) or {}, value)
        elif key == "particles" and len(value) == 1 and _keeps({}, value[0]):
            merged[key] = [_changed(part, value[0]) for part in defaults.get(key) or [{}]]
    jets = merged.get("jets") or {}
    if "btag_cut" in (own.get("jets") or {}) and not jets.get("btag"):
        raise InputError("btag_cut needs a btag, the branch that it applies to")
    return merged | ({"partons": None} if jets.get("flavour") else {})


def _keeps(default: Collection, own: Collection) -> bool:
    """Tell whether a user's entry is about the format's own collection."""
    return all(own[key] == default.get(key) for key in {"name", "pt", "branch"} & own.keys())


def _changed(default: Collection, own: Collection) -> Collection:
    if not _keeps(default, own):
        return own
    outdated = {"btag": None, "btag_row": None} if {"btag", "flavour"} & own.keys() else {}
    cuts = {key: (default.get(key) or {}) | own[key] for key in SELECTIONS if own.get(key)}
    return default | outdated | own | cuts


def find(columns: Columns, collection: Collection, field: str) -> Any:
    """Return the branch that a collection states for a field, or has under a usual name."""
    if field in collection or not collection.get("name"):
        return collection.get(field)
    name = collection["name"]
    return columns.first(name + gap + word for word in SPELLINGS[field] for gap in (".", ""))


def branches_of(collection: Collection) -> Iterator[str]:
    """Yield every branch that a collection states."""
    for field, value in collection.items():
        if field in SPELLINGS or field in SELECTIONS:
            yield from [value] if isinstance(value, str) else value or ()


def _collection(key: str, value: Any) -> Collection:
    collection = {"name": value} if isinstance(value, str) else value
    if not isinstance(collection, dict):
        raise InputError(f"{key} must be the start of its branches' names, or map fields to them")
    checked = {}
    for field, entry in collection.items():
        if field not in SPELLINGS | _SETTINGS:
            raise InputError(f"{key} has no field {field!r}{suggest(field, SPELLINGS | _SETTINGS)}")
        checked[field] = _checked(field, entry, _SETTINGS.get(field, str))
    if collection.get("btag") and collection.get("btag_cut") is None:
        raise InputError(f"give the btag_cut above which {collection['btag']} means a b tag")
    return checked


def _checked(key: str, value: Any, kind: Any) -> Any:
    if key == "unit" and value not in (*GEV_PER,):
        raise InputError(f"the unit is GeV or MeV, not {value!r}")
    try:
        return pydantic.TypeAdapter(kind | None).validate_python(value)
    except pydantic.ValidationError as error:
        raise InputError(f"{key} is {value!r}: {error.errors()[0]['msg']}") from None
