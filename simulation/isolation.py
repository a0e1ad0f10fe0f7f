"""Running Pythia in a child process, so that a crash in C++ ends with an error message."""

import faulthandler
import os
import signal
import sys
import tempfile
import threading
import warnings
from collections.abc import Callable
from multiprocessing.connection import Connection, Pipe
from typing import Any, NoReturn

from numba.core.compiler_lock import global_compiler_lock

from coffea_recast.simulation.extra import require
from coffea_recast.taggers.errors import InputError

DESCRIPTOR_LOCK = threading.RLock()
"""Held while a thread forks or redirects standard output."""

_OUTPUT_DESCRIPTORS = (1, 2)
type _Callback = Callable[..., None]


def run_isolated[Result](
    task: Callable[[_Callback], Result], callback: _Callback = lambda *_: None
) -> Result:
    """Return `task(callback)`. The task runs in a forked process, and `callback` in this one.

    A fork takes milliseconds and works inside any executor's worker. A process pool would import
    the package again, and a dask worker, being daemonic, may not start one.
    """
    require("pythia8mc")
    with tempfile.TemporaryDirectory() as directory:
        # The child inherits locks in their current state, so no other thread may hold these.
        with DESCRIPTOR_LOCK, global_compiler_lock, warnings.catch_warnings(action="ignore"):
            receiver, sender = Pipe(duplex=False)
            if (child_pid := os.fork()) == 0:
                receiver.close()
                _run_child(task, sender, directory)
            sender.close()
        try:
            with receiver:
                while message := _receive_message(receiver):
                    kind, payload = message
                    if kind == "error":
                        raise InputError(payload)
                    if kind == "result":
                        result: Result = payload
                        return result
                    callback(*payload)
        finally:
            # This leaves the exit status of a child that has already died as it is.
            os.kill(child_pid, signal.SIGKILL)
            exit_code = os.waitstatus_to_exitcode(os.waitpid(child_pid, 0)[1])
    cause = signal.strsignal(-exit_code) if exit_code < 0 else f"exit status {exit_code}"
    raise InputError(_format_crash(str(cause)))


def _receive_message(receiver: Connection) -> tuple[str, Any] | None:
    """Return the child's next message, or None if it has died."""
    try:
        message: tuple[str, Any] = receiver.recv()
    except EOFError, OSError:
        return None
    return message


def _run_child(task: Callable[[_Callback], object], sender: Connection, directory: str) -> NoReturn:
    try:
        faulthandler.disable()
        tempfile.tempdir = directory  # the parent removes it, even after a crash
        sys.stdout = sys.stderr = open(os.devnull, "w")  # noqa: PTH123, SIM115
        for descriptor in _OUTPUT_DESCRIPTORS:
            os.dup2(sys.stderr.fileno(), descriptor)
        sender.send(("result", task(lambda *arguments: sender.send(("callback", arguments)))))
    except InputError as error:
        sender.send(("error", str(error)))
    except Exception as error:  # noqa: BLE001 (C++ exceptions arrive as several Python types)
        sender.send(("error", _format_crash(f"{type(error).__name__}: {error}")))
    finally:
        os._exit(0)


def _format_crash(cause: str) -> str:
    return f"Pythia crashed ({cause}): check that the Pythia commands suit the input"
