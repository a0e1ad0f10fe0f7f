"""The packages of the `simulation` extra, which load when they are first needed."""

import importlib
from typing import Any

from coffea_recast.taggers.errors import InputError


def require(module: str) -> Any:
    """Import one of the extra's modules, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        install = "pip install 'coffea-recast[simulation]'"
        raise InputError(f"this needs {error.name}, which is not installed: {install}") from None
