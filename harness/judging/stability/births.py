"""Finds the equations at which the NaNs and infinities in a program's outputs were born."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from jax_conformance.harness.judging.stability.symptoms import Symptom, call_at, number
from jax_conformance.harness.model import dtypes
from jax_conformance.harness.semantics.graph import Equation, Value
from jax_conformance.harness.semantics.interpreter import Step
from jax_conformance.harness.semantics.rule import Arrays

# Stands in for a value that is not finite. No usual function has a pole or an edge there.
HARMLESS = 0.75
MOST_SITES = 12
# How one is born, in the order of blame: from finite operands, as a NaN from infinities, or as a constant.
FROM_FINITE, FROM_INFINITE, WRITTEN = range(3)

Site = tuple[object, str]


def non_finite(x: np.ndarray) -> np.ndarray:
    return ~np.isfinite(x) if dtypes.is_inexact(x.dtype) else np.zeros(x.shape, bool)


def _nan(x: np.ndarray) -> np.ndarray:
    return np.isnan(x) if dtypes.is_inexact(x.dtype) else np.zeros(x.shape, bool)


def _replaced(x: np.ndarray, where: np.ndarray) -> np.ndarray:
    return np.where(where, dtypes.cast(HARMLESS, x.dtype), x) if where.any() else x


@dataclass
class Births:
    """A birth reaches an output if, with all the others undone, it still spoils more than none does."""

    run: Callable[[Step], Arrays]
    working_step: Step
    # An infinity that the program writes is usually a mask. It is none if it takes a whole output.
    takes_an_output: bool
    _seen: dict[Site, Symptom] = field(default_factory=dict)

    def found(self) -> Iterator[Symptom]:
        for way in (FROM_FINITE, FROM_INFINITE, WRITTEN):
            self._seen = {}
            if not self._spoilt(way, lambda site: True):
                return
            if not (seen := dict(list(self._seen.items())[:MOST_SITES])):
                continue
            by_none = self._spoilt(way, lambda site: False)
            yield from (each for site, each in seen.items() if self._spoilt(way, site.__eq__) > by_none)

    def _spoilt(self, way: int, is_kept: Callable[[Site], bool]) -> int:
        """How many elements of the outputs are not finite. Births in an earlier way are all undone."""

        def step(equation: Equation, operands: Arrays) -> Arrays:
            results, site = self.working_step(equation, operands), (equation.line, equation.name)
            for each in range(way + 1):
                if not any(non_finite(x).any() for x in results):
                    break
                born = self._born(each, equation, operands, results)
                if each < way or not is_kept(site):
                    results = list(map(_replaced, results, born))
                elif site not in self._seen and any(map(np.any, born)):
                    self._seen[site] = _described(each, equation, operands, results, born)
            return results

        return sum(int(non_finite(x).sum()) for x in self.run(step))

    def _born(self, way: int, equation: Equation, operands: Arrays, results: Arrays) -> Arrays:
        is_bad = non_finite if way == FROM_FINITE or (way == WRITTEN and self.takes_an_output) else _nan

        def cleaned(x: np.ndarray, value: Value) -> np.ndarray:
            return x if way == WRITTEN and value.constant is None else _replaced(x, is_bad(x))

        clean = list(map(cleaned, operands, equation.inputs))
        is_clean = all(x is y for x, y in zip(clean, operands, strict=True))
        others = results if is_clean else self.working_step(equation, clean)
        return [is_bad(x) & (is_bad(y) ^ (way == WRITTEN)) for x, y in zip(results, others, strict=True)]


def _described(way: int, equation: Equation, operands: Arrays, results: Arrays, born: Arrays) -> Symptom:
    result, places = next((x, np.flatnonzero(y)) for x, y in zip(results, born, strict=True) if y.any())
    place = int(places[0])
    value = dtypes.widen(result).flat[place]
    if way == WRITTEN:
        return Symptom(equation, "nan" if np.isnan(value) else "infinity", 0, f"it writes {number(value)}")
    alike = (x for x in operands if x.shape in (result.shape, ()))
    is_pole = any(np.abs(np.broadcast_to(x, result.shape).flat[place]) in (0, 1) for x in alike)
    kind = (
        "nan"
        if np.isnan(value)
        else "infinity"
        if is_pole or equation.name == "triangular_solve"
        else "overflow"
    )
    return Symptom(equation, kind, 0, f"{call_at(equation, operands, result, place)} gives {number(value)}")
