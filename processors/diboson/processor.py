"""The coffea processor of the diboson search."""

import itertools
from dataclasses import dataclass, replace
from typing import Any

import awkward as ak
import hist
import numpy as np
from coffea.processor import ProcessorABC

from coffea_recast.processors import placement
from coffea_recast.processors.activity import SOFT_COUNTS
from coffea_recast.processors.diboson import hadronic
from coffea_recast.processors.diboson.btags import Flavours, b_tags
from coffea_recast.processors.diboson.categories import Reconstructed
from coffea_recast.processors.diboson.cuts import DibosonCuts
from coffea_recast.processors.diboson.leptonic import NO_CHANNEL, leptonic_boson
from coffea_recast.processors.diboson.regions import MASS_EDGES, SELECTIONS, regions
from coffea_recast.processors.filling import Fill, Selected, tally_of
from coffea_recast.processors.formats.events import Events
from coffea_recast.processors.formats.layout import Needs
from coffea_recast.processors.formats.objects import MOMENTUM
from coffea_recast.processors.systematics import NOMINAL, Shift, Systematics
from coffea_recast.processors.tally import (
    Histogram,
    Tally,
    by_region,
    feature_table,
    region_axis,
)
from coffea_recast.taggers import VbfNet, VbfRNN
from coffea_recast.taggers.compiled import Bools, Floats, Ints

CHANNELS = ("0lep", "1lep", "2lep")
COUNTS = "events"
"""The histogram of the events that can be in each region, unweighted."""
NETWORKS = {"rnn": "rnn", "best": "net"}
"""By method, in the order of `models`: the feature with its score. Its histogram adds `_score`."""
RECORDED = "recorded"
"""A step in the cutflow of data, for events with weight 1, b tags of their own and no truth."""


