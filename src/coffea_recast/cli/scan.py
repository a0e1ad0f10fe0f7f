"""Set limits over a plane of gluino and neutralino masses, or against a resonance's mass."""

import argparse
from pathlib import Path

from coffea_recast.cli import options
from coffea_recast.cli.actions import StoreOnce


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Describe the command line."""
    parser.add_argument("fileset", help="its signals need their masses")
    parser.add_argument(
        "--search", action=StoreOnce, choices=options.SEARCHES, default="rpv", help="(default: rpv)"
    )
    parser.add_argument(
        "--out", type=Path, metavar="DIR", required=True, help="finished points in it are kept"
    )
    options.add_selection_options(parser)
    options.add_statistics_options(parser)


def execute(args: argparse.Namespace) -> None:
    """Run the command."""
    from coffea_recast.cli.searches import choose
    from coffea_recast.processors import read_inputs, start_workers
    from coffea_recast.processors.fileset import with_data_luminosity

    datasets, search = read_inputs([args.fileset], missing_ok=True), choose(args)
    with start_workers(args.workers, args.scheduler) as workers:
        search.scan(with_data_luminosity(datasets, args.data_ifb), workers)
    print(f"Results are in {args.out}")
