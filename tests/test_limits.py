import dataclasses

import numpy as np
import pyhf
import pytest

from coffea_recast.processors import RPV_SEARCH
from coffea_recast.processors.tally import Cutflow
from coffea_recast.recast import Asymptotics, counting_workspace, gluino_xsec_pb
from coffea_recast.recast.counting import counting_limit
from coffea_recast.recast.regions import choose_region
from coffea_recast.recast.workspaces import modifier
from coffea_recast.taggers import InputError


def plain_pyhf(workspace, mu=1.0):
    workspace = pyhf.Workspace(workspace)
    model = workspace.model()
    observed, band = pyhf.infer.hypotest(mu, workspace.data(model), model, return_expected_set=True)
    return [float(value) for value in (observed, *band)]


def limit_for(region, yield_per_pb=600, xsec_pb=0.03, relative_error=0.1):
    return counting_limit(
        region,
        RPV_SEARCH.counts[region],
        yield_per_pb=yield_per_pb,
        relative_error=relative_error,
        xsec_pb=xsec_pb,
    )


@pytest.mark.parametrize(
    ("region", "observed", "expected"),
    [("4jSR", 39.1, 52.6), ("4jSRb1", 21.7, 28.6), ("5jSR", 37.0, 28.5), ("5jSRb1", 25.0, 16.3)],
)
def test_table_1_limits_on_signal_events(region, observed, expected):
    # These figures are good to about 1%. The tests against plain pyhf are the tight ones.
    counts = dataclasses.replace(RPV_SEARCH.counts[region], signal_uncertainty=0)
    limit = Asymptotics(counting_workspace(region, counts, signal=30)).upper_limit()
    assert (30 * limit.observed, 30 * limit.expected) == pytest.approx(
        (observed, expected), rel=0.015
    )


@pytest.mark.parametrize("region", RPV_SEARCH.counts)
@pytest.mark.parametrize("xsec_pb", [0.0003, 0.03, 0.3])
def test_cls_equals_plain_pyhf(region, xsec_pb):
    limit = limit_for(region, xsec_pb=xsec_pb)
    assert [limit.cls.observed, *limit.cls.band] == pytest.approx(
        plain_pyhf(limit.workspace), rel=2e-3
    )


@pytest.mark.parametrize("level", [0.05, 0.1])
def test_plain_pyhf_finds_the_level_at_each_limit(level):
    workspace = limit_for("5jSRb1").workspace
    limit = Asymptotics(workspace).upper_limit(level=level)
    for i, mu in enumerate((limit.observed, *limit.band)):
        assert plain_pyhf(workspace, mu)[i] == pytest.approx(level, rel=2e-3)


def random_workspace(seed, kinds):
    rng = np.random.default_rng(seed)
    background = rng.uniform(5, 60, 4)
    data = {
        "normsys": {"hi": 1.2, "lo": 0.85},
        "histosys": {
            "hi_data": (background * rng.uniform(1, 1.2, 4)).tolist(),
            "lo_data": (background * rng.uniform(0.8, 1, 4)).tolist(),
        },
        "shapesys": (0.1 * background).tolist(),
        "staterror": (0.05 * background).tolist(),
        "normfactor": None,
    }
    samples = [
        {"name": "s", "data": [25, 8, 1, 0], "modifiers": [modifier("mu", "normfactor", None)]},
        {
            "name": "b",
            "data": background.tolist(),
            "modifiers": [modifier(kind, kind, data[kind]) for kind in kinds],
        },
    ]
    config = {"poi": "mu", "parameters": [{"name": "mu", "inits": [0.0]}]}
    counts = rng.poisson(background * rng.uniform(0.7, 1.5)).tolist()
    return {
        "version": "1.0.0",
        "channels": [{"name": "c", "samples": samples}],
        "observations": [{"name": "c", "data": counts}],
        "measurements": [{"name": "m", "config": config}],
    }


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    "kinds", [(), ("normsys", "histosys"), ("shapesys", "normsys"), ("staterror", "normfactor")]
)
def test_limits_of_other_workspaces_are_those_of_plain_pyhf(seed, kinds):
    workspace = random_workspace(seed, kinds)
    limit = Asymptotics(workspace).upper_limit()
    assert plain_pyhf(workspace, limit.observed)[0] == pytest.approx(0.05, rel=5e-3)
    assert plain_pyhf(workspace, limit.expected)[3] == pytest.approx(0.05, rel=5e-3)


