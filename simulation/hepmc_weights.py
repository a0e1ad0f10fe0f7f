"""Finding the nominal weight of a HepMC file by its name."""

import re
from collections.abc import Sequence

from coffea_recast.taggers.errors import InputError, suggest

# In descending priority. MadGraph appends the merging scale to every name.
_NOMINAL_NAMES = (
    r"weight",
    r"default(_?weight)?|nominal(_?weight)?|central",
    r"weight_merging=\S+",
    r"0|",
)
_CENTRAL_SCALES = re.compile(
    r"(?i)(?=.*mur\W?1(\.0*)?(?![\d.]))(?=.*muf\W?1(\.0*)?(?![\d.]))(?!.*dyn)"
)
_VARIATION = re.compile(
    r"(?i)mu[rf]|pdf|scale|[if]sr|var|merging|aux|extra|irreg|trials|meweight|normali|up\b|down\b"
)
_MERGING_SCALE = re.compile(r"(?i)merging=\S+")


def find_nominal_weight(names: Sequence[str], *, version: int, requested: str | None) -> int:
    """Return the index of the weight named `requested`, or else of the nominal one.

    HepMC 2 sorts weights by name, so there the position means nothing.

    Example:
        >>> find_nominal_weight(["MEWeight", "NTrials", "Weight"], version=2, requested=None)
        2
    """
    if requested is not None:
        if requested not in names:
            raise InputError(f"no weight is named {requested!r}{suggest(requested, names)}")
        return names.index(requested)
    if len(names) <= 1:
        return 0
    for pattern in _NOMINAL_NAMES:
        indices = [i for i, name in enumerate(names) if re.fullmatch(f"(?i){pattern}", name)]
        if len(indices) > 1:
            indices = _select_central_merging_scale(names, indices)
        if len(indices) == 1:
            return indices[0]
        if indices:
            break
    else:
        if version == 3 and not _VARIATION.search(names[0]):
            return 0  # the convention of HepMC 3
        indices = [i for i, name in enumerate(names) if _CENTRAL_SCALES.match(name)]
        if len(indices) == 1:
            return indices[0]
    candidates = [names[index] for index in indices] or names
    raise InputError(
        f"the nominal weight is not identifiable among {', '.join(map(repr, candidates[:4]))}"
        f"{', ...' if len(candidates) > 4 else ''}: name it with simulate --nominal-weight"
    )


def _select_central_merging_scale(names: Sequence[str], indices: list[int]) -> list[int]:
    """Keep the weights at the merging scale that the scale and PDF variations have."""
    other_names = " ".join(name for index, name in enumerate(names) if index not in indices)
    scales = set(_MERGING_SCALE.findall(other_names))
    return [i for i in indices if scales & set(_MERGING_SCALE.findall(names[i]))] or indices
