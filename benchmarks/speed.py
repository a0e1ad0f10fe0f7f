"""Time every command and public function beside its baseline, and print one Markdown table.

    speed.py SAMPLES_DIR [--only GROUP...] [--event-loop BINARY] [--delphes ENV] [--small]

Commands are timed by the wall clock. All else is CPU time on one core: ours and the baseline take
turns, and the best round of each counts, so that start-up is left out. The run stops if the two
give different results. A ratio is the baseline's time over ours, unless its row says otherwise.
"""

import argparse
import importlib
import os
from pathlib import Path

from timed.samples import Inputs
from timed.table import HEADER

GROUPS = (
    "cuts",
    "searches",
    "jets",
    "networks",
    "lifetimes",
    "steps",
    "limits",
    "commands",
    "growth",
)
ON_ALL_CORES = ("commands",)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("samples", type=Path, help="the folder that keeps the samples: 1 GB")
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=GROUPS)
    parser.add_argument("--event-loop", type=Path, metavar="BINARY", help="from event_loop.cc")
    parser.add_argument("--delphes", type=Path, metavar="ENV", help="to make missing samples")
    parser.add_argument("--small", action="store_true", help="leave out the large inputs")
    args = parser.parse_args()
    inputs = Inputs(args.samples.resolve(), args.event_loop, args.small)
    inputs.make_missing(args.delphes)

    print(HEADER, flush=True)
    cores = os.sched_getaffinity(0)
    for group in args.only:
        os.sched_setaffinity(0, cores if group in ON_ALL_CORES else {min(cores)})
        # Imported only now, since libraries size their thread pools as they load.
        for row in importlib.import_module(f"timed.{group}").rows(inputs):
            print(row, flush=True)


if __name__ == "__main__":
    main()
