"""Extreme counts and signals give a limit or a reason, and never a traceback."""

import dataclasses
import json
import math
import zipfile

import numpy as np
import pyhf
import pytest
from samples import ROOT
from scipy import optimize, special, stats

from coffea_recast.processors import RPV_SEARCH, Counts
from coffea_recast.processors.fileset import Dataset, Metadata, override
from coffea_recast.processors.processed import Processed
from coffea_recast.processors.tally import Cutflow, Tally
from coffea_recast.recast import Asymptotics, Statistics, summarise
from coffea_recast.recast.deviance import DevianceFit
from coffea_recast.recast.ranking import ranked
from coffea_recast.recast.stored import Stored
from coffea_recast.recast.workspaces import modifier
from coffea_recast.taggers import InputError


def compute_cuts_limit(search, passing_counts, xsec_pb, **statistics):
    """Test a signal of 400 unweighted events, of which `passing_counts` pass each region."""
    steps = {"all": 400, **dict(zip(search.counts, passing_counts, strict=True))}
    cutflow = Cutflow.fill(
        np.ones(400), {step: 1.0 * (np.arange(400) < n) for step, n in steps.items()}
    )
    processed = Processed(
        Dataset("signal", {}, Metadata(xsec_pb=xsec_pb)), Tally(cutflow, {}), 13000
    )
    summary = summarise(processed, search, statistics=Statistics(**statistics)).summary
    json.dumps(summary, allow_nan=False)
    return summary["limits"]["cuts"]


def make_search(counts):
    return dataclasses.replace(RPV_SEARCH, name="user", luminosity_ifb=1, counts={"SR": counts})


@pytest.mark.parametrize(("observed", "error"), [(0, 0.3), (1, 0.3), (3, 0.3), (0, 0.0), (3, 5.0)])
def test_a_background_of_zero_gives_the_poisson_limit(observed, error):
    limit = compute_cuts_limit(make_search(Counts(observed, 0, (error,), 0)), [400], 0.02)
    exact_events = stats.chi2.isf(0.05, 2 * observed + 2) / 2
    assert 1000 * limit["xsec_observed_pb"] == pytest.approx(exact_events, rel=0.06)
    assert limit["excluded"] is True


@pytest.mark.parametrize(
    ("counts", "name"),
    [
        (Counts(1, -0.2, (0.3,), 0.1), "background"),
        (Counts(math.nan, 2, (0.3,), 0.1), "observed"),
        (Counts(1, 2, (), 0.1), "background_errors"),
        (Counts(1, 2, 0.3, 0.1), "background_errors"),
        (Counts(1, 2, (0.3,), 20), "signal_uncertainty"),
    ],
)
def test_impossible_counts_are_rejected(counts, name):
    with pytest.raises(InputError, match=f"region 'SR' of the user search: {name} must be"):
        compute_cuts_limit(make_search(counts), [400], 0.02)


@pytest.mark.parametrize("counts", [Counts(46, 61, (10, 6, 12), 0.24), Counts(2, 3, (1,), 0.2)])
def test_an_extreme_cross_section_changes_only_the_verdict(counts):
    tiny, usual, huge = (
        compute_cuts_limit(make_search(counts), [40], xsec_pb) for xsec_pb in (1e-300, 1, 1e300)
    )
    assert (tiny["excluded"], huge["excluded"]) == (False, True)
    assert tiny["xsec_observed_pb"] == usual["xsec_observed_pb"] == huge["xsec_observed_pb"]


@pytest.mark.parametrize(
    ("passing_counts", "xsec_pb", "statistics", "expected"),
    [
        # Under 3.8 of 400 events pass, or 140 per pb. The lowest limit is 23 events.
        ([0, 0, 0, 0], 0.1, {}, False),
        ([0, 0, 0, 0], 0.1, {"paper_mode": True}, False),
        ([0, 0, 0, 0], 0.2, {}, None),
        ([4, 2, 2, 1], 0.03, {}, False),
        ([4, 2, 2, 1], 0.1, {}, None),
        ([0, 0, 0, 0], None, {}, None),
        ([0, 0, 0, 0], 0.001, {"luminosity_ifb": 139}, None),
    ],
)
def test_few_passing_events_can_bound_the_signal(passing_counts, xsec_pb, statistics, expected):
    limit = compute_cuts_limit(RPV_SEARCH, passing_counts, xsec_pb, **statistics)
    assert limit["excluded"] is expected
    assert limit["region"] is limit["xsec_observed_pb"] is None
    assert ("not excluded" in limit["reason"]) == (expected is False)


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    directory = tmp_path_factory.mktemp("format_1")
    with zipfile.ZipFile(ROOT / "tests" / "data" / "format_1.zip") as file:
        file.extractall(directory)
    return Stored.read(directory / "rpv")


