import json

import numpy as np
import pytest
import xgboost
from scipy import stats

from coffea_recast.taggers import InputError, trees


def blobs(seed, size, shift=1.0):
    rng = np.random.default_rng(seed)
    is_signal = np.arange(size) % 2 == 0
    columns = {name: rng.normal(shift * is_signal) for name in ("a", "b")}
    return trees.Sample(columns, is_signal, np.ones(size))


@pytest.fixture(scope="module")
def checked():
    return trees.grow(blobs(0, 4000), blobs(1, 4000), learning_rate=0.2)


def test_the_forest_has_the_papers_shape(checked):
    booster, columns = checked.forest.booster, blobs(0, 4000).columns
    table = xgboost.DMatrix(np.column_stack(list(columns.values())), feature_names=list(columns))
    leaves = booster.predict(table, pred_leaf=True).astype(int)
    sizes = np.concatenate([np.unique(tree, return_counts=True)[1] for tree in leaves.T])
    assert leaves.shape[1] == 100
    assert 100 <= sizes.min() < 105

    def depth(node):
        return max((1 + depth(child) for child in node.get("children", [])), default=0)

    assert max(depth(json.loads(tree)) for tree in booster.get_dump(dump_format="json")) == 3


def test_scores_approach_the_likelihood_ratio(checked):
    columns = blobs(2, 4000).columns
    ideal = 1 / (1 + np.exp(1 - columns["a"] - columns["b"]))
    restored = trees.Forest.from_json(checked.forest.to_json())
    assert not checked.overtrained
    assert np.abs(restored(dict(reversed(columns.items()))) - ideal).mean() < 0.06
    with pytest.raises(InputError, match="'b'"):
        restored({"a": columns["a"]})


def test_overtraining_lowers_the_learning_rate():
    checked = trees.grow(blobs(0, 400, shift=0), blobs(1, 400, shift=0), learning_rate=2)
    assert checked.learning_rate < 2
    assert trees.grow(blobs(0, 2000), blobs(1, 2000, shift=0.5), learning_rate=0.2).overtrained


def test_the_ks_test_is_scipys_and_takes_weights():
    rng = np.random.default_rng(0)
    first, second = rng.normal(0, 1, 3000).round(1), rng.normal(0.06, 1, 2000).round(1)
    ones = np.ones(3000)
    ours = trees.ks_p_value((first, 7 * ones), (second, ones[:2000]))
    assert ours == pytest.approx(stats.ks_2samp(first, second).pvalue, rel=0.05)
    assert trees.ks_p_value((first, np.exp(first / 2)), (first, ones)) < 1e-6
    assert (
        trees.ks_p_value((first, np.exp(first / 2)), (rng.normal(0.5, 1, 3000).round(1), ones))
        > 0.01
    )
