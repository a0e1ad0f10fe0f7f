import gzip
import json

import awkward as ak
import numpy as np
import pytest
from generator_files import (
    QUICK,
    WEIGHT_IDS,
    branches,
    lhe_text,
    refusal,
    simulate,
    write_hepmc,
    written,
)
from samples import outside

from coffea_recast.cli.main import main

WEIGHTS = [3.0, -1.0, 2.5, 0.5, 4.0, -0.5, 1.5]
FXFX = """JetMatching:merge = on
JetMatching:setMad = off
JetMatching:doFxFx = on
JetMatching:qCut = 20
JetMatching:qCutME = 10
JetMatching:nJetMax = 1
"""


@pytest.fixture
def quick(tmp_path):
    return "--pythia", written(tmp_path / "quick.cmnd", QUICK)


def run(out, *words):
    options = "--search", "rpv", "--no-taggers", "--workers", "1", "--out", str(out)
    assert main(["run", *map(str, words), *options]) == 0
    return json.loads((out / "summary.json").read_text())["datasets"]


@pytest.mark.parametrize(
    ("options", "xsec_pb"),
    [
        ({}, np.mean(WEIGHTS)),
        ({"strategy": -1}, np.mean(WEIGHTS)),
        ({"strategy": -3}, 7),
        ({"run_card": " sum = event_norm\n# 1 = ickkw\n 0 = ickkw\n -1 = ktdurham"}, 7),
    ],
)
def test_lhe_weights_survive_the_shower(tmp_path, quick, options, xsec_pb):
    path = tmp_path / "z.lhe.gz"
    path.write_bytes(gzip.compress(lhe_text(WEIGHTS, **options).encode()))
    dataset = simulate(tmp_path, path, "--events-per-file", 3, *quick)["z"]
    events, metadata = branches(tmp_path, dataset), dataset["metadata"]
    assert events["Event.Weight"][:, 0].tolist() == pytest.approx(WEIGHTS)
    assert (metadata["xsec_pb"], metadata["sum_weights"]) == pytest.approx((xsec_pb, sum(WEIGHTS)))
    names = metadata["simulation"]["weight_names"]
    for k, name in enumerate(WEIGHT_IDS):
        column = events["Weight.Weight"][:, names.index(name)]
        assert column.tolist() == pytest.approx(np.multiply(WEIGHTS, k + 2))
    assert ak.sum(ak.num(events["Muon.PT"])) >= len(WEIGHTS) / 2


def test_part_of_a_file_keeps_its_cross_section_and_namesakes_stay_apart(tmp_path, quick):
    paths = []
    for name in ("run_01", "run_02"):
        (tmp_path / name).mkdir()
        paths.append(written(tmp_path / name / "events.lhe", lhe_text(WEIGHTS)))
    made = simulate(tmp_path, *paths, "--events", 3, *quick)
    assert list(made) == ["run_01_events", "run_02_events"]
    metadata = made["run_02_events"]["metadata"]
    assert (metadata["xsec_pb"], metadata["sum_weights"]) == pytest.approx((np.mean(WEIGHTS), 4.5))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (lhe_text(WEIGHTS, run_card="1 = ickkw ! matching"), "MLM"),
        (lhe_text(WEIGHTS, run_card="30.0 = ktdurham"), "CKKW-L"),
        (lhe_text(WEIGHTS)[:-100], "cut off"),
        (lhe_text(WEIGHTS).removesuffix("</LesHouchesEvents>\n"), "cut off"),
        (lhe_text(WEIGHTS).replace("</event>", "", 1), "damaged"),
        (lhe_text(WEIGHTS).replace("5 1 2.5", "5 1 NaN"), "damaged"),
        (lhe_text(WEIGHTS).replace("5 1 2.5", "9 1 2.5"), "fewer particles"),
        (lhe_text(WEIGHTS).replace(" 0 501 0 0 -45.5", " 0 777 0 0 -45.5"), "Pythia lost 7 of 7"),
        (lhe_text([]), "empty"),
    ],
    ids=range(9),
)
def test_a_bad_lhe_file_gets_one_line(tmp_path, capfd, quick, text, message):
    path = written(tmp_path / "z.lhe", text)
    assert message in refusal(capfd, tmp_path / "out", path, *quick)
    assert not (tmp_path / "out").exists()


def test_options_that_a_file_cannot_meet(tmp_path, capfd, quick):
    lhe = written(tmp_path / "z.lhe", lhe_text(WEIGHTS))
    hepmc = write_hepmc(tmp_path / "z.hepmc", WEIGHTS)
    assert "only 7 events" in refusal(capfd, tmp_path, lhe, "--events", 8)
    assert "own beam energy" in refusal(capfd, tmp_path, lhe, "--sqrt-s", 14000)
    assert "already showered" in refusal(capfd, tmp_path, hepmc, *quick)


