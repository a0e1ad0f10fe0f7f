import json
import os
import pickle
import shutil
import subprocess
import sys

import awkward as ak
import numpy as np
import pytest
import xgboost
from samples import HEAVY_GLUINO, ROOT, energy_flow, random_events

from coffea_recast.taggers import (
    InputError,
    NeutralinoBDT,
    NeutralinoCNN,
    cluster,
    inference,
    jet_images,
    tau32,
)
from coffea_recast.taggers.backend import keras
from coffea_recast.taggers.images import ImageSource
from coffea_recast.taggers.performance import Scores, spectrum_weights
from coffea_recast.taggers.spectral import SpectralConv2D

SHIPPED = ROOT / "taggers" / "models" / "neutralino-cnn-16"


@pytest.fixture(scope="module")
def jets():
    return cluster(energy_flow(HEAVY_GLUINO), min_pt=200)


def test_images_equal_plain_histograms():
    jets = ak.flatten(cluster(random_events(2, [400, 150]), min_pt=20))
    for image, jet in zip(jet_images(jets.constituents).to_numpy(), jets, strict=True):
        p = jet.constituents.to_numpy()
        hardest = p[p["pt"].argmax()]
        phi = np.angle(np.exp(1j * (p["phi"] - hardest["phi"])))
        energy, charged = np.hypot(p["pt"] * np.cosh(p["eta"]), p["mass"]), p["charge"] != 0
        for layer, weights in enumerate([energy, energy * charged, 1.0 * charged]):
            edges = np.arange(-15, 16) / 10
            expected = np.histogram2d(p["eta"] - hardest["eta"], phi, edges, weights=weights)[0]
            np.testing.assert_allclose(
                image[..., layer], expected / (expected.max() or 1), atol=1e-6
            )


def test_the_full_network_has_the_papers_size():
    weights = NeutralinoCNN.load("neutralino-cnn-64").bundle.weights(0)
    assert sum(values.size for values in weights) == 6_652_418


@pytest.mark.parametrize(("filters", "pt_range"), [(16, 1), (16, 3), (64, 0)])
def test_scores_equal_the_network_written_in_numpy(jets, filters, pt_range):
    tagger, flat = NeutralinoCNN.load(f"neutralino-cnn-{filters}"), ak.flatten(jets[:5])
    edges = [*(part.min_pt for part in tagger.card.ranges), np.inf]
    chosen = flat[(edges[pt_range] < flat.pt) & (flat.pt < edges[pt_range + 1])].constituents
    assert len(chosen) > 1
    weights = iter(tagger.bundle.weights(pt_range))
    x = jet_images(chosen).to_numpy()
    windows = np.lib.stride_tricks.sliding_window_view
    for _ in range(2):
        for _ in range(2):
            kernel, bias = next(weights), next(weights)
            patches = windows(x, kernel.shape[:2], axis=(1, 2))
            x = np.maximum(np.tensordot(patches, kernel, ([4, 5, 3], [0, 1, 2])) + bias, 0)
        x = windows(x, (2, 2), axis=(1, 2)).max(axis=(4, 5))
    x = np.maximum(x.reshape(len(x), -1) @ next(weights) + next(weights), 0)
    expected = 1 / (1 + np.exp(-(x @ next(weights) + next(weights))))
    np.testing.assert_allclose(tagger(chosen), expected[:, 1], atol=1e-5)


def test_the_best_scored_jets_have_the_neutralinos_mass(jets):
    scores = ak.flatten(NeutralinoCNN.load()(jets.constituents))
    mass = ak.flatten(jets.mass)
    near = (mass > 80) & (mass < 160)
    assert ak.mean(near[scores > 0.8]) > 1.5 * ak.mean(near[scores < 0.2])


def test_batch_size_and_nesting_change_no_score(jets):
    constituents = jets.constituents[:12]
    scores = NeutralinoCNN.load()(constituents)
    assert ak.num(scores).tolist() == ak.num(constituents).tolist()
    for batch_size in (1, 7):
        other = NeutralinoCNN.load(batch_size=batch_size, device="cpu")(constituents)
        np.testing.assert_allclose(ak.flatten(other), ak.flatten(scores), atol=1e-5)
    leading = NeutralinoCNN.load()(ak.mask(constituents[:, 0], np.arange(12) != 3))
    assert leading[3] is None
    assert leading[4] == pytest.approx(scores[4, 0], abs=1e-5)
    assert NeutralinoCNN.load()(constituents[:2, :0]).tolist() == [[], []]


def test_a_used_tagger_pickles_small_and_loads_once(jets, monkeypatch):
    tagger = NeutralinoCNN.load()
    scores = tagger(jets.constituents[:1]).tolist()
    monkeypatch.delattr(inference, "OnnxNetwork")
    assert len(pickle.dumps(tagger)) < 1000
    assert pickle.loads(pickle.dumps(tagger))(jets.constituents[:1]).tolist() == scores


def test_importing_taggers_loads_no_heavy_library():
    code = (
        "import sys; from coffea_recast.taggers import *; NeutralinoCNN.load(); print(*sys.modules)"
    )
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, check=True, text=True
    )
    assert not {"dask", "pyhf", "tensorflow", "keras"} & set(loaded.stdout.split())


