"""Compare the CPU time per event of `coffea-recast simulate` and of DelphesPythia8.

    simulation_speed.py ENV [--process gluino:1400:100] [--events 1000] [--rounds 3]

ENV is the conda environment that make_sample.py describes. The programs take turns on one core, and
the median round counts. A one-event run is taken off the time of Delphes, for its start-up. Ours
starts Pythia anew for every file, so keeps that cost. Delphes' detector step is its whole
time less that of a card with no modules. Ours is timed directly. Both include writing the file.
"""

import argparse
import re
import resource
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
from make_sample import settings

from coffea_recast.simulation import Detector, read_sources, simulate
from coffea_recast.simulation.rootfile import Recorder

# The stock card less the work that we do not do: generator jets, tags and most branches.
NOT_OURS = r"(?m)^ +(NeutrinoFilter|GenJetFinder|GenMissingET|BTagging|TauTagging|ScalarHT)$"
SAME_WORK = """
namespace eval FastJetFinder { set ParameterR 0.4 }
namespace eval TreeWriter {
  set Branch {
    HCal/eflowTracks EFlowTrack Track
    ECal/eflowPhotons EFlowPhoton Tower
    HCal/eflowNeutralHadrons EFlowNeutralHadron Tower
    UniqueObjectFinder/jets Jet Jet
    UniqueObjectFinder/photons Photon Photon
    UniqueObjectFinder/electrons Electron Electron
    UniqueObjectFinder/muons Muon Muon
    MissingET/momentum MissingET MissingET
  }
}
"""


def delphes_seconds(env, card, process, events):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        lines = [f"Main:numberOfEvents = {events}", "Beams:eCM = 13000", "Print:quiet = on"]
        (folder / "pythia.cmnd").write_text("\n".join([*lines, *settings(process, folder), ""]))
        (folder / "card.tcl").write_text(card)
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        command = ["DelphesPythia8", "card.tcl", "pythia.cmnd", "out.root"]
        subprocess.run(
            ["micromamba", "run", "-p", env, *command], cwd=folder, check=True, capture_output=True
        )
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def chain_seconds(source, events):
    with tempfile.TemporaryDirectory() as name:
        start = time.process_time()
        simulate([source], Path(name), events=events)
        return time.process_time() - start


def detector_seconds(batches, tally):
    start = time.process_time()
    recorder = Recorder(Detector.load(), np.random.default_rng(0))
    for batch in batches:
        recorder.add(*batch)
    recorder.file(tally)
    return time.process_time() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("env", type=Path)
    parser.add_argument("--process", default="gluino:1400:100")
    parser.add_argument("--events", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    env, events = args.env.resolve(), args.events
    stock = (env / "cards" / "delphes_card_ATLAS.tcl").read_text()
    cards = {
        "stock": stock,
        "reference": stock + (Path(__file__).parent / "reference_card.tcl").read_text(),
        "same work": re.sub(NOT_OURS, "", stock) + SAME_WORK,
        "empty": "set ExecutionPath {}\n",
    }
    (source,) = read_sources([args.process])
    batches = []
    tally = next(source.parts(events, events)).make(1, lambda *batch: batches.append(batch))
    chain_seconds(source, 1)
    start_up = {name: delphes_seconds(env, card, args.process, 1) for name, card in cards.items()}

    rounds = defaultdict(list)
    for _ in range(args.rounds):
        rounds["our chain"].append(chain_seconds(source, events))
        rounds["our detector"].append(detector_seconds(batches, tally))
        for name, card in cards.items():
            rounds[name].append(delphes_seconds(env, card, args.process, events) - start_up[name])
    ms = {name: 1000 * statistics.median(times) / events for name, times in rounds.items()}
    for name, times in rounds.items():
        each = " ".join(f"{1000 * seconds / events:.2f}" for seconds in times)
        print(f"{name}: {ms[name]:.2f} ms per event (rounds: {each})")
    for name in ("stock", "reference", "same work"):
        chain = ms[name] / ms["our chain"]
        detector = (ms[name] - ms["empty"]) / ms["our detector"]
        print(f"Against the {name} card: chain {chain:.2f}x, detector {detector:.1f}x")


if __name__ == "__main__":
    main()
