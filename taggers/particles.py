"""From a user's nested array of particles to flat columns for a kernel, and back."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import awkward as ak
import numpy as np
import vector
from numpy.typing import DTypeLike

from coffea_recast.taggers.compiled import Bools, Floats, Ints
from coffea_recast.taggers.errors import BadValuesError, InputError
from coffea_recast.taggers.partitions import is_lazy, on_partitions
from coffea_recast.taggers.recombination import MAX_PARTICLES

CHARGE = ("charge", "Charge")  # the second as DelphesSchema spells it
_MASS_OR_ENERGY = ("mass", "Mass", "m", "M", "energy", "e", "E", "tau")
# Each way to spell a momentum, with its third and fourth components. Beside pt, `t` is a time.
_COORDINATES = {
    ("pt", "phi"): (("eta", "pz", "theta"), _MASS_OR_ENERGY),
    ("px", "py"): (("pz", "eta", "theta"), _MASS_OR_ENERGY),
    ("rho", "phi"): (("eta", "z", "theta"), (*_MASS_OR_ENERGY, "t")),
    ("x", "y"): (("z", "eta", "theta"), (*_MASS_OR_ENERGY, "t")),
}
_POLAR = ("pt", "eta", "phi", "mass")
_MAX_ETA = 300.0  # cosh(eta)^2 must stay finite


class Momenta(NamedTuple):
    """Lists of particles: list i has the rows from offsets[i] to offsets[i + 1]."""

    offsets: Ints
    pt: Floats
    eta: Floats
    phi: Floats
    mass: Floats

    def occupied(self) -> Ints:
        """Return the lists that hold more than padding, which has no pT."""
        return np.flatnonzero(np.diff(np.searchsorted(np.flatnonzero(self.pt), self.offsets)))


def map_lists(
    function: Callable[[ak.Array], Any], particles: ak.Array, *, all_fields: bool = False
) -> ak.Array:
    """Apply `function` to all innermost lists at once, and nest its results as they were nested.

    `function` gets a two-dimensional array and returns one entry per list. It sees neither missing
    particles nor lists that were masked or sliced away. A missing list stays missing. Unless it
    wants `all_fields`, only the momenta and the charge are read.
    """
    particles = as_lists(particles) if all_fields else slimmed(particles)
    return on_partitions(functools.partial(_map_lists, function), particles)


def slimmed(particles: Any) -> ak.Array:
    """Return `as_lists`, with no fields but the momenta and the charge."""
    particles = as_lists(particles)
    if not particles.fields:
        return particles
    charge = [name for name in CHARGE if name in particles.fields]
    return particles[[*_coordinates(particles.fields), *charge[:1]]]


def has_mass(particles: ak.Array) -> bool:
    """Tell whether the records have a mass or an energy."""
    return len(_coordinates(particles.fields)) == len(_POLAR)


def as_lists(particles: Any) -> ak.Array:
    """Return lists of records, also for a record of lists and for `vector`'s NumPy arrays."""
    if isinstance(particles, np.ndarray):
        particles = ak.from_numpy(particles.view(np.ndarray), regulararray=True)
    is_array = isinstance(particles, ak.Array) or is_lazy(particles)
    if is_array and particles.ndim < particles.layout.minmax_depth[0]:
        columns = {name: particles[name] for name in particles.fields}
        particles = ak.zip(columns, depth_limit=particles.layout.minmax_depth[0])
    if not is_array or particles.ndim < 2:
        given = str(particles.type)[:80] if is_array else type(particles).__name__
        raise InputError(
            f"the nesting is wrong: pass an awkward array with a list of particles per "
            f"entry, not {given}"
        )
    return particles


def _map_lists(function: Callable[[ak.Array], Any], particles: ak.Array) -> ak.Array:
    behavior = {**vector.backends.awkward.behavior, **(particles.behavior or {})}
    layout = _descend(function, particles, particles.layout)
    return ak.Array(layout, behavior=behavior, attrs=particles.attrs)


