"""The paper's numbers beside ours."""

from collections.abc import Iterable
from typing import NamedTuple


class Row(NamedTuple):
    """One quantity, as text."""

    quantity: str
    paper: str
    ours: str
    sample: str


def lines(rows: Iterable[Iterable[str]]) -> str:
    """Return rows as lines of a Markdown table."""
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


HEADER = lines([Row._fields, ["---"] * len(Row._fields)])
