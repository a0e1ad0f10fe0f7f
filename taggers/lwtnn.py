"""Reading ATLAS's VBF network from lwtnn's graph format, with its file of input scales."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from coffea_recast.taggers.compiled import Floats
from coffea_recast.taggers.errors import InputError

_INPUTS = ("pT", "eta", "phi", "E")
_GATES = "ifco"  # in the order of Keras's columns
_EXPECTED = "LSTM layers with tanh on (pT, eta, phi, E), then one sigmoid node"


def read(network_json: Path, scaling_file: Path) -> tuple[list[Floats], bool]:
    """Return the weights in the order of `vbf_rnn`, and whether the gates are hard sigmoids."""
    mean, spread = _scales(scaling_file)
    try:
        graph = json.loads(network_json.read_bytes())
        layers, variables = _chain(graph)
        # lwtnn's own (x + offset) * scale follows the caller's standardisation.
        offset, scale = np.array([(v["offset"], v["scale"]) for v in variables], float).T
        weights = [mean - offset * spread, spread / scale]
        recurrent = [layer for layer in layers if layer["architecture"] == "lstm"]
        gates = {layer["inner_activation"] for layer in recurrent}
        steps = [f"{layer['architecture']} {layer['activation']}" for layer in layers]
        dense, *rest = layers[len(recurrent) :]
        if (
            not re.fullmatch(r"(lstm tanh,)+(dense linear,)?dense sigmoid", ",".join(steps))
            or gates not in ({"hard_sigmoid"}, {"sigmoid"})
            or any(layer["weights"] or layer["bias"] for layer in rest)
        ):
            raise ValueError(f"it has {', '.join(steps)}")
        width = len(_INPUTS)
        for layer in recurrent:
            parts = [layer["components"][gate] for gate in _GATES]
            cells = len(parts[0]["bias"])
            for key, columns in (("weights", width), ("U", cells)):
                weights.append(np.vstack([np.reshape(p[key], (cells, columns)) for p in parts]).T)
            weights.append(np.ravel([part["bias"] for part in parts]))
            width = cells
        weights += [np.reshape(dense["weights"], (width, 1)), np.reshape(dense["bias"], 1)]
        if not all(np.isfinite(values).all() for values in weights):
            raise ValueError("a weight is not finite")
    except (ValueError, KeyError, IndexError, TypeError, AttributeError) as error:
        raise InputError(f"{network_json} is not an lwtnn graph of {_EXPECTED}: {error}") from error
    return weights, gates == {"hard_sigmoid"}


def _chain(graph: dict[str, Any]) -> tuple[list[Any], list[Any]]:
    """Follow the one output back. Return the layers from first to last, and the inputs."""
    (output,) = graph["outputs"].values()
    layers: list[Any] = []
    node = graph["nodes"][output["node_index"]]
    for _ in graph["nodes"]:
        (source,) = node["sources"]
        if node["type"] == "input_sequence":
            return layers[::-1], graph["input_sequences"][source]["variables"]
        layers.append(graph["layers"][node["layer_index"]])
        node = graph["nodes"][source]
    raise ValueError("its output does not lead back to an input sequence")


def _scales(path: Path) -> Floats:
    """Return the means and the spreads, from lines such as `pT_mean 91.3 $`."""
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    found = dict(
        re.findall(r"^\s*(\w+)\s+([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)", text, re.MULTILINE)
    )
    names = [f"{name}_{kind}" for kind in ("mean", "std") for name in _INPUTS]
    for name in names:
        if name not in found or (name.endswith("std") and not float(found[name]) > 0):
            raise InputError(f"{path} needs a line with {name} and its value")
    return np.array([float(found[name]) for name in names]).reshape(2, -1)
