"""Folds whose operator is a jaxpr of the program's own."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from jax_conformance.harness.model import dtypes
from jax_conformance.harness.model.comparators import Comparator, Exact, Within
from jax_conformance.harness.semantics.registry import KEY
from jax_conformance.harness.semantics.rule import Combiner, Rule, Unjudged
from jax_conformance.harness.semantics.rules.elements import left_open, native, same
from jax_conformance.harness.semantics.rules.folds import UFUNCS, Fold, identity, reduce_axes

# By the name of the primitive.
OPERATORS = {"add": "sum", "mul": "prod"} | {op: op for op in ("max", "min", "and", "or", "xor")}
_NEVER_ROUND = {
    *("max", "min", "select_n", "clamp", "neg", "abs", "sign", "is_finite", "copy", "stop_gradient"),
    *("and", "or", "xor", "not", "eq", "ne", "lt", "le", "gt", "ge"),
}
_PROBE = np.array([0, 0, 1, 1, 2, 3, 5, 6, 7, 3, 4]), np.array([0, 1, 0, 1, 3, 2, 6, 3, 5, 7, 4])

# `windows(x, fill, **params)` has the axes of a result, and then those that are folded into each element.
Windows = Callable[..., tuple[np.ndarray, tuple[int, ...]]]


def recognise(
    combiner: Combiner, types: Sequence[str], known: Mapping[str, np.ufunc] | None = None
) -> list[str] | None:
    """The primitive that combines each pair of operands, if that is all that the combiner does.

    Its name is not enough: `3 * a` is one `mul` too. So the combiner is tried on a few values.
    """
    known = known or {name: UFUNCS[op] for name, op in OPERATORS.items()}
    if len(combiner.primitives) != len(types) or not known.keys() >= set(combiner.primitives) or KEY in types:
        return None
    lefts, rights = (
        [dtypes.widen(np.roll(side, i).astype(t)) for i, t in enumerate(types)] for side in _PROBE
    )

    def gives(name: str, a: np.ndarray, b: np.ndarray, result: np.ndarray) -> bool:
        if dtypes.is_inexact(a.dtype) and name in ("and", "or", "xor"):
            return False
        return bool(np.all(known[name](native(a), native(b)).astype(result.dtype) == result))

    found = [
        next((name for name in combiner.primitives if gives(name, *each)), "")
        for each in zip(lefts, rights, combiner.apply(*lefts, *rights), strict=True)
    ]
    return found if all(found) else None


def may_round(combiner: Combiner, types: Sequence[str]) -> bool:
    if any(each != KEY and dtypes.is_inexact(each) for each in types):
        return not set(combiner.primitives) <= _NEVER_ROUND
    return "convert_element_type" in combiner.primitives


def unknown_error(*args: np.ndarray) -> Any:
    raise Unjudged("its operator rounds, by an amount that is not known")


def bound_of_unknown(combiner: Combiner, types: Sequence[str]) -> Comparator:
    """It raises only when it is used, so that the interpreter can still have the reference."""
    return Within(unknown_error) if may_round(combiner, types) else Exact(signed_zero=False)


def _pairwise(combiner: Combiner, rows: Sequence[np.ndarray], starts: Sequence[np.ndarray]) -> Sequence[Any]:
    """Folds the last axis, neighbour with neighbour."""
    firsts = [np.broadcast_to(start, (*x.shape[:-1], 1)) for x, start in zip(rows, starts, strict=True)]
    rows = [np.concatenate(pair, -1) for pair in zip(firsts, rows, strict=True)]
    while (length := rows[0].shape[-1]) > 1:
        even = length - length % 2
        pairs = combiner.apply(*(x[..., 0:even:2] for x in rows), *(x[..., 1:even:2] for x in rows))
        rows = [np.concatenate([pair, x[..., even:]], -1) for pair, x in zip(pairs, rows, strict=True)]
    return [x[..., 0] for x in rows]


def _by_combiner(windows: Windows, combiner: Combiner, types: Sequence[str], args: Any) -> list[np.ndarray]:
    rows, starts = [], args[len(types) :]
    for x, start in zip(args, starts, strict=False):
        seen, axes = windows(x, start)
        kept = [length for axis, length in enumerate(seen.shape) if axis not in axes]
        seen = np.moveaxis(seen, axes, range(len(kept), seen.ndim))
        rows.append(seen.reshape(*kept, int(np.prod(seen.shape[len(kept) :]))))
    results = _pairwise(combiner, rows, starts)
    if may_round(combiner, types):
        return list(results)
    # A backend may take any order, and use the initial value any number of times.
    others = combiner.apply(*_pairwise(combiner, [x[..., ::-1] for x in rows], starts), *starts)
    differs = ~np.all(list(map(same, results, others)), axis=0)
    # A comparison does not order a NaN, and may flush a subnormal that a selection then keeps.
    for x, dtype in zip(rows, types, strict=True):
        if dtype != KEY and dtypes.is_inexact(dtype):
            differs = differs | ~((np.abs(x) >= dtypes.tiny(dtype)) | (x == 0)).all(axis=-1)
    return [left_open(result, differs) for result in results]


def reduction_rule(windows: Windows) -> Rule:
    """For `reduce` and `reduce_window`, whose operands are some arrays and then an initial value for each."""

    def one(position: int, op: str, *args: np.ndarray, **params: Any) -> np.ndarray:
        x = args[position]
        seen, axes = windows(x, identity(op, x.dtype), **params)
        return reduce_axes(op, seen, axes=axes)

    def folds(jaxpr: Combiner, operand_dtypes: Sequence[str], **params: Any) -> list[Fold]:
        """One for each result, or none if the operator is not a known one."""
        names = recognise(jaxpr, _of_results(operand_dtypes)) or ()
        return [
            Fold(OPERATORS[name], partial(one, i, **params), operand_dtypes[i], operands=(i,))
            for i, name in enumerate(names)
        ]

    def reference(*args: np.ndarray, **params: Any) -> Any:
        types = _of_results(params["operand_dtypes"])
        results = [
            _with_start(fold.op, fold.apply(fold.op, *args), start)
            for fold, start in zip(folds(**params), args[len(types) :], strict=False)
        ] or _by_combiner(partial(windows, **params), params["jaxpr"], types, args)
        return results if len(results) > 1 else results[0]

    def bound(**params: Any) -> Any:
        bounds = [fold.bound() for fold in folds(**params)]
        return bounds or bound_of_unknown(params["jaxpr"], _of_results(params["operand_dtypes"]))

    def noise(*args: np.ndarray, **params: Any) -> Any:
        """The results have one shape, and share the largest noise of any."""
        if sizes := [fold.noise(*args) for fold in folds(**params)]:
            return reduce(np.maximum, sizes)
        return unknown_error() if may_round(params["jaxpr"], _of_results(params["operand_dtypes"])) else 0.0

    return Rule(reference, bound, noise=noise)


def _of_results(operand_dtypes: Sequence[str]) -> Sequence[str]:
    return operand_dtypes[: len(operand_dtypes) // 2]


def _with_start(op: str, result: np.ndarray, start: np.ndarray) -> np.ndarray:
    """A backend may use the initial value any number of times."""
    if start == identity(op, start.dtype):
        return result
    combined = np.asarray(UFUNCS[op](native(result), native(start))).astype(result.dtype)
    return left_open(combined, op in ("sum", "prod", "xor"))
