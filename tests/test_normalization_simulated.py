"""The normalisation of files and filesets from `simulate`."""

import copy
import json
import zipfile

import awkward as ak
import pytest
import uproot
from normalization_runs import analyse_files, assert_withheld, run_command, write_events
from samples import ROOT

from coffea_recast.processors import RpvProcessor, process, read_inputs, start_workers
from coffea_recast.processors.normalization import get_normalization
from coffea_recast.simulation import read_sources, simulate
from coffea_recast.simulation.catalogue import named
from coffea_recast.taggers import InputError

DIBOSON = {"search": "diboson", "decay": "WW", "branching_fraction": 0.29}


def make_fileset(directory, source, **options):
    """Simulate one sample, and return its fileset with absolute paths."""
    (entry,) = simulate(read_sources([source]), directory, **options).values()
    return {"signal": entry | {"files": [str(directory / name) for name in entry["files"]]}}


def change_fileset(fileset, files=None, **metadata):
    entry = fileset["signal"]
    return {"signal": {"files": files or entry["files"], "metadata": entry["metadata"] | metadata}}


@pytest.fixture(scope="module")
def gluino(tmp_path_factory):
    directory = tmp_path_factory.mktemp("gluino")
    return make_fileset(directory, "gluino:1600:100", events=20, events_per_file=10)


@pytest.fixture(scope="module")
def slha(tmp_path_factory):
    """The same process from a spectrum and commands, so with Pythia's cross section."""
    directory = tmp_path_factory.mktemp("slha")
    (source,) = named("gluino:1600:100")
    (directory / "model.slha").write_text(source.setup.slha)
    commands = [*source.setup.commands, "SLHA:file = model.slha"]
    (directory / "model.cmnd").write_text("\n".join(commands))
    return make_fileset(directory, str(directory / "model.cmnd"), events=10)


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """Two diboson samples that version 0.1.0 simulated."""
    directory = tmp_path_factory.mktemp("released")
    with zipfile.ZipFile(ROOT / "tests" / "regression" / "references.zip") as archive:
        archive.extractall(directory, [n for n in archive.namelist() if n.startswith("inputs/")])
    return sorted(directory.glob("inputs/*/*.root"))


@pytest.mark.parametrize("file_count", [1, 2])
def test_a_fileset_is_normalised_to_the_files_that_it_lists(gluino, tmp_path, file_count):
    fileset = change_fileset(gluino, gluino["signal"]["files"][:file_count])
    (tmp_path / "fileset.json").write_text(json.dumps(fileset))
    options = "--search", "rpv", "--no-taggers", "--workers", 1
    summary = run_command(tmp_path / "run", "run", tmp_path / "fileset.json", *options)
    assert summary["generated_sum_weights"] == 10 * file_count
    assert summary["cutflow"]["all"]["yield"] == pytest.approx(14800 * summary["xsec_pb"])
    assert run_command(tmp_path / "limit", "limit", tmp_path / "run") == summary


def test_a_copied_sum_that_the_files_contradict_is_stale(gluino):
    summary = analyse_files(gluino["signal"]["files"][0], sum_weights=20)
    assert_withheld(summary, "stale_sum_weights", "a sum of 10")


def test_a_users_sum_holds_for_a_fileset_with_all_its_files(gluino):
    assert analyse_files(gluino, sum_weights=50)["generated_sum_weights"] == 50
    assert analyse_files(change_fileset(gluino, sum_weights=50))["generated_sum_weights"] == 50


@pytest.mark.parametrize(
    ("file_count", "record", "sum_weights", "expected"),
    [
        (2, {}, 50, ("ok", 50)),
        (1, {}, 20, ("ok", 10)),
        (1, {}, 50, ("stale_sum_weights", 0)),
        (1, {"complete": False}, 20, ("stale_sum_weights", 0)),
        (1, None, 50, ("ok", 50)),
    ],
)
def test_sum_before_a_skim_of_the_input_is_never_ignored(
    gluino, file_count, record, sum_weights, expected
):
    record = record if record is None else gluino["signal"]["metadata"]["simulation"] | record
    files = gluino["signal"]["files"][:file_count]
    fileset = change_fileset(gluino, files, sum_weights=sum_weights, simulation=record)
    with start_workers(1) as workers:
        (processed,) = process(read_inputs(fileset, {}), RpvProcessor(taggers=False), workers)
    processed.provenance["evidence"]["is_external"] = True
    normalization = get_normalization(processed)
    assert (normalization.status, normalization.sum_weights) == expected


def test_a_second_seed_extends_a_sample(gluino, tmp_path):
    extension = make_fileset(tmp_path, "gluino:1600:100", events=5, seed=1)
    files = gluino["signal"]["files"] + extension["signal"]["files"]
    assert analyse_files(change_fileset(gluino, files))["generated_sum_weights"] == 25


