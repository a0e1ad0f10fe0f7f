import numpy as np
import pyhf
import pytest
from scipy import optimize, stats

from coffea_recast.processors.search import Counts
from coffea_recast.recast import Asymptotics, counting_workspace
from coffea_recast.recast.counting import counting_limit
from coffea_recast.recast.toys import Toys, q_tilde


def exact_limit(count, share, background, level):
    """Auxiliary data, however precise, order the toys of one count: a share of them is beyond."""

    def tail(mean):
        return stats.poisson.cdf(count - 1, mean) + share * stats.poisson.pmf(count, mean)

    return optimize.brentq(lambda s: tail(s + background) / tail(background) - level, 0, 100)


@pytest.mark.parametrize("level", [0.05, 0.1])
@pytest.mark.parametrize(("observed", "background"), [(0, 0.1), (1, 1.2), (3, 3.0), (9, 5.5)])
def test_without_uncertainties_the_limit_is_the_poisson_sums(observed, background, level):
    toys = Toys(Counts(observed, background, (0,), 0), signal=1, relative_error=0)
    limit = toys.upper_limit(level=level)
    median = stats.poisson.median(background)
    share = (0.5 - stats.poisson.cdf(median - 1, background)) / stats.poisson.pmf(
        median, background
    )
    expected = [exact_limit(*at, background, level) for at in ((observed, 0.5), (median, share))]
    assert [limit.observed, limit.expected] == pytest.approx(expected, rel=0.02)
    assert toys.cls(limit.observed).observed == pytest.approx(level, rel=0.05)


def test_the_test_statistic_is_pyhfs():
    counts, rng = Counts(3, 2.5, (1.2, 0.4), 0.24), np.random.default_rng(0)
    model = pyhf.Workspace(counting_workspace("r", counts, signal=6, signal_error=1)).model()
    ours, config = Toys(counts, signal=6, relative_error=1 / 6)._model, model.config
    names = ["background_uncertainty", "signal_simulation", "signal_systematic"]
    rows = np.column_stack([*rng.poisson([4, 4, 36], (25, 3)).T, rng.normal(0, 1.3, 25)])
    rows[:, 1] += 1  # at 0, pyhf's bounds on the parameters would matter
    fit = model, [1.0] * config.npars, config.suggested_bounds(), config.suggested_fixed()
    expected = [
        pyhf.infer.test_statistics.qmu_tilde(
            1.0, [row[0], *(row[1 + names.index(name)] for name in config.auxdata_order)], *fit
        )
        for row in rows
    ]
    np.testing.assert_allclose(q_tilde(ours, 6.0, rows), expected, atol=2e-3)


def test_with_many_events_toys_agree_with_the_asymptotic_formulae():
    counts = Counts(46, 61, (5, 3), 0.1)
    toys = Toys(counts, signal=20, relative_error=0.05).upper_limit()
    formulae = Asymptotics(counting_workspace("r", counts, signal=20, signal_error=1)).upper_limit()
    assert [toys.observed, *toys.band[1:]] == pytest.approx(
        [formulae.observed, *formulae.band[1:]], rel=0.05
    )


@pytest.mark.parametrize("background", [0.01, 0.3, 2.0, 9.9])
def test_low_counts_use_toys_and_never_exclude_under_three_events(background):
    counts = Counts(46, 61, (10, 6, 12), 0.24).scaled(background / 61).without_data()
    limit = counting_limit("r", counts, yield_per_pb=1, relative_error=0.1, xsec_pb=1e6)
    assert limit.calculator == "toys"
    assert 2.9 < limit.xsec_pb.expected < 15
    assert list(limit.xsec_pb.band) == sorted(limit.xsec_pb.band)
    assert limit.cls.expected < 1e-3
