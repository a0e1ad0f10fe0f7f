"""Real processes for the tests to start, watch and kill."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil

SCRIPTS = Path(sys.executable).parent


@contextlib.contextmanager
def started(*words, **options):
    """Run a program in a process group of its own, all of which is killed at the end."""
    options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL} | options
    # A shell's background job ignores Ctrl-C, and so would its children.
    options.setdefault("preexec_fn", lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    with subprocess.Popen([*map(str, words)], start_new_session=True, text=True, **options) as one:
        try:
            yield one
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(one.pid, signal.SIGKILL)


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return result


def group_of(process):
    """Return what still runs of a program that `started` began."""
    found = []
    for other in psutil.process_iter():
        with contextlib.suppress(psutil.Error, ProcessLookupError):
            if os.getpgid(other.pid) == process.pid and other.status() != psutil.STATUS_ZOMBIE:
                found.append(other)
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def listens(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def saved(out):
    """Return the checkpoints in an output folder, each with its time."""
    return {path.name: path.stat().st_mtime_ns for path in out.glob(".checkpoints/*.npz")}


def sums(out):
    """Return every count and sum of weights of a result."""
    datasets = json.loads((out / "summary.json").read_text())["datasets"].values()
    steps = [step for dataset in datasets for step in dataset["cutflow"].values()]
    return [(step["events"], round(step["sum_weights"], 8)) for step in steps]
