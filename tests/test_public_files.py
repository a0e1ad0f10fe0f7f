"""Files that other people made. These tests skip where the files are absent."""

import awkward as ak
import numpy as np
import pytest
import uproot
from coffea.nanoevents import (
    BaseSchema,
    DelphesSchema,
    NanoAODSchema,
    PFNanoAODSchema,
    PHYSLITESchema,
)
from reading import events_of, select, summed_pt
from samples import outside

from coffea_recast.processors import (
    DibosonProcessor,
    Events,
    Needs,
    RpvProcessor,
    constituents,
)
from coffea_recast.taggers import InputError, NeutralinoCNN

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning:coffea")  # on what a file lacks
NO_MET, UNKNOWN = "MET", "large jets or particles"
PUBLIC = {
    "NanoAODv5_sample.root": (1000, 997.58, None),
    "PHYSLITE_example.root": (100, 1.245369e9, NO_MET),
    "coffea_delphes.root": (25, 38272275, None),
    "nano_dimuon.root": (40, 40, None),
    "nano_dy.parquet": (40, 578762.4, None),
    "nano_dy.root": (40, 578762.4, None),
    "nano_dy_empty.root": (0, 0, None),
    "nano_dy_rntuple.root": (40, 578762.4, None),
    "nano_tt_v15.root": (200, 70034.0, None),
    "pfnano.root": (10, 10, None),
    "pfnano_rntuple.root": (10, 10, None),
    "uproot-issue513.root": (10, 10, "MissingET.MET"),
    "bad_delphes.root": "no tree",
    "minitree_issue816.root": UNKNOWN,
    "physlite_2020_issue123a.root": "AnalysisLargeRJetsAuxDyn.pt",
    "treemaker.root": UNKNOWN,
}


@pytest.mark.parametrize("processor", [RpvProcessor, DibosonProcessor])
@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_file_runs_or_is_refused_before_any_chunk(name, processor):
    path, expected = outside(f"public_files/{name}"), PUBLIC[name]
    missing = (
        expected if isinstance(expected, str) else processor is DibosonProcessor and expected[2]
    )
    if missing:
        with pytest.raises(InputError, match=f"^{path}: .*{missing}"):
            select(path, processor())
    else:
        cutflow = select(path, processor()).tally.cutflow
        assert (cutflow.events[0], cutflow.sum_weights[0]) == pytest.approx(expected[:2], rel=1e-6)


def test_public_ntuples_run_with_a_branch_map():
    path = outside("public_files/treemaker.root")
    branches = {
        "weight": "Weight",
        "large_jets": "JetsAK8",
        "jets": "Jets",
        "electrons": "Electrons",
    }
    branches |= {"muons": "Muons", "met": {"pt": "MET", "phi": "METPhi"}}
    cutflow = select(path, DibosonProcessor(), branches=branches).tally.cutflow
    weights = uproot.open({path: "PreSelection"})["Weight"].array()
    assert cutflow.sum_weights[0] == pytest.approx(ak.sum(weights))


@pytest.mark.parametrize(
    ("name", "schema", "jets"),
    [
        ("public_files/pfnano.root", PFNanoAODSchema, ["FatJet", "Jet"]),
        ("public_files/nano_tt_v15.root", NanoAODSchema, ["FatJet"]),
    ],
)
def test_constituents_give_the_raw_pt_of_cms_jets(name, schema, jets):
    events = events_of(outside(name), schema)
    for one in jets:
        ratio = summed_pt(constituents(events, one)) / (
            events[one].pt * (1 - events[one].rawFactor)
        )
        assert ak.all((abs(ratio - 1) < 0.005) | ((ratio == 0) & (abs(events[one].eta) > 2.5)))
    particles = constituents(events)
    assert ak.all((NeutralinoCNN.load()(particles) > 0) == (ak.num(particles, axis=2) > 0))


@pytest.mark.parametrize(
    ("name", "schema", "jets"),
    [
        ("public_files/coffea_delphes.root", DelphesSchema, "Jet"),
        ("public_files/coffea_delphes.root", DelphesSchema, "ParticleFlowJet08"),
        ("public_files/coffea_delphes.root", BaseSchema, "CaloJet04"),
        ("public_files/uproot-issue513.root", BaseSchema, "GenJet"),
    ],
)
def test_constituents_give_the_pt_of_delphes_jets(name, schema, jets):
    path = outside(name)
    stored = uproot.open({path: "Delphes"})[f"{jets}.PT"].array()
    ratio = summed_pt(constituents(events_of(path, schema, "Delphes"), jets)) / stored
    masked = ak.mask(events_of(path, schema, "Delphes"), np.arange(len(stored)) > 0)
    assert ak.all(summed_pt(constituents(masked, jets)[1:]) / stored[1:] == ratio[1:])
    assert ak.count(ratio) > 20
    assert ak.all(abs(ratio - 1) < 0.001)


def test_met_and_units_under_coffeas_schemas():
    path = outside("public_files/coffea_delphes.root")
    source = Events.of(events_of(path, DelphesSchema, "Delphes"), Needs(leptons=True))
    stored = uproot.open({path: "Delphes"})["MissingET.MET"].array()[:, 0]
    assert source.missing_momentum()[0].tolist() == stored.tolist()
    events = events_of(
        outside("public_files/PHYSLITE_example.root"), PHYSLITESchema, "CollectionTree"
    )
    jets = Events.of(events, Needs()).stored_jets(np.arange(100))
    expected = events.Jets[events.Jets.NNJvtPass > 0]
    np.testing.assert_allclose(ak.flatten(jets.pt), ak.flatten(expected.pt) / 1000, rtol=1e-6)
    assert ak.mean(jets.tagged) < 0.01  # the file has light jets only
    with pytest.raises(InputError, match="no constituents"):
        constituents(events, "LargeRJets")
