"""Normalising Pythia's SUSY processes to the XSECTION blocks of their spectrum."""

import dataclasses
import functools
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from coffea_recast.simulation.isolation import run_isolated
from coffea_recast.simulation.pythia import PB_PER_MB, Setup, get_configured, started
from coffea_recast.simulation.records import FIRST_OUTGOING, Generated
from coffea_recast.simulation.slha import CrossSection
from coffea_recast.simulation.sources import Process
from coffea_recast.simulation.species import get_default_pythia
from coffea_recast.taggers.compiled import Floats

_ORDERS = ("LO", "NLO", "NLO+NLL")
_PROTONS = (2212, 2212)
_GLUINO = 1000021
_SQUARKS = frozenset([*range(1000001, 1000007), *range(2000001, 2000007)])
_CALIBRATION_EVENTS = 5000
_NEGLIGIBLE_FRACTION = 0.01

type _FinalState = tuple[int, ...]


def apply_slha_cross_sections(process: Process) -> Process:
    """Return the process with the highest-order cross section of each final state.

    Events are weighted by their final state's K factor. Final states without an XSECTION block
    stay at leading order, and are left out of the total if they add less than 1% to it.
    """
    spectrum = process.setup.spectrum
    if spectrum is None or not spectrum.cross_sections:
        return process
    if any(fraction < 0 for table in spectrum.decays.values() for fraction, _ in table.channels):
        return process  # XSECTION is inclusive, and these events have only some decays
    pythia = get_configured(process.setup.commands)
    entries = (e for e in spectrum.cross_sections if _has_all_initial_states(pythia, e.final_state))
    tabulated = _select_cross_sections(entries, pythia.parm("Beams:eCM"))
    if not tabulated:
        return process
    leading_order = run_isolated(lambda _callback: _measure_cross_sections(process.setup))
    xsecs_pb = {
        state: sum(entry.xsec_pb for entry in tabulated[state]) if state in tabulated else xsec_pb
        for state, xsec_pb in leading_order.items()
    }
    listed_pb = sum(xsec_pb for state, xsec_pb in xsecs_pb.items() if state in tabulated)
    total_pb = sum(xsecs_pb.values())
    if not listed_pb > 0:
        return process
    source = "the spectrum's XSECTION blocks"
    pb_by_order = defaultdict[int, float](float)
    for state, xsec_pb in xsecs_pb.items():
        pb_by_order[min((entry.qcd_order for entry in tabulated.get(state, ())), default=0)] += (
            xsec_pb
        )
    if total_pb - listed_pb < _NEGLIGIBLE_FRACTION * total_pb:
        total_pb = listed_pb
    else:
        source += f", and Pythia for the {1 - listed_pb / total_pb:.0%} that they do not list"
    order = min(key for key, pb in pb_by_order.items() if pb >= _NEGLIGIBLE_FRACTION * total_pb)
    metadata = {
        "xsec_pb": total_pb,
        "xsec_source": source,
        "xsec_order": _ORDERS[order] if order < len(_ORDERS) else f"QCD order {order}",
    }
    k_factors = {state: xsecs_pb[state] / xsec_pb for state, xsec_pb in leading_order.items()}
    # The leading final state keeps a weight of 1.
    reference = k_factors[max(xsecs_pb, key=xsecs_pb.__getitem__)]
    factors = {state: k_factor / reference for state, k_factor in k_factors.items()}
    reweight = functools.partial(_get_event_factors, factors)
    return dataclasses.replace(process, metadata=process.metadata | metadata, reweight=reweight)


def _has_all_initial_states(pythia: Any, final_state: Sequence[int]) -> bool:
    """Return False if only one of gg and qqbar is switched on: XSECTION is their sum."""
    if all(pdg_id == _GLUINO for pdg_id in final_state):
        name = "gluinogluino"
    elif all(abs(pdg_id) in _SQUARKS for pdg_id in final_state) and math.prod(final_state) < 0:
        name = "squarkantisquark"
    else:
        return True
    flags = {pythia.flag(f"SUSY:{initial_state}2{name}") for initial_state in ("gg", "qqbar")}
    return bool(pythia.flag("SUSY:all")) or len(flags) == 1


def _select_cross_sections(
    entries: Iterable[CrossSection], sqrt_s: float
) -> dict[_FinalState, list[CrossSection]]:
    """Return the best central entry of each final state, grouped with its charge conjugate's."""
    best: dict[_FinalState, CrossSection] = {}
    for entry in sorted(entries, key=lambda entry: (-entry.qcd_order, -entry.electroweak_order)):
        is_central = set(entry.scale_factors) <= {0, 1}  # some programs write 0 for the default
        if is_central and entry.beams == _PROTONS and math.isclose(entry.sqrt_s, sqrt_s):
            best.setdefault(tuple(sorted(entry.final_state)), entry)
    groups: dict[_FinalState, list[CrossSection]] = {}
    for state, entry in best.items():
        groups.setdefault(_canonicalize_state(state), []).append(entry)
    return groups


@functools.cache
def _canonicalize_state(pdg_ids: _FinalState) -> _FinalState:
    """Return one key for a final state and its charge conjugate, in any order."""
    table = get_default_pythia().particleData
    conjugate = (-pdg_id if table.hasAnti(abs(pdg_id)) else pdg_id for pdg_id in pdg_ids)
    return tuple(max(sorted(pdg_ids), sorted(conjugate)))


def _measure_cross_sections(setup: Setup) -> dict[_FinalState, float]:
    """Return Pythia's cross section in pb for each final state, from a run with no shower."""
    counts = Counter[_FinalState]()
    commands = (*setup.commands, "PartonLevel:all = off", "ProcessLevel:resonanceDecays = off")
    with started(
        dataclasses.replace(setup, commands=commands), seed=1, events=_CALIBRATION_EVENTS
    ) as pythia:
        for _ in range(_CALIBRATION_EVENTS):
            if pythia.next():
                outgoing = pythia.process.particles()[FIRST_OUTGOING:]
                counts[_canonicalize_state(tuple(particle.id() for particle in outgoing))] += 1
        xsec_pb = pythia.infoPython().sigmaGen() * PB_PER_MB
    return {state: xsec_pb * count / counts.total() for state, count in counts.items()}


def _get_event_factors(factors: dict[_FinalState, float], generated: Generated) -> Floats:
    starts = generated.offsets[:-1] + FIRST_OUTGOING
    states = (_canonicalize_state(tuple(generated.pid[i : i + 2].tolist())) for i in starts)
    return np.array([factors.get(state, 1.0) for state in states])
