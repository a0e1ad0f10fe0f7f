"""Tabulated cross sections, which `simulation` shares."""

from coffea_recast.gluino_cross_sections import DEFAULT_ORDER, PAPER_ORDER, gluino_xsec_pb

__all__ = ["DEFAULT_ORDER", "PAPER_ORDER", "gluino_xsec_pb"]
