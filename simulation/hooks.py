"""Vetoes and biases that act while Pythia makes an event. Each function returns a `UserHooks`."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from coffea_recast.simulation.extra import require
from coffea_recast.simulation.records import FIRST_OUTGOING, STABLE, Generated
from coffea_recast.taggers.compiled import Bools, Floats, Ints, kernel
from coffea_recast.taggers.errors import InputError
from coffea_recast.taggers.kinematics import polar
from coffea_recast.taggers.recombination import ENERGY, PX, PY, PZ, recombine, tabulate

_TAIL_PT = 70.0

# The gluino search's large jets (ATLAS-CONF-2016-057), which the multijet filters loosen.
_JET_RADIUS, _SUBJET_RADIUS, _SUBJET_FRACTION = 1.0, 0.2, 0.05
_JET_PT, _JET_ETA, _JETS = 200.0, 2.0, 4
_SUMMED_MASS_4_JETS, _SUMMED_MASS_5_JETS = 800.0, 600.0

_VISIBLE_ETA = 4.0
_NEUTRINOS = (12, 14, 16)
_EARLY_SCALE, _EARLY_RADIUS, _EARLY_PT, _EARLY_ETA = 100.0, 0.7, 140.0, 2.3
_LATE_INTERACTIONS = 3
# What is left of the pT and mass thresholds, late in the shower and after hadronisation.
_LATE_FACTORS, _FINAL_FACTORS = (0.85, 0.8), (0.92, 0.92)


def _hook(**methods: Any) -> Any:
    # The base class exists only once the extra is loaded.
    members = {name: staticmethod(method) for name, method in methods.items()}
    return type("Hook", (require("pythia8mc").UserHooks,), members)()


def veto_invalid_particles(check: Callable[[int], str | None], max_veto_count: float) -> Any:
    """Veto events with a PDG id for which `check` returns a problem.

    Beyond `max_veto_count` such events, raise InputError with that problem.
    """
    cached_check = functools.cache(check)
    veto_count = 0

    def veto(process: Any) -> bool:
        nonlocal veto_count
        problems = (cached_check(p.idAbs()) for p in process.particles()[FIRST_OUTGOING:])
        problem = next(filter(None, problems), None)
        veto_count += problem is not None
        if veto_count > max_veto_count:
            raise InputError(problem)
        return problem is not None

    return _hook(canVetoProcessLevel=lambda: True, doVetoProcessLevel=veto)


def within_eta(pids: tuple[int, ...], max_eta: float) -> Any:
    """Keep events whose hard process sends these particles to |eta| < max_eta."""

    def veto(process: Any) -> bool:
        outgoing = process[FIRST_OUTGOING], process[FIRST_OUTGOING + 1]
        return any(p.idAbs() in pids and abs(p.eta()) >= max_eta for p in outgoing)

    return _hook(canVetoProcessLevel=lambda: True, doVetoProcessLevel=veto)


def boson_pair(*, one_hadronic: bool, polarise: bool) -> Any:
    """Choose among a resonance's decays to two W or Z.

    `one_hadronic` keeps those in which exactly one decays to quarks. `polarise` turns isotropic
    decays into those of longitudinal bosons.
    """

    def veto(process: Any) -> bool:
        if one_hadronic and sum(_bosons_to_quarks(process)) != 1:
            return True
        # The far digits of an azimuth are a uniform random number that Pythia's seed fixes.
        return polarise and _longitudinal_weight(process) < _bosons(process)[0].phi() * 1e6 % 1

    return _hook(canVetoProcessLevel=lambda: True, doVetoProcessLevel=veto)


def _longitudinal_weight(process: Any) -> float:
    """Return the product of sin^2 of both bosons' decay angles."""
    bosons, weight = _bosons(process), 1.0
    for boson, other in (bosons, bosons[::-1]):
        daughter, recoil = process[boson.daughter1()].p(), other.p()
        daughter.bstback(boson.p())
        recoil.bstback(boson.p())
        weight *= 1 - require("pythia8mc").costheta(daughter, recoil) ** 2
    return weight


def _bosons(process: Any) -> list[Any]:
    return [p for p in process.particles() if p.idAbs() in (23, 24)]


