"""A worker's whole life on one core: start, import, load a tagger, and score 20 chunks of 500.

The baseline is the improved `ml_tools` wrapper. Both workers import `coffea.processor`. For our
own networks and the BDT, the wrapper gets its input from our kernels.

As a program, this module is such a worker: lifetimes.py package|wrapper NAME DIRECTORY
"""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import awkward as ak
import numpy as np

from timed.clock import Timed, check_agreement, in_turns
from timed.table import beside

CHUNK_COUNT, CHUNK_SIZE = 20, 500
# The class, its bundle, and the kind of its input.
TAGGERS = {
    "cnn-16": ("NeutralinoCNN", "neutralino-cnn-16", "constituents"),
    "cnn-64": ("NeutralinoCNN", "neutralino-cnn-64", "constituents"),
    "bdt": ("NeutralinoBDT", "neutralino-cnn-16", "constituents"),
    "neutralino-net": ("NeutralinoNet", "neutralino-net", "constituents"),
    "vbf-rnn": ("VbfRNN", "vbf-rnn", "jets"),
    "vbf-net": ("VbfNet", "vbf-net", "jets"),
}


def load_tagger(name):
    from coffea_recast import taggers

    class_name, bundle, _ = TAGGERS[name]
    return getattr(taggers, class_name).load(bundle)


def run_worker(implementation, name, directory):
    import coffea.processor  # noqa: F401 (every coffea worker pays for it)

    tagger = load_tagger(name)
    if implementation == "wrapper":
        from timed.baselines.wrappers import load_wrapper

        tagger = load_wrapper(tagger, directory / name, compiled=True)
    inputs = ak.from_parquet(directory / f"{TAGGERS[name][2]}.parquet")
    total = 0.0
    for start in range(0, len(inputs), CHUNK_SIZE):
        chunk = inputs[start : start + CHUNK_SIZE]
        arguments = {"vbf-rnn": [chunk[:, 2:]], "vbf-net": [chunk[:, 2:], chunk[:, :2]]}
        total += ak.sum(tagger(*arguments.get(name, [chunk])))
    print(total)


def time_worker(*argv):
    start = time.perf_counter()
    process = subprocess.run(
        [sys.executable, "-m", __name__, *argv],
        cwd=Path(__file__).parents[1],
        env=os.environ | {"OMP_NUM_THREADS": "1"},
        capture_output=True,
        check=True,
    )
    return Timed(float(process.stdout), time.perf_counter() - start)


def write_inputs(inputs, directory):
    """Write one large-R jet for each entry, and events whose two leading jets are the bosons."""
    from coffea_recast.taggers import cluster
    from timed import reading
    from timed.samples import GLUINO, GLUINO_SMALL, VBF, VBF_SMALL

    gluino_path = inputs.path(inputs.sizes(GLUINO_SMALL, GLUINO)[-1])
    large_jets = ak.flatten(cluster(reading.particles(gluino_path), min_pt=100))
    vbf_path = inputs.path(inputs.sizes(VBF_SMALL, VBF)[-1])
    small_jets = cluster(reading.particles(vbf_path), radius=0.4, min_pt=30)
    arrays = {
        "constituents": ak.singletons(large_jets).constituents,
        "jets": small_jets[ak.num(small_jets) > 2][["pt", "eta", "phi", "mass"]],
    }
    for kind, array in arrays.items():
        indices = np.arange(CHUNK_COUNT * CHUNK_SIZE) % len(array)
        ak.to_parquet(array[indices], directory / f"{kind}.parquet", extensionarray=False)


def rows(inputs):
    from timed.baselines.wrappers import save_models

    with tempfile.TemporaryDirectory() as directory:
        write_inputs(inputs, Path(directory))
        for name, (class_name, bundle, _) in TAGGERS.items():
            save_models(load_tagger(name), Path(directory, name))
            jobs = [partial(time_worker, kind, name, directory) for kind in ("package", "wrapper")]
            package, wrapper = in_turns(*jobs, clock=lambda job: job())
            job = f"a worker's life with `{class_name}`, `{bundle}`"
            sums = ({"the sum of scores": timed.result} for timed in (package, wrapper))
            check_agreement(job, *sums, tolerance=1e-4)
            size = f"{CHUNK_COUNT} chunks of {CHUNK_SIZE}"
            baseline = "improved `tf_wrapper`"
            yield beside(job, size, package.seconds, wrapper.seconds, baseline, at_least=2)


if __name__ == "__main__":
    run_worker(sys.argv[1], sys.argv[2], Path(sys.argv[3]))
