"""Skims, duplicates, mixed samples and implausible sums in Delphes and NanoAOD files."""

import json
import shutil

import awkward as ak
import numpy as np
import pytest
import uproot
import write_nanoaod
from normalization_runs import (
    analyse_files,
    assert_withheld,
    get_observed_pb,
    run_command,
    write_events,
)
from samples import GLUINO, HEAVY_GLUINO, ROOT, SKIM, STOCK, outside, read_branches

from coffea_recast.processors import RPV_SEARCH, RpvProcessor, process, read_inputs, start_workers
from coffea_recast.processors.sample_skims import EventNumbering, describe_edge
from coffea_recast.recast import analyse
from coffea_recast.taggers import InputError

OUTSIDE_SEARCH = ROOT / "examples" / "multijet_search.py"


@pytest.fixture(scope="module")
def whole():
    return read_branches(GLUINO)


@pytest.fixture(scope="module")
def skim():
    return read_branches(SKIM)


@pytest.fixture(scope="module")
def has_four_jets():
    """The four-jet cut on Delphes' own trimmed jets."""
    with uproot.open({GLUINO: "Delphes"}) as tree:
        momenta = tree["FatJet.TrimmedP4[5]"].array()[:, :, 0].fP
    pt = np.hypot(momenta.fX, momenta.fY)
    return ak.to_numpy(ak.sum((pt > 200) & (abs(momenta.fZ) < pt * np.sinh(2)), axis=1) >= 4)


def test_a_skim_gets_a_limit_only_with_its_sum_and_limit_reproduces_both(tmp_path):
    options = "--search", "rpv", "--no-taggers", "--workers", 1, "--xsec-pb", 0.0284
    withheld = run_command(tmp_path / "run", "run", SKIM, *options)
    assert_withheld(withheld, "possible_skim", "--sum-weights")
    assert run_command(tmp_path / "same", "limit", tmp_path / "run") == withheld
    settled = run_command(tmp_path / "settled", "limit", tmp_path / "run", "--sum-weights", 4500)
    assert settled["limits"]["cuts"]["cls_observed"] == pytest.approx(0.41, abs=0.005)
    assert (settled["status"], settled["limits"]["cuts"]["status"]) == ("ok", "ok")
    assert settled["generated_sum_weights_source"] == "given"


@pytest.mark.parametrize("numbering", ["original", "absent", "renumbered"])
@pytest.mark.parametrize("variant", ["one_failing_event", "first_99"])
def test_variants_of_a_skim(tmp_path, skim, whole, has_four_jets, variant, numbering):
    failing = np.flatnonzero(~has_four_jets)[:1]
    branches = {name: ak.concatenate([skim[name], whole[name][failing]]) for name in skim}
    rows = slice(99 if variant == "first_99" else None)
    path = write_events(tmp_path / "skim.root", branches, rows, numbering=numbering)
    assert_withheld(analyse_files(path, gluino_mass=1400), "possible_skim", "--sum-weights")


@pytest.mark.parametrize("numbering", ["original", "absent"])
def test_a_four_jet_skim(tmp_path, whole, has_four_jets, numbering):
    path = write_events(tmp_path / "skim.root", whole, has_four_jets, numbering=numbering)
    assert_withheld(analyse_files(path), "possible_skim", "--sum-weights")
    assert get_observed_pb(analyse_files(path, sum_weights=400)) == pytest.approx(0.0674, rel=0.01)


def test_the_sum_of_the_stored_events_confirms_their_own_cross_section():
    summary = analyse_files(SKIM, sum_weights=362)
    assert get_observed_pb(summary) == pytest.approx(0.0602 * 362 / 4500, rel=0.01)


@pytest.mark.parametrize("numbering", ["original", "absent"])
def test_an_outside_search_detects_a_skim(tmp_path, whole, numbering):
    leading_pt = ak.to_numpy(whole["Jet.PT"][:, 0])
    path = write_events(tmp_path / "skim.root", whole, leading_pt > 600, numbering=numbering)
    summary = run_command(tmp_path / "out", "run", path, "--search", OUTSIDE_SEARCH, "--workers", 1)
    assert_withheld(summary, "possible_skim", "gaps" if numbering == "original" else "edge")


