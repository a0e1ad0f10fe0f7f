import dataclasses
import math

import awkward as ak
import numpy as np
import pyhf
import pytest

from coffea_recast.processors import DibosonCuts, DibosonProcessor, process, start_workers
from coffea_recast.processors.diboson.processor import RECORDED
from coffea_recast.processors.diboson.regions import MASS_EDGES, Region, regions
from coffea_recast.processors.fileset import Dataset, Metadata
from coffea_recast.processors.processed import Processed
from coffea_recast.processors.tally import Cutflow
from coffea_recast.recast import Asymptotics, Statistics, Templates, analyse_diboson
from coffea_recast.recast.deviance import DevianceFit
from coffea_recast.recast.diboson.binning import merged_bins
from coffea_recast.recast.diboson.smoothing import smoothed
from coffea_recast.recast.diboson.spectra import Spectrum
from coffea_recast.taggers import VbfRNN

CUTS_ONLY = DibosonProcessor(taggers=False)
HP = Region(1, "vbf", "sr", "hp")
PER_PB = 139_000


@pytest.fixture(scope="module")
def signals(simulated):
    datasets = [dataset for name, dataset in simulated.items() if name.startswith("vbf")]
    with start_workers(1) as workers:
        return {p.dataset.name[-4:]: p for p in process(datasets, DibosonProcessor(), workers)}


def with_metadata(processed, **changes):
    metadata = processed.dataset.metadata.model_copy(update=changes)
    return dataclasses.replace(
        processed, dataset=dataclasses.replace(processed.dataset, metadata=metadata)
    )


def made_up(like, name, yields, *, relative_error=0.0, recorded=1.0, **metadata):
    """Return a dataset with these yields by region, out of a total weight of 1."""
    histograms = {key: histogram * 0 for key, histogram in like.tally.histograms.items()}
    for region, values in yields.items():
        sums = np.stack([values, (relative_error * values) ** 2], axis=1)
        for method in ("cuts", "rnn"):
            histograms[region.histogram][method, "VV", region.name, :] = sums
    cutflow = Cutflow.fill(np.ones(1), {"all": np.ones(1), RECORDED: np.array([recorded])})
    tally = dataclasses.replace(like.tally, cutflow=cutflow, histograms=histograms)
    return Processed(Dataset(name, {}, Metadata(**metadata)), tally, None)


def entry_of(processed, method="cuts", processor=CUTS_ONLY, **statistics):
    analysis = analyse_diboson(processed, processor, statistics=Statistics(**statistics))
    result = analysis.results[processed[0].dataset.name]
    return result.summary["limits"][method], result.workspaces.get(method)


def one_bin(size):
    return {HP: size * np.eye(len(MASS_EDGES[HP.histogram]) - 1)[7]}


@pytest.fixture(scope="module")
def shipped():
    spectra = Templates.shipped().spectra("cuts", "VV", smooth=True)
    return {kind: {r: one.values for r, one in own.items()} for kind, own in spectra.items()}


def backgrounds(like, shipped):
    about = {"relative_error": 0.01, "role": "background", "xsec_pb": 1}
    return [made_up(like, k, own, background_type=k, **about) for k, own in shipped.items()]


def data(like, shipped, *, xsec_pb=0.0, factors=None, seed=None, **metadata):
    counts = {}
    for region in regions("VV"):
        signal = like.tally.histograms[region.histogram]["cuts", "VV", region.name, :].values()
        signal = signal * xsec_pb * like.dataset.metadata.branching_fraction / 250
        mean = signal + sum((factors or {}).get(k, 1) * own[region] for k, own in shipped.items())
        counts[region] = PER_PB * mean
    if seed is not None:
        rng = np.random.default_rng(seed)
        counts = {region: 1.0 * rng.poisson(mean) for region, mean in counts.items()}
    return made_up(like, "data", counts, role="data", **metadata)