def test_a_longer_run_with_the_same_seed_is_rejected(gluino, tmp_path):
    (longer,) = make_fileset(tmp_path, "gluino:1600:100", events=15)["signal"]["files"]
    with pytest.raises(InputError, match=r"00000-10.root and .*00000-15.root hold the same events"):
        analyse_files(gluino["signal"]["files"][0], longer)


def test_two_samples_in_one_dataset_are_rejected(gluino, tmp_path):
    (other,) = make_fileset(tmp_path, "gluino:1600:200", events=2)["signal"]["files"]
    with pytest.raises(InputError, match=r"gluino_1600_100.* and .*gluino_1600_200.* different"):
        analyse_files(gluino["signal"]["files"][0], other)


def test_two_samples_of_the_released_version_are_rejected(released):
    with pytest.raises(InputError, match=r"vbf_1000.* and .*vbf_2000.* different"):
        analyse_files(*released, **DIBOSON)


@pytest.mark.parametrize("numbering", ["original", "absent"])
def test_a_lepton_skim_in_the_diboson_search(released, tmp_path, numbering):
    with uproot.open({released[0]: "Delphes"}) as tree:
        branches = ak.unzip(tree.arrays(filter_name="*.*"), how=dict)
    branches["Event.Number"] = ak.unflatten(ak.local_index(branches["Event.Weight"], axis=0), 1)
    whole = analyse_files(write_events(tmp_path / "whole.root", branches), **DIBOSON)
    # With a cut on MET too, next to every event is in the search's channel with one lepton.
    is_selected = ak.num(branches["Electron.PT"]) + ak.num(branches["Muon.PT"]) == 1
    is_selected = is_selected & (branches["MissingET.MET"][:, 0] > 60)
    path = write_events(tmp_path / "skim.root", branches, is_selected, numbering=numbering)
    assert_withheld(analyse_files(path, **DIBOSON), "possible_skim", "--sum-weights")
    settled = analyse_files(path, sum_weights=whole["sum_weights"], **DIBOSON)
    limits = [summary["limits"]["cuts"]["xsec_expected_pb"] for summary in (settled, whole)]
    assert limits[0] == pytest.approx(limits[1], rel=0.1)


@pytest.mark.parametrize("is_released", [False, True])
def test_the_cross_section_keeps_its_source_and_order(slha, is_released):
    fileset = copy.deepcopy(slha)
    for key in ("xsec_pb", "xsec_order") if is_released else ():
        fileset["signal"]["metadata"]["simulation"].pop(key, None)
    assert analyse_files(fileset)["xsec_order"] == "LO"
    tabulated = analyse_files(fileset, gluino_mass=1600)
    assert tabulated["xsec_pb"] == pytest.approx(0.00887, rel=1e-3)
    assert tabulated["xsec_order"] == "NNLOapprox+NNLL"
    edited = analyse_files(change_fileset(fileset, xsec_pb=0.005, gluino_mass=1600))
    assert (edited["xsec_pb"], edited["xsec_source"], edited["xsec_order"]) == (
        0.005,
        "given",
        None,
    )


def test_a_gluino_mass_that_contradicts_the_generator_gives_no_cross_section(slha):
    summary = analyse_files(slha, gluino_mass=1000)
    assert (summary["xsec_pb"], summary["status"]) == (None, "no_cross_section")
    assert "give xsec_pb" in summary["reason"]


def test_limit_replaces_a_generators_cross_section_by_the_table(slha, tmp_path, capsys):
    (tmp_path / "fileset.json").write_text(json.dumps(slha))
    options = "--search", "rpv", "--no-taggers", "--workers", 1
    run_command(tmp_path / "run", "run", tmp_path / "fileset.json", *options)
    assert "leading order" in capsys.readouterr().out
    summary = run_command(tmp_path / "limit", "limit", tmp_path / "run", "--gluino-mass", 1600)
    assert summary["xsec_pb"] == pytest.approx(0.00887, rel=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "event_count", "search"),
    [
        ("multijet:1100", 6, "rpv"),
        ("gluino:3000:1500", 200, "rpv"),
        ("qcd:4500", 200, "rpv"),
        ("wjets", 200, "diboson"),
        ("wprime:6000:lvqq-emu", 200, "diboson"),
        ("graviton:5000:vvqq", 200, "diboson"),
    ],
)
def test_filtered_weighted_and_very_heavy_samples_are_whole(tmp_path, source, event_count, search):
    fileset = make_fileset(tmp_path, source, events=event_count, events_per_file=event_count // 2)
    assert analyse_files(*fileset["signal"]["files"], search=search, xsec_pb=1)["status"] == "ok"
