"""Makes a function of arrays alone out of one whose arguments and results also hold Refs or other objects."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.tree_util import keystr


@dataclass(frozen=True)
class Staged:
    jaxpr: Any
    # One for each input of the jaxpr, and one name for each output.
    args: Sequence[Any]
    output_names: Sequence[str]


def staged(fn: Callable[..., Any], args: Sequence[Any]) -> Staged:
    """Python's numbers are traced, as by `jax.jit`, unless the program looks to be one for a filtered jit."""
    leaves = jax.tree.leaves(args)
    if all(is_array(leaf) or _is_number(leaf) for leaf in leaves):
        try:
            return _with_refs_inside(_staged(fn, args, traces_numbers=True))
        except Exception:
            if all(map(is_array, leaves)):
                raise
    return _with_refs_inside(_staged(fn, args, traces_numbers=False))


def is_array(leaf: Any) -> bool:
    if isinstance(leaf, np.ndarray | np.generic):
        return leaf.dtype.kind not in "OSU"
    # A Ref is a `jax.Ref` only once it is concrete, and its tracer a `jax.Array` in some releases.
    return isinstance(leaf, jax.Array | jax.Ref | jax.core.Tracer)


def _is_number(leaf: Any) -> bool:
    return isinstance(leaf, int | float | complex)


def _is_ref(leaf: Any) -> bool:
    return is_array(leaf) and isinstance(jax.typeof(leaf), jax.ref.AbstractRef)


def _read(leaf: Any) -> Any:
    return leaf[...] if _is_ref(leaf) else leaf


def _staged(fn: Callable[..., Any], args: Sequence[Any], *, traces_numbers: bool) -> Staged:
    """Each call makes its own Refs, so that none sees what another wrote. Their last values are outputs."""
    paths, leaves = zip(*pairs, strict=True) if (pairs := jax.tree.leaves_with_path(args)) else ((), ())
    names: list[str] = []

    def is_traced(leaf: Any) -> bool:
        return is_array(leaf) or (traces_numbers and _is_number(leaf))

    places = [place for place, leaf in enumerate(leaves) if is_traced(leaf)]
    refs = [place for place in places if _is_ref(leaves[place])]

    def of_arrays(*arrays: Any) -> list[Any]:
        given = list(leaves)
        for place, array in zip(places, arrays, strict=True):
            given[place] = jax.new_ref(array) if place in refs else array
        result = fn(*jax.tree.unflatten(jax.tree.structure(args), given))
        outputs = [
            (f"output{keystr(path)}", x) for path, x in jax.tree.leaves_with_path(result) if is_traced(x)
        ]
        outputs += [(f"args{keystr(paths[place])} afterwards", given[place]) for place in refs]
        names[:] = [name for name, _ in outputs]
        return [_read(output) for _, output in outputs]

    arrays = [_read(leaves[place]) for place in places]
    return Staged(_jaxpr(of_arrays, arrays), arrays, names)


def _with_refs_inside(program: Staged) -> Staged:
    """The same for the Refs that the function closes over."""
    closed = program.jaxpr
    first = {place: const[...] for place, const in enumerate(closed.consts) if isinstance(const, jax.Ref)}
    if not first:
        return program

    def of_arrays(*arrays: Any) -> list[Any]:
        refs = {place: jax.new_ref(value) for place, value in first.items()}
        consts = [refs.get(place, const) for place, const in enumerate(closed.consts)]
        return [*jax.core.eval_jaxpr(closed.jaxpr, consts, *arrays), *(ref[...] for ref in refs.values())]

    names = [f"closed-over Ref {number} afterwards" for number in range(1, len(first) + 1)]
    return Staged(_jaxpr(of_arrays, program.args), program.args, [*program.output_names, *names])


def _jaxpr(fn: Callable[..., Any], args: Sequence[Any]) -> Any:
    """With JAX's high-level primitives, such as that of searchsorted, expanded as they are for a compiler."""
    return jax.jit(fn).trace(*args).lojax.jaxpr
