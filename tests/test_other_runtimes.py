"""Exported models give our scores in plain ONNX Runtime and XGBoost."""

import json
import math

import awkward as ak
import numpy as np
import onnxruntime
import pytest
import xgboost
from samples import HEAVY_GLUINO, energy_flow

from coffea_recast.cli.main import main
from coffea_recast.taggers import GluinoNet, NeutralinoCNN, NeutralinoNet, VbfNet, VbfRNN, cluster

MODELS = {"neutralino-cnn-16": NeutralinoCNN, "neutralino-cnn-64": NeutralinoCNN, "vbf-rnn": VbfRNN}


@pytest.fixture(scope="module")
def values():
    particles = energy_flow(HEAVY_GLUINO)[:30]
    small = cluster(particles, radius=0.4, min_pt=30)[["pt", "eta", "phi", "mass"]]
    lengths = np.arange(30) % 4
    return {
        NeutralinoCNN: ak.flatten(cluster(particles, min_pt=100).constituents),
        VbfRNN: small[ak.local_index(small) >= ak.num(small) - lengths],
    }


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exported")
    assert main(["export", "--out", str(folder)]) == 0
    return folder


def energy(p):
    return math.hypot(p["pt"] * math.cosh(p["eta"]), p["mass"])


def image(jet):
    """Follow the steps that the export lists, as a Rivet analysis would."""
    hardest, pixels = max(jet, key=lambda p: p["pt"]), np.zeros((30, 30, 3))
    for p in jet:
        angles = p["eta"] - hardest["eta"], math.remainder(p["phi"] - hardest["phi"], math.tau)
        row, column = (math.floor(angle / 0.1) + 15 for angle in angles)
        if 0 <= row < 30 and 0 <= column < 30:
            charged = p["charge"] != 0
            pixels[row, column] += energy(p), energy(p) * charged, charged
    return pixels / np.maximum(pixels.max(axis=(0, 1)), 1e-9)


def sequence(jets):
    rows = sorted(([j["pt"], j["eta"], j["phi"], energy(j)] for j in jets), reverse=True)
    return [*rows, [0] * 4, [0] * 4][:2]


def by_onnx(path, inputs):
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return session.run(["score"], {"input": np.array(inputs, np.float32)})[0]


@pytest.mark.parametrize("name", MODELS)
def test_onnx_runtime_gives_our_scores_and_the_test_vectors(exported, values, name):
    about, tests = (
        json.loads((exported / name / f).read_text()) for f in ("tagger.json", "test_vectors.json")
    )
    lists, prepare = values[MODELS[name]], image if "cnn" in name else sequence
    pt = abs(
        np.array([sum(p["pt"] * np.exp(1j * p["phi"]) for p in one) for one in lists.tolist()])
    )
    scores = np.nan
    for network, expected in zip(about["networks"], tests["networks"], strict=True):
        path = exported / name / network["onnx"]
        scores = np.where(
            pt >= network["min_pt"], by_onnx(path, [*map(prepare, lists.tolist())]), scores
        )
        np.testing.assert_allclose(by_onnx(path, tests["input"]), expected["score"], atol=1e-4)
        for method, file in network.get("bdts", {}).items():
            booster = xgboost.Booster(model_file=exported / name / file)
            table = np.transpose([expected[feature] for feature in booster.feature_names])
            np.testing.assert_allclose(booster.inplace_predict(table), expected[method], atol=1e-6)
    np.testing.assert_allclose([*map(prepare, tests["four_vectors"])], tests["input"], rtol=1e-5)
    np.testing.assert_allclose(scores, MODELS[name].load(name)(lists), rtol=0, atol=1e-4)
    assert np.ptp(scores) > 0.3


@pytest.mark.parametrize("tagger", [NeutralinoNet.load(), VbfNet.load(), GluinoNet.load()])
def test_onnx_runtime_gives_the_outputs_of_our_own_networks(exported, tagger):
    """Their own tests compare the input with the exported steps."""
    folder = exported / tagger.bundle.source
    tests = json.loads((folder / "test_vectors.json").read_text())
    session = onnxruntime.InferenceSession(folder / "network.0.onnx")
    logits, scores = session.run(["logits", "score"], {"input": np.float32(tests["input"])})
    np.testing.assert_allclose(scores, tagger.card.test_scores[0], atol=1e-4)
    np.testing.assert_allclose(logits, tests["networks"][0]["logits"], rtol=1e-3, atol=1e-3)
    assert np.ptp(scores) > 0.3
    assert {n for n in tagger.card.files if n.endswith(".json")} < {
        p.name for p in folder.iterdir()
    }
