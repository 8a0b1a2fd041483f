"""Finds the smallest part of a program that is at fault when compiled, though each equation is right."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from jax_conformance.harness.device.call import fingerprint
from jax_conformance.harness.judging.programs.comparison import Comparison
from jax_conformance.harness.judging.programs.device import Device, DeviceFailure
from jax_conformance.harness.judging.programs.parts import Part, smallest
from jax_conformance.harness.judging.programs.rounding import Rounding
from jax_conformance.harness.judging.programs.sharpening import is_sum, whole_numbers
from jax_conformance.harness.model.measures import Measure
from jax_conformance.harness.model.observations import Failure
from jax_conformance.harness.semantics.interpreter import Step
from jax_conformance.harness.semantics.rule import Arrays, Unjudged


@dataclass(frozen=True)
class Cutter:
    device: Device
    rounding: Rounding
    # Runs one equation on the device, for the values at the cuts.
    step: Step
    on_progress: Callable[[str], None]
    may_die: bool

    def wrong_part(self, start: Part, fails: Callable[[Part], bool]) -> tuple[Part, Measure | None]:
        """The smallest part that still `fails`, with what no legal rounding explains in it, if anything."""
        if not fails(start):
            return start, None
        part = smallest(start, fails, self.step)
        measure = self.fault_in(part)
        if measure and len(equations := part.graph.equations) == 1:
            measure = measure.with_args(part.values(equations[0].inputs))
        return part, measure or self._fault_on_whole_numbers(part)

    def failing_part(self, failure: Failure) -> Part | None:
        """None for an error that the equations do not raise without the program's calls and effects."""

        def fails(part: Part) -> bool:
            if not self.may_die and self.device.label_of(part.graph) not in self.device.deaths:
                return False
            try:
                self._run(part)
            except DeviceFailure as error:
                return _manner(error.failure) == _manner(failure)
            return False

        whole = self.whole
        return None if failure.kind == "error" and not fails(whole) else smallest(whole, fails, self.step)

    @cached_property
    def whole(self) -> Part:
        return Part.of(self.device.traced.graph, self.device.traced.args, self.step)

    def _run(self, part: Part) -> list[Arrays]:
        self.on_progress(f"cutting the program down: {len(part.graph.equations):,} equations")
        return self.device.part(part.graph, part.values(part.graph.inputs))

    def _compared(self, part: Part) -> Iterator[Comparison]:
        graph = part.graph
        args, stepwise = part.values(graph.inputs), part.values(graph.outputs)
        try:
            answers = self._run(part)
        except DeviceFailure:
            return
        for observed in answers:
            if fingerprint(observed) != fingerprint(stepwise):
                yield Comparison(self.rounding.runs(graph, args), graph.outputs, observed, stepwise)

    def is_suspect(self, part: Part) -> bool:
        return any(each.suspects for each in self._compared(part))

    def is_unexplained(self, part: Part) -> bool:
        return any(each.unexplained for each in self._compared(part))

    def fault_in(self, part: Part, *, only_finite: bool = False) -> Measure | None:
        return next(
            filter(None, (each.fault(only_finite=only_finite) for each in self._compared(part))), None
        )

    def _fault_on_whole_numbers(self, part: Part) -> Measure | None:
        """The worst case of a long sum hides much, but a short sum of small whole numbers is exact."""
        graph = part.graph
        # A loop might not end on them.
        if any(each.name == "while" for each in graph.walk()) or not any(map(is_sum, graph.walk())):
            return None
        for args in whole_numbers(part.values(graph.inputs)):
            with suppress(DeviceFailure, Unjudged):
                # Outside a function's domain, the device may have faults that the program never meets.
                if measure := self.fault_in(Part.of(graph, args, self.step), only_finite=True):
                    return replace(measure, detail=f"on small whole numbers, {measure.detail}")
        return None


def _manner(failure: Failure) -> tuple[object, ...]:
    return failure.kind, failure.types, failure.check
