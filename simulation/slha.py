"""SLHA spectra: parsed, validated, and written again in a form that Pythia reads in full.

Pythia reads a number up to its first unexpected character and skips lines that it cannot parse,
so it never gets a user's own text.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

from coffea_recast.taggers.errors import InputError

# Other blocks hold program output or parameters of other generators, often as free text.
_PYTHIA_BLOCKS = re.compile(
    r"MASS|QNUMBERS|MODSEL|SMINPUTS|ALPHA|GAUGE|"
    r"(IM)?(MINPAR|EXTPAR|MSOFT|NMSSMRUN|[YAT][UDE]|MS[QUDLE]2|VCKM|UPMNS|RV\w+|\w+MIX)"
)
_INDEX_COUNTS = {"MASS": 1, "MODSEL": 1, "QNUMBERS": 1}
# Fortran writes D for E, and omits the letter before a three-digit exponent.
_NUMBER = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+))(?:[ED]([+-]?\d+)|([+-]\d{3}))?", re.IGNORECASE)
_MAX_DAUGHTERS = 8
_LIGHTER_STOP = 1000006
_RPV_COUPLINGS = re.compile(r"RV(LAM|KAPPA|SNVEV)")
_SFERMION_MIXING = {"USQMIX": 6, "DSQMIX": 6, "SELMIX": 6, "SNUMIX": 3}  # matrix dimensions
_MODSEL_RPV = 4


class Block(NamedTuple):
    """A block's entries by their indices."""

    name: str
    scale: float | None
    entries: dict[tuple[int, ...], float]


class QuantumNumbers(NamedTuple):
    """A QNUMBERS block."""

    name: str
    three_charge: float
    spin_states: int
    color_dimension: int
    has_antiparticle: bool


class DecayTable(NamedTuple):
    """A DECAY block. A negative branching fraction marks a channel that is switched off."""

    width: float | None
    """In GeV. None stands for MadGraph's `auto`."""
    channels: list[tuple[float, tuple[int, ...]]]


class CrossSection(NamedTuple):
    """A line of an XSECTION block."""

    sqrt_s: float
    beams: tuple[int, ...]
    final_state: tuple[int, ...]
    qcd_order: int
    electroweak_order: int
    scale_factors: tuple[float, float]
    xsec_pb: float


@dataclass
class Spectrum:
    """The content of an SLHA file, without the blocks that Pythia does not use."""

    blocks: list[Block] = field(default_factory=list)
    quantum_numbers: dict[int, QuantumNumbers] = field(default_factory=dict)
    decays: dict[int, DecayTable] = field(default_factory=dict)
    cross_sections: list[CrossSection] = field(default_factory=list)

    def get_entries(self, name: str) -> dict[int, float]:
        """Return the entries of a block with one index."""
        blocks = (block for block in self.blocks if block.name == name)
        return {key[0]: value for block in blocks for key, value in block.entries.items()}

    @property
    def masses(self) -> dict[int, float]:
        """The pole masses by PDG id, without the sign that a neutralino's may have."""
        return {abs(pdg_id): abs(mass) for pdg_id, mass in self.get_entries("MASS").items()}

    @property
    def violates_r_parity(self) -> bool:
        """Whether MODSEL or a nonzero coupling says so."""
        return bool(self.get_entries("MODSEL").get(_MODSEL_RPV)) or any(
            _RPV_COUPLINGS.match(block.name) and any(block.entries.values())
            for block in self.blocks
        )

    def enable_susy(self) -> Self:
        """Return the spectrum with a MODSEL block if it has superpartners. MadGraph writes none.

        Without one, Pythia has no SUSY process.
        """
        if self.get_entries("MODSEL") or not any(map(is_sparticle, self.masses)):
            return self
        modsel = Block("MODSEL", None, {(1,): 0, (_MODSEL_RPV,): int(self.violates_r_parity)})
        return replace(self, blocks=[modsel, *map(_complete_mixing, self.blocks)])

    def format(self) -> str:
        """Return SLHA text."""
        lines = []
        for name, scale, entries in self.blocks:
            lines.append(f"BLOCK {name}" if scale is None else f"BLOCK {name} Q= {scale}")
            lines += [_format_row(*key, value) for key, value in entries.items()]
        for pdg_id, (name, *values) in self.quantum_numbers.items():
            lines.append(f"BLOCK QNUMBERS {pdg_id} # {name}")
            lines += [_format_row(index, value) for index, value in enumerate(values, 1)]
        for pdg_id, (width, channels) in self.decays.items():
            if width is not None:
                lines.append(f"DECAY {pdg_id} {width}")
                lines += [_format_row(fraction, len(ids), *ids) for fraction, ids in channels]
        return "".join(f"{line}\n" for line in lines)


