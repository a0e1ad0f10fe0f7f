"""The CPU or GPU that a network runs on."""

import functools
import importlib
import os
import re
import warnings
from dataclasses import dataclass
from pathlib import Path

from coffea_recast.taggers.errors import InputError

KERAS_ON_CPU = "cpu-keras"
"""Runs the GPU's code on a CPU, to test a back end."""
_DEVICE_FILES = Path("/dev")
_NVIDIA_FILES = r"nvidia\d+"
_ANY_GPU_FILES = rf"{_NVIDIA_FILES}|kfd|dxg"  # AMD's, and any under WSL
_UNUSABLE = (
    "this machine has an NVIDIA GPU that Keras's {} back end cannot use: check the driver, and "
    "install coffea-recast[gpu]"
)


class DeviceError(InputError):
    """A device is absent, or has too little memory. No file is at fault."""


@dataclass(frozen=True)
class Device:
    """A device of this machine, and the runtime that networks use on it."""

    name: str
    """Such as "gpu:0"."""
    description: str
    """With the GPU's model and the runtime, as a result records it."""
    uses_keras: bool = False
    """Otherwise ONNX Runtime."""

    @property
    def is_gpu(self) -> bool:
        """Whether it is no CPU."""
        return self.name.startswith("gpu")


def check_device(requested: str | None) -> None:
    """Check the spelling only: the tagger may be on its way to a machine with other devices."""
    pattern = rf"cpu(:0)?|{KERAS_ON_CPU}|gpu(:\d+)?"
    if requested is not None and not re.fullmatch(pattern, str(requested).lower()):
        raise InputError(f"the device is 'cpu', 'gpu' or such as 'gpu:1', not {requested!r}")


@functools.cache
def find_device(requested: str | None) -> Device:
    """Return the `requested` device or, for None, the first GPU if there is one.

    Keras is loaded only if the device may be a GPU.
    """
    kind, _, index_text = (requested or "").lower().partition(":")
    if kind == "cpu" or (not kind and not _has_device_file(_ANY_GPU_FILES)):
        return Device("cpu", "cpu (onnxruntime)")
    from coffea_recast.taggers.backend import keras

    backend = keras.backend.backend()
    if kind == KERAS_ON_CPU:
        return Device("cpu", f"cpu ({backend})", uses_keras=True)
    gpus = [name for name in keras.distribution.list_devices() if name.startswith("gpu")]
    index = int(index_text or 0)
    if (name := f"gpu:{index}") in gpus:
        return Device(name, f"{name} ({_gpu_model(backend, index)}, {backend})", uses_keras=True)
    unusable = _UNUSABLE.format(backend) if not gpus and _has_device_file(_NVIDIA_FILES) else None
    if kind:
        cause = unusable or f"its GPUs are: {', '.join(gpus) or 'none'}"
        raise DeviceError(f"this machine has no device {requested!r} ({cause})")
    if unusable:
        warnings.warn(f"Scoring on the CPU: {unusable}", RuntimeWarning, stacklevel=2)
    return Device("cpu", f"cpu ({unusable or 'onnxruntime'})")


def _has_device_file(pattern: str) -> bool:
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return not is_hidden and any(re.fullmatch(pattern, p.name) for p in _DEVICE_FILES.glob("*"))


def _gpu_model(backend: str, number: int) -> str:
    library = importlib.import_module(backend)
    if backend == "jax":
        return str(library.devices()[number].device_kind)
    if backend == "torch":
        return str(library.cuda.get_device_name(number))
    card = library.config.get_visible_devices("GPU")[number]
    return str(library.config.experimental.get_device_details(card).get("device_name"))
