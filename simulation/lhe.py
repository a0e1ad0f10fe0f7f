"""Les Houches event files, which Pythia showers."""

import array
import functools
import hashlib
import itertools
import logging
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from coffea_recast.simulation import matching, pythia, streams
from coffea_recast.simulation.commands import CommandFile, changes_default, find_command, get_name
from coffea_recast.simulation.decays import (
    describe_forced_decay,
    has_displaced_decays,
    validate_decay_chains,
)
from coffea_recast.simulation.isolation import run_isolated
from coffea_recast.simulation.lhe_cross_section import determine_cross_section
from coffea_recast.simulation.lhe_format import (
    EVENT_END,
    FILE_END,
    LheHeader,
    find_event,
    parse_event,
    parse_header,
)
from coffea_recast.simulation.records import select_events
from coffea_recast.simulation.slha import Spectrum, parse_spectrum
from coffea_recast.simulation.sources import BATCH, Part, Sink, Tally
from coffea_recast.simulation.species import is_standard_model
from coffea_recast.taggers.errors import InputError

_LOG = logging.getLogger(__name__)
_WEIGHT_ID = re.compile(rb"""<wgt\s+id\s*=\s*['"]([^'"]*)""")
_MAX_LOST = 0.01
_AS_WEIGHTED = -4  # with this strategy Pythia takes each event once, with the file's weight
_MIN_HADRON_ID = 100
# Pythia names the weights 1001 to 1009 after scale factors that it only assumes.
_RENAMED = {
    f"MUR{renormalisation}_MUF{factorisation}": str(id_)
    for id_, (renormalisation, factorisation) in enumerate(
        itertools.product((1.0, 2.0, 0.5), repeat=2), 1001
    )
}

type _FinalState = tuple[int, ...]


@dataclass(frozen=True)
class LheFile(streams.EventFile):
    """A whole, checked LHE file."""

    xsec_pb: float | None
    setup: pythia.Setup
    process_description: str
    final_states: frozenset[_FinalState]
    """The undecayed particles of the events, other than light quarks, gluons and leptons."""

    def identity(self) -> str:
        """Return the content's hash, the cross section and the commands."""
        return repr((self.digest, self.xsec_pb, self.setup.commands, self.setup.slha))

    def describe_sample(self) -> str | None:
        """Return the process and the commands, if MadGraph's process card identifies them."""
        if b"<MG5ProcCard>" not in self.header:
            return None
        return repr((self.process_description, self.setup.commands, self.setup.slha))

    def parts(self, events: int | None, size: int) -> Iterator[Part]:
        """Split the file's first events into short LHE texts."""
        count = self.wanted(events)
        texts = itertools.islice(streams.pieces(self.path, EVENT_END), count)
        bodies = (text[find_event(text, self.path).start() :] for text in texts)
        return (_Shower(self, group) for group in streams.grouped(bodies, size))


def open_lhe(path: Path, name: str, user: CommandFile) -> LheFile:
    """Read a file once, to check that it is whole and to learn its cross section and its needs."""
    digest = hashlib.sha256()
    weights, trial_counts = array.array("d"), array.array("d")
    final_states = set()
    pieces = streams.pieces(path, EVENT_END)
    last_piece = next(pieces)
    if not re.search(rb"<event[\s>]", last_piece):
        raise InputError(f"{path} is cut off or empty: it has no events")
    header = parse_header(last_piece[: find_event(last_piece, path).start()], path)
    description = header.describe_process()
    multiplicities = matching.JetMultiplicities(header)
    for text, last_piece in itertools.pairwise(itertools.chain([last_piece], pieces)):  # noqa: B007, B020
        if b"<eventgroup" in text:
            raise InputError(
                f"{path} has fixed-order events and counter-events (<eventgroup>), which cannot be"
                " showered: generate it with matching to a parton shower"
            )
        digest.update(text)
        event = parse_event(text, path)
        multiplicities.add_event(event)
        weights.append(event.weight)
        if event.trial_count is not None:
            trial_counts.append(event.trial_count)
        final_ids = (p.pdg_id for p in event.particles if p.status == 1)
        final_states.add(tuple(sorted(filter(_may_be_resonance, final_ids))))
        if b"</init>" in text and parse_header(text, path).describe_process() != description:
            raise InputError(f"{path} joins LHE files of different processes: give them separately")
    if FILE_END not in last_piece or not weights:
        raise InputError(f"{path} is cut off: it does not end with events and {FILE_END.decode()}")

    commands, order = matching.build_shower_commands(header, multiplicities, user)
    _validate_commands(header, user)
    spectrum = user.spectrum or parse_spectrum(header.get_slha(), str(path))
    _validate_pdg_ids(path, spectrum, final_states)
    if has_displaced_decays(spectrum):  # generators write lifetimes of 0 by default
        commands = ("LesHouches:setLifetime = 2", *commands)
    setup = pythia.add_spectrum(pythia.Setup(commands), spectrum)
    has_trials = len(trial_counts) == len(weights)
    xsec_pb, xsec_source = determine_cross_section(
        header, np.array(weights), np.array(trial_counts) if has_trials else None
    )
    if reason := describe_forced_decay(commands, pythia.get_configured(commands).particleData):
        xsec_pb, xsec_source = None, reason
    if matching.get_scheme(pythia.get_configured(commands)) and xsec_pb:
        xsec_source += ", after jet matching"
    metadata = {"xsec_source": xsec_source, "xsec_order": order}
    return LheFile(
        name=name,
        metadata=metadata if xsec_pb else {"xsec_reason": xsec_source},
        path=path,
        digest=digest.hexdigest(),
        header=header.format_with_strategy(_AS_WEIGHTED),
        events=len(weights),
        xsec_pb=xsec_pb,
        setup=setup,
        process_description=description,
        final_states=frozenset(final_states),
    )


