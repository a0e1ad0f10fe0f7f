"""The tested signals of a run's or a scan's output folder."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from coffea_recast.recast import output, scan
from coffea_recast.recast.summary import limits_by_region, workspace_xsec_pb
from coffea_recast.recast.workspaces import Workspace
from coffea_recast.taggers.errors import InputError


@dataclass(frozen=True)
class Tested:
    """A dataset, or several that were fitted together."""

    name: str
    masses: dict[str, float]
    summary: dict[str, Any]
    workspaces: dict[str, tuple[Workspace, float]]
    """By method or region, each with the pb that its `mu` multiplies."""

    @property
    def observed(self) -> list[str]:
        """Those of the `workspaces` that give an observed limit."""
        return [name for name, limit, _ in _limits(self.summary) if limit["xsec_observed_pb"]]


@dataclass(frozen=True)
class Publication:
    """What `export` takes from a folder."""

    header: dict[str, Any]
    signals: list[Tested]

    @staticmethod
    def is_in(folder: Path) -> bool:
        """Tell whether this is the output folder of a run or of a scan."""
        return any((folder / name).is_file() for name in (output.SUMMARY, scan.FILE))

    @classmethod
    def read(cls, folder: Path) -> Publication:
        """Open such a folder. A scan's failed points are left out."""
        is_scan = (folder / scan.FILE).is_file()
        try:
            header = output.read_json(folder / (scan.FILE if is_scan else output.SUMMARY))
            signals = [*(_read_points(folder, header) if is_scan else _signals(folder))]
        except (ValueError, KeyError, TypeError, AttributeError, OSError) as error:
            raise InputError(f"the result in {folder} is damaged or too new: {error}") from error
        if not any(signal.workspaces for signal in signals):
            raise InputError(f"{folder} holds no limit to export")
        return cls(header, signals)

    @property
    def source(self) -> str:
        """A sentence on where the numbers come from."""
        header = self.header
        mode = " in the paper's mode, not for quoting" * header["statistics"]["paper_mode"]
        return (
            f"A recast of {header['citation']} at {header['luminosity_ifb']:g}/fb, made with "
            f"coffea-recast {header['version']}{mode}. It is no result of that experiment."
        )


def _limits(summary: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any], dict[str, Any]]]:
    """Yield each workspace's name, its limit, and its method's entry."""
    for method, entry in summary["limits"].items():
        for name, limit in limits_by_region(method, entry, ".").items():
            if limit["xsec_expected_pb"]:
                yield name, limit, entry


def _workspaces(summary: dict[str, Any], prefix: Path) -> dict[str, tuple[Workspace, float]]:
    return {
        name: (
            json.loads(Path(f"{prefix}.{output.escape_name(name)}.json").read_bytes()),
            workspace_xsec_pb(entry, summary),
        )
        for name, _, entry in _limits(summary)
    }


def _read_points(directory: Path, content: dict[str, Any]) -> Iterator[Tested]:
    """Yield the signals of a scan's points, which must still have the limits of its `scan.json`."""
    for stem, point in _index_points(content).items():
        signals = [*_signals(directory / "points" / stem)]
        if _list_limits(point) not in [_list_limits(signal.summary) for signal in signals]:
            raise InputError(f"{stem} is of another, unfinished scan: run that to its end")
        yield from signals


def _index_points(content: dict[str, Any]) -> dict[str, Any]:
    """Return a scan's successful points by the name of their directory."""
    if "curves" in content:
        points = (point for curve in content["curves"].values() for point in curve["points"])
        return {point["folder"]: point for point in points if not point["error"]}
    stems = output.file_stems(content["points"])
    return {stems[name]: point for name, point in content["points"].items() if not point["error"]}


def _list_limits(summary: dict[str, Any]) -> list[Any]:
    keys = "xsec_observed_pb", "xsec_expected_pb", "cls_expected"
    return [(method, *map(entry.get, keys)) for method, entry in summary["limits"].items()]


def _signals(folder: Path) -> Iterator[Tested]:
    summary = output.read_json(folder / output.SUMMARY)
    datasets = summary["datasets"]
    for place, group in (("workspaces", datasets), ("combined", summary.get("combined", {}))):
        for name, own in group.items():
            metadata = datasets[own.get("datasets", [name])[0]]["metadata"]
            masses = {key: metadata[key] for key in scan.MASSES if key in metadata}
            if metadata["role"] == "signal":
                yield Tested(name, masses, own, _workspaces(own, folder / place / own["file_stem"]))
