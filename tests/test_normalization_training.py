"""The event classifier's training sample is normalised with the same checks as a limit."""

import numpy as np
import pytest
from normalization_runs import write_events
from samples import SKIM, read_branches

from coffea_recast.processors import read_inputs, start_workers
from coffea_recast.processors.region_events import region_events
from coffea_recast.taggers import InputError, NeutralinoNet

EVENT_COUNT = 20


@pytest.fixture(scope="module")
def skim_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("training") / "skim.root"
    return write_events(path, read_branches(SKIM), slice(EVENT_COUNT))


def read_training_weights(path, *background_metadata):
    fileset = {
        f"background_{index}": {
            "files": str(path),
            "metadata": {"role": "background", "xsec_pb": 1} | metadata,
        }
        for index, metadata in enumerate(background_metadata)
    }
    with start_workers(1) as workers:
        return region_events(read_inputs(fileset, {}), [], NeutralinoNet.load(), workers).weight


def test_pooled_skims_need_sum_weights(skim_path):
    with pytest.raises(InputError, match=r"'background_1'.*as in a skim: give sum_weights"):
        read_training_weights(skim_path, {"sum_weights": 200}, {})
    weights = read_training_weights(skim_path, {"sum_weights": 200}, {"sum_weights": 400})
    np.testing.assert_allclose(weights, np.repeat([1 / 200, 1 / 400], EVENT_COUNT))


def test_single_background_may_be_a_skim(skim_path):
    assert read_training_weights(skim_path, {}).sum() == pytest.approx(1)


def test_duplicate_events_are_rejected(tmp_path):
    path = write_events(tmp_path / "merged.root", read_branches(SKIM), np.tile(np.arange(10), 2))
    with pytest.raises(InputError, match="holds duplicate events"):
        read_training_weights(path, {"sum_weights": 200})
