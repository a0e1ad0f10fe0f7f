"""Pythia command files: parsed and validated line by line.

Pythia reads `1,200` as 1 and `on;` as off, and accepts settings that only a plugin acts on.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from coffea_recast.simulation import streams
from coffea_recast.simulation.pythia import apply_command, configured
from coffea_recast.simulation.slha import Spectrum, parse_spectrum
from coffea_recast.taggers.errors import InputError

_COMMAND = re.compile(r"([^\s=]+?)(?:\s*((?:FORCE|\+)?=)\s*|\s+)(.+)", re.IGNORECASE)
_COMMENT = re.compile(r"[!#].*|\s//.*")
_PARTICLE_PROPERTY = re.compile(r"(\d+):(?:\d+:)?(\w+)")
_REAL = r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?"
_VALUE_PATTERNS = {
    "on or off": r"on|off|true|false|yes|no|ok|0|1",
    "an integer": r"[+-]?\d+(\.0*)?",
    "a number": _REAL,
    "on, off or 0 to 3": r"on|off|true|false|yes|no|[0-3]",
}
_SETTING_TYPES = {
    "Flag": "on or off",
    "Mode": "an integer",
    "Parm": "a number",
    "Word": None,
    "FVec": "on or off",
    "MVec": "an integer",
    "PVec": "a number",
    "WVec": None,
}
_PROPERTY_TYPES = {
    r"onmode": "on, off or 0 to 3",
    r"is\w+|maydecay|do\w+|taucalc|varwidth": "on or off",
    r"m0|mwidth|mmin|mmax|tau0|bratio|rescalebr": "a number",
    r"\w+type|memode": "an integer",
}
_LIST_PROPERTIES = re.compile(r"(on|off)\w*if\w+|products|\w+channel|all|new")
# Pythia ignores whatever follows a value, which is harmless only if it is a plain comment.
_MEANINGFUL_SUFFIX = re.compile(r"[\d=]|\b[TMk]eV\b", re.IGNORECASE)

# These steer a main program's event loop and output, for which `simulate` has its own options.
_MAIN_PROGRAM = re.compile(r"(?i)(Main|Random|HepMC|HEPMCoutput|LHEFInputs|SysCalc):")
_MADGRAPH_ONLY = re.compile(r"(?i)(HEPMCoutput|LHEFInputs|SysCalc):")
_MADGRAPH_PLACEHOLDER = re.compile(
    r"(?i)(JetMatching|Merging):(qCut|nJetMax|TMS|Process) = (-1(\.0*)?|<set_by_user>)"
)
# MadGraph's main program applies the merging veto and weight itself. Here Pythia does.
_EXTERNAL_VETO = re.compile(r"(?i)JetMatching:doVeto|Merging:(applyVeto|includeWeightInXsection)")
# Settings that must keep their default, and why.
_UNSUPPORTED = {
    r"POWHEG:(MPI)?veto": (
        "needs a plugin that Pythia's Python package lacks: remove it, and set"
        " SpaceShower:pTmaxMatch and TimeShower:pTmaxMatch to 1"
    ),
    r"ResonanceDecayFilter:filter": (
        "needs a user hook, so it would be ignored: select decays with ID:onMode and ID:onIfAny"
    ),
    r"Init:plugins|Merging:(doUserMerging|runtimeAMCATNLOInterface)": (
        "needs a plugin, which simulate does not load"
    ),
    r"Merging:do(UMEPS|NL3|UNLOPS)\w+|Merging:doXSectionEstimate": (
        "makes only one term of a merged prediction: shower elsewhere, and give the HepMC file"
    ),
    _EXTERNAL_VETO.pattern.removeprefix("(?i)"): "would count jet multiplicities twice",
    r"ProcessLevel:all": "leaves no hard process to generate",
    r"Alpgen:file|Beams:(nSkipLHEFatInit|LHEFheader)": (
        "is not supported: give one complete LHE file as the input, and the commands with --pythia"
    ),
}
_LHE_FRAME_TYPE = 4
_NO_FILE = ("", "void", "none")


@dataclass(frozen=True)
class CommandFile:
    """A validated command file. `commands` have the form `name = value` and name no files."""

    commands: tuple[str, ...] = ()
    spectrum: Spectrum | None = None
    """From `SLHA:file`."""
    reads_lhe: bool = False
    lhe_path: Path | None = None
    is_madgraph_card: bool = False


def get_name(command: str) -> str:
    """Return the name of the setting or particle property that a command sets, in lower case."""
    return command.partition(" ")[0].lower()


def find_command(commands: Sequence[str], name_pattern: str) -> str | None:
    """Return the last command whose name matches the regular expression, in any case."""
    pattern = re.compile(name_pattern, re.IGNORECASE)
    return next((c for c in reversed(commands) if pattern.fullmatch(get_name(c))), None)


def changes_default(settings: Any, name: str) -> bool:
    """Return whether the setting exists and differs from its default."""
    kind = _get_setting_kind(settings, name)
    if kind is None:
        return False
    return bool(_get_value(settings, name) != getattr(settings, f"{kind.lower()}Default")(name))


def read_command_file(path: Path) -> CommandFile:
    """Return a file's commands, or raise InputError for the first invalid line."""
    lines = list(_split_lines(streams.read_text(path)))
    is_madgraph_card = any(_MADGRAPH_ONLY.match(line) for _, line in lines)
    if sum(line.lower().startswith("main:subrun") for _, line in lines) > 1:
        raise InputError(f"{path}: several subruns are not supported: give one file for each")
    pythia = configured([])
    commands = []
    values: dict[str, tuple[int, object]] = {}
    for number, line in lines:
        if _MAIN_PROGRAM.match(line) or (is_madgraph_card and _EXTERNAL_VETO.match(line)):
            continue
        try:
            command = _normalize_command(line, pythia.settings)
            if _MADGRAPH_PLACEHOLDER.fullmatch(command):
                continue
            apply_command(pythia, command)
            _validate_support(get_name(command), pythia.settings)
        except InputError as error:
            raise InputError(f"{path}, line {number} ({line!r}): {error}") from None
        commands.append(command)
        values[get_name(command)] = number, _get_value(pythia.settings, get_name(command))
    if find_command(commands, r"Tune:\w+"):
        for name, (number, value) in values.items():
            if not name.startswith("tune:") and _get_value(pythia.settings, name) != value:
                raise InputError(
                    f"{path}, line {number} ({dict(lines)[number]!r}): a later Tune: command"
                    " resets this setting: move the line below that command"
                )

    slha_path, lhe_path = (_get_path(commands, name, path) for name in ("SLHA:file", "Beams:LHEF"))
    reads_lhe = pythia.mode("Beams:frameType") >= _LHE_FRAME_TYPE
    file_names = ("slha:file", "beams:lhef", *(("beams:frametype",) if reads_lhe else ()))
    return CommandFile(
        commands=tuple(command for command in commands if get_name(command) not in file_names),
        spectrum=parse_spectrum(streams.read_text(slha_path), str(slha_path))
        if slha_path
        else None,
        reads_lhe=reads_lhe or lhe_path is not None,
        lhe_path=lhe_path,
        is_madgraph_card=is_madgraph_card,
    )


