"""How far the rounding in a right kernel may move each equation of its reference.

A kernel may hold any intermediate array in its own narrow dtype, and feed it to a product so. It may not do
that to what accumulates: a sum, what is computed from sums alone, and what a loop carries.
"""

import math
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass
from itertools import product

from jax_conformance.harness.judging.programs.remembering import may_round
from jax_conformance.harness.judging.programs.rounding import PRODUCTS, operand_eps
from jax_conformance.harness.judging.programs.sharpening import is_sum
from jax_conformance.harness.model import dtypes
from jax_conformance.harness.model.comparators import Exact, Ulp
from jax_conformance.harness.semantics.equations import oracle_of
from jax_conformance.harness.semantics.graph import Equation, Graph, Value
from jax_conformance.harness.semantics.interpreter import scan_counts

# In eps of at least single precision: how far an argument and each result move. Another formula for the same
# function, such as exp2 for exp, loses that much.
SINGLE = 2
# In its own eps: the most that a sum which the reference asks for in a narrow type is off, as a tree is.
NARROW_SUM = 1.5
# Of the primitives whose rules are exact, those that must round to be so.
_CORRECTLY_ROUNDED = ("add", "add_any", "sub", "mul", "square", "fma")
_CONVERSION = "convert_element_type"


@dataclass(frozen=True)
class Allowance:
    """By what share its operands and its results move."""

    operands: Sequence[float]
    results: float
    # Whether it depends on no varied argument. Its whole numbers, such as positions, are then exact.
    is_fixed: bool
    # By what share of the typical element each result moves besides.
    overall: float


class Allowances(dict[Equation, Allowance]):
    """Of the equations that round. `eps` is that of the kernel's dtype."""

    def __init__(self, graph: Graph, varied: Set[Value], eps: float) -> None:
        self.eps, self.single = eps, SINGLE * min(eps, dtypes.eps("float32"))
        # For each subtraction whose `exp` is summed, as in a softmax, that sum.
        self.shifted_sums: dict[Equation, Equation] = {}
        wide = {value for value in varied if dtypes.eps(value.dtype) < eps}
        self._add(graph, set(graph.inputs) - varied, wide, set(graph.inputs), _only_delivered(graph))

    def _add(
        self, graph: Graph, fixed: set[Value], wide: set[Value], raw: set[Value], kept: Set[Equation]
    ) -> None:
        """Neither `wide` values nor those of `kept` equations are narrowed. `raw` ones are the arguments."""
        scaled = _scaled_values(graph)
        self.shifted_sums |= dict(reversed(list(_shifted_sums(graph))))
        for equation in graph.equations:
            inputs = [each for each in equation.inputs if each.constant is None and each not in fixed]
            is_total = equation.name.startswith("reduce_m") or (
                is_sum(equation) and equation.name not in PRODUCTS
            )
            if not inputs:
                fixed.update(equation.outputs)
            if is_total or wide.issuperset(inputs):
                wide.update(equation.outputs)
            for body in equation.bodies:
                self._add(body, set(), set(), _passed(equation, body, raw - fixed), _carrying(equation, body))
            if _rounds(equation):
                is_wide = equation in kept or equation.outputs[0] in wide
                exact = set() if equation.outputs[0] in scaled else raw
                # A backward pass may take its sums from the rounded outputs, as FlashAttention's does.
                overall = self.eps * (is_total and equation.is_backward and equation not in kept)
                self[equation] = Allowance(
                    *self._sizes(equation, is_wide, exact, raw - fixed), not inputs, overall
                )
            elif not equation.bodies and raw.issuperset(inputs):
                raw.update(equation.outputs)

    def _sizes(
        self, equation: Equation, is_wide: bool, exact: Set[Value], raw: Set[Value]
    ) -> tuple[Sequence[float], float]:
        """An argument moves only where it meets rounding, so that its own ties stay exact."""
        tolerance, count = oracle_of(equation).tolerance, len(equation.inputs)
        own = next(dtypes.eps(each.dtype) for each in equation.outputs if dtypes.is_inexact(each.dtype))
        is_narrow, half = own > self.single, max(own, 0 if is_wide else self.eps) / 2
        if tolerance is None:
            return [max(self.single, own)] * count, max(self.single, half)
        if not is_sum(equation):
            ulps = tolerance.ulps if isinstance(tolerance, Ulp) and not is_narrow else 1
            operands = [self.single * (each in raw) for each in equation.inputs]
            return operands * any(operands), max(self.single * ulps**0.5, half)
        # As in the rule of a sum, the error grows as a quarter of the root of the number of terms.
        growth = max(_terms(equation) ** 0.5 / 4, 1)
        size = max(growth * self.single / SINGLE, self.single)
        if equation.name not in PRODUCTS:
            size = max(size, is_narrow * own * min(growth, NARROW_SUM))
            return [size] * count, max(size, half)
        least = max(size, operand_eps(equation) / 2)
        return [max(least, 0 if x in exact else self.eps / 2) for x in equation.inputs], max(size, half)


