"""A new particle's charge, colour and lifetime come from the file or from the generator."""

import re

import awkward as ak
import pytest
from generator_files import (
    INPUTS,
    read_input,
    refusal,
    simulate_sample,
    write_commands,
    write_hepmc,
    written,
)

DARK_MATTER = read_input("dark_matter_5000521.lhe")


def write_lhe(directory, pdg_id, *, three_charge=0, decay="0.0"):
    """Write pairs of a 50 GeV particle with pT = 400 GeV each, against a 600 GeV gluon."""
    text = DARK_MATTER.replace("DECAY 5000521 0.0", f"DECAY 5000521 {decay}")
    text = text.replace("\n 1 0\n", f"\n 1 {three_charge}\n").replace("5000521", str(pdg_id))
    return written(directory / "pair.lhe", text)


def count_tracks(events, pdg_id):
    return ak.sum(abs(events["EFlowTrack.PID"]) == pdg_id)


# Pythia's own 17 and 57 are charged, and its 55 is a mediator that decays.
@pytest.mark.parametrize(
    "pdg_id", [5000521, 5000511, 4900211, 1000039, 52, 9000005, 9000006, 17, 55, 57]
)
def test_stable_neutral_particle_is_invisible(tmp_path, pdg_id):
    path = write_lhe(tmp_path, pdg_id)
    events, _, record = simulate_sample(tmp_path, path, *write_commands(tmp_path))
    assert ak.mean(events["MissingET.MET"]) == pytest.approx(560, abs=50)
    assert count_tracks(events, pdg_id) == 0
    assert ak.all(ak.sum(abs(events["Particle.PID"]) == pdg_id, axis=1) == 2)
    assert (record["long_lived_particles"], record["detector"]) == ([], "ATLAS")


def test_detector_file_leaves_the_charge_to_the_file(tmp_path):
    detector = written(tmp_path / "detector.json", '{"energy_fractions": {"52": [0, 0]}}')
    argv = INPUTS / "dark_matter_52.lhe", "--detector", detector, *write_commands(tmp_path)
    events, _, record = simulate_sample(tmp_path, *argv)
    assert count_tracks(events, 52) == 0
    assert record["detector"] == "ATLAS (modified)"


@pytest.mark.parametrize("pdg_id", [52, 5000511])
def test_stable_charged_particle_has_a_track_and_is_long_lived(tmp_path, pdg_id):
    path = write_lhe(tmp_path, pdg_id, three_charge=-3)
    events, _, record = simulate_sample(tmp_path, path, *write_commands(tmp_path))
    is_selected = events["EFlowTrack.PID"] == pdg_id
    assert set(ak.flatten(events["EFlowTrack.Charge"][is_selected]).tolist()) == {-1}
    assert record["long_lived_particles"] == [{"pdg_id": pdg_id, "name": "dark", "ctau_mm": None}]


@pytest.mark.parametrize("pdg_id", [18, 9000005])
@pytest.mark.parametrize(("width", "ctau_mm"), [(1e-3, []), (1e-14, [19.7]), (1e-25, [])])
def test_decay_table_gives_the_lifetime(tmp_path, pdg_id, width, ctau_mm):
    path = write_lhe(tmp_path, pdg_id, decay=f"{width}\n 1.0 2 13 -13")
    events, _, record = simulate_sample(tmp_path, path, *write_commands(tmp_path))
    assert [round(entry["ctau_mm"], 1) for entry in record["long_lived_particles"]] == ctau_mm
    decays_inside_detector = width > 1e-20
    assert (count_tracks(events, 13) > 40) == decays_inside_detector


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (read_input("undecayed_gluino.lhe"), "(PDG id 1000021) has no decay table"),
        (
            read_input("undecayed_gluino.lhe").replace("1000021 1.0", "1000021 0.0"),
            "(PDG id 1000021) is stable and coloured",
        ),
        (DARK_MATTER.replace("5000521 0.0", "5000521 0.1"), "5000521) has no decay table"),
        (DARK_MATTER.replace("5000521 0.0", "5000521 Auto"), "5000521) has no decay table"),
        (DARK_MATTER.replace("5000521 0.0", "5000521 1\n 0.5 2 1 -1"), "sum to 0.5"),
        (DARK_MATTER.replace("5000521 0.0", "5000521 1e-3\n 1 2 6 -6"), "mass does not allow"),
        (re.sub("(?s)<slha>.*</slha>", "", DARK_MATTER), "add a QNUMBERS block"),
        (DARK_MATTER.replace("5000521", "9000111"), "needs that id for a hadron"),
    ],
    ids=range(8),
)
def test_particle_with_unknown_decays_is_rejected(tmp_path, capfd, text, message):
    path = written(tmp_path / "pair.lhe", text)
    assert message in refusal(capfd, tmp_path / "out", path, *write_commands(tmp_path))


def write_hepmc_with(directory, replacements):
    """Write the usual HepMC events with some PDG ids replaced."""
    text = write_hepmc(directory / "z.hepmc", [1.0, 1.0]).read_text()
    for old_id, new_id in replacements.items():
        text = re.sub(rf"(?m)^(P \S+ \S+) {old_id} ", rf"\1 {new_id} ", text)
    return written(directory / "z.hepmc", text)


@pytest.mark.parametrize(
    "replacements",
    [{14: 1000039}, {14: 4900211}, {14: 5000521, 13: -13, 22: 211}],
    ids=["gravitino", "hidden valley pion", "by charge conservation"],
)
def test_hepmc_particle_is_invisible_if_known_to_be_neutral(tmp_path, replacements):
    events, _, record = simulate_sample(tmp_path, write_hepmc_with(tmp_path, replacements))
    assert ak.mean(events["MissingET.MET"]) == pytest.approx(100, rel=0.1)
    assert record["long_lived_particles"] == []


def test_hepmc_particle_of_unknown_charge_needs_a_detector_file(tmp_path, capfd):
    path = write_hepmc_with(tmp_path, {14: 5000521})
    assert "whose charge the file does not state" in refusal(capfd, tmp_path / "out", path)
    detector = written(tmp_path / "detector.json", '{"energy_fractions": {"5000521": [0, 0]}}')
    events, _, _ = simulate_sample(tmp_path, path, "--detector", detector)
    assert count_tracks(events, 5000521) == 0


def test_hepmc_lifetime_comes_from_the_vertices(tmp_path):
    path = write_hepmc_with(tmp_path, {310: 1000023})
    # A mass of 8 GeV at a momentum of 80 GeV, and a flight of 2 m.
    text = re.sub(r"(?m)^(P \S+ \S+ 1000023(?: \S+){4}) \S+", r"\1 8", path.read_text())
    _, _, record = simulate_sample(tmp_path, written(path, text))
    (entry,) = record["long_lived_particles"]
    assert (entry["pdg_id"], entry["ctau_mm"]) == (1000023, pytest.approx(200))
