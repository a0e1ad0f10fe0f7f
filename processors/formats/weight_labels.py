"""Which generator weights vary what, from their names or from their branch's title."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple


class _PdfSet(NamedTuple):
    member_count: int
    """Without the central member, and without those that vary alpha_s, which come last."""
    combine: str
    factor: float = 1.0
    """Turns the members' differences in quadrature into one standard deviation."""


_PAIRS = 2**-0.5  # each eigenvector has two members
_PAIRS_AT_90_PERCENT = _PAIRS / 1.645
_REPLICA_SETS = (
    *(244600, 244800, 247000),  # NNPDF2.3
    *(260000, 260400, 261000, 262000, 262400, 263000, 263400, 292000, 292200),  # NNPDF3.0
    *(303400, 303600, 315000, 315200, 316200, 320500, 320900, 324900, 325100),  # NNPDF3.1
    *(331100, 331300, 331700, 331900),  # NNPDF4.0
    *(90000, 90500, 91000, 91500),  # PDF4LHC15
)
_HESSIAN_SETS = (
    *(304400, 305800, 306000, 325300, 325500),  # NNPDF3.1
    *(90200, 90700, 91200, 91700),  # PDF4LHC15
)
# By the LHAPDF ID of the central member.
_PDF_SETS = {
    **dict.fromkeys(_REPLICA_SETS, _PdfSet(100, "replicas")),
    **dict.fromkeys(_HESSIAN_SETS, _PdfSet(100, "hessian")),
    **dict.fromkeys((90400, 90900, 91400, 91900), _PdfSet(30, "hessian")),  # PDF4LHC15
    **dict.fromkeys((93100, 93300), _PdfSet(40, "hessian")),  # PDF4LHC21
    **dict.fromkeys((331500, 331600), _PdfSet(50, "hessian")),  # NNPDF4.0
    **dict.fromkeys((10800, 11000), _PdfSet(52, "hessian", _PAIRS_AT_90_PERCENT)),  # CT10
    **dict.fromkeys((13000, 13100), _PdfSet(56, "hessian", _PAIRS_AT_90_PERCENT)),  # CT14
    **dict.fromkeys((14000, 14400), _PdfSet(58, "hessian", _PAIRS_AT_90_PERCENT)),  # CT18
    **dict.fromkeys((25100, 25300), _PdfSet(50, "hessian", _PAIRS)),  # MMHT2014
    **dict.fromkeys((27100, 27400), _PdfSet(64, "hessian", _PAIRS)),  # MSHT20
}
_NUMBER = r"""[\s=:"']*(\d+\.?\d*(?:[de][+-]?\d+)?)"""
_MU_R = re.compile(rf"(?:mu_?r|renscfact){_NUMBER}", re.IGNORECASE)
_MU_F = re.compile(rf"(?:mu_?f|facscfact){_NUMBER}", re.IGNORECASE)
_PDF_ID = re.compile(r"""pdf(?:set)?[\s=:"']*(\d{4,})""", re.IGNORECASE)
_OTHER_SCALE_CHOICE = re.compile(r"""dyn(?:_scale)?[\s=:"']*[1-9]""", re.IGNORECASE)
_TITLE_ENTRY = re.compile(r"\[(\d+)\] is ([^;]*)")
_TITLE_ID_RANGE = re.compile(r"LHA IDs (\d+) - (\d+)")
_MAX_SCALE_RATIO = 2.01


def parse_title(title: str) -> dict[int, str]:
    """Return a label for each entry that a NanoAOD branch's title describes."""
    if id_range := _TITLE_ID_RANGE.search(title):
        lhapdf_ids = range(int(id_range[1]), int(id_range[2]) + 1)
        return {index: f"PDF={lhapdf_id}" for index, lhapdf_id in enumerate(lhapdf_ids)}
    return {int(index): label for index, label in _TITLE_ENTRY.findall(title)}


def label_scale_grid(entry_count: int) -> dict[int, str]:
    """Return NanoAOD's usual nine scale variations, or the eight without the central one."""
    grid = [(mu_r, mu_f) for mu_r in (0.5, 1, 2) for mu_f in (0.5, 1, 2)]
    if entry_count == len(grid) - 1:
        grid.remove((1, 1))
    labels = {index: f"muR={mu_r} muF={mu_f}" for index, (mu_r, mu_f) in enumerate(grid)}
    return labels if entry_count == len(grid) else {}


def select_scale_entries(labels: Mapping[int, str]) -> dict[str, Any]:
    """Return the `entries` of the seven-point variation, where no scale is 4 times the other.

    Example:
        >>> select_scale_entries(label_scale_grid(9))
        {'entries': [0, 1, 3, 5, 7, 8], 'central': 4}
    """
    factors = {
        index: _parse_scale_factors(label)
        for index, label in labels.items()
        if not _OTHER_SCALE_CHOICE.search(label) and (_MU_R.search(label) or _MU_F.search(label))
    }
    entries = [
        index
        for index, pair in factors.items()
        if pair != (1, 1) and max(*pair, 1) <= _MAX_SCALE_RATIO * min(*pair, 1)
    ]
    if not entries:
        return {}
    pdf_id = _PDF_ID.findall(labels[entries[0]])
    central = (
        index
        for index, pair in factors.items()
        if pair == (1, 1) and _PDF_ID.findall(labels[index]) == pdf_id
    )
    return {"entries": entries, "central": next(central, None)}


def select_pdf_entries(labels: Mapping[int, str]) -> dict[str, Any]:
    """Return the error members of the first complete set that is known, and how they combine."""
    indices: dict[int, int] = {}
    for index, label in labels.items():
        is_central_scale = _parse_scale_factors(label) == (1, 1)
        if is_central_scale and not _OTHER_SCALE_CHOICE.search(label) and _PDF_ID.search(label):
            indices.setdefault(int(_PDF_ID.findall(label)[0]), index)
    for central_id in (lhapdf_id - 1 for lhapdf_id in indices if lhapdf_id - 1 in _PDF_SETS):
        member_count, combine, factor = _PDF_SETS[central_id]
        member_ids = range(central_id + 1, central_id + member_count + 1)
        if indices.keys() >= set(member_ids):
            entries = [indices[lhapdf_id] for lhapdf_id in member_ids]
            central = indices.get(central_id)
            return {"entries": entries, "central": central, "combine": combine, "factor": factor}
    return {}


def _parse_scale_factors(label: str) -> tuple[float, ...]:
    matches = (pattern.search(label) for pattern in (_MU_R, _MU_F))
    return tuple(float(match[1].lower().replace("d", "e")) if match else 1.0 for match in matches)
