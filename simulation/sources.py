"""What every source of events provides, and the source that is Pythia's own processes."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np

from coffea_recast.simulation.isolation import run_isolated
from coffea_recast.simulation.pythia import PB_PER_MB, GenerationError, Setup, generate, started
from coffea_recast.simulation.records import Generated
from coffea_recast.taggers.compiled import Bools, Floats

BATCH = 100
DEFAULT_EVENTS = 10_000
PYTHIA_LO = "Pythia, leading order"

_MAX_FAILED_FRACTION = 0.05
_MIN_FAILURES = 5
_MAX_FRUITLESS_BATCHES = 20
_CALIBRATION_EVENTS = 20_000
# Pythia's estimate from a few events can be off by a factor of 3.
_MIN_EVENTS_FOR_XSEC, _XSEC_CALIBRATION_EVENTS = 200, 2000

Sink = Callable[[Generated, Floats, Bools], None]
"""Takes a batch, its weights (events x weights, the nominal first) and which events to keep."""


@dataclass(frozen=True)
class Tally:
    """What a part knows about its own making."""

    luminosity: float | None
    """The part's sum of weights per pb, if the cross section is known."""
    sqrt_s: float | None
    weight_names: list[str]


class Part(Protocol):
    """A share of a sample that one worker makes from a seed."""

    @property
    def events(self) -> int:
        """How many events it is to make or read."""

    def make(self, seed: int, sink: Sink) -> Tally:
        """Hand the events to `sink`, batch by batch."""


class Source(Protocol):
    """A sample before it is made."""

    @property
    def name(self) -> str:
        """The dataset's name."""

    @property
    def metadata(self) -> dict[str, Any]:
        """Entries for the fileset. They win over those that the parts' tallies give."""

    def identity(self) -> str:
        """Return a text that differs whenever the events would."""

    def describe_sample(self) -> str | None:
        """Return a text that is equal for independent runs of one sample, or None if unknown."""

    def parts(self, events: int | None, size: int) -> Iterator[Part]:
        """Split `events`, or the source's default number, into parts of at most `size`."""


@dataclass(frozen=True)
class Process:
    """Events that Pythia makes from commands and a spectrum."""

    name: str
    setup: Setup
    metadata: dict[str, Any] = field(default_factory=dict)
    keep: Callable[[Generated], Bools] | None = None
    """A filter on finished events. The cross section is that of the events it keeps."""
    reweight: Callable[[Generated], Floats] | None = None
    """Returns a factor for each event's weights. The metadata then have the cross section."""

    def identity(self) -> str:
        """Return the commands and the spectrum. The name fixes the hook and the filter."""
        setup = self.setup
        model = () if setup.spectrum is None else (setup.spectrum.cross_sections,)
        return repr((setup.commands, setup.slha, *model))

    def describe_sample(self) -> str:
        """Return the identity, with the name where it fixes a hook or a filter."""
        return self.identity() + (self.name if self.setup.hook or self.keep else "")

    def parts(self, events: int | None, size: int) -> Iterator[Part]:
        """Split the events into independent runs of Pythia."""
        total = events or DEFAULT_EVENTS
        return (_Run(self, min(size, total - start)) for start in range(0, total, size))


@dataclass(frozen=True)
class _Run:
    process: Process
    events: int

    def make(self, seed: int, sink: Sink) -> Tally:
        return run_isolated(functools.partial(self._generate_events, seed), sink)

    def _generate_events(self, seed: int, sink: Sink) -> Tally:
        setup, keep, reweight = self.process.setup, self.process.keep, self.process.reweight
        failure_count = 0
        missing, fruitless, sum_weights = self.events, 0, 0.0
        with started(setup, seed, events=self.events) as pythia:
            while missing:
                size = min(missing, BATCH)
                batch = generate(pythia, size)
                failure_count += size - (len(batch[1]) if batch else 0)
                fruitless = 0 if batch else fruitless + 1
                if fruitless == _MAX_FRUITLESS_BATCHES:
                    raise GenerationError("Pythia makes no events")
                if batch:
                    generated, weights = batch
                    if reweight:
                        weights = weights * reweight(generated)[:, None]
                    kept = keep(generated) if keep else np.ones(len(weights), bool)
                    sink(generated, weights, kept)
                    missing -= int(kept.sum())
                    sum_weights += float(weights[:, 0].sum())
            # Failures are not random: they remove some decays, but not their cross section.
            if (
                not setup.hook
                and failure_count > _MAX_FAILED_FRACTION * self.events + _MIN_FAILURES
            ):
                attempt_count = failure_count + self.events
                raise GenerationError(f"Pythia failed on {failure_count} of {attempt_count} events")
            info = pythia.infoPython()
            sqrt_s, names = info.eCM(), list(info.weightNameVector())
            xsec_pb = info.sigmaGen() * PB_PER_MB
            scatterings = info.nSelected()
        if "xsec_pb" in self.process.metadata:
            xsec_pb = self.process.metadata["xsec_pb"]
        elif setup.spectrum is not None and self.events < _MIN_EVENTS_FOR_XSEC:
            xsec_pb, _ = _run_calibration(setup, seed, _XSEC_CALIBRATION_EVENTS)
        luminosity = sum_weights / xsec_pb if xsec_pb else None
        if keep:
            luminosity = scatterings * _luminosity_per_scattering(setup, seed)
        return Tally(luminosity, sqrt_s, names)


def _luminosity_per_scattering(setup: Setup, seed: int) -> float:
    """Return the mean weight over the cross section, from a run with no shower and no veto.

    Pythia scales its cross section by the share of events that survive a veto, without regard to
    their weights. That is wrong when both the weight and the veto depend on pT.
    """
    without_veto = Setup(setup.commands, setup.slha)
    xsec_pb, mean_weight = _run_calibration(without_veto, seed, _CALIBRATION_EVENTS)
    return mean_weight / xsec_pb


def _run_calibration(setup: Setup, seed: int, events: int) -> tuple[float, float]:
    """Return the cross section in pb and the mean weight of a run with no shower."""
    setup = replace(setup, commands=(*setup.commands, "PartonLevel:all = off"))
    with started(setup, seed, events=events) as pythia:
        for _ in range(events):
            pythia.next()
        info = pythia.infoPython()
        return info.sigmaGen() * PB_PER_MB, info.weightSum() / info.nAccepted()
