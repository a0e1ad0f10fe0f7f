"""Which region an event belongs to."""

from collections.abc import Iterator
from dataclasses import dataclass

import awkward as ak
import numpy as np
from numpy.typing import ArrayLike

from coffea_recast.processors.diboson import hadronic
from coffea_recast.processors.diboson.btags import BTags
from coffea_recast.processors.diboson.cuts import DibosonCuts, boson_tagger
from coffea_recast.processors.diboson.hadronic import Candidate
from coffea_recast.processors.diboson.leptonic import Leptonic, within
from coffea_recast.processors.diboson.regions import Region, hadronic_boson, regions
from coffea_recast.processors.tally import leading
from coffea_recast.taggers.compiled import Bools, Floats, Ints


@dataclass(frozen=True)
class Reconstructed:
    """All that the regions ask about the events that pass the lepton and MET cuts."""

    leptonic: Leptonic
    merged: Candidate
    d2: Floats
    resolved: Candidate
    tags: BTags
    cuts: DibosonCuts

    @classmethod
    def from_jets(
        cls, jets: ak.Array, leptonic: Leptonic, tags: BTags, cuts: DibosonCuts
    ) -> Reconstructed:
        """Find both candidates among what `measure_jets` returns."""
        merged, resolved = (f(jets, leptonic, cuts) for f in (hadronic.merged, hadronic.resolved))
        return cls(leptonic, merged, leading(jets.large.d2, 1)[0], resolved, tags, cuts)

    def preferred(self, merged: ArrayLike, resolved: ArrayLike) -> Floats:
        """Return the value of the merged candidate where there is one, and else the other's."""
        return np.where(self.merged.found, merged, resolved)

    def categorise(
        self, selection: str, merged_is_vbf: Bools, resolved_is_vbf: Bools
    ) -> Iterator[tuple[Region, Ints, Floats, Floats]]:
        """Yield each region, the events that can be in it, their probabilities and their masses.

        The two candidates leave different tag jets, so each has its own verdict on VBF.
        """
        tags, is_w = self.tags, np.zeros(len(self.d2), bool)
        for leptons in (0, 1, 2):
            is_w[self.leptonic.channel == leptons] = hadronic_boson(selection, leptons) == "W"
        merged, resolved = self._merged(is_w), self._resolved(is_w)
        constrained = hadronic.constrained_mass(self.resolved, self.leptonic, is_w)
        unassigned = tags.probability.copy()
        for region in regions(selection):
            on_peak = region.kind in ("sr", "topcr")
            if region.purity == "resolved":
                passing = resolved[region.kind] & self._admits(
                    region, self.resolved, resolved_is_vbf
                )
                mass = constrained if on_peak else self.resolved.pair_mass
                other_b_jet, double_tag = tags.beside_dijet, tags.both_jets
            else:
                passing = merged[region.purity, on_peak]
                passing = passing & self._admits(region, self.merged, merged_is_vbf)
                mass = self.merged.pair_mass
                other_b_jet, double_tag = tags.outside_large_jet, tags.both_prongs
            rows = np.flatnonzero(passing)
            outcomes = np.ones((len(unassigned), len(rows)), bool)
            if region.leptons == 1:
                outcomes &= other_b_jet[:, rows] == (region.kind == "topcr")
            if region.tagged is not None:
                outcomes &= double_tag == region.tagged
            share = (unassigned[:, rows] * outcomes).sum(axis=0)
            unassigned[:, rows] *= ~outcomes
            rows = rows[share != 0]
            yield region, rows, share[share != 0], mass[rows]

    def _merged(self, is_w: Bools) -> dict[tuple[str, bool], Bools]:
        """Sort large jets by their purity, and by whether their mass is in the window."""
        boson = self.merged.boson
        max_d2, *window = np.where(is_w, boson_tagger("W", boson.pt), boson_tagger("Z", boson.pt))
        inside, pure = within(boson.mass, *window), self.d2 < max_d2
        return {
            (purity, on_peak): (pure == (purity == "hp")) & (inside == on_peak)
            for purity in ("hp", "lp")
            for on_peak in (True, False)
        }

    def _resolved(self, is_w: Bools) -> dict[str, Bools]:
        """Tell which dijets have the mass that each kind of region asks for."""
        w, z, mass = self.cuts.dijet_w_mass, self.cuts.dijet_z_mass, self.resolved.boson.mass
        sidebands = ~within(mass, w[0], z[1])
        on_peak = np.where(is_w, within(mass, *w), within(mass, *z))
        return {"sr": on_peak, "wcr": sidebands, "zcr": sidebands, "topcr": self.resolved.found}

    def _admits(self, region: Region, candidate: Candidate, is_vbf: Bools) -> Bools:
        """Apply a region's channel, production and balance."""
        passing = candidate.found & (self.leptonic.channel == region.leptons)
        passing &= is_vbf == (region.production == "vbf")
        if region.leptons:
            loose = region.production == "vbf" and region.histogram != "2lep_resolved"
            passing &= candidate.balance > (
                self.cuts.vbf_balance if loose else self.cuts.ggf_balance
            )
        return np.asarray(passing)
