"""BDTs that combine two of a jet's CNN score, mass and tau32."""

import atexit
import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import awkward as ak
import numpy as np

from coffea_recast.taggers.bundle import Bundle
from coffea_recast.taggers.cnn import DEFAULT_BUNDLE, NeutralinoCNN, map_jets
from coffea_recast.taggers.compiled import Floats
from coffea_recast.taggers.errors import InputError
from coffea_recast.taggers.particles import Momenta
from coffea_recast.taggers.substructure import pt_and_mass, tau_ratio
from coffea_recast.taggers.trees import Forest

COMBINATIONS = ("cnn_mass", "tau32_mass", "cnn_tau32")
LEARNING_RATE = 0.8


def trees_file(inputs: str, pt_range: int) -> str:
    """Name the file of a range's BDT."""
    return f"{inputs}.{pt_range}.json"


@dataclass(frozen=True)
class NeutralinoBDT:
    """Scores jets from 0 (QCD) to 1 (neutralino), with a BDT of arXiv:1805.10730, figure 3.

    It is called as `NeutralinoCNN` is, and shares its bundle. A BDT that takes the jet's mass
    looks for the neutralino mass that the bundle was trained on.

    Example:
        >>> jet = {"pt": [90, 70, 60], "eta": [0, 0.4, 0], "phi": [0, 0, 0.5]}
        >>> ak.num(NeutralinoBDT.load(inputs="tau32_mass")(ak.Array([[ak.zip(jet)], []]))).tolist()
        [1, 0]
    """

    cnn: NeutralinoCNN
    inputs: str

    @classmethod
    def load(
        cls,
        name_or_path: str | Path = DEFAULT_BUNDLE,
        *,
        inputs: str = "cnn_mass",
        device: str | None = None,
        batch_size: int | None = None,
    ) -> NeutralinoBDT:
        """Open a bundle. `inputs` is "cnn_mass", "tau32_mass" or "cnn_tau32"."""
        if inputs not in COMBINATIONS:
            raise InputError(f"inputs is one of {', '.join(COMBINATIONS)}, not {inputs!r}")
        return cls(NeutralinoCNN.load(name_or_path, device=device, batch_size=batch_size), inputs)

    def __call__(self, constituents: ak.Array) -> ak.Array:
        """Score each innermost list of particles. Only the CNN needs their charge."""
        return map_jets(self._score, constituents)

    def _score(self, lists: ak.Array, jets: Momenta) -> Floats:
        pt, mass = pt_and_mass(jets)
        measures: dict[str, Callable[[], Floats]] = {
            "cnn": lambda: self.cnn.score_lists(lists, jets),
            "mass": lambda: mass,
            "tau32": lambda: tau_ratio(jets),
        }
        columns = {name: measures[name]() for name in self.inputs.split("_")}
        return np.where(pt > 0, self.combine({"pt": pt} | columns), 0)

    def combine(self, columns: Mapping[str, Floats]) -> Floats:
        """Score jets whose `pt` and two inputs are known already, as flat columns by name."""
        ranges = self.cnn.card.range_of(columns["pt"])
        scores = np.empty(len(ranges), np.float32)
        for pt_range in np.unique(ranges).tolist():
            forest = _forest(self.cnn.bundle, trees_file(self.inputs, pt_range))
            chosen = ranges == pt_range
            scores[chosen] = forest({name: values[chosen] for name, values in columns.items()})
        return scores


@functools.cache
def _forest(bundle: Bundle, name: str) -> Forest:
    return Forest.from_json(bundle.read(name))


# A booster that outlives xgboost's module prints an error when the interpreter frees it.
atexit.register(_forest.cache_clear)
