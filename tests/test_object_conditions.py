"""Events that a search's data cannot test get no limit, and ordinary ones always do."""

import json
from dataclasses import replace

import awkward as ak
import numpy as np
import pytest
import uproot
import write_nanoaod
from object_samples import (
    EVENT_COUNT,
    drop_collection,
    get_gluino_branches,
    get_observed_limit,
    get_refusal,
    process_file,
    summarise_file,
)
from samples import FLOW, GLUINO, HEAVY_GLUINO, ROOT, SKIM, STOCK, outside, write_branches

from coffea_recast.processors import RPV_SEARCH, DibosonProcessor, Needs, RpvCuts, RpvProcessor
from coffea_recast.processors.directions import distances
from coffea_recast.processors.formats.columns import Columns
from coffea_recast.processors.formats.detectors import identify_detector
from coffea_recast.processors.formats.layout import resolve
from coffea_recast.processors.formats.lifetimes import describe_long_lived
from coffea_recast.processors.formats.tables import open_table
from coffea_recast.recast import analyse, analyse_diboson

# From 40 gluino events of Delphes 3.5.1's CMS card: all neutral hadrons, and three tracks of each.
CMS_EXCERPT = ROOT / "tests" / "data" / "cms_card_excerpt.root"
CMS_SEARCH = replace(RPV_SEARCH, name="cms", experiment="CMS")
SHARED_SAMPLES = ["ggf_1000", "gluino_1400_100_stock", "multijet/training1", "qcd_1200", "vbf_1000"]


def read_origin(path, branches=None):
    with open_table(str(path), "") as table:
        return resolve(table.first_events(), branches, Needs()).origin


def read_cms_excerpt(collection):
    arrays = uproot.open({CMS_EXCERPT: "Delphes"}).arrays(filter_name=f"{collection}.*")
    return ak.unzip(arrays, how=dict)


def write_cms_card(path):
    branches = drop_collection(get_gluino_branches(), "EFlowNeutralHadron")
    return write_branches(path, branches | read_cms_excerpt("EFlowNeutralHadron"))


def write_simulated(path, **recorded):
    write_branches(path, get_gluino_branches())
    with uproot.update(path) as file:
        file["coffea_recast"] = json.dumps({"events": 500, "sum_weights": 500} | recorded)
    return path


def add_pileup(branches, collision_count):
    """Add 0.7 GeV per unit area for each collision, as Delphes' pile-up card does."""
    rng, shape = np.random.default_rng(1), (EVENT_COUNT, 25 * collision_count)
    soft = {"ET": rng.exponential(0.9, shape), "Eta": rng.uniform(-2.5, 2.5, shape)}
    soft["Phi"] = rng.uniform(-np.pi, np.pi, shape)
    for leaf, values in soft.items():
        name = f"EFlowPhoton.{leaf}"
        branches[name] = ak.concatenate([branches[name], ak.from_regular(values)], axis=1)
    del branches["EFlowPhoton.E"]
    return branches


def add_leptonless_met(branches):
    empty = branches["Jet.PT"][:, :0]
    leptons = {f"{n}.{leaf}": empty for n in ("Electron", "Muon") for leaf in ("PT", "Eta", "Phi")}
    met = branches["Event.Weight"] * 0 + 300
    return branches | leptons | {"MissingET.MET": met, "MissingET.Phi": met * 0}


@pytest.mark.parametrize("sample", [GLUINO, SKIM, HEAVY_GLUINO, STOCK, *SHARED_SAMPLES])
def test_ordinary_sample_is_not_held_up(sample):
    origin = read_origin(outside(f"delphes/{sample}.root") if sample in SHARED_SAMPLES else sample)
    assert origin.is_usual
    assert origin.detector == "ATLAS"


@pytest.mark.parametrize("evidence", ["density", "Vertex", "IsPU"])
def test_pileup_gets_no_limit(tmp_path, evidence):
    branches = get_gluino_branches()
    if evidence == "density":
        add_pileup(branches, 10)
    elif evidence == "Vertex":
        branches["Vertex.Z"] = ak.from_regular(np.zeros((EVENT_COUNT, 2)))
    else:
        branches["EFlowTrack.IsPU"] = 1 * (branches["EFlowTrack.PT"] < 0.5)
    path = write_branches(tmp_path / "f.root", branches)
    reason = get_refusal(summarise_file(path))
    assert "pile-up" in reason
    assert evidence in reason
    assert read_origin(path, {"pileup": False}).is_usual


def test_pileup_gets_no_projection_and_is_no_background(tmp_path):
    pileup = write_branches(tmp_path / "pileup.root", add_pileup(get_gluino_branches(), 10))
    ordinary = write_branches(tmp_path / "ordinary.root", get_gluino_branches())
    background = process_file(pileup, role="background", sqrt_s=13600)
    background = replace(background, dataset=replace(background.dataset, name="qcd"))
    for path in (pileup, ordinary):
        processed = [process_file(path, sqrt_s=13600), background]
        analysis = analyse(processed, RpvProcessor(taggers=False), RPV_SEARCH)
        assert "pile-up" in get_refusal(analysis.results["signal"].summary)


