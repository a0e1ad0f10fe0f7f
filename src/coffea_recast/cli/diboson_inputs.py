"""What `validate` simulates and selects for the diboson search. Finished parts are used again."""

import functools
from dataclasses import dataclass
from typing import Any

from coffea_recast.cli.validation_inputs import Inputs
from coffea_recast.processors import DibosonProcessor, process, start_workers
from coffea_recast.processors.fileset import Dataset
from coffea_recast.processors.processed import Processed
from coffea_recast.recast import Statistics
from coffea_recast.recast.diboson.scan import MassScan
from coffea_recast.recast.diboson.signals import by_hypothesis
from coffea_recast.recast.stored import Stored

_KINDS = ("ggf", "vbf", "wprime", "graviton")
_CHANNELS = "llqq,lvqq,vvqq"
_EVENTS = {300: 2000, 500: 2000, 700: 2000, 1000: 6000, 2000: 2000, 3000: 2000, 5000: 2000}
_ACCEPTANCE = (
    "wprime:500,700,1000,2000,3000,4000:lvqq-emu",
    "graviton:300,700,1000,2000,3000,5000:lvqq-emu",
)
_ACCEPTANCE_EVENTS = 2000


@dataclass(frozen=True)
class DibosonInputs:
    """The resonances and their scan, beside the other inputs."""

    inputs: Inputs

    def two_leptons(self) -> list[Processed]:
        """Return each kind of resonance at 1 TeV."""
        return self._selected(self._resonances(1000, "llqq"))

    def acceptance(self) -> list[Processed]:
        """Return the samples that Woods's thesis has acceptances for."""
        events = self.inputs.scaled(_ACCEPTANCE_EVENTS)
        return self._selected(self.inputs.simulate("acceptance", _ACCEPTANCE, events))

    @functools.cached_property
    def scanned(self) -> tuple[dict[str, Any], list[Processed]]:
        """The scan over all resonances, and the sums of every dataset in it."""
        args = self.inputs.args
        datasets = [dataset for mass in _EVENTS for dataset in self._resonances(mass, _CHANNELS)]
        folder = args.out / "resonance-scan"
        with start_workers(args.workers, args.scheduler) as workers:
            scan = MassScan(folder, DibosonProcessor(), Statistics(), workers, log=print).run(
                datasets
            )
        points = (Stored.read(folder / "points" / one.name) for one in by_hypothesis(datasets))
        return scan, [one for point in points for one in point.processed]

    def _resonances(self, mass: int, channels: str) -> list[Dataset]:
        processes = [f"{kind}:{mass}:{channels}" for kind in _KINDS]
        return self.inputs.simulate("resonances", processes, self.inputs.scaled(_EVENTS[mass]))

    def _selected(self, datasets: list[Dataset]) -> list[Processed]:
        with start_workers(self.inputs.args.workers, self.inputs.args.scheduler) as workers:
            return process(datasets, DibosonProcessor(), workers)
