"""Functions of awkward arrays that also take dask-awkward's, without importing it."""

import functools
from collections.abc import Callable

import awkward as ak


def is_lazy(array: object) -> bool:
    """Tell whether this is a dask-awkward array."""
    return type(array).__module__.startswith("dask_awkward")


def on_partitions(function: Callable[..., ak.Array], *arrays: ak.Array) -> ak.Array:
    """Call a function that needs the values of all its arguments, now or on each partition."""
    if is_lazy(arrays[0]):
        return arrays[0].map_partitions(functools.partial(on_partitions, function), *arrays[1:])
    if ak.backend(*arrays) != "typetracer":
        return function(*arrays)
    # Dask asks for the result's type, and notes which columns it will have to read.
    empty = function(*map(ak.typetracer.length_zero_if_typetracer, arrays))
    return ak.Array(empty.layout.to_typetracer(forget_length=True), behavior=empty.behavior)
