"""Made-up jets that a network learns in seconds."""

import awkward as ak
import numpy as np

from coffea_recast.cli.main import main


def sprays(seed, width, events=1500, jets=1):
    """Return events x jets x particles. The wider the spray, the harder its spectrum."""
    rng, shape = np.random.default_rng(seed), (events, jets, 12)
    pt = rng.uniform(15, 30, shape) * (1 + rng.exponential(0.2 + width / 2, (events, jets, 1)))
    angles = {name: rng.normal(0, width, shape) for name in ("eta", "phi")}
    return ak.from_regular(ak.zip({"pt": pt, **angles, "charge": 1}), axis=None)


def delphes_branches(events):
    tracks = events[:, 0]
    names = {"PT": "pt", "Eta": "eta", "Phi": "phi", "Charge": "charge"}
    empty = [
        f"{c}.{f}" for c in ("EFlowPhoton", "EFlowNeutralHadron") for f in ("ET", "Eta", "Phi")
    ]
    return {
        "Event.Weight": ak.ones_like(tracks.pt[:, :1]),
        **{f"EFlowTrack.{name}": tracks[field] for name, field in names.items()},
        **dict.fromkeys([*empty, "Jet.Flavor", "Jet.Eta", "Jet.Phi"], tracks.pt[:, :0]),
    }


def random_jets(seed, events, *, width=2.0, most=5):
    rng = np.random.default_rng(seed)
    counts = rng.integers(0, most + 1, events)
    n = counts.sum()
    columns = {"pt": 30 + rng.exponential(60, n), "eta": rng.normal(0, width, n).clip(-4.5, 4.5)}
    columns |= {"phi": rng.uniform(-np.pi, np.pi, n), "mass": rng.uniform(0, 20, n)}
    return ak.unflatten(ak.zip(columns), counts)


def random_bosons(seed, events):
    rng, shape = np.random.default_rng(seed), (events, 2)
    phi = rng.uniform(-3, 0, (events, 1)) + np.array([0, np.pi]) + rng.normal(0, 0.1, shape)
    columns = {"pt": rng.normal(500, 30, shape), "eta": rng.normal(0, 1, shape), "phi": phi}
    return ak.zip(columns | {"mass": np.full(shape, 90.0)})


def command(*words):
    return main([*map(str, words), "--workers", "1"])
