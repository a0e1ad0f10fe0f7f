"""Convolution through the Fourier transform, written as matrix products.

For the paper's 6 x 6 layer of 64 filters it needs a fifth of the arithmetic of the direct sum.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from coffea_recast.taggers.backend import keras
from coffea_recast.taggers.compiled import Floats


class SpectralConv2D(keras.layers.Conv2D):  # type: ignore[misc]
    """A square, unpadded, channels-last `Conv2D` of stride 1: the same weights and result."""

    def _mixing(self, kernel: Any, side: int) -> Any:
        ops, (size, _, channels, filters) = keras.ops, kernel.shape
        mixing = ops.matmul(_transforms(side, size).kernel, ops.reshape(kernel, (size * size, -1)))
        mixing = ops.transpose(ops.reshape(mixing, (-1, 2, 2, channels, filters)), (0, 1, 4, 2, 3))
        return ops.reshape(mixing, (-1, 2 * filters, 2 * channels))

    def convolution_op(self, inputs: Any, kernel: Any) -> Any:
        """Transform the images, mix their channels frequency by frequency, and transform back."""
        ops, (_, side, _, channels) = keras.ops, inputs.shape
        size, filters = self.kernel_size[0], self.filters
        half, out_side = side // 2 + 1, side - size + 1
        transforms = _transforms(side, size)

        mixing = self._mixing(kernel, side)  # a constant that ONNX Runtime folds when it loads
        # With the batch as the last axis, no step needs a transposition.
        values = ops.transpose(ops.reshape(inputs, (-1, side * side * channels)))
        for matrix, shape in (
            (transforms.rows, (side,)),
            (transforms.columns, (half, 2 * side)),
            (mixing, (half * side, 2 * channels)),
            (transforms.columns_back, (half, 2 * side)),
            (transforms.rows_back, (2 * half,)),
        ):
            values = ops.matmul(matrix, ops.reshape(values, (*shape, -1)))
        values = ops.transpose(ops.reshape(values, (out_side * out_side * filters, -1)))
        return ops.reshape(values, (-1, out_side, out_side, filters))


class _Transforms(NamedTuple):
    """Real matrices, whose axes hold real and imaginary parts side by side."""

    rows: Floats
    columns: Floats
    columns_back: Floats
    rows_back: Floats
    kernel: Floats


@functools.cache
def _transforms(side: int, size: int) -> _Transforms:
    # A real image's spectrum is symmetric, so half of the rows' frequencies suffice.
    half, out_side = side // 2 + 1, side - size + 1
    forward = np.fft.fft(np.eye(side))
    back = forward.conj()[:out_side] / side
    twins = np.where(2 * np.arange(half) % side == 0, 1, 2)
    kernel = np.kron(forward[:half, :size], forward[:, :size]).conj()
    matrices = (
        _real(forward[:half])[:, :, 0].reshape(2 * half, side),
        _real(forward).reshape(2 * side, 2 * side),
        _real(back).transpose(1, 0, 3, 2).reshape(2 * out_side, 2 * side),
        _real(back[:, :half] * twins)[:, 0].transpose(0, 2, 1).reshape(out_side, 2 * half),
        _real(kernel).reshape(-1, size * size),
    )
    return _Transforms._make(matrix.astype(np.float32) for matrix in matrices)


def _real(matrix: Any) -> Floats:
    """Return a complex matrix with the axes: row, part of the result, part of the input, column."""
    blocks = np.array([[matrix.real, -matrix.imag], [matrix.imag, matrix.real]])
    return blocks.transpose(2, 0, 1, 3)
