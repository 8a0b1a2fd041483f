"""Runs a StableHLO module by JAX's own primitives, so that tracing it turns a lowering back into a jaxpr.

An operation that is not here, such as a custom call, raises KeyError.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo as hlo

from jax_conformance.harness.semantics.rule import listed

# Those that take no attributes. The others of this kind have one name in both.
_RENAMED = {
    **{"subtract": "sub", "multiply": "mul", "divide": "div", "remainder": "rem", "power": "pow"},
    **{"negate": "neg", "maximum": "max", "minimum": "min", "sine": "sin", "cosine": "cos"},
    **{"exponential": "exp", "exponential_minus_one": "expm1", "log_plus_one": "log1p"},
    **{name: f"bitwise_{name}" for name in ("and", "or", "xor", "not")},
    **{"popcnt": "population_count", "count_leading_zeros": "clz", "next_after": "nextafter"},
}
_SAME = (
    *(
        "add",
        "abs",
        "sign",
        "floor",
        "ceil",
        "sqrt",
        "rsqrt",
        "cbrt",
        "log",
        "logistic",
        "tan",
        "tanh",
        "atan2",
    ),
    *("asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh", "square", "is_finite", "clamp"),
    *(
        "exp2",
        "log2",
        "fma",
        "polygamma",
        "zeta",
        "erf",
        "erfc",
        "erf_inv",
        "lgamma",
        "digamma",
        "real",
        "imag",
        "complex",
        "select",
    ),
    *("shift_left", "shift_right_logical", "shift_right_arithmetic"),
)
_SCATTERS = {
    **{
        "return": lax.scatter,
        "add": lax.scatter_add,
        "subtract": lax.scatter_sub,
        "multiply": lax.scatter_mul,
    },
    **{"minimum": lax.scatter_min, "maximum": lax.scatter_max, "or": lax.scatter_max, "and": lax.scatter_min},
}
_DTYPES = {"i1": "bool", "bf16": "bfloat16", "complex<f32>": "complex64", "complex<f64>": "complex128"}


def run_module(module: Any, *args: Any) -> list[Any]:
    with module.context:
        functions = {
            each.name.value: each for each in module.body.operations if isinstance(each.name, ir.StringAttr)
        }
        return _block(functions, {}, functions["main"].body, *args)


def _block(functions: Mapping[str, Any], outer: Mapping[Any, Any], region: Any, *args: Any) -> list[Any]:
    (block,) = region.blocks
    held, (*operations, last) = {**outer, **dict(zip(block.arguments, args, strict=True))}, block.operations
    for op in operations:
        operands, name = [held[each] for each in op.operands], _name(op)
        if name == "call":
            results = _block(functions, {}, functions[op.callee.value].body, *operands)
        elif name in _WITH_REGIONS:
            regions = [partial(_block, functions, held, each) for each in op.regions]
            results = _WITH_REGIONS[name](op, operands, *regions)
        elif name in _RENAMED or name in _SAME:
            results = getattr(lax, _RENAMED.get(name, name))(*operands)
        else:
            results = _OTHERS[name](op, *operands)
        held.update(zip(op.results, listed(results), strict=True))
    return [held[each] for each in last.operands]


def _name(op: Any) -> str:
    return str(op.operation.name.partition(".")[2])


def _dtype(op: Any) -> np.dtype:
    name = str(op.results[0].type.element_type)
    kind = name.rstrip("0123456789")
    return np.dtype(_DTYPES.get(name) or {"f": "float", "i": "int", "ui": "uint"}[kind] + name[len(kind) :])


def _shape(op: Any) -> tuple[int, ...]:
    return tuple(op.results[0].type.shape)


def _numbers(op: Any, *names: str) -> list[tuple[int, ...]]:
    return [tuple(op.attributes[name]) for name in names]


def _constant(op: Any) -> Any:
    if _dtype(op).kind == "c" and (parts := re.search(r"dense<\(([^,]*),([^)]*)\)>", str(op))):
        # MLIR's bindings give no complex value but as text.
        return lax.full(_shape(op), complex(*map(float, parts.groups())), _dtype(op))
    if not op.value.is_splat:
        return np.array(op.value).astype(_dtype(op))
    return lax.full(_shape(op), np.array(op.value.get_splat_value().value).astype(_dtype(op)))


def _compare(op: Any, x: Any, y: Any) -> Any:
    if "TOTALORDER" in str(op.compare_type):
        raise KeyError("a total order")
    return getattr(lax, hlo.ComparisonDirectionAttr(op.comparison_direction).value.lower())(x, y)


def _fields(numbers: Any, *names: str) -> list[tuple[int, ...]]:
    return [tuple(getattr(numbers, name)) for name in names]


def _dot(op: Any, x: Any, y: Any) -> Any:
    if "algorithm" in op.attributes:
        raise KeyError("an algorithm")
    numbers = hlo.DotDimensionNumbers(op.dot_dimension_numbers)
    summed, batch = (
        tuple(_fields(numbers, f"lhs_{kind}_dimensions", f"rhs_{kind}_dimensions"))
        for kind in ("contracting", "batching")
    )
    precision: Any = tuple(lax.Precision[hlo.PrecisionAttr(each).value] for each in op.precision_config or ())
    return lax.dot_general(x, y, (summed, batch), precision or None, _dtype(op))  # type: ignore[arg-type]


def _last_axis(indices: Any, numbers: Any) -> Any:
    """JAX always has each index vector there, and so has what it lowers."""
    if numbers.index_vector_dim != indices.ndim - 1:
        raise KeyError("index vectors along another axis")
    return indices


def _gather(op: Any, x: Any, indices: Any) -> Any:
    numbers = hlo.GatherDimensionNumbers(op.dimension_numbers)
    axes = lax.GatherDimensionNumbers(*_fields(numbers, *lax.GatherDimensionNumbers._fields))
    return lax.gather(x, _last_axis(indices, numbers), axes, tuple(op.slice_sizes), mode="clip")


def _scatter(op: Any, operands: Sequence[Any], _: Any) -> Any:
    (x, indices, updates), numbers = operands, hlo.ScatterDimensionNumbers(op.scatter_dimension_numbers)
    names = ("update_window_dims", "inserted_window_dims", "scattered_dims_to_operand_dims")
    axes = lax.ScatterDimensionNumbers(
        *_fields(numbers, *names, "input_batching_dims", "scatter_indices_batching_dims")
    )
    first, *rest = op.regions[0].blocks[0].operations
    if len(rest) > 1:
        raise KeyError("a combiner of several operations")
    return _SCATTERS[_name(first)](x, _last_axis(indices, numbers), updates, axes, mode="drop")


def _sort(op: Any, operands: Sequence[Any], _: Any) -> Any:
    """JAX's comparator reads its keys, which come first, and orders them upwards."""
    keys = sum(any(True for _ in each.uses) for each in op.regions[0].blocks[0].arguments) // 2
    return lax.sort(tuple(operands), op.dimension.value, bool(op.is_stable.value), keys)


