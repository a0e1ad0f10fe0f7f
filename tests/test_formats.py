import json

import awkward as ak
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import uproot
import write_nanoaod
from coffea.nanoevents import (
    BaseSchema,
    NanoAODSchema,
    PFNanoAODSchema,
)
from coffea.processor import IterativeExecutor, Runner
from reading import events_of, select, summed_pt
from samples import HEAVY_GLUINO, SKIM, read_branches, write_branches

from coffea_recast.cli.main import main
from coffea_recast.processors import (
    DibosonProcessor,
    RpvProcessor,
    constituents,
    process,
    read_inputs,
    start_workers,
)
from coffea_recast.taggers import InputError, NeutralinoCNN

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning:coffea")  # on what a file lacks
# Printed by benchmarks/event_loop.cc, which uses ROOT and FastJet.
CUTFLOW = {
    "all": 300,
    "four_jets": 213,
    "leading_pt": 212,
    "delta_eta": 180,
    "4jSR": 28,
    "5jSR": 15,
}
MOMENTUM = write_nanoaod.MOMENTUM


def counts(tally):
    by_step = dict(zip(tally.cutflow.steps, tally.cutflow.events.tolist(), strict=True))
    return {step: by_step[step] for step in CUTFLOW}


def run(out, fileset, *options):
    (out / "fileset.json").write_text(json.dumps(fileset, default=str))
    words = ["run", out / "fileset.json", "--out", out / "out", "--workers", 1, "--search", "rpv"]
    assert main([*map(str, words), *options]) == 0
    return json.loads((out / "out" / "summary.json").read_text())["datasets"]


def flat(found):
    """Return collections as branches such as Jet_pt."""
    return {
        f"{name}_{field}" if field else name: values[field] if field else values
        for name, values in found.items()
        for field in ak.fields(values) or [None]
    }


@pytest.fixture(scope="module")
def found():
    return {kind: write_nanoaod.collections(HEAVY_GLUINO, kind) for kind in ("pfnano", "v15")}


@pytest.fixture(scope="module")
def nano(found):
    """With the trimmed jets that Delphes itself made."""
    vectors = uproot.open({HEAVY_GLUINO: "Delphes"})["FatJet.TrimmedP4[5]"].array()[:, :, 0]
    px, py, pz, energy = *ak.unzip(vectors.fP), vectors.fE
    pt, mass = np.hypot(px, py), np.sqrt(abs(energy**2 - px**2 - py**2 - pz**2))
    jets = {"pt": pt, "eta": np.arcsinh(pz / pt), "phi": np.arctan2(py, px), "mass": 2 * mass}
    kept = {name: values for name, values in found["v15"].items() if "PFCand" not in name}
    kept["Jet"] = ak.with_field(
        kept["Jet"], kept["Jet"].btagDeepFlavB * (np.arange(300) % 3 > 0), "btagDeepFlavB"
    )
    return kept | {"FatJet": ak.zip(jets | {"msoftdrop": mass})}


@pytest.fixture(scope="module")
def files(found, nano, tmp_path_factory):
    folder = tmp_path_factory.mktemp("formats")
    written = {"nano": nano, **found}
    return {name: write_nanoaod.write(folder / f"{name}.root", b) for name, b in written.items()}


@pytest.mark.parametrize("container", ["ttree", "rntuple", "nested rntuple", "parquet", "nested"])
def test_stored_jets_give_the_event_loops_cutflow_in_any_container(tmp_path, nano, container):
    path, table = (
        tmp_path / "events.anything",
        ak.Array(nano if "nested" in container else flat(nano)),
    )
    if container == "ttree":
        write_nanoaod.write(path, nano)
    elif "rntuple" in container:
        with uproot.recreate(path) as file:
            file.mkrntuple("Events", table)
    elif container == "nested":
        ak.to_parquet(table, path, row_group_size=70)
    else:  # as other writers leave it, with every column nullable
        pq.write_table(pa.Table.from_pylist(table.tolist()), path, row_group_size=70)
    tally = select(path, chunksize=110).tally
    assert counts(tally) == CUTFLOW
    jets = nano["Jet"][tally.features().entry]
    tagged = ak.any((jets.pt > 50) & (abs(jets.eta) < 2.5) & (jets.btagDeepFlavB > 0.5), axis=1)
    assert 0 < ak.sum(tagged) < len(tagged)
    assert ak.all(tally.features().weight_4jSRb1 == tally.features().weight_4jSR * tagged)


def test_pfnano_is_reclustered_and_scored_as_delphes_is(files):
    ours, theirs = (select(path, RpvProcessor()) for path in (files["pfnano"], HEAVY_GLUINO))
    assert (counts(ours.tally), ours.jets) == (CUTFLOW, "reclustered")
    scores = (ak.flatten(one.tally.features().jet_cnn) for one in (ours, theirs))
    np.testing.assert_allclose(*scores, atol=1e-5)


