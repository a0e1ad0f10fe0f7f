"""Named processes, from a text such as `gluino:1000..2000/200:50,100`."""

import inspect
import itertools
import math
from collections.abc import Callable
from decimal import Decimal, InvalidOperation

from coffea_recast.simulation import diboson, susy
from coffea_recast.simulation.sources import Process
from coffea_recast.taggers.errors import InputError, suggest

_MOST_POINTS = 10_000

# The parameters after `name` are the fields of the text, in order.
PROCESSES: dict[str, Callable[..., Process]] = {
    recipe.__name__.replace("_", "-"): recipe
    for recipe in (
        *(susy.gluino, susy.neutralino_jet, susy.qcd_jet, susy.qcd, susy.multijet),
        *(diboson.ggf, diboson.vbf, diboson.wprime, diboson.zprime, diboson.graviton),
        *(diboson.wjets, diboson.zjets, diboson.ttbar, diboson.diboson),
    )
}


def usage(kind: str) -> str:
    """Return a process's fields.

    Example:
        >>> usage("vbf")
        'vbf:MASS[:CHANNEL=llqq]'
    """
    return kind + "".join(
        f":{field.name.upper()}"
        if field.default is field.empty
        else f"[:{field.name.upper()}={_spell(field.default)}]"
        for field in _fields(kind)
    )


def named(text: str) -> list[Process]:
    """Return a process for each combination of the fields' values.

    Example:
        >>> [process.name for process in named("gluino:1000..1200/200:50,100")]
        ['gluino_1000_50', 'gluino_1000_100', 'gluino_1200_50', 'gluino_1200_100']
    """
    kind, *given = text.split(":")
    if kind not in PROCESSES:
        hint = suggest(kind, PROCESSES) or f" (processes: {', '.join(PROCESSES)})"
        raise InputError(f"{text!r} is neither a file nor a known process{hint}")
    fields = _fields(kind)
    if not sum(field.default is field.empty for field in fields) <= len(given) <= len(fields):
        raise InputError(f"{text!r} does not fit {usage(kind)}")
    choices = [
        [
            v
            for item in entry.split(",")
            for v in (_numbers(item) if f.annotation is float else [item])
        ]
        for f, entry in zip(fields, given, strict=False)
    ]
    _check_size(text, math.prod(map(len, choices)))
    processes = []
    for values in itertools.product(*choices):
        words = [kind, *map(_spell, values)]
        try:
            processes.append(PROCESSES[kind]("_".join(words), *values))
        except InputError as error:
            raise InputError(f"{':'.join(words)}: {error}") from None
    return processes


def _check_size(text: str, points: int) -> None:
    if points > _MOST_POINTS:
        raise InputError(f"{text!r} has {points} points, and the limit is {_MOST_POINTS}")


def _fields(kind: str) -> list[inspect.Parameter]:
    return list(inspect.signature(PROCESSES[kind]).parameters.values())[1:]


def _spell(value: float | str) -> str:
    return str(value).removesuffix(".0")


def _numbers(text: str) -> list[float] | list[str]:
    """Return the one number, or those of FIRST..LAST/STEP."""
    span, slash, step_text = text.partition("/")
    first_text, dots, last_text = span.partition("..")
    try:
        parts = (first_text, last_text, step_text) if dots or slash else (text, text, "1")
        first, last, step = map(Decimal, parts)  # decimal, so that steps of 0.1 reach LAST
        if not (0 < float(first) <= float(last) < math.inf and 0 < float(step) < math.inf):
            raise InvalidOperation
        steps = int((last - first) // step)
    except InvalidOperation, ValueError:
        raise InputError(f"{text!r} is neither a positive number nor FIRST..LAST/STEP") from None
    _check_size(text, steps + 1)
    return [float(first + i * step) for i in range(steps + 1)]
