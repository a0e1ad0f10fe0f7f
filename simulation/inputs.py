"""From what a user names, processes or files, to sources of events."""

import contextlib
import dataclasses
import filecmp
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from coffea_recast.gluino_cross_sections import DEFAULT_ORDER, gluino_xsec_pb
from coffea_recast.simulation import catalogue, streams
from coffea_recast.simulation.commands import CommandFile, find_command, read_command_file
from coffea_recast.simulation.decays import describe_forced_decay, validate_overrides
from coffea_recast.simulation.hepmc import open_hepmc
from coffea_recast.simulation.lhe import open_lhe
from coffea_recast.simulation.matching import remove_unused_merging
from coffea_recast.simulation.pythia import Setup, add_spectrum, get_configured
from coffea_recast.simulation.slha import Spectrum, parse_spectrum
from coffea_recast.simulation.slha_cross_sections import apply_slha_cross_sections
from coffea_recast.simulation.sources import PYTHIA_LO, Process, Source
from coffea_recast.taggers.errors import InputError

DEFAULT_SQRT_S = 13000.0

_SUFFIXES = re.compile(r"(?i)(\.(lhe|lhef|hepmc[23]?|cmnd|slha|spc|dat|txt|gz|bz2|xz|zst))+$")
_SLHA = re.compile(r"(?i)\s*BLOCK\s+\w+")
_COMMAND = re.compile(r"\s*[\"']?\w[^\s=]*:")
# Commands of these groups leave the hard process, its decays and its cuts as they are.
_SAME_PROCESS = re.compile(
    r"(?i)(Beams:eCM|BeamRemnants|Check|ColourReconnection|HadronLevel|Init|Multiparton|Next"
    r"|PDF|ParticleDecays|PartonLevel|Print|SpaceShower|Stat|String|TimeShower|Tune)"
)
# These also leave the cross section of each final state as it is.
_SAME_FINAL_STATES = re.compile(r"(?i)SUSY:|SLHA:(verbose|allowUserOverride|minMassSM)|Sigma")
_BEAM_SETTINGS = {1: "eCM", 2: "e[AB]", 3: "p[xyz][AB]"}  # by Beams:frameType


def read_sources(
    inputs: Sequence[str],
    *,
    pythia: Path | None = None,
    sqrt_s: float | None = None,
    nominal_weight: str | None = None,
) -> list[Source]:
    """Check the inputs, and return a source for each sample that they name.

    Args:
        inputs: Named processes or grids of them, and paths of LHE, HepMC, SLHA or Pythia files.
        pythia: A file of Pythia commands, read after all others.
        sqrt_s: The collision energy in GeV, where Pythia makes the hard process. By default 13 TeV.
        nominal_weight: The name of a HepMC file's nominal weight, where it is not a usual one.
    """
    user = read_command_file(pythia) if pythia else CommandFile()
    paths = [Path(text) for text in inputs if Path(text).is_file()]
    lhe_path = user.lhe_path
    if lhe_path and lhe_path.is_file() and not any(filecmp.cmp(lhe_path, path) for path in paths):
        raise InputError(f"{pythia} names the event file {lhe_path}, which is not an input")
    found: list[Source] = []
    for text in inputs:
        path = Path(text)
        kind = streams.event_format(path) if path in paths else None
        if kind and sqrt_s is not None:
            raise InputError(f"{path} has its own beam energy, which --sqrt-s cannot change")
        if kind == "hepmc" and pythia:
            raise InputError(f"{path} is already showered, so Pythia commands cannot act on it")
        if kind != "hepmc" and nominal_weight is not None:
            raise InputError(f"--nominal-weight is for HepMC files, and {text} is not one")
        if kind == "hepmc":
            found.append(open_hepmc(path, _name(path, paths), nominal_weight))
        elif kind == "lhe":
            found.append(open_lhe(path, _name(path, paths), user))
        elif user.reads_lhe:
            raise InputError(f"{pythia} has commands for an LHE file, and {text} is not one")
        else:
            processes = [_model(path, paths, user)] if path in paths else catalogue.named(text)
            found += [_completed(process, user, sqrt_s) for process in processes]
    name, count = Counter(source.name for source in found).most_common(1)[0]
    if count > 1:
        raise InputError(f"the sample {name} is named twice")
    return found


