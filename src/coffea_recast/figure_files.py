"""Saving a figure as PNG and PDF. Each takes as long to render, so a second core does the PDF.

As a program, this module is that process: it receives figures and paths from its parent.
"""

import contextlib
import gc
import io
import multiprocessing
import subprocess
import sys
from collections.abc import Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import IO, TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_connections: list[Connection] = []


@contextlib.contextmanager
def start_pdf_process() -> Iterator[None]:
    """Within the block, let `save_figure` use a child process. It is ready after a second."""
    connection, child_connection = multiprocessing.Pipe()
    with child_connection:
        process = subprocess.Popen(  # noqa: S603 (this module)
            [sys.executable, "-P", "-m", __name__],
            stdin=child_connection.fileno(),
            stderr=subprocess.DEVNULL,
            process_group=0,  # Ctrl-C is for the parent alone
        )
    _connections.append(connection)
    with connection, process:
        try:
            yield
        finally:
            _connections.pop()
            process.kill()


def save_figure(figure: Figure, png_path: Path) -> None:
    """Write `figure` to `png_path`, and beside it as PDF."""
    pdf_path = png_path.absolute().with_suffix(".pdf")
    # If the child has failed, this process repeats its work and raises any error.
    is_delegated = bool(_connections) and _send_figure(figure, pdf_path)
    try:
        figure.savefig(png_path)
    finally:
        has_pdf = is_delegated and _wait_for_child()
    if not has_pdf:
        figure.set_layout_engine(None)  # it has been laid out
        _save_pdf(figure, pdf_path)


def _send_figure(figure: Figure, pdf_path: Path) -> bool:
    try:
        _connections[-1].send((figure, pdf_path))
    except ConnectionError, TypeError:  # matplotlib cannot pickle a categorical axis
        return False
    return True


def _wait_for_child() -> bool:
    try:
        _connections[-1].recv()
    except ConnectionError, EOFError:
        return False
    return True


def _save_pdf(figure: Figure, destination: Path | IO[bytes]) -> None:
    figure.savefig(destination, format="pdf", metadata={"CreationDate": None})


def _serve_requests() -> None:
    """Save figures until the parent closes the connection, which raises EOFError."""
    gc.disable()
    from matplotlib.figure import Figure

    warm_up = Figure()  # loads the back end and the fonts
    warm_up.add_subplot()
    _save_pdf(warm_up, io.BytesIO())
    gc.freeze()
    gc.enable()
    connection = Connection(sys.stdin.fileno())
    while True:
        _save_pdf(*connection.recv())
        connection.send(None)


if __name__ == "__main__":
    _serve_requests()
