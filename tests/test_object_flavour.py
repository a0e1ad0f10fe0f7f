"""Jets keep their true flavour, however the generator's record was filtered."""

import awkward as ak
import numpy as np
import pytest
from object_samples import (
    drop_collection,
    get_gluino_branches,
    get_observed_limit,
    process_file,
    summarise_file,
)
from samples import STOCK, read_branches, write_branches

from coffea_recast.processors import (
    RPV_SEARCH,
    Events,
    Needs,
    RpvCuts,
    RpvProcessor,
    TagRates,
    tag_probability,
)
from coffea_recast.processors.formats.truth_flavour import _compute_hadron_flavour
from coffea_recast.recast.comparable import describe_object_mismatch, find_withheld_regions
from coffea_recast.taggers import InputError

RATES = TagRates(bottom=0.7, charm=0.15, light=0.008)


@pytest.fixture(scope="module")
def full_record():
    return read_branches(STOCK)


def filter_record(branches, mask):
    return {k: v[mask] if k.startswith("Particle.") else v for k, v in branches.items()}


def count_tags(branches):
    """Return the expected number of b tags on central jets, and how the flavour was found."""
    source = Events.of(ak.Array(branches), Needs())
    jets = ak.concatenate([part.small(0.4, 50) for _, part in source.jets()])
    jets = jets[abs(jets.eta) < 2.5]
    rates = tag_probability(jets, source, np.arange(len(jets)), RATES)
    return ak.sum(rates), source.layout.flavour_source


@pytest.mark.parametrize("kept", ["stable", "no quarks", "hard process", "light partons", "none"])
def test_filtered_record_gives_way_to_the_jets_flavour(full_record, kept):
    pid, status = abs(full_record["Particle.PID"]), full_record["Particle.Status"]
    masks = {
        "stable": status == 1,
        "no quarks": pid > 6,
        "hard process": (status == 23) & (pid != 5),
        "light partons": (pid != 4) & (pid != 5),
        "none": pid < 0,
    }
    expected = count_tags(drop_collection(full_record, "Particle"))
    assert count_tags(filter_record(full_record, masks[kept])) == expected
    assert count_tags(full_record) == (pytest.approx(expected[0], rel=0.1), "QUARKS")


@pytest.mark.parametrize("keeps_gluons", [False, True])
def test_record_without_quarks_labels_jets_by_hadrons(full_record, keeps_gluons):
    pid = abs(full_record["Particle.PID"])
    branches = filter_record(full_record, (pid > 5) & ((pid != 21) | keeps_gluons))
    branches["Jet.Flavor"] = ak.zeros_like(branches["Jet.Flavor"])
    assert count_tags(branches) == (pytest.approx(count_tags(full_record)[0], rel=0.1), "HADRONS")


def test_hadron_flavour_follows_the_pdg_code():
    codes = {521: 5, 5122: 5, 541: 5, 421: 4, 4122: 4, 100443: 4, 5101: 0, 5000521: 0, 5: 0}
    assert _compute_hadron_flavour(np.array([*codes])).tolist() == [*codes.values()]


def test_unknown_flavour_withholds_only_b_tagged_regions(tmp_path):
    branches = get_gluino_branches()
    expected = summarise_file(write_branches(tmp_path / "labelled.root", branches))
    branches["Jet.Flavor"] = ak.zeros_like(branches["Jet.Flavor"])
    path = write_branches(tmp_path / "unlabelled.root", branches)
    summary = summarise_file(path)
    assert get_observed_limit(summary) > get_observed_limit(expected)
    regions = summary["limits"]["cuts"]["regions"]
    assert regions["4jSR"] == expected["limits"]["cuts"]["regions"]["4jSR"]
    for region in ("4jSRb1", "5jSRb1"):
        assert regions[region]["xsec_observed_pb"] is regions[region]["xsec_expected_pb"] is None
        assert "no true flavour" in regions[region]["reason"]
    assert "no true flavour" in describe_object_mismatch(process_file(path), "ATLAS")


def test_unknown_flavour_is_found_without_a_mistag_rate(tmp_path):
    branches = get_gluino_branches()
    branches["Jet.Flavor"] = ak.zeros_like(branches["Jet.Flavor"])
    processor = RpvProcessor(taggers=False, cuts=RpvCuts(tag_rates=TagRates(0.7, 0, 0)))
    processed = process_file(write_branches(tmp_path / "f.root", branches), processor)
    assert list(find_withheld_regions(processed, RPV_SEARCH)) == ["4jSRb1", "5jSRb1"]


def test_processor_without_b_tags_needs_no_flavour():
    events = ak.Array(drop_collection(get_gluino_branches(), "Jet"))
    with pytest.raises(InputError, match=r"Jet\.Eta"):
        Events.of(events, Needs())
    source = Events.of(events, Needs(b_tags=False))
    rows, part = next(source.jets())
    with pytest.raises(InputError, match="do not ask for b tags"):
        tag_probability(part.small(0.4, 50), source, rows, RATES)


def test_unknown_flavour_withholds_the_taggers_limits(tmp_path):
    branches = {name: values[:10] for name, values in get_gluino_branches().items()}
    branches["Jet.Flavor"] = ak.zeros_like(branches["Jet.Flavor"])
    path = write_branches(tmp_path / "f.root", branches)
    limits = summarise_file(path, processor=RpvProcessor())["limits"]
    for method in ("cnn", "best"):
        assert limits[method]["xsec_expected_pb"] is None
        assert "no true flavour" in limits[method]["reason"]
