"""Inference with Keras, as on a GPU: a compiled model, at an explicit precision."""

import contextlib
import importlib
import re
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

from coffea_recast.taggers.backend import keras
from coffea_recast.taggers.batching import predict_batches
from coffea_recast.taggers.compiled import Floats, Ints
from coffea_recast.taggers.devices import Device, DeviceError
from coffea_recast.taggers.inference import NetworkDefinition
from coffea_recast.taggers.networks import prepend_image_builder

CNN_DTYPE_POLICY = "mixed_float16"
_OUT_OF_MEMORY = re.compile(r"MemoryError|resource.?exhausted|out.?of.?memory", re.IGNORECASE)
# The precision flags are global to the process, and on JAX a call changes the model's state.
_PREDICTION_LOCK = threading.Lock()


def build_compiled_model(definition: NetworkDefinition) -> Any:
    """Return the Keras model for inference. A CNN takes the arrays of `pack_deposits`."""
    is_cnn = definition.architecture.builder == "image_cnn"
    with _use_policy(CNN_DTYPE_POLICY if is_cnn else "float32"):
        model = definition.build_model()
        if is_cnn:
            model = prepend_image_builder(model)
    # torch.compile takes longer than most jobs, so PyTorch runs its own kernels eagerly.
    model.jit_compile = keras.backend.backend() != "torch"
    return model


class KerasNetwork:
    """The model that `build_model` returns, on `device`."""

    def __init__(
        self, build_model: Callable[[], Any], device: Device, default_batch_size: int
    ) -> None:
        self._build_model = build_model
        self._model: Any = None
        self._device = device
        self._default_batch_size = default_batch_size
        self.max_batch_size = sys.maxsize

    def predict(
        self, make_batch: Callable[[Ints], Any], rows: Ints, batch_size: int | None = None
    ) -> Floats:
        """Return rows x outputs, with the score last. Out of memory, it quarters `batch_size`."""
        with _PREDICTION_LOCK, keras.device(self._device.name), _use_full_float32_precision():
            while True:
                size = min(batch_size or self._default_batch_size, self.max_batch_size)
                try:
                    if self._model is None:
                        self._model = self._build_model()
                    return predict_batches(self._model, make_batch, rows, size)
                except Exception as error:
                    self._model = None  # on JAX, its variables now hold the failed call's results
                    if not _OUT_OF_MEMORY.search(f"{type(error).__name__} {error}"):
                        raise
                    if size == 1:
                        raise DeviceError(f"{self._device.description} is out of memory") from error
                    self.max_batch_size = max(size // 4, 1)


@contextlib.contextmanager
def _use_policy(policy: str) -> Iterator[None]:
    previous = keras.config.dtype_policy()
    keras.config.set_dtype_policy(policy)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(previous)


@contextlib.contextmanager
def _use_full_float32_precision() -> Iterator[None]:
    """Disable TensorFloat-32, whose default differs between back ends, and restore it after."""
    backend = importlib.import_module(keras.backend.backend())
    with contextlib.ExitStack() as stack:
        if backend.__name__ == "jax":
            stack.enter_context(backend.default_matmul_precision("highest"))
        elif backend.__name__ == "torch":
            matmul = backend.backends.cuda.matmul
            stack.callback(setattr, matmul, "fp32_precision", matmul.fp32_precision)
            matmul.fp32_precision = "ieee"
        else:
            config = backend.config.experimental
            was_enabled = config.tensor_float_32_execution_enabled()
            stack.callback(config.enable_tensor_float_32_execution, was_enabled)
            config.enable_tensor_float_32_execution(False)
        yield
