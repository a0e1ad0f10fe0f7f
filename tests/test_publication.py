import base64
import html.parser
import json
import re
import shutil

import cabinetry
import pyhf
import pytest
from publications import exported, patched, table
from samples import GLUINO, HEAVY_GLUINO, SKIM

from coffea_recast.cli.main import main
from coffea_recast.recast.report import of_scan
from coffea_recast.recast.report.page import Section

ODD_NAME = "<b>1600: {a} 'é'"


@pytest.fixture(scope="module")
def fileset(tmp_path_factory):
    def dataset(file, mass):
        return {"files": str(file), "metadata": {"gluino_mass": mass, "neutralino_mass": 100}}

    datasets = {"light": dataset(GLUINO, 1400), ODD_NAME: dataset(HEAVY_GLUINO, 1600)}
    path = tmp_path_factory.mktemp("publication") / "fileset.json"
    path.write_text(json.dumps(datasets))
    return path


@pytest.fixture(scope="module")
def result(fileset):
    out = fileset.parent / "out"
    assert main(["run", str(fileset), "--search", "rpv", "--workers", "1", "--out", str(out)]) == 0
    return out


@pytest.fixture(scope="module")
def folder(result):
    return exported(result, result.parent / "export")


def datasets(result):
    return json.loads((result / "summary.json").read_text())["datasets"]


@pytest.mark.parametrize("name", ["cuts.4jSRb1", "best"])
def test_each_patch_gives_back_its_workspace(result, folder, name):
    background, signals = patched(folder, name)
    assert background.model(poi_name=None).config.samples == ["background"]
    for own in datasets(result).values():
        stored = result / "workspaces" / f"{own['file_stem']}.{name}.json"
        assert signals[own["metadata"]["gluino_mass"], 100] == json.loads(stored.read_text())


def test_pyhf_and_cabinetry_find_our_cls_and_the_data(result, folder):
    model, data = cabinetry.model_utils.model_and_data(patched(folder, "cuts.5jSR")[1][1400, 100])
    limit = datasets(result)["light"]["limits"]["cuts"]["regions"]["5jSR"]
    assert pyhf.infer.hypotest(1, data, model) == pytest.approx(limit["cls_observed"], rel=0.01)
    assert data[0] == 64


def test_the_tables_hold_the_summarys_numbers(result, folder):
    cuts, best = table(folder, "Limits, cuts"), table(folder, "Limits, best")
    assert [cell["value"] for cell in cuts["Signal"]] == ["light", ODD_NAME]
    assert "Observed limit" not in best
    light = datasets(result)["light"]
    assert cuts["Observed limit"][0]["value"] == light["limits"]["cuts"]["xsec_observed_pb"]
    cell, band = best["Expected limit"][0], light["limits"]["best"]["xsec_expected_band_pb"]
    ends = [cell["value"] + x for error in cell["errors"] for x in error["asymerror"].values()]
    assert sorted([*ends, cell["value"]]) == pytest.approx(band)
    assert table(folder, "Cutflow 1")["Yield"][-1]["value"] == light["regions"]["5jSRb1"]["yield"]


def text_of(folder):
    """Return a report's text, after checking that it needs no other file and runs nothing."""
    page, parts = (folder / "report.html").read_text(encoding="utf-8"), []
    parser = html.parser.HTMLParser()
    parser.handle_data = parts.append
    parser.feed(page)
    assert set(re.findall(r'(?:src|href)="(\w*)', page)) == {"data"}
    assert not re.search("<(script|b)>", page)
    return " ".join(" ".join(parts).split())


def test_the_report_begins_with_the_verdict_and_keeps_projections_apart(result):
    text, limits = text_of(result), datasets(result)["light"]["limits"]
    wanted = (
        "light: not excluded",
        f"{limits['cuts']['region']} excludes over {limits['cuts']['xsec_observed_pb']:.3g} pb",
        "Projected reach, which excludes nothing",
        f"best {limits['best']['cls_expected']:.3g} {limits['best']['xsec_expected_pb']:.3g}",
        f"{ODD_NAME}: not excluded",
        "all 400 400",
        "Provenance",
    )
    places = [text.index(part) for part in wanted]
    assert places == sorted(places)