def _get_path(commands: Sequence[str], name: str, command_path: Path) -> Path | None:
    file_name = (find_command(commands, name) or "").partition("=")[2].strip()
    return None if file_name in _NO_FILE else command_path.parent / file_name


def _split_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield each command's line number and text, without comments and with lists on one line."""
    lines = enumerate(text.splitlines(), 1)
    for number, raw_line in lines:
        line = _COMMENT.sub("", raw_line).strip()
        if line.startswith("/*"):
            while "*/" not in raw_line:
                _, raw_line = next(lines, (0, "*/"))  # noqa: PLW2901
        # To Pythia a quoted command, as copied from a Python configuration, is a comment.
        elif re.match(r"""[^\W_]|["']\w+:\w""", line):
            while line.count("{") > line.count("}") and (continuation := next(lines, None)):
                line += _COMMENT.sub("", continuation[1]).strip()
            yield number, line


def _get_setting_kind(settings: Any, name: str) -> str | None:
    return next((kind for kind in _SETTING_TYPES if getattr(settings, f"is{kind}")(name)), None)


def _get_value(settings: Any, name: str) -> object:
    kind = _get_setting_kind(settings, name)
    return getattr(settings, kind.lower())(name) if kind else None


def _normalize_command(line: str, settings: Any) -> str:
    """Return the line as `name = value`, if Pythia would read its whole value."""
    match = _COMMAND.fullmatch(line)
    if not match or not line[0].isalnum():
        raise InputError("expected NAME = VALUE")
    name, value = match[1].replace("::", ":"), match[3]
    if name.lower() == "include":
        raise InputError("included files are not supported: give one plain file")
    kind = _get_setting_kind(settings, name)
    particle_property = _PARTICLE_PROPERTY.fullmatch(name)
    if particle_property:
        value = _normalize_property_value(particle_property[2].lower(), value)
    elif kind and value.lower() != "default":
        value = _normalize_setting_value(name, kind, value)
    return f"{name} {match[2] or '='} {value}"


def _normalize_setting_value(name: str, kind: str, value: str) -> str:
    expected = _SETTING_TYPES[kind]
    if expected is None:
        if name.lower() == "merging:process" and " " in value and not value.startswith("{"):
            raise InputError("Pythia reads only up to the first space: remove the spaces")
        return value
    if kind.endswith("Vec"):
        items = [item.strip() for item in value.strip("{}").split(",")]
        return "{" + ",".join(_parse_values(item, expected) for item in items if item) + "}"
    return _parse_values(value, expected)


def _normalize_property_value(property_name: str, value: str) -> str:
    if _LIST_PROPERTIES.fullmatch(property_name):
        words = value.split()
        name_count = 2 if property_name in ("all", "new") else 0  # the particle's and its antiname
        numbers = " ".join(words[name_count:])
        numbers = numbers and _parse_values(numbers, "a number", is_list=True)
        return " ".join([*words[:name_count], numbers])
    for pattern, expected in _PROPERTY_TYPES.items():
        if re.fullmatch(pattern, property_name):
            return _parse_values(value, expected)
    return value


def _parse_values(text: str, expected: str, *, is_list: bool = False) -> str:
    """Return the leading value of `text`, or all its leading values if `is_list`."""
    value = rf"(?:{_VALUE_PATTERNS[expected]})(?!\S)"
    match = re.match(rf"{value}(\s+{value})*" if is_list else value, text, re.IGNORECASE)
    if not match or _MEANINGFUL_SUFFIX.search(text, match.end()):
        raise InputError(
            f"expected {'numbers separated by spaces' if is_list else expected}, got {text!r}"
        )
    return match[0]


def _validate_support(name: str, settings: Any) -> None:
    for pattern, reason in _UNSUPPORTED.items():
        if re.fullmatch(pattern, name, re.IGNORECASE) and changes_default(settings, name):
            raise InputError(f"this setting {reason}")
