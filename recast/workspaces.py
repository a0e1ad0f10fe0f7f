"""Plain pyhf workspaces."""

import dataclasses
import math
from collections.abc import Iterable
from typing import Any

from coffea_recast.processors.search import Counts, Variation

Workspace = dict[str, Any]
POI = "mu"
MIN_BACKGROUND_EVENTS = 1e-3


def counting_workspace(
    region: str, counts: Counts, *, signal: float, signal_error: float = 0.0
) -> Workspace:
    """Describe one bin: n ~ Poisson(mu s + b).

    The background's errors are added in quadrature, as in pyhf's `uncorrelated_background`. The
    signal has the region's relative uncertainty, and `signal_error` events from the size of its
    simulated sample.
    """
    counts = apply_background_floor(counts)
    signal_modifiers = [modifier(POI, "normfactor", None)]
    if spread := counts.signal_uncertainty:
        variations = {"hi": 1 + spread, "lo": 1 - spread}
        signal_modifiers.append(modifier("signal_systematic", "normsys", variations))
    signal_modifiers += factors(counts.signal_variations)
    if signal_error:
        # A Poisson constraint: under a Gaussian one, a few simulated events give no limit at all.
        signal_modifiers.append(modifier("signal_simulation", "shapesys", [signal_error]))
    error = math.hypot(*counts.background_errors)
    samples = [
        {"name": "signal", "data": [signal], "modifiers": signal_modifiers},
        {
            "name": "background",
            "data": [counts.background],
            "modifiers": [
                modifier("background_uncertainty", "shapesys", [error]),
                *factors(counts.background_variations),
            ],
        },
    ]
    # Wide enough for the limit, however weak the signal is.
    reach = 10 * (counts.observed + counts.background + error) / signal
    # Started from 1, pyhf's fit stalls for a weak signal and fails for a strong one.
    best_fit = max(counts.observed - counts.background, 0) / signal
    strength = {"name": POI, "bounds": [[0, max(10.0, reach)]], "inits": [best_fit]}
    parameters = [strength]
    if error > counts.background:
        # pyhf's default bound, 10 times the nominal background, would be inside the uncertainty.
        max_factor = (counts.observed + 10 * error) / counts.background
        parameters.append({"name": "background_uncertainty", "bounds": [[1e-10, max_factor]]})
    return {
        "version": "1.0.0",
        "channels": [{"name": region, "samples": samples}],
        "observations": [{"name": region, "data": [counts.observed]}],
        "measurements": [{"name": region, "config": {"poi": POI, "parameters": parameters}}],
    }


def apply_background_floor(counts: Counts) -> Counts:
    """Raise a background of 0 to `MIN_BACKGROUND_EVENTS`: its uncertainty is a factor on it."""
    return dataclasses.replace(counts, background=max(counts.background, MIN_BACKGROUND_EVENTS))


def factors(variations: Iterable[Variation]) -> list[dict[str, Any]]:
    """Return the modifiers of these variations."""
    return [modifier(name, "normsys", {"hi": up, "lo": down}) for name, up, down in variations]


def scale(name: str, uncertainty: float) -> dict[str, Any]:
    """Return a log-normal factor of this relative size."""
    return modifier(name, "normsys", {"hi": 1 + uncertainty, "lo": 1 / (1 + uncertainty)})


def modifier(name: str, kind: str, data: Any) -> dict[str, Any]:
    """Return one of a sample's modifiers."""
    return {"name": name, "type": kind, "data": data}
