"""Tasks on a dask cluster, whose scheduler needs no package of ours."""

import contextlib
import functools
import itertools
import logging
import os
import pickle
import signal
import time
import uuid
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Executor
from typing import Any, cast

import cloudpickle

from coffea_recast.processors.versions import versions
from coffea_recast.taggers.errors import InputError

THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "TF_NUM_INTRAOP_THREADS",
    "TF_NUM_INTEROP_THREADS",
)
MOST_DEATHS = 3
_CONNECT_SECONDS = 10
_TASKS_PER_THREAD = 2  # the rest wait here, for whichever worker is free or joins
_GPU, _GPU_SHARE = "GPU", 1 / 64  # so little that the worker's threads set how many tasks share it


class Cluster:
    """A client's workers, as `Workers`. Those present are checked now, and others as they work."""

    def __init__(self, client: Any) -> None:
        self._client, self._call = client, _remote_call(versions())
        with while_connected(OSError):
            if not client.nthreads():
                print(f"Waiting for a worker to join {client.scheduler.address}", flush=True)
                client.wait_for_workers(1)
            for address, outcome in client.run(self._call, on_error="return").items():
                if isinstance(outcome, str):
                    raise InputError(f"the worker {address} {outcome}")
            self.count = max(sum(client.nthreads().values()), 1)

    def results(
        self,
        task: Callable[[Any], Any],
        items: Sequence[Any],
        *,
        seconds: float,  # noqa: ARG002 (they are running already)
        wants_gpu: bool = False,
    ) -> Iterator[tuple[Any, Any]]:
        """See `Workers`. A task that `wants_gpu` goes to workers with that resource, if any has."""
        import distributed

        client, dask, run = self._client, cast("Any", distributed), uuid.uuid4().hex
        # Each task carries the processor. As a shared input it would draw all tasks to one worker.
        pickled, waiting = cloudpickle.dumps(task), enumerate(items)
        # If this fetched the results too, it would wait for ever for one that is lost on its way.
        finished = dask.as_completed(loop=client.loop)
        pending: dict[Any, Any] = {}

        @functools.lru_cache(maxsize=1)
        def capacity(_second: int) -> tuple[int, dict[str, float] | None]:
            workers = client.scheduler_info(n_workers=-1).get("workers", {}).values()
            chosen = [w for w in workers if wants_gpu and w["resources"].get(_GPU)]
            threads = sum(worker["nthreads"] for worker in chosen or workers)
            return _TASKS_PER_THREAD * max(threads, 1), {_GPU: _GPU_SHARE} if chosen else None

        def fill() -> None:
            most, resources = capacity(int(time.monotonic()))
            for index, item in itertools.islice(waiting, max(most - len(pending), 0)):
                options = {"key": f"chunk-{run}-{index}", "resources": resources}
                future = client.submit(self._call, pickled, pickle.dumps(item), **options)
                pending[future] = item
                finished.add(future)
            # dask cancels what is pending when it loses the scheduler, but not what comes later.
            if pending and client.status != "running":
                raise CancelledError

        try:
            with while_connected(OSError), warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Sending large graph")
                fill()
                for future in finished:
                    try:
                        result = future.result()
                    except dask.KilledWorker as error:
                        raise died(pending[future]) from error
                    if isinstance(result, str):
                        raise InputError(f"a worker {result}")
                    item = pending.pop(future)
                    future.release()
                    fill()
                    yield item, pickle.loads(result)  # noqa: S301 (from our own task)
        finally:
            for future in pending:
                future.release()

    def futures(self) -> Executor:
        """See `Workers`."""
        return cast("Executor", self._client.get_executor(pure=False))


@contextlib.contextmanager
def while_connected(*lost: type[OSError]) -> Iterator[None]:
    """Say that the scheduler has gone. `lost` are errors that have no other cause in the block."""
    from distributed.client import ClosedClientError
    from distributed.comm.core import CommClosedError

    signs: tuple[type[Exception], ...] = CancelledError, ClosedClientError, CommClosedError, *lost
    try:
        yield
    except signs as error:
        # No InputError, which a scan would take for the fault of one point.
        raise ConnectionError("the dask scheduler has gone, or cancelled the work") from error


def died(item: object) -> InputError:
    """Return the error for a task that no worker survives."""
    return InputError(
        f"workers died {MOST_DEATHS} times or more during {item}: if they ran out of memory, "
        "give a smaller --chunksize"
    )


@contextlib.contextmanager
def connect(address: str | None, count: int) -> Iterator[Any]:
    """Provide a client of this scheduler or, for None, of `count` new workers on loopback."""
    import distributed

    dask: Any = distributed
    with contextlib.ExitStack() as stack:
        target = address
        if address is None:
            cluster = dask.LocalCluster(
                n_workers=count,
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address=None,
                scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
                silence_logs=logging.CRITICAL,
                env=dict.fromkeys(THREAD_VARIABLES, "1"),
            )
            target = stack.enter_context(cluster)
        # They would log the loss of the scheduler, which is reported as an error anyway.
        for name in ("distributed", "distributed.client"):
            logging.getLogger(name).setLevel(logging.CRITICAL)
        try:
            client = dask.Client(target, timeout=_CONNECT_SECONDS)
        except (OSError, ValueError) as error:
            raise InputError(f"no dask scheduler answers at {address}: {error}") from error
        stack.enter_context(client)
        if address is None:  # Ctrl-C reaches the workers too, and each would print a traceback
            client.run(_ignore_interrupts)
        yield client


def _ignore_interrupts() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _remote_call(expected: dict[str, str]) -> Callable[..., bytes | str | None]:
    """Return what a worker runs. It gives a pickled result, or text if the worker is unfit.

    As a closure it travels whole, and so does not need our package to say that this is missing.
    """
    variables = THREAD_VARIABLES

    def call(task: bytes | None = None, item: bytes = b"") -> bytes | str | None:
        try:
            from coffea_recast.processors.versions import mismatch
        except ImportError as error:
            return f"cannot import coffea-recast ({error}): install the driver's version there"
        if (problem := mismatch(expected)) or task is None:
            return problem
        from distributed import get_worker

        for name in variables:  # TensorFlow would take every core of a shared machine
            os.environ.setdefault(name, str(get_worker().state.nthreads))
        return cast("bytes", cloudpickle.dumps(pickle.loads(task)(pickle.loads(item))))  # noqa: S301

    return call
