"""Overlap removal, b-tag scores and generator weights, as a processor gets them."""

import json

import awkward as ak
import numpy as np
import pytest
import uproot
import write_nanoaod
from object_samples import EVENT_COUNT, drop_collection, get_gluino_branches
from reading import select
from samples import outside, write_branches

from coffea_recast.processors import Events, Needs, Trimming, read_inputs, start_workers
from coffea_recast.processors.formats import generator_weights
from coffea_recast.processors.formats.columns import Columns
from coffea_recast.processors.formats.layout import resolve
from coffea_recast.processors.formats.tables import open_table
from coffea_recast.processors.labelling import labelled_jets
from coffea_recast.recast.variations import nuisances
from coffea_recast.taggers import InputError

MU_F_BY_ENTRY = (0.5, 1, 2) * 3
MU_R_BY_ENTRY = np.repeat((0.5, 1, 2), 3)


def add_leptons(branches):
    """Add a hard electron beyond the jets' eta, and a soft muon inside the leading jet."""
    ones = ak.ones_like(branches["Event.Weight"])
    electron = {"PT": 300 * ones, "Eta": 6 * ones, "Phi": 0 * ones}
    muon = {leaf: branches[f"Jet.{leaf}"][:, :1] for leaf in ("Eta", "Phi")} | {"PT": 20 * ones}
    for leaf, values in (electron | {"Mass": 0 * ones, "Charge": ones}).items():
        name = f"EFlowTrack.{leaf}"
        branches[name] = ak.concatenate([branches[name], values], axis=1)
    branches |= {f"Electron.{leaf}": values for leaf, values in electron.items()}
    branches |= {f"Muon.{leaf}": values for leaf, values in muon.items()}
    return branches | {"MissingET.MET": ones, "MissingET.Phi": ones}


@pytest.mark.parametrize("layout", ["delphes", "nanoaod"])
@pytest.mark.parametrize(("method", "radius"), [("small", 0.4), ("groomed", 1.0)])
def test_isolated_leptons_are_not_jets(tmp_path, layout, method, radius):
    events = add_leptons(get_gluino_branches())
    if layout == "nanoaod":
        events = write_nanoaod.collections(write_branches(tmp_path / "f.root", events))

    def get_jets(needs):
        rows = np.arange(1, EVENT_COUNT, 2)
        ((_, part),) = Events.of(ak.Array(events), needs).jets(rows)
        return getattr(part, method)(radius, 200, *([Trimming()] if method == "groomed" else []))

    every_jet = get_jets(Needs(overlap_removal=False))
    assert ak.all(ak.sum(every_jet.eta > 5, axis=1) == 1)
    assert get_jets(Needs()).pt.tolist() == every_jet.pt[every_jet.eta < 5].tolist()


@pytest.mark.parametrize("container", ["AnalysisJetsAuxDyn", "BTagging_AntiKt4EMPFlowAuxDyn"])
@pytest.mark.parametrize(("efficiency", "expected"), [(0.7, [1, 0, 0, 0]), (0.85, [1, 1, 1, 0])])
def test_physlite_is_tagged_by_gn2v01_scores(container, efficiency, expected):
    # The discriminants are 2.01, 1.61, 0.24 and -1.15.
    scores = {"pb": (0.6, 0.5, 0.5, 0.2), "pc": (0.4, 0.5, 0, 0), "pu": (0, 0, 0.5, 0.8)}
    scores["ptau"] = (0, 0, 0, 0)
    branches = {f"{container}.GN2v01_{leaf}": [values] for leaf, values in scores.items()}
    branches |= {f"AnalysisJetsAuxDyn.{leaf}": [[1.0] * 4] for leaf in ("pt", "eta", "phi", "m")}
    branches["AnalysisJetsAuxDyn.btaggingLink.m_persIndex"] = [[0, 1, 2, 3]]
    events = ak.Array({name: [list(values[0])] for name, values in branches.items()})
    source = Events.of(events, Needs(large_jets=False, is_data=True, tag_efficiency=efficiency))
    assert source.stored_jets(np.array([0])).tagged.tolist() == [expected]
    assert source.layout.origin.b_tags.startswith("GN2v01 > ")


@pytest.mark.parametrize("tagger", ["btagUParTAK4B", "btagPNetB"])
def test_nanoaod_data_are_tagged_by_run_3_scores(tagger):
    branches = {f"Jet_{leaf}": [[1.0, 1.0]] for leaf in ("pt", "eta", "phi", "mass")}
    events = ak.Array(branches | {f"Jet_{tagger}": [[0.3, 0.1]]})
    source = Events.of(events, Needs(large_jets=False, is_data=True))
    assert source.stored_jets(np.array([0])).tagged.tolist() == [[True, False]]


def test_branch_map_selects_an_entry_of_a_weight_list(tmp_path):
    weights = ak.from_regular(np.tile([1.35, 0.8, 0.5], (EVENT_COUNT, 1)))
    branches = get_gluino_branches() | {"Event.Weight": weights[:, :1], "Weight.Weight": weights}
    path = write_branches(tmp_path / "f.root", branches)
    branch_map = {"weight": "Weight.Weight[2]"}
    processed = select(path, branches=branch_map)
    assert processed.tally.cutflow.sum_weights[0] == 0.5 * EVENT_COUNT
    assert processed.origins[0].weight == "Weight.Weight[2]"
    layout = resolve(Columns.holding(branches), branch_map, Needs(variations=("scale",)))
    assert layout.variations["scale"]["entries"] == [0, 1]
    with pytest.raises(InputError, match="has 3 entries"):
        select(path, branches={"weight": "Weight.Weight[3]"})


