import json
import subprocess
import sys
import time

import pytest
import uproot
from generator_files import QUICK, arguments, branches, fileset, refusal, same, simulate, written

from coffea_recast import simulation
from coffea_recast.cli.main import main
from coffea_recast.simulation.rootfile import read_note

NAME = "qcd-jet_200"
SAMPLE = "qcd-jet:200", "--events-per-file", 20, "--seed", 3
EVENTS = "--events", 90


@pytest.fixture(scope="module")
def serial(tmp_path_factory):
    out = tmp_path_factory.mktemp("serial")
    dataset = simulate(out, *SAMPLE, *EVENTS)[NAME]
    return dataset, branches(out, dataset)


def snapshot(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("where", [("--workers", 2), ("--workers", 1, "--scheduler", "local")])
def test_events_do_not_depend_on_the_workers(tmp_path, serial, where):
    assert main(arguments(tmp_path, *SAMPLE, *EVENTS, *where)) == 0
    assert fileset(tmp_path)[NAME] == serial[0]
    assert same(branches(tmp_path, serial[0]), serial[1])


def test_files_seeds_and_samples_have_their_own_streams(tmp_path, serial):
    made = simulate(tmp_path, "qcd-jet:200", "qcd-jet:200:wide", *SAMPLE[1:-1], 4, *EVENTS)
    samples = [serial[1], *(branches(tmp_path, dataset) for dataset in made.values())]
    energies = {tuple(event) for events in samples for event in events["Particle.E"].tolist()}
    assert len(energies) == 3 * 90


def test_a_killed_run_resumes_to_the_same_events(tmp_path, serial):
    words = arguments(tmp_path, *SAMPLE, "--events", 100_000, "--workers", 1)
    code = f"from coffea_recast.cli.main import main; main({words!r})"
    with subprocess.Popen([sys.executable, "-c", code]) as process:
        while process.poll() is None and not list(tmp_path.glob("*/00001-*.root")):
            time.sleep(0.01)
        process.kill()
    before = snapshot(tmp_path)
    assert len(before) >= 2
    assert not (tmp_path / "fileset.json").exists()
    assert simulate(tmp_path, *SAMPLE, *EVENTS)[NAME] == serial[0]
    assert same(branches(tmp_path, serial[0]), serial[1])
    assert before.items() <= snapshot(tmp_path).items()


def test_other_settings_never_use_an_unfinished_run_s_files(tmp_path):
    first = simulate(tmp_path, *SAMPLE, "--events", 20)[NAME]
    (tmp_path / "fileset.json").unlink()
    detector = written(tmp_path / "detector.json", '{"ecal": {"min_energy": 5}}')
    second = simulate(tmp_path, *SAMPLE, "--events", 20, "--detector", detector)[NAME]
    old, new = branches(tmp_path, first), branches(tmp_path, second)
    assert same(old["Particle.E"], new["Particle.E"])
    assert not same(old["EFlowPhoton_size"], new["EFlowPhoton_size"])


def test_a_folder_grows_and_loses_nothing(tmp_path, capfd, serial):
    mine = {"data": {"files": ["data.root"], "metadata": {"role": "data"}}}
    written(tmp_path / "fileset.json", json.dumps(mine))
    notes = written(tmp_path / "notes.txt", "mine")
    simulate(tmp_path, *SAMPLE, "--events", 30)
    grown = simulate(tmp_path, *SAMPLE, *EVENTS)
    assert grown == mine | {NAME: serial[0]}
    grown[NAME]["metadata"]["xsec_pb"] = 42
    written(tmp_path / "fileset.json", json.dumps(grown))
    assert simulate(tmp_path, *SAMPLE, *EVENTS) == grown

    before = snapshot(tmp_path)
    assert "already has qcd-jet_200" in refusal(capfd, tmp_path, *SAMPLE, "--seed", 4)
    assert "in the way" in refusal(capfd, notes, *SAMPLE)
    assert snapshot(tmp_path) == before

    part = tmp_path / next(iter(serial[0]["files"]))
    part.write_bytes(part.read_bytes()[:-200])
    assert "damaged" in refusal(capfd, tmp_path, *SAMPLE, *EVENTS)
    written(tmp_path / "fileset.json", "[1, 2]")
    assert "in the way" in refusal(capfd, tmp_path, *SAMPLE)


def test_a_worker_s_error_is_one_line(tmp_path, capfd):
    assert main(arguments(tmp_path, "qcd:9000", "--workers", 2)) == 1
    (line,) = capfd.readouterr().err.splitlines()
    assert "Pythia failed to start" in line


@pytest.mark.parametrize("module", ["pythia8mc", "particle"])
def test_a_missing_extra_names_its_install_command(tmp_path, capfd, monkeypatch, module):
    monkeypatch.setitem(sys.modules, module, None)
    assert "pip install 'coffea-recast[simulation]'" in refusal(capfd, tmp_path, "gluino:1400:100")


@pytest.mark.parametrize("event_counts", [(20, 30), (30, 20), (20, 30, 20, 30)])
def test_a_glob_finds_each_event_once(tmp_path, event_counts):
    for event_count in event_counts:
        dataset = simulate(tmp_path, "qcd-jet:200", "--events", event_count)[NAME]
        assert len(branches(tmp_path, dataset)) == event_count
    events = uproot.concatenate(dict.fromkeys(tmp_path.glob("*/*.root"), "Delphes"))
    assert len(events) == len({tuple(event) for event in events["Particle.E"].tolist()}) == 30
    assert len(list(tmp_path.glob("*/*"))) == 2


def test_more_events_keep_the_user_s_metadata(tmp_path):
    edited = simulate(tmp_path, *SAMPLE, "--events", 5)
    edited[NAME]["metadata"] |= {"xsec_pb": 42, "campaign": "2018"}
    written(tmp_path / "fileset.json", json.dumps(edited))
    metadata = simulate(tmp_path, *SAMPLE, "--events", 8)[NAME]["metadata"]
    assert (metadata["xsec_pb"], metadata["campaign"], metadata["sum_weights"]) == (42, "2018", 8)


def test_files_identify_their_sample_and_part(tmp_path):
    def read_labels(process, seed):
        directory = tmp_path / f"{process}-{seed}"
        simulate(
            directory, f"qcd-jet:{process}", "--events", 2, "--events-per-file", 1, "--seed", seed
        )
        return [read_note(path) for path in sorted(directory.glob("*/*.root"))]

    first, second = read_labels(200, 1)
    other_seed, other_process = read_labels(200, 2)[0], read_labels(300, 1)[0]
    assert first.sample == second.sample == other_seed.sample != other_process.sample
    assert first.seed == second.seed != other_seed.seed
    assert (first.part_index, second.part_index) == (0, 1)


def test_python_gives_a_named_gluino_the_tabulated_cross_section(tmp_path):
    sources = simulation.read_sources(["gluino:1400:100"], pythia=written(tmp_path / "card", QUICK))
    metadata = simulation.simulate(sources, tmp_path, events=2)["gluino_1400_100"]["metadata"]
    assert metadata["xsec_pb"] == pytest.approx(0.0284)
    assert metadata["simulation"]["xsec_order"] == "NNLOapprox+NNLL"
