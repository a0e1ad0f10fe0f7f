"""Compare our events with real Pythia 8 + Delphes events: cutflow, means and distributions.

    closure.py --ours FILE... --delphes FILE... [--plot OUT.png] [--xsec-pb OURS DELPHES]

The cutflow holds efficiencies or, with cross sections, yields. Errors are statistical.
"""

import argparse
from collections import defaultdict
from pathlib import Path

import awkward as ak
import hist
import matplotlib.pyplot as plt
import numpy as np
import uproot
from coffea.nanoevents import BaseSchema, NanoEventsFactory

from coffea_recast.processors import RPV_SEARCH, Events, Needs, RpvProcessor
from coffea_recast.processors.formats import delphes
from coffea_recast.taggers import NeutralinoCNN, cluster, tau32, trim

AXES = {
    "Leading trimmed jet's mass [GeV]": (0, 500),
    "Leading jet's tau32": (0, 1),
    "Leading jet's CNN score": (0, 1),
    "Leading jet's tracks": (-0.5, 79.5),
    "Tracks": (0, 400),
    "Neutral energy-flow objects": (0, 600),
    "MET [GeV]": (0, 500),
    "Small jets": (-0.5, 19.5),
    "b and c jets": (-0.5, 19.5),
    "Isolated leptons": (-0.5, 19.5),
}
PLOTTED = 8
BRANCHES = ["EFlow*", "Event.*", "Jet.*", "Particle.*"]


def observables(path, events, cnn):
    """Return each event's values, in the order of AXES. NaN marks one that it lacks."""
    columns = defaultdict(list)
    for particles in Events.of(events, Needs(charge=True)).energy_flow():
        jets = cluster(particles, radius=1.0, min_pt=200)[:, :1]
        members = jets.constituents
        per_jet = trim(jets).mass, tau32(members), cnn(members), ak.sum(members.charge != 0, axis=2)
        per_event = (
            ak.sum(test, axis=1) for test in (particles.charge != 0, particles.charge == 0)
        )
        for name, values in zip(AXES, (*map(ak.firsts, per_jet), *per_event), strict=False):
            columns[name].append(ak.fill_none(values * 1.0, np.nan).to_numpy())
    with uproot.open({path: delphes.TREE}) as tree:
        if "MissingET.MET" in tree:  # the reference QCD files are slimmed
            columns["MET [GeV]"] = [tree["MissingET.MET"].array()[:, 0]]
            leptons = (ak.num(tree[f"{name}.PT"].array()) for name in ("Electron", "Muon"))
            columns["Isolated leptons"] = [sum(leptons)]
        flavour = tree["Jet.Flavor"].array()
    columns["Small jets"] = [ak.num(flavour)]
    columns["b and c jets"] = [ak.sum((flavour == 4) | (flavour == 5), axis=1)]
    return {name: np.concatenate([np.asarray(p) for p in parts]) for name, parts in columns.items()}


def measure(paths, cnn, in_regions):
    """Return the sums of weights and of their squares by step, and values with their weights."""
    sums, values = defaultdict(lambda: np.zeros(2)), defaultdict(list)
    for path in paths:
        events = NanoEventsFactory.from_root(
            {path: delphes.TREE},
            schemaclass=BaseSchema,
            iteritems_options={"filter_name": BRANCHES},
        ).events()
        (tally,) = RpvProcessor(taggers=False).process(events).values()
        for i, step in enumerate(tally.cutflow.steps):
            sums[step] += tally.cutflow.sum_weights[i], tally.cutflow.covariance[i, i]
        weights = Events.of(events, Needs()).weights()
        chosen = tally.feature_parts[0].entry.to_numpy() if in_regions else slice(None)
        for name, column in observables(path, events, cnn).items():
            values[name].append(np.stack([column, weights])[:, chosen])
    joined = {name: np.concatenate(parts, axis=1) for name, parts in values.items()}
    return sums, {name: pair[:, ~np.isnan(pair[0])] for name, pair in joined.items()}


def share(step, total):
    """Return an efficiency and its error."""
    value = step[0] / total[0]
    return value, np.sqrt(max(step[1] * (1 - 2 * value) + value**2 * total[1], 0)) / total[0]


def mean(values, weights):
    value = np.average(values, weights=weights)
    return value, np.sqrt(np.sum((weights * (values - value)) ** 2)) / weights.sum()


def row(name, ours, theirs):
    if ours[0] and theirs[0]:
        ratio = ours[0] / theirs[0]
        error = ratio * np.hypot(ours[1] / ours[0], theirs[1] / theirs[0])
        both = " | ".join(f"{value:.4g} ± {spread:.2g}" for value, spread in (ours, theirs))
        print(f"| {name} | {both} | {ratio:.3f} ± {error:.3f} |")


def plot(ours, theirs, path):
    names = [name for name in AXES if name in theirs][:PLOTTED]
    figure, panels = plt.subplots(2, PLOTTED // 2, figsize=(12, 5.2), layout="constrained")
    for name, panel in zip(names, panels.flat, strict=False):
        axis = hist.axis.Regular(20, *AXES[name], label=name)
        for label, sample, style in (
            ("Pythia + Delphes", theirs, {"histtype": "fill", "color": "0.8"}),
            ("coffea-recast", ours, {"histtype": "errorbar", "color": "C0", "markersize": 5}),
        ):
            values, weights = sample[name]
            shape = hist.Hist(axis, storage=hist.storage.Weight())
            shape.fill(values, weight=weights / weights.sum())
            shape.plot(ax=panel, label=label, flow="none", **style)
    panels[0, 0].legend()
    figure.supylabel("Share of events")
    figure.savefig(path, dpi=75)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ours", nargs="+", required=True)
    parser.add_argument("--delphes", nargs="+", required=True)
    parser.add_argument("--plot", type=Path)
    parser.add_argument(
        "--xsec-pb",
        nargs=2,
        type=float,
        help="for filtered samples: compare yields, and the shapes of signal-region events",
    )
    args = parser.parse_args()
    cnn = NeutralinoCNN.load()
    samples = [measure(paths, cnn, bool(args.xsec_pb)) for paths in (args.ours, args.delphes)]
    print("| | coffea-recast | Pythia + Delphes | ratio |\n|---|---|---|---|")
    if args.xsec_pb:
        for step in RPV_SEARCH.counts:
            yields = []
            for (sums, _), xsec_pb in zip(samples, args.xsec_pb, strict=True):
                per_weight = 1000 * RPV_SEARCH.luminosity_ifb * xsec_pb / sums["all"][0]
                yields.append((per_weight * sums[step][0], per_weight * np.sqrt(sums[step][1])))
            row(step, *yields)
    else:
        for step in list(samples[0][0])[1:]:
            row(step, *(share(sums[step], sums["all"]) for sums, _ in samples))
    ours, theirs = (values for _, values in samples)
    for name in theirs:
        row(name, mean(*ours[name]), mean(*theirs[name]))
    if args.plot:
        plot(ours, theirs, args.plot)


if __name__ == "__main__":
    main()
