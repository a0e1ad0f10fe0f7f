"""Scaling the shipped background, which is leading order and has no pile-up, to ATLAS's yields."""

from dataclasses import dataclass

from coffea_recast.processors.diboson.cuts import DIBOSON_SEARCH
from coffea_recast.processors.diboson.regions import Region
from coffea_recast.recast.diboson.spectra import Spectra
from coffea_recast.recast.summary import FB_PER_PB

# ATLAS's fitted yields at 139/fb in all signal and control regions of WW with one lepton, from
# github.com/tashwoods/thesis2 (yieldTable_postfit.tex of HVTWW and HVTWWVBF). Top is pairs and
# single top, and other is dibosons. The VBF yields are those three together.
_GGF_YIELDS = {
    "merged": {"wjets": 221_877, "top": 156_325, "other": 15_020},
    "resolved": {"wjets": 1_140_800, "top": 547_388, "other": 27_116},
}
_VBF_YIELDS = {"merged": 8_414, "resolved": 46_275}
_SCALED_AS = {"zjets": "wjets"}  # which is too rare in those regions


@dataclass(frozen=True)
class Calibration:
    """Factors for merged and for resolved regions."""

    by_type: dict[str, dict[str, float]]
    vbf: dict[str, float]
    """A further one for all types. Few simulated events are VBF."""

    @classmethod
    def to_atlas(cls, backgrounds: dict[str, Spectra]) -> Calibration:
        """Take the factors from the spectra, in pb, of the method `rnn` and the selection `VV`."""

        def events(kind: str, production: str, topology: str) -> float:
            spectra = (
                spectrum.values.sum()
                for region, spectrum in backgrounds[kind].items()
                if (region.leptons, region.production, region.topology) == (1, production, topology)
            )
            return FB_PER_PB * DIBOSON_SEARCH.luminosity_ifb * float(sum(spectra))

        by_type = {
            topology: {kind: n / events(kind, "ggf", topology) for kind, n in yields.items()}
            for topology, yields in _GGF_YIELDS.items()
        }
        vbf = {
            topology: n / sum(f * events(k, "vbf", topology) for k, f in by_type[topology].items())
            for topology, n in _VBF_YIELDS.items()
        }
        return cls(by_type, vbf)

    def factor(self, kind: str, region: Region) -> float:
        """Return what multiplies one type of background in a region of any channel."""
        factor = self.by_type[region.topology][_SCALED_AS.get(kind, kind)]
        return factor * self.vbf[region.topology] if region.production == "vbf" else factor
