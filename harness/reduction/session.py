"""The steps of a campaign that need JAX. A worker does them, and holds nothing that its death would lose."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from jax_conformance.harness.judging.programs.known import fitting, is_refused
from jax_conformance.harness.judging.sources.attempts import Executor, Fault, Solved, entries_in
from jax_conformance.harness.judging.sources.program import Program, has_idle_loop, tracing
from jax_conformance.harness.model.deviations import Deviation
from jax_conformance.harness.model.observations import Failure
from jax_conformance.harness.model.traits import ASSUMPTIONS, SATURATES, essential, mode_traits
from jax_conformance.harness.reduction import pruning, resizing
from jax_conformance.harness.reduction.causes import Shrunk, recorded_in
from jax_conformance.harness.reduction.editing import Draft
from jax_conformance.harness.reduction.saturation import saturates
from jax_conformance.harness.reduction.traits import (
    evaluated,
    has_index_out_of_range,
    is_splat_or_constraint,
    traits_in,
)
from jax_conformance.harness.semantics.graph import Equation, Graph
from jax_conformance.harness.tables.bounds import within

# Those that remove most come first.
PASSES: Sequence[Callable[[Draft], pruning.Candidates]] = (
    pruning.fewer_outputs,
    pruning.earlier_outputs,
    pruning.plainer_placements,
    pruning.bodies_alone,
    pruning.cuts,
    pruning.bypasses,
    pruning.plainer_steps,
    pruning.own_operands,
    resizing.plainer_dtypes,
    resizing.plainer_params,
    resizing.fewer_axes,
    resizing.smaller_sizes,
    resizing.thinner_arguments,
    pruning.plainer_values,
)
PROGRAMS_BETWEEN_CLEARS = 1000


@dataclass
class Session:
    executor: Executor
    compiled: int = 0
    last: Solved | None = None
    _refused: dict[Hashable, bool] = field(default_factory=dict)

    def _solved(self, program: Program) -> Solved:
        """A program is mostly run just after it was made, and the host has its answers still."""
        if not self.last or self.last.program.identity() != program.identity():
            self.last = Solved.of(program)
        return self.last

    def is_refused(self, equation: Equation) -> bool:
        backend, names = self.executor.backend, [x.dtype_name for x in (*equation.inputs, *equation.outputs)]
        if (key := (equation.name, *names)) not in self._refused:
            stored = ["uint32" if name == "key" else name for name in names]
            has_all = all(backend.supports_dtype(x) and backend.supports_primitive(key[0], x) for x in stored)
            self._refused[key] = not has_all or is_refused(self.executor.entries, equation)
        return self._refused[key]

    def attempt(self, program: Program) -> Fault | None:
        self.compiled += 1
        if self.compiled % PROGRAMS_BETWEEN_CLEARS == 0:
            self.executor.callers.clear()
        return self.executor.attempt(self._solved(program))

    def smaller(self, program: Program, number: int, start: int) -> tuple[int, Program] | None:
        """The first candidate of that pass from `start` on that is fit to run, and its place."""
        draft = Draft(program)
        with tracing(program.x64, program.mesh):
            candidates = list(PASSES[number](draft))
        for place in range(start, len(candidates)):
            if candidate := self._if_fit(draft, candidates[place]):
                return place, candidate
        return None

    def reprinted(self, program: Program) -> Program | None:
        """Without what tracing has shown that it does not need."""
        draft = Draft(program)
        return self._if_fit(draft, draft.printed)

    def with_sibling(self, program: Program, name: str, sibling: str) -> Program | None:
        draft = Draft(program)
        return self._if_fit(draft, lambda: pruning.with_sibling(draft, name, sibling))

    def _if_fit(self, original: Draft, make: Callable[[], Program]) -> Program | None:
        # An edit is a guess, which JAX, the printer or the host may refuse in any way.
        with suppress(Exception):
            with tracing(original.program.x64, original.program.mesh):
                program = make()
            graph = self._solved(program).graph
            if has_idle_loop(program.source, graph):
                with tracing(program.x64, program.mesh):
                    program = Draft(program).printed()
                graph = self._solved(program).graph
            keeps_dtypes = all(
                x.dtype == value.dtype for x, value in zip(program.args, graph.inputs, strict=True)
            )
            if (
                keeps_dtypes
                and graph.outputs
                and program.is_placeable
                and not any(map(self.is_refused, graph.walk()))
                # A fault that gained such an index could pass for a known one.
                and (not has_index_out_of_range(program, graph) or original.has_index_out_of_range)
            ):
                return program
        return None

    def described(self, index: int, fault: Fault, incidental: Sequence[str] = ()) -> Shrunk:
        program, entries = fault.program, self.executor.entries
        graph = program.graph()
        traits = mode_traits(is_sharded=bool(program.mesh), donates=bool(program.donated))
        expected, of_values = evaluated(graph, program.args, is_lenient=program.is_borrowed)
        traits |= traits_in(graph, {}) | of_values
        if not program.is_borrowed and saturates(fault, graph):
            traits = traits - ASSUMPTIONS | {SATURATES}
        equations = _operations(graph)
        values = [*graph.inputs, *(x for each in graph.walk() for x in (*each.inputs, *each.outputs))]
        known = list(fault.known)
        if fault.failure.kind != "wrong":
            known += [entry.name for each in equations for entry in fitting(entries, each, fault.failure)]
        return Shrunk(
            index,
            fault,
            expected,
            operations=len(equations),
            primitives=list(dict.fromkeys(each.name for each in equations)),
            dtypes=list(dict.fromkeys(value.dtype_name for value in values)),
            traits=frozenset(traits),
            cause=essential(traits, incidental),
            known=next(iter(known), None),
            programs_known=recorded_in(entries, fault.failure, frozenset(traits)),
        )

    def first_as_short(self, programs: Sequence[Program]) -> int:
        """The place of the first that has no more operations than the last."""
        counts = [len(_operations(program.graph())) for program in programs]
        return next(place for place, count in enumerate(counts) if count <= counts[-1])

    def is_within(self, name: str, failure: Failure) -> bool:
        """Whether wrong values are of the kinds and sizes that an entry allows somewhere, if it says any."""
        bounds = next(entry.bounds for entry in self.executor.entries if entry.name == name) or ()
        limits = [each.limits for each in bounds if each.scope.fields.get("suite") != ("programs",)]
        return not limits or not failure.measure or within(limits, Deviation.of(failure.measure))

    def known_to_check(self, program: Program) -> list[str]:
        """Most entries are about one primitive, and `check` finds those that fit."""
        return entries_in(self.executor.checked(program))

    def stablehlo(self, program: Program) -> str:
        caller = self.executor.caller(program)
        with caller.scope(program.x64):
            return caller.stablehlo(tuple(program.args))


def _operations(graph: Graph) -> list[Equation]:
    return [each for each in graph.walk() if not is_splat_or_constraint(each)]
