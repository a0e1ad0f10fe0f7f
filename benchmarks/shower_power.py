"""How other showers change the QCD that the event classifier keeps.

    shower_power.py NOMINAL_RESULT VARIED_RESULT...

Each is the output folder of a run on background files. Where a cut keeps the share e of the
nominal events, it keeps e^(1 + d) of the varied ones. This prints d at the cuts of the fit's
three highest bins: its mean over the hypotheses with a bootstrap error, and its extremes.
"""

import sys
from pathlib import Path

import numpy as np

from coffea_recast.recast import Background

SHARES = np.array([3, 9, 21]) / 61


def read(folder):
    events = Background.read(Path(folder)).events
    return events.event_logits.to_numpy(), events.weight_4jSRb1.to_numpy().astype(float)


def powers(nominal, varied):
    """Return shares x hypotheses."""
    cuts = np.quantile(nominal[0], 1 - SHARES, 0, weights=nominal[1], method="inverted_cdf")
    kept = [[np.average(x > cut, 0, w) for cut in cuts] for x, w in (nominal, varied)]
    return np.log(kept[1]) / np.log(kept[0]) - 1


def main():
    nominal, rng = read(sys.argv[1]), np.random.default_rng(0)
    for folder in sys.argv[2:]:
        varied = read(folder)
        found = powers(nominal, varied)
        draws = [
            powers(*((x, w * rng.poisson(1, len(w))) for x, w in (nominal, varied))).mean(axis=1)
            for _ in range(40)
        ]
        print(f"{folder}: {len(varied[1])} events")
        for share, row, error in zip(SHARES, found, np.std(draws, axis=0), strict=True):
            extremes = f"{row.min():+.3f} to {row.max():+.3f}"
            print(f"  e = {share:.2f}: d = {row.mean():+.3f} +- {error:.3f}, {extremes}")


if __name__ == "__main__":
    main()
