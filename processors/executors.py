"""Where the work runs: in this process, on this machine's cores, or on a dask cluster.

Every result comes back as soon as it is ready, so that it can be saved. coffea's own executors
add results up out of the driver's sight, and know neither GPU workers nor a worker's death.
"""

import collections
import contextlib
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from typing import Any, Protocol

import loky

from coffea_recast.processors.cluster import (
    MOST_DEATHS,
    THREAD_VARIABLES,
    Cluster,
    connect,
    died,
    while_connected,
)
from coffea_recast.taggers.errors import InputError

LOCAL_CLUSTER = "local"
_WATCH_SECONDS = 0.5
_PATIENCE_SECONDS = 3.0  # less work than this is done sooner than other processes start

Task = Callable[[Any], Any]


class Workers(Protocol):
    """Something that runs tasks."""

    @property
    def count(self) -> int:
        """How many at a time."""

    def results(
        self, task: Task, items: Sequence[Any], *, seconds: float, wants_gpu: bool = False
    ) -> Iterator[tuple[Any, Any]]:
        """Yield each item with its result, in any order. No task is tried again after an error.

        `seconds` is a rough guess of how long one core would take for all.
        """

    def futures(self) -> Executor | None:
        """Return the same workers with the standard library's interface. None is this process."""


class Local:
    """This process, or a pool of others that outlives the death of some."""

    def __init__(self, count: int, patience_seconds: float = 0) -> None:
        self.count, self._patience_seconds = count, patience_seconds
        self._pool: Any = None

    def results(
        self,
        task: Task,
        items: Sequence[Any],
        *,
        seconds: float,
        wants_gpu: bool = False,  # noqa: ARG002 (all of them see the same devices)
    ) -> Iterator[tuple[Any, Any]]:
        """See `Workers`."""
        self._patience_seconds -= seconds
        if self.count == 1 or len(items) <= 1 or self._patience_seconds > 0:
            yield from ((item, task(item)) for item in items)
            return
        waiting = collections.deque(range(len(items)))
        running: dict[Future[Any], int] = {}
        deaths = collections.Counter[int]()
        while waiting or running:
            try:
                while waiting and len(running) < 2 * self.count:
                    running[self._started().submit(task, items[waiting[0]])] = waiting[0]
                    waiting.popleft()
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    result = future.result()
                    yield items[running.pop(future)], result
            except BrokenExecutor as error:
                deaths.update(running.values() or [-1])
                if max(deaths.values()) >= MOST_DEATHS:
                    raise died(items[deaths.most_common(1)[0][0]]) from error
                waiting.extendleft(running.values())
                running.clear()
                self.close()

    def futures(self) -> Executor | None:
        """See `Workers`."""
        return self._started() if self.count > 1 else None

    def close(self) -> None:
        """Stop the processes, whatever they are doing."""
        if self._pool:
            self._pool.shutdown(kill_workers=True)
            self._pool = None

    def _started(self) -> Executor:
        # Competing threads would make several workers slower than one.
        environment = dict.fromkeys(THREAD_VARIABLES, "1")
        # loky would take the models and a chunk's arrays for a leak, and restart the worker.
        environment["LOKY_MAX_MEMORY_LEAK_SIZE"] = str(sys.maxsize)
        pool: Executor = self._pool or loky.ProcessPoolExecutor(
            self.count, initializer=_follow_driver, initargs=(os.getpid(),), env=environment
        )
        self._pool = pool
        return pool


@contextlib.contextmanager
def start_workers(count: int | None = None, scheduler: Any = None) -> Iterator[Workers]:
    """Provide `count` local processes, or a dask cluster.

    By default there is one per core, and they are not started for a few seconds of work.
    `scheduler` is a dask `Client`, which is left open, the address of a running cluster, or "local"
    to start one on loopback.
    """
    if count is not None and scheduler not in (None, LOCAL_CLUSTER):
        raise InputError("--workers sets the size of a local run: leave it out with --scheduler")
    count, patience_seconds = (count, 0.0) if count else (loky.cpu_count(), _PATIENCE_SECONDS)
    if scheduler is None:
        with contextlib.closing(Local(count, patience_seconds)) as local:
            yield local
    elif isinstance(scheduler, str):
        address = None if scheduler == LOCAL_CLUSTER else scheduler
        with connect(address, count) as client, while_connected():
            yield Cluster(client)
    else:
        with while_connected():
            yield Cluster(scheduler)


def _follow_driver(driver: int) -> None:
    """End this worker when the driver does, even if that is killed."""

    def watch() -> None:
        while os.getppid() == driver:
            time.sleep(_WATCH_SECONDS)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
