"""Finding an architecture's ONNX graph. A graph holds no weights, so bundles can share it."""

import hashlib
import itertools
import os
import subprocess
import sys
from pathlib import Path

from coffea_recast.taggers.architecture import Architecture
from coffea_recast.taggers.bundle import GRAPH, Bundle, shipped
from coffea_recast.taggers.cache import get_cache_directory

_GRAPH_MODULES = ("architecture", "networks", "pair_networks", "spectral", "onnx_export")


def load_graph(architecture: Architecture, bundle: Bundle | None = None) -> bytes:
    """Return the graph of `bundle`, of a bundled model with this architecture, or a new export."""
    bundled = map(Bundle.open_bundled, shipped())  # opened only if `bundle` has no such graph
    for candidate in itertools.chain([bundle] if bundle else [], bundled):
        if (graph := candidate.card.graph) and graph.architecture == architecture:
            return candidate.read(GRAPH)
    return _export_once(architecture)


def _export_once(architecture: Architecture) -> bytes:
    """Export to the cache, in a child process: TensorFlow would keep 900 MB in this one."""
    import filelock

    specification = architecture.model_dump_json()
    sources = (Path(__file__).with_name(f"{name}.py").read_bytes() for name in _GRAPH_MODULES)
    key = hashlib.sha256(b"".join([specification.encode(), *sources])).hexdigest()[:32]
    path = get_cache_directory() / f"{key}.onnx"
    with filelock.FileLock(path.with_suffix(".lock")):
        if not path.exists():
            partial_path = path.with_suffix(".partial")
            process = subprocess.run(  # noqa: S603 (our own module)
                [sys.executable, "-P", "-m", f"{__package__}.onnx_export", partial_path],
                input=specification,
                env=os.environ | {"KERAS_BACKEND": "tensorflow", "CUDA_VISIBLE_DEVICES": ""},
                capture_output=True,
                text=True,
                check=False,
            )
            if process.returncode:
                cause = process.stderr.strip().rpartition("\n")[2] or process.returncode
                raise ChildProcessError(f"the ONNX export of {specification} failed: {cause}")
            partial_path.replace(path)
    return path.read_bytes()