class DibosonProcessor(ProcessorABC):  # type: ignore[misc]
    """Selects events of any format that has leptons and missing momentum: `{dataset: Tally}`.

    Each histogram of `MASS_EDGES` has the axes `method`, `selection`, `region` and `mass`. For one
    method and selection, no event is in two regions. Simulated events are shared out among regions
    by the probabilities of their b tags. Data, and files with real scores, use their stored tags.

    Args:
        taggers: Whether to find VBF events with the networks too, beside the older cuts.
        rnn: The tagger to use instead of the default `VbfRNN`.
        net: Likewise for `VbfNet`, which serves the method `best`. It gets soft jets wherever
            jets are clustered from particles.
        cuts: The selection.
        systematics: The variations to fill as well.
    """

    def __init__(
        self,
        *,
        taggers: bool = True,
        rnn: VbfRNN | None = None,
        net: VbfNet | None = None,
        cuts: DibosonCuts | None = None,
        systematics: Systematics | None = None,
    ) -> None:
        device = placement.device_among(rnn, net)
        self.rnn = (rnn or VbfRNN.load(device=device)) if taggers else None
        self.net = (net or VbfNet.load(device=device)) if taggers else None
        self.cuts = cuts or DibosonCuts()
        self.systematics = systematics or Systematics()

    @property
    def taggers(self) -> list[VbfRNN | VbfNet]:
        """Those in use."""
        return [tagger for tagger in (self.rnn, self.net) if tagger]

    @property
    def models(self) -> dict[str, str]:
        """The hash of each tagger in use."""
        return placement.models_of(self.taggers)

    @property
    def settings(self) -> dict[str, Any]:
        """All that decides a chunk's result, beside the code."""
        return placement.settings_of(self, self.taggers)

    @property
    def wants_gpu(self) -> bool:
        """Whether a cluster's GPU workers are to get the work."""
        return placement.wants_gpu(self.taggers)

    def needs(self, role: str) -> Needs:
        """Say what is read from a dataset of this role."""
        return Needs(
            charge=True,
            leptons=True,
            is_data=role == "data",
            tag_efficiency=self.cuts.tag_rates.bottom,
            variations=self.systematics.generator,
            overlap_removal=False,  # `hadronic` applies the search's own
        )

    def process(self, events: ak.Array) -> dict[str, Tally]:
        """Apply the selection to one chunk."""
        role = events.metadata.get("role", "signal")
        source = Events.of(events, self.needs(role))
        systematics = Systematics() if role == "data" else self.systematics
        weights, chunk = source.weights(), self._measure(source, NOMINAL)
        nominal = chunk.selected()
        if role == "data":
            real = (weights == 1) * (source.has_measured_tags and not source.has_truth)
            nominal = Selected(
                {"all": np.ones(len(real)), RECORDED: 1.0 * real} | nominal.steps, nominal.fills
            )
        shifted = {s.name: self._measure(source, s).selected() for s in systematics.jet_shifts}
        for shift in systematics.tag_shifts:
            found = replace(chunk.found, tags=b_tags(chunk.jets, chunk.flavours, self.cuts, shift))
            shifted[shift.name] = replace(chunk, found=found).selected()
        counts, histograms = _empty_histograms(list(chunk.is_vbf))
        tally = tally_of(histograms, weights, nominal, shifted, source.other_weights())
        for fill in (fill for fill in nominal.fills if fill.histogram in MASS_EDGES):
            counts.view()[counts.axes.index(*fill.labels)] = len(fill.rows), len(fill.rows)

        found = chunk.found
        columns = _described(found) | {name: chunk.jets[name] for name in SOFT_COUNTS}
        columns["weight"] = weights[chunk.chosen]
        columns["vbf_cuts"] = found.preferred(*chunk.is_vbf["cuts"])
        columns |= chunk.scores
        features = ak.to_packed(feature_table(events, chunk.chosen, columns)[chunk.has_boson])
        tally = replace(
            tally,
            histograms={COUNTS: counts} | tally.histograms,
            feature_parts=(features,),
            devices=placement.devices_of(self.taggers, scored=bool(np.any(columns.get("rnn", 0)))),
        )
        return {events.metadata.get("dataset", "signal"): tally}

    def postprocess(self, accumulator: dict[str, Tally]) -> dict[str, Tally]:
        """Return the sums as they are: they are normalised only when read."""
        return accumulator

    def _measure(self, source: Events, shift: Shift) -> _Measured:
        cuts, leptonic = self.cuts, leptonic_boson(source, self.cuts, shift)
        chosen = np.flatnonzero(leptonic.channel != NO_CHANNEL)
        parts = source.jets(chosen)
        jets = ak.concatenate(
            [hadronic.measure_jets(p, leptonic[r], cuts, shift) for r, p in parts]
        )
        flavours = Flavours.of(jets, source, chosen)
        tags = b_tags(jets, flavours, cuts, NOMINAL)
        found = Reconstructed.from_jets(jets, leptonic[chosen], tags, cuts)
        candidates, scores = (found.merged, found.resolved), {}
        is_vbf = {"cuts": [hadronic.passes_vbf_cuts(c.tag_jets, cuts) for c in candidates]}
        taggers = self.taggers
        if self.net:
            soft = self.net.knows_soft_jets and bool(source.layout.particles)
            taggers[-1] = replace(self.net, soft_jets=soft)
        for (method, name), tagger in zip(NETWORKS.items(), taggers, strict=False):
            both = _scores(tagger, found)
            is_vbf[method], scores[name] = list(both >= tagger.threshold), found.preferred(*both)
        return _Measured(leptonic.channel, chosen, jets, flavours, found, is_vbf, scores)


