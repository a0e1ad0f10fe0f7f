"""A dataset's plots."""

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any, cast

import hist
import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.transforms import ScaledTranslation

from coffea_recast.processors.rpv import IMAGE, TAGGER_REGION
from coffea_recast.processors.tally import Histogram
from coffea_recast.recast import verdicts
from coffea_recast.recast.event_classifier import BEST
from coffea_recast.recast.results import Result
from coffea_recast.recast.summary import shown_cutflow
from coffea_recast.taggers.compiled import Floats

BAND_COLOURS = {2: "#f5d547", 1: "#4fb06d"}
_DATA_MARKERS = {"observed": ("ko", "Observed"), "scaled": ("kD", "Data scaled by simulation")}
_COLUMNS = 4
_FAINTEST = 1e-4


def draw(name: str, result: Result, header: dict[str, Any]) -> Iterator[tuple[str, Figure]]:
    """Yield each figure after its name."""
    summary, histograms = result.summary, dict(result.tally.histograms)
    image, steps = histograms.pop(IMAGE, None), shown_cutflow(summary)
    scale = summary["yield_per_weight"]
    unit = "Expected events" if scale else "Sum of weights"
    bdts = {m: limit["bdt"] for m, limit in summary["limits"].items() if limit.get("bdt")}
    fit = summary["limits"].get(BEST, {}).get("fit")
    panels = 1 + len(histograms) + len(bdts) + bool(fit)
    rows = math.ceil(panels / _COLUMNS)
    figure = _plain_grid(name, _COLUMNS, rows, _estimate_margin_inches(steps))
    empty_panels = (_add_panel(figure, rows, _COLUMNS, index) for index in range(panels))
    cutflow_bars(next(empty_panels), steps, scale or 1, unit)
    named = None
    for histogram in histograms.values():
        regions = [*histogram.axes[0]]
        distribution(next(empty_panels), histogram * (scale or 1), unit, legend=regions != named)
        named = regions
    for method, bdt in bdts.items():
        if (scores := result.classified[method].scores) is not None:
            _event_bdt(next(empty_panels), method, scores, bdt["cuts"])
    if fit:
        _fitted_bins(next(empty_panels), fit, summary)
    yield "selection", figure
    if image is not None and (total := summary["regions"][TAGGER_REGION]["sum_weights"]) > 0:
        yield "images", _images(name, image / total)
    if summary["limits"].get("cuts", {}).get("region"):
        observed = bool(summary["limits"]["cuts"]["xsec_observed_pb"])
        title = f"{name}: {verdicts.conditions(header, observed=observed)}"
        height = 4.2 + 0.4 * (len(bdts) + bool(fit))
        figure = figure_of(title, 8, height, fitted=False)
        figure.subplots_adjust(bottom=1.2 / height, right=0.97, top=1 - 0.5 / height)
        _limits(_add_panel(figure, 1, 1, 0), summary, header["statistics"]["confidence_level"])
        figure.legend(loc="lower center", ncols=3, frameon=False, markerscale=0.6)
        yield "limits", figure


def figure_of(title: str, width: float, height: float, *, fitted: bool = True) -> Figure:
    """Return an empty figure. The title stays text."""
    figure = Figure(figsize=(width, height), layout="constrained" if fitted else None)
    figure.suptitle(title, parse_math=False)
    return figure


def _plain_grid(title: str, columns: int, rows: int, left_inches: float = 0.8) -> Figure:
    """Return a figure with fixed margins. Fitting them takes longer than drawing its panels."""
    width, height = 4 * columns, 3.5 * rows + 0.4
    figure = figure_of(title, width, height, fitted=False)
    figure.subplots_adjust(
        left_inches / width, 0.7 / height, 1 - 0.3 / width, 1 - 0.8 / height, 0.27, 0.4
    )
    return figure


