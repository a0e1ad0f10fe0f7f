import json

import awkward as ak
import numpy as np
import pyhf
import pytest
import write_nanoaod
from samples import HEAVY_GLUINO, SKIM, energy_flow, read_branches, write_branches

from coffea_recast.cli.main import main
from coffea_recast.processors import (
    RpvCuts,
    RpvProcessor,
    Systematics,
    TagRates,
    process,
    read_inputs,
    start_workers,
)
from coffea_recast.processors.rpv import IMAGE
from coffea_recast.processors.systematics import Shift
from coffea_recast.recast.variations import nuisances, varied_step
from coffea_recast.taggers import InputError, cluster
from coffea_recast.taggers.particles import map_lists, momenta
from coffea_recast.taggers.substructure import pt_and_mass


def select(*arguments, **options):
    return processed(*arguments, **options).tally


def processed(path, text="", chunksize=None, branches=None, sum_weights=None, **options):
    processor = RpvProcessor(systematics=Systematics.parse(text), **options)
    with start_workers(1) as workers:
        datasets = read_inputs(path, {"branches": branches, "sum_weights": sum_weights})
        return process(datasets, processor, workers, chunksize=chunksize)[0]


def assert_equal(varied, name, expected):
    np.testing.assert_allclose(
        varied.varied["cutflow"][name, :].values(), expected.cutflow.sum_weights
    )
    for key in expected.histograms.keys() - {IMAGE}:
        histogram = expected.histograms[key]
        found = varied.varied[key][{"systematic": name}].values(flow=True)
        np.testing.assert_allclose(found, histogram.values(flow=True), atol=1e-9)


def with_weights(path, source, count=10, scale=1):
    branches = read_branches(source)
    branches |= {k: v * scale for k, v in branches.items() if k.endswith((".PT", ".ET"))}
    weights = np.random.default_rng(0).normal(1, 0.3, (len(branches["Event.Weight"]), count + 1))
    weights[:, 0] = 1
    return write_branches(path, branches | {"Weight.Weight": ak.from_regular(weights)}), weights


def test_each_variation_equals_a_run_on_changed_input(tmp_path):
    path, weights = with_weights(tmp_path / "weights.root", HEAVY_GLUINO)
    varied, branches = select(path, "all, jes=0.25", chunksize=150), read_branches(HEAVY_GLUINO)
    plain = select(path)
    for name, histogram in plain.histograms.items():
        np.testing.assert_allclose(varied.histograms[name].values(), histogram.values())

    scaled = {k: v * 1.25 for k, v in branches.items() if k.endswith((".PT", ".ET", ".Mass"))}
    assert_equal(varied, "jes_up", select(write_branches(tmp_path / "up.root", branches | scaled)))
    rates = TagRates(bottom=0.7, charm=0.15 * 0.85, light=0.008)
    assert_equal(varied, "btag_charm_down", select(path, cuts=RpvCuts(tag_rates=rates)))
    reweighted = write_branches(
        tmp_path / "w.root", branches | {"Event.Weight": ak.Array(weights[:, 7])}
    )
    expected = select(reweighted)
    assert_equal(varied, "scale_envelope_7", expected)
    acceptance = expected.cutflow.total("4jSR")[0] / expected.cutflow.total("all")[0]
    for total, sums in ((None, 300 * acceptance), (900, expected.cutflow.total("4jSR")[0])):
        one = processed(path, "scale", sum_weights=total, taggers=False)
        assert varied_step(one, "4jSR")["scale_envelope_7"] == pytest.approx(sums)

    regions = tuple(
        type(r)(r.name, r.min_jets, r.min_total_mass / 1.05, r.needs_b_tag)
        for r in RpvCuts().regions
    )
    looser = select(path, cuts=RpvCuts(regions=regions), taggers=False).cutflow.sum_weights
    np.testing.assert_allclose(varied.varied["cutflow"]["jms_up", :].values(), looser)
    table = varied.features()
    assert ak.any(abs(table["jms_up:jet_cnn"][:, 0] - table["jet_cnn"][:, 0]) > 0.02)


def test_the_mass_scale_reaches_the_particles_and_leaves_the_pt():
    jets = cluster(energy_flow(HEAVY_GLUINO)[:50], min_pt=200)
    particles = Shift(mass=1.1).large_jets(jets).constituents
    pt, mass = (map_lists(lambda x, i=i: pt_and_mass(momenta(x))[i], particles) for i in (0, 1))
    assert np.median(ak.flatten(mass / jets.mass)) == pytest.approx(1.1, abs=0.01)
    assert np.median(ak.flatten(pt / jets.pt)) == pytest.approx(1, abs=0.01)


def test_members_are_combined_by_their_rule():
    changes = {"jes_up": 2.0, "jes_down": -1.0, "jms_up": 0.0, "jms_down": 0.0}
    for rule, members in {
        "scale_envelope": [1, 3, 2],
        "pdf_replicas": [1, 5],
        "pdf_hessian": [3, -4],
    }.items():
        changes |= {f"{rule}_{i}": float(change) for i, change in enumerate(members)}
    found = {name: [*map(float, pair)] for name, pair in nuisances(changes, "top").items()}
    assert found == {
        "jes": [2, -1],
        "scale_envelope_top": [3, 0],
        "pdf_replicas_top": [2, -2],
        "pdf_hessian_top": [5, -5],
    }


