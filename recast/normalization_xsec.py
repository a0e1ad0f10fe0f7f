"""The choice between a user's, a generator's and a tabulated cross section."""

import math
from dataclasses import dataclass

from coffea_recast.processors.processed import Processed
from coffea_recast.recast.cross_sections import DEFAULT_ORDER, gluino_xsec_pb
from coffea_recast.taggers.errors import InputError

GIVEN = "given"
NO_ENERGY = "these files may be from 13 or 13.6 TeV: give sqrt_s, as an option or in the metadata"
# Version 0.1.0 of `simulate` records only the source.
_ORDER_BY_SOURCE = {"Pythia, leading order": "LO", DEFAULT_ORDER: DEFAULT_ORDER}
# Of the table over a generator's cross section, for inclusive gluino pairs.
_MIN_K_FACTOR, _MAX_K_FACTOR = 0.5, 6.0
_SUBSET_TOLERANCE = 0.3  # on the cross section from some of a sample's files


@dataclass(frozen=True)
class CrossSection:
    """A cross section with its source and perturbative order, or the reason why there is none."""

    xsec_pb: float | None = None
    source: str | None = None
    order: str | None = None
    reason: str | None = None
    is_tabulated: bool = False
    """Whether it was looked up for `gluino_mass`, and so replaces the metadata's `xsec_pb`."""


def get_cross_section(processed: Processed, table_order: str | None = None) -> CrossSection:
    """Return the user's cross section, else the table's for `gluino_mass`, else the generator's.

    Args:
        processed: The dataset.
        table_order: Of the gluino table, or None for a search that does not use one.
    """
    metadata = processed.dataset.metadata
    if metadata.role == "data":
        return CrossSection(reason="data are not normalised")
    stated = _get_stated_cross_section(processed)
    mass = metadata.gluino_mass if metadata.role == "signal" else None
    if not (mass and table_order) or stated.source == GIVEN:
        if stated.xsec_pb:
            return stated
        cause = metadata.simulation_record.get("xsec_reason")
        keys = "xsec_pb or gluino_mass" if table_order else "xsec_pb"
        reason = f"no cross section: give {keys}, as an option or in the metadata"
        return CrossSection(reason=f"{reason} ({cause})" if cause else reason)
    sqrt_s = processed.effective_sqrt_s
    generator_pb = None if stated.source == DEFAULT_ORDER else stated.xsec_pb
    try:
        if sqrt_s is None:
            return stated if stated.xsec_pb else CrossSection(reason=NO_ENERGY)
        xsec_pb = gluino_xsec_pb(mass, sqrt_s=sqrt_s, order=table_order)
    except InputError as error:
        return stated if generator_pb else CrossSection(reason=f"{error}: give xsec_pb")
    k_factor = xsec_pb / generator_pb if generator_pb else 1
    if not _MIN_K_FACTOR <= k_factor <= _MAX_K_FACTOR:
        return CrossSection(
            reason=f"gluino_mass gives {xsec_pb:.3g} pb, but the sample has {generator_pb:.3g} "
            f"pb ({stated.source}), so it is not all gluino pairs of that mass: give xsec_pb"
        )
    return CrossSection(xsec_pb, table_order, table_order, is_tabulated=True)


def _get_stated_cross_section(processed: Processed) -> CrossSection:
    metadata = processed.dataset.metadata
    if metadata.xsec_pb is None:
        return CrossSection()
    record = metadata.simulation_record
    source = record.get("xsec_source")
    if not source or _is_edited(processed, metadata.xsec_pb):
        return CrossSection(metadata.xsec_pb, GIVEN)
    order = record.get("xsec_order") or _ORDER_BY_SOURCE.get(source)
    return CrossSection(metadata.xsec_pb, source, order)


def _is_edited(processed: Processed, xsec_pb: float) -> bool:
    """Tell whether `xsec_pb` differs from the value that `simulate` wrote to the fileset."""
    metadata, evidence = processed.dataset.metadata, processed.evidence
    record = metadata.simulation_record
    if "xsec_pb" in record:
        return not math.isclose(xsec_pb, record["xsec_pb"] or 0)
    # Version 0.1.0 keeps no copy of that value, so it is computed again.
    if record["xsec_source"] == DEFAULT_ORDER:
        mass = record.get("gluino_mass") or metadata.gluino_mass or 0
        try:
            return not math.isclose(xsec_pb, gluino_xsec_pb(mass, sqrt_s=metadata.sqrt_s or 0))
        except InputError:
            return True
    tolerance = 1e-6 if record.get("events") == evidence.event_count else _SUBSET_TOLERANCE
    return not math.isclose(xsec_pb, evidence.recorded_xsec_pb or xsec_pb, rel_tol=tolerance)
