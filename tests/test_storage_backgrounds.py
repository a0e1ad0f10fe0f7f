"""A limit uses the background that its result names, selected as the signal was."""

import dataclasses
import json
import shutil
import zipfile

import pyarrow.parquet as pq
import pytest
from samples import ROOT

from coffea_recast.cli.main import main
from coffea_recast.processors import (
    RPV_SEARCH,
    DibosonCuts,
    RpvCuts,
    RpvProcessor,
)
from coffea_recast.processors.fileset import override
from coffea_recast.recast import Background, Templates, analyse
from coffea_recast.recast.diboson import templates as templates_module
from coffea_recast.recast.folder import staged
from coffea_recast.recast.output import write_results
from coffea_recast.recast.stored import Stored
from coffea_recast.taggers import InputError

RELEASED_SHA256 = "2a90a46bdcc57a3cbd2de366b5b3eb3eadb5fc03d81757ba423b39152921220a"
OTHER_CUTS = RpvCuts(large_min_pt=300)


@pytest.fixture(scope="module")
def format_1(tmp_path_factory):
    directory = tmp_path_factory.mktemp("format_1")
    with zipfile.ZipFile(ROOT / "tests" / "data" / "format_1.zip") as file:
        file.extractall(directory)
    return directory


def recompute(stored):
    return stored.recompute(stored.statistics, [item.dataset for item in stored.processed])


def get_cuts_limit(analysis):
    (result,) = analysis.results.values()
    return result.summary["limits"]["cuts"]


def scale_templates(templates, factor):
    histograms = {
        kind: {name: histogram * factor for name, histogram in by_name.items()}
        for kind, by_name in templates.histograms.items()
    }
    return dataclasses.replace(templates, histograms=histograms)


@pytest.fixture(scope="module", params=["user", "bundled"])
def diboson_result(request, format_1, tmp_path_factory):
    """A result on a user's background, or on a bundled one that this version does not have."""
    background = scale_templates(Templates.shipped(), 5)
    background = dataclasses.replace(background, is_shipped=request.param == "bundled")
    stored = dataclasses.replace(
        Stored.read(format_1 / "diboson"), background=background, models={}
    )
    analysis = recompute(stored)
    directory = tmp_path_factory.mktemp("result")
    with staged(directory, expected=[], last="summary.json") as staging:
        write_results(staging, analysis)
    return directory, get_cuts_limit(analysis)


def test_a_diboson_result_stores_its_background(diboson_result):
    directory, expected = diboson_result
    assert expected["xsec_expected_pb"] > 0
    assert get_cuts_limit(recompute(Stored.read(directory))) == expected


def test_a_huge_cross_section_changes_no_diboson_limit(diboson_result):
    stored = Stored.read(diboson_result[0])
    datasets = override([stored.processed[0].dataset], {"xsec_pb": 1e300})
    limit = get_cuts_limit(stored.recompute(stored.statistics, datasets))
    assert limit["xsec_expected_pb"] == diboson_result[1]["xsec_expected_pb"]
    assert limit["cls_expected"] < 1e-3


