"""The shower settings that an LHE file needs: NLO matching, and merging of jet multiplicities."""

import re
import statistics
from dataclasses import dataclass, field
from typing import Any

from coffea_recast.simulation.commands import CommandFile, changes_default, find_command, get_name
from coffea_recast.simulation.lhe_format import LheEvent, LheHeader
from coffea_recast.simulation.pythia import get_configured
from coffea_recast.taggers.errors import InputError

_GLUON = 21
_SCHEMES = {1: "MLM", 3: "FxFx", 4: "UNLOPS"}  # by MadGraph's ickkw
_MERGING_SWITCHES = tuple(
    f"Merging:do{kind}Merging" for kind in ("", "KT", "MG", "PTLund", "CutBased", "Dynamic")
)
_MATCHING_GROUPS = ("jetmatching:", "merging:")
_QCUT_PER_XQCUT = 1.5  # MadGraph's default
_MAX_SCALE_SAMPLES = 1000
_START_AT_EVENT_SCALE = ("SpaceShower:pTmaxMatch = 1", "TimeShower:pTmaxMatch = 1")
# The shower that aMC@NLO's subtraction terms assume (Pythia manual, "aMC@NLO Matching").
_MC_AT_NLO = (
    *_START_AT_EVENT_SCALE,
    *(f"{kind}Shower:MEcorrections = off" for kind in ("Space", "Time")),
    *("TimeShower:globalRecoil = on", "TimeShower:limitPTmaxGlobal = on"),
    *("TimeShower:nMaxGlobalRecoil = 1", "TimeShower:globalRecoilMode = 2"),
    *("TimeShower:nMaxGlobalBranch = 1", "TimeShower:weightGluonToQuark = 1"),
)


@dataclass
class _Multiplicity:
    """The events with one core process and one number of light partons."""

    process_ids: set[int] = field(default_factory=set)
    scales: list[float] = field(default_factory=list)
    min_parton_pts: list[float] = field(default_factory=list)


class JetMultiplicities:
    """Counts the light partons of each event's hard process. Decay products do not count."""

    def __init__(self, header: LheHeader) -> None:
        self.max_flavor = int(header.get_run_card_number("maxjetflavor", 5))
        self.max_matched_count = 0
        self.has_negative_weights = False
        self._sqrt_s = header.sqrt_s
        self._by_core: dict[tuple[int, ...], dict[int, _Multiplicity]] = {}

    def add_event(self, event: LheEvent) -> None:
        """Record an event."""
        resonances = {index for index, p in enumerate(event.particles, 1) if p.status == 2}
        parton_pts, core = [], []
        for particle in event.particles:
            if particle.status in (1, 2) and particle.first_mother not in resonances:
                if particle.pdg_id == _GLUON or abs(particle.pdg_id) <= self.max_flavor:
                    parton_pts.append(particle.pt)
                else:
                    core.append(particle.pdg_id)
        multiplicities = self._by_core.setdefault(tuple(sorted(core)), {})
        entry = multiplicities.setdefault(len(parton_pts), _Multiplicity())
        entry.process_ids.add(event.process_id)
        if len(entry.scales) < _MAX_SCALE_SAMPLES:
            entry.scales.append(event.scale)
            entry.min_parton_pts.append(min(parton_pts, default=0))
        # MadGraph gives the collision energy as the scale of particles that are not to be matched.
        matched_count = sum(scale < 0.99 * self._sqrt_s for scale in event.clustering_scales)
        matched_count = matched_count if event.clustering_scales else len(parton_pts)
        self.max_matched_count = max(self.max_matched_count, matched_count)
        self.has_negative_weights |= event.weight < 0

    def list_overlaps(self) -> list[tuple[_Multiplicity, _Multiplicity]]:
        """Return the pairs of event groups that differ by one parton."""
        return [
            (entry, multiplicities[count + 1])
            for multiplicities in self._by_core.values()
            for count, entry in multiplicities.items()
            if count + 1 in multiplicities
        ]

    def get_range(self) -> int:
        """Return the largest number of additional partons for one core process."""
        return max(max(counts) - min(counts) for counts in self._by_core.values())


def get_scheme(pythia: Any) -> str | None:
    """Return the merging scheme that is switched on in Pythia, if any."""
    if pythia.flag("JetMatching:merge"):
        return "FxFx" if pythia.flag("JetMatching:doFxFx") else "MLM"
    return "CKKW-L" if any(map(pythia.flag, _MERGING_SWITCHES)) else None


