"""Small edits of the example events, and their results."""

import functools

import awkward as ak
from reading import select
from samples import SKIM, read_branches

from coffea_recast.processors import RPV_SEARCH, RpvProcessor
from coffea_recast.recast import analyse

EVENT_COUNT = 40


@functools.cache
def _read_signal_region_events():
    branches = read_branches(SKIM)
    del branches["Event.Number"]
    return {name: ak.to_packed(values[:EVENT_COUNT]) for name, values in branches.items()}


def get_gluino_branches():
    """Return events of Delphes' ATLAS card that are all in a signal region."""
    return dict(_read_signal_region_events())


def drop_collection(branches, name):
    return {key: values for key, values in branches.items() if not key.startswith(f"{name}.")}


def process_file(path, processor=None, **metadata):
    defaults = {"xsec_pb": 0.03, "sum_weights": 500, "sqrt_s": 13000}
    return select(path, processor, **defaults | metadata)


def summarise_file(path, search=RPV_SEARCH, processor=None, **metadata):
    processor = processor or RpvProcessor(taggers=False)
    processed = process_file(path, processor, **metadata)
    return analyse([processed], processor, search).results["signal"].summary


def get_refusal(summary):
    """Return the reason for a result without any limit."""
    limit = summary["limits"]["cuts"]
    for entry in (limit, *limit["regions"].values()):
        assert entry["xsec_observed_pb"] is entry["xsec_expected_pb"] is entry["excluded"] is None
    return limit["reason"]


def get_observed_limit(summary):
    limit = summary["limits"]["cuts"]
    assert limit["xsec_observed_pb"], limit["reason"]
    return limit["xsec_observed_pb"]
