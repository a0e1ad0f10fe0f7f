import json
import pickle

import awkward as ak
import numpy as np
import pytest
from samples import outside
from scipy.special import expit
from scipy.stats import mannwhitneyu
from toy_jets import random_bosons, random_jets

from coffea_recast.taggers import InputError, VbfRNN
from coffea_recast.taggers.performance import Scores
from coffea_recast.taggers.vbf_training import RnnRecipe, TagJets, train_vbf

MEAN, SPREAD = np.array([90, 0.1, 0, 650]), np.array([75, 2.6, 1.8, 630])


@pytest.fixture(scope="module")
def graph():
    """A random network in lwtnn's layout, with layers of 3 and 2 cells."""
    rng = np.random.default_rng(0)

    def lstm(inputs, cells):
        sizes = {"weights": cells * inputs, "U": cells * cells, "bias": cells}
        gates = {g: {k: rng.normal(0, 1.5, n).tolist() for k, n in sizes.items()} for g in "cfio"}
        kind = {"architecture": "lstm", "activation": "tanh", "inner_activation": "hard_sigmoid"}
        return kind | {"components": gates}

    dense = {"architecture": "dense", "activation": "linear", "weights": [2.0, -3.0], "bias": [0.2]}
    last = {"architecture": "dense", "activation": "sigmoid", "weights": [], "bias": []}
    sources = {3: 1, 2: 4, None: 0, 0: 2, 1: 3}
    return {
        "input_sequences": [{"variables": [{"offset": 0.1 * i, "scale": 1 + i} for i in range(4)]}],
        "layers": [lstm(4, 3), lstm(3, 2), dense, last],
        "nodes": [
            {"layer_index": layer, "sources": [source], "type": "input_sequence" * (layer is None)}
            for layer, source in sources.items()
        ],
        "outputs": {"score": {"node_index": 0}},
    }


def files(folder, graph, newline="\n"):
    rows = zip(("pT", "eta", "phi", "E"), MEAN, SPREAD, strict=True)
    text = "".join(f"###{n}\n{n}_mean   {mean} $\n{n}_std\t{std} $\n" for n, mean, std in rows)
    (folder / "scales.dat").write_text(text, encoding="utf-8-sig", newline=newline)
    (folder / "network.json").write_text(json.dumps(graph))
    return folder / "network.json", folder / "scales.dat"


def by_hand(graph, jets):
    values = [
        [j["pt"], j["eta"], j["phi"], np.hypot(j["pt"] * np.cosh(j["eta"]), j["mass"])]
        for j in jets
    ]
    values = ((np.array(values) - MEAN) / SPREAD + 0.1 * np.arange(4)) * (1 + np.arange(4))
    for layer in graph["layers"][:2]:
        gates, outputs = layer["components"], []
        state = output = np.zeros(cells := len(gates["c"]["bias"]))
        for x in values:
            z = {
                name: np.reshape(g["weights"], (cells, -1)) @ x
                + np.reshape(g["U"], (cells, -1)) @ output
                + g["bias"]
                for name, g in gates.items()
            }
            i, f, o = (np.clip(0.2 * z[name] + 0.5, 0, 1) for name in "ifo")
            state = f * state + i * np.tanh(z["c"])
            outputs.append(output := o * np.tanh(state))
        values = outputs
    return expit(values[-1] @ [2, -3] + 0.2)


@pytest.mark.parametrize("max_jets", [2, 6])
def test_an_imported_network_equals_the_formulae_whatever_the_padding(graph, max_jets, tmp_path):
    tagger, jets = (
        VbfRNN.from_lwtnn(*files(tmp_path, graph, "\r\n"), max_jets=max_jets),
        random_jets(0, 60),
    )
    hardest = [sorted(event, key=lambda jet: -jet["pt"])[:max_jets] for event in jets.tolist()]
    expected = [by_hand(graph, event) if event else 0 for event in hardest]
    assert tagger(jets).tolist() == pytest.approx(expected, abs=1e-5)
    assert tagger.threshold == 0.8


