"""Results, for the terminal."""

from collections.abc import Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from coffea_recast.processors.search import Search
from coffea_recast.recast import scan, verdicts
from coffea_recast.recast.results import Analysis
from coffea_recast.recast.statistics import Statistics
from coffea_recast.recast.summary import shown_cutflow

_MOST_LISTED = 10


def print_analysis(analysis: Analysis) -> None:
    """Print each dataset's cutflow, each region's limits, the verdict and the projections."""
    console, statistics = new_console(analysis.statistics), analysis.statistics
    search = statistics.applied_to(analysis.search)
    for name, result in analysis.results.items():
        summary, limits = result.summary, dict(result.summary["limits"])
        print_yields(console, name, summary, shown_cutflow(summary), search)
        if cuts := limits.pop("cuts", None):
            if any(region["xsec_expected_pb"] for region in cuts["regions"].values()):
                console.print(_regions(cuts))
            console.print(verdicts.of_cuts(cuts, statistics.confidence_level), style="bold")
        if projections := {method: limit for method, limit in limits.items() if limit["region"]}:
            _print_projections(console, projections, statistics)
        print_rankings(console, summary["limits"])
        print_reasons(console, {m: one for m, one in limits.items() if not one["region"]})
    if any(result.summary["limits"] for result in analysis.results.values()):
        console.print(f"\n{search.caveat}")


def print_scan(points: Sequence[scan.Point], search: Search, statistics: Statistics) -> None:
    """Print how far each method reaches, and every gap."""
    console, rows = new_console(statistics), scan.rows(points)
    level = verdicts.level_text(statistics.confidence_level)
    console.print(f"\nGluino mass reached at {level}, in GeV:", style="bold")
    table = new_table("Neutralino mass", *(f"{mass:g}" for mass in rows))
    for method in scan.methods(points):
        for kind in (k for k in scan.kinds(points, method) if k[-1].isalpha()):
            reaches = (scan.reach(row, method, kind) for row in rows.values())
            table.add_row(f"{method}, {kind}", *(r.reason or f"{r.mass:.0f}" for r in reaches))
    console.print(table)
    for point in points:
        entries = (point.entry(method) for method in scan.methods([point]))
        reasons = [point.error, *(entry["reason"] for entry in entries if not entry["region"])]
        for reason in filter(None, dict.fromkeys(reasons)):
            console.print(f"Gap at {point.dataset}: {reason}")
    for line in verdicts.describe_inputs(point.summary for point in points if point.summary):
        console.print(line)
    console.print(search.caveat)


def new_console(statistics: Statistics) -> Console:
    """Return a console on which users' names stay text."""
    console = Console(markup=False, highlight=False, emoji=False)
    if statistics.paper_mode:
        console.print(verdicts.PAPER_MODE)
    return console


def new_table(first: str, *others: str) -> Table:
    """Return an empty table with these headings."""
    table = Table(first, box=box.SIMPLE_HEAD)
    for heading in others:
        table.add_column(heading, justify="right")
    return table


def print_rankings(console: Console, limits: dict[str, Any]) -> None:
    """Print each uncertainty's effect on each method's limit, if they were ranked."""
    headings, rows = verdicts.ranking_table(limits)
    if rows:
        table = new_table(*headings)
        for row in rows:
            table.add_row(*row)
        console.print(table)


def print_reasons(console: Console, limits: dict[str, Any]) -> None:
    """Say why these methods have no limit."""
    for reason, methods in verdicts.by_reason(limits).items():
        console.print(f"No limit from {methods}: {reason}.")


def print_yields(
    console: Console, name: str, summary: dict[str, Any], steps: dict[str, Any], search: Search
) -> None:
    """Print a dataset's cross section, and its sums at these steps."""
    xsec = summary["xsec_pb"] and verdicts.describe_cross_section(summary)
    console.print(f"\n{name}: {xsec or summary['reason']}", style="bold")
    for line in verdicts.describe_conditions(summary):
        console.print(line)
    if xsec and summary["reason"] and not summary["limits"]:
        console.print(f"No yields: {summary['reason']}.")
    table = new_table("Step", "Events", "Sum of weights", f"Yield in {search.luminosity_ifb:g}/fb")
    for step, row in steps.items():
        size = "-" if row["yield"] is None else f"{row['yield']:.4g} +- {row['yield_error']:.2g}"
        events = "-" if row["events"] is None else str(row["events"])
        table.add_row(step, events, f"{row['sum_weights']:.6g}", size)
    console.print(table)
    for part in summary["lost"][:_MOST_LISTED]:
        events = "" if part["stop"] is None else f", events {part['start']} to {part['stop']}"
        console.print(f"Lost: {part['file']}{events}: {part['reason']}", style="bold")
    if len(summary["lost"]) > _MOST_LISTED:
        console.print(f"Lost: {len(summary['lost'])} parts in all, which summary.json lists.")
    if summary["systematics"]:
        console.print(f"Variations: {', '.join(summary['systematics'])}.")
    if summary["devices"]:
        console.print(f"Scored on {'; '.join(summary['devices'])}.")


def limit_columns(*kinds: str) -> dict[str, str]:
    """Return the headings of CLs and the limit of each kind, by their keys in an entry."""
    columns = {f"cls_{kind}": f"CLs\n{kind}" for kind in kinds}
    return columns | {f"xsec_{kind}_pb": f"Limit [pb]\n{kind}" for kind in kinds}


def cells(limit: dict[str, Any], columns: dict[str, str]) -> list[str]:
    """Return an entry's cells."""
    return ["-" if limit[key] is None else f"{limit[key]:.3g}" for key in columns]


def _regions(cuts: dict[str, Any]) -> Table:
    columns = limit_columns("observed", "expected")
    table = new_table("Region", "Data", "SM", *columns.values())
    for region, limit in cuts["regions"].items():
        data = "-" if limit["observed_events"] is None else f"{limit['observed_events']:g}"
        table.add_row(region, data, f"{limit['background_events']:.4g}", *cells(limit, columns))
    return table


def _print_projections(console: Console, limits: dict[str, Any], statistics: Statistics) -> None:
    details = {method: limit["bdt"] or limit["fit"] for method, limit in limits.items()}
    whose = "the shipped" if next(iter(details.values()))["background"]["shipped"] else "your"
    console.print(f"\nProjections, on {whose} QCD. Nobody applied these taggers to ATLAS's data.")
    columns = limit_columns("scaled" if statistics.paper_mode else "expected")
    table = new_table(
        "Method", "Signal\nkept", "Background\nkept", *columns.values(), "Gain over\nno cut"
    )
    bdts = {method: limit["bdt"] for method, limit in limits.items() if limit["bdt"]}
    for method, own in details.items():
        kinds = ("signal", "background")
        kept = (
            f"{own[f'{kind}_efficiency']:.1%}" if method in bdts else "fitted" for kind in kinds
        )
        table.add_row(method, *kept, *cells(limits[method], columns), f"{own['gain']:.2f}")
    console.print(table)
    for line in verdicts.of_overtraining(limits):
        console.print(line)
