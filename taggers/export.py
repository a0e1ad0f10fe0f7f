"""A bundle for programs without Keras: ONNX, XGBoost JSON, the preprocessing and test vectors."""

import functools
import json
from pathlib import Path
from typing import Any

import awkward as ak
import numpy as np

from coffea_recast import __version__
from coffea_recast.taggers import gluino_net, images, subjets, tag_jets
from coffea_recast.taggers.bdt import COMBINATIONS, trees_file
from coffea_recast.taggers.bundle import Bundle
from coffea_recast.taggers.cnn import NeutralinoCNN
from coffea_recast.taggers.compiled import Floats
from coffea_recast.taggers.errors import InputError
from coffea_recast.taggers.graphs import load_graph
from coffea_recast.taggers.inference import NetworkDefinition
from coffea_recast.taggers.neutralino_net import NeutralinoNet
from coffea_recast.taggers.onnx_runtime import OnnxNetwork, get_weight_name
from coffea_recast.taggers.rnn import JetSequences, VbfRNN
from coffea_recast.taggers.substructure import pt_and_mass, tau_ratio
from coffea_recast.taggers.trees import Forest
from coffea_recast.taggers.vbf_net import VbfNet

MANIFEST, TEST_VECTORS = "tagger.json", "test_vectors.json"
_IMAGE_STEPS = [
    "Take the particles of one untrimmed anti-kt R=1.0 jet, in GeV. With none, it scores 0.",
    "Choose the entry of `networks` with the highest min_pt that the pT of their sum reaches.",
    "Measure d_eta and d_phi (from -pi to pi) from the particle of highest pT.",
    (
        f"A particle's row is floor(d_eta / {images.PIXEL_WIDTH}) + {images.PIXELS // 2}, and its "
        f"column the same of d_phi. Drop it unless both are from 0 to {images.PIXELS - 1}."
    ),
    "Add its energy to layer 0 and, if it is charged, its energy to layer 1 and 1 to layer 2.",
    "Divide each layer that is not empty by its maximum.",
    "The input is float32: jets x rows x columns x layers.",
    (
        "A BDT takes two of these, by name: the network's score (cnn), the mass of the particles' "
        "sum (mass), and tau3 / tau2 with beta = 1 and exclusive kt axes, 1 if tau2 is 0 (tau32)."
    ),
]
_SEQUENCE_STEPS = [
    "Take an event's R=0.4 jets above 30 GeV and within |eta| < 4.5, less the hadronic boson's.",
    "Sort them by falling pT, and keep as many as the input has rows.",
    "A row is pT, eta, phi (from -pi to pi) and the energy, in GeV. Fill the other rows with 0.",
    "The input is float32: events x jets x 4. The network scales it, and gives 0 without a jet.",
]
_TABULAR_STEPS: dict[Any, list[str]] = {
    NeutralinoNet: subjets.STEPS,
    VbfNet: tag_jets.STEPS,
    gluino_net.GluinoNet: gluino_net.STEPS,
}


def write(bundle: Bundle, folder: Path) -> None:
    """Write a bundle into an empty folder. The test scores are this package's, on the CPU."""
    card = bundle.card
    kinds = {NeutralinoCNN.__name__: _cnn, VbfRNN.__name__: _rnn}
    kinds |= {kind.__name__: functools.partial(_tabular, kind) for kind in _TABULAR_STEPS}
    if card.tagger not in kinds:
        raise InputError(f"{bundle.source} holds a {card.tagger}, which this version does not know")
    steps, inputs, networks, results = kinds[card.tagger](bundle, folder)
    for entry, part in zip(networks, card.ranges, strict=True):
        entry |= {"min_pt": part.min_pt, "working_points": part.working_points}
    about = card.model_dump(include={"tagger", "domain", "provenance"})
    about |= {"version": __version__, "sha256": card.sha256, "steps": steps}
    about |= {"preprocessing": card.preprocessing, "networks": networks}
    tests = {"four_vectors": card.test_inputs, "input": inputs.tolist(), "networks": results}
    (folder / TEST_VECTORS).write_text(json.dumps(tests), encoding="utf-8")
    (folder / MANIFEST).write_text(json.dumps(about, indent=1) + "\n", encoding="utf-8")


_Exported = tuple[list[str], Floats, list[dict[str, Any]], list[dict[str, Any]]]


def _cnn(bundle: Bundle, folder: Path) -> _Exported:
    tagger = NeutralinoCNN.load(bundle.source)
    source = images.ImageSource.from_lists(ak.Array(bundle.card.test_inputs))
    inputs = source.draw(np.arange(len(bundle.card.test_inputs)))
    pt, mass = pt_and_mass(source.jets)
    networks, results = [], []
    for pt_range in range(len(bundle.card.ranges)):
        entry, outputs = _write_network(tagger.define_network(pt_range), inputs, folder, pt_range)
        scores = outputs[:, -1]
        columns = {"pt": pt, "mass": mass, "tau32": tau_ratio(source.jets), "cnn": scores}
        entry["bdts"] = {name: trees_file(name, pt_range) for name in COMBINATIONS}
        for name, file in entry["bdts"].items():
            (folder / file).write_bytes(bundle.read(file))
            columns[name] = Forest.from_json(bundle.read(file))(columns)
        networks.append(entry)
        results.append({name: v.tolist() for name, v in ({"score": scores} | columns).items()})
    return _IMAGE_STEPS, inputs, networks, results


def _rnn(bundle: Bundle, folder: Path) -> _Exported:
    tagger = VbfRNN.load(bundle.source)
    inputs = JetSequences.from_lists(ak.Array(bundle.card.test_inputs), tagger.max_jets).values
    entry, outputs = _write_network(tagger.define_network(), inputs, folder, 0)
    return _SEQUENCE_STEPS, inputs, [entry], [{"score": outputs[:, -1].tolist()}]


def _tabular(kind: Any, bundle: Bundle, folder: Path) -> _Exported:
    tagger = kind.load(bundle.source)
    for name in (name for name in bundle.card.files if name.endswith(".json")):
        (folder / name).write_bytes(bundle.read(name))
    inputs = tagger.test_rows()
    entry, outputs = _write_network(tagger.define_network(), inputs, folder, 0)
    results = {"score": outputs[:, -1].tolist(), "logits": outputs[:, :-1].tolist()}
    return _TABULAR_STEPS[kind], inputs, [entry], [results]


def _write_network(
    definition: NetworkDefinition, inputs: Floats, output_directory: Path, index: int
) -> tuple[dict[str, Any], Floats]:
    """Write the graph with its weights inside, and return its entry and outputs for `inputs`."""
    import onnx

    graph = load_graph(definition.architecture, definition.bundle)
    model = onnx.load_model_from_string(graph)
    initializers = {initializer.name: initializer for initializer in model.graph.initializer}
    for weight_index, array in enumerate(definition.weights):
        weight_name = get_weight_name(weight_index)
        initializers[weight_name].CopyFrom(onnx.numpy_helper.from_array(array, weight_name))
    file_name = f"network.{index}.onnx"
    (output_directory / file_name).write_bytes(model.SerializeToString())
    network = OnnxNetwork(graph, definition.weights, len(inputs))
    outputs = network.predict(inputs.__getitem__, np.arange(len(inputs)))
    return {"onnx": file_name, "input_shape": inputs.shape[1:]}, outputs
