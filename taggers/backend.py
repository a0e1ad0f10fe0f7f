"""Keras, which is loaded here and nowhere else. It takes seconds, so import this late."""

import logging
import os
from pathlib import Path

# TensorFlow reads these when it loads. It leaves oneDNN off on many CPUs where convolutions gain.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# Otherwise the first process takes the whole GPU, and workers cannot share it.
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

# Its C++ side prints notices in every worker, whatever the log level. Failures still raise.
with Path(os.devnull).open("wb") as _nowhere:
    _stderr = os.dup(2)
    os.dup2(_nowhere.fileno(), 2)
    try:
        import keras
    finally:
        os.dup2(_stderr, 2)
        os.close(_stderr)

# It takes the first calls of several networks for one that is compiled again and again.
logging.getLogger("tensorflow").addFilter(lambda record: "retracing" not in record.getMessage())

__all__ = ["keras"]
