"""The background's mass spectra in every region: the shipped ones, or those of a user's files."""

import dataclasses
import functools
import hashlib
import json
import lzma
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from coffea_recast.processors.activity import SOFT_COUNTS
from coffea_recast.processors.diboson.cuts import DIBOSON_SEARCH
from coffea_recast.processors.diboson.regions import MASS_EDGES
from coffea_recast.processors.formats.layout import RECLUSTERED
from coffea_recast.processors.processed import Processed, same_energy
from coffea_recast.processors.tally import Histogram
from coffea_recast.recast import histogram_json
from coffea_recast.recast.comparable import get_common_detector
from coffea_recast.recast.diboson.calibration import Calibration
from coffea_recast.recast.diboson.smoothing import smoothed
from coffea_recast.recast.diboson.spectra import Changes, Spectra, changes_of, spectra_of
from coffea_recast.recast.selection_settings import validate_same_selection
from coffea_recast.recast.summary import no_total, total_weight
from coffea_recast.taggers.errors import InputError

UNLABELLED = "unlabelled"
"""The type of backgrounds without a `background_type`."""
_FORMAT = 1
_SHIPPED = Path(__file__).parents[1] / "backgrounds" / "diboson.json"
_BUNDLED_SUFFIX = ',"is_shipped":true}'


