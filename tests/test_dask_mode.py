"""coffea's dask mode. dask-awkward needs an older dask, so .ci/run gives it its own environment."""

import awkward as ak
import numpy as np
import pytest
import write_nanoaod
from coffea.nanoevents import NanoEventsFactory, PFNanoAODSchema
from samples import HEAVY_GLUINO

from coffea_recast.processors import constituents
from coffea_recast.taggers import (
    InputError,
    NeutralinoBDT,
    NeutralinoCNN,
    NeutralinoNet,
    VbfNet,
    VbfRNN,
    cluster,
    trim,
)

dak = pytest.importorskip("dask_awkward")
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning:coffea")
CNN, BDT, RNN = NeutralinoCNN.load(), NeutralinoBDT.load(), VbfRNN.load()


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    found = {k: v[:40] for k, v in write_nanoaod.collections(HEAVY_GLUINO, "pfnano").items()}
    path = str(write_nanoaod.write(tmp_path_factory.mktemp("dask") / "pfnano.root", found))
    steps = {"object_path": "Events", "steps": [[0, 15], [15, 16], [16, 40]]}
    return [
        NanoEventsFactory.from_root({path: tree}, schemaclass=PFNanoAODSchema, mode=mode).events()
        for tree, mode in ((steps, "dask"), ("Events", "eager"))
    ]


@pytest.mark.parametrize(
    "analysis",
    [
        lambda events: RNN(events.Jet[events.Jet.pt < 100]),
        lambda events: RNN(events[events.event > 20].Jet),
        lambda events: CNN(constituents(events, "FatJet")[events.FatJet.pt > 300]),
        lambda events: NeutralinoNet.load()(constituents(events, "FatJet"), mass=100),
        lambda events: NeutralinoNet.load().log_ratios(constituents(events, "FatJet")),
        lambda events: VbfNet.load()(events.Jet[:, 2:], events.FatJet[:, :2]),
        lambda events: BDT(constituents(events)),
        lambda events: CNN(trim(cluster(events.PFCands, min_pt=200)).constituents),
    ],
)
def test_a_lazy_analysis_equals_the_eager_one(both, analysis):
    lazy, expected = map(analysis, both)
    assert lazy.npartitions == 3
    found = lazy.compute()
    assert found.type == expected.type
    np.testing.assert_allclose(ak.ravel(found), ak.ravel(expected), atol=1e-5)


def test_map_partitions_reads_only_the_momenta_and_runs_in_other_processes(both):
    scores = dak.map_partitions(RNN, both[0].Jet)
    (columns,) = dak.necessary_columns(scores).values()
    assert columns == {"nJet", "Jet_pt", "Jet_eta", "Jet_phi", "Jet_mass"}
    found = scores.compute(scheduler="processes", num_workers=1)
    np.testing.assert_allclose(found, RNN(both[1].Jet), atol=1e-5)


def test_wrong_input_is_refused_before_anything_is_computed(both):
    with pytest.raises(InputError, match="jets, not particles"):
        CNN(both[0].FatJet)
