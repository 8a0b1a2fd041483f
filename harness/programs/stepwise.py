"""The first view: each equation alone, on the operands that the device itself produced.

Nothing accumulates, so it is as sharp at the last layer as at the first. If every equation is right, the
values of this run are one legal answer to the whole program.
"""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from jax_conformance.harness.execution.oracle import against_reference
from jax_conformance.harness.model import dtypes
from jax_conformance.harness.model.comparators import Exact, Ulp
from jax_conformance.harness.model.measures import Measure
from jax_conformance.harness.model.observations import Failure
from jax_conformance.harness.programs.device import Device, DeviceFailure, signature
from jax_conformance.harness.programs.known import fitting
from jax_conformance.harness.semantics import keys
from jax_conformance.harness.semantics.equations import (
    applying_rule,
    listed,
    oracle_of,
    require_shapes,
    right_results,
    typed_results,
)
from jax_conformance.harness.semantics.graph import Equation
from jax_conformance.harness.semantics.interpreter import Arrays
from jax_conformance.harness.semantics.rule import Oracle, Tolerance, Unjudged
from jax_conformance.harness.semantics.rules.identities import ANNOTATIONS
from jax_conformance.harness.tables.schema import Limitation

# An error of this many times the typical one is worth a closer look.
UNUSUAL = 4
# So is a bound of this share of the results' size.
BLUNT = 1 / 8


@dataclass
class Record:
    """The worst that one equation did, over all of its executions."""

    # The error over the bound.
    excess: float = 0.0
    failure: Failure | None = None
    # Entries that fit the failure or, without one, that allow an error past the bound.
    limitations: list[str] = field(default_factory=list)
    doubt: str = ""


@dataclass
class Stepwise:
    device: Device
    entries: Sequence[Limitation]
    records: dict[Equation, Record] = field(default_factory=dict)
    _probed: dict[Hashable, list[Measure]] = field(default_factory=dict)

    def unjudged_step(self, equation: Equation, operands: Arrays) -> Arrays:
        return operands if equation.name in ANNOTATIONS else self.device.step(equation, operands)

    def step(self, equation: Equation, operands: Arrays) -> Arrays:
        record = self.records.setdefault(equation, Record())
        try:
            results = self.unjudged_step(equation, operands)
        except DeviceFailure as error:
            self._note(equation, error.failure, math.inf)
            # The right values stand in, so that the rest is judged too.
            right = map(np.ma.getdata, right_results(equation, operands))
            return [
                dtypes.cast(each, value.dtype) for each, value in zip(right, equation.outputs, strict=True)
            ]
        if equation.name in (*ANNOTATIONS, "shard_map") or record.doubt:
            return results
        try:
            with applying_rule(equation):
                measures = self._measures(equation, operands, results)
        except Unjudged as doubt:
            record.doubt = str(doubt)
            return results
        for measure in measures:
            if measure.ok:
                record.excess = max(record.excess, _excess(measure))
            else:
                message = _describe(measure, oracle_of(equation).tolerance)
                failure = Failure("wrong", "judge", message, measure=replace(measure, args=operands))
                self._note(equation, failure, _excess(measure))
        return results

    def _note(self, equation: Equation, failure: Failure, excess: float) -> None:
        record, entries = self.records[equation], fitting(self.entries, equation, failure)
        # An `assert` entry states the device's accuracy. Any other records a fault, which stays one.
        if accuracy := [entry.name for entry in entries if entry.expect == "assert"]:
            record.limitations = record.limitations if record.failure else accuracy
        elif not record.failure or excess > record.excess:
            # Without its measure, which holds the arrays.
            record.failure, record.limitations = replace(failure, measure=None), [e.name for e in entries]
        record.excess = max(record.excess, excess)

    def _measures(self, equation: Equation, operands: Arrays, results: Arrays) -> list[Measure]:
        oracle = oracle_of(equation)
        wide = list(map(dtypes.widen, operands))
        expected: Arrays = []
        if oracle.reference and oracle.tolerance is not None:
            expected = require_shapes(equation, typed_results(equation, oracle.reference(*wide)))
        measures = list(_judged(oracle, operands, wide, results, expected))
        if not oracle.noise or not expected or not all(measure.ok for measure in measures):
            return measures
        key = signature(equation)
        is_unusual = _is_unusual(results[0], expected[0], oracle.noise(*wide))
        if key not in self._probed and (is_unusual or _is_blunt(results[0], expected[0], measures[0])):
            self._probed[key] = [each for each in self._probe(equation, oracle, operands) if not each.ok]
        return measures + self._probed.get(key, [])

    def _probe(self, equation: Equation, oracle: Oracle, operands: Arrays) -> Iterator[Measure]:
        """The bound of a long sum hides much. With most terms set to zero it is sharp again."""
        assert oracle.reference
        rng = np.random.default_rng(0)
        for share in (1 / 4, 1 / 16, 4 / max(operand.size for operand in operands)):
            thin = [
                np.where(rng.random(x.shape, np.float32) < share, x, np.zeros((), x.dtype))
                if dtypes.is_inexact(x.dtype)
                else x
                for x in operands
            ]
            wide, results = list(map(dtypes.widen, thin)), self.device.step(equation, thin)
            for measure in _judged(oracle, thin, wide, results, listed(oracle.reference(*wide))):
                yield replace(measure, detail=f"with most terms set to zero, {measure.detail}")


