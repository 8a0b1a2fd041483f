"""Runs one program on a backend, and judges it: exactly where it can, and otherwise as `check` does."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from jax_conformance.harness.device.backend import Backend
from jax_conformance.harness.judging.oracle import signature_faults
from jax_conformance.harness.judging.programs.device import Device
from jax_conformance.harness.judging.programs.findings import Findings
from jax_conformance.harness.judging.programs.judge import judge
from jax_conformance.harness.judging.programs.spread import rms
from jax_conformance.harness.judging.programs.tracing import brief, trace
from jax_conformance.harness.judging.sources.determinacy import Evaluation, is_rounded
from jax_conformance.harness.judging.sources.program import Program, function_in
from jax_conformance.harness.model import dtypes
from jax_conformance.harness.model.errors import type_names
from jax_conformance.harness.model.observations import Failure
from jax_conformance.harness.model.records import Spec
from jax_conformance.harness.semantics.graph import Graph
from jax_conformance.harness.semantics.rule import Arrays
from jax_conformance.harness.semantics.rules.elements import same
from jax_conformance.harness.tables.schema import Limitation

# In eps. A rounded result that is this close is right, and only one that is further costs a `check`.
PLAINLY_RIGHT = 4


@dataclass(frozen=True)
class Fault:
    """A program that fails. If one call is to blame, it has only that one."""

    program: Program
    failure: Failure
    # Of a wrong value: which output, and what the device gave for it.
    output: int = 0
    observed: np.ndarray | None = None
    # The entries that `check` found to fit it.
    known: Sequence[str] = ()


@dataclass(frozen=True)
class Solved:
    program: Program
    graph: Graph
    # The right outputs of each call.
    answers: Sequence[Arrays]

    @classmethod
    def of(cls, program: Program) -> "Solved":
        """Raises Undetermined."""
        graph = program.graph()
        answers = [Evaluation(is_lenient=program.is_borrowed).run(graph, args) for args in program.calls]
        return cls(program, graph, answers)


@dataclass
class Executor:
    backend: Backend
    entries: Sequence[Limitation]
    # Told the stage before each step that could kill the process, and "judge" after it.
    on_stage: Callable[[str], None] = lambda stage: None
    # The single equations that `check` has compiled.
    executables: dict[Hashable, Callable[..., Any]] = field(default_factory=dict)

    def attempt(self, solved: Solved) -> Fault | None:
        program, graph, answers = solved.program, solved.graph, solved.answers
        backend, fn, executable = self.backend, function_in(program.source), None
        if program.donated:
            fn.jit_options = {"donate_argnums": program.donated}  # type: ignore[attr-defined]
        for args, expected in zip(program.calls, answers, strict=True):
            alone = replace(program, calls=[args])
            try:
                self.on_stage(stage := "compile")
                with jax.enable_x64(program.x64), backend.scope(program.mesh_of(backend.devices)):
                    placed = self.placed(alone)
                    executable = executable or backend.compile(fn, placed)
                    self.on_stage(stage := "run")
                    outputs = list(map(_copies, jax.tree.leaves(backend.run(executable, placed))))
                    kept = {i: np.array(x) for i, x in enumerate(placed) if i not in program.donated}
            except Exception as error:
                # JAX has no array that is split unevenly, and may refuse such an output.
                if program.mesh and "divisible by" in brief(error) and isinstance(error, ValueError):
                    return None
                types = type_names(error)
                return Fault(alone, Failure("error", stage, brief(error), types=types))
            finally:
                self.on_stage("judge")
            if any(not same(dtypes.widen(x), dtypes.widen(args[i])).all() for i, x in kept.items()):
                return Fault(alone, Failure("wrong", "judge", "the call changed one of its arguments"))
            if fault := self._judged(alone, graph, outputs, expected):
                return fault
        return None

    def placed(self, program: Program) -> list[Any]:
        mesh = program.mesh_of(self.backend.devices)
        places = [NamedSharding(mesh, PartitionSpec(*spec)) for spec in program.specs] if mesh else []
        return list(
            map(self.backend.put, program.args, places or [self.backend.devices[0]] * len(program.args))
        )

    def checked(self, program: Program) -> Findings:
        with jax.enable_x64(program.x64):
            with self.backend.scope(program.mesh_of(self.backend.devices)):
                traced = trace(function_in(program.source), self.placed(program))
            device = Device(
                self.backend, traced, lambda stage, label: self.on_stage(stage), {}, self.executables
            )
            return judge(device, self.entries)

    def _judged(
        self, program: Program, graph: Graph, outputs: Sequence[Sequence[np.ndarray]], expected: Arrays
    ) -> Fault | None:
        specs = [Spec(value.dtype.name, value.shape) for value in graph.outputs]
        for fault in signature_faults([copies[0] for copies in outputs], specs):
            return Fault(program, Failure("wrong", "judge", fault.detail))
        suspects = list(_differences(program, outputs, expected))
        exact = [fault for fault in suspects if not is_rounded(expected[fault.output])]
        if exact and not program.is_borrowed:
            return exact[0]
        if suspects and (findings := self.checked(program)).verdict == "wrong":
            return replace(suspects[0], known=entries_in(findings))
        return None


def entries_in(findings: Findings) -> list[str]:
    """Empty unless the tables know every equation that is wrong alone, or some of a miscompiled part."""
    culprits = findings.culprits
    is_known = all(culprit.limitations or culprit.miscompiled for culprit in culprits)
    return [name for culprit in culprits for name in culprit.limitations] if is_known else []


def _copies(output: Any) -> list[np.ndarray]:
    """The whole of it, and then as each other replica has it."""
    copies = [np.array(output)]
    for shard in getattr(output, "addressable_shards", ()):
        if (
            shard.replica_id
            and not same(dtypes.widen(copies[0][shard.index]), dtypes.widen(np.asarray(shard.data))).all()
        ):
            copies.append(copies[0].copy())
            copies[-1][shard.index] = shard.data
    return copies


def _differences(
    program: Program, outputs: Sequence[Sequence[np.ndarray]], expected: Arrays
) -> Iterator[Fault]:
    for position, (copies, right) in enumerate(zip(outputs, expected, strict=True)):
        for observed in copies:
            typed = dtypes.cast(right, observed.dtype)
            is_off = ~same(dtypes.widen(observed), dtypes.widen(typed))
            if is_rounded(right) and not program.is_borrowed:
                is_off &= ~_is_near(observed, right)
            if is_off.any():
                place = tuple(map(int, np.argwhere(is_off)[0]))
                message = f"at {list(place)} observed {observed[place]}, expected {typed[place]}"
                count = f"({is_off.sum()} of {is_off.size} are off)"
                yield Fault(program, Failure("wrong", "judge", f"{message} {count}"), position, observed)


@np.errstate(all="ignore")
def _is_near(observed: np.ndarray, right: np.ndarray) -> np.ndarray:
    near = PLAINLY_RIGHT * dtypes.eps(observed.dtype) * np.fmax(np.abs(right), rms(right))
    return np.asarray((np.abs(dtypes.widen(observed) - right) <= near) & np.isfinite(right))
