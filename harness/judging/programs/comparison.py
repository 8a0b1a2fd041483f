"""The outputs of a compiled program or part, against as many runs on the host as it takes to judge them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from jax_conformance.harness.judging.programs.spread import LEAST_DRIFT, Spread
from jax_conformance.harness.model.measures import Measure
from jax_conformance.harness.semantics.graph import Value
from jax_conformance.harness.semantics.rule import Arrays


@dataclass(frozen=True)
class Runs:
    """Of a program on the host: the exact one, and those with rounding of each strength."""

    exact: Arrays
    typical: Callable[[], Iterator[Arrays]]
    strong: Callable[[], Iterator[Arrays]]
    worst: Callable[[], Iterator[Arrays]] = lambda: iter(())


class Comparison:
    """`stepwise` has the outputs of the stepwise run, if that is legal."""

    def __init__(
        self, runs: Runs, outputs: Sequence[Value], observed: Arrays, stepwise: Arrays | None
    ) -> None:
        legal: Sequence[np.ndarray | None] = stepwise or [None for _ in observed]
        self.runs, self.spreads = runs, list(map(Spread, outputs, observed, runs.exact, legal))

    @cached_property
    def suspects(self) -> Sequence[Spread]:
        """Those that are further off than usual."""
        for spread, *runs in zip(self.spreads, *self.runs.typical(), strict=True):
            spread.add_typical(runs)
        return [each for each in self.spreads if self._is_suspect(each)]

    def _is_suspect(self, spread: Spread) -> bool:
        return spread.is_suspect()

    @cached_property
    def unexplained(self) -> Sequence[Spread]:
        """The suspects that neither a near tie nor somewhat stronger rounding accounts for."""
        left, runs = self.suspects, self.runs.strong()
        while left and (run := next(runs, None)):
            for spread, result in zip(self.spreads, run, strict=True):
                if spread in left:
                    spread.add(result)
            left = [each for each in left if not each.is_explained()]
        return left

    def fault(self, names: Sequence[str] = (), *, only_finite: bool = False) -> Measure | None:
        """What is further off than any legal rounding could make it. Ask for nothing else afterwards."""
        for run in self.runs.worst():
            for spread, result in zip(self.spreads, run, strict=True):
                spread.add(result)
        for position, spread in enumerate(self.spreads):
            if measure := spread.wrong_elements(only_finite=only_finite):
                detail, drift = (
                    " ".join([*names[position : position + 1], measure.detail]),
                    spread.drift(spread.observed),
                )
                if (
                    abs(drift) > LEAST_DRIFT
                    and measure.errors is not None
                    and np.mean(measure.errors > 0) > 1 / 2
                ):
                    detail += f"; most elements are {1 + drift:.3g} times the right ones"
                return replace(measure, detail=detail)
        return None
