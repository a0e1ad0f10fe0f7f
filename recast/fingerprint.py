"""The code and the tables that decide a limit, given the sums of weights."""

import functools
import hashlib
from importlib.metadata import version
from pathlib import Path

_LIBRARIES = ("pyhf", "scipy")
_SUFFIXES = (".py", ".csv", ".html")


@functools.cache
def compute_code_fingerprint() -> str:
    """Hash this package's statistics code and published tables, and its libraries' versions."""
    digest = hashlib.sha256(repr([version(name) for name in _LIBRARIES]).encode())
    package = Path(__file__).parent
    for path in sorted(path for path in package.rglob("*") if path.suffix in _SUFFIXES):
        digest.update(path.read_bytes())
    return digest.hexdigest()
