"""Making Pythia use a spectrum's particle data, and checking how it will decay each particle."""

import dataclasses
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from coffea_recast.simulation.slha import QuantumNumbers, Spectrum, is_sparticle
from coffea_recast.simulation.species import (
    MAX_PROMPT_CTAU_MM,
    MIN_STABLE_CTAU_MM,
    get_default_pythia,
    is_standard_model,
)
from coffea_recast.taggers.errors import InputError

_HBAR_C_GEV_MM = 1.97327e-13
_COLOR_TYPES = {1: 0, 3: 1, -3: -1, 8: 2, 6: 3, -6: -3}  # Pythia's, by SU(3) representation
_NEUTRALINO, _GRAVITINO = 1000022, 1000039
_TOP, _HIGGS = 6, 25
_MIN_RECOMMENDED_ID = 1_000_000
_MAX_BRANCHING_ERROR = 0.02
_MIN_CHECKED_FRACTION = 1e-3
MAX_INVALID_FRACTION = 0.01
"""Of the events: rarer particles, such as decoupled squarks, need no valid decay table."""
_PARTICLE_COMMAND = re.compile(r"(\d+):(?:\d+:)?(\w+)")
_MASS_PROPERTIES = ("m0", "all", "new")
_WIDTH_PROPERTIES = ("mwidth", "tau0", "maydecay", "all", "new")
_CHANNEL_PROPERTIES = re.compile(r"on\w+|off\w+|addchannel|bratio|memode|products|rescalebr")


def adapt_spectrum(spectrum: Spectrum, pythia: Any) -> tuple[Spectrum, tuple[str, ...]]:
    """Return the spectrum that Pythia is to read, and commands that make it use all of it.

    Pythia ignores QNUMBERS for the ids that it knows, and masses and decays for some ids below a
    million. `pythia` has read the user's commands.
    """
    table = get_default_pythia().particleData
    commands = []
    for pdg_id, numbers in spectrum.quantum_numbers.items():
        if table.isParticle(pdg_id) and not is_standard_model(pdg_id):
            commands += _redefine_particle(pdg_id, numbers, table)
    commands += [
        f"{pdg_id}:m0 = {mass}"
        for pdg_id, mass in spectrum.masses.items()
        if pdg_id < _MIN_RECOMMENDED_ID and table.isParticle(pdg_id)
        if _is_model_dependent(pdg_id) and mass > 0
    ]
    # The threshold is meant to protect Standard Model particles, but it affects light new ones too.
    min_mass = pythia.parm("SLHA:minMassSM")
    decays = {
        pdg_id: decay_table
        for pdg_id, decay_table in spectrum.decays.items()
        if pythia.flag("SLHA:useDecayTable")
        # Cards for NLO runs give undecayed top quarks and Higgs bosons a width of 0.
        if not is_standard_model(pdg_id) or (table.m0(pdg_id) >= min_mass and decay_table.width)
    }
    return dataclasses.replace(spectrum, decays=decays), tuple(commands)


def has_displaced_decays(spectrum: Spectrum) -> bool:
    """Return whether a new particle's width is too small for a prompt decay."""
    return any(
        0 < (table.width or 0) < _HBAR_C_GEV_MM / MAX_PROMPT_CTAU_MM
        for pdg_id, table in spectrum.decays.items()
        if not is_standard_model(pdg_id)
    )


def describe_forced_decay(commands: Sequence[str], table: Any) -> str | None:
    """Return why there is no cross section, if `commands` disable decays of a tau or a hadron.

    Pythia scales the cross section for the disabled channels of resonances only. `table` is the
    `ParticleData` of a Pythia that has read `commands`.
    """
    for match in filter(None, map(_PARTICLE_COMMAND.match, commands)):
        pdg_id = int(match[1])
        if not is_standard_model(pdg_id) or table.isResonance(pdg_id):
            continue
        entry = table.particleDataEntryPtr(pdg_id)
        default = get_default_pythia().particleData.particleDataEntryPtr(pdg_id)
        if entry.mayDecay() and _sum_enabled_fractions(entry) < _sum_enabled_fractions(default):
            return f"Pythia does not scale it for the disabled decay channels of {entry.name()}"
    return None


