"""What one equation does to the true values of its operands, once those are rounded to their dtypes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from jax_conformance.harness.judging.programs.remembering import may_round
from jax_conformance.harness.judging.programs.sharpening import is_sum
from jax_conformance.harness.judging.programs.spread import rms
from jax_conformance.harness.judging.stability.digits import error_of, relative_errors
from jax_conformance.harness.model import dtypes
from jax_conformance.harness.semantics.equations import oracle_of
from jax_conformance.harness.semantics.graph import Equation, Line, Value
from jax_conformance.harness.semantics.interpreter import Step
from jax_conformance.harness.semantics.rule import Arrays, Unjudged

_ADDITIONS = ("add", "add_any", "sub")
# A loss in a single element counts for this share of its bits, since any large array has some.
SINGLE = 1 / 4
# An addition absorbs a term if the other is this many times as large, and it runs this often.
DWARFS, OFTEN = 8, 8
# A running sum cancels if it has been this many times as large.
SHRINKS = 100
# The most bits that a factorisation or a solve is suspected of. Its loss may show only in the next one.
OF_A_SOLVE = 8


@dataclass(frozen=True)
class Symptom:
    equation: Equation
    kind: str
    # How many bits it seems to lose. That only chooses the lines that are worth a measurement.
    bits: float
    detail: str


def out_of_range(x: np.ndarray, value: Value) -> np.ndarray:
    size = np.abs(x)
    return (
        np.isfinite(x) & (size > 0) & ((size > dtypes.huge(value.dtype)) | (size < dtypes.tiny(value.dtype)))
    )


def _within_range(x: np.ndarray, value: Value) -> np.ndarray:
    if not dtypes.is_inexact(value.dtype) or not (is_outside := out_of_range(x, value)).any():
        return x
    return np.where(is_outside, np.where(np.abs(x) > 1, x * np.inf, 0), x)


def call_at(equation: Equation, operands: Arrays, result: np.ndarray, place: int) -> str:
    """With the operands of one element, if it is elementwise, and otherwise with their ranges."""
    if equation.name in ("dot_general", "triangular_solve", "cholesky", "lu") or any(
        (x.size != 1 and x.ndim != result.ndim) or x.size > result.size or equation.name.startswith("cum")
        for x in operands
    ):
        return f"{equation.name}({', '.join(map(_range_of, operands, equation.inputs))})"
    try:
        elements = [np.broadcast_to(dtypes.widen(x), result.shape).flat[place] for x in operands]
    except ValueError:
        return str(equation)
    # Operands that cancel must not look equal.
    distinct = len(set(elements))
    digits = next((n for n in range(7, 17) if len({number(x, n) for x in elements}) == distinct), 7)
    return f"{equation.name}({', '.join(number(x, digits) for x in elements)})"


def _range_of(x: np.ndarray, value: Value) -> str:
    if dtypes.kind(x.dtype) not in "fiu" or not x.size:
        return str(value)
    low, high = (number(end(dtypes.widen(x))) for end in (np.min, np.max))
    return f"{value} from {low} to {high}" if x.ndim else low


def number(x: np.generic, digits: int = 7) -> str:
    if isinstance(x, np.longdouble) and x and not 1e-300 < abs(x) < 1e300:
        return np.format_float_scientific(x, 2)
    return f"{complex(x) if np.iscomplexobj(x) else float(x):.{digits}g}"


def for_right(got: np.generic, right: np.generic) -> str:
    """With enough digits to show two in which they differ."""
    digits = next((n + 1 for n in range(3, 17) if number(got, n) != number(right, n)), 17)
    return f"{number(got, digits)} for {number(right, digits)}"


@dataclass
class Examination:
    """Its `step` is the true run's. It keeps the worst symptom of each equation."""

    true_step: Step
    working_step: Step
    executions: Mapping[tuple[Line, str], int]
    worst: dict[Equation, Symptom] = field(default_factory=dict)
    _peaks: dict[Equation, float] = field(default_factory=dict)
    _absorbing: dict[Value, Symptom] = field(default_factory=dict)

    def step(self, equation: Equation, operands: Arrays) -> Arrays:
        results = self.true_step(equation, operands)
        if may_round(equation):
            for symptom in self._symptoms(equation, operands, results):
                if symptom.bits > getattr(self.worst.get(symptom.equation), "bits", 1):
                    self.worst[symptom.equation] = symptom
        return results

    def _symptoms(self, equation: Equation, operands: Arrays, results: Arrays) -> list[Symptom]:
        # What has left the range already is an earlier equation's doing.
        held = list(map(_within_range, operands, equation.inputs))
        if any(x is not y for x, y in zip(held, operands, strict=True)):
            results = self.true_step(equation, held)
        pairs = zip(self.working_step(equation, held), results, equation.outputs, strict=True)
        found = [
            _local_loss(equation, held, got, dtypes.widen(true), value)
            for got, true, value in pairs
            if dtypes.is_inexact(value.dtype) and got.size
        ]
        if equation.name not in _ADDITIONS:
            return found
        size = rms(dtypes.widen(results[0]))
        peak = self._peaks[equation] = max(size, self._peaks.get(equation, 0))
        if absorption := _absorption(equation, held, results[0]):
            if peak > SHRINKS * size:
                detail = f"its sum passes through {peak:.2g} on the way to {size:.2g}"
                absorption = Symptom(equation, "cancellation", absorption.bits + 1, detail)
            self._absorbing[equation.outputs[0]] = absorption
            found += [absorption] * (self.executions[equation.line, equation.name] >= OFTEN)
        return found

    def absorbed_before(self, symptom: Symptom) -> Symptom | None:
        """In log(1 + x) the logarithm only shows what the addition has lost."""
        is_plain = symptom.kind == "ill-conditioned" and not _is_linear_algebra(symptom.equation)
        return self._absorbing.get(symptom.equation.inputs[0]) if is_plain else None


