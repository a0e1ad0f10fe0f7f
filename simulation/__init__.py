"""A model in, event files out."""

from coffea_recast.simulation.detector import Detector
from coffea_recast.simulation.inputs import read_sources
from coffea_recast.simulation.production import simulate

__all__ = ["Detector", "read_sources", "simulate"]
