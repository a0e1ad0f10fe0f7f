"""Labelled events for training the gluino search's event classifier, from a fileset's datasets."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import awkward as ak
import numpy as np

from coffea_recast.processors.executors import Workers
from coffea_recast.processors.fileset import Dataset
from coffea_recast.processors.formats.layout import RECLUSTERED
from coffea_recast.processors.normalization import Status, get_normalization
from coffea_recast.processors.processed import Processed, same_energy
from coffea_recast.processors.rpv import RPV_SEARCH, RpvProcessor, scored_jets
from coffea_recast.processors.running import process
from coffea_recast.taggers import InputError, NeutralinoNet
from coffea_recast.taggers.gluino_net import Hypothesis
from coffea_recast.taggers.gluino_training import QCD, RegionEvents


def hypothesis_of(dataset: Dataset) -> Hypothesis | None:
    """Return a signal's point of the plane, or None for a background."""
    metadata = dataset.metadata
    if metadata.role == "background":
        return None
    if metadata.gluino_mass is None or metadata.neutralino_mass is None:
        raise InputError(
            f"dataset {dataset.name!r} needs gluino_mass and neutralino_mass in its metadata"
        )
    return Hypothesis(metadata.gluino_mass, metadata.neutralino_mass)


def region_events(
    datasets: Sequence[Dataset],
    hypotheses: Sequence[Hypothesis],
    tagger: NeutralinoNet,
    workers: Workers,
) -> RegionEvents:
    """Return the events of any signal region. Backgrounds are mixed by their cross sections."""
    backgrounds = [dataset for dataset in datasets if hypothesis_of(dataset) is None]
    if backgrounds[1:] and any(dataset.metadata.xsec_pb is None for dataset in backgrounds):
        raise InputError("backgrounds are mixed by xsec_pb: give each of them one")
    dataset_counts = Counter(map(hypothesis_of, datasets))
    jets, positions, weights, sqrt_s = [], [], [], RPV_SEARCH.sqrt_s
    for one in process(datasets, RpvProcessor(net=tagger), workers):
        table, metadata = one.tally.features(), one.dataset.metadata
        own = hypothesis_of(one.dataset)
        if one.jets != RECLUSTERED or not same_energy(one.sqrt_s or sqrt_s, sqrt_s):
            raise InputError(
                f"dataset {one.dataset.name!r} needs all particles of events at {sqrt_s:g} GeV"
            )
        if own and not ak.sum(table.weight) > 0:
            raise InputError(f"dataset {one.dataset.name!r} has no event in a signal region")
        total = _get_sum_weights(one, is_pooled=dataset_counts[own] > 1)
        jets.append(scored_jets(table))
        positions.append(np.full(len(table), hypotheses.index(own) if own else QCD))
        weights.append(table.weight.to_numpy() * (metadata.xsec_pb or 1) / total)
    return RegionEvents(ak.concatenate(jets), np.concatenate(positions), np.concatenate(weights))


def _get_sum_weights(processed: Processed, *, is_pooled: bool) -> float:
    """Return the sum of weights. Training rescales each class, so a lone dataset may be a skim."""
    normalization = get_normalization(replace(processed, default_sqrt_s=RPV_SEARCH.sqrt_s))
    if normalization.status is Status.OK:
        return normalization.sum_weights
    if normalization.status is Status.POSSIBLE_SKIM and not is_pooled:
        return processed.sum_weights
    raise InputError(f"dataset {processed.dataset.name!r}: {normalization.reason}")
