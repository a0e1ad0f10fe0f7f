"""Running Pythia 8, and reading its events as columns."""

import contextlib
import ctypes
import functools
import os
import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import awkward as ak
import numpy as np

from coffea_recast.simulation import hooks
from coffea_recast.simulation.decays import (
    MAX_INVALID_FRACTION,
    adapt_spectrum,
    check_decays,
    validate_overrides,
)
from coffea_recast.simulation.extra import require
from coffea_recast.simulation.isolation import DESCRIPTOR_LOCK
from coffea_recast.simulation.records import BEAM, DECAYED, STABLE, Generated
from coffea_recast.simulation.slha import Spectrum
from coffea_recast.simulation.species import find_species
from coffea_recast.taggers.compiled import Floats
from coffea_recast.taggers.errors import InputError

MAX_SEED = 900_000_000
PB_PER_MB = 1e9

_DEFAULTS = (
    # Not Print:quiet, which would also hide why Pythia fails.
    *(f"Next:number{kind} = 0" for kind in ("Count", "ShowLHA", "ShowInfo", "ShowProcess")),
    *("Next:numberShowEvent = 0", "Init:showChangedParticleData = off", "SLHA:verbose = 0"),
    # Pythia's default from 8.160 to 8.313, the years of the searches and of our validation.
    # The newer one makes a decaying gluino radiate more jets: see docs/reference/simulation.md.
    "TimeShower:recoilStrategyRF = 1",
)
# Read the spectrum that we wrote, not an LHE header, and keep its light particles and small widths.
# Pythia says what is wrong with a spectrum only if it is verbose.
_WHOLE_SPECTRUM = (
    "SLHA:readFrom = 2",
    "SLHA:minMassSM = 0",
    "ResonanceWidths:minWidth = 1e-30",
    "SLHA:verbose = 1",
)
_PYTHIA_BEAM = -12
_PYTHIA_DECAYS = 91  # statuses from here up belong to the products of hadrons and taus
_STDOUT = 1


@dataclass(frozen=True)
class Setup:
    """What Pythia is told. It holds text and no paths, so that it runs on any worker."""

    commands: tuple[str, ...]
    slha: str = ""
    hook: Callable[[], Any] | None = None
    """Makes a `UserHooks` object."""
    spectrum: Spectrum | None = None
    """For a user's model: what `slha` was written from. Its decays are validated."""
    particle_commands: tuple[str, ...] = ()
    """Changes to Pythia's particle table that `spectrum` needs."""


def add_spectrum(setup: Setup, spectrum: Spectrum) -> Setup:
    """Return the setup for a user's model. The spectrum is empty if the model has none."""
    pythia = get_configured(setup.commands)
    if pythia.mode("SLHA:readFrom") == 0:
        spectrum = Spectrum()
    spectrum, particle_commands = adapt_spectrum(spectrum, pythia)
    if not pythia.flag("SLHA:allowUserOverride"):
        validate_overrides(setup.commands, spectrum)
    slha = spectrum.format()
    return replace(setup, slha=slha, spectrum=spectrum, particle_commands=particle_commands)


@contextlib.contextmanager
def _captured_output() -> Iterator[Callable[[], str]]:
    """Divert what C++ prints. Pythia says why it failed nowhere else."""
    flush = functools.partial(ctypes.CDLL(None).fflush, None)  # C holds back what goes to a file
    with DESCRIPTOR_LOCK, tempfile.TemporaryFile() as log:

        def complaints() -> str:
            flush()
            log.seek(0)
            text = log.read().decode(errors="replace")
            found = re.findall(r"(?:PYTHIA (?:Error|Abort)|\(SLHA::\w+\) ERROR):? *(.*)", text)
            return "; ".join(list(dict.fromkeys(map(str.strip, found)))[:3]) or "it gave no reason"

        flush()
        original = os.dup(_STDOUT)
        os.dup2(log.fileno(), _STDOUT)
        try:
            yield complaints
        finally:
            flush()
            os.dup2(original, _STDOUT)
            os.close(original)


def configured(commands: Sequence[str], particle_commands: Sequence[str] = ()) -> Any:
    """Return a Pythia that has read these commands and is not yet started."""
    pythia = require("pythia8mc").Pythia("", False)
    for command in particle_commands:
        # SLHA:allowUserOverride would repeat a command that went through `pythia.readString`.
        pythia.particleData.readString(command)
    for command in (*_DEFAULTS, *commands):
        apply_command(pythia, command)
    return pythia