@pytest.mark.parametrize("fault", ["missing", "replaced", "truncated"])
def test_a_missing_or_changed_background_is_named_by_its_hash(
    diboson_result, tmp_path, capsys, fault
):
    directory = shutil.copytree(diboson_result[0], tmp_path / "copy")
    path = directory / "background.json"
    path.unlink()
    if fault == "replaced":
        Templates.shipped().write(path)
    elif fault == "truncated":
        path.write_text('{"format": 1')
    assert main(["limit", str(directory)]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert diboson_result[1]["fit"]["background"]["sha256"] in line


def test_sums_that_were_changed_after_the_run_are_rejected(diboson_result, tmp_path):
    directory = shutil.copytree(diboson_result[0], tmp_path / "copy")
    (path,) = directory.glob("sums/*.json")
    path.write_text(path.read_text().replace("1.0,", "2.0,"))
    with pytest.raises(InputError, match=f"{path.name} has changed"):
        Stored.read(directory)


@pytest.mark.parametrize("has_limit", [True, False])
def test_a_released_result_keeps_its_background_when_the_default_changes(
    format_1, tmp_path, monkeypatch, has_limit
):
    backgrounds = shutil.copytree(ROOT / "recast" / "backgrounds", tmp_path / "backgrounds")
    (backgrounds / "diboson.json").unlink()
    monkeypatch.setattr(templates_module, "_SHIPPED", backgrounds / "diboson.json")
    directory = shutil.copytree(format_1 / "diboson", tmp_path / "result")
    summary = json.loads((directory / "summary.json").read_text())
    for limit in summary["datasets"]["vbf_1000_lvqq"]["limits"].values():
        limit["fit"] = {"background": {"sha256": RELEASED_SHA256}} if has_limit else None
    (directory / "summary.json").write_text(json.dumps(summary))
    background = Stored.read(directory).background
    assert (background.sha256, background.is_shipped) == (RELEASED_SHA256, True)


def make_background_dataset(signal, **cuts):
    metadata = signal.dataset.metadata.model_copy(update={"role": "background"})
    dataset = dataclasses.replace(signal.dataset, name="qcd", metadata=metadata)
    settings = signal.provenance["settings"]
    settings = settings | {"cuts": settings["cuts"] | cuts}
    return dataclasses.replace(
        signal, dataset=dataset, provenance=signal.provenance | {"settings": settings}
    )


def run_with_background(search, background, tmp_path, capsys):
    argv = ["run", str(ROOT / "examples" / "gluino_1600_100.root"), "--search", search]
    assert main([*argv, "--background", str(background), "--out", str(tmp_path / "out")]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    return line


def test_a_gluino_background_with_other_cuts_is_rejected(format_1, tmp_path, capsys):
    (signal,) = Stored.read(format_1 / "rpv").processed
    dataset = make_background_dataset(signal, large_min_pt=300)
    processor = RpvProcessor(cuts=OTHER_CUTS)
    Background.from_processed([dataset], processor, RPV_SEARCH).write(tmp_path / Background.FILE)
    assert Background.read(tmp_path).describe_mismatch(processor, RPV_SEARCH) is None
    message = "large_min_pt is 300 instead of 200"
    assert message in run_with_background("rpv", tmp_path, tmp_path, capsys)
    with pytest.raises(InputError, match=message):
        analyse([signal], RpvProcessor(), RPV_SEARCH, background=Background.read(tmp_path))
    limits = (
        analyse([signal, dataset], RpvProcessor(), RPV_SEARCH).results["signal"].summary["limits"]
    )
    assert message in limits["best"]["reason"]


def test_the_cuts_of_a_released_gluino_background_come_from_its_summary(format_1, tmp_path):
    shutil.copy(
        ROOT / "recast" / "backgrounds" / "neutralino-cnn-16.parquet", tmp_path / Background.FILE
    )
    assert b"cuts" not in pq.read_schema(tmp_path / Background.FILE).metadata[b"coffea-recast"]
    dataset = json.loads((format_1 / "rpv" / "summary.json").read_text())["datasets"]["signal"]
    name = Background.read(tmp_path).datasets[0]
    reasons = []
    for min_pt in (200, 300):
        dataset["provenance"]["settings"]["cuts"]["large_min_pt"] = min_pt
        (tmp_path / "summary.json").write_text(json.dumps({"datasets": {name: dataset}}))
        reasons.append(Background.read(tmp_path).describe_mismatch(RpvProcessor(), RPV_SEARCH))
    assert reasons[0] is None
    assert "large_min_pt is 300" in reasons[1]


@pytest.mark.parametrize(
    ("changes", "cuts", "message"),
    [
        ({}, OTHER_CUTS, "large_min_pt is 200 instead of 300"),
        ({"processor_name": "Subclass"}, None, "another processor"),
        ({"sqrt_s": 13600}, None, "sqrt_s = 13600"),
        ({"experiment": "CMS"}, None, "is for CMS"),
    ],
)
def test_each_difference_of_a_gluino_background_is_named(changes, cuts, message):
    processor = RpvProcessor(cuts=cuts)
    background = dataclasses.replace(Background.shipped(processor.cnn.sha256), **changes)
    assert message in background.describe_mismatch(processor, RPV_SEARCH)


def test_a_diboson_background_with_other_cuts_or_bins_is_rejected(tmp_path, capsys):
    path = tmp_path / Templates.FILE
    dataclasses.replace(Templates.shipped(), cuts_sha256=DibosonCuts(lepton_pt=40).sha256).write(
        path
    )
    assert "other cuts" in run_with_background("diboson", tmp_path, tmp_path, capsys)
    Templates.shipped().write(path)
    path.write_text(path.read_text().replace("[500.0,540.0,", "[500.0,550.0,"))
    assert "other bins" in run_with_background("diboson", tmp_path, tmp_path, capsys)
