"""Wall time and memory of short runs, start-up included, beside another checkout of the package.

    git worktree add ../baseline f1635e8
    startup.py ../baseline [--large DELPHES.root]

Memory is the sum of the peak resident sets of a command's processes, from Linux's /proc. With
`--large`, it also reports the largest worker of `run --workers 2` on that gluino file.
"""

import argparse
import contextlib
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import awkward as ak
import psutil

CHECKOUT = Path(__file__).resolve().parents[1]
SHORT_RUN = [
    *(CHECKOUT / "examples" / "gluino_1600_100.root", "--search", "rpv"),
    *("--gluino-mass", 1600, "--neutralino-mass", 100),
]
CACHE_VARIABLES = "NUMBA_CACHE_DIR", "MPLCONFIGDIR", "XDG_CACHE_HOME"
POLL_SECONDS = 0.02
POLLS_PER_SCAN = 50


class Measurement(NamedTuple):
    """One execution of a command."""

    seconds: float
    total_mb: float
    max_child_mb: float
    counts: list[int]
    scores: ak.Array


def read_peak_mb(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def watch_process(process):
    """Wait for a process, and return its and its children's peak resident sets by their IDs."""
    peaks = {process.pid: 0}
    for poll_index in itertools.count():
        if process.poll() is not None:
            break
        if poll_index % POLLS_PER_SCAN == 0:  # a scan of all processes would slow the command
            peaks = {child.pid: 0 for child in process.children()} | peaks
        for pid in peaks:
            with contextlib.suppress(OSError, IndexError):
                peaks[pid] = read_peak_mb(pid)
        time.sleep(POLL_SECONDS)
    return peaks


def measure_run(checkout, argv, *, empty_caches=False):
    with tempfile.TemporaryDirectory() as directory:
        environment = os.environ | {"PYTHONPATH": str(checkout / "src")}
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        if empty_caches:
            environment |= dict.fromkeys(CACHE_VARIABLES, directory)
        command = [sys.executable, "-P", checkout / "run_local.py", *argv]
        start = time.perf_counter()
        with psutil.Popen(
            [*map(str, command)], cwd=directory, env=environment, stdout=subprocess.DEVNULL
        ) as process:
            peaks = watch_process(process)
        seconds = time.perf_counter() - start
        if process.returncode:
            raise SystemExit(f"{command} failed")
        datasets = json.loads(Path(directory, "out", "summary.json").read_bytes())["datasets"]
        features = ak.from_parquet(Path(directory, "out", "features", f"{min(datasets)}.parquet"))
    counts = [step["events"] for name in datasets for step in datasets[name]["cutflow"].values()]
    scores = ak.concatenate([ak.sort(features[name]) for name in ("jet_cnn", "jet_net")])
    max_child_mb = max((mb for pid, mb in peaks.items() if pid != process.pid), default=0)
    return Measurement(seconds, sum(peaks.values()), max_child_mb, counts, scores)


def compare_runs(title, baseline, argv, round_count, **options):
    """Print the medians of `round_count` executions of each checkout, in turns."""
    rounds = [
        [measure_run(checkout, argv, **options) for checkout in (CHECKOUT, baseline)]
        for _ in range(round_count)
    ]
    result, reference = rounds[0]
    if result.counts != reference.counts:
        raise SystemExit(f"the cutflow is {result.counts}, and the baseline's {reference.counts}")
    print(
        f"{title}: same counts, scores within {ak.max(abs(result.scores - reference.scores)):.0e}"
    )
    for field in ("seconds", "total_mb", "max_child_mb"):
        value, baseline_value = (
            statistics.median(getattr(measurement, field) for measurement in measurements)
            for measurements in zip(*rounds, strict=True)
        )
        print(f"  {field}: {value:.4g}, baseline {baseline_value:.4g}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("baseline", type=Path)
    parser.add_argument("--large", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    baseline = args.baseline.resolve()
    for checkout in (CHECKOUT, baseline):
        measure_run(checkout, [])  # fills the caches
    compare_runs("300 events", baseline, SHORT_RUN, args.rounds)
    compare_runs("the README's example", baseline, [], min(args.rounds, 3))
    compare_runs("its first run", baseline, [], min(args.rounds, 3), empty_caches=True)
    if args.large:
        compare_runs("two workers", baseline, [args.large.resolve(), "--workers", 2], 1)


if __name__ == "__main__":
    main()
