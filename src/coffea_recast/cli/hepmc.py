"""HepMC files among the inputs of `run`, which pass through the detector first."""

import argparse
import statistics
from pathlib import Path
from typing import Any

from coffea_recast.cli.simulate import produce
from coffea_recast.processors.fileset import Dataset
from coffea_recast.taggers import InputError

_FOLDER = "detector_events"
# Runs of one process differ by their statistical errors. Beyond this they are several processes.
_SAME_XSEC = 1.2


def with_detector(dataset: Dataset, args: argparse.Namespace) -> Dataset:
    """Return the dataset with ROOT files in place of its HepMC files."""
    candidates = [name for name in dataset.trees if _may_be_generator_file(Path(name))]
    if not candidates:  # importing the simulation takes 0.1 s
        return dataset
    from coffea_recast.simulation import read_sources
    from coffea_recast.simulation.streams import event_format

    formats = {name: event_format(Path(name)) for name in candidates}
    for name, kind in formats.items():
        if kind == "lhe":
            raise InputError(f"{name} is an LHE file: shower it with coffea-recast simulate")
    names = [name for name, kind in formats.items() if kind == "hepmc"]
    if not names:
        return dataset
    folder = (args.out / _FOLDER).absolute()
    samples = list(produce(read_sources(names), folder, args, write_fileset=False).values())
    trees = {name: tree for name, tree in dataset.trees.items() if name not in names}
    metadata = dataset.metadata
    if not (trees or metadata.xsec_pb or metadata.gluino_mass or metadata.sum_weights):
        origin = _combine_cross_sections(dict(zip(names, samples, strict=True)))
        metadata = metadata.model_copy(update={"xsec_pb": origin["xsec_pb"], "simulation": origin})
    trees |= {str(folder / name): tree for s in samples for name, tree in s["files"].items()}
    return Dataset(dataset.name, trees, metadata)


def _may_be_generator_file(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) not in (b"root", b"PAR1")


def _combine_cross_sections(samples: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """Return the files' mean cross section and its source, or the reason why there is none."""
    xsecs = {name: sample["metadata"].get("xsec_pb", 0) for name, sample in samples.items()}
    lowest = min(xsecs, key=xsecs.__getitem__)
    highest = max(xsecs, key=xsecs.__getitem__)
    if not xsecs[lowest]:
        return {"xsec_pb": None, "xsec_reason": f"{lowest} states none"}
    if xsecs[highest] > _SAME_XSEC * xsecs[lowest]:
        reason = f"{lowest} states {xsecs[lowest]:.3g} pb, and {highest} {xsecs[highest]:.3g} pb"
        return {"xsec_pb": None, "xsec_reason": reason}
    event_counts = [sample["metadata"]["simulation"]["events"] for sample in samples.values()]
    xsec_pb = statistics.fmean(xsecs.values(), event_counts)
    return {"xsec_pb": xsec_pb, "xsec_source": "the HepMC file", "xsec_order": None}
