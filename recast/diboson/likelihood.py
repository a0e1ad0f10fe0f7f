"""The plain pyhf workspace of a diboson fit."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from coffea_recast.recast.diboson.binning import Binned
from coffea_recast.recast.variations import nuisances
from coffea_recast.recast.workspaces import POI, Workspace, modifier, scale
from coffea_recast.taggers.compiled import Floats

SIGNAL = "signal"
LUMINOSITY_UNCERTAINTY = 0.017
SIGNAL_UNCERTAINTY = 0.1
OTHER_UNCERTAINTY = 0.3  # on the backgrounds that have no control region
MODELLING_UNCERTAINTY = 0.2
TILT_POWER = 0.2  # the background's spectrum may tilt by mass^(+-0.2)
_LARGEST_TILT_RATIO, _LARGEST_SHAPE_PULL = 7.0, 3.0  # beyond them a yield would turn negative
_LARGEST_FACTOR = 20.0
_NEGLIGIBLE_VARIANCE = 0.02  # of the data's own

_Modifiers = list[dict[str, Any]]


def signal_error(regions: Sequence[Binned]) -> float:
    """Return the relative error of the simulated signal in the signal regions."""
    spectra = [one.signal for one in regions if one.region.kind == "sr"]
    variance = sum(float(one.covariance.sum()) for one in spectra)
    return math.sqrt(variance) / sum(float(one.values.sum()) for one in spectra)


def workspace(
    regions: Sequence[Binned],
    *,
    xsec_pb: float,
    rough_limit_pb: float,
    flat_uncertainty: bool = True,
) -> Workspace:
    """Describe the fit, in which `mu` multiplies this cross section.

    Without data, the observations are the expected background.
    """
    on_signal = [
        modifier(POI, "normfactor", None),
        modifier("lumi", "lumi", None),
        *[scale("signal_systematic", SIGNAL_UNCERTAINTY)] * flat_uncertainty,
        scale("signal_simulation", signal_error(regions)),
    ]
    channels: list[dict[str, Any]] = []
    observations: list[dict[str, Any]] = []
    signals = [one.signal * xsec_pb for one in regions]
    varied = {SIGNAL: _variations(SIGNAL, [(one.values, one.changes) for one in signals])}
    for kind in regions[0].backgrounds:
        parts = [(one.backgrounds[kind], one.changes.get(kind, {})) for one in regions]
        varied[kind] = _variations(kind, parts)
    for place, one in enumerate(regions):
        samples = [_sample(SIGNAL, signals[place].values, on_signal + varied[SIGNAL][place])]
        samples += [
            _sample(kind, yields, _background(one, kind) + varied[kind][place])
            for kind, yields in one.backgrounds.items()
            if yields.any()
        ]
        channels.append({"name": one.region.name, "samples": samples})
        counts = one.background if one.data is None else one.data
        observations.append({"name": one.region.name, "data": counts.tolist()})

    used = {m["name"]: m["type"] for c in channels for s in c["samples"] for m in s["modifiers"]}
    bounds = {
        "normfactor": [0, _LARGEST_FACTOR],
        "histosys": [-_LARGEST_SHAPE_PULL, _LARGEST_SHAPE_PULL],
    }
    parameters: list[dict[str, Any]] = [
        {"name": name, "bounds": [bounds[kind]]}
        for name, kind in used.items()
        if kind in bounds and name != POI
    ]
    # Wide enough for a signal that makes up all of the data.
    events = sum(sum(observation["data"]) for observation in observations)
    reach = max(100 * rough_limit_pb, 10 * events / sum(o.signal.values.sum() for o in regions))
    parameters += [
        {"name": POI, "bounds": [[0, max(10.0, reach / xsec_pb)]], "inits": [0.0]},
        {"name": "lumi", "auxdata": [1.0], "sigmas": [LUMINOSITY_UNCERTAINTY]}
        | {"bounds": [[0.8, 1.2]], "inits": [1.0]},
    ]
    return {
        "version": "1.0.0",
        "channels": channels,
        "observations": observations,
        "measurements": [{"name": "diboson", "config": {"poi": POI, "parameters": parameters}}],
    }


def _background(binned: Binned, kind: str) -> _Modifiers:
    region, yields, total = binned.region, binned.backgrounds[kind], binned.background
    modifiers = _simulation(binned, yields)
    if kind == "other":
        modifiers += [modifier("lumi", "lumi", None), scale("other_xsec", OTHER_UNCERTAINTY)]
    else:
        modifiers.append(modifier(f"{kind}_{region.category}", "normfactor", None))
    if region.kind == "sr":
        modifiers.append(scale(f"modelling_{region.name}", MODELLING_UNCERTAINTY))
    if len(yields) > 1:
        ratio = binned.masses / np.average(binned.masses, weights=total)
        tilt = np.minimum(ratio, _LARGEST_TILT_RATIO) ** TILT_POWER
        modifiers.append(_shape(f"tilt_{region.name}", yields, tilt))
    return modifiers


def _variations(sample: str, regions: list[tuple[Floats, dict[str, Floats]]]) -> list[_Modifiers]:
    """Return a sample's modifiers in each region, from its yields and their changes there."""
    names = dict.fromkeys(name for _, changes in regions for name in changes)
    joined = {n: np.concatenate([own.get(n, 0 * y) for y, own in regions]) for n in names}
    ends = np.cumsum([len(yields) for yields, _ in regions])
    modifiers: list[_Modifiers] = [[] for _ in regions]
    for name, pair in nuisances(joined, sample).items():
        for own, (yields, _), end in zip(modifiers, regions, ends, strict=True):
            high, low = (np.maximum(yields + c[end - len(yields) : end], 0).tolist() for c in pair)
            own.append(modifier(name, "histosys", {"hi_data": high, "lo_data": low}))
    return modifiers


def _simulation(binned: Binned, yields: Floats) -> _Modifiers:
    """Return one sample's part in the errors of the whole background's simulation."""
    name, covariance, total = (
        f"simulation_{binned.region.name}",
        binned.covariance,
        binned.background,
    )
    if not np.triu(covariance, 1).any():
        # pyhf adds the samples' errors in quadrature.
        errors = np.sqrt(covariance.diagonal() * yields / total)
        return [modifier(name, "staterror", errors.tolist())]
    # A fitted curve errs as a whole, in a few independent ways.
    sizes, ways = np.linalg.eigh(covariance / np.sqrt(np.outer(total, total)))
    return [
        _shape(f"{name}_{rank}", yields, np.exp(way * np.sqrt(size / total)))
        for rank, (size, way) in enumerate(zip(sizes[::-1], ways.T[::-1], strict=True))
        if size > _NEGLIGIBLE_VARIANCE
    ]


def _shape(name: str, yields: Floats, factors: Floats) -> dict[str, Any]:
    varied = {"hi_data": (yields * factors).tolist(), "lo_data": (yields / factors).tolist()}
    return modifier(name, "histosys", varied)


def _sample(name: str, yields: Floats, modifiers: _Modifiers) -> dict[str, Any]:
    return {"name": name, "data": yields.tolist(), "modifiers": modifiers}
