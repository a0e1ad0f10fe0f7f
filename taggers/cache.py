"""The directory for files that are slow to make and safe to delete."""

import atexit
import functools
import os
import shutil
import tempfile
from pathlib import Path


@functools.cache
def get_cache_directory() -> Path:
    """Return the user's cache directory or, if it is not writable, one for this process alone."""
    import platformdirs

    directory = platformdirs.user_cache_path("coffea-recast")
    if is_writable(directory):
        return directory
    # Never a predictable shared path: other users could put code there.
    directory = Path(tempfile.mkdtemp(prefix="coffea-recast-"))
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    return directory


def is_writable(directory: Path) -> bool:
    """Create `directory` if necessary, and return whether files can be written in it."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError:
        return False
    return os.access(directory, os.W_OK)
