"""The sum of weights and the cross section of a dataset, and where each came from.

Every search's yields are `luminosity * xsec_pb * weight / sum_weights`, with these two numbers.
"""

from dataclasses import replace
from typing import Any

from coffea_recast.processors.normalization import Normalization, Status, get_normalization
from coffea_recast.processors.processed import Processed
from coffea_recast.recast.normalization_xsec import CrossSection, get_cross_section

__all__ = [
    "CrossSection",
    "Normalization",
    "Status",
    "add_statuses",
    "get_cross_section",
    "get_normalization",
    "normalize_to_files",
]


def normalize_to_files(processed: Processed) -> Processed:
    """Return the dataset normalised to its own events, for a use that needs only shapes."""
    if processed.sum_weights <= 0:
        return processed
    metadata = processed.dataset.metadata.model_copy(
        update={"sum_weights": processed.sum_weights, "simulation": None}
    )
    return replace(processed, dataset=replace(processed.dataset, metadata=metadata))


def add_statuses(limits: dict[str, Any], status: Status) -> None:
    """Give each entry and each region a `status`: this one, or for OK whether it has a limit."""
    for entry in limits.values():
        limit_status = Status.OK if entry["xsec_expected_pb"] else Status.NO_LIMIT
        entry.setdefault("status", limit_status if status is Status.OK else status)
        add_statuses(entry.get("regions", {}), status)
