"""Labelled jets for training, kept on disk as flat columns."""

import contextlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import awkward as ak
import numpy as np

from coffea_recast.taggers.compiled import Bools, Floats, Ints
from coffea_recast.taggers.errors import InputError
from coffea_recast.taggers.images import ImageSource
from coffea_recast.taggers.particles import Momenta, nest, offsets_of
from coffea_recast.taggers.substructure import pt_and_mass, tau_ratio

_PT_BINS = 40
_KINEMATICS = ("pt", "eta", "phi", "mass")
_TYPES = {
    **{f"particle_{name}": np.float32 for name in _KINEMATICS},
    "particle_charged": np.bool_,
    **dict.fromkeys(("jets_per_event", "particles_per_jet"), np.int32),
    **dict.fromkeys(("pt", "mass", "tau32"), np.float32),
    "is_signal": np.bool_,
    "dataset": np.int32,
}


class LabelledJets(NamedTuple):
    """The jets of some events, in the events' order."""

    jets_per_event: Ints
    images: ImageSource
    pt: Floats
    mass: Floats
    tau32: Floats
    is_signal: Bools
    dataset: Ints
    """The position of each jet's dataset among those that were read."""

    @classmethod
    def from_events(
        cls, constituents: ak.Array, *, signal: bool | Bools, dataset: int = 0
    ) -> LabelledJets:
        """Take events x jets x particles, and the class of all jets or of each."""
        images = ImageSource.from_lists(ak.to_packed(ak.flatten(constituents)))
        pt, mass = pt_and_mass(images.jets)
        counts = ak.to_numpy(ak.num(constituents))
        labels = np.full(len(pt), signal), np.full(len(pt), dataset)
        return cls(counts, images, pt, mass, tau_ratio(images.jets), *labels)

    @classmethod
    def store(cls, parts: Iterable[LabelledJets], folder: Path) -> LabelledJets:
        """Join the parts on disk, one at a time, unless an earlier call has left the folder."""
        if not folder.exists():
            unfinished = folder.with_name(f"{folder.name}.unfinished")
            unfinished.mkdir(parents=True, exist_ok=True)
            with contextlib.ExitStack() as stack:
                files = [stack.enter_context((unfinished / name).open("wb")) for name in _TYPES]
                for part in parts:
                    for file, kind, values in zip(
                        files, _TYPES.values(), part._flat(), strict=True
                    ):
                        file.write(values.astype(kind).tobytes())
            if (unfinished / "pt").stat().st_size == 0:
                raise InputError("the files hold no jet to train on")
            unfinished.replace(folder)
        # Copy-on-write, since numba compiles again for read-only arrays.
        mapped: list[Any] = [np.asarray(np.memmap(folder / n, t, "c")) for n, t in _TYPES.items()]
        *kinematics, charged, per_event, per_jet, pt, mass, tau32, is_signal, dataset = mapped
        images = ImageSource(Momenta(offsets_of(per_jet), *kinematics), charged)
        return cls(per_event, images, pt, mass, tau32, is_signal, dataset)

    def _flat(self) -> tuple[Any, ...]:
        (offsets, *kinematics), charged = self.images
        return *kinematics, charged, self.jets_per_event, np.diff(offsets), *self[2:]

    def constituents(self, chosen: Ints) -> ak.Array:
        """Return these jets' particles. Their charge is 1 or 0."""
        (offsets, *kinematics), charged = self.images
        columns = dict(zip(_KINEMATICS, kinematics, strict=True))
        return nest(ak.zip(columns | {"charge": charged.view(np.int8)}), offsets)[chosen]

    def matched(self, chosen: Ints, rng: np.random.Generator) -> Ints:
        """Thin these jets to equal numbers of signal and background in every bin of log(pT)."""
        log_pt = np.log(self.pt[chosen])
        bins = np.digitize(log_pt, np.histogram_bin_edges(log_pt, _PT_BINS)[1:-1])
        kept = []
        for members in (chosen[bins == i] for i in range(_PT_BINS)):
            classes = [members[self.is_signal[members] == wanted] for wanted in (True, False)]
            kept += [rng.permutation(jets)[: min(map(len, classes))] for jets in classes]
        return np.sort(np.concatenate(kept))
