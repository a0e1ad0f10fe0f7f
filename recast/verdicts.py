"""What a limit's entry amounts to, in sentences."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from coffea_recast.taggers.trees import overtrained

PAPER_MODE = "The paper's mode: for comparison with arXiv:1805.10730, not for quoting."
_NOTABLE_SIGMAS = 2


def level_text(confidence_level: float) -> str:
    """Return such as "95% CL"."""
    return f"{100 * confidence_level:g}% CL"


def conditions(header: Mapping[str, Any], *, observed: bool) -> str:
    """Return what a plot of limits must say, since it travels without its report."""
    statistics = header["statistics"]
    text = f"{header['luminosity_ifb']:g}/fb, {level_text(statistics['confidence_level'])}"
    text += "" if observed else ", projection"
    return f"{text}, the paper's mode" if statistics["paper_mode"] else text


def quoted_method(limits: Mapping[str, Any]) -> str:
    """Return the method of the verdict: a counting search's cuts, or the last with a fit."""
    if "regions" in limits["cuts"]:
        return "cuts"
    return ["cuts", *(method for method, entry in limits.items() if entry["fit"])][-1]


def by_reason(limits: Mapping[str, Any]) -> dict[str, str]:
    """Return each reason that these entries give, with the names of those that give it."""
    reasons = filter(None, dict.fromkeys(entry["reason"] for entry in limits.values()))
    return {r: ", ".join(name for name, e in limits.items() if e["reason"] == r) for r in reasons}


def outcome(limit: dict[str, Any]) -> str | None:
    """Return what observed data say of the signal, if they say anything."""
    if limit.get("excluded") is None:
        return None
    return "excluded" if limit["excluded"] else "not excluded"


def of_cuts(limit: dict[str, Any], confidence_level: float) -> str:
    """Describe the quoted region of a counting search."""
    region, level = limit["region"], level_text(confidence_level)
    if region is None:
        verdict_text = "This signal is not excluded. " if limit["excluded"] is False else ""
        return f"{verdict_text}No limit: {limit['reason']}."
    if limit["xsec_observed_pb"] is None:
        return f"{region} is expected to reach {limit['xsec_expected_pb']:.3g} pb at {level}."
    text = f"{region} excludes over {limit['xsec_observed_pb']:.3g} pb at {level}."
    if verdict := outcome(limit):
        text = f"This signal is {verdict} ({_cls(limit)}). {text}"
    if limit["tied_with"]:
        text += (
            f"\n{region} and {limit['tied_with']} tie in expected limit within the "
            "simulation's errors, so the weaker observed limit is quoted."
        )
    return text


def of_fit(method: str, limit: dict[str, Any]) -> Iterator[str]:
    """Describe a diboson fit. Its limit is not on the sample's own cross section."""
    if limit["xsec_observed_pb"]:
        yield (
            f"The data, fitted by {method} with a goodness of p = {limit['fit']['goodness']:.2g}, "
            f"limit {limit['limited']} to {limit['xsec_observed_pb']:.3g} pb."
        )
        yield from excess(limit)
    else:
        yield f"There is no observed limit on {limit['limited']}."
    if xsec_pb := limit["xsec_signal_pb"]:
        tested = f" ({_cls(limit)})" if outcome(limit) else ""
        yield f"Over all decays of the bosons, this signal has {xsec_pb:.3g} pb of that{tested}."


def excess(limit: dict[str, Any]) -> Iterator[str]:
    """Tell of observed data that prefer a signal to none."""
    if limit.get("xsec_observed_pb") and (limit.get("significance") or 0) >= _NOTABLE_SIGMAS:
        yield (
            f"The data show an excess of {limit['significance']:.1f} sigma, with a local p-value "
            f"of {limit['p_value']:.2g}."
        )