def _may_be_resonance(pdg_id: int) -> bool:
    return abs(pdg_id) not in (*range(1, 6), *range(11, 17), 21, 22)


def _validate_pdg_ids(path: Path, spectrum: Spectrum, final_states: set[_FinalState]) -> None:
    for pdg_id in {abs(pdg_id) for state in final_states for pdg_id in state}:
        is_hadron_id = pdg_id > _MIN_HADRON_ID and is_standard_model(pdg_id)
        if is_hadron_id and pdg_id in spectrum.quantum_numbers:
            raise InputError(
                f"{path} declares PDG id {pdg_id} as a new particle, but Pythia needs that id for a"
                " hadron: give the particle another id"
            )


def _validate_commands(header: LheHeader, user: CommandFile) -> None:
    """Raise InputError for a command that has no effect on events from a file."""
    settings = pythia.get_configured(user.commands).settings
    if settings.hasHardProc():
        raise InputError(
            f"the Pythia commands switch on a process, but {header.path} has its own: remove it"
        )
    beam_values = dict(zip(("idA", "idB", "eA", "eB"), header.beams, strict=True))
    for name, expected in (beam_values | {"eCM": header.sqrt_s}).items():
        command = find_command(user.commands, f"Beams:{name}")
        get_value = settings.mode if name.startswith("id") else settings.parm
        if command and not math.isclose(get_value(f"Beams:{name}"), expected, rel_tol=1e-4):
            raise InputError(f"{command!r} would be ignored: {header.path} has {expected:g}")
    for command in user.commands:
        name = get_name(command)
        if name.startswith("phasespace:") and changes_default(settings, name):
            raise InputError(f"{command!r} would be ignored: it does not act on an LHE file")


@dataclass(frozen=True)
class _Shower:
    file: LheFile
    texts: list[bytes]

    @property
    def events(self) -> int:
        return len(self.texts)

    def make(self, seed: int, sink: Sink) -> Tally:
        tally, lost_count = run_isolated(functools.partial(self._shower_events, seed), sink)
        if lost_count:
            _LOG.warning(self._format_loss(lost_count))
        return tally

    def _format_loss(self, lost_count: int) -> str:
        return f"Pythia lost {lost_count} of {self.events} events of {self.file.path}"

    def _shower_events(self, seed: int, sink: Sink) -> tuple[Tally, int]:
        """Return the tally, and the number of events on which Pythia failed."""
        lhe = self.file.header + (EVENT_END + b"\n").join([*self.texts, FILE_END + b"\n"])
        offered = [parse_event(text, self.file.path).weight for text in self.texts]
        showered, lost_count, sum_weights, names = 0, 0, 0.0, list[str]()
        setup = self.file.setup
        with pythia.started(setup, seed, lhe=lhe) as generator:
            pdg_ids = itertools.chain.from_iterable(self.file.final_states)
            validate_decay_chains(pdg_ids, generator, setup.spectrum or Spectrum(), setup.commands)
            branching_fraction = self._get_branching_fraction(generator)
            sqrt_s, tried = generator.infoPython().eCM(), 0
            while tried < self.events:  # each try uses up at least one event
                # Pythia knows the weights' names only between the first event and the file's end.
                size = BATCH if names else 1
                tried += size
                if batch := pythia.generate(generator, size):
                    generated, weights = batch
                    names = names or list(generator.infoPython().weightNameVector())
                    # An event that CKKW-L vetoes has a weight of 0, and is not hadronised.
                    is_accepted = weights[:, 0] != 0
                    weights = weights[is_accepted]
                    if len(weights):
                        sink(select_events(generated, is_accepted), weights, weights[:, 0] != 0)
                    showered += len(weights)
                    sum_weights += float(weights[:, 0].sum())
            # Events that matching rejects lower the cross section. Those that fail do not.
            if matching.get_scheme(generator):
                sum_weights = sum(offered)
            else:
                lost_count = int(np.count_nonzero(offered)) - showered
                if lost_count > _MAX_LOST * self.events + 1 or (lost_count and not showered):
                    raise pythia.GenerationError(self._format_loss(lost_count))
        ids = {found.decode(errors="replace") for found in _WEIGHT_ID.findall(self.texts[0])}
        restored = {name: id_ for name, id_ in _RENAMED.items() if id_ in ids}
        names = [restored.get(name, name.removeprefix("AUX_")) for name in names]
        xsec_pb = self.file.xsec_pb
        luminosity = sum_weights / (xsec_pb * branching_fraction) if xsec_pb else None
        return Tally(luminosity, sqrt_s, names), lost_count

    def _get_branching_fraction(self, generator: Any) -> float:
        """Return the fraction of decays that are switched on. The file's weights include all."""
        get_open_fraction = generator.particleData.resOpenFrac
        fractions = [math.prod(map(get_open_fraction, state)) for state in self.file.final_states]
        if not 0 < max(fractions) <= (1 + _MAX_LOST) * min(fractions):
            raise InputError(
                f"the decay channels that are switched on hold {min(fractions):.3g} of some events"
                f" of {self.file.path} and {max(fractions):.3g} of others: leave all channels on,"
                " or use one file for each process"
            )
        return float(max(fractions))
