"""A HEPData submission: a table of limits for each method, and one of yields for each dataset."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml

from coffea_recast.recast import verdicts
from coffea_recast.recast.publication.signals import Publication, Tested
from coffea_recast.recast.scan import MASSES
from coffea_recast.recast.summary import filled_regions, shown_cutflow
from coffea_recast.recast.verdicts import describe_cross_section

SUBMISSION = "submission.yaml"
_MISSING = "-"
_NUMERIC_RANGE = re.compile(r"[\d.eE+-]*\d[\d.]*\s*-\s*[+-]?\d[\d.eE+-]*")
_KINDS = {
    "observed": "Observed limit",
    "pseudo_data": "Limit from pseudo-data",
    "scaled": "Limit from data scaled by simulation",
}
_Table = tuple[str, str, list[dict[str, Any]], list[dict[str, Any]]]


def write_submission(folder: Path, publication: Publication, resources: Sequence[str]) -> None:
    """Write the tables, and last the file that lists them and these pyhf files beside them."""
    attached = [
        {
            "location": name,
            "description": f"pyhf JSON: {name.removesuffix('.json')}",
            "type": "HistFactory",
        }
        for name in resources
    ]
    comment = f"{publication.source} {publication.header['caveat']}"
    documents: list[dict[str, Any]] = [{"comment": comment, "additional_resources": attached}]
    tables = (*_limits(publication), *_yields(publication))
    for number, (name, description, independent, dependent) in enumerate(tables, start=1):
        file = f"table_{number}.yaml"
        content = {"independent_variables": independent, "dependent_variables": dependent}
        (folder / file).write_text(yaml.safe_dump(content, sort_keys=False), encoding="utf-8")
        about = {"name": name, "description": description, "keywords": [], "data_file": file}
        documents.append(about)
    text = yaml.safe_dump_all(documents, sort_keys=False)
    (folder / SUBMISSION).write_text(text, encoding="utf-8")


def _limits(publication: Publication) -> Iterator[_Table]:
    level = verdicts.level_text(publication.header["statistics"]["confidence_level"])
    for method in dict.fromkeys(m for one in publication.signals for m in one.summary["limits"]):
        found = ((one, one.summary["limits"].get(method, {})) for one in publication.signals)
        rows = [(signal, entry) for signal, entry in found if entry.get("xsec_expected_pb")]
        if not rows:
            continue
        signals, entries = zip(*rows, strict=True)
        limited = [entry.get("limited", "the signal's cross section") for entry in entries]
        independent = [*_coordinates(signals), _column("Limit on", limited)]
        if regions := [entry["region"] for entry in entries if entry.get("region")]:
            independent.append(_column("Region", regions))
        dependent = [
            _column(title, values, "pb")
            for kind, title in _KINDS.items()
            if any(values := [entry.get(f"xsec_{kind}_pb") for entry in entries])
        ]
        expected = _column("Expected limit", [entry["xsec_expected_pb"] for entry in entries], "pb")
        for cell, entry in zip(expected["values"], entries, strict=True):
            # HEPData rejects errors that are all 0, as where no background event is expected.
            if all(band := entry["xsec_expected_band_pb"]) and len(set(band)) > 1:
                cell["errors"] = [_band(band, sigmas) for sigmas in (1, 2)]
        opening = f"Upper limits at {level} by the method {method}."
        description = " ".join([opening, *dict.fromkeys(_notes(method, rows))])
        yield f"Limits, {method}", description, independent, [*dependent, expected]


def _notes(method: str, rows: Sequence[tuple[Tested, dict[str, Any]]]) -> Iterator[str]:
    for reason, names in verdicts.by_reason({one.name: entry for one, entry in rows}).items():
        causes = (part.partition(": ")[0] for part in reason.split("; "))  # without the advice
        whose = "all signals" if all(entry["reason"] == reason for _, entry in rows) else names
        yield f"For {whose}: {'; '.join(causes)}."
    for signal, entry in rows:
        yield from verdicts.of_backgrounds({method: entry})
        yield from verdicts.of_losses({signal.name: signal.summary})
        if other := entry.get("tied_with"):
            yield f"For {signal.name} the region ties with {other}, and has the weaker limit."


def _yields(publication: Publication) -> Iterator[_Table]:
    datasets = [signal for signal in publication.signals if "cutflow" in signal.summary]
    for number, signal in enumerate(datasets, start=1):
        summary = signal.summary
        steps = shown_cutflow(summary) | filled_regions(summary)
        dependent = [_column("Simulated events", [step["events"] for step in steps.values()])]
        if summary["yield_per_weight"]:
            dependent.append(_column("Yield", [step["yield"] for step in steps.values()]))
            for cell, step in zip(dependent[-1]["values"], steps.values(), strict=True):
                if step["yield_error"]:
                    cell["errors"] = [{"label": "stat", "symerror": step["yield_error"]}]
        description = f"The cutflow and regions of {signal.name}."
        if summary["yield_per_weight"]:
            description += f" Yields are for {describe_cross_section(summary)}."
        if sorted_by := summary.get("regions_of"):
            description += " Regions are those of {method} and {selection}.".format(**sorted_by)
        yield f"Cutflow {number}", description, [_column("Step", [*steps])], dependent


def _coordinates(signals: Sequence[Tested]) -> Iterator[dict[str, Any]]:
    for key, title in MASSES.items():
        if any(masses := [signal.masses.get(key) for signal in signals]):
            yield _column(title, masses, "GeV")
    yield _column("Signal", [signal.name for signal in signals])


def _column(name: str, values: Sequence[Any], units: str = "") -> dict[str, Any]:
    cells = [{"value": _format_value(name, value)} for value in values]
    return {"header": {"name": name} | ({"units": units} if units else {}), "values": cells}


def _format_value(column_name: str, value: Any) -> Any:
    if isinstance(value, str) and _NUMERIC_RANGE.fullmatch(value.strip()):
        return f"{column_name} {value}"  # HEPData rejects a text that reads as a range
    return _MISSING if value is None else value


def _band(band: Sequence[float], sigmas: int) -> dict[str, Any]:
    ends = {"minus": band[2 - sigmas] - band[2], "plus": band[2 + sigmas] - band[2]}
    return {"label": f"{sigmas} s.d.", "asymerror": ends}
