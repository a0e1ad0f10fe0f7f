"""Where a file's true jet flavour comes from. A generator's record may be filtered."""

import enum

import numpy as np

from coffea_recast.processors.directions import delta_phi
from coffea_recast.processors.formats.objects import Objects
from coffea_recast.taggers.compiled import Ints
from coffea_recast.taggers.particles import offsets_of

# As in Delphes' ATLAS card, so that files with and without truth particles agree.
MATCH_RADIUS = 0.5
MIN_PARTON_PT = 1.0
MAX_TRUTH_ETA = 2.5
_HEAVY_FLAVOURS = (4, 5)
_PARTONS = (1, 2, 3, 4, 5, 21)
_MIN_HADRON_PT = 5.0  # as in ATLAS's labelling
_MIN_PROBE_PT = 20.0
# In a full record, a hadron's quark is further away than the radius in about 1 case of 100.
_MAX_UNMATCHED_FRACTION = 0.1
_UNMATCHED_MARGIN = 2


class FlavourSource(enum.Enum):
    """What labels the jets."""

    QUARKS = enum.auto()
    STORED_JETS = enum.auto()
    HADRONS = enum.auto()


def select_heavy_flavour(truth: Objects, *, from_hadrons: bool) -> Objects:
    """Return the b and c quarks or hadrons, with 5 or 4 as their `flavour`."""
    fields = dict(truth.fields)
    flavour = abs(fields.pop("pid"))
    if from_hadrons:
        flavour = _compute_hadron_flavour(flavour) * (fields["pt"] > _MIN_HADRON_PT)
    labelled = Objects(truth.offsets, fields | {"flavour": flavour})
    return labelled.kept(np.isin(flavour, _HEAVY_FLAVOURS))


def choose_flavour_source(truth: Objects | None, jets: Objects | None) -> FlavourSource | None:
    """Prefer quarks that account for all heavy flavour, then the stored jets' labels, then hadrons.

    Args:
        truth: The generator's record of some events, with `pid`, `pt`, `eta` and `phi`.
        jets: The same events' stored jets, with Delphes' `flavour`, which is 0 without a parton.
    """
    has_labels = jets is not None and bool(jets.fields["flavour"].any())
    if truth is None:
        is_unlabelled = jets is not None and not has_labels and jets.offsets[-1] > 0
        return None if is_unlabelled else FlavourSource.STORED_JETS
    quarks = select_heavy_flavour(truth, from_hadrons=False)
    hadrons = select_heavy_flavour(truth, from_hadrons=True)
    if jets is not None and not _are_matched(jets, quarks):
        return FlavourSource.STORED_JETS
    is_parton = np.isin(abs(truth.fields["pid"]), _PARTONS) & (truth.fields["pt"] > MIN_PARTON_PT)
    is_central = abs(hadrons.fields["eta"]) < MAX_TRUTH_ETA
    probes = hadrons.kept(is_central & (hadrons.fields["pt"] > _MIN_PROBE_PT))
    if is_parton.any() and _are_matched(probes, quarks):
        return FlavourSource.QUARKS
    if has_labels and not is_parton.any():
        return FlavourSource.STORED_JETS
    return FlavourSource.HADRONS if hadrons.offsets[-1] else None


def _compute_hadron_flavour(pid: Ints) -> Ints:
    """Return the heaviest quark in a Standard Model hadron's PDG code, or else 0."""
    is_hadron = (pid > 100) & (pid < 1_000_000) & (pid // 10 % 10 > 0)  # diquarks have a 0 there
    return np.asarray(np.maximum(pid // 100 % 10, pid // 1000 % 10) * is_hadron)


def _are_matched(probes: Objects, quarks: Objects) -> bool:
    """Tell whether nearly all b and c jets or hadrons have a quark at least as heavy nearby."""
    probes = probes.kept(np.isin(abs(probes.fields["flavour"]), _HEAVY_FLAVOURS))
    flavours = abs(probes.fields["flavour"])
    # Plain NumPy, since every file is checked: `distances` would load its compiled kernel.
    probe_counts = np.diff(probes.offsets)
    pair_counts = np.diff(quarks.offsets).repeat(probe_counts)
    probe_index = np.arange(len(flavours)).repeat(pair_counts)
    shifts = quarks.offsets[:-1].repeat(probe_counts) - offsets_of(pair_counts)[:-1]
    quark_index = np.arange(len(probe_index)) + shifts[probe_index]
    distance = np.hypot(
        probes.fields["eta"][probe_index] - quarks.fields["eta"][quark_index],
        delta_phi(probes.fields["phi"][probe_index], quarks.fields["phi"][quark_index]),
    )
    is_heavy_enough = quarks.fields["flavour"][quark_index] >= flavours[probe_index]
    is_matched = np.zeros(len(flavours), bool)
    is_matched[probe_index[(distance <= MATCH_RADIUS) & is_heavy_enough]] = True
    for flavour in np.unique(flavours):
        unmatched = ~is_matched[flavours == flavour]
        max_count = _MAX_UNMATCHED_FRACTION * len(unmatched) + _UNMATCHED_MARGIN
        if unmatched.all() or unmatched.sum() > max_count:
            return False
    return True
