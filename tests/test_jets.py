import gc
import weakref

import awkward as ak
import fastjet_answers
import numpy as np
import pytest
import uproot
import vector
from samples import GLUINO, energy_flow, random_events

from coffea_recast.taggers import InputError, cluster, nsubjettiness, tau32, trim


def numbered(particles):
    return ak.with_field(particles, ak.local_index(particles), "index")


def assert_fastjet_agrees(particles, radius, min_pt, algorithm="antikt"):
    ours = cluster(numbered(particles), radius=radius, min_pt=min_pt, algorithm=algorithm)
    for event, found in zip(particles.tolist(), ours.tolist(), strict=True):
        expected = fastjet_answers.jets(event, radius, min_pt, algorithm)
        assert [[p["index"] for p in jet["constituents"]] for jet in found] == [
            jet["members"] for jet in expected
        ]
        for field in ("pt", "eta", "phi"):
            assert [j[field] for j in found] == pytest.approx([j[field] for j in expected])
        for jet, other in zip(found, expected, strict=True):
            rounding = 1e-7 * jet["pt"] * np.cosh(jet["eta"])
            assert jet["mass"] == pytest.approx(other["mass"], rel=1e-6, abs=rounding)


@pytest.mark.parametrize("algorithm", ["antikt", "kt"])
@pytest.mark.parametrize(("radius", "min_pt"), [(0.2, 0), (0.4, 20), (1.0, 0), (1.0, 100), (4, 5)])
def test_random_events_equal_fastjet(radius, min_pt, algorithm):
    counts = [0, 1, 2, 3, 15, 16, 17, 0, 33, 64, 65, 200, 500, 0]
    assert_fastjet_agrees(
        random_events(round(radius * 10) + min_pt, counts), radius, min_pt, algorithm
    )


def test_pile_up_equals_fastjet():
    assert_fastjet_agrees(random_events(1, [10_000]), 1.0, 50)


@pytest.mark.parametrize("algorithm", ["antikt", "kt"])
@pytest.mark.parametrize("seed", range(3))
def test_ties_and_zero_pt_equal_fastjet(seed, algorithm):
    events = random_events(seed, [40, 120, 7])
    equal_pt = ak.with_field(events, np.ceil(events.pt / 5) * 5, "pt")
    without_pt = ak.with_field(events[:, :5], 0.0, "pt")
    particles = ak.concatenate([equal_pt, equal_pt[:, :20], without_pt], axis=1)
    ours = cluster(particles, radius=0.8, min_pt=1, algorithm=algorithm)
    for event, found in zip(particles.tolist(), ours, strict=True):
        expected = fastjet_answers.jets(event, 0.8, 1, algorithm)
        assert found.pt.tolist() == pytest.approx([jet["pt"] for jet in expected])
        assert sorted(ak.num(found.constituents)) == sorted(len(j["members"]) for j in expected)


def test_particles_exactly_one_radius_apart_stay_apart():
    particles = ak.zip({"pt": [[50.0, 5.0]], "eta": [[0.0, 0.0]], "phi": [[0.0, 1.0]]})
    assert cluster(particles, radius=1.0).pt.tolist() == [pytest.approx([50, 5])]


@pytest.mark.parametrize("seed", range(3))
def test_trimming_and_tau_equal_fastjet(seed):
    jets = ak.flatten(cluster(random_events(seed, [300, 0, 80]), min_pt=10))
    jets["constituents"] = numbered(jets.constituents)
    trimmed = trim(jets, radius=0.2, pt_fraction=0.05)
    taus = {n: nsubjettiness(jets.constituents, n) for n in (1, 2, 3)}
    for i, jet in enumerate(jets.tolist()):
        particles = jet["constituents"]
        subjets = fastjet_answers.jets(particles, 0.2, 0.05 * jet["pt"], "kt")
        kept = sorted(index for subjet in subjets for index in subjet["members"])
        assert trimmed[i].constituents["index"].tolist() == kept
        for n, values in taus.items():
            expected = fastjet_answers.tau(particles, n) if len(particles) > n else 0
            assert values[i] == pytest.approx(expected, abs=1e-7)


