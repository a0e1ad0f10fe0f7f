import itertools
import math

import awkward as ak
import numpy as np
import pytest
import vector
from toy_jets import random_bosons, random_jets

from coffea_recast.taggers import InputError, VbfNet
from coffea_recast.taggers.net_training import NetRecipe
from coffea_recast.taggers.vbf_net import VbfEvents
from coffea_recast.taggers.vbf_training import TagJets, train_vbf

NET = VbfNet.load()
WITH_SOFT = VbfNet.load(soft_jets=True)
JETS, BOSONS = random_jets(0, 300, most=4), random_bosons(1, 300)


def with_soft_jets(jets, most=3):
    soft = random_jets(7, len(jets), most=most)
    return ak.concatenate([ak.with_field(soft, 5 + soft.pt % 25, "pt"), jets], axis=1)


def log(gev):
    return math.log(gev + 10)


def by_the_steps(jets, bosons, soft):
    """Follow the steps that the export lists, with `vector`."""
    jets = sorted((j for j in jets if j["pt"] > (10 if soft else 30)), key=lambda j: -j["pt"])
    masses = [jet["mass"] for jet in jets]
    jets, (one, other) = (
        [vector.obj(pt=p["pt"], eta=p["eta"], phi=p["phi"], mass=0) for p in own]
        for own in (jets, bosons)
    )
    v, row = one + other, []

    def imbalance(own):
        turned = sum(own, v).rotateZ(-(one.to_xy() - other.to_xy()).phi)
        return log(abs(turned.x)), log(abs(turned.y))

    for j, mass in zip(jets[:8], masses, strict=False):
        row += [1, log(j.pt), log(j.E), abs(j.eta), abs(j.eta - v.rapidity), j.eta * v.rapidity]
        row += [math.cos(j.deltaphi(v)) * v.pt / (v.pt + 10)]
        row += [soft, soft * math.log(0.15 + 5 * mass / j.pt)]
    row += [0] * (72 - len(row))
    for pair in itertools.combinations([*jets, *[None] * 8][:8], 2):
        if pair[1] is None:
            row += [0] * 10
            continue
        (a, b), others = pair, [j for j in jets if j is not pair[0] and j is not pair[1]]
        between = sum(j.pt for j in others if min(a.eta, b.eta) < j.eta < max(a.eta, b.eta))
        row += [1, log((a + b).mass), abs(a.eta - b.eta), math.cos(a.deltaphi(b))]
        row += [abs(a.eta + b.eta) / 2, abs((a.eta + b.eta) / 2 - v.rapidity), *imbalance(pair)]
        row += [log(between), log(sum(j.pt for j in others) - between)]
    row += [soft, math.log(len(jets)), log(sum(j.pt for j in jets)), log(v.pt), abs(v.rapidity)]
    return [*row, *imbalance(jets), bosons[0]["eta"] == 0]


@pytest.mark.parametrize("soft", [False, True])
def test_the_input_equals_the_exported_steps(soft):
    jets = random_jets(2, 25, most=11)
    jets = ak.to_packed(with_soft_jets(jets[ak.num(jets) > 0]))
    bosons = BOSONS[: len(jets)]
    bosons = ak.with_field(bosons, bosons.eta * (bosons.eta > 0), "eta")
    ours = VbfEvents.from_lists(jets, bosons).batch(np.arange(len(jets)), soft=soft)
    expected = [
        by_the_steps(*event, soft) for event in zip(jets.tolist(), bosons.tolist(), strict=True)
    ]
    np.testing.assert_allclose(ours, expected, atol=1e-4)


@pytest.mark.parametrize("net", [NET, WITH_SOFT])
def test_no_order_turn_or_mirror_changes_a_score(net):
    tied = ak.with_field(JETS, 30 * np.rint(JETS.pt / 30), "pt")
    jets = with_soft_jets(tied)
    scores = net(jets, BOSONS).to_numpy()
    assert ((scores == 0) == (ak.num(tied) == 0)).tolist() == [True] * 300
    assert scores.max() > net.threshold
    np.testing.assert_allclose(net(ak.pad_none(jets[:, ::-1], 9), BOSONS), scores, atol=1e-5)
    for name, change in (("eta", np.negative), ("phi", np.negative), ("phi", lambda x: x + 2)):
        changed = (ak.with_field(x, change(x[name]), name) for x in (jets, BOSONS))
        np.testing.assert_allclose(net(*changed), scores, atol=1e-5)


