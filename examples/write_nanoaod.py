"""Write a Delphes file's events in CMS's layouts, so that the examples need no CMS files.

python write_nanoaod.py DELPHES.root OUT.root [nanoaod|pfnano|v15]

The large jets are R=1.0, and their trimmed mass stands in for the soft-drop mass.
"""

import sys

import awkward as ak
import numpy as np
import uproot

from coffea_recast.processors import Events, Needs
from coffea_recast.processors.directions import distances
from coffea_recast.taggers import cluster, trim

MOMENTUM = ["pt", "eta", "phi", "mass"]
READ = ["Event", "EFlow*", "Jet", "Electron", "Muon", "MissingET"]
LEAVES = ["Weight", "PT", "ET", "MET", "Eta", "Phi", "Mass", "Charge", "Flavor"]


def collections(path, layout="nanoaod"):
    """Return each branch or collection by its name."""
    with uproot.open({path: "Delphes"}) as tree:
        names = [f"{name}.{leaf}" for name in READ for leaf in LEAVES]
        branches = ak.unzip(tree.arrays(filter_name=names), how=dict)
    particles = ak.concatenate(
        list(Events.of(ak.Array(branches), Needs(charge=True)).energy_flow())
    )
    particles["row"] = ak.local_index(particles)
    small, large = (cluster(particles, radius=r, min_pt=pt) for r, pt in ((0.4, 15), (1.0, 170)))
    stored = ak.zip({"eta": branches["Jet.Eta"], "phi": branches["Jet.Phi"]})
    is_b = ak.any(distances(small, stored[branches["Jet.Flavor"] == 5]) < 0.3, axis=2)

    def momenta(objects, **others):
        return ak.zip({f: ak.values_astype(objects[f], np.float32) for f in MOMENTUM} | others)

    ones = np.ones(len(particles), np.uint32)
    found = {"run": ones, "luminosityBlock": ones, "event": np.cumsum(ones)}
    found["genWeight"] = ak.to_numpy(ak.ravel(branches["Event.Weight"]))
    found["Jet"] = momenta(small, btagDeepFlavB=0.01 + 0.9 * is_b, hadronFlavour=5 * is_b)
    found["FatJet"] = momenta(large, msoftdrop=trim(large).mass)
    if "MissingET.MET" in branches:
        met = "PFMET" if layout == "v15" else "MET"
        found[f"{met}_pt"] = ak.ravel(branches["MissingET.MET"])
        found[f"{met}_phi"] = ak.ravel(branches["MissingET.Phi"])
        for name in ("Electron", "Muon"):
            leaves = {"pt": "PT", "eta": "Eta", "phi": "Phi"}
            found[name] = ak.zip({k: branches[f"{name}.{leaf}"] for k, leaf in leaves.items()})

    rows = large.constituents.row
    jet = ak.flatten(ak.broadcast_arrays(ak.local_index(rows, axis=1), rows)[0], axis=2)
    rows = ak.flatten(rows, axis=2)
    charge = ak.values_astype(particles.charge, np.int32)
    code = ak.where(charge == 0, 22, 211 * charge)
    if layout == "pfnano":
        found["PFCands"] = momenta(particles, charge=charge, pdgId=code, puppiWeight=1.0 + 0 * code)
        found["FatJetPFCands"] = ak.zip({"jetIdx": jet, "pFCandsIdx": rows})
    elif layout == "v15":  # only the large jets' candidates, and with no charge
        found["PFCand"] = momenta(particles, pdgId=code)[rows]
        found["FatJetPFCand"] = ak.zip({"jetIdx": jet, "pfCandIdx": ak.local_index(rows)})
    return found


def write(path, found, name="Events"):
    """Write a TTree, in which a collection Jet gets the branches nJet, Jet_pt and so on."""
    with uproot.recreate(path) as file:
        types = {key: ak.type(values).content for key, values in found.items()}
        file.mktree(name, types).extend(found)
    return path


if __name__ == "__main__":
    write(sys.argv[2], collections(sys.argv[1], *sys.argv[3:]))
