"""Clustering, trimming, substructure and images, beside the `fastjet` package and NumPy.

`fastjet` gets its Cartesian four-vectors ready-made, and returns only the constituents' indices.
"""

from functools import partial

import awkward as ak
import numpy as np

from coffea_recast.taggers import cluster, d2, jet_images, nsubjettiness, tau32, trim
from timed import reading
from timed.baselines import fastjet_jets
from timed.baselines.images import images
from timed.clock import check_agreement, in_turns
from timed.samples import GLUINO, GLUINO_SMALL
from timed.table import beside

RADIUS, MIN_PT, SUBJET_RADIUS, PT_FRACTION = 1.0, 100, 0.2, 0.05
TARGETS = {50: 1, 500: 5, 5000: 1}
"""The least ratio of speeds of `cluster`, by the number of particles in an event."""
MOST_PARTICLES = {GLUINO_SMALL: 50_000, GLUINO: 1_000_000}
MOST_JETS = {GLUINO_SMALL: 100, GLUINO: 3000}
SOFT_PT, SOFT_MAX_ETA = 0.5, 4.9
TOLERANCE = 1e-4
FASTJET = "`fastjet`"


def resized(particles, size):
    """Keep each event's hardest particles, or add soft ones in the place of pile-up."""
    particles = particles[ak.argsort(particles.pt, ascending=False)][:, :size]
    missing, rng = size - ak.to_numpy(ak.num(particles)), np.random.default_rng(0)
    count = missing.sum()
    soft = dict.fromkeys(particles.fields, np.zeros(count)) | {
        "pt": SOFT_PT * (1 + rng.exponential(1, count)) / 2,
        "eta": rng.uniform(-SOFT_MAX_ETA, SOFT_MAX_ETA, count),
        "phi": rng.uniform(-np.pi, np.pi, count),
    }
    soft = ak.unflatten(ak.values_astype(ak.zip(soft), np.float32), missing)
    return ak.to_packed(ak.concatenate([particles, soft], axis=1))


def compared(job, size, ours, theirs, baseline=FASTJET, *, at_least=None):
    """Time two jobs whose results have the same sum."""
    ours, theirs = in_turns(ours, theirs)
    sums = ({"the sum": ak.sum(one.result)} for one in (ours, theirs))
    check_agreement(job, *sums, tolerance=TOLERANCE)
    return beside(job, size, ours.seconds, theirs.seconds, baseline, at_least=at_least)


def plain_jets(p4):
    sequence = fastjet_jets.anti_kt(p4, RADIUS)
    return sequence.inclusive_jets(MIN_PT), sequence.constituent_index(MIN_PT)


def clustering_rows(particles, target):
    size = f"{len(particles):,} events of {len(particles[0]):,} particles"
    p4 = fastjet_jets.cartesian(particles)
    our_jets = partial(cluster, particles, radius=RADIUS, min_pt=MIN_PT)
    yield compared(
        "`cluster`", size, lambda: our_jets().pt, lambda: plain_jets(p4)[0].pt, at_least=target
    )
    jets, (plain, index) = our_jets(), plain_jets(p4)
    plain = fastjet_jets.polar(plain), fastjet_jets.members(p4, index)
    yield compared(
        "`trim`",
        size,
        lambda: trim(jets, radius=SUBJET_RADIUS, pt_fraction=PT_FRACTION).pt,
        lambda: fastjet_jets.trim(*plain, SUBJET_RADIUS, PT_FRACTION, with_constituents=True)[0].pt,
    )


def substructure_rows(jets):
    size, p4 = f"{len(jets):,} jets", fastjet_jets.cartesian(jets)
    yield compared(
        "`nsubjettiness`",
        size,
        lambda: nsubjettiness(jets, 2),
        lambda: fastjet_jets.nsubjettiness(p4, 2),
    )
    yield compared(
        "`tau32`",
        size,
        lambda: tau32(jets),
        lambda: np.divide(*fastjet_jets.nsubjettiness(p4, 3, 2)),
    )
    yield compared("`d2`", size, lambda: d2(jets), lambda: fastjet_jets.d2(fastjet_jets.kt(p4)))
    yield compared("`jet_images`", size, lambda: jet_images(jets), lambda: images(jets), "NumPy")


def rows(inputs):
    for sample in inputs.sizes(GLUINO_SMALL, GLUINO):
        particles = reading.particles(inputs.path(sample))
        for size, target in TARGETS.items():
            events = particles[: MOST_PARTICLES[sample] // size]
            yield from clustering_rows(resized(events, size), target)
        jets = ak.flatten(cluster(particles, radius=RADIUS, min_pt=MIN_PT).constituents)
        yield from substructure_rows(ak.to_packed(jets[ak.num(jets) > 3][: MOST_JETS[sample]]))