def test_soft_jets_and_masses_count_only_when_asked_for():
    massless = JETS[["pt", "eta", "phi"]]
    np.testing.assert_allclose(NET(with_soft_jets(JETS), BOSONS), NET(massless, BOSONS), atol=1e-6)
    forward = ak.Array([[{"pt": 80, "eta": eta, "phi": eta, "mass": 9} for eta in (-3, 2.5)]] * 300)
    quiet, busy = (WITH_SOFT(with_soft_jets(forward, most), BOSONS) for most in (1, 8))
    assert ak.mean(busy) < ak.mean(quiet) - 0.1
    with pytest.raises(InputError, match="need a mass or an energy"):
        WITH_SOFT(massless, BOSONS)
    with pytest.raises(InputError, match="every jet from 10 GeV is needed"):
        WITH_SOFT(JETS, BOSONS)


def test_the_mass_of_the_bosons_changes_no_score():
    def pair(pt, gap):
        columns = {"pt": [pt, pt], "eta": [0.3 + gap, 0.3 - gap], "phi": [1, 1 - math.pi]}
        return ak.zip({name: np.tile(values, (300, 1)) for name, values in columns.items()})

    light = NET(JETS, pair(250, 0.1))
    np.testing.assert_allclose(NET(JETS, pair(1500, 1.2)), light, atol=1e-5)
    assert ak.max(abs(NET(JETS, BOSONS) - light)) > 0.1


def test_every_jet_counts():
    many = random_jets(5, 200, most=12)
    many = many[ak.num(many) > 9]
    many = many[ak.argsort(many.pt)]
    assert ak.all(NET(many, BOSONS[: len(many)]) != NET(many[:, 1:], BOSONS[: len(many)]))


def test_scores_follow_slices_masks_and_any_kind_of_record():
    scores, valid = NET(JETS, BOSONS), np.arange(300) % 3 > 0
    assert NET(JETS[::7], BOSONS[::7]).tolist() == pytest.approx(scores[::7].tolist(), abs=1e-5)
    for masked in (NET(JETS.mask[valid], BOSONS), NET(JETS, BOSONS.mask[valid])):
        assert masked.tolist() == pytest.approx(scores.mask[valid].tolist(), abs=1e-5)
    assert NET(JETS[:0], BOSONS[:0]).tolist() == []
    p4 = vector.zip(ak.unzip(BOSONS, how=dict))
    cartesian = ak.zip({"px": p4.px, "py": p4.py, "pz": p4.pz, "E": p4.E})
    regular = vector.array({name: BOSONS[name].to_numpy() for name in BOSONS.fields})
    for bosons in (p4, ak.from_regular(cartesian), regular):
        np.testing.assert_allclose(NET(JETS, bosons), scores, atol=1e-5)


@pytest.mark.parametrize(
    ("jets", "bosons", "message"),
    [
        (JETS, BOSONS[:, :1], "events x 2 four-vectors.*has 1"),
        (BOSONS, JETS, "events x 2 four-vectors"),
        (JETS, BOSONS[:5], "jets of 300 events, and bosons of 5"),
        (JETS, BOSONS[:, 0], "nesting"),
        (JETS[:, None], BOSONS, "too deep"),
        (JETS, ak.with_field(BOSONS, 1000 * BOSONS.pt, "pt"), "MeV"),
        (ak.with_field(JETS, 1000 * JETS.pt, "pt"), BOSONS, "MeV"),
        (JETS, ak.with_field(BOSONS, np.nan * BOSONS.eta, "eta"), "eta is NaN"),
    ],
)
def test_wrong_input_is_refused(jets, bosons, message):
    with pytest.raises(InputError, match=message):
        NET(jets, bosons)


@pytest.mark.slow
def test_training_learns_forward_jets_and_sets_the_threshold(tmp_path):
    jets = ak.concatenate([random_jets(2, 6000, width=3), random_jets(3, 6000, width=1)])
    events = TagJets(jets, random_bosons(0, 12_000), np.arange(12_000) < 6000, np.ones(12_000))
    recipe = NetRecipe(nodes=16, epochs=3)
    train_vbf(lambda: events, tmp_path / "model", recipe, domain="made up", ggf_efficiency=0.1)
    tagger, bosons = VbfNet.load(tmp_path / "model"), random_bosons(4, 3000)
    vbf, ggf = (tagger(random_jets(4, 3000, width=w), bosons) >= tagger.threshold for w in (3, 1))
    assert ak.mean(ggf) == pytest.approx(0.1, abs=0.04)
    assert ak.mean(vbf) > 0.6
    with pytest.raises(InputError, match="trained without soft jets"):
        VbfNet.load(tmp_path / "model", soft_jets=True)
