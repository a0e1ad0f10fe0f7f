"""Figure 10 of the paper on the VBF network, and the search's limits and acceptance."""

import math
from collections.abc import Sequence
from typing import Any

from matplotlib.figure import Figure

from coffea_recast.processors.diboson.cuts import DIBOSON_SEARCH
from coffea_recast.processors.diboson.regions import MASS_EDGES, Region, regions, selection_for
from coffea_recast.processors.processed import Processed
from coffea_recast.recast.diboson import theory
from coffea_recast.recast.diboson.plots import signal_region
from coffea_recast.recast.diboson.signals import Resonance
from coffea_recast.recast.diboson.spectra import Spectrum
from coffea_recast.recast.diboson.templates import Templates
from coffea_recast.recast.plots import figure_of
from coffea_recast.recast.scan_plots import with_legend
from coffea_recast.recast.summary import FB_PER_PB
from coffea_recast.recast.validation.table import Row

_MASS = 2000
_DRAWN = (
    (Region(2, "ggf", "sr", "hp", tagged=False), "ggF"),
    (Region(1, "ggf", "sr", "hp"), "ggF"),
    (Region(2, "vbf", "sr", "hp"), "VBF"),
    (Region(1, "vbf", "sr", "hp"), "VBF"),
)
_WOODS_SIGNALS = {"wprime": "DY_Wprime_WZ", "graviton": "ggF_graviton_WW"}


def figure_10(
    scan: dict[str, Any], resonances: Sequence[Processed], acceptance: Sequence[Processed]
) -> tuple[Figure, list[Row]]:
    """Draw four signal regions with a scalar at its expected limit. Compare limits with ATLAS."""
    figure = figure_of(f"Figure 10: the shipped background, and a scalar of {_MASS} GeV", 11, 7.5)
    per_pb = FB_PER_PB * DIBOSON_SEARCH.luminosity_ifb
    backgrounds = Templates.shipped().spectra("rnn", "VV", smooth=True)
    for position, (region, production) in enumerate(_DRAWN, start=1):
        points = scan["curves"][f"scalar_{production}_WW_ZZ"]["points"]
        point = next(point for point in points if point["mass"] == _MASS)
        signal = Resonance.of([one for one in resonances if one.dataset.name in point["datasets"]])
        parts = {kind: own[region] * per_pb for kind, own in backgrounds.items()}
        bins = {
            "edges": MASS_EDGES[region.histogram],
            "background": {kind: part.values for kind, part in parts.items()},
            "background_error": Spectrum.total(parts.values()).errors,
            "signal_per_pb": signal.spectra("rnn")[region].values * per_pb,
        }
        limit_pb = point["limits"]["rnn"]["xsec_expected_pb"] or 0
        signal_region(figure.add_subplot(2, 2, position), region.name, bins, limit_pb, None)
    return with_legend(figure), [*_limits(scan), *map(_acceptance, acceptance)]


def _limits(scan: dict[str, Any]) -> list[Row]:
    rows = []
    for name, curve in scan["curves"].items():
        atlas = theory.atlas_expected(curve["resonance"], curve["production"], curve["decays"])
        for point in curve["points"]:
            says = FB_PER_PB * theory.at_mass(atlas, point["mass"]) if atlas else math.nan
            limits = (point["limits"][m]["xsec_expected_pb"] for m in ("best", "rnn", "cuts"))
            ours = " / ".join(f"{FB_PER_PB * x:.3g}" if x else "none" for x in limits)
            fit = point["limits"]["rnn"]["fit"]
            sample = f"signal known to {fit['signal_error']:.1%}" if fit else "no limit"
            quantity = f"Expected limit [fb], best / RNN / cuts: {name}, {point['mass']:g} GeV"
            rows.append(Row(quantity, f"{says:.3g} (ATLAS)", ours, sample))
    return rows


def _acceptance(processed: Processed) -> Row:
    """Compare the share of an unweighted sample that is in a signal region with one lepton."""
    about, tally = processed.dataset.metadata, processed.tally
    selection, events = selection_for(about.decay), int(tally.cutflow.events[0])
    chosen = (r for r in regions(selection) if (r.leptons, r.kind) == (1, "sr"))
    sums: list[Any] = [tally.histograms[r.histogram]["rnn", selection, r.name, sum] for r in chosen]
    share = sum(one.value for one in sums) / events
    error = math.sqrt(share * (1 - share) / events)
    wanted = _WOODS_SIGNALS[str(about.resonance)], about.mass
    table = theory.table("woods_1lep_acceptance_x_efficiency.csv")
    says = next(r["acc_x_eff"] for r in table if (r["signal"], float(r["mass_gev"])) == wanted)
    quantity = f"Acceptance with one electron or muon: {about.resonance}, {about.mass:g} GeV"
    return Row(quantity, f"{says} (Woods)", f"{share:.3f} ± {error:.3f}", f"{events} events")
