"""What `run`, `limit` and `scan` do differently for each search."""

import argparse
import dataclasses
import runpy
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from coffea_recast.cli import diboson_tables, options, tables
from coffea_recast.processors import DIBOSON_SEARCH, RPV_SEARCH, DibosonProcessor, RpvProcessor
from coffea_recast.processors.executors import Workers
from coffea_recast.processors.fileset import Dataset
from coffea_recast.processors.processed import Processed
from coffea_recast.processors.running import SearchProcessor
from coffea_recast.processors.search import Search
from coffea_recast.processors.systematics import Systematics
from coffea_recast.processors.tracebacks import make_located_error
from coffea_recast.recast import Background, Templates, analyse, analyse_diboson
from coffea_recast.recast.diboson.scan import MassScan
from coffea_recast.recast.results import Analysis
from coffea_recast.recast.scanning import Scan
from coffea_recast.taggers import (
    GluinoNet,
    InputError,
    NeutralinoCNN,
    NeutralinoNet,
    VbfNet,
    VbfRNN,
)
from coffea_recast.taggers.bundle import Bundle


class Chosen(Protocol):
    """A search with the options of one command line, all of them checked."""

    @property
    def processor(self) -> SearchProcessor:
        """Applies the selection."""

    def analyse(self, processed: Sequence[Processed]) -> Analysis:
        """Set the limits."""

    def scan(self, datasets: Sequence[Dataset], workers: Workers) -> None:
        """Run a scan, and print its result."""


def choose(args: argparse.Namespace) -> Chosen:
    """Return the search that the options name."""
    if args.no_taggers and (args.model or args.trimmed or args.device):
        raise InputError("--no-taggers leaves no use for --model, --trimmed or --device")
    if args.flat_uncertainty is False and not args.systematics:
        raise InputError("--no-flat-uncertainty needs --systematics to take its place")
    if args.paper_mode and args.systematics:
        raise InputError("the paper's mode has no uncertainty on the signal, so no --systematics")
    shipped: dict[str, Callable[..., Chosen]] = {
        RPV_SEARCH.name: _Rpv,
        DIBOSON_SEARCH.name: _Diboson,
    }
    return shipped.get(args.search, _Outside)(args)


def print_analysis(analysis: Analysis) -> None:
    """Print a result of any search."""
    printer: Any = tables if analysis.search.counts else diboson_tables
    printer.print_analysis(analysis)


def _taggers(args: argparse.Namespace, **kinds: Any) -> dict[str, Any]:
    """Load each --model as the processor's argument of its kind. The others share its device."""
    arguments, loaded = {kind.__name__: argument for argument, kind in kinds.items()}, {}
    for name in args.model or ():
        kind = Bundle.open(name).card.tagger
        if kind not in arguments:
            raise InputError(f"{name} holds a {kind}, where a {' or '.join(arguments)} is needed")
        if arguments[kind] in loaded:
            raise InputError(f"two of the models are a {kind}: give one")
        loaded[arguments[kind]] = kinds[arguments[kind]].load(name, device=args.device)
    first = next(iter(kinds))
    return loaded or {first: kinds[first].load(device=args.device)}


class _Rpv:
    def __init__(self, args: argparse.Namespace) -> None:
        if args.no_taggers and args.background:
            raise InputError("--no-taggers leaves no use for --background")
        self.processor = RpvProcessor(
            taggers=not args.no_taggers,
            **_taggers(args, cnn=NeutralinoCNN, net=NeutralinoNet, classifier=GluinoNet),
            trimmed=args.trimmed,
            systematics=Systematics.parse(args.systematics or ""),
        )
        self._args, self._statistics = args, options.statistics(args)
        self._background = args.background and Background.read(args.background)
        if self._background:
            self._background.validate_selection(self.processor, RPV_SEARCH)
        self._statistics.applied_to(RPV_SEARCH)

    def analyse(self, processed: Sequence[Processed]) -> Analysis:
        statistics, background = self._statistics, self._background
        analysis = analyse(
            processed, self.processor, RPV_SEARCH, statistics=statistics, background=background
        )
        # A table that was named may lie in the folder that this result replaces.
        return dataclasses.replace(analysis, background=background or analysis.background)

    def scan(self, datasets: Sequence[Dataset], workers: Workers) -> None:
        args, statistics = self._args, self._statistics
        scan = Scan(
            args.out, self.processor, RPV_SEARCH, statistics, workers, args.chunksize, print
        )
        tables.print_scan(scan.run(datasets, self._background), RPV_SEARCH, statistics)


class _Outside:
    """A counting search from a user's Python file, which defines SEARCH and PROCESSOR."""

    def __init__(self, args: argparse.Namespace) -> None:
        if not args.search.endswith(".py"):
            raise InputError(f"--search is rpv, diboson or a Python file, not {args.search!r}")
        for option in ("model", "device", "trimmed", "background", "systematics"):
            if getattr(args, option):
                raise InputError(f"--{option} is for the shipped searches")
        # Run this way, its classes are sent to workers whole, and need not be installed there.
        try:
            names = runpy.run_path(args.search)
        except Exception as error:
            raise make_located_error(f"cannot load {args.search}", error) from error
        if not isinstance(names.get("SEARCH"), Search) or not hasattr(
            names.get("PROCESSOR"), "needs"
        ):
            raise InputError(
                f"{args.search} must define SEARCH, a Search, and PROCESSOR, a processor with a "
                "method needs: see docs/how-to/new-search.md"
            )
        self.processor, self._search = names["PROCESSOR"], names["SEARCH"]
        if not self._search.counts or self._search.name in options.SEARCHES:
            raise InputError(f"the SEARCH of {args.search} needs counts, and a name of its own")
        self._statistics = options.statistics(args)
        self._statistics.applied_to(self._search)

    def analyse(self, processed: Sequence[Processed]) -> Analysis:
        return analyse(processed, self.processor, self._search, statistics=self._statistics)

    def scan(self, datasets: Sequence[Dataset], workers: Workers) -> None:  # noqa: ARG002
        raise InputError("scan is for the shipped searches: give run a fileset of all points")


class _Diboson:
    def __init__(self, args: argparse.Namespace) -> None:
        if args.trimmed:
            raise InputError("--trimmed is for the rpv search: the diboson search always trims")
        self.processor = DibosonProcessor(
            taggers=not args.no_taggers,
            **_taggers(args, rnn=VbfRNN, net=VbfNet),
            systematics=Systematics.parse(args.systematics or ""),
        )
        self._args, self._statistics = args, options.statistics(args)
        self._background = args.background and Templates.read(args.background)
        if self._background and self._background.cuts_sha256 != self.processor.cuts.sha256:
            raise InputError(
                f"the background in {args.background} was selected with other cuts than the "
                "signal: run on background files as on the signal"
            )
        self._statistics.applied_to(DIBOSON_SEARCH)

    def analyse(self, processed: Sequence[Processed]) -> Analysis:
        statistics, background = self._statistics, self._background
        return analyse_diboson(
            processed, self.processor, statistics=statistics, background=background
        )

    def scan(self, datasets: Sequence[Dataset], workers: Workers) -> None:
        args, statistics = self._args, self._statistics
        scan = MassScan(args.out, self.processor, statistics, workers, args.chunksize, print)
        diboson_tables.print_scan(scan.run(datasets, self._background), statistics)
