"""Inject a signal into pseudo-data, and fit it back.

    diboson_injection.py WORKSPACE_JSON [--toys N]

The workspace is one that `run --search diboson` wrote. Toys draw the counts and the constraints'
auxiliary data.
"""

import argparse
import json
from pathlib import Path

import numpy as np

from coffea_recast.recast import Asymptotics


def toys(model, strength, count):
    parameters = model.config.suggested_init()
    parameters[model.config.poi_index] = strength
    expected, bins = model.expected_data(parameters), model.config.nmaindata
    widths = np.concatenate([model.config.param_set(n).width() for n in model.config.auxdata_order])
    rng = np.random.default_rng(0)
    for _ in range(count):
        yield (
            parameters,
            np.append(rng.poisson(expected[:bins]), rng.normal(expected[bins:], widths)),
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workspace", type=Path)
    parser.add_argument("--toys", type=int, default=300)
    args = parser.parse_args()
    workspace = json.loads(args.workspace.read_bytes())
    tests = Asymptotics(workspace)
    limit, model = tests.upper_limit().expected, tests.model
    config, fit = model.config, tests.minimise
    bounds, free = config.suggested_bounds(), config.suggested_fixed()
    held = np.arange(config.npars) == config.poi_index
    for times in (1, 3):
        fitted, excluded = [], []
        for truth, data in toys(model, times * limit, args.toys):
            best, least = fit(data, truth, bounds, free)
            fitted.append(best[config.poi_index] / (times * limit))
            # The one-sided 95% test of the true signal, which should fail in 5% of the toys.
            excluded.append(fitted[-1] < 1 and fit(data, truth, bounds, held)[1] - least > 1.645**2)
        print(
            f"{times} x the limit: fitted / injected = {np.mean(fitted):.3f} +- "
            f"{np.std(fitted) / args.toys**0.5:.3f}, median {np.median(fitted):.3f}; "
            f"rejected in {np.mean(excluded):.1%}"
        )


if __name__ == "__main__":
    main()
