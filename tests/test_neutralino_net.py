import itertools
import json
import math

import awkward as ak
import fastjet
import fastjet_answers
import numpy as np
import pytest
from samples import HEAVY_GLUINO, SKIM, STOCK, energy_flow, read_branches, write_branches
from toy_jets import command, delphes_branches, sprays

from coffea_recast.processors import read_inputs, start_workers
from coffea_recast.processors.labelling import labelled_jets
from coffea_recast.taggers import InputError, NeutralinoNet, cluster, subjets
from coffea_recast.taggers.images import ImageSource

NET = NeutralinoNet.load()


@pytest.fixture(scope="module")
def jets():
    found = ak.flatten(cluster(energy_flow(HEAVY_GLUINO)[:25], min_pt=100).constituents)
    return ak.values_astype(found, float)


def shared(value, low, high, nodes):
    place = np.interp(math.log(value or low), np.log([low, high]), [0, nodes - 1])
    return np.maximum(1 - abs(np.arange(nodes) - place), 0)


def by_the_steps(jet):
    """Follow the steps that the export lists, with FastJet."""
    particles = fastjet_answers.pseudojets([p | {"mass": 0} for p in jet])
    sequence = fastjet.ClusterSequence(particles, fastjet.JetDefinition(fastjet.kt_algorithm, 1000))
    (axis,) = sequence.exclusive_jets(1)
    pt, mass, row, maps = axis.pt(), max(axis.m(), 0) + 1, [], np.zeros((4, 8, 6))
    for level in (10, 5, 3, 2, 1):
        found = fastjet.sorted_by_pt(sequence.exclusive_jets_up_to(level))
        for subjet in found:
            own = subjet.constituents()
            z, r = np.array([(p.pt() / subjet.pt(), p.delta_R(subjet)) for p in own]).T
            charged = np.array([jet[p.user_index()]["charge"] != 0 for p in own])
            row += [1, subjet.pt() / pt, math.log(subjet.pt() / pt)]
            row += [
                math.log(subjet.delta_R(axis) + 0.01),
                math.log((max(subjet.m(), 0) + 1) / mass),
            ]
            row += [math.log1p(charged.sum()), math.log1p((~charged).sum()), z @ charged]
            row += [math.log(z @ z), math.log(z @ r + 0.003), math.log(z @ r**0.5 + 0.02)]
            for p, angle, kind in zip(own, r, 1 * charged, strict=True):
                by_pt = shared(p.pt(), 0.3, 100, 6)
                maps[kind] += (level == 3) * np.outer(shared(angle, 0.01, 1.2, 8), by_pt)
                maps[2 + kind] += (level == 1) * np.outer(
                    shared(angle * pt / mass, 0.2, 20, 8), by_pt
                )
        row += [0] * 11 * (level - len(found))
        for i, j in itertools.combinations(range(level), 2):
            if j < len(found):
                share = ((found[i] + found[j]).m() + 1) / mass
                row += [math.log(found[i].delta_R(found[j]) + 0.01), math.log(share), share**2]
            else:
                row += [0] * 3
    return [*row, *np.log1p(maps.ravel()), math.log(pt), math.log(mass)]


def test_the_input_equals_the_exported_steps_with_fastjet(jets):
    few = ak.to_packed(ak.concatenate([jets[:20], *(jets[20:22, :n] for n in (1, 2, 7))]))
    ours = subjets.describe(ImageSource.from_lists(few), np.arange(len(few)))
    np.testing.assert_allclose(ours, [*map(by_the_steps, few.tolist())], atol=2e-4)


def test_no_order_direction_padding_or_particle_mass_changes_a_score(jets):
    scores, empty = NET(jets), ak.Array([[dict.fromkeys(jets.fields, 0.0)]] * len(jets))
    assert np.ptp(scores) > 0.9
    for changed in (
        jets[:, ::-1],
        ak.with_field(jets, 2.5 - jets.phi, "phi"),
        ak.with_field(jets, 0.7 - jets.eta, "eta"),
        ak.with_field(jets, abs(jets.charge), "charge"),
        ak.concatenate([empty, jets], axis=1),
        jets[["pt", "eta", "phi", "charge"]],
    ):
        np.testing.assert_allclose(NET(changed), scores, atol=1e-4)
    assert NET(ak.concatenate([jets[:1, :0], empty[:1]]), mass=100).tolist() == [0, 0]


def test_a_score_follows_from_the_ratios(jets):
    ratios, masses = NET.log_ratios(jets).to_numpy().astype(float), NET.masses
    assert (masses[0], masses[-1]) == (50, 300)
    odds = np.exp(ratios).mean(axis=1)
    np.testing.assert_allclose(NET(jets), odds / (1 + odds), atol=1e-6)
    odds = np.exp(ratios[:, 3:5].mean(axis=1))
    between = NET(jets, mass=math.sqrt(masses[3] * masses[4]))
    np.testing.assert_allclose(between, odds / (1 + odds), atol=1e-5)
    for mass in (0.1, 1000, math.nan):
        with pytest.raises(InputError, match="knows neutralinos from 50 to 300 GeV"):
            NET(jets, mass=mass)


