"""What `train` does for each tagger: read on the workers, and train in this process."""

import argparse
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from coffea_recast.cli.options import given
from coffea_recast.cli.progress import progress_bar
from coffea_recast.processors import start_workers
from coffea_recast.processors.diboson.labelling import labelled_events
from coffea_recast.processors.fileset import Dataset, fingerprint
from coffea_recast.processors.labelling import labelled_jets
from coffea_recast.processors.region_events import hypothesis_of, region_events
from coffea_recast.taggers import (
    InputError,
    NeutralinoCNN,
    NeutralinoNet,
    gluino_training,
    neutralino_training,
    training,
    vbf_training,
)
from coffea_recast.taggers.bundle import Card
from coffea_recast.taggers.labelled import LabelledJets
from coffea_recast.taggers.performance import MIN_WORKING_POINT_JETS
from coffea_recast.taggers.trees import overtrained
from coffea_recast.taggers.vbf_net import SOFT_WORKING_POINT

_SCHEDULE = ("epochs", "patience", "seed")
_LARGE_JETS = "Untrimmed anti-kt R=1.0 jets of energy-flow objects"
_Show = Callable[[str, int, int], object]


def train_cnn(
    datasets: Sequence[Dataset],
    folder: Path,
    recipe: training.Recipe,
    args: argparse.Namespace,
    *,
    domain: str | None = None,
    jets_per_event: int = 1,
    truth_matching: bool = True,
) -> NeutralinoCNN:
    """Train a CNN, with the workers that the command line asks for."""
    _check_roles(datasets)
    with progress_bar() as show:
        return training.train_cnn(
            _jets(datasets, args, show, jets_per_event, truth_matching),
            folder,
            recipe,
            domain=domain or f"{_LARGE_JETS} in {_named(datasets, 'role')}.",
            inputs_id=repr([*map(fingerprint, datasets), jets_per_event, truth_matching]),
            progress=lambda pt, *state: _report(show, *state, prefix=f"From {pt:g} GeV: "),
        )


def _cnn(datasets: Sequence[Dataset], args: argparse.Namespace) -> None:
    recipe = training.Recipe(
        **given(args, [*_SCHEDULE, "filters", "nodes"]),
        pt_edges=tuple(args.pt_edges or ()),
        start_from=None if args.start_from is None else NeutralinoCNN.load(args.start_from),
    )
    tagger = train_cnn(
        datasets,
        args.out,
        recipe,
        args,
        domain=args.domain,
        jets_per_event=args.jets_per_event or 1,
        truth_matching=not args.no_truth_matching,
    )
    for part in tagger.card.ranges:
        loss = min(part.training["validation_loss_by_epoch"])
        print(f"From {part.min_pt:g} GeV: validation loss {loss:.4f}")
        if not part.working_points:
            print(f"  No working points: they need {MIN_WORKING_POINT_JETS} held-out signal jets")
        for name, p_values in part.training["bdt_ks_p_values"].items():
            least = min(p_values.values())
            verdict = "is overtrained: use more jets" if overtrained(p_values) else "passes"
            print(f"  The {name} BDT {verdict} (Kolmogorov-Smirnov p = {least:.2g})")


def _neutralino_net(datasets: Sequence[Dataset], args: argparse.Namespace) -> None:
    _check_roles(datasets)
    origins = []
    for dataset in datasets:
        metadata, is_signal = dataset.metadata, dataset.metadata.role == "signal"
        if is_signal and metadata.neutralino_mass is None:
            raise InputError(f"dataset {dataset.name!r} needs a neutralino_mass in its metadata")
        mass = metadata.neutralino_mass if is_signal else None
        origins.append(neutralino_training.Origin(mass, bool(metadata.isolated)))
    matching = not args.no_truth_matching
    with progress_bar() as show:
        tagger = neutralino_training.train_neutralino_net(
            _jets(datasets, args, show, None if matching else 1, matching),
            origins,
            args.out,
            _net_recipe(neutralino_training.DEFAULTS, args),
            domain=args.domain or f"{_LARGE_JETS} in {_named(datasets, 'role')}.",
            inputs_id=repr([*map(fingerprint, datasets), origins, matching]),
            progress=functools.partial(_report, show),
        )
    _print_loss(tagger.card)


