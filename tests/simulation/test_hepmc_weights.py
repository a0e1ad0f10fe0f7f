import re

import awkward as ak
import numpy as np
import pytest
from generator_files import INPUTS, read_input, refusal, simulate_sample, write_hepmc, written

from coffea_recast.simulation.hepmc_weights import find_nominal_weight
from coffea_recast.taggers import InputError


@pytest.mark.parametrize(
    ("file_name", "nominal_name"),
    [("madgraph_weights.hepmc", "Weight_MERGING=0.000"), ("sherpa_weights.hepmc", "Weight")],
)
def test_nominal_weight_is_found_by_name(tmp_path, capfd, file_name, nominal_name):
    events, metadata, _ = simulate_sample(tmp_path, INPUTS / file_name)
    weights = events["Event.Weight"][:, 0]
    has_four_jets = ak.sum(events["Jet.PT"] > 400, axis=1) == 4
    assert metadata["sum_weights"] == 20
    assert ak.sum(weights[has_four_jets]) / 20 == 0.5
    assert ak.all(events["Weight.Weight"][:, 0] == weights)
    assert metadata["simulation"]["weight_names"][0] == nominal_name
    assert repr(nominal_name) in capfd.readouterr().out


def test_weight_name_may_contain_a_line_break(tmp_path):
    events, metadata, _ = simulate_sample(tmp_path, INPUTS / "newline_in_weight_name.hepmc")
    assert (len(events), metadata["sum_weights"]) == (5, 5)


def test_hepmc3_weight_names_may_contain_spaces(tmp_path):
    path = write_hepmc(tmp_path / "z.hepmc", [1.0, 2.0])
    text = re.sub("W nominal.*", r"W muR=0.5 muF=1\\|Default", path.read_text())
    events, metadata, _ = simulate_sample(tmp_path, written(path, text))
    assert metadata["simulation"]["weight_names"] == ["Default", "muR=0.5 muF=1"]
    assert events["Weight.Weight"].tolist() == [[2, 1], [4, 2]]


@pytest.mark.parametrize(
    ("names", "version", "expected_index"),
    [
        (["0", "1", "10"], 2, 0),
        (["AUX_1001", "nominal"], 3, 1),
        (["MUR=2_MERGING=45.0", "Weight_MERGING=30.0", "Weight_MERGING=45.0"], 2, 2),
        (["MUR0.5_MUF1", "MUR1_MUF1", "MUR1_MUF1_DYNSCALE2", "MUR1_MUF1.5"], 2, 1),
        (["born", "alternative"], 3, 0),
    ],
)
def test_naming_conventions(names, version, expected_index):
    assert find_nominal_weight(names, version=version, requested=None) == expected_index


@pytest.mark.parametrize(
    ("names", "version"),
    [
        (["alternative", "born"], 2),
        (["MUR=2", "MUR=0.5"], 3),
        (["Weight_MERGING=30.0", "Weight_MERGING=45.0"], 2),
    ],
)
def test_ambiguous_names_are_rejected(names, version):
    with pytest.raises(InputError, match="--nominal-weight"):
        find_nominal_weight(names, version=version, requested=None)


def test_option_selects_an_unusual_name(tmp_path, capfd):
    path = written(
        tmp_path / "a.hepmc", read_input("sherpa_weights.hepmc").replace('"Weight"', '"w"')
    )
    assert "--nominal-weight" in refusal(capfd, tmp_path / "out", path)
    assert "'x'" in refusal(capfd, tmp_path / "out", path, "--nominal-weight", "x")
    assert simulate_sample(tmp_path, path, "--nominal-weight", "w")[1]["sum_weights"] == 20


def test_vetoed_events_without_hadrons_are_skipped(tmp_path):
    header, first, *others = write_hepmc(tmp_path / "z", [0.0, 0.0, 2.0]).read_text().split("\nE ")
    vetoed = re.sub(r"(?m)^(P \S+ \S+) 14 ", r"\1 21 ", first)
    path = written(tmp_path / "z", "\nE ".join([header, vetoed, *others]))
    events, _, _ = simulate_sample(tmp_path, path)
    assert np.ravel(events["Event.Weight"]).tolist() == [0, 2]
    assert np.ravel(events["Event.Number"]).tolist() == [0, 1]
