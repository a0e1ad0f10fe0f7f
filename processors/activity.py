"""An event's soft particles, which tell how it was simulated: pile-up multiplies them."""

import awkward as ak

SOFT_COUNTS = ("soft_tracks", "soft_neutrals")
_SOFT_PT = 2.0


def soft_counts(particles: ak.Array) -> dict[str, ak.Array]:
    """Count each event's charged and neutral particles below 2 GeV."""
    charge = particles["charge"][particles["pt"] < _SOFT_PT]
    counts = ak.sum(charge != 0, axis=1), ak.sum(charge == 0, axis=1)
    return dict(zip(SOFT_COUNTS, counts, strict=True))


def unlike(signal: dict[str, float], background: dict[str, float], *, factor: float) -> str | None:
    """Say why two samples cannot be compared, if their mean counts differ by over this factor."""
    for name in SOFT_COUNTS:
        ours, theirs = signal[name], background[name]
        if not theirs / factor <= ours <= theirs * factor:
            return (
                f"the signal has {ours:.0f} {name.replace('_', ' ')} per event and the background "
                f"{theirs:.0f}, so their pile-up, underlying event or detector differs: "
                "bring background files that are simulated as the signal is"
            )
    return None