def _bosons_to_quarks(process: Any) -> list[bool]:
    return [process[boson.daughter1()].isQuark() for boson in _bosons(process)]


def filled_tail(*, leptonic: bool = False) -> Any:
    """Draw hard scatterings (1 + (pT / 70 GeV)^2)^2 times too often. No weight exceeds 1.

    With `leptonic`, drop events in which every W and Z decays to quarks.
    """
    bias = 1.0

    def bias_by(_process: Any, phase_space: Any, _in_event: bool) -> float:
        nonlocal bias
        bias = (1 + (float(phase_space.pTHat()) / _TAIL_PT) ** 2) ** 2
        return bias

    return _hook(
        canBiasSelection=lambda: True,
        biasSelectionBy=bias_by,
        biasedSelectionWeight=lambda: 1 / bias,
        canVetoProcessLevel=lambda: leptonic,
        doVetoProcessLevel=lambda process: all(_bosons_to_quarks(process)),
    )


def many_jets() -> Any:
    """Drop, at two points in the shower, events that will not reach a multijet signal region."""
    anti_kt, visible = -1, 2
    jets = require("pythia8mc").SlowJet(anti_kt, _EARLY_RADIUS, _EARLY_PT, _VISIBLE_ETA, visible)

    def veto_early(_stage: int, event: Any) -> bool:
        jets.analyze(event)
        found = jets.sizeJet()
        return found < _JETS or sum(abs(jets.p(i).eta()) < _EARLY_ETA for i in range(found)) < _JETS

    def veto_late(interactions: int, event: Any) -> bool:
        if interactions < _LATE_INTERACTIONS:
            return False
        final = [p for p in event.particles() if p.isFinal() and p.isVisible()]
        momenta = np.array([(p.px(), p.py(), p.pz(), p.e()) for p in final])
        return not _near_signal_region(momenta, *_LATE_FACTORS)

    return _hook(
        canVetoPT=lambda: True,
        scaleVetoPT=lambda: _EARLY_SCALE,
        doVetoPT=veto_early,
        canVetoMPIStep=lambda: True,
        numberVetoMPIStep=lambda: _LATE_INTERACTIONS,
        doVetoMPIStep=veto_late,
    )


def near_signal_region(generated: Generated) -> Bools:
    """Return which events' stable particles come close to a multijet signal region."""
    rows = np.flatnonzero((generated.status == STABLE) & ~np.isin(abs(generated.pid), _NEUTRINOS))
    momenta = np.stack([generated.px, generated.py, generated.pz, generated.energy], axis=1)[rows]
    events = np.split(momenta, np.searchsorted(rows, generated.offsets[1:-1]))
    return np.array([_near_signal_region(event, *_FINAL_FACTORS) for event in events])


@kernel
def _summed(objects: Floats, rows: Ints) -> tuple[float, float, float, float]:
    total = objects[rows].sum(axis=0)
    return polar(total[PX], total[PY], total[PZ], total[ENERGY])


@kernel
def _near_signal_region(momenta: Floats, pt_factor: float, mass_factor: float) -> bool:
    columns = np.empty((4, len(momenta)))
    for i, p in enumerate(momenta):
        columns[:, i] = polar(p[0], p[1], p[2], p[3])
    columns = columns[:, np.abs(columns[1]) < _VISIBLE_ETA]
    particles = tabulate(columns[0], columns[1], columns[2], columns[3])
    objects = particles.copy()
    rows, label = recombine(objects, _JET_RADIUS, True, pt_factor * _JET_PT, 0)
    jets = []
    for place, row in enumerate(rows):
        members = particles[label == place]
        least = _SUBJET_FRACTION * math.hypot(objects[row, PX], objects[row, PY])
        pt, eta, _, mass = _summed(members, recombine(members, _SUBJET_RADIUS, False, least, 0)[0])
        if pt > pt_factor * _JET_PT and abs(eta) < _JET_ETA + 1 - pt_factor:
            jets.append((-pt, mass))
    jets.sort()
    threshold = _SUMMED_MASS_5_JETS if len(jets) > _JETS else _SUMMED_MASS_4_JETS
    return len(jets) >= _JETS and sum([mass for _, mass in jets[:_JETS]]) > mass_factor * threshold
