import pickle

import awkward as ak
import event_loop
import numpy as np
import pytest
import uproot
from coffea.nanoevents import DelphesSchema, NanoEventsFactory
from samples import outside, write_branches

from coffea_recast.processors import (
    DibosonCuts,
    DibosonProcessor,
    Events,
    Needs,
    process,
    read_inputs,
    start_workers,
)
from coffea_recast.processors.diboson.cuts import boson_tagger
from coffea_recast.processors.diboson.labelling import bosons, soft_jets, tag_jets
from coffea_recast.processors.diboson.leptonic import four_vectors, neutrino_pz
from coffea_recast.processors.diboson.regions import MASS_EDGES, SELECTIONS, regions
from coffea_recast.processors.formats import jets
from coffea_recast.simulation import read_sources, simulate
from coffea_recast.taggers import InputError, VbfNet, VbfRNN


def tally_of(*paths, chunksize=None, role="signal", **options):
    datasets = read_inputs([*map(str, paths)], {"role": role})
    with start_workers(1) as workers:
        return process(datasets, DibosonProcessor(**options), workers, chunksize=chunksize)[0].tally


def branches_of(datasets):
    files = {name: tree for dataset in datasets for name, tree in dataset.trees.items()}
    arrays = uproot.concatenate(files, filter_name="*.*")
    return {name: arrays[name] for name in arrays.fields}


@pytest.fixture(scope="module")
def branches(simulated):
    """All samples in one, with signed weights, and with only the electrons that are stored."""
    found = branches_of(simulated.values())
    weights = np.random.default_rng(0).normal(1, 1, (len(found["Event.Weight"]), 1))
    del found["EFlowTrack.PID"]
    return found | {"Event.Weight": ak.from_regular(weights)}


@pytest.fixture(scope="module")
def mixed(branches, tmp_path_factory):
    return write_branches(tmp_path_factory.mktemp("mixed") / "mixed.root", branches)


@pytest.fixture(scope="module")
def tally(mixed):
    return tally_of(mixed)


def by_network(jets, tagger=VbfRNN.load()):  # noqa: B008
    rows = [{"px": j.px(), "py": j.py(), "pz": j.pz(), "E": j.E()} for j in jets]
    return bool(rows) and tagger(ak.Array([rows]))[0] >= tagger.threshold


@pytest.mark.parametrize(("method", "selection"), [("cuts", "VV"), ("rnn", "WZ")])
def test_every_bin_equals_an_event_loop_with_fastjet(mixed, tally, method, selection):
    expected = event_loop.select(
        mixed, selection, {"rnn": by_network}.get(method, event_loop.older_cuts)
    )
    assert len({name for name, _ in expected}) > 25
    assert {name for name, _ in expected} <= {region.name for region in regions(selection)}
    for region in regions(selection):
        own = {mass: weight for (name, mass), weight in expected.items() if name == region.name}
        edges = [0, *MASS_EDGES[region.histogram], np.inf]
        theirs = np.histogram(list(own), edges, weights=list(own.values()))[0]
        ours = tally.histograms[region.histogram][method, selection, region.name, :]
        assert ours.values(flow=True) == pytest.approx(theirs, abs=1e-9), region.name


def test_best_scores_each_candidates_own_jets_and_bosons(tally):
    rows, net = tally.features(), VbfNet.load(soft_jets=True)
    jets = ak.concatenate([tag_jets(rows), soft_jets(rows)], axis=1)
    np.testing.assert_allclose(rows.net, net(jets, bosons(rows)), atol=1e-5)
    assert ak.all((rows.leptonic_eta == 0) == (rows.leptons == 0))
    # Without leptons an event has one candidate, so that its row decides its region.
    rows, counts = rows[rows.leptons == 0], tally.histograms["events"]
    for method, passing in {"best": rows.net >= net.threshold, "cuts": rows.vbf_cuts}.items():
        z = boson_tagger("Z", rows.hadronic_pt.to_numpy())
        inside = (z[1] < rows.hadronic_mass) & (rows.hadronic_mass < z[2])
        found = (counts[method, "VV", f"0lep_vbf_sr_{purity}"].value for purity in ("hp", "lp"))
        assert sum(found) == ak.sum(passing & inside) > 5


def test_no_event_is_in_two_regions(branches, tmp_path):
    """Each event's weight is another power of 2, so that the sums tell which events they hold."""
    rows = np.arange(0, len(branches["Event.Weight"]), 30)
    few = {name: values[rows] for name, values in branches.items()}
    few["Event.Weight"] = ak.from_regular(2.0 ** np.arange(len(rows))[:, None])
    few["Jet.BTag"] = 1 * (few["Jet.Flavor"] > 0)
    histograms = tally_of(write_branches(tmp_path / "few.root", few), role="data").histograms
    for selection in SELECTIONS:
        sums = [
            histograms[r.histogram]["rnn", selection, r.name, sum].value for r in regions(selection)
        ]
        members = [int(total).bit_count() for total in sums]
        counts = [histograms["events"]["rnn", selection, r.name].value for r in regions(selection)]
        assert members == counts
        assert int(sum(sums)).bit_count() == sum(members) > 5


