"""A progress bar on a terminal, and a line for each stage in a log."""

import contextlib
import functools
from collections.abc import Callable, Iterator

from coffea.util import coffea_console
from rich.console import Console
from rich.progress import Progress


@contextlib.contextmanager
def progress_bar() -> Iterator[Callable[[str, int, int], None]]:
    """Provide a function that takes a stage's description, its steps done and all its steps."""
    console = Console(stderr=True, markup=False, highlight=False)
    log_once = functools.cache(console.print)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("", total=None)

        def show(stage: str, done: int, total: int) -> None:
            log_once(stage)
            bar.update(task, description=stage, completed=done, total=total)

        # Reading events would draw a bar of its own.
        quiet, coffea_console.quiet = coffea_console.quiet, True
        try:
            yield show
        finally:
            coffea_console.quiet = quiet