def remove_unused_merging(user: CommandFile, scheme: str | None) -> tuple[str, ...]:
    """Return the commands without merging settings that `scheme` would ignore.

    MadGraph's card has entries for every scheme. In other files such a setting is an error.
    """
    used_group = {None: "", "CKKW-L": "merging:"}.get(scheme, "jetmatching:")
    unused_groups = tuple(group for group in _MATCHING_GROUPS if group != used_group)
    settings = get_configured(user.commands).settings
    commands = []
    for command in user.commands:
        name = get_name(command)
        is_switch = name in map(str.lower, ("JetMatching:merge", *_MERGING_SWITCHES))
        if not name.startswith(unused_groups):
            commands.append(command)
        elif changes_default(settings, name) and (is_switch or not user.is_madgraph_card):
            raise InputError(
                f"{command!r} would be ignored: it needs an LHE file, and its merging scheme alone"
                " switched on"
            )
    return tuple(commands)


def build_shower_commands(
    header: LheHeader, multiplicities: JetMultiplicities, user: CommandFile
) -> tuple[tuple[str, ...], str | None]:
    """Return the commands that shower this file correctly, and its perturbative order if known."""
    path = header.path
    shower = header.get_run_card_value("parton_shower")
    # aMC@NLO also writes leading-order files, which have no real emissions or subtraction terms.
    is_mc_at_nlo = bool(
        shower and (multiplicities.list_overlaps() or multiplicities.has_negative_weights)
    )
    if shower and shower.upper() != "PYTHIA8" and is_mc_at_nlo:
        raise InputError(
            f"{path} has MC@NLO subtraction terms for parton_shower = {shower}, which Pythia 8"
            " does not cancel: generate it with parton_shower = PYTHIA8, or shower it with"
            f" {shower} and give the HepMC file"
        )
    required_scheme = _get_required_scheme(header)
    scheme = get_scheme(get_configured(user.commands))
    defaults: tuple[str, ...] = ()
    if scheme is None and user.is_madgraph_card and required_scheme in ("MLM", "CKKW-L"):
        scheme = required_scheme
        defaults = _build_madgraph_switches(header, scheme)
    if required_scheme == "UNLOPS":
        raise InputError(
            f"{path} needs UNLOPS merging, which combines several Pythia runs: shower it with"
            " MadGraph, and give the HepMC file"
        )
    if required_scheme not in (None, scheme):
        raise InputError(
            f"{path} needs {required_scheme} jet matching, or its jet multiplicities are counted"
            " twice: give Pythia commands that set it up (JetMatching:... or Merging:...), or for"
            " leading order MadGraph's pythia8_card.dat, with --pythia"
        )
    commands = remove_unused_merging(user, scheme)

    is_powheg = not header.has_run_card and _is_powheg(header, multiplicities)
    if shower:
        defaults += _MC_AT_NLO
    elif is_powheg:
        defaults += _START_AT_EVENT_SCALE
    if scheme == "CKKW-L":
        defaults += _build_merging_defaults(header, multiplicities, commands)
    elif scheme:
        defaults += _build_matching_defaults(header, multiplicities, commands, scheme)
    elif not (shower or is_powheg):
        _validate_single_multiplicity(header, multiplicities)

    pythia = get_configured((*defaults, *commands))
    if scheme:
        _validate_merging(header, multiplicities, pythia, scheme)
    elif shower or is_powheg:
        for name in ("SpaceShower:pTmaxMatch", "TimeShower:pTmaxMatch"):
            if pythia.mode(name) != 1:
                raise InputError(
                    f"{path} has NLO events, whose shower must start at their scale: set {name} = 1"
                )
    order = "LO" if header.has_run_card and not shower else None
    if is_powheg or is_mc_at_nlo:
        order = "NLO"
    return (*defaults, *commands), order


def _get_required_scheme(header: LheHeader) -> str | None:
    ickkw = header.get_run_card_number("ickkw")
    if ickkw > 0:
        return _SCHEMES.get(int(ickkw), f"ickkw = {ickkw:g}")
    return "CKKW-L" if _get_merging_cut(header) > 0 else None


def _get_merging_cut(header: LheHeader) -> float:
    return max(map(header.get_run_card_number, ("ktdurham", "ptlund")))


def _is_powheg(header: LheHeader, multiplicities: JetMultiplicities) -> bool:
    """Return whether the header names POWHEG, or showers start below the first emission."""
    overlaps = multiplicities.list_overlaps()
    if re.search(rb"(?i)POWHEG", header.text):
        return True
    return bool(overlaps) and all(
        born.process_ids & real.process_ids
        and 0 < statistics.median(born.scales) <= 1.05 * statistics.median(real.min_parton_pts)
        and statistics.median(real.scales) <= 1.05 * statistics.median(real.min_parton_pts)
        for born, real in overlaps
    )


def _validate_single_multiplicity(header: LheHeader, multiplicities: JetMultiplicities) -> None:
    # MC@NLO events of other generators have n and n + 1 partons too, and negative weights.
    is_nlo = multiplicities.has_negative_weights and not header.has_run_card
    if multiplicities.list_overlaps() and not (is_nlo and multiplicities.get_range() == 1):
        raise InputError(
            f"{header.path} has several jet multiplicities without merging, so the shower would"
            " count jets twice: generate it with ickkw = 1 or ktdurham, or with one multiplicity"
        )


