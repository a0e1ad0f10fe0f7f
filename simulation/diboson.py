"""The named processes of the semileptonic diboson search (arXiv:2004.14636)."""

import functools

from coffea_recast.simulation import hooks
from coffea_recast.simulation.pythia import Setup, branching_ratio
from coffea_recast.simulation.sources import Process
from coffea_recast.taggers.errors import InputError

_BOSONS = {"Z": 23, "W": 24}
_PRODUCTS = {"qq": (1, 2, 3, 4, 5), "ll": (11, 13, 15), "lv": (11, 13, 15), "vv": (12, 14, 16)}
_PRODUCTS["emu"] = (11, 13)
_NO_TAUS = "-emu"
_NEUTRAL_DECAYS = {"llqq": "ZZ", "lvqq": "WW", "vvqq": "ZZ"}
_NEUTRAL_SHARES = {"WW": 2 / 3, "ZZ": 1 / 3}  # of longitudinal bosons, far above threshold
_KINDS = {
    "ggf": ("scalar", "ggF"),
    "vbf": ("scalar", "VBF"),
    "wprime": ("wprime", "DY"),
    "zprime": ("zprime", "DY"),
    "graviton": ("graviton", "ggF"),
}
_SCALAR, _ZPRIME, _WPRIME, _GRAVITON = 35, 32, 34, 5100039
_MASS_WINDOW = 0.2  # without one, parton luminosity fills a long tail at low mass
_MIN_MASS = 250.0
_SCALAR_WIDTH = 4.0
_GRAVITON_RELATIVE_WIDTH = 0.06
# A forced width rescales the couplings, so that Pythia's cross section belongs to no model.
_NO_CROSS_SECTION = {"xsec_pb": None, "xsec_source": None, "xsec_order": None}


def ggf(name: str, mass: float, channel: str = "llqq") -> Process:
    """A narrow scalar from gluon fusion."""
    return _scalar(name, mass, channel, ("HiggsBSM:gg2H2 = on",))


def vbf(name: str, mass: float, channel: str = "llqq") -> Process:
    """A narrow scalar from vector-boson fusion."""
    fusion = ("HiggsBSM:ff2H2ff(t:WW) = on", "HiggsBSM:ff2H2ff(t:ZZ) = on")
    return _scalar(name, mass, channel, (*fusion, "SpaceShower:dipoleRecoil = on"))


def wprime(name: str, mass: float, channel: str = "lvqq") -> Process:
    """A Drell-Yan W' of the extended gauge model, to WZ."""
    commands = ("NewGaugeBoson:ffbar2Wprime = on", "Wprime:coup2WZ = 1")
    return _resonance(name, _WPRIME, mass, channel, dict.fromkeys(_NEUTRAL_DECAYS, "WZ"), commands)


def zprime(name: str, mass: float, channel: str = "lvqq") -> Process:
    """A Drell-Yan Z' of the extended gauge model, to WW."""
    commands = ("NewGaugeBoson:ffbar2gmZZprime = on", "Zprime:gmZmode = 3", "Zprime:coup2WW = 1")
    return _resonance(name, _ZPRIME, mass, channel, {"lvqq": "WW"}, commands)


def graviton(name: str, mass: float, channel: str = "llqq") -> Process:
    """A bulk graviton from gluon fusion, to longitudinal bosons."""
    commands = ("ExtraDimensionsG*:gg2G* = on", "ExtraDimensionsG*:SMinBulk = on")
    width = _GRAVITON_RELATIVE_WIDTH * mass
    return _resonance(name, _GRAVITON, mass, channel, _NEUTRAL_DECAYS, commands, width=width)


def wjets(name: str, min_pt: float = 50.0) -> Process:
    """W + jets, the W to any lepton."""
    production = ("WeakBosonAndParton:qg2Wq = on", "WeakBosonAndParton:qqbar2Wg = on")
    commands = (*production, *_only("W", "lv"), f"PhaseSpace:pTHatMin = {min_pt}")
    return _background(name, "wjets", commands)


