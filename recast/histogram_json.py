"""JSON in which histograms stand in UHI's form."""

import json
from typing import Any

import hist
import uhi.io.json


def dumps(content: Any) -> str:
    """Return compact JSON."""
    return json.dumps(content, default=uhi.io.json.default, separators=(",", ":"))


def loads(text: bytes) -> Any:
    """Return the content, with a `hist.Hist` for each histogram."""

    def restored(fields: dict[str, Any]) -> Any:
        fields = uhi.io.json.object_hook(fields)
        return hist.Hist(fields) if "uhi_schema" in fields else fields

    return json.loads(text, object_hook=restored)
