import awkward as ak
import fastjet_answers
import numpy as np
import pytest
from coffea.nanoevents import BaseSchema, DelphesSchema, NanoEventsFactory
from coffea.processor import IterativeExecutor, Runner
from samples import GLUINO, HEAVY_GLUINO, STOCK, energy_flow, outside, read_branches, write_branches

from coffea_recast.processors import RpvCuts, RpvProcessor
from coffea_recast.processors.formats import events as reading
from coffea_recast.taggers import InputError, NeutralinoCNN, cluster, jet_images

# Every event with four jets is in a signal region, so that few events test the b tags.
LOOSE = RpvCuts(
    leading_min_pt=0,
    max_delta_eta=9,
    regions=tuple(type(r)(r.name, 4, 0, r.needs_b_tag) for r in RpvCuts().regions),
)


def select(path, **options):
    events = NanoEventsFactory.from_root(
        {str(path): "Delphes"},
        schemaclass=BaseSchema,
        iteritems_options={"filter_name": "/(EFlow.*|Event|Jet|Particle)[.][A-Z]/"},
    ).events()
    return RpvProcessor(**{"taggers": False} | options).process(events)["signal"]


def counts(tally):
    by_step = dict(zip(tally.cutflow.steps, tally.cutflow.events.tolist(), strict=True))
    return [by_step[s] for s in ("all", "four_jets", "leading_pt", "delta_eta", "4jSR", "5jSR")]


def test_cutflow_equals_the_compiled_event_loop():
    # Printed by benchmarks/event_loop.cc, which uses ROOT and FastJet.
    assert counts(select(GLUINO)) == [400, 251, 248, 206, 19, 15]
    assert counts(select(HEAVY_GLUINO)) == [300, 213, 212, 180, 28, 15]


def test_reference_cutflow():
    assert counts(select(outside("delphes/gluino_1400_100.root"))) == [400, 242, 234, 201, 18, 11]


def expected_tag_probability(particles, flavour_of):
    jets = [jet for jet in fastjet_answers.jets(particles, 0.4, 50) if abs(jet["eta"]) < 2.5]
    return 1 - np.prod([1 - {5: 0.7, 4: 0.15}.get(flavour_of(jet), 0.008) for jet in jets])


@pytest.mark.parametrize("truth", [True, False])
def test_b_tag_weights_equal_a_plain_loop(tmp_path, truth):
    branches = read_branches(STOCK)
    kept = {k: v for k, v in branches.items() if truth or not k.startswith("Particle")}
    features = select(write_branches(tmp_path / "f.root", kept), cuts=LOOSE).features()
    particles = energy_flow(STOCK)
    assert len(features) > 10
    for row in features:
        event = {name: values[row.entry].to_numpy() for name, values in branches.items()}

        def flavour_of(jet, event=event):
            name = "Particle" if truth else "Jet"
            delta_phi = np.angle(np.exp(1j * (event[f"{name}.Phi"] - jet["phi"])))
            distance = np.hypot(event[f"{name}.Eta"] - jet["eta"], delta_phi)
            if not truth:
                return event["Jet.Flavor"][distance.argmin()] if distance.min() < 0.5 else 0
            near = (
                (distance < 0.5) & (event["Particle.PT"] > 1) & (abs(event["Particle.Eta"]) < 2.5)
            )
            return max({4, 5} & set(abs(event["Particle.PID"][near])), default=0)

        expected = expected_tag_probability(particles[row.entry].tolist(), flavour_of)
        assert row.weight_4jSRb1 == pytest.approx(expected)


def test_b_tag_weights_agree_with_the_random_tags_of_delphes():
    features = select(GLUINO, cuts=LOOSE).features()
    jets = {name: values[features.entry] for name, values in read_branches(GLUINO).items()}
    tagged = (jets["Jet.BTag"] > 0) & (jets["Jet.PT"] > 50) & (abs(jets["Jet.Eta"]) < 2.5)
    probability = features.weight_4jSRb1.to_numpy()
    error = np.sqrt(np.sum(probability * (1 - probability)))
    assert abs(ak.sum(ak.any(tagged, axis=1)) - probability.sum()) < 3 * error


