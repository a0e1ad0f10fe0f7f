"""The architectures of our own networks. This loads Keras, so import it late.

Each takes one row of numbers, which begins with those of some nodes and of their pairs.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from coffea_recast.taggers import subjets
from coffea_recast.taggers.backend import keras
from coffea_recast.taggers.networks import Standardised

ops, Dense = keras.ops, keras.layers.Dense
_MASS_PEAKS = 3


def neutralino_net(masses: Sequence[float], *, width: int, pair_width: int) -> keras.Model:
    """Build the jet network. It gives each mass's log likelihood ratio to QCD, then the score."""
    described = keras.Input((subjets.FEATURES,))
    values = _with_graph(Standardised()(described), *subjets.GRAPH, pair_width)
    hidden = _trunk(values, width, blocks=2)
    # Gaussians in the logarithm of the mass let each mass learn from its neighbours' jets.
    peaks = Dense(3 * _MASS_PEAKS, kernel_initializer=keras.initializers.RandomNormal(0, 0.01))
    height, shift, spread = ops.split(ops.expand_dims(peaks(hidden), 2), 3, axis=1)
    centre = ops.expand_dims(described[:, -1:], 2) + 0.1 * shift
    start = np.linspace(-2, 1, _MASS_PEAKS, dtype="float32")[:, None]
    pulls = (centre - np.log(masses, dtype="float32")) / (0.03 + ops.softplus(spread + start))
    ratios = ops.logsumexp(2 * height - 0.5 * ops.square(pulls), axis=1)
    score = ops.sigmoid(ops.logsumexp(ratios, axis=1, keepdims=True) - math.log(len(masses)))
    return keras.Model(described, ops.concatenate([ratios, score], axis=1))


def binary_net(
    features: int, graph: tuple[int, int, int] | None, *, width: int, pair_width: int = 0
) -> keras.Model:
    """Build a network that gives a logit and its score.

    `graph` has the number of nodes, and the numbers per node and per pair.
    """
    described = keras.Input((features,))
    values = Standardised()(described)
    values = _with_graph(values, *graph, pair_width) if graph else values
    logit = Dense(1)(_trunk(values, width, blocks=1))
    return keras.Model(described, ops.concatenate([logit, ops.sigmoid(logit)], axis=1))


def binary_loss(is_signal: Any, outputs: Any) -> Any:
    """Return the cross-entropy of a `binary_net`."""
    return keras.losses.binary_crossentropy(is_signal, outputs[:, :1], from_logits=True)


def mass_loss(targets: Any, outputs: Any) -> Any:
    """Return the cross-entropy of a `neutralino_net`, whose classes are the masses and then QCD.

    A target is each mass's log odds against QCD in the training sample, then the jet's class. With
    those odds added, the network need not learn the samples' sizes.
    """
    logits = ops.pad(outputs[:, :-1] + targets[:, :-1], [(0, 0), (0, 1)])
    return keras.losses.sparse_categorical_crossentropy(targets[:, -1], logits, from_logits=True)


def _trunk(values: Any, width: int, *, blocks: int) -> Any:
    hidden = Dense(width)(values)
    for _ in range(blocks):
        hidden += Dense(width)(Dense(width, activation="silu")(hidden))
    return ops.silu(hidden)


def _with_graph(values: Any, count: int, per_node: int, per_pair: int, width: int) -> Any:
    """Replace the leading nodes and pairs by sums, which no order of the nodes changes."""
    members = np.eye(count, dtype="float32")[np.array(np.triu_indices(count, 1))].sum(axis=0)
    ends = count * per_node, count * per_node + len(members) * per_pair
    # With the batch in the middle, gathering pairs is one large product, which a CPU does fastest.
    nodes = ops.transpose(ops.reshape(values[:, : ends[0]], (-1, count, per_node)), (1, 0, 2))
    pairs = ops.reshape(values[:, ends[0] : ends[1]], (-1, len(members), per_pair))
    pairs, nodes = ops.transpose(pairs, (1, 0, 2)), Dense(width, activation="relu")(nodes)
    sums = []
    for _ in range(2):
        messages = _mixed(members, Dense(width)(nodes)) + Dense(width, use_bias=False)(pairs)
        received = _mixed(members.T / count, ops.relu(messages))
        nodes += Dense(width, activation="relu")(ops.concatenate([nodes, received], axis=2))
        sums.append(ops.mean(received, axis=0))
    return ops.concatenate([*sums, ops.mean(nodes, axis=0), values[:, ends[1] :]], axis=1)


def _mixed(matrix: Any, rows: Any) -> Any:
    """Multiply along the first of three axes."""
    product = ops.matmul(matrix, ops.reshape(rows, (len(matrix.T), -1)))
    return ops.reshape(product, (len(matrix), -1, rows.shape[-1]))