def _estimate_margin_inches(tick_labels: Iterable[str]) -> float:
    return min(0.5 + 0.08 * max(map(len, tick_labels), default=0), 6)


def _add_panel(figure: Figure, rows: int, columns: int, index: int) -> Axes:
    """Add axes whose title and labels have fixed positions, which spares measuring their ticks."""
    with mpl.rc_context({"axes.titley": 1.0}):
        axes = figure.add_subplot(rows, columns, index + 1)
    xlabel_transform = axes.transAxes + ScaledTranslation(0, -0.46, figure.dpi_scale_trans)
    ylabel_transform = axes.transAxes + ScaledTranslation(-0.55, 0, figure.dpi_scale_trans)
    axes.xaxis.set_label_coords(0.5, 0, xlabel_transform)
    axes.yaxis.set_label_coords(0, 0.5, ylabel_transform)
    axes.locator_params(nbins=5)
    return axes


def _images(name: str, mean: Histogram) -> Figure:
    layers, eta, phi = mean.axes
    figure = _plain_grid(f"{name}: mean image of the CNN's best jet in {TAGGER_REGION}", 3, 1)
    panels = [_add_panel(figure, 1, len(layers), index) for index in range(len(layers))]
    extent = eta.edges[0], eta.edges[-1], phi.edges[0], phi.edges[-1]
    norm = LogNorm(_FAINTEST, 1)
    for axes, layer, values in zip(panels, layers, mean.values(), strict=True):
        image = axes.imshow(
            values.T, norm=norm, origin="lower", extent=extent, interpolation="none"
        )
        axes.set(title=layer.capitalize(), xlabel=eta.label, xticks=(-1, 0, 1), yticks=(-1, 0, 1))
    panels[0].set_ylabel(phi.label)
    label = "Fraction of a jet's brightest pixel"
    figure.colorbar(image, ax=panels, label=label, format="{x:g}").minorticks_off()
    return figure


def format_band_label(sigmas: int) -> str:
    """Return the legend entry of an expected band, as plain text: mathtext loads slowly."""
    return f"Expected ±{sigmas}\N{GREEK SMALL LETTER SIGMA}"


def log_scale(axes: Axes) -> None:
    """Make y logarithmic. Minor ticks and typeset powers would take half of the time to draw."""
    axes.set_yscale("log")
    axes.yaxis.set_major_formatter("{x:g}")
    axes.minorticks_off()


def cutflow_bars(axes: Axes, steps: dict[str, Any], scale: float, unit: str) -> None:
    """Draw a bar for each step or region."""
    yields = [scale * step["sum_weights"] for step in steps.values()]
    bars = axes.barh(range(len(steps)), yields, tick_label=list(steps))
    axes.bar_label(bars, fmt="{:.4g}", padding=2)
    axes.margins(x=0.2)
    axes.set_xlabel(unit)
    axes.invert_yaxis()


def distribution(axes: Axes, histogram: Histogram, unit: str, *, legend: bool = True) -> None:
    """Draw a histogram of one variable, with a line for each region."""
    regions, variable = histogram.axes
    values, errors = histogram.values(), histogram.view().variance ** 0.5
    for row, region in enumerate(regions):
        style = {"color": "grey"} if region == "preselection" else {}
        _plot_bins(axes, variable.edges, values[row], errors[row], label=region, **style)
    if values.max() > 0:
        log_scale(axes)
        # Headroom for the legend.
        axes.set_ylim(values[values > 0].min() / 3, values.max() * 12)
    axes.set(xlabel=variable.label, ylabel=unit)
    if legend:
        axes.legend(fontsize="small", frameon=False, loc="upper center", ncols=3, columnspacing=0.8)


