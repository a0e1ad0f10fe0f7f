"""Our VBF networks beside an imported one and the older cuts, on the same events.

    vbf_networks.py NETWORK_JSON SCALING_FILE --vbf FILE... --ggf FILE... [--leptons N] [--merged]

The events are those of the diboson search that have a boson candidate. They must be unweighted.
"""

import argparse

import awkward as ak
import numpy as np

from coffea_recast.processors import DibosonProcessor, process, read_inputs, start_workers
from coffea_recast.processors.diboson.labelling import bosons, soft_jets, tag_jets
from coffea_recast.taggers import VbfNet, VbfRNN
from coffea_recast.taggers.performance import Scores

NETS = {"VbfNet": False, "VbfNet with soft jets": True}


def selected(files, args):
    with start_workers(1) as workers:
        (processed,) = process(read_inputs(files), DibosonProcessor(taggers=False), workers)
    events = processed.tally.features()
    events = events[events.merged] if args.merged else events
    return events if args.leptons is None else events[events.leptons == args.leptons]


def auc(vbf, ggf):
    return Scores(vbf, ggf, np.ones(len(ggf))).auc()


def share(passing):
    kept = np.mean(passing)
    return f"{kept:.4f} +- {np.sqrt(kept * (1 - kept) / len(passing)):.4f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lwtnn", nargs=2)
    parser.add_argument("--vbf", nargs="+", required=True)
    parser.add_argument("--ggf", nargs="+", required=True)
    parser.add_argument("--leptons", type=int)
    parser.add_argument("--merged", action="store_true")
    parser.add_argument("--model", default="vbf-net")
    args = parser.parse_args()
    samples = [selected(files, args) for files in (args.vbf, args.ggf)]
    print("Events:", *map(len, samples))
    print("Cuts keep", *(share(events.vbf_cuts.to_numpy()) for events in samples))
    taggers = {"VbfRNN": VbfRNN.load(), "Imported": VbfRNN.from_lwtnn(*args.lwtnn)}
    found = {
        name: [tagger(tag_jets(e)).to_numpy() for e in samples] for name, tagger in taggers.items()
    }
    inputs = [(ak.concatenate([tag_jets(e), soft_jets(e)], axis=1), bosons(e)) for e in samples]
    for name, soft in NETS.items():
        taggers[name] = VbfNet.load(args.model, soft_jets=soft)
        found[name] = [taggers[name](*own).to_numpy() for own in inputs]
    with_jet = []
    for name, tagger in taggers.items():
        scores = found[name]
        with_jet.append([score[score > 0] for score in scores])
        print(name, "keeps", *(share(score >= tagger.threshold) for score in scores))
        print("  AUC {:.4f} +- {:.4f} with a jet,".format(*auc(*with_jet[-1])), end=" ")
        print("{:.4f} +- {:.4f} for all".format(*auc(*scores)))

    def difference(rows):
        ours, theirs = (auc(vbf[rows[0]], ggf[rows[1]])[0] for vbf, ggf in with_jet[:2])
        return ours - theirs

    rng, sizes = np.random.default_rng(0), [len(scores) for scores in with_jet[0]]
    spread = np.std([difference([rng.integers(n, size=n) for n in sizes]) for _ in range(100)])
    print(f"VbfRNN's AUC less the imported: {difference([slice(None)] * 2):.4f} +- {spread:.4f}")

    def rejections(name, rows):
        """Return the imported network's, this one's at the same efficiency, and their ratio."""
        theirs, ours = (
            [s[r] for s, r in zip(found[n], rows, strict=True)] for n in ("Imported", name)
        )
        kept, passing = (np.mean(scores >= taggers["Imported"].threshold) for scores in theirs)
        rejection = Scores(*ours, np.ones(len(ours[1]))).rejection(kept)
        return 1 / passing, rejection, rejection * passing

    for name in NETS:
        rows = ([rng.integers(len(s), size=len(s)) for s in samples] for _ in range(200))
        errors = np.std([rejections(name, drawn) for drawn in rows], axis=0)
        pairs = zip(rejections(name, [slice(None)] * 2), errors, strict=True)
        figures = (f"{x:.2f} +- {error:.2f}" for x, error in pairs)
        print("Rejection: imported {}, {name} {}, ratio {}".format(*figures, name=name))


if __name__ == "__main__":
    main()
