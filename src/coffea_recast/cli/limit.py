"""Set a stored result's limits again, without reading events."""

import argparse
from pathlib import Path

from coffea_recast.cli import options

_METADATA = ("xsec_pb", "sum_weights", "sqrt_s", "gluino_mass", "decay", "branching_fraction")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Describe the command line."""
    parser.add_argument("result", type=Path, metavar="RESULT", help="the output folder of a run")
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="where to store them (default: only print them)"
    )
    parser.add_argument(
        "--rank",
        action=argparse.BooleanOptionalAction,
        help="rank the uncertainties by their effect (default: if the run had --systematics)",
    )
    options.add_statistics_options(parser)
    options.add_metadata_options(parser, _METADATA)


def execute(args: argparse.Namespace) -> None:
    """Run the command. What it is not told stays as in the stored result."""
    from coffea_recast.cli.searches import print_analysis
    from coffea_recast.processors.fileset import override, with_data_luminosity
    from coffea_recast.recast import folder, output
    from coffea_recast.recast.normalization_xsec import GIVEN
    from coffea_recast.recast.ranking import ranked
    from coffea_recast.recast.stored import Stored
    from coffea_recast.taggers import InputError

    stored = Stored.read(args.result)
    statistics = options.statistics(args, stored.statistics)
    datasets = override([one.dataset for one in stored.processed], options.given(args, _METADATA))
    analysis = stored.recompute(statistics, with_data_luminosity(datasets, args.data_ifb))
    if args.gluino_mass and not args.xsec_pb:
        for name, result in analysis.results.items():
            metadata = result.summary["metadata"]
            if metadata["role"] == "signal" and result.summary["xsec_source"] == GIVEN:
                raise InputError(
                    f"{name!r} has a cross section of its own, so --gluino-mass would "
                    "change nothing: give --xsec-pb"
                )
    if args.rank or (args.rank is None and any(one.tally.varied for one in stored.processed)):
        analysis = ranked(analysis)
    if args.out:
        with folder.staged(args.out, expected=[output.SUMMARY], last=output.SUMMARY) as staging:
            output.write_results(staging, analysis)
    print_analysis(analysis)
    if args.out:
        print(f"Results are in {args.out}")
