"""The errors that a user's input can cause."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Something that the user gave cannot be used. The message says what, in one line."""


class BadValuesError(InputError):
    """Some events hold values that cannot be right, so their file is at fault."""


def suggest(name: str, existing: Iterable[str]) -> str:
    """Return a clause that lists the existing names closest to `name`, or nothing."""
    closest = difflib.get_close_matches(name, list(existing))
    return f" (closest: {', '.join(closest)})" if closest else ""
