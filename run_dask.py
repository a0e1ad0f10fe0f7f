#!/usr/bin/env python3
"""`coffea-recast run` on dask: it starts a local cluster, or joins --scheduler ADDRESS."""

import sys
from pathlib import Path

from coffea_recast.cli.main import main

if __name__ == "__main__":
    fileset = str(Path(__file__).with_name("fileset.json"))
    sys.exit(
        main(["run", *sys.argv[1:]], inputs=[fileset], search="rpv", out="out", scheduler="local")
    )
