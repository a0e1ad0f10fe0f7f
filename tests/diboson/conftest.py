import pytest

from coffea_recast.processors import read_inputs
from coffea_recast.simulation import read_sources, simulate

PROCESSES = ["vbf:1000:llqq,lvqq,vvqq", "wprime:550:llqq,lvqq", "ttbar:leptonic"]


@pytest.fixture(scope="session")
def simulated(tmp_path_factory):
    """Small samples that reach every kind of region, by name."""
    folder = tmp_path_factory.mktemp("diboson")
    simulate(read_sources(PROCESSES), folder, events=250, seed=11)
    return {dataset.name: dataset for dataset in read_inputs([str(folder / "fileset.json")])}