def _is_linear_algebra(equation: Equation) -> bool:
    try:
        return oracle_of(equation).tolerance is None
    except Unjudged:
        return False


def _local_loss(
    equation: Equation, operands: Arrays, got: np.ndarray, true: np.ndarray, value: Value
) -> Symptom:
    errors = relative_errors(got, true)
    eps = max(dtypes.eps(x.dtype) for x in (value, *equation.inputs) if dtypes.is_inexact(x.dtype))
    overall, single = (math.log2(np.clip(each, eps, 1) / eps) for each in (error_of(got, true), errors.max()))
    bits, is_solve = max(overall, SINGLE * single), _is_linear_algebra(equation)
    if bits <= 1 and not is_solve:
        return Symptom(equation, "", 0, "")
    # An element that is typical of the loss.
    places = np.flatnonzero(errors >= errors.max() / 2)
    place = int(places[np.argsort(np.abs(true).flat[places])[len(places) // 2]])
    right, call = true.flat[place], call_at(equation, operands, true, place)
    detail = f"{call} gives {for_right(dtypes.widen(got).flat[place], right)}"
    if out_of_range(right, value):
        return Symptom(equation, "overflow" if abs(right) > 1 else "underflow", bits, detail)
    if is_solve and (condition := _condition_number(equation, operands)):
        bits = max(bits, min(math.log2(condition), OF_A_SOLVE))
        detail = f"{equation.name} of a matrix with a condition number of {condition:.2g}"
    elif is_solve:
        bits, detail = max(bits, OF_A_SOLVE), str(equation)
    if equation.name in _ADDITIONS:
        return Symptom(equation, "cancellation", bits, detail)
    if is_sum(equation) and (reference := oracle_of(equation).reference):
        terms = reference(*(np.abs(dtypes.widen(x)) if dtypes.is_inexact(x.dtype) else x for x in operands))
        cancels = np.shape(terms) == true.shape and np.asarray(terms).flat[place] > DWARFS * abs(right)
        return Symptom(equation, "cancellation" if cancels else "absorption", bits, detail)
    return Symptom(equation, "ill-conditioned", bits, detail)


def _condition_number(equation: Equation, operands: Arrays) -> float | None:
    matrix = operands[0].astype(np.complex128 if dtypes.kind(operands[0].dtype) == "c" else np.float64)
    if equation.name == "triangular_solve":
        matrix = (np.tril if equation.params["lower"] else np.triu)(matrix)
        matrix = np.where(np.eye(matrix.shape[-1]) * equation.params["unit_diagonal"], 1, matrix)
    if matrix.ndim < 2 or not matrix.size or not np.isfinite(matrix).all() or "tridiag" in equation.name:
        return None
    return float(np.max(np.linalg.cond(matrix)))


def _absorption(equation: Equation, operands: Arrays, result: np.ndarray) -> Symptom | None:
    sizes = np.broadcast_arrays(*(np.abs(dtypes.widen(x)) for x in operands))
    ratios = np.asarray(np.maximum(*sizes) / np.minimum(*sizes))
    if not (places := np.flatnonzero(np.isfinite(ratios))).size:
        return None
    place = int(places[np.argsort(ratios.flat[places])[len(places) // 2]])
    if (ratio := ratios.flat[place]) < DWARFS:
        return None
    dtype = equation.outputs[0].dtype
    digits = 1 - math.log2(dtypes.eps(dtype))
    bits = min(float(np.log2(ratio)), digits)
    lost = f"loses {bits / digits:.0%} of the smaller term's digits in {dtype}"
    return Symptom(equation, "absorption", bits, f"{call_at(equation, operands, result, place)} {lost}")
