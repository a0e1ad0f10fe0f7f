"""Reading an event file through a search, or with coffea."""

import awkward as ak
import numpy as np
from coffea.nanoevents import (
    NanoEventsFactory,
)

from coffea_recast.processors import (
    RpvProcessor,
    process,
    read_inputs,
    start_workers,
)


def select(path, processor=None, chunksize=None, **metadata):
    with start_workers(1) as workers:
        processor = processor or RpvProcessor(taggers=False)
        return process(read_inputs([str(path)], metadata), processor, workers, chunksize=chunksize)[
            0
        ]


def events_of(path, schema, tree="Events", **options):
    return NanoEventsFactory.from_root({str(path): tree}, schemaclass=schema, **options).events()


def summed_pt(particles):
    return np.hypot(*(ak.sum(particles.pt * f(particles.phi), axis=2) for f in (np.cos, np.sin)))