def test_a_failed_fit_is_a_reason(stored, monkeypatch):
    def fail_fit(*_arguments):
        raise pyhf.exceptions.FailedMinimization(optimize.OptimizeResult(message="diverged"))

    datasets = override([stored.processed[0].dataset], {"xsec_pb": 0.01})
    analysis = stored.recompute(stored.statistics, datasets)
    monkeypatch.setattr(DevianceFit, "__call__", fail_fit)
    unranked = ranked(analysis).results["signal"].summary["limits"]["cuts"]
    assert unranked["xsec_observed_pb"] > 0
    assert "no ranking" in unranked["reason"]
    # No limit at this level is cached.
    failed = stored.recompute(Statistics(confidence_level=0.917), datasets)
    for limit in failed.results["signal"].summary["limits"].values():
        assert limit["xsec_expected_pb"] is limit["excluded"] is None
        assert "does not converge" in limit["reason"]


@pytest.mark.parametrize(
    ("signal", "background", "shift", "observed"),
    [
        ([2, 0, 3.3, 0], [15.7, 16.7, 0.2, 0.2], [1.6, 1.8, 2.8, 0.75], [18, 14, 0, 0]),
        ([5.3, 3.3, 3.9, 1.4], [35.7, 31.3, 1.5, 0], [2.2, 4.2, -2.3, -3.2], [40, 48, 0, 0]),
        ([2, 2.5, 0, 1.3], [28.7, 37.9, 0.5, 0.2], [4, 3.1, 2.5, 3], [22, 34, 0, 0]),
        ([6, 1], [20, 0.1], [5, 0.5], [10, 0]),
    ],
)
def test_a_histosys_that_drives_an_empty_bin_negative_is_clipped(
    signal, background, shift, observed
):
    signal, background, shift = (np.array(values, float) for values in (signal, background, shift))
    templates = {"hi_data": (background + shift).tolist(), "lo_data": (background - shift).tolist()}
    samples = [
        {"name": "s", "data": signal.tolist(), "modifiers": [modifier("mu", "normfactor", None)]},
        {
            "name": "b",
            "data": background.tolist(),
            "modifiers": [modifier("h", "histosys", templates)],
        },
    ]
    workspace = {
        "version": "1.0.0",
        "channels": [{"name": "c", "samples": samples}],
        "observations": [{"name": "c", "data": observed}],
        "measurements": [{"name": "m", "config": {"poi": "mu", "parameters": []}}],
    }
    limit = Asymptotics(workspace).upper_limit().observed

    def profile_on_grid(mu, counts, auxiliary):
        pulls = np.linspace(-3, 3, 30_001)
        yields = np.maximum(mu * signal + background + pulls[:, None] * shift, 1e-12)
        deviances = 2 * special.kl_div(counts, yields).sum(axis=1) + (pulls - auxiliary) ** 2
        return deviances.min(), pulls[deviances.argmin()]

    minimum = min(profile_on_grid(mu, observed, 0)[0] for mu in np.linspace(0, limit, 50))
    pull = profile_on_grid(0, observed, 0)[1]
    q = profile_on_grid(limit, observed, 0)[0] - minimum
    asimov_q = profile_on_grid(limit, np.maximum(background + pull * shift, 0), pull)[0]
    separation = math.sqrt(asimov_q)
    deficit = math.sqrt(q) - separation if q <= asimov_q else (q - asimov_q) / (2 * separation)
    cls = stats.norm.sf(deficit + separation) / stats.norm.sf(deficit)
    assert cls == pytest.approx(0.05, rel=0.02)
