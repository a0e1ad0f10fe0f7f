"""The event classifier of the gluino search, on its large jets' momenta and neutralino scores."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import awkward as ak
import numpy as np

from coffea_recast.taggers import inference
from coffea_recast.taggers.architecture import Architecture
from coffea_recast.taggers.bundle import Bundle, Card
from coffea_recast.taggers.compiled import Floats, Ints
from coffea_recast.taggers.errors import InputError
from coffea_recast.taggers.neutralino_net import NeutralinoNet

DEFAULT_BUNDLE = "gluino-net"
HYPOTHESES_FILE = "hypotheses.json"
_JETS, _LEAST_LOG_RATIO, _SOFT = 8, -8.0, 50.0
FEATURES = (
    *("gluino_mass", "neutralino_mass", "two_of_one_mass"),
    *(f"{name}_{rank}" for name in ("ratio", "ratio_pt") for rank in (1, 2, 3)),
    *(f"pt_{rank}" for rank in range(1, 7)),
    *("sum_pt", "sum_mass", "event_mass", "mean_eta", "delta_eta", "roundness"),
)
PREPROCESSING = {"numbers": list(FEATURES)}
STEPS = [
    (
        f"Take an event's {_JETS} hardest untrimmed anti-kt R=1.0 jets above 100 GeV, and a pair "
        f"of masses from {HYPOTHESES_FILE}. Write L(x) = log(x + {_SOFT:g} GeV). Missing jets have "
        "pT 0."
    ),
    (
        "A jet's R is NeutralinoNet's log ratio at that neutralino mass, interpolated in "
        f"log(mass). It is at least {_LEAST_LOG_RATIO:g}, which missing jets get."
    ),
    (
        "The numbers are: the logarithms of the two masses; log(sum of exp(R + R') over pairs of "
        "jets);"
    ),
    "the three highest R, then L(pT) of those jets; L(pT) of the six hardest jets;",
    "L of the summed pT, of the summed masses, and of the mass of the jets' sum;",
    (
        "the mean |eta|, weighted by pT; |d_eta| of the two hardest; 1 - |sum(pT exp(2i phi))| / "
        "sum(pT)."
    ),
    "The input is float32: rows x numbers. The search uses the output `logits`.",
]


class Hypothesis(NamedTuple):
    """A point of the plane, in GeV."""

    gluino_mass: float
    neutralino_mass: float


class ScoredEvents(NamedTuple):
    """What the classifier needs of each event, under any of its hypotheses."""

    kinematics: Floats
    pt: Floats
    """Events x jets."""
    ratios: Floats
    """Events x the jet tagger's masses x jets."""
    interpolation: Floats
    """Hypotheses x the jet tagger's masses."""
    masses: Floats

    @classmethod
    def from_jets(
        cls, jets: ak.Array, tagger: NeutralinoNet, hypotheses: Sequence[Hypothesis]
    ) -> ScoredEvents:
        """Take events x jets with pt, eta, phi, mass and the tagger's `log_ratios`."""
        jets = jets[ak.argsort(jets.pt, ascending=False)][:, :_JETS]
        present = np.arange(_JETS) < ak.to_numpy(ak.num(jets))[:, None]
        pt, eta, phi, mass = columns = np.zeros((4, *present.shape))
        for column, name in zip(columns, ("pt", "eta", "phi", "mass"), strict=True):
            column[present] = ak.to_numpy(ak.flatten(jets[name]))
        ratios = np.full((*present.shape, len(tagger.masses)), _LEAST_LOG_RATIO, np.float32)
        ratios[present] = ak.to_numpy(ak.ravel(jets.log_ratios)).reshape(-1, ratios.shape[-1])
        turned, total = pt * np.exp(1j * phi), np.maximum(pt.sum(axis=1), 1)
        energy, pz = np.hypot(pt * np.cosh(eta), mass).sum(axis=1), (pt * np.sinh(eta)).sum(axis=1)
        whole = np.sqrt(np.maximum(energy**2 - pz**2 - abs(turned.sum(axis=1)) ** 2, 0))
        kinematics = (
            *np.log(_SOFT + np.array([*pt.T[:6], total, mass.sum(axis=1), whole])),
            (pt * abs(eta)).sum(axis=1) / total,
            abs(eta[:, 0] - eta[:, 1]),
            1 - abs((pt * np.exp(2j * phi)).sum(axis=1)) / total,
        )
        shares = tagger.interpolation([one.neutralino_mass for one in hypotheses]).T
        return cls(np.array(kinematics).T, pt, ratios.swapaxes(1, 2), shares, np.array(hypotheses))

    def batch(self, rows: Ints) -> Floats:
        """Return the network's input. A row is an event times the hypotheses, plus a hypothesis."""
        event, hypothesis = np.divmod(rows, len(self.masses))
        ratios = (self.interpolation[hypothesis, None] @ self.ratios[event])[:, 0]
        ratios = np.maximum(ratios, _LEAST_LOG_RATIO)
        first, second = np.triu_indices(_JETS, 1)
        best = np.argsort(-ratios, axis=1, kind="stable")[:, :3]
        parts = (
            np.log(self.masses[hypothesis]),
            np.log(np.exp(ratios[:, first] + ratios[:, second]).sum(axis=1, keepdims=True)),
            np.take_along_axis(ratios, best, axis=1),
            np.log(_SOFT + np.take_along_axis(self.pt[event], best, axis=1)),
            self.kinematics[event],
        )
        return np.concatenate(parts, axis=1, dtype=np.float32)


