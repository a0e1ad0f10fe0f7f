"""What both plain coffea processors need of NanoEvents under `DelphesSchema`."""

import awkward as ak
import numpy as np
from coffea.nanoevents import DelphesSchema
from coffea.processor import IterativeExecutor, Runner

FLAVOUR_RADIUS = 0.5


def run(processor, path):
    """Process a file with coffea's default chunks, so that the networks load only once."""
    runner = Runner(IterativeExecutor(status=False), schema=DelphesSchema, metadata_cache={})
    return runner({"signal": [path]}, processor, treename="Delphes")


def directions(collection, **more):
    """Return plain records, so that masks touch none of the collection's other branches."""
    columns = {"pt": collection.pt, "eta": collection.eta, "phi": collection.phi} | more
    return ak.Array(ak.materialize(ak.zip(columns)).layout)


def energy_flow(events, rows=slice(None)):
    tracks = events.EFlowTrack
    parts = [directions(tracks, mass=tracks.Mass, charge=tracks.Charge)[rows]]
    for towers in (events.EFlowPhoton, events.EFlowNeutralHadron):
        own = directions(towers)[rows]
        zeros = {"mass": ak.zeros_like(own.pt), "charge": ak.zeros_like(own.pt, dtype=np.int32)}
        parts.append(ak.zip(ak.unzip(own, how=dict) | zeros))
    return ak.concatenate(parts, axis=1)


def leading(values, count):
    """Return count x events: each list's first entries, and 0 where it has fewer."""
    return np.asarray(ak.fill_none(ak.pad_none(values, count, clip=True), 0), float).T


def delta_phi(one, other):
    return abs((one - other + np.pi) % (2 * np.pi) - np.pi)


def delta_r(objects, others):
    """Return events x objects x others."""
    one, other = ak.unzip(
        ak.cartesian([objects[["eta", "phi"]], others[["eta", "phi"]]], nested=True)
    )
    return np.hypot(one.eta - other.eta, delta_phi(one.phi, other.phi))


def stored_jets(events):
    return ak.zip({"eta": events.Jet.eta, "phi": events.Jet.phi, "flavour": events.Jet.Flavor})


def tag_rate(jets, stored, rates):
    """Return each jet's probability of a b tag, by the flavour of the nearest stored jet."""
    distance = delta_r(jets, stored)
    nearest = ak.argmin(distance, axis=2)
    is_near = ak.fill_none(ak.min(distance, axis=2) <= FLAVOUR_RADIUS, False)
    flavour = ak.fill_none(stored.flavour[nearest], 0) * is_near
    return ak.where(flavour == 5, rates.bottom, ak.where(flavour == 4, rates.charm, rates.light))
