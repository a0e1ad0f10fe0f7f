import dataclasses
import functools
import itertools
import json
import math
import operator

import awkward as ak
import numpy as np
import pyhf
import pytest
import vector
from samples import GLUINO, SKIM, energy_flow, read_branches, write_branches
from scipy import stats
from toy_jets import command

from coffea_recast.cli.main import main
from coffea_recast.processors import RPV_SEARCH, RpvProcessor
from coffea_recast.recast import Background, Statistics, shape_fit
from coffea_recast.recast.event_classifier import classify_best
from coffea_recast.recast.regions import Signal
from coffea_recast.taggers import GluinoNet, InputError, NeutralinoNet, cluster
from coffea_recast.taggers.bundle import write_bundle
from coffea_recast.taggers.gluino_net import Hypothesis, ScoredEvents

CLASSIFIER, NET = GluinoNet.load(), NeutralinoNet.load()
OWN = 7  # the hypothesis under which a made-up signal stands out


def table(seed, events, shift=0.0, soft=100):
    rng = np.random.default_rng(seed)
    logits = rng.normal(0, 1, (events, len(CLASSIFIER.hypotheses)))
    logits[:, OWN] += shift
    columns = {"weight_4jSRb1": rng.uniform(0.5, 1.5, events), "event_logits": logits}
    return ak.Array(columns | {n: np.full(events, soft) for n in ("soft_tracks", "soft_neutrals")})


QCD = Background(table(0, 8000), "cnn", [], CLASSIFIER.sha256)


def limit_of(signal, background=QCD, **options):
    """The signal has one event in the region for each pb."""
    statistics, per_weight = Statistics(**options), 1 / ak.sum(signal.weight_4jSRb1)
    tested = Signal(statistics.applied_to(RPV_SEARCH), statistics, per_weight, 10.0, None)
    return shape_fit.best_limit(classify_best(signal, background, CLASSIFIER), tested)


@pytest.fixture(scope="module")
def separated():
    return limit_of(table(1, 2000, shift=3))


def test_the_bins_lie_on_the_known_curve(separated):
    fit = separated[0]["fit"]
    assert fit["hypothesis"] == CLASSIFIER.hypotheses[OWN]._asdict()
    edges, yields = np.array(fit["lower_edges"][:-1]), fit["background_yields"]
    assert np.cumsum(yields) == pytest.approx([*(61 * stats.norm.sf(edges)), 61], rel=0.1)
    assert np.cumsum(fit["signal_shares"][:-1]) == pytest.approx(stats.norm.sf(edges - 3), abs=0.02)
    assert 3 <= yields[0] < 3.6
    assert all(more >= 2 * fewer for fewer, more in itertools.pairwise(yields))


def test_plain_pyhf_finds_our_cls_and_our_limit(separated):
    entry, workspace = separated[0], pyhf.Workspace(separated[1])
    model = workspace.model()
    for mu, cls in ((1, entry["cls_expected"]), (entry["xsec_expected_pb"] / 10, 0.05)):
        found = pyhf.infer.hypotest(mu, workspace.data(model), model, return_expected=True)
        assert found[1] == pytest.approx(cls, rel=0.02)
    assert entry["cls_observed"] is entry["xsec_observed_pb"] is entry["excluded"] is None


def test_the_errors_of_the_highest_bin_equal_a_sum_on_paper(separated):
    entry, workspace = separated
    background = workspace["channels"][0]["samples"][1]
    share, power = background["data"][0] / 61, shape_fit.SHOWER_POWER
    sizes = {m["name"]: m["data"]["hi"] - 1 for m in background["modifiers"]}
    assert sizes == pytest.approx(
        {
            "background_uncertainty": math.hypot(6, 12) / 61,
            "statistics_bin1": 10 / 61 / math.sqrt(share),
            "simulation_bin1": entry["fit"]["effective_background_events"][0] ** -0.5,
            **dict.fromkeys(["shower", "modelling_bin1"], share**-power - 1),
        }
    )


def test_no_luminosity_lets_the_low_bins_pin_down_the_tail():
    entry, _ = limit_of(table(1, 2000, shift=8), luminosity_ifb=10_000)
    tail = entry["fit"]["background_yields"][0]
    assert entry["fit"]["effective_background_events"][0] >= 30
    share = tail / sum(entry["fit"]["background_yields"])
    assert entry["xsec_expected_pb"] > 1.5 * tail * (1 - share**shape_fit.SHOWER_POWER)


