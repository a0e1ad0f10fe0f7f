import pickle
import shutil
import subprocess
import sys

import awkward as ak
import numpy as np
import pytest
import vector
import write_nanoaod
from coffea.nanoevents import NanoAODSchema, NanoEventsFactory
from samples import HEAVY_GLUINO, ROOT, energy_flow

from coffea_recast.cli.main import main
from coffea_recast.taggers import (
    InputError,
    NeutralinoBDT,
    NeutralinoCNN,
    NeutralinoNet,
    VbfRNN,
    cluster,
    devices,
)

MOMENTUM = write_nanoaod.MOMENTUM
TAGGERS = [NeutralinoCNN, NeutralinoBDT, NeutralinoNet, VbfRNN]


@pytest.fixture(scope="module")
def particles():
    return energy_flow(HEAVY_GLUINO)[:12]


@pytest.fixture(scope="module")
def values(particles):
    lists = ak.to_packed(cluster(particles, min_pt=200).constituents)
    jets = cluster(particles, radius=0.4, min_pt=30)[MOMENTUM][:, -3:]
    return {NeutralinoCNN: lists, NeutralinoBDT: lists, NeutralinoNet: lists, VbfRNN: jets}


def assert_close(found, expected, tolerance=1e-5):
    assert (found * 0).tolist() == (expected * 0).tolist()
    np.testing.assert_allclose(
        *(ak.flatten(x, axis=None) for x in (found, expected)), atol=tolerance
    )


@pytest.mark.parametrize("kind", TAGGERS)
def test_scores_follow_any_slice_or_mask(values, kind):
    tagger, rng = kind.load(), np.random.default_rng(0)
    scores = tagger(values[kind])
    for rows in (slice(3, 9, 2), slice(0), rng.permutation(12), rng.random(12) < 0.5):
        assert_close(tagger(values[kind][rows]), scores[rows])
    valid = rng.random(12) < 0.5
    assert_close(tagger(ak.mask(values[kind], valid)), ak.mask(scores, valid))
    assert tagger(values[kind][:0]).type.content == scores.type.content


@pytest.mark.parametrize("kind", [NeutralinoCNN, NeutralinoNet, VbfRNN])
def test_any_kind_of_record_scores_alike(values, kind):
    tagger, lists = kind.load(), ak.values_astype(values[kind], float)
    columns = ak.unzip(lists, how=dict)
    p4 = vector.zip({name: columns[name] for name in MOMENTUM})
    others = {name: columns[name] for name in columns.keys() - set(MOMENTUM)}
    cartesian = ak.zip({"px": p4.px, "py": p4.py, "pz": p4.pz, "E": p4.E} | others)
    cylinder = {"rho": p4.pt, "phi": p4.phi, "z": p4.pz, "t": p4.E}
    for records in (vector.zip(columns), ak.Array(columns), cartesian, ak.zip(cylinder | others)):
        assert_close(tagger(records), tagger(lists), 1e-4)


def test_a_numpy_array_of_vectors(values):
    pairs = values[VbfRNN][:, :2]
    regular = vector.array({name: pairs[name].to_numpy() for name in MOMENTUM})
    assert_close(VbfRNN.load()(regular), VbfRNN.load()(pairs))


@pytest.mark.filterwarnings("ignore::RuntimeWarning:coffea")
def test_nanoevents_are_read_no_further_than_needed(tmp_path):
    path = write_nanoaod.write(tmp_path / "f.root", write_nanoaod.collections(HEAVY_GLUINO))
    log = []
    events = NanoEventsFactory.from_root(
        {path: "Events"}, schemaclass=NanoAODSchema, access_log=log
    ).events()
    jets = events.Jet[events.Jet.pt < 100][::2]
    scores = VbfRNN.load()(jets)
    assert {entry.branch for entry in log} == {"nJet", *(f"Jet_{name}" for name in MOMENTUM)}
    assert_close(scores, VbfRNN.load()(ak.Array(jets[MOMENTUM].tolist())))
    with pytest.raises(InputError, match="jets, not particles"):
        NeutralinoCNN.load()(events.FatJet)