def test_only_a_single_background_of_the_taggers_may_be_a_skim(tmp_path, skim):
    path = write_events(tmp_path / "skim.root", skim, slice(8))
    entry = {"files": str(path), "metadata": {"role": "background", "xsec_pb": 1}}
    processor = RpvProcessor()
    with start_workers(1) as workers:
        processed = process(read_inputs({"first": entry, "second": entry}), processor, workers)
    assert analyse(processed[:1], processor, RPV_SEARCH).background.datasets == ["first"]
    assert "--sum-weights" in analyse(processed, processor, RPV_SEARCH).unusable_background


def test_a_scan_has_a_gap_at_a_skim(tmp_path, capsys):
    fileset = {
        name: {"files": str(path), "metadata": {"gluino_mass": mass, "neutralino_mass": 100}}
        for name, path, mass in [("skim", SKIM, 1400), ("whole", HEAVY_GLUINO, 1600)]
    }
    (tmp_path / "fileset.json").write_text(json.dumps(fileset))
    run_command(tmp_path / "out", "scan", tmp_path / "fileset.json", "--no-taggers", "--workers", 1)
    points = json.loads((tmp_path / "out" / "scan.json").read_text())["points"]
    statuses = [point["limits"]["cuts"]["status"] for point in points.values()]
    assert statuses == ["possible_skim", "ok"]
    for text in (capsys.readouterr().out, (tmp_path / "out" / "report.html").read_text()):
        assert "Cross section: NNLOapprox+NNLL" in text
        assert "13000 GeV is assumed" in text


@pytest.fixture(scope="module")
def pfnano():
    return write_nanoaod.collections(GLUINO, "pfnano")


def write_pfnano(path, collections, rows, **totals):
    write_nanoaod.write(path, {name: values[rows] for name, values in collections.items()})
    with uproot.update(path) as file:
        columns = {name: np.array([value]) for name, value in totals.items()}
        file.mktree("Runs", {name: array.dtype for name, array in columns.items()}).extend(columns)
    return path


@pytest.mark.parametrize(
    "totals",
    [
        {"genEventSumw": 400.0},
        {"genEventCount_": 400, "genEventSumw_": 400.0},
    ],
)
def test_nanoaod_with_fewer_events_than_its_runs_tree(tmp_path, pfnano, totals):
    """An excerpt, which the file cannot tell from a skim."""
    path = write_pfnano(tmp_path / "part.root", pfnano, slice(179), **totals)
    assert_withheld(analyse_files(path, sqrt_s=13000), "possible_skim", "record 400")
    assert analyse_files(path, sqrt_s=13000, sum_weights=179)["limits"]["cuts"]["status"] == "ok"


def test_a_pfnano_skim_with_its_sum(tmp_path, pfnano, has_four_jets):
    totals = {"genEventCount": 400, "genEventSumw": 400.0}
    path = write_pfnano(tmp_path / "whole.root", pfnano, slice(None), **totals)
    assert get_observed_pb(analyse_files(path, sqrt_s=13000)) == pytest.approx(0.0639, rel=0.01)
    path = write_pfnano(tmp_path / "skim.root", pfnano, has_four_jets, **totals)
    summary = analyse_files(path, sqrt_s=13000, sum_weights=400)
    assert get_observed_pb(summary) == pytest.approx(0.0639, rel=0.01)
    stale = analyse_files(path, sqrt_s=13000, sum_weights=800)
    assert_withheld(stale, "stale_sum_weights", "a sum of 400")


def test_a_file_and_its_copy_are_rejected(tmp_path):
    copy = shutil.copy(SKIM, tmp_path / "copy.root")
    with pytest.raises(InputError, match="same events") as error:
        analyse_files(SKIM, copy, sum_weights=4500)
    assert SKIM.name in str(error.value)
    assert "copy.root" in str(error.value)


def test_a_merged_file_beside_a_part_is_rejected_also_from_checkpoints(tmp_path, whole):
    part = write_events(tmp_path / "part.root", whole, slice(390, None), numbering="renumbered")
    datasets, processor = read_inputs([GLUINO, part]), RpvProcessor(taggers=False)
    for _ in range(2):
        with start_workers(1) as workers, pytest.raises(InputError, match=r"part\.root"):
            process(datasets, processor, workers, checkpoints=tmp_path / "saved", chunksize=150)