@pytest.mark.parametrize(("seed", "events"), [(2, 20), (3, 100), (4, 3000)])
def test_a_signal_that_looks_like_the_background_gains_next_to_nothing(seed, events):
    assert 0.7 < limit_of(table(seed, events))[0]["fit"]["gain"] < 1.35


def test_one_bin_gains_nothing_over_a_count(monkeypatch):
    monkeypatch.setattr(shape_fit, "LEAST_EXPECTED", 40)
    fit = limit_of(table(1, 2000, shift=3))[0]["fit"]
    assert len(fit["background_yields"]) == 1
    assert 0.9 < fit["gain"] <= 1


def test_a_variation_moves_the_signals_yield_and_only_the_backgrounds_shape():
    def varied(events):
        for name, factor in (("btag_bottom_up", 1.1), ("btag_bottom_down", 0.9)):
            events = ak.with_field(events, events.weight_4jSRb1 * factor, f"{name}:weight_4jSRb1")
        return events

    _, workspace = limit_of(
        varied(table(1, 500, 2)), dataclasses.replace(QCD, events=varied(QCD.events))
    )
    signal, background = (
        {m["name"]: m["data"] for m in sample["modifiers"]}
        for sample in workspace["channels"][0]["samples"]
    )
    assert signal["btag_bottom"] == pytest.approx({"hi": 1.1, "lo": 0.9})
    assert "btag_bottom" not in background


@pytest.mark.parametrize(
    ("signal", "background", "options", "reason"),
    [
        (table(1, 9), QCD, {}, "needs 10 effective signal events"),
        (table(1, 90), dataclasses.replace(QCD, events=table(0, 400)), {}, "500 effective back"),
        (table(1, 90), dataclasses.replace(QCD, classifier_sha256=None), {}, "did not score"),
        (table(1, 90, soft=300), QCD, {}, "pile-up"),
        (table(1, 90), QCD, {"paper_mode": True}, "no such method"),
        (table(1, 90), QCD, {"luminosity_ifb": 1}, "needs 10 expected events"),
    ],
)
def test_what_would_mislead_has_a_reason(signal, background, options, reason):
    entry, workspace = limit_of(signal, background, **options)
    assert workspace is entry["xsec_expected_pb"] is entry["fit"] is None
    assert reason in entry["reason"]


def four_vector(jet):
    return vector.obj(pt=jet.pt, eta=jet.eta, phi=jet.phi, mass=jet.mass)


def test_the_classifiers_input_equals_a_loop():
    jets = cluster(energy_flow(GLUINO)[:6], min_pt=100)
    columns = {name: jets[name] for name in ("pt", "eta", "phi", "mass")}
    scored = ak.zip(columns | {"log_ratios": NET.log_ratios(jets.constituents)}, depth_limit=2)
    hypotheses = [Hypothesis(1500, 50), Hypothesis(2000, 100)]
    rows = ScoredEvents.from_jets(scored[:, ::-1], NET, hypotheses).batch(np.arange(12))
    for row, (event, masses) in zip(rows, itertools.product(range(6), hypotheses), strict=True):
        own, missing = jets[event, :8], max(8 - len(jets[event]), 0)
        pt, whole = [*own.pt, *[0] * missing], functools.reduce(operator.add, map(four_vector, own))
        ratios = scored.log_ratios[event, :8, NET.masses.index(masses[1])]
        ratios = [*np.maximum(ratios, -8), *[-8] * missing]
        best = sorted(zip(ratios, pt, strict=True), reverse=True)[:3]
        pairs = sum(math.exp(a + b) for a, b in itertools.combinations(ratios, 2))
        gev = [*(b[1] for b in best), *pt[:6], sum(pt), sum(own.mass), whole.mass]
        shape = abs(sum(p * np.exp(2j * phi) for p, phi in zip(own.pt, own.phi, strict=True)))
        expected = [*np.log([*masses, pairs]), *(b[0] for b in best), *np.log(np.add(gev, 50))]
        expected += [sum(own.pt * abs(own.eta)) / sum(pt), abs(own.eta[0] - own.eta[1])]
        np.testing.assert_allclose(row, [*expected, 1 - shape / sum(pt)], atol=1e-4)