@pytest.mark.parametrize(("key", "expected"), [("sum_weights", "skim"), ("xsec_pb", "its xsec_pb")])
def test_projection_states_why_a_background_cannot_be_normalised(key, expected):
    signal = process_file(SKIM, sqrt_s=13600, sum_weights=4500)
    metadata = signal.dataset.metadata.model_copy(update={"role": "background", key: None})
    background = replace(signal, dataset=replace(signal.dataset, name="qcd", metadata=metadata))
    analysis = analyse([signal, background], RpvProcessor(taggers=False), RPV_SEARCH)
    assert expected in get_refusal(analysis.results["signal"].summary)


@pytest.mark.parametrize("expected", ["pile-up", "detector is CMS"])
def test_diboson_limits_are_withheld_on_the_same_grounds(tmp_path, expected):
    branches = add_leptonless_met(get_gluino_branches())
    if expected == "pile-up":
        add_pileup(branches, 10)
    else:
        branches |= read_cms_excerpt("Track")
    processor = DibosonProcessor(taggers=False)
    processed = process_file(
        write_branches(tmp_path / "f.root", branches), processor, decay="ZZ", branching_fraction=0.1
    )
    limit = analyse_diboson([processed], processor).results["signal"].summary["limits"]["cuts"]
    assert limit["xsec_expected_pb"] is None
    assert expected in limit["reason"]


def test_detector_must_be_that_of_the_search(tmp_path):
    atlas = write_branches(tmp_path / "atlas.root", get_gluino_branches())
    cms = write_cms_card(tmp_path / "cms.root")
    summary = summarise_file(cms)
    assert summary["read_as"][0]["detector"] == "CMS"
    assert "detector is CMS, not ATLAS" in get_refusal(summary)
    assert "detector is ATLAS, not CMS" in get_refusal(summarise_file(atlas, CMS_SEARCH))
    assert get_observed_limit(summarise_file(cms, CMS_SEARCH))
    declared = read_origin(cms, {"experiment": "ATLAS"})
    assert declared.detector == "ATLAS (declared; the file shows CMS)"


def test_detector_is_identified_by_its_solenoid():
    tracks = read_cms_excerpt("Track")
    assert identify_detector(Columns.holding(tracks)) == "CMS"
    tracks["Track.PT"] = tracks["Track.PT"] * 1.3
    assert identify_detector(Columns.holding(tracks)).startswith("other (4.9 T")


def test_result_states_a_modified_detector(tmp_path):
    summary = summarise_file(write_simulated(tmp_path / "f.root", detector="ATLAS (modified)"))
    assert summary["read_as"][0]["detector"] == "ATLAS (modified)"
    assert get_observed_limit(summary)


def test_long_lived_signal_gets_no_prompt_verdict(tmp_path):
    def write(name, ctau_mm):
        particle = {"pdg_id": 1000022, "name": "~chi_10", "ctau_mm": ctau_mm}
        return write_simulated(tmp_path / name, long_lived_particles=[particle])

    path = write("displaced.root", 197.327)
    assert "~chi_10 has cτ = 197 mm" in get_refusal(summarise_file(path))
    assert get_observed_limit(summarise_file(path, replace(RPV_SEARCH, is_prompt=False)))
    assert "stable" in read_origin(write("stable.root", None)).long_lived
    assert read_origin(write("prompt.root", 0.01)).long_lived is None


@pytest.mark.parametrize(
    ("pid", "ctau_mm", "dropped", "expected"),
    [
        (1000022, 200, (), "particle 1000022 has cτ of about 200 mm"),
        (35, 5, (), "particle 35 has cτ of about 5 mm"),
        (1000022, 200, ("D1",), "decay products start about 300 mm from the beams"),
        (1000022, 0.1, (), None),
        (310, 27, ("Status",), None),
    ],
)
def test_truth_vertices_show_the_lifetime(pid, ctau_mm, dropped, expected):
    # A particle with twice its mass in pT, and its daughter, at the quantiles of the decay length.
    flight_mm = -2 * ctau_mm * np.log(np.linspace(0.01, 0.99, 99))
    leaves = {"PID": (pid, 1), "Status": (22, 23), "D1": (1, -1), "M1": (-1, 0), "Y": (0, 0)}
    leaves |= {"PT": (200, 50), "Mass": (100, 0)}
    tables = {leaf: np.tile(pair, (len(flight_mm), 1)) for leaf, pair in leaves.items()}
    tables["X"] = 0.1 + np.outer(flight_mm, (0, 1))
    arrays = {f"Particle.{k}": ak.from_regular(v) for k, v in tables.items() if k not in dropped}
    assert describe_long_lived(Columns.holding(arrays), "Particle") == expected


def test_stable_new_particle_is_long_lived_only_if_charged():
    def describe(charge):
        leaves = {"PID": 1000015, "Status": 1, "Charge": charge}
        arrays = {f"Particle.{leaf}": ak.Array([[value]]) for leaf, value in leaves.items()}
        return describe_long_lived(Columns.holding(arrays), "Particle")

    assert "1000015 is stable" in describe(-1)
    assert describe(0) is describe(-999) is None


