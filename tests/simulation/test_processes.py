import json
import subprocess
import sys
from pathlib import Path

import awkward as ak
import numpy as np
import pytest
import pythia8mc
import uproot
from generator_files import QUICK, assert_mean, branches, refusal, simulate, written
from samples import GLUINO

from coffea_recast.cli.main import main
from coffea_recast.simulation import hooks, pythia, read_sources


@pytest.fixture
def quick(tmp_path):
    return "--pythia", written(tmp_path / "quick.cmnd", QUICK)


def hard_process(text, events):
    """Return a named process's records without showers, its weights and its tally."""
    (source,) = read_sources([text])
    commands = (*source.setup.commands, "PartonLevel:all = off")
    rows, counts, weights = [], [], []
    with pythia.started(pythia.Setup(commands, source.setup.slha, source.setup.hook), 1) as made:
        for _ in range(events):
            assert made.next()
            rows += [(p.id(), p.isFinal(), p.m(), p.pT(), p.pz()) for p in made.process.particles()]
            counts.append(made.process.size())
            weights.append(made.infoPython().weight())
        xsec_pb = made.infoPython().sigmaGen() * 1e9
    columns = dict(zip(("pid", "final", "mass", "pt", "pz"), np.transpose(rows), strict=True))
    return ak.unflatten(ak.zip(columns), counts), weights, xsec_pb, source


def count(particles, *pids):
    return ak.sum(sum(abs(particles.pid) == pid for pid in pids) * particles.final, axis=1)


@pytest.mark.slow
def test_gluinos_look_like_those_of_real_delphes_and_get_a_limit(tmp_path):
    dataset = simulate(tmp_path, "gluino:1400:100", "--events", 300)["gluino_1400_100"]
    assert dataset["metadata"]["xsec_pb"] == pytest.approx(0.0284)
    assert (dataset["metadata"]["gluino_mass"], dataset["metadata"]["sum_weights"]) == (1400, 300)
    ours = branches(tmp_path, dataset)
    with uproot.open({GLUINO: "Delphes"}) as tree:
        for name in ("EFlowTrack.PT", "EFlowPhoton.ET", "EFlowNeutralHadron.ET"):
            for summary in (ak.count, ak.sum):
                theirs = summary(tree[name].array(), axis=1).to_numpy()
                assert_mean(summary(ours[name], axis=1), theirs.mean(), slack=0.02 * theirs.mean())
    neutralinos = ours["Particle.Mass"][ours["Particle.PID"] == 1000022]
    assert ak.all(ak.num(neutralinos) == 2)
    assert ak.all(abs(neutralinos - 100) < 1)

    words = ["run", tmp_path / "fileset.json", "--search", "rpv", "--no-taggers", "--workers", 1]
    assert main([*map(str, words), "--out", str(tmp_path / "limit")]) == 0
    result = json.loads((tmp_path / "limit/summary.json").read_text())["datasets"][
        "gluino_1400_100"
    ]
    # Real Delphes: 2180 of 4000 events pass this step, and 95% of 4jSR's have a b tag.
    assert result["cutflow"]["delta_eta"]["events"] / 300 == pytest.approx(0.545, abs=0.1)
    regions = result["regions"]
    assert regions["4jSRb1"]["yield"] / regions["4jSR"]["yield"] == pytest.approx(0.94, abs=0.06)
    assert result["limits"]["cuts"]["xsec_expected_pb"] > 0


def test_decay_flavours_are_selectable():
    particles, *_ = hard_process("gluino:1400:100:b:sud+cds", 100)
    assert ak.all((count(particles, 5) == 4) & (count(particles, 1) == 2))
    assert ak.all(count(particles, 2, 4) == 2)
    assert_mean(count(particles, 4), 1)


@pytest.mark.parametrize(("reach", "limit"), [("central", 0.1), ("wide", 2.5)])
@pytest.mark.parametrize("kind", ["neutralino-jet:100:300", "qcd-jet:300"])
def test_single_jets_stay_in_their_reach(kind, reach, limit):
    particles, *_ = hard_process(f"{kind}:{reach}", 200)
    outgoing = particles[:, 5:7]
    jet = ak.flatten(outgoing[(outgoing.pid != 23) & (outgoing.pid != 1000022)])
    assert len(jet) == 200
    assert ak.min(jet.pt) >= 300
    assert 0.8 * limit < ak.max(abs(np.arcsinh(jet.pz / jet.pt))) < limit


# The Review of Particle Physics' branching ratios, to any lepton generation.
Z_LL, Z_VV, Z_QQ, W_LV, W_QQ = 0.101, 0.200, 0.699, 0.326, 0.674