def compute_errors(name, title, members, **overrides):
    """Return the relative errors, up and down, from one event's list of weights."""
    columns = Columns([name], lambda _: ak.Array([list(members)]), lambda _: title)
    kind = "pdf" if "Pdf" in name else "scale"
    stated = {"branch": name, "relative": True} | overrides
    weights = generator_weights.resolve(columns, kind, stated, ("genWeight", 0))
    varied = generator_weights.read(columns, kind, weights, np.ones(1))
    (errors,) = nuisances({key: values[0] - 1 for key, values in varied.items()}, "").values()
    return [float(error) for error in errors]


@pytest.mark.parametrize(
    ("id_range", "members", "expected"),
    [
        ("260001 - 260100", [1.0113, 0.9887] * 50, 0.0113),
        ("292201 - 292302", [1.0113, 0.9887] * 50 + [0.5, 2], 0.0113),
        ("320900 - 321000", [0.5] + [0.505, 0.495] * 50, 0.01),
        ("91400 - 91432", [0.9] + [0.9 * 1.01] * 30 + [0.5, 2], 0.01 * 30**0.5),
        ("306000 - 306102", [1] + [1.001] * 100 + [0.5, 2], 0.01),
        ("13000 - 13056", [1] + [1.01, 0.99] * 28, 0.01 * 28**0.5 / 1.645),
        (None, [0.9] + [0.9 * 1.01] * 30 + [0.5, 2], 0.01 * 30**0.5),
        (None, [1] + [1.001] * 100 + [0.5, 2], 0.01),
    ],
)
def test_pdf_set_in_the_title_decides_the_error(id_range, members, expected):
    title = f"LHE pdf variation weights (w_var / w_nominal) for LHA IDs {id_range}"
    errors = compute_errors("LHEPdfWeight", title if id_range else "", members)
    assert errors == pytest.approx([expected, -expected])


@pytest.mark.parametrize(
    ("title", "members"),
    [
        ("", [1.01, 0.99] * 50),
        ("", [1] + [1.01, 0.99] * 50 + [1, 1]),
        ("for LHA IDs 999001 - 999100", [1.01, 0.99] * 50),
    ],
)
def test_members_of_an_unknown_set_need_a_rule(title, members):
    with pytest.raises(InputError, match="may be replicas"):
        compute_errors("LHEPdfWeight", title, members)
    errors = compute_errors("LHEPdfWeight", title, members, combine="replicas")
    assert errors == pytest.approx([0.01, -0.01], rel=0.02)


@pytest.mark.parametrize(
    "label",
    [None, "muR={:.5E} muF={:.5E}", "renscfact={}d0 facscfact={}d0", 'MUF="{1}" MUR="{0}"'],
)
def test_scales_vary_over_seven_points(label):
    factors = list(zip(MU_R_BY_ENTRY, MU_F_BY_ENTRY, strict=True))
    if label:  # the title decides, and not the usual order
        factors = factors[1:] + factors[:1]
    title = " ; ".join(f"[{i}] is {(label or '').format(*pair)}" for i, pair in enumerate(factors))
    members = [1 + 0.03 * np.log2(mu_f) - 0.04 * np.log2(mu_r) for mu_r, mu_f in factors]
    errors = compute_errors("LHEScaleWeight", title if label else "", members)
    assert errors == pytest.approx([0.04, -0.04])


def test_names_of_simulated_weights_separate_scales_from_pdfs(tmp_path):
    names = ["Weight", "MUR=0.5_MUF=2.0_PDF=91400", "MUR=2.0_MUF=2.0_PDF=91400"]
    names += ["DYN_SCALE=1_MUR=2.0_MUF=2.0_PDF=91400"]
    names += [f"MUR=1.0_MUF=1.0_PDF={91400 + member}" for member in range(33)]
    weights = ak.from_regular(np.ones((EVENT_COUNT, len(names))))
    path = write_branches(tmp_path / "f.root", get_gluino_branches() | {"Weight.Weight": weights})
    with uproot.update(path) as file:
        file["coffea_recast"] = json.dumps({"weight_names": names})
    with open_table(str(path), "") as table:
        layout = resolve(table.first_events(), None, Needs(variations=("scale", "pdf")))
    assert layout.variations["scale"]["entries"] == [2]
    assert layout.variations["pdf"]["entries"] == list(range(5, 35))


@pytest.mark.parametrize("name", ["nano_dy.root", "nano_dy_rntuple.root", "nano_dy.parquet"])
def test_public_drell_yan_sample_has_thirty_members_and_seven_points(name):
    with open_table(str(outside(f"public_files/{name}")), "") as table:
        layout = resolve(table.first_events(), None, Needs(variations=("scale", "pdf")))
    scale, pdf = layout.variations["scale"], layout.variations["pdf"]
    assert scale["entries"] == [0, 1, 3, 5, 7, 8]
    assert (pdf["entries"], pdf["central"], pdf["combine"]) == ([*range(1, 31)], 0, "hessian")


def test_training_jets_come_from_mapped_particles_without_jets(tmp_path):
    branches = drop_collection(get_gluino_branches(), "Jet")
    leaves = {"pt": "PT", "eta": "Eta", "phi": "Phi", "charge": "Charge"}
    tracks = ak.zip({field: branches[f"EFlowTrack.{leaf}"] for field, leaf in leaves.items()})
    path = write_nanoaod.write(tmp_path / "f.root", {"part": tracks}, "tree")
    datasets = read_inputs([str(path)], {"branches": {"particles": "part", "weight": None}})
    with start_workers(1) as workers:
        parts = list(labelled_jets(datasets, workers, truth_matching=False))
    assert sum(part.is_signal.sum() for part in parts) == EVENT_COUNT