def _plot_bins(axes: Axes, edges: Floats, values: Floats, errors: Floats, **style: Any) -> None:
    """Draw steps and error bars as one line, several times faster than `mplhep.histplot`."""
    centres, breaks = (edges[1:] + edges[:-1]) / 2, np.full(len(values), np.nan)
    x = np.append(edges.repeat(2), np.transpose([breaks, centres, centres]))
    bars = np.transpose([breaks, values - errors, values + errors])
    axes.plot(x, np.append(np.pad(values.repeat(2), 1), bars), solid_capstyle="butt", **style)


def _event_bdt(axes: Axes, method: str, scores: Histogram, cuts: list[float]) -> None:
    for role in scores.axes["role"]:
        chosen: Any = scores[{"fold": sum, "role": role}]
        coarse = chosen[:: hist.rebin(10)]
        (axis,) = coarse.axes
        scale = 1 / (coarse.values().sum() * axis.widths)
        errors = scale * np.sqrt(coarse.variances())
        _plot_bins(axes, axis.edges, scale * coarse.values(), errors, label=role)
    axes.vlines(cuts, 0, 1, transform=axes.get_xaxis_transform(), color="grey", label="folds' cuts")
    axes.set(title=method, xlabel=scores.axes["score"].label, ylabel="Density")
    axes.legend(fontsize="small", frameon=False, loc="upper right")


def _fitted_bins(axes: Axes, fit: dict[str, Any], summary: dict[str, Any]) -> None:
    edges = ["-∞", *(f"{edge:.2f}" for edge in fit["lower_edges"][-2::-1]), "∞"]
    names = [f"{low}\nto {high}" for low, high in itertools.pairwise(edges)]
    background = fit["background_yields"][::-1]
    positions = range(len(names))
    axes.set_xticks(positions, names)
    axes.bar(positions, background, 1, color="lightgrey", edgecolor="white", label="background")
    events = summary["regions"][TAGGER_REGION]["yield"]
    signal = np.multiply(fit["signal_shares"][::-1], events or sum(background))
    label = "signal" if events else "signal's shape"
    axes.plot(positions, signal, "_", markersize=30, label=label)
    axes.set(title=BEST, xlabel="Bins of the event logit", ylabel="Expected events")
    axes.legend(fontsize="small", frameon=False, markerscale=0.5)


def _limits(axes: Axes, summary: dict[str, Any], confidence_level: float) -> None:
    taggers = dict(summary["limits"])
    cuts = taggers.pop("cuts")
    regions = {r + " (quoted)" * (r == cuts["region"]): one for r, one in cuts["regions"].items()}
    projections = {f"{method} (projection)": limit for method, limit in taggers.items()}
    limits = {
        name: limit
        for name, limit in (regions | projections).items()
        if all(limit["xsec_expected_band_pb"] or [None])
    }
    names, bands = list(limits), [limit["xsec_expected_band_pb"] for limit in limits.values()]
    rows = range(len(names))
    axes.set_yticks(rows, names)
    figure = cast("Figure", axes.figure)
    figure.subplots_adjust(left=_estimate_margin_inches(names) / figure.get_figwidth())
    for sigmas, colour in BAND_COLOURS.items():
        lows = [band[2 - sigmas] for band in bands]
        widths = [band[2 + sigmas] - band[2 - sigmas] for band in bands]
        axes.barh(rows, widths, 0.6, lows, color=colour, label=format_band_label(sigmas))
    axes.plot([band[2] for band in bands], rows, "k|", markersize=20, label="Expected")
    for kind, (marker, label) in _DATA_MARKERS.items():
        values = [limit.get(f"xsec_{kind}_pb") or math.nan for limit in limits.values()]
        if not np.isnan(values).all():
            axes.plot(values, rows, marker, label=label)
    if summary["xsec_pb"]:
        axes.axvline(summary["xsec_pb"], color="crimson", label="This signal")
    axes.use_sticky_edges = False
    xlabel = f"{verdicts.level_text(confidence_level)} upper limit on the cross section [pb]"
    axes.set(xlim=(0, None), xlabel=xlabel)
    axes.invert_yaxis()
