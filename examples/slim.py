"""Copy a Delphes file's first events with only the branches that the search and the tests read.

micromamba run -p ENV python slim.py SOURCE.root EVENTS TARGET.root [ENTRY...]

With entries, only those of the first events are copied.
"""

import sys

import ROOT

KEPT = {
    "Event": "Number Weight",
    "EFlowTrack": "PT Eta Phi Mass Charge",
    "EFlowPhoton": "ET E Eta Phi",
    "EFlowNeutralHadron": "ET E Eta Phi",
    "Jet": "PT Eta Phi Mass Flavor BTag",
    "FatJet": "PT Eta Phi Mass Tau* TrimmedP4*",
    "Particle": "PID Status PT E Eta Phi",
}

source, events, target, *entries = sys.argv[1:]
ROOT.gSystem.Load("libDelphes")
with ROOT.TFile(source) as infile, ROOT.TFile(target, "RECREATE", "", 106) as outfile:
    tree = infile["Delphes"]
    tree.SetBranchStatus("*", False)
    for collection, fields in KEPT.items():
        if tree.GetBranch(collection):
            for name in (f"{collection}_size", *(f"{collection}.{f}" for f in fields.split())):
                tree.SetBranchStatus(name, True)
    copy = tree.CloneTree(0)
    for entry in map(int, entries or range(int(events))):
        if entry < int(events):
            tree.GetEntry(entry)
            copy.Fill()
    outfile.Write()
