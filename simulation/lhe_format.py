"""The text of a Les Houches event file: its header, its <init> block and its events."""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from coffea_recast.taggers.errors import InputError

EVENT_END, FILE_END = b"</event>", b"</LesHouchesEvents>"

_INIT = re.compile(rb"(?m)^\s*<init(?:\s[^>]*)?>\s*(.*)\n((?s:.*?))</init>")
_EVENT = re.compile(rb"<event(\s[^>]*)?>([^<#]*)")
_TRIALS = re.compile(rb"""\b(?:trials|ntries)\s*=\s*['"]\s*([^'"\s]+)""")
_CLUSTERING_SCALE = re.compile(rb"""pt_clust_\d+\s*=\s*['"]\s*([^'"\s]+)""")
_SLHA = re.compile(rb"(?is)<slha(?:\s[^>]*)?>(.*?)</slha>")
_CARDS = re.compile(rb"(?is)<(slha|MG5ProcCard|MGRunCard)>.*?</\1>")
_PER_RUN_LINE = re.compile(rb"(?im)^(\s*(#|output\b).*|.*=\s*(iseed|nevents|run_tag)\b.*)$")
_EVENT_FIELD_COUNT, _PARTICLE_FIELD_COUNT = 6, 13
_STRATEGY_INDEX = 8  # of IDWTUP, in the first line of <init>


class LheParticle(NamedTuple):
    """The leading fields of a particle's line."""

    pdg_id: int
    status: int
    first_mother: int
    pt: float


class LheEvent(NamedTuple):
    """What the checks need from an event."""

    process_id: int
    weight: float
    scale: float
    particles: list[LheParticle]
    trial_count: float | None
    """How many phase-space points the generator tried for it."""
    clustering_scales: list[float]
    """MadGraph's, for MLM matching: one for each outgoing particle."""


@dataclass(frozen=True)
class LheHeader:
    """Everything before the first event."""

    path: Path
    text: bytes
    beams: tuple[float, ...]
    """Both PDG ids, then both energies."""
    strategy: int
    """IDWTUP, which says how to interpret the weights."""
    xsec_pb: float
    xsec_error_pb: float

    @property
    def sqrt_s(self) -> float:
        """The collision energy in GeV."""
        return 2 * math.sqrt(self.beams[2] * self.beams[3])

    @property
    def has_run_card(self) -> bool:
        """Whether MadGraph wrote the file."""
        return bool(re.search(rb"(?i)<MG(RunCard|5ProcCard)>", self.text))

    def get_run_card_value(self, key: str) -> str | None:
        """Return a value of MadGraph's run card, whose lines read `value = key`."""
        line = re.search(rb"(?im)^[ \t]*([^#\s=]+)[ \t]*=[ \t]*%s\b" % key.encode(), self.text)
        return line[1].strip(b"'\"").decode(errors="replace") if line else None

    def get_run_card_number(self, key: str, default: float = 0) -> float:
        """Return a number of MadGraph's run card, which may have a Fortran exponent."""
        value = self.get_run_card_value(key)
        return (
            _parse_number(value.lower().replace("d", "e").encode(), self.path) if value else default
        )

    def get_slha(self) -> str:
        """Return the embedded spectrum, after as many empty lines as precede it in the file."""
        match = _SLHA.search(self.text)
        if not match:
            return ""
        return "\n" * self.text.count(b"\n", 0, match.start(1)) + match[1].decode(errors="replace")

    def describe_process(self) -> str:
        """Return the beams and MadGraph's cards, without the lines that differ between runs."""
        cards = b"".join(card[0] for card in _CARDS.finditer(self.text))
        return repr((self.beams, _PER_RUN_LINE.sub(b"", cards).split()))

    def format_with_strategy(self, strategy: int) -> bytes:
        """Return the text with another IDWTUP."""
        init = _find_init(self.text, self.path)
        fields = init[1].split()
        fields[_STRATEGY_INDEX] = b"%d" % strategy
        return self.text[: init.start(1)] + b" ".join(fields) + self.text[init.end(1) :]


def parse_header(text: bytes, path: Path) -> LheHeader:
    """Return the header, with the cross sections of its processes added up."""
    init = _find_init(text, path)
    fields = [_parse_number(word, path) for word in init[1].split()[: _STRATEGY_INDEX + 2]]
    lines = [line.split() for line in init[2].splitlines() if line.strip()][: int(fields[-1])]
    rows = [[_parse_number(word, path) for word in line[:2]] for line in lines]
    xsec_pb = sum(row[0] for row in rows)
    error_pb = math.hypot(*(error for row in rows for error in row[1:]))
    return LheHeader(path, text, tuple(fields[:4]), int(fields[_STRATEGY_INDEX]), xsec_pb, error_pb)


def _find_init(text: bytes, path: Path) -> re.Match[bytes]:
    init = _INIT.search(text)
    if not init or len(init[1].split()) < _STRATEGY_INDEX + 2:
        raise InputError(f"{path} has no readable <init> block")
    return init


def find_event(text: bytes, path: Path) -> re.Match[bytes]:
    """Return the one event in a text that ends before an </event> tag."""
    matches = list(_EVENT.finditer(text, max(text.rfind(b"</init>"), 0)))
    if len(matches) != 1:
        raise InputError(f"{path} is damaged: its <event> and </event> tags do not pair up")
    return matches[0]


def parse_event(text: bytes, path: Path) -> LheEvent:
    """Return an event, if all its numbers are there. Pythia would skip it without a message."""
    match = find_event(text, path)
    words = match[2].split()
    particle_count = int(_parse_number(words[0], path)) if words else 0
    field_count = _EVENT_FIELD_COUNT + _PARTICLE_FIELD_COUNT * particle_count
    if len(words) < field_count:
        raise InputError(f"{path} is damaged: an event has fewer particles than it announces")
    fields = [_parse_number(word, path) for word in words[:field_count]]
    particles = []
    for start in range(_EVENT_FIELD_COUNT, field_count, _PARTICLE_FIELD_COUNT):
        pdg_id, status, mother, _, _, _, px, py = fields[start : start + 8]
        particles.append(LheParticle(int(pdg_id), int(status), int(mother), math.hypot(px, py)))
    trials = _TRIALS.search(match[1] or b"")
    scales = _CLUSTERING_SCALE.findall(text, match.end())
    return LheEvent(
        process_id=int(fields[1]),
        weight=fields[2],
        scale=fields[3],
        particles=particles,
        trial_count=_parse_number(trials[1], path) if trials else None,
        clustering_scales=[_parse_number(scale, path) for scale in scales],
    )


def _parse_number(word: bytes, path: Path) -> float:
    try:
        if math.isfinite(value := float(word)):
            return value
    except ValueError:
        pass
    raise InputError(f"{path} is damaged: {word.decode(errors='replace')!r} should be a number")