def test_pfnano_with_the_jets_candidates_only_uses_its_stored_jets(tmp_path, found):
    pfnano, v15 = found["pfnano"], found["v15"]
    links = ak.zip(
        {"jetIdx": v15["FatJetPFCand"].jetIdx, "pFCandsIdx": v15["FatJetPFCand"].pfCandIdx}
    )
    few = pfnano | {"PFCands": v15["PFCand"], "FatJetPFCands": links}
    assert select(write_nanoaod.write(tmp_path / "f.root", few)).jets.startswith("stored")


def test_delphes_with_other_names_or_only_stored_jets(tmp_path):
    renamed = {k.replace("EFlow", "My"): v for k, v in read_branches(HEAVY_GLUINO).items()}
    path = write_branches(tmp_path / "renamed.root", renamed)
    names = {"particles": ["MyTrack", "MyPhoton", "MyNeutralHadron"]}
    assert counts(select(path, branches=names).tally) == CUTFLOW
    with pytest.raises(InputError, match=r"no branch EFlowTrack\.PT"):
        select(path)
    stored = select(HEAVY_GLUINO, branches='{"large_jets": "FatJet"}')
    assert (counts(stored.tally), stored.origins[0].jets) == (CUTFLOW, "stored (FatJet.Mass)")


@pytest.fixture(scope="module")
def ntuple(nano, tmp_path_factory):
    """In MeV, with energies and several weights."""
    branches = {"w": ak.from_regular(np.tile([[-2.0, 7.0], [3.0, 7.0]], (150, 1)))}
    for name, jets, mass in (("ljet", nano["FatJet"], "msoftdrop"), ("jet", nano["Jet"], "mass")):
        pt, eta, m = (ak.values_astype(jets[field], float) for field in ("pt", "eta", mass))
        energy = np.hypot(pt * np.cosh(eta), m)
        branches[name] = ak.zip({"pt": 1e3 * pt, "eta": eta, "phi": jets.phi, "e": 1e3 * energy})
    branches["is_b"] = nano["Jet"].btagDeepFlavB > 0.5
    return write_nanoaod.write(tmp_path_factory.mktemp("flat") / "flat.root", branches, "nominal")


MAP = {"unit": "MeV", "weight": "w", "large_jets": "ljet"}
MAP["jets"] = {"name": "jet", "btag": "is_b", "btag_cut": 0.5}


def test_a_flat_ntuple_with_a_branch_map(ntuple, files):
    tally, expected = select(ntuple, branches=MAP).tally, select(files["nano"]).tally
    assert counts(tally) == CUTFLOW
    weights = np.where(expected.features().entry % 2, 3, -2) * expected.features().weight_5jSRb1
    assert tally.cutflow.total("5jSRb1") == pytest.approx((sum(weights), sum(weights**2) ** 0.5))
    assert tally.cutflow.sum_weights[0] == 150


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"unit": "GeV"}, "ljet_pt has a median of"),
        ({"unit": "TeV"}, "GeV or MeV"),
        ({"weight": "weight"}, "no branch weight"),
        ({"large_jets": "fatjet"}, "no branch fatjet_pt"),
        ({"large_jets": None}, "name the large_jets or the particles"),
        ({"large_jet": "ljet"}, "closest: large_jets"),
        ({"large_jets": {"name": "ljet", "mas": "m"}}, "closest: mass"),
        ({"jets": "jet"}, "btag and btag_cut"),
        ({"jets": {"name": "jet", "btag": "is_b"}}, "give the btag_cut"),
        ({"jets": MAP["jets"] | {"btag": "ljet_pt"}}, "ljet_pt and jet_eta differ in length"),
    ],
)
def test_a_wrong_branch_map_is_named(ntuple, change, message):
    with pytest.raises(InputError, match=message):
        select(ntuple, branches=MAP | change)


def test_a_map_changes_a_known_format_and_is_never_ignored(tmp_path, files, nano):
    def sums(path, branches):
        return select(path, RpvProcessor(), branches=branches).tally.cutflow.sum_weights.tolist()

    usual = sums(files["nano"], {})
    assert sums(files["nano"], {"large_jets": "FatJet"}) == usual
    assert sums(files["nano"], {"jets": {"name": "Jet", "btag_cut": 0.95}})[-1] == 0 < usual[-1]
    assert sums(files["nano"], {"jets": {"flavour": "Jet_hadronFlavour"}})[-1] % 1 > 0
    assert sums(files["v15"], {"large_jets": {"at_least": {"FatJet_pt": 300}}})[1] < usual[1]
    for branches, message in (
        ({"jets": {"btag_cut": 0.5}}, "needs a btag"),
        ({"large_jets": "X"}, "X.PT"),
    ):
        with pytest.raises(InputError, match=message):
            sums(HEAVY_GLUINO, branches)

    unweighted = {name: values for name, values in nano.items() if name != "genWeight"}
    renamed = write_nanoaod.write(tmp_path / "r.root", unweighted | {"weight_mc": np.ones(300)})
    with pytest.raises(InputError, match="name the generator's weight"):
        sums(renamed, {})
    paths = [files["nano"], write_nanoaod.write(tmp_path / "u.root", unweighted)]
    with start_workers(1) as workers, pytest.raises(InputError, match="has event weights"):
        process(read_inputs(paths), RpvProcessor(), workers)


