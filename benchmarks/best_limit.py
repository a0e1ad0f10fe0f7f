"""The `best` gluino limit beside `cnn_mass`, from the output folders of runs on one signal each.

    best_limit.py RESULT... [--parts-of N]

Errors come from drawing both methods' histograms anew within their statistical errors.
--parts-of splits an unweighted signal of one file into samples of N generated events, and sets
`best` on each.
"""

import argparse
import dataclasses
from pathlib import Path

import awkward as ak
import numpy as np

from coffea_recast.recast import Background
from coffea_recast.recast.analysis import summarise
from coffea_recast.recast.event_classifier import classify_best
from coffea_recast.recast.stored import Stored
from coffea_recast.taggers import GluinoNet, NeutralinoCNN

METHODS = ("cnn_mass", "best")


def result(stored, change=lambda _view: None):
    (one,) = (one for one in stored.processed if one.dataset.metadata.role == "signal")
    classified = {}
    for method in METHODS:
        found = stored.classified[one.dataset.name][method]
        scores = found.scores.copy()
        change(scores.view())
        classified[method] = dataclasses.replace(found, scores=scores)
    return summarise(one, stored.search, classified, stored.statistics)


def limits_fb(found):
    return np.array([1000 * found.summary["limits"][m]["xsec_expected_pb"] for m in METHODS])


def doubled(view):
    view.variance *= 4


def limits_of_parts(folder, stored, size):
    (one,) = stored.processed
    table = ak.from_parquet(folder / "features" / "signal.parquet")
    background, total = Background.shipped(NeutralinoCNN.load().sha256), one.tally.cutflow.events[0]
    for part in range(int(total) // size):
        events, mass = table[table.entry // size == part], one.dataset.metadata.neutralino_mass
        classified = {"best": classify_best(events, background, GluinoNet.load(), mass)}
        limits = summarise(one, stored.search, classified, stored.statistics).summary["limits"]
        yield 1000 * size / total * (limits["best"]["xsec_expected_pb"] or np.nan)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", nargs="+", type=Path)
    parser.add_argument("--parts-of", type=int)
    args = parser.parse_args()
    rng = np.random.default_rng(0)

    def drawn(view):
        view.value += rng.normal(0, np.sqrt(view.variance))

    for folder in args.results:
        stored = Stored.read(folder)
        found = result(stored)
        nominal, wider = limits_fb(found), limits_fb(result(stored, doubled))
        draws = np.array([limits_fb(result(stored, drawn)) for _ in range(20)])
        print(folder, found.summary["limits"]["best"]["fit"])
        for method, limit, error in zip(METHODS, nominal, draws.std(axis=0), strict=True):
            print(f"  {method}: {limit:.2f} +- {error:.2f} fb")
        print(f"  ratio {np.divide(*nominal):.2f} +- {np.divide(*draws.T).std():.2f}")
        print(f"  errors doubled: {wider.round(2)} fb, ratio {np.divide(*wider):.2f}")
        if args.parts_of:
            shares = np.array([*limits_of_parts(folder, stored, args.parts_of)]) / nominal[1]
            print(f"  parts over the whole: {np.sort(shares).round(2)}")


if __name__ == "__main__":
    main()
