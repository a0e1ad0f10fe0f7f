"""Filesets: which files form each dataset, and what is known about it."""

import difflib
import glob
import gzip
import hashlib
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import pydantic

from coffea_recast.processors.formats import branch_maps
from coffea_recast.processors.formats.tables import stamp
from coffea_recast.taggers.errors import InputError, suggest

PRODUCTIONS = ("VBF", "ggF", "DY")
_DATASET_KEYS = (
    "files",
    "treename",
    "metadata",
    "preload",
    "form",
    "compressed_form",
    "format",
    "did",
)
_SHARED_KEYS = {"xsec_pb", "sqrt_s", "branches"}
_SYNONYMS = {
    **dict.fromkeys(("xs", "xsec", "xsection", "crosssection", "crosssectionpb"), "xsec_pb"),
    **dict.fromkeys(("sumw", "sow", "geneventsumw"), "sum_weights"),
    **dict.fromkeys(("ecm", "energy"), "sqrt_s"),
    **dict.fromkeys(("gluino", "mgluino"), "gluino_mass"),
}
# Whether each key's value is true for data.
_DATA_FLAGS = {"ismc": False, "isdata": True}
# As in uproot, a tree's name follows `.root:` or the grid's `.root.1:`.
_TREE_SUFFIX = re.compile(r"(.*?\.root(?:\.[\d*?]+|\*)?):(?!\d+/)(.*)", re.DOTALL)
_Positive = Annotated[float, pydantic.Field(gt=0, allow_inf_nan=False)]


class Metadata(pydantic.BaseModel, frozen=True, extra="allow"):
    """A dataset's metadata. Keys for other programs are kept, and never used."""

    role: Literal["signal", "background", "data"] = "signal"
    xsec_pb: _Positive | None = None
    sum_weights: _Positive | None = None
    """For a skim: the sum over the events that it was made from."""
    sqrt_s: _Positive | None = None
    gluino_mass: _Positive | None = None
    neutralino_mass: _Positive | None = None
    isolated: bool | None = None
    """For training: whether each event is one jet, with nothing around it."""
    mass: _Positive | None = None
    decay: Literal["WW", "WZ", "ZZ"] | None = None
    branching_fraction: Annotated[_Positive, pydantic.Field(le=1)] | None = None
    resonance: str | None = None
    production: str | None = None
    final_state: str | None = None
    decay_share: Annotated[_Positive, pydantic.Field(le=1)] | None = None
    """Of this `decay` among a neutral resonance's decays to WW and ZZ."""
    background_type: Literal["wjets", "zjets", "top", "other"] | None = None
    luminosity_ifb: _Positive | None = None
    """Of all the data together."""
    branches: dict[str, Any] | None = None
    """Where the files keep what their format does not say."""

    @property
    def simulation_record(self) -> dict[str, Any]:
        """What `simulate` wrote under the key `simulation`."""
        record = (self.model_extra or {}).get("simulation")
        return record if isinstance(record, dict) else {}

    @pydantic.model_validator(mode="before")
    @classmethod
    def _infer_data_role(cls, values: Any) -> Any:
        """Honour other frameworks' flags for data, such as PocketCoffea's `"isMC": "False"`."""
        if not isinstance(values, dict) or "role" in values:
            return values
        for key, value in values.items():
            data_value = _DATA_FLAGS.get(str(key).lower().replace("_", ""))
            if data_value is None or value is None:
                continue
            try:
                if pydantic.TypeAdapter(bool).validate_python(value) == data_value:
                    return values | {"role": "data"}
            except pydantic.ValidationError:
                raise ValueError(f"{key} must be true or false, or role must be given") from None
        return values

    @pydantic.field_validator("branches", mode="before")
    @classmethod
    def _branch_map(cls, value: object) -> object:
        return None if value is None else branch_maps.parse(value)

    @pydantic.field_validator("*", mode="before")
    @classmethod
    def _not_boolean(cls, value: object, info: pydantic.ValidationInfo) -> object:
        if isinstance(value, bool) and info.field_name != "isolated":
            raise ValueError("true and false are not values for it")
        return value

    @pydantic.field_validator("production")
    @classmethod
    def _usual_spelling(cls, value: str | None) -> str | None:
        return {name.lower(): name for name in PRODUCTIONS}.get(str(value).lower(), value)

    @pydantic.field_validator("sqrt_s", "gluino_mass", "mass")
    @classmethod
    def _in_gev(cls, value: float | None) -> float | None:
        if value is not None and value <= 100:
            raise ValueError("give it in GeV, not TeV")
        return value

    @classmethod
    def parse(cls, values: Any) -> Metadata:
        """Check the values, and refuse a key that looks like a slip for one of ours."""
        try:
            metadata = cls.model_validate(values)
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            key = first["loc"][0] if first["loc"] else "metadata"
            given = "" if key == "branches" else f" is {first['input']!r}"
            raise InputError(f"{key}{given}: {first['msg']}") from error
        for key in metadata.model_extra or {}:
            spelling = _SYNONYMS.get(key.lower().replace("_", ""), key.lower())
            meant = difflib.get_close_matches(spelling, cls.model_fields, n=1, cutoff=0.75)
            if meant and meant[0] not in metadata.model_fields_set:
                raise InputError(f"unknown metadata key {key!r}: did you mean {meant[0]!r}?")
        return metadata