def test_an_ntuples_weight_must_be_stated_but_not_that_of_data(ntuple):
    branches = {key: value for key, value in MAP.items() if key != "weight"}
    with pytest.raises(InputError, match="name the generator's weight"):
        select(ntuple, branches=branches)
    assert select(ntuple, branches=branches, role="data").tally.cutflow.sum_weights[0] == 300


@pytest.mark.slow
def test_a_fileset_mixes_formats_and_withholds_what_would_mislead(tmp_path, files, ntuple, capsys):
    about = {"xsec_pb": 0.01}
    fileset = {name: {"files": path, "metadata": about} for name, path in files.items()}
    fileset["delphes"] = {"files": HEAVY_GLUINO, "metadata": about}
    fileset["both"] = {"files": [HEAVY_GLUINO, files["nano"]], "metadata": about}
    fileset["run 2"] = {"files": files["pfnano"], "metadata": about | {"sqrt_s": 13000}}
    fileset["flat"] = {"files": ntuple, "metadata": about | {"branches": MAP}}
    atlas = MAP | {"experiment": "ATLAS", "weight": None}
    fileset["atlas"] = {"files": ntuple, "metadata": about | {"branches": atlas}}
    results = run(tmp_path, fileset)
    reasons = {name: one["limits"]["cuts"]["reason"] for name, one in results.items()}
    assert [name for name, reason in reasons.items() if not reason] == ["delphes", "run 2", "atlas"]
    assert all("CMS's" in reasons[name] for name in ("nano", "v15", "both"))
    assert "sqrt_s" in reasons["pfnano"]
    assert "no stated experiment" in reasons["flat"]
    assert results["both"]["regions"]["4jSR"]["events"] == 2 * CUTFLOW["4jSR"]
    assert results["nano"]["regions"]["4jSR"]["yield"] == pytest.approx(28 / 300 * 148)
    assert "no constituents" in results["nano"]["limits"]["cnn"]["reason"]
    assert "no constituents" in capsys.readouterr().out
    assert [len(results[name]["devices"]) for name in ("nano", "v15", "delphes")] == [0, 1, 1]
    assert main(["limit", str(tmp_path / "out"), "--out", str(tmp_path / "again")]) == 0
    assert json.loads((tmp_path / "again" / "summary.json").read_text())["datasets"] == results


def test_a_background_of_the_same_jets_gives_a_projection(tmp_path, files):
    many = write_nanoaod.write(tmp_path / "many.root", write_nanoaod.collections(SKIM))
    about = {"sqrt_s": 13600, "xsec_pb": 0.02}
    fileset = {"signal": {"files": files["nano"], "metadata": about}}
    fileset["other"] = {"files": HEAVY_GLUINO, "metadata": about}
    fileset["qcd"] = {"files": many, "metadata": about | {"role": "background", "sum_weights": 362}}
    results = run(tmp_path, fileset, "--no-taggers")
    limit = results["signal"]["limits"]["cuts"]
    assert limit["xsec_observed_pb"] is limit["excluded"] is None
    expected = results["qcd"]["regions"][limit["region"]]["yield"]
    assert limit["background_events"] == pytest.approx(expected)
    assert 0 < limit["xsec_expected_pb"] < 1
    assert "other jets" in results["other"]["limits"]["cuts"]["reason"]


@pytest.mark.parametrize(("kind", "schema"), [("nano", NanoAODSchema), ("pfnano", PFNanoAODSchema)])
def test_a_users_own_runner_and_schema(files, kind, schema):
    runner = Runner(IterativeExecutor(), schema=schema, chunksize=150, metadata_cache={})
    result = runner({"mine": [str(files[kind])]}, RpvProcessor(taggers=False), treename="Events")
    assert counts(result["mine"]) == CUTFLOW