def _complete_mixing(block: Block) -> Block:
    """Return a sfermion mixing matrix with its unmixed states, which MadGraph may leave out."""
    if block.name not in _SFERMION_MIXING:
        return block
    listed = {index for key in block.entries for index in key}
    unmixed = {(i, i): 1.0 for i in range(1, _SFERMION_MIXING[block.name] + 1) if i not in listed}
    return block._replace(entries=block.entries | unmixed)


def _format_row(*values: float) -> str:
    return "".join(f" {float(value)!r}".removesuffix(".0") for value in values)


def is_sparticle(pdg_id: int) -> bool:
    """Return whether the id is one that SLHA assigns to a superpartner."""
    return abs(pdg_id) // 100 in (10_000, 20_000)


class _Line(NamedTuple):
    number: int
    words: list[str]
    comment: str


def parse_spectrum(text: str, source_name: str) -> Spectrum:
    """Return the spectrum in `text`, or raise InputError for the first invalid line."""
    spectrum = Spectrum()
    try:
        for heading, rows in _split_blocks(text):
            keyword = heading.words[0].upper()
            name = heading.words[1].upper()
            if keyword == "DECAY":
                _add_decay_table(spectrum, heading, rows)
            elif keyword == "XSECTION":
                spectrum.cross_sections += [_parse_cross_section(heading, row) for row in rows]
            elif keyword == "BLOCK" and name == "QNUMBERS":
                spectrum.quantum_numbers[abs(_parse_integer(heading, 2))] = _parse_quantum_numbers(
                    heading, rows
                )
            elif keyword == "BLOCK" and _PYTHIA_BLOCKS.fullmatch(name):
                _add_block(spectrum, heading, rows)
    except InputError as error:
        raise InputError(f"{source_name}, {error}") from None
    return spectrum


def _split_blocks(text: str) -> Iterator[tuple[_Line, list[_Line]]]:
    """Yield each heading with its data lines."""
    blocks: list[tuple[_Line, list[_Line]]] = []
    for number, line_text in enumerate(text.splitlines(), 1):
        content, _, comment = line_text.partition("#")
        line = _Line(number, content.split(), comment.strip())
        if not line.words or line.words[0].startswith(("<", "]]>")):  # XML around the blocks
            continue
        if line.words[0].upper() in ("BLOCK", "DECAY", "DECAY1L", "XSECTION"):
            if len(line.words) == 1:
                raise _make_error(line, "the heading is incomplete")
            blocks.append((line, []))
        elif blocks:
            blocks[-1][1].append(line)
    yield from blocks


def _make_error(line: _Line, problem: str) -> InputError:
    return InputError(f"line {line.number} ({' '.join(line.words)!r}): {problem}")


def _parse_number(line: _Line, index: int) -> float:
    if index >= len(line.words):
        raise _make_error(line, "a number is missing")
    if match := _NUMBER.fullmatch(line.words[index]):
        value = float(f"{match[1]}e{match[2] or match[3] or 0}")
        if math.isfinite(value):
            return value
    raise _make_error(line, f"{line.words[index]!r} is not a finite number")


def _parse_integer(line: _Line, index: int) -> int:
    value = _parse_number(line, index)
    if not value.is_integer():
        raise _make_error(line, f"{line.words[index]!r} is not an integer")
    return int(value)


