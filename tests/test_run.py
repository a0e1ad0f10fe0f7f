import json
import subprocess
import sys
from pathlib import Path

import awkward as ak
import numpy as np
import pytest
import uproot
from samples import GLUINO, HEAVY_GLUINO, ROOT, STOCK, outside, read_branches, write_branches

from coffea_recast.cli.main import main

SCRIPTS = Path(sys.executable).parent


def arguments(out, *others):
    return ["run", "--search", "rpv", "--out", str(out), *map(str, others)]


def run(out, *others):
    assert main(arguments(out, *others, "--workers", 1, "--no-taggers")) == 0
    return summary(out)


def summary(out):
    return json.loads((out / "summary.json").read_text())["datasets"]


def script(*words, cwd):
    command = [sys.executable, *map(str, words)]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    """The README's example."""
    folder = tmp_path_factory.mktemp("example")
    finished = script(ROOT / "run_local.py", cwd=folder)
    assert (finished.returncode, finished.stderr) == (0, "")
    assert "4jSRb1" in finished.stdout
    assert "docs/departures.md" in finished.stdout
    return folder / "out"


def test_the_example_writes_consistent_files(example):
    result = summary(example)["gluino_1400_100"]
    assert (result["lost"], result["xsec_pb"]) == ([], pytest.approx(0.0284))
    region = result["regions"]["4jSR"]
    assert region["yield"] == pytest.approx(region["events"] / 4500 * 0.0284 * 14800)
    with uproot.open(example / "histograms.root") as file:
        for variable in ("total_mass", "best_jet_cnn"):
            filled = file[f"gluino_1400_100/4jSR/{variable}"].values(flow=True).sum()
            assert filled == region["events"] > 200
        assert file["gluino_1400_100/energy/best_jet_image"].values().shape == (30, 30)
    features = ak.from_parquet(example / "features" / "gluino_1400_100.parquet")
    assert ak.sum(features.weight_5jSRb1) == pytest.approx(
        result["regions"]["5jSRb1"]["sum_weights"]
    )
    assert len(list(example.glob("plots/*.png"))) == 6
    assert [path.read_bytes()[:4] for path in example.glob("plots/*.pdf")] == [b"%PDF"] * 6


def test_the_example_has_tagger_limits_where_the_signal_suffices(example):
    enough, few = (summary(example)[f"gluino_{mass}_100"]["limits"] for mass in (1400, 1600))
    for method in ("cnn", "cnn_mass", "tau32_mass"):
        limit = enough[method]
        assert limit["cls_observed"] is limit["xsec_observed_pb"] is limit["excluded"] is None
        assert 0.3 < limit["xsec_expected_pb"] / enough["cuts"]["xsec_expected_pb"] < 1.5
        assert (example / "workspaces" / f"gluino_1400_100.{method}.json").exists()
        assert few[method]["xsec_expected_pb"] is None
        assert "needs 200 effective signal events" in few[method]["reason"]
    assert few["cuts"]["xsec_observed_pb"] > 0


def test_plain_pyhf_gives_our_cls(example):
    workspace = example / "workspaces" / "gluino_1400_100.cuts.json"
    theirs = json.loads(script(SCRIPTS / "pyhf", "cls", workspace, cwd=example).stdout)
    ours = summary(example)["gluino_1400_100"]["limits"]["cuts"]
    assert ours["cls_observed"] == pytest.approx(theirs["CLs_obs"], rel=1e-3)
    assert ours["cls_expected_band"] == pytest.approx(theirs["CLs_exp"], rel=1e-3)


def assert_same_result(out, example):
    for name, expected in summary(example).items():
        found = summary(out)[name]
        for step, sums in expected["cutflow"].items():
            assert found["cutflow"][step] == pytest.approx(sums, rel=1e-12)
        assert found["limits"]["cuts"]["region"] == expected["limits"]["cuts"]["region"]
        for key in ("cls_observed", "xsec_expected_pb"):
            assert found["limits"]["cuts"][key] == pytest.approx(
                expected["limits"]["cuts"][key], rel=1e-4
            )
        for method in ("cnn_mass", "tau32_mass"):
            limits = (one["limits"][method]["xsec_expected_pb"] or 0 for one in (found, expected))
            assert next(limits) == pytest.approx(next(limits), rel=0.05)
        tables = [
            ak.from_parquet(folder / "features" / f"{name}.parquet") for folder in (out, example)
        ]
        for field in ("entry", "weight_4jSRb1", "jet_pt"):
            assert tables[0][field].tolist() == tables[1][field].tolist()
        np.testing.assert_allclose(*(ak.flatten(table.jet_cnn) for table in tables), atol=1e-5)


@pytest.mark.slow
def test_small_chunks_in_one_process_agree(tmp_path, example):
    assert main(arguments(tmp_path, ROOT / "fileset.json", "--workers", 1, "--chunksize", 53)) == 0
    assert_same_result(tmp_path, example)


