"""A table's format, and the branches that each of its collections is in."""

from dataclasses import dataclass
from typing import Any

from coffea_recast.processors.formats import (
    branch_maps,
    delphes,
    nanoaod,
    physlite,
)
from coffea_recast.processors.formats.branch_maps import (
    DIRECTION,
    SELECTIONS,
    BranchMap,
    Collection,
    find,
)
from coffea_recast.processors.formats.columns import Columns
from coffea_recast.taggers.errors import InputError

FORMATS = (delphes, physlite, nanoaod)
FLAT = "flat ntuple"
HOW = "under `branches` in the metadata (docs/reference/formats.md)"


@dataclass(frozen=True)
class Source:
    """A table with its format's branch map, and the user's over it."""

    columns: Columns
    format: Any
    branches: BranchMap
    own: BranchMap

    @classmethod
    def of(cls, columns: Columns, own: Any = None, tag_efficiency: float = 0.7) -> Source:
        """Recognise the format."""
        own = branch_maps.parse(own or {})
        kind = next((kind for kind in FORMATS if kind.recognises(columns)), None)
        defaults = kind.branch_map(columns, tag_efficiency) if kind else {}
        return cls(columns, kind, branch_maps.overlaid(defaults, own), own)

    @property
    def name(self) -> str:
        """The format's."""
        return self.format.NAME if self.format else FLAT

    def resolved(
        self, key: str, required: tuple[str, ...], optional: tuple[str, ...] = (), part: Any = None
    ) -> Collection:
        """Name the branches of one collection. An energy may stand for the mass."""
        collection = part or self.branches.get(key)
        if not collection:
            what = "final MET" if key == "met" else key
            raise InputError(f"we know no {what} in this {self.name} file: name the {key} {HOW}")
        fields = {field: find(self.columns, collection, field) for field in (*required, *optional)}
        # A calorimeter tower's ET and E differ from a massless particle's by rounding only.
        if "mass" in fields and not fields["mass"] and not str(fields["pt"]).endswith("ET"):
            fields["energy"] = find(self.columns, collection, "energy")
        for name in branch_maps.branches_of(fields | {s: collection.get(s) for s in SELECTIONS}):
            self.columns.path(name, f", for the {key}")
        for field in required:
            if not (fields[field] or (field == "mass" and fields.get("energy"))):
                self.refuse(key, collection, field)
        settings = {s: collection.get(s) for s in (*SELECTIONS, "btag_cut")}
        found = {name: value for name, value in (fields | settings).items() if value is not None}
        found["unit"] = collection.get("unit") or self.branches.get("unit") or "GeV"
        return found

    def resolve_if_present(self, key: str, fields: tuple[str, ...]) -> Collection | None:
        """Return `resolved` for a collection that has all of these fields, and otherwise None."""
        collection = self.branches.get(key) or {}
        has_fields = all(find(self.columns, collection, field) for field in fields)
        return self.resolved(key, fields) if has_fields else None

    def refuse(self, key: str, collection: Collection, field: str, advice: str = "") -> None:
        """Say which branch a field would be in."""
        name, hint = collection.get("name"), f": name the {field} of the {key} {HOW}{advice}"
        if name and field not in collection:
            word = next(w for w in branch_maps.SPELLINGS[field] if w != "MET")
            gap = "." if self.format in (delphes, physlite) else "_"
            self.columns.path(name + gap + (word if self.format is delphes else field), hint)
        raise InputError(f"a branch is missing{hint}")

    def constituents(self, jets: str | None) -> Collection | None:
        """Name the branches of the particles in these jets, or for None in the `large_jets`."""
        part = None if jets else self.branches.get("constituents")
        jets = jets or (self.branches.get("large_jets") or {}).get("name")
        part = part or (jets and nanoaod.linked_candidates(self.columns, jets))
        if not part:
            return None
        optional = "mass", "charge", "pid", "puppi", "jet", "candidate"
        return self.resolved("constituents", DIRECTION, optional, part)
