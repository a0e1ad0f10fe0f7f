"""The taggers, from jagged input to scores. The CNNs and the RNN are beside `ml_tools` wrappers.

Under a `Runner`, coffea's wrapper loads its model for every chunk, and so it does here for every
call. The improved one keeps its model, and calls it in compiled batches.
"""

import copy
import tempfile
from functools import partial
from pathlib import Path

import awkward as ak
import numpy as np

from coffea_recast.taggers import (
    GluinoNet,
    NeutralinoBDT,
    NeutralinoCNN,
    NeutralinoNet,
    VbfNet,
    VbfRNN,
    cluster,
)
from timed import reading
from timed.baselines.fastjet_jets import MOMENTUM
from timed.baselines.wrappers import wrap_tagger
from timed.clock import best_seconds, check_agreement, in_turns
from timed.samples import GLUINO, GLUINO_SMALL, VBF, VBF_SMALL
from timed.table import alone, beside

GLUINO_EVENTS = {GLUINO_SMALL: 40, GLUINO: 2000}
WIDE_CNN_EVENTS = 400
VBF_COPIES = {VBF_SMALL: 1, VBF: 25}
TOLERANCE = 1e-4


def beside_wrappers(kind, bundle, values, size):
    job, tagger = f"`{kind.__name__}`, `{bundle}`", kind.load(bundle)
    with tempfile.TemporaryDirectory() as folder:
        provided, improved = (
            wrap_tagger(tagger, Path(folder), compiled=compiled) for compiled in (False, True)
        )
        ours, *theirs = in_turns(
            partial(tagger, values),
            lambda: copy.deepcopy(provided)(values),
            partial(improved, values),
        )
    for baseline, other in zip(("`tf_wrapper`", "improved `tf_wrapper`"), theirs, strict=True):
        sums = ({"the sum of scores": ak.sum(one.result)} for one in (ours, other))
        check_agreement(job, *sums, tolerance=TOLERANCE)
        yield beside(job, size, ours.seconds, other.seconds, baseline)


def count_of(jets):
    return f"{ak.sum(ak.num(jets)):,} jets"


def gluino_rows(particles):
    jets = cluster(particles, radius=1.0, min_pt=100)
    members, fewer = ak.to_packed(jets.constituents), jets.constituents[:WIDE_CNN_EVENTS]
    yield from beside_wrappers(NeutralinoCNN, "neutralino-cnn-16", members, count_of(members))
    yield from beside_wrappers(NeutralinoCNN, "neutralino-cnn-64", fewer, count_of(fewer))
    net = NeutralinoNet.load()
    for tagger in (NeutralinoBDT.load(), net):
        seconds = best_seconds(partial(tagger, members))
        yield alone(f"`{type(tagger).__name__}`", count_of(members), seconds)
    columns = {name: jets[name] for name in MOMENTUM} | {"log_ratios": net.log_ratios(members)}
    logits = partial(GluinoNet.load().logits, ak.zip(columns, depth_limit=2), net)
    yield alone("`GluinoNet.logits`", f"{len(jets):,} events", best_seconds(logits))


def vbf_rows(particles, copies):
    """The two hardest jets stand in for the bosons, and the others are the tag jets."""
    jets = cluster(particles, radius=0.4, min_pt=30)
    jets = ak.zip({name: jets[name] for name in MOMENTUM})[ak.num(jets) > 2]
    jets = jets[np.tile(np.arange(len(jets)), copies)]
    tag_jets, bosons = ak.to_packed(jets[:, 2:]), ak.to_packed(jets[:, :2])
    size = f"{len(jets):,} events"
    yield from beside_wrappers(VbfRNN, "vbf-rnn", tag_jets, size)
    yield alone("`VbfNet`", size, best_seconds(partial(VbfNet.load(), tag_jets, bosons)))


def rows(inputs):
    for sample in inputs.sizes(GLUINO_SMALL, GLUINO):
        yield from gluino_rows(reading.particles(inputs.path(sample))[: GLUINO_EVENTS[sample]])
    for sample in inputs.sizes(VBF_SMALL, VBF):
        yield from vbf_rows(reading.particles(inputs.path(sample)), VBF_COPIES[sample])