def test_chunks_change_nothing_and_the_result_pickles(mixed, tally):
    chunked = pickle.loads(pickle.dumps(tally_of(mixed, chunksize=400)))
    assert chunked.cutflow.events.tolist() == tally.cutflow.events.tolist()
    for name, histogram in tally.histograms.items():
        assert chunked.histograms[name].values(flow=True) == pytest.approx(
            histogram.values(flow=True)
        )
    assert ak.almost_equal(chunked.features().tag_jet_pt, tally.features().tag_jet_pt)


def test_only_events_that_pass_the_lepton_and_met_cuts_are_clustered(mixed, monkeypatch):
    seen, cluster = [], jets.cluster
    monkeypatch.setattr(jets, "cluster", lambda p, **k: seen.append(len(p)) or cluster(p, **k))
    cutflow = tally_of(mixed, taggers=False).cutflow
    passing = sum(cutflow.events[cutflow.steps.index(f"{n}lep")] for n in range(3))
    assert sum(seen) == 2 * passing < 1.2 * cutflow.events[0]


@pytest.mark.parametrize("events", [0, 3])
def test_no_events_or_no_survivors_give_empty_histograms(branches, events, tmp_path):
    few = {name: values[-events:][:events] for name, values in branches.items()}
    path = write_branches(tmp_path / "few.root", few)
    found = tally_of(path, cuts=DibosonCuts(zero_lepton_met=1e4, lepton_pt=1e4))
    assert found.cutflow.events.tolist() == [events, *[0] * 6]
    assert not any(histogram.values(flow=True).any() for histogram in found.histograms.values())
    assert len(found.features()) == 0


@pytest.mark.parametrize("name", ["MissingET.MET", "Muon.PT"])
def test_a_missing_or_broken_branch_is_named(branches, name, tmp_path):
    few = {key: values[:50] for key, values in branches.items()}
    with pytest.raises(InputError, match=name):
        tally_of(write_branches(tmp_path / "nan.root", few | {name: few[name] * np.nan}))
    del few[name]
    with pytest.raises(InputError, match=f"no branch {name}"):
        tally_of(write_branches(tmp_path / "missing.root", few))


def test_the_neutrino_gets_its_true_pz_or_a_smaller_one():
    rng = np.random.default_rng(0)
    direction = rng.uniform(-2, 2, 500), rng.uniform(-3, 3, 500)
    rest = four_vectors(80.38 / 2 / np.cosh(direction[0]), *direction, 0)
    w = four_vectors(rng.uniform(0, 900, 500), rng.normal(size=500), rng.uniform(-3, 3, 500), 80.38)
    lepton = rest.boost_p4(w)
    neutrino = w - lepton
    pz = neutrino_pz(lepton, four_vectors(neutrino.pt, 0, neutrino.phi, 0))
    solved = four_vectors(neutrino.pt, np.arcsinh(pz / neutrino.pt), neutrino.phi, 0)
    assert (lepton + solved).mass == pytest.approx(80.38, rel=1e-5)
    assert (abs(pz) <= abs(neutrino.pz) + 0.1).all()
    assert 0.4 < np.isclose(pz, neutrino.pz, atol=0.1).mean() < 0.8


def test_lost_electrons_come_back_with_their_true_momentum(tmp_path):
    simulate(read_sources(["wprime:2000:lvqq-emu"]), tmp_path, events=200)
    (dataset,) = read_inputs([str(tmp_path / "fileset.json")])
    assert dataset.metadata.branching_fraction == pytest.approx(2 * 0.108 * 0.70, rel=0.01)
    branches = branches_of([dataset])
    leptons = Events.of(ak.Array(branches), Needs(leptons=True)).leptons()
    electrons = ak.firsts(leptons.pt[~leptons.is_muon])
    true = ak.firsts(branches["Particle.PT"][abs(branches["Particle.PID"]) == 11])
    known = ~ak.is_none(true)
    assert (
        ak.mean(ak.num(branches["Electron.PT"])[known])
        < 0.8
        < ak.mean(~ak.is_none(electrons)[known])
    )
    assert ak.mean(abs(electrons / true - 1) < 0.03) > 0.9


def test_real_delphes_events_under_coffeas_own_schema():
    path = outside("delphes/vbf_1000.root")
    options = {"schemaclass": DelphesSchema, "metadata": {"dataset": "vbf"}}
    events = NanoEventsFactory.from_root({path: "Delphes"}, **options).events()
    found, ours = DibosonProcessor().process(events)["vbf"], tally_of(path)
    assert found.cutflow.events.tolist() == ours.cutflow.events.tolist()
    assert found.histograms["2lep_merged"] == ours.histograms["2lep_merged"]
    merged = ours.features()[(ours.features().leptons == 2) & ours.features().merged]
    assert 0.18 < len(merged) / 400 < 0.32
    assert np.median(merged.pair_mass) == pytest.approx(1000, rel=0.04)
