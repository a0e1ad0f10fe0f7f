"""NeutralinoNet beside the CNN with the jet's mass, on Delphes files of single jets.

    neutralino_net.py QCD.root MASS=SIGNAL.root... [--model BUNDLE] [--speed]

Each event gives its hardest R=1.0 jet, if that has pT > 100 GeV and |eta| < 2.5. The figures are
QCD rejections at 50% efficiency. The refitted BDT has the CNN's score and the mass too, and is
trained k-fold on these very samples, so that it knows the neutralino's mass.
"""

import argparse
import time

import awkward as ak
import numpy as np

from coffea_recast.processors import read_inputs, start_workers
from coffea_recast.processors.labelling import labelled_jets
from coffea_recast.taggers import NeutralinoBDT, NeutralinoCNN, NeutralinoNet, trees
from coffea_recast.taggers.neutralino_net import score_of
from coffea_recast.taggers.performance import Scores, spectrum_weights


def read(path, net):
    cnn = NeutralinoCNN.load()
    with start_workers(1) as workers:
        parts = list(labelled_jets(read_inputs([path]), workers, truth_matching=False))
    jets = ak.concatenate([part.constituents(np.arange(len(part.pt))) for part in parts])
    columns = {n: np.concatenate([getattr(part, n) for part in parts]) for n in ("pt", "mass")}
    columns |= {"cnn": cnn(jets).to_numpy(), "ratios": net.log_ratios(jets).to_numpy()}
    return columns | {"cnn_mass": NeutralinoBDT(cnn, "cnn_mass").combine(columns), "jets": jets}


def refitted(*samples):
    columns = [{name: one[name] for name in ("cnn", "mass")} for one in samples]
    sample = trees.Sample.joined(columns, [np.ones(len(one["pt"])) for one in samples])
    folds = np.arange(len(sample.weight)) % 4
    forests, _ = trees.grow_folds(sample, folds, learning_rate=0.2)
    scores = trees.out_of_fold(forests, sample.columns, folds)
    return scores[sample.is_signal], scores[~sample.is_signal]


def speed(jets, net):
    taggers = {"net": net} | {n: NeutralinoCNN.load(f"neutralino-cnn-{n}") for n in (16, 64)}
    for count in (500, 20_000):
        times = {name: [] for name in taggers}
        for _ in range(4):
            for name, tagger in taggers.items():
                start = time.process_time()
                tagger(jets[:count])
                times[name].append(time.process_time() - start)
        rates = (f"{name} {count / min(own):,.0f}" for name, own in times.items())
        print(f"Jets per CPU second, {count} in a call:", ", ".join(rates))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("qcd")
    parser.add_argument("signals", nargs="*")
    parser.add_argument("--model", default="neutralino-net")
    parser.add_argument("--speed", action="store_true")
    args = parser.parse_args()
    net = NeutralinoNet.load(args.model)
    qcd = read(args.qcd, net)
    for mass, _, path in (signal.partition("=") for signal in args.signals):
        both = read(path, net), qcd
        at_mass = [(one["ratios"] @ net.interpolation([float(mass)]))[:, 0] for one in both]
        ones = np.ones(len(qcd["pt"]))
        found = {
            "cnn_mass": Scores(*(one["cnn_mass"] for one in both), ones),
            "refitted": Scores(*refitted(*both), ones),
            "net": Scores(*(score_of(one["ratios"]) for one in both), ones),
            "net at the mass": Scores(*at_mass, ones),
            "with QCD's pT matched": Scores(*at_mass, spectrum_weights(both[0]["pt"], qcd["pt"])),
        }
        print(f"{mass} GeV, {len(at_mass[0])} + {len(ones)} jets")
        for name, scores in found.items():
            print(f"  {name}: {scores.rejection():.1f} +- {scores.rejection_error():.1f}")
    if args.speed:
        speed(qcd["jets"], net)


if __name__ == "__main__":
    main()