def test_the_shipped_network_finds_the_mass_in_delphes_events():
    ratios = NET.log_ratios(cluster(energy_flow(SKIM), min_pt=200).constituents)
    tagged = ak.mean(ak.max(ratios, axis=1) > 3, axis=0).to_numpy()
    assert 100 <= NET.masses[np.argmax(tagged)] <= 110


def test_whole_events_give_neutralino_jets_and_clear_background():
    with start_workers(1) as workers:
        (found,) = labelled_jets(read_inputs([str(STOCK)]), workers, jets_per_event=None)
    truth, expected = read_branches(STOCK), []
    for i, jets in enumerate(cluster(energy_flow(STOCK), min_pt=100)):
        own = truth["Particle.PID"][i] == 1000022
        eta, phi = (truth[f"Particle.{a}"][i][own].to_numpy()[:, None] for a in ("Eta", "Phi"))
        turn = np.angle(np.exp(1j * (jets.phi.to_numpy() - phi)))
        gaps = np.hypot(jets.eta.to_numpy() - eta, turn)
        hardest = {np.argmax(row < 1) for row in gaps if row.min() < 1}
        for j, jet in enumerate(jets):
            if abs(jet.eta) < 2.5 and (j in hardest or gaps[:, j].min() > 1.5):
                expected.append((jet.pt, j in hardest))
    np.testing.assert_allclose(np.c_[found.pt, found.is_signal], expected, rtol=1e-5)
    assert 50 < found.is_signal.sum() < len(expected) - 50


@pytest.fixture(scope="module")
def fileset(tmp_path_factory):
    """The signal `hard` differs from the background in its spectrum alone."""
    folder, plain = tmp_path_factory.mktemp("jets"), sprays(2, 0.1, 9000)
    pt = ak.sum(plain.pt[:, 0], axis=1)
    made = {"light": sprays(0, 0.3, 4000), "qcd": sprays(1, 0.1, 8000)}
    made["hard"] = plain[(pt > np.median(pt)) | (np.arange(9000) % 4 == 0)]
    about = {"light": {"neutralino_mass": 100}, "hard": {"neutralino_mass": 40}}
    about |= {"qcd": {"role": "background"}, "massless": {}}
    about["alone"] = {"neutralino_mass": 70, "isolated": True}
    for name, events in made.items():
        write_branches(folder / f"{name}.root", delphes_branches(events))
    datasets = {
        n: {"files": f"{n if n in made else 'light'}.root", "metadata": about[n]} for n in about
    }
    (folder / "fileset.json").write_text(json.dumps(datasets))
    return "train", folder / "fileset.json", "--tagger", "neutralino-net", "--no-truth-matching"


@pytest.mark.slow
def test_training_learns_the_jets_and_not_their_spectra(tmp_path, fileset):
    options = "--nodes", 16, "--epochs", 6, "--datasets", "light", "hard", "qcd"
    assert command(*fileset, *options, "--out", tmp_path / "model") == 0
    net = NeutralinoNet.load(tmp_path / "model")
    wide, narrow = (sprays(9, width, 600)[:, 0] for width in (0.3, 0.1))
    assert net.masses == [40, 100]
    assert net.card.ranges[0].training["jets"]["working_points"] >= 100
    assert ak.mean(net(narrow, mass=100) > np.median(net(wide, mass=100))) < 0.02
    scores, pt = net.log_ratios(narrow).to_numpy()[:, 0], ak.sum(narrow.pt, axis=1).to_numpy()
    hard = pt > np.median(pt)
    # A network that had learnt the spectrum would give log(4).
    assert abs(scores[hard].mean() - scores[~hard].mean()) < 0.4

    out = tmp_path / "out"
    assert (
        command(
            "run",
            SKIM,
            "--sum-weights",
            362,
            "--search",
            "rpv",
            "--model",
            net.bundle.source,
            "--out",
            out,
        )
        == 0
    )
    limits = json.loads((out / "summary.json").read_text())["datasets"]["signal"]["limits"]
    assert "no event classifier was trained on this NeutralinoNet" in limits["best"]["reason"]
    assert limits["best"]["xsec_expected_pb"] is None
    assert limits["cnn_mass"]["xsec_expected_pb"] > 0


@pytest.mark.parametrize(
    ("signal", "message"),
    [("massless", "needs a neutralino_mass"), ("alone", "0 jets of the 70 GeV neutralino have")],
)
def test_a_signal_that_cannot_be_learnt_is_named(tmp_path, capsys, fileset, signal, message):
    assert command(*fileset, "--datasets", signal, "qcd", "--out", tmp_path) == 1
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
