"""Single particles against the card's formulas, which are written out again here."""

import json
import math

import numpy as np
import pytest
from generator_files import assert_mean, written
from scipy.integrate import solve_ivp

from coffea_recast.simulation import Detector
from coffea_recast.simulation.propagation import propagate
from coffea_recast.simulation.records import Generated
from coffea_recast.simulation.response import respond
from coffea_recast.taggers import InputError

ATLAS = Detector.load()
N = 4000


def gun(*particles, events=N, vertex=(0, 0, 0), statuses=None):
    """Repeat one event of massless (pid, pt, eta, phi)."""
    pid, pt, eta, phi = np.tile(np.array(particles, float).T, events)
    status = np.tile(statuses or [1] * len(particles), events).astype(np.int32)
    momentum = pt * np.cos(phi), pt * np.sin(phi), pt * np.sinh(eta), pt * np.cosh(eta), 0 * pt
    position = (np.full(len(pt), float(mm)) for mm in vertex)
    offsets = np.arange(events + 1) * len(particles)
    return Generated(offsets, pid.astype(np.int32), status, status > 0, *momentum, *position)


def seen(*particles, detector=ATLAS, **options):
    return respond(gun(*particles, **options), detector, np.random.default_rng(1))


def per_event(table, column=None):
    return np.bincount(table.event, table[column] if column else None, N)


@pytest.mark.parametrize(
    ("pid", "charge", "pt", "eta", "vertex"),
    [
        (211, 1, 1.0, 0.3, (0, 0, 0)),
        (-211, -1, 0.2, 0.8, (0, 0, 0)),  # curls up and leaves by an end cap
        (11, -1, 2.0, -2.4, (100, -50, -300)),
        (2224, 2, 1.5, 0.1, (-400, 600, 20)),
        (13, -1, 0.4, -0.2, (700, 300, 0)),
        (-13, 1, 2000.0, 0.0, (1, 2, 3)),
        (22, 0, 5.0, 1.0, (300, 400, 500)),
        (130, 0, 5.0, -3.0, (0, 0, 0)),
    ],
)
def test_paths_follow_the_lorentz_force(pid, charge, pt, eta, vertex):
    def force(_path, state):
        turn = charge * 0.299792458 * 2 / pt
        return [*state[3:], turn * state[4], -turn * state[3], 0]

    def leaves(_path, state):
        return max(math.hypot(*state[:2]) - 1.15, abs(state[2]) - 3.51)

    leaves.terminal = True
    start = [*np.divide(vertex, 1000), math.cos(2.5), math.sin(2.5), math.sinh(eta)]
    path = solve_ivp(force, (0, 100), start, events=leaves, rtol=1e-10, atol=1e-12, max_step=0.05)
    x, y, z = path.y[:3, -1]
    found = propagate(gun((pid, pt, eta, 2.5), events=1, vertex=vertex), ATLAS)
    assert found["outer_phi"] == pytest.approx([math.atan2(y, x)], abs=1e-6)
    assert found["outer_eta"] == pytest.approx([math.asinh(z / math.hypot(x, y))], abs=1e-6)


@pytest.mark.parametrize(
    ("pid", "pt", "eta", "efficiency"),
    [
        (211, 0.09, 1.0, 0),
        (211, 0.9, 0.2, 0.70),
        (211, 20, -1.0, 0.95),
        (-321, 20, 2.0, 0.85),
        (211, 20, 2.6, 0),
        (11, 50, 2.0, 0.83),
        (11, 150, 1.0, 0.99),
        (13, 50, -2.0, 0.98),
    ],
)
def test_tracking_efficiency(pid, pt, eta, efficiency):
    assert_mean(per_event(seen((pid, pt, eta, 1))["EFlowTrack"]), efficiency)


@pytest.mark.parametrize(("eta", "a", "b"), [(0.2, 0.01, 1e-4), (-2.0, 0.025, 3.5e-4)])
def test_muon_resolution(eta, a, b):
    muons = seen((13, 500, eta, 1))["Muon"]
    assert_mean(muons["PT"], 500)
    assert muons["PT"].std() / 500 == pytest.approx(math.hypot(a, b * 500), rel=0.05)
    assert set(muons["Charge"]) == {-1}


@pytest.mark.parametrize(
    ("pid", "collection", "eta", "terms", "cell"),
    [
        (22, "EFlowPhoton", 0.51, (0.0017, 0.101, 0), (0.0174, 1)),
        (22, "EFlowPhoton", -4.1, (0.035, 0.285, 0), (0.175, 10)),
        (130, "EFlowNeutralHadron", -0.55, (0.0302, 0.5205, 1.59), (0.1, 10)),
        (2112, "EFlowNeutralHadron", 2.05, (0.05, 0.706, 0), (0.1, 10)),
        (2112, "EFlowNeutralHadron", 4.0, (0.0942, 1.0, 0), (0.2, 20)),
    ],
)
def test_calorimeter_resolution_and_cells(pid, collection, eta, terms, cell):
    energy, (c, s, n) = 200, terms
    towers = seen((pid, energy / math.cosh(eta), eta, 1))[collection]
    measured = towers["ET"] * np.cosh(towers["Eta"])
    assert len(measured) == N
    assert_mean(measured, energy)
    assert measured.std() == pytest.approx(math.hypot(c * energy, s * energy**0.5, n), rel=0.05)
    for values, true, width in zip(
        ("Eta", "Phi"), (eta, 1), (cell[0], math.radians(cell[1])), strict=True
    ):
        assert towers[values].min() < true < towers[values].max()
        assert np.ptp(towers[values]) == pytest.approx(width, rel=0.01)


