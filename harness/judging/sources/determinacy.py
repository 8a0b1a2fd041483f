"""Runs a program on the host, and refuses it if two right backends could disagree by more than rounding.

A float that every order of evaluation gives exactly is held in its own dtype. Any other is held as a long
double, so that mark travels with it through loops and branches.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from jax_conformance.harness.judging.sources.freedom import (
    NUDGES,
    SOLVERS,
    is_close,
    open_choice,
    other_results,
)
from jax_conformance.harness.model import dtypes
from jax_conformance.harness.model.comparators import Comparator, Exact
from jax_conformance.harness.semantics.equations import oracle_of, right_results
from jax_conformance.harness.semantics.graph import Equation, Graph, Value, graph_of
from jax_conformance.harness.semantics.interpreter import Interpreter
from jax_conformance.harness.semantics.rule import Arrays, Unjudged
from jax_conformance.harness.semantics.rules.elements import double, same
from jax_conformance.harness.semantics.unspecified import WIDE_SHIFT

MOST_STEPS = 1500
# Exact values are multiples of one of these.
_GRAINS = (1, 1 / 4, 1 / 64)
# Sums and products, which are exact as long as no partial result needs more digits than the dtype has.
_ARITHMETIC = (
    *("add", "add_any", "sub", "mul", "square", "integer_pow", "dot_general", "conv_general_dilated"),
    *("reduce_sum", "reduce_prod", "reduce", "cumsum", "cumprod", "reduce_window_sum", "reduce_window"),
    *("scatter-add", "scatter-sub", "scatter-mul", "select_and_scatter_add", "psum", "reduce_scatter"),
)
_OF_MANY_FACTORS = ("reduce_prod", "cumprod", "scatter-mul", "reduce", "reduce_window")
_PRODUCTS = ("dot_general", "conv_general_dilated")
# A rounding error in an operand can change their float results by far more than itself.
_DISCONTINUOUS = (
    *("floor", "ceil", "round", "sign", "rem", "nextafter", "reduce_precision", "bitcast_convert_type"),
    *("atan2", "atan2pi", "pow", "sort", "select_and_scatter_add", "select_and_gather_add"),
)
# Only these, and those that round nothing, may round a complex value. The others have branch cuts.
_WITHOUT_CUTS = (*_ARITHMETIC, *SOLVERS, "fft", "convert_element_type")
# Operands in which the sign of a zero, or of a NaN, decides the result. Compilers do not keep those signs.
_SIGN_READERS = {
    **dict.fromkeys(("bitcast_convert_type", "top_k", "rsqrt", "pow"), (0,)),
    **dict.fromkeys(("atan2", "atan2pi", "nextafter", "eq_to", "lt_to", "le_to"), (0, 1)),
    "div": (1,),
}


class Undetermined(Exception):
    """The message says what a backend would be free to choose."""

    # The equation that was being computed.
    equation: Equation | None = None


def is_rounded(array: np.ndarray) -> bool:
    return array.dtype.type in (np.longdouble, np.clongdouble)


@dataclass
class Evaluation:
    # Told each equation that runs, and its operands.
    on_step: Callable[[Equation, Arrays], None] = lambda equation, operands: None
    # Whether to go on wherever the rules give a value, and take it as rounded.
    is_lenient: bool = False
    steps: int = 0
    # The most that each `while` has made.
    trips: dict[Equation, int] = field(default_factory=dict)
    # With one, each solver gives another right result than its rule's.
    nudge: float = 0
    _latest: Equation | None = None

    def run(self, graph: Graph, args: Arrays) -> Arrays:
        outputs = self._run(graph, args)
        if not self.is_lenient and any(equation.name in SOLVERS for equation in graph.walk()):
            for nudge in NUDGES:
                others = Evaluation(nudge=nudge)._run(graph, args)
                _require(
                    all(map(is_close, outputs, others)), "a free sign, a pivot or an ill-conditioned matrix"
                )
        return outputs

    def _run(self, graph: Graph, args: Arrays) -> Arrays:
        with np.errstate(all="ignore"):
            try:
                # A loop with an empty body makes no step, so each trip counts too.
                return Interpreter(
                    self.step, on_graph=lambda graph, args: self._count(), trips=self.trips
                ).run(graph, args)
            except (Unjudged, Undetermined) as doubt:
                refusal = Undetermined(str(doubt))
                refusal.equation = self._latest
                raise refusal from doubt

    def _count(self) -> None:
        self.steps += 1
        _require(self.steps <= MOST_STEPS, "whether a long loop ends")

    def step(self, equation: Equation, operands: Arrays) -> Arrays:
        self._latest = equation
        self._count()
        self.on_step(equation, operands)
        oracle = oracle_of(equation)
        is_solver = equation.name in SOLVERS
        _require(
            is_solver or (oracle.tolerance is not None and not oracle.align), "one of several right results"
        )
        # A long double is only a mark, unless the value is a double. NumPy is slow in it.
        wide = [
            x if not is_rounded(x) or value.dtype.name in dtypes.NEEDS_X64 else double(x)
            for x, value in zip(operands, equation.inputs, strict=True)
        ]
        is_other = is_solver and self.nudge
        results = other_results(equation, wide, self.nudge) if is_other else right_results(equation, wide)
        _require(not any(map(np.ma.is_masked, results)), "an element that JAX leaves open")
        plain = [np.asarray(np.ma.getdata(result)) for result in results]
        try:
            _check_operands(equation, operands)
            choice = open_choice(equation, operands, plain)
            _require(not choice, choice)
            is_exact = not is_solver and not any(map(is_rounded, operands)) and _is_exact(equation, operands)
            _require(is_exact or _stays_in_range(equation, operands), "whether a partial result overflows")
            _require(is_exact or equation.name != "rem", "which way a quotient rounds")
            if not is_exact and any(value.dtype.kind == "c" for value in equation.outputs):
                _require(
                    equation.name in _WITHOUT_CUTS or _rounds_nothing(equation), "the side of a branch cut"
                )
            return [_held(*pair, operands, is_exact) for pair in zip(plain, equation.outputs, strict=True)]
        except Undetermined:
            if not self.is_lenient:
                raise
            return [dtypes.extend(x) if _floats([x]) else x for x in plain]


def _require(condition: object, choice: str) -> None:
    if not condition:
        raise Undetermined(choice)


def _floats(arrays: Arrays) -> list[np.ndarray]:
    return [dtypes.widen(x) for x in arrays if not x.dtype.names and dtypes.is_inexact(x.dtype)]


def _check_operands(equation: Equation, operands: Arrays) -> None:
    name, tolerance = equation.name, oracle_of(equation).tolerance
    if any(map(is_rounded, operands)):
        has_floats = all(dtypes.is_inexact(value.dtype) for value in equation.outputs)
        # Complex numbers are ordered by their real parts first.
        is_ordered = operands[0].dtype.kind == "c" and ("max" in name or "min" in name or name == "clamp")
        _require(
            has_floats and name not in _DISCONTINUOUS and not is_ordered, "a choice that rounding decides"
        )
    for x in _floats([operands[position] for position in _SIGN_READERS.get(name, ())]):
        _require((np.abs(x) > 0).all(), "the sign of a zero or a NaN")
    if name == "integer_pow" and equation.params["y"] < 0:
        _require(operands[0].all(), "the sign of a zero")
    if name in ("conv_general_dilated", "select_and_scatter_add", "select_and_gather_add"):
        _require(all(np.isfinite(x).all() for x in _floats(operands)), "whether padding takes part")
    if name == "sort" and len(operands) > equation.params["num_keys"]:
        _require(equation.params["is_stable"], "the order of ties")
    if name in ("reduce", "reduce_window"):
        _require(_starts_from_identity(equation, operands), "how often the initial value is applied")
    if getattr(tolerance, "topic", "") == WIDE_SHIFT:
        _require(not np.any(tolerance.is_open(*operands)), WIDE_SHIFT)  # type: ignore[union-attr]


def _rounds_nothing(equation: Equation) -> bool:
    tolerance = oracle_of(equation).tolerance
    bounds = [tolerance] if isinstance(tolerance, Comparator) else tolerance or []
    return all(isinstance(each, Exact) for each in bounds)


def _starts_from_identity(equation: Equation, operands: Arrays) -> bool:
    combiner, half = graph_of(equation.params["jaxpr"]), len(operands) // 2
    if half > 1 or len(combiner.equations) != 1:
        return False
    x, initial = map(dtypes.widen, operands)
    combine = oracle_of(combiner.equations[0]).reference
    samples = np.append(x, initial)
    return bool(combine and same(combine(*np.broadcast_arrays(initial, samples)), samples).all())


def _is_exact(equation: Equation, operands: Arrays) -> bool:
    """Of exact operands. A result must also fit its dtype."""
    dtype = equation.outputs[0].dtype
    if dtype.names or not dtypes.is_inexact(dtype):
        return True
    if equation.name == "convert_element_type":
        # The rule rounds, and a compiler need not.
        before = dtypes.extend(operands[0])
        return np.array_equal(dtypes.extend(dtypes.cast(before, dtype)), before, equal_nan=True)
    if equation.name not in _ARITHMETIC or equation.params.get("y", 0) < 0:
        return _rounds_nothing(equation)
    parts = [np.nan_to_num(part, posinf=0, neginf=0) for x in _floats(operands) for part in (x.real, x.imag)]
    grain = next((each for each in _GRAINS if not any((part % each).any() for part in parts)), 0)
    # By default a product may round its operands to bfloat16.
    may_narrow = equation.name in _PRODUCTS and not equation.params["precision"]
    if may_narrow and not all((dtypes.cast(part, "bfloat16") == part).all() for part in parts):
        return False
    return bool(grain) and _largest_partial(equation, operands, grain) * dtypes.eps(dtype) <= 1


def _stays_in_range(equation: Equation, operands: Arrays) -> bool:
    """In one order a product with a zero in it overflows first, and is NaN."""
    dtype = equation.outputs[0].dtype
    if equation.name not in _OF_MANY_FACTORS or not dtypes.is_inexact(dtype):
        return True
    inverses = [1 / dtypes.widen(x) if dtypes.is_inexact(x.dtype) else x for x in operands]
    return all(_largest_partial(equation, each, 1) < 1 / dtypes.tiny(dtype) for each in (operands, inverses))


def _largest_partial(equation: Equation, operands: Arrays, grain: float) -> float:
    """In grains: a bound on every partial result, in any order. It is the result if nothing cancels."""

    def size(x: np.ndarray) -> np.ndarray:
        if not dtypes.is_inexact(x.dtype):
            return x
        wide = np.nan_to_num(dtypes.widen(x), posinf=0, neginf=0)
        return np.asarray(np.maximum((np.abs(wide.real) + np.abs(wide.imag)) / grain, 1), wide.dtype)

    sizes = list(map(size, operands))
    if equation.name in ("sub", "scatter-sub"):
        sizes[-1] = -sizes[-1]
    if equation.name == "select_and_scatter_add":
        return float(np.abs(sizes[0]).sum())
    return float(np.abs(np.ma.getdata(right_results(equation, sizes)[0])).max(initial=0))


def _held(result: np.ndarray, value: Value, operands: Arrays, is_exact: bool) -> np.ndarray:
    if value.dtype.names or not dtypes.is_inexact(value.dtype):
        return result
    typed, is_complex = dtypes.cast(result, value.dtype), value.dtype.kind == "c"
    _require(not is_complex or np.isfinite(result).all(), "the parts of a complex infinity")
    sizes = np.abs(result[np.isfinite(result) & (result != 0)])
    # With room to spare, since a compiler may go through a product or a square that the program lacks.
    lowest = max(dtypes.tiny(value.dtype), dtypes.tiny("float32")) ** 0.5
    if is_exact and np.array_equal(dtypes.widen(typed), result, equal_nan=True):
        _require((sizes >= lowest).all(), "an underflow")
        return typed
    _require(((sizes >= lowest) & (sizes <= 1 / lowest)).all(), "an overflow or an underflow")
    from_infinity = any(np.isinf(x).any() for x in _floats(operands))
    _require(from_infinity or not np.isinf(result).any(), "the side of a pole")
    return dtypes.extend(result)
