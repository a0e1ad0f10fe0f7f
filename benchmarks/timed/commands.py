"""The commands as a user starts them: wall time, with start-up, on all cores."""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from timed.clock import Timed, in_turns
from timed.samples import GGF_LARGE, GLUINO, GLUINO_LARGE, GLUINO_SMALL, VBF, VBF_SMALL
from timed.table import alone

COMMAND = Path(sys.executable).with_name("coffea-recast")
EXAMPLE = sys.executable, Path(__file__).parents[2] / "run_local.py"
HELP_SECONDS, EXAMPLE_SECONDS = 0.3, 15
JETS = "neutralino-jet:150:200", "qcd-jet:200"


def started(folder, *words):
    """Run a command in a folder, and return its output and its wall time."""
    start = time.perf_counter()
    done = subprocess.run(list(map(str, words)), cwd=folder, capture_output=True, check=False)
    if done.returncode:
        raise SystemExit(f"{' '.join(done.args)} failed:\n{done.stderr.decode()}")
    return Timed(done.stdout.decode(), time.perf_counter() - start)


def write_fileset(folder, fileset):
    (path := folder / "fileset.json").write_text(json.dumps(fileset))
    return path


def start_up_rows(folder):
    (best,) = in_turns(partial(started, folder, COMMAND, "--help"), clock=lambda job: job())
    yield alone("`--help`", "", best.seconds, at_most=HELP_SECONDS)
    started(folder, *EXAMPLE)
    shutil.rmtree(folder / "out")
    seconds = started(folder, *EXAMPLE).seconds
    job = "the README's example, second run"
    yield alone(job, "`fileset.json`", seconds, at_most=EXAMPLE_SECONDS)


def jobs(inputs, folder):
    """Yield each command's name, input size and other words. Some read what earlier ones wrote."""
    for sample in (*inputs.sizes(GLUINO_SMALL, GLUINO_LARGE), *inputs.sizes(VBF_SMALL, GGF_LARGE)):
        fileset, out = write_fileset(folder, inputs.fileset(sample)), Path(sample.file).stem
        yield f"run --search {sample.search}", str(sample), [fileset, "--out", out]
        yield "limit", f"the result of {sample}", [out, "--xsec-pb", 0.02]
    yield "export", "a gluino result", [Path(GLUINO_SMALL.file).stem, "--out", "published"]
    for size, bundles in inputs.sizes(("`vbf-rnn`", ["vbf-rnn"]), ("all shipped models", [])):
        yield "export", size, [*bundles, "--out", f"exported-{len(bundles)}"]

    for samples in inputs.sizes([GLUINO_SMALL], [GLUINO_SMALL, GLUINO, GLUINO_LARGE]):
        fileset = write_fileset(folder, inputs.fileset(*samples))
        size = f"points of {', '.join(f'{sample.events:,}' for sample in samples)} events"
        yield "scan", size, [fileset, "--out", f"scan-{len(samples)}"]

    for events in inputs.sizes(50, 1000):
        words = ["gluino:1400:100", "--events", events, "--out", f"gluinos-{events}"]
        yield "simulate", f"{events:,} events of `gluino:1400:100`", words
    yield "simulate", "2,400 single jets", [*JETS, "--events", 1200, "--out", "jets"]
    words = ["jets/fileset.json", "--epochs", 1, "--out", "cnn"]
    yield "train --tagger cnn", "2,400 single jets, one epoch", words
    if not inputs.small_only:
        words = [write_fileset(folder, inputs.fileset(VBF, GGF_LARGE)), "--out", "rnn"]
        yield "train --tagger rnn", f"{VBF.events + GGF_LARGE.events:,} events", words
    words = ["--figures", 3, "--scale", 0.02, "--out", "validation"]
    yield "validate", "figure 3 at a scale of 0.02", words


def rows(inputs):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        yield from start_up_rows(folder)
        for job, size, words in jobs(inputs, folder):
            yield alone(f"`{job}`", size, started(folder, COMMAND, *job.split(), *words).seconds)
