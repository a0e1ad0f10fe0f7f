"""Make detector-level events from a model or from generator files."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from coffea_recast.cli.options import add_worker_options, positive_int

if TYPE_CHECKING:
    from coffea_recast.simulation.sources import Source


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Describe the command line."""
    parser.add_argument(
        "inputs",
        nargs="+",
        metavar="PROCESS|FILE",
        help="a process such as gluino:1400:100, a grid such as gluino:1000..2000/200:50,100, "
        "or an LHE, HepMC, SLHA or Pythia command file",
    )
    parser.add_argument("--out", type=Path, metavar="DIR", required=True, help="the output folder")
    parser.add_argument(
        "--events",
        type=positive_int,
        metavar="N",
        help="per sample (default: 10000, or all of an event file's)",
    )
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="(default: 0)")
    parser.add_argument("--sqrt-s", type=float, metavar="GEV", help="(default: 13000)")
    parser.add_argument(
        "--pythia", type=Path, metavar="FILE", help="Pythia commands, read after all others"
    )
    parser.add_argument(
        "--detector", type=Path, metavar="FILE", help="JSON with the figures that differ from ATLAS"
    )
    parser.add_argument(
        "--nominal-weight",
        metavar="NAME",
        help="of a HepMC file (default: the weight with a usual name, such as Weight or Default)",
    )
    parser.add_argument(
        "--events-per-file",
        type=positive_int,
        default=1000,
        metavar="N",
        help="the size of one worker's task (default: 1000)",
    )
    add_worker_options(parser)


def execute(args: argparse.Namespace) -> None:
    """Run the command."""
    from coffea_recast.simulation import Detector, read_sources
    from coffea_recast.simulation.production import FILESET

    detector = Detector.load(args.detector)
    sources = read_sources(
        args.inputs, pythia=args.pythia, sqrt_s=args.sqrt_s, nominal_weight=args.nominal_weight
    )
    options = {key: getattr(args, key) for key in ("events", "seed", "events_per_file")}
    for name, dataset in produce(sources, args.out, args, detector=detector, **options).items():
        print(f"{name}: {_format_sample(dataset['metadata'])}")
    print(f"The fileset is {args.out / FILESET}")


def _format_sample(metadata: dict[str, Any]) -> str:
    simulation, xsec_pb = metadata["simulation"], metadata.get("xsec_pb")
    source, order = simulation["xsec_source"], simulation.get("xsec_order")
    if not xsec_pb:
        reason = simulation.get("xsec_reason")
        xsec = f"no cross section ({reason}: give xsec_pb)" if reason else "no cross section"
    elif xsec_pb != simulation.get("xsec_pb", xsec_pb):
        xsec = f"{xsec_pb:.4g} pb (given)"
    elif order in (None, source) or "leading order" in source:
        xsec = f"{xsec_pb:.4g} pb ({source})"
    else:
        xsec = f"{xsec_pb:.4g} pb ({source}, {order})"
    text = f"{simulation['events']} events, {xsec}"
    if len(simulation["weight_names"]) > 1:
        text += f", nominal weight {simulation['weight_names'][0]!r}"
    return text


def produce(
    sources: Sequence[Source], folder: Path, args: argparse.Namespace, **options: Any
) -> dict[str, Any]:
    """Simulate on the workers that the command line asks for, with a count of events so far."""
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TimeElapsedColumn

    from coffea_recast.processors import start_workers
    from coffea_recast.simulation import simulate

    columns = SpinnerColumn(), "Simulated {task.completed} events", TimeElapsedColumn()
    console = Console(stderr=True)
    with (
        start_workers(args.workers, args.scheduler) as workers,
        Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar,
    ):
        task = bar.add_task("", total=None)
        return simulate(
            sources,
            folder,
            executor=workers.futures(),
            workers=workers.count,
            progress=lambda events: bar.advance(task, events),
            **options,
        )
