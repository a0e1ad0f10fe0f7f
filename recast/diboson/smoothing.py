"""Smooth curves through one background's mass spectra, where its simulation is thinner than data.

The logarithm of a spectrum is a cubic in log(mass), with a term for its threshold. It is fitted in
steps, each of which gently bends the curve of the step before: first all regions of a histogram
together, then those that share a production or share their other cuts, and last each region, from
the product of those two. So a region with few events borrows the shape and the rate of others.
"""

import dataclasses

import numpy as np
from scipy.optimize import minimize

from coffea_recast.processors.diboson.regions import MASS_EDGES, Region
from coffea_recast.recast.diboson.spectra import Spectra, Spectrum, added
from coffea_recast.taggers.compiled import Floats

_THRESHOLD_WIDTH = 0.1  # in log(mass)
_FIRST_GUESS = (5.0, 1.0)  # the spectrum per log(mass) falls as exp(-5 x - x^2)
# Gaussian priors on the factors of 1, x, x^2, x^3 and the threshold. They matter for few events.
_COMMON_SPREADS = (30, 3.0, 2.0, 1.0, 3.0)
_GROUP_SPREADS = (30, 1.0, 0.4, 0.1, 0.5)
_OWN_SPREADS = (0.25, 0.25, 0.1, 0.0, 0.25)
_STEEPEST_WEIGHTS = -4.0
_STRAY_WEIGHT = 50  # times that of the events of lower mass, once the fall with mass is allowed for


def smoothed(spectra: Spectra) -> Spectra:
    """Return the curves' yields, with the covariance of their fits."""
    nominal = {region: dataclasses.replace(one, changes={}) for region, one in spectra.items()}
    curves = dict(nominal)
    for name, edges in MASS_EDGES.items():
        if own := {region: one for region, one in nominal.items() if region.histogram == name}:
            curves |= _curves_with_strays(own, np.log(np.divide(edges, edges[0])))
    return {region: spectra[region].smoothed_to(curve) for region, curve in curves.items()}


def _curves_with_strays(spectra: Spectra, logs: Floats) -> Spectra:
    """Let a lone, far too heavy event raise its region's rate and error, but not bend its shape."""
    total = Spectrum.total(spectra.values())
    falling = _weights_against_mass(total, (logs[:-1] + logs[1:]) / 2)
    events, squares = (
        np.cumsum(x) - x for x in (total.values / falling, (total.errors / falling) ** 2)
    )
    usual = np.where(events > 0, squares, np.inf) / np.where(events > 0, events, 1) * falling
    others, strays = {}, {}
    for region, one in spectra.items():
        is_lone = (one.values < np.sqrt(2) * one.errors) & (one.errors <= one.values * (1 + 1e-6))
        stray = np.where(is_lone & (one.errors > _STRAY_WEIGHT * usual), one.errors, 0)
        left = np.where(stray, np.maximum(one.values - stray, 0), one.values)
        variances = np.where(stray, left * np.where(stray, usual, 0), one.errors**2)
        others[region], strays[region] = Spectrum(left, np.diag(variances)), stray
    curves = _curves(others, logs)
    for region, curve in curves.items():
        shape, stray = curve.values / curve.values.sum(), strays[region]
        curves[region] += Spectrum(stray.sum() * shape, stray @ stray * np.outer(shape, shape))
    return curves


def _curves(spectra: Spectra, logs: Floats) -> Spectra:
    x, total = (logs[:-1] + logs[1:]) / 2, Spectrum.total(spectra.values())
    basis = np.stack([x**0, x, x**2, x**3, np.exp(-x / _THRESHOLD_WIDTH)], axis=1)
    falling = _weights_against_mass(total, x)

    def event_weight(spectrum: Spectrum) -> float:
        events = np.sum(spectrum.values / falling)
        return float(np.sum((spectrum.errors / falling) ** 2) / events) if events > 0 else 0.0

    def fitted(spectrum: Spectrum, shape: Floats, spreads: tuple[float, ...]) -> Spectrum:
        rate = np.sum(spectrum.values / falling) / np.sum(shape / falling)
        return _fitted(spectrum, rate * shape, basis * spreads, event_weight(spectrum) * falling)

    if not event_weight(total):
        return {}
    guess = np.diff(logs) * np.exp(-_FIRST_GUESS[0] * x - _FIRST_GUESS[1] * x**2)
    common = fitted(total, guess, _COMMON_SPREADS).values
    sums = added((group, one) for region, one in spectra.items() for group in _groups(region))
    groups = {
        g: fitted(one, common, _GROUP_SPREADS) for g, one in sums.items() if event_weight(one)
    }
    curves = {}
    for region, spectrum in spectra.items():
        production, cuts = _groups(region)
        if production in groups and cuts in groups:
            # A VBF region's few events say little about the error of the rate that it borrows.
            share = groups[cuts].values / common
            weight = max(event_weight(spectrum), event_weight(sums[cuts])) * falling
            own = _fitted(spectrum, share * groups[production].values, basis * _OWN_SPREADS, weight)
            borrowed = groups[production].covariance * np.outer(share, share)
            curves[region] = Spectrum(own.values, own.covariance + borrowed)
    return curves


def _groups(region: Region) -> tuple[Region, Region]:
    """Return stand-ins for all regions of the same production, and for those of the same cuts."""
    same_cuts = dataclasses.replace(region, production="", tagged=region.tagged or None)
    return Region(region.leptons, region.production, "sr", ""), same_cuts


def _weights_against_mass(spectrum: Spectrum, x: Floats) -> Floats:
    """Return how the weight of a simulated event falls with the mass, as a power of it."""
    filled = spectrum.values > 0
    if filled.sum() < 3:
        return np.ones_like(x)
    values, errors = spectrum.values[filled], spectrum.errors[filled]
    power = np.polyfit(x[filled], np.log(errors**2 / values), 1)[0]
    return np.asarray(np.exp(np.clip(power, _STEEPEST_WEIGHTS, 0) * x))


def _fitted(spectrum: Spectrum, start: Floats, basis: Floats, weight: Floats) -> Spectrum:
    """Fit start x exp(basis @ p) to counts of this weight, with a unit Gaussian on each of p."""
    counts = spectrum.values / weight

    def means(p: Floats) -> Floats:
        return np.asarray(start / weight * np.exp(np.minimum(basis @ p, 100)))

    def curvature(p: Floats) -> Floats:
        return np.asarray((basis.T * means(p)) @ basis + np.eye(len(p)))

    best = minimize(
        lambda p: means(p).sum() - counts @ basis @ p + p @ p / 2,
        np.zeros(basis.shape[1]),
        jac=lambda p: (means(p) - counts) @ basis + p,
        hess=curvature,
        method="trust-exact",
    ).x
    values = means(best) * weight
    slopes = values[:, None] * basis
    return Spectrum(values, slopes @ np.linalg.solve(curvature(best), slopes.T))