def test_a_scan_exports_its_good_points(fileset, tmp_path):
    plane = json.loads(fileset.read_text())
    plane["lost"] = {"files": "no.root", "metadata": {"gluino_mass": 900, "neutralino_mass": 50}}
    (tmp_path / "plane.json").write_text(json.dumps(plane))
    words = "scan", tmp_path / "plane.json", "--no-taggers", "--workers", 1, "--out", tmp_path / "s"
    assert main([*map(str, words)]) == 0
    _, signals = patched(exported(tmp_path / "s", tmp_path / "export"), "cuts.4jSR")
    assert list(signals) == [(1400, 100), (1600, 100)]
    text = text_of(tmp_path / "s")
    assert "lost failed: no such file" in text
    assert re.search(r"In detail: light Cutflow at 0.0284 pb .*? all 400 400", text)
    assert "In detail: lost" not in text
    page = (tmp_path / "s" / "report.html").read_text(encoding="utf-8")
    distributions = tmp_path / "s" / "points" / "light" / "plots" / "light.selection.png"
    assert base64.b64encode(distributions.read_bytes()).decode() in page
    assert "Neutralino of 100 GeV, by cuts: no point is excluded, from 1400 GeV up." in text
    assert re.search(r"lost 900, 50 - - - failed light 1400, 100 0.0284 \d+% \dj\w+ not excl", text)


def test_a_scan_details_the_points_where_theory_meets_the_limit(result, tmp_path):
    limit = {"xsec_expected_pb": 2, "xsec_observed_pb": None, "reason": None, "fit": None}
    points = [
        {"mass": mass, "folder": str(mass), "error": None, "limits": {"cuts": limit}}
        for mass in range(300, 900, 100)
    ]
    curve = {"points": points, "reach": {}, "theory_pb": {"radion": [99, 30, 9, 3, 1, None]}}
    content = json.loads((result / "summary.json").read_text()) | {"curves": {"scalar": curve}}
    of_scan.write_report(tmp_path, content, [], lambda name: [Section(name, [], [])])
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert re.findall(r"In detail: (\d+)", page) == ["600", "700", "500"]


def test_a_skim_is_shown_as_one_and_needs_its_sum(tmp_path):
    def run(name, *options):
        words = "run", SKIM, "--search", "rpv", "--no-taggers", "--out", tmp_path / name, *options
        assert main([*map(str, words)]) == 0
        return tmp_path / name

    stated = run("stated", "--gluino-mass", 1400, "--sum-weights", 4500)
    cutflow = table(exported(stated, tmp_path / "export"), "Cutflow 1")
    assert cutflow["Step"][0]["value"] == "before the skim"
    assert cutflow["Yield"][0]["value"] == pytest.approx(0.0284 * 14800)
    assert "before the skim - 4500 420.3 all 362" in text_of(stated)
    signal = datasets(run("hidden", "--gluino-mass", 1400))["signal"]
    assert signal["limits"]["cuts"]["excluded"] is signal["regions"]["4jSR"]["yield"] is None
    assert "give sum_weights" in signal["limits"]["cuts"]["reason"]
    assert "as in a skim" in text_of(run("own", "--xsec-pb", 0.002))


def test_projections_say_so_wherever_they_go(result, folder):
    def description(name):
        return json.loads((folder / f"{name}.patchset.json").read_text())["metadata"]["description"]

    assert "projection" in description("best")
    assert "projection" not in description("cuts.4jSR")
    assert "best rest on the shipped background" in text_of(result)
    assert "shipped" in (folder / "submission.yaml").read_text()


def test_bad_requests_are_refused_and_lose_nothing(result, tmp_path, capsys):
    copy = shutil.copytree(result, tmp_path / "copy")
    (copy / "workspaces" / "light.best.json").unlink()
    for words, message in (
        ([copy, "--out", tmp_path / "a"], "damaged"),
        ([result, "--out", result], "holds a result"),
        ([result, "vbf-net", "--out", tmp_path / "a"], "one result at a time"),
    ):
        assert main(["export", *map(str, words)]) == 1
        assert message in capsys.readouterr().err
    assert datasets(result)
    assert not (tmp_path / "a").exists()
