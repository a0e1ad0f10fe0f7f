"""Conversion of a Keras architecture to an ONNX graph without weights. This loads TensorFlow.

As a program, it reads an `Architecture` in JSON from stdin and writes the graph to `sys.argv[1]`.
"""

import sys
from pathlib import Path
from typing import Any

from coffea_recast.taggers.architecture import Architecture
from coffea_recast.taggers.backend import keras
from coffea_recast.taggers.onnx_runtime import INPUT_NAME, get_weight_name

_OPSET = 15


def export_graph(architecture: Architecture) -> bytes:
    """Return a graph from `input` to any `logits` and `score`, whose weights are external data."""
    import onnx
    import tensorflow as tf
    import tf2onnx

    model = architecture.build_model(spectral=True)

    def call_model(inputs: Any, *weights: Any) -> dict[str, Any]:
        with keras.StatelessScope(list(zip(model.weights, weights, strict=True))):
            outputs = model(inputs)
        logits = {"logits": outputs[:, :-1]} if architecture.has_logits else {}
        return logits | {"score": outputs[:, -1]}

    shapes = {get_weight_name(index): weight.shape for index, weight in enumerate(model.weights)}
    signature = [
        tf.TensorSpec(shape, tf.float32, name=name)
        for name, shape in ({INPUT_NAME: model.input_shape} | shapes).items()
    ]
    function = tf.function(call_model, autograph=False)
    onnx_model, _ = tf2onnx.convert.from_function(function, signature, opset=_OPSET)
    # As initializers rather than inputs, the runtime can fold and repack them when it loads.
    del onnx_model.graph.input[1:]
    for name, shape in shapes.items():
        initializer = onnx_model.graph.initializer.add(
            name=name,
            dims=shape,
            data_type=onnx.TensorProto.FLOAT,
            data_location=onnx.TensorProto.EXTERNAL,
        )
        initializer.external_data.add(key="location", value=name)
    return bytes(onnx_model.SerializeToString())


if __name__ == "__main__":
    Path(sys.argv[1]).write_bytes(export_graph(Architecture.model_validate_json(sys.stdin.read())))
