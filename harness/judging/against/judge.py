"""Gives a kernel its verdict: on each input in turn, against what rounding does to its reference."""

from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from contextvars import copy_context
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import numpy as np

from jax_conformance.harness.judging.against.arguments import GIVEN, HardArguments, Recipe, Structure
from jax_conformance.harness.judging.against.comparing import Answer, Result
from jax_conformance.harness.judging.against.kernel import Kernel
from jax_conformance.harness.judging.against.modes import (
    FORWARD,
    REVERSE,
    VALUES,
    Counterexample,
    Input,
    Signature,
)
from jax_conformance.harness.judging.against.reference import OutOfRange, Reference
from jax_conformance.harness.judging.programs.device import Device, DeviceFailure, described
from jax_conformance.harness.judging.programs.findings import Findings, Output, Tried
from jax_conformance.harness.judging.programs.judge import on_its_terms
from jax_conformance.harness.judging.programs.spread import Spread, rms
from jax_conformance.harness.judging.programs.support import unsupported_findings
from jax_conformance.harness.judging.programs.tracing import Traced, require_program, steps_of
from jax_conformance.harness.judging.programs.whole import MOSTLY_UNNOTICED
from jax_conformance.harness.model import dtypes
from jax_conformance.harness.model.errors import UsageError
from jax_conformance.harness.model.observations import Failure
from jax_conformance.harness.semantics.graph import Value
from jax_conformance.harness.semantics.rule import Arrays, Unjudged
from jax_conformance.harness.tables.schema import Limitation

# NumPy lets them run the reference on the next inputs, while the kernel is judged on this one.
THREADS, MANY_STEPS = 2, 1000
# As under a scaled loss, and deep in a network.
DIRECTION_SCALES = (2.0**10, 2.0**-24)
# Their vectors have signs that the reference and the kernel may choose differently.
_FREE_SIGNS = {"eigh", "eig", "svd", "qr", "geqrf", "geqp3", "schur"}
_OPEN_SIGNS = "the signs of its outputs, which a factorisation in the reference leaves open"


def judge_against(
    fn: Callable[..., Any],
    args: Sequence[Any],
    reference: Callable[..., Any],
    device_for: Callable[[Traced], Device],
    entries: Sequence[Limitation] = (),
    *,
    on_progress: Callable[[str], None] = lambda text: None,
    on_findings: Callable[[Findings], None] = lambda findings: None,
) -> Findings:
    require_program(fn, args)
    kernel = Kernel(fn, Signature(args), device_for)
    backend = kernel.devices[VALUES].backend
    if (not_run := unsupported_findings(backend, kernel.traced)) is not None:
        return not_run
    with on_its_terms(backend, entries):
        return _Judgement(kernel, reference, on_progress, on_findings).findings()


