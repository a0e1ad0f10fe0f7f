import dataclasses
import json

import awkward as ak
import numpy as np
import pyhf
import pytest
from samples import SKIM, STOCK, read_branches, write_branches
from scipy import stats

from coffea_recast.cli.main import main
from coffea_recast.processors import RPV_SEARCH
from coffea_recast.recast import Background, Statistics
from coffea_recast.recast.event_bdt import classify, cross_validate, inputs
from coffea_recast.recast.projection import tagger_limit
from coffea_recast.recast.regions import Signal
from coffea_recast.taggers import GluinoNet, NeutralinoCNN


def table(seed, events, shift=0.0, soft=100):
    """Return features whose one useful input is the best jet's mass, shifted by `shift` sigma."""
    rng = np.random.default_rng(seed)
    jets = {
        "jet_cnn": -np.sort(-rng.random((events, 4))),
        "jet_tau32": rng.random((events, 4)),
        "jet_mass": rng.normal([shift, 0, 0, 0], 1, (events, 4)),
    }
    counts = {name: rng.poisson(soft, events) for name in ("soft_tracks", "soft_neutrals")}
    columns = {"weight_4jSRb1": rng.uniform(0.5, 1.5, events), **counts}
    return ak.Array(columns | {name: ak.from_regular(values) for name, values in jets.items()})


def qcd(seed, events):
    return Background(table(seed, events), "model", [])


def limit_of(classified, **options):
    statistics = Statistics(**options)
    return tagger_limit(
        classified, Signal(statistics.applied_to(RPV_SEARCH), statistics, 1, 0.01, None)
    )


@pytest.fixture(scope="module")
def separated():
    return cross_validate(table(0, 3000, shift=2.5), qcd(1, 6000), "cnn_mass")


def test_jets_are_ranked_by_the_methods_own_score():
    jets = {"cnn": [[0.1, 0.9]], "tau32": [[0.2, 0.7]], "mass": [[50.0, 100.0]]}
    events = ak.Array({f"trimmed_jet_{name}": values for name, values in jets.items()})
    for method, masses in {"cnn_mass": [100, 50, 0], "tau32_mass": [50, 100, 0]}.items():
        columns = inputs(events, f"{method}_trimmed")
        assert len(columns) == 6
        assert [columns[f"mass_{rank}"][0] for rank in (1, 2, 3)] == masses


def test_efficiencies_lie_on_the_known_curve_and_scale_atlas_background(separated):
    entry, workspace = limit_of(separated)
    kept, left = (entry["bdt"][f"{role}_efficiency"] for role in ("signal", "background"))
    assert kept == pytest.approx(stats.norm.sf(stats.norm.isf(left) - 2.5), abs=0.05)
    assert (entry["calculator"], entry["cls_observed"], entry["excluded"]) == ("toys", None, None)
    assert entry["bdt"]["effective_background_events"] > 20

    signal, background = workspace["channels"][0]["samples"]
    simulated = (61 * left) ** 2 / entry["bdt"]["effective_background_events"]
    error = (10**2 * left + (6**2 + 12**2) * left**2 + simulated) ** 0.5
    assert [*background["data"], *background["modifiers"][0]["data"]] == pytest.approx(
        [61 * left, error]
    )
    assert signal["data"][0] == pytest.approx(0.01 * kept * ak.sum(table(0, 3000).weight_4jSRb1))
    assert len(pyhf.Workspace(workspace).model().config.parameters) == 4


def test_the_papers_mode_scales_the_data_and_still_calls_nothing_observed(separated):
    entry, workspace = limit_of(separated, paper_mode=True)
    left = entry["bdt"]["background_efficiency"]
    assert workspace["observations"][0]["data"] == pytest.approx([46 * left])
    assert entry["cls_observed"] is entry["xsec_observed_pb"] is entry["excluded"] is None
    assert entry["xsec_scaled_pb"] < limit_of(separated)[0]["xsec_expected_pb"]


@pytest.mark.parametrize("seed", range(3))
def test_a_signal_that_looks_like_the_background_gains_nothing(seed):
    signal = table(seed, 300)
    entry, _ = limit_of(cross_validate(signal, qcd(seed + 10, 1000), "cnn_mass"))
    counts = RPV_SEARCH.counts["4jSRb1"].without_data()
    uncut = Signal(RPV_SEARCH, Statistics(), 1, None, None).limit(
        "4jSRb1", counts, ak.sum(signal.weight_4jSRb1), 0
    )
    assert entry["xsec_expected_pb"] > 0.9 * uncut.xsec_pb.expected
    gain = uncut.xsec_pb.expected / entry["xsec_expected_pb"]
    assert entry["bdt"]["gain"] == pytest.approx(gain, rel=0.02)