def test_the_limit_in_one_bin_is_that_of_a_sum_on_paper(signals):
    """1000 background events, known to 10% from their simulation, 20% and 30%."""
    like = signals["lvqq"]
    signal = made_up(
        like, "signal", one_bin(0.2), relative_error=0.01, decay="WW", branching_fraction=0.5
    )
    about = {"role": "background", "background_type": "other", "xsec_pb": 1000 / PER_PB}
    other = made_up(like, "other", one_bin(1), relative_error=0.1, **about)
    entry, _ = entry_of([signal, other, made_up(like, "data", one_bin(1000.0), role="data")])
    # With errors that multiply, the limit is where the background would have to fall by 1.96 sigma.
    sigma = math.sqrt(1e-3 + 0.1**2 + math.log(1.2) ** 2 + math.log(1.3) ** 2)
    events = entry["xsec_expected_pb"] * PER_PB * 0.5 * 0.2
    assert events == pytest.approx(1000 * (1 - math.exp(-1.96 * sigma)), rel=0.06)
    assert entry["limited"] == "production x BR(X -> WW)"


@pytest.mark.parametrize(("xsec_pb", "expected"), [(1e-6, False), (1e-4, None)])
def test_a_signal_without_selected_events_can_be_not_excluded(signals, xsec_pb, expected):
    """Its one event fails, so that the bound is 3.8 times all of its events: 0.5 or 53."""
    like = signals["lvqq"]
    signal = made_up(like, "signal", {}, decay="WW", branching_fraction=0.5, xsec_pb=xsec_pb)
    background = made_up(
        like, "w", one_bin(1), relative_error=0.1, role="background", xsec_pb=1000 / PER_PB
    )
    entry, _ = entry_of([signal, background, made_up(like, "data", one_bin(1000.0), role="data")])
    assert entry["excluded"] is expected
    assert entry["xsec_observed_pb"] is None


def test_plain_pyhf_gives_the_same_cls_and_p_value(signals):
    like, falling = signals["lvqq"], 300 * 0.7 ** np.arange(31)
    control, peak = Region(1, "vbf", "wcr", "hp"), one_bin(0.1)[HP] + np.roll(one_bin(0.05)[HP], 1)
    about = {"decay": "WW", "branching_fraction": 0.4, "xsec_pb": 0.0008}
    rng, expected = np.random.default_rng(1), {HP: falling, control: 2 * falling}
    counts = {HP: rng.poisson(falling + 100 * peak), control: rng.poisson(2.2 * falling)}
    processed = [
        made_up(like, "signal", {HP: peak}, relative_error=0.05, **about),
        made_up(like, "w", expected, relative_error=0.05, role="background", xsec_pb=1 / PER_PB),
        made_up(like, "data", counts, role="data"),
    ]
    entry, workspace = entry_of(processed)
    plain = pyhf.Workspace(workspace)
    model = plain.model()
    observed, band = pyhf.infer.hypotest(1.0, plain.data(model), model, return_expected_set=True)
    assert 0.01 < entry["cls_observed"] == pytest.approx(observed, rel=0.01)
    assert entry["cls_expected_band"] == pytest.approx(np.array(band), rel=0.02)
    p_value = pyhf.infer.hypotest(0.0, plain.data(model), model, test_stat="q0")
    assert 0.5 > entry["p_value"] == pytest.approx(p_value, rel=0.01)
    at_limit = entry["xsec_observed_pb"] / entry["xsec_signal_pb"]
    assert pyhf.infer.hypotest(at_limit, plain.data(model), model) == pytest.approx(0.05, rel=0.01)