def _sum_enabled_fractions(entry: Any) -> float:
    """Return the fraction of decays that are enabled for both particle and antiparticle."""
    channels = [entry.channel(index) for index in range(entry.sizeChannels())]
    enabled = sum(channel.bRatio() for channel in channels if channel.onMode() == 1)
    return float(enabled / (sum(channel.bRatio() for channel in channels) or 1))


def _redefine_particle(pdg_id: int, numbers: QuantumNumbers, table: Any) -> list[str]:
    if numbers.color_dimension not in _COLOR_TYPES:
        raise InputError(f"Pythia has no colour representation {numbers.color_dimension}")
    three_charge = round(numbers.three_charge)
    color_type = _COLOR_TYPES[numbers.color_dimension]
    known = table.chargeType(pdg_id), table.colType(pdg_id), table.hasAnti(pdg_id)
    if known == (three_charge, color_type, numbers.has_antiparticle):
        return []
    antiname = f"{numbers.name}bar" if numbers.has_antiparticle else "void"
    properties = numbers.name, antiname, numbers.spin_states, three_charge, color_type
    return [f"{pdg_id}:new = {' '.join(map(str, properties))}"]


def validate_overrides(commands: Sequence[str], spectrum: Spectrum) -> None:
    """Raise InputError for a particle command that `spectrum`, read later, would overwrite."""
    masses = spectrum.masses
    for command in commands:
        if not (match := _PARTICLE_COMMAND.match(command)):
            continue
        pdg_id = int(match[1])
        name = match[2].lower()
        decay_table = spectrum.decays.get(pdg_id)
        has_mass = pdg_id in masses and pdg_id > _HIGGS  # `adapt_spectrum` sets the others
        has_channels = decay_table and (decay_table.channels or decay_table.width == 0)
        if (
            (has_mass and name in _MASS_PROPERTIES)
            or (decay_table and name in ("mwidth", "tau0"))
            or (has_channels and (name in _WIDTH_PROPERTIES or _CHANNEL_PROPERTIES.fullmatch(name)))
        ):
            raise InputError(
                f"the spectrum would overwrite {command!r}: change the spectrum, or add"
                " SLHA:allowUserOverride = on"
            )


def validate_decay_chains(
    pdg_ids: Iterable[int], pythia: Any, spectrum: Spectrum, commands: Sequence[str]
) -> None:
    """Raise InputError if `check_decays` fails for these particles or their usual descendants."""
    probabilities = dict.fromkeys(map(abs, pdg_ids), 1.0)
    pending = sorted(probabilities)
    while pending:
        pdg_id = pending.pop()
        if problem := check_decays(pdg_id, pythia, spectrum, commands):
            raise InputError(problem)
        if not _is_model_dependent(pdg_id):
            continue
        daughter_fractions: dict[int, float] = defaultdict(float)
        for channel in _get_open_channels(pythia.particleData.particleDataEntryPtr(pdg_id)):
            for daughter in {abs(channel.product(i)) for i in range(channel.multiplicity())}:
                daughter_fractions[daughter] += channel.bRatio()
        for daughter, fraction in daughter_fractions.items():
            probability = probabilities[pdg_id] * min(fraction, 1)
            if probability > probabilities.get(daughter, MAX_INVALID_FRACTION):
                probabilities[daughter] = probability
                pending.append(daughter)


