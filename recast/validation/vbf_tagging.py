"""Figures 7 and 8 of the paper on the VBF network: its scores, and its efficiencies."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import awkward as ak
import numpy as np
from matplotlib.figure import Figure

from coffea_recast.processors.processed import Processed
from coffea_recast.recast.plots import figure_of
from coffea_recast.recast.validation.table import Row, lines
from coffea_recast.taggers.compiled import Bools, Floats
from coffea_recast.taggers.performance import Scores

_VBF = "VBF, spin 0"
_OTHERS = {"scalar": "ggF, spin 0", "wprime": "DY, spin 1", "graviton": "ggF, spin 2"}
_COLOURS = dict(zip((_VBF, *_OTHERS.values()), ("C3", "black", "C0", "C2"), strict=True))
_LEPTONS = {"vvqq": 0, "lvqq": 1, "llqq": 2}
_FEWEST_EVENTS = 100
_RESAMPLES = 100
# The thesis's VBF efficiencies with the network and with the cuts: github.com/tashwoods/thesis2.
_WOODS = {700: (0.36, 0.30), 1000: (0.41, 0.30), 2000: (0.45, 0.23)}


@dataclass(frozen=True)
class Tagged:
    """Unweighted events with a boson candidate."""

    score: Floats
    passes_cuts: Bools


Samples = dict[tuple[str, float, int], Tagged]
"""By production and spin, mass, and number of leptons."""


def samples(processed: Sequence[Processed]) -> Samples:
    """Take each dataset's events in the channel of its own final state."""
    found = {}
    for one in processed:
        about, events = one.dataset.metadata, one.tally.features()
        leptons = _LEPTONS[str(about.final_state)]
        events = events[events.leptons == leptons]
        kind = _VBF if about.production == "VBF" else _OTHERS[str(about.resonance)]
        columns = (ak.to_numpy(events[name]) for name in ("rnn", "vbf_cuts"))
        found[kind, about.mass or 0, leptons] = Tagged(*columns)
    return found


def figure_7(events: Samples, threshold: float) -> tuple[Figure, list[Row]]:
    """Draw the scores of each production and spin, at 1 TeV and with two leptons."""
    figure = figure_of("Figure 7: two leptons, 1 TeV", 6, 4)
    axes, rows = figure.add_subplot(), []
    for kind, colour in _COLOURS.items():
        own = events[kind, 1000, 2]
        axes.stairs(*np.histogram(own.score, 20, (0, 1), density=True), color=colour, label=kind)
        if kind != _VBF:
            vbf = events[_VBF, 1000, 2]
            sample = f"{len(vbf.score)} + {len(own.score)} events, less those with no jet"
            rows.append(
                Row(f"AUC against {kind}", "0.85 to 0.90", _text(*auc(vbf, own), 3), sample)
            )
    axes.axvline(threshold, color="grey", linestyle=":", label="Threshold")
    axes.set(xlabel="VBF score", ylabel="Density", yscale="log")
    axes.legend(frameon=False)
    return figure, rows


def figure_8(events: Samples, threshold: float) -> tuple[Figure, list[Row]]:
    """Draw the share of each signal that is called VBF, with all channels together."""
    figure = figure_of("Figure 8: the share of events in the VBF category", 7, 4.4)
    axes, masses = figure.add_subplot(), sorted({mass for _, mass, _ in events})
    for kind, colour in _COLOURS.items():
        pooled = [_pooled(events, kind, mass) for mass in masses]
        shares, errors = np.transpose([_share(one.score >= threshold) for one in pooled])
        axes.errorbar(masses, shares, errors, color=colour, marker=".", label=kind)
        by_cuts = [_share(one.passes_cuts)[0] for one in pooled]
        axes.plot(
            masses, by_cuts, "--", color=colour, label="The older cuts" if kind == _VBF else None
        )
    axes.set(xlabel="Resonance mass [GeV]", ylabel="Efficiency", ylim=(0, 0.8))
    axes.legend(frameon=False, ncols=2)
    rows = []
    for mass in masses:
        vbf, ggf = (_pooled(events, kind, mass) for kind in (_VBF, _OTHERS["scalar"]))
        sample = f"{len(vbf.score)} + {len(ggf.score)} events"
        if mass in _WOODS:
            says = "{:.2f} / {:.2f} (Woods)".format(*_WOODS[int(mass)])
            ours = " / ".join(_text(*_share(x)) for x in (vbf.score >= threshold, vbf.passes_cuts))
            rows.append(Row(f"VBF efficiency at {mass:g} GeV: RNN / cuts", says, ours, sample))
        gain, error = _bootstrap(vbf, ggf)[1]
        quantity = f"RNN over cuts at equal ggF efficiency, {mass:g} GeV"
        rows.append(Row(quantity, "1.1 at low mass to 1.6 at high", _text(gain, error), sample))
    return figure, rows


