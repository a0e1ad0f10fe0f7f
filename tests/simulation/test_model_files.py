"""Pythia command files and SLHA spectra."""

import re

import awkward as ak
import numpy as np
import pytest
from generator_files import read_input, refusal, simulate_sample, write_commands, written

from coffea_recast.simulation import read_sources
from coffea_recast.simulation.commands import read_command_file
from coffea_recast.simulation.slha import parse_spectrum
from coffea_recast.taggers import InputError

LONG_LIVED = read_input("long_lived.slha")
PROMPT = LONG_LIVED.replace("1.0E-15", "1.0E-03").replace("1000021 1300.0", "1000021 1500.0")
GLUINO_PAIRS = "SUSY:gg2gluinogluino = on\nSUSY:qqbar2gluinogluino = on\n"
XSECTION = """XSECTION 1.30E+04 2212 2212 2 1000021 1000021
 0 0 0 0 0 0 9.0E-03 tool 1.0
 0 2 0 2 2 0 1.20E-02 tool 1.0
 0 2 0 0 0 0 1.57E-02 tool 1.0
XSECTION 8.00E+03 2212 2212 2 1000021 1000021
 0 3 0 0 0 0 4.0E-04 tool 1.0
"""


def simulate_spectrum(directory, text, commands=GLUINO_PAIRS, events=3):
    path = directory / "model.slha"
    path.write_bytes(text.encode())
    return simulate_sample(
        directory, path, "--events", events, *write_commands(directory, commands)
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("PhaseSpace:pTHatMin = 1,200", "expected a number"),
        ("PhaseSpace:pTHatMin = 1 200", "expected a number"),
        ("PhaseSpace:pTHatMin = 1.2 TeV", "expected a number"),
        ("PhaseSpace:pTHatMin = 1.2D3", "expected a number"),
        ("Top:all = on;", "expected on or off"),
        ("Top:all = on Beams:eCM = 8000", "expected on or off"),
        ("Tune:pp = 1e1", "expected an integer"),
        ("6:m0 = 172,5", "expected a number"),
        ("23:onMode = of", "expected on, off"),
        ("23:onIfAny = 11,13", "separated by spaces"),
        ("'Top:all = on',", "NAME = VALUE"),
        ("Merging:Process = pp > e+e-", "remove the spaces"),
        ("ProcessLevel:all = off", "no hard process"),
        ("ResonanceDecayFilter:filter = on", "needs a user hook"),
        ("POWHEG:MPIveto = 1", "needs a plugin"),
        ("Init:plugins = {libhooks.so::Hooks}", "needs a plugin"),
        ("Merging:doUMEPSTree = on", "only one term"),
        ("JetMatching:doVeto = off", "twice"),
        ("SpaceShower:pT0Ref = 3\nTune:pp = 21", "a later Tune: command resets"),
    ],
)
def test_invalid_command_is_rejected_with_its_line(tmp_path, line, message):
    path = written(tmp_path / "card", f"! comment\nHardQCD:all = on\n{line}\n")
    with pytest.raises(InputError, match=f"line 3 .*{message}"):
        read_command_file(path)


def test_utf16_command_file_is_rejected(tmp_path):
    (tmp_path / "card").write_text("Tune:pp = 21", encoding="utf-16")
    with pytest.raises(InputError, match="UTF-8"):
        read_command_file(tmp_path / "card")


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_command_spellings(tmp_path, line_end):
    lines = [
        "\ufeffTop:all=ON!comment",
        "/* Top:all = off",
        "*/",
        "Beams::eCM 13.6e3 GeV",
        "23:onIfAny = 11 13 # 2 flavours",
        "UncertaintyBands:List = {up fsr:muRfac=2,",
        "  down fsr:muRfac=0.5}",
    ]
    (tmp_path / "card").write_bytes(line_end.join(lines).encode())
    assert read_command_file(tmp_path / "card").commands == (
        "Top:all = ON",
        "Beams:eCM = 13.6e3",
        "23:onIfAny = 11 13",
        "UncertaintyBands:List = {up fsr:muRfac=2,down fsr:muRfac=0.5}",
    )


@pytest.mark.parametrize(
    ("commands", "message"),
    [
        ("1000022:mayDecay = off", "SLHA:allowUserOverride"),
        ("1000021:m0 = 900", "SLHA:allowUserOverride"),
        ("Beams:eA = 4000", "needs Beams:frameType = 2"),
        ("JetMatching:merge = on", "needs an LHE file"),
        ("Beams:LHEF = events.lhe", "commands for an LHE file"),
    ],
)
def test_ignored_command_is_rejected(tmp_path, commands, message):
    for process in ("gluino:1400:100", written(tmp_path / "model.slha", PROMPT)):
        with pytest.raises(InputError, match=message):
            read_sources([str(process)], pythia=written(tmp_path / "card", commands))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("1000021 1500.0", "1000021 1,500.0", "line 21 .*not a finite number"),
        ("1000021 1500.0", "1000021 1 500.0", "line 21 .*expected 2 numbers"),
        ("1000021 1500.0", "1000021 NaN", "line 21 .*not a finite number"),
        ("1000022 250.0", "1000021 250.0", "line 22 .*another value"),
        ("0.5 3 1000022 1 -1", "0.5 2 1000022 1 -1", "line 95 .*that many PDG ids"),
        ("DECAY 1000022", "DECAY 1000021", "line 97 .*another decay table"),
    ],
)
def test_invalid_spectrum_is_rejected_with_its_line(old, new, message):
    with pytest.raises(InputError, match=message):
        parse_spectrum(PROMPT.replace(old, new), "model.slha")


