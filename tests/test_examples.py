import json
import runpy
import sys

import awkward as ak
import numpy as np
import pytest
from samples import HEAVY_GLUINO, ROOT, energy_flow, read_branches

from coffea_recast.cli.main import main
from coffea_recast.taggers import NeutralinoCNN, cluster, trim

EXAMPLES = ROOT / "examples"
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning:coffea")


@pytest.fixture
def script(monkeypatch, capsys):
    def run(name, *arguments):
        """Run an example, and return the numbers of the array that it prints last."""
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        printed = capsys.readouterr().out.rpartition(" ]\n")[2]
        return np.array(printed.replace("[", " ").replace("]", " ").split(), float)

    return run


def test_the_nanoaod_analysis_scores_every_event(tmp_path, script):
    script("write_nanoaod.py", HEAVY_GLUINO, tmp_path / "nano.root")
    counts = script("nanoaod_rnn.py", tmp_path / "nano.root")
    assert counts.sum() == 300
    assert counts[0] > 250  # gluinos come with central jets


@pytest.mark.parametrize("layout", ["pfnano", "v15"])
def test_the_pfnano_analysis_gives_the_scores_of_the_delphes_file(tmp_path, script, layout):
    script("write_nanoaod.py", HEAVY_GLUINO, tmp_path / "pf.root", layout)
    counts = script("pfnano_cnn.py", tmp_path / "pf.root").reshape(5, 8)
    jets = ak.flatten(cluster(energy_flow(HEAVY_GLUINO), min_pt=300))
    jets = jets[(abs(jets.eta) < 2) & (trim(jets).mass < 400)]
    expected, _ = np.histogram(NeutralinoCNN.load()(jets.constituents), 5, (0, 1))
    assert counts.sum(axis=1).tolist() == expected.tolist()


def test_a_search_from_outside_runs_on_workers_and_is_stored(tmp_path):
    words = ["run", HEAVY_GLUINO, "--search", EXAMPLES / "multijet_search.py", "--out", tmp_path]
    assert (
        main([*map(str, words), "--xsec-pb", "0.01", "--workers", "2", "--chunksize", "150"]) == 0
    )
    assert main(["limit", str(tmp_path), "--xsec-pb", "0.02", "--out", str(tmp_path / "new")]) == 0
    first, second = (
        json.loads((folder / "summary.json").read_text())["datasets"]["signal"]
        for folder in (tmp_path, tmp_path / "new")
    )
    jets = read_branches(HEAVY_GLUINO)
    stored = ak.sum(ak.sum((jets["Jet.PT"] > 120) & (abs(jets["Jet.Eta"]) < 2.5), axis=1) >= 6)
    assert first["regions"]["6j"]["events"] == pytest.approx(stored, rel=0.1)
    assert second["regions"]["6j"]["yield"] == pytest.approx(2 * first["regions"]["6j"]["yield"])
    limits = [one["limits"]["cuts"] for one in (first, second)]
    assert limits[0]["xsec_expected_pb"] == pytest.approx(limits[1]["xsec_expected_pb"])
    assert limits[0]["xsec_observed_pb"] is None
