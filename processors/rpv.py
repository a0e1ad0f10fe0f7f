"""The search for gluinos with R-parity violating decays: arXiv:1805.10730, section IV."""

from dataclasses import dataclass, replace
from typing import Any

import awkward as ak
import hist
import numpy as np
from coffea.processor import ProcessorABC

from coffea_recast.processors import placement
from coffea_recast.processors.activity import soft_counts
from coffea_recast.processors.filling import Fill, Selected, tally_of
from coffea_recast.processors.flavour import TagRates, any_tag_probability, tag_kinds, tag_rate
from coffea_recast.processors.formats.events import Events
from coffea_recast.processors.formats.jets import Trimming
from coffea_recast.processors.formats.layout import Needs
from coffea_recast.processors.formats.objects import MOMENTUM
from coffea_recast.processors.search import Counts, Search
from coffea_recast.processors.summed_image import summed_image
from coffea_recast.processors.systematics import NOMINAL, Shift, Systematics, varied_column
from coffea_recast.processors.tally import Tally, by_region, feature_table, leading
from coffea_recast.taggers import GluinoNet, NeutralinoCNN, NeutralinoNet, tau32
from coffea_recast.taggers.compiled import Bools, Floats, Ints
from coffea_recast.taggers.neutralino_net import score_of

# Yields: Table 1 of the paper. It names no signal uncertainties, so these are from an ATLAS
# analyst's working files, github.com/btamadio/LimitSetting.
RPV_SEARCH = Search(
    name="rpv",
    citation="ATLAS-CONF-2016-057, as recast in arXiv:1805.10730",
    sqrt_s=13000,
    luminosity_ifb=14.8,
    counts={
        "4jSR": Counts(122, 151, (15, 17, 20), signal_uncertainty=0.23),
        "4jSRb1": Counts(46, 61, (10, 6, 12), signal_uncertainty=0.24),
        "5jSR": Counts(64, 51.4, (7.7, 7.2, 6.5), signal_uncertainty=0.27),
        "5jSRb1": Counts(30, 18.2, (4.2, 2.5, 3.0), signal_uncertainty=0.27),
    },
    caveat=(
        "For light neutralinos, arXiv:1805.10730 has 0.6 of our sensitivity in 4jSRb1. Its decay "
        "flavours or its likelihood could explain that, but it states neither: see "
        "docs/departures.md of coffea-recast before you quote a limit."
    ),
)
SHARED_STEPS = ("all", "four_jets", "leading_pt", "delta_eta")
"""Those of the cutflow that come before the regions."""
TAGGER_REGION = "4jSRb1"
"""The region that the paper's event BDTs start from."""
TAGGER_WEIGHT = f"weight_{TAGGER_REGION}"
TAGGER_INPUTS = ("jet_cnn", "jet_mass", "jet_tau32")
EVENT_LOGITS = "event_logits"
"""The feature with the event classifier's logit under each of its hypotheses."""
IMAGE = "best_jet_image"
"""The histogram that adds up the best-scored jet's image over the taggers' region."""


@dataclass(frozen=True)
class Region:
    """A signal region's own cuts."""

    name: str
    min_jets: int
    min_total_mass: float
    needs_b_tag: bool


@dataclass(frozen=True)
class RpvCuts:
    """The selection, in the paper's order. Momenta and masses are in GeV."""

    large_radius: float = 1.0
    subjet_radius: float = 0.2
    subjet_pt_fraction: float = 0.05
    large_min_pt: float = 200
    large_max_eta: float = 2.0
    leading_min_pt: float = 440
    small_radius: float = 0.4
    small_min_pt: float = 50
    small_max_eta: float = 2.5
    tag_rates: TagRates = TagRates(bottom=0.70, charm=0.15, light=0.008)  # noqa: RUF009 (frozen)
    max_delta_eta: float = 1.4
    regions: tuple[Region, ...] = (
        Region("4jSR", min_jets=4, min_total_mass=800, needs_b_tag=False),
        Region("4jSRb1", min_jets=4, min_total_mass=800, needs_b_tag=True),
        Region("5jSR", min_jets=5, min_total_mass=600, needs_b_tag=False),
        Region("5jSRb1", min_jets=5, min_total_mass=600, needs_b_tag=True),
    )
    scored_min_pt: float = 100


_SUMMED_JETS = 4  # an event needs this many, and their masses make the total jet mass
_PRESELECTION = SHARED_STEPS[-1]
_ALL_REGIONS = "preselection"  # as histograms call it
_SHIFTED_FEATURES = (*TAGGER_INPUTS, EVENT_LOGITS)
_BEST_PARTICLES = "best_jet_particles"
_VARIABLES = ("n_jets", "leading_pt", "delta_eta", "total_mass")