@dataclass(frozen=True)
class Dataset:
    """Files of one process, which are normalised together."""

    name: str
    trees: dict[str, str]
    """The tree's name, by absolute file name or URL. An empty one is found from the file."""
    metadata: Metadata


def read_inputs(
    inputs: Any, overrides: Mapping[str, Any] | None = None, *, missing_ok: bool = False
) -> list[Dataset]:
    """Read one fileset JSON, or form a dataset named `signal` from event files and globs.

    `inputs` is a list of those names, or a fileset as a dictionary or one of coffea's objects.
    `overrides` replaces metadata of the signal datasets. With `missing_ok`, a file that is not
    there is an error only when its dataset is read.
    """
    if isinstance(inputs, pydantic.BaseModel):
        inputs = inputs.model_dump(mode="json")
    if isinstance(inputs, Mapping):
        return override(_datasets(inputs, Path(), "the fileset", missing_ok), overrides or {})
    names = [*map(str, [inputs] if isinstance(inputs, str | Path) else inputs)]
    if not any(name.lower().endswith((".json", ".json.gz")) for name in names):
        datasets = [_dataset("signal", names, Path(), missing_ok)]
    elif len(names) == 1:
        path = Path(names[0])
        datasets = _datasets(_read_json(path), path.parent, str(path), missing_ok)
    else:
        raise InputError(
            "give either one fileset JSON or event files, and nothing beside a fileset"
        )
    return override(datasets, overrides or {})


def select(datasets: list[Dataset], names: Sequence[str] | None) -> list[Dataset]:
    """Return the datasets of these names, or all."""
    known = [dataset.name for dataset in datasets]
    for name in set(names or ()).difference(known):
        raise InputError(f"the fileset has no dataset {name!r}{suggest(name, known)}")
    return [dataset for dataset in datasets if names is None or dataset.name in names]


def fingerprint(dataset: Dataset) -> str:
    """Hash a dataset's role, branch map and files."""
    try:
        stamps = [stamp(name) for name in dataset.trees]
    except FileNotFoundError as error:
        raise InputError(f"no such file: {error.filename or error}") from error
    state = dataset.metadata.role, dataset.metadata.branches, dataset.trees, stamps
    return hashlib.sha256(repr(state).encode()).hexdigest()


def override(datasets: list[Dataset], overrides: Mapping[str, Any]) -> list[Dataset]:
    """Return the datasets with these values in the signals' metadata."""
    if not overrides:
        return datasets
    signals = [dataset.name for dataset in datasets if dataset.metadata.role == "signal"]
    if not signals:
        raise InputError(
            f"{next(iter(overrides))} is for a signal dataset, and the fileset has none"
        )
    if len(signals) > 1 and (particular := sorted(overrides.keys() - _SHARED_KEYS)):
        raise InputError(
            f"{particular[0]} describes one sample, and the fileset has {len(signals)} signal "
            "datasets: put it in their metadata"
        )
    return [_changed(d, overrides) if d.name in signals else d for d in datasets]


def with_data_luminosity(datasets: list[Dataset], luminosity_ifb: float | None) -> list[Dataset]:
    """Return the datasets with this luminosity, if any, in the metadata of the data."""
    if luminosity_ifb is None:
        return datasets
    if all(dataset.metadata.role != "data" for dataset in datasets):
        raise InputError("--data-ifb is for datasets of the role data, and there is none")
    changes = {"luminosity_ifb": luminosity_ifb}
    return [_changed(d, changes) if d.metadata.role == "data" else d for d in datasets]


