"""The report of a run."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from coffea_recast.recast import verdicts
from coffea_recast.recast.report.page import Section, Table, Verdict, number, write_page
from coffea_recast.recast.summary import filled_regions, limits_by_region, shown_cutflow

_PROVENANCE = ("files", "metadata", "read_as", "lost", "devices", "systematics", "provenance")
_PLOTS = ("selection", "images", "limits")
_LIMIT_COLUMNS = {
    "cls_observed": "CLs observed",
    "cls_expected": "CLs expected",
    "xsec_observed_pb": "Limit observed [pb]",
    "xsec_pseudo_data_pb": "Limit from pseudo-data [pb]",
    "xsec_scaled_pb": "Limit from scaled data [pb]",
    "xsec_expected_pb": "Limit expected [pb]",
    "p_value": "Local p-value",
}


def write_report(folder: Path, summary: dict[str, Any]) -> None:
    """Write the page into a folder that has the plots."""
    level, found = summary["statistics"]["confidence_level"], []
    for name, own, _ in _parts(summary):
        members = {
            n: one
            for n, one in summary["datasets"].items()
            if n in own.get("datasets", [name]) or one["metadata"]["role"] != "signal"
        }
        if own["limits"]:
            found.append(_verdict(name, own, members, level))
    write_page(folder, summary, found, [*sections(folder, summary)])


def sections(folder: Path, summary: dict[str, Any]) -> Iterator[Section]:
    """Yield the details of each resonance and dataset in an output folder."""
    for name, own, place in _parts(summary):
        tables = [*_cutflow(own), limits_table("Limits", "Method", _entries(own["limits"]))]
        tables.append(Table("Uncertainties", *verdicts.ranking_table(own["limits"])))
        kinds = *_PLOTS, *(f"{method}.fit" for method in own["limits"])
        plots = (folder / place / f"{own['file_stem']}.{kind}.png" for kind in kinds)
        provenance = {key: own[key] for key in (*_PROVENANCE, "datasets") if key in own}
        yield Section(name, tables, [*filter(Path.is_file, plots)], provenance)


def _parts(summary: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any], str]]:
    """Yield each one's name, its summary, and the folder of its plots."""
    for group, place in (("combined", "combined"), ("datasets", "plots")):
        yield from ((name, own, place) for name, own in summary.get(group, {}).items())


def limits_table(caption: str, heading: str, entries: Mapping[str, dict[str, Any]]) -> Table:
    """Return a row for each entry, and those columns that any of them fills."""
    keys = [k for k in _LIMIT_COLUMNS if any(e.get(k) is not None for e in entries.values())]
    rows = [[name, *(number(entry.get(key)) for key in keys)] for name, entry in entries.items()]
    return Table(caption, [heading, *map(_LIMIT_COLUMNS.__getitem__, keys)], rows * bool(keys))


def _entries(limits: dict[str, Any]) -> dict[str, Any]:
    entries: dict[str, Any] = {}
    for method, entry in limits.items():
        entries |= limits_by_region(method, entry, ", ")
    return entries


def _verdict(name: str, own: dict[str, Any], members: dict[str, Any], level: float) -> Verdict:
    limits = own["limits"]
    quoted = limits[method := verdicts.quoted_method(limits)]
    observed = verdicts.of_cuts(quoted, level).splitlines() if "regions" in quoted else []
    observed += verdicts.of_fit(method, quoted) if quoted.get("fit") else ()
    cautions = [*verdicts.of_losses(members)]
    signals = [members[member] for member in own.get("datasets", [name])]
    cautions += verdicts.describe_inputs(signals)
    if error := verdicts.signal_error(own, quoted):
        place = quoted.get("region", "the signal regions")
        cautions.append(f"The simulated signal has a statistical error of {error:.0%} in {place}.")
    cautions += [f"For {names}: {reason}." for reason, names in verdicts.by_reason(limits).items()]
    cautions += [*verdicts.of_backgrounds(limits), *verdicts.of_overtraining(limits)]
    projected = {
        m: {key: entry[key] for key in ("cls_expected", "xsec_expected_pb")}
        for m, entry in limits.items()
        if entry["xsec_expected_pb"] and not entry["xsec_observed_pb"]
    }
    table = limits_table("Projected reach, which excludes nothing", "Method", projected)
    return Verdict(name, verdicts.outcome(quoted) or "no verdict", observed, cautions, table)


def _cutflow(own: dict[str, Any]) -> Iterator[Table]:
    if "cutflow" in own:
        steps = shown_cutflow(own) | filled_regions(own)
        rows = [
            [name, number(s["events"], 12), number(s["sum_weights"], 6), _yield(s)]
            for name, s in steps.items()
        ]
        xsec = own["xsec_pb"] and f" at {verdicts.describe_cross_section(own)}"
        yield Table(f"Cutflow{xsec or ''}", ["Step", "Events", "Sum of weights", "Yield"], rows)


def _yield(step: dict[str, Any]) -> str:
    if not step["yield_error"]:
        return number(step["yield"], 4)
    digits = max(1 - math.floor(math.log10(step["yield_error"])), 0)
    return f"{step['yield']:.{digits}f} ± {step['yield_error']:.{digits}f}"
