"""Measure what the event BDTs gain over 4jSRb1 in the paper's mode, and what holds them back.

    event_bdt.py --signal FILE... --background FILE... [--model BUNDLE] [--both-qcd]

The signal is one point from `simulate`. A gain is the factor by which the limit on the cross
section falls, at the best cut that keeps ten effective background events. With `--both-qcd`, the
signal is QCD from another simulation, and the BDTs should tell nothing.
"""

import argparse
import functools

import awkward as ak
import numpy as np
import uproot
import xgboost

from coffea_recast.processors import RPV_SEARCH, RpvProcessor, process, read_inputs, start_workers
from coffea_recast.processors.flavour import distances
from coffea_recast.processors.rpv import TAGGER_REGION
from coffea_recast.processors.tally import leading
from coffea_recast.recast import Statistics, event_bdt
from coffea_recast.recast.background import WEIGHT
from coffea_recast.recast.counting import events_excluded
from coffea_recast.recast.projection import FEWEST_KEPT
from coffea_recast.taggers import NeutralinoBDT, NeutralinoCNN, trees
from coffea_recast.taggers.performance import Scores

NEUTRALINO = 1000022
EFFICIENCIES = np.geomspace(0.005, 1, 9)
CLEAN_DISTANCE, CLEAN_PT_SHARE = 0.3, 0.8
JET_FIELDS = ("pt", "eta", "mass", "tau32", "cnn")


def features(files, cnn):
    with start_workers(1) as workers:
        (processed,) = process(read_inputs(files), RpvProcessor(cnn=cnn, trimmed=True), workers)
    table = processed.tally.features()
    return table[table[WEIGHT] > 0]


def clean_jets(signal):
    """Return which jets are a neutralino and little else."""
    parts, files = [], signal.file.tolist()
    for path in dict.fromkeys(files):
        events = signal[np.array(files) == path]
        with uproot.open({path: "Delphes"}) as tree:
            names = ("PID", "PT", "Eta", "Phi")
            truth = ak.zip({n.lower(): tree[f"Particle.{n}"].array() for n in names})[events.entry]
        truth = truth[truth.pid == NEUTRALINO]
        jets = ak.zip({name: events[f"jet_{name}"] for name in ("pt", "eta", "phi")})
        pairs = ak.cartesian({"jet": jets.pt, "truth": truth.pt}, nested=True)
        near = distances(jets, truth) < CLEAN_DISTANCE
        parts.append(ak.any(near & (pairs.truth > CLEAN_PT_SHARE * pairs.jet), axis=2))
    return ak.concatenate(parts)


@functools.cache
def limits_by_efficiency():
    counts = Statistics(paper_mode=True).applied_to(RPV_SEARCH).counts[TAGGER_REGION]
    return np.array([events_excluded(counts.scaled(e)).observed for e in EFFICIENCIES.tolist()])


def gain(signal_kept, background_kept):
    limits = limits_by_efficiency()
    return signal_kept * limits[-1] / np.interp(background_kept, EFFICIENCIES, limits)


def show_gain(name, sample, scores):
    order = np.argsort(-scores)
    weights = [(sample.weight * rows)[order] for rows in (sample.is_signal, ~sample.is_signal)]
    kept = [np.cumsum(w) / w.sum() for w in weights]
    effective = [np.cumsum(w) ** 2 / np.maximum(np.cumsum(w**2), 1e-300) for w in weights]
    gains = gain(*kept) * (effective[1] >= FEWEST_KEPT)
    best = np.argmax(gains)
    # A limit grows about as the square root of the background.
    relative = [(1 - k[best]) / n[best] for k, n in zip(kept, effective, strict=True)]
    error = gains[best] * np.sqrt(relative[0] + relative[1] / 4)
    shares = f"{kept[0][best]:.0%} of the signal and {kept[1][best]:.1%} of QCD"
    print(f"{name}: gain {gains[best]:.2f} +- {error:.2f}, keeping {shares}", flush=True)


def show_auc(name, sample, scores):
    order = np.argsort(scores)
    weights = [(sample.weight * rows)[order] for rows in (sample.is_signal, ~sample.is_signal)]
    auc = np.average(np.cumsum(weights[1]), weights=weights[0]) / weights[1].sum()
    error = np.sqrt(sum(1 / (12 * trees.effective_count(w)) for w in weights))
    print(f"{name}: AUC {auc:.3f} +- {error:.3f}", flush=True)


def papers_bdt(sample, folds):
    return trees.cross_validate(sample, folds, learning_rate=event_bdt.LEARNING_RATE)[0]


