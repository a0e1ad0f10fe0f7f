"""Results and a bundle of format 1, which every later version must open. Never make them again."""

import json
import zipfile

import awkward as ak
import numpy as np
import pytest
from samples import ROOT

from coffea_recast.cli.main import main
from coffea_recast.taggers import VbfRNN


@pytest.fixture
def stored(tmp_path):
    with zipfile.ZipFile(ROOT / "tests" / "data" / "format_1.zip") as file:
        file.extractall(tmp_path)
    return tmp_path


@pytest.mark.parametrize("search", ["rpv", "diboson"])
def test_a_result_opens_whole(stored, search):
    assert main(["limit", str(stored / search), "--no-rank", "--out", str(stored / "new")]) == 0
    old, new = (
        json.loads((stored / name / "summary.json").read_text()) for name in (search, "new")
    )
    assert new["models"] == old["models"]
    for name, before in old["datasets"].items():
        after = new["datasets"][name]
        for key in ("cutflow", "regions", "provenance", "read_as", "systematics", "devices"):
            assert after[key] == before[key]
        for method, limit in before["limits"].items():
            again = after["limits"][method]
            if search == "diboson":
                assert again["fit"]["background"] == limit["fit"]["background"]
            expected = pytest.approx(again["xsec_expected_pb"], rel=0.01)
            assert 0 < limit["xsec_expected_pb"] == expected
        tables = (
            ak.from_parquet(stored / n / "features" / f"{name}.parquet") for n in (search, "new")
        )
        assert ak.array_equal(*tables, equal_nan=True)


def test_a_bundle_gives_its_scores(stored):
    card = json.loads((stored / "bundle" / "card.json").read_text())
    scores = VbfRNN.load(stored / "bundle")(ak.Array(card["test_inputs"]))
    np.testing.assert_allclose(scores, card["test_scores"][0], atol=1e-5)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("summary.json", lambda text: text.replace(b'"format": 1', b'"format": 2'), "format 2"),
        ("summary.json", lambda text: text[:999], "damaged"),
        ("features/signal.parquet", lambda text: text[:999], "damaged"),
        ("sums/signal.json", lambda _: b"", "damaged"),
        ("variations/signal.npz", lambda text: text[:200] + bytes(9) + text[209:], "damaged"),
    ],
)
def test_a_newer_or_damaged_result_is_refused(stored, capsys, name, change, message):
    path = stored / "rpv" / name
    path.write_bytes(change(path.read_bytes()))
    assert main(["limit", str(stored / "rpv")]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
