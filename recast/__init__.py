"""Histograms in, limits out."""

from coffea_recast.recast.analysis import analyse, summarise
from coffea_recast.recast.asymptotics import Asymptotics
from coffea_recast.recast.background import Background
from coffea_recast.recast.cross_sections import gluino_xsec_pb
from coffea_recast.recast.diboson.analysis import analyse_diboson
from coffea_recast.recast.diboson.templates import Templates
from coffea_recast.recast.statistics import Statistics
from coffea_recast.recast.workspaces import counting_workspace

__all__ = [
    "Asymptotics",
    "Background",
    "Statistics",
    "Templates",
    "analyse",
    "analyse_diboson",
    "counting_workspace",
    "gluino_xsec_pb",
    "summarise",
]