@pytest.mark.parametrize(
    ("text", "decay", "charged", "fraction"),
    [
        ("ggf:1000", "ZZ", 2, 2 * Z_LL * Z_QQ),
        ("ggf:1000:lvqq", "WW", 1, 2 * W_LV * W_QQ),
        ("vbf:1000:vvqq", "ZZ", 0, 2 * Z_VV * Z_QQ),
        ("wprime:1000", "WZ", 1, W_LV * Z_QQ),
        ("wprime:1000:llqq", "WZ", 2, Z_LL * W_QQ),
        ("wprime:1000:vvqq", "WZ", 0, Z_VV * W_QQ),
        ("zprime:1000", "WW", 1, 2 * W_LV * W_QQ),
        ("graviton:1000", "ZZ", 2, 2 * Z_LL * Z_QQ),
    ],
)
def test_resonances_hold_one_channel_and_know_its_share(text, decay, charged, fraction):
    particles, _, _, source = hard_process(text, 100)
    assert ak.all(count(particles, 11, 13, 15) == charged)
    assert ak.all(count(particles, 12, 14, 16) == 2 - charged)
    assert ak.all(ak.sum(particles.pid == 23, axis=1) == decay.count("Z"))
    assert ak.all(abs(particles.mass[:, 5] - 1000) <= 200)
    assert source.metadata["decay"] == decay
    assert source.metadata["branching_fraction"] == pytest.approx(fraction, rel=0.01)


@pytest.mark.parametrize("text", ["wjets", "zjets:50:vv", "ttbar", "diboson"])
def test_weights_fill_the_tails_and_undo_their_bias(text):
    particles, weights, xsec_pb, source = hard_process(text, 3000)
    plain = pythia.Setup((*source.setup.commands, "PartonLevel:all = off"))
    with pythia.started(plain, 2) as generator:
        true_pt = np.sqrt(generator.nextBatch(3000).info.pT2Hat.to_numpy())
        assert xsec_pb == pytest.approx(generator.infoPython().sigmaGen() * 1e9, rel=0.08)
    pt = particles.pt[:, 5].to_numpy()
    assert np.average(pt, weights=weights) == pytest.approx(true_pt.mean(), rel=0.08)
    assert np.mean(pt > 400) > 10 * np.mean(true_pt > 400)


def test_leptonic_top_pairs_have_their_share_of_the_cross_section():
    everything, (particles, _, xsec_pb, _) = (
        hard_process(f"ttbar:{d}", 3000) for d in ("all", "leptonic")
    )
    assert ak.all(count(particles, 11, 13, 15) > 0)
    assert xsec_pb / everything[2] == pytest.approx(1 - W_QQ**2, rel=0.1)


def test_a_gravitons_bosons_decay_as_longitudinal_ones():
    """A fast boson's daughter has the share (1 + cos) / 2 of its energy, so cos^2 averages 1/5."""
    particles, _, _, _ = hard_process("graviton:3000:lvqq", 600)
    energy = np.hypot(particles.pt, particles.pz)
    cosines = [
        (energy[:, i] - energy[:, i + 1]) / (energy[:, i] + energy[:, i + 1]) for i in (8, 10)
    ]
    assert np.mean(np.square(cosines), axis=1) == pytest.approx([0.2, 0.2], abs=0.03)


def test_the_multijet_cross_section_counts_the_weights_of_vetoed_events(tmp_path, monkeypatch):
    """A veto with a known answer stands in for the real one, which keeps one event in 1000."""

    class HardOnly(pythia8mc.UserHooks):
        def canVetoProcessLevel(self):  # noqa: N802
            return True

        def doVetoProcessLevel(self, process):  # noqa: N802
            return process[5].pT() < 1000

    monkeypatch.setattr(hooks, "many_jets", HardOnly)
    monkeypatch.setattr(hooks, "near_signal_region", lambda g: np.ones(len(g.offsets) - 1, bool))
    (source,) = read_sources(["multijet"], pythia=written(tmp_path / "c", "PartonLevel:all = off"))
    sums = []
    tally = next(source.parts(2000, 2000)).make(1, lambda _g, w, _k: sums.append(w[:, 0].sum()))
    assert sum(sums) / tally.luminosity == pytest.approx(
        hard_process("qcd:1000", 3000)[2], rel=0.08
    )


@pytest.mark.slow
def test_multijet_events_are_near_the_signal_regions(tmp_path):
    dataset = simulate(tmp_path, "multijet:1100", "--events", 3)["multijet_1100"]
    events = branches(tmp_path, dataset)
    assert dataset["metadata"]["role"] == "background"
    assert len(events) == 3
    assert ak.all(ak.sum(events["Jet.PT"] > 80, axis=1) >= 4)
    assert ak.all(events["Event.Weight"] < 1)
    assert 1e-3 < dataset["metadata"]["xsec_pb"] < 0.1  # of about 5 pb before the vetoes