def test_energy_fractions_and_thresholds():
    kaon = seen((310, 300, 0.05, 1))
    assert_mean(kaon["EFlowPhoton"]["ET"], 90, slack=0.2)
    assert_mean(kaon["EFlowNeutralHadron"]["ET"], 210, slack=0.4)
    nothing = seen(
        (22, 0.1, 0, 1), (12, 90, 0, 1), (1000022, 90, 0, 1), (130, 9, 5.2, 1), events=50
    )
    assert [name for name, table in nothing.items() if len(table.event)] == [
        "Particle",
        "MissingET",
    ]
    assert not nothing["MissingET"]["MET"].any()


def test_energy_flow_counts_energy_once_and_beats_the_tracker():
    pion = seen((211, 400, 0.05, 1))
    total = per_event(pion["EFlowTrack"], "PT") + per_event(pion["EFlowNeutralHadron"], "ET")
    assert total.mean() == pytest.approx(400, rel=0.01)
    assert total.std() / 400 < 0.05  # the tracker alone has 0.52, the calorimeter 0.04
    both = seen((211, 20, 0.05, 1.0), (130, 100, 0.05, 0.96))
    assert_mean(per_event(both["EFlowNeutralHadron"], "ET"), 100 + 0.05 * 20, slack=0.2)


def test_isolation_and_overlap():
    alone = seen((11, 80, 0.5, 3.1), (13, 80, -2, 0), (22, 80, 1, 1.5))
    # A track that is two sigma low leaves a photon in its own tower, which spoils its cone.
    assert_mean(per_event(alone["Electron"]), 0.95 * 0.95 * 0.977, slack=0.01)
    assert_mean(per_event(alone["Muon"]), 0.98 * 0.85)
    assert_mean(per_event(alone["Photon"])[per_event(alone["Electron"]) > 0], 0.95)
    # Each of the three is either identified or a jet, but for muons that have no track.
    objects = sum(per_event(alone[name]) for name in ("Electron", "Muon", "Photon", "Jet"))
    assert_mean(objects, 2.98, slack=0.01)
    # A ratio of 0.18, across phi = pi, lies between the ceilings of electrons and muons.
    assert len(seen((11, 80, 0.5, 3.1), (22, 14.4, 0.5, -2.9))["Electron"].event) < 0.01 * N
    assert_mean(per_event(seen((13, 80, 0.5, 3.1), (22, 14.4, 0.5, -2.9))["Muon"]), 0.99 * 0.95)


def test_missing_momentum_and_jets():
    hadrons = (130, 300, 0.05, 0.96), (130, 100, 1.05, 0.96), (2112, 50, -1.05, 0.96)
    quarks = (5, 200, 0.2, 1), (4, 50, 0, 1), (-4, 50, 1, 1), (5, 0.5, -1, 1)
    found = seen(*hadrons, (14, 450, 0, -2), *quarks, statuses=[1] * 4 + [51] * 4)
    assert_mean(found["MissingET"]["MET"], 450, slack=1)
    assert_mean(found["MissingET"]["Phi"], 0.96 - math.pi, slack=0.001)
    pt, flavour = (found["Jet"][name].reshape(N, 3) for name in ("PT", "Flavor"))
    assert_mean(pt[:, 1], 100 * math.sqrt(1 + (3 - 0.2 * 1.05) ** 2 / 100), slack=0.1)
    assert (flavour == [5, 4, 0]).all()


def test_a_file_changes_only_the_figures_that_it_names(tmp_path):
    changes = {"field_tesla": 0, "ecal": {"min_energy": 50}, "energy_fractions": {"52": [0, 0]}}
    detector = Detector.load(written(tmp_path / "mine.json", json.dumps(changes)))
    found = seen((22, 40, 0, 1), (52, 500, 0, 1), (130, 40, 0, 1), detector=detector, events=9)
    assert (len(found["EFlowPhoton"].event), len(found["EFlowNeutralHadron"].event)) == (0, 9)
    assert propagate(gun((211, 0.5, 0, 1), events=1), detector)["outer_phi"] == pytest.approx([1])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"ecal": {"min_enrgy": 1}}', "ecal.min_enrgy"),
        ('{"radius_m": -1}', "radius_m"),
        ('{"field_tesla": NaN}', "finite"),
        ('{"muons": {"efficiency": {"values": [[95], [85]]}}}', "less than or equal to 1"),
        ('{"muons": {"efficiency": {"pt_above": [10, 20]}}}', "a column per pt_above"),
        ('{"muons": {"efficiency": {"eta_up_to": [2, 1]}}}', "rising"),
        ("set Bz 2", "cannot read"),
    ],
)
def test_bad_figures_are_named(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        Detector.load(written(tmp_path / "mine.json", text))


@pytest.mark.parametrize("pid", [52, 21, 1000039, 1000993])
def test_an_unknown_stable_particle_is_not_guessed_at(pid):
    with pytest.raises(InputError, match=f"PDG id {pid}"):
        seen((pid, 100, 0, 0), events=1)