def test_atlas_network_gives_its_known_scores():
    names = "neural_net_4dp.json", "FeaturesScaling.dat"
    tagger = VbfRNN.from_lwtnn(*(outside(f"atlas_vbf_rnn/{name}") for name in names))
    known = {
        ((100, 3, 0), (60, -3, 2)): 0.9432,
        ((100, 2, 0), (60, -2, 2)): 0.6009,
        ((100, 0.5, 0), (60, -0.3, 2)): 0.0433,
        ((80, 3.5, 1),): 0.8386,
        ((80, 0, 1),): 0.0677,
    }
    jets = [[dict(zip(("pt", "eta", "phi"), jet, strict=True)) for jet in event] for event in known]
    assert tagger(ak.Array(jets)).tolist() == pytest.approx(list(known.values()), abs=1e-3)


def test_another_kind_of_network_or_scaling_is_refused(graph, tmp_path):
    first, *rest = graph["layers"]
    for broken in (
        graph | {"layers": [first | {"architecture": "gru"}, *rest]},
        graph | {"layers": [rest[0], first, *rest[1:]]},
        graph | {"nodes": [{"layer_index": 0, "sources": [0], "type": "sequence"}]},
        {"class_name": "Model"},
    ):
        with pytest.raises(InputError, match="is not an lwtnn graph"):
            VbfRNN.from_lwtnn(*files(tmp_path, broken))
    network, scales = files(tmp_path, graph)
    scales.write_text("pT_mean 90\n")
    with pytest.raises(InputError, match="eta_mean"):
        VbfRNN.from_lwtnn(network, scales)


def test_the_shipped_network_scores_an_event_alone_as_in_any_company():
    tagger, jets = VbfRNN.load(), random_jets(1, 300)
    scores = tagger(jets).to_numpy()
    assert ((scores == 0) == (ak.num(jets) == 0)).tolist() == [True] * 300
    padded = ak.pad_none(jets[:, ::-1], 9)
    assert VbfRNN.load(batch_size=64)(padded).tolist() == pytest.approx(scores, abs=1e-5)
    zeros = ak.fill_none(padded, dict.fromkeys(jets.fields, 0.0), axis=1)
    assert tagger(zeros).tolist() == pytest.approx(scores, abs=1e-5)
    single = np.flatnonzero(ak.num(jets) == 1)[:1]
    assert tagger(jets[single]).tolist() == pytest.approx(scores[single], abs=1e-5)
    assert tagger(ak.mask(jets[:2], [False, True]))[0] is None
    assert tagger(jets[:0]).tolist() == []
    assert len(packed := pickle.dumps(tagger)) < 60_000
    assert pickle.loads(packed)(jets).tolist() == scores.tolist()


def test_the_shipped_network_is_the_papers():
    card = VbfRNN.load().card
    assert card.architecture == {"cells": 25, "jets": 2}
    assert card.ranges[0].training["events"]["training"] >= 200_000


@pytest.mark.slow
def test_training_learns_forward_jets_and_sets_the_threshold(tmp_path):
    jets = ak.concatenate([random_jets(2, 6000, width=3), random_jets(3, 6000, width=1)])
    events = TagJets(jets, random_bosons(0, 12_000), np.arange(12_000) < 6000, np.ones(12_000))
    recipe = RnnRecipe(jets=3, epochs=4)
    train_vbf(lambda: events, tmp_path / "model", recipe, domain="made up", ggf_efficiency=0.1)
    tagger = VbfRNN.load(tmp_path / "model")
    assert tagger.max_jets == 3
    vbf, ggf = (tagger(random_jets(4, 3000, width=width)) >= tagger.threshold for width in (3, 1))
    assert ak.mean(ggf) == pytest.approx(0.1, abs=0.04)
    assert ak.mean(vbf) > 0.6


def test_a_threshold_is_not_set_on_a_handful_of_events(tmp_path):
    events = TagJets(
        random_jets(2, 2000), random_bosons(0, 2000), np.arange(2000) < 1000, np.ones(2000)
    )
    with pytest.raises(InputError, match=r"0\.3 held-out ggF events would pass"):
        train_vbf(lambda: events, tmp_path, RnnRecipe(), domain="toy", ggf_efficiency=0.001)


def test_the_auc_and_its_error_are_those_of_ranks():
    rng = np.random.default_rng(0)
    samples = [(rng.normal(1, 1, 200).round(1), rng.normal(0, 1, 300).round(1)) for _ in range(200)]
    areas, errors = np.transpose([Scores(*pair, np.ones(300)).auc() for pair in samples])
    assert areas[0] == pytest.approx(mannwhitneyu(*samples[0]).statistic / 200 / 300)
    assert errors.mean() == pytest.approx(areas.std(), rel=0.15)
