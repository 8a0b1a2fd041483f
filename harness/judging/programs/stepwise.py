"""The stepwise run: each equation alone, on the operands that the device itself produced.

Nothing accumulates, so it is as sharp at the last layer as at the first. If every equation is right, the
values of this run are one legal answer to the whole program.
"""

import math
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from operator import is_
from typing import Any

import numpy as np

from jax_conformance.harness.judging.oracle import against_reference
from jax_conformance.harness.judging.programs.device import Device, DeviceFailure
from jax_conformance.harness.judging.programs.known import about_constant, fitting
from jax_conformance.harness.judging.programs.sharpening import Trial, halved, is_sum, thinned
from jax_conformance.harness.model import dtypes, formats
from jax_conformance.harness.model.accuracy import current_widening
from jax_conformance.harness.model.comparators import Exact, Ulp
from jax_conformance.harness.model.measures import Measure
from jax_conformance.harness.model.observations import Failure
from jax_conformance.harness.semantics import keys
from jax_conformance.harness.semantics.equations import (
    applying_rule,
    oracle_of,
    require_shapes,
    right_results,
    typed_results,
)
from jax_conformance.harness.semantics.graph import Equation
from jax_conformance.harness.semantics.rule import Arrays, Tolerance, Unjudged
from jax_conformance.harness.semantics.rules.identities import ANNOTATIONS
from jax_conformance.harness.semantics.shards import COLLECTIVES, own
from jax_conformance.harness.tables.schema import Limitation


@dataclass
class Record:
    """The worst that one equation did, over all of its executions."""

    # The error over the bound.
    excess: float = 0.0
    failure: Failure | None = None
    # Entries that fit the failure or, without one, that allow an error past the bound.
    limitations: list[str] = field(default_factory=list)
    doubt: str = ""
    # Whether JAX leaves all of its values to the device.
    is_open: bool = False
    # What it was given when it failed.
    operands: Arrays = ()
    # Of a sum: the device's typical error over the rule's. And the rule's, if it is in no body.
    share: float | None = None
    noise: np.ndarray | None = None
    # Of a sum of the program's own arguments: those, and its right results.
    solved: tuple[Arrays, Arrays] | None = None


