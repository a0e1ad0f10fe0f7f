"""An LHE file's cross section, and the merging that it needs."""

import re

import awkward as ak
import pytest
from generator_files import (
    INPUTS,
    lhe_text,
    read_input,
    refusal,
    simulate_sample,
    write_commands,
    written,
)

from coffea_recast.simulation import read_sources
from coffea_recast.simulation.pythia import configured
from coffea_recast.taggers import InputError

CKKWL = read_input("ckkwl.cmnd")
GRIDPACK = read_input("merged_gridpack.lhe")
UNMERGED = read_input("unmerged.lhe")
MLM = UNMERGED.replace("0 = ickkw", "1 = ickkw")
# The settings of MadGraph's default pythia8_card.dat.
MADGRAPH_CARD = """Main:numberOfEvents = -1
HEPMCoutput:file = hepmc.gz
JetMatching:qCut = -1.0
JetMatching:doShowerKt = off
JetMatching:nJetMax = -1
Merging:TMS = -1.0
Merging:Process = <set_by_user>
Merging:nJetMax  \t = -1
SysCalc:fullCutVariation = off
"""


def read_lhe(directory, text, commands=""):
    path = written(directory / "events.lhe", text)
    (source,) = read_sources([str(path)], pythia=written(directory / "card", commands))
    return source


def remove_header(text):
    return re.sub("(?s)<header>.*</header>", "", text)


@pytest.mark.parametrize(
    ("text", "expected_pb"),
    [
        (GRIDPACK, 0.4),
        (read_input("sherpa_trials.lhe"), 0.03),
        (read_input("sherpa_trials.lhe").replace("trials='4'", ""), None),
        (GRIDPACK.replace("0.4 0.004", "0.1 0.001"), None),
        (GRIDPACK.replace("0.4 0.004", "0.1 0.001").replace("average", "sum"), 0.1),
        (
            GRIDPACK.replace("0.4 0.004", "2 0.01").replace(
                "average = event_norm", "100 = nevents"
            ),
            2,
        ),
        (GRIDPACK.replace("0.4 0.004", "-1 -1"), 0.02),
        (lhe_text([1.0] * 5, strategy=3), 7),
        (lhe_text([1.0] * 5, strategy=-4), None),
        (lhe_text([7.05] * 5), 7.05),
    ],
    ids=range(10),
)
def test_cross_section_from_init_and_weights(tmp_path, text, expected_pb):
    assert read_lhe(tmp_path, text).xsec_pb == pytest.approx(expected_pb)


def test_contradiction_gives_events_and_a_reason_but_no_cross_section(tmp_path, capfd):
    path = written(tmp_path / "z.lhe", GRIDPACK.replace("0.4 0.004", "0.1 0.001"))
    events, metadata, record = simulate_sample(tmp_path, path, *write_commands(tmp_path))
    assert (len(events), "xsec_pb" in metadata, record["luminosity"]) == (20, False, None)
    assert "states 0.1 pb, but its weights average to 0.02 pb" in capfd.readouterr().out


def test_forced_decays_scale_the_cross_section(tmp_path):
    text = read_input("dark_matter_5000521.lhe")
    text = text.replace("5000521 0.0", "5000521 1e-3\n 0.3 2 13 -13\n -0.7 2 11 -11")
    path = written(tmp_path / "pair.lhe", text)
    _, metadata, _ = simulate_sample(tmp_path, path, *write_commands(tmp_path))
    assert metadata["xsec_pb"] == pytest.approx(0.5 * 0.3**2)


@pytest.mark.parametrize(
    "commands", [CKKWL, MADGRAPH_CARD.replace("<set_by_user>", "pp>mu+mu-")], ids=["own", "card"]
)
def test_ckkwl_merging_lowers_the_cross_section(tmp_path, commands):
    argv = INPUTS / "ckkwl.lhe", *write_commands(tmp_path, commands)
    events, metadata, _ = simulate_sample(tmp_path, *argv)
    assert 15 <= len(events) < 30
    assert ak.all(events["Event.Weight"] > 0)
    assert 0.3 < metadata["xsec_pb"] < 0.5
    assert metadata["xsec_pb"] == pytest.approx(ak.sum(events["Event.Weight"]) / 30)


@pytest.mark.parametrize(
    "commands", [MADGRAPH_CARD, MADGRAPH_CARD + "JetMatching:merge = on\nJetMatching:doVeto = off"]
)
def test_madgraph_card_sets_up_mlm_matching(tmp_path, capfd, commands):
    pythia = configured(read_lhe(tmp_path, MLM, commands).setup.commands)
    assert (pythia.parm("JetMatching:qCut"), pythia.mode("JetMatching:nJetMax")) == (22.5, 1)
    argv = tmp_path / "events.lhe", *write_commands(tmp_path, commands)
    events, metadata, _ = simulate_sample(tmp_path, *argv)
    assert 0 < len(events) < 10
    assert metadata["xsec_pb"] == pytest.approx(0.5 * len(events) / 10)
    assert "JetMatching" not in capfd.readouterr().out


@pytest.mark.parametrize(
    "commands",
    [
        MADGRAPH_CARD,
        "Main:numberOfEvents = -1\nHEPMCoutput:file = out.gz\nTune:pp = 21",
        "Beams:frameType = 4\nBeams:LHEF = dimuon.lhe",
        "LHEFInputs:nSubruns = 1\nMain:subrun = 0\nBeams:LHEF = unweighted_events.lhe.gz",
    ],
    ids=range(4),
)
def test_usual_cards_run_unchanged(tmp_path, commands):
    path = written(tmp_path / "dimuon.lhe", read_input("dimuon.lhe"))
    events, metadata, _ = simulate_sample(
        tmp_path, path, *write_commands(tmp_path, commands + "\nPartonLevel:MPI = off")
    )
    assert (len(events), metadata["xsec_pb"]) == (3, pytest.approx(0.5))