@functools.lru_cache(maxsize=4)
def get_configured(commands: tuple[str, ...]) -> Any:
    """Return a shared `configured` Pythia, to read settings from. A grid repeats its commands."""
    return configured(commands)


def apply_command(pythia: Any, command: str) -> None:
    """Make Pythia read a command, or raise InputError with its reason."""
    with _captured_output() as complaints:
        if not pythia.readString(command):
            raise InputError(f"Pythia rejects {command!r}: {complaints().rstrip(':')}")


@contextlib.contextmanager
def started(setup: Setup, seed: int, *, lhe: bytes = b"", events: int = 0) -> Iterator[Any]:
    """Start Pythia, on its own processes or on the events of an LHE text.

    `events` is how many its own processes are to make, which bounds the number of invalid ones.
    """
    commands = [*setup.commands, "Random:setSeed = on", f"Random:seed = {seed}"]
    if setup.spectrum is not None:
        commands += _WHOLE_SPECTRUM if setup.slha else ("SLHA:readFrom = 0",)
    with tempfile.TemporaryDirectory() as folder, _captured_output() as complaints:
        pythia = configured(commands, setup.particle_commands)
        for setting, text in {"SLHA:file": setup.slha.encode(), "Beams:LHEF": lhe}.items():
            if text:
                path = Path(folder, setting.partition(":")[0])
                path.write_bytes(text)
                pythia.settings.word(setting, str(path))
        if lhe:
            pythia.readString("Beams:frameType = 4")
        # These must outlive the run: Pythia does not keep their Python halves alive.
        matching = require("pythia8mc").CombineMatchingInput()
        user_hooks = [setup.hook()] if setup.hook else []
        if pythia.flag("JetMatching:merge"):
            matching.setHook(pythia)
        if setup.spectrum is not None and not lhe:
            check = functools.partial(
                check_decays, pythia=pythia, spectrum=setup.spectrum, commands=setup.commands
            )
            user_hooks.append(hooks.veto_invalid_particles(check, MAX_INVALID_FRACTION * events))
        for hook in user_hooks:
            pythia.addUserHooksPtr(hook)
        if not pythia.init():
            raise InputError(f"Pythia failed to start: {complaints()}")
        try:
            yield pythia
        except GenerationError as error:
            raise InputError(f"{error}: {complaints()}") from None


class GenerationError(RuntimeError):
    """Pythia started, but makes no usable events. `started` adds Pythia's own words."""


def generate(pythia: Any, events: int) -> tuple[Generated, Floats] | None:
    """Try this many events. Return those that succeed, and their weights with the nominal first."""
    batch = pythia.nextBatch(events)
    if len(batch) == 0:
        return None
    weights = batch["info", "weights"]
    if len(np.unique(ak.num(weights).to_numpy())) > 1:
        raise InputError("the events differ in their number of weights")
    offsets = np.asarray(batch["prt"].layout.offsets)
    flat = batch["prt"].layout.content
    pid, code, mother = (flat[name].data for name in ("id", "status", "mother1"))
    mother = mother + np.repeat(offsets[:-1], np.diff(offsets))

    last_copy = np.ones(len(pid), bool)
    last_copy[mother[pid[mother] == pid]] = False
    status = np.where(code > 0, STABLE, -code)
    status[mother[np.abs(code) >= _PYTHIA_DECAYS]] = DECAYED
    status[code == _PYTHIA_BEAM] = BEAM

    # A particle without a vertex was made at the origin: index -1 finds the appended zero.
    vertex, place = flat["vProd"].content, flat["vProd"].index.data
    position = (np.append(vertex[axis].data, 0.0)[place] for axis in ("px", "py", "pz"))
    momentum = (flat["p"][axis].data for axis in ("px", "py", "pz", "e"))
    columns = offsets, pid, status, last_copy, *momentum, flat["m"].data, *position
    ctau_mm = np.where(last_copy & (status != STABLE), flat["tau"].data, np.nan)
    species = find_species(pid, status == STABLE, ctau_mm, pythia.particleData)
    return Generated._make([*columns, species]), weights.to_numpy()


@functools.cache
def branching_ratio(parent: int, daughters: tuple[int, ...]) -> float:
    """Return the share of decays, in Pythia's particle table, to any of these first daughters."""
    pythia = configured([])
    entry = pythia.particleData.particleDataEntryPtr(parent)
    channels = [entry.channel(i) for i in range(entry.sizeChannels())]
    return float(sum(c.bRatio() for c in channels if abs(c.product(0)) in daughters))