def _build_madgraph_switches(header: LheHeader, scheme: str) -> tuple[str, ...]:
    """Return the commands that MadGraph adds to pythia8_card.dat to switch the scheme on."""
    if scheme == "MLM":
        return ("JetMatching:merge = on",)
    kind = "KT" if header.get_run_card_number("ktdurham") > 0 else "PTLund"
    switch = f"Merging:do{kind}Merging = on"
    return (switch, *_START_AT_EVENT_SCALE, "SpaceShower:rapidityOrder = off")


def _build_matching_defaults(
    header: LheHeader, multiplicities: JetMultiplicities, commands: tuple[str, ...], scheme: str
) -> tuple[str, ...]:
    """Return MadGraph's values for MLM and FxFx. Pythia's own match jets in |eta| < 2.5 only."""
    pythia = get_configured(commands)
    qcut_command = find_command(commands, "JetMatching:qCut")
    if pythia.mode("JetMatching:scheme") != 1:
        return ()
    if find_command(commands, "JetMatching:setMad") and pythia.flag("JetMatching:setMad"):
        # Pythia then takes qCut, and whether to match at all, from the run card.
        if qcut_command or scheme == "FxFx" or header.get_run_card_number("ickkw") != 1:
            raise InputError("JetMatching:setMad = on would overwrite the other matching settings")
        qcut = header.get_run_card_number("xqcut")
    else:
        qcut = _QCUT_PER_XQCUT * header.get_run_card_number("xqcut")
    if not (qcut_command or qcut > 0):
        raise InputError(f"{scheme} matching of {header.path} needs a value for JetMatching:qCut")
    values = {
        "setMad": "off",
        "qCut": qcut,
        "nJetMax": multiplicities.max_matched_count - (scheme == "FxFx"),  # FxFx counts Born jets
        "nQmatch": multiplicities.max_flavor,
        "coneRadius": 1.0,
        "etaJetMax": 1000.0,
    }
    if scheme == "FxFx":
        values["qCutME"] = header.get_run_card_number("ptj", pythia.parm("JetMatching:qCutME"))
    defaults = tuple(f"JetMatching:{name} = {value}" for name, value in values.items())
    if scheme == "MLM":
        defaults += ("Beams:setProductionScalesFromLHEF = on",)
    return defaults


def _build_merging_defaults(
    header: LheHeader, multiplicities: JetMultiplicities, commands: tuple[str, ...]
) -> tuple[str, ...]:
    """Return the CKKW-L values that follow from the run card and the events."""
    if not find_command(commands, "Merging:Process"):
        raise InputError(
            f"CKKW-L merging of {header.path} needs its core process: set Merging:Process, for"
            " example to pp>e+e-"
        )
    core_jet_count = get_configured(commands).word("Merging:Process").partition(">")[2].count("j")
    extra_jet_count = multiplicities.max_matched_count - core_jet_count
    values = {
        "TMS": max(_get_merging_cut(header), 0),
        "nJetMax": max(extra_jet_count, multiplicities.get_range()),
        "nQuarksMerge": multiplicities.max_flavor,
    }
    if distance_parameter := header.get_run_card_number("dparameter"):
        values["Dparameter"] = distance_parameter
    return tuple(f"Merging:{name} = {value}" for name, value in values.items())


def _validate_merging(
    header: LheHeader, multiplicities: JetMultiplicities, pythia: Any, scheme: str
) -> None:
    """Raise InputError if the merging scale or the highest multiplicity contradicts the file."""
    if scheme == "CKKW-L":
        group, scale_name, cut = "Merging", "Merging:TMS", _get_merging_cut(header)
    else:
        cut = header.get_run_card_number("ptj" if scheme == "FxFx" else "xqcut")
        group, scale_name = "JetMatching", "JetMatching:qCut"
    scale = pythia.parm(scale_name)
    uses_scale = pythia.mode("JetMatching:scheme") == 1 and not pythia.flag(
        "Merging:doCutBasedMerging"
    )
    if uses_scale and (scale < cut or scale <= 0):
        raise InputError(
            f"{scale_name} = {scale:g} must be positive, and at least the cut of {cut:g} GeV with"
            f" which {header.path} was generated"
        )
    extra_jet_count = multiplicities.get_range() - (scheme == "FxFx")
    if 0 <= (max_jet_count := pythia.mode(f"{group}:nJetMax")) < extra_jet_count:
        raise InputError(
            f"{group}:nJetMax = {max_jet_count}, but {header.path} has up to {extra_jet_count}"
            " additional jets"
        )