@pytest.mark.slow
def test_a_local_dask_cluster_agrees(tmp_path, example):
    finished = script(ROOT / "run_dask.py", "--workers", 2, "--chunksize", 130, cwd=tmp_path)
    assert finished.returncode == 0, finished.stderr
    assert_same_result(tmp_path / "out", example)


def test_normalisation(tmp_path):
    plain, doubled, skim = (
        run(tmp_path, HEAVY_GLUINO, *options)["signal"]
        for options in ([], ["--xsec-pb", 0.2], ["--xsec-pb", 0.2, "--sum-weights", 3000])
    )
    assert plain["regions"]["4jSR"]["yield"] is None
    assert doubled["regions"]["4jSR"]["yield"] == pytest.approx(28 / 300 * 0.2 * 14800)
    assert skim["regions"]["4jSR"]["yield"] == pytest.approx(28 / 3000 * 0.2 * 14800)
    limits = [result["limits"]["cuts"] for result in (plain, doubled, skim)]
    assert (limits[0]["cls_observed"], limits[0]["excluded"]) == (None, None)
    assert "xsec_pb" in limits[0]["reason"]
    assert [limit["excluded"] for limit in limits[1:]] == [True, False]
    xsec = limits[0]["xsec_observed_pb"]
    assert [limit["xsec_observed_pb"] for limit in limits[1:]] == pytest.approx([xsec, 10 * xsec])


def test_numbers_that_would_mislead_are_null(tmp_path):
    stock, heavy = read_branches(STOCK), read_branches(HEAVY_GLUINO)
    write_branches(tmp_path / "14.root", stock | {"Particle.E": stock["Particle.E"] * 14 / 13})
    write_branches(tmp_path / "none.root", {name: values[:0] for name, values in heavy.items()})
    write_branches(tmp_path / "one.root", {name: values[:1] for name, values in heavy.items()})
    reasons = {"14": "sqrt_s = 14000", "none": "no events", "one": "no sensitivity"}
    fileset = {name: {"files": f"{name}.root", "metadata": {"xsec_pb": 1}} for name in reasons}
    fileset["qcd"] = {"files": str(STOCK), "metadata": {"role": "background"}}
    (tmp_path / "fileset.json").write_text(json.dumps(fileset))
    results = run(tmp_path / "out", tmp_path / "fileset.json")
    for name, reason in reasons.items():
        limit = results[name]["limits"]["cuts"]
        assert limit["cls_observed"] is limit["xsec_expected_pb"] is None
        assert reason in limit["reason"]
    assert results["14"]["cutflow"]["four_jets"] == results["qcd"]["cutflow"]["four_jets"] | {
        key: results["14"]["cutflow"]["four_jets"][key] for key in ("yield", "yield_error")
    }
    assert results["qcd"]["limits"] == {}
    assert not list((tmp_path / "out").glob("workspaces/*"))


@pytest.mark.parametrize(
    ("name", "events", "reason"),
    [
        ("coffea_delphes.root", 25, "sqrt_s = 100000"),
        ("uproot-issue513.root", 10, "detector is CMS"),
    ],
)
def test_other_peoples_delphes_files_run(tmp_path, name, events, reason):
    result = run(tmp_path, outside(f"public_files/{name}"))["signal"]
    assert result["events"] == events
    assert reason in result["limits"]["cuts"]["reason"]


def test_no_region_is_quoted_while_a_thin_one_may_be_the_best(tmp_path):
    run(tmp_path / "all", GLUINO)
    rows = ak.from_parquet(tmp_path / "all" / "features" / "signal.parquet")
    chosen = [*rows.entry[rows.n_jets == 4][:6], *rows.entry[rows.n_jets > 4][:2]]
    branches = {name: values[chosen] for name, values in read_branches(GLUINO).items()}
    few = write_branches(tmp_path / "few.root", branches)
    limit = run(tmp_path / "few", few, "--xsec-pb", 1, "--sum-weights", 8)["signal"]["limits"][
        "cuts"
    ]
    assert limit["region"] is limit["excluded"] is None
    assert "may be the best region" in limit["reason"]
    assert limit["regions"]["4jSRb1"]["xsec_observed_pb"] > 0


def test_dataset_names_stay_text(tmp_path, capsys):
    names = ["../up", "a/b:c;1", "[bold]$x^$", "Ünï", "ünï"]
    (tmp_path / "fileset.json").write_text(json.dumps({name: str(STOCK) for name in names}))
    results = run(tmp_path / "out", tmp_path / "fileset.json")
    assert list(results) == names
    assert "[bold]$x^$" in capsys.readouterr().out
    assert {path.name for path in tmp_path.iterdir()} == {"fileset.json", "out"}
    assert len({path.name.casefold() for path in tmp_path.glob("out/features/*.parquet")}) == 5