def efficiency_table(events: Samples, threshold: float) -> str:
    """Return a Markdown row for each mass and channel that has enough events."""
    header = ["GeV", "leptons", "AUC, spin 0 / 1 / 2", "VBF kept", "ggF or DY kept, spin 0 / 1 / 2"]
    header += ["cuts: VBF", "cuts: ggF", "VBF kept at the cuts' ggF"]
    rows = [header, ["---"] * len(header)]
    for mass, leptons in sorted({key[1:] for key in events}):
        vbf, *others = (events[kind, mass, leptons] for kind in _COLOURS)
        if min(len(one.score) for one in (vbf, *others)) >= _FEWEST_EVENTS:
            cells = [f"{mass:g}", str(leptons), " / ".join(_short(*auc(vbf, o)) for o in others)]
            cells.append(_short(*_share(vbf.score >= threshold)))
            cells.append(" / ".join(_short(*_share(o.score >= threshold)) for o in others))
            cells += [_short(*_share(one.passes_cuts)) for one in (vbf, others[0])]
            rows.append([*cells, _short(*_bootstrap(vbf, others[0])[0])])
    return lines(rows)


def auc(vbf: Tagged, other: Tagged) -> tuple[float, float]:
    """Return the area under the ROC curve of the events with a jet, and its error."""
    signal, background = (one.score[one.score > 0] for one in (vbf, other))
    return Scores(signal, background, np.ones(len(background))).auc()


def _pooled(events: Samples, kind: str, mass: float) -> Tagged:
    parts = [one for key, one in events.items() if key[:2] == (kind, mass)]
    columns = zip(*((one.score, one.passes_cuts) for one in parts), strict=True)
    return Tagged(*map(np.concatenate, columns))


def _share(passing: Bools) -> tuple[float, float]:
    events = max(len(passing), 1)
    share = passing.sum() / events
    return float(share), math.sqrt(max(share * (1 - share), 1 / events) / events)


def _bootstrap(vbf: Tagged, other: Tagged) -> list[tuple[float, float]]:
    """Return the VBF efficiency at the cuts' ggF efficiency, and its ratio to the cuts' own."""

    def measured(ours: Tagged, theirs: Tagged) -> tuple[float, float]:
        cut = np.quantile(theirs.score, 1 - theirs.passes_cuts.mean())
        kept = float(np.mean(ours.score > cut))
        return kept, kept / max(float(ours.passes_cuts.mean()), 1e-9)

    def drawn(one: Tagged) -> Tagged:
        rows = rng.integers(len(one.score), size=len(one.score))
        return Tagged(one.score[rows], one.passes_cuts[rows])

    rng = np.random.default_rng(0)
    spread = np.std([measured(drawn(vbf), drawn(other)) for _ in range(_RESAMPLES)], axis=0)
    return list(zip(measured(vbf, other), spread.tolist(), strict=True))


def _text(value: float, error: float, digits: int = 2) -> str:
    return f"{value:.{digits}f} ± {error:.{digits}f}"


def _short(value: float, error: float) -> str:
    """Write 0.123 ± 0.004 as 0.123(4)."""
    return f"{value:.3f}({1000 * error:.0f})"
