"""The images of many jets, added up with their events' weights."""

from typing import Any

import awkward as ak
import hist
import numpy as np

from coffea_recast.processors.tally import Histogram
from coffea_recast.taggers import jet_images
from coffea_recast.taggers.compiled import Floats
from coffea_recast.taggers.images import LAYERS, PIXEL_WIDTH, PIXELS

_REACH = PIXELS * PIXEL_WIDTH / 2
_AXES: Any = (
    hist.axis.StrCategory(LAYERS, name="layer", overflow=False),
    *(
        hist.axis.Regular(PIXELS, -_REACH, _REACH, name=name, label=label, flow=False)
        for name, label in (("eta", "Gap in eta"), ("phi", "Gap in phi"))
    ),
)
_JETS_AT_ONCE = 1000


def summed_image(constituents: ak.Array, weights: Floats) -> Histogram:
    """Return layer x eta x phi, for jets x particles. Gaps are to a jet's hardest particle."""
    image = hist.Hist(*_AXES, storage=hist.storage.Weight())
    sums = image.view()
    for start in range(0, len(weights), _JETS_AT_ONCE):
        rows = slice(start, start + _JETS_AT_ONCE)
        images = jet_images(constituents[rows]).to_numpy()
        sums.value += np.einsum("j,jepl->lep", weights[rows], images)
        sums.variance += np.einsum("j,jepl->lep", weights[rows] ** 2, images**2)
    return image