def _parse_integers(line: _Line, start: int, stop: int) -> tuple[int, ...]:
    return tuple(_parse_integer(line, index) for index in range(start, stop))


def _parse_entries(
    name: str, rows: list[_Line], entries: dict[tuple[int, ...], float]
) -> dict[tuple[int, ...], float]:
    """Add the rows to `entries`, and return them."""
    for row in rows:
        index_count = _INDEX_COUNTS.get(name, len(rows[0].words) - 1)
        if len(row.words) != index_count + 1:
            raise _make_error(row, f"expected {index_count + 1} numbers in block {name}")
        value = _parse_number(row, index_count)
        if entries.setdefault(_parse_integers(row, 0, index_count), value) != value:
            raise _make_error(row, f"block {name} already has another value for this entry")
    return entries


def _add_block(spectrum: Spectrum, heading: _Line, rows: list[_Line]) -> None:
    name = heading.words[1].upper()
    scale_text = re.search(r"(?i)Q\s*=\s*(\S+)", " ".join(heading.words[2:]))
    scale = _parse_number(heading._replace(words=[scale_text[1]]), 0) if scale_text else None
    block = next((block for block in spectrum.blocks if block[:2] == (name, scale)), None)
    if block is None:
        block = Block(name, scale, {})
        spectrum.blocks.append(block)
    _parse_entries(name, rows, block.entries)


def _parse_quantum_numbers(heading: _Line, rows: list[_Line]) -> QuantumNumbers:
    entries = _parse_entries("QNUMBERS", rows, {})
    if not {(1,), (2,), (3,)} <= entries.keys():
        raise _make_error(heading, "the charge (1), spin (2) and colour (3) are all required")
    name = re.sub(r"[^\w~+'-]", "", heading.comment.partition(" ")[0]) or heading.words[2]
    has_antiparticle = bool(entries.get((4,), 1))
    return QuantumNumbers(name, entries[1,], int(entries[2,]), int(entries[3,]), has_antiparticle)


def _add_decay_table(spectrum: Spectrum, heading: _Line, rows: list[_Line]) -> None:
    pdg_id = _parse_integer(heading, 1)
    is_automatic = heading.words[-1].lower().startswith("auto")
    if len(heading.words) > 3:
        raise _make_error(heading, "expected a PDG id and a width")
    table = DecayTable(None if is_automatic else abs(_parse_number(heading, 2)), [])
    for row in rows:
        fraction = _parse_number(row, 0)
        daughter_count = _parse_integer(row, 1)
        # SPheno writes a count of 2 for the three-body decay of a top squark.
        if pdg_id == _LIGHTER_STOP and (daughter_count, len(row.words)) == (2, 5):
            daughter_count = 3
        if len(row.words) != 2 + daughter_count or not 2 <= daughter_count <= _MAX_DAUGHTERS:
            problem = f"expected a branching fraction, a count of 2 to {_MAX_DAUGHTERS}"
            raise _make_error(row, f"{problem}, and that many PDG ids")
        table.channels.append((fraction, _parse_integers(row, 2, len(row.words))))
    if pdg_id < 0:
        # Pythia derives an antiparticle's table from the particle's, by charge conjugation.
        if -pdg_id not in spectrum.decays:
            raise _make_error(heading, "expected the decay table of the positive PDG id first")
    elif spectrum.decays.setdefault(pdg_id, table) != table:
        raise _make_error(heading, "this particle already has another decay table")


def _parse_cross_section(heading: _Line, row: _Line) -> CrossSection:
    final_state = _parse_integers(heading, 5, 5 + _parse_integer(heading, 4))
    return CrossSection(
        sqrt_s=_parse_number(heading, 1),
        beams=_parse_integers(heading, 2, 4),
        final_state=final_state,
        qcd_order=_parse_integer(row, 1),
        electroweak_order=_parse_integer(row, 2),
        scale_factors=(_parse_number(row, 3), _parse_number(row, 4)),
        xsec_pb=_parse_number(row, 6),
    )
