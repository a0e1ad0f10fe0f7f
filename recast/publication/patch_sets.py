"""Workspaces as pyhf publishes them: one of the background, and a patch for each signal."""

import collections
import copy
import re
from collections.abc import Iterator
from typing import Any

import pyhf

from coffea_recast.recast.output import escape_name
from coffea_recast.recast.publication.signals import Publication, Tested
from coffea_recast.recast.workspaces import Workspace

_NO_RECORD_YET = "ins0000000"  # pyhf's schema demands a reference
_PROJECTED = (
    " This is a projection: it gave no observed limit, so observed values from it mean nothing."
)
_Member = tuple[Tested, Workspace, float]


def patch_sets(publication: Publication) -> Iterator[tuple[str, Workspace, dict[str, Any]]]:
    """Yield a name, a background and its patch set. A method has one for each background it has."""
    groups: dict[str, dict[str, list[_Member]]] = collections.defaultdict(dict)
    for signal in publication.signals:
        for method, (workspace, xsec_pb) in signal.workspaces.items():
            digest = pyhf.utils.digest(_without_signal(workspace))
            groups[method].setdefault(digest, []).append((signal, workspace, xsec_pb))
    for method, by_digest in groups.items():
        for number, (digest, members) in enumerate(by_digest.items(), start=1):
            background = _without_signal(members[0][1])
            labels, places = _places([signal for signal, _, _ in members])
            metadata = {
                "description": f"Signals for the method {method}. {publication.source}"
                + _PROJECTED * (method not in members[0][0].observed),
                "digests": {"sha256": digest},
                "labels": labels,
                "references": {"hepdata": _NO_RECORD_YET},
            }
            patches = [
                _patch(member, position, place)
                for position, (member, place) in enumerate(zip(members, places, strict=True), 1)
            ]
            name = f"{method}.{number}" if len(by_digest) > 1 else method
            yield (
                escape_name(name),
                background,
                {"version": "1.0.0", "metadata": metadata, "patches": patches},
            )


def _without_signal(workspace: Workspace) -> Workspace:
    background, left = copy.deepcopy(workspace), set[str]()
    for channel in background["channels"]:
        channel["samples"] = [one for one in channel["samples"] if one["name"] != "signal"]
        left |= {modifier["name"] for one in channel["samples"] for modifier in one["modifiers"]}
    for config in (measurement["config"] for measurement in background["measurements"]):
        config["parameters"] = [one for one in config["parameters"] if one["name"] in left]
    return background


def _places(signals: list[Tested]) -> tuple[list[str], list[list[Any]]]:
    """Label the signals by their masses where those tell them apart, and else by their names."""
    labels = {tuple(signal.masses) for signal in signals}
    places = [list(signal.masses.values()) for signal in signals]
    if len(labels) == 1 and places[0] and len(set(map(tuple, places))) == len(signals):
        return [*labels.pop()], places
    return ["signal"], [[signal.name] for signal in signals]


def _patch(member: _Member, position: int, place: list[Any]) -> Any:
    signal, workspace, xsec_pb = member
    name = re.sub(r"[^A-Za-z0-9_]", "_", signal.name)
    name += f"__{position}" * (name != signal.name)  # so that two names cannot become one
    metadata = {"name": name, "values": place, "signal": signal.name, "xsec_pb": xsec_pb}
    steps = [
        {"op": "add", "path": f"/channels/{i}/samples/{j}", "value": sample}
        for i, channel in enumerate(workspace["channels"])
        for j, sample in enumerate(channel["samples"])
        if sample["name"] == "signal"
    ]
    steps.append({"op": "replace", "path": "/measurements", "value": workspace["measurements"]})
    return {"metadata": metadata, "patch": steps}