@pytest.fixture(scope="module")
def pfnano():
    return write_nanoaod.collections(GLUINO, "pfnano")


def test_stored_jets_must_have_the_grooming_of_the_data(tmp_path):
    nano = write_nanoaod.collections(write_branches(tmp_path / "d.root", get_gluino_branches()))
    branches = {"EventInfoAuxDyn.mcEventWeights": ak.from_regular(np.ones((EVENT_COUNT, 1)))}
    for name, jets, mass in (("LargeRJets", "FatJet", "msoftdrop"), ("Jets", "Jet", "mass")):
        values = {"pt": 1e3 * nano[jets].pt, "eta": nano[jets].eta, "phi": nano[jets].phi}
        values["m"] = 1e3 * nano[jets][mass]
        branches |= {f"Analysis{name}AuxDyn.{leaf}": array for leaf, array in values.items()}
    branches["AnalysisJetsAuxDyn.HadronConeExclTruthLabelID"] = nano["Jet"].hadronFlavour
    path = write_nanoaod.write(tmp_path / "physlite.root", branches, "CollectionTree")
    assert "'soft drop'" in get_refusal(summarise_file(path))
    expected = get_observed_limit(summarise_file(path, replace(RPV_SEARCH, grooming="soft drop")))
    declared = {"large_jets": {"grooming": "trimmed"}}
    assert get_observed_limit(summarise_file(path, branches=declared)) == expected


def test_grooming_of_delphes_jets_is_read_from_the_file():
    assert read_origin(GLUINO, {"large_jets": "FatJet"}).grooming == "trimmed"
    untrimmed = {"large_jets": {"name": "FatJet", "trimmed": None}}
    assert read_origin(GLUINO, untrimmed).grooming == "none"


def test_published_counts_hold_for_the_default_cuts_only(tmp_path):
    path = write_branches(tmp_path / "f.root", get_gluino_branches())
    processor = RpvProcessor(taggers=False, cuts=RpvCuts(large_min_pt=150))
    assert "large_min_pt is 150" in get_refusal(summarise_file(path, processor=processor))


def test_variation_in_the_position_of_the_nominal_weight_gets_no_limit(tmp_path):
    variation = np.random.default_rng(1).uniform(1.1, 1.6, EVENT_COUNT)

    def write(name, *entries):
        weights = ak.from_regular(np.column_stack(entries))
        columns = {"Event.Weight": weights[:, :1], "Weight.Weight": weights}
        return write_branches(tmp_path / name, get_gluino_branches() | columns)

    ones = np.ones(EVENT_COUNT)
    path = write("sorted.root", variation, ones)
    assert '"weight": "Weight.Weight[1]"' in get_refusal(summarise_file(path))
    ordinary = summarise_file(write("nominal_first.root", ones, variation))
    selected = summarise_file(path, branches={"weight": "Weight.Weight[1]"})
    assert get_observed_limit(selected) == get_observed_limit(ordinary)
    assert read_origin(write("weighted.root", variation, variation**2, 1000 * ones)).is_usual


SKIMS = {
    "soft large-R jets": ("FatJet", 1.0, lambda jets: jets.pt < 250),
    "fifth large-R jets": ("FatJet", 1.0, lambda jets: ak.local_index(jets) > 3),
    "soft small-R jets": ("Jet", 0.4, lambda jets: jets.pt < 30),
}


@pytest.mark.parametrize("keeps_small_jets", [False, True])
@pytest.mark.parametrize("skim", SKIMS)
def test_pfnano_with_dropped_jets_is_not_taken_for_whole_events(
    tmp_path, pfnano, skim, keeps_small_jets
):
    name, radius, is_dropped = SKIMS[skim]
    skimmed = {key: values[:100] for key, values in pfnano.items() if key != "FatJetPFCands"}
    dropped = skimmed[name][is_dropped(skimmed[name])]
    for key in ("PFCands", "FatJet") if keeps_small_jets else ("PFCands", "FatJet", "Jet"):
        skimmed[key] = skimmed[key][ak.all(distances(skimmed[key], dropped) > radius, axis=2)]
    origin = read_origin(write_nanoaod.write(tmp_path / "f.root", skimmed))
    assert origin.jets.startswith("stored")


def test_whole_pfnano_is_reclustered_and_real_reconstruction_is_cms(tmp_path, pfnano):
    for start in range(0, 400, 100):
        events = {key: values[start : start + 100] for key, values in pfnano.items()}
        origin = read_origin(write_nanoaod.write(tmp_path / f"{start}.root", events))
        assert (origin.jets, origin.detector, origin.pileup) == ("reclustered", None, None)
    events["PV_npvs"] = np.full(100, 30)
    assert read_origin(write_nanoaod.write(tmp_path / "real.root", events)).detector == "CMS"


def test_mapped_particles_must_make_up_the_stored_jets(tmp_path):
    path = write_branches(tmp_path / "f.root", get_gluino_branches())
    assert read_origin(path, {"particles": list(FLOW)}).is_usual
    summary = summarise_file(path, branches={"particles": ["EFlowTrack"]})
    assert "not those of whole events" in get_refusal(summary)
