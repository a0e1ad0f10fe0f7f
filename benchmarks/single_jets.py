"""Measure a bundle's QCD rejection at 50% efficiency, on Delphes files of single jets.

Each event gives its hardest R=1.0 jet, if that has pT > 100 GeV and |eta| < 2.5.
"""

import argparse

import numpy as np

from coffea_recast.processors import read_inputs, start_workers
from coffea_recast.processors.labelling import labelled_jets
from coffea_recast.taggers import NeutralinoBDT, NeutralinoCNN
from coffea_recast.taggers.bdt import COMBINATIONS
from coffea_recast.taggers.performance import Scores, spectrum_weights


def columns(files, bundle):
    cnn, parts = NeutralinoCNN.load(bundle), []
    with start_workers(1) as workers:
        for jets in labelled_jets(read_inputs(files), workers, truth_matching=False):
            scores = cnn(jets.constituents(np.arange(len(jets.pt)))).to_numpy()
            part = {"pt": jets.pt, "mass": jets.mass, "tau32": jets.tau32, "cnn": scores}
            parts.append(part | {n: NeutralinoBDT(cnn, n).combine(part) for n in COMBINATIONS})
    joined = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    return joined | {"tau32": -joined["tau32"]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle")
    parser.add_argument("--signal", nargs="+", required=True)
    parser.add_argument("--background", nargs="+", required=True)
    args = parser.parse_args()
    signal, background = (columns(files, args.bundle) for files in (args.signal, args.background))
    print(f"{len(signal['pt'])} + {len(background['pt'])} jets")
    spectra = {
        "as generated": np.ones(len(background["pt"])),
        "matched": spectrum_weights(signal["pt"], background["pt"]),
    }
    for name in ("tau32", "cnn", *COMBINATIONS):
        for label, weight in spectra.items():
            scores = Scores(signal[name], background[name], weight)
            print(f"{name}, pT {label}: {scores.rejection():.1f} +- {scores.rejection_error():.1f}")


if __name__ == "__main__":
    main()