@dataclass
class _Judgement:
    kernel: Kernel
    reference_fn: Callable[..., Any]
    on_progress: Callable[[str], None]
    on_findings: Callable[[Findings], None]
    # Of derivatives, that both functions have.
    modes: Sequence[str] = ()
    tried: list[Tried] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    # For each result, its figures on the first input on which a small fault would have shown.
    outputs: dict[str, Output] = field(default_factory=dict)

    def findings(self) -> Findings:
        name = GIVEN
        try:
            if mismatch := self._set_up():
                return self._wrong(Failure("wrong", "judge", mismatch))
            with closing(self._answers()) as answers:
                for name, answer in answers:
                    self.on_progress(f"input {len(self.tried) + 1}: {name}")
                    found = answer and self._fault(answer, self.kernel.called(self.modes, answer.input))
                    self.tried.append(Tried(name, "wrong" if found else "right" if answer else "dropped"))
                    if found:
                        return self._wrong(Failure("wrong", "judge", found.words), name, found)
                    self.on_findings(self._so_far())
            # A kernel need not repeat its bits, but must be right again.
            name = f"{GIVEN}, a second time"
            if self.given and (found := self._fault(self.given, self.kernel.repeated(self.modes))):
                return self._wrong(Failure("wrong", "judge", found.words), name)
            self.doubts += self._unseen()
        except DeviceFailure as error:
            self.tried.append(Tried(name, "wrong"))
            return self._wrong(error.failure, name)
        except Unjudged as doubt:
            self.doubts.append(f"the reference, since {doubt}")
        return self._so_far()

    def _set_up(self) -> str:
        """Returns how the types of the two functions' outputs differ, if they do."""
        kernel, signature = self.kernel, self.kernel.signature
        plain = self._traced([], Input(signature.arrays))
        self.hard = HardArguments(plain.args, signature.varied)
        floats = [x.dtype for x in plain.args if dtypes.is_inexact(x.dtype) and x.size > 1]
        # Float8 is stored, and not computed in.
        eps = min(max(map(dtypes.eps, floats), default=dtypes.eps("float32")), dtypes.eps("bfloat16"))
        if mismatch := _type_mismatch(kernel, plain.graph.outputs, eps):
            return mismatch
        given = self._input({}, 0)
        kernel.add_modes(given)
        wanted = [mode for mode in (FORWARD, REVERSE) if mode in kernel.devices]
        self.modes = [mode for mode in wanted if signature.has_mode(self.reference_fn, mode, given)]
        if wanted and not self.modes and kernel.has_own_derivative:
            self.doubts.append(f"its derivative, since the reference has no {' or '.join(wanted)} mode")
        graph = self._traced(self.modes, given).graph if self.modes else plain.graph
        directions = graph.inputs[len(plain.args) :]
        self.reference = Reference(graph, {*(graph.inputs[i] for i in signature.varied), *directions}, eps)
        args = given.flat(self.modes)
        exact = self.reference.learn(args, self._input(self.hard.ordinary, 1).flat(self.modes))
        self.results, self.given = list(self._results()), self._answer(given, exact)
        return ""

    def _traced(self, modes: Sequence[str], given: Input) -> Traced:
        try:
            return self.kernel.signature.traced(self.reference_fn, modes, given)
        except UsageError as error:
            raise UsageError(f"in the reference: {error}") from error

    def _results(self) -> Iterator[Result]:
        kernel, count = self.kernel, len(self.kernel.names)
        slopes: dict[str, list[tuple[str, Structure | None]]] = {
            VALUES: [],
            FORWARD: [(f"the tangent of {kernel.names[place]}", None) for place in kernel.floats],
            REVERSE: [(f"the gradient of {self.hard.names[i]}", x) for i, x in self.hard.structures.items()],
        }
        start = count
        for mode in (VALUES, *self.modes):
            values, within = kernel.devices[mode].traced.graph.outputs, f" in {mode} mode" * (mode != VALUES)
            yield from (Result(name + within, mode, i, i, values[i]) for i, name in enumerate(kernel.names))
            for i, (name, structure) in enumerate(slopes[mode]):
                yield Result(name, mode, count + i, start + i, values[count + i], True, structure)
            start += len(slopes[mode])

    def _input(self, recipe: Recipe, turn: int, scale: float = 1, *, keeps_fractions: bool = False) -> Input:
        """Every other cotangent has a mean, since a sum of terms of one sign shows other faults."""
        kernel, rng = self.kernel, np.random.default_rng(turn)
        arrays = self.hard.drawn(recipe, rng, keeps_fractions=keeps_fractions)
        outputs = [kernel.outputs[place] for place in kernel.floats]
        return Input.directed(arrays, self.hard.structures, outputs, rng, turn % 2, scale)

    def _recipes(self) -> Iterator[tuple[str, Recipe, float]]:
        """Each with the size of its directions."""
        yield from ((name, recipe, 1.0) for name, recipe in self.hard.recipes())
        for scale in DIRECTION_SCALES if self.modes else ():
            yield f"{GIVEN}, with directions scaled by {scale:.4g}", {}, scale

    def _answers(self) -> Generator[tuple[str, Answer | None], None, None]:
        yield GIVEN, self.given
        # In a long loop on small arrays, they would only take turns.
        threads = THREADS if steps_of(self.reference.graph) < MANY_STEPS else 1
        pool, recipes = ThreadPoolExecutor(threads), enumerate(self._recipes(), 1)
        pending = deque[tuple[str, Future[Answer | None]]]()
        try:
            while True:
                for turn, (name, recipe, scale) in islice(recipes, THREADS + 1 - len(pending)):
                    pending.append(
                        (name, pool.submit(copy_context().run, self._hard_answer, recipe, turn, scale))
                    )
                if not pending:
                    return
                name, future = pending.popleft()
                yield name, future.result()
        finally:
            pool.shutdown(cancel_futures=True)

    def _hard_answer(self, recipe: Recipe, turn: int, scale: float) -> Answer | None:
        for keeps_fractions in (False, True)[: 1 + self.hard.has_fractions]:
            # A loop may never end on other values.
            with suppress(OutOfRange, Unjudged):
                given = self._input(recipe, turn, scale, keeps_fractions=keeps_fractions)
                answer = self._answer(given, self.reference.exact(given.flat(self.modes)))
                if answer and answer.first_runs:
                    return answer
        return None

    def _answer(self, given: Input, exact: Arrays) -> Answer | None:
        has_values = any(np.isfinite(x).any() for x in exact[: len(self.kernel.names)])
        return Answer(self.reference, given, given.flat(self.modes), exact) if has_values else None

    def _fault(self, answer: Answer, observed: Mapping[str, Arrays]) -> Counterexample | None:
        for result, spread, is_unexplained in answer.spreads(self.results, observed) if observed else ():
            if is_unexplained and not self._may_differ_in_signs(result, spread):
                return answer.counterexample(result, spread)
            if result.name not in self.outputs or not _is_sharp(self.outputs[result.name]):
                self.outputs[result.name] = spread.summary(result.name)
        return None

    def _may_differ_in_signs(self, result: Result, spread: Spread) -> bool:
        if _FREE_SIGNS.isdisjoint(each.name for each in self.reference.graph.walk()):
            return False
        if rms(np.abs(spread.observed) - np.abs(spread.exact)) < 0.01 * spread.size < rms(spread.unexplained):
            self.doubts.append(_OPEN_SIGNS)
            return True
        return result.is_slope and _OPEN_SIGNS in self.doubts

    def _unseen(self) -> Iterator[str]:
        for result in (each for each in self.results if each.mode == VALUES or each.is_slope):
            if not (output := self.outputs.get(result.name)) or output.noticed is None:
                yield f"{result.name}, since the reference has no answer for it on any input"
            elif not _is_sharp(output) and not output.is_zero:
                yield f"{result.name}, since rounding could hide an error of {output.noticed:.0%} in it"

    def _so_far(self) -> Findings:
        doubts = list(dict.fromkeys([*self.kernel.doubts, *self.doubts]))
        count = sum(each.status == "right" for each in self.tried)
        judged = f"its values and its {' and '.join(self.modes)} mode" if self.modes else "its values"
        headline = f"{judged} are within the reference's rounding on {count} input{'s' * (count != 1)}"
        headline += "; no derivative was judged" * (not self.modes)
        return Findings(
            "undecided" if doubts else "right",
            "no fault was found, but not all of the kernel could be judged" if doubts else headline,
            doubts=doubts,
            outputs=list(self.outputs.values()),
            device=described(self.kernel.devices[VALUES].backend),
            inputs=list(self.tried),
        )

    def _wrong(self, failure: Failure, name: str = "", found: Counterexample | None = None) -> Findings:
        how = (
            "differs from its reference"
            if failure.kind == "wrong"
            else f"fails on this device ({failure.kind})"
        )
        return replace(
            self._so_far(),
            verdict="wrong",
            headline=f"the kernel {how}" + f" on the input [{name}]" * bool(name),
            culprits=[self.kernel.culprit(failure)],
            outputs=[],
            parts={1: replace(found, calling=self.kernel.calling)} if found else {},
        )


def _type_mismatch(kernel: Kernel, expected: Sequence[Value], eps: float) -> str:
    if len(expected) != len(kernel.outputs):
        return f"it gives {len(kernel.outputs)} arrays, and the reference {len(expected)}"
    for name, got, right in zip(kernel.names, kernel.outputs, expected, strict=True):
        kinds = {dtypes.kind(each.dtype).replace("u", "i") for each in (got, right)}
        is_narrow = kinds <= {"f", "c"} and dtypes.eps(got.dtype) > max(dtypes.eps(right.dtype), eps)
        if got.shape != right.shape or len(kinds) > 1 or is_narrow:
            return f"{name} is {got}, and the reference's is {right}"
    return ""


def _is_sharp(output: Output) -> bool:
    return not output.is_zero and output.noticed is not None and output.noticed <= MOSTLY_UNNOTICED
