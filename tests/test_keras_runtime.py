"""The code that runs on a GPU, here on a CPU under each of Keras's back ends."""

import importlib.util
import json
import os
import subprocess
import sys
import threading

import awkward as ak
import numpy as np
import pytest
from regression_cases import compute_scores
from samples import HEAVY_GLUINO, energy_flow, random_events

from coffea_recast.taggers import InputError, cluster
from coffea_recast.taggers.batching import predict_batches
from coffea_recast.taggers.devices import find_device
from coffea_recast.taggers.images import ImageSource
from coffea_recast.taggers.keras_runtime import KerasNetwork
from coffea_recast.taggers.networks import ImageBuilder

SCORING_PROGRAM = """
import json, sys
from regression_cases import compute_scores
from coffea_recast.taggers.devices import find_device
options = {"device": "cpu-keras", "batch_size": 32}
scores = [compute_scores(*case, **options) for case in json.loads(sys.argv[1])]
print(json.dumps([find_device("cpu-keras").description, scores]))
"""
TOLERANCES = {
    ("NeutralinoCNN", "neutralino-cnn-16"): 2e-3,
    ("NeutralinoCNN", "neutralino-cnn-64"): 2e-3,
    ("NeutralinoNet", "neutralino-net"): 1e-4,
    ("GluinoNet", "gluino-net"): 1e-4,
    ("VbfNet", "vbf-net"): 1e-4,
    ("VbfRNN", "vbf-rnn"): 1e-4,
}


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["tensorflow", "jax", "torch"])
def test_each_back_end_gives_the_scores_of_onnx_runtime(backend):
    if not importlib.util.find_spec(backend):
        pytest.skip(f"{backend} is not installed")
    process = subprocess.run(
        [sys.executable, "-c", SCORING_PROGRAM, json.dumps(list(TOLERANCES))],
        env=os.environ | {"KERAS_BACKEND": backend, "PYTHONPATH": os.pathsep.join(sys.path)},
        stdout=subprocess.PIPE,
        check=True,
    )
    description, scores = json.loads(process.stdout)
    assert description == f"cpu ({backend})"
    for (case, tolerance), actual in zip(TOLERANCES.items(), scores, strict=True):
        np.testing.assert_allclose(actual, compute_scores(*case), rtol=0, atol=tolerance)


def test_images_built_on_the_device_equal_the_hosts():
    jets = ak.flatten(cluster(energy_flow(HEAVY_GLUINO)[:8], min_pt=100).constituents)
    high_multiplicity_jet = ak.values_astype(random_events(0, [9000]), np.float32)
    neutral = jets[:1][jets[:1].charge == 0]
    lists = ak.to_packed(ak.concatenate([jets, jets[:1, :0], neutral, high_multiplicity_jet]))
    source = ImageSource.from_lists(lists)
    for indices in (np.arange(len(lists))[::-1], np.arange(3), np.array([len(lists) - 1])):
        images = ImageBuilder()(*source.pack_deposits(indices))
        np.testing.assert_allclose(images, source.draw(indices), rtol=1e-5)


class DoublingModel:
    """A model on a device that has memory for `max_row_count` rows."""

    def __init__(self, max_row_count):
        self.max_row_count = max_row_count
        self.batch_sizes = set()

    def predict_on_batch(self, batch):
        self.batch_sizes.add(len(batch))
        # As on JAX, a model that has failed once fails for every later batch.
        np.empty(2**50 if max(self.batch_sizes) > self.max_row_count else 1)
        return 2.0 * batch[:, None]


def test_batches_have_two_sizes():
    model = DoublingModel(256)
    for row_count in np.random.default_rng(0).integers(1, 3000, 50):
        rows = np.arange(row_count)
        outputs = predict_batches(model, np.sqrt, rows, 256)
        np.testing.assert_array_equal(outputs[:, 0], 2 * np.sqrt(rows))
    assert model.batch_sizes == {256, 16}


def test_batches_shrink_when_memory_runs_out():
    device, rows = find_device("cpu-keras"), np.arange(1000)
    network = KerasNetwork(lambda: DoublingModel(20), device, 256)
    np.testing.assert_array_equal(network.predict(np.sqrt, rows)[:, 0], 2 * np.sqrt(rows))
    assert network.max_batch_size == 16
    with pytest.raises(InputError, match="out of memory"):
        KerasNetwork(lambda: DoublingModel(0), device, 256).predict(np.sqrt, rows)


def test_the_next_batch_is_prepared_during_inference():
    second_is_ready = threading.Event()

    def make_batch(rows):
        if rows[0] > 0:
            second_is_ready.set()
        return rows

    class WaitingModel(DoublingModel):
        def predict_on_batch(self, batch):
            assert second_is_ready.wait(10)
            return super().predict_on_batch(batch)

    assert len(predict_batches(WaitingModel(4), make_batch, np.arange(8), 4)) == 8
