"""A sample as the timed functions take it: branches, particles or a processor's sums."""

import awkward as ak
from coffea.util import coffea_console

from coffea_recast.processors import Events, Needs, process, read_inputs, start_workers
from coffea_recast.processors.formats.layout import resolve
from coffea_recast.processors.formats.tables import open_table, root_file

coffea_console.quiet = True


def branches(path, *, leptons=False):
    """Return the branches that a search reads, by name."""
    with open_table(path, "") as table:
        names = resolve(
            table.first_events(), None, Needs(charge=True, leptons=leptons, overlap_removal=False)
        ).branches
        return ak.unzip(ak.materialize(table.events(names, 0, table.entries, {})), how=dict)


def events(path):
    return Events.of(ak.Array(branches(path)), Needs(charge=True, overlap_removal=False))


def particles(path):
    return ak.to_packed(ak.concatenate(list(events(path).energy_flow())))


def processed(inputs, sample, processor):
    """Do all that `run --workers 1` does, from checking the file to filled histograms."""
    root_file.cache_clear()  # as in a new process
    with start_workers(1) as workers:
        (result,) = process(read_inputs([inputs.path(sample)], sample.metadata), processor, workers)
    return result