def test_a_tilt_keeps_its_signs():
    members = np.array([[3.0, 1, -3], [-1, -1, 1]])
    for rule, up in {"scale_envelope": [3, 1, -3], "pdf_replicas": [2, 1, -2]}.items():
        (found,) = nuisances({f"{rule}_{i}": row for i, row in enumerate(members)}, "x").values()
        assert found[0].tolist() == up


def test_a_placeholder_among_the_weights_is_named(tmp_path):
    weights = {"Weight.Weight": ak.from_regular(np.tile([1.0, 1.1, 0], (300, 1)))}
    path = write_branches(tmp_path / "f.root", read_branches(HEAVY_GLUINO) | weights)
    with pytest.raises(InputError, match="scale_envelope_2 sum to 0"):
        varied_step(processed(path, "scale", taggers=False), "4jSR")


def test_nanoaods_weights_are_relative_and_its_tags_are_scaled(tmp_path):
    found, rng = write_nanoaod.collections(HEAVY_GLUINO), np.random.default_rng(1)
    weight, pdf = rng.uniform(1, 2, 300), rng.normal(1, 0.1, (300, 4))
    lists = {"LHEPdfWeight": ak.from_regular(pdf), "LHEScaleWeight": ak.from_regular(pdf[:, :0])}
    path = write_nanoaod.write(tmp_path / "f.root", found | lists | {"genWeight": weight})
    own = {"pdf_weights": {"entries": "1-2", "combine": "replicas"}}
    tally = select(path, "btag,scale,pdf", branches=own, taggers=False)
    sums = tally.varied["cutflow"]
    assert list(sums.axes[0])[6:] == ["pdf_replicas_1", "pdf_replicas_2"]
    assert sums["pdf_replicas_2", "all"] == pytest.approx(weight @ pdf[:, 2])
    assert 0.95 < sums["btag_bottom_down", "4jSRb1"] / tally.cutflow.total("4jSRb1")[0] < 1
    with pytest.raises(InputError, match="has 4 entries"):
        select(path, "pdf", branches={"pdf_weights": {"entries": [4]}})


@pytest.mark.parametrize("text", ["jet", "jes=2", "jes=-0.1", "pdf=0.1", "btag=0.5"])
def test_a_wrong_list_is_refused(text):
    with pytest.raises(InputError, match=text.partition("=")[0]):
        Systematics.parse(text)


def command(out, *words):
    assert main([*map(str, words), "--out", str(out)]) == 0
    return json.loads((out / "summary.json").read_text())["datasets"]["signal"]["limits"]


def modifiers(out, method):
    workspace = json.loads((out / "workspaces" / f"signal.{method}.json").read_text())
    return [
        {m["name"]: m["data"] for m in s["modifiers"]} for s in workspace["channels"][0]["samples"]
    ]


@pytest.mark.slow
def test_variations_reach_every_limit_and_replace_the_flat_one_on_request(tmp_path, capsys):
    signal, _ = with_weights(tmp_path / "signal.root", SKIM, 2)
    copies = [
        with_weights(tmp_path / f"{i}.root", SKIM, 3, 1.3 + i / 1000)[0].name for i in range(3)
    ]
    fileset = {"signal": {"files": str(signal), "metadata": {"xsec_pb": 0.003, "sum_weights": 362}}}
    fileset["qcd"] = {"files": copies, "metadata": {"role": "background"}}
    (tmp_path / "f.json").write_text(json.dumps(fileset))
    run = ["run", tmp_path / "f.json", "--search", "rpv", "--workers", 1]
    both = command(tmp_path / "both", *run, "--systematics", "jms,scale")
    bare = command(tmp_path / "bare", "limit", tmp_path / "both", "--no-flat-uncertainty")
    assert "Change of the" in capsys.readouterr().out

    for method in ("cuts", "cnn_mass"):
        on_signal, _ = modifiers(tmp_path / "both", method)
        assert {"signal_systematic", "jms", "scale_envelope_signal"} < on_signal.keys()
        assert on_signal["jms"]["lo"] < 0.95
        assert modifiers(tmp_path / "bare", method)[0].keys() == on_signal.keys() - {
            "signal_systematic"
        }
        assert bare[method]["xsec_expected_pb"] < both[method]["xsec_expected_pb"]
    assert "scale_envelope_background" in modifiers(tmp_path / "both", "cnn_mass")[1]

    # The ranking, by plain pyhf on the workspace without that modifier.
    limit, path = bare["cuts"], tmp_path / "bare" / "workspaces" / "signal.cuts.json"
    changes = {row["name"]: row["limit_change"] for row in limit["ranking"]}
    assert list(changes.values()) == sorted(changes.values())
    pruned = pyhf.Workspace(json.loads(path.read_text())).prune(modifiers=["jms"])
    strength, model = limit["xsec_expected_pb"] * (1 + changes["jms"]) / 0.003, pruned.model()
    _, cls = pyhf.infer.hypotest(strength, pruned.data(model), model, return_expected=True)
    assert (cls, changes["jms"] < -0.01) == (pytest.approx(0.05, rel=0.01), True)

    later = command(
        tmp_path / "later", "limit", tmp_path / "both", "--luminosity-ifb", 139, "--no-rank"
    )
    assert later["cuts"]["xsec_expected_pb"] < both["cuts"]["xsec_expected_pb"]
    region = f"cuts.{both['cuts']['region']}"
    assert (
        modifiers(tmp_path / "later", region)[0]["jms"]
        == modifiers(tmp_path / "both", region)[0]["jms"]
    )
