"""Today's numbers against those of commit f1635e8. The changelog lists deliberate changes."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
import yaml
from regression_cases import BUNDLES, COMMANDS, compute_scores

from coffea_recast.cli.main import main

IGNORED_KEYS = {"provenance", "files", "digests", "devices"}
# Other strings are messages, which may be reworded.
COMPARED_STRING_KEYS = {"region", "tied_with", "search", "sha256"}
RELATIVE_TOLERANCE = 1e-3


@pytest.fixture
def references(tmp_path, monkeypatch):
    with zipfile.ZipFile(Path(__file__).with_name("references.zip")) as archive:
        archive.extractall(tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def find_differences(expected, actual, path):
    """Yield each value of `expected` that `actual` lacks or changes. New keys are allowed."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        for key in expected.keys() - IGNORED_KEYS:
            yield from find_differences(expected[key], actual.get(key, KeyError), (*path, key))
    elif isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        for index, pair in enumerate(zip(expected, actual, strict=True)):
            yield from find_differences(*pair, (*path, index))
    elif not is_equivalent(expected, actual, path):
        yield f"{'/'.join(map(str, path))}: expected {expected!r:.80}, got {actual!r:.80}"


def is_equivalent(expected, actual, path):
    if isinstance(expected, float):
        return actual == pytest.approx(expected, rel=RELATIVE_TOLERANCE, abs=1e-12)
    if isinstance(expected, str) and path[-1] not in COMPARED_STRING_KEYS and "models" not in path:
        return isinstance(actual, str)
    return actual == expected


def compare_outputs(reference_directory, output_directory):
    patterns = "summary.json", "scan.json", "submission/*.json", "submission/table_*.yaml"
    paths = [path for pattern in patterns for path in reference_directory.glob(pattern)]
    assert paths
    differences = []
    for path in paths:
        parse = json.loads if path.suffix == ".json" else yaml.safe_load
        name = path.relative_to(reference_directory)
        actual = parse((output_directory / name).read_bytes())
        differences += find_differences(parse(path.read_bytes()), actual, (name,))
    assert not differences, "\n".join(differences[:30])


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=pytest.mark.slow) if "scan" in n else n for n in COMMANDS]
)
def test_a_command_reproduces_its_reference(references, name):
    assert main([*COMMANDS[name], "--out", "output"]) == 0
    compare_outputs(references / "results" / name, references / "output")


@pytest.mark.parametrize("search", ["rpv", "diboson"])
def test_a_stored_scan_can_be_exported(references, search):
    assert main(["export", f"results/{search}_scan", "--out", "output"]) == 0
    assert (references / "output" / "submission" / "table_1.yaml").is_file()


@pytest.mark.parametrize(
    ("class_name", "bundle"), [(name, bundle) for name in BUNDLES for bundle in BUNDLES[name]]
)
def test_a_bundle_reproduces_its_scores(references, class_name, bundle):
    expected = json.loads((references / "scores.json").read_bytes())[class_name][bundle]
    np.testing.assert_allclose(compute_scores(class_name, bundle), expected, rtol=0, atol=1e-4)
    assert np.ptp(expected) > 0.01