def _gluino_net(datasets: Sequence[Dataset], args: argparse.Namespace) -> None:
    _check_roles(datasets)
    hypotheses = sorted(set(filter(None, map(hypothesis_of, datasets))))
    tagger = NeutralinoNet.load(*filter(None, [args.model]))
    with progress_bar() as show:
        classifier = gluino_training.train_gluino_net(
            functools.partial(_on_workers, args, region_events, datasets, hypotheses, tagger),
            hypotheses,
            tagger,
            args.out,
            _net_recipe(gluino_training.DEFAULTS, args),
            domain=args.domain or f"The gluino search's regions in {_named(datasets, 'role')}.",
            inputs_id=repr([(fingerprint(d), d.metadata) for d in datasets]),
            progress=functools.partial(_report, show),
        )
    _print_loss(classifier.card)


def _vbf(datasets: Sequence[Dataset], args: argparse.Namespace) -> None:
    recipe = (
        vbf_training.RnnRecipe(**given(args, [*_SCHEDULE, "jets", "cells"]))
        if args.tagger == "rnn"
        else _net_recipe(vbf_training.NET_DEFAULTS, args)
    )
    names = _named(datasets, "production")
    with progress_bar() as show:
        card = vbf_training.train_vbf(
            functools.partial(_on_workers, args, labelled_events, datasets),
            args.out,
            recipe,
            **given(args, ["ggf_efficiency"]),
            domain=args.domain or f"The diboson search's tag jets in {names}.",
            inputs_id=repr([(fingerprint(d), d.metadata.production) for d in datasets]),
            progress=functools.partial(_report, show),
        )
    for name, threshold in card.ranges[0].working_points.items():
        print(
            f"On held-out events{' with soft jets' * (name == SOFT_WORKING_POINT)}, a score of at "
            f"least {threshold:.3f} keeps {card.ranges[0].training[f'{name}_efficiency']:.1%} of "
            f"VBF and {card.provenance['recipe']['ggf_efficiency']:.1%} of the others"
        )


BY_TAGGER = {
    "cnn": _cnn,
    "neutralino-net": _neutralino_net,
    "gluino-net": _gluino_net,
    "rnn": _vbf,
    "vbf-net": _vbf,
}


def _net_recipe(defaults: Any, args: argparse.Namespace) -> Any:
    return dataclasses.replace(defaults, **given(args, [*_SCHEDULE, "nodes"]))


def _check_roles(datasets: Sequence[Dataset]) -> None:
    roles = {dataset.metadata.role for dataset in datasets}
    if roles != {"signal", "background"}:
        raise InputError(
            "training needs a fileset whose datasets have the roles signal and background, "
            f"and got {' and '.join(sorted(roles))}"
        )


def _named(datasets: Sequence[Dataset], key: str) -> str:
    return ", ".join(f"{dataset.name} ({getattr(dataset.metadata, key)})" for dataset in datasets)


def _on_workers(args: argparse.Namespace, read: Callable[..., Any], *arguments: Any) -> Any:
    with start_workers(args.workers, args.scheduler) as workers:
        return read(*arguments, workers)


def _jets(
    datasets: Sequence[Dataset],
    args: argparse.Namespace,
    show: _Show,
    jets_per_event: int | None,
    truth_matching: bool,
) -> Iterator[LabelledJets]:
    with start_workers(args.workers, args.scheduler) as workers:
        yield from labelled_jets(
            datasets,
            workers,
            jets_per_event=jets_per_event,
            truth_matching=truth_matching,
            progress=functools.partial(show, "Reading jets"),
        )


def _report(show: _Show, done: int, total: int, losses: list[float], *, prefix: str = "") -> None:
    loss = f", validation loss {losses[-1]:.4f}" if losses else ""
    show(f"{prefix}{len(losses)} epochs done{loss}", done, total)


def _print_loss(card: Card) -> None:
    print(f"Validation loss {min(card.ranges[0].training['validation_loss_by_epoch']):.4f}")