def zjets(name: str, min_pt: float = 50.0, decay: str = "ll") -> Process:
    """Z + jets, the Z to charged leptons (ll) or neutrinos (vv)."""
    if decay not in ("ll", "vv"):
        raise InputError(f"the Z decays to ll or vv, not {decay!r}")
    production = ("WeakBosonAndParton:qg2gmZq = on", "WeakBosonAndParton:qqbar2gmZg = on")
    cuts = ("23:mMin = 40", f"PhaseSpace:pTHatMin = {min_pt}")
    return _background(name, "zjets", (*production, *_only("Z", decay), *cuts))


def ttbar(name: str, decays: str = "all") -> Process:
    """Top pairs, with all decays or with at least one leptonic W."""
    return _background(name, "top", ("Top:gg2ttbar = on", "Top:qqbar2ttbar = on"), decays)


def diboson(name: str, decays: str = "all") -> Process:
    """WW, WZ and ZZ, with all decays or with at least one leptonic boson."""
    return _background(name, "other", ("WeakDoubleBoson:all = on", "23:mMin = 40"), decays)


def _background(name: str, kind: str, commands: tuple[str, ...], decays: str = "all") -> Process:
    if decays not in ("all", "leptonic"):
        raise InputError(f"the decays are all or leptonic, not {decays!r}")
    hook = functools.partial(hooks.filled_tail, leptonic=decays == "leptonic")
    return Process(
        name, Setup(commands, hook=hook), {"role": "background", "background_type": kind}
    )


def _only(boson: str, *decays: str) -> tuple[str, str]:
    products = " ".join(str(pid) for decay in decays for pid in _PRODUCTS[decay])
    return f"{_BOSONS[boson]}:onMode = off", f"{_BOSONS[boson]}:onIfAny = {products}"


def _scalar(name: str, mass: float, channel: str, production: tuple[str, ...]) -> Process:
    commands = (*production, "Higgs:useBSM = on", "HiggsH2:coup2W = 1", "HiggsH2:coup2Z = 1")
    return _resonance(name, _SCALAR, mass, channel, _NEUTRAL_DECAYS, commands, width=_SCALAR_WIDTH)


def _resonance(
    name: str,
    pid: int,
    mass: float,
    channel: str,
    decays: dict[str, str],
    production: tuple[str, ...],
    *,
    width: float | None = None,
) -> Process:
    given, channel = channel, channel.removesuffix(_NO_TAUS)
    if channel not in decays or given == "vvqq" + _NO_TAUS:
        raise InputError(f"the channel is {' or '.join(decays)}, not {given!r}")
    if mass < _MIN_MASS:
        raise InputError(f"the mass must be at least {_MIN_MASS:g} GeV")
    pair, leptons = decays[channel], channel[:2]
    leptonic = "W" if leptons == "lv" else "Z"
    leptons = leptons if given == channel else "emu"
    hadronic = pair.replace(leptonic, "", 1)
    alike = leptonic == hadronic
    commands = (
        *production,
        f"{pid}:m0 = {mass}",
        f"{pid}:mMin = {mass * (1 - _MASS_WINDOW)}",
        f"{pid}:mMax = {mass * (1 + _MASS_WINDOW)}",
        *((f"{pid}:mWidth = {width}", f"{pid}:doForceWidth = on") if width else ()),
        f"{pid}:onMode = off",
        f"{pid}:onIfMatch = {_BOSONS[leptonic]} {_BOSONS[hadronic]}",
        "WeakZ0:gmZmode = 2",
        *(_only(leptonic, leptons, "qq") if alike else _only(leptonic, leptons)),
        *(() if alike else _only(hadronic, "qq")),
    )
    fraction = (1 + alike) * branching_ratio(_BOSONS[leptonic], _PRODUCTS[leptons])
    fraction *= branching_ratio(_BOSONS[hadronic], _PRODUCTS["qq"])
    metadata = {"mass": mass, "decay": pair, "branching_fraction": fraction}
    resonance, made_by = _KINDS[name.partition("_")[0]]
    metadata |= {"resonance": resonance, "production": made_by, "final_state": channel}
    metadata |= {"decay_share": _NEUTRAL_SHARES[pair]} if decays is _NEUTRAL_DECAYS else {}
    # Pythia makes the graviton's bosons longitudinal, but lets them decay isotropically.
    hook = functools.partial(hooks.boson_pair, one_hadronic=alike, polarise=pid == _GRAVITON)
    setup = Setup(commands, hook=hook)
    return Process(name, setup, metadata | (_NO_CROSS_SECTION if width else {}))
