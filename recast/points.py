"""A scan's points: output folders of their own, each made again only if it is outdated."""

import hashlib
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from coffea_recast.processors.fileset import Dataset, fingerprint
from coffea_recast.processors.versions import versions
from coffea_recast.recast import output
from coffea_recast.recast.folder import is_whole, staged
from coffea_recast.recast.results import Analysis
from coffea_recast.recast.stored import Stored

_STATE = "inputs.sha256"


def refresh(
    folder: Path,
    datasets: Sequence[Dataset],
    *,
    selection: object,
    statistics: object,
    from_events: Callable[[], Analysis],
    from_sums: Callable[[Stored], Analysis],
    log: Callable[[str], object],
) -> Any:
    """Bring a folder's result up to date, and return its summary.

    Args:
        folder: Of the result.
        datasets: Whose files are read.
        selection: Its `repr` differs whenever the sums would, for the same files.
        statistics: Its `repr` differs whenever the limits would, for the same sums and metadata.
        from_events: Makes the result anew.
        from_sums: Makes it from the stored one.
        log: Is told which of the two was needed.
    """
    # The neutralino's mass chooses the event classifier's hypothesis, and so its histogram.
    about = [(d.name, d.metadata.sqrt_s, d.metadata.neutralino_mass) for d in datasets]
    sums = about, [*map(fingerprint, datasets)], selection, versions()
    limits = [dataset.metadata for dataset in datasets], statistics
    state = [hashlib.sha256(repr(part).encode()).hexdigest() for part in (sums, limits)]
    finished = (folder / _STATE).is_file() and is_whole(folder)
    before = (folder / _STATE).read_text(encoding="ascii").split() if finished else []
    if before != state:
        same_sums = before[:1] == state[:1]
        analysis = from_sums(Stored.read(folder)) if same_sums else from_events()
        with staged(folder, expected=[output.SUMMARY], last=output.SUMMARY) as staging:
            output.write_results(staging, analysis)
            (staging / _STATE).write_text("\n".join(state), encoding="ascii")
        log("limits set again" if same_sums else "events read")
    return json.loads((folder / output.SUMMARY).read_bytes())