def test_one_generator_seed_with_other_detector_smearing_is_rejected(tmp_path):
    branches = read_branches(STOCK)
    smeared = {name: 1.01 * branches[name] for name in ("EFlowTrack.PT", "EFlowTrack.Phi")}
    with pytest.raises(InputError, match="same events"):
        analyse_files(STOCK, write_events(tmp_path / "again.root", branches | smeared))


def test_data_that_two_datasets_share_are_rejected(tmp_path, whole):
    part = write_events(tmp_path / "part.root", whole, slice(20))
    fileset = {p.stem: {"files": str(p), "metadata": {"role": "data"}} for p in (GLUINO, part)}
    with start_workers(1) as workers, pytest.raises(InputError, match="same events"):
        process(read_inputs(fileset), RpvProcessor(taggers=False), workers)


def test_duplicates_inside_one_file_withhold_the_limit(tmp_path, whole):
    path = write_events(tmp_path / "twice.root", whole, np.r_[:400, :100])
    assert_withheld(analyse_files(path), "duplicate_events", "twice.root")


def scale_weights(branches, factor):
    return branches | {"Event.Weight": factor * branches["Event.Weight"]}


def test_files_with_weights_of_different_scales_are_rejected(tmp_path, whole):
    first = write_events(tmp_path / "first.root", whole, slice(200))
    second = write_events(tmp_path / "second.root", scale_weights(whole, 1e-4), slice(200, None))
    with pytest.raises(InputError, match=r"of 1 in .*first.root and of 0.0001 in .*second.root"):
        analyse_files(first, second)


def test_two_mass_points_in_one_dataset_withhold_the_limit():
    summary = analyse_files(GLUINO, HEAVY_GLUINO)
    assert_withheld(summary, "mixed_samples", GLUINO.name, HEAVY_GLUINO.name)
    assert analyse_files(GLUINO, HEAVY_GLUINO, sum_weights=700)["limits"]["cuts"]["status"] == "ok"


@pytest.mark.parametrize("numbering", ["original", "absent"])
@pytest.mark.parametrize("weight", [0.0284 / 4500, 0.0284])
def test_an_event_count_is_rejected_as_a_sum_of_weights(tmp_path, skim, weight, numbering):
    path = write_events(tmp_path / "skim.root", scale_weights(skim, weight), numbering=numbering)
    with pytest.raises(InputError, match="implausible"):
        analyse_files(path, sum_weights=4500)
    summary = analyse_files(path, sum_weights=4500 * weight)
    assert get_observed_pb(summary) == pytest.approx(0.0602, rel=0.01)


def test_event_numbers_show_an_event_count_for_weights_above_one(tmp_path, skim):
    path = write_events(tmp_path / "skim.root", scale_weights(skim, 3))
    with pytest.raises(InputError, match="implausible"):
        analyse_files(path, sum_weights=4500)
    assert analyse_files(path, sum_weights=13500)["limits"]["cuts"]["status"] == "ok"


def test_momenta_above_the_assumed_energy_withhold_the_limit(tmp_path, whole):
    scaled = {n: 100 / 13 * v for n, v in whole.items() if n.endswith((".PT", ".ET", ".E"))}
    path = write_events(tmp_path / "100tev.root", whole | scaled, slice(60))
    options = "--search", "rpv", "--no-taggers", "--workers", 1, "--xsec-pb", 1
    summary = run_command(tmp_path / "run", "run", path, *options)
    assert_withheld(summary, "energy_exceeded", "13000 GeV is assumed", "--sqrt-s")
    stated = run_command(tmp_path / "stated", "limit", tmp_path / "run", "--sqrt-s", 100_000)
    assert (stated["status"], stated["sqrt_s_assumed"]) == ("ok", False)
    assert stated["limits"]["cuts"]["status"] == "incompatible_sample"


@pytest.mark.parametrize(("path", "is_assumed"), [(HEAVY_GLUINO, True), (STOCK, False)])
def test_outputs_state_the_order_and_an_assumed_energy(tmp_path, capsys, path, is_assumed):
    options = "--search", "rpv", "--no-taggers", "--workers", 1, "--gluino-mass", 1600
    summary = run_command(tmp_path, "run", path, *options)
    assert (summary["xsec_order"], summary["sqrt_s_assumed"]) == ("NNLOapprox+NNLL", is_assumed)
    for text in (capsys.readouterr().out, (tmp_path / "report.html").read_text()):
        assert "pb (NNLOapprox+NNLL)" in text
        assert ("13000 GeV is assumed" in text) == is_assumed
        assert "Detector: " in text