@pytest.mark.parametrize("mode", ["eager", "virtual"])
@pytest.mark.parametrize(("kind", "schema"), [("v15", NanoAODSchema), ("pfnano", BaseSchema)])
def test_constituents_add_up_to_their_jets(files, found, kind, schema, mode):
    rows = np.arange(300) % 3 > 0
    particles = constituents(events_of(files[kind], schema, mode=mode)[rows], "FatJet")
    masked = constituents(ak.mask(events_of(files[kind], schema, mode=mode), rows), "FatJet")
    assert (masked[0], masked.pt[rows].tolist()) == (None, particles.pt.tolist())
    assert particles.fields == [*MOMENTUM, "charge"]
    assert ak.all(abs(summed_pt(particles) / found[kind]["FatJet"].pt[rows] - 1) < 1e-5)
    links = found["pfnano"]["FatJetPFCands"].pFCandsIdx
    assert ak.all(
        ak.flatten(particles.charge, axis=2) == found["pfnano"]["PFCands"].charge[links][rows]
    )


def test_constituents_of_an_ntuple_and_of_dropped_jets(files, found):
    events = events_of(files["v15"], NanoAODSchema)
    expected = constituents(events, "FatJet")
    branches = {f"lj_{name}": events.FatJet[name] for name in MOMENTUM}
    branches |= {f"part_{name}": expected[name] for name in expected.fields}
    metadata = {"branches": {"large_jets": "lj", "constituents": "part"}}
    table = ak.zip(branches, depth_limit=1, parameters={"metadata": metadata})
    assert constituents(table, "large_jets").tolist() == expected.tolist()
    for jets in (found["v15"]["FatJet"][:, 1:], found["v15"]["FatJet"][:, ::-1]):
        with pytest.raises(InputError, match="before jets or particles are dropped or sorted"):
            constituents(ak.Array(flat(found["v15"] | {"FatJet": jets})), "FatJet")
    with pytest.raises(InputError, match="no constituents of FatJet"):
        constituents(events_of(files["nano"], NanoAODSchema), "FatJet")


def test_delphes_references_are_followed_through_several_collections():
    def collection(identifiers, **leaves):
        zeros = ak.zeros_like(identifiers) * 1.0
        return ak.zip({"fUniqueID": identifiers, "Eta": zeros, "Phi": zeros, **leaves})

    top, jets = 1 << 24, {"PT": [[1.0, 1.0], [1.0]], "Eta": 0.0, "Phi": 0.0}
    events = {
        "Wide": ak.zip(
            jets | {"Constituents": [[{"refs": [7, 3]}, {"refs": [5]}], [{"refs": [3]}]]}, 2
        ),
        "Charged": collection([[top + 3], [top + 3]], PT=[[10.0], [20.0]], Charge=[[1], [-1]]),
        "Neutral": collection([[7, 9], []], ET=[[30.0, 40.0], []]),
        "Tower": collection([[5], []], ET=[[50.0], []]),
    }
    particles = constituents(ak.Array(events), "Wide")
    assert particles.pt.tolist() == [[[30, 10], [50]], [[20]]]
    assert particles.charge[:, 0].tolist() == [[0, 1], [-1]]
    with pytest.raises(InputError, match="calorimeter tower"):
        NeutralinoCNN.load()(particles)
    del events["Neutral"]
    with pytest.raises(InputError, match="1 of the 4 particles"):
        constituents(ak.Array(events), "Wide")


def test_physlite_is_read_in_gev_with_linked_b_tags(tmp_path, nano, files):
    branches = {"EventInfoAuxDyn.mcEventWeights": ak.from_regular(np.ones((300, 2)))}
    for name, jets, mass in (
        ("LargeRJets", nano["FatJet"], "msoftdrop"),
        ("Jets", nano["Jet"], "mass"),
    ):
        values = {"pt": 1e3 * jets.pt, "eta": jets.eta, "phi": jets.phi, "m": 1e3 * jets[mass]}
        branches |= {f"Analysis{name}AuxDyn.{field}": one[:, ::-1] for field, one in values.items()}
    branches["AnalysisJetsAuxDyn.btaggingLink.m_persIndex"] = ak.local_index(nano["Jet"])[:, ::-1]
    bottom = ak.where(nano["Jet"].btagDeepFlavB > 0.5, 0.98, 0.9)  # DL1d of 4.6 and 2.9
    for flavour, values in {"pb": bottom, "pc": (1 - bottom) / 2, "pu": (1 - bottom) / 2}.items():
        branches[f"BTagging_AntiKt4EMPFlowAuxDyn.DL1dv01_{flavour}"] = values
    path = write_nanoaod.write(tmp_path / "f.root", branches, "CollectionTree")
    ours, expected = select(path).tally.cutflow, select(files["nano"]).tally.cutflow
    assert ours.sum_weights.tolist() == expected.sum_weights.tolist()
    with pytest.raises(InputError, match="no final MET"):
        select(path, DibosonProcessor(taggers=False))
