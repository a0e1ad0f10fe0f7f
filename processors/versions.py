"""The code that decides a selection's result."""

import functools
import hashlib
import platform
from importlib.metadata import version
from pathlib import Path

from coffea_recast import __version__

_OURS = "coffea-recast"
_LIBRARIES = (
    "awkward",
    "coffea",
    "hist",
    "keras",
    "numba",
    "numpy",
    "onnxruntime",
    "uproot",
    "vector",
)


@functools.cache
def versions() -> dict[str, str]:
    """Return each package's version. Ours has a hash of its selections and taggers appended."""
    package, digest = Path(__file__).parents[1], hashlib.sha256()
    for folder, suffix in (("processors", "py"), ("processors", "csv"), ("taggers", "py")):
        for path in sorted((package / folder).glob(f"**/*.{suffix}")):
            digest.update(path.read_bytes())
    ours = {_OURS: f"{__version__}+{digest.hexdigest()[:12]}", "python": platform.python_version()}
    return ours | {name: version(name) for name in _LIBRARIES}


def mismatch(expected: dict[str, str]) -> str | None:
    """Say how this process differs from the driver. A library's third number may."""

    def significant(name: str, text: str) -> object:
        return text if name == _OURS else text.split(".")[:2]

    differing = [
        f"{name} {own}, and the driver {expected.get(name)}"
        for name, own in versions().items()
        if significant(name, own) != significant(name, expected.get(name, ""))
    ]
    return f"has {'; '.join(differing)}: install the same on both" if differing else None
