"""Comparing the selections that produced two samples, from the settings that results record."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from typing import Any

from coffea_recast.processors.processed import Processed
from coffea_recast.taggers.errors import InputError

Cuts = Mapping[str, Any]


def get_recorded_cuts(processed: Processed) -> Cuts | None:
    """Return the cuts in a dataset's provenance, or None if its processor records none."""
    return _get_setting(processed, "cuts")


def describe_changed_cuts(first: Cuts | None, second: Cuts | None, defaults: Any) -> str | None:
    """Name the first cut that differs, with both values. An absent cut is that of `defaults`.

    Example:
        >>> from coffea_recast.processors import RpvCuts
        >>> describe_changed_cuts({"large_min_pt": 300}, None, RpvCuts())
        'large_min_pt is 300 instead of 200'
    """
    default_cuts = dataclasses.asdict(defaults)
    return _describe_difference(
        {**default_cuts, **(first or {})}, {**default_cuts, **(second or {})}
    )


def validate_same_selection(processed: Sequence[Processed]) -> None:
    """Raise InputError if two datasets were processed with different cuts or models."""
    for key in ("cuts", "model_sha256"):
        settings = {item.dataset.name: _get_setting(item, key) for item in processed}
        recorded = [(name, values) for name, values in settings.items() if values is not None]
        for name, values in recorded[1:]:
            if difference := _describe_difference(values, recorded[0][1]):
                raise InputError(
                    f"{name!r} and {recorded[0][0]!r} differ in the setting {key} ({difference}): "
                    "process all datasets with one processor"
                )


def _get_setting(processed: Processed, key: str) -> Mapping[str, Any] | None:
    settings = processed.provenance.get("settings")
    value = settings.get(key) if isinstance(settings, dict) else None
    return value if isinstance(value, dict) else None


def _describe_difference(first: Mapping[str, Any], second: Mapping[str, Any]) -> str | None:
    # Stored settings have been through JSON, which turns tuples into lists.
    first, second = json.loads(json.dumps([first, second], default=float))
    for name in {**first, **second}:
        if first.get(name) != second.get(name):
            return f"{name} is {first.get(name)} instead of {second.get(name)}"
    return None
