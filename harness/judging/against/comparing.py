"""Holds what a kernel gave on one input against the runs of its reference."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np

from jax_conformance.harness.device.call import fingerprint
from jax_conformance.harness.judging.against.modes import Counterexample, Input
from jax_conformance.harness.judging.against.places import where_in
from jax_conformance.harness.judging.against.reference import Reference
from jax_conformance.harness.judging.programs.comparison import Comparison, Runs
from jax_conformance.harness.judging.programs.rounding import STRONG_RUNS, TYPICAL_RUNS
from jax_conformance.harness.judging.programs.spread import LOST, Spread, rms
from jax_conformance.harness.judging.stability.symptoms import number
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
    def first_runs(self) -> Sequence[Arrays]:
        return [self.reference.noisy(self.args, seed) for seed in range(FIRST_RUNS)]

    def spreads(
        self, results: Sequence[Result], observed: Mapping[str, Arrays]
    ) -> Iterator[tuple[Result, Spread, bool]]:
        """For each distinct result, with whether the runs leave it unexplained."""
        distinct: dict[tuple[int, bytes], Result] = {}
        for result in (each for each in results if each.mode in observed):
            distinct.setdefault((result.place, fingerprint(observed[result.mode][result.own])), result)
        got = {x: _where_answered(observed[x.mode][x.own], self.exact[x.place]) for x in distinct.values()}
        first = self._comparison(got, None)
        spreads = dict(zip(got, first.spreads, strict=True))
        suspects = [result for result in got if spreads[result] in first.suspects]
        yield from ((result, spreads[result], False) for result in got if result not in suspects)
        as_written = self.reference.as_written(self.args) if suspects else []
        if left := {x: got[x] for x in suspects if _is_an_answer(as_written[x.place], self.exact[x.place])}:
            second = self._comparison(left, as_written)
            for result, spread in zip(left, second.spreads, strict=True):
                yield result, spread, spread in second.unexplained and bool(spread.misfits().any())

    def _comparison(self, got: Mapping[Result, np.ndarray], as_written: Arrays | None) -> Comparison:
        """With `as_written`, it makes as many runs as it takes."""

        def chosen(run: Arrays) -> Arrays:
            return [run[result.place] for result in got]

        noisy, args = self.reference.noisy, self.args
        further = (noisy(args, seed) for seed in range(FIRST_RUNS, TYPICAL_RUNS if as_written else 0))
        strong = (noisy(args, TYPICAL_RUNS + seed, is_strong=True) for seed in range(STRONG_RUNS))
        runs = Runs(
            chosen(self.exact),
            lambda: map(chosen, chain(self.first_runs, further)),
            lambda: map(chosen, strong),
        )
        return _KeenComparison(
            runs, [x.value for x in got], list(got.values()), as_written and chosen(as_written)
        )

    def counterexample(self, result: Result, spread: Spread) -> Counterexample:
        is_wrong, shape = spread.misfits(), result.value.shape
        worst = int(np.argmax(np.where(is_wrong, spread.unexplained, -1)))
        index, got, right = (
            tuple(map(int, np.unravel_index(worst, shape))),
            spread.observed[worst],
            spread.exact[worst],
        )
        words = f"{result.name} is wrong in {where_in(is_wrong.reshape(shape))}: "
        words += f"at {list(index)} " * bool(index) + f"it is {number(got, 6)} for {number(right, 6)}"
        if not spread.is_float:
            return Counterexample(self.input, result.mode, result.own, index, right, 0.0, words)
        words += f", and rounding moves it by about {spread.typical[worst]:.1g}" * bool(np.isfinite(right))
        factor = spread.drift(spread.observed)
        if is_wrong.mean() > 1 / 2 and abs(factor) * spread.size > rms(spread.unexplained) / 2:
            words += f"; most elements are {1 + factor:.6g} times the right ones"
        error = float(np.nan_to_num(abs(got - right), nan=np.inf, posinf=np.inf))
        return Counterexample(self.input, result.mode, result.own, index, right, error, words)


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
