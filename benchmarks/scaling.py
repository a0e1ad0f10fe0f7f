"""How a run scales: with workers, with chunks, with files, and with weight variations.

    scaling.py workers|memory|variations FILE [--search diboson] [--scheduler local]
    scaling.py files FILE [--counts 1000 10000] [--scheduler local]

`files` makes that many rotated copies of a small FILE.
"""

import argparse
import gc
import math
import resource
import tempfile
import time
from pathlib import Path

import awkward as ak
import numpy as np
import psutil
import uproot
from coffea.util import coffea_console
from timed import reading
from timed.growth import rotate_events, write_copies

from coffea_recast.cli.main import main as command
from coffea_recast.processors import (
    DibosonProcessor,
    RpvProcessor,
    Systematics,
    planning,
    process,
    read_inputs,
    start_workers,
)
from coffea_recast.processors.chunks import outputs

SEARCHES = {"rpv": RpvProcessor, "diboson": DibosonProcessor}
REPEATS, VARIATIONS, CHUNKS = 4, 10, 200


def seconds(files, processor, workers, **options):
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        process(read_inputs(files), processor, workers, checkpoints=Path(folder), **options)
        return time.perf_counter() - start


def with_workers(args):
    """Time the search, and beside it bare arithmetic, which shows what the machine allows."""
    processor, ratios = SEARCHES[args.search](), []

    def arithmetic(workers):
        start = time.perf_counter()
        list(workers.results(busy, range(4), seconds=math.inf))
        return time.perf_counter() - start

    def search(workers):
        return seconds(args.files, processor, workers, chunksize=args.chunksize)

    with start_workers(1, args.scheduler) as one, start_workers(2, args.scheduler) as two:
        print(f"first round, with imports: {search(one):.1f} and {search(two):.1f} s")
        for _ in range(REPEATS):
            times = np.array([[job(one), job(two)] for job in (search, arithmetic)])
            ratios.append(times[:, 0] / times[:, 1])
            print("one worker {:.1f} s, two {:.1f} s".format(*times[0]), ratios[-1].round(2))
    print("two over one: the search {:.2f}, arithmetic {:.2f}".format(*np.median(ratios, axis=0)))


def busy(seed):
    values = np.random.default_rng(seed).random(100_000)
    return sum(np.sort(values)[0] for _ in range(1000))


def memory(args):
    class Watched(SEARCHES[args.search]):
        def process(self, events):
            super().process(events)
            return psutil.Process().memory_info().rss / 1e9

    processor = Watched()
    with start_workers(1, args.scheduler) as workers:
        (checked,) = planning.check(read_inputs(args.files), workers, processor.needs)
        chunks = [
            c for f in checked.files for c in checked.chunks(f, 0, f.entries, args.chunksize, 1)
        ]
        used = [size for _, size in outputs((chunks * CHUNKS)[:CHUNKS], processor, workers)]
    peaks = (f"{max(used[start : start + 25]):.2f}" for start in range(0, CHUNKS, 25))
    print(f"a worker's highest memory in each 25 chunks, GB: {' '.join(peaks)}")


def files(args):
    branches = reading.branches(args.files[0], leptons=args.search == "diboson")
    for count in args.counts:
        with tempfile.TemporaryDirectory(dir=Path(args.files[0]).parent) as name:
            for index in range(count):
                write_copies(Path(name, f"{index}.root"), rotate_events(branches, index), 1)
            where = ["--scheduler", args.scheduler] * bool(args.scheduler)
            words = [
                "run",
                f"{name}/*.root",
                "--search",
                args.search,
                "--out",
                f"{name}/out",
                *where,
            ]
            start, cpu = time.perf_counter(), time.process_time()
            command([*words, "--no-taggers", "--workers", "2"])
            wall, cpu = time.perf_counter() - start, time.process_time() - cpu
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
        print(f"{count} files: {wall:.0f} s; the driver's CPU {cpu:.0f} s and peak {peak:.2f} GB")


def variations(args):
    branches = reading.branches(args.files[0], leptons=args.search == "diboson")
    weights = np.random.default_rng(0).normal(
        1, 0.2, (len(branches["Event.Weight"]), VARIATIONS + 1)
    )
    branches["Weight.Weight"] = ak.from_regular(weights)
    with tempfile.TemporaryDirectory() as name, start_workers(1) as workers:
        with uproot.recreate(path := Path(name, "weights.root")) as file:
            file.mktree("Delphes", {k: v.type.content for k, v in branches.items()}).extend(
                branches
            )
        texts = "", "scale", "btag", "all"
        processors = {t: SEARCHES[args.search](systematics=Systematics.parse(t)) for t in texts}
        times = {text: [] for text in texts}
        for _ in range(REPEATS + 1):
            for text, processor in processors.items():
                gc.collect()  # or one would pay for the garbage of another
                times[text].append(seconds(path, processor, workers))
    plain, *varied = (min(spent) for spent in times.values())
    costs = (f"{t} {spent / plain - 1:+.0%}" for t, spent in zip(texts[1:], varied, strict=True))
    print(f"{len(weights)} events: {plain:.2f} s; {', '.join(costs)}")


def main():
    jobs = {"workers": with_workers, "memory": memory, "files": files, "variations": variations}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=jobs)
    parser.add_argument("files", nargs="+")
    parser.add_argument("--search", choices=SEARCHES, default="rpv")
    parser.add_argument("--scheduler")
    parser.add_argument("--chunksize", type=int, default=2000)
    parser.add_argument("--counts", type=int, nargs="+", default=[1000, 10_000])
    args = parser.parse_args()
    coffea_console.quiet = True
    jobs[args.what](args)


if __name__ == "__main__":
    main()
