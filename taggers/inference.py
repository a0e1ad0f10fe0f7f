"""Calling a network: loaded once in each process, on ONNX Runtime for a CPU or Keras for a GPU."""

import ctypes
import functools
import os
import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from coffea_recast.taggers.architecture import Architecture
from coffea_recast.taggers.bundle import Bundle
from coffea_recast.taggers.compiled import Floats, Ints
from coffea_recast.taggers.devices import Device, check_device, find_device
from coffea_recast.taggers.errors import InputError
from coffea_recast.taggers.graphs import load_graph
from coffea_recast.taggers.images import ImageSource
from coffea_recast.taggers.onnx_runtime import OnnxNetwork

Inputs = Callable[[Ints], Floats]
"""Returns a network's input for these rows."""

_TEST_TOLERANCE = 5e-3  # a GPU's tensor cores round more than a CPU
# On a CPU, larger batches take more memory and are no faster.
_CPU_BATCH_SIZES = {"image_cnn": 32, "vbf_rnn": 1024, "neutralino_net": 128, "binary_net": 256}
_GPU_BATCH_SIZES = {
    "image_cnn": 4096,
    "vbf_rnn": 65536,
    "neutralino_net": 4096,
    "binary_net": 16384,
}


@dataclass(frozen=True)
class NetworkDefinition:
    """All that is needed to load one network on any device, and to check it."""

    name: str
    architecture: Architecture
    weights: list[Floats]
    bundle: Bundle | None
    test_inputs: Inputs | ImageSource
    test_scores: list[float]

    def build_model(self) -> Any:
        """Return the Keras model with its weights."""
        model = self.architecture.build_model()
        model.set_weights(self.weights)
        return model


class Network(Protocol):
    """A network that is loaded on a device."""

    def predict(
        self, make_batch: Callable[[Ints], Any], rows: Ints, batch_size: int | None = None
    ) -> Floats:
        """Return rows x outputs, with the score last."""


class NetworkOptions(Protocol):
    """The `device` and `batch_size` that a tagger was loaded with."""

    @property
    def device(self) -> str | None:
        """The requested device, or None for any GPU."""

    @property
    def batch_size(self) -> int | None:
        """The requested batch size, or None for the default."""


_networks: dict[Hashable, Network] = {}
_networks_lock = threading.Lock()


def _reset_after_fork() -> None:
    """Forget the parent's networks. Freeing one would wait for threads that the child lacks."""
    global _networks_lock  # noqa: PLW0603 (another thread of the parent may have held it)
    _networks_lock = threading.Lock()
    ctypes.pythonapi.Py_IncRef(ctypes.py_object([*_networks.values()]))
    _networks.clear()


os.register_at_fork(after_in_child=_reset_after_fork)


def check_options(device: str | None, batch_size: int | None) -> None:
    """Refuse a misspelt device, and a batch size that would score nothing."""
    check_device(device)
    if batch_size is not None and batch_size < 1:
        raise InputError(f"batch_size must be 1 or more, not {batch_size}")


def open_bundle[Tagger](
    kind: type[Tagger], preprocessing: dict[str, Any], name_or_path: str | Path, *placement: Any
) -> Tagger:
    """Return a tagger of this kind, made of a bundle, a device and a batch size."""
    check_options(*placement)
    bundle = Bundle.open(name_or_path)
    bundle.card_of(kind.__name__, preprocessing)
    return kind(bundle, *placement)  # type: ignore[call-arg]


def define_tabular_network(
    bundle: Bundle, architecture: Architecture, test_rows: Floats
) -> NetworkDefinition:
    """Return the only network of `bundle`, whose input is a row of numbers such as `test_rows`."""
    weights, test_scores = bundle.weights(0), bundle.card.test_scores[0]
    return NetworkDefinition(
        bundle.source, architecture, weights, bundle, test_rows.__getitem__, test_scores
    )


def run_network(
    options: NetworkOptions,
    cache_key: Hashable,
    define_network: Callable[[], NetworkDefinition],
    inputs: Inputs | ImageSource,
    rows: Ints,
) -> Floats:
    """Return rows x outputs, with the score last.

    `define_network` is called once in each process for a `cache_key` and a device.

    Raises:
        InputError: If the device is absent, or the network does not reproduce its test scores.
    """
    with _networks_lock:
        device = find_device(options.device)
        key = cache_key, device
        if key not in _networks:
            _networks[key] = _load_network(define_network(), device)
    return _networks[key].predict(_get_batch_function(inputs, device), rows, options.batch_size)


def _load_network(definition: NetworkDefinition, device: Device) -> Network:
    architecture = definition.architecture
    network: Network
    if device.uses_keras:
        from coffea_recast.taggers.keras_runtime import KerasNetwork, build_compiled_model

        build_model = functools.partial(build_compiled_model, definition)
        network = KerasNetwork(build_model, device, _GPU_BATCH_SIZES[architecture.builder])
    else:
        graph = load_graph(architecture, definition.bundle)
        network = OnnxNetwork(graph, definition.weights, _CPU_BATCH_SIZES[architecture.builder])
    if expected := definition.test_scores:
        make_batch = _get_batch_function(definition.test_inputs, device)
        scores = network.predict(make_batch, np.arange(len(expected)))[:, -1]
        if not np.allclose(scores, expected, rtol=0, atol=_TEST_TOLERANCE):
            raise InputError(
                f"the model {definition.name} does not reproduce its own test scores on "
                f"{device.description}"
            )
    return network


def _get_batch_function(inputs: Inputs | ImageSource, device: Device) -> Callable[[Ints], Any]:
    if isinstance(inputs, ImageSource):
        return inputs.pack_deposits if device.uses_keras else inputs.draw
    return inputs
