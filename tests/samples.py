"""The event files that tests read, and ways to make others."""

from pathlib import Path

import awkward as ak
import numpy as np
import pytest
import uproot

ROOT = Path(__file__).parents[1]
GLUINO = ROOT / "examples" / "gluino_1400_100.root"
SKIM = ROOT / "examples" / "gluino_1400_100_skim.root"
HEAVY_GLUINO = ROOT / "examples" / "gluino_1600_100.root"
STOCK = ROOT / "tests" / "data" / "gluino_1200_100_stock.root"
FLOW = {"EFlowTrack": "PT", "EFlowPhoton": "ET", "EFlowNeutralHadron": "ET"}


def outside(name):
    """Return a reference file that is not part of the repository, or skip the test."""
    path = ROOT.parent / "shared" / name
    if not path.exists():
        pytest.skip(f"{name} is not here")
    return path


def read_branches(path):
    """Return the plain numeric branches of a Delphes file."""
    with uproot.open(path) as file:
        branches = file["Delphes"].values(
            filter_name=["Event.*", "EFlow*.*", "Jet.*", "Particle.*"]
        )
        return {branch.name: branch.array() for branch in branches}


def write_branches(path, branches):
    with uproot.recreate(path) as file:
        tree = file.mktree(
            "Delphes", {name: array.type.content for name, array in branches.items()}
        )
        if len(next(iter(branches.values()))):
            tree.extend(branches)
    return path


def energy_flow(path):
    """Read a file's particles without the package's own reader."""
    branches = read_branches(path)
    parts = []
    for name, pt in FLOW.items():
        zero = ak.zeros_like(branches[f"{name}.Eta"])
        columns = {"pt": pt, "eta": "Eta", "phi": "Phi", "mass": "Mass", "charge": "Charge"}
        parts.append(ak.zip({k: branches.get(f"{name}.{v}", zero) for k, v in columns.items()}))
    return ak.concatenate(parts, axis=1)


def random_events(seed, counts):
    """Return sprays of particles, one of them across phi = pi, on a soft and wide background."""
    rng = np.random.default_rng(seed)
    events = []
    for n in counts:
        centres = np.column_stack([rng.uniform(-2.5, 2.5, 5), [np.pi, *rng.uniform(-3, 3, 4)]])
        in_spray = rng.random(n) < 0.6
        spray = centres[rng.integers(5, size=n)] + rng.normal(0, 0.3, (n, 2))
        eta, phi = np.where(in_spray[:, None], spray, rng.uniform([-9, -4], [9, 4], (n, 2))).T
        pt = rng.lognormal(np.where(in_spray, 1.0, -0.5), 1.3)
        events.append([pt, eta, phi, rng.choice([0, 0.14, 0.94], n), rng.integers(-1, 2, n)])
    columns = np.concatenate(events, axis=1)
    fields = dict(zip(["pt", "eta", "phi", "mass", "charge"], columns, strict=True))
    return ak.unflatten(ak.zip(fields), counts)
