import json
import re

import numpy as np
import pyhf
import pytest
import uproot
from publications import exported, patched, table
from samples import write_branches

from coffea_recast.cli.main import main
from coffea_recast.processors import DibosonProcessor
from coffea_recast.recast import Templates
from coffea_recast.recast.validation import vbf_tagging


def command(*words):
    assert main([*map(str, words)]) == 0


def run(out, *others):
    command("run", *others, "--search", "diboson", "--workers", 1, "--out", out)
    return json.loads((out / "summary.json").read_text())


def entry(dataset, **changes):
    metadata = dataset.metadata.model_dump(exclude_none=True) | changes
    return {"files": dataset.trees, "metadata": metadata}


def fileset(path, datasets):
    path.write_text(json.dumps(datasets))
    return path


def test_the_shipped_background_belongs_to_the_default_selection():
    shipped, processor = Templates.shipped(), DibosonProcessor()
    assert (shipped.model_sha256, shipped.net_sha256, shipped.cuts_sha256) == (
        processor.rnn.sha256,
        processor.net.sha256,
        processor.cuts.sha256,
    )


def test_signal_files_alone_give_a_projection_that_limit_can_redo(simulated, tmp_path, capsys):
    dataset, out = simulated["vbf_1000_lvqq"], tmp_path / "out"
    bare = run(out, *dataset.trees)["datasets"]["signal"]
    assert bare["limits"]["rnn"]["xsec_expected_pb"] is None
    assert "give decay" in " ".join(capsys.readouterr().out.split())
    with uproot.open(out / "histograms.root") as file:
        stored = file["signal/best/VV/1lep_vbf_sr_hp/1lep_merged"].values(flow=True).sum()
    assert 0 < stored == pytest.approx(bare["regions"]["1lep_vbf_sr_hp"]["sum_weights"])

    options = ["--decay", "WW", "--branching-fraction", 0.44, "--xsec-pb", 0.044]
    command("limit", out, *options, "--out", out)
    printed = capsys.readouterr().out
    assert "production x BR(X -> WW)" in printed
    assert "observed" not in printed
    assert "excluded" not in printed
    result = json.loads((out / "summary.json").read_text())["datasets"]["signal"]
    assert result["regions"]["1lep_vbf_sr_hp"]["yield"] == pytest.approx(stored / 250 * 44 * 139)
    assert list(result["limits"]) == ["cuts", "rnn", "best"]
    assert result["limits"]["rnn"]["xsec_signal_pb"] == pytest.approx(0.1)
    assert result["limits"]["rnn"]["cls_expected"] < 0.05
    pyhf.Workspace(json.loads((out / "workspaces" / "signal.rnn.json").read_text())).model()
    assert (out / "plots" / "signal.rnn.fit.png").stat().st_size > 10_000


def test_own_background_and_data_give_observed_limits(simulated, tmp_path, capsys):
    """The data are the background's own events, so a fit must find no signal in them."""
    background, signal = simulated["wprime_550_lvqq"], simulated["vbf_1000_lvqq"]
    files = background.trees | signal.trees
    arrays = uproot.concatenate(files, filter_name="*.*")
    recorded = {n: arrays[n] for n in arrays.fields if not n.startswith(("Particle", "Jet.Flavor"))}
    recorded["Jet.BTag"] = 1 * (arrays["Jet.Flavor"] == 5)
    about = {"role": "background", "xsec_pb": 250 / 10_000}
    datasets = {
        "signal": entry(signal, xsec_pb=0.1),
        "background": {"files": background.trees, "metadata": about},
        "vbf": {"files": signal.trees, "metadata": about},
        "data": {
            "files": [str(write_branches(tmp_path / "data.root", recorded))],
            "metadata": {"role": "data", "luminosity_ifb": 10},
        },
    }
    summary = run(tmp_path / "out", fileset(tmp_path / "real.json", datasets), "--no-taggers")
    limit = summary["datasets"]["signal"]["limits"]["cuts"]
    assert (summary["luminosity_ifb"], limit["excluded"]) == (10, True)
    assert limit["p_value"] > 0.3
    assert "This signal is excluded" in capsys.readouterr().out
    page = (tmp_path / "out" / "report.html").read_text()
    assert f"this signal has {limit['xsec_signal_pb']:.3g} pb" in page
    assert "Local p-value" in page
    counts = [n for region in limit["fit"]["regions"].values() for n in region["data"]]
    assert np.array_equal(counts, np.round(counts))

    del datasets["background"], datasets["vbf"]
    with_truth = recorded | {"Jet.Flavor": arrays["Jet.Flavor"]}
    datasets["data"] = {"files": [str(write_branches(tmp_path / "truth.root", with_truth))]}
    datasets["data"]["metadata"] = {"role": "data"}
    path, given = fileset(tmp_path / "pseudo.json", datasets), tmp_path / "out"
    summary = run(
        tmp_path / "pseudo", path, "--no-taggers", "--background", given, "--data-ifb", 10
    )
    pseudo = summary["datasets"]["signal"]["limits"]["cuts"]
    assert pseudo["xsec_pseudo_data_pb"] == pytest.approx(limit["xsec_observed_pb"], rel=1e-3)
    assert pseudo["xsec_observed_pb"] is pseudo["excluded"] is None
    assert "excluded" not in capsys.readouterr().out


