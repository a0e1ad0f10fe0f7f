"""The named processes of the gluino search (arXiv:1805.10730)."""

import functools
import re

from coffea_recast.simulation import hooks
from coffea_recast.simulation.pythia import Setup
from coffea_recast.simulation.sources import Process
from coffea_recast.taggers.errors import InputError

_QUARKS = {name: pid for pid, name in enumerate("duscbt", 1)}
# Enough for Pythia's constituent masses, so that a channel that passes is open.
_THRESHOLDS = {"d": 0.5, "u": 0.5, "s": 1.0, "c": 2.0, "b": 5.5, "t": 175.0}
_GLUINO, _NEUTRALINO, _NEUTRALINO2, _GLUON = 1000021, 1000022, 1000023, 21
_SQUARK_MASS = 5000.0
_INVISIBLE_MASS = 40.0
_MAX_ETA = {"wide": 2.5, "central": 0.1}
_ONE_CLEAN_JET = ("PartonLevel:ISR = off", "PartonLevel:MPI = off")
_BACKGROUND, _ISOLATED = {"role": "background"}, {"isolated": True}


def gluino(
    name: str, mass: float, neutralino_mass: float, quarks: str = "udsc", decay: str = "csb"
) -> Process:
    """Gluino pairs, each to two quarks and a neutralino, which decays to three quarks."""
    if not re.fullmatch("[duscbt]+", quarks) or len(set(quarks)) < len(quarks):
        raise InputError(f"the gluino's quarks are distinct letters of udscbt, not {quarks!r}")
    if mass >= _SQUARK_MASS:
        raise InputError(f"the gluino must be lighter than the squarks, at {_SQUARK_MASS:g} GeV")
    if mass <= neutralino_mass + 2 * max(_THRESHOLDS[quark] for quark in quarks):
        raise InputError(f"the gluino is too light to decay to this neutralino and {quarks} quarks")
    cascade = [(_NEUTRALINO, _QUARKS[quark], -_QUARKS[quark]) for quark in quarks]
    decays = _decay(_GLUINO, 1.0, cascade) + _rpv_decay(_NEUTRALINO, neutralino_mass, decay)
    setup = Setup(
        ("SUSY:gg2gluinogluino = on", "SUSY:qqbar2gluinogluino = on"),
        _spectrum({_GLUINO: mass, _NEUTRALINO: neutralino_mass}) + decays,
    )
    return Process(name, setup, {"gluino_mass": mass, "neutralino_mass": neutralino_mass})


def neutralino_jet(
    name: str, mass: float, min_pt: float, reach: str = "wide", decay: str = "csb"
) -> Process:
    """One neutralino jet against an invisible particle, with no ISR or MPI."""
    masses = {_NEUTRALINO: min(_INVISIBLE_MASS, mass / 2), _NEUTRALINO2: mass}
    decays = _decay(_NEUTRALINO, 0.0, []) + _rpv_decay(_NEUTRALINO2, mass, decay)
    commands = (
        "SUSY:qqbar2chi0chi0 = on",
        f"SUSY:idA = {_NEUTRALINO}",
        f"SUSY:idB = {_NEUTRALINO2}",
    )
    slha = _spectrum(masses) + decays
    setup = _single_jet(commands, slha, (_NEUTRALINO2,), min_pt, reach)
    return Process(name, setup, {"neutralino_mass": mass} | _ISOLATED)


def qcd_jet(name: str, min_pt: float, reach: str = "wide") -> Process:
    """One quark or gluon jet against an invisible Z, with no ISR or MPI."""
    commands = (
        *("WeakBosonAndParton:qg2gmZq = on", "WeakBosonAndParton:qqbar2gmZg = on"),
        *("WeakZ0:gmZmode = 2", "23:onMode = off", "23:onIfAny = 12"),
    )
    partons = (*_QUARKS.values(), _GLUON)
    return Process(name, _single_jet(commands, "", partons, min_pt, reach), _BACKGROUND | _ISOLATED)


def qcd(name: str, min_pt: float) -> Process:
    """Unweighted QCD scattering."""
    return Process(
        name, Setup(("HardQCD:all = on", f"PhaseSpace:pTHatMin = {min_pt}")), _BACKGROUND
    )


def multijet(name: str, min_pt: float = 600.0) -> Process:
    """Weighted QCD events in or near the gluino search's signal regions."""
    commands = (
        *qcd(name, min_pt).setup.commands,
        "PhaseSpace:bias2Selection = on",
        "PhaseSpace:bias2SelectionPow = 2.5",
        "PhaseSpace:bias2SelectionRef = 1000",
    )
    setup = Setup(commands, hook=hooks.many_jets)
    return Process(name, setup, _BACKGROUND, keep=hooks.near_signal_region)


def _single_jet(
    commands: tuple[str, ...], slha: str, pids: tuple[int, ...], min_pt: float, reach: str
) -> Setup:
    if reach not in _MAX_ETA:
        raise InputError(f"a single jet's reach is {' or '.join(_MAX_ETA)}, not {reach!r}")
    hook = functools.partial(hooks.within_eta, pids, _MAX_ETA[reach])
    return Setup((*commands, *_ONE_CLEAN_JET, f"PhaseSpace:pTHatMin = {min_pt}"), slha, hook)


def _rpv_decay(pid: int, mass: float, decay: str) -> str:
    """Return equal decays to triples such as `csb+uds`, and to their antiquarks."""
    channels = []
    for triple in decay.split("+"):
        ordered = "".join(sorted(triple, key=lambda quark: (quark not in "uct", "dsb".find(quark))))
        if not re.fullmatch("[uct](ds|db|sb)", ordered):
            raise InputError(
                f"a neutralino decays to one of u, c, t and two of d, s, b, not to {triple!r}"
            )
        if mass <= sum(_THRESHOLDS[quark] for quark in triple):
            raise InputError(f"the neutralino is too light to decay to {triple}")
        channels += [tuple(sign * _QUARKS[quark] for quark in ordered) for sign in (1, -1)]
    return _decay(pid, 1e-3, channels)


def _decay(
    pid: int, width: float, channels: list[tuple[int, ...]] | list[tuple[int, int, int]]
) -> str:
    rows = (f" {1 / len(channels)} 3 {' '.join(map(str, channel))}\n" for channel in channels)
    return f"DECAY {pid} {width}\n{''.join(rows)}"


def _spectrum(masses: dict[int, float]) -> str:
    """Return SLHA blocks with heavy squarks, and two light neutralinos that are higgsinos."""
    squarks = {base + i: _SQUARK_MASS for base in (1000000, 2000000) for i in _QUARKS.values()}
    half = 0.5**0.5
    mixing: dict[str, list[list[float]]] = {
        "NMIX": [[0, 0, half, half], [0, 0, half, -half], [1, 0, 0, 0], [0, 1, 0, 0]],
        **{name: [[1, 0], [0, 1]] for name in ("UMIX", "VMIX", "STOPMIX", "SBOTMIX", "STAUMIX")},
    }
    lines = ["BLOCK MODSEL", " 1 0", "BLOCK MASS"]
    lines += [f" {pid} {mass}" for pid, mass in (squarks | masses).items()]
    for name, rows in mixing.items():
        lines.append(f"BLOCK {name}")
        lines += [f" {i} {j} {x}" for i, row in enumerate(rows, 1) for j, x in enumerate(row, 1)]
    return "\n".join([*lines, "BLOCK MINPAR", " 3 10", "BLOCK HMIX", " 1 5000", " 2 10", ""])
