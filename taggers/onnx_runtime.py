"""Inference on a CPU, with ONNX Runtime."""

import os
from collections.abc import Callable

import numpy as np

from coffea_recast.taggers.compiled import Floats, Ints

INPUT_NAME = "input"
_FATAL_ERRORS_ONLY = 4  # other errors are raised as exceptions too


def get_weight_name(index: int) -> str:
    """Return the name in a graph of the array at `index` of a weights file."""
    return f"weight_{index}"


def get_thread_count() -> int:
    """Return OMP_NUM_THREADS, which workers set, or else the number of usable cores."""
    import loky

    requested = os.environ.get("OMP_NUM_THREADS", "")
    return int(requested) if requested.isdecimal() else int(loky.cpu_count())


class OnnxNetwork:
    """An inference session for a graph from `export_graph` and one set of its weights."""

    def __init__(self, graph: bytes, weights: list[Floats], default_batch_size: int) -> None:
        # By default, ONNX Runtime stores a device identifier and sends usage data to Microsoft.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = get_thread_count()
        # Spinning threads would take CPU time from other workers on the machine.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.log_severity_level = _FATAL_ERRORS_ONLY
        # The session may refer to these buffers without copying them.
        self._weights = [
            onnxruntime.OrtValue.ortvalue_from_numpy(np.ascontiguousarray(array))
            for array in weights
        ]
        names = [get_weight_name(index) for index in range(len(weights))]
        options.add_external_initializers(names, self._weights)
        self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        self._output_names = sorted(output.name for output in self._session.get_outputs())
        self._default_batch_size = default_batch_size

    def predict(
        self, make_batch: Callable[[Ints], Floats], rows: Ints, batch_size: int | None = None
    ) -> Floats:
        """Return rows x outputs, with the score last."""
        step = batch_size or self._default_batch_size
        batches = (make_batch(rows[start : start + step]) for start in range(0, len(rows), step))
        outputs = (self._session.run(self._output_names, {INPUT_NAME: batch}) for batch in batches)
        return np.concatenate([np.column_stack(columns) for columns in outputs])