def _changed(dataset: Dataset, changes: Mapping[str, Any]) -> Dataset:
    kept = dataset.metadata.model_dump(exclude_unset=True)
    if isinstance(note := kept.get("simulation"), dict):  # part of it describes the old values
        outdated = {"xsec_source": "xsec_pb", "complete": "sum_weights"}
        kept["simulation"] = {k: v for k, v in note.items() if outdated.get(k) not in changes}
        if "gluino_mass" in changes:  # a tabulated xsec_pb is that of the old mass
            kept["simulation"].setdefault("gluino_mass", dataset.metadata.gluino_mass)
    return Dataset(dataset.name, dataset.trees, Metadata.parse({**kept, **changes}))


def _read_json(path: Path) -> Any:
    try:
        content = path.read_bytes()
        content = gzip.decompress(content) if path.suffix.lower() == ".gz" else content
        return json.loads(content, object_pairs_hook=_without_repeats)
    except (ValueError, EOFError, gzip.BadGzipFile) as error:
        raise InputError(f"{path} is not a valid JSON fileset: {error}") from error
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error


def _datasets(fileset: Any, folder: Path, source: str, missing_ok: bool) -> list[Dataset]:
    if not isinstance(fileset, Mapping) or not fileset:
        raise InputError(f'{source} must look like {{"signal": {{"files": ["events.root"]}}}}')
    datasets = []
    for name, entry in fileset.items():
        try:
            datasets.append(_dataset(name, entry, folder, missing_ok))
        except InputError as error:
            raise InputError(f"{source}, dataset {name!r}: {error}") from error
    return datasets


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise ValueError(f"{key!r} is listed twice")
    return dict(pairs)


def _dataset(name: str, entry: Any, folder: Path, missing_ok: bool) -> Dataset:
    if not name.strip():
        raise InputError("a dataset needs a name")
    if not isinstance(entry, dict) or all(re.search("[./]", key) for key in entry):
        entry = {"files": entry}
    for key in entry:
        if key not in _DATASET_KEYS:
            hint = ": it belongs under 'metadata'" * (key in Metadata.model_fields)
            raise InputError(f"unknown key {key!r}{hint or suggest(key, _DATASET_KEYS)}")
    trees: dict[str, str] = {}
    for pattern, tree in _patterns(entry.get("files"), entry.get("treename") or ""):
        files = _expand(pattern, folder)
        if not files and not missing_ok:
            raise InputError(f"no such file: {folder / pattern}")
        for file in files or [str((folder / pattern).absolute())]:
            if file in trees:
                raise InputError(f"{file} is listed twice")
            trees[file] = tree
    return Dataset(name, trees, Metadata.parse(entry.get("metadata") or {}))


def _patterns(files: Any, default_tree: Any) -> list[tuple[str, str]]:
    """Return each file name or glob with its tree, from any of coffea's spellings."""
    if isinstance(files, dict):
        patterns = [
            (name, (tree.get("object_path") if isinstance(tree, dict) else tree) or default_tree)
            for name, tree in files.items()
        ]
    else:
        patterns = [
            (name, default_tree) for name in (files if isinstance(files, list) else [files])
        ]
    if not patterns or not all(isinstance(text, str) for pair in patterns for text in pair):
        raise InputError(
            "'files' must list at least one file, and file and tree names must be text"
        )
    matches = [(_TREE_SUFFIX.fullmatch(name), name, tree) for name, tree in patterns]
    return [
        (match[1], match[2] or tree) if match else (name, tree) for match, name, tree in matches
    ]


def _expand(pattern: str, folder: Path) -> list[str]:
    if "://" in pattern:
        return [pattern]
    pattern = str(Path(pattern).expanduser())
    # A name with brackets is tried as it stands first.
    names = [pattern] if (folder / pattern).exists() else []
    # An accent may be one character or two, and macOS and Linux save it differently.
    for form in (pattern, *(unicodedata.normalize(form, pattern) for form in ("NFC", "NFD"))):
        names = names or sorted(glob.glob(form, root_dir=folder, recursive=True))  # noqa: PTH207
    return [str((folder / name).resolve()) for name in names]