def test_signed_weights_reach_every_sum(tmp_path):
    branches = read_branches(HEAVY_GLUINO)
    weights = np.random.default_rng(1).choice([-1.5, 2.0, 0.25], 300).astype(np.float32)
    tally = select(
        write_branches(tmp_path / "f.root", branches | {"Event.Weight": ak.Array(weights)})
    )
    features = select(HEAVY_GLUINO).features()
    expected = weights[features.entry] * features.weight_5jSRb1.to_numpy()
    step = tally.cutflow.steps.index("5jSRb1")
    assert tally.cutflow.sum_weights[0] == weights.sum()
    assert tally.cutflow.sum_weights[step] == pytest.approx(expected.sum())
    assert tally.cutflow.covariance[step, step] == pytest.approx(np.sum(expected**2))
    for histogram in tally.histograms.values():
        total = histogram[{"region": "5jSRb1"}].sum(flow=True)
        assert (total.value, total.variance) == pytest.approx((expected.sum(), np.sum(expected**2)))


def test_features_hold_every_jet_above_100_gev_by_falling_score():
    tally = select(HEAVY_GLUINO, taggers=True)
    features = tally.features()
    jets = cluster(energy_flow(HEAVY_GLUINO)[features.entry], radius=1.0, min_pt=100)
    scores = NeutralinoCNN.load()(jets.constituents)
    order = ak.argsort(scores, ascending=False)
    assert len(features) == ak.sum((features.weight_4jSR > 0) | (features.weight_5jSR > 0)) > 28
    np.testing.assert_allclose(ak.flatten(features.jet_cnn), ak.flatten(scores[order]), atol=1e-5)
    assert features.jet_mass.tolist() == jets.mass[order].tolist()
    images = jet_images(jets.constituents[order][:, 0]).to_numpy()
    summed = np.tensordot(features.weight_4jSRb1.to_numpy(), images, 1).transpose(2, 0, 1)
    np.testing.assert_allclose(tally.histograms["best_jet_image"].values(), summed)


def test_slices_within_a_chunk_change_nothing(monkeypatch):
    whole = select(HEAVY_GLUINO)
    monkeypatch.setattr(reading, "_PARTICLES_PER_SLICE", 9000)
    assert select(HEAVY_GLUINO).features().tolist() == whole.features().tolist()


@pytest.mark.parametrize("schema", [BaseSchema, DelphesSchema])
def test_a_users_own_runner(schema):
    runner = Runner(IterativeExecutor(), schema=schema, chunksize=100, metadata_cache={})
    result = runner({"mine": [str(HEAVY_GLUINO)]}, RpvProcessor(taggers=False), treename="Delphes")
    assert counts(result["mine"]) == [300, 213, 212, 180, 28, 15]
    assert (
        result["mine"].features().entry.tolist() == select(HEAVY_GLUINO).features().entry.tolist()
    )


def test_tracks_without_a_mass_are_massless(tmp_path):
    branches = read_branches(HEAVY_GLUINO)
    zeros = {"EFlowTrack.Mass": ak.zeros_like(branches.pop("EFlowTrack.Mass"))}
    old = select(write_branches(tmp_path / "old.root", branches))
    massless = select(write_branches(tmp_path / "new.root", branches | zeros))
    assert old.features().tolist() == massless.features().tolist()


@pytest.mark.parametrize("events", [0, 1])
def test_chunks_without_selected_events_keep_their_types(tmp_path, events):
    branches = {name: values[:events] for name, values in read_branches(HEAVY_GLUINO).items()}
    features = select(write_branches(tmp_path / "f.root", branches), taggers=True).features()
    assert features.type == select(HEAVY_GLUINO, taggers=True).features()[:0].type


def test_branches_of_unequal_length_are_refused(tmp_path):
    branches = read_branches(HEAVY_GLUINO)
    branches["EFlowPhoton.Eta"] = branches["EFlowPhoton.Eta"][:, 1:]
    with pytest.raises(InputError, match="differ in length"):
        select(write_branches(tmp_path / "f.root", branches))
