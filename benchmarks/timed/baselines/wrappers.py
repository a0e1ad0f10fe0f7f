"""The networks in `coffea.ml_tools` wrappers, with our weights in plain Keras layers."""

from functools import partial

import awkward as ak
import numpy as np

from coffea_recast.taggers import NeutralinoBDT, NeutralinoNet, VbfNet, VbfRNN, subjets
from coffea_recast.taggers.backend import keras
from coffea_recast.taggers.images import ImageSource
from coffea_recast.taggers.networks import Standardised
from coffea_recast.taggers.particles import momenta
from coffea_recast.taggers.substructure import pt_and_mass
from coffea_recast.taggers.vbf_net import VbfEvents
from timed.baselines.fastjet_jets import MOMENTUM
from timed.baselines.images import images

# isort: split
from coffea.ml_tools.tf_wrapper import tf_wrapper  # after our settings for TensorFlow


class Wrapper(tf_wrapper):
    """As coffea provides it or, given a batch size, with compiled batches."""

    def __init__(self, path, batch_size):
        super().__init__(str(path), skip_length_zero=True)
        self.batch_size = batch_size

    def _create_model(self):
        return keras.models.load_model(self.tf_model, custom_objects={"Standardised": Standardised})

    def numpy_call(self, values):
        if not self.batch_size or not len(values):
            return super().numpy_call(values)
        batches = np.split(values, range(self.batch_size, len(values), self.batch_size))
        return np.concatenate([self.model.predict_on_batch(batch) for batch in batches])

    def postprocess_awkward(self, scores, *_inputs):
        return scores[:, -1]


class ImageWrapper(Wrapper):
    """Takes a flat list of jets."""

    def prepare_awkward(self, jets):
        return [images(jets)], {}


class SequenceWrapper(Wrapper):
    """Takes each event's jets."""

    def prepare_awkward(self, jets):
        jets = ak.pad_none(jets[ak.argsort(jets.pt, ascending=False)], 2, clip=True)
        pt, eta, phi, mass = (ak.to_numpy(ak.fill_none(jets[name], 0)) for name in MOMENTUM)
        return [np.stack([pt, eta, phi, np.hypot(pt * np.cosh(eta), mass)], axis=-1)], {}


class SubjetWrapper(Wrapper):
    """Takes events x jets x particles, and returns flat scores."""

    def prepare_awkward(self, constituents):
        jets = ak.to_packed(ak.flatten(constituents))
        return [subjets.describe(ImageSource.from_lists(jets), np.arange(len(jets)))], {}


class VbfEventWrapper(Wrapper):
    """Takes the tag jets and bosons of events that all have a tag jet."""

    def prepare_awkward(self, jets, bosons):
        events = VbfEvents.from_lists(ak.to_packed(jets), bosons)
        return [events.batch(np.arange(len(jets)), soft=False)], {}


class ImageTagger:
    """Sends each jet to the network of its pT."""

    def __init__(self, wrappers, edges):
        self.wrappers, self.edges = wrappers, edges

    def __call__(self, constituents):
        jets = ak.flatten(constituents)
        pt = np.hypot(*(ak.sum(jets.pt * f(jets.phi), axis=1) for f in (np.cos, np.sin)))
        ranges, scores = np.digitize(np.asarray(pt), self.edges), np.zeros(len(jets), np.float32)
        for index in np.unique(ranges):
            scores[ranges == index] = self.wrappers[index](jets[ranges == index])
        return ak.unflatten(scores, ak.num(constituents))


def score_with_bdt(bdt, cnn, constituents):
    pt, mass = pt_and_mass(momenta(ak.to_packed(ak.flatten(constituents))))
    return bdt.combine({"pt": pt, "mass": mass, "cnn": ak.flatten(cnn(constituents)).to_numpy()})


def save_models(tagger, directory):
    """Save each of a tagger's networks in Keras's format."""
    tagger = getattr(tagger, "cnn", tagger)
    directory.mkdir(exist_ok=True)
    for index in range(len(tagger.card.ranges)):
        definition = tagger.define_network(index) if index else tagger.define_network()
        definition.build_model().save(directory / f"{index}.keras")


def load_wrapper(tagger, directory, *, compiled):
    """Return a function that calls the networks from `save_models` as `tagger` does."""
    if isinstance(tagger, NeutralinoBDT):
        cnn = load_wrapper(tagger.cnn, directory, compiled=compiled)
        return partial(score_with_bdt, tagger, cnn)
    wrapper_class, batch_size = {
        VbfRNN: (SequenceWrapper, 8192),
        NeutralinoNet: (SubjetWrapper, 1024),
        VbfNet: (VbfEventWrapper, 1024),
    }.get(type(tagger), (ImageWrapper, 256))
    wrappers = [
        wrapper_class(directory / f"{index}.keras", batch_size if compiled else None)
        for index in range(len(tagger.card.ranges))
    ]
    edges = [part.min_pt for part in tagger.card.ranges[1:]]
    return ImageTagger(wrappers, edges) if wrapper_class is ImageWrapper else wrappers[0]


def wrap_tagger(tagger, directory, *, compiled=False):
    """Save a tagger's networks in `directory`, and return their wrapper."""
    save_models(tagger, directory)
    return load_wrapper(tagger, directory, compiled=compiled)
