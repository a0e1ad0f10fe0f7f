"""The commands and tagger calls whose results at commit f1635e8 are in `references.zip`.

The archive is a stored fixture and is never regenerated. It holds:

- `inputs/`: two VBF samples from `simulate vbf:1000,2000:lvqq-emu --events 150 --seed 17`.
- `results/`: the output directory of each of `COMMANDS`, without plots, reports and checkpoints.
  Of `limit`, it has only `summary.json`.
- `bundles/`: one small trained bundle of each kind. Each card records its training settings.
- `scores.json`: the output of `compute_scores`.
"""

import awkward as ak
import numpy as np
from samples import HEAVY_GLUINO, ROOT, energy_flow

from coffea_recast import taggers

FILESETS = {"rpv": str(ROOT / "fileset.json"), "diboson": "inputs/fileset.json"}
COMMANDS = {}
for search, fileset in FILESETS.items():
    options = [fileset, "--search", search, "--workers", "1"]
    COMMANDS |= {
        f"{search}_run": ["run", *options],
        f"{search}_scan": ["scan", *options],
        f"{search}_limit": ["limit", f"results/{search}_run", "--luminosity-ifb", "300"],
        f"{search}_export": ["export", f"results/{search}_run"],
    }
BUNDLES = {
    "NeutralinoCNN": ["neutralino-cnn-16", "neutralino-cnn-64", "bundles/cnn"],
    "NeutralinoBDT": ["neutralino-cnn-16", "bundles/cnn"],
    "NeutralinoNet": ["neutralino-net", "bundles/neutralino-net"],
    "GluinoNet": ["gluino-net", "bundles/gluino-net"],
    "VbfNet": ["vbf-net", "bundles/vbf-net"],
    "VbfRNN": ["vbf-rnn", "bundles/rnn"],
}


def compute_scores(class_name, bundle, **options):
    """Return the flat scores of a bundle on 40 gluino events."""
    tagger = getattr(taggers, class_name).load(bundle, **options)
    particles, fields = energy_flow(HEAVY_GLUINO)[:40], ["pt", "eta", "phi", "mass"]
    large_jets = taggers.cluster(particles, min_pt=100)
    small_jets = taggers.cluster(particles, radius=0.4, min_pt=30)[fields]
    if class_name == "GluinoNet":
        net = taggers.NeutralinoNet.load()
        jets = ak.with_field(large_jets, net.log_ratios(large_jets.constituents), "log_ratios")
        scores = 1 / (1 + np.exp(-tagger.logits(jets, net)[:, ::10]))
    elif class_name == "VbfNet":
        scores = tagger(small_jets[:, 2:][:, -3:], small_jets[:, :2])
    elif class_name == "VbfRNN":
        scores = tagger(small_jets[:, -3:])
    else:
        scores = tagger(large_jets.constituents)
    return ak.ravel(scores).tolist()