@dataclass(frozen=True, eq=False)
class Templates:
    """Cross sections in pb, by the type of background and the histogram's name."""

    FILE: ClassVar[str] = "background.json"

    histograms: dict[str, dict[str, Histogram]]
    sqrt_s: float
    activity: dict[str, float]
    """The mean of each of the `SOFT_COUNTS`."""
    model_sha256: str | None
    """Of the network of `rnn`."""
    cuts_sha256: str
    datasets: list[str]
    jets: str = RECLUSTERED
    changes: dict[str, Changes] = dataclasses.field(default_factory=dict)
    """By the type of background."""
    net_sha256: str | None = None
    """Of the network of `best`."""
    is_shipped: bool = False
    detector: str | None = None
    """That of the datasets, if their files name one."""

    @classmethod
    def from_processed(
        cls, processed: Sequence[Processed], networks: dict[str, str], cuts_sha256: str
    ) -> Templates | None:
        """Add up a run's background datasets, each with its cross section."""
        wanted = [one for one in processed if one.dataset.metadata.role == "background"]
        if not wanted:
            return None
        validate_same_selection(processed)
        histograms: dict[str, dict[str, Histogram]] = {}
        changes: dict[str, Changes] = {}
        for one in wanted:
            name, metadata = one.dataset.name, one.dataset.metadata
            if not same_energy(energy(one), energy(wanted[0])):
                raise InputError(f"{name!r} and {wanted[0].dataset.name!r} differ in sqrt_s")
            if one.jets != wanted[0].jets:
                raise InputError(f"{name!r} and {wanted[0].dataset.name!r} differ in their jets")
            if metadata.xsec_pb is None or total_weight(one) <= 0:
                why = no_total(one) if metadata.xsec_pb else "it needs an xsec_pb"
                raise InputError(f"the background {name!r} cannot be used: {why}")
            kind, scale = (
                metadata.background_type or UNLABELLED,
                metadata.xsec_pb / total_weight(one),
            )
            for key, varied in changes_of(one).items():
                total = changes.setdefault(kind, {}).setdefault(key, {})
                total |= {n: total.get(n, 0) + change * scale for n, change in varied.items()}
            sums = histograms.setdefault(kind, {})
            for key in MASS_EDGES:
                part = one.tally.histograms[key] * scale
                sums[key] = sums[key] + part if key in sums else part
        names = [one.dataset.name for one in wanted]
        about = energy(wanted[0]), mean_activity(wanted), networks.get("rnn"), cuts_sha256
        detector = get_common_detector(wanted)
        return cls(
            histograms,
            *about,
            names,
            wanted[0].jets,
            changes,
            networks.get("best"),
            detector=detector,
        )

    @staticmethod
    @functools.cache
    def shipped() -> Templates:
        """Return the templates that come with the package."""
        return Templates._parse(_SHIPPED.read_bytes(), is_bundled=True)

    @classmethod
    def find_bundled(cls, sha256: str) -> Templates | None:
        """Return the bundled templates with this hash, of this version or of an earlier one."""
        for path in sorted(_SHIPPED.parent.glob("diboson-*.json.xz")):
            templates = cls._parse(lzma.decompress(path.read_bytes()), is_bundled=True)
            if templates.sha256 == sha256:
                return templates
            # Version 0.1.0 hashed the text as its own installation of hist would write it.
            if (rewritten := dataclasses.replace(templates)).sha256 == sha256:
                return rewritten
        return cls.shipped() if cls.shipped().sha256 == sha256 else None

    @classmethod
    def read(cls, path: Path) -> Templates:
        """Read a file, or the one in a run's output folder."""
        path = path / cls.FILE if path.is_dir() else path
        try:
            return cls._parse(path.read_bytes())
        except (ValueError, KeyError, TypeError, AttributeError, FileNotFoundError) as error:
            raise InputError(f"{path} is not a diboson run's {cls.FILE}: {error}") from error

    @classmethod
    def _parse(cls, content: bytes, *, is_bundled: bool = False) -> Templates:
        text = content.decode().strip()
        # The flag is outside the hashed text, so that a stored copy has the bundled file's hash.
        if text.endswith(_BUNDLED_SUFFIX):
            text = text.removesuffix(_BUNDLED_SUFFIX) + "}"
            is_bundled = True
        fields = histogram_json.loads(text.encode())
        if fields.pop("format") != _FORMAT:
            raise ValueError("it is from a later version")
        for varied in (v for own in fields.get("changes", {}).values() for v in own.values()):
            varied |= {name: np.array(change) for name, change in varied.items()}
        templates = cls(**{"is_shipped": is_bundled} | fields)
        for histograms in templates.histograms.values():
            for name, edges in MASS_EDGES.items():
                if not np.array_equal(histograms[name].axes["mass"].edges, edges):
                    raise ValueError(f"its histogram {name} has other bins than this version's")
        # Serialising again would put the installed version of hist into the text and its hash.
        vars(templates)["_text"] = text
        return templates

    def write(self, path: Path) -> None:
        """Write the templates as JSON."""
        text = self._text.removesuffix("}") + _BUNDLED_SUFFIX if self.is_shipped else self._text
        path.write_text(text, encoding="utf-8")

    @functools.cached_property
    def _text(self) -> str:
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        del fields["is_shipped"]
        if self.detector is None:  # so that templates of version 0.1.0 keep their hash
            del fields["detector"]
        return histogram_json.dumps({"format": _FORMAT} | fields)

    @functools.cached_property
    def sha256(self) -> str:
        """A hash of all that the templates hold."""
        return hashlib.sha256(json.dumps([self._text, self.is_shipped]).encode()).hexdigest()

    def get_detector(self) -> str | None:
        """Return the detector that signals and data must have, if it is known."""
        return DIBOSON_SEARCH.experiment if self.is_shipped else self.detector

    def scored_by(self, method: str) -> str | None:
        """Return the hash of the network that chose this method's VBF events."""
        return self.model_sha256 if method == "rnn" else self.net_sha256

    def described(self) -> dict[str, Any]:
        """Return what a result records of the templates."""
        return {"shipped": self.is_shipped, "datasets": self.datasets, "sha256": self.sha256}

    def spectra(self, method: str, selection: str, *, smooth: bool) -> dict[str, Spectra]:
        """Return each type's spectra. The shipped ones are scaled to ATLAS's yields."""
        found = self.simulated(method, selection, smooth=smooth)
        if not self.is_shipped:
            return found
        return {
            kind: {r: one * self.calibration.factor(kind, r) for r, one in spectra.items()}
            for kind, spectra in found.items()
        }

    @functools.lru_cache(maxsize=16)  # noqa: B019 (a process meets few templates)
    def simulated(self, method: str, selection: str, *, smooth: bool) -> dict[str, Spectra]:
        """Return each type's spectra, at the cross sections of its datasets."""
        raw = {
            kind: spectra_of(own, method, selection, self.changes.get(kind))
            for kind, own in self.histograms.items()
        }
        return {kind: smoothed(own) for kind, own in raw.items()} if smooth else raw

    @functools.cached_property
    def calibration(self) -> Calibration:
        """The factors that would bring these templates to ATLAS's yields."""
        return Calibration.to_atlas(self.simulated("rnn", "VV", smooth=True))


def energy(processed: Processed) -> float:
    """Return a dataset's collision energy, which is the search's unless known."""
    return processed.sqrt_s or DIBOSON_SEARCH.sqrt_s


def mean_activity(processed: Sequence[Processed]) -> dict[str, float]:
    """Return the mean soft counts of the selected events, or 0 if there are none."""
    tables = [one.tally.features() for one in processed]
    events = max(sum(map(len, tables)), 1)
    return {name: sum(float(np.sum(t[name])) for t in tables) / events for name in SOFT_COUNTS}
