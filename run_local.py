#!/usr/bin/env python3
"""`coffea-recast run` on this machine's cores, by default on fileset.json and into out/."""

import sys
from pathlib import Path

from coffea_recast.cli.main import main

if __name__ == "__main__":
    fileset = str(Path(__file__).with_name("fileset.json"))
    sys.exit(main(["run", *sys.argv[1:]], inputs=[fileset], search="rpv", out="out"))