def _name(path: Path, others: Sequence[Path]) -> str:
    """Return the file's stem, after as many of its folders as tell it from the other files."""

    def spelled(file: Path, depth: int) -> str:
        stem = _SUFFIXES.sub("", "_".join(file.absolute().parts[-depth:]))
        return re.sub(r"[^\w.+-]", "_", stem).lstrip(".") or "sample"

    for depth in range(1, len(path.absolute().parts)):
        if sum(spelled(other, depth) == spelled(path, depth) for other in others) == 1:
            return spelled(path, depth)
    return spelled(path, 1)


def _model(path: Path, paths: Sequence[Path], user: CommandFile) -> Process:
    """Return the process of an SLHA spectrum or a Pythia command file."""
    start = next(streams.blocks(path), b"").decode("utf-8-sig", errors="replace")
    lines = [] if "\0" in start else start.splitlines()
    if any(map(_SLHA.match, lines)):
        commands = () if find_command(user.commands, r"SUSY:(?!id).*") else ("SUSY:all = on",)
        spectrum = parse_spectrum(streams.read_text(path), str(path))
        return Process(_name(path, paths), Setup(commands, spectrum=spectrum))
    if not any(map(_COMMAND.match, lines)):
        raise InputError(f"{path} is not an LHE, HepMC, SLHA or Pythia command file")
    model = read_command_file(path)
    # Every part of a sample would read the same events from such a file.
    if model.reads_lhe:
        raise InputError(
            f"{path}: give the event file as the input, and these commands with --pythia"
        )
    setup = Setup(remove_unused_merging(model, None), spectrum=model.spectrum or Spectrum())
    return Process(_name(path, paths), setup)


def _completed(process: Process, user: CommandFile, sqrt_s: float | None) -> Process:
    """Return the process with the user's commands, its energy and its best cross section."""
    setup = process.setup
    if user.spectrum and (setup.slha or setup.spectrum not in (None, Spectrum())):
        raise InputError(f"{process.name} has its own spectrum, and the commands name another")
    user_commands = remove_unused_merging(user, None) if user.commands else ()
    energy = () if sqrt_s is None else (f"Beams:eCM = {sqrt_s}",)
    commands = (*setup.commands, *user_commands, *energy)
    setup = dataclasses.replace(setup, commands=(f"Beams:eCM = {DEFAULT_SQRT_S}", *commands))
    spectrum = user.spectrum or setup.spectrum
    if spectrum is not None or user_commands:
        _validate_beams(commands)
    if spectrum is not None:
        setup = add_spectrum(setup, spectrum.enable_susy())
    elif user_commands and not get_configured(commands).flag("SLHA:allowUserOverride"):
        validate_overrides(user_commands, parse_spectrum(setup.slha, process.name))

    metadata = {"xsec_source": PYTHIA_LO, "xsec_order": "LO"} | process.metadata
    if user.spectrum or not all(map(_SAME_PROCESS.match, user_commands)):
        # Masses and shares would be used to normalise a sample that they may no longer describe.
        metadata = {k: v for k, v in metadata.items() if k == "role" or k.startswith("xsec")}
    process = dataclasses.replace(process, setup=setup, metadata=metadata)
    if (spectrum is not None or user_commands) and (
        reason := describe_forced_decay(commands, get_configured(commands).particleData)
    ):
        role = {key: value for key, value in metadata.items() if key == "role"}
        return dataclasses.replace(
            process, metadata=role | {"xsec_pb": None, "xsec_reason": reason}
        )
    if "gluino_mass" in metadata:
        return _apply_gluino_table(process)
    if all(_SAME_PROCESS.match(c) or _SAME_FINAL_STATES.match(c) for c in commands):
        return apply_slha_cross_sections(process)
    return process


def _validate_beams(commands: tuple[str, ...]) -> None:
    """Raise InputError for a beam energy or momentum that Beams:frameType makes Pythia ignore."""
    active_type = get_configured(commands).mode("Beams:frameType")
    for frame_type, names in _BEAM_SETTINGS.items():
        if frame_type != active_type and (command := find_command(commands, f"Beams:{names}")):
            raise InputError(
                f"{command!r} would be ignored: it needs Beams:frameType = {frame_type}"
            )


def _apply_gluino_table(process: Process) -> Process:
    """Replace Pythia's leading-order gluino cross section, wherever the tables have one."""
    sqrt_s = get_configured(process.setup.commands).parm("Beams:eCM")
    with contextlib.suppress(InputError):
        xsec_pb = gluino_xsec_pb(process.metadata["gluino_mass"], sqrt_s=sqrt_s)
        tabulated = {"xsec_pb": xsec_pb, "xsec_source": DEFAULT_ORDER, "xsec_order": DEFAULT_ORDER}
        return dataclasses.replace(process, metadata=process.metadata | tabulated)
    return process
