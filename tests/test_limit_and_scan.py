import json
import math
import shutil

import awkward as ak
import pytest
from samples import GLUINO, HEAVY_GLUINO, SKIM

from coffea_recast.cli.main import main
from coffea_recast.recast import gluino_xsec_pb, scan
from coffea_recast.recast.scan import Point
from coffea_recast.recast.scan_plots import contour_line


def command(*words):
    return main(list(map(str, words)))


def signal(folder):
    return json.loads((folder / "summary.json").read_text())["datasets"]["signal"]


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """A result whose events are gone, with metadata as `simulate` writes them."""
    folder = tmp_path_factory.mktemp("stored")
    events = shutil.copy(SKIM, folder / "events.root")
    metadata = {
        "gluino_mass": 1400,
        "sum_weights": 4500,
        "sqrt_s": 13000,
        "xsec_pb": gluino_xsec_pb(1400),
    }
    metadata["simulation"] = {"xsec_source": "NNLOapprox+NNLL"}
    fileset = folder / "fileset.json"
    fileset.write_text(json.dumps({"signal": {"files": "events.root", "metadata": metadata}}))
    options = "--search", "rpv", "--workers", 1, "--trimmed"
    assert command("run", fileset, *options, "--out", folder / "out") == 0
    events.unlink()
    return folder / "out"


def recomputed(stored, out, *options):
    assert command("limit", stored, "--out", out, *options) == 0
    return signal(out)


def test_without_options_the_result_is_the_same(stored, tmp_path):
    again = recomputed(stored, tmp_path)
    assert again == signal(stored)
    for name in ("plots/signal.selection.png", "scores/signal.cnn.json"):
        assert (tmp_path / name).read_bytes() == (stored / name).read_bytes()
    tables = (
        ak.from_parquet(folder / "features" / "signal.parquet") for folder in (tmp_path, stored)
    )
    assert ak.array_equal(*tables)
    assert [limit["xsec_expected_pb"] > 0 for limit in again["limits"].values()] == [True] * 8


def test_at_its_limit_a_cross_section_has_the_level(stored, tmp_path):
    looser = recomputed(stored, tmp_path / "a", "--confidence-level", 0.9)["limits"]["cnn_mass"]
    assert looser["xsec_expected_pb"] < signal(stored)["limits"]["cnn_mass"]["xsec_expected_pb"]
    at_limit = recomputed(tmp_path / "a", tmp_path / "b", "--xsec-pb", looser["xsec_expected_pb"])
    assert at_limit["limits"]["cnn_mass"]["cls_expected"] == pytest.approx(0.1, rel=0.05)
    assert at_limit["limits"]["cnn_mass"]["xsec_expected_pb"] == looser["xsec_expected_pb"]


def test_another_luminosity_has_no_observed_limit(stored, tmp_path):
    before, after = signal(stored), recomputed(stored, tmp_path, "--luminosity-ifb", 148)
    assert after["regions"]["4jSR"]["yield"] == pytest.approx(
        10 * before["regions"]["4jSR"]["yield"]
    )
    for method, limit in after["limits"].items():
        assert limit["cls_observed"] is limit["xsec_observed_pb"] is limit["excluded"] is None
        assert limit["xsec_expected_pb"] < before["limits"][method]["xsec_expected_pb"]
    workspace = json.loads((tmp_path / "workspaces" / "signal.cuts.4jSRb1.json").read_text())
    background = workspace["channels"][0]["samples"][1]
    assert background["data"] == workspace["observations"][0]["data"] == pytest.approx([610])
    assert background["modifiers"][0]["data"] == pytest.approx([math.hypot(10 * 10**0.5, 60, 120)])


def test_the_papers_mode(stored, tmp_path):
    result = recomputed(stored, tmp_path, "--paper-mode")
    cuts = result["limits"]["cuts"]
    assert (result["xsec_pb"], cuts["region"]) == (pytest.approx(0.0253, rel=0.01), "4jSRb1")
    events = result["regions"]["4jSRb1"]["yield"] * cuts["xsec_observed_pb"] / result["xsec_pb"]
    assert events == pytest.approx(21.7, rel=0.01)
    assert result["limits"]["cnn_mass"]["xsec_scaled_pb"] < cuts["xsec_observed_pb"]


def test_a_mass_that_would_change_nothing_is_refused(stored, tmp_path, capsys):
    recomputed(stored, tmp_path, "--xsec-pb", 0.01)
    assert command("limit", tmp_path, "--gluino-mass", 1500) == 1
    assert "--xsec-pb" in capsys.readouterr().err


