"""Limits with their bands, beside a loop over pyhf's `upper_limit` on the same workspaces.

pyhf is told the range of our answers, which a user would have to find first. Ours also builds the
workspaces, and gives CLs. pyhf takes so long that it has one round only.
"""

import itertools
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from coffea_recast.processors import (
    RPV_SEARCH,
    Cutflow,
    DibosonProcessor,
    RpvProcessor,
    Tally,
    read_inputs,
)
from coffea_recast.recast import analyse_diboson, summarise
from timed import reading
from timed.baselines import pyhf_limits
from timed.clock import in_turns, once
from timed.samples import GLUINO_SMALL, VBF
from timed.table import beside, verdict

PLANE = list(itertools.product(range(1000, 2001, 200), (50, 100, 150, 200)))
EVENTS_PER_POINT = 10_000
TARGET, MOST_DIFFERENCE = 3, 0.01


class Fit(NamedTuple):
    """A workspace, and our limits on its mu: the observed one, if any, and the expected five."""

    workspace: dict
    limits: np.ndarray

    @classmethod
    def of(cls, workspace, entry, xsec_pb):
        limits = [entry["xsec_observed_pb"], *entry["xsec_expected_band_pb"]]
        return cls(workspace, np.array([one for one in limits if one is not None]) / xsec_pb)


def toy_cutflow(gluino_mass, neutralino_mass):
    """Draw events whose efficiencies grow with both masses, from 1% to 30%."""
    rng = np.random.default_rng([gluino_mass, neutralino_mass])
    efficiency = 0.03 * (gluino_mass / 1000) ** 3 * (neutralino_mass / 100) ** 0.4
    four, five = rng.random(EVENTS_PER_POINT) < efficiency * np.array([[1], [0.6]])
    tagged, weights = rng.beta(8, 1, EVENTS_PER_POINT), np.ones(EVENTS_PER_POINT)
    shares = dict(zip(RPV_SEARCH.counts, (four, four * tagged, five, five * tagged), strict=True))
    return Cutflow.fill(weights, {"all": weights} | shares)


def scan_points(inputs, masses):
    template = reading.processed(inputs, GLUINO_SMALL, RpvProcessor(taggers=False))
    for gluino_mass, neutralino_mass in masses:
        metadata = {"gluino_mass": gluino_mass, "neutralino_mass": neutralino_mass}
        (dataset,) = read_inputs([inputs.path(GLUINO_SMALL)], metadata)
        tally = Tally(toy_cutflow(gluino_mass, neutralino_mass), {})
        yield replace(template, dataset=dataset, tally=tally)


def scan_fits(points):
    results = [summarise(point, RPV_SEARCH) for point in points]
    return [
        Fit.of(result.workspaces[f"cuts.{region}"], entry, result.summary["xsec_pb"])
        for result in results
        for region, entry in result.summary["limits"]["cuts"]["regions"].items()
    ]


def diboson_fits(processed, processor):
    (result,) = analyse_diboson([processed], processor).results.values()
    entry = result.summary["limits"]["cuts"]
    return [Fit.of(result.workspaces["cuts"], entry, entry["workspace_xsec_pb"])]


def compared(job, size, our_fits, *, at_least=None):
    ((fits, seconds),) = in_turns(our_fits)
    theirs = once(lambda: [pyhf_limits.limits(w, own.min(), own.max()) for w, own in fits])
    difference = max(
        abs(other[-len(fit.limits) :] / fit.limits - 1).max()
        for fit, other in zip(fits, theirs.result, strict=True)
    )
    row = beside(job, size, seconds, theirs.seconds, "pyhf's `upper_limit`", at_least=at_least)
    same = verdict(f"within {MOST_DIFFERENCE:.0%}", difference <= MOST_DIFFERENCE)
    return row._replace(
        ratio=f"{row.ratio}, values within {difference:.2%}",
        target="; ".join(filter(None, [row.target, same])),
    )


def rows(inputs):
    for masses in inputs.sizes(PLANE[-1:], PLANE):
        points = list(scan_points(inputs, masses))
        size = f"{len(points)} x {len(RPV_SEARCH.counts)} regions"
        yield compared(
            "a scan's `cuts` limits", size, lambda p=points: scan_fits(p), at_least=TARGET
        )
    if not inputs.small_only:
        processor = DibosonProcessor(taggers=False)
        processed = reading.processed(inputs, VBF, processor)
        yield compared("the diboson fit", str(VBF), lambda: diboson_fits(processed, processor))