def _judged(
    oracle: Oracle, operands: Arrays, wide: Arrays, results: Arrays, expected: Arrays
) -> Iterator[Measure]:
    if expected:
        assert oracle.reference and oracle.tolerance is not None
        observed, right = ([_words(each) for each in arrays] for arrays in (results, expected))
        yield from against_reference(oracle.reference, oracle.tolerance, operands, wide, observed, right)
    if oracle.check:
        outputs = list(map(dtypes.widen, results))
        yield from oracle.check(wide, outputs[0] if len(outputs) == 1 else outputs)


def _describe(measure: Measure, tolerance: Tolerance | None) -> str:
    words = [measure.detail] if measure.check == "values" else [f"check {measure.check}", measure.detail]
    if measure.compared and math.isfinite(measure.error) and isinstance(tolerance, Ulp | Exact):
        allowed = f"{measure.tolerance:g} are allowed" if measure.tolerance else "it must be exact"
        words.append(f"off by {measure.error:.4g} ULP, where {allowed}")
    elif math.isfinite(excess := _excess(measure)):
        words.append(f"the error is {excess:.3g} times its bound")
    return "; ".join(filter(None, words))


def _words(array: np.ndarray) -> np.ndarray:
    impl = keys.impl_of(np.asanyarray(array).dtype)
    return array[impl] if impl else array


def _excess(measure: Measure) -> float:
    if measure.tolerance and not math.isnan(measure.error):
        return measure.error / measure.tolerance
    return 0.0 if measure.ok else math.inf


def _distance(observed: np.ndarray, expected: np.ndarray) -> np.ndarray:
    distance = np.ma.filled(np.abs(dtypes.widen(observed) - expected), 0)
    return np.where(np.isfinite(distance), distance, 0)


def _is_unusual(observed: np.ndarray, expected: np.ndarray, noise: np.ndarray) -> bool:
    if not dtypes.is_inexact(observed.dtype):
        return False
    typical = noise + dtypes.spacing(np.ma.getdata(expected), observed.dtype)
    return bool((_distance(observed, expected) > UNUSUAL * typical).any())


def _is_blunt(observed: np.ndarray, expected: np.ndarray, measure: Measure) -> bool:
    """The measure's errors are distances over the bound, so the two give the bound back."""
    if measure.errors is None or not (inexact := measure.errors > 0).any():
        return False
    bounds = _distance(observed, expected)[inexact] / measure.errors[inexact] * measure.tolerance
    return bool(np.median(bounds) > BLUNT * np.median(np.abs(np.ma.getdata(expected))[inexact]))
