"""The jet images of arXiv:1805.10730, section III."""

import math
from typing import NamedTuple

import awkward as ak
import numpy as np

from coffea_recast.taggers.compiled import Bools, Floats, Ints, kernel
from coffea_recast.taggers.errors import InputError
from coffea_recast.taggers.kernel_arrays import find_maximum
from coffea_recast.taggers.kinematics import wrap
from coffea_recast.taggers.particles import CHARGE, Momenta, get_finite_values, map_lists, momenta

PIXELS = 30
PIXEL_WIDTH = 0.1
LAYERS = ("energy", "charged energy", "charged particles")
_MIN_ROW_LENGTH = 128


class ImageSource(NamedTuple):
    """Jets as flat columns, from which any batch of images can be drawn."""

    jets: Momenta
    charged: Bools

    @classmethod
    def from_lists(cls, lists: ak.Array, jets: Momenta | None = None) -> ImageSource:
        """Take the columns of lists that `map_lists` hands out, whose momenta may be known."""
        jets = jets or momenta(lists)
        if len(jets.pt) == 0:
            return cls(jets, np.empty(0, bool))
        field = next((name for name in CHARGE if name in lists.fields), None)
        if field is None:
            raise InputError(
                "this tagger needs the particles' charge: pass records with a field charge, as "
                "constituents(events, 'FatJet') returns them"
            )
        name = "charge (a calorimeter tower has none)"
        return cls(jets, get_finite_values(ak.flatten(lists[field]), name) != 0)

    def draw(self, chosen: Ints, mirrors: Ints | None = None) -> Floats:
        """Return the images of the jets with these indices, for training and for scoring.

        `mirrors` holds, for each jet, the factors 1 or -1 by which to multiply eta and phi.
        """
        pixels = np.empty(self._count_particles(chosen), np.int64)
        deposits = self._fill_deposits(chosen, mirrors, pixels)
        images = np.zeros((len(chosen), PIXELS, PIXELS, len(LAYERS)), np.float32)
        maxima = np.zeros((len(chosen), len(LAYERS)), np.float32)
        _accumulate_images(pixels, deposits, images.reshape(-1, len(LAYERS)), maxima)
        return images

    def pack_deposits(self, indices: Ints) -> tuple[Ints, Floats]:
        """Return the particles' pixels and deposits, from which `ImageBuilder` makes the images.

        Both are flat columns, padded and reshaped to len(indices) rows. A row is not a jet. Its
        length is a power of two, so that a device compiles few shapes.
        """
        mean_count = self._count_particles(indices) // len(indices)
        row_length = max(_MIN_ROW_LENGTH, 1 << mean_count.bit_length())
        pixels = np.empty((len(indices), row_length), np.int32)
        deposits = self._fill_deposits(indices, None, pixels.ravel())
        return pixels, deposits.reshape(*pixels.shape, len(LAYERS))

    def _count_particles(self, indices: Ints) -> int:
        return int((self.jets.offsets[indices + 1] - self.jets.offsets[indices]).sum())

    def _fill_deposits(self, indices: Ints, mirrors: Ints | None, pixels: Ints) -> Floats:
        mirrors = np.ones((len(indices), 2), int) if mirrors is None else mirrors
        deposits = np.zeros((len(pixels), len(LAYERS)), np.float32)
        _locate_deposits(self.jets, self.charged, indices, mirrors, pixels, deposits)
        return deposits


def jet_images(constituents: ak.Array) -> ak.Array:
    """Return a 30 x 30 x 3 image of each jet, indexed by eta, phi and layer.

    The grid has steps of 0.1 and spans -1.5 to 1.5 around the constituent of highest pT, which
    falls in pixel (15, 15). The layers are the energy, the charged energy and the number of
    charged particles, each divided by its maximum.
    """
    return map_lists(
        lambda lists: ImageSource.from_lists(lists).draw(np.arange(len(lists))), constituents
    )


@kernel
def _locate_deposits(
    jets: Momenta, charged: Bools, indices: Ints, mirrors: Ints, pixels: Ints, deposits: Floats
) -> None:
    """Write each particle's pixel, counted through all images, and its value in each layer.

    This stays on the host: in a GPU's float32, a particle on a pixel's edge could change sides.
    """
    count = 0
    for image in range(len(indices)):
        start, stop = jets.offsets[indices[image]], jets.offsets[indices[image] + 1]
        leading = find_maximum(jets.pt, start, stop)
        for i in range(start, stop):
            delta_eta = mirrors[image, 0] * (np.float64(jets.eta[i]) - jets.eta[leading])
            delta_phi = mirrors[image, 1] * wrap(np.float64(jets.phi[i]) - jets.phi[leading])
            row = math.floor(delta_eta / PIXEL_WIDTH) + PIXELS // 2
            col = math.floor(delta_phi / PIXEL_WIDTH) + PIXELS // 2
            if jets.pt[i] > 0 and 0 <= row < PIXELS and 0 <= col < PIXELS:
                exp_eta = math.exp(np.float64(jets.eta[i]))
                momentum = 0.5 * jets.pt[i] * (exp_eta + 1 / exp_eta)
                energy = math.sqrt(momentum * momentum + jets.mass[i] * jets.mass[i])
                pixels[count] = (image * PIXELS + row) * PIXELS + col
                deposits[count, 0] = energy
                deposits[count, 1] = energy * charged[i]
                deposits[count, 2] = charged[i]
                count += 1
    # The padding adds 0. In a single pixel, its atomic additions on a GPU would be serialised.
    padding_pixel = 0
    for i in range(count, len(pixels)):
        pixels[i] = padding_pixel
        padding_pixel = padding_pixel + 1 if padding_pixel + 1 < len(indices) * PIXELS**2 else 0


@kernel
def _accumulate_images(pixels: Ints, deposits: Floats, images: Floats, maxima: Floats) -> None:
    """Fill and normalise `images`, which is pixels x layers. This overwrites `deposits`."""
    for i in range(len(pixels)):
        image = pixels[i] // PIXELS**2
        for layer in range(len(LAYERS)):
            images[pixels[i], layer] += deposits[i, layer]
            maxima[image, layer] = max(maxima[image, layer], images[pixels[i], layer])
    for i in range(len(pixels)):
        image = pixels[i] // PIXELS**2
        for layer in range(len(LAYERS)):
            deposits[i, layer] = images[pixels[i], layer] / (maxima[image, layer] or 1)
    for i in range(len(pixels)):
        for layer in range(len(LAYERS)):
            images[pixels[i], layer] = deposits[i, layer]
