"""One output of the compiled program, against what rounding can do to it."""

import math
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np

from jax_conformance.harness.judging.programs.findings import Output
from jax_conformance.harness.model import dtypes
from jax_conformance.harness.model.comparators import Exact
from jax_conformance.harness.model.measures import Measure
from jax_conformance.harness.model.results import finite_or_none
from jax_conformance.harness.semantics import keys
from jax_conformance.harness.semantics.graph import Value
from jax_conformance.harness.semantics.rule import Arrays
from jax_conformance.harness.semantics.rules.elements import same

# An output is suspect at this many typical spreads overall, or in one element. A few runs estimate one
# element's spread poorly, hence the wide margin there.
OVERALL = 6
ONE_ELEMENT = 50
# An element's spread is raised towards that of the others by at most this factor.
MOST_RAISED = 10
# It is wrong at this many times the furthest that any worst run went.
PAST_THE_WORST = 3
# Nothing can be said of an output that rounding moves by this share of its size.
LOST = 1 / 4


def rms(values: np.ndarray) -> float:
    """Of the finite values, without overflow."""
    sizes = np.abs(values[np.isfinite(values)])
    largest = sizes.max(initial=0)
    return float(largest * np.sqrt(np.mean((sizes / largest) ** 2))) if largest else 0.0


def _comparable(array: np.ndarray) -> np.ndarray:
    return dtypes.widen(keys.unwrap(np.asarray(array))).ravel()


class Spread:
    """Collects the runs of one output. `stepwise` is its value in the stepwise run, if that is legal."""

    def __init__(
        self, value: Value, observed: np.ndarray, exact: np.ndarray, stepwise: np.ndarray | None
    ) -> None:
        self.value, self.is_float = value, dtypes.is_inexact(value.dtype)
        self.observed, self.exact = _comparable(observed), _comparable(exact)
        # A NaN, an infinity or an integer is right or wrong, and has no distance.
        self.is_discrete = ~np.isfinite(self.exact) if self.is_float else np.ones(self.exact.shape, bool)
        # Where the runs disagree on such a value.
        self.is_open = np.zeros(self.exact.shape, bool)
        # Where some run gave the observed value or, for a finite float, any finite one.
        self.is_seen = self._is_like_observed(self.exact)
        self.runs, self.norm, self.furthest = 0, np.zeros(self.exact.shape), np.zeros(self.exact.shape)
        self.stepwise = self.exact if stepwise is None else _comparable(stepwise)
        self.stepwise_distance = self._distance(self.stepwise)

    def _is_like_observed(self, run: np.ndarray) -> np.ndarray:
        equal = same(run, self.observed)
        return equal | (np.isfinite(run) & np.isfinite(self.observed)) if self.is_float else equal

    def _distance(self, run: np.ndarray) -> np.ndarray:
        self.is_seen |= self._is_like_observed(run)
        if not self.is_float:
            self.is_open |= run != self.exact
            return np.zeros(run.shape)
        is_discrete = self.is_discrete | ~np.isfinite(run)
        self.is_open |= is_discrete & ~same(run, self.exact)
        return np.where(is_discrete, 0, np.abs(run - self.exact)).astype(np.float64)

    def add(self, run: np.ndarray) -> None:
        distance = self._distance(_comparable(run))
        self.runs += 1
        self.norm, self.furthest = np.hypot(self.norm, distance), np.maximum(self.furthest, distance)

    @cached_property
    def typical(self) -> np.ndarray:
        return np.maximum(self.norm / self.runs**0.5, self.stepwise_distance)

    @cached_property
    def unexplained(self) -> np.ndarray:
        """The distance from the exact value or the stepwise one, less a ULP; infinite for a wrong kind."""
        observed = self.observed
        is_discrete = self.is_discrete | ~np.isfinite(observed) if self.is_float else self.is_discrete
        distance = np.where(self.is_open | same(observed, self.exact), 0, np.inf)
        if not self.is_float:
            return distance
        nearest = np.fmin(np.abs(observed - self.exact), np.abs(observed - self.stepwise))
        slack = dtypes.spacing(self.exact, self.value.dtype) + dtypes.tiny(self.value.dtype)
        return np.where(is_discrete, distance, np.maximum(nearest - slack, 0)).astype(np.float64)

    def _has_unseen_choice(self) -> bool:
        """Rounding decides an element, and the device chose what no run did."""
        return bool((self.is_open & ~self.is_seen).any())

    def is_suspect(self) -> bool:
        """After typical runs."""
        # An element whose few runs happen to lie close is taken to be more like the others.
        common = np.quantile(self.typical, 0.75) if self.typical.size else 0
        spread = np.maximum(self.typical, np.minimum(common, MOST_RAISED * self.typical))
        overall = rms(self.unexplained) > OVERALL * rms(self.typical)
        return overall or self._has_unseen_choice() or bool((self.unexplained > ONE_ELEMENT * spread).any())

    def wrong_elements(self) -> Measure | None:
        """After worst runs. Its errors are in ULP, as the bound of an entry takes them."""
        wrong = self.unexplained > PAST_THE_WORST * np.maximum(self.furthest, self.stepwise_distance)
        if not wrong.any():
            return None
        # A key has several words.
        shape = self.value.shape if wrong.size == math.prod(self.value.shape) else (*self.value.shape, -1)
        observed, exact, wrong = (each.reshape(shape) for each in (self.observed, self.exact, wrong))
        dtype = self.value.dtype if self.is_float else observed.dtype
        measure = Exact(signed_zero=False).measure("values", observed, np.ma.array(exact, mask=~wrong), dtype)
        return None if measure.ok else measure

    def is_lost(self, program_size: float) -> bool:
        """Whether rounding decides it. `program_size` is that of the largest argument or output."""
        if self._has_unseen_choice():
            return True
        if self.exact.size and np.mean(self.is_open & ~same(self.observed, self.stepwise)) > LOST:
            return True
        spread, size = rms(self.typical), rms(self.exact) if self.is_float else 0.0
        if spread <= LOST * size or not self.is_float:
            return False
        # An output that cancels to zero is all rounding, and can still be seen to be small.
        return not (size < spread / 100 and spread < dtypes.eps(self.value.dtype) ** 0.5 * program_size)

    def summary(self, name: str) -> Output:
        differs = ~same(self.observed, self.exact)
        if not self.is_float or not differs.size:
            count = max(differs.size, 1)
            shares = float(differs.sum() / count), float(self.is_open.sum() / count)
            return Output(name, str(self.value), *shares, largest_error=None, is_float=False)
        errors = np.where(differs, np.abs(self.observed - self.exact), 0)
        size, largest = rms(self.exact) or 1.0, float(errors.max())
        error = finite_or_none(rms(errors) / size) if np.isfinite(largest) else None
        rounding = finite_or_none(rms(self.typical) / size)
        return Output(name, str(self.value), error, rounding, finite_or_none(largest), is_float=True)


def spreads(
    outputs: Sequence[Value], observed: Arrays, exact: Arrays, stepwise: Arrays | None, runs: Iterable[Arrays]
) -> list[Spread]:
    legal: Sequence[np.ndarray | None] = stepwise or [None for _ in outputs]
    collected = list(map(Spread, outputs, observed, exact, legal))
    for run in runs:
        for spread, result in zip(collected, run, strict=True):
            spread.add(result)
    return collected
