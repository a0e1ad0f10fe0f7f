"""What the training of every tagger shares: its schedule, its folder and its provenance."""

import contextlib
import json
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from coffea_recast import __version__
from coffea_recast.taggers.bundle import CARD
from coffea_recast.taggers.errors import InputError

_WORK = ".training"


def check_schedule(epochs: int, patience: int, seed: int) -> None:
    """Refuse settings that no training can run with."""
    if min(epochs, patience) < 1 or not 0 <= seed < 2**32:
        raise InputError("epochs and patience must be 1 or more, and the seed 0 to 2^32 - 1")


@contextlib.contextmanager
def claimed(folder: Path, recipe: dict[str, Any], inputs_id: str) -> Iterator[Path]:
    """Lend the folder for work in progress. It stays only for a training that can be continued."""
    work = _claim(folder, recipe, inputs_id)
    try:
        yield work
    except InputError:
        shutil.rmtree(work)
        raise
    shutil.rmtree(work)


def _claim(folder: Path, recipe: dict[str, Any], inputs_id: str) -> Path:
    """Make that folder, if no model and no other training is in the way."""
    work, settings = folder / _WORK, json.dumps([recipe, inputs_id, __version__])
    record = work / "settings.json"
    if (folder / CARD).exists():
        raise InputError(f"{folder} already holds a model: choose another folder")
    if record.exists():
        if record.read_text(encoding="utf-8") != settings:
            raise InputError(
                f"{folder} holds an unfinished training with other files or settings: "
                "repeat those, delete it, or choose another folder"
            )
    elif folder.exists() and (folder.is_file() or set(folder.iterdir()) - {work}):
        raise InputError(f"{folder} is in the way: choose a new or empty folder")
    else:
        work.mkdir(parents=True, exist_ok=True)
        record.write_text(settings, encoding="utf-8")
    return work


def provenance(recipe: dict[str, Any]) -> dict[str, Any]:
    """Return what a card records of the software and the recipe."""
    from coffea_recast.taggers.backend import keras

    return {
        "coffea-recast": __version__,
        "keras": keras.__version__,
        "backend": keras.backend.backend(),
        "recipe": recipe,
    }
