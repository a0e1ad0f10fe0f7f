"""Reporting an exception in a user's code as one line, without losing its traceback."""

import site
import sysconfig
import traceback
from collections.abc import Sequence
from pathlib import Path

from coffea_recast.processors import sample_inspection
from coffea_recast.processors.survey import brief
from coffea_recast.taggers.errors import InputError

_PICKLED_FILENAME = "<dynamic-code>"


def make_located_error(context: object, error: Exception) -> InputError:
    """Return an error whose message names the user's file and line, with the traceback as a note.

    A note survives the pickling between a worker and the driver, which a traceback does not.
    """
    report = traceback.TracebackException.from_exception(error)
    _restore_filenames(report.stack, error)
    frame = _find_user_frame(report.stack)
    location = f" (at {frame.filename}, line {frame.lineno}, in {frame.name})" if frame else ""
    located_error = InputError(f"{context}: {brief(error)}{location}")
    located_error.add_note("".join(report.format()).rstrip())
    return located_error


def _restore_filenames(stack: traceback.StackSummary, error: Exception) -> None:
    """Name the file of each function that cloudpickle sent to a worker, which erases that name."""
    for index, (frame, line_number) in enumerate(traceback.walk_tb(error.__traceback__)):
        code = frame.f_code
        if code.co_filename == _PICKLED_FILENAME and "__file__" in frame.f_globals:
            stack[index] = traceback.FrameSummary(
                frame.f_globals["__file__"], line_number, code.co_name
            )


def _find_user_frame(frames: traceback.StackSummary) -> traceback.FrameSummary | None:
    """Return the innermost frame that is neither in this package nor in a library."""
    package = Path(__file__).parents[1]
    libraries = [sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()]
    # This leaves out frozen modules, generated code and Cython.
    sources = [frame for frame in frames if frame.filename.endswith(".py")]
    user_frames = [frame for frame in sources if not _is_inside(frame, [package, *libraries])]
    callees = [frame for frame in sources[1:] if frame.filename != sample_inspection.__file__]
    if not user_frames and callees and not _is_inside(callees[0], [package]):
        # A processor from an installed package is the first function that this package calls.
        user_frames = [frame for frame in sources if frame.filename == callees[0].filename]
    return user_frames[-1] if user_frames else None


def _is_inside(frame: traceback.FrameSummary, directories: Sequence[Path | str]) -> bool:
    return any(Path(frame.filename).is_relative_to(directory) for directory in directories)