def test_no_cut_is_put_where_the_simulated_background_runs_out():
    entry, _ = limit_of(cross_validate(table(0, 600, shift=5), qcd(1, 1000), "cnn_mass"))
    assert entry["bdt"]["effective_background_events"] >= 10
    assert entry["xsec_expected_pb"] * 600 * entry["bdt"]["signal_efficiency"] > 3


@pytest.mark.parametrize(
    ("signal", "background", "reason"),
    [
        (
            table(0, 100),
            table(1, 900),
            "needs 200 effective signal events in 4jSRb1, and there are 9",
        ),
        (table(0, 100)[:0], table(1, 900), "there are 0: simulate more"),
        (table(0, 300), table(1, 300), "needs 500 effective background"),
        (table(0, 300, soft=300), table(1, 900), "pile-up"),
    ],
)
def test_what_would_mislead_has_a_reason(signal, background, reason):
    for classified in classify(signal, Background(background, "model", []), "model").values():
        assert classified.scores is None
        assert reason in classified.reason


@pytest.mark.parametrize("name", ["neutralino-cnn-16", "neutralino-cnn-64"])
def test_each_shipped_model_has_scored_a_shipped_background(tmp_path, name):
    sha256 = NeutralinoCNN.load(name).sha256
    background = Background.shipped(sha256)
    assert (background.model_sha256, len(background.events) > 5000) == (sha256, True)
    assert background.classifier_sha256 == GluinoNet.load().sha256
    background.write(tmp_path / "background.parquet")
    assert Background.read(tmp_path).sha256 == background.sha256
    assert dataclasses.replace(background, events=background.events[1:]).sha256 != background.sha256


def run(out, *words):
    assert (
        main(["run", *map(str, words), "--search", "rpv", "--workers", "1", "--out", str(out)]) == 0
    )
    return json.loads((out / "summary.json").read_text())["datasets"]["signal"]["limits"]


def test_pile_up_withholds_the_tagger_limits(tmp_path):
    branches, rng = read_branches(SKIM), np.random.default_rng(0)
    for leaf, span in {"ET": (0.5, 1.5), "Eta": (-4, 4), "Phi": (-3, 3)}.items():
        name = f"EFlowPhoton.{leaf}"
        extra = rng.uniform(*span, (len(branches[name]), 100))
        branches[name] = ak.concatenate([branches[name], extra], axis=1)
    path = write_branches(tmp_path / "busy.root", branches)
    # Declared free of pile-up, so that only the comparison with the background can object.
    limits = run(tmp_path / "out", path, "--sum-weights", 362, "--branches", '{"pileup": false}')
    assert "pile-up" in limits["cnn"]["reason"]
    assert limits["cnn"]["xsec_expected_pb"] is limits["best"]["xsec_expected_pb"] is None
    assert limits["cuts"]["xsec_expected_pb"] > 0


@pytest.mark.slow
def test_a_users_background_is_mixed_by_cross_section_and_can_be_used_again(tmp_path):
    fileset = {"signal": {"files": str(SKIM), "metadata": {"sum_weights": 362}}}
    for xsec in (4, 5, 6):
        fileset[str(xsec)] = {
            "files": str(SKIM),
            "metadata": {"role": "background", "xsec_pb": xsec, "sum_weights": 362},
        }
    (tmp_path / "fileset.json").write_text(json.dumps(fileset))
    own = run(tmp_path / "own", tmp_path / "fileset.json")
    first, _, last = np.split(Background.read(tmp_path / "own").events.weight_4jSRb1.to_numpy(), 3)
    np.testing.assert_allclose(last / first, 1.5, rtol=1e-6)
    again = run(
        tmp_path / "own", SKIM, "--sum-weights", 362, "--background", tmp_path / "own", "--trimmed"
    )
    kept = {
        "shipped": False,
        "datasets": [*"456"],
        "sha256": Background.read(tmp_path / "own").sha256,
    }
    assert again["cnn"]["bdt"]["background"] == kept
    assert (again["tau32_mass"], again["best"]) == (own["tau32_mass"], own["best"])
    assert own["tau32_mass"]["bdt"]["effective_background_events"] < len(first) * 3
    assert "--trimmed" in again["cnn_trimmed"]["reason"]


def test_a_run_that_cannot_make_its_table_says_why(tmp_path, capsys):
    options = "--search", "rpv", "--role", "background", "--workers", 1
    branches = {n: values for n, values in read_branches(STOCK).items() if n != "Particle.E"}
    words = "run", write_branches(tmp_path / "f.root", branches), *options, "--sqrt-s", 13600
    assert main([*map(str, words), "--out", str(tmp_path / "out")]) == 1
    assert "sqrt_s = 13600" in capsys.readouterr().err
