"""Labelled events for training a VBF network, from the datasets of a fileset."""

from collections.abc import Sequence

import awkward as ak
import numpy as np

from coffea_recast.processors.diboson.processor import DibosonProcessor
from coffea_recast.processors.executors import Workers
from coffea_recast.processors.fileset import PRODUCTIONS, Dataset
from coffea_recast.processors.formats.layout import RECLUSTERED
from coffea_recast.processors.formats.objects import MOMENTUM
from coffea_recast.processors.running import process
from coffea_recast.taggers.errors import InputError
from coffea_recast.taggers.vbf_training import TagJets


def tag_jets(features: ak.Array) -> ak.Array:
    """Return the four-vectors that the network scored for each row of a feature table."""
    return ak.zip({name: features[f"tag_jet_{name}"] for name in MOMENTUM})


def soft_jets(features: ak.Array) -> ak.Array:
    """Return the further jets that `VbfNet` can use."""
    return ak.zip({name: features[f"soft_jet_{name}"] for name in MOMENTUM})


def bosons(features: ak.Array) -> ak.Array:
    """Return the leptonic and the hadronic boson of each row of a feature table."""
    kinds = ("leptonic", "hadronic")
    return ak.zip({n: np.column_stack([features[f"{k}_{n}"] for k in kinds]) for n in MOMENTUM})


def labelled_events(datasets: Sequence[Dataset], workers: Workers) -> TagJets:
    """Return the events with a boson candidate. Each dataset's weights get a mean of 1."""
    for dataset in datasets:
        if dataset.metadata.production not in PRODUCTIONS:
            raise InputError(
                f"dataset {dataset.name!r} needs a production in its metadata: "
                + ", ".join(PRODUCTIONS)
            )
    processed = process(datasets, DibosonProcessor(taggers=False), workers)
    tables = [one.tally.features() for one in processed]
    for dataset, table in zip(datasets, tables, strict=True):
        if not ak.sum(table.weight) > 0:
            raise InputError(f"dataset {dataset.name!r} has no event with a boson candidate")
    return TagJets(
        ak.concatenate([tag_jets(table) for table in tables]),
        ak.concatenate([bosons(table) for table in tables]),
        np.repeat([d.metadata.production == "VBF" for d in datasets], [*map(len, tables)]),
        np.concatenate([table.weight.to_numpy() / ak.mean(table.weight) for table in tables]),
        ak.concatenate([soft_jets(table) for table in tables])
        if all(one.jets == RECLUSTERED for one in processed)
        else None,
    )
