"""Calling a Keras model in batches of two fixed sizes, which other threads prepare."""

import collections
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np

from coffea_recast.taggers.compiled import Floats, Ints

_SMALL_BATCH_DIVISOR = 16  # a GPU takes seconds to compile each batch size, so there are two
_PREFETCH_THREADS = 4


def predict_batches(
    model: Any, make_batch: Callable[[Ints], Any], rows: Ints, batch_size: int
) -> Floats:
    """Return the outputs of a Keras model for `rows`, as rows x outputs."""
    batches = _prefetch_batches(make_batch, _split_rows(rows, batch_size))
    return np.concatenate([model.predict_on_batch(batch) for batch in batches])[: len(rows)]


def _split_rows(rows: Ints, batch_size: int) -> Iterator[Ints]:
    """Yield full batches, then small ones. The last is padded with repeats of its rows."""
    while len(rows):
        size = batch_size if len(rows) > batch_size / 2 else batch_size // _SMALL_BATCH_DIVISOR or 1
        yield np.resize(rows[:size], size)
        rows = rows[size:]


def _prefetch_batches(make_batch: Callable[[Ints], Any], batches: Iterator[Ints]) -> Iterator[Any]:
    """Yield each batch's input in order, with one more in memory for each thread."""
    with ThreadPoolExecutor(_PREFETCH_THREADS) as pool:
        pending: collections.deque[Future[Any]] = collections.deque()
        for rows in batches:
            pending.append(pool.submit(make_batch, rows))
            if len(pending) > _PREFETCH_THREADS:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
