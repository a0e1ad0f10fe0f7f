"""The gluino cuts, beside the compiled ROOT + FastJet loop of event_loop.cc.

Ours is all that `run --no-taggers` does with a file: checking, opening, reading, the cuts, b tags,
histograms and features. The loop's own clock leaves out opening the file, and it has no b tags.
"""

import subprocess
from functools import partial

from coffea_recast.processors import RpvProcessor
from timed import reading
from timed.clock import Timed, check_agreement, in_turns, once
from timed.samples import GLUINO, GLUINO_LARGE, GLUINO_SMALL, GLUINO_STOCK, QCD
from timed.table import alone, beside

JOB, TARGET = "gluino cuts", 3


def our_cutflow(inputs, sample):
    cutflow = reading.processed(inputs, sample, RpvProcessor(taggers=False)).tally.cutflow
    return dict(zip(cutflow.steps, cutflow.events, strict=True))


def timed_loop(binary, path):
    words = subprocess.run([binary, path], capture_output=True, check=True).stdout.decode().split()
    counts = dict(zip(words[::2], map(float, words[1::2]), strict=True))
    counts["all"] = counts.pop("events")
    seconds = 1e-6 * counts.pop("us_per_event") * counts["all"]
    return Timed(counts, seconds)


def rows(inputs):
    for sample in inputs.sizes(GLUINO_SMALL, GLUINO, GLUINO_LARGE, QCD, GLUINO_STOCK):
        cutflow = partial(our_cutflow, inputs, sample)
        if not inputs.event_loop:
            yield alone(f"{JOB} (no `--event-loop`)", str(sample), in_turns(cutflow)[0].seconds)
            continue
        loop = partial(timed_loop, inputs.event_loop.resolve(), inputs.path(sample))
        ours, theirs = in_turns(partial(once, cutflow), loop, clock=lambda timed_job: timed_job())
        check_agreement(JOB, ours.result, theirs.result)
        yield beside(
            JOB, str(sample), ours.seconds, theirs.seconds, "`event_loop.cc`", at_least=TARGET
        )