def test_whole_files_whose_event_numbers_all_restart(tmp_path, whole):
    paths = [
        write_events(tmp_path / f"{i}.root", whole, slice(i, i + 100), numbering="renumbered")
        for i in range(0, 400, 100)
    ]
    assert get_observed_pb(analyse_files(*paths)) == pytest.approx(0.0674, rel=0.01)


def test_a_sample_that_is_split_by_a_cut_is_whole(tmp_path, whole, has_four_jets):
    passing = write_events(tmp_path / "pass.root", whole, has_four_jets)
    failing = write_events(tmp_path / "fail.root", whole, ~has_four_jets)
    assert get_observed_pb(analyse_files(passing, failing)) == pytest.approx(0.0674, rel=0.01)


def test_whole_files_with_broad_and_negative_weights(tmp_path, whole):
    rng = np.random.default_rng(0)
    weighted = scale_weights(whole, rng.lognormal(0, 3, 400) * rng.choice([1, 1, 1, 1, -0.1], 400))
    splits = np.split(np.arange(400), [1, 3, 10, 200])
    paths = [write_events(tmp_path / f"{i}.root", weighted, rows) for i, rows in enumerate(splits)]
    assert analyse_files(*paths, xsec_pb=1)["status"] == "ok"


@pytest.mark.parametrize("name", ["gluino_1400_100", "ggf_1000", "qcd_1200", "vbf_1000"])
def test_whole_delphes_samples_without_event_numbers(tmp_path, name):
    with uproot.open({outside(f"delphes/{name}.root"): "Delphes"}) as tree:
        pattern = r"/^(Event|EFlow|Jet|Electron|Muon|Missing)\w*\.(Weight|PT|M?ET|Eta|Phi|Flavor)$/"
        branches = ak.unzip(tree.arrays(filter_name=pattern), how=dict)
    path = write_events(tmp_path / "whole.root", branches, numbering="absent")
    assert analyse_files(path, xsec_pb=1)["status"] == "ok"


@pytest.mark.parametrize(
    ("name", "status"),
    [
        ("NanoAODv5_sample.root", "ok"),
        ("PHYSLITE_example.root", "ok"),
        ("nano_tt_v15.root", "ok"),
        ("pfnano.root", "ok"),
        ("coffea_delphes.root", "ok"),
        ("nano_dy.root", "possible_skim"),
    ],
)
def test_public_files(name, status):
    assert analyse_files(outside(f"public_files/{name}"), xsec_pb=1)["status"] == status


@pytest.mark.parametrize(
    ("numbers", "has_gaps"),
    [
        (np.r_[1:500, 1:500], False),
        (np.concatenate([np.arange(20) + 10_000 * job for job in range(30)]), False),
        (np.random.default_rng(0).permutation(500), False),
        (np.arange(0, 1000, 2), False),
        (np.delete(np.arange(1000), [5, 70, 300, 800]), False),
        (np.flatnonzero(np.random.default_rng(0).random(1000) < 0.95), True),
        (np.flatnonzero(np.random.default_rng(0).random(10_000) < 0.3) % 500, True),
        (np.flatnonzero(np.random.default_rng(0).random(100_000) < 1e-4), True),
    ],
    ids=[
        "merged",
        "job_offsets",
        "shuffled",
        "stride",
        "failures",
        "loose",
        "merged_skims",
        "tight",
    ],
)
def test_gaps_in_event_numbers(numbers, has_gaps):
    assert EventNumbering.from_numbers(numbers).has_gaps == has_gaps


def test_a_cut_at_detector_level_has_an_edge_and_a_generator_cut_has_none():
    rng = np.random.default_rng(0)
    for _ in range(50):
        met = 250 * (1 + rng.pareto(3, 500))
        assert "edge at 25" in describe_edge({"MET": met})
        assert describe_edge({"MET": met * rng.normal(1, 0.06, 500)}) is None
        leptons = rng.binomial(2, rng.uniform(0.5, 0.93), 500)
        assert describe_edge({"leptons": leptons}) is None
        assert "edge at 2" in describe_edge({"leptons": leptons[leptons == 2]})