@dataclass(frozen=True)
class _Measured:
    """Every event's channel, and all else for the `chosen` ones, which have one."""

    channel: Ints
    chosen: Ints
    jets: ak.Array
    flavours: Flavours
    found: Reconstructed
    is_vbf: dict[str, list[Bools]]
    """By method, for the merged and the resolved candidate."""
    scores: dict[str, Floats]

    @property
    def has_boson(self) -> Bools:
        return self.found.merged.found | self.found.resolved.found

    def selected(self) -> Selected:
        steps: dict[str, Floats] = {"all": np.ones(len(self.channel))}
        fills = []
        for leptons, name in enumerate(CHANNELS):
            rows: Ints = np.flatnonzero(self.has_boson & (self.found.leptonic.channel == leptons))
            steps[name] = 1.0 * (self.channel == leptons)
            steps[f"{name}_boson"] = np.zeros(len(self.channel))
            steps[f"{name}_boson"][self.chosen[rows]] = 1
            fills += [
                Fill(
                    f"{network}_score", (name,), self.chosen[rows], np.ones(len(rows)), score[rows]
                )
                for network, score in self.scores.items()
            ]
        for method, selection in itertools.product(self.is_vbf, SELECTIONS):
            for region, rows, share, mass in self.found.categorise(selection, *self.is_vbf[method]):
                if len(rows):
                    labels = method, selection, region.name
                    fills.append(Fill(region.histogram, labels, self.chosen[rows], share, mass))
        return Selected(steps, fills)


def _scores(tagger: VbfRNN | VbfNet, events: Reconstructed) -> Floats:
    """Return candidates x events, from one call on those candidates that exist."""
    candidates = events.merged, events.resolved
    found = np.stack([candidate.found for candidate in candidates])
    scores, jets = np.zeros(found.shape), ak.concatenate([c.tag_jets[c.found] for c in candidates])
    if isinstance(tagger, VbfRNN):
        scores[found] = tagger(jets).to_numpy()
    else:
        pairs = [(events.leptonic.boson[c.found], c.boson[c.found]) for c in candidates]
        bosons = {
            name: np.hstack([[getattr(boson, name) for boson in pair] for pair in pairs]).T
            for name in ("pt", "eta", "phi")
        }
        soft = ak.concatenate([c.soft_jets[c.found] for c in candidates])
        scores[found] = tagger(ak.concatenate([jets, soft], axis=1), ak.zip(bosons)).to_numpy()
    return scores


def _described(found: Reconstructed) -> dict[str, Any]:
    """Return the features of each event's large jet or, if it has none, of its dijet."""
    merged, resolved, is_merged = found.merged, found.resolved, found.merged.found
    columns = {
        "leptons": found.leptonic.channel,
        "merged": is_merged,
        "pair_mass": found.preferred(merged.pair_mass, resolved.pair_mass),
        "d2": found.preferred(found.d2, np.nan),
    }
    rows = np.arange(len(is_merged)) + len(is_merged) * ~is_merged
    tag_jets = ak.concatenate([merged.tag_jets, resolved.tag_jets])[rows]
    soft_jets = ak.concatenate([merged.soft_jets, resolved.soft_jets])[rows]
    for name in MOMENTUM:
        columns[f"leptonic_{name}"] = getattr(found.leptonic.boson, name)
        columns[f"hadronic_{name}"] = found.preferred(
            getattr(merged.boson, name), getattr(resolved.boson, name)
        )
        columns[f"tag_jet_{name}"] = tag_jets[name]
        columns[f"soft_jet_{name}"] = soft_jets[name]
    return columns


def _empty_histograms(methods: list[str]) -> tuple[Any, dict[str, Histogram]]:
    """Return that of the `COUNTS`, and the others."""
    every = {region.name: region for selection in SELECTIONS for region in regions(selection)}
    outer = [
        hist.axis.StrCategory(methods, name="method", overflow=False),
        hist.axis.StrCategory(SELECTIONS, name="selection", overflow=False),
    ]
    histograms = {}
    for name, edges in MASS_EDGES.items():
        own = region_axis(region.name for region in every.values() if region.histogram == name)
        label = f"{'Transverse mass' if name.startswith('0') else 'Mass'} of the two bosons [GeV]"
        mass_axis = hist.axis.Variable(edges, name="mass", label=label)
        histograms[name] = hist.Hist(*outer, own, mass_axis, storage=hist.storage.Weight())
    for network in (name for method, name in NETWORKS.items() if method in methods):
        axis = hist.axis.Regular(50, 0, 1, name="score", label=f"VBF score of the {network}")
        histograms[f"{network}_score"] = by_region(CHANNELS, axis)
    return hist.Hist(*outer, region_axis(every), storage=hist.storage.Weight()), histograms