_EVENT_AXES = (
    hist.axis.Regular(40, 0, 2000, name="total_mass", label="Total jet mass [GeV]"),
    hist.axis.Regular(6, 3.5, 9.5, name="n_jets", label="Large jets"),
    hist.axis.Regular(32, 400, 2000, name="leading_pt", label="Leading large jet's pT [GeV]"),
    hist.axis.Regular(14, 0, 1.4, name="delta_eta", label="Gap in eta of the two leading jets"),
)
_BEST_JET_AXES = (
    hist.axis.Regular(20, 0, 1, name="cnn", label="Highest CNN score"),
    hist.axis.Regular(30, 0, 600, name="mass", label="Mass of the CNN's best jet [GeV]"),
    hist.axis.Regular(20, 0, 1, name="tau32", label="tau32 of the CNN's best jet"),
)


class RpvProcessor(ProcessorABC):  # type: ignore[misc]
    """Selects events of any format, under any schema: `{dataset: Tally}`.

    Args:
        taggers: Whether to score the jets of signal-region events.
        cnn: The tagger to use instead of the default `NeutralinoCNN`.
        net: Likewise for `NeutralinoNet`.
        classifier: Likewise for `GluinoNet`. The default one serves the default `net` only.
        trimmed: Whether to score the jets after trimming too.
        cuts: The selection. Only the default is compared with the published counts.
        systematics: The variations to fill as well.
    """

    def __init__(
        self,
        *,
        taggers: bool = True,
        cnn: NeutralinoCNN | None = None,
        net: NeutralinoNet | None = None,
        classifier: GluinoNet | None = None,
        trimmed: bool = False,
        cuts: RpvCuts | None = None,
        systematics: Systematics | None = None,
    ) -> None:
        device = placement.device_among(cnn, net, classifier)
        self.cnn = (cnn or NeutralinoCNN.load(device=device)) if taggers else None
        self.net = (net or NeutralinoNet.load(device=device)) if taggers else None
        self.classifier = _classifier_for(self.net, classifier, device) if self.net else None
        self.trimmed = trimmed
        self.cuts = cuts or RpvCuts()
        self.systematics = systematics or Systematics()

    @property
    def taggers(self) -> list[placement.Tagger]:
        """Those in use."""
        return [tagger for tagger in (self.cnn, self.net, self.classifier) if tagger]

    @property
    def models(self) -> dict[str, str]:
        """The hash of each tagger in use."""
        return placement.models_of(self.taggers)

    @property
    def settings(self) -> dict[str, Any]:
        """All that decides a chunk's result, beside the code."""
        return placement.settings_of(self, self.taggers) | {"trimmed": self.trimmed}

    @property
    def wants_gpu(self) -> bool:
        """Whether a cluster's GPU workers are to get the work."""
        return placement.wants_gpu(self.taggers)

    def needs(self, role: str) -> Needs:
        """Say what is read from a dataset of this role."""
        return Needs(
            charge=self.cnn is not None,
            constituents=self.cnn is not None,
            is_data=role == "data",
            tag_efficiency=self.cuts.tag_rates.bottom,
            variations=self.systematics.generator,
            overlap_removal=False,  # the search defines no leptons
        )

    def process(self, events: ak.Array) -> dict[str, Tally]:
        """Apply the selection to one chunk."""
        role = events.metadata.get("role", "signal")
        source = Events.of(events, self.needs(role))
        systematics = Systematics() if role == "data" else self.systematics
        chunk = self._measure(source, [NOMINAL, *systematics.jet_shifts])
        selected = {
            shift.name: self._select(chunk, shift)
            for shift in (*chunk.variables, *systematics.tag_shifts)
        }
        nominal, weights, others = selected.pop(""), source.weights(), source.other_weights()
        regions = [region.name for region in self.cuts.regions]
        histograms = {axis.name: by_region([_ALL_REGIONS, *regions], axis) for axis in _EVENT_AXES}
        if self.cnn:
            histograms |= {f"best_jet_{a.name}": by_region(regions, a) for a in _BEST_JET_AXES}
        tally = tally_of(histograms, weights, nominal, selected, others)

        columns = {"weight": weights} | {f"weight_{r}": weights * nominal.steps[r] for r in regions}
        columns |= chunk.variables[NOMINAL]
        if self.cnn and TAGGER_REGION in regions:
            varied = {name: weights * one.steps[TAGGER_REGION] for name, one in selected.items()}
            varied |= {name: w * nominal.steps[TAGGER_REGION] for name, w in others.items()}
            columns |= {varied_column(name, TAGGER_WEIGHT): w for name, w in varied.items()}
            best = chunk.scored[NOMINAL][_BEST_PARTICLES]
            own = columns[TAGGER_WEIGHT][chunk.chosen].repeat(ak.to_numpy(ak.num(best)))
            tally.histograms[IMAGE] = summed_image(ak.flatten(best), own)
        features: dict[str, Any] = {name: values[chunk.chosen] for name, values in columns.items()}
        for shift, scored in chunk.scored.items():
            names = [n for n in scored.fields if shift == NOMINAL or n.endswith(_SHIFTED_FEATURES)]
            features |= {varied_column(shift.name, name): scored[name] for name in names}
        features.pop(_BEST_PARTICLES, None)
        table = feature_table(events, chunk.chosen, features)
        has_scores = bool(self.cnn and ak.count(table["jet_cnn"]))
        devices = placement.devices_of(self.taggers, scored=has_scores)
        dataset = events.metadata.get("dataset", "signal")
        return {dataset: replace(tally, feature_parts=(table,), devices=devices)}

    def postprocess(self, accumulator: dict[str, Tally]) -> dict[str, Tally]:
        """Return the sums as they are: they are normalised only when read."""
        return accumulator

    def _measure(self, source: Events, shifts: list[Shift]) -> _Measured:
        """Cluster once, and go on with the events that pass under any of the shifts."""
        cuts, most = self.cuts, max(shift.energy for shift in shifts)
        parts: list[dict[Shift, Floats]] = []
        passing, small, scored = [], [], []
        for _, part in source.jets():
            large = part.groomed(
                cuts.large_radius, cuts.large_min_pt / most, self._trimming, at_least=_SUMMED_JETS
            )
            parts.append({shift: self._large_jet_variables(large, shift) for shift in shifts})
            passing.append(np.any([*map(self._in_any_region, parts[-1].values())], axis=0))
            survivors = part[passing[-1]]
            jets = survivors.small(cuts.small_radius, cuts.small_min_pt / most)
            jets = ak.zip({field: jets[field] for field in ("pt", "eta", "phi")})
            small.append(jets[abs(jets.eta) < cuts.small_max_eta])
            if self.cnn and self.net:
                whole = survivors.whole(cuts.large_radius, cuts.scored_min_pt / most)
                soft = soft_counts(survivors.particles)
                scored.append(
                    {s: ak.Array(soft | self._scored(whole, s, self.cnn, self.net)) for s in shifts}
                )
        chosen, jets = np.flatnonzero(np.concatenate(passing)), ak.concatenate(small)
        return _Measured(
            {s: _named(np.concatenate([part[s] for part in parts], axis=1)) for s in shifts},
            chosen,
            jets.pt,
            tag_kinds(jets, source, chosen),
            {s: ak.concatenate([part[s] for part in scored]) for s in shifts if scored},
        )

    def _select(self, chunk: _Measured, shift: Shift) -> Selected:
        """Apply the cuts under one shift. One of the b tags has the nominal jets."""
        jets = shift if shift in chunk.variables else NOMINAL
        variables, chosen = chunk.variables[jets], chunk.chosen
        kinds = chunk.tag_kinds[chunk.small_pt * shift.energy > self.cuts.small_min_pt]
        tagged = np.zeros(len(variables["n_jets"]))
        tagged[chosen] = any_tag_probability(tag_rate(kinds, self.cuts.tag_rates, shift))
        steps = {name: 1.0 * passing for name, passing in self._shared_steps(variables).items()}
        regions = {
            region.name: self._in_region(variables, region)
            * (tagged if region.needs_b_tag else 1.0)
            for region in self.cuts.regions
        }
        fills = []
        for name, share in ({_ALL_REGIONS: steps[_PRESELECTION]} | regions).items():
            rows = np.flatnonzero(share)
            fills += [Fill(v, (name,), rows, share[rows], variables[v][rows]) for v in variables]
        if chunk.scored:
            scored = chunk.scored[jets]
            has_score = ak.to_numpy(ak.num(scored["jet_cnn"])) > 0
            for axis in _BEST_JET_AXES:
                rows, best = chosen[has_score], leading(scored[f"jet_{axis.name}"], 1)[0, has_score]
                histogram = f"best_jet_{axis.name}"
                fills += [Fill(histogram, (r,), rows, p[rows], best) for r, p in regions.items()]
        return Selected(steps | regions, fills)

    def _large_jet_variables(self, jets: ak.Array, shift: Shift) -> Floats:
        """Measure the groomed large jets. All `_VARIABLES` are 0 in events with too few."""
        enough = ak.to_numpy(ak.num(jets)) >= _SUMMED_JETS
        pt, eta, mass = (jets[field][enough] for field in ("pt", "eta", "mass"))
        accepted = (pt * shift.energy > self.cuts.large_min_pt) & (
            abs(eta) < self.cuts.large_max_eta
        )
        order = ak.argsort(pt[accepted], ascending=False)
        pt, eta, mass = (leading(x[accepted][order], _SUMMED_JETS) for x in (pt, eta, mass))
        n_jets, total_mass = (
            ak.to_numpy(ak.num(order)),
            mass.sum(axis=0) * shift.energy * shift.mass,
        )
        variables = np.zeros((len(_VARIABLES), len(jets)))
        variables[:, enough] = n_jets, pt[0] * shift.energy, abs(eta[0] - eta[1]), total_mass
        return variables

    def _shared_steps(self, variables: dict[str, Floats]) -> dict[str, Bools]:
        four_jets = variables["n_jets"] >= _SUMMED_JETS
        leading_pt = four_jets & (variables["leading_pt"] > self.cuts.leading_min_pt)
        central = leading_pt & (variables["delta_eta"] < self.cuts.max_delta_eta)
        passing = np.ones_like(four_jets), four_jets, leading_pt, central
        return dict(zip(SHARED_STEPS, passing, strict=True))

    def _in_region(self, variables: dict[str, Floats], region: Region) -> Bools:
        """Apply all of a region's cuts but the b tag."""
        return (
            self._shared_steps(variables)[_PRESELECTION]
            & (variables["n_jets"] >= region.min_jets)
            & (variables["total_mass"] > region.min_total_mass)
        )

    def _in_any_region(self, variables: Floats) -> Bools:
        regions = [self._in_region(_named(variables), region) for region in self.cuts.regions]
        return np.asarray(np.any(regions, axis=0))

    def _scored(
        self, whole: ak.Array, shift: Shift, cnn: NeutralinoCNN, net: NeutralinoNet
    ) -> dict[str, Any]:
        """Describe the large jets, by the falling CNN score of the untrimmed, and classify them."""
        whole = shift.large_jets(whole[whole["pt"] * shift.energy > self.cuts.scored_min_pt])
        kinds = {"jet": whole, **({"trimmed_jet": self._trimming(whole)} if self.trimmed else {})}
        columns: dict[str, ak.Array] = {}
        for kind, jets in kinds.items():
            columns |= {f"{kind}_{field}": jets[field] for field in MOMENTUM}
            columns[f"{kind}_tau32"] = tau32(jets["constituents"])
            columns[f"{kind}_cnn"] = cnn(jets["constituents"])
        columns["jet_log_ratios"] = net.log_ratios(whole["constituents"])
        columns["jet_net"] = score_of(columns["jet_log_ratios"])
        order = ak.argsort(columns["jet_cnn"], ascending=False)
        found: dict[str, Any] = {name: values[order] for name, values in columns.items()}
        if shift == NOMINAL:
            found[_BEST_PARTICLES] = ak.to_packed(whole["constituents"][order[:, :1]])
        if self.classifier:
            found[EVENT_LOGITS] = self.classifier.logits(scored_jets(found), net)
        return found

    @property
    def _trimming(self) -> Trimming:
        return Trimming(self.cuts.subjet_radius, self.cuts.subjet_pt_fraction)


@dataclass(frozen=True)
class _Measured:
    """A chunk's variables under each shift of the jets, and more on the `chosen` events."""

    variables: dict[Shift, dict[str, Floats]]
    chosen: Ints
    small_pt: ak.Array
    tag_kinds: ak.Array
    scored: dict[Shift, ak.Array]


def scored_jets(features: Any) -> ak.Array:
    """Return the jets of a feature table as the event classifier takes them."""
    return ak.zip({n: features[f"jet_{n}"] for n in (*MOMENTUM, "log_ratios")}, depth_limit=2)


def _classifier_for(
    net: NeutralinoNet, given: GluinoNet | None, device: str | None
) -> GluinoNet | None:
    classifier = given or GluinoNet.load(device=device)
    if given:
        given.check(net)
    return classifier if classifier.suits(net) else None


def _named(variables: Floats) -> dict[str, Floats]:
    return dict(zip(_VARIABLES, variables, strict=True))
