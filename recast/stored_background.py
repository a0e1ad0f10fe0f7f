"""Finding the background that a stored result's limits were set with, by its recorded hash."""

from pathlib import Path
from typing import Any

from coffea_recast.recast.background import Background
from coffea_recast.recast.diboson.templates import Templates
from coffea_recast.recast.folder import validate_files
from coffea_recast.taggers.errors import InputError

# The bundled diboson background of version 0.1.0, whose results do not store it.
_UNSTORED_DEFAULT_SHA256 = "2a90a46bdcc57a3cbd2de366b5b3eb3eadb5fc03d81757ba423b39152921220a"


def read_gluino_background(directory: Path, summary: dict[str, Any]) -> Background | None:
    """Return the result's own table, if it is intact. The limits need only its stored scores."""
    if not (directory / Background.FILE).is_file():
        return None
    background = Background.read(directory)
    return background if _get_recorded_sha256(summary) in (None, background.sha256) else None


def read_diboson_background(directory: Path, summary: dict[str, Any]) -> Templates | None:
    """Return the templates that were fitted, or None if the background datasets gave none."""
    path = directory / Templates.FILE
    expected_sha256 = _get_recorded_sha256(summary)
    if expected_sha256 is None:
        # Version 0.1.0 records a hash only beside a limit.
        validate_files(directory, [Templates.FILE])
        if path.is_file():
            return Templates.read(path)
        if any(item["metadata"]["role"] == "background" for item in summary["datasets"].values()):
            return None
        expected_sha256 = _UNSTORED_DEFAULT_SHA256
    try:
        templates = Templates.read(path)
    except InputError:
        problem = "is unreadable" if path.exists() else "is missing"
    else:
        if templates.sha256 == expected_sha256:
            return templates
        problem = f"has sha256 {templates.sha256}"
    if bundled := Templates.find_bundled(expected_sha256):
        return bundled
    raise InputError(
        f"its limits need the background with sha256 {expected_sha256}, but {Templates.FILE} "
        f"{problem}: restore that file, or repeat the run"
    )


def _get_recorded_sha256(summary: dict[str, Any]) -> str | None:
    signals = [*summary["datasets"].values(), *summary.get("combined", {}).values()]
    entries = (entry for signal in signals for entry in signal["limits"].values())
    details = (entry.get("fit") or entry.get("bdt") or {} for entry in entries)
    records = (holder.get("background") for holder in (summary, *details))
    return next((record["sha256"] for record in records if record), None)
