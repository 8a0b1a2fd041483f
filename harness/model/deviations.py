"""The elements that failed a check: what a limitation's bound is held against, and what a result keeps."""

import itertools
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from jax_conformance.harness.model import dtypes
from jax_conformance.harness.model.measures import Measure


@dataclass(frozen=True)
class Values:
    """Widened values, with the dtype that they had."""

    array: np.ndarray
    dtype: np.dtype

    def are(self, kind: str) -> np.ndarray:
        """A complex value with an infinite part is infinite, whatever its other part."""
        tiny = dtypes.tiny(self.dtype) if dtypes.is_inexact(self.dtype) else 0
        if kind == "subnormal":
            return np.asarray((self.array != 0) & (np.abs(self.array) < tiny))
        if kind == "on-axis":
            return np.asarray(np.minimum(np.abs(self.array.real), np.abs(self.array.imag)) < tiny)
        if kind == "negative-zero":
            parts = self.array.real, self.array.imag
            return np.asarray(np.any([np.signbit(x) & (np.abs(x) < tiny) for x in parts], axis=0))
        if kind == "nan":
            return np.asarray(np.isnan(self.array) & ~np.isinf(self.array))
        return np.asarray(np.isinf(self.array) if kind == "inf" else self.array == 0)


KINDS = ("nan", "inf", "zero", "subnormal", "on-axis", "negative-zero")
# A relative error that no draft's margin can turn into a gross one.
SLIGHT = 2.0**-10


@dataclass(frozen=True)
class Deviation:
    """Each array has one entry for each failed element. A check with one error counts as one element."""

    errors: np.ndarray
    # Of all the elements, failed or not.
    size: int
    observed: Values | None = None
    expected: Values | None = None
    # None for an argument that does not broadcast to the output.
    operands: tuple[Values | None, ...] = ()
    whole_args: tuple[np.ndarray, ...] = ()

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, measure: Measure) -> "Deviation":
        if measure.errors is None:
            return cls(np.array([measure.error], np.float64), 1)
        failed = ~(measure.errors <= measure.tolerance)
        if not (both := measure.compared):
            return cls(measure.errors[failed], failed.size)

        def operand(arg: np.ndarray) -> Values | None:
            try:
                return Values(dtypes.widen(np.broadcast_to(arg, failed.shape)[failed]), arg.dtype)
            except ValueError:
                return None

        return cls(
            measure.errors[failed],
            failed.size,
            Values(both.observed[failed], both.dtype),
            Values(both.expected[failed], both.dtype),
            tuple(map(operand, measure.args)),
            tuple(measure.args),
        )

    @cached_property
    def absolute(self) -> np.ndarray:
        """|observed - expected|. NaN, which no limit admits, where the check compared no values."""
        if not self.observed or not self.expected:
            return np.full(self.errors.shape, np.nan)
        with np.errstate(all="ignore"):
            return np.asarray(np.abs(dtypes.extend(self.observed.array) - dtypes.extend(self.expected.array)))

    @cached_property
    def relative(self) -> np.ndarray:
        if not self.expected:
            return self.absolute
        with np.errstate(all="ignore"):
            return np.where(self.absolute == 0, 0, self.absolute / np.abs(dtypes.extend(self.expected.array)))

    @np.errstate(all="ignore")
    def extent(self) -> list[dict[str, Any]]:
        """The failed elements in groups, by the kind of wrong value. Results and findings store these.

        A group has a `count` of elements out `of` all, and says whether values were `compared`. `observed` is
        "nan", "inf" or "zero" for such a value, and `expected` "nan" or "inf". `error`, `absolute` and
        `relative` each give the median and the worst, where those are finite.

        If every argument broadcasts to the output, `args` has a list for each, which is empty for integers.
        It holds the kinds of its failed values, and ranges with a `min`, a `max`, and the `count` that failed
        out `of` all in that range. A complex value counts by its modulus.
        """
        observed = _kind_of_each(self.observed, ("nan", "inf", "zero"), len(self.errors))
        expected = _kind_of_each(self.expected, ("nan", "inf"), len(self.errors))
        # Apart, so that a few large errors do not set the margin of many small ones.
        slight, large, not_finite = range(3)
        magnitude = np.select(
            [~np.isfinite(self.errors), self.relative > SLIGHT], [not_finite, large], slight
        )
        groups = []
        for got, right, rank in itertools.product(*map(np.unique, (observed, expected, magnitude))):
            if (chosen := (observed == got) & (expected == right) & (magnitude == rank)).any():
                kinds = {key: str(kind) for key, kind in (("observed", got), ("expected", right)) if kind}
                groups.append(self._sizes(chosen) | kinds)
        return groups

    def _sizes(self, chosen: np.ndarray) -> dict[str, Any]:
        sizes: dict[str, Any] = {"count": int(chosen.sum()), "of": self.size, "compared": bool(self.observed)}
        for key, values in (("error", self.errors), ("absolute", self.absolute), ("relative", self.relative)):
            # False for NaN, too. JSON has neither that nor infinity.
            if (worst := values[chosen].max()) < 1e308:
                sizes[key] = [float(f"{float(each):.4g}") for each in (np.median(values[chosen]), worst)]
        if (known := [each for each in self.operands if each]) and len(known) == len(self.operands):
            pairs = zip(known, self.whole_args, strict=True)
            sizes["args"] = [self._spread(Values(x.array[chosen], x.dtype), whole) for x, whole in pairs]
        return sizes

    def _spread(self, failed: Values, whole: np.ndarray) -> list[Any]:
        """Where an argument's failed values lie: their kinds, and a range on each side of -1, 0 and 1."""
        if not dtypes.is_inexact(failed.dtype):
            return []
        members: list[Any] = [kind for kind in ("nan", "inf", "zero") if failed.are(kind).any()]
        values, tried = (np.abs(x) if x.dtype.kind == "c" else x for x in (failed.array, dtypes.widen(whole)))
        values = values[np.isfinite(values) & (values != 0)]
        sides = np.digitize(values, [-1, 0, 1])
        for part in (values[sides == side] for side in np.unique(sides)):
            low, high = float(part.min()), float(part.max())
            among = round(np.mean((low <= tried) & (tried <= high)) * self.size)
            members.append({"min": low, "max": high, "count": part.size, "of": among})
        return members


def _kind_of_each(values: Values | None, kinds: tuple[str, ...], count: int) -> np.ndarray:
    return np.select([values.are(kind) for kind in kinds], kinds, "") if values else np.full(count, "")
