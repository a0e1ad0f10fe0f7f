"""The networks' architectures. This loads Keras, so import it late."""

from collections.abc import Sequence
from typing import Any

from coffea_recast.taggers.backend import keras
from coffea_recast.taggers.compiled import Floats
from coffea_recast.taggers.images import LAYERS, PIXELS
from coffea_recast.taggers.spectral import SpectralConv2D

# Multiplications per output value, from which a CPU is faster with the Fourier transform.
_MIN_SPECTRAL_PRODUCTS = 1000
_FLATTENED = 8  # the position, among the weights, of the first dense layer's kernel


def image_cnn(*, filters: int, nodes: int, spectral: bool = False) -> keras.Model:
    """Build the CNN of arXiv:1805.10730, figure 1. Its outputs are background and signal.

    With `spectral`, it computes the same in the way that suits a CPU.
    """
    # Stated here because a user's keras.json may ask for channels first.
    layout = {"data_format": "channels_last"}

    def convolution(size: int, channels: int) -> keras.Layer:
        is_spectral_faster = size * size * channels >= _MIN_SPECTRAL_PRODUCTS
        kind = SpectralConv2D if spectral and is_spectral_faster else keras.layers.Conv2D
        return kind(filters, size, activation="relu", **layout)

    layers = [keras.Input((PIXELS, PIXELS, len(LAYERS)))]
    for size, channels in ((6, len(LAYERS)), (3, filters)):
        layers += [
            convolution(size, channels),
            convolution(size, filters),
            keras.layers.MaxPooling2D(2, strides=1, **layout),
            keras.layers.Dropout(0.25),
        ]
    layers += [
        keras.layers.Flatten(**layout),
        keras.layers.Dense(nodes, activation="relu"),
        keras.layers.Dropout(0.5),
        keras.layers.Dense(2, activation="sigmoid", dtype="float32"),
    ]
    return keras.Sequential(layers)


class ImageBuilder(keras.Layer):  # type: ignore[misc]
    """Does on a device what `ImageSource.draw` does on the host, from `pack_deposits`."""

    def call(self, pixels: Any, deposits: Any) -> Any:
        """Return jets x rows x columns x layers, each layer divided by its maximum."""
        ops, layer_count = keras.ops, len(LAYERS)
        sums = ops.segment_sum(
            ops.reshape(deposits, (-1, layer_count)),
            ops.reshape(pixels, (-1,)),
            num_segments=ops.shape(pixels)[0] * PIXELS**2,
        )
        images = ops.reshape(sums, (-1, PIXELS, PIXELS, layer_count))
        maxima = ops.max(images, axis=(1, 2), keepdims=True)
        return images / ops.where(maxima > 0, maxima, 1.0)

    def compute_output_shape(self, pixels_shape: Any, deposits_shape: Any) -> Any:
        """Return the shape of the images."""
        return pixels_shape[0], PIXELS, PIXELS, deposits_shape[-1]


def prepend_image_builder(cnn: keras.Model) -> keras.Model:
    """Return a model that takes the arrays of `ImageSource.pack_deposits` instead of images."""
    pixels = keras.Input((None,), dtype="int32")
    deposits = keras.Input((None, len(LAYERS)), dtype="float32")
    images = ImageBuilder(dtype="float32")(pixels, deposits)
    return keras.Model([pixels, deposits], cnn(images))


def vbf_rnn(cells: Sequence[int], *, jets: int, hard_gates: bool) -> keras.Model:
    """Build the network of arXiv:2004.14636, for events x jets x (pT, eta, phi, E).

    Jets without pT are padding, and come last. It needs no mask: an LSTM's output at an event's
    last jet has seen nothing that follows.
    """
    ops, momenta = keras.ops, keras.Input((jets, 4))
    present = ops.cast(momenta[:, :, :1] > 0, "float32")
    last = present - ops.pad(present, [(0, 0), (0, 1), (0, 0)])[:, 1:]
    gate = _hard_sigmoid if hard_gates else "sigmoid"
    values = Standardised()(momenta)
    for size in cells:
        lstm = keras.layers.LSTM(
            size, recurrent_activation=gate, return_sequences=True, unroll=True, use_cudnn=False
        )
        values = keras.layers.Dropout(0.3)(lstm(values))
    score = keras.layers.Dense(1, activation="sigmoid")(ops.sum(values * last, axis=1))
    return keras.Model(momenta, score * present[:, 0])


def _hard_sigmoid(values: Any) -> Any:
    # Keras 3 has a slope of 1/6 under this name.
    return keras.ops.clip(0.2 * values + 0.5, 0, 1)


class Standardised(keras.Layer):  # type: ignore[misc]
    """Holds the inputs' means and spreads among the weights."""

    def build(self, shape: tuple[int, ...]) -> None:
        """Add the two, which no training changes."""
        self.mean = self.add_weight(shape=shape[-1:], initializer="zeros", trainable=False)
        self.spread = self.add_weight(shape=shape[-1:], initializer="ones", trainable=False)

    def call(self, values: Any) -> Any:
        """Scale the inputs."""
        return (values - self.mean) / self.spread


def widened(trained: list[Floats], fresh: list[Floats]) -> list[Floats]:
    """Put an `image_cnn`'s weights among those of an untrained one that is at least as wide.

    The new filters and nodes feed none of the old ones yet, so the scores stay as they were.
    """
    merged = [values.copy() for values in fresh]
    for position, pair in enumerate(zip(trained, merged, strict=True)):
        old, new = pair
        if position == _FLATTENED:
            old, new = (
                values.reshape(-1, len(weights[_FLATTENED - 1]), values.shape[1])
                for values, weights in zip(pair, (trained, fresh), strict=True)
            )
        new[..., : old.shape[-1]] = 0
        new[tuple(map(slice, old.shape))] = old
    return merged
