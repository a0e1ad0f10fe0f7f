"""Timing jobs in turns, and checking that they do the same."""

import gc
import math
import time
from typing import Any, NamedTuple

MOST_ROUNDS = 5
ENOUGH_SECONDS = 1.0


class Timed(NamedTuple):
    """What a job returned, and the CPU time that it took."""

    result: Any
    seconds: float


def once(job):
    gc.collect()  # or one job would pay for the garbage of another
    start = time.process_time()
    result = job()
    return Timed(result, time.process_time() - start)


def in_turns(*jobs, clock=once):
    """Return each job's best round. There are two or more, so that the first can warm up."""
    rounds = [[clock(job) for job in jobs]]
    deadline = time.perf_counter() + ENOUGH_SECONDS
    while len(rounds) < MOST_ROUNDS and time.perf_counter() < deadline:
        rounds.append([clock(job) for job in jobs])
    return [min(own, key=lambda one: one.seconds) for own in zip(*rounds, strict=True)]


def best_seconds(job):
    return in_turns(job)[0].seconds


def check_agreement(job, ours, theirs, *, tolerance=0.0):
    """Stop unless each of the baseline's numbers, by name, is ours within a relative tolerance."""
    differences = [
        f"{name} is {ours[name]:g}, and the baseline has {value:g}"
        for name, value in theirs.items()
        if not math.isclose(ours[name], value, rel_tol=tolerance)
    ]
    if differences:
        raise SystemExit(f"{job}: {'; '.join(differences)}")
