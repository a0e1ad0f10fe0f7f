"""What `validate` simulates, trains and scores. Whatever its folder has already is used again."""

import argparse
import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path

import awkward as ak
import numpy as np

from coffea_recast.cli.simulate import produce
from coffea_recast.cli.trainings import train_cnn
from coffea_recast.processors import RPV_SEARCH, RpvProcessor, process, read_inputs, start_workers
from coffea_recast.processors.fileset import Dataset, fingerprint, select
from coffea_recast.processors.labelling import labelled_jets
from coffea_recast.recast import Background, Statistics
from coffea_recast.recast.scan import Point
from coffea_recast.recast.scanning import Scan
from coffea_recast.recast.validation.single_jets import Columns, Pair
from coffea_recast.simulation import read_sources
from coffea_recast.simulation.production import FILESET
from coffea_recast.taggers import NeutralinoCNN
from coffea_recast.taggers.bundle import CARD, Card
from coffea_recast.taggers.labelled import LabelledJets
from coffea_recast.taggers.training import Recipe

_SEEDS = {"train": 1, "test": 2, "plane": 3, "resonances": 4, "acceptance": 5}
_EVENTS_PER_FILE = {"train": 20_000, "test": 20_000, "plane": 4000}
_EVENTS_PER_FILE |= {"resonances": 2000, "acceptance": 2000}
# Events of the signal and of the background.
_SINGLE_JETS = {
    ("train", "wide"): (260_000, 340_000),
    ("train", "central"): (80_000, 100_000),
    ("test", "wide"): (60_000, 100_000),
    ("test", "central"): (20_000, 40_000),
}
_OTHER_MASS_EVENTS = 20_000
_RECIPES = {
    "wide-8-first": Recipe(filters=8, epochs=4),
    "wide-8": Recipe(filters=8, epochs=4),
    "wide-16": Recipe(filters=16),
    "wide-32": Recipe(filters=32, epochs=1),
    "central-16": Recipe(filters=16, epochs=4),
}
_STARTS_FROM = {"wide-8": "wide-8-first", "wide-32": "wide-16"}
_BENCHMARK = "gluino:1500:100"
_PLANE = "gluino:1000..2000/200:50..200/50"
_PILOT_EVENTS, _SELECTED_EVENTS = 8000, 2000
_MOST_EVENTS = 56_000  # for a point that selects few, such as the gluinos of 1 TeV


def _training(card: Card) -> str:
    record, before = card.ranges[0].training, card.provenance["recipe"]["start_from"]
    epochs, jets = len(record["validation_loss_by_epoch"]), record["jets"]["training"]
    text = f"trained on {jets:,}, epochs: {epochs}"
    if before:
        text += f", after {before['recipe']['epochs']} with {before['recipe']['filters']} filters"
    return text


