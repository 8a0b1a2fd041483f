"""Holds what a kernel gave on one input against the runs of its reference."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain

import numpy as np

from jax_conformance.harness.device.call import fingerprint
from jax_conformance.harness.judging.against.arguments import Structure
from jax_conformance.harness.judging.against.modes import Counterexample, Input
from jax_conformance.harness.judging.against.places import where_in
from jax_conformance.harness.judging.against.reference import Reference
from jax_conformance.harness.judging.programs.comparison import Comparison, Runs
from jax_conformance.harness.judging.programs.rounding import GAIN, STRONG_RUNS, TYPICAL_RUNS
from jax_conformance.harness.judging.programs.spread import JUMP, LOST, PAST_THE_FURTHEST, Spread, rms
from jax_conformance.harness.judging.stability.symptoms import for_right
from jax_conformance.harness.model import dtypes
from jax_conformance.harness.semantics.graph import Value
from jax_conformance.harness.semantics.rule import Arrays

# Most outputs are cleared by this many runs.
FIRST_RUNS = 2
# An output is suspect too if this share of its elements is off by so many of their own spreads.
SOME, ODD = 0.02, 8


@dataclass(frozen=True)
class Result:
    """One output of one of the kernel's programs."""

    name: str
    mode: str
    # Its place among that program's outputs, and among the reference's.
    own: int
    place: int
    value: Value
    is_slope: bool = False
    # Of a gradient: that of its argument.
    structure: Structure | None = None

    def seen(self, x: np.ndarray) -> np.ndarray:
        """A gradient counts only in the directions that keep its argument's structure."""
        return self.structure.projected(x, np.nan) if self.structure else x

    def of(self, run: Arrays) -> np.ndarray:
        return self.seen(run[self.place])


class _KeenComparison(Comparison):
    """No equation is judged alone here, so a narrow accumulator must show in the results that are small."""

    def _is_suspect(self, spread: Spread) -> bool:
        count = int(np.count_nonzero(spread.unexplained > ODD * spread.typical))
        return count > SOME * spread.exact.size or spread.is_suspect()


