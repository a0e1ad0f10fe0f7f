"""Wall time and peak memory of `run --workers 1`, for some events and for ten copies of them."""

import math
import sys
import tempfile
from pathlib import Path

import uproot

from timed import reading
from timed.commands import started, write_fileset
from timed.samples import GGF_LARGE, GLUINO_LARGE, GLUINO_SMALL, VBF_SMALL
from timed.table import Row, duration, verdict

COPIES, MOST_TIME = 10, 11
MOST_MEMORY = 1.05  # "no more", but for the scatter between runs
EVENTS_PER_BASKET = 200
# The kernel's own high-water mark: a child's rusage would start from its parent's.
RUN = (
    "import sys; from coffea_recast.cli.main import main; assert main(sys.argv[1:]) == 0; "
    "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
)


def rotate_events(branches, angle):
    """Rotate about the beam, or `run` would reject the copies as duplicate events."""
    return branches | {
        name: (values + angle + math.pi) % math.tau - math.pi
        for name, values in branches.items()
        if name.endswith(".Phi")
    }


def write_copies(path, branches, copies):
    starts = range(0, len(branches["Event.Weight"]), EVENTS_PER_BASKET)
    with uproot.recreate(path, compression=None) as file:
        tree = file.mktree("Delphes", {name: b.type.content for name, b in branches.items()})
        for copy in range(copies):
            rotated = rotate_events(branches, copy)
            for start in starts:
                tree.extend({name: b[start:][:EVENTS_PER_BASKET] for name, b in rotated.items()})


def seconds_and_gb(sample, branches, copies):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_copies(folder / "long.root", branches, copies)
        dataset = {"files": ["long.root"], "metadata": sample.metadata}
        words = ["run", write_fileset(folder, {"signal": dataset}), "--search", sample.search]
        run = started(folder, sys.executable, "-c", RUN, *words, "--workers", 1, "--out", "out")
    return run.seconds, int(run.result.split()[-1]) * 1024 / 1e9


def rows(inputs):
    for sample in (GLUINO_SMALL, VBF_SMALL) if inputs.small_only else (GLUINO_LARGE, GGF_LARGE):
        branches = reading.branches(inputs.path(sample), leptons=sample.search == "diboson")
        # The first run may compile kernels, which takes time and memory.
        _, short, long = (seconds_and_gb(sample, branches, copies) for copies in (1, 1, COPIES))
        measures = ("time", duration, MOST_TIME), ("peak memory", "{:.2f} GB".format, MOST_MEMORY)
        for (name, text, most), before, after in zip(measures, short, long, strict=True):
            yield Row(
                f"{name} of `run --search {sample.search} --workers 1`",
                f"{COPIES} copies of {sample}",
                text(after),
                f"{text(before)}, one copy",
                f"{after / before:.2f} times as much",
                verdict(f"{most:g} times at most", after <= most * before),
            )