@dataclass
class Stepwise:
    device: Device
    entries: Sequence[Limitation]
    records: dict[Equation, Record] = field(default_factory=dict)
    has_failure: bool = False
    _sharpened: dict[Hashable, list[Measure]] = field(default_factory=dict)

    def is_at_fault(self, equation: Equation) -> bool:
        """Its error must then not pass for rounding."""
        return bool(self._record(equation).failure)

    def _record(self, equation: Equation) -> Record:
        return self.records.get(own(equation)) or Record()

    def noise(self, equation: Equation, operands: Arrays, *, is_strong: bool) -> Any:
        """The typical error on this device. A rule must allow for a narrow accumulator, and few have one."""
        record, dtype = self._record(equation), equation.outputs[0].dtype
        noise = rules_noise(equation, operands) if record.noise is None else record.noise
        if record.share is None or record.failure:
            return noise
        # A fused sum may round some partial sums that it keeps whole when alone, as on the CPU in bfloat16.
        share = max(record.share, min(2 * record.share, 1)) if is_strong else record.share
        # It may also take another order, in at least single precision.
        return noise * max(share, min(dtypes.eps("float32") / dtypes.eps(dtype), 1))

    def right_results(self, equation: Equation, operands: Arrays) -> Arrays:
        if (solved := self._record(equation).solved) and all(map(is_, solved[0], operands)):
            return solved[1]
        return right_results(equation, operands)

    def unjudged_step(self, equation: Equation, operands: Arrays) -> Arrays:
        with suppress(DeviceFailure):
            if not _needs_program(equation):
                return self.device.step(equation, operands)
        return _stand_in(equation, operands)

    def step(self, equation: Equation, operands: Arrays) -> Arrays:
        if _needs_program(equation):
            return _stand_in(equation, operands)
        record = self.records.setdefault(own(equation), Record())
        # A constant of the program's has not been on the device yet.
        operands = list(map(formats.held, operands))
        try:
            results = self.device.step(equation, operands)
        except DeviceFailure as error:
            self._note(equation, operands, error.failure, math.inf)
            # So that the rest is judged too.
            return _stand_in(equation, operands)
        except Unjudged as doubt:
            record.doubt = str(doubt)
            raise Unjudged("the rest of the program") from doubt
        if record.doubt:
            return results
        try:
            with applying_rule(equation):
                measures = self._measures(equation, operands, results)
        except Unjudged as doubt:
            record.doubt = str(doubt)
            return results
        record.is_open = any(each.size for each in results) and not any(each.size for each in measures)
        if not record.failure and not record.limitations:
            record.limitations = _figures_needed(equation, operands, results)
        for measure in measures:
            if measure.ok:
                record.excess = max(record.excess, _excess(measure))
            else:
                measure = measure.with_args(operands)
                message = _describe(measure, oracle_of(equation).tolerance)
                failure = Failure("wrong", "judge", message, measure=measure)
                self._note(equation, operands, failure, _excess(measure))
        return results

    def _note(self, equation: Equation, operands: Arrays, failure: Failure, excess: float) -> None:
        record, entries = self._record(equation), fitting(self.entries, equation, failure)
        # An `assert` entry states the device's accuracy. Any other records a fault, which stays one.
        if accuracy := [entry.name for entry in entries if entry.expect == "assert"]:
            record.limitations = record.limitations if record.failure else accuracy
        elif not record.failure or excess > record.excess:
            entries = entries or about_constant(self.entries, equation, failure)
            self.has_failure = True
            # Without its measure, which holds the arrays.
            record.failure, record.limitations = replace(failure, measure=None), [e.name for e in entries]
            # Only for the first of each primitive, since a large program may have hundreds.
            alike = (each for other, each in self.records.items() if other.name == equation.name)
            record.operands = operands if record.operands or not any(x.operands for x in alike) else ()
        record.excess = max(record.excess, excess)

    def _measures(self, equation: Equation, operands: Arrays, results: Arrays) -> Sequence[Measure]:
        oracle, trial = oracle_of(equation), _judged(equation, operands, results)
        has_floats = all(
            any(dtypes.is_inexact(x.dtype) for x in arrays) for arrays in (operands, results[:1])
        )
        if not has_floats or not oracle.noise or not all(measure.ok for measure in trial.measures):
            return trial.measures
        is_unusual = trial.is_unusual(noise := rules_noise(equation, operands))
        if is_sum(equation):
            self._learn(equation, operands, trial, noise)
        if (key := (equation.signature, is_unusual)) not in self._sharpened and (
            is_unusual or trial.has_loose_bound()
        ):
            self._sharpened[key] = self._sharpen(equation, operands, trial if is_unusual else None)
        return [*trial.measures, *self._sharpened.get(key, [])]

    def _learn(self, equation: Equation, operands: Arrays, trial: Trial, noise: np.ndarray) -> None:
        """What the runs on the host need, and would be slow to compute again."""
        record, is_double = self._record(equation), trial.observed.dtype.name in dtypes.NEEDS_X64
        record.share = max(record.share or 0.0, trial.share_of(noise))
        graph = self.device.traced.graph
        record.noise = noise if equation in graph.last_uses else None
        is_first = all(each in graph.inputs for each in equation.inputs)
        if is_first and len(equation.outputs) == 1 and not is_double:
            record.solved = operands, [trial.expected]

    def _sharpen(self, equation: Equation, operands: Arrays, unusual: Trial | None) -> list[Measure]:
        """The first failure on fewer terms, if there is one."""

        def attempt(fewer: Arrays) -> Trial:
            return _judged(equation, fewer, self.device.step(equation, fewer))

        for trial in chain(thinned(attempt, operands), halved(attempt, operands, unusual) if unusual else ()):
            for measure in trial.measures:
                if not measure.ok:
                    return [replace(measure, detail=f"with most terms set to zero, {measure.detail}")]
        return []


def rules_noise(equation: Equation, operands: Arrays) -> Any:
    noise = oracle_of(equation).noise
    assert noise
    return noise(*map(dtypes.widen, operands))


def _figures_needed(equation: Equation, operands: Arrays, results: Arrays) -> list[str]:
    """The entries that state the device's accuracy, if the results are not within the usual bound."""
    widening = current_widening()
    if not widening or not widening.accuracy.figures:
        return []
    if any(formats.is_paired(each.dtype) for each in results):
        return [widening.accuracy.pairs_entry]
    if not (usual := oracle_of(equation).usual) or not usual.reference or usual.tolerance is None:
        return []
    wide = list(map(dtypes.widen, operands))
    measures = against_reference(
        usual.reference, usual.tolerance, operands, wide, results, [usual.reference(*wide)]
    )
    return [] if all(measure.ok for measure in measures) else sorted(oracle_of(equation).widened_by)


def _needs_program(equation: Equation) -> bool:
    """Annotations and partial sums mean nothing alone, so they are judged only in the whole program."""
    return equation.name in ANNOTATIONS or (equation.name in COLLECTIVES and "reduced" in equation.name)


def _stand_in(equation: Equation, operands: Arrays) -> Arrays:
    right = map(np.ma.getdata, right_results(equation, operands))
    return [dtypes.cast(each, value.dtype) for each, value in zip(right, equation.outputs, strict=True)]


def _judged(equation: Equation, operands: Arrays, results: Arrays) -> Trial:
    oracle, wide = oracle_of(equation), list(map(dtypes.widen, operands))
    expected, measures = results, list[Measure]()
    if oracle.reference and oracle.tolerance is not None:
        expected = require_shapes(equation, typed_results(equation, oracle.reference(*wide)))
        observed, right = ([_words(each) for each in arrays] for arrays in (results, expected))
        measures += against_reference(oracle.reference, oracle.tolerance, operands, wide, observed, right)
    if oracle.check:
        outputs = list(map(dtypes.widen, results))
        measures += oracle.check(wide, outputs[0] if len(outputs) == 1 else outputs)
    return Trial(results[0], expected[0], measures)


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