def larger_bdt(sample, folds):
    table, scores = np.column_stack(list(sample.columns.values())), np.empty(len(folds))
    weight = sample.weight / np.bincount(sample.is_signal, sample.weight)[1 * sample.is_signal]
    data = xgboost.DMatrix(table, sample.is_signal, weight=weight / weight.mean())
    settings = {"objective": "binary:logistic", "max_depth": 5, "eta": 0.03, "subsample": 0.7}
    for fold in np.unique(folds):
        training = data.slice(np.flatnonzero(folds != fold))
        booster = xgboost.train(settings | {"min_child_weight": 5, "nthread": 1}, training, 300)
        scores[folds == fold] = booster.inplace_predict(table[folds == fold])
    return scores


def cross_validated(tables, inputs, bdt=papers_bdt):
    weights = [np.asarray(events[WEIGHT], float) for events in tables]
    sample = trees.Sample.joined([inputs(events) for events in tables], weights)
    return sample, bdt(sample, np.arange(len(sample.weight)) % event_bdt.FOLDS)


def ranked(events, key, fields, count):
    order = ak.argsort(key)
    return {
        f"{field}_{rank}": values
        for field in fields
        for rank, values in enumerate(leading(events[field][order], count))
    }


def everything(events):
    fields = [f"{kind}_{name}" for kind in ("jet", "trimmed_jet") for name in JET_FIELDS]
    whole = {name: np.asarray(events[name]) for name in ("n_jets", "total_mass", "delta_eta")}
    return whole | ranked(events, -events.jet_pt, fields, 6)


def by_jet_bdt(cnn, events):
    """Return the inputs of `cnn_mass`, with jets ranked by the per-jet BDT of both."""
    flat = {name: ak.ravel(events[f"jet_{name}"]).to_numpy() for name in ("pt", "cnn", "mass")}
    scores = ak.unflatten(NeutralinoBDT(cnn, "cnn_mass").combine(flat), ak.num(events.jet_pt))
    return ranked(events, -scores, ("jet_cnn", "jet_mass"), 3)


def pass_working_point(cnn, pt, scores):
    """Return which jets pass the cut that keeps half of the neutralinos of the CNN's training."""
    cuts = np.array([part.working_points["0.5"] for part in cnn.card.ranges])
    return ak.ravel(scores).to_numpy() > cuts[cnn.card.range_of(ak.ravel(pt).to_numpy())]


def diagnose(cnn, signal, background):
    clean, jets = clean_jets(signal), ak.num(background.jet_cnn).to_numpy()
    tagged, others = (ak.sum(x, axis=1).to_numpy() for x in (clean, ~clean))
    weights = [np.asarray(events[WEIGHT]) for events in (signal, background)]
    shares = np.bincount(tagged, weights[0]) / weights[0].sum()
    print("events with 0, 1, 2 clean neutralino jets:", shares.round(3))
    print(f"their median pT: {np.median(ak.ravel(signal.jet_pt[clean])):.0f} GeV")
    print(f"jets in a QCD event: {np.average(jets, weights=weights[1]):.1f}")
    values = (ak.ravel(x).to_numpy() for x in (signal.jet_cnn[clean], background.jet_cnn))
    scores = Scores(*values, weights[1].repeat(jets))
    print(f"CNN's rejection of those: {scores.rejection():.1f} +- {scores.rejection_error():.1f}")
    ours = pass_working_point(cnn, signal.jet_pt[clean], signal.jet_cnn[clean])
    theirs = pass_working_point(cnn, background.jet_pt, background.jet_cnn)
    mistags = np.average(theirs, weights=scores.weight)
    print(f"its working point keeps {ours.mean():.1%} of {len(ours)} clean, {mistags:.1%} of QCD")
    for rejection in (10, 30, 100):
        missed = 1 - 1 / rejection
        kept = (
            np.average(1 - none, weights=weight)
            for none, weight in zip(
                (0.5**tagged * missed**others, missed**jets), weights, strict=True
            )
        )
        print(f"asking for one tag of rejection {rejection} at 50%: gain {gain(*kept):.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--signal", nargs="+", required=True)
    parser.add_argument("--background", nargs="+", required=True)
    parser.add_argument("--model", default="neutralino-cnn-16")
    parser.add_argument("--both-qcd", action="store_true")
    args = parser.parse_args()
    cnn = NeutralinoCNN.load(args.model)
    tables = [features(files, cnn) for files in (args.signal, args.background)]
    print(" + ".join(f"{len(events)}" for events in tables), "events")
    trials = {m: [functools.partial(event_bdt.inputs, method=m)] for m in event_bdt.methods(True)}
    if not args.both_qcd:
        diagnose(cnn, *tables)
        trials["cnn_mass, ranked by both"] = [functools.partial(by_jet_bdt, cnn)]
        trials["cnn_mass, larger BDT"] = [*trials["cnn_mass"], larger_bdt]
        trials["all features of six jets, larger BDT"] = [everything, larger_bdt]
    for name, trial in trials.items():
        (show_auc if args.both_qcd else show_gain)(name, *cross_validated(tables, *trial))


if __name__ == "__main__":
    main()