@pytest.mark.parametrize("kind", TAGGERS)
def test_mev_nan_and_too_little_nesting_are_refused(values, kind):
    tagger, lists = kind.load(), values[kind]
    with pytest.raises(InputError, match="MeV: pass GeV"):
        tagger(ak.with_field(lists, 1000 * lists.pt, "pt"))
    with pytest.raises(InputError, match="MeV"):
        tagger(ak.with_field(lists, 1000 * lists.mass, "mass"))
    with pytest.raises(InputError, match="phi is NaN"):
        tagger(ak.with_field(lists, np.nan * lists.phi, "phi"))
    with pytest.raises(InputError, match="nesting"):
        tagger(lists[0, 0] if lists.ndim > 2 else lists[0])
    with pytest.raises(InputError, match="pt, eta and phi"):
        tagger(lists.pt)


def test_events_or_jets_in_the_place_of_constituents_are_refused(particles, values):
    jets = cluster(particles, min_pt=200)
    for wrong, message in (
        (particles, "spread like a whole event"),
        (jets, "jets, not particles"),
        (ak.with_field(jets[MOMENTUM], 0, "charge"), "if they are jets"),
    ):
        for kind in (NeutralinoCNN, NeutralinoNet):
            with pytest.raises(InputError, match=message):
                kind.load()(wrong)
    with pytest.raises(InputError, match="too deep"):
        VbfRNN.load()(values[NeutralinoCNN])


def test_one_absurd_jet_stops_nothing(values):
    jets = values[VbfRNN]
    scale = np.where(np.arange(12) == 5, 1000, 1)
    assert len(VbfRNN.load()(ak.with_field(jets, jets.pt * scale, "pt"))) == 12


@pytest.mark.slow
def test_a_tagger_reaches_a_worker_without_its_folder(tmp_path, values):
    names = {NeutralinoBDT: "neutralino-cnn-16", NeutralinoNet: "neutralino-net", VbfRNN: "vbf-rnn"}
    folders = {
        k: shutil.copytree(ROOT / "taggers" / "models" / n, tmp_path / n) for k, n in names.items()
    }
    jobs = [(kind.load(folder), values[kind].tolist()) for kind, folder in folders.items()]
    for folder in folders.values():
        shutil.rmtree(folder)
    code = (
        "import awkward as ak, pickle, sys; jobs = pickle.load(sys.stdin.buffer);"
        "pickle.dump([tagger(ak.Array(x)).tolist() for tagger, x in jobs], sys.stdout.buffer)"
    )
    worker = subprocess.run(
        [sys.executable, "-c", code], input=pickle.dumps(jobs), capture_output=True, check=True
    )
    for kind, scores in zip(names, pickle.loads(worker.stdout), strict=True):
        assert_close(ak.Array(scores), kind.load()(values[kind]), 1e-4)
        assert len(pickle.dumps(kind.load())) < 50_000


def test_an_absent_gpu_is_an_error(tmp_path, values, capsys):
    with pytest.raises(InputError, match="'cpu', 'gpu' or"):
        VbfRNN.load(device="cuda")
    with pytest.raises(InputError, match="no device 'gpu:99'"):
        VbfRNN.load(device="gpu:99")(values[VbfRNN])
    words = ["run", HEAVY_GLUINO, "--search", "rpv", "--device", "gpu:99", "--out", tmp_path]
    assert main([*map(str, words), "--workers", "1"]) == 1
    assert capsys.readouterr().err.startswith("coffea-recast: error: this machine has no device")


def test_a_gpu_that_cannot_be_used_is_pointed_out(tmp_path, monkeypatch):
    if devices.find_device(None).is_gpu:
        pytest.skip("this machine's GPU works")
    (tmp_path / "nvidia0").touch()
    monkeypatch.setattr(devices, "_DEVICE_FILES", tmp_path)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    uncached = devices.find_device.__wrapped__
    with pytest.warns(RuntimeWarning, match=r"coffea-recast\[gpu\]"):
        assert "cannot use" in uncached(None).description
    assert "cannot use" not in uncached("cpu").description
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert "cannot use" not in uncached(None).description
