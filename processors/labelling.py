"""Labelled jets for training, from the datasets of a fileset."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import awkward as ak
import numpy as np

from coffea_recast.processors import planning
from coffea_recast.processors.chunks import Unreadable, outputs
from coffea_recast.processors.directions import distances
from coffea_recast.processors.executors import Workers
from coffea_recast.processors.fileset import Dataset
from coffea_recast.processors.formats.events import Events
from coffea_recast.processors.formats.layout import Needs
from coffea_recast.taggers import InputError, cluster
from coffea_recast.taggers.labelled import LabelledJets

# arXiv:1805.10730, section III.
_RADIUS, _MIN_PT, _MAX_ETA, _MATCH_RADIUS = 1.0, 100.0, 2.5, 1.0
_CLEAR_RADIUS = 1.5
_NEUTRALINOS = (1000022, 1000023, 1000025, 1000035)
_CHUNKS_PER_WORKER = 4  # the driver holds the jets of this many at a time


@dataclass(frozen=True)
class JetLabeller:
    """Takes each event's hardest large jets, or all of them if `jets_per_event` is None.

    With `truth_matching`, a neutralino's jet is the hardest one near it. Where all jets are taken,
    those far from every neutralino are background.
    """

    dataset: int
    signal: bool
    jets_per_event: int | None
    truth_matching: bool

    def process(self, events: ak.Array) -> list[LabelledJets]:
        """Return a chunk's jets."""
        source = Events.of(events, _needs(self.truth_matching))
        truth = source.decaying(_NEUTRALINOS) if self.truth_matching else None
        parts, start = [], 0
        for particles in source.energy_flow():
            jets = cluster(particles, radius=_RADIUS, min_pt=_MIN_PT)[:, : self.jets_per_event]
            wanted = abs(jets["eta"]) < _MAX_ETA
            is_signal = ak.full_like(wanted, self.signal)
            if truth is not None:
                gaps = distances(truth[start : start + len(jets)], jets)
                nearest = ak.firsts(ak.local_index(gaps)[gaps < _MATCH_RADIUS], axis=2)
                places = ak.cartesian([ak.local_index(wanted), ak.drop_none(nearest)], nested=True)
                is_signal = ak.any(places["0"] == places["1"], axis=2)
                apart = ak.all(distances(jets, truth[start : start + len(jets)]) > _CLEAR_RADIUS, 2)
                wanted = wanted & (is_signal | (apart & (self.jets_per_event is None)))
            labels = ak.to_numpy(ak.flatten(is_signal[wanted]))
            own = jets["constituents"][wanted]
            parts.append(LabelledJets.from_events(own, signal=labels, dataset=self.dataset))
            start += len(jets)
        return parts


def _needs(truth_matching: bool) -> Needs:
    return Needs(
        charge=True, particles=True, decays=truth_matching, b_tags=False, overlap_removal=False
    )


def labelled_jets(
    datasets: Sequence[Dataset],
    workers: Workers,
    *,
    jets_per_event: int | None = 1,
    truth_matching: bool = True,
    progress: Callable[[int, int], object] = lambda _done, _total: None,
) -> Iterator[LabelledJets]:
    """Yield the jets of datasets, in an order that no worker changes."""

    def needs(role: str) -> Needs:
        return _needs(truth_matching and role == "signal")

    checked = planning.check(datasets, workers, needs)
    share = planning.fair_share(checked, workers)
    chunks = [
        [chunk for file in one.files for chunk in one.chunks(file, 0, file.entries, None, share)]
        for one in checked
    ]
    done, step = 0, _CHUNKS_PER_WORKER * workers.count
    for position, (dataset, own) in enumerate(zip(datasets, chunks, strict=True)):
        signal, found = dataset.metadata.role == "signal", 0
        labeller = JetLabeller(position, signal, jets_per_event, truth_matching and signal)
        for group in (own[start : start + step] for start in range(0, len(own), step)):
            results = {str(chunk): parts for chunk, parts in outputs(group, labeller, workers)}
            for chunk in group:
                if isinstance(parts := results.pop(str(chunk)), Unreadable):
                    raise InputError(f"{chunk}: {parts.reason}")
                found += sum(int(np.sum(part.is_signal == signal)) for part in parts)
                yield from parts
            done += len(group)
            progress(done, sum(map(len, chunks)))
        if not found:
            near = " near a decaying neutralino" * labeller.truth_matching
            raise InputError(f"dataset {dataset.name!r} has no jet above {_MIN_PT:g} GeV{near}")
