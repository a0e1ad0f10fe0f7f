import json
from dataclasses import replace

import awkward as ak
import numpy as np
import pyhf
import pytest
from samples import write_branches
from test_commands import command, entry, fileset, run
from test_selection import branches_of, tally_of

from coffea_recast.processors import DibosonCuts, Systematics
from coffea_recast.processors.diboson.regions import MASS_EDGES


@pytest.fixture(scope="module")
def branches(simulated):
    found = branches_of([simulated["wprime_550_lvqq"], simulated["vbf_1000_lvqq"]])
    weights = np.random.default_rng(0).normal(1, 0.3, (500, 3))
    del found["EFlowTrack.PID"]
    return found | {"Weight.Weight": ak.from_regular(weights)}


def test_each_variation_equals_a_run_on_changed_input(tmp_path, branches):
    def selected(changes, **options):
        return tally_of(write_branches(tmp_path / "f.root", branches | changes), **options)

    varied, cuts = selected({}, systematics=Systematics.parse("all"), chunksize=250), DibosonCuts()
    leptons = ak.concatenate(
        [
            ak.zip({"pt": branches[f"{n}.PT"], "phi": branches[f"{n}.Phi"]})
            for n in ("Electron", "Muon")
        ],
        axis=1,
    )
    seen = ak.to_numpy(ak.sum(leptons.pt * np.exp(1j * leptons.phi), axis=1))
    missing = ak.to_numpy(
        ak.ravel(branches["MissingET.MET"] * np.exp(1j * branches["MissingET.Phi"]))
    )
    missing = -(seen + 1.02 * -(missing + seen))
    met = {"MissingET.MET": ak.Array(abs(missing)), "MissingET.Phi": ak.Array(np.angle(missing))}
    for name, expected in {
        "jes_up": selected(met, cuts=replace(cuts, jet_scale=1.05 * 1.02)),
        "btag_light_up": selected(
            {}, cuts=replace(cuts, tag_rates=replace(cuts.tag_rates, light=1.3 / 34))
        ),
        "scale_envelope_2": selected({"Event.Weight": branches["Weight.Weight"][:, 2]}),
    }.items():
        for key in (*MASS_EDGES, "rnn_score"):
            found = varied.varied[key][{"systematic": name}].values(flow=True)
            np.testing.assert_allclose(found, expected.histograms[key].values(flow=True), atol=1e-9)
        assert not np.allclose(
            varied.histograms["1lep_merged"].values(), expected.histograms["1lep_merged"].values()
        )
    up, down = (
        varied.varied["1lep_merged"][{"systematic": f"jms_{way}"}] for way in ("up", "down")
    )
    assert (up.values() != down.values()).any()


def test_signal_and_own_background_share_the_detectors_parameters(simulated, tmp_path, branches):
    path, out = str(write_branches(tmp_path / "f.root", branches)), tmp_path / "out"
    datasets = {"signal": entry(simulated["vbf_1000_lvqq"], xsec_pb=0.01)}
    datasets["all"] = {"files": path, "metadata": {"role": "background", "xsec_pb": 0.05}}
    result = run(
        out, fileset(tmp_path / "f.json", datasets), "--no-taggers", "--systematics", "jes,scale"
    )
    limit = result["datasets"]["signal"]["limits"]["cuts"]
    workspace = pyhf.Workspace(json.loads((out / "workspaces" / "signal.cuts.json").read_text()))
    on = {
        (s["name"], m["name"])
        for c in workspace["channels"]
        for s in c["samples"]
        for m in s["modifiers"]
    }
    assert {
        ("signal", "jes"),
        ("unlabelled", "jes"),
        ("unlabelled", "scale_envelope_unlabelled"),
    } < on
    assert ("signal", "signal_systematic") in on

    command("limit", out, "--out", tmp_path / "again")
    again = json.loads((tmp_path / "again" / "summary.json").read_text())["datasets"]["signal"]
    assert again["limits"]["cuts"]["xsec_expected_pb"] == pytest.approx(limit["xsec_expected_pb"])
    changes = {row["name"]: row["limit_change"] for row in again["limits"]["cuts"]["ranking"]}
    assert {"jes", "background_simulation", "signal_systematic"} < changes.keys()
    command("limit", out, "--no-flat-uncertainty", "--no-rank", "--out", tmp_path / "bare")
    bare = json.loads((tmp_path / "bare" / "summary.json").read_text())["datasets"]["signal"]
    ratio = bare["limits"]["cuts"]["xsec_expected_pb"] / limit["xsec_expected_pb"]
    assert 1 > ratio == pytest.approx(1 + changes["signal_systematic"], rel=1e-3)
