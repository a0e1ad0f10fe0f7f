import gzip
import json

import pytest
from coffea.dataset_tools import DataGroupSpec

from coffea_recast.processors import read_inputs
from coffea_recast.taggers import InputError


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "mes données [1]"
    folder.mkdir()
    for name in ("a.root", "b.root"):
        (folder / name).touch()
    return folder


def read(folder, content, overrides=None, encoding="utf-8"):
    text = content if isinstance(content, str) else json.dumps(content)
    (folder / "fileset.json").write_text(text, encoding=encoding)
    return read_inputs([str(folder / "fileset.json")], overrides)


@pytest.mark.parametrize(
    "entry",
    [
        ["a.root", "b.root"],
        "*.root",
        {"a.root": "Delphes", "b.root": "Delphes"},
        {"files": ["a.root", "b.root:Delphes"], "treename": "Delphes"},
        {"files": {"a.root": "Delphes", "b.root": {"object_path": "Delphes", "steps": None}}},
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_spellings_agree(folder, entry, encoding):
    (dataset,) = read(folder, {"x": entry}, encoding=encoding)
    assert list(dataset.trees) == [str(folder / name) for name in ("a.root", "b.root")]
    assert set(dataset.trees.values()) == {"Delphes" if isinstance(entry, dict) else ""}


def test_coffeas_own_objects_and_their_compressed_json(folder):
    files = {str(folder / "a.root"): "Delphes"}
    group = DataGroupSpec({"x": {"files": files, "metadata": {"xsec_pb": 2}}})
    (folder / "f.json.gz").write_bytes(gzip.compress(group.model_dump_json().encode()))
    for fileset in (group, group.model_dump(), folder / "f.json.gz"):
        (dataset,) = read_inputs(fileset)
        assert (dataset.name, dataset.trees, dataset.metadata.xsec_pb) == ("x", files, 2)


def test_decomposed_accents_and_quoted_numbers_in_a_branch_map(folder):
    (folder / "\N{LATIN SMALL LETTER E WITH ACUTE}.root").touch()
    metadata = {"branches": {"jets": {"btag": "b", "btag_cut": "0.5", "at_least": {"id": "2"}}}}
    (dataset,) = read(folder, {"x": {"files": "e\u0301.root", "metadata": metadata}})
    assert dataset.metadata.branches["jets"] == {
        "btag": "b",
        "btag_cut": 0.5,
        "at_least": {"id": 2},
    }


def test_metadata_takes_quoted_numbers_foreign_keys_and_overrides(folder):
    metadata = {"xsec_pb": "2.5e-2", "gluino_mass": 1400, "lsp_mass": 100, "class": "susy"}
    fileset = {"x": {"files": "a.root", "metadata": metadata}}
    assert read(folder, fileset)[0].metadata.xsec_pb == 0.025
    changed = read(folder, fileset, {"xsec_pb": "3"})[0].metadata
    assert (changed.xsec_pb, changed.gluino_mass) == (3, 1400)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"x": ["a.root", "*.root"]}, "a.root is listed twice"),
        ('{"x": ["a.root"], "x": ["b.root"]}', "'x' is listed twice"),
        ({"x": ["c.root"]}, "no such file: .*c.root"),
        ({"x": []}, "at least one file"),
        ({"x": {"file": ["a.root"]}}, "unknown key 'file' .closest: files"),
        ({"x": {"files": "a.root", "xsec_pb": 1}}, "belongs under 'metadata'"),
        ('{"x": ["a.root"],}', "not a valid JSON"),
        (["a.root"], "must look like"),
    ],
)
def test_mistakes_are_named(folder, content, message):
    with pytest.raises(InputError, match=message):
        read(folder, content)


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        ({"xsec": 1}, "did you mean 'xsec_pb'"),
        ({"cross_section": 1}, "did you mean 'xsec_pb'"),
        ({"sumw": 1}, "did you mean 'sum_weights'"),
        ({"xsec_pb": -1}, "xsec_pb is -1"),
        ({"xsec_pb": True}, "xsec_pb is True"),
        ({"xsec_pb": "0,025"}, "xsec_pb is '0,025'"),
        ({"sqrt_s": 13}, "in GeV"),
        ({"role": "sgnal"}, "role"),
        ({"isMC": "maybe"}, "isMC must be true or false"),
    ],
)
def test_wrong_metadata_is_named(folder, metadata, message):
    with pytest.raises(InputError, match=message):
        read(folder, {"x": {"files": "a.root", "metadata": metadata}})


def test_one_samples_option_is_not_spread_over_several(folder):
    with pytest.raises(InputError, match="sum_weights describes one sample"):
        read(folder, {"x": "a.root", "y": "b.root"}, {"sum_weights": 5})


@pytest.mark.parametrize("pattern", ["x.pool.root.1", "x.pool.root.*", "*.root*"])
def test_a_tree_name_after_a_grid_file_name(tmp_path, pattern):
    (tmp_path / "x.pool.root.1").touch()
    (dataset,) = read_inputs([f"{tmp_path / pattern}:CollectionTree"])
    assert dataset.trees == {str(tmp_path / "x.pool.root.1"): "CollectionTree"}


def test_a_port_is_no_tree_name():
    (dataset,) = read_inputs(["root://data.root:1094//x.root.2:Events"])
    assert dataset.trees == {"root://data.root:1094//x.root.2": "Events"}


@pytest.mark.parametrize(
    ("metadata", "role"),
    [
        ({"isMC": "False"}, "data"),
        ({"isMC": False}, "data"),
        ({"is_mc": 0}, "data"),
        ({"isData": "true"}, "data"),
        ({"isMC": "True"}, "signal"),
        ({"isMC": "False", "role": "background"}, "background"),
    ],
)
def test_other_frameworks_flags_for_data(folder, metadata, role):
    assert read(folder, {"x": {"files": "a.root", "metadata": metadata}})[0].metadata.role == role