@pytest.mark.parametrize(
    ("text", "commands", "message"),
    [
        (UNMERGED, "", "several jet multiplicities"),
        (UNMERGED, MADGRAPH_CARD, "several jet multiplicities"),
        (remove_header(UNMERGED), "", "several jet multiplicities"),
        (MLM, CKKWL, "needs MLM"),
        (MLM, "JetMatching:merge = on\nJetMatching:qCut = 10", "at least the cut of 15 GeV"),
        (MLM, "JetMatching:merge = on\nJetMatching:nJetMax = 0", "up to 1 additional jets"),
        (UNMERGED, "JetMatching:merge = on\nJetMatching:setMad = on", "would overwrite"),
        (read_input("ckkwl.lhe"), MADGRAPH_CARD, "set Merging:Process"),
        (read_input("ckkwl.lhe"), CKKWL + "Merging:TMS = 20", "at least the cut of 30 GeV"),
        (read_input("powheg.lhe"), read_input("powheg.cmnd"), "line 4 ('POWHEG:veto = 1')"),
        (GRIDPACK, "JetMatching:qCut = 30", "would be ignored"),
        (GRIDPACK, "PhaseSpace:pTHatMin = 200", "would be ignored"),
        (GRIDPACK, "Beams:eCM = 14000", "would be ignored"),
        (GRIDPACK, "Top:all = on", "has its own"),
        (GRIDPACK + read_input("undecayed_gluino.lhe"), "", "different processes"),
    ],
    ids=range(15),
)
def test_commands_that_do_not_suit_the_file_are_rejected(tmp_path, text, commands, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read_lhe(tmp_path, text, commands)


def test_powheg_showers_start_at_the_event_scale(tmp_path):
    # Events without an emission, and with a scale of 2 GeV, join those with one.
    born_events = re.findall("(?s)<event>.*?</event>\n", GRIDPACK.replace("3.0000e+02", "2.0"))
    born_text = (
        "".join(born_events).replace("13 1 1 2", "14 1 1 2").replace("2.00000000e-02", "0.5")
    )
    text = read_input("powheg.lhe").replace("</LesHouches", born_text + "</LesHouches")
    with pytest.raises(InputError, match="must start at their scale"):
        read_lhe(tmp_path, text, "SpaceShower:pTmaxMatch = 2")
    events, metadata, _ = simulate_sample(
        tmp_path, tmp_path / "events.lhe", *write_commands(tmp_path)
    )
    assert (len(events), metadata["simulation"]["xsec_order"]) == (60, "NLO")
    assert ak.sum(events["Jet.PT"] > 40) <= 2


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_segmentation_fault_is_one_line(tmp_path, capfd, workers):
    options = write_commands(tmp_path, CKKWL.replace("pp>mu+mu-", "guess"))
    message = refusal(capfd, tmp_path / "out", INPUTS / "ckkwl.lhe", *options, workers=workers)
    assert "Pythia crashed (Segmentation fault" in message


@pytest.mark.parametrize("shower", ["HERWIG6", "HERWIGPP", "PYTHIA6Q"])
def test_mc_at_nlo_events_for_another_shower_are_rejected(tmp_path, shower):
    run_card = f"{shower} = parton_shower"
    negative_weights = lhe_text([9.0, 9.0, -9.0], run_card=run_card)
    for text in (UNMERGED.replace("0 = ickkw", run_card), negative_weights):
        with pytest.raises(InputError, match=f"subtraction terms for parton_shower = {shower}"):
            read_lhe(tmp_path, text)
    # Leading-order events have no subtraction terms.
    assert read_lhe(tmp_path, lhe_text([7.0] * 3, run_card=run_card)).xsec_pb == 7


def test_mc_at_nlo_events_for_pythia8_are_accepted(tmp_path):
    source = read_lhe(tmp_path, UNMERGED.replace("0 = ickkw", "pythia8 = parton_shower"))
    assert source.metadata["xsec_order"] == "NLO"


def test_fixed_order_event_groups_are_rejected(tmp_path):
    text = lhe_text([9.0, -2.0], run_card="PYTHIA8 = parton_shower")
    text = text.replace("</init>", "</init>\n<eventgroup>")
    with pytest.raises(InputError, match="fixed-order events"):
        read_lhe(tmp_path, text.replace("</LesHouches", "</eventgroup>\n</LesHouches"))


@pytest.mark.parametrize("is_lhe", [True, False])
def test_forced_tau_decays_give_no_cross_section(tmp_path, is_lhe):
    source = INPUTS / "dimuon.lhe" if is_lhe else "ttbar"
    options = write_commands(tmp_path, "15:onMode = off\n15:onIfAny = 11 13")
    _, metadata, record = simulate_sample(tmp_path, source, "--events", 2, *options)
    assert ("xsec_pb" in metadata, record["luminosity"]) == (False, None)
    assert "disabled decay channels of tau" in metadata["simulation"]["xsec_reason"]


@pytest.mark.parametrize(
    "commands", ["15:onMode = on", "310:mayDecay = off", "111:tau0 = 1e-5", "23:onMode = off"]
)
def test_other_particle_commands_keep_the_cross_section(tmp_path, commands):
    assert read_lhe(tmp_path, GRIDPACK, commands).xsec_pb == pytest.approx(0.4)