@pytest.mark.slow
def test_a_scan_combines_channels_keeps_finished_points_and_marks_gaps(
    simulated, tmp_path, capsys, monkeypatch
):
    datasets = {
        n: entry(d) for n, d in simulated.items() if n in ("vbf_1000_lvqq", "vbf_1000_vvqq")
    }
    for name in list(datasets):
        datasets[name + "_again"] = entry(simulated[name], mass=3000)
    datasets["lost"] = entry(simulated[name], mass=5000) | {"files": ["nowhere.root"]}
    path, out = fileset(tmp_path / "fileset.json", datasets), tmp_path / "scan"
    words = ["scan", path, "--search", "diboson", "--no-taggers", "--workers", 1, "--out", out]
    command(*words)
    printed = capsys.readouterr().out
    assert printed.count("events read") == 2
    assert "Gap in scalar_VBF_WW_ZZ at 5000 GeV" in printed
    (curve,) = json.loads((out / "scan.json").read_text())["curves"].values()
    assert [len(point["datasets"]) for point in curve["points"]] == [2, 2, 1]
    (radion,) = curve["theory_pb"].values()
    assert radion == [pytest.approx(x * (0.442426 + 0.218696)) for x in (5.8714e-4, 5.54932e-6)] + [
        None
    ]
    assert (out / "plots" / "scalar_VBF_WW_ZZ.cuts.png").stat().st_size > 10_000
    page = (out / "report.html").read_text(encoding="utf-8")
    assert "In detail: vbf_1000_lvqq_again" in page
    assert page.count('.cuts.fit" src=') == 2

    command(*words)
    assert not re.search("events read|set again", capsys.readouterr().out)
    monkeypatch.setattr("coffea_recast.recast.diboson.scan.compute_code_fingerprint", lambda: "new")
    command(*words)
    assert capsys.readouterr().out.count("limits set again") == 2

    folder = exported(out, tmp_path / "export")
    _, patches = patched(folder, "cuts")
    assert patches[3000,] == json.loads(next(out.glob("*/*3000/combined/*.json")).read_text())
    assert [cell["value"] for cell in table(folder, "Limits, cuts")["Expected limit"]] == [
        point["limits"]["cuts"]["xsec_expected_pb"] for point in curve["points"][:2]
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--paper-mode"], "no paper's mode"),
        (["--trimmed"], "for the rpv search"),
        (["--model", "neutralino-cnn-16"], "a VbfRNN or VbfNet is needed"),
        (["--decay", "HH"], "decay"),
        (["--branching-fraction", "43"], "branching_fraction"),
    ],
)
def test_an_option_that_does_not_fit_is_refused(simulated, options, message, tmp_path, capsys):
    files = simulated["vbf_1000_lvqq"].trees
    assert (
        main(["run", *files, "--search", "diboson", "--out", str(tmp_path / "out"), *options]) == 1
    )
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_train_reads_the_production_from_the_fileset(simulated, tmp_path, capsys):
    datasets = {name: entry(dataset) for name, dataset in simulated.items()}
    words = ["train", str(fileset(tmp_path / "f.json", datasets)), "--out", str(tmp_path / "model")]
    for options, message in (
        (["--jets", "3"], "--jets is for --tagger rnn"),
        (["--tagger", "rnn"], "'ttbar_leptonic' needs a production"),
        (
            ["--tagger", "rnn", "--datasets", "vbf_1000_vvqq", "wprime_550_llqq"],
            "needs 500 of each",
        ),
    ):
        assert main([*words, "--workers", "1", *options]) == 1
        assert message in capsys.readouterr().err


@pytest.mark.slow
def test_validate_remakes_the_scores_figure(tmp_path, capsys):
    command("validate", "--figures", 7, "--scale", 0.03, "--workers", 1, "--out", tmp_path)
    rows = [line.split(" | ") for line in capsys.readouterr().out.splitlines() if "AUC" in line]
    assert [0.7 < float(row[2].split()[0]) < 0.97 for row in rows] == [True] * 3
    assert (tmp_path / "figure_7" / "figure_7.png").stat().st_size > 10_000


def test_the_table_of_efficiencies_equals_a_sum_on_paper():
    """Scores are uniform, from 0.4 for VBF. The cuts keep 30% and 10%, whatever the score."""
    steps = (np.arange(1000) + 0.5) / 1000
    vbf = vbf_tagging.Tagged(0.4 + 0.6 * steps, steps < 0.3)
    other = vbf_tagging.Tagged(steps, steps < 0.1)
    kinds = {"VBF, spin 0": vbf} | dict.fromkeys(
        ["ggF, spin 0", "DY, spin 1", "ggF, spin 2"], other
    )
    table = vbf_tagging.efficiency_table({(k, 1000, 2): one for k, one in kinds.items()}, 0.7)
    cells = [float(cell[:5]) for cell in table.splitlines()[2].strip("| ").split(" | ")[2:]]
    assert cells == pytest.approx([0.7, 0.5, 0.3, 0.3, 0.1, 0.1 / 0.6], abs=0.002)
