"""Small generator-level inputs whose content is known, and ways to read what comes of them."""

import json
import math
from pathlib import Path

import awkward as ak
import numpy as np
import pyhepmc
import uproot

from coffea_recast.cli.main import main

# No multiple interactions: Pythia then starts ten times as fast.
QUICK = "PartonLevel:MPI = off\n"
INPUTS = Path(__file__).with_name("inputs")
WEIGHT_IDS = ["pdf_up", "1003", "MUR0.5_MUF0.5_PDF1", "1001"]


def arguments(out, *words):
    return ["simulate", *map(str, words), "--out", str(out)]


def simulate(out, *words, workers=1):
    assert main([*arguments(out, *words), "--workers", str(workers)]) == 0
    return fileset(out)


def refusal(capfd, out, *words, workers=1):
    capfd.readouterr()
    assert main([*arguments(out, *words), "--workers", str(workers)]) == 1
    printed = capfd.readouterr()
    assert printed.out == ""
    (line,) = printed.err.splitlines()
    return line


def fileset(out):
    return json.loads((out / "fileset.json").read_text())


def branches(out, dataset):
    return uproot.concatenate({out / name: tree for name, tree in dataset["files"].items()})


def same(first, second):
    return ak.array_equal(first, second)


def written(path, text):
    path.write_text(text)
    return path


def lhe_text(weights, *, strategy=-4, xsec_pb=7.0, run_card="", beam=6500):
    """Return u ubar -> Z -> mu mu. Weight variation k is the event's weight times k + 2."""
    declared = "".join(f"<weight id='{name}'>about</weight>\n" for name in WEIGHT_IDS)
    text = (
        f'<LesHouchesEvents version="3.0">\n<header>\n<MGRunCard>\n{run_card}\n</MGRunCard>\n'
        f"<initrwgt>\n{declared}</initrwgt>\n</header>\n"
        f"<init>\n2212 2212 {beam} {beam} 0 0 0 0 {strategy} 1\n{xsec_pb} 0.1 9 1\n</init>\n"
    )
    for weight in weights:
        variations = (
            f"<wgt id='{n}'> {weight * (k + 2)} </wgt>\n" for k, n in enumerate(WEIGHT_IDS)
        )
        text += (
            f"<event>\n5 1 {weight} 91 0.0078 0.12\n"
            "2 -1 0 0 501 0 0 0 45.5 45.5 0 0 9\n-2 -1 0 0 0 501 0 0 -45.5 45.5 0 0 9\n"
            "23 2 1 2 0 0 0 0 0 91 91 0 9\n"
            "13 1 3 3 0 0 45.5 0 0 45.5 0 0 9\n-13 1 3 3 0 0 -45.5 0 0 45.5 0 0 9\n"
            f"<rwgt>\n{''.join(variations)}</rwgt>\n</event>\n"
        )
    return text + "</LesHouchesEvents>\n"


def write_hepmc(path, weights, *, version=3, mev=False, beam=6500, xsec_pb=3.0):
    """Write Z -> Z -> a 100 GeV muon and a neutrino, beside a photon made beyond the tracker.

    The cross section reaches `xsec_pb` only in the last event, as a running estimate does.
    """
    run = pyhepmc.GenRunInfo()
    run.weight_names = ["nominal", "double"]
    with pyhepmc.open(path, "w", format=f"hepmc{version}") as file:
        for number, weight in enumerate(weights):
            event = pyhepmc.GenEvent()
            event.run_info, event.event_number, event.weights = run, number, [weight, 2 * weight]
            beams = [_particle(2212, 4, 0, 0, side * beam) for side in (1, -1)]
            first, second = (pyhepmc.GenParticle((0, 0, 0, 200), 23, code) for code in (22, 62))
            kaon = _particle(310, 2, 0, 80, 0)
            _vertex(event, beams, [first, kaon])
            _vertex(event, [first], [second])
            _vertex(event, [second], [_particle(13, 1, 100, 0, 0), _particle(14, 1, -100, 0, 0)])
            _vertex(event, [kaon], [_particle(22, 1, 0, 80, 0)], (0, 2000, 0, 2000))
            event.cross_section = pyhepmc.GenCrossSection()
            event.cross_section.set_cross_section(xsec_pb * (len(weights) - number), 0.1)
            if mev:
                event.set_units(pyhepmc.Units.MEV, pyhepmc.Units.CM)
            file.write(event)
    return path


def _particle(pid, status, px, py, pz):
    return pyhepmc.GenParticle((px, py, pz, math.hypot(px, py, pz)), pid, status)


def _vertex(event, incoming, outgoing, position=(0, 0, 0, 0)):
    vertex = pyhepmc.GenVertex(position)
    for particle in incoming:
        vertex.add_particle_in(particle)
    for particle in outgoing:
        vertex.add_particle_out(particle)
    event.add_vertex(vertex)


def assert_mean(values, expected, slack=0.0):
    """Require agreement within four standard errors."""
    values = np.asarray(values, float)
    assert abs(values.mean() - expected) <= 4 * values.std() / math.sqrt(len(values)) + slack


def read_input(name):
    return (INPUTS / name).read_text()


def write_commands(directory, commands=""):
    """Return the option for a command file with these commands and no multiple interactions."""
    return "--pythia", written(directory / "commands.cmnd", QUICK + commands)


def simulate_sample(directory, *argv):
    """Return the events and the metadata of one sample, and its first file's JSON record."""
    output_directory = directory / "out"
    (dataset,) = simulate(output_directory, *argv).values()
    with uproot.open(output_directory / next(iter(dataset["files"]))) as file:
        record = json.loads(file["coffea_recast"])
    return branches(output_directory, dataset), dataset["metadata"], record
