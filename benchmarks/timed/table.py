"""The rows of the Markdown table."""

from typing import NamedTuple

HEADER = "| job | input size | ours | baseline | ratio | target |\n|---|---|---|---|---|---|"


class Row(NamedTuple):
    """The text of each column."""

    job: str
    size: str
    ours: str
    baseline: str = ""
    ratio: str = ""
    target: str = ""

    def __str__(self):
        return f"| {' | '.join(self)} |"


def duration(seconds):
    value, unit = (seconds, "s") if seconds >= 0.9995 else (1000 * seconds, "ms")
    return f"{value:.3g} {unit}"


def verdict(target, is_met):
    return f"{target}: {'met' if is_met else '**missed**'}"


def alone(job, size, seconds, *, at_most=None):
    """Describe a job without a baseline. Its target is in seconds."""
    target = verdict(f"{at_most:g} s", seconds <= at_most) if at_most else ""
    return Row(job, size, duration(seconds), target=target)


def beside(job, size, ours, theirs, baseline, *, at_least=None):
    """Describe a job and its baseline, both in seconds. The target is a ratio of speeds."""
    ratio = theirs / ours
    target = verdict(f"{at_least:g}x", ratio >= at_least) if at_least else ""
    return Row(
        job, size, duration(ours), f"{duration(theirs)}, {baseline}", f"{ratio:.2f}x", target
    )
