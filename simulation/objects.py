"""Isolated leptons and photons, missing momentum and small jets."""

from collections.abc import Sequence

import awkward as ak
import numpy as np

from coffea_recast.simulation.detector import Identification, Jets
from coffea_recast.simulation.records import Table, events_of
from coffea_recast.taggers.compiled import Bools, Floats, Ints, kernel
from coffea_recast.taggers.jets import cluster
from coffea_recast.taggers.kinematics import delta_r2
from coffea_recast.taggers.particles import nest

HEAVY_QUARKS = (4, 5)


def identified(
    candidates: Table,
    surroundings: Sequence[Table],
    rule: Identification,
    *,
    among_surroundings: bool = False,
    rng: np.random.Generator,
) -> Table:
    """Return the candidates that pass identification and isolation, hardest first."""
    hard = candidates.take(candidates["PT"] > rule.efficiency.pt_above[0])
    found = hard.take(rng.random(len(hard.event)) < rule.efficiency(hard["PT"], hard["Eta"]))
    nearby = sum(
        _in_cone(found, others, others["PT"] * (others["PT"] >= rule.cone_min_pt), rule.cone)
        for others in surroundings
    )
    ratio = nearby / found["PT"] - among_surroundings * (found["PT"] >= rule.cone_min_pt)
    return found.updated(IsolationVar=ratio).take(ratio <= rule.max_ratio).by_falling_pt()


def missing_momentum(visible: Table, events: int) -> Table:
    """Return the opposite of each event's summed momentum."""
    pt, eta, phi = (visible[name].astype(np.float32) for name in ("PT", "Eta", "Phi"))
    px, py, pz = (
        -np.bincount(visible.event, pt * direction, events)
        for direction in (np.cos(phi), np.sin(phi), np.sinh(eta))
    )
    met = np.hypot(px, py)
    slope = np.divide(pz, met, out=np.zeros(events), where=met > 0)
    columns = {"MET": met, "Eta": np.arcsinh(slope), "Phi": np.arctan2(py, px)}
    return Table(np.arange(events), columns)


def small_jets(inputs: Table, truth: Table, rule: Jets, events: int) -> Table:
    """Return calibrated jets with their flavour, less those that hold an `isolated` input."""
    fields = {"pt": "PT", "eta": "Eta", "phi": "Phi", "mass": "Mass", "isolated": "isolated"}
    flat = ak.zip({field: inputs[name] for field, name in fields.items()})
    nested = cluster(nest(flat, inputs.offsets(events)), radius=rule.radius, min_pt=rule.min_pt)
    found = ak.flatten(nested)
    pt, eta, phi, mass = (found[field].to_numpy() for field in ("pt", "eta", "phi", "mass"))
    scale = np.sqrt(1 + (rule.scale_offset - rule.scale_slope * np.abs(eta)) ** 2 / pt)
    jets = Table(
        events_of(np.asarray(nested.layout.offsets), np.arange(len(pt))),
        {"PT": pt * scale, "Eta": eta, "Phi": phi, "Mass": mass * scale},
    ).take(~ak.any(found["constituents", "isolated"], axis=1).to_numpy())

    seen = (truth["PT"] > rule.parton_min_pt) & (np.abs(truth["Eta"]) <= rule.parton_max_eta)
    flavour = np.zeros(len(jets.event), np.int32)
    for quark in HEAVY_QUARKS:
        is_quark = seen & (np.abs(truth["PID"]) == quark)
        flavour[_in_cone(jets, truth, is_quark, rule.flavour_cone) > 0] = quark
    return jets.updated(Flavor=flavour).by_falling_pt()


def _in_cone(centres: Table, others: Table, amount: Floats | Bools, cone: float) -> Floats:
    """Return, for each centre, the summed `amount` of its event's others within the cone."""
    start, stop = (np.searchsorted(others.event, centres.event, side) for side in ("left", "right"))
    directions = centres["Eta"], centres["Phi"], others["Eta"], others["Phi"]
    return _sum_in_cone(start, stop, *directions, np.asarray(amount, np.float64), cone)


@kernel
def _sum_in_cone(
    start: Ints,
    stop: Ints,
    eta: Floats,
    phi: Floats,
    other_eta: Floats,
    other_phi: Floats,
    amount: Floats,
    cone: float,
) -> Floats:
    sums = np.empty(len(eta))
    for i in range(len(eta)):
        total = 0.0
        for j in range(start[i], stop[i]):
            inside = delta_r2(eta[i], phi[i], other_eta[j], other_phi[j]) <= cone * cone
            total += inside * amount[j]
        sums[i] = total
    return sums
