import dataclasses
import json

import awkward as ak
import numpy as np
import pytest
from samples import SKIM, STOCK, energy_flow, read_branches, write_branches
from toy_jets import command, delphes_branches, sprays

from coffea_recast.processors import read_inputs, start_workers
from coffea_recast.processors.labelling import labelled_jets
from coffea_recast.taggers import (
    InputError,
    NeutralinoBDT,
    NeutralinoCNN,
    cluster,
    fitting,
    training,
)
from coffea_recast.taggers.labelled import LabelledJets
from coffea_recast.taggers.networks import image_cnn, widened
from coffea_recast.taggers.training import Recipe, train_cnn

SMALL = Recipe(filters=2, nodes=16, epochs=3)


def labelled(**sizes):
    yield LabelledJets.from_events(sprays(0, 0.3, **sizes), signal=True)
    yield LabelledJets.from_events(sprays(1, 0.1, **sizes), signal=False)


def test_spectra_are_matched_and_no_event_is_split(tmp_path):
    jets = LabelledJets.store(labelled(events=4000, jets=3), tmp_path / "jets")
    (split,) = training._splits(jets, SMALL)
    events = [set(rows // 3) for rows in split]
    assert sum(map(len, events)) == len(set().union(*events))
    assert jets.pt[jets.is_signal].mean() > 1.03 * jets.pt[~jets.is_signal].mean()
    kept = jets.matched(split.training, np.random.default_rng(0))
    signal, background = (jets.pt[kept][jets.is_signal[kept] == wanted] for wanted in (True, False))
    assert len(signal) == len(background) > 5000
    assert signal.mean() == pytest.approx(background.mean(), rel=0.003)


@pytest.mark.slow
def test_an_interrupted_training_continues_to_the_same_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(fitting, "_CHECKPOINT_SECONDS", 0)
    whole = train_cnn(labelled(), tmp_path / "whole", SMALL, domain="toy")
    steps = []

    def stop_once(_min_pt, step, _total, _losses):
        steps.append(step)
        if len(steps) == 11:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train_cnn(labelled(), tmp_path / "cut", SMALL, domain="toy", progress=stop_once)
    with pytest.raises(InputError, match="unfinished training"):
        train_cnn((), tmp_path / "cut", dataclasses.replace(SMALL, seed=1), domain="toy")
    resumed = train_cnn((), tmp_path / "cut", SMALL, domain="toy", progress=stop_once)
    assert steps == list(range(1, len(steps) + 1))
    assert resumed.sha256 == whole.sha256
    assert not (tmp_path / "cut" / ".training").exists()
    with pytest.raises(InputError, match="already holds a model"):
        train_cnn(labelled(), tmp_path / "whole", SMALL, domain="toy")


def test_training_stops_when_the_loss_no_longer_falls(tmp_path):
    alike = [LabelledJets.from_events(sprays(s, 0.2, 800), signal=bool(s)) for s in (0, 1)]
    recipe = dataclasses.replace(SMALL, epochs=60, patience=2)
    (only,) = train_cnn(alike, tmp_path, recipe, domain="toy").card.ranges
    losses = only.training["validation_loss_by_epoch"]
    assert len(losses) == np.argmin(losses) + 3 < 60
    assert only.training["jets"]["bdt_training"] + only.training["jets"]["bdt_testing"] < 200
    assert only.working_points == {}


def test_a_widened_network_scores_as_before():
    narrow, wide = image_cnn(filters=3, nodes=8), image_cnn(filters=5, nodes=11)
    wide.set_weights(widened(narrow.get_weights(), wide.get_weights()))
    images = np.random.default_rng(0).random((4, 30, 30, 3), np.float32)
    np.testing.assert_allclose(wide(images), narrow(images), atol=1e-6)
    assert np.std(wide.get_weights()[2][..., 3:]) > 0


def test_truth_matching_equals_a_loop_over_the_record():
    with start_workers(1) as workers:
        (found,) = labelled_jets(read_inputs([str(STOCK)]), workers, jets_per_event=5)
    truth, expected = read_branches(STOCK), []
    for i, jets in enumerate(cluster(energy_flow(STOCK), min_pt=100)):
        places = [
            truth[f"Particle.{a}"][i][truth["Particle.PID"][i] == 1000022] for a in ("Eta", "Phi")
        ]
        free = True  # a neutralino has one jet
        for jet in jets[:5]:
            gap = np.hypot(
                jet.eta - places[0], np.angle(np.exp(1j * (jet.phi - places[1].to_numpy())))
            )
            expected += [jet.pt] * bool(abs(jet.eta) < 2.5 and np.any(free & (gap < 1)))
            free = free & (gap >= 1)
    assert 50 < len(expected) < 120
    np.testing.assert_allclose(found.pt, expected, rtol=1e-5)


def test_only_the_last_copy_of_a_decaying_neutralino_is_matched(tmp_path):
    branches = delphes_branches(sprays(0, 0.1, 3))
    truth = {
        "PID": [[1000022] * 2, [1000023, 1000023, 5], [1000023, 1000023, 5]],
        "Status": [[23, 1], [22, 62, 23], [22, 62, 23]],
        "D1": [[1, -1], [1, 2, -1], [1, 2, -1]],
        "Phi": [[0.0, 0], [0, 2, 0], [2, 0, 0]],
    }
    truth |= {name: 0 * ak.Array(truth["Phi"]) for name in ("PT", "Eta")}
    branches |= {f"Particle.{name}": ak.Array(values) for name, values in truth.items()}
    with start_workers(1) as workers:
        datasets = read_inputs([str(write_branches(tmp_path / "f.root", branches))])
        (found,) = labelled_jets(datasets, workers)
    assert found.jets_per_event.tolist() == [0, 0, 1]


@pytest.fixture(scope="module")
def fileset(tmp_path_factory):
    folder = tmp_path_factory.mktemp("jets")
    for seed, (role, width) in enumerate({"signal": 0.3, "background": 0.1}.items()):
        write_branches(folder / f"{role}.root", delphes_branches(sprays(seed, width, 4000)))
    datasets = {
        r: {"files": f"{r}.root", "metadata": {"role": r}} for r in ("signal", "background")
    }
    (folder / "fileset.json").write_text(json.dumps(datasets))
    return folder / "fileset.json"


@pytest.mark.slow
def test_a_users_bundle_learns_and_drops_into_load_and_run(tmp_path, fileset):
    model, out = tmp_path / "model", tmp_path / "out"
    sizes = "--filters", 4, "--nodes", 32, "--epochs", 5, "--pt-edges", 310
    assert command("train", fileset, "--out", model, "--no-truth-matching", *sizes) == 0
    wide, narrow = (sprays(9, width, 400)[:, 0] for width in (0.3, 0.1))
    cnn = NeutralinoCNN.load(model)
    for tagger in (cnn, NeutralinoBDT.load(model)):
        assert ak.mean(tagger(narrow) > np.median(tagger(wide))) < 0.03
    thresholds = np.array([part.working_points["0.5"] for part in cnn.card.ranges])
    assert 0.35 < ak.mean(cnn(wide) > thresholds[1 * (ak.sum(wide.pt, axis=1) > 325)]) < 0.65

    assert (
        command(
            "run", SKIM, "--sum-weights", 362, "--search", "rpv", "--model", model, "--out", out
        )
        == 0
    )
    summary = json.loads((out / "summary.json").read_text())
    limits = summary["datasets"]["signal"]["limits"]
    assert summary["models"][str(model)] == cnn.sha256
    assert "another model scored the background" in limits["cnn_mass"]["reason"]
    assert limits["cnn_mass"]["xsec_expected_pb"] is None
    assert limits["tau32_mass"]["xsec_expected_pb"] > limits["best"]["xsec_expected_pb"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "--no-truth-matching"),
        (["--datasets", "signal"], "roles signal and background"),
        (["--datasets", "sgnal"], "closest: signal"),
        (["--pt-edges", 400, 300], "rising"),
        (["--pt-edges", 4000, "--no-truth-matching"], "from 4000 GeV has 0 signal"),
        (["--filters", 8, "--start-from", "neutralino-cnn-16"], "has 16 filters"),
    ],
)
def test_a_mistake_is_named_and_blocks_no_later_try(tmp_path, capsys, fileset, options, message):
    assert command("train", fileset, "--out", tmp_path, *options) == 1
    assert message in capsys.readouterr().err.splitlines()[-1]
    assert not list(tmp_path.iterdir())


def test_a_folder_with_other_files_is_left_alone(tmp_path, capsys, fileset):
    (tmp_path / "network.0.npz").write_text("mine")
    assert command("train", fileset, "--out", tmp_path) == 1
    assert "in the way" in capsys.readouterr().err
    assert (tmp_path / "network.0.npz").read_text() == "mine"