def limits_in(folder):
    return json.loads((folder / "summary.json").read_text())["datasets"]["signal"]["limits"]


def test_a_few_hundred_events_give_a_limit_that_limit_sets_again(tmp_path):
    out, again = tmp_path / "out", tmp_path / "again"
    masses = "--gluino-mass", 1400, "--neutralino-mass", 104
    assert command("run", GLUINO, "--search", "rpv", *masses, "--out", out) == 0
    limits = limits_in(out)
    assert limits["cnn_mass"]["xsec_expected_pb"] is None
    assert limits["best"]["fit"]["hypothesis"]["neutralino_mass"] == 100
    assert limits["best"]["fit"]["gain"] > 1.25
    assert main(["limit", str(out), "--rank", "--out", str(again)]) == 0
    best = limits_in(again)["best"]
    changes = {row["name"]: row["limit_change"] for row in best.pop("ranking")}
    assert best == limits["best"]
    assert changes["background_modelling"] < changes["background_simulation"] < 0


@pytest.mark.slow
def test_a_scan_follows_a_corrected_neutralino_mass(tmp_path):
    for mass in (300, 100):
        masses = {"gluino_mass": 1400, "neutralino_mass": mass}
        fileset = tmp_path / "plane.json"
        fileset.write_text(json.dumps({"signal": {"files": str(GLUINO), "metadata": masses}}))
        assert command("scan", fileset, "--out", tmp_path / "out") == 0
        fit = limits_in(tmp_path / "out" / "points" / "signal")["best"]["fit"]
        assert fit["hypothesis"]["neutralino_mass"] == mass


@pytest.mark.slow
def test_a_users_classifier_learns_and_needs_its_own_background(tmp_path, capsys):
    """The background is the signal with all momenta scaled up."""
    branches = read_branches(SKIM)
    scaled = {n: 1.3 * v for n, v in branches.items() if n.endswith((".PT", ".ET"))}
    write_branches(tmp_path / "qcd.root", branches | scaled)
    metadata = {"gluino_mass": 1400, "neutralino_mass": 100, "sum_weights": 4500}
    datasets = {"signal": {"files": str(SKIM), "metadata": metadata}}
    for name in "abc":
        datasets[name] = {
            "files": "qcd.root",
            "metadata": {"role": "background", "xsec_pb": 1, "sum_weights": 362},
        }
    write_branches(tmp_path / "soft.root", branches | {n: v / 9 for n, v in scaled.items()})
    datasets["soft"] = datasets["a"] | {"files": "soft.root"}
    (fileset := tmp_path / "fileset.json").write_text(json.dumps(datasets))
    model, out = tmp_path / "model", tmp_path / "out"
    assert command("train", fileset, "--tagger", "gluino-net", "--epochs", 8, "--out", model) == 0
    assert GluinoNet.load(model).hypotheses == [(1400, 100)]
    options = "--search", "rpv", "--model", model, "--out", out
    assert command("run", fileset, "--model", "neutralino-net", *options) == 0
    assert limits_in(out)["best"]["fit"]["signal_shares"][0] > 0.4
    assert command("run", GLUINO, *options) == 0
    assert "did not score the background" in limits_in(out)["best"]["reason"]
    for other, message in ((model, "two of the models"), ("vbf-net", "holds a VbfNet, where")):
        assert command("run", GLUINO, "--model", other, *options) == 1
        assert message in capsys.readouterr().err


def test_a_classifier_is_refused_beside_another_jet_tagger(tmp_path):
    card = NET.card
    files = {name: NET.bundle.read(name) for name in card.files}
    files["masses.json"] += b" "
    write_bundle(tmp_path, card, files, card.graph.architecture, NET.bundle.read("graph.onnx"))
    assert RpvProcessor(net=NeutralinoNet.load(tmp_path)).classifier is None
    with pytest.raises(InputError, match="scores of another NeutralinoNet"):
        RpvProcessor(net=NeutralinoNet.load(tmp_path), classifier=CLASSIFIER)
    with pytest.raises(InputError, match="scores of another NeutralinoNet"):
        CLASSIFIER.logits(ak.Array([]), NeutralinoNet.load(tmp_path))