@dataclass(frozen=True)
class Answer:
    """The reference's, to one input."""

    reference: Reference
    input: Input
    args: Arrays
    exact: Arrays

    @cached_property
    def floors(self) -> Sequence[float]:
        return self.reference.floors(self.args, self.exact)

    @cached_property
    def first_runs(self) -> Sequence[Arrays]:
        return [self.reference.noisy(self.args, self.floors, seed) for seed in range(FIRST_RUNS)]

    def spreads(
        self, results: Sequence[Result], observed: Mapping[str, Arrays]
    ) -> Iterator[tuple[Result, Spread, bool]]:
        """For each distinct result, with whether the runs leave it unexplained."""
        distinct: dict[tuple[int, bytes], Result] = {}
        for result in (each for each in results if each.mode in observed):
            distinct.setdefault((result.place, fingerprint(observed[result.mode][result.own])), result)
        got = {
            x: _where_answered(x.seen(observed[x.mode][x.own]), x.of(self.exact)) for x in distinct.values()
        }
        first = self._comparison(got, None)
        spreads = dict(zip(got, first.spreads, strict=True))
        suspects = [result for result in got if spreads[result] in first.suspects]
        yield from ((result, spreads[result], False) for result in got if result not in suspects)
        as_written = self.reference.as_written(self.args) if suspects else []
        suspects = [x for x in suspects if _is_an_answer(x.of(as_written), x.of(self.exact))]
        for are_slopes in (False, True):
            if left := {x: got[x] for x in suspects if x.is_slope == are_slopes}:
                second = self._comparison(left, as_written)
                for result, spread in zip(left, second.spreads, strict=True):
                    yield result, spread, spread in second.unexplained and _is_fault(result, spread)

    def _comparison(self, got: Mapping[Result, np.ndarray], as_written: Arrays | None) -> Comparison:
        """With `as_written`, it makes as many runs as it takes."""

        def chosen(run: Arrays) -> Arrays:
            return [result.of(run) for result in got]

        noisy, nudges = partial(self.reference.noisy, self.args, self.floors), all(x.is_slope for x in got)
        further = map(noisy, range(FIRST_RUNS, TYPICAL_RUNS if as_written else 0))
        strong = (noisy(TYPICAL_RUNS + seed, gain=GAIN, nudges=nudges) for seed in range(STRONG_RUNS))
        typical = chain(self.first_runs, further)
        runs = Runs(chosen(self.exact), partial(map, chosen, typical), partial(map, chosen, strong))
        values = [result.value for result in got]
        return _KeenComparison(runs, values, list(got.values()), as_written and chosen(as_written))

    def counterexample(self, result: Result, spread: Spread) -> Counterexample:
        is_wrong, shape = spread.misfits(), result.value.shape
        worst = int(np.argmax(np.where(is_wrong, spread.unexplained, -1)))
        index = [int(each) for each in np.unravel_index(worst, shape)]
        words = f"{result.name} is wrong" + f" in {where_in(is_wrong.reshape(shape))}" * (is_wrong.size > 1)
        words += (
            ": "
            + f"at {index} " * bool(index)
            + f"it is {for_right(spread.observed[worst], spread.exact[worst])}"
        )
        allowed = np.where(spread.is_open, np.inf, 0)
        if spread.is_float:
            words += f", and rounding moves it by about {spread.typical[worst]:.1g}" * bool(
                np.isfinite(spread.exact[worst])
            )
            factor = spread.drift(spread.observed) if is_wrong.sum() > max(is_wrong.size / 2, 1) else 0
            if abs(factor) * spread.size > rms(spread.unexplained) / 2:
                words += f"; most elements are {1 + factor:.6g} times the right ones"
            allowed = (
                allowed
                + PAST_THE_FURTHEST * spread.furthest
                + dtypes.spacing(spread.exact, result.value.dtype)
            )
            # It may have failed only together with the others.
            allowed[worst] = np.fmin(allowed[worst], abs(spread.observed[worst] - spread.exact[worst]) / 2)
        right, allowed = (each.reshape(shape) for each in (spread.exact, allowed))
        is_symmetric = bool(result.structure and result.structure.is_symmetric)
        return Counterexample(self.input, result.mode, result.own, right, allowed, is_symmetric, words)


def _is_fault(result: Result, spread: Spread) -> bool:
    """Tied elements may share a gradient in any way, and the runs show only a few. The total must stay."""
    is_wrong, is_tied = spread.misfits(), spread.furthest > JUMP * spread.typical
    if not result.is_slope or not is_wrong.any() or (is_wrong & ~is_tied).any():
        return bool(is_wrong.any())
    got, right = spread.observed[is_tied], spread.exact[is_tied]
    rounding = spread.typical[is_tied] + dtypes.spacing(np.abs(got) + np.abs(right), result.value.dtype)
    return not abs((got - right).sum()) <= PAST_THE_FURTHEST * rounding.sum()


def _where_answered(got: np.ndarray, exact: np.ndarray) -> np.ndarray:
    """Where the reference gives NaN, as for a row that is all masked, the kernel may give anything."""
    if not dtypes.is_inexact(got.dtype) or not (is_nan := np.isnan(exact)).any():
        return got
    return np.where(is_nan, exact, dtypes.widen(got))


def _is_an_answer(as_written: np.ndarray, exact: np.ndarray) -> bool:
    """An exact zero is one too, though rounding is then all there is of it."""
    if not dtypes.is_inexact(exact.dtype):
        return True
    got, right = (dtypes.widen(x)[np.isfinite(exact)] for x in (as_written, exact))
    return bool(np.isfinite(got).all()) and (rms(got - right) <= LOST * rms(right) or not got.any())