def test_wrong_input_and_devices_are_named(jets):
    with pytest.raises(InputError, match="charge"):
        NeutralinoCNN.load()(jets.constituents[["pt", "eta", "phi"]])
    with pytest.raises(InputError, match="no device 'gpu:99'"):
        NeutralinoCNN.load(device="gpu:99")(jets.constituents)
    with pytest.raises(InputError, match="neutralino-cnn-16"):
        NeutralinoCNN.load("no-such-model")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 2}, "too new"),
        ({"files": {}}, "damaged"),
        ({"test_scores": [[2, 2, 2, 2]] * 4}, "test scores"),
    ],
)
def test_a_damaged_bundle_is_refused(tmp_path, jets, change, message):
    card = shutil.copytree(SHIPPED, tmp_path / "model") / "card.json"
    card.write_text(json.dumps(json.loads(card.read_text()) | change))
    with pytest.raises(InputError, match=message):
        NeutralinoCNN.load(card.parent)(jets.constituents[:1])


@pytest.mark.parametrize("name", ["card.json", "network.0.npz"])
def test_a_bundle_past_the_limit_is_refused_unread(tmp_path, name):
    folder = shutil.copytree(SHIPPED, tmp_path / "model")
    os.truncate(folder / name, 2**40)  # sparse, and too large to be read
    with pytest.raises(InputError, match="limit is 1000000000"):
        NeutralinoCNN.load(folder)


@pytest.mark.parametrize(("side", "size"), [(25, 6), (19, 3), (8, 3), (6, 6)])
def test_the_spectral_convolution_equals_the_direct_one(side, size):
    images = np.random.default_rng(side).normal(size=(3, side, side, 5)).astype(np.float32)
    direct, spectral = keras.layers.Conv2D(7, size), SpectralConv2D(7, size)
    expected = direct(images)
    spectral.build(images.shape)
    spectral.set_weights(direct.get_weights())
    np.testing.assert_allclose(spectral(images), expected, atol=1e-5)


def test_a_mirrored_image_is_that_of_the_mirrored_jet(jets):
    lists = ak.to_packed(jets.constituents[0])
    mirrored = ImageSource.from_lists(lists).draw(np.arange(2), np.array([[-1, 1], [1, -1]]))
    for image, jet, angle in zip(mirrored, lists, ("eta", "phi"), strict=False):
        expected = jet_images(ak.with_field(jet, -jet[angle], angle)[None])[0]
        np.testing.assert_array_equal(image, expected)


@pytest.mark.parametrize("inputs", ["cnn_mass", "tau32_mass", "cnn_tau32"])
def test_a_jet_bdt_equals_plain_xgboost(jets, inputs):
    tagger = NeutralinoBDT.load(inputs=inputs)
    flat = ak.flatten(jets[:30])
    measured = {"mass": flat.mass, "tau32": tau32(flat.constituents)}
    measured["cnn"] = tagger.cnn(flat.constituents)
    names = inputs.split("_")
    table = xgboost.DMatrix(np.column_stack([measured[n] for n in names]), feature_names=names)
    expected = np.nan
    for i, part in enumerate(tagger.cnn.card.ranges):
        booster = xgboost.Booster(model_file=SHIPPED / f"{inputs}.{i}.json")
        expected = np.where(flat.pt >= part.min_pt, booster.predict(table), expected)
    scores = pickle.loads(pickle.dumps(tagger))(jets.constituents[:30])
    assert ak.num(scores).tolist() == ak.num(jets[:30]).tolist()
    np.testing.assert_allclose(ak.flatten(scores), expected, atol=1e-6)
    assert tagger(jets.constituents[:2, :0]).tolist() == [[], []]
    assert tagger(jets.constituents[:2, :1, :0]).tolist() == [[0], [0]]


def test_rejection_with_ties_weights_and_other_spectra():
    rng = np.random.default_rng(0)
    shifted = Scores(rng.normal(2, 1, 40_000), rng.normal(0, 1, 40_000), np.ones(40_000))
    assert shifted.rejection() == pytest.approx(1 / 0.02275, abs=3 * shifted.rejection_error())
    assert 0.03 < shifted.rejection_error() / shifted.rejection() < 0.05
    # Half of the signal is 5/8 of its top value, which has 1/10 of the background's weight.
    tied = Scores(np.array([0, 1, 1, 1, 1]), np.array([0, 1]), np.array([9, 1]))
    assert tied.rejection() == pytest.approx(16)
    hard, soft = 200 + rng.exponential(120, 40_000), 200 + rng.exponential(80, 40_000)
    assert Scores(hard, soft, spectrum_weights(hard, soft)).rejection() == pytest.approx(
        2, rel=0.02
    )


def test_a_folder_is_not_hidden_by_the_shipped_model_of_its_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(SHIPPED.with_name("neutralino-cnn-64"), "neutralino-cnn-16")
    with pytest.raises(InputError, match=r"write \./neutralino-cnn-16"):
        NeutralinoCNN.load("neutralino-cnn-16")
    assert NeutralinoCNN.load("./neutralino-cnn-16").card.architecture["filters"] == 64
