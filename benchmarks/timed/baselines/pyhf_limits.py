"""Upper limits from pyhf's `upper_limit`, in its fastest use that is good to 1%.

That is a geometric grid which just spans the answers. Its root finding takes twice as long or more,
even from close bounds and with a tolerance of 1%.
"""

import math

import numpy as np
import pyhf
from pyhf.infer.intervals.upper_limits import upper_limit

LOG_STEP, MARGIN = 0.12, 1.02


def limits(workspace, lowest, highest):
    """Return the observed and the five expected limits on mu, given the range that they lie in."""
    whole = pyhf.Workspace(workspace, validate=False)
    model = whole.model(validate=False)
    lowest, highest = lowest / MARGIN, highest * MARGIN
    grid = np.geomspace(lowest, highest, 1 + math.ceil(math.log(highest / lowest) / LOG_STEP))
    bounds = model.config.suggested_bounds()
    bounds[model.config.poi_index] = 0, 2 * highest
    observed, band = upper_limit(whole.data(model), model, grid, par_bounds=bounds)
    return np.array([observed, *band])
