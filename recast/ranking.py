"""Which uncertainties weaken a limit most."""

import copy
import dataclasses
import re
from typing import Any

import pyhf

from coffea_recast.recast.asymptotics import Asymptotics
from coffea_recast.recast.results import Analysis
from coffea_recast.recast.summary import workspace_xsec_pb
from coffea_recast.recast.workspaces import POI, Workspace, modifier

_PER_REGION = re.compile(r"^(signal_)?(simulation|statistics|tilt|modelling)_.*")
_UNIT = "unit"


def ranked(analysis: Analysis) -> Analysis:
    """Return the analysis with a `ranking` in the entry of every limit that has a workspace."""
    level = analysis.statistics.level

    def with_rankings(result: Any) -> Any:
        summary = result.summary
        limits = {method: dict(entry) for method, entry in summary["limits"].items()}
        for method, entry in limits.items():
            if method in result.workspaces and entry["xsec_expected_pb"]:
                reference_pb = workspace_xsec_pb(entry, summary)
                strength = entry["xsec_expected_pb"] / reference_pb
                try:
                    entry["ranking"] = ranking(result.workspaces[method], strength, level)
                except pyhf.exceptions.FailedMinimization:
                    reasons = entry["reason"], "there is no ranking, since one of its fits failed"
                    entry["reason"] = "; ".join(filter(None, reasons))
        return dataclasses.replace(result, summary=summary | {"limits": limits})

    return dataclasses.replace(
        analysis,
        results={name: with_rankings(one) for name, one in analysis.results.items()},
        combined={name: with_rankings(one) for name, one in analysis.combined.items()},
    )


def ranking(workspace: Workspace, strength: float, level: float) -> list[dict[str, Any]]:
    """Say by which share the median expected limit changes if each uncertainty is taken away.

    It is asymptotic. `strength` is near the limit. Parameters of one kind in many regions go
    together. The one whose loss would gain most comes first.
    """
    names = [
        m["name"]
        for channel in workspace["channels"]
        for sample in channel["samples"]
        for m in sample["modifiers"]
        if m["type"] != "normfactor"
    ]
    groups = {name: _PER_REGION.sub(_group, name) for name in names}

    def limit_without(group: str | None) -> float:
        fixed = _fixed(workspace, strength, [name for name in groups if groups[name] == group])
        return Asymptotics(fixed).expected_limit(level=level)

    whole = limit_without(None)
    changes = {group: limit_without(group) / whole - 1 for group in dict.fromkeys(groups.values())}
    return [
        {"name": name, "limit_change": changes[name]}
        for name in sorted(changes, key=changes.__getitem__)
    ]


def _group(found: re.Match[str]) -> str:
    return (found[1] or "background_") + found[2]


def _fixed(workspace: Workspace, strength: float, names: list[str]) -> Workspace:
    """Fix these parameters at their nominal values. Count the signal in units of `strength`."""
    result = copy.deepcopy(workspace)
    for channel in result["channels"]:
        channel["samples"][0]["modifiers"].append(modifier(_UNIT, "normfactor", None))
    config = result["measurements"][0]["config"]
    parameters = {parameter["name"]: parameter for parameter in config["parameters"]}
    poi = parameters[POI]
    poi |= {"inits": [poi["inits"][0] / strength], "bounds": [[0, poi["bounds"][0][1] / strength]]}
    parameters[_UNIT] = {"name": _UNIT, "inits": [strength], "bounds": [[0, 2 * strength]]}
    for name in (*names, _UNIT):
        parameters.setdefault(name, {"name": name})["fixed"] = True
    config["parameters"] = list(parameters.values())
    return result