def test_the_projection_is_expected_only_and_scales_as_it_must(signals):
    signal = signals["lvqq"]
    entry, workspace = entry_of([signal], "rnn", DibosonProcessor())
    assert 0.002 < entry["xsec_expected_pb"] < 0.01
    assert [key for key, value in entry.items() if value is None] == [
        *("excluded", "cls_observed", "cls_expected", "cls_expected_band", "xsec_observed_pb"),
        *("p_value", "significance", "xsec_signal_pb"),
    ]
    mu = Asymptotics(dict(pyhf.Workspace(workspace))).upper_limit().expected
    assert mu * entry["workspace_xsec_pb"] == pytest.approx(entry["xsec_expected_pb"], rel=1e-3)

    limit, fraction = (
        entry_of([signal])[0]["xsec_expected_pb"],
        signal.dataset.metadata.branching_fraction,
    )
    halved = entry_of([with_metadata(signal, branching_fraction=fraction / 2)])[0]
    assert halved["xsec_expected_pb"] == pytest.approx(2 * limit, rel=1e-3)
    for factor, low, high in ((1e-4, 0.999, 1), (1, 0.0499, 0.0501), (1e4, 0, 1e-3)):
        scaled = entry_of([with_metadata(signal, xsec_pb=factor * limit * fraction)])[0]
        assert scaled["xsec_expected_pb"] == pytest.approx(limit, rel=1e-3)
        assert low <= scaled["cls_expected"] <= high
        assert scaled["excluded"] is None
    assert 0.4 < entry_of([signal], luminosity_ifb=4 * 139)[0]["xsec_expected_pb"] / limit < 0.65


def test_channels_combine_into_a_stronger_limit_on_both_decays(signals):
    analysis = analyse_diboson(list(signals.values()), CUTS_ONLY)
    together = analysis.combined["scalar_VBF_1000"].summary["limits"]["cuts"]
    alone = [result.summary["limits"]["cuts"] for result in analysis.results.values()]
    on_both = [e["xsec_expected_pb"] * {"WW": 1.5, "ZZ": 3}[e["decays"][0]] for e in alone]
    assert together["decays"] == ["WW", "ZZ"]
    assert together["xsec_expected_pb"] == pytest.approx(
        sum(x**-2 for x in on_both) ** -0.5, rel=0.15
    )

    alike = [with_metadata(signal, xsec_pb=0.01) for signal in signals.values()]
    entry = analyse_diboson(alike, CUTS_ONLY).combined["scalar_VBF_1000"].summary["limits"]["cuts"]
    assert (entry["cls_expected"], "imply from" in entry["reason"]) == (None, True)

    twice = with_metadata(signals["vvqq"], final_state="llqq")
    refused = analyse_diboson([signals["llqq"], twice], CUTS_ONLY).combined["scalar_VBF_1000"]
    assert "final_state" in refused.summary["limits"]["cuts"]["reason"]


def test_an_injected_signal_and_the_normalisations_are_recovered(signals, shipped):
    signal = with_metadata(signals["lvqq"], xsec_pb=0.1)
    own, factors = backgrounds(signal, shipped), {"wjets": 1.3, "zjets": 1.3, "top": 0.8}
    stated = {"factors": factors, "luminosity_ifb": 139}
    entry, _ = entry_of([signal, *own, data(signal, shipped, xsec_pb=0.03, **stated)])
    assert entry["fit"]["xsec_pb"] == pytest.approx(0.03, rel=0.01)
    assert entry["significance"] > 5
    assert 0.03 < entry["xsec_observed_pb"] < 0.06
    assert entry["excluded"] is True

    entry, workspace = entry_of([signal, *own, data(signal, shipped, **stated)])
    assert entry["p_value"] == pytest.approx(0.5, abs=0.01)
    for name, factor in entry["fit"]["normalisations"].items():
        assert factor == pytest.approx(factors[name.partition("_")[0]], rel=0.02)

    model, rng = pyhf.Workspace(workspace).model(), np.random.default_rng(0)
    config, fit, fitted = model.config, DevianceFit(pyhf.Workspace(workspace)), []
    truth = config.suggested_init()
    truth[config.poi_index] = injected = 0.03 / entry["workspace_xsec_pb"]
    for _ in range(25):
        counts = np.append(rng.poisson(model.expected_actualdata(truth)), config.auxdata)
        best, _ = fit(counts, truth, config.suggested_bounds(), config.suggested_fixed())
        fitted.append(best[config.poi_index] / injected)
    assert np.mean(fitted) == pytest.approx(1, abs=3 * np.std(fitted) / 5)
    assert 0.03 < np.std(fitted) < 0.3


