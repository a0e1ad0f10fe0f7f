"""Electrons that Delphes' isolation drops because of their own energy.

Its tracker measures a hard electron poorly. Energy flow then makes a photon of the calorimeter's
excess, which counts against that electron and any near it. A real detector has no such loss.
"""

import awkward as ak

from coffea_recast.processors.directions import distances

_SAME_TRACK, _CLUSTER_RADIUS = 0.005, 0.1
# With less in Delphes' cone, something else made it drop the electron.
_DELPHES_CONE, _SPOILING_SHARE = 0.5, 0.1
_CONE, _MOST_IN_CONE = 0.3, 0.06  # ATLAS's isolation


def recovered(
    candidates: ak.Array, stored: ak.Array, other_tracks: ak.Array, photons: ak.Array
) -> ak.Array:
    """Return those electron tracks, with their photons' pT, that are isolated but for them."""

    def summed(others: ak.Array, chosen: ak.Array) -> ak.Array:
        return ak.sum(others.pt[:, None] * chosen, axis=2)

    distance = distances(candidates, photons)
    nearest = ak.fill_none(ak.min(distances(photons, candidates), axis=2), 0)[:, None]
    clustered = nearest < _CLUSTER_RADIUS
    pt = candidates.pt + summed(photons, clustered & (distance == nearest))
    nearby = summed(photons, ~clustered & (distance < _CONE))
    nearby = nearby + summed(other_tracks, distances(candidates, other_tracks) < _CONE)
    wanted = (
        (summed(photons, clustered & (distance < _DELPHES_CONE)) > _SPOILING_SHARE * candidates.pt)
        & (nearby < _MOST_IN_CONE * pt)
        & ak.all(distances(candidates, stored) > _SAME_TRACK, axis=2)
    )
    return ak.with_field(candidates, pt, "pt")[wanted]