def test_a_folder_keeps_other_files_and_drops_stale_results(tmp_path, capsys):
    (tmp_path / "workspaces").mkdir()
    for name in ("notes.txt", "workspaces/mine.json", "histograms.root"):
        (tmp_path / name).write_text("mine")
    assert main(arguments(tmp_path, HEAVY_GLUINO)) == 1
    assert "histograms.root is in the way" in capsys.readouterr().err
    (tmp_path / "histograms.root").rename(tmp_path / "old.root")
    before = contents(tmp_path)
    run(tmp_path, HEAVY_GLUINO)
    assert (tmp_path / "workspaces" / "signal.cuts.json").exists()
    edited = tmp_path / "workspaces" / "signal.cuts.4jSR.json"
    edited.write_text("mine now")
    before[edited] = b"mine now"
    run(tmp_path, HEAVY_GLUINO, "--sqrt-s", 8000)
    assert not (tmp_path / "workspaces" / "signal.cuts.json").exists()
    assert before.items() <= contents(tmp_path).items()


@pytest.fixture(scope="module")
def bad(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bad")
    whole, branches = GLUINO.read_bytes(), read_branches(HEAVY_GLUINO)
    (folder / "cut.root").write_bytes(whole[: len(whole) // 2])
    (folder / "empty.root").touch()
    (folder / "text.root").write_text("not ROOT\n" * 100)
    with uproot.open(GLUINO) as file:
        start = int(file["Delphes/EFlowTrack.PT"].member("fBasketSeek")[0]) + 500
    (folder / "damaged.root").write_bytes(whole[:start] + bytes(100) + whole[start + 100 :])
    uproot.recreate(folder / "treeless.root").close()
    write_branches(
        folder / "nan.root", branches | {"EFlowTrack.PT": branches["EFlowTrack.PT"] * np.nan}
    )
    for name in ("EFlowPhoton.ET", "Jet.Flavor", "Event.Weight"):
        write_branches(folder / f"no {name}.root", {k: v for k, v in branches.items() if k != name})
    return folder


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("missing.root", "no such file"),
        ("cut.root", "cut off"),
        ("empty.root", "not a ROOT file"),
        ("text.root", "not a ROOT file"),
        ("damaged.root", "Decompression failed"),
        ("treeless.root", "no tree 'Delphes'"),
        ("nan.root", "pt is NaN"),
        ("no EFlowPhoton.ET.root", "no branch EFlowPhoton.ET (closest: EFlowPhoton.E"),
        ("no Jet.Flavor.root", "no branch Jet.Flavor"),
        ("no Event.Weight.root", "no branch Event.Weight"),
    ],
)
def test_a_bad_file_gets_one_line_and_no_result(tmp_path, capsys, bad, name, message):
    assert main(arguments(tmp_path / "out", bad / name, STOCK, "--workers", 1)) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert name in line
    assert message in line
    assert not (tmp_path / "out" / "summary.json").exists()


@pytest.mark.parametrize("where", ["run_local.py", "run_dask.py"])
@pytest.mark.slow
def test_a_workers_error_is_one_line_and_keeps_the_old_result(example, bad, where):
    before = contents(example)
    options = ["--workers", 2, "--chunksize", 100, "--no-taggers", "--out", example]
    finished = script(ROOT / where, bad / "nan.root", *options, cwd=bad)
    assert finished.returncode == 1
    (line,) = finished.stderr.splitlines()
    assert "nan.root" in line
    assert "Traceback" not in finished.stdout
    assert contents(example) == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--xsec-pb", "-1"], "xsec_pb"),
        (["--xsec-pb", "nan"], "xsec_pb"),
        (["--xsec", "1"], "--xsec"),
        (["--workers", "0"], "--workers"),
        (["--chunksize", "many"], "--chunksize"),
        (["--search", "monojet"], "monojet"),
        (["--sqrt-s", "14000"], "sqrt_s = 13000"),
        (["--sum-weights", "39", "--no-taggers"], "sum_weights is 39"),
        (["--confidence-level", "95"], "fraction"),
        (["--luminosity-ifb", "14800"], "1/fb"),
        (["--luminosity-ifb", "139", "--paper-mode"], "no other luminosity"),
        (["--no-taggers", "--trimmed"], "--trimmed"),
        (["--model", "nowhere"], "neutralino-cnn-64"),
        (["--background", str(STOCK)], "background.parquet"),
        (["--scheduler", "pigeon://127.0.0.1:1"], "pigeon"),
    ],
)
def test_a_wrong_option_gets_one_line(tmp_path, capsys, options, message):
    with pytest.raises(SystemExit) as stop:
        sys.exit(main(arguments(tmp_path / "out", STOCK, *options)))
    assert stop.value.code != 0
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not (tmp_path / "out" / "summary.json").exists()
