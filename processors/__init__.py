"""Events in, histograms out."""

from coffea_recast.processors.diboson.cuts import DIBOSON_SEARCH, DibosonCuts
from coffea_recast.processors.diboson.processor import DibosonProcessor
from coffea_recast.processors.executors import start_workers
from coffea_recast.processors.fileset import read_inputs
from coffea_recast.processors.flavour import TagRates, any_tag_probability, tag_probability
from coffea_recast.processors.formats.constituents import constituents
from coffea_recast.processors.formats.events import Events
from coffea_recast.processors.formats.jets import Trimming
from coffea_recast.processors.formats.layout import Needs
from coffea_recast.processors.rpv import RPV_SEARCH, RpvCuts, RpvProcessor
from coffea_recast.processors.running import process
from coffea_recast.processors.search import Counts, Search
from coffea_recast.processors.systematics import Systematics
from coffea_recast.processors.tally import Cutflow, Tally, filled

__all__ = [
    "DIBOSON_SEARCH",
    "RPV_SEARCH",
    "Counts",
    "Cutflow",
    "DibosonCuts",
    "DibosonProcessor",
    "Events",
    "Needs",
    "RpvCuts",
    "RpvProcessor",
    "Search",
    "Systematics",
    "TagRates",
    "Tally",
    "Trimming",
    "any_tag_probability",
    "constituents",
    "filled",
    "process",
    "read_inputs",
    "start_workers",
    "tag_probability",
]
