"""The taggers on a GPU: scores beside the CPU's, throughput, a shared card, and whole runs.

    gpu.py [--only taggers|sharing|runs ...] [--workers N...] [DELPHES.root...]

Set KERAS_BACKEND for another back end than TensorFlow. `--device cpu-keras` tries it without a GPU.
"""

import argparse
import json
import multiprocessing
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import awkward as ak
import numpy as np
from timed import reading
from timed.growth import write_copies

from coffea_recast.taggers import NeutralinoCNN, NeutralinoNet, VbfNet, VbfRNN, cluster
from coffea_recast.taggers.devices import find_device

EXAMPLES = sorted(map(str, (Path(__file__).parents[1] / "examples").glob("*.root")))
PAPER_CNN = "neutralino-cnn-64"
TAGGER_CLASSES = {
    PAPER_CNN: NeutralinoCNN,
    "neutralino-cnn-16": NeutralinoCNN,
    "neutralino-net": NeutralinoNet,
    "vbf-rnn": VbfRNN,
    "vbf-net": VbfNet,
}
SHARING_WORKER_COUNT = 4
REPEAT_COUNT = 5
RUN_COMMAND = "import sys; from coffea_recast.cli.main import main; sys.exit(main())"


def read_tagger_inputs(paths):
    """Return each tagger class's arguments: large-R jets' particles, or small-R jets."""
    particles = ak.concatenate([reading.particles(path) for path in paths])
    small_jets = cluster(particles, radius=0.4, min_pt=30)[["pt", "eta", "phi", "mass"]]
    small_jets = small_jets[ak.num(small_jets) > 2]
    constituents = cluster(particles, min_pt=100).constituents
    # The leading jets of these events are unlike tag jets, and would all score near 0.
    return dict.fromkeys((NeutralinoCNN, NeutralinoNet), (constituents,)) | {
        VbfRNN: (small_jets[:, -3:],),
        VbfNet: (small_jets[:, 2:][:, -3:], small_jets[:, :2]),
    }


def repeat_events(arrays, min_score_count):
    """Return copies of the events that give at least `min_score_count` scores, and their count."""
    event_count = len(arrays[0])
    scores_per_copy = event_count if arrays[0].ndim == 2 else int(ak.sum(ak.num(arrays[0])))
    copy_count = -(-min_score_count // scores_per_copy)
    indices = np.tile(np.arange(event_count), copy_count)
    return [ak.to_packed(array[indices]) for array in arrays], copy_count * scores_per_copy


def time_call(tagger, arrays):
    start = time.perf_counter()
    tagger(*arrays)
    return time.perf_counter() - start


def compute_flat_scores(tagger, arrays):
    return ak.ravel(tagger(*arrays)).to_numpy()


def measure_taggers(args):
    print(find_device(args.device).description)
    inputs = read_tagger_inputs(args.files)
    for name in args.taggers:
        tagger_class = TAGGER_CLASSES[name]
        tagger, arrays = tagger_class.load(name, device=args.device), inputs[tagger_class]
        expected = compute_flat_scores(tagger_class.load(name, device="cpu"), arrays)
        first_seconds = time_call(tagger, arrays)
        error = abs(compute_flat_scores(tagger, arrays) - expected).max()
        print(
            f"{name}: {len(expected)} scores within {error:.1e}; first call {first_seconds:.1f} s"
        )
        for size in (args.jets // 25, args.jets // (10 if tagger_class is NeutralinoNet else 1)):
            repeated, count = repeat_events(arrays, size)
            rates = [count / time_call(tagger, repeated) for _ in range(REPEAT_COUNT + 1)][1:]
            print(
                f"  {count} in a call: {statistics.median(rates):,.0f} per second "
                f"({min(rates):,.0f} to {max(rates):,.0f})",
                flush=True,
            )


def score_in_worker(constituents, args, barrier):
    tagger = NeutralinoCNN.load(PAPER_CNN, device=args.device)
    repeated, count = repeat_events([constituents], args.jets)
    try:
        scores = ak.ravel(tagger(*repeated)[: len(constituents)]).to_numpy()
    finally:
        barrier.wait()
    return count, time_call(tagger, repeated), scores


def measure_sharing(args):
    (constituents,) = read_tagger_inputs(args.files)[NeutralinoCNN]
    constituents = ak.Array(ak.to_packed(constituents).layout)
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(SHARING_WORKER_COUNT, context) as pool:
        arguments = constituents, args, manager.Barrier(SHARING_WORKER_COUNT)
        futures = [pool.submit(score_in_worker, *arguments) for _ in range(SHARING_WORKER_COUNT)]
        counts, seconds, scores = zip(*(future.result() for future in futures), strict=True)
    expected = compute_flat_scores(NeutralinoCNN.load(PAPER_CNN, device="cpu"), [constituents])
    print(
        f"{SHARING_WORKER_COUNT} workers, {PAPER_CNN}: {sum(counts) / max(seconds):,.0f} per "
        f"second, scores within {abs(np.array(scores) - expected).max():.1e}"
    )


def time_run(path, device, worker_count):
    """Return the wall time of a whole `run`, and its numbers of events in each region."""
    with tempfile.TemporaryDirectory() as output_directory:
        argv = ["run", path, "--search", "rpv", "--model", PAPER_CNN, "--out", output_directory]
        argv += ["--device", device, "--workers", worker_count]
        start = time.perf_counter()
        command = [sys.executable, "-c", RUN_COMMAND, *map(str, argv)]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        seconds = time.perf_counter() - start
        summary = json.loads(Path(output_directory, "summary.json").read_bytes())
    return seconds, [step["events"] for step in summary["datasets"]["signal"]["cutflow"].values()]


def measure_runs(args):
    time_run(args.files[0], "cpu", 1)  # compiles the kernels
    branches = reading.branches(args.files[0])
    copy_count = -(-args.events // len(branches["Event.Weight"]))
    with tempfile.TemporaryDirectory() as directory:
        write_copies(path := Path(directory, "events.root"), branches, copy_count)
        for worker_count in args.workers:
            cpu_seconds, expected = time_run(path, "cpu", worker_count)
            gpu_seconds, counts = time_run(path, args.device, worker_count)
            if counts != expected:
                raise SystemExit(f"the cutflow is {counts} on the GPU, and {expected} on the CPU")
            print(
                f"run on {counts[0]} events, {worker_count} workers: {cpu_seconds:.1f} s on the "
                f"CPU, {gpu_seconds:.1f} s with the GPU",
                flush=True,
            )


def main():
    groups = {"taggers": measure_taggers, "sharing": measure_sharing, "runs": measure_runs}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", default=EXAMPLES)
    parser.add_argument("--only", nargs="+", choices=groups, default=groups)
    parser.add_argument("--device", default="gpu")
    parser.add_argument("--jets", type=int, default=500_000, help="in a tagger's large call")
    parser.add_argument("--taggers", nargs="+", choices=TAGGER_CLASSES, default=TAGGER_CLASSES)
    parser.add_argument("--events", type=int, default=40_000, help="in a whole run")
    parser.add_argument("--workers", nargs="+", type=int, default=[1, 2, 4, 8, 16])
    args = parser.parse_args()
    for group in args.only:
        groups[group](args)


if __name__ == "__main__":
    main()