def test_a_grid_and_another_energy(tmp_path, quick):
    made = simulate(tmp_path, "gluino:1000..1200/200:50", "--sqrt-s", 13600, "--events", 2, *quick)
    assert list(made) == ["gluino_1000_50", "gluino_1200_50"]
    assert {d["metadata"]["sqrt_s"] for d in made.values()} == {13600}
    assert made["gluino_1000_50"]["metadata"]["xsec_pb"] > 0.385  # its value at 13 TeV
    words = ["run", tmp_path / "fileset.json", "--search", "rpv", "--no-taggers", "--workers", 1]
    assert main([*map(str, words), "--out", str(tmp_path / "limit")]) == 0
    for result in json.loads((tmp_path / "limit/summary.json").read_text())["datasets"].values():
        assert result["limits"]["cuts"]["xsec_expected_pb"] is None
        assert "13600" in result["limits"]["cuts"]["reason"]


def test_command_files_and_spectra(tmp_path):
    (gluino,) = read_sources(["gluino:900:70"])
    (tmp_path / "my models").mkdir()
    spectrum = written(tmp_path / "my models/light.slha", gluino.setup.slha)
    text = f"! mine\n/*\nTop:all = on\n*/\nMain:numberOfEvents = 9\nRandom:seed = 5\n{QUICK}"
    text += "SUSY:gg2gluinogluino = on\nSUSY:qqbar2gluinogluino = on\n"
    card = written(tmp_path / "my models/card.cmnd", text + "SLHA:file = light.slha\n")
    out = tmp_path / "out"
    simulate(out, card, "--events", 20, "--events-per-file", 10)
    made = simulate(out, spectrum, "--events", 20, "--pythia", written(tmp_path / "c", text))
    assert list(made) == ["card", "light"]
    for dataset in made.values():
        events = branches(out, dataset)
        assert ak.all(ak.num(events["Particle.PID"][events["Particle.PID"] == 1000021]) == 2)
        assert len(set(events["MissingET.MET"][:, 0].tolist())) == 20
        assert dataset["metadata"]["xsec_pb"] == pytest.approx(
            hard_process("gluino:900:70", 500)[2], rel=0.4
        )
    assert "SUSY:all = on" in read_sources([str(spectrum)])[0].setup.commands


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("guino:1400:100", "closest: gluino"),
        ("missing.lhe", "neither a file nor a known process"),
        ("gluino:1400", "gluino:MASS:NEUTRALINO_MASS"),
        ("gluino:1400:nan", "positive number"),
        ("gluino:1400:1e999", "positive number"),
        ("gluino:2000..1000/100:50", "FIRST..LAST/STEP"),
        ("gluino:1000..1999/1:100..599/1", "500000 points, and the limit is 10000"),
        ("gluino:1000..1e15/1:100", "the limit is 10000"),
        ("gluino:100:200", "too light"),
        ("gluino:1400:100:udsc:tsb", "too light to decay to tsb"),
        ("gluino:1400:100:udsc:uud", "one of u, c, t and two of d, s, b"),
        ("gluino:1400,1400.0:100", "named twice"),
        ("zprime:2000:llqq", "lvqq"),
        ("qcd:9000", "failed to start: in ProcessLevel::init: all processes have vanishing"),
    ],
)
def test_a_bad_process_gets_one_line(tmp_path, capfd, text, message):
    assert message in refusal(capfd, tmp_path / "out", text)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("HardQCD:al = on", "HardQCD:al = on"),
        ("Beams:eCM = 13000", "no process switched on"),
        ("Top:all = on\nSLHA:file = nowhere.slha", "nowhere.slha"),
        ("Beams:frameType = 4\nBeams:LHEF = a.lhe", "--pythia"),
        (f"Top:all = on\nHadronLevel:all = off\n{QUICK}", "hadronise"),
        ("Top:all = on\nPartonLevel:all = off", "no stable particles"),
        ("", "not an LHE, HepMC, SLHA or Pythia command file"),
    ],
)
def test_a_bad_command_file_gets_one_line(tmp_path, capfd, text, message):
    assert message in refusal(capfd, tmp_path / "out", written(tmp_path / "card", text))


def test_pythias_reason_is_given_when_output_is_buffered(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    command = [Path(sys.executable).with_name("coffea-recast"), "simulate", "qcd:9000"]
    command += ["--workers", "1", "--out", tmp_path]
    finished = subprocess.run(command, capture_output=True, text=True, check=False)
    assert "vanishing cross sections" in finished.stderr
    assert finished.stdout == ""


def test_a_cut_on_gluinos_replaces_the_tabulated_cross_section(tmp_path):
    cut = written(tmp_path / "cut.cmnd", f"PhaseSpace:pTHatMin = 1500\n{QUICK}")
    (dataset,) = simulate(tmp_path, "gluino:1400:100", "--events", 5, "--pythia", cut).values()
    assert dataset["metadata"]["xsec_pb"] < 0.1 * 0.0284
    assert "gluino_mass" not in dataset["metadata"]
