"""The detector response: generator records in, Delphes' collections out."""

import numpy as np

from coffea_recast.simulation.calorimetry import measure
from coffea_recast.simulation.detector import Detector
from coffea_recast.simulation.objects import HEAVY_QUARKS, identified, missing_momentum, small_jets
from coffea_recast.simulation.propagation import propagate
from coffea_recast.simulation.records import BEAM, DECAYED, STABLE, Generated, Table, events_of
from coffea_recast.simulation.tracking import ELECTRON, MUON, track
from coffea_recast.taggers.compiled import Ints
from coffea_recast.taggers.errors import InputError

_DIRECTION = ("PT", "Eta", "Phi")
_ALONG_BEAM = 999.9  # Delphes' eta for a particle without pT
_MIN_HADRON_PT = 5.0
_HARD_OUTGOING = 23  # Pythia's status for the products of the hard process and of resonances


def respond(generated: Generated, detector: Detector, rng: np.random.Generator) -> dict[str, Table]:
    """Pass a batch of events through the detector. Collections and columns have Delphes' names."""
    if not np.isfinite(sum(column.sum() for column in generated[4:-1])):
        raise InputError("an event has a momentum or a vertex that is NaN or infinite")
    events = len(generated.offsets) - 1
    particles = propagate(generated, detector)
    tracks = track(particles, detector, rng)
    ecal = measure(particles, tracks, detector.ecal, fraction="ecal", events=events, rng=rng)
    hcal = measure(particles, ecal.tracks, detector.hcal, fraction="hcal", events=events, rng=rng)
    tracks = hcal.tracks.only(*_DIRECTION, "Mass", "Charge", "PID")
    flow_photons, flow_hadrons = _neutral(ecal.towers), _neutral(hcal.towers)

    is_electron, is_muon = (np.abs(tracks["PID"]) == lepton for lepton in (ELECTRON, MUON))
    cone = [tracks.updated(PT=tracks["PT"] * ~(is_electron | is_muon)), flow_photons, flow_hadrons]
    electron_tracks = tracks.updated(row=ecal.tower_of_track).take(is_electron)
    muon_tracks = tracks.take(is_muon).updated(row=np.arange(is_muon.sum()))
    photons = identified(flow_photons, cone, detector.photons, among_surroundings=True, rng=rng)
    electrons = identified(electron_tracks, cone, detector.electrons, rng=rng)
    muons = identified(muon_tracks, cone, detector.muons, rng=rng)

    visible = Table.merge(
        [
            _jet_inputs(ecal.towers, np.concatenate([photons["row"], electrons["row"]])),
            _jet_inputs(hcal.towers, np.empty(0, int)),
            _jet_inputs(muon_tracks, muons["row"]),
        ]
    )
    truth = _truth(generated)
    return {
        "Particle": truth,
        "EFlowTrack": tracks,
        "EFlowPhoton": _as_tower(flow_photons),
        "EFlowNeutralHadron": _as_tower(flow_hadrons),
        "Photon": photons.only(*_DIRECTION, "IsolationVar"),
        "Electron": electrons.only(*_DIRECTION, "Charge", "IsolationVar"),
        "Muon": muons.only(*_DIRECTION, "Charge", "IsolationVar"),
        "Jet": small_jets(visible, truth, detector.jets, events),
        "MissingET": missing_momentum(visible, events),
    }


def _neutral(towers: Table) -> Table:
    rows = np.flatnonzero(towers["neutral_pt"])
    return towers.only("Eta", "Phi").take(rows).updated(PT=towers["neutral_pt"][rows], row=rows)


def _as_tower(flow: Table) -> Table:
    return flow.updated(ET=flow["PT"]).only("ET", "Eta", "Phi")


def _jet_inputs(objects: Table, isolated_rows: Ints) -> Table:
    isolated = np.zeros(len(objects.event), bool)
    isolated[isolated_rows[isolated_rows >= 0]] = True
    mass = objects.columns.get("Mass", np.zeros(len(isolated)))
    return objects.only(*_DIRECTION).updated(Mass=mass, isolated=isolated)


def _find_heavy_hadrons(generated: Generated) -> Ints:
    """Return the rows of the b and c hadrons that can label a jet's flavour."""
    pid = np.abs(generated.pid)
    rows = np.flatnonzero((pid > 400) & (pid < 1_000_000))
    pid = pid[rows]
    heaviest_quark = np.maximum(pid // 100 % 10, pid // 1000 % 10)
    is_diquark = pid // 10 % 10 == 0
    is_physical = np.isin(generated.status[rows], (STABLE, DECAYED))
    is_hard = np.hypot(generated.px[rows], generated.py[rows]) > _MIN_HADRON_PT
    is_selected = np.isin(heaviest_quark, HEAVY_QUARKS) & ~is_diquark & is_physical & is_hard
    return np.compress(is_selected, rows)


def _truth(generated: Generated) -> Table:
    """Keep beams, hard partons and leptons, b and c quarks and hadrons, and heavy particles."""
    pid, status = np.abs(generated.pid), generated.status
    is_heavy = (pid == 6) | ((pid > 22) & (pid < 81)) | ((pid > 1_000_000) & (pid < 9_000_000))
    is_light = (pid == HEAVY_QUARKS[0]) | (pid == HEAVY_QUARKS[1]) | (status == _HARD_OUTGOING)
    is_heavy |= np.isin(pid, [species.pdg_id for species in generated.species])
    is_stored = (is_heavy & generated.last_copy) | (~is_heavy & is_light) | (status == BEAM)
    is_stored[_find_heavy_hadrons(generated)] = True
    rows = np.flatnonzero(is_stored)
    px, py, pz = generated.px[rows], generated.py[rows], generated.pz[rows]
    pt = np.sqrt(px * px + py * py)
    eta = np.where(pt > 0, np.arcsinh(pz / np.where(pt > 0, pt, 1)), np.copysign(_ALONG_BEAM, pz))
    return Table(
        events_of(generated.offsets, rows),
        {"PID": generated.pid[rows], "Status": status[rows], "E": generated.energy[rows]}
        | {"PT": pt, "Eta": eta, "Phi": np.arctan2(py, px), "Mass": generated.mass[rows]},
    )