def check_decays(
    pdg_id: int, pythia: Any, spectrum: Spectrum, commands: Sequence[str]
) -> str | None:
    """Return why the initialised `pythia` would not decay a particle as intended, or None."""
    if not _is_model_dependent(pdg_id):
        return None
    if not pythia.particleData.isParticle(pdg_id):
        return f"Pythia does not know PDG id {pdg_id}: add a QNUMBERS block for it to the spectrum"
    entry = pythia.particleData.particleDataEntryPtr(pdg_id)
    channels = _get_open_channels(entry)
    matches = filter(None, map(_PARTICLE_COMMAND.match, commands))
    user_properties = {match[2].lower() for match in matches if int(match[1]) == pdg_id}
    problem = None if user_properties - {"m0"} else _check_decay_table(entry, channels, spectrum)
    problem = problem or _check_products(entry, channels, pythia.particleData)
    mass = spectrum.masses.get(pdg_id) or entry.m0()
    if not (user_properties or math.isclose(entry.m0(), mass, rel_tol=1e-4)):
        problem = f"did not get its mass of {mass:g} GeV, because Pythia rejects the spectrum"
    if entry.colType() and not (problem or channels or pythia.flag("RHadrons:allow")):
        problem = (
            "is stable and coloured, so no search for prompt decays applies: give it a decay"
            " table, or set RHadrons:allow = on to simulate R-hadrons"
        )
    return problem and f"{entry.name()} (PDG id {pdg_id}) {problem}"


def _is_model_dependent(pdg_id: int) -> bool:
    return pdg_id in (_TOP, _HIGGS) or not is_standard_model(pdg_id)


def _get_open_channels(entry: Any) -> list[Any]:
    channels = map(entry.channel, range(entry.sizeChannels() if entry.mayDecay() else 0))
    return [channel for channel in channels if channel.onMode() > 0 and channel.bRatio() > 0]


def _check_products(entry: Any, open_channels: list[Any], table: Any) -> str | None:
    """Return a channel whose events Pythia would discard, lowering the cross section, or None."""
    for channel in open_channels:
        products = [channel.product(index) for index in range(channel.multiplicity())]
        if channel.bRatio() < _MIN_CHECKED_FRACTION:
            continue
        if not all(map(table.isParticle, products)):
            return f"decays to {products}, not all of which Pythia knows: check signs and QNUMBERS"
        if sum(map(table.chargeType, products)) != entry.chargeType():
            return f"decays to {products}, which violates charge conservation"
    return None


def _check_decay_table(entry: Any, open_channels: list[Any], spectrum: Spectrum) -> str | None:
    """Return what is wrong with a particle's entry in the spectrum, or None."""
    pdg_id = entry.id()
    sparticle_masses = {key: mass for key, mass in spectrum.masses.items() if is_sparticle(key)}
    if sparticle_masses and is_sparticle(pdg_id) and pdg_id not in (*sparticle_masses, _GRAVITINO):
        return "is produced, but has no entry in the spectrum's MASS block"
    missing = "has no decay table: add its DECAY block with branching fractions"
    if pdg_id not in spectrum.decays:
        if open_channels:
            return None
        # Without masses, only the first neutralino is taken for the lightest superpartner.
        lightest_id = min(sparticle_masses, key=sparticle_masses.__getitem__, default=_NEUTRALINO)
        is_lightest = pdg_id == lightest_id or entry.m0() == sparticle_masses.get(lightest_id)
        is_unstable = (
            is_sparticle(pdg_id)
            and pdg_id != _GRAVITINO
            and (spectrum.violates_r_parity or not is_lightest)
        )
        if is_unstable or entry.colType() or (entry.chargeType() and spectrum.blocks):
            return f"{missing}, or with a width of 0 if it is stable"
        return None

    width, channels = spectrum.decays[pdg_id]
    if width is not None and width < _HBAR_C_GEV_MM / MIN_STABLE_CTAU_MM:
        return None
    if width is None or not channels:
        # The branching fractions in Pythia's own table belong to another model.
        return None if is_standard_model(pdg_id) else f"{missing} (MadGraph's compute_widths does)"
    total = sum(abs(fraction) for fraction, _ in channels)
    if abs(total - 1) > _MAX_BRANCHING_ERROR:
        return f"has branching fractions that sum to {total:.3g}, not 1"
    # Pythia switches off channels without phase space, and lowers the cross section accordingly.
    expected_fraction = sum(max(fraction, 0) for fraction, _ in channels) / total
    open_fraction = sum(channel.bRatio() for channel in open_channels)
    if open_fraction < expected_fraction - _MAX_BRANCHING_ERROR or not open_channels:
        return "has decay channels that its mass does not allow"
    return None
