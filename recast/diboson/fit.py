"""One signal's fit, and its entry in `summary.json`."""

from typing import Any

import numpy as np
from scipy import stats

from coffea_recast.recast.asymptotics import Asymptotics
from coffea_recast.recast.binned import binned_limit
from coffea_recast.recast.counting import Data, limit_entry
from coffea_recast.recast.diboson import likelihood
from coffea_recast.recast.diboson.binning import Layout
from coffea_recast.recast.workspaces import POI, Workspace

_LEAST_GOODNESS = 1e-6
_BAD_FIT = "the model does not describe the data, so nothing is excluded: look at the fit's plot"


def no_limit(reason: str | None) -> dict[str, Any]:
    """Return the entry of a method without a limit."""
    return {**limit_entry(None, reason), "p_value": None, "significance": None, "fit": None}


def fit_limit(
    layout: Layout,
    *,
    xsec_pb: float | None,
    level: float,
    data: Data,
    reason: str | None,
    flat_uncertainty: bool = True,
) -> tuple[dict[str, Any], Workspace]:
    """Test a signal of this cross section, if it has one, and find the limit on it."""
    regions, unit_pb = layout.regions, layout.rough_limit_pb
    limit, reference_pb, tests = binned_limit(
        lambda pb: likelihood.workspace(
            regions, xsec_pb=pb, rough_limit_pb=unit_pb, flat_uncertainty=flat_uncertainty
        ),
        rough_limit_pb=unit_pb,
        yield_per_pb=sum(float(one.signal.values.sum()) for one in regions),
        xsec_pb=xsec_pb,
        level=level,
    )
    entry = no_limit(reason) | limit_entry(limit, reason, data)
    entry["workspace_xsec_pb"] = reference_pb
    entry["fit"] = {"thin_regions": layout.thin, "data": data} | _fitted(tests, layout)
    entry["fit"]["signal_left_out"] = layout.signal_left_out
    entry["fit"]["signal_error"] = likelihood.signal_error(regions)
    if data:
        significance, config = tests.significance(), tests.model.config
        floating = sum(not config.param_set(name).constrained for name in config.par_order)
        entry |= {"p_value": float(stats.norm.sf(significance)), "significance": significance}
        entry["fit"]["xsec_pb"] = float(tests.best[config.poi_index]) * unit_pb
        freedom = max(config.nmaindata - floating, 1)
        entry["fit"]["goodness"] = float(stats.chi2.sf(tests.least, freedom))
        if entry["fit"]["goodness"] < _LEAST_GOODNESS:
            entry |= dict.fromkeys(["excluded", f"cls_{data}", f"xsec_{data}_pb"])
            entry |= {"reason": "; ".join(filter(None, [_BAD_FIT, reason]))}
    return entry, limit.workspace


def _fitted(tests: Asymptotics, layout: Layout) -> dict[str, Any]:
    """Return the yields and the free factors of the fit without a signal."""
    best, config = tests.without_signal, tests.model.config
    yields = tests.model.main_model.expected_data(best, return_by_sample=True)
    errors = tests.minimise.yield_errors(best, np.arange(len(best)) == config.poi_index)
    regions = {}
    for one in layout.regions:
        bins = config.channel_slices[one.region.name]
        by_sample = dict(zip(config.samples, yields[:, bins].tolist(), strict=True))
        regions[one.region.name] = {
            "edges": one.edges.tolist(),
            "background": {k: v for k, v in by_sample.items() if k != likelihood.SIGNAL},
            "background_error": errors[bins].tolist(),
            "signal_per_pb": one.signal.values.tolist(),
            "data": None if one.data is None else one.data.tolist(),
        }
    free = (n for n in config.par_order if not config.param_set(n).constrained and n != POI)
    factors = {name: float(best[config.par_slice(name)][0]) for name in free}
    return {"normalisations": factors, "regions": regions}
