"""Train a tagger on a fileset's events, and write a model bundle."""

import argparse
from pathlib import Path
from typing import Any

from coffea_recast.cli.options import add_worker_options, given, positive_int

_TAGGERS = {
    "cnn": "NeutralinoCNN",
    "neutralino-net": "NeutralinoNet",
    "gluino-net": "GluinoNet",
    "rnn": "VbfRNN",
    "vbf-net": "VbfNet",
}
_COUNT = {"type": positive_int, "metavar": "N"}
# Each option's taggers, help and parsing. docs/reference/training.md has the defaults.
_OPTIONS: dict[str, tuple[tuple[str, ...], str, dict[str, Any]]] = {
    "epochs": ((*_TAGGERS,), "the most passes over the events", _COUNT),
    "patience": ((*_TAGGERS,), "stop after this many epochs without a better loss", _COUNT),
    "nodes": (("cnn", "neutralino-net", "gluino-net", "vbf-net"), "in a hidden layer", _COUNT),
    "filters": (("cnn",), "in each convolutional layer (default: 16; the paper has 64)", _COUNT),
    "jets_per_event": (("cnn",), "use this many of each event's hardest jets (default: 1)", _COUNT),
    "pt_edges": (
        ("cnn",),
        "train one network for each range of jet pT between these",
        {"type": float, "nargs": "+", "metavar": "GEV"},
    ),
    "start_from": (("cnn",), "a model to continue from", {"metavar": "BUNDLE"}),
    "no_truth_matching": (
        ("cnn", "neutralino-net"),
        "take a signal's hardest jets for neutralinos, in files without truth particles",
        {"action": "store_true", "default": None},
    ),
    "model": (("gluino-net",), "the NeutralinoNet that scores the jets", {"metavar": "BUNDLE"}),
    "jets": (("rnn",), "how many tag jets the network reads (default: 2)", _COUNT),
    "cells": (("rnn",), "in each LSTM layer (default: 25)", _COUNT),
    "ggf_efficiency": (
        ("rnn", "vbf-net"),
        "the share of ggF and DY events that the threshold keeps (default: as ATLAS's cut)",
        {"type": float, "metavar": "X"},
    ),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Describe the command line."""
    parser.add_argument("fileset", help="its datasets need a role, or for VBF a production")
    parser.add_argument(
        "--out", type=Path, metavar="DIR", required=True, help="a new folder for the bundle"
    )
    kinds = ", ".join(f"{name} for {kind}" for name, kind in _TAGGERS.items())
    parser.add_argument("--tagger", choices=_TAGGERS, default="cnn", help=f"{kinds} (default: cnn)")
    parser.add_argument(
        "--datasets", nargs="+", metavar="NAME", help="use these of the fileset (default: all)"
    )
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="(default: 0)")
    parser.add_argument("--domain", metavar="TEXT", help="what the jets are, for the bundle's card")
    add_worker_options(parser)
    for name, (taggers, about, parsing) in _OPTIONS.items():
        whose = f"{', '.join(taggers)}: " * (len(taggers) < len(_TAGGERS))
        parser.add_argument(_flag(name), help=whose + about, **parsing)


def execute(args: argparse.Namespace) -> None:
    """Run the command."""
    from coffea_recast.cli import trainings
    from coffea_recast.processors.fileset import read_inputs, select
    from coffea_recast.taggers import InputError

    for name in given(args, _OPTIONS):
        if args.tagger not in (taggers := _OPTIONS[name][0]):
            raise InputError(f"{_flag(name)} is for --tagger {' or '.join(taggers)}")
    trainings.BY_TAGGER[args.tagger](select(read_inputs([args.fileset]), args.datasets), args)
    print(f"The bundle is in {args.out}")


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