@pytest.mark.parametrize(
    "settings", [{"bounds": [[-5, 10]]}, {"bounds": [[0, 0.1]]}, {"fixed": True}]
)
@pytest.mark.parametrize("factor", [0.3, 2])
def test_the_signals_own_settings_change_no_limit(settings, factor):
    workspace = random_workspace(0, ("normsys",))
    background = workspace["channels"][0]["samples"][1]["data"]
    workspace["observations"][0]["data"] = [
        round(factor * background[0]),
        *map(round, background[1:]),
    ]
    usual = Asymptotics(workspace)
    workspace["measurements"][0]["config"]["parameters"][0] |= settings
    tests = Asymptotics(workspace)
    assert tests.upper_limit().observed == pytest.approx(usual.upper_limit().observed)
    assert tests.significance() == pytest.approx(usual.significance(), abs=0.01)
    assert (tests.significance() > 0.5) == (factor > 1)


@pytest.mark.parametrize("scale", [1e-4, 1e-2, 1e2, 1e4])
@pytest.mark.parametrize("region", ["4jSRb1", "5jSRb1"])
def test_a_scaled_signal_scales_the_limit_inversely(region, scale):
    nominal, scaled = limit_for(region), limit_for(region, yield_per_pb=600 * scale)
    assert scaled.xsec_pb.observed * scale == pytest.approx(nominal.xsec_pb.observed)
    assert scaled.cls.observed < 1e-6 if scale > 1 else scaled.cls.observed > 0.95


@pytest.mark.parametrize("error", [0.02, 0.25, 0.57])
def test_cls_falls_steadily_up_to_huge_signals(error):
    counts = RPV_SEARCH.counts["4jSRb1"]
    tests = Asymptotics(counting_workspace("4jSRb1", counts, signal=40, signal_error=40 * error))
    values = [max(tests.cls(2.0**power).observed, 1e-20) for power in range(-12, 21, 4)]
    assert values == sorted(values, reverse=True)
    assert (values[0], values[-1]) == pytest.approx((1, 0), abs=1e-3)


def test_a_small_simulated_sample_weakens_the_limit():
    limits = [limit_for("4jSR", relative_error=error).xsec_pb for error in (0.01, 0.2, 3**-0.5)]
    assert limits[0].expected < limits[1].expected < limits[2].expected
    assert np.isfinite(limits[2].band).all()


@pytest.mark.parametrize(
    ("events", "expected"), [(100, ("5jSRb1", "4jSRb1")), (100_000, ("4jSRb1", None))]
)
def test_a_tie_within_simulation_errors_quotes_the_weaker_limit(events, expected):
    limits = {"4jSRb1": limit_for("4jSRb1", 600), "5jSRb1": limit_for("5jSRb1", 320)}
    assert 1.03 < limits["5jSRb1"].xsec_pb.expected / limits["4jSRb1"].xsec_pb.expected < 1.15
    position = np.linspace(0, 1, events)
    passing = {"4jSRb1": 1.0 * (position < 0.6), "5jSRb1": 1.0 * (abs(position - 0.6) < 0.16)}
    assert choose_region(limits, Cutflow.fill(np.ones(events), passing)) == expected


def test_gluino_cross_sections():
    assert gluino_xsec_pb(500) == pytest.approx(33.8)
    assert gluino_xsec_pb(502.5) == pytest.approx((33.8 * 31.9) ** 0.5)
    assert gluino_xsec_pb(500, sqrt_s=13600) == pytest.approx(39.1313)
    assert gluino_xsec_pb(200, order="NLO+NLL") == pytest.approx(3574.52)
    with pytest.raises(InputError, match="500 to 3000"):
        gluino_xsec_pb(3500)
