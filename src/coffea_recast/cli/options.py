"""Options that several commands share."""

import argparse
import dataclasses
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from coffea_recast.cli.actions import StoreOnce

if TYPE_CHECKING:
    from coffea_recast.recast import Statistics

SEARCHES = ("rpv", "diboson")
METADATA = {
    "role": "signal (the default), background or data; only a signal gets limits",
    "xsec_pb": "cross section in pb",
    "sum_weights": "the sum of weights of all generated events, which a skim needs",
    "sqrt_s": "collision energy in GeV (default: from the beam particles, else 13000)",
    "gluino_mass": "in GeV; gives the tabulated cross section, unless you give --xsec-pb",
    "neutralino_mass": "in GeV",
    "mass": "of a diboson resonance, in GeV",
    "decay": "of the resonance: WW, WZ or ZZ",
    "branching_fraction": "the share of all decays of that pair which the sample holds",
    "branches": "a branch map in JSON, for files of another layout",
}


def positive_int(text: str) -> int:
    """Parse a count."""
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number of 1 or more, not {text!r}")
    return int(text)


def add_worker_options(parser: argparse.ArgumentParser) -> None:
    """Add the choice of where the work runs."""
    parser.add_argument(
        "--workers", type=positive_int, metavar="N", help="local processes (default: one per core)"
    )
    parser.add_argument(
        "--scheduler",
        metavar="ADDRESS",
        help="a dask scheduler to join, or 'local' to start a cluster on this machine",
    )


def add_selection_options(parser: argparse.ArgumentParser) -> None:
    """Add the choices of how events are read and scored."""
    add_worker_options(parser)
    parser.add_argument(
        "--chunksize",
        type=positive_int,
        metavar="N",
        help="events per task (default: chosen from their size and the number of workers)",
    )
    parser.add_argument(
        "--systematics",
        action=StoreOnce,
        metavar="LIST",
        help="to vary: all, or some of jes, jms, btag, scale and pdf, as in jes=0.03,pdf",
    )
    taggers = parser.add_argument_group("taggers")
    taggers.add_argument("--no-taggers", action="store_true", help="apply the cuts, run no network")
    taggers.add_argument(
        "--model",
        action="append",
        metavar="BUNDLE",
        help="a shipped model or a folder, in place of the default of its kind; repeatable",
    )
    taggers.add_argument("--device", help="cpu, gpu or such as gpu:1 (default: any GPU, else cpu)")
    taggers.add_argument("--trimmed", action="store_true", help="rpv: also score trimmed jets")
    taggers.add_argument(
        "--background",
        action=StoreOnce,
        type=Path,
        metavar="DIR",
        help="a run on background files, in the place of the shipped background",
    )


def add_statistics_options(parser: argparse.ArgumentParser) -> None:
    """Add the fields of `Statistics`."""
    group = parser.add_argument_group("statistics")
    group.add_argument(
        "--paper-mode",
        action=argparse.BooleanOptionalAction,
        help="rpv: set limits as arXiv:1805.10730 does, to compare with it",
    )
    group.add_argument(
        "--smooth",
        action=argparse.BooleanOptionalAction,
        help="diboson: fit curves to the background's spectra (default: only to the shipped ones)",
    )
    group.add_argument(
        "--flat-uncertainty",
        action=argparse.BooleanOptionalAction,
        help="keep the search's flat signal uncertainty beside the --systematics (the default)",
    )
    group.add_argument("--confidence-level", type=float, metavar="X", help="such as 0.95")
    group.add_argument(
        "--luminosity-ifb", type=float, metavar="X", help="project the limits to this, in 1/fb"
    )
    group.add_argument(
        "--data-ifb", type=float, metavar="X", help="diboson: the luminosity of your data"
    )


def add_metadata_options(parser: argparse.ArgumentParser, keys: Iterable[str]) -> None:
    """Add an option for each of these keys of `METADATA`."""
    group = parser.add_argument_group("metadata, which replaces that of the signal")
    for key in keys:
        group.add_argument("--" + key.replace("_", "-"), metavar="X", help=METADATA[key])


def given(args: argparse.Namespace, keys: Iterable[str]) -> dict[str, Any]:
    """Return those of these options that the user gave."""
    return {key: getattr(args, key) for key in keys if getattr(args, key) is not None}


def statistics(args: argparse.Namespace, defaults: Statistics | None = None) -> Statistics:
    """Return the statistics that the options ask for."""
    from coffea_recast.recast import Statistics

    names = (field.name for field in dataclasses.fields(Statistics))
    return dataclasses.replace(defaults or Statistics(), **given(args, names))
