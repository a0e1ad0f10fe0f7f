"""Measure what could make the paper's plain limit weaker than ours, at (1400, 100) GeV.

    paper_difference.py OUT [--lhe FILE] [--delphes FILE] [--nominal FILE...]

The LHE file comes from gluino.mg5, and the Delphes file from make_sample.py.
"""

import argparse
import dataclasses
import math
from pathlib import Path

import awkward as ak
import numpy as np
import uproot
import vector

from coffea_recast.processors import RPV_SEARCH, RpvProcessor, process, read_inputs, start_workers
from coffea_recast.processors.rpv import TAGGER_REGION
from coffea_recast.processors.tally import leading
from coffea_recast.recast import Statistics
from coffea_recast.recast.counting import events_excluded
from coffea_recast.simulation import read_sources, simulate

POINT, EVENTS = "gluino:1400:100", 8000
ALL_DECAYS = "+".join(up + pair for up in "uc" for pair in ("ds", "db", "sb"))
VARIANTS = {
    "neutralino to u d s": (f"{POINT}:udsc:uds", []),
    "neutralino to all six light triples": (f"{POINT}:udsc:{ALL_DECAYS}", []),
    "ISR only below the factorisation scale": (POINT, ["SpaceShower:pTmaxMatch = 1"]),
    "no ISR": (POINT, ["PartonLevel:ISR = off"]),
}
DECAYS = [
    "SLHA:allowUserOverride = on",
    "1000021:oneChannel = 1 0.25 103 1000022 1 -1",
    *(f"1000021:addChannel = 1 0.25 103 1000022 {quark} -{quark}" for quark in (2, 3, 4)),
    "1000022:mayDecay = on",
    "1000022:isResonance = on",
    "1000022:mWidth = 0.001",
    "1000022:oneChannel = 1 0.5 103 4 3 5",
    "1000022:addChannel = 1 0.5 103 -4 -3 -5",
]


def simulated(folder, name, commands):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "pythia.cmnd").write_text("\n".join(commands))
    simulate(read_sources([name], pythia=folder / "pythia.cmnd"), folder, events=EVENTS, seed=5)
    return [str(folder / "fileset.json")]


def efficiencies(inputs):
    with start_workers(1) as workers:
        (processed,) = process(read_inputs(inputs), RpvProcessor(taggers=False), workers)
    cutflow = processed.tally.cutflow
    return {r: np.array(cutflow.total(r)) / cutflow.sum_weights[0] for r in RPV_SEARCH.counts}


def stored_4jsr(path, collection):
    """Return which events are in 4jSR by Delphes' own trimmed jets."""
    with uproot.open({path: "Delphes"}) as tree:
        p4 = tree[f"{collection}.TrimmedP4[5]"].array()[:, :, 0]
    jets = vector.zip({"E": p4.fE} | {f"p{axis}": p4.fP[f"f{axis.upper()}"] for axis in "xyz"})
    jets = jets[(jets.pt > 200) & (abs(jets.eta) < 2)]
    jets = jets[ak.argsort(jets.pt, ascending=False)]
    pt, eta, mass = (leading(values, 4) for values in (jets.pt, jets.eta, jets.mass))
    return (pt[3] > 0) & (pt[0] > 440) & (abs(eta[0] - eta[1]) < 1.4) & (mass.sum(axis=0) > 800)


def show(name, ours, nominal):
    ratio = ours[0] / nominal[0]
    error = ratio * math.hypot(ours[1] / ours[0], nominal[1] / nominal[0])
    print(f"{name}: {ours[0]:.2%}, times {ratio:.2f} +- {error:.2f}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--lhe")
    parser.add_argument("--delphes")
    parser.add_argument("--nominal", nargs="+", help=f"a larger sample of {POINT}")
    args = parser.parse_args()

    nominal = efficiencies(args.nominal or simulated(args.out / "nominal", POINT, []))
    print("nominal: {:.2%} +- {:.2%}".format(*nominal[TAGGER_REGION]))
    variants = VARIANTS | ({"MadGraph": (args.lhe, DECAYS)} if args.lhe else {})
    for position, (name, variant) in enumerate(variants.items()):
        found = efficiencies(simulated(args.out / str(position), *variant))
        show(name, found[TAGGER_REGION], nominal[TAGGER_REGION])
    if args.delphes:
        towers, flow = (stored_4jsr(args.delphes, name) for name in ("TowerFatJet", "FatJet"))
        ratio = towers.sum() / flow.sum()
        error = math.sqrt(np.sum((towers - ratio * flow) ** 2)) / flow.sum()
        print(f"jets of towers, in 4jSR: times {ratio:.2f} +- {error:.2f}")

    counts = Statistics(paper_mode=True).applied_to(RPV_SEARCH).counts
    plain = counts[TAGGER_REGION]
    limit = events_excluded(plain)
    others = {
        "errors added linearly": dataclasses.replace(
            plain, background_errors=(sum(plain.background_errors),)
        ),
        "a signal uncertainty": RPV_SEARCH.counts[TAGGER_REGION],
    }
    for name, other in others.items():
        print(f"{name}: as times {limit.observed / events_excluded(other).observed:.2f}")
    print(f"the expected limit: as times {limit.observed / limit.expected:.2f}")
    for region, other in counts.items():
        per_event = nominal[region] * limit.observed / events_excluded(other).observed
        show(f"{region}, in events of {TAGGER_REGION}", per_event, nominal[TAGGER_REGION])


if __name__ == "__main__":
    main()
