"""Remake both papers' figures, and a table of their numbers beside ours."""

import argparse
from pathlib import Path

from coffea_recast.cli.options import add_worker_options

_FIGURES = (2, 3, 4, 5, 6, 7, 8, 10)
_ROWS, _TABLE = "rows.md", "table.md"
_LEAST_SCALE, _MOST_SCALE = 0.02, 100


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Describe the command line."""
    parser.add_argument(
        "--out",
        type=Path,
        metavar="DIR",
        required=True,
        help="takes 7 GB of samples and models, which a second call uses again",
    )
    parser.add_argument(
        "--figures",
        type=int,
        nargs="+",
        choices=_FIGURES,
        default=_FIGURES,
        help="2 to 6 are of the gluino paper, the others of the VBF paper (default: all)",
    )
    parser.add_argument(
        "--scale",
        type=float,
        default=1.0,
        metavar="X",
        help="multiply every sample's size (default: 1, which takes 4 core-hours)",
    )
    add_worker_options(parser)


def execute(args: argparse.Namespace) -> None:
    """Run the command."""
    from coffea_recast.cli.diboson_inputs import DibosonInputs
    from coffea_recast.cli.validation_inputs import Inputs
    from coffea_recast.recast.folder import staged
    from coffea_recast.recast.output import save_plots
    from coffea_recast.recast.validation import dibosons, gluinos, single_jets, table, vbf_tagging
    from coffea_recast.taggers import InputError, VbfRNN

    if not _LEAST_SCALE <= args.scale <= _MOST_SCALE:
        raise InputError(f"--scale goes from {_LEAST_SCALE} to {_MOST_SCALE}, not {args.scale:g}")
    inputs = Inputs(args)
    resonances, threshold = DibosonInputs(inputs), VbfRNN.load().threshold
    makers = {
        2: lambda: single_jets.figure_2(inputs.scored),
        3: lambda: single_jets.figure_3(inputs.scored),
        4: lambda: single_jets.figure_4(inputs.scored),
        5: lambda: gluinos.figure_5(*inputs.benchmark()),
        6: lambda: gluinos.figure_6(inputs.plane()),
        7: lambda: vbf_tagging.figure_7(vbf_tagging.samples(resonances.two_leptons()), threshold),
        8: lambda: vbf_tagging.figure_8(vbf_tagging.samples(resonances.scanned[1]), threshold),
        10: lambda: dibosons.figure_10(*resonances.scanned, resonances.acceptance()),
    }
    for number in sorted(set(args.figures)):
        with staged(args.out / f"figure_{number}", expected=[_ROWS], last=_ROWS) as staging:
            figure, rows = makers[number]()
            save_plots(staging, [(f"figure_{number}", figure)])
            (staging / _ROWS).write_text(table.lines(rows), encoding="utf-8")
            if number == 8:
                text = vbf_tagging.efficiency_table(
                    vbf_tagging.samples(resonances.scanned[1]), threshold
                )
                (staging / "efficiencies.md").write_text(text, encoding="utf-8")
    made = (args.out / f"figure_{number}" / _ROWS for number in _FIGURES)
    text = table.HEADER + "".join(p.read_text(encoding="utf-8") for p in made if p.exists())
    with staged(args.out, expected=[_TABLE], last=_TABLE) as staging:
        (staging / _TABLE).write_text(text, encoding="utf-8")
    print(text)
    print(f"The figures and the table are in {args.out}")