@dataclasses.dataclass(frozen=True, eq=False)
class Inputs:
    """The samples, networks and scans under `args.out`."""

    args: argparse.Namespace

    def scored(self, network: str, reach: str, mass: int) -> Pair:
        """Return the test jets of this reach in eta and this mass, with a network's scores."""
        tagger = self._network(network)
        signal, qcd = (self._columns(d, tagger) for d in self._single_jets("test", reach, mass))
        return Pair(signal, qcd, _training(tagger.card))

    def benchmark(self) -> tuple[ak.Array, ak.Array]:
        """Return the feature tables of the paper's benchmark point and of the background."""
        processor = RpvProcessor(trimmed=True)
        datasets = self._gluinos([_BENCHMARK])
        with start_workers(self.args.workers, self.args.scheduler) as workers:
            (processed,) = process(datasets, processor, workers)
        return processed.tally.features(), Background.shipped(NeutralinoCNN.load().sha256).events

    def plane(self) -> list[Point]:
        """Return the scan in the paper's mode."""
        datasets, processor = self._gluinos([_PLANE, _BENCHMARK]), RpvProcessor(trimmed=True)
        with start_workers(self.args.workers, self.args.scheduler) as workers:
            folder, statistics = self.args.out / "scan", Statistics(paper_mode=True)
            return Scan(folder, processor, RPV_SEARCH, statistics, workers, log=print).run(datasets)

    def simulate(self, part: str, processes: Sequence[str], events: int) -> list[Dataset]:
        """Return these processes' datasets, in the folder and with the seed of this part."""
        folder = self.args.out / part
        sources = read_sources(processes)
        sizes = {"events": events, "events_per_file": _EVENTS_PER_FILE[part]}
        made = produce(sources, folder, self.args, seed=_SEEDS[part], **sizes)
        return select(read_inputs([str(folder / FILESET)]), list(made))

    def scaled(self, events: float) -> int:
        """Return a sample's size at the scale that the user asked for."""
        return math.ceil(events * float(self.args.scale))

    def _single_jets(self, part: str, reach: str, mass: int = 100) -> list[Dataset]:
        signal, background = _SINGLE_JETS[part, reach]
        suffix = "" if reach == "wide" else f":{reach}"
        events = {
            f"neutralino-jet:{mass}:200{suffix}": signal if mass == 100 else _OTHER_MASS_EVENTS,
            f"qcd-jet:200{suffix}": background,
        }
        return [self.simulate(part, [name], self.scaled(n))[0] for name, n in events.items()]

    def _gluinos(self, processes: Sequence[str]) -> list[Dataset]:
        """Simulate a few events of each point, and then as many as its efficiency calls for."""
        pilots = self.simulate("plane", processes, pilot_events := self.scaled(_PILOT_EVENTS))
        with start_workers(self.args.workers, self.args.scheduler) as workers:
            processed = process(pilots, RpvProcessor(taggers=False), workers)
        datasets = []
        for pilot in processed:
            metadata, selected = pilot.dataset.metadata, max(len(pilot.tally.features()), 1)
            wanted = self.scaled(_SELECTED_EVENTS) * pilot_events / selected
            wanted = min(wanted, self.scaled(_MOST_EVENTS))
            step = min(_EVENTS_PER_FILE["plane"], pilot_events)
            name = f"gluino:{metadata.gluino_mass:g}:{metadata.neutralino_mass:g}"
            datasets += self.simulate("plane", [name], max(round(wanted / step), 1) * step)
        return datasets

    def _network(self, name: str) -> NeutralinoCNN:
        if name not in _RECIPES:
            return NeutralinoCNN.load("neutralino-cnn-64")
        folder, recipe = self._folder("models", name), _RECIPES[name]
        if not (folder / CARD).exists():
            if name in _STARTS_FROM:
                recipe = dataclasses.replace(recipe, start_from=self._network(_STARTS_FROM[name]))
            train_cnn(self._single_jets("train", name.partition("-")[0]), folder, recipe, self.args)
        return NeutralinoCNN.load(folder)

    def _folder(self, kind: str, name: str) -> Path:
        """Keep apart what was made from samples of another size."""
        scale = "" if self.args.scale == 1 else f"-x{self.args.scale:g}"
        return Path(self.args.out, kind + scale, name)

    def _columns(self, dataset: Dataset, tagger: NeutralinoCNN) -> Columns:
        folder = self._folder("jets", f"{dataset.name}-{fingerprint(dataset)[:12]}")
        with start_workers(self.args.workers, self.args.scheduler) as workers:
            jets = LabelledJets.store(labelled_jets([dataset], workers), folder)
        path, unfinished = folder / f"{tagger.sha256}.npy", folder / "unfinished.npy"
        if not path.exists():
            np.save(unfinished, tagger(jets.constituents(np.arange(len(jets.pt)))).to_numpy())
            unfinished.replace(path)
        return {"pt": jets.pt, "mass": jets.mass, "tau32": jets.tau32, "cnn": np.load(path)}