def test_jets_equal_those_of_delphes():
    jets = cluster(energy_flow(GLUINO), radius=1.0, min_pt=100)
    with uproot.open(GLUINO) as file:
        stored = {b.name[7:]: b.array() for b in file["Delphes"].values(filter_name="FatJet.*")}

    def assert_close(ours, theirs, atol):
        assert ak.num(ours).tolist() == ak.num(theirs).tolist()
        np.testing.assert_allclose(ak.flatten(ours), ak.flatten(theirs), rtol=1e-6, atol=atol)

    assert_close(jets.pt, stored["PT"], 0)
    assert_close(jets.eta, stored["Eta"], 1e-6)
    assert_close(jets.phi, stored["Phi"], 1e-6)
    assert_close(jets.mass, stored["Mass"], 1e-3)
    trimmed, theirs = trim(jets), stored["TrimmedP4[5]"][:, :, 0]
    assert_close(trimmed.energy, theirs.fE, 0)
    for ours, name in ((trimmed.px, "fX"), (trimmed.py, "fY"), (trimmed.pz, "fZ")):
        assert_close(ours, theirs.fP[name], 1e-3)
    tau = stored["Tau[5]"]
    assert_close(nsubjettiness(jets.constituents, 1), tau[:, :, 0], 1e-6)
    ratio = ak.where(tau[:, :, 1] > 0, tau[:, :, 2] / np.maximum(tau[:, :, 1], 1e-30), 1)
    assert_close(tau32(jets.constituents), ratio, 1e-4)


def test_other_coordinates_give_the_same_jets():
    events = random_events(4, [100, 0, 30])
    p4 = vector.zip({field: events[field] for field in ("pt", "eta", "phi", "mass")})
    expected = ak.flatten(cluster(events, min_pt=20).mass)
    for fields in (("px", "py", "pz", "E"), ("pt", "eta", "phi", "energy")):
        particles = ak.zip({field: getattr(p4, field) for field in fields})
        found = ak.flatten(cluster(particles, min_pt=20).mass)
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=0.05)


def test_other_fields_and_mixed_records_change_no_jet():
    events = random_events(4, [100, 0, 30])
    massless = events[["pt", "eta", "phi"]]
    expected = cluster(massless, min_pt=20).mass.tolist()
    for field in ("t", "z", "px"):
        assert cluster(ak.with_field(massless, 900.0, field), min_pt=20).mass.tolist() == expected
    mixed = ak.concatenate([events[:, :20], massless[:, 20:]], axis=1)
    same = ak.with_field(events, events.mass * (ak.local_index(events) < 20), "mass")
    assert cluster(mixed, min_pt=20).mass.tolist() == cluster(same, min_pt=20).mass.tolist()


def test_masks_and_slices_keep_their_nesting():
    events = random_events(5, [60, 50, 0, 70])
    whole = cluster(events, min_pt=10)
    assert cluster(events[::-2], min_pt=10).tolist() == whole[::-2].tolist()
    keep = [True, False, True, True]
    assert cluster(ak.mask(events, keep), min_pt=10).tolist() == ak.mask(whole, keep).tolist()
    hard = events.pt > 2
    assert cluster(ak.mask(events, hard)).pt.tolist() == cluster(events[hard]).pt.tolist()
    assert trim(ak.firsts(whole)).pt.tolist() == ak.firsts(trim(whole).pt).tolist()
    assert trim(cluster(events[:0])).pt.type == trim(whole)[:0].pt.type


def test_a_jet_that_loses_every_subjet_keeps_its_place():
    jets = cluster(ak.zip({"pt": [[10.0, 10.0]], "eta": [[0, 0.6]], "phi": [[0.0, 0.0]]}))
    assert trim(jets, pt_fraction=0.9).tolist() == [
        [{"pt": 0, "eta": 0, "phi": 0, "mass": 0, "constituents": []}]
    ]


@pytest.mark.parametrize(
    ("particles", "options", "message"),
    [
        ([[{"pt": np.nan, "eta": 0, "phi": 0}]], {}, "pt is NaN"),
        ([[{"pt": -1, "eta": 0, "phi": 0}]], {}, "negative pt"),
        ([[{"pt": 1, "phi": 0}]], {}, "need pt, eta and phi"),
        ([{"pt": 1, "eta": 0, "phi": 0}], {}, "list of particles per entry"),
        ([[]], {"radius": 0}, "radius"),
        ([[]], {"algorithm": "siscone"}, "siscone"),
    ],
)
def test_bad_input_is_named(particles, options, message):
    with pytest.raises(InputError, match=message):
        cluster(ak.Array(particles), **options)


def test_too_many_particles_are_refused():
    with pytest.raises(InputError, match="limit is 200000"):
        cluster(random_events(0, [200_001]))


def test_particles_are_freed_without_a_garbage_collection():
    pt = np.ones(6)
    alive = weakref.ref(pt)
    particles = ak.unflatten(ak.zip({"pt": pt, "eta": np.zeros(6), "phi": np.arange(6.0)}), 3)
    cluster(particles)  # loading a kernel may keep its arguments
    gc.collect()
    gc.disable()
    try:
        trim(cluster(particles))
        del pt, particles
        assert alive() is None
    finally:
        gc.enable()