@dataclass(frozen=True)
class GluinoNet:
    """Tells gluino pairs from QCD in the signal regions, under each of its `hypotheses`.

    It belongs to the `NeutralinoNet` whose scores it was trained on.
    """

    bundle: Bundle
    device: str | None
    batch_size: int | None

    @classmethod
    def load(
        cls,
        name_or_path: str | Path = DEFAULT_BUNDLE,
        *,
        device: str | None = None,
        batch_size: int | None = None,
    ) -> GluinoNet:
        """Open a bundle. `device` is "cpu", "gpu" or such as "gpu:1". The default is any GPU."""
        return inference.open_bundle(cls, PREPROCESSING, name_or_path, device, batch_size)

    @property
    def card(self) -> Card:
        """The bundle's card: training domain, working points and provenance."""
        return self.bundle.card

    @property
    def sha256(self) -> str:
        """A hash of all that decides a score, the jet tagger included."""
        return self.card.sha256

    @property
    def hypotheses(self) -> list[Hypothesis]:
        """The points of the plane that it was trained on."""
        return [Hypothesis(*pair) for pair in self._about["masses"]]

    def suits(self, tagger: NeutralinoNet) -> bool:
        """Tell whether it was trained on this tagger's scores."""
        return bool(self._about["jet_tagger_sha256"] == tagger.sha256)

    def check(self, tagger: NeutralinoNet) -> None:
        """Refuse a tagger that it does not suit."""
        if not self.suits(tagger):
            raise InputError(
                f"{self.bundle.source} was trained on the scores of another NeutralinoNet than "
                f"{tagger.bundle.source}: pass that one too"
            )

    def logits(self, jets: ak.Array, tagger: NeutralinoNet) -> Floats:
        """Return events x hypotheses, for jets as `ScoredEvents.from_jets` takes them."""
        self.check(tagger)
        hypotheses = self.hypotheses
        if len(jets) == 0:
            return np.empty((0, len(hypotheses)), np.float32)
        events = ScoredEvents.from_jets(jets, tagger, hypotheses)
        rows = np.arange(len(jets) * len(hypotheses))
        outputs = inference.run_network(self, self.bundle, self.define_network, events.batch, rows)
        return outputs[:, 0].reshape(len(jets), -1)

    def define_network(self) -> inference.NetworkDefinition:
        """Return the network, with the card's test inputs."""
        architecture = get_architecture(self.card.architecture)
        return inference.define_tabular_network(self.bundle, architecture, self.test_rows())

    def test_rows(self) -> Floats:
        """Return the network's input for the card's test rows."""
        return np.array(
            [[row[n] for n in FEATURES] for (row,) in self.card.test_inputs], np.float32
        )

    @property
    def _about(self) -> dict[str, Any]:
        return dict(json.loads(self.bundle.read(HYPOTHESES_FILE)))


def get_architecture(sizes: dict[str, int]) -> Architecture:
    """Return the architecture with a card's `width`."""
    return Architecture(
        builder="binary_net", arguments={"features": len(FEATURES), "graph": None, **sizes}
    )