def test_only_recorded_data_over_the_users_background_are_observed(signals, shipped):
    signal = with_metadata(signals["lvqq"], xsec_pb=0.1)
    own, real = backgrounds(signal, shipped), data(signal, shipped, seed=0)
    observed, _ = entry_of([signal, *own, real])
    assert observed["xsec_observed_pb"] > 0
    assert observed["fit"]["goodness"] > 0.01
    pseudo, _ = entry_of([signal, *own, data(signal, shipped, seed=0, recorded=0.0)])
    assert pseudo["xsec_pseudo_data_pb"] == observed["xsec_observed_pb"]

    third = dict.fromkeys(shipped, 1 / 3)
    stated, _ = entry_of(
        [signal, *own, data(signal, shipped, factors=third, luminosity_ifb=139 / 3)]
    )
    assert stated["xsec_observed_pb"] > 1.5 * observed["xsec_expected_pb"]
    for entry, reason in (
        (pseudo, "never observed"),
        (
            entry_of([signal, *own, data(signal, shipped, factors=third, luminosity_ifb=139)])[0],
            "check both",
        ),
        (entry_of([signal, *own, data(signal, shipped, luminosity_ifb=40)])[0], "check both"),
        (entry_of([signal, *own, made_up(signal, "data", {}, role="data")])[0], "none of the data"),
        (entry_of([signal, real])[0], "bring background files"),
        (entry_of([signal, *own, real], luminosity_ifb=300)[0], "the data are of 139/fb"),
        (entry_of([signal, *own, data(signal, shipped, factors=third)])[0], "luminosity_ifb"),
    ):
        assert reason in entry["reason"]
        assert entry["xsec_observed_pb"] is entry["cls_observed"] is entry["excluded"] is None
        assert entry["xsec_expected_pb"] > 0


def test_a_fit_that_does_not_describe_the_data_gives_no_observed_number(signals, shipped):
    signal = with_metadata(signals["lvqq"], xsec_pb=0.1)
    bent = {
        kind: {region: x * (1 + 0.3 * np.sin(np.arange(len(x)) / 2)) for region, x in own.items()}
        for kind, own in shipped.items()
    }
    entry, _ = entry_of([signal, *backgrounds(signal, shipped), data(signal, bent)])
    assert "does not describe the data" in entry["reason"]
    assert entry["xsec_observed_pb"] is entry["cls_observed"] is entry["excluded"] is None


def test_a_channel_that_the_data_lack_is_not_fitted(signals, shipped):
    signal = with_metadata(signals["vvqq"], xsec_pb=0.01)
    partial = {k: {r: x * (r.leptons == 1) for r, x in own.items()} for k, own in shipped.items()}
    others = [*backgrounds(signal, shipped), data(signal, partial)]
    assert "no sensitivity" in entry_of([signal, *others])[0]["reason"]
    entry, _ = entry_of([signals["lvqq"], *others])
    assert {name[:4] for name in entry["fit"]["regions"]} == {"1lep"}
    assert entry["xsec_observed_pb"] == pytest.approx(entry["xsec_expected_pb"], rel=0.02)


