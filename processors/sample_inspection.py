"""Evidence that needs every event, taken from the branches that a search has read anyway."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import awkward as ak

from coffea_recast.processors.formats.events import Events
from coffea_recast.processors.formats.layout import Needs
from coffea_recast.processors.sample_duplicates import Hashes, hash_events
from coffea_recast.processors.sample_energy import fill_min_sqrt_s_histogram
from coffea_recast.processors.tally import Tally
from coffea_recast.taggers.compiled import Ints


class ChunkEvidence(NamedTuple):
    """What one chunk shows about its sample."""

    event_hashes: Hashes
    energy_counts: Ints


@dataclass(frozen=True)
class InspectingProcessor:
    """Runs any search's processor, and adds the chunk's evidence to its output."""

    processor: Any

    @property
    def wants_gpu(self) -> bool:
        """Whether a cluster's GPU workers are to get the work."""
        return getattr(self.processor, "wants_gpu", False)

    def process(self, events: ak.Array) -> tuple[Tally, ChunkEvidence]:
        """Process one chunk, whose metadata hold its layout."""
        tally = self.processor.process(events)[events.metadata["dataset"]]
        source = Events.of(events, Needs())
        return tally, ChunkEvidence(hash_events(source), fill_min_sqrt_s_histogram(source))
