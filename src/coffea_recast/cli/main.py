"""The entry point: choose a command, and turn its errors into one line."""

import argparse
import atexit
import contextlib
import functools
import gc
import importlib
import sys
import traceback
from collections.abc import Sequence
from typing import NoReturn

from coffea_recast import __version__
from coffea_recast.cli import export, limit, run, scan, simulate, train, validate

_COMMANDS = {
    "run": run,
    "limit": limit,
    "scan": scan,
    "simulate": simulate,
    "train": train,
    "export": export,
    "validate": validate,
}
_SEARCH_COMMANDS = ("run", "limit", "scan")
_INTERRUPTED = 130


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message}\n")


def main(arguments: Sequence[str] | None = None, **defaults: object) -> int:
    """Run a command and return its exit status. `defaults` replace those of its options."""
    parser = _Parser(
        prog="coffea-recast", description="Exclusion limits from simulated LHC events."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in _COMMANDS.items():
        about = module.__doc__
        command = commands.add_parser(name, help=about, description=about, allow_abbrev=False)
        module.add_arguments(command)
        command.add_argument(
            "--traceback", action="store_true", help="print the Python traceback of an error"
        )
        command.set_defaults(**defaults)
    args = parser.parse_args(arguments)

    try:
        with _start_helper_process(args):
            _import_libraries("cli.searches" if args.command in _SEARCH_COMMANDS else "processors")
            return _execute_command(args, parser.prog)
    except KeyboardInterrupt:
        print(f"{parser.prog}: interrupted", *_kept(args), file=sys.stderr)
        return _INTERRUPTED


def _start_helper_process(args: argparse.Namespace) -> contextlib.AbstractContextManager[None]:
    """Start the PDF process if it can load on a free core while this process loads."""
    import loky

    from coffea_recast.figure_files import start_pdf_process

    will_plot = args.command in _SEARCH_COMMANDS and args.out
    if will_plot and "matplotlib" not in sys.modules and loky.cpu_count() > 1:
        return start_pdf_process()
    return contextlib.nullcontext()


@functools.cache
def _import_libraries(module_name: str) -> None:
    """Import a module of ours, and exempt the libraries' million objects from garbage collection.

    Scanning them would take a second during the imports, and another at exit.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        importlib.import_module(f"coffea_recast.{module_name}")
    finally:
        gc.freeze()
        if was_enabled:
            gc.enable()
    atexit.register(gc.freeze)


def _execute_command(args: argparse.Namespace, program: str) -> int:
    from coffea_recast.taggers.errors import InputError

    try:
        _COMMANDS[args.command].execute(args)
    except (InputError, OSError) as error:
        if args.traceback:
            traceback.print_exception(error)
        print(f"{program}: error:", *str(error).splitlines(), *_kept(args), file=sys.stderr)
        return 1
    return 0


def _kept(args: argparse.Namespace) -> list[str]:
    # After Ctrl-C during the imports, importing again would fail on half-loaded libraries.
    name = getattr(sys.modules.get("coffea_recast.processors.checkpoints"), "FOLDER", None)
    if args.command == "run" and args.out and name and any((args.out / name).glob("*.npz")):
        return ["(finished chunks are kept for the next run)"]
    return []
