"""The other public functions of `processors` and `recast`. No other tool does their jobs."""

from functools import partial

import awkward as ak
import hist
import numpy as np
from coffea.nanoevents import DelphesSchema, NanoEventsFactory

from coffea_recast.processors import (
    RPV_SEARCH,
    Cutflow,
    DibosonProcessor,
    RpvCuts,
    RpvProcessor,
    any_tag_probability,
    constituents,
    filled,
    read_inputs,
    tag_probability,
)
from coffea_recast.recast import (
    Asymptotics,
    Background,
    Templates,
    analyse,
    analyse_diboson,
    counting_workspace,
    gluino_xsec_pb,
    summarise,
)
from coffea_recast.taggers import NeutralinoCNN, cluster
from timed import reading
from timed.clock import best_seconds
from timed.samples import GLUINO, GLUINO_SMALL, VBF, VBF_SMALL
from timed.table import alone

CUTS, REGION = RpvCuts(), "4jSRb1"


def stored_constituents(path):
    factory = NanoEventsFactory.from_root({path: "Delphes"}, schemaclass=DelphesSchema)
    return ak.materialize(constituents(factory.events(), "FatJet"))


def event_jobs(inputs, sample):
    path = inputs.path(sample)
    events = reading.events(path)
    jets = cluster(reading.particles(path), radius=CUTS.small_radius, min_pt=CUTS.small_min_pt)
    rates = partial(tag_probability, jets, events, np.arange(len(jets)), CUTS.tag_rates)
    weights, counts = events.weights(), ak.to_numpy(ak.num(jets))
    steps = {"all": np.ones(len(jets)), "tagged": any_tag_probability(rates())}
    return {
        "`read_inputs`": partial(read_inputs, [path], sample.metadata),
        "`Events.energy_flow`, with the reading": partial(reading.particles, path),
        "`constituents`, with the reading": partial(stored_constituents, path),
        "`tag_probability`": rates,
        "`any_tag_probability`": partial(any_tag_probability, rates()),
        "`Cutflow.fill`": partial(Cutflow.fill, weights, steps),
        "`filled`": partial(filled, hist.axis.Regular(20, 0, 20, name="jets"), counts, steps),
    }


def gluino_jobs(inputs, sample):
    processor = RpvProcessor()
    processed = reading.processed(inputs, sample, processor)
    return event_jobs(inputs, sample) | {
        "`summarise`": partial(summarise, processed, RPV_SEARCH),
        "`analyse`": partial(analyse, [processed], processor, RPV_SEARCH),
    }


def diboson_jobs(inputs, sample):
    processor = DibosonProcessor()
    processed = reading.processed(inputs, sample, processor)
    return {"`analyse_diboson`": partial(analyse_diboson, [processed], processor)}


def fixed_jobs():
    workspace = partial(
        counting_workspace, REGION, RPV_SEARCH.counts[REGION], signal=30, signal_error=2
    )
    return {
        ("`counting_workspace`", "one region"): workspace,
        ("`Asymptotics.cls`", "one region"): lambda: Asymptotics(workspace()).cls(1.0),
        ("`Asymptotics.upper_limit`", "one region"): lambda: Asymptotics(workspace()).upper_limit(),
        ("`gluino_xsec_pb`", "one mass"): partial(gluino_xsec_pb, 1450),
        ("`Background.shipped`", ""): partial(Background.shipped, NeutralinoCNN.load().sha256),
        ("`Templates.shipped`", ""): Templates.shipped,
    }


def rows(inputs):
    for jobs, samples in ((gluino_jobs, (GLUINO_SMALL, GLUINO)), (diboson_jobs, (VBF_SMALL, VBF))):
        for sample in inputs.sizes(*samples):
            for name, job in jobs(inputs, sample).items():
                yield alone(name, str(sample), best_seconds(job))
    for (name, size), job in fixed_jobs().items():
        yield alone(name, size, best_seconds(job))
