"""A generator's variations of the scales and the parton distributions."""

import re
from typing import Any

import awkward as ak
import numpy as np

from coffea_recast.processors.formats import weight_labels
from coffea_recast.processors.formats.columns import Columns
from coffea_recast.taggers.compiled import Floats
from coffea_recast.taggers.errors import BadValuesError, InputError

Weights = dict[str, Any]
"""A `branch`, its `entries`, whether they are `relative` to the nominal, and how to `combine`.

A known set also has the entry of its `central` member, and a `factor` on the differences from it.
"""

KEYS = {"scale": "scale_weights", "pdf": "pdf_weights"}
RULES = ("envelope", "hessian", "replicas")
DELPHES_WEIGHTS = "Weight.Weight"
NANOAOD_SCALES = "LHEScaleWeight"
NANOAOD_PDFS = "LHEPdfWeight"
_MOST_ENTRIES = 1000
_MIN_REPLICA_COUNT = 100
# Copies of NanoAOD lose the titles. These count a central member, eigenvectors and two of alpha_s.
_USUAL_HESSIAN_COUNTS = (33, 103)


def parse(key: str, value: Any) -> Weights:
    """Check a user's entry. `entries` become a list."""
    fields = {"branch": str, "entries": list | str, "relative": bool, "combine": str}
    if not isinstance(value, dict) or not all(
        isinstance(value[f], fields.get(f, ())) for f in value
    ):
        raise InputError(f'{key} looks like {{"branch": "Weight.Weight", "entries": "1-8"}}')
    if value.get("combine", RULES[0]) not in RULES:
        raise InputError(f"combine is one of {', '.join(RULES)}, not {value['combine']!r}")
    if "entries" not in value:
        return value
    text = value["entries"]
    parts = text.split(",") if isinstance(text, str) else map(str, text)
    ranges = [re.fullmatch(r"\s*(\d{1,4})(?:-(\d{1,4}))?\s*", part) for part in parts]
    if not all(ranges):
        raise InputError(f'the entries of {key} are positions such as "1-4,7", not {text!r}')
    ends = [(int(found[1]), int(found[2] or found[1])) for found in filter(None, ranges)]
    return value | {"entries": sorted({i for low, high in ends for i in range(low, high + 1)})}


def has_named_pdf_weights(columns: Columns) -> bool:
    """Tell whether `simulate` recorded the weights of a known set of parton distributions."""
    return bool(weight_labels.select_pdf_entries(_get_recorded_names(columns)))


def resolve(
    columns: Columns, kind: str, weights: Weights, nominal: tuple[str | None, int]
) -> Weights | None:
    """State every field, from the user's `weights` or else from what the file says of the list.

    `nominal` is the branch and the entry of the nominal weight.
    """
    if "branch" not in weights:
        raise InputError(f"name the branch of the {KEYS[kind]}")
    name, values = weights["branch"], columns[weights["branch"]]
    if values.ndim != 2:
        raise InputError(f"{name} must hold a list of weights for each event")
    if not (count := int(ak.sum(ak.num(values[:1])))):
        return None
    # Delphes copies the first entry of its list to Event.Weight.
    nominal_entry = nominal[1] if name in (nominal[0], DELPHES_WEIGHTS) else None
    defaults = {"entries": [i for i in range(count) if i != nominal_entry], "relative": False}
    inferred = _infer_entries(columns, kind, name, count)
    if "entries" in weights and not {*weights["entries"]} <= {*inferred.get("entries", ())}:
        inferred = {}
    found: Weights = defaults | inferred | weights
    entries = found["entries"]
    if max(entries, default=0) >= count or len(entries) > _MOST_ENTRIES:
        raise InputError(f"{name} has {count} entries: choose at most {_MOST_ENTRIES} among them")
    if kind == "pdf" and "combine" not in found and len(entries) >= _MIN_REPLICA_COUNT:
        raise InputError(
            f"{name} names no known PDF set, and its {len(entries)} members may be replicas: give "
            '{"pdf_weights": {"entries": ..., "combine": "replicas" or "hessian"}} under `branches`'
        )
    found.setdefault("combine", "envelope" if kind == "scale" else "hessian")
    return found if entries else None


def _get_recorded_names(columns: Columns) -> dict[int, str]:
    return dict(enumerate(columns.simulation_metadata.get("weight_names") or ()))


def _infer_entries(columns: Columns, kind: str, name: str, count: int) -> Weights:
    """Return what the weights' names, the branch's title or NanoAOD's conventions settle."""
    labels = weight_labels.parse_title(columns.get_title(name))
    if name == DELPHES_WEIGHTS:
        labels = _get_recorded_names(columns)
    labels = {index: label for index, label in labels.items() if index < count}
    if kind == "scale":
        usual = weight_labels.label_scale_grid(count) if name == NANOAOD_SCALES else {}
        return weight_labels.select_scale_entries(labels or usual)
    if labels or name != NANOAOD_PDFS:
        return weight_labels.select_pdf_entries(labels)
    if count not in _USUAL_HESSIAN_COUNTS or _look_like_replicas(columns[name], count):
        return {}
    return {"entries": [*range(1, count - 2)], "central": 0, "combine": "hessian"}


def _look_like_replicas(lists: ak.Array, count: int) -> bool:
    """Tell whether member 0 is the mean of the others, far more exactly than by chance."""
    table = ak.to_numpy(ak.flatten(lists[ak.num(lists) == count])).reshape(-1, count)
    differences = table[:, 1:-2] - table[:, :1]
    by_chance = np.linalg.norm(differences, axis=1)
    return bool(np.median(abs(differences.sum(axis=1))) < 0.2 * np.median(by_chance))


def names(kind: str, weights: Weights) -> list[str]:
    """Return such as `pdf_hessian_12` for each entry."""
    return [f"{kind}_{weights['combine']}_{entry}" for entry in weights["entries"]]


def read(columns: Columns, kind: str, weights: Weights, nominal: Floats) -> dict[str, Floats]:
    """Return each variation's event weights by its name."""
    lists, central = columns[weights["branch"]], weights.get("central")
    entries = np.array(weights["entries"] + ([] if central is None else [central]))
    counts = ak.to_numpy(ak.num(lists))
    if (counts <= entries.max()).any():
        raise BadValuesError(f"an event has only {counts.min()} values of {weights['branch']}")
    table = ak.to_numpy(ak.flatten(lists))[entries[:, None] + np.cumsum(counts) - counts]
    if not np.isfinite(table).all():
        raise BadValuesError(f"a value of {weights['branch']} is NaN or infinite")
    if central is None:
        table = table * (nominal if weights["relative"] else np.ones_like(nominal))
    else:  # the nominal weight may be of another PDF set or scale than the central member
        ratios = np.divide(table[:-1], table[-1], np.ones(table[:-1].shape), where=table[-1] != 0)
        table = ratios * nominal
    if (factor := weights.get("factor", 1)) != 1:
        table = nominal + factor * (table - nominal)
    return dict(zip(names(kind, weights), table, strict=True))
