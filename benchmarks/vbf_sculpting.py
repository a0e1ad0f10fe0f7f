"""The share of the background that each method calls VBF, against the mass of the two bosons.

    vbf_sculpting.py RESULT DATASET...

RESULT is the output folder of a diboson run. A peak would show as a poor fit of a parabola in
log(mass) to the share, and as a bin far above it. Events count alike: the weights of a biased
sample are so uneven that their noise would hide a peak.
"""

import sys
from pathlib import Path

import awkward as ak
import numpy as np
from scipy import stats

from coffea_recast.taggers import VbfNet, VbfRNN

EDGES = np.geomspace(500, 4000, 13)


def shares(mass, passing):
    """Return the share in each bin, and the error that it would have if all were alike."""
    kept, events = (np.histogram(values, EDGES)[0] for values in (mass[passing], mass))
    return kept / events, np.sqrt(passing.mean() * (1 - passing.mean()) / events)


def main():
    log_mass = np.log(EDGES[:-1] * EDGES[1:]) / 2
    print("Lower edges:", *EDGES[:-1].round())
    for dataset in sys.argv[2:]:
        events = ak.from_parquet(Path(sys.argv[1], "features", f"{dataset}.parquet"))
        events = events[events.merged]
        print(f"{dataset}: {len(events)} events with a large jet")
        methods = {
            "cuts": events.vbf_cuts,
            "rnn": events.rnn >= VbfRNN.load().threshold,
            "best": events.net >= VbfNet.load(soft_jets=True).threshold,
        }
        for name, passing in methods.items():
            share, error = shares(events.pair_mass.to_numpy(), passing.to_numpy())
            curve = np.polynomial.Polynomial.fit(log_mass, share, 2, w=1 / error)
            pulls = (share - curve(log_mass)) / error
            p_value = stats.chi2.sf(pulls @ pulls, len(pulls) - 3)
            figures = (f"{100 * s:.1f}({100 * e:.1f})" for s, e in zip(share, error, strict=True))
            print(f"  {name}, %:", *figures)
            print(f"    p = {p_value:.2f}, highest bin {pulls.max():+.1f} sigma")


if __name__ == "__main__":
    main()
