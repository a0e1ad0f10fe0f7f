"""ATLAS's PHYSLITE. It holds no particles, and no final missing momentum."""

import itertools
from typing import NamedTuple

import numpy as np

from coffea_recast.processors.formats.branch_maps import BranchMap, Collection
from coffea_recast.processors.formats.columns import Columns
from coffea_recast.taggers.compiled import Floats

NAME, TREE = "PHYSLITE", "CollectionTree"
_WEIGHTS = "EventInfoAuxDyn.mcEventWeights"
SIGNS_OF_TRUTH = ("AnalysisJetsAuxDyn.HadronConeExclTruthLabelID", _WEIGHTS)
_LINKED_SCORES = "BTagging_AntiKt4EMPFlowAuxDyn"
_JET_SCORES = "AnalysisJetsAuxDyn"
_LINK = "AnalysisJetsAuxDyn.btaggingLink.m_persIndex"


class _Tagger(NamedTuple):
    label: str
    background_fractions: dict[str, float]
    cut_at_efficiency: dict[float, float]


# The first that a file has is used.
_TAGGERS = {
    "DL1dv01": _Tagger(
        "DL1d", {"pc": 0.018, "pu": 0.982}, {0.6: 4.854, 0.7: 3.493, 0.77: 2.456, 0.85: 0.948}
    ),
    "GN2v01": _Tagger(
        "GN2v01",
        {"pc": 0.2, "pu": 0.79, "ptau": 0.01},
        {0.7: 1.877, 0.77: 0.828, 0.85: -0.396, 0.9: -1.351},
    ),
}


def recognises(columns: Columns) -> bool:
    """Tell whether a table has this format."""
    return any(name.startswith(("EventInfo.", "EventInfoAux", "AnalysisJets")) for name in columns)


def branch_map(columns: Columns, tag_efficiency: float) -> BranchMap:
    """Return where everything is, with the b tagger's working point nearest to this efficiency."""

    def flagged(name: str, flag: str) -> Collection:
        branch = f"{name}AuxDyn.{flag}"
        return {"name": f"{name}AuxDyn", "at_least": {branch: 1} if branch in columns else {}}

    jets = flagged("AnalysisJets", "NNJvtPass") | _find_b_tagger(columns, tag_efficiency)
    return {
        "experiment": "ATLAS",
        "unit": "MeV",
        "weight": columns.first([_WEIGHTS]),
        "large_jets": {"name": "AnalysisLargeRJetsAuxDyn"},
        "jets": jets,
        "electrons": flagged("AnalysisElectrons", "DFCommonElectronsLHLoose"),
        "muons": flagged("AnalysisMuons", "DFCommonMuonPassPreselection"),
    }


def get_tagger_label(branches: list[str]) -> str:
    """Return the name of the tagger whose probabilities these branches hold."""
    return _get_tagger(branches).label


def compute_discriminant(probabilities: dict[str, Floats]) -> Floats:
    """Return a tagger's score from its probabilities by branch, of which the first is for b."""
    fractions = _get_tagger(list(probabilities)).background_fractions
    bottom = next(iter(probabilities.values()))
    background = sum(
        fractions.get(branch.rpartition("_")[2], 0) * values
        for branch, values in probabilities.items()
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.asarray(np.log(bottom / background))


def _get_tagger(branches: list[str]) -> _Tagger:
    return _TAGGERS[branches[0].rpartition(".")[2].removesuffix("_pb")]


def _find_b_tagger(columns: Columns, tag_efficiency: float) -> Collection:
    """Return the fields of the jets' b tags, from scores on the jets or in a linked container."""
    containers = [_JET_SCORES, _LINKED_SCORES] if _LINK in columns else [_JET_SCORES]
    for (name, tagger), container in itertools.product(_TAGGERS.items(), containers):
        branches = [f"{container}.{name}_{leaf}" for leaf in ("pb", *tagger.background_fractions)]
        # Some derivations leave out the probability of a tau, which has a weight of 1%.
        branches = [branch for branch in branches if branch in columns or "ptau" not in branch]
        if all(branch in columns for branch in branches):
            cuts = tagger.cut_at_efficiency
            nearest = min(cuts, key=lambda efficiency: abs(efficiency - tag_efficiency))
            link = _LINK if container == _LINKED_SCORES else None
            return {"btag": branches, "btag_cut": cuts[nearest], "btag_row": link}
    return {}
