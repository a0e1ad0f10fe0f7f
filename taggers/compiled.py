"""How the package's kernels are compiled, and the array types that they take."""

import contextlib
import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numba
import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile with numba. Arithmetic is strict IEEE, so results do not depend on the CPU.

    Array methods, slice assignments and fancy indexing each add up to 2 s to the first run.
    """
    # numba's cache notices a change in a kernel's own file only, not in those of the kernels that
    # it calls. It is keyed by name, so the name carries a hash of every file that may hold one.
    function.__qualname__ += "_" + _source_hash(Path(function.__code__.co_filename).parent)
    dispatcher = numba.njit(nogil=True, **_OPTIONS)(function)
    # A read-only installation without a writable home directory compiles in every process.
    with contextlib.suppress(RuntimeError):
        dispatcher.enable_caching()
    return cast("Function", dispatcher)


def subroutine[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile for kernels alone: without a wrapper for Python, and not again for each constant."""
    return register_jitable(**_OPTIONS)(function)


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile into each calling kernel, which spares hot loops the arrays' reference counts."""
    return register_jitable(forceinline=True, _nrt=False, **_OPTIONS)(function)


@functools.cache
def _source_hash(folder: Path) -> str:
    sources = [*sorted(Path(__file__).parent.glob("*.py")), *sorted(folder.glob("*.py"))]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:8]