@pytest.mark.parametrize(
    "text",
    [
        PROMPT[PROMPT.index("BLOCK SMINPUTS") :],
        # MadGraph also leaves the unmixed sfermions out of their mixing matrix.
        PROMPT[PROMPT.index("BLOCK SMINPUTS") :] + "Block selmix\n 3 3 1.0\n 6 6 1.0\n",
        PROMPT.replace("\n", "\r"),
        PROMPT.replace("1500.0", "1.50000000D+03") + "BLOCK SPINFO\n 4 Point # invalid\n",
    ],
    ids=["no MODSEL", "partial mixing", "CR", "Fortran"],
)
def test_spectrum_spellings_give_the_same_gluinos(tmp_path, text):
    events, metadata, record = simulate_spectrum(tmp_path, text)
    assert metadata["xsec_pb"] == pytest.approx(0.0064, rel=0.05)
    masses = events["Particle.Mass"][events["Particle.PID"] == 1000021].to_numpy()
    assert masses == pytest.approx(np.full((3, 2), 1500), abs=6)
    assert record["long_lived_particles"] == []


def test_long_lived_neutralino_is_recorded(tmp_path):
    (entry,) = simulate_spectrum(tmp_path, LONG_LIVED)[2]["long_lived_particles"]
    assert (entry["pdg_id"], entry["ctau_mm"]) == (1000022, pytest.approx(197.3, abs=0.1))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PROMPT.partition("DECAY 1000022")[0], "(PDG id 1000022) has no decay table"),
        (PROMPT.replace(" 4 1\n", "", 1).partition("DECAY")[0], "1000021) has no decay table"),
        (PROMPT.replace(" 1000022 250.0\n", ""), "1000022) is produced, but has no entry"),
        (PROMPT.replace(" 1 1 1.0", " 1 1 2.0", 1), "NMIX is not unitary"),
        (PROMPT.replace("1000022 1 -1", "1000022 11 -12"), "violates charge conservation"),
        (PROMPT.replace("1000022 1 -1", "9000005 1 -1"), "QNUMBERS"),
    ],
    ids=range(6),
)
def test_incomplete_spectrum_is_rejected(tmp_path, capfd, text, message):
    argv = written(tmp_path / "model.slha", text), *write_commands(tmp_path, GLUINO_PAIRS)
    assert message in refusal(capfd, tmp_path / "out", *argv, "--events", 3)


def test_lightest_neutralino_is_stable_if_r_parity_is_conserved(tmp_path):
    text = PROMPT.replace(" 4 1\n", "", 1).partition("DECAY 1000022")[0]
    events, _, record = simulate_spectrum(tmp_path, text, events=10)
    assert ak.mean(events["MissingET.MET"]) > 300
    assert record["long_lived_particles"] == []


def test_xsection_block_gives_the_highest_order(tmp_path):
    events, metadata, _ = simulate_spectrum(tmp_path, PROMPT + XSECTION)
    assert (metadata["xsec_pb"], metadata["simulation"]["xsec_order"]) == (0.0157, "NLO+NLL")
    assert "XSECTION" in metadata["simulation"]["xsec_source"]
    assert ak.all(events["Event.Weight"] == 1)


def test_xsection_block_is_not_used_after_a_cut(tmp_path):
    commands = GLUINO_PAIRS + "PhaseSpace:pTHatMin = 1500"
    _, metadata, _ = simulate_spectrum(tmp_path, PROMPT + XSECTION, commands)
    assert metadata["xsec_pb"] < 0.002
    assert metadata["simulation"]["xsec_order"] == "LO"


def test_xsection_block_is_not_used_for_one_initial_state(tmp_path):
    _, metadata, _ = simulate_spectrum(tmp_path, PROMPT + XSECTION, "SUSY:gg2gluinogluino = on\n")
    assert metadata["xsec_pb"] < 0.0064
    assert metadata["simulation"]["xsec_order"] == "LO"


def test_each_final_state_gets_its_own_cross_section(tmp_path):
    """Stop pairs have no XSECTION block, and about the gluinos' leading-order cross section."""
    text = re.sub("1000006 6000.0", "1000006 900.0", PROMPT) + "DECAY 1000006 1\n 1 2 1000022 6\n"
    commands = GLUINO_PAIRS + "SUSY:gg2squarkantisquark = on\n"
    xsection = XSECTION.replace("1.57E-02", "0.1")
    events, metadata, _ = simulate_spectrum(tmp_path, text + xsection, commands, events=60)
    has_gluinos = ak.any(events["Particle.PID"] == 1000021, axis=1)
    gluino_fraction = ak.sum(events["Event.Weight"][has_gluinos]) / metadata["sum_weights"]
    assert 0.25 < ak.mean(has_gluinos) < 0.75
    assert 0.103 < metadata["xsec_pb"] < 0.112
    assert gluino_fraction * metadata["xsec_pb"] == pytest.approx(0.1, rel=0.05)
    assert metadata["simulation"]["xsec_order"] == "LO"


def test_spheno_three_body_stop_decay_with_a_count_of_two():
    spectrum = parse_spectrum("DECAY 1000006 2.1\n 1.0 2 1000022 24 5\n", "SPheno.spc")
    assert spectrum.decays[1000006].channels == [(1.0, (1000022, 24, 5))]


def test_frequent_pythia_failures_stop_the_run(tmp_path, capfd):
    # Rounding errors exceed this tolerance in about half of the events.
    commands = "Top:gg2ttbar = on\nCheck:epTolErr = 1e-14\nCheck:epTolWarn = 1e-14\n"
    _, path = write_commands(tmp_path, commands)
    message = refusal(capfd, tmp_path / "out", path, "--events", 40)
    assert re.search(r"Pythia failed on \d+ of \d+ events: .*momentum not conserved", message)
    assert not list(tmp_path.glob("out/*/*.root"))