def test_a_missing_or_damaged_result_is_named(stored, tmp_path, capsys):
    assert command("limit", tmp_path) == 1
    assert "no summary.json" in capsys.readouterr().err
    (tmp_path / "summary.json").write_text((stored / "summary.json").read_text()[:500])
    assert command("limit", tmp_path) == 1
    assert "damaged" in capsys.readouterr().err


def point(gluino_mass, ratio, neutralino_mass=100):
    summary = ratio and {"xsec_pb": 2, "limits": {"cuts": {"xsec_observed_pb": 2 * ratio}}}
    return Point("", gluino_mass, neutralino_mass, summary)


@pytest.mark.parametrize(
    ("ratios", "expected"),
    [
        ([0.25, 0.5, 8], scan.Reach(1250)),
        ([None, 0.5, 2], scan.Reach(1300)),
        ([0.5, 2, 0.5], scan.Reach(1100)),
        ([0.5, None, 2], scan.Reach(None, "in the gap from 1000 to 1400 GeV")),
        ([0.1, 0.2, None], scan.Reach(None, "above 1200 GeV")),
        ([2, 3, 4], scan.Reach(None, "below 1000 GeV")),
        ([1.1, 0.6, 0.8], scan.Reach(None, "only at 1200, 1400 GeV")),
    ],
)
def test_the_reach_is_interpolated_between_neighbours_only(ratios, expected):
    row = [point(mass, ratio) for mass, ratio in zip((1000, 1200, 1400), ratios, strict=True)]
    assert scan.reach(row, "cuts", "observed") == expected


def test_a_failed_point_breaks_the_contour_and_a_lone_one_does_not():
    rows = {50: [0.5, 2], 100: [0.5, None], 125: [0.5], 150: [0.5, 2]}
    points = [
        point(1000 + 200 * i, r, mass) for mass, row in rows.items() for i, r in enumerate(row)
    ]
    reaches, heights = contour_line(points, "cuts", "observed")
    assert (heights, reaches) == (
        [50, 100, 150],
        pytest.approx([1100, math.nan, 1100], nan_ok=True),
    )


def test_a_scan_reads_only_new_points_and_shows_a_failed_one(tmp_path, capsys):
    def scanned(*options):
        (tmp_path / "plane.json").write_text(json.dumps(fileset))
        words = "scan", tmp_path / "plane.json", "--out", tmp_path / "out", "--workers", 1
        assert command(*words, "--no-taggers", *options) == 0
        lines = capsys.readouterr().out.splitlines()
        read = [line.partition(":")[0] for line in lines if line.endswith("events read")]
        return read, json.loads((tmp_path / "out" / "scan.json").read_text())

    def dataset(files, mass):
        return {"files": str(files), "metadata": {"gluino_mass": mass, "neutralino_mass": 100}}

    fileset = {"light": dataset(GLUINO, 1000), "lost": dataset("late.root", 1300)}
    fileset["heavy"] = dataset(HEAVY_GLUINO, 1600)
    read, first = scanned()
    assert read == ["light", "heavy"]
    assert "no such file" in first["points"]["lost"]["error"]
    assert "gap" in first["reach"]["cuts"][0]["observed"]["reason"]
    assert {path.name for path in (tmp_path / "out" / "plots").iterdir()} == {
        f"cuts.{plot}.{kind}" for plot in ("limits", "contour") for kind in ("png", "pdf")
    }

    shutil.copy(GLUINO, tmp_path / "late.root")
    fileset["heavy"]["metadata"]["xsec_pb"] = 0.001
    read, second = scanned()
    assert read == ["lost"]
    assert second["points"]["light"] == first["points"]["light"]
    assert second["points"]["heavy"]["xsec_pb"] == signal_xsec(tmp_path / "out", "heavy") == 0.001
    assert 1000 < second["reach"]["cuts"][0]["observed"]["mass"] < 1600

    shutil.copy(HEAVY_GLUINO, tmp_path / "late.root")
    (tmp_path / "out" / "points" / "heavy" / "histograms.root").unlink()
    assert scanned("--paper-mode")[0] == ["lost", "heavy"]


def signal_xsec(folder, name):
    summary = json.loads((folder / "points" / name / "summary.json").read_text())
    return summary["datasets"][name]["xsec_pb"]


def test_points_need_masses_of_their_own(tmp_path, capsys):
    masses = {"gluino_mass": 1400, "neutralino_mass": 100}
    for second, message in (({}, "'b' needs gluino_mass"), (masses, "the same masses")):
        fileset = {
            n: {"files": str(GLUINO), "metadata": m} for n, m in (("a", masses), ("b", second))
        }
        (tmp_path / "plane.json").write_text(json.dumps(fileset))
        assert command("scan", tmp_path / "plane.json", "--out", tmp_path / "out") == 1
        assert message in capsys.readouterr().err
