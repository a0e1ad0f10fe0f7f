"""Particles or jets in, scores out."""

from coffea_recast.taggers.bdt import NeutralinoBDT
from coffea_recast.taggers.cnn import NeutralinoCNN
from coffea_recast.taggers.errors import InputError
from coffea_recast.taggers.gluino_net import GluinoNet
from coffea_recast.taggers.images import jet_images
from coffea_recast.taggers.jets import cluster, trim
from coffea_recast.taggers.neutralino_net import NeutralinoNet
from coffea_recast.taggers.rnn import VbfRNN
from coffea_recast.taggers.substructure import d2, nsubjettiness, tau32
from coffea_recast.taggers.vbf_net import VbfNet

__all__ = [
    "GluinoNet",
    "InputError",
    "NeutralinoBDT",
    "NeutralinoCNN",
    "NeutralinoNet",
    "VbfNet",
    "VbfRNN",
    "cluster",
    "d2",
    "jet_images",
    "nsubjettiness",
    "tau32",
    "trim",
]