def of_backgrounds(limits: Mapping[str, Any]) -> Iterator[str]:
    """Say which simulated background these methods rest on."""
    methods: dict[str, list[str]] = {}
    for method, entry in limits.items():
        if used := entry.get("bdt") or entry.get("fit"):
            about = used["background"]
            text = f"the datasets {', '.join(about['datasets'])}"
            if about["shipped"]:
                text = "the shipped background, which is Pythia at leading order without pile-up"
            methods.setdefault(text + ", smoothed" * about.get("smoothed", 0), []).append(method)
    for text, names in methods.items():
        yield f"The limits of {', '.join(names)} rest on {text}."


def of_overtraining(limits: Mapping[str, Any]) -> Iterator[str]:
    """Name the event BDTs that fail the paper's check."""
    bdts = {method: entry["bdt"] for method, entry in limits.items() if entry.get("bdt")}
    if failed := [method for method, bdt in bdts.items() if overtrained(bdt["ks_p_values"])]:
        yield (
            f"Overtrained by the Kolmogorov-Smirnov check: {', '.join(failed)}. The limits hold, "
            "since they rest on unseen events, and more signal events may improve them."
        )


def describe_cross_section(summary: Mapping[str, Any]) -> str:
    """Return a dataset's cross section with its source and order, as in "1 pb (Pythia; LO)"."""
    return f"{summary['xsec_pb']:.4g} pb ({_describe_source(summary)})"


def describe_conditions(summary: Mapping[str, Any]) -> Iterator[str]:
    """State a dataset's detector, and its collision energy if that is only assumed."""
    origins = summary.get("read_as") or ()
    for detector in dict.fromkeys(origin.get("detector") for origin in origins):
        yield f"Detector: {detector or 'not shown by the files'}."
    if summary.get("sqrt_s_assumed"):
        yield f"sqrt_s = {summary['sqrt_s']:g} GeV is assumed: the files do not state it."


def describe_inputs(summaries: Iterable[Mapping[str, Any]]) -> list[str]:
    """State each order of cross section, detector and assumed energy among these datasets."""
    lines = []
    for summary in summaries:
        if summary.get("xsec_pb"):
            lines.append(f"Cross section: {_describe_source(summary)}.")
        lines += describe_conditions(summary)
    return list(dict.fromkeys(lines))


def describe_point_inputs(points: Iterable[Mapping[str, Any]]) -> list[str]:
    """Do the same for points of `scan.json`."""
    return describe_inputs(summary for point in points for summary in point.get("inputs", ()))


def _describe_source(summary: Mapping[str, Any]) -> str:
    labels = summary["xsec_source"], summary.get("xsec_order") or "order not stated"
    return "; ".join(dict.fromkeys(labels))


def of_losses(datasets: Mapping[str, Any]) -> Iterator[str]:
    """Tell of the summaries that lack some of their events."""
    for name, one in datasets.items():
        if count := len(one.get("lost", ())):
            parts = "1 file or chunk" if count == 1 else f"{count} files or chunks"
            yield f"{parts} of {name} could not be read."


def signal_error(own: Mapping[str, Any], limit: dict[str, Any]) -> float | None:
    """Return the relative statistical error of the signal behind a limit of this summary."""
    if limit.get("region"):
        sums = own["regions"][limit["region"]]
        return float(sums["sum_weights_squared"] ** 0.5 / sums["sum_weights"])
    return float(limit["fit"]["signal_error"]) if limit.get("fit") else None


def _cls(limit: dict[str, Any]) -> str:
    return f"CLs = {limit['cls_observed']:.3g}" if limit["cls_observed"] else "CLs is negligible"


def ranking_table(limits: Mapping[str, Any]) -> tuple[list[str], list[list[str]]]:
    """Return the headings, and a row for each uncertainty. There is none without a ranking."""
    changes = {
        method: {row["name"]: f"{row['limit_change']:+.1%}" for row in entry["ranking"]}
        for method, entry in limits.items()
        if "ranking" in entry
    }
    names = dict.fromkeys(name for column in changes.values() for name in column)
    rows = [[name, *(column.get(name, "-") for column in changes.values())] for name in names]
    return ["Change of the expected limit without", *changes], rows
