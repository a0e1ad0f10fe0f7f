"""CMS's NanoAOD, and PFNano, which adds particle-flow candidates."""

import re

from coffea_recast.processors.formats import generator_weights
from coffea_recast.processors.formats.branch_maps import BranchMap, Collection
from coffea_recast.processors.formats.columns import Columns

NAME, TREE = "NanoAOD", "Events"
SIGNS_OF_TRUTH = ("genWeight", "Jet_hadronFlavour")
# CMS's medium working points. The first tagger that a file has is used.
_B_TAGGERS = {
    "Jet_btagDeepFlavB": 0.2783,  # 2018, reprocessed
    "Jet_btagDeepB": 0.4168,  # likewise
    "Jet_btagUParTAK4B": 0.1272,  # 2024
    "Jet_btagPNetB": 0.245,  # 2022
}
_OTHER_WEIGHT = re.compile(r"(?!.*(puppi|prefir|btag)).*(weight|wgt).*", re.IGNORECASE)
_LOOSE_ELECTRON = {"Electron_cutBased": 2}
_LOOSE_MUON, _ISOLATED_MUON = {"Muon_looseId": 1}, {"Muon_pfRelIso04_all": 0.25}
MET_NAMES = ("MET", "PFMET", "PuppiMET")


def recognises(columns: Columns) -> bool:
    """Tell whether a table has this format."""
    return "Jet_pt" in columns or "FatJet_pt" in columns


def branch_map(columns: Columns, _tag_efficiency: float) -> BranchMap:
    """Return where versions 5 to 15 keep everything. A skim may lack any identification."""

    def present(values: dict[str, float] | dict[str, int]) -> dict[str, float]:
        return {name: value for name, value in values.items() if name in columns}

    def first_of(*names: str) -> Collection | None:
        return next(({"name": name} for name in names if f"{name}_pt" in columns), None)

    def relative(name: str) -> Collection | None:
        return {"branch": name, "relative": True} if name in columns else None

    groomed = {"mass": "FatJet_msoftdrop"} if "FatJet_msoftdrop" in columns else {}
    tagger, cut = next(iter(present(_B_TAGGERS).items()), (None, None))
    # Data have none. An ntuple that only looks like NanoAOD may have one under another name.
    weight = columns.first(["genWeight", "Generator_weight"])
    is_known = weight or not any(map(_OTHER_WEIGHT.fullmatch, columns))
    return {
        "experiment": "CMS",
        **({"weight": weight} if is_known else {}),
        "particles": [{"name": "PFCands"}] if "PFCands_pt" in columns else [],
        "large_jets": {"name": "FatJet", **groomed},
        "jets": {"name": "Jet", "btag": tagger, "btag_cut": cut},
        "electrons": {"name": "Electron", "at_least": present(_LOOSE_ELECTRON)},
        "muons": {"name": "Muon", "at_least": present(_LOOSE_MUON)}
        | {"at_most": present(_ISOLATED_MUON)},
        "met": first_of(*MET_NAMES) or {"name": "MET"},
        "track_met": first_of("TkMET", "TrkMET"),
        "scale_weights": relative(generator_weights.NANOAOD_SCALES),
        "pdf_weights": relative(generator_weights.NANOAOD_PDFS),
    }


def linked_candidates(columns: Columns, jets: str) -> Collection | None:
    """Return the candidates and the table that links them to these jets, if the file has both."""
    for name in ("PFCands", "PFCand"):
        rows = (f"{jets}{name}_{index}" for index in ("pFCandsIdx", "pfCandIdx", "candIdx"))
        if (candidate := columns.first(rows)) and f"{name}_pt" in columns:
            return {"name": name, "candidate": candidate, "jet": f"{jets}{name}_jetIdx"}
    return None
