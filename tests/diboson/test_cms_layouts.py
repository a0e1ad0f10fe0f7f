import json

import awkward as ak
import numpy as np
import pytest
import write_nanoaod
from samples import write_branches
from test_commands import fileset, run
from test_selection import branches_of, tally_of

from coffea_recast.processors import DibosonCuts


@pytest.fixture(scope="module")
def delphes(simulated, tmp_path_factory):
    """With only the electrons that are stored, as CMS's layouts have."""
    branches = branches_of([simulated["wprime_550_lvqq"], simulated["vbf_1000_lvqq"]])
    del branches["EFlowTrack.PID"]
    return write_branches(tmp_path_factory.mktemp("cms") / "delphes.root", branches)


@pytest.mark.parametrize("layout", ["pfnano", "v15"])
def test_the_same_events_give_the_same_bosons_and_scores(tmp_path, delphes, layout):
    found = write_nanoaod.collections(delphes, layout)
    ours = tally_of(write_nanoaod.write(tmp_path / "f.root", found)).features()
    cuts = DibosonCuts() if layout == "pfnano" else DibosonCuts(jet_scale=1)  # stored jets get none
    theirs = tally_of(delphes, cuts=cuts).features()
    if layout == "v15":  # its large jets keep their untrimmed pT
        assert np.isnan(ours.d2).tolist() == [True] * len(ours)
        ours, theirs = (one[~one.merged] for one in (ours, theirs))
        theirs = theirs[np.isin(theirs.entry, ours.entry)]
    assert len(ours) == len(theirs) > 5
    for name in ("entry", "pair_mass", "rnn"):
        np.testing.assert_allclose(ours[name], theirs[name], rtol=1e-4, atol=1e-5)


def test_stored_jets_need_their_own_background_and_take_data_without_weights(tmp_path, delphes):
    found = write_nanoaod.collections(delphes)
    simulation = str(write_nanoaod.write(tmp_path / "mc.root", found))
    del found["genWeight"]
    found["Jet"] = ak.without_field(found["Jet"], "hadronFlavour")
    recorded = str(write_nanoaod.write(tmp_path / "data.root", found))
    about = {"decay": "WW", "branching_fraction": 0.44, "xsec_pb": 0.1}
    datasets = {"signal": {"files": simulation, "metadata": about}}
    alone = run(tmp_path / "alone", fileset(tmp_path / "alone.json", datasets))["datasets"][
        "signal"
    ]
    assert all("jets are stored" in limit["reason"] for limit in alone["limits"].values())
    assert sum(region["events"] for region in alone["regions"].values()) > 50

    datasets["mc"] = {"files": simulation, "metadata": {"role": "background", "xsec_pb": 0.05}}
    datasets["data"] = {"files": recorded, "metadata": {"role": "data", "luminosity_ifb": 10}}
    summary = run(tmp_path / "all", fileset(tmp_path / "all.json", datasets), "--no-taggers")
    limit = summary["datasets"]["signal"]["limits"]["cuts"]
    assert limit["excluded"], json.dumps(limit["reason"])
    assert limit["p_value"] > 0.3
