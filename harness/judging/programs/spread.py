"""One output of the compiled program, against what rounding can do to it."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from jax_conformance.harness.judging.programs.findings import Output
from jax_conformance.harness.model import dtypes
from jax_conformance.harness.model.comparators import Exact
from jax_conformance.harness.model.measures import Measure
from jax_conformance.harness.model.results import finite_or_none
from jax_conformance.harness.semantics import keys
from jax_conformance.harness.semantics.graph import Value
from jax_conformance.harness.semantics.rules.elements import same

# An element is suspect at this many typical spreads. A few runs estimate one element's spread poorly.
ONE_ELEMENT = 50
# An element's spread is raised towards that of the others by at most this factor.
MOST_RAISED = 10
# A common factor is suspect at this many times its own spread, and past what folded constants can cause.
DRIFT, LEAST_DRIFT = 4, 0.015
# Further runs explain an element that is at most this many times as far off as any of them.
PAST_THE_FURTHEST = 3
# The furthest of them lies about this many typical spreads away.
FURTHEST = 7
# Overall they explain this many typical spreads. If that is a share of the output's size within these two,
# they explain up to six times as many.
FAR, LEAST_FAR, MOST_FAR = 5, 0.0005, 0.02
# An element that they move by this many spreads has jumped, as at a tie.
JUMP = 20
# From this many elements on, their root mean square is steady enough for a smaller margin.
MANY, PAST_THE_FURTHEST_OVERALL = 16, 1.5
# Nothing can be said of an output if rounding decides this share of its elements, or of its size.
LOST = 1 / 4
# Medians and quantiles are of about this many elements.
SAMPLED = 8192


def rms(values: np.ndarray) -> float:
    """Of the finite values, without overflow."""
    sizes = np.abs(values if (is_finite := np.isfinite(values)).all() else values[is_finite]).ravel()
    if not (largest := sizes.max(initial=0)):
        return 0.0
    sizes = sizes / largest
    return float(largest * np.sqrt(sizes @ sizes / sizes.size))


def sampled(values: np.ndarray) -> np.ndarray:
    return values if values.size <= SAMPLED else np.random.default_rng(0).choice(values, SAMPLED)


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
        self.stepwise = self.exact if stepwise is None else _comparable(stepwise)
        self.furthest = self._distance(self.stepwise)
        self.typical, self.size = self.furthest, rms(self.exact) if self.is_float else 0.0
        self.typical_drift = self.furthest_drift = 0.0
        # The least and the greatest real part in any run.
        self.lowest = self.highest = self.exact.real

    def _is_like_observed(self, run: np.ndarray) -> np.ndarray:
        if not self.is_float:
            return same(run, self.observed)
        are_finite = np.isfinite(run) & np.isfinite(self.observed)
        return are_finite if are_finite.all() else are_finite | same(run, self.observed)

    def _distance(self, run: np.ndarray) -> np.ndarray:
        self.is_seen |= self._is_like_observed(run)
        if not self.is_float:
            self.is_open |= run != self.exact
            return np.zeros(run.shape)
        distance = np.abs(run - self.exact).astype(np.float64, copy=False)
        if (is_discrete := self.is_discrete | ~np.isfinite(run)).any():
            self.is_open |= is_discrete & ~same(run, self.exact)
            distance[is_discrete] = 0
        return distance

    @cached_property
    def _larger(self) -> np.ndarray:
        """The places of the larger half of the elements that are neither zero nor discrete."""
        places = sampled(np.flatnonzero(~self.is_discrete & (self.exact != 0)))
        # Those that the program itself destroys on any device say nothing of the others.
        survive = np.abs(self.stepwise[places] / self.exact[places] - 1) < 1 / 2
        places = places[survive] if survive.any() else places
        sizes = np.abs(self.exact[places])
        return places[sizes >= np.median(sizes)] if places.size else places

    def drift(self, run: np.ndarray) -> float:
        """The share by which most elements are too large. Rounding errors have little of that shape."""
        ratios = (run[self._larger] / self.exact[self._larger]).real
        return float(np.median(ratios[is_finite]) - 1) if (is_finite := np.isfinite(ratios)).any() else 0.0

    def add(self, run: np.ndarray) -> None:
        self._reach(run := _comparable(run))
        if self.is_float:
            self.lowest, self.highest = np.fmin(self.lowest, run.real), np.fmax(self.highest, run.real)

    def _reach(self, run: np.ndarray) -> np.ndarray:
        """Returns its distance from the exact values."""
        self.furthest = np.maximum(self.furthest, distance := self._distance(run))
        self.furthest_drift = max(self.furthest_drift, abs(self.drift(run)))
        return distance

    def add_typical(self, runs: Sequence[np.ndarray]) -> None:
        runs = list(map(_comparable, runs))
        distances = list(map(self._reach, runs))
        # Scaled, since their squares may leave the range.
        unit = np.where(self.furthest > 0, self.furthest, 1)
        mean_square = sum(np.square(each / unit) for each in distances) / len(runs)
        self.typical = np.maximum(self.typical, unit * np.sqrt(mean_square))
        self.typical_drift = rms(np.array([self._drift_from_legal(run) for run in runs]))

    @cached_property
    def _nearest(self) -> np.ndarray:
        """The distance from the exact value or the stepwise one, less a ULP or a flush if those are small."""
        nearest = np.fmin(np.abs(self.observed - self.exact), np.abs(self.observed - self.stepwise))
        dtype = self.value.dtype
        ulp = np.minimum(dtypes.spacing(self.exact, dtype), dtypes.eps("bfloat16") * np.abs(self.exact))
        slack = ulp + min(dtypes.tiny(dtype), dtypes.tiny("float32"))
        return np.maximum(nearest - slack, 0).astype(np.float64, copy=False)

    @property
    def unexplained(self) -> np.ndarray:
        """As `_nearest`, and infinite for a wrong kind."""
        is_discrete = self.is_discrete | ~np.isfinite(self.observed) if self.is_float else self.is_discrete
        if self.is_float and not is_discrete.any():
            return self._nearest
        distance = np.where(self.is_open | same(self.observed, self.exact), 0, np.inf)
        return np.where(is_discrete, distance, self._nearest) if self.is_float else distance

    @cached_property
    def _spread(self) -> np.ndarray:
        """An element whose few runs happen to lie close is taken to be more like the others."""
        common = np.quantile(sampled(self.typical), 0.75) if self.typical.size else 0
        return np.maximum(self.typical, np.minimum(common, MOST_RAISED * self.typical))

    def _drift_from_legal(self, run: np.ndarray) -> float:
        drift = self.drift(run)
        return min(abs(drift), abs(drift - self.drift(self.stepwise)))

    @cached_property
    def own_drift(self) -> float:
        return self._drift_from_legal(self.observed)

    @property
    def _usual_drift(self) -> float:
        return LEAST_DRIFT + DRIFT * self.typical_drift

    def _has_unseen_choice(self) -> bool:
        """Rounding decides an element, and the device chose what no run did."""
        return bool((self.is_open & ~self.is_seen).any())

    def is_suspect(self) -> bool:
        """After typical runs. The more elements, the steadier their root mean square."""
        unexplained, overall = self.unexplained, 2 + 4 / max(self.exact.size, 1) ** 0.25
        return (
            rms(unexplained) > overall * rms(self.typical)
            or self.own_drift > self._usual_drift
            or self._has_unseen_choice()
            or bool((unexplained > ONE_ELEMENT * self._spread).any())
        )

    def is_gross(self) -> bool:
        """Whether most of many elements are suspect, which a tie seldom causes."""
        count = np.count_nonzero(self.unexplained > ONE_ELEMENT * self._spread)
        return bool(count >= max(MANY, self.exact.size / 2))

    def is_explained(self) -> bool:
        """By the runs so far. Stronger ones account for jumps, and for no large error besides."""
        is_within = not (self.unexplained > PAST_THE_FURTHEST * self.furthest).any()
        return is_within and not self._has_unseen_choice() and self._is_explained_overall()

    def misfits(self) -> np.ndarray:
        """After strong runs: the elements that they leave unexplained, and others that share the error."""
        unexplained = self.unexplained
        if (unexplained > PAST_THE_FURTHEST * self.furthest).any():
            return np.asarray(unexplained > self.furthest)
        return np.asarray((unexplained > 2 * self._spread) & (not self._is_explained_overall()))

    def _is_explained_overall(self) -> bool:
        unexplained = self.unexplained
        # An element that has jumped must lie among the runs. Between a sign's two values there is its zero.
        outside = (
            np.fmax(np.fmax(self.lowest - self.observed.real, self.observed.real - self.highest), 0)
            if self.is_float
            else 0
        )
        smooth = np.where(self.furthest > JUMP * self._spread, np.fmin(unexplained, outside), unexplained)
        far = FAR * rms(self.typical)
        jump = self.furthest_drift if self.furthest_drift > JUMP * self.typical_drift else 0
        return (
            rms(smooth) <= max(far, np.clip(6 * far, LEAST_FAR * self.size, MOST_FAR * self.size))
            and self.own_drift <= self._usual_drift + jump
        )

    def wrong_elements(self, *, only_finite: bool = False) -> Measure | None:
        """After worst runs. Its errors are in ULP, as the bound of an entry takes them."""
        unexplained = np.nan_to_num(self.unexplained, posinf=0) if only_finite else self.unexplained
        is_past = unexplained > self.furthest
        is_off_overall = is_past.sum() >= MANY and rms(unexplained) > PAST_THE_FURTHEST_OVERALL * rms(
            self.furthest
        )
        wrong = is_past if is_off_overall else unexplained > PAST_THE_FURTHEST * self.furthest
        if not wrong.any():
            return None
        # A key has several words.
        shape = self.value.shape if wrong.size == math.prod(self.value.shape) else (*self.value.shape, -1)
        observed, exact, wrong = (each.reshape(shape) for each in (self.observed, self.exact, wrong))
        dtype = self.value.dtype if self.is_float else observed.dtype
        measure = Exact(signed_zero=False).measure("values", observed, np.ma.array(exact, mask=~wrong), dtype)
        return None if measure.ok else measure

    def is_decided_by_rounding(self) -> bool:
        """As far as its integers, NaNs and infinities go."""
        differing = self.is_open & ~same(self.observed, self.stepwise) if self.is_open.any() else False
        return self._has_unseen_choice() or bool(np.mean(differing) > LOST)

    def is_mostly_rounding(self) -> bool:
        """A few elements that jump, as the sign of a small gradient does, can outweigh all the others."""
        if not rms(self.typical) > LOST * self.size:
            return False
        is_lost = self.typical > LOST * np.abs(self.exact)
        return bool(is_lost.sum() > LOST * np.count_nonzero(is_lost | (self.exact != 0)))

    def _noticed(self) -> float:
        """The least share by which all elements could be off, and not pass."""
        spreads = FURTHEST * self.typical[self._larger] + dtypes.spacing(
            self.exact[self._larger], self.value.dtype
        )
        in_elements = PAST_THE_FURTHEST * np.median(spreads / np.abs(self.exact[self._larger]))
        return float(min(in_elements, self._usual_drift))

    def summary(self, name: str, *, cancels: bool = False) -> Output:
        differs = ~same(self.observed, self.exact)
        if not self.is_float or not differs.size:
            count = max(differs.size, 1)
            shares = float(differs.sum() / count), float(self.is_open.sum() / count)
            return Output(
                name, str(self.value), *shares, largest_error=None, is_float=False, noticed=shares[1]
            )
        errors, spread = np.where(differs, np.abs(self.observed - self.exact), 0), rms(self.typical)
        largest, non_finite = finite_or_none(float(errors.max())), int((~np.isfinite(self.observed)).sum())
        output = Output(name, str(self.value), None, None, largest, is_float=True, non_finite=non_finite)
        if self.is_discrete.all() or non_finite == differs.size:
            return output
        # A share of nothing means nothing.
        if cancels or not self._larger.size:
            return replace(
                output, is_zero=True, noticed=finite_or_none(PAST_THE_FURTHEST * FURTHEST * spread)
            )
        error = None if largest is None else finite_or_none(rms(errors) / self.size)
        rounding, noticed = finite_or_none(spread / self.size), finite_or_none(self._noticed())
        return replace(output, error=error, rounding=rounding, noticed=noticed)