def _reduce(op: Any, operands: Sequence[Any], combine: Callable[..., Any]) -> Any:
    arrays, starts = list(operands[: len(op.results)]), list(operands[len(op.results) :])
    return lax.reduce(arrays, starts, lambda xs, ys: combine(*xs, *ys), tuple(op.dimensions))


def _reduce_window(op: Any, operands: Sequence[Any], combine: Callable[..., Any]) -> Any:
    arrays, starts = list(operands[: len(op.results)]), list(operands[len(op.results) :])
    names, ones = (
        ("window_dimensions", "window_strides", "base_dilations", "window_dilations"),
        (1,) * arrays[0].ndim,
    )
    window, strides, *dilations = (tuple(op.attributes[x]) if x in op.attributes else ones for x in names)
    padding = (
        np.zeros((len(ones), 2), int)
        if op.padding is None
        else np.broadcast_to(np.array(op.padding), (len(ones), 2))
    )
    return lax.reduce_window(
        arrays, starts, lambda xs, ys: combine(*xs, *ys), window, strides, padding.tolist(), *dilations
    )


def _while(op: Any, operands: Sequence[Any], goes_on: Callable[..., Any], body: Callable[..., Any]) -> Any:
    return lax.while_loop(lambda xs: goes_on(*xs)[0], lambda xs: body(*xs), list(operands))


def _case(op: Any, operands: Sequence[Any], *branches: Callable[..., Any]) -> Any:
    # An index below zero takes the last branch too.
    return lax.switch(jnp.where(operands[0] < 0, len(branches), operands[0]), branches)


def _pad(op: Any, x: Any, value: Any) -> Any:
    widths = _numbers(op, "edge_padding_low", "edge_padding_high", "interior_padding")
    return lax.pad(x, value, list(zip(*widths, strict=True)))


_WITH_REGIONS: Mapping[str, Callable[..., Any]] = {
    "scatter": _scatter,
    "sort": _sort,
    "reduce": _reduce,
    "reduce_window": _reduce_window,
    "while": _while,
    "case": _case,
}
_OTHERS: Mapping[str, Callable[..., Any]] = {
    "constant": _constant,
    "compare": _compare,
    "dot_general": _dot,
    "gather": _gather,
    "pad": _pad,
    "iota": lambda op: lax.broadcasted_iota(_dtype(op), _shape(op), op.iota_dimension.value),
    "convert": lambda op, x: lax.convert_element_type(x, _dtype(op)),
    "bitcast_convert": lambda op, x: lax.bitcast_convert_type(x, _dtype(op)),
    "round_nearest_even": lambda op, x: lax.round(x, lax.RoundingMethod.TO_NEAREST_EVEN),
    "round_nearest_afz": lambda op, x: lax.round(x, lax.RoundingMethod.AWAY_FROM_ZERO),
    "reshape": lambda op, x: lax.reshape(x, _shape(op)),
    "broadcast_in_dim": lambda op, x: lax.broadcast_in_dim(x, _shape(op), tuple(op.broadcast_dimensions)),
    "transpose": lambda op, x: lax.transpose(x, tuple(op.permutation)),
    "reverse": lambda op, x: lax.rev(x, tuple(op.dimensions)),
    "concatenate": lambda op, *xs: lax.concatenate(xs, op.dimension.value),
    "slice": lambda op, x: lax.slice(x, *_numbers(op, "start_indices", "limit_indices", "strides")),
    "dynamic_slice": lambda op, x, *starts: lax.dynamic_slice(
        x, starts, _shape(op), allow_negative_indices=False
    ),
    "dynamic_update_slice": lambda op, x, update, *starts: lax.dynamic_update_slice(
        x, update, starts, allow_negative_indices=False
    ),
    **dict.fromkeys(("optimization_barrier", "sharding_constraint"), lambda op, *xs: xs),
}
