"""Figures 2 to 4: the taggers on single jets."""

import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from coffea_recast.recast.plots import figure_of
from coffea_recast.recast.validation.table import Row
from coffea_recast.taggers import bdt, trees
from coffea_recast.taggers.compiled import Floats
from coffea_recast.taggers.performance import Scores, spectrum_weights

Columns = Mapping[str, Floats]
"""A sample's pT, mass, tau32 and CNN score."""

MASSES = (70, 90, 100, 125, 150)
FILTERS = (8, 16, 32, 64)
_EFFICIENCIES = np.linspace(0.1, 1, 91)
_PT_SLICES = (180, 220, 260, 320, 400, 1000)
_TILTS = (3, -3)  # powers of pT, which make the background's spectrum harder and softer


@dataclass(frozen=True)
class Pair:
    """A signal and its background, scored by one network."""

    signal: Columns
    background: Columns
    training: str = ""
    """How long the network was trained."""

    @property
    def size(self) -> str:
        """The numbers of jets."""
        return f"{len(self.signal['pt']):,} + {len(self.background['pt']):,} jets"

    def scores(self, name: str = "cnn", tilt: float = 0) -> Scores:
        """Return a column, with the background weighted to the signal's spectrum times pT^tilt."""
        pt, sign = self.background["pt"], -1 if name == "tau32" else 1
        weight = spectrum_weights(self.signal["pt"], pt) * pt**tilt
        return Scores(sign * self.signal[name], sign * self.background[name], weight)

    def combined(self, inputs: str) -> Scores:
        """Train the paper's BDT on each half of the jets, and score the other half."""
        weight, count = self.scores().weight, len(self.signal["pt"])
        sample = trees.Sample.joined([self.signal, self.background], [np.ones(count), weight])
        halves = np.arange(len(sample.weight)) % 2
        scores, _ = trees.cross_validate(
            sample.only(inputs.split("_")), halves, learning_rate=bdt.LEARNING_RATE
        )
        return Scores(scores[:count], scores[count:], weight)

    def between(self, low: float, high: float) -> Pair:
        """Keep the jets of this range of pT."""
        signal, background = (
            {
                name: column[(low <= jets["pt"]) & (jets["pt"] < high)]
                for name, column in jets.items()
            }
            for jets in (self.signal, self.background)
        )
        return Pair(signal, background, self.training)


Scored = Callable[[str, str, int], Pair]
"""Takes a network's name, such as "wide-16", the test sample's reach in eta, and its mass."""


def figure_2(scored: Scored) -> tuple[Figure, list[Row]]:
    """Compare numbers of filters, and central with wide samples."""
    sizes = {f"{n} filters": scored(f"wide-{n}", "wide", 100) for n in FILTERS}
    reaches = {
        f"trained {trained}, tested {tested}": scored(f"{trained}-16", tested, 100)
        for trained, tested in itertools.product(("central", "wide"), repeat=2)
    }
    figure, rows = figure_of("Figure 2: filters, and the range in eta (16 filters)", 10, 4), []
    says = iter(
        [
            *("slightly worse", "equal to 64", "equal to 64", "about 100"),
            *("the best", "does not work", "slightly below the best", "about 100"),
        ]
    )
    for axes, pairs in zip(figure.subplots(1, 2), (sizes, reaches), strict=True):
        _curves(axes, {name: pair.scores() for name, pair in pairs.items()})
        for name, pair in pairs.items():
            row = _row(f"CNN, {name}", next(says), pair.scores(), pair)
            rows.append(row._replace(sample=f"{row.sample}; {pair.training}"))
    return figure, rows


def figure_3(scored: Scored) -> tuple[Figure, list[Row]]:
    """Compare the full CNN with tau32 and with the BDTs, and vary the pT spectra."""
    pair = scored("wide-64", "wide", 100)
    curves = {
        "tau32": ("a few times below the CNN", pair.scores("tau32")),
        "tau32 + mass": ("similar to the CNN", pair.combined("tau32_mass")),
        "CNN": ("about 100", pair.scores()),
        "CNN + tau32": ("similar to the CNN", pair.combined("cnn_tau32")),
        "CNN + mass": ("a few times the CNN", pair.combined("cnn_mass")),
    }
    figure = figure_of("Figure 3: methods", 5.5, 4)
    _curves(figure.add_subplot(), {name: scores for name, (_, scores) in curves.items()})
    rows = [_row(name, *curve, pair) for name, curve in curves.items()]
    generated = Scores(
        pair.signal["cnn"], pair.background["cnn"], np.ones(len(pair.background["pt"]))
    )
    rows.append(_row("CNN, spectra as generated", "", generated, pair))
    rows += [_row(f"CNN, QCD spectrum times pT^{n}", "", pair.scores(tilt=n), pair) for n in _TILTS]
    for low, high in itertools.pairwise(_PT_SLICES):
        part = pair.between(low, high)
        rows.append(_row(f"CNN, pT {low} to {high} GeV", "", part.scores(), part))
    return figure, rows


def figure_4(scored: Scored) -> tuple[Figure, list[Row]]:
    """Apply the CNN for 100 GeV to other masses, alone and with a BDT for each mass."""
    pairs = {mass: scored("wide-64", "wide", mass) for mass in MASSES}
    figure, rows = figure_of("Figure 4: neutralino masses", 10, 4), []
    for axes, name in zip(figure.subplots(1, 2), ("CNN", "CNN + mass"), strict=True):
        curves = {
            m: p.scores() if name == "CNN" else p.combined("cnn_mass") for m, p in pairs.items()
        }
        _curves(axes, {f"{mass} GeV": scores for mass, scores in curves.items()})
        axes.set_title(name)
        for mass in (mass for mass in MASSES if mass != 100):
            alone = "near that of 100 GeV" if 90 <= mass <= 125 else "lower"
            says = alone if name == "CNN" else "mildly dependent"
            rows.append(_row(f"{name}, neutralino of {mass} GeV", says, curves[mass], pairs[mass]))
    return figure, rows


def _curves(axes: Axes, curves: dict[str, Scores]) -> None:
    for label, scores in curves.items():
        axes.plot(_EFFICIENCIES, scores.rejection(_EFFICIENCIES), label=label)
    axes.set(xlabel="Signal efficiency", ylabel="QCD rejection", yscale="log", xlim=(0.1, 1))
    axes.grid(alpha=0.3)
    axes.legend(frameon=False)


def _row(name: str, paper: str, scores: Scores, pair: Pair) -> Row:
    ours = f"{scores.rejection():.1f} ± {scores.rejection_error():.1f}"
    return Row(f"Rejection at 50%: {name}", paper, ours, pair.size)
