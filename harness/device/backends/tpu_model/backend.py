"""Puts the model's arithmetic into JAX's lowering for a TPU, where it reaches every use of a primitive."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import mlir

from jax_conformance.harness.device.backends.tpu_lowering import TpuLowering
from jax_conformance.harness.device.backends.tpu_model import arithmetic
from jax_conformance.harness.device.backends.tpu_model.arithmetic import Plain
from jax_conformance.harness.model import dtypes, formats
from jax_conformance.harness.model.accuracy import Accuracy, Function
from jax_conformance.harness.model.settings import DEFAULT_TOPOLOGY, TPU_MODEL, TPUS
from jax_conformance.harness.semantics.widening import RECIPROCAL
from jax_conformance.harness.tables.layers import load_tables
from jax_conformance.harness.tables.lookup import accuracy_of, in_force

# A platform that JAX has no rules for, and so gives its generic ones.
_GENERIC = "generic"
_PRODUCTS = ("dot_general", "conv_general_dilated")
# These change only in float64, where each result is rounded to a pair.
_ROUNDED = ("add", "sub", "mul", "square", "convert_element_type", "reduce_sum")
# For these a TPU has custom calls that only its own compiler knows.
_BY_GENERIC_RULE = (lax.linalg.lu_p, lax.approx_top_k_p)
# From these releases on, JAX expands the function itself, and takes no logarithm from the device.
_OWN_EXPANSION_SINCE = {"lgamma": (0, 12, 0), "digamma": (0, 12, 1)}


class TpuModel(TpuLowering):
    """It changes the TPU lowering for the whole process, so a process can open only one."""

    def __init__(self, generation: str = DEFAULT_TOPOLOGY) -> None:
        super().__init__()
        self.name, self.features = TPU_MODEL, {TPU_MODEL}
        self.kind = f"a model of {TPUS[generation].kind}"
        self.accuracy: Accuracy = accuracy_of(in_force(load_tables("tpu", []), self.kind, jax.__version__))
        functions = {each.name for each in self.accuracy.figures if each.dtype == "float32"} - {RECIPROCAL}
        names = {*functions, *_PRODUCTS, *_ROUNDED, "div", "rem", "pow", "integer_pow", "lgamma", "digamma"}
        primitives = [getattr(lax, f"{name}_p") for name in names if hasattr(lax, f"{name}_p")]
        for primitive in (*primitives, *_BY_GENERIC_RULE):
            mlir.register_lowering(primitive, partial(self._lower, primitive), platform="tpu")

    def ulps(self, function: Function) -> float:
        """How far off the model makes a function. With no figure, it is correctly rounded."""
        figure = self.accuracy.figure(function)
        return figure.ulps if figure else 0.5

    def put(self, array: np.ndarray, place: Any) -> Any:
        with formats.float64_in_pairs():
            return super().put(formats.held(array), place)

    def _lowered_for_tpu(self, fn: Callable[..., Any], args: Sequence[Any]) -> Callable[..., Any]:
        call = super()._lowered_for_tpu(fn, args)
        return lambda *args: jax.tree.map(arithmetic.as_pairs, call(*args))

    def _lower(self, primitive: Any, context: Any, *operands: Any, **params: Any) -> Any:
        modelled = mlir.lower_fun(partial(self._compute, primitive, params), primitive.multiple_results)
        # In 64-bit mode, symbolic sizes are int64.
        int64 = ir.RankedTensorType.get([], ir.IntegerType.get_signless(64))
        sizes = [stablehlo.convert(int64, size) for size in context.dim_var_values]
        with jax.enable_x64():
            return modelled(context.replace(platforms=(_GENERIC,), dim_var_values=sizes), *operands)

    def _compute(self, primitive: Any, params: Any, *operands: Any) -> Any:
        name, dtype, plain = primitive.name, operands[0].dtype, partial(primitive.bind, **params)
        # A sum of scalars may be the operator of a collective, which the compiler must recognise.
        if primitive in _BY_GENERIC_RULE or (name == "add" and not any(x.ndim for x in operands)):
            return plain(*operands)
        if name == "rem" and dtypes.kind(dtype) == "f":
            return arithmetic.remainder(*operands)
        if name in _PRODUCTS and _is_on_matrix_unit(name, params, *operands):
            return arithmetic.in_passes(plain, params["precision"], *operands)
        if name in (*_PRODUCTS, *_ROUNDED) or dtype not in (*dtypes.HALF, "float32"):
            return arithmetic.as_pairs(plain(*operands))
        return self._in_single_or_half(name, plain, params, operands)

    def _in_single_or_half(self, name: str, plain: Plain, params: Any, operands: Sequence[Any]) -> Any:
        dtype = operands[0].dtype.name

        def error_of(function: str, *args: Any) -> Any:
            return arithmetic.error_share(self.ulps(Function(function, "float32")), "float32", *args)

        if name == "pow":
            return arithmetic.power(error_of, *operands)
        if name in _OWN_EXPANSION_SINCE:
            is_own = jax.__version_info__ >= _OWN_EXPANSION_SINCE[name]
            return plain(*operands) if is_own else arithmetic.lanczos(name, error_of, *operands)
        reciprocal_ulps = self.ulps(Function(RECIPROCAL, dtype))
        if name == "div":
            return arithmetic.divide(reciprocal_ulps, *operands)
        if name == "integer_pow":
            is_reciprocal = params["y"] == -1
            return (
                arithmetic.inaccurate(name, plain, reciprocal_ulps, *operands)
                if is_reciprocal
                else plain(*operands)
            )
        at_highest = params.get("accuracy") is lax.AccuracyMode.HIGHEST
        usual = partial(plain, accuracy=None) if "accuracy" in params else plain
        return arithmetic.inaccurate(name, usual, self.ulps(Function(name, dtype, at_highest)), *operands)


def _is_on_matrix_unit(name: str, params: Any, lhs: Any, rhs: Any) -> bool:
    """An outer product or one with a vector stays in float32, and an explicit algorithm does what it says."""
    precision = params["precision"]
    is_named = precision is None or (type(precision) is tuple and len(precision) == 2)
    if not is_named or lhs.dtype != rhs.dtype or lhs.dtype not in (np.float32, np.complex64):
        return False
    # To NumPy, float64 equals None.
    if (preferred := params["preferred_element_type"]) is not None and preferred != lhs.dtype:
        return False
    if name != "dot_general":
        return True
    (summed_axes, _), _ = params["dimension_numbers"]
    if not summed_axes:
        return False
    taken = [{*summed, *batch} for summed, batch in zip(*params["dimension_numbers"], strict=True)]
    free = (
        [n for axis, n in enumerate(x.shape) if axis not in axes]
        for x, axes in zip((lhs, rhs), taken, strict=True)
    )
    return all(math.prod(lengths) != 1 for lengths in free)
