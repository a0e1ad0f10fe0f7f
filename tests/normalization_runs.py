"""Writing variants of a sample, and running a search on them."""

import json

import awkward as ak
import numpy as np
from samples import write_branches

from coffea_recast.cli.main import main
from coffea_recast.processors import (
    RPV_SEARCH,
    DibosonProcessor,
    RpvProcessor,
    process,
    read_inputs,
    start_workers,
)
from coffea_recast.recast import analyse, analyse_diboson


def write_events(path, branches, rows=slice(None), *, numbering="original"):
    """Write some events, with `Event.Number` original, absent or renumbered."""
    branches = {name: values[rows] for name, values in branches.items()}
    if numbering != "original":
        branches.pop("Event.Number", None)
    if numbering == "renumbered":
        branches["Event.Number"] = ak.unflatten(np.arange(len(branches["Event.Weight"])), 1)
    return write_branches(path, branches)


def analyse_files(*inputs, search="rpv", **metadata):
    """Return the summary of the one dataset in these event files or this fileset."""
    datasets = read_inputs(inputs[0] if len(inputs) == 1 else inputs, metadata)
    processor = (RpvProcessor if search == "rpv" else DibosonProcessor)(taggers=False)
    with start_workers(1) as workers:
        processed = process(datasets, processor, workers)
    if search == "rpv":
        analysis = analyse(processed, processor, RPV_SEARCH)
    else:
        analysis = analyse_diboson(processed, processor)
    (result,) = analysis.results.values()
    return result.summary


def run_command(output_directory, *arguments):
    """Run a command, and return the summary of its one dataset if it writes one."""
    assert main([*map(str, arguments), "--out", str(output_directory)]) == 0
    if not (path := output_directory / "summary.json").exists():
        return None
    (summary,) = json.loads(path.read_text())["datasets"].values()
    return summary


def get_observed_pb(summary):
    return summary["limits"]["cuts"]["xsec_observed_pb"]


def assert_withheld(summary, status, *phrases):
    assert summary["status"] == status
    assert summary["cutflow"]["all"]["yield"] is None
    for limit in summary["limits"].values():
        assert limit["xsec_expected_pb"] is limit["xsec_observed_pb"] is limit["excluded"] is None
        assert limit["status"] == status
        assert all(phrase in limit["reason"] for phrase in phrases), limit["reason"]
