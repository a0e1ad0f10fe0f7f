"""Apply a search to event files, and set limits."""

import argparse
from pathlib import Path

from coffea_recast.cli import options
from coffea_recast.cli.actions import StoreOnce


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Describe the command line."""
    parser.add_argument(
        "inputs", nargs="*", metavar="INPUT", help="a coffea fileset JSON, or event files and globs"
    )
    parser.add_argument(
        "--search", action=StoreOnce, help="rpv, diboson, or a Python file with your own (required)"
    )
    parser.add_argument("--out", type=Path, metavar="DIR", help="the output folder (required)")
    parser.add_argument(
        "--skip-bad-files", action="store_true", help="list what cannot be read as lost, and go on"
    )
    options.add_selection_options(parser)
    options.add_statistics_options(parser)
    options.add_metadata_options(parser, options.METADATA)


def execute(args: argparse.Namespace) -> None:
    """Run the command."""
    from coffea_recast.cli.hepmc import with_detector
    from coffea_recast.cli.searches import choose, print_analysis
    from coffea_recast.processors import checkpoints, process, read_inputs, start_workers
    from coffea_recast.processors.fileset import with_data_luminosity
    from coffea_recast.recast import folder, output
    from coffea_recast.taggers import InputError

    # Not left to argparse, which would not let run_local.py give these defaults.
    for option, value in {"INPUT": args.inputs, "--search": args.search, "--out": args.out}.items():
        if not value:
            raise InputError(f"{option} is required")
    datasets = read_inputs(
        args.inputs, options.given(args, options.METADATA), missing_ok=args.skip_bad_files
    )
    datasets, search = with_data_luminosity(datasets, args.data_ifb), choose(args)

    expected = output.main_files(dataset.name for dataset in datasets)
    with folder.staged(args.out, expected=expected, last=output.SUMMARY) as staging:
        datasets = [with_detector(dataset, args) for dataset in datasets]
        with start_workers(args.workers, args.scheduler) as workers:
            processed = process(
                datasets,
                search.processor,
                workers,
                chunksize=args.chunksize,
                checkpoints=args.out / checkpoints.FOLDER,
                skip_bad_files=args.skip_bad_files,
                announce=print,
            )
        analysis = search.analyse(processed)
        if analysis.unusable_background and all(d.metadata.role != "signal" for d in datasets):
            raise InputError(analysis.unusable_background)
        output.write_results(staging, analysis)
    print_analysis(analysis)
    print(f"Results are in {args.out}")
