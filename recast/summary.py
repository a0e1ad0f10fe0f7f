"""From a dataset's sums of weights to its yields, as `summary.json` holds them."""

import dataclasses
import math
from typing import Any

from coffea_recast.processors.fileset import Metadata
from coffea_recast.processors.formats.layout import Origin
from coffea_recast.processors.processed import Processed
from coffea_recast.processors.sample_evidence import TYPED_PRECISION
from coffea_recast.processors.tally import CUTFLOW
from coffea_recast.recast.normalization import CrossSection, Status, get_normalization
from coffea_recast.recast.normalization_xsec import NO_ENERGY as NO_ENERGY
from coffea_recast.recast.statistics import Statistics
from coffea_recast.taggers.errors import InputError

FB_PER_PB = 1000
UNSKIMMED = "before the skim"


def total_weight(processed: Processed) -> float:
    """Return the sum of weights that a dataset's cross section belongs to, or else 0."""
    return get_normalization(processed).sum_weights


def no_total(processed: Processed) -> str:
    """Say why `total_weight` is not above 0."""
    return get_normalization(processed).reason or ""


def check_variations(signal: Processed, statistics: Statistics) -> None:
    """Refuse to drop the flat uncertainty of a signal that has no other."""
    if not (statistics.flat_uncertainty or signal.tally.varied):
        raise InputError("no variation could replace the flat uncertainty: run with --systematics")


def normalised(
    processed: Processed, luminosity_ifb: float, cross_section: CrossSection
) -> dict[str, Any]:
    """Return what every search says of a dataset."""
    cutflow, normalization = processed.tally.cutflow, get_normalization(processed)
    status, per_weight = normalization.status, None
    if status is Status.OK and cross_section.xsec_pb:
        per_weight = luminosity_ifb * FB_PER_PB / normalization.sum_weights * cross_section.xsec_pb
    elif status is Status.OK:
        status = Status.NO_CROSS_SECTION
    sums = zip(cutflow.events, cutflow.sum_weights, cutflow.covariance.diagonal(), strict=True)
    variations = processed.tally.varied[CUTFLOW].axes[0] if processed.tally.varied else []
    return {
        "events": int(cutflow.events[0]),
        "sum_weights": float(cutflow.sum_weights[0]),
        "lost": [vars(part) for part in processed.lost],
        "files": list(processed.dataset.trees),
        "metadata": _dump_metadata(processed.dataset.metadata, cross_section),
        "read_as": [*map(_dump_origin, processed.origins)],
        "provenance": processed.provenance,
        "systematics": list(dict.fromkeys(name.rpartition("_")[0] for name in variations)),
        "devices": sorted(processed.tally.devices),
        "sqrt_s": processed.effective_sqrt_s,
        "sqrt_s_assumed": processed.effective_sqrt_s != processed.sqrt_s,
        "xsec_pb": cross_section.xsec_pb,
        "xsec_source": cross_section.source,
        "xsec_order": cross_section.order,
        "generated_sum_weights": normalization.sum_weights or None,
        "generated_sum_weights_source": normalization.source,
        "yield_per_weight": per_weight,
        "status": status,
        "reason": normalization.reason or cross_section.reason,
        "cutflow": {
            step: sums_entry(*row, per_weight)
            for step, row in zip(cutflow.steps, sums, strict=True)
        },
        "cutflow_covariance": cutflow.covariance.tolist(),
    }


def _dump_origin(origin: Origin) -> dict[str, Any]:
    """Return the fields, without the optional ones that are not set."""
    unset = {f.name for f in dataclasses.fields(origin) if getattr(origin, f.name) is f.default}
    return {name: value for name, value in vars(origin).items() if name not in unset}


def _dump_metadata(metadata: Metadata, cross_section: CrossSection) -> dict[str, Any]:
    """Return the keys that `limit` needs. It looks up a tabulated cross section again."""
    keys = set(Metadata.model_fields) - ({"xsec_pb"} if cross_section.is_tabulated else set())
    record = {k: v for k, v in metadata.simulation_record.items() if k != "weight_names"}
    values = metadata.model_dump(include=keys, exclude_none=True)
    return values | {"simulation": record} if record else values


def sums_entry(
    events: int, weight: float, variance: float, per_weight: float | None
) -> dict[str, Any]:
    """Return the entry of a step or a region."""
    return {
        "events": int(events),
        "sum_weights": float(weight),
        "sum_weights_squared": float(variance),
        "yield": per_weight and per_weight * float(weight),
        "yield_error": per_weight and per_weight * math.sqrt(variance),
    }


def shown_cutflow(summary: dict[str, Any]) -> dict[str, Any]:
    """Return a dataset's cutflow. That of a skim begins with the sum before it."""
    # Version 0.1.0 has this sum only in the metadata.
    total = summary.get("generated_sum_weights", summary["metadata"].get("sum_weights")) or 0
    steps = dict(summary["cutflow"])
    if total <= max(summary["sum_weights"], 0) * (1 + TYPED_PRECISION):
        return steps
    before = sums_entry(0, total, 0, summary["yield_per_weight"]) | {"events": None}
    return {UNSKIMMED: before} | steps


def select_inputs(summary: dict[str, Any]) -> dict[str, Any]:
    """Return the keys of a dataset's summary that a scan repeats for each of its points."""
    keys = "xsec_pb", "xsec_source", "xsec_order", "sqrt_s", "sqrt_s_assumed", "read_as", "status"
    return {key: summary.get(key) for key in keys}


def filled_regions(summary: dict[str, Any]) -> dict[str, Any]:
    """Return the entries of a dataset's regions that hold any event."""
    return {region: sums for region, sums in summary["regions"].items() if sums["events"]}


def limits_by_region(method: str, entry: dict[str, Any], separator: str) -> dict[str, Any]:
    """Return each region's own limit where a method has those, and else its one."""
    regions = entry.get("regions", {})
    return {f"{method}{separator}{name}": one for name, one in regions.items()} or {method: entry}


def workspace_xsec_pb(entry: dict[str, Any], summary: dict[str, Any]) -> float:
    """Return the cross section that `mu` multiplies in a limit's workspace."""
    return float(entry.get("workspace_xsec_pb") or summary.get("xsec_pb") or 1.0)