def _descend(function: Callable[[ak.Array], Any], particles: ak.Array, layout: Any) -> Any:
    # As a closure that calls itself, it would keep the particles until a garbage collection.
    descend = functools.partial(_descend, function, particles)
    if layout.is_option:
        present = layout.mask_as_bool(valid_when=True)
        index = ak.index.Index64(np.where(present, np.cumsum(present) - 1, -1))
        return ak.contents.IndexedOptionArray.simplified(index, descend(layout.project()))
    if layout.is_indexed:
        return descend(layout.project())
    if layout.is_union:
        raise InputError(f"give all lists of particles the same fields, not {particles.type}")
    lists = layout.to_ListOffsetArray64(True)
    content = lists.content[: lists.offsets[-1]]
    if layout.purelist_depth > 2:
        return ak.contents.ListOffsetArray(lists.offsets, descend(content))
    innermost = ak.Array(lists.copy(content=content), behavior=particles.behavior)
    return ak.to_layout(function(ak.drop_none(innermost) if content.is_option else innermost))


def get_finite_values(values: ak.Array, name: str, *, missing: float = np.nan) -> Any:
    """Return flat values as NumPy's, or raise BadValuesError naming `name` if one is not finite."""
    flat = np.ma.filled(ak.to_numpy(values), missing)
    if flat.dtype.kind == "f" and not np.isfinite(flat).all():
        raise BadValuesError(f"a particle's {name} is NaN or infinite: pass only finite values")
    return flat


def column(values: ak.Array, name: str, *, missing: float = np.nan) -> Floats:
    """Return one flat, finite column of particles' values."""
    flat = get_finite_values(values, name, missing=missing)
    return np.require(flat, np.result_type(flat, np.float32), ["C", "W"])


def _coordinates(fields: list[str]) -> list[str]:
    """Choose one set of coordinates among these fields."""
    for transverse, others in _COORDINATES.items():
        third, fourth = ([name for name in names if name in fields][:1] for names in others)
        if set(transverse) <= set(fields) and third:
            return [*transverse, *third, *fourth]
    raise InputError(f"the records need pt, eta and phi or px, py and pz, not {fields[:20]}")


def _polar(particles: ak.Array) -> dict[str, ak.Array]:
    """Return pt, eta, phi and any mass. If they are not stored, `vector` derives them."""
    if particles.layout.is_union:
        particles = ak.merge_union_of_records(particles, axis=0)
    names = _coordinates(particles.fields)
    columns = {"mass" if name == "Mass" else name: particles[name] for name in names}
    if columns.keys() <= set(_POLAR):
        return columns
    name, behavior = f"Momentum{len(columns)}D", vector.backends.awkward.behavior
    vectors = ak.zip(columns, depth_limit=1, with_name=name, behavior=behavior)
    return {field: getattr(vectors, field) for field in _POLAR[: len(columns)]}


def momenta(lists: ak.Array, min_dtype: DTypeLike = np.float32) -> Momenta:
    """Return the momenta of lists that `map_lists` hands out. Without a mass they are massless.

    Where lists are short, a `min_dtype` of float64 spares compiling each kernel for two types.
    """
    offsets = np.array(lists.layout.offsets)
    if offsets[-1] == 0:
        return Momenta(offsets, *np.empty((4, 0), min_dtype))
    if (longest := np.diff(offsets).max()) > MAX_PARTICLES:
        raise InputError(f"a list has {longest} particles, and the limit is {MAX_PARTICLES}")
    flat = _polar(ak.flatten(lists))
    pt, phi = column(flat["pt"], "pt"), column(flat["phi"], "phi")
    eta = column(
        flat["eta"] if pt.all() else np.where(pt == 0, pt, ak.to_numpy(flat["eta"])), "eta"
    )
    mass = column(flat["mass"], "mass", missing=0) if "mass" in flat else np.zeros_like(pt)
    if pt.min() < 0 or max(eta.max(), -eta.min()) > _MAX_ETA:
        raise BadValuesError(f"a particle has a negative pt, or an |eta| above {_MAX_ETA:g}")
    # One type for all four, so that each kernel is compiled twice at most.
    dtype = np.result_type(pt, eta, phi, mass, min_dtype)
    return Momenta(offsets, *(values.astype(dtype, copy=False) for values in (pt, eta, phi, mass)))


def offsets_of(counts: Ints | Bools) -> Ints:
    """Return where each list starts, and last where the final one ends."""
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])


def nest(content: Any, offsets: Ints) -> ak.Array:
    """Group a flat array into lists, without the checks that make `ak.unflatten` slow."""
    return ak.Array(ak.contents.ListOffsetArray(ak.index.Index64(offsets), ak.to_layout(content)))
