"""Histograms and arrays in one NumPy archive, which holds no pickle."""

import io
import json
import zipfile
import zlib
from typing import Any

import awkward as ak
import hist
import numpy as np

_INDEX = "index"


def dumps(content: Any) -> bytes:
    """Return JSON's types, arrays of NumPy and awkward, and histograms in UHI's form."""
    arrays: dict[str, Any] = {}

    def stand_in(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            arrays[name := str(len(arrays))] = value
            return {"@numpy": name}
        if isinstance(value, ak.Array):
            form, length, buffers = ak.to_buffers(ak.to_packed(value))
            return {"@awkward": [form.to_dict(), length, buffers]}
        return value._to_uhi_()

    arrays[_INDEX] = np.frombuffer(json.dumps(content, default=stand_in).encode(), np.uint8)
    file = io.BytesIO()
    np.savez_compressed(file, **arrays)
    return file.getvalue()


def loads(archive: bytes) -> Any:
    """Return the content, or raise a `ValueError` if any byte of it is damaged."""

    def restored(fields: dict[str, Any]) -> Any:
        if "@numpy" in fields:
            return arrays[fields["@numpy"]]
        if "@awkward" in fields:
            return ak.from_buffers(*fields["@awkward"])
        return hist.Hist(fields) if "uhi_schema" in fields else fields

    try:
        with np.load(io.BytesIO(archive), allow_pickle=False) as arrays:
            return json.loads(arrays[_INDEX].tobytes(), object_hook=restored)
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, NotImplementedError) as error:
        raise ValueError(f"a damaged archive: {error}") from error
