"""What the shipped processors tell a run about themselves and their taggers."""

import uuid
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from coffea_recast.taggers import GluinoNet, NeutralinoCNN, NeutralinoNet, VbfNet, VbfRNN
from coffea_recast.taggers.devices import find_device

Tagger = NeutralinoCNN | NeutralinoNet | GluinoNet | VbfRNN | VbfNet


def device_among(*given: Tagger | None) -> str | None:
    """Return the device that the user chose for a tagger, which the default ones then share."""
    return next((tagger.device for tagger in given if tagger and tagger.device), None)


def models_of(taggers: Sequence[Tagger]) -> dict[str, str]:
    """Return each tagger's hash by its name."""
    return {t.name if isinstance(t, VbfRNN) else t.bundle.source: t.sha256 for t in taggers}


def settings_of(processor: Any, taggers: Sequence[Tagger]) -> dict[str, Any]:
    """Return the settings that both searches have."""
    kind = type(processor)
    # Nothing tells when a user's subclass has changed, so its results are never used again.
    is_ours = kind.__module__.startswith("coffea_recast.")
    return {
        "processor": kind.__qualname__ if is_ours else f"{kind.__qualname__} {uuid.uuid4()}",
        "cuts": asdict(processor.cuts),
        "systematics": asdict(processor.systematics),
        "model_sha256": {type(tagger).__name__: tagger.sha256 for tagger in taggers},
        "device": device_among(*taggers),
    }


def wants_gpu(taggers: Sequence[Tagger]) -> bool:
    """Tell whether a GPU would be used where there is one."""
    return any(not str(tagger.device).lower().startswith("cpu") for tagger in taggers)


def devices_of(taggers: Sequence[Tagger], *, scored: bool) -> frozenset[str]:
    """Name the taggers' devices. Keras is not loaded for that, unless a device was asked for."""
    return frozenset(find_device(t.device).description for t in taggers if scored or t.device)
