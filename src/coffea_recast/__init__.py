"""Exclusion limits from simulated LHC events, with coffea."""

__version__ = "0.1.0"