def test_a_limit_that_would_mislead_is_withheld(signals, shipped):
    signal = signals["lvqq"]
    features = signal.tally.features()
    busy = ak.with_field(features, 5 * features.soft_tracks, "soft_tracks")
    piled_up = dataclasses.replace(
        signal, tally=dataclasses.replace(signal.tally, feature_parts=(busy,))
    )
    other_model = DibosonProcessor(rnn=dataclasses.replace(VbfRNN.load(), threshold=0.5))
    unnormalised = with_metadata(backgrounds(signal, shipped)[0], xsec_pb=None)
    about = {"decay": "WW", "branching_fraction": 1}
    for processed, processor, reason in (
        ([with_metadata(signal, decay=None)], None, "give decay"),
        ([with_metadata(signal, branching_fraction=None)], None, "branching_fraction"),
        ([dataclasses.replace(signal, sqrt_s=13600)], None, "sqrt_s = 13600"),
        ([made_up(signal, "none", {}, **about)], None, "no sensitivity"),
        (
            [made_up(signal, "few", one_bin(0.1), relative_error=0.4, **about)],
            None,
            "no sensitivity",
        ),
        ([signal, unnormalised], None, "xsec_pb"),
        ([signal, *backgrounds(signal, {"top": shipped["top"]})], None, "no dataset of the"),
        ([signal], DibosonProcessor(cuts=DibosonCuts(ggf_balance=0.3)), "other cuts"),
        ([signal], other_model, "did not score the background"),
        ([piled_up], None, "pile-up"),
    ):
        entry, workspace = entry_of(processed, "rnn", processor or DibosonProcessor())
        assert reason in entry["reason"]
        assert entry["xsec_expected_pb"] is workspace is None


@pytest.mark.parametrize("seed", range(20))
def test_merged_bins_are_thick_whatever_the_weights(seed):
    rng, edges = np.random.default_rng(seed), np.array(MASS_EDGES["1lep_merged"])
    masses, weights = 500 + rng.exponential(400, 300), rng.normal(1, seed / 10, 300)
    values, variances = (np.histogram(masses, edges, weights=w)[0] for w in (weights, weights**2))
    signal = np.histogram(rng.normal(rng.uniform(600, 4000), 100, 100), edges)[0]
    background = Spectrum(values, np.diag(variances))
    joined = background.rebinned(merged_bins(edges, signal, background))
    assert joined.values.sum() == pytest.approx(values.sum())
    assert len(joined.values) > 1
    assert (joined.values >= 1).all()
    assert (joined.errors < 0.5 * joined.values).all()


def test_smoothing_finds_a_known_spectrum_within_its_errors():
    """Weighted events from two power laws, of which the VBF one has a twentieth."""
    edges, rng, pulls = np.array(MASS_EDGES["1lep_merged"]), np.random.default_rng(0), []
    powers = {Region(1, "ggf", "sr", "hp"): (5, 3000), HP: (4.5, 150)}
    for _ in range(30):
        spectra, truth = {}, {}
        for region, (power, events) in powers.items():
            masses = 500 * (1 + rng.pareto(power - 3, rng.poisson(events)))
            weights = (masses / 500) ** -3 * power / (power - 3)
            sums = [np.histogram(masses, edges, weights=w)[0] for w in (weights, weights**2)]
            spectra[region] = Spectrum(sums[0], np.diag(sums[1]))
            truth[region] = -events * np.diff((edges / 500) ** -power)
        curves = smoothed(spectra)
        assert all((curves[r].errors < spectra[r].errors)[3:8].all() for r in powers if r != HP)
        pulls.append(
            [((curves[r].values - truth[r]) / curves[r].errors)[[2, 7, 18]] for r in powers]
        )
    assert np.abs(np.mean(pulls, axis=0)).max() < 0.6
    assert 0.4 < np.std(pulls) < 1.2


def test_one_stray_event_raises_a_smoothed_rate_and_leaves_the_shape():
    edges, rng = np.array(MASS_EDGES["1lep_merged"]), np.random.default_rng(1)
    masses = 500 * (1 + rng.pareto(2, 3000))
    weights, curves = (masses / 500) ** -3, []
    for stray in (0, 100):
        both = np.append(weights, stray)
        sums = [np.histogram([*masses, 1300], edges, weights=w)[0] for w in (both, both**2)]
        curves.append(smoothed({HP: Spectrum(sums[0], np.diag(sums[1]))})[HP])
    plain, raised = (curve.values for curve in curves)
    assert raised == pytest.approx(plain * (1 + 100 / plain.sum()), rel=0.02)
    assert curves[1].covariance.sum() - curves[0].covariance.sum() == pytest.approx(1e4, rel=0.02)
