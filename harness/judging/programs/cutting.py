"""Finds the smallest part of a program that is at fault when compiled, though each equation is right."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from jax_conformance.harness.device.call import fingerprint
from jax_conformance.harness.judging.programs.device import Device, DeviceFailure
from jax_conformance.harness.judging.programs.parts import Part, smallest
from jax_conformance.harness.judging.programs.rounding import Rounding
from jax_conformance.harness.judging.programs.spread import Spread, spreads
from jax_conformance.harness.model.measures import Measure
from jax_conformance.harness.model.observations import Failure
from jax_conformance.harness.semantics.interpreter import Step
from jax_conformance.harness.semantics.rule import Arrays


@dataclass(frozen=True)
class Cutter:
    device: Device
    rounding: Rounding
    # Runs one equation on the device, for the values at the cuts.
    step: Step
    on_progress: Callable[[str], None]
    may_die: bool

    def wrong_part(self, whole_is_off: Measure | None) -> tuple[Part, Measure | None]:
        """With what is wrong in it, which is None if rounding explains every part.

        The worst that rounding can do to a long program may hide a fault that a short part shows. So the
        search first follows what is merely unusual.
        """
        part = whole = self._whole()
        measure = None
        if self._is_suspect(whole):
            part = smallest(whole, self._is_suspect, self.step)
            measure = self._wrong_elements(part)
        if whole_is_off and not measure:
            part = smallest(whole, lambda part: bool(self._wrong_elements(part)), self.step)
            measure = self._wrong_elements(part) or whole_is_off
        if measure and len(equations := part.graph.equations) == 1:
            measure = measure.with_args(part.values(equations[0].inputs))
        return part, measure

    def fault_in(self, part: Part) -> Measure | None:
        return self._wrong_elements(part) if self._is_suspect(part) else None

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

        whole = self._whole()
        return None if failure.kind == "error" and not fails(whole) else smallest(whole, fails, self.step)

    def _whole(self) -> Part:
        return Part.of(self.device.traced.graph, self.device.traced.args, self.step)

    def _run(self, part: Part) -> list[Arrays]:
        self.on_progress(f"cutting the program down: {len(part.graph.equations):,} equations")
        return self.device.part(part.graph, part.values(part.graph.inputs))

    def _spreads(self, part: Part, runs: Callable[..., Iterable[Arrays]]) -> list[Spread]:
        graph = part.graph
        args, stepwise = part.values(graph.inputs), part.values(graph.outputs)
        try:
            answers = self._run(part)
        except DeviceFailure:
            return []
        return [
            spread
            for observed in answers
            if fingerprint(observed) != fingerprint(stepwise)
            for spread in spreads(
                graph.outputs, observed, self.rounding.exact(graph, args), stepwise, runs(graph, args)
            )
        ]

    def _is_suspect(self, part: Part) -> bool:
        return any(spread.is_suspect() for spread in self._spreads(part, self.rounding.typical))

    def _wrong_elements(self, part: Part) -> Measure | None:
        return next(filter(None, map(Spread.wrong_elements, self._spreads(part, self.rounding.worst))), None)


def _manner(failure: Failure) -> tuple[object, ...]:
    return failure.kind, failure.types, failure.check