@pytest.mark.parametrize(
    ("suffix", "options"),
    [("", {}), (".gz", {"version": 2}), (".zst", {"mev": True}), (".xz", {}), (".bz2", {})],
)
def test_hepmc_in_any_version_unit_and_compression(tmp_path, suffix, options):
    path = write_hepmc(tmp_path / f"z{suffix}", WEIGHTS, **options).rename(tmp_path / "z")
    dataset = simulate(tmp_path, path, "--events-per-file", 4)["z"]
    events, metadata = branches(tmp_path, dataset), dataset["metadata"]
    assert (metadata["xsec_pb"], metadata["sum_weights"], metadata["sqrt_s"]) == (3, 10, 13000)
    assert metadata["simulation"]["weight_names"] == ["nominal", "double"]
    assert events["Weight.Weight"].tolist() == [[weight, 2 * weight] for weight in WEIGHTS]
    assert ak.mean(events["Muon.PT"]) == pytest.approx(100, rel=0.03)
    assert ak.count(events["EFlowPhoton.ET"]) == 0
    assert events["Particle.Status"][events["Particle.PID"] == 23].tolist() == [[62]] * 7


@pytest.mark.parametrize("version", [2, 3])
def test_a_cut_off_hepmc_file_is_refused_wherever_it_ends(tmp_path, capfd, version):
    whole = write_hepmc(tmp_path / "whole", WEIGHTS, version=version).read_bytes()
    lines = whole[: whole.rindex(b"HepMC::")].splitlines(keepends=True)
    last_event = max(i for i, line in enumerate(lines) if line.startswith(b"E "))
    cuts = [b"".join(lines[:end]) for end in range(last_event + 1, len(lines))]
    for content in (*cuts, b"".join(lines)[:-3], gzip.compress(whole)[:-20]):
        (tmp_path / "cut").write_bytes(content)
        assert "cut off" in refusal(capfd, tmp_path / "out", tmp_path / "cut")


def test_run_takes_hepmc_directly(tmp_path):
    first = write_hepmc(tmp_path / "a.dat", WEIGHTS)
    second = write_hepmc(tmp_path / "b.gz", WEIGHTS, xsec_pb=3.2)
    result = run(tmp_path / "out", first, second)["signal"]
    assert (result["events"], result["sum_weights"]) == (14, 20)
    assert result["xsec_pb"] == pytest.approx(3.1)
    assert run(tmp_path / "out", first, "--xsec-pb", 5)["signal"]["xsec_pb"] == 5
    write_hepmc(second, WEIGHTS[:3], xsec_pb=30)
    result = run(tmp_path / "out", first, second)["signal"]
    assert (result["events"], result["xsec_pb"]) == (10, None)
    result = run(tmp_path / "out", write_hepmc(first, WEIGHTS, beam=7000))["signal"]
    assert "14000" in result["limits"]["cuts"]["reason"]


@pytest.mark.parametrize(
    ("name", "events", "sum_weights", "sqrt_s", "weights"),
    [
        ("hml_pp2zz.lhe.gz", 100, 0.22837, 13000, 146),
        ("madgraph-2.0.0-wbj.lhe", 59, 59 * 50.109093, 8000, 10),
        ("sk_example_HS.hepmc.zst", 25, 25, 14000, 1),
        ("sk_hadronic_example_HS.hepmc", 1, 1, 14000, 1),
    ],
)
def test_public_files(tmp_path, name, events, sum_weights, sqrt_s, weights):
    (dataset,) = simulate(tmp_path, outside(f"public_files/{name}")).values()
    assert dataset["metadata"]["sum_weights"] == pytest.approx(sum_weights)
    assert ak.num(branches(tmp_path, dataset)["Weight.Weight"]).tolist() == [weights] * events
    (result,) = run(tmp_path / "limit", tmp_path / "fileset.json").values()
    assert (result["events"], result["sqrt_s"]) == (events, pytest.approx(sqrt_s))
    assert result["sum_weights"] == pytest.approx(sum_weights)
    assert (str(sqrt_s) in result["limits"]["cuts"]["reason"]) == (sqrt_s != 13000)


def test_fxfx_is_refused_by_name_until_matching_is_set_up(tmp_path, capfd):
    path = outside("public_files/madgraph-2.2.1-Z-fxfx.lhe.gz")
    assert "FxFx" in refusal(capfd, tmp_path, path)
    commands = written(tmp_path / "fxfx.cmnd", FXFX + QUICK)
    (dataset,) = simulate(tmp_path, path, "--events", 200, "--pythia", commands).values()
    weights = ak.flatten(branches(tmp_path, dataset)["Event.Weight"])
    assert 60 < len(weights) < 190
    assert ak.min(weights) < 0
    with gzip.open(path, "rt") as file:
        given = [float(next(file).split()[2]) for line in file if "<event" in line]
    expected = np.mean(given) * ak.sum(weights) / sum(given[:200])
    assert dataset["metadata"]["xsec_pb"] == pytest.approx(expected)
