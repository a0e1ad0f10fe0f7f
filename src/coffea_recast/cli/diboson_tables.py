"""The diboson search's results, for the terminal."""

from typing import Any

from rich.console import Console

from coffea_recast.cli import tables
from coffea_recast.recast import verdicts
from coffea_recast.recast.results import Analysis
from coffea_recast.recast.statistics import Statistics
from coffea_recast.recast.summary import filled_regions, shown_cutflow


def print_analysis(analysis: Analysis) -> None:
    """Print each dataset's cutflow and filled regions, and every limit."""
    statistics = analysis.statistics
    console, search = tables.new_console(statistics), statistics.applied_to(analysis.search)
    for name, result in analysis.results.items():
        summary = result.summary
        steps = shown_cutflow(summary) | filled_regions(summary)
        tables.print_yields(console, name, summary, steps, search)
        _print_limits(console, summary["limits"], statistics, search.luminosity_ifb)
    for name, combined in analysis.combined.items():
        console.print(f"\n{name}: {', '.join(combined.summary['datasets'])} together", style="bold")
        _print_limits(console, combined.summary["limits"], statistics, search.luminosity_ifb)
    if any(result.summary["limits"] for result in analysis.results.values()):
        console.print(f"\n{search.caveat}")


def print_scan(content: dict[str, Any], statistics: Statistics) -> None:
    """Print each curve's limits, how far they reach, and every gap."""
    console = tables.new_console(statistics)
    for name, curve in content["curves"].items():
        entries = [(p["mass"], m, e) for p in curve["points"] for m, e in p["limits"].items()]
        if fitted := [entry for entry in entries if entry[2]["fit"]]:
            console.print(f"\n{name}", style="bold")
            console.print(_heading(fitted[0][2], statistics, content["luminosity_ifb"]))
            kinds = _kinds([entry for _, _, entry in fitted])
            columns = {
                key: text for key, text in tables.limit_columns(*kinds).items() if "xsec" in key
            }
            table = tables.new_table("Mass [GeV]", "Method", *columns.values())
            for mass, method, entry in fitted:
                table.add_row(f"{mass:g}", method, *tables.cells(entry, columns))
            console.print(table)
            for reason in filter(None, dict.fromkeys(entry["reason"] for _, _, entry in fitted)):
                console.print(f"Note: {reason}.")
        for line in verdicts.describe_point_inputs(curve["points"]):
            console.print(line)
        for theory, by_method in curve["reach"].items():
            for method, reaches in by_method.items():
                for kind in (kind for kind in reaches if kind[-1].isalpha()):
                    reach = reaches[kind]["reason"] or f"{reaches[kind]['mass']:.0f} GeV"
                    console.print(f"{theory}, {method}, {kind} reach: {reach}")
        for point in curve["points"]:
            reasons = [
                point["error"],
                *(e["reason"] for e in point["limits"].values() if not e["fit"]),
            ]
            for reason in filter(None, dict.fromkeys(reasons)):
                console.print(f"Gap in {name} at {point['mass']:g} GeV: {reason}")
    console.print(content["caveat"])


def _kinds(entries: list[dict[str, Any]]) -> list[str]:
    return [*dict.fromkeys(e["fit"]["data"] for e in entries if e["fit"]["data"]), "expected"]


def _heading(entry: dict[str, Any], statistics: Statistics, luminosity_ifb: float) -> str:
    background = entry["fit"]["background"]
    whose = "the shipped background" if background["shipped"] else ", ".join(background["datasets"])
    level = verdicts.level_text(statistics.confidence_level)
    return f"Limits on {entry['limited']} at {level} and {luminosity_ifb:g}/fb, over {whose}:"


def _print_limits(
    console: Console, limits: dict[str, Any], statistics: Statistics, luminosity_ifb: float
) -> None:
    if fitted := {method: entry for method, entry in limits.items() if entry["fit"]}:
        best = limits[quoted := verdicts.quoted_method(limits)]
        console.print(_heading(best, statistics, luminosity_ifb))
        columns = tables.limit_columns(*_kinds([*fitted.values()]))
        columns |= {"p_value": "Local\np-value"} if best["fit"]["data"] else {}
        table = tables.new_table("Method", *columns.values())
        for method, entry in fitted.items():
            table.add_row(method, *tables.cells({**dict.fromkeys(columns), **entry}, columns))
        console.print(table)
        if verdict := verdicts.outcome(best):
            console.print(f"This signal is {verdict} by {quoted}.", style="bold")
        if best["fit"]["data"]:
            factors = best["fit"]["normalisations"].values()
            floated = (
                f", and free factors from {min(factors):.2f} to {max(factors):.2f}"
                if factors
                else ""
            )
            console.print(f"The fit has a goodness of p = {best['fit']['goodness']:.2g}{floated}.")
        if best["reason"]:
            console.print(f"Note: {best['reason']}.")
    tables.print_rankings(console, limits)
    tables.print_reasons(console, {m: e for m, e in limits.items() if not e["fit"]})
