"""The Pythia + Delphes samples. No shipped model or background has seen their seeds."""

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

MAKE_SAMPLE = Path(__file__).parents[1] / "make_sample.py"
LLQQ_BRANCHING_FRACTION = 0.094 / 0.43  # nature's share of ZZ, over that of make_sample.py


@dataclass(frozen=True)
class Sample:
    """A file's name, and the arguments of make_sample.py."""

    file: str
    process: str
    events: int
    seed: int
    stock: bool = False

    @property
    def arguments(self):
        return [self.process, str(self.events), str(self.seed), *["--stock"] * self.stock]

    @property
    def search(self):
        return "diboson" if self.process.startswith(("vbf", "ggf")) else "rpv"

    @property
    def metadata(self):
        kind, *masses = self.process.split(":")
        if kind == "qcd":
            return {"role": "background"}
        if kind == "gluino":
            return {"gluino_mass": int(masses[0]), "neutralino_mass": int(masses[1])}
        return {
            "mass": int(masses[0]),
            "production": {"vbf": "VBF", "ggf": "ggF"}[kind],
            "decay": "ZZ",
            "branching_fraction": LLQQ_BRANCHING_FRACTION,
        }

    def __str__(self):
        card = ", stock card" if self.stock else ""
        return f"{self.events:,} events of `{self.process}`, seed {self.seed}{card}"


GLUINO_SMALL = Sample("g400.root", "gluino:1500:100", 400, 907)
GLUINO = Sample("g4k.root", "gluino:1400:100", 4000, 911)
GLUINO_LARGE = Sample("g12k.root", "gluino:1600:150", 12_000, 914)
GLUINO_STOCK = Sample("stock.root", "gluino:1200:100", 1500, 913, stock=True)
QCD = Sample("q3k.root", "qcd:1200", 3000, 915)
VBF_SMALL = Sample("v400.root", "vbf:1500", 400, 908)
VBF = Sample("v4k.root", "vbf:1000", 4000, 912)
GGF_LARGE = Sample("ggf12k.root", "ggf:2000", 12_000, 916)
SMALL = (GLUINO_SMALL, VBF_SMALL)
LARGE = (GLUINO, GLUINO_LARGE, GLUINO_STOCK, QCD, VBF, GGF_LARGE)


@dataclass(frozen=True)
class Inputs:
    """Where the samples and the compiled loop are, and whether only the small inputs are wanted."""

    folder: Path
    event_loop: Path | None
    small_only: bool

    def path(self, sample):
        return str(self.folder / sample.file)

    def sizes(self, small, *large):
        """Return those of a job's inputs that are wanted."""
        return (small,) if self.small_only else (small, *large)

    def fileset(self, *samples):
        return {
            Path(sample.file).stem: {"files": [self.path(sample)], "metadata": sample.metadata}
            for sample in samples
        }

    def make_missing(self, delphes):
        for sample in SMALL if self.small_only else SMALL + LARGE:
            path = self.folder / sample.file
            if path.exists():
                continue
            if not delphes:
                raise SystemExit(f"{path} is missing: give --delphes, as make_sample.py describes")
            print(f"Making {sample}", file=sys.stderr)
            self.folder.mkdir(parents=True, exist_ok=True)
            unfinished = path.with_suffix(".unfinished.root")
            command = [sys.executable, MAKE_SAMPLE, delphes, *sample.arguments, unfinished]
            with (log := path.with_suffix(".log")).open("wb") as file:
                if subprocess.run(command, stdout=file, stderr=file, check=False).returncode:
                    raise SystemExit(f"make_sample.py failed: see {log}")
            unfinished.replace(path)
            log.unlink()
