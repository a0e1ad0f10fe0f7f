"""Both searches with their networks, beside plain coffea processors with the same weights."""

import tempfile
from functools import partial
from pathlib import Path

import awkward as ak

from coffea_recast.processors import DibosonProcessor, RpvProcessor
from coffea_recast.processors.diboson.regions import SELECTIONS, regions
from coffea_recast.taggers import NeutralinoCNN, VbfRNN
from timed import reading
from timed.baselines import delphes
from timed.baselines.diboson import PlainDiboson
from timed.baselines.gluino import PlainGluino
from timed.baselines.wrappers import wrap_tagger
from timed.clock import check_agreement, in_turns
from timed.samples import GGF_LARGE, GLUINO, GLUINO_LARGE, GLUINO_SMALL, VBF, VBF_SMALL
from timed.table import beside

BASELINE = "coffea + `fastjet` + `ml_tools`"
TOLERANCE = 1e-4


def gluino_sums(tally, plain):
    """Return, for ours and the baseline, each step's weight and the sum of the best scores."""
    ours = dict(zip(tally.cutflow.steps, tally.cutflow.sum_weights, strict=True))
    return ours | {"best_cnn": ak.sum(tally.features().jet_cnn[:, 0])}, plain["sums"]


def diboson_sums(tally, plain):
    """Return, for ours and the baseline, the weight in each bin of each region."""
    ours, theirs = {}, {}
    for selection in SELECTIONS:
        for region in regions(selection):
            own = tally.histograms[region.histogram]["rnn", selection, region.name, :]
            for sums, histogram in ((ours, own), (theirs, plain[selection, region.name])):
                for index, value in enumerate(histogram.values(flow=True)):
                    sums[f"bin {index} of {selection}/{region.name}"] = value
    return ours, theirs


def compared(inputs, samples, job, *, processor, plain, sums, target):
    for sample in inputs.sizes(*samples):
        ours, theirs = in_turns(
            partial(reading.processed, inputs, sample, processor),
            partial(delphes.run, plain, inputs.path(sample)),
        )
        check_agreement(job, *sums(ours.result.tally, theirs.result), tolerance=TOLERANCE)
        yield beside(job, str(sample), ours.seconds, theirs.seconds, BASELINE, at_least=target)


def rows(inputs):
    with tempfile.TemporaryDirectory() as folder:
        yield from compared(
            inputs,
            (GLUINO_SMALL, GLUINO, GLUINO_LARGE),
            "gluino search with the CNN",
            processor=RpvProcessor(),
            plain=PlainGluino(wrap_tagger(NeutralinoCNN.load(), Path(folder))),
            sums=gluino_sums,
            target=5,
        )
        rnn = VbfRNN.load()
        yield from compared(
            inputs,
            (VBF_SMALL, VBF, GGF_LARGE),
            "diboson search",
            processor=DibosonProcessor(),
            plain=PlainDiboson(wrap_tagger(rnn, Path(folder)), rnn.threshold),
            sums=diboson_sums,
            target=3,
        )
