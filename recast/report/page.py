"""A page's parts, and the one file that they make."""

import base64
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2

from coffea_recast.recast import verdicts

REPORT = "report.html"


@dataclass(frozen=True)
class Table:
    """Rows of text, under a caption."""

    caption: str
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]


@dataclass(frozen=True)
class Verdict:
    """What a reader sees first of a signal or a curve."""

    name: str
    outcome: str | None
    observed: Sequence[str]
    cautions: Sequence[str]
    projected: Table


@dataclass(frozen=True)
class Section:
    """The details of a dataset or a curve."""

    name: str
    tables: Sequence[Table]
    plots: Sequence[Path]
    provenance: dict[str, Any] | None = None


def number(value: float | None, digits: int = 3) -> str:
    """Return a table's cell."""
    return "-" if value is None else f"{value:.{digits}g}"


def write_page(
    folder: Path, header: dict[str, Any], found: Sequence[Verdict], sections: Sequence[Section]
) -> None:
    """Write the report, with its plots inside it. All names stay text."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters["embedded"] = lambda path: base64.b64encode(path.read_bytes()).decode()
    environment.filters["indented"] = lambda content: json.dumps(content, indent=1)
    text = environment.get_template("page.html").render(
        header=header,
        level=verdicts.level_text(header["statistics"]["confidence_level"]),
        warning=verdicts.PAPER_MODE * header["statistics"]["paper_mode"],
        verdicts=found,
        sections=sections,
    )
    (folder / REPORT).write_text(text, encoding="utf-8")