def _rounds(equation: Equation) -> bool:
    if equation.bodies or not may_round(equation):
        return False
    if equation.name == _CONVERSION:
        old, new = equation.inputs[0].dtype, equation.outputs[0].dtype
        return dtypes.is_inexact(old) and 2 <= new.itemsize < old.itemsize
    tolerance = oracle_of(equation).tolerance
    comparators = tolerance if isinstance(tolerance, Sequence) else [tolerance]
    return equation.name in _CORRECTLY_ROUNDED or not all(isinstance(each, Exact) for each in comparators)


def _terms(equation: Equation) -> float:
    """About how many each sum has."""
    shape, params = equation.inputs[0].shape, equation.params
    if equation.name == "dot_general":
        return math.prod(shape[axis] for axis in params["dimension_numbers"][0][0])
    if "axis" in params:
        return float(shape[params["axis"]])
    sizes, count = (
        [math.prod(each.shape) for each in equation.inputs],
        math.prod(equation.outputs[0].shape) or 1,
    )
    return (sizes[0] * sizes[1] / count) ** 0.5 if equation.name in PRODUCTS else max(sizes) / count


def _behind(graph: Graph, ends: set[Value], *, passes_rounding: bool = False) -> set[Equation]:
    """Those that make `ends`, and so on backwards through conversions and what does not round."""
    found = set()
    for equation in reversed(graph.equations):
        if not ends.isdisjoint(equation.outputs):
            found.add(equation)
            if passes_rounding or equation.name == _CONVERSION or not (equation.bodies or _rounds(equation)):
                ends.update(equation.inputs)
    return found


def _only_delivered(graph: Graph) -> set[Equation]:
    """What makes an output is rounded to that output's dtype, and no further, unless it is used again."""
    last = _behind(graph, set(graph.outputs))
    reused = {value for each in graph.equations if each not in last for value in each.inputs}
    return {each for each in last if reused.isdisjoint(each.outputs)}


def _scaled_values(graph: Graph) -> set[Value]:
    """A kernel may move a factor into a product's operand, and round it there."""
    ends = {value for each in graph.equations if each.name in ("mul", "div") for value in each.inputs}
    return {each.outputs[0] for each in _behind(graph, ends)}


def _shifted_sums(graph: Graph) -> Iterator[tuple[Equation, Equation]]:
    before, after = dict[Value, Equation](), dict[Value, Equation]()
    for equation in graph.equations:
        if equation.name == "sub":
            before[equation.outputs[0]] = equation
        elif equation.name == "reduce_sum" and equation.inputs[0] in after:
            yield after[equation.inputs[0]], equation
        elif equation.name in ("exp", "exp2") and equation.inputs[0] in before:
            after[equation.outputs[0]] = before[equation.inputs[0]]
        elif equation.name in (_CONVERSION, "select_n", "mul"):
            for known, operand in product((before, after), equation.inputs):
                if operand in known:
                    known[equation.outputs[0]] = known[operand]


def _passed(equation: Equation, body: Graph, values: Set[Value]) -> set[Value]:
    """The inputs of a body that are, or are slices of, these values."""
    carry = range(0)
    if equation.name == "scan":
        fixed, carried = scan_counts(equation)
        carry = range(fixed, fixed + carried)
    pairs = enumerate(zip(body.inputs, equation.inputs[-len(body.inputs) :], strict=False))
    is_plain = equation.name in ("scan", "cond", "shard_map")
    return {inner for i, (inner, outer) in pairs if is_plain and outer in values and i not in carry}


def _carrying(loop: Equation, body: Graph) -> set[Equation]:
    """Those that lie between a loop's carry and the next one."""
    if loop.name not in ("scan", "while"):
        return set()
    fixed, carried = (
        scan_counts(loop) if loop.name == "scan" else (loop.params["body_nconsts"], len(body.outputs))
    )
    reached, after = set(body.inputs[fixed : fixed + carried]), set[Equation]()
    for equation in body.equations:
        if not reached.isdisjoint(equation.inputs):
            reached.update(equation.outputs)
            after.add(equation)
    return after & _behind(body, set(body.outputs[:carried]), passes_rounding=True)
